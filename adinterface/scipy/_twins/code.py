"""The names that no global can rebind: `float` and `type` where they are called, and imports in functions.

A global called `float` would also change `dtype=float` and `type(x) is float`. So the instructions that load
these names are pointed at other names, in a copy of the code that is otherwise the same. The other names
stay defined for good, since a closure that is made meanwhile may outlive the adaptation.
"""

from __future__ import annotations

import builtins
import dis
import sys
from collections.abc import Container, Sequence
from types import CodeType

from adinterface.scipy._twins.names import module_twin
from adinterface.scipy._twins.numbers import traced_float, traced_type

_ALIAS = "_adinterface_"
_BUILTINS = {"float": traced_float, "type": traced_type}
_CALL = "PRECALL" if "PRECALL" in dis.opmap else "CALL"
_PACKAGES = "numpy", "scipy", "math"
vars(builtins).update({_ALIAS + name: twin for name, twin in _BUILTINS.items()})


def _module_alias(module: str) -> str | None:
    """A name under which `import` finds the twin of a module."""
    if (twin := module_twin(module)) is None:
        return None
    if "." in module:
        _module_alias(module.partition(".")[0])
    sys.modules[_ALIAS + module] = twin
    return _ALIAS + module


def _has_one_argument(steps: Sequence[dis.Instruction]) -> bool:
    """Whether the call that these instructions start surely has one argument."""
    depth = 0
    for step in steps[1:]:
        if step.opname == _CALL and step.arg == depth:
            return depth == 1
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth < 0 or "JUMP" in step.opname or step.opname == "CALL_FUNCTION_EX":
            break
    return False


def _builtin_alias(steps: Sequence[dis.Instruction]) -> str | None:
    """The name of the twin of the builtin that these instructions start to call, if it has one."""
    name = steps[0].argval
    # The lowest bit of the argument says that the global is about to be called.
    if name not in _BUILTINS or not (steps[0].arg or 0) & 1:
        return None
    # Given three arguments, `type` reads its caller's frame.
    if name == "type" and not _has_one_argument(steps):
        return None
    return f"{_ALIAS}{name}"


def redirected(code: CodeType, own_names: Container[str]) -> CodeType:
    """`code` with those names changed, in the functions that it defines too; or `code`, if it has none."""
    constants = tuple(redirected(x, own_names) if type(x) is CodeType else x for x in code.co_consts)
    names, instructions = list(code.co_names), bytearray(code.co_code)
    if any(name in _BUILTINS or name.startswith(_PACKAGES) for name in names):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname == "LOAD_GLOBAL" and step.argval not in own_names:
                name = _builtin_alias(steps[position:])
            elif step.opname == "IMPORT_NAME" and steps[position - 2].argval == 0:  # Not a relative import.
                name = _module_alias(step.argval)
            else:
                continue
            place = names.index(name) if name in names else len(names)
            argument = 2 * place + 1 if step.opname == "LOAD_GLOBAL" else place
            if name and argument < 256:
                names[place : place + 1] = [name]
                instructions[step.offset + 1] = argument
    is_same = all(new is old for new, old in zip(constants, code.co_consts, strict=True))
    if is_same and instructions == code.co_code:
        return code
    return code.replace(co_code=bytes(instructions), co_names=tuple(names), co_consts=constants)
