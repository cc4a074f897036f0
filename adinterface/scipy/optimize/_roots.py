"""Roots and fixed points, and the solvers of many scalar problems at once."""

from __future__ import annotations

import collections
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._custom.layout import as_object
from adinterface._frontend.array.operands import as_array
from adinterface._ir.recorder import derive
from adinterface._libraries import NUMBER, NUMPY_SCALAR, Array, Like, Spec
from adinterface.scipy._solving import FLOAT, Fields, Message, Options, in_double, like, original, solver
from adinterface.scipy.optimize._problem import Problem, attributes, stationary

_Roots = collections.namedtuple("_Roots", ["root", "converged", "zero_der"])


def _report(problem: Problem, call: Callable[..., Any] | None = None) -> Any:
    """Solve for one number, by a function that gives `RootResults`."""
    counts = "iterations", "function_calls"
    problem.run(*counts, read=attributes("root", "converged", *counts), call=call)
    if problem.is_pending:
        problem.result.update(converged=problem.success, flag=Message())
    problem.result.root = problem.solution()
    return problem.result


def _in_full(name: str, /, **options: Any) -> Any:
    return original(name)(**options | {"full_output": True})


def _with_report(problem: Problem, options: Options, form: Like) -> Any:
    """The same, by one that gives a root, or on request, a root and those."""
    report = _report(problem, lambda **given: _in_full(problem.name, **given)[1])
    report.root = as_object(as_array(report.root), form)
    return (report.root, report) if options.get("full_output") else report.root


@solver("optimize.brentq", "optimize.brenth", "optimize.bisect", "optimize.ridder", "optimize.toms748")
def _(name: str, **options: Any) -> Any:
    return _with_report(Problem(name, "f", options, FLOAT, options["a"]), options, NUMBER)


def _in_its_field(name: str, key: str, options: Options, spec: Spec, start: Any) -> Problem:
    """A problem whose unknown is complex if the start or the callable's result is."""
    problem = Problem(name, key, options, spec, start)
    found = spec._replace(dtype=np.result_type(spec.dtype, problem.function.output_specs[0].dtype))
    return problem if found == spec else Problem(name, key, options, found, start)


@solver("optimize.newton")
def _(name: str, **options: Any) -> Any:
    start = as_array(options["x0"])
    problem = _in_its_field(name, "func", options, like(start), start)
    if start.size == 1:
        return _with_report(problem, options, NUMPY_SCALAR)
    problem.run("zero_der", read=tuple, call=functools.partial(_in_full, name), each=True)
    x = problem.solution()
    return _Roots(x, problem.success, problem.result.zero_der != 0) if options.get("full_output") else x


@solver("optimize.root_scalar")
def _(name: str, **options: Any) -> Any:
    if (bracket := options.get("bracket")) is not None:
        problem = Problem(name, "f", options, FLOAT, bracket[0])
    else:
        start = 0.0 if options.get("x0") is None else options["x0"]
        problem = _in_its_field(name, "f", options, like(start, ()), start)
    return _report(problem)


@solver("optimize.fixed_point")
def _(name: str, **options: Any) -> Any:
    problem = _in_its_field(name, "func", options, like(options["x0"]), options["x0"])
    shape = np.broadcast_shapes(problem.function.output_specs[0].shape, problem.spec.shape)
    if shape != problem.spec.shape:
        start = np.broadcast_to(in_double(options["x0"]), shape)
        problem = Problem(name, "func", options | {"x0": start}, problem.spec._replace(shape=shape), start)
    problem.run(read=lambda x: [x, True])
    step = problem.function
    return problem.solution(derive(lambda x, *args: [step(x, *args)[0] - x], step.input_specs))


@solver("optimize.fsolve")
def _(name: str, **options: Any) -> Any:
    start, is_full = as_array(options["x0"]), options.get("full_output")
    problem = Problem(name, "func", options, Spec((start.size,), FLOAT.dtype), start)

    def call(**given: Any) -> Any:
        result = _in_full(name, **given)
        if result[2] != 1 and not is_full:
            warnings.warn(result[3], RuntimeWarning, stacklevel=2)
        return result

    problem.run("ier", "nfev", read=lambda r: [r[0], r[2] == 1, r[2], r[1]["nfev"]], call=call)
    x, found = problem.solution(), problem.result
    if not is_full:
        return x
    info, *rest = (Fields(nfev=found.nfev), found.ier, found.message) if problem.is_pending else found[1:]
    return x, problem.finished({"fvec": problem.at(x)}, info), *rest


@solver("optimize.root")
def _(name: str, **options: Any) -> Any:
    start = as_array(options["x0"])
    is_flat = str(options.get("method", "hybr")).lower() in ("hybr", "lm")
    spec = Spec((start.size,), FLOAT.dtype) if is_flat else like(start)
    problem = Problem(name, "fun", options, spec, start)
    problem.run("status", "nfev")
    fun, equations = problem.function, None
    if np.prod(fun.output_specs[0].shape) > start.size:  # The method "lm" takes more equations than unknowns.
        equations = stationary(derive(lambda *args: [fun(*args)[0] ** 2], fun.input_specs))
    x = problem.solution(equations)
    return problem.finished({"x": x, "fun": np.ravel(problem.at(x)) if is_flat else problem.at(x)})


def _on_subsets(name: str, spec: Spec, f: Callable[..., Any], init: Sequence[Any], **options: Any) -> Any:
    """SciPy's solver, which asks only for the elements that are left, with a function of all of them."""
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
    problem.run("status", "nfev", "nit", call=functools.partial(_on_subsets, name, spec), each=True)
    x = problem.solution(None if name.endswith("root") else stationary(problem.function), is_diagonal=True)
    return problem.finished({"x": x, "f_x": problem.at(x)})
