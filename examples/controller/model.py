"""Exports the gradient of a pendulum's cost over a horizon, for controller.c to descend."""

import numpy as np

import adinterface as ad

STEPS, DT = 40, 0.05


def cost(torques, state):
    angle, speed = state  # The angle is zero when the pendulum is upright.
    total = 0.0
    for torque in torques:
        speed = speed + DT * (np.sin(angle) - 0.1 * speed + torque)
        angle = angle + DT * speed
        total = total + DT * (5 * angle**2 + speed**2 + 0.1 * torque**2)
    return total


if __name__ == "__main__":
    p = ad.prepare(ad.value_and_gradient, cost, ad.AutoNumPy(), np.zeros(STEPS), np.zeros(2))
    ad.export_c(p, "build", name="cost")
