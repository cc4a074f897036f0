"""Loops as CUDA text. Shapes and strides are in the text, and addresses are arguments.

Each form of loop is a device function that does one block's share. A kernel either gives one such function a
grid, or has a single block and calls many in turn, with a barrier after each. Its first argument is the
address of a flag, or zero: it does nothing if that flag is false.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

from adinterface_native.compile.loops import Loop
from adinterface_native.compile.scalars import COMBINERS, TYPES, Iteration, operation
from adinterface_native.gpu.tiling import BLOCK, Tiling

OPTIONS = ("--fmad=false",)
"""A value that two kernels each compute must round alike in both: the rule of `max` compares them."""

# A function that is called more often than this is not inlined, which keeps compilation short.
_INLINED_CALLS = 4

PRELUDE = f"""__shared__ long long exchange[{BLOCK}];
static __device__ __forceinline__ bool holds(const char *test) {{
const bool found = *test;
__syncthreads();
return found;
}}"""
"""All reductions pass their totals through `exchange`, since a kernel has room for only a few such arrays.

`holds` lets every thread of a block read a test before any of them goes on to overwrite it.
"""


def _index_type(loop: Loop, tiling: Tiling) -> str:
    """32 bits where they are enough, since a GPU divides 64-bit integers slowly."""
    spans = [access._replace(offset=0).span(loop.extents) for access in loop.accesses]
    reach = tiling.blocks * BLOCK + tiling.terms, *(last - first for first, last in spans)
    return "int" if max(reach) < 2**31 else "long long"


def _indices(loop: Loop, axes: Sequence[int], flat: str, index: str) -> list[str]:
    """The loop's variables along some axes, from their position in C order."""
    lines, inside = [], 1
    for axis in reversed(axes):
        wrapped = "" if axis == axes[0] else f" % {loop.extents[axis]}"
        lines.append(f"const {index} i{axis} = (unsigned {index}){flat} / {inside}{wrapped};")
        inside *= loop.extents[axis]
    return lines


def _tree(kind: str, tiling: Tiling, n: int, combined: str) -> list[str]:
    """Combine the lanes' totals number `n`, in halves. Every thread of the block must come here."""
    apart = 1 if tiling.lanes_adjoin else BLOCK // tiling.lanes
    return [
        *["__syncthreads();"] * (n > 0),
        f"{kind} *const totals{n} = ({kind} *)exchange;",
        f"for (int half = {tiling.lanes // 2}; half; half /= 2) {{",
        f"if (lane >= half && lane < 2 * half) totals{n}[threadIdx.x] = total{n};",
        "__syncthreads();",
        "if (lane < half) {",
        f"const {kind} term = totals{n}[threadIdx.x + half * {apart}];",
        f"total{n} = {combined};",
        "}",
        "}",
    ]


def _reduction(loop: Loop, tiling: Tiling, index: str, text: Iteration) -> list[str]:
    assert loop.combine is not None
    dtype, lanes, across = loop.write.scalar_dtype, tiling.lanes, BLOCK // tiling.lanes
    lane, own = (f"% {lanes}", f"/ {lanes}") if tiling.lanes_adjoin else (f"/ {across}", f"% {across}")
    kind, first, adding, ending = TYPES[dtype], f"piece * {lanes} + lane", [], list[str]()
    if loop.combine != "sum":
        # An extreme needs no neutral element if a thread with no term of its own repeats the last one.
        first = f"{first} < {tiling.terms} ? {first} : {tiling.terms - 1}"
    for n, (total, term) in enumerate(text.totals.items()):
        combined = operation(COMBINERS[loop.combine], dtype, dtype, [f"total{n}", "term"])
        value = combined if loop.combine == "sum" else f"r == first ? term : ({combined})"
        adding.append(f"{{ const {kind} term = {term}; total{n} = {value}; }}")
        target = text.element(total, f" + piece * {tiling.results}")
        ending += _tree(kind, tiling, n, combined) if lanes > 1 else ()
        ending.append(f"if (result < {tiling.results} && lane == 0) {target} = total{n};")
    return [
        f"const int lane = threadIdx.x {lane};",
        f"const {index} piece = block / {tiling.groups}, first = {first};",
        f"const {index} result = ({index})(block % {tiling.groups}) * {across} + threadIdx.x {own};",
        *_indices(loop, loop.kept, "result", index),
        *(f"{kind} total{n} = 0;" for n in range(len(adding))),
        f"if (result < {tiling.results})",
        "#pragma unroll 4",
        f"for ({index} r = first; r < {tiling.terms}; r += {lanes * tiling.pieces}) {{",
        *_indices(loop, loop.reduced, "r", index),
        *text.body,
        *adding,
        "}",
        *ending,
    ]


