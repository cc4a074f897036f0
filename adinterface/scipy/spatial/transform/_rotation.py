"""Rotations, as unit quaternions with the scalar last. Near the identity, series replace each 0 / 0."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation as Base

from adinterface._core.checks import check
from adinterface._libraries import Array
from adinterface._primitives.elementwise import stop_gradient
from adinterface.numpy._classes import StandIn
from adinterface.scipy._registry import Composite, is_traced, stand_in
from adinterface.scipy._solving import in_double

# Below this square of an angle, seven terms of a series leave only rounding, in its derivatives too.
_SMALL, _TERMS = 1e-3, range(7)


def _of_root(function: Callable[[Array], Array], series: Sequence[float], square: Array) -> Array:
    """An even function, from the square of its argument."""
    is_small = square < _SMALL
    far = function(np.sqrt(np.where(is_small, 1, square)))
    return np.where(is_small, np.polyval(np.array(series[::-1]), np.where(is_small, square, 0)), far)


def _squared(x: Array) -> Array:
    return np.sum(x * x, -1, keepdims=True)


def _shaped(value: Any, name: str, *last: int) -> Array:
    array = in_double(value)
    if array.shape[-len(last) :] != last:
        raise ValueError(
            f"Expected `{name}` to have shape (..., {str(last)[1:-1].rstrip(',')}), got {array.shape}."
        )
    return array


def _product(a: Array, b: Array) -> Array:
    vector = a[..., 3:] * b[..., :3] + b[..., 3:] * a[..., :3] + np.cross(a[..., :3], b[..., :3])
    return np.concatenate(
        [vector, a[..., 3:] * b[..., 3:] - np.sum(a[..., :3] * b[..., :3], -1, keepdims=True)], -1
    )


def _axes(seq: str, least: int) -> list[int]:
    if not re.fullmatch(rf"[xyz]{{{least},3}}|[XYZ]{{{least},3}}", seq) or re.search(r"(.)\1", seq):
        raise ValueError(
            f"Expected {least} to 3 axes from 'xyz' or 'XYZ', with no two alike in a row, got {seq}"
        )
    return ["xyz".index(axis) for axis in seq.lower()]


class Traced(Composite):
    """A `Rotation` with something traced in it."""

    original = Base

    def __init__(self, quat: Array) -> None:
        self._quat = quat

    @staticmethod
    def from_quat(quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False) -> Traced:
        q = np.roll(_shaped(quat, "quat", 4), -scalar_first, -1)
        check(_squared(q) > 0, lambda: ValueError("Found zero norm quaternions in `quat`."))
        return Traced(q / np.sqrt(_squared(q)) if normalize else q)

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: bool = False) -> Traced:
        half = _shaped(rotvec, "rotvec", 3) * (math.pi / 360 if degrees else 0.5)
        sinc, cos = ([(-1) ** k / math.factorial(2 * k + odd) for k in _TERMS] for odd in (1, 0))
        vector = half * _of_root(lambda x: np.sin(x) / x, sinc, _squared(half))
        return Traced(np.concatenate([vector, _of_root(np.cos, cos, _squared(half))], -1))

    @staticmethod
    def from_mrp(mrp: Any) -> Traced:
        m = _shaped(mrp, "mrp", 3)
        return Traced(np.concatenate([2 * m, 1 - _squared(m)], -1) / (1 + _squared(m)))

    @staticmethod
    def from_euler(seq: str, angles: Any, degrees: bool = False) -> Traced:
        axes, half = _axes(seq, 1), in_double(angles) * (math.pi / 360 if degrees else 0.5)
        # Which shapes go with one axis depends on SciPy's version.
        half = half.reshape(*Base.from_euler(seq, np.zeros(half.shape)).as_quat().shape[:-1], len(axes), 1)
        turns = [
            np.sin(half[..., i, :]) * np.eye(4)[k] + np.cos(half[..., i, :]) * np.eye(4)[3]
            for i, k in enumerate(axes)
        ]
        return Traced(functools.reduce(_product, turns if seq.isupper() else turns[::-1]))

    @staticmethod
    def from_matrix(matrix: Any, assume_valid: bool = False) -> Traced:
        m = _shaped(matrix, "matrix", 3, 3)
        check(np.linalg.det(m) > 0, lambda: ValueError("Non-positive determinant in rotation matrix."))
        # Newton's iteration finds the nearest rotation. Unlike an SVD, it is smooth at a rotation.
        for _ in range(0 if assume_valid else 8):
            other = np.swapaxes(np.linalg.inv(m), -1, -2)
            ratio = (
                np.sum(other**2, (-2, -1), keepdims=True) / np.sum(m**2, (-2, -1), keepdims=True)
            ) ** 0.25
            m = (ratio * m + other / ratio) / 2
        trace, turned = np.trace(m, axis1=-2, axis2=-1)[..., None, None], np.swapaxes(m, -1, -2)
        skew = (m - turned)[..., [2, 0, 1], [1, 2, 0]][..., None, :]
        upper = np.concatenate([m + turned + (1 - trace) * np.eye(3), np.swapaxes(skew, -1, -2)], -1)
        # Each row is a multiple of the quaternion, and the one with the largest diagonal is the best.
        rows = np.concatenate([upper, np.concatenate([skew, 1 + trace], -1)], -2)
        best = np.argmax(np.diagonal(rows, axis1=-2, axis2=-1), -1)
        return Traced.from_quat(np.take_along_axis(rows, best[..., None, None], -2)[..., 0, :])

    @staticmethod
    def concatenate(rotations: Any) -> Traced:
        items = [rotations] if isinstance(rotations, Traced | Base) else rotations
        return Traced(np.concatenate([np.atleast_2d(item.as_quat()) for item in items]))

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        q = self._quat
        if canonical:
            lead = functools.reduce(
                lambda later, i: np.where(q[..., i] == 0, later, q[..., i]), [1, 0, 3], q[..., 2]
            )
            q = np.where(lead[..., None] < 0, -q, q)
        return np.roll(q, int(scalar_first), -1)

    def as_matrix(self) -> Array:
        v, w = self._quat[..., None, :3], self._quat[..., None, 3:]
        return (
            (w * w - _squared(v)) * np.eye(3)
            + 2 * np.swapaxes(v, -1, -2) * v
            + 2 * w * np.cross(np.eye(3), v)
        )

    def as_rotvec(self, degrees: bool = False) -> Array:
        q = self.as_quat(True)
        series = [math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in _TERMS]
        scale = _of_root(lambda sine: np.arctan2(sine, q[..., 3:]) / sine, series, _squared(q[..., :3]))
        return q[..., :3] * scale * (360 / math.pi if degrees else 2)

    def as_mrp(self) -> Array:
        q = np.where(self._quat[..., 3:] < 0, -self._quat, self._quat)
        return q[..., :3] / (1 + q[..., 3:])

    def as_euler(self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Array:
        """By the half sum and the half difference of the outer angles."""
        i, j, k = _axes(seq, 3)[:: -1 if seq.isupper() else 1]
        is_proper, q = i == k, self._quat
        k = 3 - i - j
        sign = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = q[..., 3], q[..., i], q[..., j], sign * q[..., k]
        a, b, c, d = (a, b, c, d) if is_proper else (a - c, b + d, c + a, d - b)
        middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
        plus = np.arctan2(b, a)
        minus = np.arctan2(d, c)
        is_shut, is_locked = middle <= 1e-7, (middle <= 1e-7) | (middle >= math.pi - 1e-7)
        # SciPy then makes the angle that comes last in `seq` zero.
        way = 1 if seq.isupper() else -1
        plus, minus = np.where(is_locked & ~is_shut, way * minus, plus), np.where(is_shut, way * plus, minus)
        outer = [plus - minus, (plus + minus) * (1 if is_proper else sign)]
        angles = np.stack([outer[0], middle - (not is_proper) * math.pi / 2, outer[1]][::-way], -1)
        angles = angles - 2 * math.pi * np.where(np.abs(angles) > math.pi, np.sign(angles), 0)
        # In gimbal lock there is no derivative. This adds zero, with an infinite slope.
        cusp = np.sqrt(np.where(is_locked[..., None], _squared(q - stop_gradient(q)), 1))
        angles = angles + np.where(is_locked[..., None], cusp, 0)
        return np.degrees(angles) if degrees else angles

    def apply(self, vectors: Any, inverse: bool = False) -> Array:
        matrix = (self.inv() if inverse else self).as_matrix()
        return np.sum(matrix * _shaped(vectors, "vectors", 3)[..., None, :], -1)

    def inv(self) -> Traced:
        return Traced(self._quat * np.array([-1, -1, -1, 1]))

    def magnitude(self) -> Array:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def __mul__(self, other: Any) -> Any:
        return (
            Traced(_product(self._quat, other.as_quat()))
            if isinstance(other, Traced | Base)
            else NotImplemented
        )

    def __rmul__(self, other: Any) -> Any:
        return Traced(other.as_quat()) * self if isinstance(other, Base) else NotImplemented

    def __pow__(self, n: Any) -> Traced:
        if not is_traced(n) and n in (1, -1):
            return self if n == 1 else self.inv()
        return Traced.from_rotvec(n * self.as_rotvec())

    @property
    def single(self) -> bool:
        return bool(self._quat.ndim == 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._quat.shape[:-1])

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self._quat)

    def __getitem__(self, index: Any) -> Traced:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return Traced(self._quat[index].copy())


def _ours(value: Any) -> Any:
    """One of SciPy's rotations as one that can meet traced arrays."""
    return Rotation(value.as_quat(), normalize=False) if type(value) is Base else value


