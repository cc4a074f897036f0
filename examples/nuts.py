"""BlackJAX's NUTS, under `jax.jit`, on a likelihood that is a plain NumPy loop."""

import blackjax
import command_line
import jax

import adinterface as ad
import adinterface.numpy as np

TRUE = {"growth": 0.25, "capacity": 3.0}
NOISE = 0.05


def population(growth, capacity, days=30):
    sizes = np.zeros(days)
    sizes[0] = 0.1
    for day in range(1, days):
        sizes[day] = sizes[day - 1] * np.exp(growth * (1 - sizes[day - 1] / capacity))
    return sizes


def log_likelihood(logs, counts):
    errors = np.log(population(np.exp(logs["growth"]), np.exp(logs["capacity"])) / counts)
    return -0.5 * np.sum((errors / NOISE) ** 2)


def main():
    options = command_line.parse(__doc__, steps=500)
    counts = population(**TRUE) * np.random.default_rng(0).lognormal(0, NOISE, 30)
    likelihood = ad.differentiate_with(log_likelihood, options.backend)

    def log_posterior(logs):  # JAX code, which calls the loop as compiled C.
        return likelihood(logs, counts) - 0.5 * (logs["growth"] ** 2 + logs["capacity"] ** 2)

    nuts = blackjax.nuts(log_posterior, step_size=0.5, inverse_mass_matrix=np.array([4e-4, 1e-4]))

    @jax.jit
    def sample(key):
        def draw(state, key):
            state, _ = nuts.step(key, state)
            return state, state.position

        start = nuts.init({"growth": np.float32(-1.3), "capacity": np.float32(1.0)})
        return jax.lax.scan(draw, start, jax.random.split(key, options.steps))[1]

    for name, logs in sample(jax.random.key(0)).items():
        values = np.exp(logs[options.steps // 5 :])
        print(f"{name}: {values.mean():.3f} +/- {values.std():.3f} (true {TRUE[name]})")


if __name__ == "__main__":
    main()
