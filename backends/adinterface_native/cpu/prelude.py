"""The mathematical functions that generated C may call, and their vector forms in glibc."""

from __future__ import annotations

import ctypes
import functools
import itertools
import platform
import re
from importlib.resources import files

from adinterface_native.compile.scalars import BINARY_FUNCTIONS, UNARY_FUNCTIONS

# prelude.h has its own exp and tanh.
_ARGUMENTS = {name: 1 for name in UNARY_FUNCTIONS if name not in ("exp", "tanh")} | dict.fromkeys(
    BINARY_FUNCTIONS, 2
)
_BUILT_IN = "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign"
_TYPES = {"double": ("", 2), "float": ("f", 4)}
"""The suffix of each type's functions, and how many of its numbers fill 128 bits."""
_WIDTHS = ("b", 1, "+sse2"), ("d", 2, "+avx2"), ("e", 4, "+avx512dq")
"""The letter in the names of each kind of vector form, its multiple of 128 bits, and what it needs."""


@functools.cache
def _vectorised() -> frozenset[str]:
    """The functions that have a vector form.

    Their library is loaded for all to see and never linked, since the compiler's own C library may lack it.
    """
    try:
        library = ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL) if platform.machine() == "x86_64" else None
    except OSError:
        return frozenset()
    return frozenset(
        name for name, count in _ARGUMENTS.items() if hasattr(library, f"_ZGVdN4{'v' * count}_{name}")
    )


@functools.cache
def prelude() -> str:
    lines = [f"#define {name}{suffix} __builtin_{name}{suffix}" for name in _BUILT_IN for suffix in ("", "f")]
    for name, count in sorted(_ARGUMENTS.items()):
        attributes = "const, nothrow" + ', simd("notinbranch")' * (name in _vectorised())
        for kind, (suffix, _) in _TYPES.items():
            lines.append(f"__attribute__(({attributes})) {kind} {name}{suffix}({', '.join([kind] * count)});")
    return "\n".join([*lines, files(__package__).joinpath("prelude.h").read_text()])


def libraries() -> list[str]:
    """The options that generated code is built with.

    gcc would merge the sine and the cosine of one argument into a call of which there is no vector form, and
    clang would turn the calls that it knows into intrinsics, which `with_vector_forms` cannot reach.
    """
    return [*(f"-fno-builtin-{name}{suffix}" for name in _ARGUMENTS for suffix in ("", "f")), "-lm"]


def with_vector_forms(code: str) -> str:
    """LLVM's code, with each call told of its vector form. clang ignores the attribute that says so in C."""
    # The vectoriser chooses a width first, and calls the scalar form if there is none of that width.
    widths = {isa: width for isa, width, feature in _WIDTHS if feature in code}
    # It also refuses a call that is marked so. The mark on the calling function is enough to keep the call.
    code = code.replace(" nobuiltin ", " ")
    declared: list[tuple[str, str, str]] = []
    for name, (kind, (suffix, lanes)) in itertools.product(sorted(_vectorised()), _TYPES.items()):
        count, forms, variants = _ARGUMENTS[name], [], []
        for isa, width in widths.items():
            vector, mangled = f"<{width * lanes} x {kind}>", f"N{width * lanes}{'v' * count}_{name}{suffix}"
            forms.append((vector, f"@_ZGV{isa}{mangled}", f"({', '.join([vector] * count)})"))
            variants.append(f"_ZGV_LLVM_{mangled}(_ZGV{isa}{mangled})")
        told = rf'\1 "vector-function-abi-variant"="{",".join(variants)}"'
        code, calls = re.subn(rf"(call [\w ]*{kind} @{name}{suffix}\([^()]*\))", told, code)
        declared += forms if calls else []
    if not declared:  # LLVM refuses an empty list of them.
        return code
    # A declaration that nothing uses would be dropped before the vectoriser looks for it.
    has_pointer_types = not re.search(r"\bptr\b", code)
    pointer, use = ("i8*", "i8* bitcast ({0} {2}* {1} to i8*)") if has_pointer_types else ("ptr", "ptr {1}")
    used = ", ".join(use.format(*form) for form in declared)
    lines = [f"declare {result} {name}{parameters} nounwind" for result, name, parameters in declared]
    lines.append(f"@llvm.compiler.used = appending global [{len(declared)} x {pointer}] [{used}]")
    return "\n".join([code, *lines, ', section "llvm.metadata"'])


def calls_vector_functions(source: str) -> bool:
    """Whether some kernel in C source calls a function that has a vector form."""
    return not _vectorised().isdisjoint(re.findall(r"\b(\w+?)f?\((?!double|float)", source))
