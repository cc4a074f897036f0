"""An operator with its arguments, and the steps that all first-order operators share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from adinterface._call import masking
from adinterface._call.call import Call
from adinterface._call.results import FORMS, ResultForm
from adinterface._core.backend import Values
from adinterface._core.selectors import Selector


class Invocation(NamedTuple):
    """`op(f, selector, *args, has_aux=has_aux, out=out)`. `args` are `x`, any tangent, and the constants."""

    op: Callable[..., Any]
    f: Callable[..., Any]
    selector: Selector
    args: Sequence[Any]
    has_aux: bool
    out: Any = None

    def run(self) -> Any:
        return self.op(self.f, self.selector, *self.args, has_aux=self.has_aux, out=self.out)

    @property
    def form(self) -> ResultForm:
        return FORMS[self.op]

    def new_call(self) -> Call:
        constants = self.args[1 + FORMS[self.op].tangents :]
        return Call(self.f, self.selector, self.args[0], constants, self.has_aux)

    def differentiate(self, compute: masking.Compute, arrange: Callable[[Call, Values], Any]) -> Any:
        """The result, from how the operator computes its derivatives and makes the user's objects of them."""
        form, call = FORMS[self.op], self.new_call()
        with call.context():
            call, derived = masking.derive(call, compute)
            result = arrange(call, derived.derivatives)
            if form.value:
                result = call.value(), result
            elif self.has_aux:
                result = result, call.aux()
            return form.fill(result, self.has_aux, self.out)
