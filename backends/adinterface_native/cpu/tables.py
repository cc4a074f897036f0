"""Steps as tables for the C runtime. A row is a function, an extent, its chunks, its work and arguments."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from adinterface.extend import Shape
from adinterface_native._compat import address
from adinterface_native.compile.loops import (
    Access,
    Buffer,
    Callback,
    External,
    Flow,
    For,
    Loop,
    Plan,
    Product,
    Step,
    all_steps,
)
from adinterface_native.compile.memory import touched
from adinterface_native.compile.writes import leading_dimension
from adinterface_native.cpu import externals, prelude, products, schedule, small_matrices, sorting, source
from adinterface_native.cpu.flow import FlowKernel, worth_inlining
from adinterface_native.cpu.runtime import blas, runtime
from adinterface_native.cpu.sizes import Sizing
from adinterface_native.cpu.toolchain import build

Table: TypeAlias = list[list["Word"]]
Word: TypeAlias = int | Future[int] | str | Table
"""A number, perhaps still to come; or the name of a generated function or a table, for its address."""

# A program with more distinct kernels than this is optimised less, to keep compilation short.
_MANY_KERNELS = 300
_NAME = re.compile(r"(?<=KERNEL\()k\d+|\bloop\d+(?=\()")


class Tables:
    """The code and tables of a plan whose memory is planned.

    A call works on one tuple of arrays: the scratch memory, the iteration of each loop, the constants, the
    inputs and the outputs. The runtime holds their addresses, and then those that advance with a loop.

    Attributes:
        main: The address of the outermost table.
        levels: How many iterations there are.
    """

    turns = 1

    def __init__(self, plan: Plan, inputs: int, sizing: Sizing) -> None:
        first = 2 + len(plan.constants)
        self._first = {"constant": 2, "input": first, "output": first + inputs}
        self.arrays = self.addresses = first + inputs + len(plan.outputs)
        steps = list(all_steps(plan.steps))
        self.levels = max((step.level + 1 for step in steps if type(step) is For), default=0)
        loops = [step for step in steps if type(step) is Loop]
        self.unit, self.sizing = source.Unit(loops), sizing
        self._free = {loop: sizing.free(source.family_of(loop), source.sizes_of(loop)) for loop in loops}
        self._shared: set[Buffer] = set()
        if any(isinstance(step, Flow) for step in plan.steps):
            counts = Counter(buffer for step in plan.steps for buffer in set(touched(step)))
            self._shared = {buffer for buffer, count in counts.items() if count > 1}
        self._inlined = worth_inlining(plan.steps, self.unit, {s for s in loops if self._free[s]})
        self._moving: dict[tuple[int, Shape], int] = {}
        self._kept: list[Any] = []
        with ThreadPoolExecutor(2) as self._aside:  # The runtime and the products are built meanwhile.
            with contextlib.suppress(RuntimeError):  # It takes no work once the main thread has ended.
                if not runtime.cache_info().currsize:
                    self._aside.submit(runtime)
            table = self.table(plan.steps)[0]
            self._functions = self._built()
        self.main = self._resolved(table)
        del self.unit, self.sizing, self._free, self._shared, self._inlined, self._aside

    def _built(self) -> dict[str, int]:
        """The address of each function of the unit. Those that an earlier size has built are used again."""
        unit, known = self.unit, self.sizing.kernels
        texts = {found[0]: text for text in unit.texts if (found := _NAME.search(text))}
        nameless = {name: text.replace(name, "", 1) for name, text in texts.items()}
        keys = {name: _NAME.sub(lambda call: nameless[call[0]], nameless[name]) for name in unit.names}
        built = {name for name, key in keys.items() if key in known}
        if len(built) < len(keys):
            spared = {texts[name] for name in built}
            unit.texts = [text for text in unit.texts if text not in spared]
            level = "-O2" if len(unit.names) <= _MANY_KERNELS else "-O1"
            library = build(
                source.translation_unit(unit), [level, "-fno-strict-aliasing", *prelude.libraries()]
            )
            known |= {
                key: (library, address(library[name])) for name, key in keys.items() if name not in built
            }
        self._kept += [known[key] for key in keys.values()]
        return {name: known[key][1] for name, key in keys.items()}

    def _resolved(self, word: Word) -> int:
        if isinstance(word, str):
            return self._functions[word]
        if isinstance(word, Future):
            return word.result()
        if not isinstance(word, list):
            return word
        words = [w if type(w) is int else self._resolved(w) for row in word for w in row]
        self._kept.append(np.array([1 + len(words), *words], np.int64))
        return int(self._kept[-1].ctypes.data)

    def table(self, steps: Sequence[Step]) -> tuple[Table, dict[tuple[int, Shape], int]]:
        """A table, and for each array and advance in bytes that it needs, the number of that address."""
        around, self._moving = self._moving, {}
        table = [self._row(step) for step in steps]
        moving, self._moving = self._moving, around
        self.addresses = max(self.addresses, self.arrays + len(moving))
        return table, moving

    def start(self, buffer: Buffer) -> tuple[int, int]:
        """The number of an array in a call's tuple, and an offset in bytes."""
        return (0, buffer.place) if buffer.role == "scratch" else (self._first[buffer.role] + buffer.place, 0)

    def _pointer(self, access: Access) -> tuple[int, int]:
        """The number of an address, and an offset in bytes."""
        (number, offset), size = self.start(access.buffer), access.scalar_dtype.itemsize
        if access.advance:
            key = number, tuple(stride * size for stride in access.advance)
            number = self._moving.setdefault(key, self.arrays + len(self._moving))
        return number, offset + access.offset * size

    def _row(self, step: Step) -> list[Word]:
        head: Sequence[Word]
        args: Sequence[Word]
        if isinstance(step, Loop):
            chunks, free = schedule.sharing(step), self._free[step]
            name, sizes = self.unit.kernel(step, source.is_divisible(step) if free else chunks > 1, free)
            head = name, step.extents[0] if step.extents else 1, chunks, source.work(step)
            args = [*(word for access in (step.write, *step.reads) for word in self._pointer(access)), *sizes]
        elif isinstance(step, Product) and products.is_tiled(step):
            sharing, args = products.table_row(step, self._pointer)
            head = self._aside.submit(products.function, step.write.buffer.dtype), *sharing
        elif isinstance(step, Product):
            work = math.prod(step.batch) * step.rows * step.inner * step.columns
            function = address(runtime()[f"product_{step.write.buffer.dtype.name}"])
            head, args = (function, *schedule.product_sharing(step), work), self._product(step)
        elif isinstance(step, Flow):
            kernel = FlowKernel(step, self, self._shared, self._inlined)
            head, args = (self.unit.function(kernel.text), 1, 1, 0), kernel.args
        elif isinstance(step, External) and sorting.is_merged(step):
            rows, work, args = sorting.table_row(step, self._pointer)
            head = self._aside.submit(sorting.function), rows, min(schedule.chunks_for(work), rows), work
        elif isinstance(step, External) and (found := small_matrices.table_row(step, self._pointer)):
            head, args = found
        else:
            assert isinstance(step, External | Callback)
            self._kept.append(call := externals.python_call(step, self._viewer))
            head, args = (address(runtime().call_python), 1, 1, 0), [id(call)]
        return [*head, len(args), *args]

    def _product(self, step: Product) -> list[int]:
        a, b = step.reads
        return [
            *(word for access in (a, b, step.write) for word in self._pointer(access)),
            *(blas(step.write.buffer.dtype) or ()),
            *(step.rows, step.inner, step.columns),
            *map(int, leading_dimension((step.rows, step.inner), a.strides[-2:]) or ()),
            *map(int, leading_dimension((step.inner, step.columns), b.strides[-2:]) or ()),
            len(step.batch),
            *(word for axis in zip(step.batch, a.strides, b.strides, strict=False) for word in axis),
        ]

    def _viewer(self, access: Access, shape: Shape) -> externals.Viewer:
        dtype, (number, start), iterations = access.buffer.dtype, self.start(access.buffer), self.turns
        offset = start + access.offset * dtype.itemsize
        strides, advance = (tuple(step * dtype.itemsize for step in steps) for steps in access[2:])
        if 0 in shape:
            return lambda arrays: np.empty(shape, dtype)
        if not advance:
            return lambda arrays: np.ndarray(shape, dtype, arrays[number], offset, strides)

        def view(arrays: externals.Arrays) -> Any:
            moved = sum(map(int.__mul__, advance, arrays[iterations].tolist()))
            return np.ndarray(shape, dtype, arrays[number], offset + moved, strides)

        return view
