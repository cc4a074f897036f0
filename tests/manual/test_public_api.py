"""The public names and signatures are pinned. After a deliberate change, run this file to pin it."""

import dataclasses
import importlib
import inspect
import types
from pathlib import Path

import numpy as np

import adinterface as ad
import adinterface.numpy

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "adinterface",
    *(f"adinterface.{name}" for name in ("tree", "ops", "training", "extend")),
    "adinterface_testsuite",
    "adinterface_testsuite.layers",
]


class Named(str):
    __repr__ = str.__str__


def plain(parameter):
    """With no annotation, and a default that prints the same in every process."""
    default = parameter.default
    if type(default) is object:  # A sentinel: the argument is required, with an error of our own.
        default = parameter.empty
    elif default is not parameter.empty and hasattr(default, "__name__"):
        default = Named(default.__name__)
    return parameter.replace(annotation=parameter.empty, default=default)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(p) for p in parameters if not p.name.startswith("_")]))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("adinterface")


def class_lines(path, cls, public):
    bases = [base for base in cls.__mro__[1:] if base in public or issubclass(base, BaseException)]
    yield f"class {path}" + (f": {bases[0].__name__}" if bases else "")
    if not issubclass(cls, BaseException):
        yield path + signature(cls)
    own = [base for base in cls.__mro__ if is_ours(base) and (base is cls or base not in bases)]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    fields = getattr(cls, "__dataclass_fields__", {})
    # These are only arguments.
    names -= {name for name, field in fields.items() if "InitVar" in str(field.type) or name == "rng"}
    for name in sorted(name for name in names if not name.startswith("_") or name == "__call__"):
        member = getattr(cls, name, None)
        yield f"{path}.{name}" + (signature(member) if callable(member) and inspect.isroutine(member) else "")


def lines():
    modules = [importlib.import_module(name) for name in MODULES]
    values = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in sorted(m.__all__)}
    classes = [
        value
        for value in values.values()
        if type(value) is not types.GenericAlias and inspect.isclass(value) and is_ours(value)
    ]
    for path, value in values.items():
        if any(value is cls for cls in classes):
            yield from class_lines(path, value, classes)
        else:
            yield path + (signature(value) if inspect.isroutine(value) else "")
    for name in sorted(adinterface.extend.PRIMITIVES):
        yield f"primitive {name}"
    prepared = ad.prepare(ad.gradient, np.sin, ad.AutoFiniteDiff(), 1.0)
    yield "prepared" + signature(prepared)
    yield from (f"prepared.info.{field.name}" for field in dataclasses.fields(prepared.info))


def test_the_public_api_is_as_pinned():
    assert list(lines()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_the_drop_in_module_has_every_name_of_numpy():
    """These are not pinned, since they follow the installed NumPy."""
    assert set(np.__all__) <= set(adinterface.numpy.__all__)


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n", encoding="utf-8")
