"""Any backend's kernels under the masked VJP, in place of its own framework's differentiation."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from adinterface._call.wrapper_backend import WrapperBackend
from adinterface._core.backend import FlatFunction, Values, ValuesMap
from adinterface._core.context import setting
from adinterface._core.scope import current, isolated
from adinterface._ir.recorder import Recorder
from adinterface._ir.rules import on_values
from adinterface._transforms.masked_rules import Cotangent
from adinterface._transforms.masked_vjp import MaskedTape, masked_vjp

_SELECTS: ContextVar[bool] = ContextVar("adinterface_selects", default=False)


def selecting(linear: ValuesMap) -> ValuesMap:
    """A pullback or a pushforward whose seeds select rows or columns, so that their zeros are not used."""

    def run(seeds: Values) -> Values:
        with setting(_SELECTS, True):
            return linear(seeds)

    return run


class MaskedBackend(WrapperBackend):
    """It pulls back on a masked tape."""

    trace_type = MaskedTape
    cotangents = "transpose"

    def new_tape(self) -> MaskedTape:
        return MaskedTape(self)

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        scope = self._ambient
        if isinstance(self.base, Recorder):  # Every value in a recording must stay a node.
            body, args, count = self.base.stage(function, inputs)
            with isolated():
                arrays, pull = masked_vjp(body, scope.arrays(args), range(len(inputs)))
                results, rest = scope.values(arrays), [None] * (len(arrays) - count)
        else:
            tape, rest = self.new_tape(), []
            outputs, aux = function([*map(tape.watch, inputs)])
            results, count = [*map(tape.lower, [*outputs, *aux])], len(outputs)
            pull = tape.pullback(len(inputs), outputs)

        def pull_values(cotangents: Values) -> Values:
            selects = _SELECTS.get()

            def run(seeds: Values) -> Values:
                parts = pull([*(Cotangent(dy, dy != 0 if selects else None) for dy in seeds), *rest])
                return [None if part is None else part.value for part in parts]

            with setting(_SELECTS, False):
                return on_values(self, run, cotangents)

        return results[:count], results[count:], pull_values

    def offers(self, method: Any) -> bool:
        if method != "vmap":
            return bool(method == "vjp")
        # The base cannot batch what an enclosing tape follows.
        return self.base.offers("vmap") and (self._records or not is_inside_tape())


def is_inside_tape() -> bool:
    """Whether a masked VJP is running."""
    scope = current()
    return scope is not None and any(
        s.differentiates and isinstance(s.backend, MaskedBackend) for s in scope.chain()
    )
