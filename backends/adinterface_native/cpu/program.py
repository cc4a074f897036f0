"""A staged function as a function that runs in C."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface.extend import Function, Shape, Values, ValuesMap
from adinterface_native.compile.lowering import lower
from adinterface_native.compile.memory import plan_memory
from adinterface_native.cpu.externals import Arrays
from adinterface_native.cpu.products import spare_patches
from adinterface_native.cpu.runtime import entry
from adinterface_native.cpu.schedule import scheduled
from adinterface_native.cpu.sizes import Sizing, load_varying_literals
from adinterface_native.cpu.tables import Tables
from adinterface_native.graph.boundary import settled, unspread
from adinterface_native.graph.simplify import Simplifier

# A broadcast input with fewer elements is copied.
_LARGE_VIEW = 2**12


class CPUProgram:
    """A compiled function. Each call takes scratch memory from a pool, so threads can share a program."""

    def __init__(self, staged: Function, shapes: Sequence[Shape] = ()) -> None:
        graph, sizing = Simplifier(has_fast_paths=True).graph_of(staged, shapes), Sizing(staged)
        plan = lower(graph, on_cpu=True, wide=sizing.wide)
        spare_patches(plan)
        load_varying_literals(plan, sizing.is_steady)
        plan.expand(sizing.generalised)
        plan.expand(scheduled)
        plan_memory(plan)
        self.scratch_bytes = plan.scratch_bytes
        self._outputs, self._constants = plan.outputs, tuple(plan.constants)
        tables = self._tables = Tables(plan, sizing)
        sizing.finish()
        self._header = np.array([tables.main, tables.arrays, tables.addresses], np.int64)
        self._run, self._address = entry(), self._header.ctypes.data
        self._idle: list[tuple[Arrays, Any]] = []

    def _workspace(self) -> tuple[Arrays, Any]:
        memory = np.empty(self.scratch_bytes + 64, np.uint8)
        return (memory[-memory.ctypes.data % 64 :], *self._constants), np.zeros(self._tables.levels, np.int64)

    def __call__(self, inputs: Values) -> Values:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        self._run(self._address, (*workspace[0], *map(settled, inputs), *outputs, workspace[1]))
        self._idle.append(workspace)
        return outputs


def program_for(staged: Function, examples: Values) -> ValuesMap:
    """A program that never spreads out an input which is a large broadcast view, as its example is."""
    large = {i for i, x in enumerate(examples) if x.size >= _LARGE_VIEW and unspread(x).size < x.size}
    if not large:
        return CPUProgram(staged)
    for_shapes = functools.cache(functools.partial(CPUProgram, staged))

    def with_cores(inputs: Values) -> tuple[CPUProgram, Values]:
        cores = [unspread(x) if i in large else x for i, x in enumerate(inputs)]
        return for_shapes(tuple(x.shape for x in cores)), cores

    with_cores(examples)
    return lambda inputs: operator.call(*with_cores(inputs))
