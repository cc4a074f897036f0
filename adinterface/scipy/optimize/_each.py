"""The solvers of many scalar problems at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._frontend.array.operands import as_array
from adinterface._libraries import Array, Spec
from adinterface.scipy._solving import FLOAT, Options, original, solver
from adinterface.scipy.optimize._problem import Problem, attributes, stationary


def _on_subsets(name: str, spec: Spec, options: Options) -> Any:
    """SciPy's solver, which asks only for the elements that are left, with a function of all of them."""
    f, init = options.pop("f"), options.pop("init")
    whole = np.array(np.broadcast_to(init[0], spec.shape), spec.dtype)

    def subset(x: Array, positions: Array) -> Array:
        whole.flat[positions.astype(int)] = x
        return np.ravel(f(whole))[positions.astype(int)]

    return original(name)(subset, init, args=(np.arange(whole.size).reshape(spec.shape),), **options)


@solver("optimize.elementwise.find_root", "optimize.elementwise.find_minimum")
def _(name: str, f: Callable[..., Any], init: Sequence[Any], /, *, args: Any = (), **others: Any) -> Any:
    arrays = [as_array(arg) for arg in (args if np.iterable(args) else (args,))]
    spec = Spec(np.broadcast_shapes(*(as_array(array).shape for array in (*init, *arrays))), FLOAT.dtype)
    args = tuple(np.broadcast_to(array, spec.shape) for array in arrays)
    problem = Problem(name, "f", {"f": f, "init": tuple(init), "args": args, **others}, spec, init[0])
    counts = "status", "nfev", "nit"
    call = functools.partial(_on_subsets, name, spec)
    problem.run(attributes("x", "success", *counts), counts, call=call, each=True)
    x = problem.solution(None if name.endswith("root") else stationary(problem.function), is_diagonal=True)
    return problem.finished({"x": x, "f_x": problem.at(x)})
