"""A sound backend, and copies of it with one deliberate fault each. `Chosen` turns each into a selector."""

import ctypes
import os
import resource
import time
from dataclasses import dataclass

import numpy as np

from adinterface.extend import PRIMITIVES, Selector, UnsupportedError
from adinterface_native import NumPyBackend


@dataclass(frozen=True)
class Chosen(Selector):
    engine: type

    def load(self):
        return self.engine


class Engine(NumPyBackend):
    """The native tape, with hooks. Its compiler only calls the function again, which is quick."""

    def do(self, name, *args, **params):
        return self.apply(PRIMITIVES[name], args, params)

    def stop(self, x):
        return self.do("stop_gradient", x)

    def with_slope_of(self, y, other):
        return self.do("add", self.stop(y), self.do("subtract", other, self.stop(other)))

    def kernel(self, primitive):
        right, wrong = super().kernel(primitive), getattr(self, f"on_{primitive.name}", None)
        return (
            right if wrong is None else lambda *args, **params: wrong(right(*args, **params), *args, **params)
        )

    def spoil(self, cotangent):
        return cotangent

    def vjp(self, function, inputs):
        outputs, aux, pull = super().vjp(function, inputs)
        return (
            outputs,
            aux,
            lambda dy: [self.spoil(dx) if isinstance(dx, np.ndarray | np.number) else dx for dx in pull(dy)],
        )

    def compile(self, function, examples):
        def compiled(inputs):
            return [np.array(value) for value in function(inputs)]

        compiled(examples)
        return lambda inputs: self.call(compiled, list(inputs))

    def call(self, compiled, inputs):
        return compiled(inputs)


Sound = Chosen(Engine)


@Chosen
class TransposedRule(Engine):
    def on_matmul(self, y, a, b):
        if a.shape != b.shape or len(a.shape) != 2:
            return y
        flipped = self.do("permute_dims", self.stop(b), axes=(1, 0))
        return self.with_slope_of(
            y, self.do("add", self.do("matmul", a, flipped), self.do("matmul", self.stop(a), b))
        )


@Chosen
class MissedUnbroadcast(Engine):
    def on_add(self, y, a, b):
        if b.shape == y.shape or not b.shape:
            return y
        # Only the first copy of b passes its cotangent back.
        is_first = np.arange(np.prod(y.shape)).reshape(y.shape) < np.prod(b.shape)
        return self.do("add", a, self.do("where", is_first, b, self.stop(b)))


@Chosen
class TenthOfAPercent(Engine):
    def spoil(self, cotangent):
        return cotangent * 1.001


@Chosen
class Float32InDisguise(Engine):
    def spoil(self, cotangent):
        return cotangent.astype(np.float32).astype(cotangent.dtype)


@Chosen
class Float32Values(Engine):
    def on_tanh(self, y, x):
        narrow = self.do("astype", y, dtype=np.dtype(np.float32))
        return self.with_slope_of(self.do("astype", narrow, dtype=y.dtype), y)


@Chosen
class AlwaysFloat64(Engine):
    def spoil(self, cotangent):
        return cotangent.astype(np.float64)


@Chosen
class NotANumber(Engine):
    def spoil(self, cotangent):
        spoiled = np.array(cotangent)
        spoiled.flat[-1] = np.nan
        return spoiled


@Chosen
class FlushesToZero(Engine):
    def spoil(self, cotangent):
        return np.where(np.abs(cotangent) < 1e-15, 0, cotangent)


@Chosen
class WrongConjugate(Engine):
    cotangents = "adjoint"


@Chosen
class WrongKink(Engine):
    def on_maximum(self, y, a, b):
        return self.do("where", self.do("less", a, b), b, a)


@Chosen
class LosesRepeatedIndices(Engine):
    def on_take(self, y, x, indices):
        is_first = np.isin(np.arange(len(indices)), np.unique(indices, return_index=True)[1])
        return self.do("where", is_first.reshape(-1, *[1] * (len(y.shape) - 1)), y, self.stop(y))


@Chosen
class NoCurvature(Engine):
    def on_tanh(self, y, x):
        slope = self.do("subtract", np.ones((), y.dtype), self.do("square", self.stop(y)))
        return self.with_slope_of(y, self.do("multiply", slope, x))


@Chosen
class PullsOnce(Engine):
    def vjp(self, function, inputs):
        outputs, aux, pull = super().vjp(function, inputs)
        unused = [pull]
        return outputs, aux, lambda dy: unused.pop()(dy) if unused else [None] * len(inputs)


@Chosen
class DifferentiatesAux(Engine):
    def vjp(self, function, inputs):
        def everything(values):
            outputs, aux = function(values)
            counts.append(len(outputs))
            return [*outputs, *aux], ()

        counts = []
        values, _, pull = super().vjp(everything, inputs)
        outputs, aux = values[: counts[0]], values[counts[0] :]
        return outputs, aux, lambda dy: pull([*dy, *(np.zeros(a.shape, a.dtype) for a in aux)])


@Chosen
class Drifts(Engine):
    pulls = 0

    def spoil(self, cotangent):
        self.pulls += 1
        return cotangent * (1 + 1e-13 * self.pulls)


@Chosen
class StaleConstant(Engine):
    def call(self, compiled, inputs):
        return compiled([*inputs[:-1], self.frozen])

    def compile(self, function, examples):
        self.frozen = np.array(examples[-1])
        return super().compile(function, examples)


@Chosen
class AccumulatingBuffer(Engine):
    def call(self, compiled, inputs):
        *others, last = compiled(inputs)
        self.total = self.total + last
        return [*others, self.total]

    def compile(self, function, examples):
        self.total = 0
        return super().compile(function, examples)


@Chosen
class ReusedBuffer(Engine):
    def call(self, compiled, inputs):
        *others, last = compiled(inputs)
        buffer = vars(self).setdefault("buffer", last)
        buffer[...] = last
        return [*others, buffer]


@Chosen
class ChangesInput(Engine):
    def call(self, compiled, inputs):
        results = compiled(inputs)
        inputs[0][...] = 0
        return results


@Chosen
class Raises(Engine):
    def on_tanh(self, y, x):
        raise RuntimeError("[bold]<b>|\x1b[2J\x00```")


@Chosen
class Refuses(Engine):
    def on_tanh(self, y, x):
        raise UnsupportedError("It has no tanh.")


@Chosen
class Segfaults(Engine):
    def on_tanh(self, y, x):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)


@Chosen
class Hangs(Engine):
    def on_tanh(self, y, x):
        time.sleep(3600)


@Chosen
class Exits(Engine):
    def on_tanh(self, y, x):
        os._exit(0)


@Chosen
class Chatters(Engine):
    def on_tanh(self, y, x):
        os.write(1, b'{"done": true}\n' * 1000)
        return y


@Chosen
class NeverCompiles(Engine):
    def compile(self, function, examples):
        raise RuntimeError("no such instruction")
