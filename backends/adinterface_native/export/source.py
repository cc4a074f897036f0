"""A plan as one C99 file: its constants, its kernels, and a function that calls them in turn."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np

from adinterface.extend import Function, UnsupportedError, real_dtype
from adinterface_native.compile.loops import Access, Buffer, External, Loop, Plan, Step, all_steps, copied
from adinterface_native.compile.lowering import lower
from adinterface_native.compile.memory import plan_memory
from adinterface_native.compile.scalars import TYPES, advanced, flow_text
from adinterface_native.cpu.sizes import load_varying_literals
from adinterface_native.cpu.source import Unit, ordered
from adinterface_native.export.expansions import ROUTINE, standalone_graph

_ALIGNMENT = 16
# A buffer of no more bytes is a variable, which may stay in registers.
_LOCAL_BYTES = 32
# Compiling is done once and for all, so shorter loops are merged than in a prepared operator.
_MERGED = 16
# In place of `omp simd`, which needs an option: under -O2 alone, gcc vectorises hardly any loop.
_VECTORISE = """#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", "unroll-loops")
#endif"""
_STANDARD = {
    r"#pragma .*\n": "",
    r"\bINLINE\b": "static inline",
    r"__builtin_inff?\(\)": "INFINITY",
    r'__builtin_nan\(""\)': "NAN",
    # With no more than SSE2, a comparison of doubles vectorises only if a double is what it selects.
    r"(?s)(long count = 0;.*?count \|= )(.*?);": r"\1((union { double d; uint64_t u; }){\2}).u;",
    # Compilers warn of an integer that is compared with itself.
    r"(?<=[ =] )(v\d+) ([=!<>]=?) \1\b": r"\1 \2 1 * \1",
    "unsigned long long": "uint64_t",
    "long long": "int64_t",
    r"word low, word high, |(?<=\d\()0, 0, ": "",
}
_REAL = {"ABS": "fabs", "CONJ": "", "REAL": ""}
_COMPLEX = {"T": "double _Complex", "ABS": "cabs", "CONJ": "conj", "REAL": "creal"}
_FUNCTION = re.compile(r"^static \w+ (\w+)\(", re.MULTILINE)


def _scheduled(step: Step) -> list[Step]:
    """A loop in nesting order, and a routine after the copy that it works on."""
    if not isinstance(step, External):
        return [ordered(step) if isinstance(step, Loop) else step]
    if step.function is not ROUTINE:
        what = f"{step.name} of {step.reads[0].buffer.dtype}"
        raise UnsupportedError(f"there is no C for {what}.\nWrite it with NumPy's functions of real numbers.")
    return [
        *map(ordered, copied(step.reads[0], step.shapes[0], step.write)),
        replace(step, reads=step.writes),
    ]


def _number(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).replace("inf", "INFINITY").replace("nan", "NAN")
    return "INT64_MIN" if value == -(2**63) else f"{value:d}{'U' * (value >= 2**63)}"


def _constant(name: str, array: Any) -> str:
    numbers = np.ravel(array).view(real_dtype(array.dtype))
    lines = (", ".join(map(_number, numbers[i : i + 8].tolist())) for i in range(0, numbers.size, 8))
    head = _standard(f"static const {TYPES[numbers.dtype]} {name}[] = {{")
    return "\n".join([head, ",\n".join(lines) or "0", "};"])


def _standard(function: str) -> str:
    """A function with no extension of a compiler's, and no parameter or variable that goes unread."""
    for pattern, standard in _STANDARD.items():
        function = re.sub(pattern, standard, function)
    counts = Counter(re.findall(r"\w+", function.split("*/")[-1]))

    def read(declaration: re.Match[str]) -> str:
        names = re.findall(r"(\w+)(?:[,)]| =)", declaration[1] or declaration[2])
        return declaration[0] + "".join(f" (void){name};" for name in names if counts[name] == 1)

    return re.sub(r"(?m)^(?:static|int) [\w @]+\((.*\)) \{|const \w[\w ]* (\w+ =)[^;]*;", read, function)


def _indented(text: str) -> str:
    lines, depth = [], 0
    for line in text.splitlines():
        lines.append("    " * (depth - line.startswith("}")) + line)
        depth += line.count("{") - line.count("}")
    return "\n".join(lines)


