"""What a row of the table is, and the tools that rows are written with."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from adinterface import stop_gradient
from adinterface._libraries import Array, Shape
from adinterface.extend import PRIMITIVES
from adinterface_testsuite._scenario import generator_for

Domain: TypeAlias = Sequence[tuple[float, float]]
"""Intervals in which a function is smooth. A point is an interval too."""

SIGNED: Domain = (-2.0, -1.1), (-0.9, -0.2), (0.2, 0.9), (1.1, 2.0)
RANKS: tuple[Shape, ...] = (2, 3), (), (5,), (3, 2, 4), (2, 3, 2, 3)
LARGE: Shape = 71, 73
KINDS = {"f": "real", "c": "complex", "i": "integer", "b": "boolean"}


@dataclass(frozen=True, eq=False)
class Case:
    """One application of a primitive.

    Attributes:
        held: The positions of floating arguments that are constants. If all are, only the value is checked.
        before: Maps the arguments into the primitive's domain, such as the Hermitian matrices.
        after: Maps the result to what is unique in it, such as eigenvectors without their signs.
    """

    primitive: str
    args: tuple[Array, ...]
    params: Mapping[str, Any]
    note: str = ""
    held: tuple[int, ...] = ()
    before: Callable[..., tuple[Array, ...]] | None = None
    after: Callable[[Array], Array] | None = None

    def __call__(self, *args: Array) -> Array:
        # Through its public name, the slope check knows that the zero is meant.
        function = stop_gradient if self.primitive == "stop_gradient" else PRIMITIVES[self.primitive]
        y = function(*(self.before(*args) if self.before else args), **self.params)
        return self.after(y) if self.after else y

    def __str__(self) -> str:
        words = [f"{KINDS.get(arg.dtype.kind, arg.dtype)}{list(arg.shape)}" for arg in self.args]
        words += [f"{name}={value!r}" for name, value in self.params.items()]
        return f"{self.primitive}({', '.join(words)})" + (f", {self.note}" if self.note else "")

    @functools.cached_property
    def varied(self) -> list[int]:
        """The positions of the arguments that are differentiated."""
        return [i for i, arg in enumerate(self.args) if arg.dtype.kind in "fc" and i not in self.held]

    @property
    def is_large(self) -> bool:
        return sum(arg.size for arg in self.args) > 500

    def but(self, **changes: Any) -> Case:
        return dataclasses.replace(self, **changes)

    def value_only(self, note: str) -> Case:
        return self.but(note=note, held=tuple(range(len(self.args))))


class Draw:
    """Makes the cases of one primitive, with seeded arrays of one kind."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind, self.rng = name, kind, generator_for(name + kind)

    def __call__(self, shape: Shape, domain: Domain = SIGNED) -> Array:
        """An array with elements in each interval. Complex ones lie in every quadrant instead."""
        if self.kind == "c":
            return np.asarray(0.7 * self.real(shape) + 0.6j * self.real(shape))
        if self.kind == "b":
            return self.mask(shape)
        values = self.real(shape, domain)
        return np.asarray(np.rint(4 * values), np.int64) if self.kind == "i" else values

    def real(self, shape: Shape, domain: Domain = SIGNED) -> Array:
        size = math.prod(shape)
        turns = self.rng.permutation(size) + self.rng.integers(len(domain))
        low, high = np.array(domain, float)[turns % len(domain)].T
        return (low + (high - low) * self.rng.random(size)).reshape(shape)

    def mask(self, shape: Shape) -> Array:
        return np.asarray(self.real(shape) > 0)

    def distinct(self, shape: Shape) -> Array:
        """Elements of both signs, so far apart that differences do not change their order."""
        if self.kind != "f":
            return self(shape)
        size = math.prod(shape)
        return ((self.rng.permutation(size) - size / 2 + 0.3) / 8).reshape(shape)

    def indices(self, count: int, size: int) -> Array:
        """Positions below `size` in no order, of which the last repeats the first."""
        indices = self.rng.integers(size, size=count)
        indices[-1:] = indices[:1]
        return indices

    def case(self, *args: Array, **params: Any) -> Case:
        return Case(self.name, tuple(map(np.asarray, args)), params)

    def pairs(self, **options: Sequence[Any]) -> Iterator[dict[str, Any]]:
        """A few combinations, among which any two values of any two options meet."""
        places = itertools.product(*(range(len(values)) for values in options.values()))
        left = {place: set(itertools.combinations(enumerate(place), 2)) for place in places}
        while left:
            best = max(left, key=lambda place: len(left[place]))
            yield {name: values[i] for (name, values), i in zip(options.items(), best, strict=True)}
            met = left[best]
            left = {place: rest for place, wanted in left.items() if (rest := wanted - met)}


Generator: TypeAlias = Callable[[Draw], Iterable[Case]]


@dataclass(frozen=True)
class Row:
    """One primitive. Its texts are Markdown, for the manual.

    Attributes:
        kinds: The keys of `KINDS` that it takes. The first gets every case, and the others a sample.
        generate: Makes the cases. The first is small and typical, since it stands for all in the quick run.
    """

    name: str
    section: str
    arguments: str
    result: str
    kinds: str
    params: Mapping[str, str]
    generate: Generator

    @functools.cached_property
    def cases(self) -> list[Case]:
        cases = list(self.generate(Draw(self.name, self.kinds[0])))
        first = cases[0]
        if len(first.varied) > 1:
            for i in first.varied:
                held = tuple(j for j in first.varied if j != i)
                cases.append(first.but(held=held, note=f"with only argument {i} varied"))
        for kind in self.kinds[1:]:
            cases += self._sample(kind)
        return cases

    def _sample(self, kind: str) -> list[Case]:
        """A complex case for each rank and each value of a parameter, and a large one. Else just two."""
        # A case with a note is about particular real values.
        cases = [case for case in self.generate(Draw(self.name, kind)) if not case.note]
        if kind != "c":
            return list(dict.fromkeys([cases[0], cases[-1]]))
        seen: set[object] = set()
        chosen = []
        for case in cases:
            shape = case.args[0].shape
            traits = {*case.params.items(), len(shape), ("large", case.is_large)}
            traits.add(("broadcasts", shape != case.args[-1].shape))
            traits.add(("wide", np.sign(np.diff(shape[-2:])).sum()))
            if not traits <= seen:
                chosen.append(case)
            seen |= traits
        return chosen


TABLE: dict[str, Row] = {}


def enter(
    section: str, names: str, arguments: str, result: str, kinds: str = "fc", /, **params: str
) -> Callable[[Generator], Generator]:
    """Enter primitives in the table, with a function that makes their cases. Keywords describe parameters."""

    def decorate(generate: Generator) -> Generator:
        for name in names.split():
            TABLE[name] = Row(name, section, arguments, result, kinds, params, generate)
        return generate

    return decorate


def axis_sets(rank: int) -> list[Shape]:
    """Each axis alone, the first with the last, the last two, the first two, and all."""
    axes = tuple(range(rank))
    sets = [*((axis,) for axis in reversed(axes)), axes[:1] + axes[1:][-1:], axes[-2:], axes[:2], axes]
    return [axes for axes in dict.fromkeys(sets) if axes]
