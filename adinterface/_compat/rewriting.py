"""Rewriting bytecode, for the names that no global can rebind: called builtins, and imports in functions.

A global called `float` would also change `dtype=float` and `type(x) is float`. So the instructions that load
such a name give way to one that loads its replacement as a constant. The rest of the code stays where it is,
and nothing outside the new code object changes.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any, TypeAlias

from adinterface._compat.bytecode import instructions_of

_CALL = "PRECALL" if "PRECALL" in dis.opmap else "CALL"
# Beside a function that is about to be called lies a NULL: below it until Python 3.12, and then above it.
_NULL_IS_FIRST = instructions_of(compile("f()", "", "eval"))[1].opname == "PUSH_NULL"

_Builtins: TypeAlias = Mapping[str, Callable[..., Any]]
_Importer: TypeAlias = Callable[[str], ModuleType | None]


def _encoded(opname: str, argument: int = 0) -> bytes:
    prefix = _encoded("EXTENDED_ARG", argument >> 8) if argument > 255 else b""
    return prefix + bytes([dis.opmap[opname], argument & 255])


def _has_other_arguments(steps: Sequence[dis.Instruction]) -> bool:
    """Whether the call that these instructions start may have any number of arguments but one."""
    depth = 0
    for step in steps[1:]:
        if step.opname == _CALL and step.arg == depth:
            return depth != 1
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth < 0 or "JUMP" in step.opname or step.opname == "CALL_FUNCTION_EX":
            break
    return True


def _loads(
    steps: Sequence[dis.Instruction], builtins: _Builtins, importer: _Importer
) -> Iterator[tuple[int, int, Any]]:
    """The first and the last of each run of instructions to replace, and what to load instead."""
    for position, step in enumerate(steps):
        name = step.argval
        # The lowest bit of the argument says that the global is about to be called.
        if step.opname == "LOAD_GLOBAL" and name in builtins and (step.arg or 0) & 1:
            # Given three arguments, `type` reads its caller's frame.
            if name != "type" or not _has_other_arguments(steps[position:]):
                yield position, position, builtins[name]
        elif step.opname == "IMPORT_NAME" and steps[position - 2].argval == 0:  # Not a relative import.
            # Only `from a.b import c` gets the inner module.
            is_from = type(steps[position - 1].argval) is tuple
            if (module := importer(name)) is not None:
                yield position - 2, position, module if is_from else importer(name.split(".")[0])


def _start(code: bytes, step: dis.Instruction) -> int:
    """The offset of an instruction with its prefixes."""
    offset = step.offset
    while offset and code[offset - 2] == dis.EXTENDED_ARG:
        offset -= 2
    return offset


def rewritten(code: CodeType, builtins: _Builtins, importer: _Importer) -> CodeType:
    """Code that calls these `builtins` and imports `importer(name)`, unless that is `None`.

    The functions that it defines do so too. Code that needs no change is returned itself.
    """
    constants = [rewritten(x, builtins, importer) if type(x) is CodeType else x for x in code.co_consts]
    is_same = all(new is old for new, old in zip(constants, code.co_consts, strict=True))
    old, new = code.co_code, bytearray(code.co_code)
    if not builtins.keys().isdisjoint(code.co_names) or dis.opmap["IMPORT_NAME"] in old[::2]:
        steps = instructions_of(code)
        for first, last, value in _loads(steps, builtins, importer):
            load = _encoded("LOAD_CONST", len(constants))
            if first == last:
                load = _encoded("PUSH_NULL") + load if _NULL_IS_FIRST else load + _encoded("PUSH_NULL")
            start, stop = _start(old, steps[first]), _start(old, steps[last + 1])
            new[start:stop] = load + _encoded("NOP") * ((stop - start - len(load)) // 2)
            constants.append(value)
    return code if is_same and new == old else code.replace(co_code=bytes(new), co_consts=tuple(constants))
