"""`export_c`: the latest program of a prepared operator as C. The backend writes all but the header."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adinterface._core.checks import FIRST_GUARD
from adinterface._core.errors import StructureError, UnsupportedError
from adinterface._ir.function import Function
from adinterface._ir.recorder import derive
from adinterface._jit.prepared import Prepared
from adinterface._jit.program import Program
from adinterface._jit.signature import Position
from adinterface._libraries import NUMPY, Array, Spec, canonical, convert
from adinterface._pytree.parameters import is_differentiated, is_numeric_array
from adinterface._pytree.walk import TreeDef
from adinterface._sparsity.matrices import MatrixMaker

# The keywords of C and C++, and the names that the headers of an export and of its likely callers take.
_TAKEN = re.compile(
    "alignas|alignof|and|asm|auto|bool|break|case|catch|char|class|compl|concept|const|constexpr|continue|"
    "decltype|default|delete|do|double|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|"
    "int|long|mutable|namespace|new|noexcept|not|nullptr|operator|or|private|protected|public|register|"
    "requires|restrict|return|short|signed|sizeof|static|struct|switch|template|this|throw|true|try|typedef|"
    "typeid|typename|typeof|union|unsigned|using|virtual|void|volatile|while|xor|main|linux|unix|complex|I|NAN|"
    r"NULL|INFINITY|std|abs|div|exit|free|index|malloc|printf|rand|time|mem(cpy|move|set|cmp)|_.*|\w+_t|"
    "is(finite|inf|nan|normal)|signbit|(c?(a?(sin|cos|tan)h?|exp|log|pow|sqrt)|c(abs|arg|imag|real|proj)|conj|"
    "atan2|cbrt|ceil|copysign|erfc?|exp(2|m1)|f(abs|dim|loor|ma|max|min|mod|rexp)|[lt]?gamma|hypot|[jy][01n]|"
    "ldexp|log(10|1p|2|b)|l?l?(rint|round)|modf|nan|nearbyint|nextafter|remainder|remquo|scalbl?n|trunc)[fl]?"
)
_LETTERS = {"x": "x", "the tangent": "t", "constants": "c"}


class _Result(NamedTuple):
    """One output: a result of the compiled function by its position, or an array that never changes."""

    path: str
    source: int | Array
    matrix: MatrixMaker | None


def _matrices(treedef: TreeDef, around: Any = None) -> Iterator[MatrixMaker | None]:
    """For each leaf, the sparse matrix whose values it is, if any."""
    if treedef is None:
        yield around if isinstance(around, MatrixMaker) else None
    else:
        yield from (found for child in treedef[2] for found in _matrices(child, treedef[1]))


def _results(program: Program) -> list[_Result]:
    """The numbers in the result, with a tied array once."""
    output, found = program.output, dict[int, _Result]()
    leaves = output.leaves_with([*map(Position, range(len(output.extra_origins)))])
    for place, (leaf, matrix) in enumerate(zip(leaves, _matrices(output.flat.treedef), strict=True)):
        path = output.flat.path(place) if matrix is None else output.flat.path(place).rpartition("[")[0]
        if type(leaf) is Position:
            is_array = output.extra_origins[leaf].like.form == "array"
            found.setdefault(id(leaf) if is_array else place, _Result(path, int(leaf), matrix))
        elif is_numeric_array(leaf) or is_differentiated(leaf):
            array = canonical(convert(leaf, NUMPY, None)) if is_numeric_array(leaf) else np.asarray(leaf)
            found.setdefault(place if np.isscalar(leaf) else id(leaf), _Result(path, array, matrix))
    return list(found.values())


def _program(p: Prepared[Any]) -> Program:
    """The latest program, if C can stand for it. An error completes "because"."""
    if not p._entries:
        raise UnsupportedError("it has no program yet.\nCall it once, or give ad.prepare its arguments.")
    entry, elsewhere = p._entries[0], f"it runs on {p._task.selector!r}.\nPrepare it on ad.AutoNumPy()."
    if (entry.reason or "").endswith("has no compiler"):
        raise UnsupportedError(elsewhere)
    if (program := entry.program) is None or entry.reason is not None:
        raise UnsupportedError(f"it did not compile: {entry.reason}.\nMend that, and prepare it again.")
    if (staged := getattr(program.compiled, "staged", None)) is None:
        raise UnsupportedError(elsewhere)
    if not entry.is_current():
        raise UnsupportedError("something that f names has changed since the last call.\nCall it once more.")
    if (line := program.path.python_lines.get("")) is not None:
        raise UnsupportedError(
            f"it draws random numbers (at {line}).\nPass them as an array among the constants."
        )
    for name in (s.params["host"].name for f in staged.nested() for s in f.steps if "host" in s.params):
        where = f" (at {line})" if (line := program.path.python_lines.get(name)) else ""
        raise UnsupportedError(
            f"it calls Python for {name}{where}.\n"
            "Write that part in NumPy, with ad.scan or ad.while_loop for a loop."
        )
    return program


def _as_called(program: Program, order: Sequence[int], results: Sequence[_Result]) -> Function:
    """The program with the inputs and the outputs of the C function, and last its status."""
    staged: Function = program.compiled.staged  # type: ignore[attr-defined]
    specs = [Spec(program.shapes.get(i, shape), dtype) for i, (shape, dtype) in enumerate(staged.input_specs)]

    def call(*args: Array) -> list[Array]:
        given = dict(zip(order, args, strict=True))
        for i in program.shapes:
            given[i] = given[i][tuple(map(slice, staged.input_specs[i].shape))]
        found = staged(*(given[i] for i in range(len(specs))))
        flag = (found[-1] if program.has_flag else np.asarray(True)).astype(np.int32)
        status = np.where(flag < 0, flag - FIRST_GUARD + 2, 1 - flag).astype(np.int32)
        return [*(found[r.source] if type(r.source) is int else r.source for r in results), status]

    return derive(call, [specs[i] for i in order])


def _as_comment(text: str) -> str:
    """Text that can neither end nor open a comment, nor form a trigraph or join two lines."""
    escaped = text.encode("ascii", "backslashreplace").decode()
    return re.sub(r"[^ -~]|(?<=\*)/|(?<=[/?])[*?]", lambda found: f"\\x{ord(found[0]):02x}", escaped)


def _codes(program: Program) -> Iterator[str]:
    yield "  0  The results are right."
    if program.has_flag:
        yield "  1  A check failed, as for an index out of bounds, a singular matrix or a NaN derivative."
    code = 2
    for line, same in itertools.groupby(program.path.lines):
        last = code + len(list(same)) - 1
        codes = f"{code} to {last}" if last > code else code
        yield f"  {codes}  The decision at {os.path.basename(line)} went another way."
        code = last + 1


def _pattern(prefix: str, matrix: MatrixMaker) -> Iterator[str]:
    pattern = matrix.pattern
    for what, size in zip(("ROWS", "COLUMNS", "NNZ"), (*pattern.shape, len(pattern.indices)), strict=True):
        yield f"#define {prefix.upper()}_{what} {size}"
    for what in "indptr", "indices":
        numbers = getattr(pattern, what)
        rows = textwrap.wrap(", ".join(map(str, numbers.tolist() or [0])), 100)  # C has no empty array.
        yield f"static const int{32 if pattern.indptr[-1] < 2**31 else 64}_t {prefix}_{what}[] = {{"
        yield from (*(f"    {row}" for row in rows), "};")


def _texts(p: Prepared[Any], name: str) -> tuple[str, str]:
    """The header and the source."""
    program = _program(p)
    results, paths = _results(program), [path for path, _ in program.inputs]
    letters = [next(own for root, own in _LETTERS.items() if path.startswith(root)) for path in paths]
    # The arrays of x that have no derivative come after all those that `tree.leaves` and the constants have.
    order = sorted(range(len(paths)), key=lambda i: letters[i] != "c" and not program.inputs[i][1])
    counts = {letter: itertools.count() for letter in "xtcy"}
    names = [f"{c}{next(counts[c])}" for c in (*(letters[i] for i in order), *"y" * len(results))]
    function = _as_called(program, order, results)
    prototype, source, work = program.compiled.to_c(function, name, names)  # type: ignore[attr-defined]
    described = [*(paths[i] for i in order), *(r.path for r in results)]
    specs = [*function.input_specs, *function.output_specs[:-1]]
    patterns = {own: r.matrix for own, r in zip(names[len(order) :], results, strict=True) if r.matrix}
    comment = [
        f"{p._task.op.__name__} of {getattr(p._f, '__name__', 'f')}, exported by adinterface.",
        "",
        "Each argument points to data in C order. A complex number is its real, then its imaginary part.",
        "No output may overlap another argument.",
        *(
            f"  {own}  {'out' if own[0] == 'y' else 'in '}  {spec.dtype}  shape {spec.shape}  {path}"
            + f", the values of a CSR matrix with {name}_{own}_indptr and _indices" * (own in patterns)
            for own, spec, path in zip(names, specs, described, strict=True)
        ),
        f"  work  {name.upper()}_WORK_BYTES of scratch for each thread, aligned as malloc aligns.",
        "",
        "It returns one of these codes. After any but 0 the outputs mean nothing.",
        *_codes(program),
    ]
    header = [
        *("/*", *(f" * {_as_comment(line)}".rstrip().removesuffix("\\") for line in comment), " */", ""),
        *(f"#ifndef {name}_EXPORTED_H", f"#define {name}_EXPORTED_H", "", "#include <stdint.h>", ""),
        *(f"#define {name.upper()}_WORK_BYTES {work}", ""),
        *(line for own, matrix in patterns.items() for line in (*_pattern(f"{name}_{own}", matrix), "")),
        *("#ifdef __cplusplus", 'extern "C"', "#endif", f"{prototype};", "", "#endif", ""),
    ]
    return "\n".join(header), f"/* Exported by adinterface. {name}.h documents the call. */\n\n{source}"


def _write(folder: Path, texts: dict[str, str]) -> None:
    """Write all the files or none. The folders that had to be made go again on a failure."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as aside:
            for file, text in texts.items():
                if (folder / file).is_dir():
                    raise IsADirectoryError(f"{folder / file} is a folder. Give export_c another name.")
                Path(aside, file).write_text(text, encoding="ascii", newline="\n")
            for file in texts:
                Path(aside, file).replace(folder / file)
    except BaseException:
        for path in filter(Path.is_dir, made):
            path.rmdir()
        raise


