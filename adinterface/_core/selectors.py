"""Selectors: small values that name a backend and its options, and load it on first use."""

from __future__ import annotations

import functools
import importlib
import math
import numbers
import re
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from adinterface._core.backend import Backend
from adinterface._core.errors import BackendUnavailableError, StructureError, UnsupportedError

Mode: TypeAlias = Literal["forward", "reverse"] | None


@dataclass(frozen=True, kw_only=True)
class Selector:
    """The base of all selectors. A subclass is a frozen dataclass whose fields are its options.

    The facade reads the options `mode` and `device`, where a subclass has them.
    """

    name: ClassVar[str]
    """The name for `ad.backend` and the command line."""

    implementation: ClassVar[str]
    """`module:attribute` of the `Backend` subclass, imported on first use."""

    install: ClassVar[str] = ""
    """The command that installs what the backend needs."""

    def __post_init__(self) -> None:
        mode, device = getattr(self, "mode", None), getattr(self, "device", None)
        if mode not in (None, "forward", "reverse"):
            raise ValueError(f'mode must be "forward", "reverse" or None, not {mode!r}.')
        if device is not None and not (isinstance(device, str) and re.fullmatch(r"cpu|gpu(:\d+)?", device)):
            raise ValueError(f'device must be "cpu", "gpu", "gpu:N" or None, not {device!r}.')

    def load(self) -> type[Backend]:
        """Import the backend's class."""
        module, _, attribute = self.implementation.partition(":")
        loaded: type[Backend] = getattr(importlib.import_module(module), attribute)
        return loaded

    def why_unavailable(self) -> str | None:
        """Why the backend cannot run here and what to install, or `None` if it can."""
        try:
            resolve(self, "cpu")
        except Exception as error:
            return str(error)
        return None

    def is_available(self) -> bool:
        """Whether the backend can run here. Never raises.

        >>> ad.AutoNumPy().is_available()
        True
        """
        return self.why_unavailable() is None


@dataclass(frozen=True, kw_only=True)
class AutoNumPy(Selector):
    """The native reverse engine on the CPU. It is always available, and `prepare` compiles it to C.

    >>> ad.gradient(lambda x: x**2, ad.AutoNumPy(), 3.0)
    6.0
    """

    name = "numpy"
    implementation = "adinterface_native:NumPyBackend"


@dataclass(frozen=True, kw_only=True)
class AutoCuPy(Selector):
    """The native reverse engine on a GPU. With no `device`: where `x` lives, or else the current GPU.

    >>> ad.AutoCuPy(device="gpu:1").name
    'cupy'
    """

    name = "cupy"
    implementation = "adinterface_native.gpu:CuPyBackend"
    install = "pip install cupy-cuda13x (the cuda13 extra), or cupy-cuda12x for CUDA 12"

    device: str | None = None


@dataclass(frozen=True, kw_only=True)
class AutoJAX(Selector):
    """JAX. `prepare` uses `jax.jit`.

    >>> ad.gradient(lambda x: x**2, ad.AutoJAX(mode="forward"), 3.0)
    6.0
    """

    name = "jax"
    implementation = "adinterface_jax:JaxBackend"
    install = "pip install jax (the jax extra)"

    mode: Mode = None
    device: str | None = None


@dataclass(frozen=True, kw_only=True)
class AutoTorch(Selector):
    """PyTorch. With `compile=True`, `prepare` uses `torch.compile`.

    >>> ad.gradient(lambda x: x**2, ad.AutoTorch(), 3.0)
    6.0
    """

    name = "torch"
    implementation = "adinterface_torch:TorchBackend"
    install = "pip install torch (the torch extra)"

    mode: Mode = None
    device: str | None = None
    compile: bool = False

    def __post_init__(self) -> None:
        if self.compile not in (True, False):
            raise ValueError(f"compile must be True or False, not {self.compile!r}.")
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class AutoAutograd(Selector):
    """HIPS autograd.

    >>> ad.gradient(lambda x: x**2, ad.AutoAutograd(), 3.0)
    6.0
    """

    name = "autograd"
    implementation = "adinterface_autograd:AutogradBackend"
    install = "pip install autograd (the autograd extra)"

    mode: Mode = None


@dataclass(frozen=True, kw_only=True)
class AutoFiniteDiff(Selector):
    """Central differences with `h = step * max(1, |x|)`. The default step suits the dtype.

    >>> round(ad.gradient(math.exp, ad.AutoFiniteDiff(), 0.0), 8)
    1.0
    """

    name = "finitediff"
    implementation = "adinterface_finitediff:FiniteDiffBackend"

    step: float | None = None

    def __post_init__(self) -> None:
        step: object = self.step
        if step is not None and not (isinstance(step, numbers.Real) and 0 < float(step) < math.inf):
            raise ValueError(f"step must be a positive number or None, not {step!r}.")


@dataclass(frozen=True)
class SecondOrder(Selector):
    """`outer` differentiates the derivative that `inner` takes. First-order operators use `inner`.

    >>> backend = ad.SecondOrder(ad.AutoFiniteDiff(), ad.AutoNumPy())
    >>> round(ad.second_derivative(lambda x: x**3, backend, 2.0), 6)
    12.0
    """

    name = "second_order"

    outer: Selector
    inner: Selector

    def __post_init__(self) -> None:
        for part in self.outer, self.inner:
            if isinstance(part, Compressing):
                raise TypeError("AutoSparse goes outside: write ad.AutoSparse(ad.SecondOrder(outer, inner)).")
            if not isinstance(part, Selector) or isinstance(part, SecondOrder):
                raise TypeError(f"SecondOrder takes two selectors such as ad.AutoNumPy(), not {part!r}.")

    def why_unavailable(self) -> str | None:
        return self.outer.why_unavailable() or self.inner.why_unavailable()


