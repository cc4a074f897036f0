"""Steps as tables for the C runtime. A row is a function, an extent, its chunks, its work and arguments."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from adinterface.extend import Shape
from adinterface_native._compat import address
from adinterface_native.compile.loops import Access, External, For, Loop, Plan, Product, Step, all_steps
from adinterface_native.compile.memory import flows
from adinterface_native.cpu import externals, prelude, products, routines, schedule, source
from adinterface_native.cpu.flow import FlowKernel, worth_inlining
from adinterface_native.cpu.runtime import Row, Table, Word, runtime
from adinterface_native.cpu.sizes import Sizing
from adinterface_native.cpu.toolchain import build

# A program with more distinct kernels than this is optimised less, to keep compilation short.
_MANY_KERNELS = 300
_LOOP = re.compile(r"\bloop\d+(?=\()")


class Tables:
    """The code and tables of a plan whose memory is planned.

    A call works on one tuple of arrays: the plan's, and then the iteration of each loop. The runtime holds
    their addresses, and then those that advance with a loop.

    Attributes:
        main: The address of the outermost table.
        levels: How many iterations there are.
    """

    def __init__(self, plan: Plan, sizing: Sizing) -> None:
        self.arrays = self.addresses = 2 + len(plan.constants) + plan.inputs + len(plan.outputs)
        self.levels = max((step.level + 1 for step in all_steps(plan.steps) if type(step) is For), default=0)
        self.plan, self.unit, self.sizing = plan, source.Unit(plan.loops), sizing
        self._free = {loop: sizing.free(*identity) for loop, identity in self.unit.identities.items()}
        self._shared = dict(flows(plan.steps, ()))
        self._inlined = worth_inlining(plan.steps, self.unit, {s for s, free in self._free.items() if free})
        self._moving: dict[tuple[int, Shape], int] = {}
        self._kept: list[Any] = []
        with ThreadPoolExecutor(2) as self._aside:  # The runtime and the products are built meanwhile.
            with contextlib.suppress(RuntimeError):  # It takes no work once the main thread has ended.
                if not runtime.cache_info().currsize:
                    self._aside.submit(runtime)
            table = self.table(plan.steps)[0]
            self._functions = self._built()
        self.main = self._resolved(table)
        del self.plan, self.unit, self.sizing, self._free, self._shared, self._inlined, self._aside

    def _built(self) -> dict[str, int]:
        """The address of each function of the unit. Those that an earlier size has built are used again."""
        unit, known = self.unit, self.sizing.kernels
        keys = {
            name: _LOOP.sub(lambda call: unit.loops[call[0]], body) for body, name in unit.kernels.items()
        }
        if new := [name for name, key in keys.items() if key not in known]:
            options = ["-O2" if len(keys) <= _MANY_KERNELS else "-O1", "-fno-strict-aliasing"]
            library = build(source.translation_unit(unit, set(new)), [*options, *prelude.libraries()])
            known |= {keys[name]: (library, address(library[name])) for name in new}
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
        table: Table = []
        for function, args, *sharing in map(self._row, steps):
            word: Word = self._aside.submit(function) if callable(function) else function
            table.append([word, *sharing, len(args), *args])
        moving, self._moving = self._moving, around
        self.addresses = max(self.addresses, self.arrays + len(moving))
        return table, moving

    def _pointer(self, access: Access) -> tuple[int, int]:
        number, offset, advance = self.plan.place(access)
        if advance:
            number = self._moving.setdefault((number, advance), self.arrays + len(self._moving))
        return number, offset

    def _row(self, step: Step) -> Row:
        if isinstance(step, Loop):
            chunks, free = schedule.sharing(step), self._free[step]
            name, sizes = self.unit.kernel(step, source.is_divisible(step) if free else chunks > 1, free)
            args = [*(word for access in step.pointers for word in self._pointer(access)), *sizes]
            return Row(name, args, step.extents[0] if step.extents else 1, chunks, source.work(step))
        if isinstance(step, Product):
            return products.row(step, self._pointer)
        if not isinstance(step, External):
            kernel = FlowKernel(step, self, self._shared[step], self._inlined)
            return Row(self.unit.function(kernel.text), kernel.args)
        if row := routines.row(step, self._pointer):
            return row
        self._kept.append(call := externals.python_call(self.plan, step))
        return Row(address(runtime().call_python), [id(call)])
