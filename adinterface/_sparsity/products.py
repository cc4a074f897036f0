"""The values of a sparse matrix, from products with coloured seeds; and a check of its pattern."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from adinterface import _primitives as p
from adinterface._call.calculus import Calculus, size_of, spans
from adinterface._call.masked_backend import selecting
from adinterface._core.backend import Values, ValuesMap
from adinterface._core.checks import assume, check
from adinterface._core.scope import to_host
from adinterface._libraries import Array, Spec, complex_dtype, finfo, real_dtype
from adinterface._operators.jacobian import _not_holomorphic
from adinterface._sparsity.compression import Sweep
from adinterface._transforms.sparsity.patterns import Pattern, ends_of

# A batch of seeds is kept to about this many elements of the widest array in sight, unless it is this short.
_BATCH_ELEMENTS = 2**22
_SHORT_BATCH = 16


def are_complex(specs: Sequence[Spec]) -> Array:
    """For each element of some arrays laid end to end, whether it is complex."""
    flags = np.array([spec.dtype.kind == "c" for spec in specs], bool)
    return np.repeat(flags, [math.prod(spec.shape) for spec in specs])


class Products:
    """The products with the Jacobian of `outputs` in `inputs`.

    `linear` is the pushforward, or with `by_rows` the pullback. With `skips_zeros`, a backend is asked to
    leave out the work on the zeros of the seeds.
    """

    def __init__(
        self,
        calculus: Calculus,
        inputs: Values,
        outputs: Values,
        linear: ValuesMap,
        by_rows: bool,
        skips_zeros: bool,
    ) -> None:
        self.calculus, self.outputs, self.linear = calculus, outputs, linear
        self.by_rows, self.skips_zeros = by_rows, skips_zeros
        xs, ys = calculus.specs(inputs), calculus.specs(outputs)
        self.domain, self.image = (ys, xs) if by_rows else (xs, ys)
        dtype = np.result_type(*(spec.dtype for spec in xs))
        self.dtype = complex_dtype(dtype) if any(spec.dtype.kind == "c" for spec in ys) else dtype
        self.epsilon = max(float(finfo(spec.dtype).eps) for spec in (*xs, *ys))

    def __call__(self, seeds: Array) -> Array:
        """The product with each row of `seeds`. Seeds and products are laid end to end."""
        batches = [
            (seeds if dtype.kind == "c" else seeds.real)[:, start:stop]
            .astype(dtype)
            .reshape(len(seeds), *shape)
            for (shape, dtype), (start, stop) in zip(self.domain, spans(self.domain), strict=True)
        ]
        parts = [
            p.cast(p.reshape(part, shape=(len(seeds), math.prod(part.shape[1:]))), self.dtype)
            for part in self.calculus._batched(selecting(self.linear), batches)
        ]
        return p.concat(*parts, axis=1) if len(parts) > 1 else parts[0]

    def _read(self, seeds: Array, products: Array, places: Array) -> Array:
        found = self(seeds)
        positions, scope = products * found.shape[1] + places, self.calculus.scope
        if self.skips_zeros:
            own = scope.backend._entries(scope.values([found])[0], positions, self.outputs)
            if own is not None:
                return scope.wrap(own)
        return p.take(p.reshape(found, shape=(found.size,)), positions)

    def _entries(self, seeds: Array, products: Array, places: Array, has_two_parts: Array) -> Array:
        """Some entries. Where a seeded element is complex, its imaginary part needs a product of its own."""
        real = self._read(seeds, products, places)
        if not has_two_parts.any():
            return real
        imaginary = self._read(1j * seeds, products, places)
        is_analytic = has_two_parts & are_complex(self.image)[places]
        if is_analytic.any():
            scale = np.max(np.abs(real)) + np.max(np.abs(imaginary))
            is_apart = np.abs(imaginary - 1j * real) > self.epsilon**0.3 * scale
            check(~(is_analytic & is_apart), _not_holomorphic)
        joined = np.where(has_two_parts, real + 1j * imaginary, real)
        return np.where(is_analytic, p.conj(real) if self.by_rows else real, joined)

    def entries(self, pattern: Pattern, sweep: Sweep) -> Iterator[tuple[Array, Array]]:
        """`(positions in the data, values)` for each batch of a sweep's products."""
        widest = max(size_of(self.domain), size_of(self.image), self.calculus.widest())
        count, step = sweep.products_needed, max(_SHORT_BATCH, _BATCH_ELEMENTS // widest)
        has_two_parts = are_complex(self.domain)[ends_of(pattern, self.by_rows)[1][sweep.entries]]
        order = np.argsort(batch := sweep.products // step, kind="stable")
        batches = np.split(order, np.flatnonzero(np.diff(batch[order])) + 1)
        for own in filter(len, batches):
            start = batch[own[0]] * step
            seeds = np.arange(start, min(start + step, count))[:, None] == sweep.colours
            values = self._entries(seeds, sweep.products[own] - start, sweep.places[own], has_two_parts[own])
            yield sweep.entries[own], values

    def left_out(self, pattern: Pattern, data: Array) -> tuple[int, int] | None:
        """The row and column of an entry that is not zero and not in the pattern, by one random product.

        Compiled code only notes a disagreement, and the call is then repeated uncompiled.
        """
        places, seeded = (end.astype(np.int64) for end in ends_of(pattern, self.by_rows))
        size, real = size_of(self.image), real_dtype(self.dtype)
        seed = np.random.default_rng(0).uniform(0.5, 2, size_of(self.domain)).astype(real)
        if data.dtype.kind == "c":
            # The response to a real seed, of which the entry may hold more, or the conjugate.
            data = np.where(are_complex(self.domain)[seeded] & self.by_rows, p.conj(data), data)
            data = np.where(are_complex(self.image)[places], data, p.real(data))
        terms, direct = data * seed[seeded], self(seed[None])[0]
        error = np.abs(p.scatter_add(terms, places, size=size) - direct)
        scale = p.scatter_add(np.abs(terms), places, size=size)
        tolerance = self.epsilon ** (0.5 if self.calculus.backend.traces else 0.25)
        # Terms that cancel inside f leave rounding errors of their own size.
        noise = tolerance * (scale + tolerance * np.max(np.where(np.isfinite(scale), scale, 0)))
        if assume(~(error > noise)):
            return None
        error, noise = (to_host(array, "The check of a pattern") for array in (error, noise))
        place = int(np.argmax(np.where(error > noise, error, 0)))

        def response(elements: Array) -> float:
            own = np.zeros_like(seed)
            own[elements] = seed[elements]
            return float(abs(to_host(self(own[None]), "The check of a pattern")[0, place]))

        # At a kink, differences are not linear in the seed. So only a product with the others decides.
        elements = np.setdiff1d(np.arange(len(seed)), seeded[places == place])
        if not response(elements) > noise[place]:
            return None
        while len(elements) > 1:
            elements = max(np.array_split(elements, 2), key=response)
        return (int(elements[0]), place) if self.by_rows else (place, int(elements[0]))


def in_order(pieces: Sequence[tuple[Array, Array]]) -> Array:
    """The data of a CSR matrix, from what `Products.entries` gave."""
    positions, values = zip(*pieces, strict=True)
    if len(pieces) == 1:
        return values[0]
    joined, order = p.concat(*values, axis=0), np.argsort(np.concatenate(positions))
    return joined if np.all(order[1:] > order[:-1]) else p.take(joined, order)
