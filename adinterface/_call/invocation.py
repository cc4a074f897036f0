"""An operator with its arguments: the form of its result, and the steps that most operators share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from adinterface._call import masking
from adinterface._call.call import Call
from adinterface._call.filling import fill
from adinterface._core.backend import Values
from adinterface._core.selectors import Selector

Kind: TypeAlias = Literal["pullback", "second order", "other"]
"""A "pullback" gives one cotangent of `x`, as a gradient does."""


class ResultForm(NamedTuple):
    """How an operator is called and what it returns.

    Attributes:
        tangents: How many arguments stand between `x` and the constants.
        value: Whether the result begins with the value.
        derivatives: How many derivatives follow.
    """

    kind: Kind
    tangents: int
    value: bool
    derivatives: int

    def fill(self, result: Any, has_aux: bool, out: Any) -> Any:
        """The result, with its highest derivative written into `out`."""
        if out is None:
            return result
        if not self.derivatives:
            return (fill(result[0], out), result[1]) if has_aux else fill(result, out)
        if has_aux and not self.value:
            return self.fill(result[0], False, out), result[1]
        if self.value or self.derivatives > 1:
            return (*result[:-1], fill(result[-1], out))
        return fill(result, out)


FORMS: dict[Callable[..., Any], ResultForm] = {}
"""The form of each operator."""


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
