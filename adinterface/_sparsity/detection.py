"""The pattern of a user's function: recording it at one point, and guarding the indices that it relies on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._call.call import Call
from adinterface._call.styles import forced_style
from adinterface._core import checks
from adinterface._core.backend import Values
from adinterface._core.errors import StructureError, UnsupportedError
from adinterface._core.reruns import Rerun
from adinterface._core.scope import Scope, Style, current, known
from adinterface._core.selectors import AutoNumPy, Selector
from adinterface._core.traced import TracedArray
from adinterface._frontend.random import generators_in
from adinterface._ir.examples import Examples, in_numpy
from adinterface._ir.function import Function
from adinterface._ir.nodes import Node
from adinterface._ir.primitive import zeros
from adinterface._ir.recorder import Recorder, as_arrays, close_over, derive
from adinterface._libraries import Array, Spec
from adinterface._operators import jacobian, second_order
from adinterface._operators.static_types import Function as Code
from adinterface._pytree.parameters import Parameters, spec_of
from adinterface._pytree.walk import describe
from adinterface._sparsity.gathers import Gathered, cut_at_gathers, saves_products
from adinterface._sparsity.matrices import is_being_prepared
from adinterface._sparsity.operators import SparseMatrix
from adinterface._transforms.sparsity.patterns import Pattern, symmetrised
from adinterface._transforms.sparsity.propagation import pattern_of
from adinterface._transforms.vjp import vjp

JACOBIANS = jacobian.jacobian, jacobian.value_and_jacobian
HESSIANS = second_order.hessian, second_order.value_gradient_and_hessian


def _recorded(f: Code, x: Any, constants: Sequence[Any], has_aux: bool) -> tuple[Function, list[TracedArray]]:
    """`y` as a function of the leaves of `x` and then of the traced arrays that are returned."""
    examples, leaves, outer = Examples(), Parameters.of(x).leaves, current()
    recorder = Recorder(AutoNumPy(), examples, "if needed")

    def run(nodes: list[Node]) -> Values:
        examples.give(nodes, leaves)
        with Scope(recorder, compiles=True):
            call = Call(f, recorder.selector, x, constants, has_aux)
            # The next run must draw the same indices, and it gives NumPy's warnings.
            with (
                Rerun.SPARSITY.aside([np.random, *generators_in(call.leaves)]),
                np.errstate(all="ignore"),
            ):
                return call.function(nodes)[0]

    specs = [Spec(shape, dtype.newbyteorder("=")) for shape, dtype in map(spec_of, leaves)]
    function, captured = close_over(run, specs)
    return function, as_arrays(captured, outer)


def _gradient(function: Function, count: int) -> Function:
    """The gradient in the first `count` inputs."""
    specs = function.output_specs
    if len(specs) != 1 or math.prod(specs[0].shape) != 1 or specs[0].dtype.kind == "c":
        raise StructureError(
            "For a Hessian, f must return one real number.\nReduce y, as with np.sum(y), or use ad.jacobian. "
            "If f returns (loss, something else), pass has_aux=True."
        )

    def body(*args: Array) -> list[Array]:
        parts = vjp(function, args, range(count))[1]([np.ones(*specs[0])])
        pairs = zip(parts, function.input_specs, strict=False)
        return [zeros(spec) if part is None else part for part, spec in pairs]

    return derive(body, function.input_specs)


def _guarded_pattern(function: Function, captured: Sequence[Array]) -> Pattern:
    """The pattern in the inputs before those that are `captured`.

    A compiled program takes another path once an index that the pattern rests on has changed.
    """
    count = function.arity - len(captured)

    def value(position: int) -> Array | None:
        found = in_numpy(array := captured[position - count])
        return checks.example(array) if found is None else found

    pattern, relied = pattern_of(function, range(count), value)
    if captured and relied:
        slots, indices = list(relied), function.cut(range(count, function.arity), list(relied))
        varying = [j for j, bits in enumerate(indices.reads) if bits]
        used = [i for i in range(len(captured)) if any(bits >> i & 1 for bits in indices.reads)]
        arrays = indices.selected(used, varying)(*(captured[i] for i in used))
        for j, array in zip(varying, arrays, strict=True):
            if type(array) is TracedArray and known(array) is None:
                checks.guard(array, relied[slots[j]])
    return pattern


def detect(what: str, f: Code, x: Any, constants: Sequence[Any], has_aux: bool) -> SparseMatrix:
    """The "Jacobian" or "Hessian" of a portable `f`, with the pattern of the path that it takes here."""
    function, captured = _recorded(f, x, constants, has_aux)
    count = function.arity - len(captured)
    if what == "Hessian":
        # A custom pullback need not be that of any function.
        pattern = _guarded_pattern(_gradient(function, count), captured)
        return SparseMatrix(what, symmetrised(pattern), is_symmetric=not function.calls_back)
    # The recording can stand in for f only where f is itself the replay of one.
    parts = cut_at_gathers(function, count) if is_being_prepared() and not function.calls_back else None
    if parts is None or (np.diff((inner := _guarded_pattern(parts[0], captured)).indptr) != 1).any():
        return SparseMatrix(what, _guarded_pattern(function, captured))
    pattern = (outer := _guarded_pattern(parts[1], captured)) @ inner
    pattern.sort_indices()
    gathered = Gathered(*parts, captured, inner, outer) if saves_products(pattern, outer) else None
    return SparseMatrix(what, pattern, gathered=gathered)


def require_portable(f: Code, style: Style = "portable") -> None:
    if "raw" in (style, forced_style(f)[1]):
        raise UnsupportedError(
            "The pattern of raw code cannot be found, since only its framework sees what it does.\nPass it "
            "as ad.AutoSparse(backend, pattern=...), or write f with NumPy and wrap it in ad.portable."
        )


def sparsity(op: Code, f: Code, x: Any, *constants: Any) -> Pattern:
    """Where `op(f, backend, x, *constants)` may not be zero, for `ad.jacobian` or `ad.hessian`.

    It is a boolean `scipy.sparse.csr_array`, in the order of `ad.tree.ravel`. It follows the structure of `f`
    and its indices, and not the values: both sides of a `where` count, and so does a factor that is zero.

    >>> ad.sparsity(ad.jacobian, lambda x: x[1:] * x[:-1], np.zeros(3)).toarray()
    array([[ True,  True, False],
           [False,  True,  True]])
    """
    order = "The order is sparsity(op, f, x, *constants), with no backend."
    if not any(op is other for other in (*JACOBIANS, *HESSIANS)):
        name = getattr(op, "__name__", None) or describe(op)
        raise StructureError(f"sparsity takes ad.jacobian or ad.hessian first, not {name}.\n{order}")
    if isinstance(x, Selector):
        raise StructureError(f"sparsity got {x!r} as x.\n{order}")
    require_portable(f)
    return detect("Hessian" if op in HESSIANS else "Jacobian", f, x, constants, False).pattern