def export_c(p: Prepared[Any], folder: str | os.PathLike[str], *, name: str = "model") -> None:
    """Write the latest program of a prepared `AutoNumPy` operator as `name.c` and `name.h` in `folder`.

    They are C99, need only libm, allocate nothing and keep no state. The function `name` takes a pointer to
    each leaf of `x`, of the tangent, of the constants and of the result, and the header documents them.

    >>> import pathlib, tempfile
    >>> p = ad.prepare(ad.gradient, lambda x, c: np.sum(c * x**2), ad.AutoNumPy(), np.ones(2), np.ones(2))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ad.export_c(p, folder)
    ...     print(pathlib.Path(folder, "model.h").read_text().splitlines()[-3])
    int model(const double *x0, const double *c0, double *y0, void *work);
    """
    if not isinstance(p, Prepared):
        raise StructureError(
            f"export_c takes a prepared operator, not a {type(p).__name__}.\n"
            "Make one with ad.prepare(op, f, ad.AutoNumPy(), x, *constants)."
        )
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or _TAKEN.fullmatch(name):
        raise UnsupportedError(
            f"The name {name!r} is no C identifier, or is one that C, C++ or their libraries have taken.\n"
            "Use letters, digits and underscores, starting with a letter, as in 'arm_gradient'."
        )
    try:
        with p._task.lock:
            header, source = _texts(p, name)
    except UnsupportedError as error:
        what = f"The prepared {p._task.op.__name__} of {p._task.f_at}"
        raise UnsupportedError(f"{what} cannot be exported, because {error}") from None
    _write(Path(folder), {f"{name}.h": header, f"{name}.c": source})
