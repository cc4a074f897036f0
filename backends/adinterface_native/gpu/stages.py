"""A schedule's actions as functions over one stream's scratch memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from adinterface.extend import Shape, Values
from adinterface_native.gpu.launches import Action, Decision, Launch, LibraryCall, Repetition
from adinterface_native.gpu.memory import Place

Stage: TypeAlias = Callable[[Values, Shape], object]
"""Queues some work, given all of a call's arrays and the turn of each loop around it."""


class Stages:
    """Makes stages for the arrays that keep their addresses from call to call."""

    def __init__(self, kernels: Mapping[str, Any], lasting: Values) -> None:
        self._kernels, self._lasting = kernels, lasting

    def of(self, actions: Sequence[Action]) -> list[Stage]:
        return list(map(self._stage, actions))

    def _stage(self, action: Action) -> Stage:
        if isinstance(action, Launch):
            return functools.partial(self._launch, action)
        if isinstance(action, LibraryCall):
            return self._library_call(action)
        if isinstance(action, Repetition):
            body = self.of(action.actions)

            def repeat(arrays: Values, turns: Shape) -> None:
                for turn in range(action.turns):
                    run(body, arrays, (*turns, turn))

            return repeat
        return self._decision(action)

    def _launch(self, launch: Launch, arrays: Values, turns: Shape) -> None:
        def address(place: Place) -> int:
            return int(arrays[place.array].data.ptr) + (place.at(turns) if place.advance else place.offset)

        given = [0 if launch.flag is None else address(launch.flag), *map(address, launch.places)]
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

    def _decision(self, decision: Decision) -> Stage:
        taken, otherwise = self.of(decision.actions), self.of(decision.otherwise)

        def decide(arrays: Values, turns: Shape) -> None:
            while decision.test.of(arrays, turns):
                run(taken, arrays, turns)
                if not decision.repeats:
                    return
            run(otherwise, arrays, turns)

        return decide


def run(stages: Sequence[Stage], arrays: Values, turns: Shape = ()) -> None:
    for stage in stages:
        stage(arrays, turns)