def function(loop: Loop, tiling: Tiling) -> str:
    """The parameters and the body of a loop's function, which are equal for the loops that one serves."""
    pointers, index, text = (
        loop.pointers,
        _index_type(loop, tiling),
        Iteration(loop, "", "atomicAdd(&{0}, {1});"),
    )
    body, states = text.body, text.states
    if loop.recurs:
        step = f"i{len(loop.extents) - 1}"
        body = [
            *(
                f"{TYPES[state.scalar_dtype]} {name} = {text.element(state)};"
                for state, name in states.items()
            ),
            f"for ({index} {step} = 0; {step} < {loop.extents[-1]}; {step}++) {{",
            *body,
            "}",
            *(f"{text.element(state)} = {name};" for state, name in states.items()),
        ]
    if loop.combine:
        lines = _reduction(loop, tiling, index, text)
    else:
        lines = [
            f"const {index} result = ({index})block * {BLOCK} + threadIdx.x;",
            f"if (result >= {tiling.results}) return;",
            *_indices(loop, loop.kept, "result", index),
            *body,
        ]
    typed = {name: "const " * (a not in loop.writes) + TYPES[a.scalar_dtype] for a, name in pointers.items()}
    casts = [f"{kind} *const {name} = ({kind} *){name}_bytes;" for name, kind in typed.items()]
    head = f"(const unsigned block{''.join(f', char *{name}_bytes' for name in typed)}) {{"
    return "\n".join([head, *casts, *lines, "}"])


class KernelModule:
    """The text of one module. A method that adds a kernel returns its name, and equal kernels share one."""

    def __init__(self) -> None:
        self._functions: dict[str, str] = {}
        self._kernels: dict[str, str] = {}
        self._calls = collections.Counter[str]()

    def _name(self, text: str) -> str:
        return self._functions.setdefault(text, f"f{len(self._functions)}")

    def kernel(self, count: int, lines: Iterable[str], *, skips: bool = True) -> str:
        """A kernel of `count` arrays, which `lines` know as `a0`, `a1` and so on."""
        head = f"(char *flag{''.join(f', char *a{i}' for i in range(count))}) {{"
        skipping = ["if (flag && !*flag) return;"] * skips
        return self._kernels.setdefault("\n".join([head, *skipping, *lines, "}"]), f"k{len(self._kernels)}")

    def on_a_grid(self, text: str, count: int) -> str:
        """A kernel that calls a function of `count` arrays once in each block."""
        given = "".join(f", a{i}" for i in range(count))
        return self.kernel(count, [f"{self._name(text)}(blockIdx.x{given});"])

    def called(self, text: str, blocks: int, pointers: Iterable[str]) -> str:
        """The line in which one block does all the work of a function."""
        self._calls[text] += 1
        call = f"{self._name(text)}({', '.join(['block', *pointers])});"
        return f"for (int block = 0; block < {blocks}; block++) {{ {call} __syncthreads(); }}"

    def deciding(self) -> str:
        """A kernel of one thread that sets the two flags of a branch, from its test and its own flag."""
        lines = [
            "const bool runs = !flag || *flag, is_true = *a1;",
            "a0[0] = runs && is_true, a0[1] = runs && !is_true;",
        ]
        return self.kernel(2, lines, skips=False)

    def text(self) -> str:
        inlining = {text: "no" if self._calls[text] > _INLINED_CALLS else "force" for text in self._functions}
        functions = (
            f"static __device__ __{inlining[text]}inline__ void {name}{text}"
            for text, name in self._functions.items()
        )
        head = f'extern "C" __global__ void __launch_bounds__({BLOCK})'
        return "\n\n".join(
            [PRELUDE, *functions, *(f"{head} {name}{text}" for text, name in self._kernels.items())]
        )

    @property
    def names(self) -> Sequence[str]:
        return list(self._kernels.values())