def _method(name: str) -> Any:
    is_static = isinstance(vars(Traced).get(name), staticmethod) or name in ("identity", "random")

    def method(*args: Any, **keywords: Any) -> Any:
        if not (is_traced(args) or is_traced(keywords)):
            return _ours(getattr(Base, name)(*args, **keywords))
        if is_static:
            return getattr(Traced, name)(*args, **keywords)
        return getattr(Traced(args[0].as_quat()), name)(*args[1:], **keywords)

    method.__doc__ = getattr(Base, name).__doc__
    return staticmethod(method) if is_static else method


def _new(cls: type, *args: Any, **keywords: Any) -> Any:
    return Traced.from_quat(*args, **keywords) if is_traced([args, keywords]) else Base.__new__(cls)


class _Including(StandIn):
    def __instancecheck__(cls, value: object) -> bool:
        return type(value) is Traced or super().__instancecheck__(value)


_SERVED = """from_quat from_rotvec from_mrp from_euler from_matrix concatenate identity random apply inv
__mul__ __pow__ __getitem__"""
_MEMBERS = {"__new__": _new, "__doc__": Base.__doc__, **{name: _method(name) for name in _SERVED.split()}}
Rotation: Any = stand_in("spatial.transform.Rotation")(_Including("Rotation", (Base,), _MEMBERS))
