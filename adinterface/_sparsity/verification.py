"""Whether a pattern has left out an entry, by comparing the matrix with one random product."""

from __future__ import annotations

import numpy as np

from adinterface import _primitives as p
from adinterface._call.calculus import size_of
from adinterface._core.checks import assume
from adinterface._core.scope import to_host
from adinterface._libraries import Array, finfo, real_dtype
from adinterface._sparsity.products import Products, are_complex
from adinterface._transforms.sparsity.patterns import Pattern, rows_of


def _missing(products: Products, seed: Array, place: int, noise: float) -> int | None:
    """An element of `seed` that moves the element `place` of the product, if they do so together."""

    def response(elements: Array) -> float:
        own = np.zeros_like(seed)
        own[elements] = seed[elements]
        return float(abs(to_host(products(own[None]), "The check of a pattern")[0, place]))

    elements = np.flatnonzero(seed)
    if not response(elements) > noise:
        return None
    while len(elements) > 1:
        elements = max(np.array_split(elements, 2), key=response)
    return int(elements[0])


def left_out(products: Products, pattern: Pattern, data: Array) -> tuple[int, int] | None:
    """The row and column of an entry that is not zero, and not in the pattern.

    Compiled code only notes a disagreement, and the call is then repeated uncompiled.
    """
    places, seeded = rows_of(pattern).astype(np.int64), pattern.indices.astype(np.int64)
    if products.by_rows:
        places, seeded = seeded, places
    size, real = size_of(products.image), real_dtype(products.dtype)
    seed = np.random.default_rng(0).uniform(0.5, 2, size_of(products.domain)).astype(real)
    if data.dtype.kind == "c":
        # The response to a real seed, of which the entry may hold more, or the conjugate.
        data = np.where(are_complex(products.domain)[seeded] & products.by_rows, p.conj(data), data)
        data = np.where(are_complex(products.image)[places], data, p.real(data))
    terms, direct = data * seed[seeded], products(seed[None])[0]
    error = np.abs(p.scatter_add(terms, places, size=size) - direct)
    scale = p.scatter_add(np.abs(terms), places, size=size)
    epsilon = max(float(finfo(s.dtype).eps) for s in (*products.domain, *products.image))
    tolerance = epsilon ** (0.5 if products.calculus.backend.traces else 0.25)
    # Terms that cancel inside f leave rounding errors of their own size.
    noise = tolerance * (scale + tolerance * np.max(np.where(np.isfinite(scale), scale, 0)))
    if assume(~(error > noise)):
        return None
    error, noise = (to_host(array, "The check of a pattern") for array in (error, noise))
    place = int(np.argmax(np.where(error > noise, error, 0)))
    # At a kink, differences are not linear in the seed. So only a product with the other elements decides.
    seed[seeded[places == place]] = 0
    element = _missing(products, seed, place, float(noise[place]))
    return None if element is None else (element, place) if products.by_rows else (place, element)
