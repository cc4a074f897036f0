"""The values of a sparse matrix, from a backend's products with coloured seeds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._call.calculus import Calculus, size_of, spans
from adinterface._call.masked_backend import selecting
from adinterface._core.backend import Values, ValuesMap
from adinterface._core.checks import check
from adinterface._libraries import Array, DType, Spec, complex_dtype, finfo
from adinterface._operators.jacobian import _not_holomorphic
from adinterface._sparsity.compression import Sweep

# A batch of seeds is kept to about this many elements of the widest array in sight, unless it is this short.
_BATCH_ELEMENTS = 2**22
_SHORT_BATCH = 16


def are_complex(specs: Sequence[Spec]) -> Array:
    """For each element of some arrays laid end to end, whether it is complex."""
    flags = np.array([spec.dtype.kind == "c" for spec in specs], bool)
    return np.repeat(flags, [math.prod(spec.shape) for spec in specs])


def dtype_for(xs: Sequence[Spec], ys: Sequence[Spec]) -> DType:
    """The dtype of a Jacobian."""
    dtype = np.result_type(*(spec.dtype for spec in xs))
    return complex_dtype(dtype) if any(spec.dtype.kind == "c" for spec in ys) else dtype


class Products(NamedTuple):
    """The pushforward to `outputs`, or with `by_rows` their pullback, from `domain` to `image`.

    With `skips_zeros`, a backend is asked to leave out the work on the zeros of the seeds.
    """

    calculus: Calculus
    outputs: Values
    linear: ValuesMap
    domain: Sequence[Spec]
    image: Sequence[Spec]
    by_rows: bool
    skips_zeros: bool = True

    @property
    def dtype(self) -> DType:
        return dtype_for(*(self.domain, self.image)[:: -1 if self.by_rows else 1])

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
            epsilon = max(float(finfo(s.dtype).eps) for s in (*self.domain, *self.image))
            check(~(is_analytic & (np.abs(imaginary - 1j * real) > epsilon**0.3 * scale)), _not_holomorphic)
        joined = np.where(has_two_parts, real + 1j * imaginary, real)
        return np.where(is_analytic, p.conj(real) if self.by_rows else real, joined)

    def entries(self, sweep: Sweep, seeded: Array) -> list[tuple[Array, Array]]:
        """`(positions in the data, values)` for each batch. `seeded` has each entry's place in a seed."""
        widest = max(size_of(self.domain), size_of(self.image), self.calculus.widest())
        count, step = sweep.products_needed, max(_SHORT_BATCH, _BATCH_ELEMENTS // widest)
        has_two_parts, batch = are_complex(self.domain)[seeded], sweep.products // step
        order = np.argsort(batch, kind="stable")
        found = []
        for start, own in zip(
            range(0, count, step),
            np.split(order, np.searchsorted(batch[order], np.arange(1, -(-count // step)))),
            strict=True,
        ):
            if own.size:
                seeds = np.arange(start, min(start + step, count))[:, None] == sweep.colours
                values = self._entries(
                    seeds, sweep.products[own] - start, sweep.places[own], has_two_parts[own]
                )
                found.append((sweep.entries[own], values))
        return found


def in_order(pieces: Sequence[tuple[Array, Array]]) -> Array:
    """The data of a CSR matrix, from what `Products.entries` gave."""
    positions, values = zip(*pieces, strict=True)
    if len(pieces) == 1:
        return values[0]
    joined, order = p.concat(*values, axis=0), np.argsort(np.concatenate(positions))
    return joined if np.all(order[1:] > order[:-1]) else p.take(joined, order)