class _Writer:
    """The texts for a plan whose memory is planned. The last output is the status.

    Attributes:
        work_bytes: The scratch memory. No part of it holds two types in turn, as strict aliasing asks.
    """

    def __init__(self, plan: Plan, parameters: Sequence[str]) -> None:
        self._plan, self._parameters = plan, [*parameters, "&status"]
        self.unit = Unit(plan.loops)
        self.constants: dict[str, str] = {}
        self.routines: dict[str, str] = {}
        self.variables = {"status": "int status = 0;"}
        self._offsets: dict[tuple[int, Any], int] = {}
        self.work_bytes = 0
        buffers = [
            a.buffer for step in all_steps(plan.steps) for a in step.accesses if a.buffer.role == "scratch"
        ]
        for buffer in sorted(buffers, key=lambda buffer: -buffer.nbytes):
            slot = buffer.place, real_dtype(buffer.dtype)
            if buffer.nbytes > _LOCAL_BYTES and slot not in self._offsets:
                self._offsets[slot] = self.work_bytes
                self.work_bytes += -(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT

    def _base(self, buffer: Buffer) -> tuple[str, int]:
        dtype = real_dtype(buffer.dtype)
        if buffer.role == "scratch":
            if buffer.nbytes > _LOCAL_BYTES:
                return f"({TYPES[dtype]} *)work", self._offsets[buffer.place, dtype] // dtype.itemsize
            size = max(buffer.nbytes // dtype.itemsize, 1)
            name = f"{dtype.name}x{size}_{buffer.place}"
            self.variables[name] = f"{TYPES[dtype]} {name}[{size}] = {{0}};"
        elif buffer.role == "constant":
            if (name := f"table{buffer.place}") not in self.constants:
                self.constants[name] = _constant(name, self._plan.constants[buffer.place])
        else:
            name = self._parameters[buffer.place + self._plan.inputs * (buffer.role == "output")]
            if dtype.str[1:] in ("i4", "u4"):  # The header's int32_t need not be an int.
                name = f"({'const ' * (buffer.role == 'input')}{TYPES[dtype]} *){name}"
        return name, 0

    def _pointer(self, access: Access) -> str:
        base, start = self._base(access.buffer)
        return f"{base} + {start + access.offset}{advanced(access.advance)}"

    def _routine(self, name: str, dtype: np.dtype[Any], formula: str = "") -> str:
        """Add a function of routines.c after those that it calls, and give its name."""
        own = name.replace("_T", f"_{dtype.name}") + re.sub(r"\W+", "_", formula and f" {formula}")
        if own not in self.routines:
            paragraphs = files(__package__).joinpath("routines.c").read_text(encoding="utf-8").split("\n\n")
            texts = {found[1]: text for text in paragraphs if (found := _FUNCTION.search(text))}
            words = dict(_COMPLEX) if dtype.kind == "c" else {**_REAL, "T": TYPES[dtype]}
            text, words[name] = texts[name].replace("FORMULA", formula), own
            for other in texts:
                if other != name and f"{other}(" in text:
                    words[other] = self._routine(other, dtype)
            self.routines[own] = re.sub(r"\w+", lambda word: words.get(word[0], word[0]), text)
        return own

    def _external(self, step: External) -> str:
        dtype, (rows, columns), params = step.write.buffer.dtype, step.shapes[0][-2:], step.params
        name = self._routine(f"{params['name']}_T", dtype, params["formula"])
        start = f"({self._pointer(step.write.half(False) if dtype.kind == 'c' else step.write)})"
        matrix = f"{'(double _Complex *)' * (dtype.kind == 'c')}{start} + each * {rows * columns}"
        head = f"for (word each = 0; each < {math.prod(step.shapes[0][:-2])}; each++)"
        return f"{head} {name}({matrix}, {rows}, {columns}, {params['k']});"

    def lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Loop):
                yield self.unit.call(step, self._pointer)
            elif isinstance(step, External):
                yield self._external(step)
            else:
                yield from flow_text(step, self.lines, lambda test: f"*({self._pointer(test)})")


def _header_type(dtype: np.dtype[Any]) -> str:
    return TYPES[real_dtype(dtype)] if dtype.kind in "fc" else f"{dtype.name.replace('bool', 'uint8')}_t"


def exported(function: Function, name: str, parameters: Sequence[str]) -> tuple[str, str, int]:
    """The prototype, the source and the bytes of scratch memory for a function that calls nothing back.

    `parameters` name its inputs and then its outputs, all but the last: that is an int32, which is returned.
    """
    plan = lower(standalone_graph(function), on_cpu=True, wide=_MERGED)
    plan.expand(_scheduled)
    load_varying_literals(plan)
    plan_memory(plan)
    writer = _Writer(plan, parameters)
    kinds = [f"const {_header_type(spec.dtype)}" for spec in function.input_specs]
    kinds += [_header_type(spec.dtype) for spec in function.output_specs[:-1]]
    declared = [f"{kind} *restrict {own}" for kind, own in zip(kinds, parameters, strict=True)]
    signature, lines = f"({', '.join([*declared, 'void *restrict work'])})", [*writer.lines(plan.steps)]
    body = [f"int @{signature} {{", *writer.variables.values(), *lines, "return status;", "}"]
    parts = [
        "typedef int64_t word;",
        *map(_indented, writer.constants.values()),
        *map(_standard, writer.routines.values()),
        *(_indented(_standard(text)) for text in (*writer.unit.texts(), "\n".join(body))),
    ]
    text = re.sub(rf"\b{name}\b", f"{name}_own", "\n\n".join(parts)).replace("@", name)
    headers = ["complex.h"] * ("_Complex" in text) + ["math.h", "stdint.h"]
    includes = "".join(f"#include <{header}>\n" for header in headers)
    prototype = f"int {name}{signature.replace('restrict ', '')}"
    return prototype, f"{includes}\n{_VECTORISE}\n\n{text}\n", max(writer.work_bytes, _ALIGNMENT)
