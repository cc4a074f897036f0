"""The parts of linear algebra: triangles, adjoints, and kernels that never raise."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._core.backend import Kernel
from adinterface._ir import rules
from adinterface._ir.primitive import Primitive, Rule, define, rule
from adinterface._libraries import Array
from adinterface._primitives.elementwise import conj
from adinterface._primitives.reductions import transposed


def conjugate(x: Array) -> Array:
    return conj(x) if x.dtype.kind == "c" else x


def adjoint(x: Array) -> Array:
    """The conjugate transpose of each matrix."""
    return conjugate(transposed(x))


def diagonal_mask(x: Array) -> Array:
    return np.eye(*x.shape[-2:], dtype=bool)


def diagonal(x: Array) -> Array:
    """The diagonal of each square matrix."""
    size = x.shape[-1]
    return x.reshape(*x.shape[:-2], size * size)[..., :: size + 1]


def triangle(x: Array, lower: bool) -> Array:
    """Square matrices with zeros outside one triangle."""
    mask = np.tri(x.shape[-1], dtype=bool)
    return np.where(mask if lower else mask.T, x, 0)


def hermitian(x: Array, lower: bool) -> Array:
    """The Hermitian matrices that one triangle of `x` stands for."""
    mask = np.tri(x.shape[-1], dtype=bool)
    mirrored: Array = np.where(mask if lower else mask.T, x, adjoint(x))
    return np.where(diagonal_mask(x), mirrored.real, mirrored) if x.dtype.kind == "c" else mirrored


def hermitian_part(x: Array) -> Array:
    return 0.5 * (x + adjoint(x))


def adjoint_rule(primitive: Primitive) -> Callable[[Rule], Rule]:
    """`rule`, for a formula that applies the adjoint of the Jacobian, as the literature's do."""

    def declare(formula: Rule) -> Rule:
        @functools.wraps(formula)
        def transpose(dy: Array, *args: Any, **params: Any) -> Array:
            return conjugate(formula(conjugate(dy), *args, **params))

        rule(primitive)(transpose)
        return formula

    return declare


def define_on_matrices(
    name: str, abstract: Callable[..., Any], compute: Callable[..., Array], **options: Any
) -> Primitive:
    """A primitive on stacks of matrices that are not empty, from `compute(namespace, *args, **params)`.

    Its result is NaN for a matrix at which the computation fails.
    """

    def standard(xp: Any) -> Kernel | None:
        return functools.partial(compute, xp) if hasattr(xp, "linalg") else None

    numpy = _nan_on_failure(options.pop("numpy", functools.partial(compute, np)), abstract)
    return define(
        name, abstract, standard=standard, numpy=numpy, batches=True, depends=rules.within_matrices, **options
    )


def _nan_on_failure(function: Kernel, abstract: Callable[..., Any]) -> Kernel:
    def kernel(*args: Array, **params: Any) -> Array:
        try:
            with np.errstate(all="ignore"):
                return np.asarray(function(*args, **params))
        except np.linalg.LinAlgError:
            if args[0].ndim > 2:
                return np.stack([kernel(*matrices, **params) for matrices in zip(*args, strict=True)])
            shape, dtype = abstract(*args, **params)
            return np.full(shape, math.nan, dtype)

    return kernel


def on_finite(compute: Callable[..., Array]) -> Callable[..., Array]:
    """Keep NaN and infinity from an iteration that may raise or never end. Their matrices give NaN."""

    def guarded(xp: Any, a: Array, **params: Any) -> Array:
        finite = xp.all(xp.isfinite(a), axis=(-2, -1), keepdims=True)
        result = compute(xp, xp.where(finite, a, xp.zeros_like(a)), **params)
        valid = finite if result.ndim == a.ndim else finite[..., 0]
        return xp.where(valid, result, xp.full_like(result, math.nan))

    return guarded
