"""The text that is the same in C and in CUDA: an element's computation, and loops and branches of steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface.extend import Node, Shape
from adinterface_native.compile.loops import Access, Branch, For, Loop, Statement, Step

TYPES = {
    np.dtype(name): text
    for name, text in {
        "bool": "unsigned char",
        "int8": "signed char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "uint8": "unsigned char",
        "uint16": "unsigned short",
        "uint32": "unsigned int",
        "uint64": "unsigned long long",
        "float32": "float",
        "float64": "double",
    }.items()
}
"""The dtypes that generated code can hold."""

UNARY_FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc"),
)
BINARY_FUNCTIONS = "pow", "atan2", "hypot"

# In a template, {f} is the suffix for float32, {T} the result's type and {U} a wide enough unsigned type.
_ANY = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "where": "{0} ? {1} : {2}",
}
_DECAY = "exp{f}(-2 * fabs{f}({0}))"
_FLOAT = {
    **_ANY,
    **{name: name + "{f}({0})" for name in (*UNARY_FUNCTIONS, "sqrt", "floor", "ceil", "trunc")},
    **{name: name + "{f}({0}, {1})" for name in BINARY_FUNCTIONS},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "abs": "fabs{f}({0})",
    "round": "rint{f}({0})",
    "sign": "{0} > 0 ? 1.0{f} : {0} < 0 ? -1.0{f} : {0} == 0 ? 0.0{f} : {0}",
    "signbit": "copysign{f}(1.0{f}, {0}) < 0",
    "maximum": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "minimum": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "sigmoid": "1.0{f} / (1.0{f} + exp{f}(-{0}))",
    "sech_squared": f"4 * {_DECAY} / ((1 + {_DECAY}) * (1 + {_DECAY}))",
    "logaddexp": "({0} > {1} ? {0} : {1}) + log1p{f}(exp{f}({0} == {1} ? 0.0{f} : -fabs{f}({0} - {1})))",
}
# Unsigned arithmetic wraps, as NumPy's does; signed overflow would be undefined.
_UNSIGNED = {
    **_ANY,
    "add": "({T})(({U}){0} + ({U}){1})",
    "subtract": "({T})(({U}){0} - ({U}){1})",
    "multiply": "({T})(({U}){0} * ({U}){1})",
    "square": "({T})(({U}){0} * ({U}){0})",
    "negative": "({T})(0 - ({U}){0})",
    "abs": "{0}",
    "sign": "{0} > 0",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "floor_divide": "{1} == 0 ? 0 : {0} / {1}",
    "remainder": "{1} == 0 ? 0 : {0} % {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_invert": "~{0}",
    "bitwise_left_shift": "({U}){1} < {bits} ? ({T})(({U}){0} << {1}) : 0",
    "bitwise_right_shift": "({U}){1} < {bits} ? {0} >> {1} : 0",
}
_INEXACT_QUOTIENT = "({0} % {1} != 0 && ({0} < 0) != ({1} < 0))"
_SIGNED = {
    **_UNSIGNED,
    "abs": "{0} < 0 ? ({T})(0 - ({U}){0}) : {0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "floor_divide": "{1} == 0 ? 0 : {1} == -1 ? ({T})(0 - ({U}){0}) : {0} / {1} - " + _INEXACT_QUOTIENT,
    "remainder": "{1} == 0 || {1} == -1 ? 0 : {0} % {1} + (" + _INEXACT_QUOTIENT + " ? {1} : 0)",
    "bitwise_right_shift": "({U}){1} < {bits} ? {0} >> {1} : -({0} < 0)",
}
_BOOLEAN = {
    **_ANY,
    **{name: _UNSIGNED[name] for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum")},
    "bitwise_invert": "!{0}",
}
_TEMPLATES = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOLEAN}

COSTLY = frozenset(
    {*UNARY_FUNCTIONS, *BINARY_FUNCTIONS, "sigmoid", "sech_squared", "logaddexp", "floor_divide", "remainder"}
)
"""Never computed twice on the CPU: they are slow, and a vector and a scalar version may round differently."""

DIVISIONS = frozenset({"divide", "sqrt"})
"""Several times slower than a product."""

COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}


def is_scalar_operation(node: Node) -> bool:
    """Whether a node is an elementwise operation that can be generated."""
    if node.primitive is None or not node.primitive.elementwise:
        return False
    has_types = all(x.dtype in TYPES for x in (node, *node.args))
    return has_types and (node.name == "astype" or node.name in _TEMPLATES[node.args[-1].dtype.kind])


def literal(number: Any, dtype: np.dtype[Any]) -> str:
    """A finite number, exactly. A float32 one must not turn its expression into a float64 one."""
    if dtype.kind == "f":
        return f"({float(number).hex()}{'f' * (dtype.itemsize == 4)})"
    return f"(({TYPES[dtype]}){int(number) % 2**64}ULL)"


def operation(name: str, dtype: np.dtype[Any], operand: np.dtype[Any], args: Sequence[str]) -> str:
    """An operation with a result of `dtype`, whose last argument has the dtype `operand`."""
    if name == "astype":
        if dtype.kind == "b":
            return f"{args[0]} != 0"
        if operand.kind == "b":  # gcc does not vectorise the cast of a comparison.
            return f"{args[0]} ? ({TYPES[dtype]})1 : ({TYPES[dtype]})0"
        # NumPy goes through a signed integer, where C leaves a negative float undefined.
        via = "(long long)" if operand.kind == "f" and dtype.kind != "f" and dtype.itemsize < 8 else ""
        return f"({TYPES[dtype]}){via}{args[0]}"
    return _TEMPLATES[operand.kind][name].format(
        *args,
        f="f" * (operand.itemsize == 4),
        T=TYPES[dtype],
        U="unsigned long long" if operand.itemsize == 8 else "unsigned int",
        bits=8 * operand.itemsize,
    )


class Iteration:
    """The text of one iteration of a loop, at the variables `i0`, `i1` and so on.

    Attributes:
        states: The variable that holds each state. `lane` follows its name.
        declarations: Those of `v0`, `v1` and so on, one for each statement.
        body: They, and then the writes other than totals. A scatter adds by `adding.format(target, value)`.
        totals: Each result that is combined, with the variable that holds its term.
    """

    def __init__(self, loop: Loop, lane: str, adding: str) -> None:
        self.loop, self._pointers, scatter = loop, loop.pointers, loop.scatter
        self.states = {state: f"state{n}{lane}" for n, state in enumerate(loop.states)}
        self.declarations = [
            f"const {TYPES[s.dtype]} v{n} = {self._text(s)};" for n, s in enumerate(loop.body)
        ]
        self.totals = {access: f"v{value}" for access, value in loop.results if access in loop.totals}
        store = adding if scatter and scatter.mode == "add" else "{0} = {1};"
        shift = f" + v{scatter.statement} * {scatter.stride}" if scatter else ""
        self.body = self.declarations + [
            store.format(self.states.get(access) or self.element(access, shift), f"v{value}")
            for access, value in loop.results
            if access not in self.totals
        ]

    def element(self, access: Access, extra: str = "") -> str:
        """The element that an access reaches, or one that is `extra` further on."""
        terms = [f"i{axis} * {stride}" for axis, stride in enumerate(access.strides) if stride]
        return f"{self._pointers[access]}[{' + '.join(terms) or 0}{extra}]"

    def _text(self, statement: Statement) -> str:
        name, dtype, operands, detail = statement
        args = [f"v{operand}" for operand in operands]
        if name == "literal":
            return literal(np.frombuffer(detail, dtype)[0], dtype)
        if not statement.is_load:
            return operation(name, dtype, self.loop.body[operands[-1]].dtype, args)
        read, guard = self.loop.reads[detail[0]], args.pop(0) if name == "load_if" else None
        text = self.states.get(read) or self.element(read, f" + {args[0]} * {detail[1]}" if args else "")
        text += " != 0" * (dtype.kind == "b")  # An array of booleans may hold any bytes.
        return text if guard is None else f"{guard} ? {text} : 0"


def advanced(advance: Shape, number: Callable[[int], str] = str, first: int = 0) -> str:
    """What to add to an address for the iterations of the `For` steps, from the level `first` inwards."""
    terms = [f"step{level} * {number(step)}" for level, step in enumerate(advance) if step and level >= first]
    return f" + ({' + '.join(terms)})" if terms else ""


def flow_text(
    step: Step,
    block: Callable[[list[Step]], Iterable[str]],
    test: Callable[[Access], str],
    number: Callable[[int], str] = str,
) -> Iterator[str]:
    """The lines of a `For` or a `Branch`, given those of a block and the texts of a boolean and a count."""
    if isinstance(step, For):
        name = f"step{step.level}"
        head = f"for (long long {name} = 0; {name} < {number(step.count)}; {name}++)"
    else:
        assert isinstance(step, Branch)
        head = f"{'while' if step.repeats else 'if'} ({test(step.reads[0])})"
    for opening, steps in zip((head, "else"), step.blocks, strict=False):
        yield from (f"{opening} {{", *block(steps), "}")
