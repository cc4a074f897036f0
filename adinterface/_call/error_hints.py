"""The remedy for an exception in `f` that comes from giving it the wrong kind of array."""

from __future__ import annotations

import importlib
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import Frame, frames_of
from adinterface._compat.scipy import called_in, public_module
from adinterface._core.errors import ADError, TraceError
from adinterface._core.scope import Style, current
from adinterface._core.traced import TracedArray, bare
from adinterface._frontend.array.operands import is_traced_sparse
from adinterface._libraries import NUMPY, library_of

_USE_RAW = (
    "f got adinterface's traced arrays, which behave as NumPy's. If f is written with {0}, wrap it as "
    "ad.raw(f) and use ad.{1}(), or pass x as {0}'s own arrays."
)
_USE_PORTABLE = (
    "f got the framework's own tracers. If f is written with NumPy, wrap it as ad.portable(f), or pass x as "
    "NumPy arrays."
)
_USE_DROP_IN = (
    "NumPy's own constructors and CuPy's functions cannot make traced arrays. Write `import "
    "adinterface.numpy as np` (or `as cp`) in the module that defines f, and `A @ x` for `A.dot(x)`."
)
_USE_OUR_SCIPY = (
    "SciPy's {0} cannot take traced arrays. Use adinterface.scipy.{1}{2}, or ad.adapt(package) if the call "
    "is in code that you cannot edit."
)
_NOT_SCIPY = (
    "SciPy's {0} cannot take traced arrays, and has no rule in adinterface.scipy. Use supported "
    "functions{2}, or wrap the call in ad.custom_rule or ad.differentiate_with(fn, ad.AutoFiniteDiff())."
)
_NOT_SPARSE = (
    "A SciPy sparse matrix that f closes over or builds cannot take traced arrays. Make it with "
    "adinterface.scipy.sparse, or pass it to f as a constant."
)
_NOT_PANDAS = "pandas cannot compute with traced arrays. Take the values out first, as in df.to_numpy() @ x."
_NOT_COMPILED_CODE = (
    "This code needs ordinary arrays or numbers, and f got traced ones. Write it with supported functions, "
    "or wrap the call in ad.custom_rule or ad.differentiate_with(fn, ad.AutoFiniteDiff())."
)
_MIXED_WIDTHS = (
    "A float64 array among the arguments makes JAX keep 64 bits during this call, so a float32 state that "
    "meets it becomes float64. Pass that data as .astype(np.float32), or make the state float64 too."
)
_HOW_F_IS_CALLED = (
    "f is called as f(x, *constants), here with {0} constant(s). Only x is differentiated: for several "
    "variables, pass a tuple as x and unpack it inside f."
)
_MIXED_DEVICES = "A CuPy array met a NumPy array. Wrap one of them in adinterface.numpy.asarray."
_PASS_TENSORS = "Finite differences give f arrays of the kinds in x. For PyTorch code, pass x as tensors."
_NOT_AN_ARRAY = "x is a {0} of numbers, so that is what f gets. For array arithmetic, pass np.array(x)."
_USE_JAX, _USE_TORCH = _USE_RAW.format("JAX", "AutoJAX"), _USE_RAW.format("PyTorch", "AutoTorch")
_FOR_PACKAGE = {
    "jax": _USE_JAX,
    "equinox": _USE_JAX,
    "flax": _USE_JAX,
    "torch": _USE_TORCH,
    "cupy": _USE_DROP_IN,
    "cupyx": _USE_DROP_IN,
}
_FOLLOWING = AttributeError, IndexError, KeyError, TypeError, ValueError

# Compiled code leaves no frame, so only its message tells what it was given.
_FOR_MESSAGE = {
    r"Unsupported type <class 'numpy\.ndarray'>": _MIXED_DEVICES,
    r"(?s)JAX.*TracedArray|TracedArray.*JAX|Error interpreting argument.*TracedArray": _USE_JAX,
    r"(?s)Tensor.*TracedArray|TracedArray.*Tensor|infer dtype of TracedArray": _USE_TORCH,
    r"Unsupported (type .*TracedArray|dtype object)|expected cupy\S+, got \S*TracedArray": _USE_DROP_IN,
    r"dtype\('O'\)|[Oo]bject arrays are not supported|dtype object|numpy\.object_": _USE_DROP_IN,
    r"ufunc '\w+' not supported for the input types|which has no callable": _USE_DROP_IN,
    r"'TracedArray' object has no attribute '\w+'$|No numeric types to aggregate": _USE_DROP_IN,
}
_WIDTHS_REFUSED = re.compile(
    r"must have (equal|identical|the same|same) (output )?d?types(?=.*float32)(?=.*float64)", re.DOTALL
)
_NUMPY_REFUSED = re.compile(
    r"call numpy\(\) on Tensor|__array__\(\) was called on traced|Cannot access data pointer"
    r"|JAX arrays are immutable|'ArrayBox' object does not support item assignment"
    r"|loop of ufunc does not support argument \d+ of type ArrayBox"
    r"|unsupported operand type\(s\) for .*'numpy\.ndarray' and 'Tensor'|oncatenation operation is not implem"
)


def _arguments(frame: Frame) -> Iterator[Any]:
    for value in frame.variables.values():
        yield from value if type(value) in (tuple, list) else (value,)


def _is_object_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == object and TracedArray in map(type, value.flat[:8])


def _holds_traced(frame: Frame) -> bool:
    return any(
        type(v) is TracedArray or _is_object_array(v) or is_traced_sparse(v) for v in _arguments(frame)
    )


