"""Plant a conditional fault in each differentiable primitive, and count those that the suite catches.

A fault makes the derivative in one argument 0.1% too large where a condition holds, and leaves the value.
Which conditions apply is said here, not read from the cases, so that a gap in the cases shows as a miss.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from faulty_backends import Engine

from adinterface.extend import PRIMITIVES, Selector
from adinterface_testsuite import scenarios
from adinterface_testsuite._packs import trial_of
from adinterface_testsuite._placement import Subject
from adinterface_testsuite._table import TABLE

NEVER_NEGATIVE = {("sqrt", 0), ("log", 0), ("acosh", 0), ("ndtri", 0), ("pow", 0)}
RANKS = {"Elementwise": range(5), "Linear algebra": range(2, 5), "Windows": range(3, 6)}
MIN_RANK_0 = "reshape", "broadcast_to"


def _some(test):
    return lambda value: any(map(test, np.ravel(value)))


def _uneven(value):
    return len(set(value)) > 1


ABOVE_1, NOT_0 = {"above 1": _some(lambda n: n > 1)}, {"not 0": _some(bool)}
BOOLEAN = {"true": bool, "false": lambda value: not value}
PARAMETERS = {
    "axis": {f"is {k}": lambda axis, k=k: axis in (k, -1 - k) for k in range(4)},
    "axes": {
        **{f"has {k}": lambda axes, k=k: k in axes or -1 - k in axes for k in range(4)},
        "several": lambda axes: len(axes) > 1,
    },
    "norm": {name: name.__eq__ for name in ("backward", "ortho", "forward")},
    "n": {"odd": lambda n: n % 2 == 1, "even": lambda n: n % 2 == 0},
    "order": {f"is {k}": k.__eq__ for k in range(4)},
    "region": {
        "strided": lambda region: any(getattr(span, "step", 1) > 1 for span in region.axes),
        "drops an axis": lambda region: len(region.shape) < len(region.axes),
    },
    "dtype": {"narrow": lambda dtype: dtype == np.float32, "complex": lambda dtype: dtype.kind == "c"},
    "rtol": {"large": lambda rtol: rtol > 1e-4},
    "shape": {"of rank 3": lambda shape: len(shape) == 3},
    "size": {"above 64": lambda size: size > 64},
    "complete": {"false": BOOLEAN["false"]},
    "groups": ABOVE_1,
    **{name: {**ABOVE_1, "uneven": _uneven} for name in ("stride", "dilation")},
    **{name: {"uneven": _uneven} for name in ("window", "spatial")},
    **dict.fromkeys(["padding", "output_padding"], NOT_0),
    **dict.fromkeys(["lower", "full", "inverse", "approximate"], BOOLEAN),
}


@dataclass(frozen=True)
class Mutant(Selector):
    """A backend with one fault. `holds(argument, params)` gives a boolean, or one for each element."""

    primitive: str
    position: int
    condition: str
    holds: Callable

    def load(self):
        return Mutated

    def __str__(self):
        return f"{self.primitive}, argument {self.position}: {self.condition}"


class Mutated(Engine):
    def kernel(self, primitive):
        right, mutant = super().kernel(primitive), self.selector
        if primitive.name != mutant.primitive:
            return right

        def kernel(*args, **params):
            args, x = list(args), args[mutant.position] if mutant.position < len(args) else None
            plain = self.to_array(x)
            if plain is not x and np.any(holds := mutant.holds(plain, params)):
                excess = np.asarray(0.001 * holds, plain.dtype)
                args[mutant.position] = self.do(
                    "add", x, self.do("multiply", excess, self.do("subtract", x, plain))
                )
            if right is not None:
                return right(*args, **params)
            return self._ambient.values([primitive.default(*self._ambient.arrays(args), **params)])[0]

        return kernel


def _conditions(row, position):
    yield "positive", lambda x, _: x.real > 0
    # The slope of relu is zero there, which no factor changes.
    if row.name != "relu" and ((row.name, position) not in NEVER_NEGATIVE or "c" in row.kinds):
        only_real = row.kinds[0] == "f" and (row.name, position) not in NEVER_NEGATIVE
        yield "negative", lambda x, _: (x.real < 0) & (np.isrealobj(x) or not only_real)
    if "c" in row.kinds:
        yield "complex", lambda x, _: np.iscomplexobj(x)
        yield "below the real axis", lambda x, _: x.imag < 0
    yield "above 2,000 elements", lambda x, _: x.size > 2000
    if row.section == "Linear algebra":
        yield "longer than 64", lambda x, _: x.shape[-2] > 64
        yield "a batch", lambda x, _: x.ndim > 2 and len(x) > 1
    if position == 0 or row.section == "Elementwise":
        for rank in RANKS.get(row.section, range(row.name not in MIN_RANK_0, 5)):
            yield f"rank {rank}", lambda x, _, rank=rank: x.ndim == rank
    for name in row.params:
        for words, test in PARAMETERS[name].items():
            yield f"{name} {words}", lambda _, params, name=name, test=test: test(params[name])


def mutants():
    return [
        Mutant(row.name, position, *condition)
        for row in TABLE.values()
        if PRIMITIVES[row.name].differentiable
        for position in row.cases[0].varied
        for condition in _conditions(row, position)
    ]


@functools.lru_cache(maxsize=1)
def _trial(name):
    """The primitive's own scenario, whose right answers serve all its mutants."""
    (scenario,) = (s for s in scenarios() if s.id == f"primitives/{name}")
    return trial_of(Subject.of(Mutant(name, 0, "never", lambda *_: False), None), scenario, "float64")


def is_caught(mutant):
    """Whether the suite finds a wrong derivative and names the primitive. An exception does not count."""
    trial = _trial(mutant.primitive)
    trial.subject = Subject.of(mutant, None)
    outcome = trial.run("pullback")
    is_named = outcome["status"] == "fail" and outcome["primitive"] == mutant.primitive
    return is_named and "is wrong along" in outcome["message"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("primitives", nargs="*", metavar="PRIMITIVE", help="default: all")
    names = parser.parse_args().primitives
    planted = [mutant for mutant in mutants() if not names or mutant.primitive in names]
    if not planted:
        parser.error("no differentiable primitive has such a name")
    missed = 0
    for mutant in planted:
        if not is_caught(mutant):
            missed += 1
            print(f"Missed {mutant}", flush=True)
    share = 1 - missed / len(planted)
    print(f"Caught {len(planted) - missed} of {len(planted)} faults ({share:.1%}).")
    return share < 0.99


if __name__ == "__main__":
    sys.exit(main())
