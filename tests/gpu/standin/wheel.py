"""The real, installed CuPy: its names, its signatures and its compiler. None of them needs a GPU."""

import ast
import functools
import inspect
import re
from pathlib import Path

import cupy
import cupyx.scipy.special
from cupy.cuda import nvrtc

__all__ = ["bind", "find", "has", "nvrtc"]

nvrtc.getVersion()  # Loads the library, which needs the real CuPy in sys.modules.

_ROOTS = {"cupy": cupy, "cupyx": cupyx}
# These import cuBLAS, which is not installed, so they are read from their source.
_IN_SOURCE = {"cupyx.scipy.linalg.solve_triangular": "scipy/linalg/_solve_triangular.py"}
# The installed wheel may take these keywords, and CuPy 14.0 does not.
_AFTER_THE_FLOOR = {"cupy.reshape": {"shape"}}
_C_TYPE = re.compile(r"\b(?:str|bytes|int|bool|tuple|bint|intptr_t|Py_ssize_t) (?=\w)")


def _defined(name, parameters):
    namespace = {}
    exec(f"def {name}({parameters}): pass", namespace)
    return namespace[name]


@functools.cache
def find(path):
    """The object that a dotted name stands for. Raises AttributeError if CuPy has none."""
    root, *names = path.split(".")
    if path in _IN_SOURCE:
        tree = ast.parse((Path(cupyx.__file__).parent / _IN_SOURCE[path]).read_text())
        (node,) = (node for node in tree.body if getattr(node, "name", None) == names[-1])
        return _defined(node.name, ast.unparse(node.args))
    return functools.reduce(getattr, names, _ROOTS[root])


def has(path):
    try:
        find(path)
    except AttributeError:
        return False
    return True


@functools.cache
def _signature(path):
    real = find(path)
    if isinstance(real, cupy.ufunc):
        inputs = ", ".join(f"x{i}" for i in range(real.nin))
        return inspect.signature(_defined("ufunc", f"{inputs}, /, out=None, *, dtype=None, casting=None"))
    if real is not cupy.ndarray:
        try:
            return inspect.signature(real)
        except ValueError:
            pass
    # Cython puts the signature on the first line of the docstring.
    parameters = re.search(r"\((.*)\)", real.__doc__.strip().splitlines()[0])[1]
    return inspect.signature(_defined("compiled", _C_TYPE.sub("", parameters)))


@functools.cache
def _bind(path, count, names):
    if late := _AFTER_THE_FLOOR.get(path, set()).intersection(names):
        raise TypeError(f"The {path} of CuPy 14.0 does not take {late}")
    try:
        _signature(path).bind(*range(count), **dict.fromkeys(names))
    except TypeError as error:
        raise TypeError(f"The call does not bind to the real {path}{_signature(path)}: {error}") from None


def bind(path, *args, **keywords):
    """Raise TypeError unless the real function at `path` takes these arguments."""
    _bind(path, len(args), tuple(keywords))
