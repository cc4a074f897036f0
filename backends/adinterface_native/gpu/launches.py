"""The steps of a plan as what the host asks of the GPU: launches of kernels, and calls to CuPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import cupy

from adinterface.extend import Array, Kernel, Primitive
from adinterface_native.compile.loops import (
    Access,
    Branch,
    Callback,
    External,
    For,
    Loop,
    Plan,
    Product,
    Step,
    While,
    accesses,
    all_steps,
    blocks,
    expanded,
)
from adinterface_native.compile.memory import place_scratch, work_in_place
from adinterface_native.gpu import source
from adinterface_native.gpu.devices import on_device
from adinterface_native.gpu.memory import ArrayPart, ArrayTable, Place
from adinterface_native.gpu.rows import join_rows
from adinterface_native.gpu.tiling import BLOCK, Tiling, as_loop, tiled

_ALIGNMENT = 256  # What cudaMalloc gives, and cuBLAS's fastest kernels ask for.
# One block finishes a loop of this many elements sooner than a launch would begin it.
_NARROW = 1024
# A kernel's parameters must fit in 4 KiB even if its last step doubles them, and a long one compiles slowly.
_MOST_ARRAYS, _MOST_CALLS = 250, 512


class Launch(NamedTuple):
    """A generated kernel on the addresses of `places`. With a `flag`, it runs only if that is true."""

    kernel: str
    blocks: int
    threads: int
    places: Sequence[Place]
    flag: Place | None = None


class LibraryCall(NamedTuple):
    """`function(*views)`, which queues CuPy's own kernels."""

    function: Callable[..., object]
    views: Sequence[ArrayPart]


class Repetition(NamedTuple):
    iterations: int
    actions: Sequence[Action]


class Decision(NamedTuple):
    """The host waits to read `test`. It goes on with `actions` or `otherwise`, and again if it `repeats`."""

    test: ArrayPart
    actions: Sequence[Action]
    otherwise: Sequence[Action]
    repeats: bool


Action: TypeAlias = Launch | LibraryCall | Repetition | Decision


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
        array, offset, advance = self._schedule.layout.place(access)
        parameter = self.parameters.setdefault(Place(array, 0, advance[: self._level]), len(self.parameters))
        moves = (
            f" + t{level} * {step}" for level, step in enumerate(advance) if step and level >= self._level
        )
        return f"a{parameter} + {offset}{''.join(moves)}"

    def _holding(self, head: str, steps: Sequence[Step]) -> None:
        self.lines.append(head + " {")
        for step in steps:
            self.add(step)
        self.lines.append("}")

    def add(self, step: Step) -> None:
        if isinstance(step, Loop):
            tiling, pointers = self._schedule.tilings[step], map(self._pointer, step.pointers)
            self.lines += self._schedule.unit.called(source.function(step, tiling), tiling.blocks, pointers)
        elif isinstance(step, For) and step.is_parallel:
            self.lines.append(f"const long long t{step.level} = blockIdx.x / {self._blocks} % {step.count};")
            self._blocks *= step.count
            self._holding("", step.steps)
        elif isinstance(step, For):
            iteration = f"t{step.level}"
            self._holding(
                f"for (long long {iteration} = 0; {iteration} < {step.count}; {iteration}++)", step.steps
            )
        elif isinstance(step, While):
            self._holding(f"while (holds({self._pointer(step.test)}))", step.steps)
        else:
            assert isinstance(step, Branch)
            self._holding(f"if (holds({self._pointer(step.test)}))", step.steps)
            self._holding("else", step.otherwise)

    def launch(self, flag: Place | None) -> Launch:
        kernel = self._schedule.unit.in_one_block(self.lines, len(self.parameters))
        return Launch(kernel, self._blocks, BLOCK, list(self.parameters), flag)


