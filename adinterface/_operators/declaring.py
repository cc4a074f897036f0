"""What every operator does before its own work: check its arguments, and join PyTorch's graph."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from adinterface._call.arguments import name_transform
from adinterface._call.attachment import ATTACHMENT
from adinterface._call.deferred import attached, with_tensors
from adinterface._call.invocation import FORMS, Invocation, Kind, ResultForm
from adinterface._core.errors import NotConcreteError
from adinterface._core.scope import current
from adinterface._core.selectors import check_arguments
from adinterface._libraries.torch import is_being_compiled, outside_the_graph

_F = TypeVar("_F", bound=Callable[..., Any])


def operator(
    kind: Kind = "other", *, tangents: int = 0, value: bool = False, derivatives: int = 1
) -> Callable[[_F], _F]:
    """Declare a function as an operator, which `prepare` then accepts."""

    def declare(function: _F) -> _F:
        signature = inspect.signature(function)
        accepted = signature.parameters.keys()

        @functools.wraps(function)
        def checked(*args: Any, **keywords: Any) -> Any:
            if is_being_compiled():
                return outside_the_graph(checked, *args, **keywords)
            # Given (f, x), Python would say that x is missing, when it is the backend.
            if len(args) == 2:
                check_arguments(*args)
            if keywords and (unknown := keywords.keys() - accepted):
                name = min(unknown)
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {name!r}.\n"
                    "Keywords do not reach f: pass it by position as a constant, or bind it with "
                    f"functools.partial(f, {name}=...)."
                )
            if current() is not None or ATTACHMENT.get() is not None:
                return function(*args, **keywords)
            try:
                return outermost(args, keywords)
            except NotConcreteError as error:
                name_transform(error, [*args[2:], *keywords.values()])
                raise

        def outermost(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if (x := with_tensors(args[2] if len(args) > 2 else keywords.get("x"))) is None:
                return function(*args, **keywords)
            if len(args) < 3 + tangents:
                bound = signature.bind(*args, **keywords)
                args, keywords = bound.args, bound.kwargs
            has_aux, out = keywords.get("has_aux", False), keywords.get("out")
            invocation = Invocation(checked, args[0], args[1], args[2:], has_aux, out)
            return attached(invocation, lambda: function(*args, **keywords), x=x)

        FORMS[checked] = ResultForm(kind, tangents, value, derivatives)
        return cast(_F, checked)

    return declare
