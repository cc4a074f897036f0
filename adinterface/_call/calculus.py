"""Derivatives of flat functions. Whatever a backend lacks is derived here from what it has."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call.masked_backend import selecting
from adinterface._compat.frames import frames_of
from adinterface._core.backend import Backend, FlatFunction, Value, Values, ValuesMap
from adinterface._core.errors import ADError, NoPushforwardError, TraceError, UnsupportedError, warn_slow
from adinterface._core.traced import value_of
from adinterface._frontend.array.views import with_shape
from adinterface._libraries import Array, Spec, real_dtype

# A batch of basis vectors is kept to about this many elements of the widest array in sight.
_BATCH_ELEMENTS = 2**22
# Beyond this, going one row at a time deserves a warning.
_MANY_ROWS = 256


def real_parts(arrays: Sequence[Array]) -> list[Array]:
    """The arrays, with each complex one as its real and imaginary parts."""
    return [part for a in arrays for part in ((p.real(a), p.imag(a)) if a.dtype.kind == "c" else (a,))]


def real_specs(specs: Sequence[Spec]) -> list[Spec]:
    return [Spec(s.shape, real_dtype(s.dtype)) for s in specs for _ in range(2 if s.dtype.kind == "c" else 1)]


def _from_real_parts(parts: Sequence[Array], specs: Sequence[Spec]) -> list[Array]:
    rest = iter(parts)
    return [p.complex(next(rest), next(rest)) if spec.dtype.kind == "c" else next(rest) for spec in specs]


def from_vector(vector: Array, specs: Sequence[Spec]) -> list[Array]:
    """The arrays whose real parts, laid end to end, make a vector."""
    parts = real_specs(specs)
    pairs = zip(parts, spans(parts), strict=True)
    arrays = [p.cast(with_shape(vector[start:stop], part.shape), part.dtype) for part, (start, stop) in pairs]
    return _from_real_parts(arrays, specs)


def size_of(specs: Sequence[Any]) -> int:
    return sum(math.prod(spec.shape) for spec in specs)


def spans(specs: Sequence[Spec]) -> list[tuple[int, int]]:
    """Where each array starts and stops in the concatenation of all of them."""
    return list(itertools.pairwise([0, *itertools.accumulate(math.prod(spec.shape) for spec in specs)]))


class Refusal(Exception):
    """A framework, or the user's code, would not be batched or differentiated again."""


def _summary(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error, Refusal) else error
    return f"{type(cause).__name__}: {str(cause)[:400]}"


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    """Give a type to whatever a framework or the user's code raises. A fault in our own rules gets none."""
    try:
        yield
    except (ADError, Refusal):
        raise
    except Exception as error:
        packages = [frame.package for frame in frames_of(error)]
        if next(name for name in reversed(packages) if name != "numpy") in (
            "adinterface",
            "adinterface_native",
        ):
            raise
        raise Refusal from error