class Schedule:
    """A plan's actions, with the text of their kernels.

    Attributes:
        scratch_bytes: The plan's, and after them the flags of the branches that the host does not wait for.
    """

    def __init__(self, plan: Plan, inputs: int, kernel: Callable[[Primitive], Kernel]) -> None:
        self._array_kernel = kernel
        self.tilings: dict[Loop, Tiling] = {}
        work_in_place(plan.steps, set())
        join_rows(plan.steps)
        plan.steps = expanded(plan.steps, self._tiled)
        self.scratch_bytes = place_scratch(plan.steps, _ALIGNMENT)
        self.layout, self.unit = ArrayTable(plan, inputs), source.KernelModule()
        self.actions = self._actions(plan.steps, 0, None)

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
        held = [inner for block in blocks(step) for inner in block]
        is_serial_flow = blocks(step) and not (type(step) is For and step.is_parallel)
        if not is_serial_flow or not all(map(self._is_narrow, held)):
            return False
        places = [self.layout.place(access) for inner in all_steps(held) for access in accesses(inner)]
        return len({(place.array, place.advance) for place in places}) < _MOST_ARRAYS

    def _never_waits(self, step: Step) -> bool:
        """Whether a step is all generated kernels, which a flag can switch off."""
        if isinstance(step, For | Branch):
            return all(self._never_waits(inner) for block in blocks(step) for inner in block)
        return isinstance(step, Loop) or self._is_narrow(step)

    def _actions(self, steps: Iterable[Step], level: int, flag: Place | None) -> list[Action]:
        actions: list[Action] = []
        for is_narrow, group in itertools.groupby(steps, self._is_narrow):
            run, kernel = list(group), _OneBlock(self, level)
            for step in run:
                if not is_narrow or (len(run) == 1 and isinstance(step, Loop)):
                    actions += self._wide(step, level, flag)
                    continue
                kernel.add(step)
                is_full = len(kernel.parameters) >= _MOST_ARRAYS or len(kernel.lines) >= _MOST_CALLS
                if is_full or step is run[-1]:
                    actions.append(kernel.launch(flag))
                    kernel = _OneBlock(self, level)
        return actions

    def _wide(self, step: Step, level: int, flag: Place | None) -> list[Action]:
        if isinstance(step, Loop):
            tiling, places = self.tilings[step], [*map(self.layout.place, step.pointers)]
            kernel = self.unit.on_a_grid(source.function(step, tiling), len(places))
            return [Launch(kernel, tiling.blocks, BLOCK, places, flag)]
        if isinstance(step, For) and step.is_parallel:
            (rows := _OneBlock(self, level)).add(step)
            return [rows.launch(flag)]
        if isinstance(step, For):
            return [Repetition(step.count, self._actions(step.steps, level + 1, flag))]
        if isinstance(step, Branch) and self._never_waits(step):
            yes, no = Place(0, self.scratch_bytes), Place(0, self.scratch_bytes + 1)
            self.scratch_bytes += 2
            deciding = Launch(self.unit.deciding(), 1, 1, [yes, self.layout.place(step.test)], flag)
            return [
                deciding,
                *self._actions(step.steps, level, yes),
                *self._actions(step.otherwise, level, no),
            ]
        if isinstance(step, Branch | While):
            taken, otherwise = (self._actions(block, level, None) for block in [*blocks(step), []][:2])
            return [Decision(self.layout.view(step.test, ()), taken, otherwise, isinstance(step, While))]
        if isinstance(step, Callback):
            return [self._callback(step)]
        return [self._product(step) if isinstance(step, Product) else self._external(step)]

    def _product(self, step: Product) -> LibraryCall:
        (left, right), view = step.reads, self.layout.view
        # CuPy would copy a matrix that a zero stride repeats, but not one that it broadcasts itself.
        axes = list(zip(step.batch, left.strides, right.strides, strict=False))
        a = view(left, (*(size if own else 1 for size, own, _ in axes), step.rows, step.inner))
        batch = [size if own or not other else 1 for size, other, own in axes]
        b = view(right, (*batch, step.inner, step.columns))
        out = view(step.write, (*step.batch, step.rows, step.columns))
        return LibraryCall(lambda out, a, b: cupy.matmul(a, b, out=out), [out, a, b])

    def _external(self, step: External) -> LibraryCall:
        kernel = on_device if step.primitive is None else self._array_kernel(step.primitive)

        def call(out: Array, *args: Array) -> None:
            cupy.copyto(out, kernel(*args, **step.params))

        reads = map(self.layout.view, step.reads, step.shapes)
        return LibraryCall(call, [self.layout.view(step.write, step.shape), *reads])

    def _callback(self, step: Callback) -> LibraryCall:
        host, count = step.host, len(step.reads)

        def call(*views: Array) -> None:
            results = host.run([view.get() for view in views[:count]])
            for view, result in zip(views[count:], results, strict=True):
                cupy.copyto(view, cupy.asarray(result))

        shapes = [*step.shapes, *(spec.shape for spec in host.results)]
        return LibraryCall(call, [*map(self.layout.view, [*step.reads, *step.writes], shapes)])