def _for_scipy(frames: list[Frame]) -> str:
    if public_module(frames[0].module) == "sparse":
        return _NOT_SPARSE
    reexport = importlib.import_module("adinterface.scipy._reexport")
    name = called_in(frames)
    note = _USE_OUR_SCIPY if name is not None and reexport.has_rule(name) else _NOT_SCIPY
    module, _, short = (name or frames[0].function).rpartition(".")
    in_numpy = f" or np.linalg.{short}" if module == "linalg" and hasattr(np.linalg, short) else ""
    return note.format(short, name, in_numpy)


def _for_raw_code(error: Exception, called: list[Frame]) -> str | None:
    if called and called[0].package in ("numpy", "scipy"):
        libraries = [(library_of(value) or NUMPY, value) for value in _arguments(called[0])]
        if any(library.is_tracer(value) for library, value in libraries):
            return _USE_PORTABLE
    if _WIDTHS_REFUSED.search(str(error)):
        return _MIXED_WIDTHS
    return _USE_PORTABLE if _NUMPY_REFUSED.search(str(error)) else None


def _is_of_pandas(name: str) -> bool:
    """Whether `f` has met a pandas object, and asks a traced array for one of its members."""
    scope = current()
    routes = () if scope is None else scope.trace_state.cross_checks
    met = [kind for kind in ("Series", "DataFrame") if any(route.endswith(kind) for route in routes)]
    return any(hasattr(getattr(sys.modules.get("pandas"), kind, None), name) for kind in met)


def _for_attribute(name: str) -> str | None:
    """The note for code that asks a traced array for what only a framework's arrays have."""
    if hasattr(np.ndarray, name):
        return None
    if "torch" in sys.modules and hasattr(sys.modules["torch"].Tensor, name):
        return _USE_TORCH
    return _USE_JAX if name == "at" else None


def _for_portable_code(error: Exception, called: list[Frame]) -> str | None:
    message = str(error)
    if isinstance(error, AttributeError) and type(error.obj) is TracedArray and error.name:
        note = _NOT_PANDAS if _is_of_pandas(error.name) else _for_attribute(error.name)
        return note or (_USE_DROP_IN if isinstance(getattr(np, error.name, None), np.ufunc) else None)
    # Below adinterface's own frames, a framework is only computing a kernel.
    outside = list(itertools.takewhile(lambda frame: not frame.package.startswith("adinterface"), called))
    for frame in outside:
        note = _FOR_PACKAGE.get(frame.package)
        if note is not None and (
            "TracedArray" in message or len(outside) < len(called) or _holds_traced(frame)
        ):
            return note
    library = next((frame.package for frame in outside if frame.package != "numpy"), None)
    if library in ("scipy", "pandas") and (
        isinstance(error, TraceError) or any(_holds_traced(frame) for frame in outside)
    ):
        return (
            _for_scipy([frame for frame in outside if frame.package == library])
            if library == "scipy"
            else _NOT_PANDAS
        )
    if isinstance(error, ADError):
        return None
    for pattern, note in _FOR_MESSAGE.items():
        if re.search(pattern, message):
            return note
    if outside and any(map(_is_object_array, _arguments(outside[0]))):
        return _USE_DROP_IN
    return _NOT_COMPILED_CODE if "TracedArray" in message else None


def _for_call(error: Exception, f: Callable[..., Any], args: Sequence[Any]) -> str | None:
    """The note for arguments that are not what `f` was written for."""
    if not isinstance(error, TypeError | AttributeError):
        return None
    try:
        inspect.signature(f).bind(*args)
    except TypeError:
        return _HOW_F_IS_CALLED.format(len(args) - 1)
    except ValueError:  # It has no signature.
        pass
    x = args[0]
    is_numbers = type(x) in (list, tuple) and all(
        type(item) is float or getattr(bare(item), "shape", None) == () for item in x
    )
    if is_numbers and re.search(rf"'{type(x).__name__}'|multiply sequence", str(error)):
        return _NOT_AN_ARRAY.format(type(x).__name__)
    return None


def _for_cross_check(error: Exception) -> str | None:
    """The note for an error that may only follow from a route that needs a cross-check."""
    scope = current()
    if scope is None or not scope.trace_state.cross_checks or type(error) not in _FOLLOWING:
        return None
    route, line, remedy = list(scope.trace_state.cross_checks.values())[-1]
    return f"If f works on ordinary arrays, the cause is likely that it {route} (at {line}). {remedy}"


def add_hint(error: Exception, f: Callable[..., Any], args: Sequence[Any], style: Style) -> None:
    """Add a note to an exception that was caught just outside `f`, if the remedy is known."""
    catcher, *frames = frames_of(error)
    # An operator inside f has already judged it, knowing what its own function got.
    if any((frame.module, frame.function) == (catcher.module, catcher.function) for frame in frames):
        return
    called = list(itertools.takewhile(lambda frame: not frame.is_users, reversed(frames)))[::-1]
    note = _for_call(error, f, args)
    if note is None and style == "plain":
        note = _PASS_TENSORS if re.search(r"must be Tensor, not numpy", str(error)) else None
    elif note is None:
        for_style = _for_raw_code if style == "raw" else _for_portable_code
        note = for_style(error, called) or _for_cross_check(error)
    if note is None or note in getattr(error, "__notes__", ()):
        return
    if type(error) is TraceError and any(frame.package == "scipy" for frame in called):
        # Its own remedy is for code that the user can edit.
        what = str(error).partition("\n")[0]
        what = re.sub(r".* would drop the derivative of", "SciPy asked for the plain values of", what)
        error.args = (f"{what}\n{note}",)
    else:
        error.add_note(note)