class Calculus:
    """Pullbacks, pushforwards and their matrices on one backend.

    A pullback here is the adjoint of the pushforward for the real inner product, which gives the gradient
    ∂/∂Re + i ∂/∂Im. No map returns `None` for a zero.
    """

    def __init__(self, backend: Backend, widest: Callable[[], int]) -> None:
        self.backend = backend
        self.mode = getattr(backend.selector, "mode", None)
        self.scope = backend._ambient
        self.widest = widest
        if not (self.has_reverse or self.has_forward):
            raise UnsupportedError(
                f"{backend.selector!r} cannot differentiate.\nIts backend must define vjp or jvp."
            )

    @property
    def has_reverse(self) -> bool:
        return self.backend.offers("vjp")

    @property
    def has_forward(self) -> bool:
        return self.backend.offers("jvp") or self.backend.offers("linearize")

    @property
    def goes_forward(self) -> bool:
        """Whether even pullbacks must come from forward mode."""
        return not self.has_reverse or (
            self.mode == "forward" and self.has_forward and not self.backend._records
        )

    def specs(self, values: Values) -> list[Spec]:
        return [Spec(tuple(value.shape), self.backend.dtype(value)) for value in values]

    def _zeros(self, specs: Sequence[Spec]) -> list[Value]:
        zeros = [(self.scope.scalar(0, dtype), shape) for shape, dtype in specs]
        return [value_of(p.broadcast_to(zero, shape=shape) if shape else zero) for zero, shape in zeros]

    def _filled(self, values: Values, like: Values) -> Values:
        pairs = zip(values, like, strict=True)
        return [self._zeros(self.specs([old]))[0] if value is None else value for value, old in pairs]

    def _conjugated(self, values: Values) -> Values:
        dtype = self.backend.dtype
        return [value_of(p.conj(self.scope.wrap(v))) if dtype(v).kind == "c" else v for v in values]

    def reverse(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        """The backend's own `vjp`, in our convention."""
        outputs, aux, pull = self.backend.vjp(function, inputs)

        def adjoint(cotangents: Values) -> Values:
            if self.backend.cotangents == "adjoint":
                return self._filled(pull(cotangents), inputs)
            return self._conjugated(self._filled(pull(self._conjugated(cotangents)), inputs))

        # Our own tape can also sweep forward over what it kept.
        if (push := getattr(pull, "push", None)) is not None:
            vars(adjoint)["push"] = lambda tangents: self._filled(push(tangents), outputs)
        return outputs, aux, adjoint

    def forward(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        """The backend's own forward mode, with a pushforward that can be called many times."""
        backend = self.backend
        if backend.offers("linearize"):
            outputs, aux, push = backend.linearize(function, inputs)
            return outputs, aux, lambda dx: self._filled(push(dx), outputs)
        outputs, aux, _ = backend.jvp(function, inputs, self._zeros(self.specs(inputs)))
        return outputs, aux, lambda dx: self._filled(backend.jvp(function, inputs, dx)[2], outputs)

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        """`(outputs, aux, pull)`, in the selector's mode."""
        if not self.goes_forward:
            return self.reverse(function, inputs)
        outputs, aux, push = self.forward(function, inputs)
        return outputs, aux, self._adjoint_by_basis(push, self.specs(inputs), self.specs(outputs))

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        """`(outputs, aux, their tangents)`, in the selector's mode."""
        if self.has_forward and self.mode != "reverse":
            try:
                if self.backend.offers("jvp"):
                    outputs, aux, pushed = self.backend.jvp(function, inputs, tangents)
                    return outputs, aux, self._filled(pushed, outputs)
                outputs, aux, push = self.forward(function, inputs)
                return outputs, aux, push(tangents)
            except UnsupportedError:
                if self.goes_forward:
                    raise
        with self.backend._for_tangents():
            outputs, aux, pull = self.reverse(function, inputs)
        try:
            with refusals():
                return outputs, aux, self._transposed(pull, self.specs(outputs))(tangents)
        except (Refusal, UnsupportedError, TraceError) as error:  # Not every pullback can be differentiated.
            if self.mode == "forward" and isinstance(error, NoPushforwardError):
                raise
            obstacle = _summary(error)
        pushed = self._adjoint_by_basis(pull, self.specs(outputs), self.specs(inputs))(tangents)
        if (rows := size_of(outputs)) > _MANY_ROWS:
            warn_slow(f"This pushforward took {rows:,} pullbacks, because of {obstacle}")
        return outputs, aux, pushed

    def pushforward(self, pull: ValuesMap, outputs: Sequence[Spec]) -> ValuesMap:
        """The pushforward that goes with a pullback from `reverse`, with no further run of the function."""
        return getattr(pull, "push", None) or self._transposed(pull, outputs)

    def _transposed(self, linear: ValuesMap, domain: Sequence[Spec]) -> ValuesMap:
        """The adjoint of a linear map, as its own pullback at zero."""
        if not domain:
            return lambda _: []
        return self.reverse(lambda values: (linear(values), ()), self._zeros(domain))[2]

    def _adjoint_by_basis(
        self, linear: ValuesMap, domain: Sequence[Spec], image: Sequence[Spec]
    ) -> ValuesMap:
        """The adjoint of a linear map that cannot be differentiated, from its effect on a basis."""

        def adjoint(cotangents: Values) -> Values:
            if not image:
                return self._zeros(domain)
            weights = real_parts(self.scope.arrays(cotangents))

            def inner_product(tangents: Values) -> Values:
                pairs = zip(real_parts(self.scope.arrays(linear(tangents))), weights, strict=True)
                return self.scope.values([sum(np.sum(part * weight) for part, weight in pairs)])

            scalar = Spec((), np.result_type(*(weight.dtype for weight in weights)))
            (vector,) = self.on_basis(inner_product, domain, [scalar], size_of(image))
            return self.scope.values(from_vector(vector, domain))

        return adjoint

    def on_basis(
        self, linear: ValuesMap, domain: Sequence[Spec], image: Sequence[Spec], width: int = 1
    ) -> list[Array]:
        """A linear map on each real basis vector of `domain`, stacked: one array for each of `image`."""
        specs = real_specs(domain)
        count = size_of(specs)
        if not count or not image:
            return self.scope.arrays(self._zeros([Spec((count, *spec.shape), spec.dtype) for spec in image]))
        step = max(1, _BATCH_ELEMENTS // max(count, size_of(image), width, self.widest()))
        chunks = []
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))[:, None]
            basis = [
                (rows == np.arange(*span)).astype(spec.dtype).reshape(len(rows), *spec.shape)
                for spec, span in zip(specs, spans(specs), strict=True)
            ]
            chunks.append(self._batched(selecting(linear), _from_real_parts(basis, domain)))
        return [
            p.concat(*parts, axis=0) if len(parts) > 1 else parts[0] for parts in zip(*chunks, strict=True)
        ]

    def _batched(self, linear: ValuesMap, batches: Sequence[Array]) -> list[Array]:
        backend, obstacle = self.backend, None
        if backend.offers("vmap") and len(batches[0]) > 1:
            try:
                with refusals():
                    return self.scope.arrays(
                        backend.vmap(linear, [backend.constant(batch) for batch in batches])
                    )
            except (Refusal, TraceError) as error:  # Not all code can be batched.
                obstacle = _summary(error)
        rows = [
            self.scope.arrays(linear([backend.constant(np.asarray(part)) for part in row]))
            for row in zip(*batches, strict=True)
        ]
        if obstacle is not None and len(rows) > _MANY_ROWS:
            warn_slow(f"{backend.selector!r} could not batch f, so it went row by row, because of {obstacle}")
        return [np.stack(parts) for parts in zip(*rows, strict=True)]
