"""Which of SciPy's functions have a traced form, and how a call reaches it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any, TypeVar

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._compat.scipy import public_keywords
from adinterface._core.errors import TraceError
from adinterface._core.members import registering
from adinterface._frontend.array.dispatch import Binding, no_rule, on_host, unsupported
from adinterface._frontend.array.dispatch import NoRule as NoRule
from adinterface._frontend.array.operands import HoldsTraced, is_traced_sparse
from adinterface._frontend.array.operands import is_traced as is_traced
from adinterface.numpy._classes import standing_for_class
from adinterface.numpy._forwarding import portable_scope

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""Traced forms, by a name such as `linalg.expm`. A module's entries appear when it is imported."""

_ALWAYS: set[str] = set()

REPLACEMENTS: dict[str, Any] = {}
"""Classes and other objects that stand in for SciPy's, by the same kind of name."""


class _NoAttributeError(TraceError, AttributeError):
    """Only an instance of SciPy's class could tell whether it has the attribute."""


class Composite(HoldsTraced):
    """The base of an object, such as a spline, that holds traced arrays.

    It stands for an instance of SciPy's class `original`, whose other members it refuses by name.
    """

    original: type

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if hasattr(self.original, name):
            module = self.original.__module__.partition("._")[0]
            raise no_rule(f"{module}.{self.original.__name__}.{name}")
        raise _NoAttributeError(
            f"A traced {self.original.__name__} has no attribute {name!r} (at {user_line()}).\n"
            "If SciPy's has, read it from one that is made of ad.stop_gradient(x)."
        )


def implements(*names: str, always: bool = False) -> Callable[[_F], _F]:
    """Declare a function as the traced form of some of SciPy's, named like `linalg.expm`.

    It has SciPy's parameter names, and leaves out those that it does not support. A parameter with no default
    gets SciPy's. It is called if an argument holds a traced array. With `always` it is called whenever
    portable code runs, since a callable may close over one. It returns `NotImplemented` to leave the call to
    SciPy.
    """
    if always:
        _ALWAYS.update(names)
    return registering(RULES, *names)


def replaces(name: str) -> Callable[[_T], _T]:
    """Declare an object, usually a subclass of SciPy's class, as what that name gives."""
    return registering(REPLACEMENTS, name)


@functools.cache
def _bound(original: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """A rule, as a function that takes the arguments of SciPy's and has its defaults."""
    theirs, binding = signature(original), Binding(original, rule, None)
    kinds = [x.kind for x in theirs.parameters.values()]
    lacking = [x.name for x in signature(rule).parameters.values() if x.default is x.empty]
    optional = [x for x in theirs.parameters.values() if x.default is not x.empty]
    defaults = {x.name: x.default for x in optional if x.name in lacking}

    def bound(args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        theirs.bind(*args, **keywords)
        # A rule may leave out a parameter in the middle, so it gets by name whatever it can.
        count = len(args) if Parameter.VAR_POSITIONAL in kinds else kinds.count(Parameter.POSITIONAL_ONLY)
        return rule(*args[:count], **defaults | binding.keywords(args, count, keywords))

    return bound


def call(
    name: str,
    original: Callable[..., Any],
    rule: Callable[..., Any] | None,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """Serve a call by its rule. Failing that SciPy serves it, provided that no derivative is at stake."""
    name = f"scipy.{name}"
    error = functools.partial(no_rule, name)
    if rule is not None:
        try:
            if (result := _bound(original, rule)(args, public_keywords(keywords))) is not NotImplemented:
                return result
        except NoRule as problem:
            error = functools.partial(unsupported, name, str(problem))
    if any(
        issubclass(type(value), Composite) or is_traced_sparse(value) for value in (*args, *keywords.values())
    ):
        raise error()
    return on_host(original, args, keywords, name, error)


def override(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is `original` unless a traced array is involved."""
    rule, always = RULES.get(name), name in _ALWAYS
    # With SCIPY_ARRAY_API set, a wrapper hides each ufunc, and refuses a NumPy array beside a traced one.
    bare = getattr(original, "__wrapped__", None)

    @functools.wraps(original)
    def function(*args: Any, **keywords: Any) -> Any:
        if is_traced(args) or is_traced(keywords) or (always and portable_scope() is not None):
            if isinstance(bare, np.ufunc):
                return bare(*args, **keywords)
            return call(name, original, rule, args, keywords)
        return original(*args, **keywords)

    # By these, pickle finds it.
    function.__module__, _, function.__qualname__ = f"adinterface.scipy.{name}".rpartition(".")
    return function


def object_override(name: str, original: object, methods: Iterable[str], **members: Any) -> Any:
    """A copy of an object with no state to speak of, in a subclass with `override` for these methods."""
    base = type(original)

    def overridden(key: str) -> Callable[..., Any]:
        plain, full_name = getattr(base, key), f"{name}.{key}"

        @functools.wraps(plain)
        def method(self: object, *args: Any, **keywords: Any) -> Any:
            if not is_traced(args) and not is_traced(keywords):
                return plain(self, *args, **keywords)
            return call(full_name, plain.__get__(original), RULES.get(full_name), args, keywords)

        return method

    members.update({key: overridden(key) for key in methods if hasattr(base, key)})
    members.update(
        __module__=f"adinterface.scipy.{name}".rpartition(".")[0], __doc__=base.__doc__, _stands_for=original
    )
    copy: Any = object.__new__(type(base.__name__, (base,), members))
    vars(copy).update(vars(original))
    return copy


def stand_in(name: str) -> Callable[[type[_T]], type[_T]]:
    """Declare a subclass of SciPy's class as what that name gives. SciPy's own instances count as its."""
    module = f"adinterface.scipy.{name}".rpartition(".")[0]
    return lambda cls: replaces(name)(standing_for_class(cls, cls.__bases__[-1], module))