class Compressing(Selector):
    """A selector that makes Jacobians and Hessians itself, and leaves the other operators to `backend`."""

    backend: Selector
    pattern: Any

    def load(self) -> type[Backend]:
        return orders(self)[1].load()

    def why_unavailable(self) -> str | None:
        return self.backend.why_unavailable()

    def _jacobian(self, invocation: Any) -> Any:
        raise NotImplementedError

    def _hessian(self, invocation: Any) -> Any:
        raise NotImplementedError


def orders(selector: Selector) -> tuple[Selector, Selector]:
    """The selectors that take a second derivative and a first one: `(outer, inner)`."""
    selector = selector.backend if isinstance(selector, Compressing) else selector
    return (selector.outer, selector.inner) if isinstance(selector, SecondOrder) else (selector, selector)


_BUILT_IN = AutoNumPy, AutoCuPy, AutoJAX, AutoTorch, AutoAutograd, AutoFiniteDiff


def _plug_ins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="adinterface.backends")}


def backend_names() -> list[str]:
    """The names that `ad.backend` knows, whether or not their backends can run here."""
    return list(dict.fromkeys([*(selector.name for selector in _BUILT_IN), *sorted(_plug_ins())]))


def backend(name: str, **options: Any) -> Selector:
    """The selector of a built-in or installed backend, by its name.

    >>> ad.backend("jax", mode="forward")
    AutoJAX(mode='forward', device=None)
    """
    factory: Any = next((selector for selector in _BUILT_IN if selector.name == name), None)
    if factory is None:
        point = _plug_ins().get(name)
        if point is None:
            raise BackendUnavailableError(
                f"No backend is called {name!r}.\nChoose one of {', '.join(backend_names())}, "
                "or install the package that provides it."
            )
        try:
            factory = point.load()
        except Exception as error:
            raise BackendUnavailableError(
                f"The backend {name!r} failed to load from {point.value}: {error}.\nReinstall its package."
            ) from error
    selector: Selector = factory(**options)
    return selector


def available_backends() -> list[Selector]:
    """A selector for each backend that can run here.

    >>> ad.available_backends()[0]
    AutoNumPy()
    """
    found = []
    for name in backend_names():
        try:
            selector = backend(name)
        except BackendUnavailableError:
            continue
        if selector.is_available():
            found.append(selector)
    return found


def resolve(selector: Selector, found: str) -> Backend:
    """The backend that serves a selector when `x` lives on the device `found`."""
    if isinstance(selector, (Compressing, SecondOrder)):
        selector = orders(selector)[1]
    loaded = _first_resolved(selector, found)
    if loaded.device in (found, "cpu", getattr(selector, "device", None)):
        return loaded
    # The current GPU was chosen, and it may be another by now.
    engine: Any = type(loaded)
    return _instance(engine, selector, loaded.choose_device(selector, found))


@functools.lru_cache(maxsize=256)
def _first_resolved(selector: Selector, found: str) -> Backend:
    try:
        engine: Any = selector.load()
    except (ImportError, OSError) as error:
        is_ours = getattr(error, "name", None) == "array_api_compat"
        install = "pip install array-api-compat" if is_ours else selector.install
        remedy = f"\nInstall it with: {install}" if install else ""
        raise BackendUnavailableError(f"{selector!r} cannot run: {error}.{remedy}") from error
    device = engine.choose_device(selector, found)
    loaded = _instance(engine, selector, device)
    mode = getattr(selector, "mode", None)
    methods = {"forward": ("jvp", "linearize"), "reverse": ("vjp",)}.get(mode or "", ())
    if methods and all(getattr(engine, method) is getattr(Backend, method) for method in methods):
        raise UnsupportedError(f"{selector!r} has no {mode} mode.\nLeave mode out.")
    return loaded


@functools.lru_cache(maxsize=256)
def _instance(engine: Any, selector: Selector, device: str) -> Backend:
    instance: Backend = engine(selector, device)
    return instance


def check_arguments(f: object, selector: object) -> None:
    """Refuse a call whose first two arguments are not a function and a selector."""
    if isinstance(selector, Selector):
        if callable(f):
            return
        problem = f"f must be a function, not {type(f).__name__}.\nPass f itself, not what it returns"
    elif isinstance(f, Selector):
        problem = "f and the backend are swapped.\nPut f first"
    elif isinstance(selector, type) and issubclass(selector, Selector):
        problem = f"The backend is the class {selector.__name__}.\nCall it, as in {selector.__name__}()"
    elif isinstance(selector, str):
        problem = f"The backend is the string {selector!r}.\nPass ad.backend({selector!r})"
    else:
        problem = (
            f"The second argument must be a backend, not {type(selector).__name__}.\n"
            "Pass a selector such as ad.AutoNumPy()"
        )
    raise StructureError(f"{problem}: the order is op(f, backend, x, *constants).")
