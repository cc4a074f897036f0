"""`adapt`: rebinding the names in a package's modules, and undoing that."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from types import FunctionType, ModuleType
from typing import Any, cast

from adinterface._compat.bytecode import cells_of, closed_over
from adinterface._compat.collector import all_objects
from adinterface._compat.numpy import is_core
from adinterface._compat.scipy import is_helper
from adinterface._core.scope import isolated
from adinterface._frontend.array.conversions import ADAPTED
from adinterface.scipy._overrides.names import code_with_overrides, held_override, new_class, override_of

# The product itself runs on these.
_FOUNDATIONS = "adinterface", "autograd", "builtins", "cupy", "jax", "torch"
_LOCK = threading.RLock()


def _within(name: str, package: str) -> bool:
    return name == package or name.startswith(f"{package}.")


class _Changes:
    """What was changed in one module. Undoing leaves alone whatever has been changed again since."""

    def __init__(self, module: ModuleType) -> None:
        self.namespace = vars(module)
        self.undoing = ExitStack()
        is_numpys = _within(module.__name__, "numpy")
        # The overrides of NumPy's functions call them by these very names.
        self.rebind(self.namespace, lambda x: x if is_numpys and callable(x) else override_of(x))

    def _set(self, holder: object, name: str, value: Any) -> None:
        """Change an item of a dict, or an attribute of anything else."""
        is_dict = issubclass(type(holder), dict)
        get: Callable[..., Any] = dict.get if is_dict else getattr
        put: Callable[..., None] = dict.__setitem__ if is_dict else setattr
        original = get(holder, name)
        put(holder, name, value)
        self.undoing.callback(lambda: put(holder, name, original) if get(holder, name) is value else None)

    def rebind(self, namespace: dict[str, Any], replaced: Callable[[Any], Any]) -> None:
        for name, value in list(namespace.items()):
            if (override := replaced(value)) is not value:
                self._set(namespace, name, override)
            # An interpolator or a frozen distribution that was made earlier must take traced points.
            elif (found := new_class(value)) is not None:
                self._set(found[0], "__class__", found[1])

    def include(self, function: FunctionType) -> None:
        if (code := code_with_overrides(function)) is not function.__code__:
            self._set(function, "__code__", code)
        defaults = function.__defaults__ or ()
        if any(held_override(value) is not value for value in defaults):
            self._set(function, "__defaults__", tuple(map(held_override, defaults)))
        for name, value in closed_over(function).items():
            if (override := held_override(value)) is not value:
                self._set(cells_of(function)[name], "cell_contents", override)


_CHANGES: dict[str, _Changes] = {}


def _is_wanted(name: str) -> bool:
    packages = [package for packages in [*ADAPTED.values()] for package in packages]
    # SciPy's modules do not convert their own arguments: its private helpers do.
    if is_helper(name):
        return any(_within(package, "scipy") for package in packages)
    return any(_within(name, package) for package in packages)


def _modules_in(item: object) -> list[ModuleType]:
    """The module that an entry of `sys.modules` is, or those that it holds and stands in for.

    A package may put such an object there to deprecate names or to import lazily. Its code still reads the
    globals of the real module.
    """
    if type(item) is ModuleType:
        return [item] if hasattr(item, "__name__") else []
    try:
        attributes = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return []
    if issubclass(type(item), ModuleType) and attributes.get("__spec__") is not None:
        return [cast(ModuleType, item)] if _is_wanted(attributes["__name__"]) else []
    held = [value for value in attributes.values() if type(value) is ModuleType]
    return [module for module in held if sys.modules.get(module.__name__) is item]


def _change(modules: Iterable[ModuleType]) -> None:
    with _LOCK:
        new = {module.__name__: module for module in modules if module.__name__ not in _CHANGES}
        changes = {name: _Changes(module) for name, module in new.items()}
        _CHANGES.update(changes)
        owners = {id(change.namespace): change for change in changes.values()}
        classes = {
            id(value): change
            for name, change in changes.items()
            for value in change.namespace.values()
            if issubclass(type(value), type) and value.__module__ == name and value.__dictoffset__
        }
        # Methods, properties and decorated functions are all found by the globals that they hold.
        for item in all_objects() if owners else ():
            if type(item) is FunctionType and id(item.__globals__) in owners:
                owners[id(item.__globals__)].include(item)
            elif id(type(item)) in classes:
                # An object that was made earlier may have kept a distribution, as a link function does.
                classes[id(type(item))].rebind(object.__getattribute__(item, "__dict__"), held_override)


class _Later(importlib.abc.MetaPathFinder):
    """Adapts the modules of a package that are imported while it is adapted."""

    def __init__(self) -> None:
        self._depth = 0
        self._loaded: list[ModuleType] = []

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not _is_wanted(fullname):
            return None
        specs = (finder.find_spec(fullname, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            loader: Any = spec.loader
            loader.exec_module = self._then_changing(loader.exec_module)
        return spec

    def _then_changing(self, execute: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        def exec_module(module: ModuleType) -> None:
            self._depth += 1
            try:
                # It may be imported inside `f`, and what it makes then must outlive `f`.
                with isolated():
                    execute(module)
                self._loaded.append(module)
            finally:
                self._depth -= 1
                # Only once the outermost is done, so that none copies an override from another.
                if not self._depth:
                    loaded, self._loaded = self._loaded, []
                    _change(module for module in loaded if _is_wanted(module.__name__))

        return exec_module


_LATER = _Later()


class _Adaptation(AbstractContextManager[None]):
    def __init__(self, modules: Sequence[ModuleType]) -> None:
        with _LOCK:
            if not ADAPTED:
                sys.meta_path.insert(0, _LATER)
            ADAPTED[self] = [module.__name__ for module in modules]
            loaded = [module for item in [*modules, *sys.modules.values()] for module in _modules_in(item)]
            _change(module for module in loaded if _is_wanted(module.__name__))

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        with _LOCK:
            if ADAPTED.pop(self, None) is None:
                return
            for name in [name for name in _CHANGES if not _is_wanted(name)]:
                _CHANGES.pop(name).undoing.close()
            if not ADAPTED:
                sys.meta_path.remove(_LATER)


def adapt(*modules: ModuleType) -> AbstractContextManager[None]:
    """Make the code in some modules and packages differentiable, without editing it.

    Their names for NumPy, SciPy and `math`, or for functions of those, are rebound to overrides that also
    take traced arrays, and their calls of `float` keep a derivative. Outside `f` their results are unchanged.

    It takes effect at once, and also on the parts of a package that are imported later. To undo it, use the
    result in a `with` statement.

    >>> import statistics
    >>> with ad.adapt(statistics):
    ...     ad.gradient(statistics.geometric_mean, ad.AutoNumPy(), np.array([1.0, 4.0]))
    array([1.  , 0.25])
    """
    for module in modules:
        if not isinstance(module, ModuleType) and not _modules_in(module):
            home = getattr(module, "__module__", None) or "its module"
            raise TypeError(
                f"adapt takes modules and packages, not {module!r}. Import {home}, and pass that."
            )
        name = module.__name__
        if is_core(name) or any(_within(name, package) for package in _FOUNDATIONS):
            raise ValueError(
                f"{name} cannot be adapted, since differentiation itself runs on it. Adapt the package that "
                "calls it, or in your own code write `import adinterface.numpy as np`."
            )
    return _Adaptation(modules)
