"""A schedule's actions as functions over one stream's scratch memory, with CUDA graphs where they pay."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import cupy
import numpy as np

from adinterface.extend import Values
from adinterface_native.gpu import source
from adinterface_native.gpu.launches import Action, Decision, Launch, LibraryCall, Repetition
from adinterface_native.gpu.memory import Place
from adinterface_native.graph.nodes import Shape

# A graph, and the launch that fills its table, cost less than the first number of launches. Beyond the second
# it would take too long to build.
_GRAPH_SIZES = range(4, 50_000)

Stage: TypeAlias = Callable[[Values, Shape], object]
"""Queues some work, given all of a call's arrays and the turn of each loop around it."""


def _launches(action: Action) -> float:
    """How many kernels an action launches, or infinity if it does anything else."""
    if isinstance(action, Repetition):
        return action.turns * sum(map(_launches, action.actions))
    return 1 if isinstance(action, Launch) else np.inf


class Stages:
    """Makes stages for the arrays that keep their addresses from call to call.

    Attributes:
        has_graph: Whether a stage so far needs the addresses of the inputs and the outputs in the table.
    """

    def __init__(self, kernels: Mapping[str, Any], lasting: Values, count: int) -> None:
        self._kernels, self._lasting, self._table = kernels, lasting, cupy.empty(count, np.int64)
        self.has_graph = False

    def of(self, actions: Sequence[Action], *, captures: bool) -> list[Stage]:
        """With `captures`, runs of launches become graphs. A loop's turns cannot share one."""
        stages: list[Stage] = []
        for _, group in itertools.groupby(actions, lambda action: _launches(action) < _GRAPH_SIZES.stop):
            run = list(group)
            if captures and _GRAPH_SIZES.start <= sum(map(_launches, run)) < _GRAPH_SIZES.stop:
                stages.append(self._captured(run))
            else:
                stages += (self._direct(action, captures) for action in run)
        return stages

    def _direct(self, action: Action, captures: bool) -> Stage:
        if isinstance(action, Launch):
            return functools.partial(self._launch, action)
        if isinstance(action, LibraryCall):
            return self._library_call(action)
        if isinstance(action, Repetition):
            body = self.of(action.actions, captures=False)

            def repeat(arrays: Values, turns: Shape) -> None:
                for turn in range(action.turns):
                    run(body, arrays, (*turns, turn))

            return repeat
        return self._decision(action, captures)

    def _launch(self, launch: Launch, arrays: Values, turns: Shape) -> None:
        """The addresses of any arrays after those given are left to the table."""

        def address(place: Place) -> int:
            offset = place.at(turns) if place.advance else place.offset
            if place.array < len(arrays):
                return int(arrays[place.array].data.ptr) + offset
            return source.in_table(place.array, offset)

        given = [
            self._table,
            0 if launch.flag is None else address(launch.flag),
            *map(address, launch.places),
        ]
        self._kernels[launch.kernel]((launch.blocks,), (launch.threads,), given)

    def _library_call(self, call: LibraryCall) -> Stage:
        lasting = self._lasting
        views = [
            (view, view.of(lasting) if view.place.array < len(lasting) and not view.place.advance else None)
            for view in call.views
        ]
        return lambda arrays, turns: call.function(
            *[view.of(arrays, turns) if made is None else made for view, made in views]
        )

    def _decision(self, decision: Decision, captures: bool) -> Stage:
        taken, otherwise = (
            self.of(part, captures=captures) for part in (decision.actions, decision.otherwise)
        )

        def decide(arrays: Values, turns: Shape) -> None:
            while decision.test.of(arrays, turns):
                run(taken, arrays, turns)
                if not decision.repeats:
                    return
            run(otherwise, arrays, turns)

        return decide

    def _captured(self, actions: Sequence[Action]) -> Stage:
        self.has_graph = True
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                run(self.of(actions, captures=False), self._lasting)
            finally:
                graph = stream.end_capture()
        return lambda arrays, turns: graph.launch()


def run(stages: Sequence[Stage], arrays: Values, turns: Shape = ()) -> None:
    for stage in stages:
        stage(arrays, turns)
