"""A schedule's actions as functions over one stream's scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from adinterface.extend import Shape, Values
from adinterface_native.gpu.launches import Action, Decision, Launch, LibraryCall, Repetition

Stage: TypeAlias = Callable[[Values, Shape], object]
"""Queues some work, given all of a call's arrays and the iteration of each loop around it."""


class Stages:
    """Makes stages for the arrays that keep their addresses from call to call."""

    def __init__(self, kernels: Mapping[str, Any], lasting: Values) -> None:
        self._kernels, self._lasting = kernels, lasting

    def of(self, actions: Sequence[Action]) -> list[Stage]:
        return list(map(self._stage, actions))

    def _stage(self, action: Action) -> Stage:
        if isinstance(action, Launch):
            return self._launch(action)
        if isinstance(action, LibraryCall):
            return self._library_call(action)
        if isinstance(action, Repetition):
            body = self.of(action.actions)

            def repeat(arrays: Values, iterations: Shape) -> None:
                for iteration in range(action.iterations):
                    run(body, arrays, (*iterations, iteration))

            return repeat
        return self._decision(action)

    def _launch(self, launch: Launch) -> Stage:
        """The addresses that never change are found once."""
        kernel, grid, block = self._kernels[launch.kernel], (launch.blocks,), (launch.threads,)
        addresses, moving = [0] * (1 + len(launch.places)), []
        for slot, place in enumerate([launch.flag, *launch.places]):
            if place is not None and (place.advance or place.array >= len(self._lasting)):
                moving.append((slot, place))
            elif place is not None:
                addresses[slot] = int(self._lasting[place.array].data.ptr) + place.offset

        def queue(arrays: Values, iterations: Shape) -> None:
            given = addresses.copy()
            for slot, place in moving:
                given[slot] = int(arrays[place.array].data.ptr) + place.at(iterations)
            kernel(grid, block, given)

        return queue

    def _library_call(self, call: LibraryCall) -> Stage:
        lasting = self._lasting
        views = [
            (view, view.of(lasting) if view.place.array < len(lasting) and not view.place.advance else None)
            for view in call.views
        ]
        return lambda arrays, iterations: call.function(
            *[view.of(arrays, iterations) if made is None else made for view, made in views]
        )

    def _decision(self, decision: Decision) -> Stage:
        taken, otherwise = self.of(decision.actions), self.of(decision.otherwise)

        def decide(arrays: Values, iterations: Shape) -> None:
            while decision.test.of(arrays, iterations):
                run(taken, arrays, iterations)
                if not decision.repeats:
                    return
            run(otherwise, arrays, iterations)

        return decide


def run(stages: Sequence[Stage], arrays: Values, iterations: Shape = ()) -> None:
    for stage in stages:
        stage(arrays, iterations)
