"""Roots and fixed points."""

from __future__ import annotations

import collections
import warnings
from typing import Any

import numpy as np

from adinterface._custom.layout import as_object
from adinterface._frontend.array.operands import as_array
from adinterface._ir.recorder import derive
from adinterface._libraries import NUMBER, Spec
from adinterface.scipy._solving import FLOAT, Fields, Message, Options, in_double, like, original, solver
from adinterface.scipy.optimize._problem import Problem, attributes, stationary

_COUNTS = "iterations", "function_calls"
_read_scalar = attributes("root", "converged", *_COUNTS)
_Roots = collections.namedtuple("_Roots", ["root", "converged", "zero_der"])


def _scalar_result(problem: Problem, result: Any, x: Any) -> Any:
    if problem.is_pending:
        result = problem.result
        result.update(converged=problem.success, flag=Message())
    result.root = x
    return result


def _with_report(problem: Problem, options: Options, form: Any = None) -> Any:
    """Solve with a function that gives a root, or on request, a root and a report."""
    problem.run(
        _read_scalar, _COUNTS, call=lambda given: original(problem.name)(**given | {"full_output": True})[1]
    )
    x = problem.solution()
    x = x if form is None else as_object(as_array(x), form)
    return (x, _scalar_result(problem, problem.result, x)) if options.get("full_output") else x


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
        return _with_report(problem, options)
    problem.run(
        tuple, ["zero_der"], call=lambda given: original(name)(**given | {"full_output": True}), each=True
    )
    x = problem.solution()
    return _Roots(x, problem.success, problem.result.zero_der != 0) if options.get("full_output") else x


@solver("optimize.root_scalar")
def _(name: str, **options: Any) -> Any:
    if (bracket := options.get("bracket")) is not None:
        problem = Problem(name, "f", options, FLOAT, bracket[0])
    else:
        start = 0.0 if options.get("x0") is None else options["x0"]
        problem = _in_its_field(name, "f", options, like(start, ()), start)
    problem.run(_read_scalar, _COUNTS)
    return _scalar_result(problem, problem.result, problem.solution())


@solver("optimize.fixed_point")
def _(name: str, **options: Any) -> Any:
    problem = _in_its_field(name, "func", options, like(options["x0"]), options["x0"])
    shape = np.broadcast_shapes(problem.function.output_specs[0].shape, problem.spec.shape)
    if shape != problem.spec.shape:
        start = np.broadcast_to(in_double(options["x0"]), shape)
        problem = Problem(name, "func", options | {"x0": start}, problem.spec._replace(shape=shape), start)
    problem.run(lambda x: [x, True])
    step = problem.function
    return problem.solution(derive(lambda x, *args: [step(x, *args)[0] - x], step.input_specs))


@solver("optimize.fsolve")
def _(name: str, **options: Any) -> Any:
    start, is_full = as_array(options["x0"]), options.get("full_output")
    problem = Problem(name, "func", options, Spec((start.size,), FLOAT.dtype), start)

    def call(given: Options) -> Any:
        result = original(name)(**given | {"full_output": True})
        if result[2] != 1 and not is_full:
            warnings.warn(result[3], RuntimeWarning, stacklevel=2)
        return result

    problem.run(lambda r: [r[0], r[2] == 1, r[2], r[1]["nfev"]], ["ier", "nfev"], call=call)
    x, found = problem.solution(), problem.result
    if not is_full:
        return x
    info, *rest = (Fields(nfev=found.nfev), found.ier, found.message) if problem.is_pending else found[1:]
    return x, problem.finished({"fvec": problem.at(x)}, info), *rest


@solver("optimize.root")
def _(name: str, **options: Any) -> Any:
    start = as_array(options["x0"])
    is_flat = str(options.get("method", "hybr")).lower() in ("hybr", "lm")
    problem = Problem(
        name, "fun", options, Spec((start.size,), FLOAT.dtype) if is_flat else like(start), start
    )
    counts = "status", "nfev"
    problem.run(attributes("x", "success", *counts), counts)
    fun, equations = problem.function, None
    if np.prod(fun.output_specs[0].shape) > start.size:  # The method "lm" takes more equations than unknowns.
        equations = stationary(derive(lambda *args: [fun(*args)[0] ** 2], fun.input_specs))
    x = problem.solution(equations)
    return problem.finished({"x": x, "fun": np.ravel(problem.at(x)) if is_flat else problem.at(x)})
