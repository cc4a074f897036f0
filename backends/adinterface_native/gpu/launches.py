"""The loops of a plan as launches of kernels. Small loops, and the flows that hold only such, share one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from adinterface_native.compile.loops import Access, Branch, For, Loop, Place, Plan, Product, Step, all_steps
from adinterface_native.compile.memory import place_scratch, work_in_place
from adinterface_native.compile.scalars import advanced, flow_text
from adinterface_native.gpu import source
from adinterface_native.gpu.rows import join_rows
from adinterface_native.gpu.tiling import BLOCK, Tiling, as_loop, tiled

_ALIGNMENT = 256  # What cudaMalloc gives, and cuBLAS's fastest kernels ask for.
# One block finishes a loop of this many elements sooner than a launch would begin it.
_NARROW = 1024
# A kernel's parameters must fit in 4 KiB even if its last step doubles them, and a long one compiles slowly.
_MOST_ARRAYS, _MOST_CALLS = 250, 512


@dataclass(eq=False)
class Launch(Step):
    """A generated kernel on the addresses of `places`. With a `flag`, it runs only if that is true."""

    kernel: str
    grid: int
    threads: int
    places: Sequence[Place]
    flag: Place | None


class _OneBlock:
    """Writes a kernel in which a block runs steps in turn, inside `level` loops of the host's.

    It has a single block, or one for each iteration of some parallel loops.
    """

    def __init__(self, schedule: Schedule, level: int) -> None:
        self._schedule, self._level = schedule, level
        self.parameters: dict[Place, int] = {}
        self.lines: list[str] = []
        self._blocks = 1

    def _pointer(self, access: Access) -> str:
        array, offset, advance = self._schedule.plan.place(access)
        parameter = self.parameters.setdefault(Place(array, 0, advance[: self._level]), len(self.parameters))
        return f"a{parameter} + {offset}{advanced(advance, first=self._level)}"

    def text(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Loop):
                tiling, pointers = self._schedule.tilings[step], map(self._pointer, step.pointers)
                yield self._schedule.unit.called(source.function(step, tiling), tiling.blocks, pointers)
            elif isinstance(step, For) and step.is_parallel:
                yield f"const long long step{step.level} = blockIdx.x / {self._blocks} % {step.count};"
                self._blocks *= step.count
                yield from self.text(step.blocks[0])
            else:
                yield from flow_text(step, self.text, lambda test: f"holds({self._pointer(test)})")

    def launch(self, flag: Place | None) -> Launch:
        kernel = self._schedule.unit.kernel(len(self.parameters), self.lines)
        return Launch(kernel, self._blocks, BLOCK, list(self.parameters), flag)


class Schedule:
    """Plans the memory of a plan, with room for the flags of the branches that the host does not wait for.

    Attributes:
        steps: What the host does: the plan's steps, with launches in the place of its loops.
        unit: The text of their kernels.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.unit = plan, source.KernelModule()
        self.tilings: dict[Loop, Tiling] = {}
        work_in_place(plan.steps, set())
        join_rows(plan.steps)
        plan.expand(self._tiled)
        plan.scratch_bytes = place_scratch(plan.steps, _ALIGNMENT)
        self.steps = self._launched(plan.steps, 0, None)

    def _tiled(self, step: Step) -> Iterable[Step]:
        loop = as_loop(step) if isinstance(step, Product) else step
        if not isinstance(loop, Loop):
            return [step]
        self.tilings |= (parts := dict(tiled(loop)))
        return parts

    def _is_narrow(self, step: Step) -> bool:
        """Whether one block can do all of a step."""
        if isinstance(step, Loop):
            return self.tilings[step].results * self.tilings[step].terms <= _NARROW
        held = [inner for block in step.blocks for inner in block]
        is_serial_flow = step.blocks and not (type(step) is For and step.is_parallel)
        if not is_serial_flow or not all(map(self._is_narrow, held)):
            return False
        places = [self.plan.place(access) for inner in all_steps(held) for access in inner.accesses]
        return len({(place.array, place.advance) for place in places}) < _MOST_ARRAYS

    def _never_waits(self, step: Step) -> bool:
        """Whether a step is all generated kernels, which a flag can switch off."""
        if isinstance(step, For) or (isinstance(step, Branch) and not step.repeats):
            return all(self._never_waits(inner) for block in step.blocks for inner in block)
        return isinstance(step, Loop) or self._is_narrow(step)

    def _launched(self, steps: Iterable[Step], level: int, flag: Place | None) -> list[Step]:
        found: list[Step] = []
        for is_narrow, group in itertools.groupby(steps, self._is_narrow):
            run, kernel = list(group), _OneBlock(self, level)
            for step in run:
                if not is_narrow or (len(run) == 1 and isinstance(step, Loop)):
                    found += self._wide(step, level, flag)
                    continue
                kernel.lines += kernel.text([step])
                is_full = len(kernel.parameters) >= _MOST_ARRAYS or len(kernel.lines) >= _MOST_CALLS
                if is_full or step is run[-1]:
                    found.append(kernel.launch(flag))
                    kernel = _OneBlock(self, level)
        return found

    def _wide(self, step: Step, level: int, flag: Place | None) -> list[Step]:
        if isinstance(step, Loop):
            tiling, places = self.tilings[step], [*map(self.plan.place, step.pointers)]
            kernel = self.unit.on_a_grid(source.function(step, tiling), len(places))
            return [Launch(kernel, tiling.blocks, BLOCK, places, flag)]
        if isinstance(step, For) and step.is_parallel:
            rows = _OneBlock(self, level)
            rows.lines += rows.text([step])
            return [rows.launch(flag)]
        if isinstance(step, Branch) and not step.repeats and self._never_waits(step):
            yes, no = Place(0, self.plan.scratch_bytes), Place(0, self.plan.scratch_bytes + 1)
            self.plan.scratch_bytes += 2
            deciding = Launch(self.unit.deciding(), 1, 1, [yes, self.plan.place(step.reads[0])], flag)
            taken, otherwise = step.blocks
            return [deciding, *self._launched(taken, level, yes), *self._launched(otherwise, level, no)]
        if isinstance(step, For | Branch):
            level += isinstance(step, For)
            return [replace(step, blocks=[self._launched(block, level, flag) for block in step.blocks])]
        return [step]
