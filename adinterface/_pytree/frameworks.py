"""Containers that frameworks define: JAX's registered types, and Equinox, NNX and PyTorch modules."""

from __future__ import annotations

import collections
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from adinterface._compat.torch import RECURRENT_CACHE, own_buffers, own_parameters
from adinterface._core.errors import StructureError
from adinterface._core.scope import current
from adinterface._libraries import TORCH
from adinterface._pytree.copying import ModuleCopier
from adinterface._pytree.keys import is_of, value_key
from adinterface._pytree.nodes import ARRAYS_ONLY, FREE, FROZEN, Children, NodeType, key_label


def _is_nnx(cls: type) -> bool:
    """Modules, random streams and metrics have one base, which older releases of Flax call `Object`."""
    return is_of(cls, "flax.nnx", "Pytree" if hasattr(sys.modules.get("flax.nnx"), "Pytree") else "Object")


def framework_node(cls: type) -> NodeType | None:
    """The node for a type that an imported framework defines or has registered."""
    if is_of(cls, "torch.nn", "Module"):
        return _TORCH_MODULE
    if _is_nnx(cls):
        return _NNX_MODULE
    # JAX would sort the keys of the standard mappings, and it counts every named tuple as registered.
    is_standard = cls.__module__ in ("builtins", "collections") or hasattr(cls, "_fields")
    if "jax" in sys.modules and not is_standard and sys.modules["jax"].tree_util.is_tree_node(cls):
        return _JaxNode(cls, ARRAYS_ONLY if is_of(cls, "equinox", "Module") else FREE)
    return None


class _JaxNode(NodeType):
    """One level of a type registered with JAX. `static` is `(treedef, keys)`."""

    def __init__(self, cls: type, role: int) -> None:
        self.cls, self.role = cls, role

    def split(self, container: Any) -> tuple[Children, Any]:
        pairs, treedef = sys.modules["jax"].tree_util.tree_flatten_with_path(
            container, is_leaf=lambda child: child is not container
        )
        return [child for _, child in pairs], (treedef, tuple(path[0] for path, _ in pairs))

    def build(self, static: Any, children: Children) -> Any:
        return static[0].unflatten(children)

    def key(self, static: Any) -> Any:
        return static[0]

    def label(self, static: Any, position: int) -> str:
        key = static[1][position]
        return key_label(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key))))

    def roles(self, static: Any) -> Sequence[int] | None:
        return [self.role] * len(static[1]) if self.role else None

    def match(self, static: Any, other: Any) -> Children | None:
        if type(other) is not self.cls:
            return None
        children, (_, keys) = self.split(other)
        return children if keys == static[1] else None


class _NnxModule(NodeType):
    """A Flax NNX module: its parameters, then its other state. `static` is the graph definition."""

    stateful, library = True, "jax"

    def __init__(self, layout: Any = None) -> None:
        self._layout = layout

    @staticmethod
    def _parts(module: Any) -> Any:
        nnx = sys.modules["flax.nnx"]
        return nnx.split(module, nnx.Param, ...)

    def split(self, container: Any) -> tuple[Children, Any]:
        graph, parameters, rest = self._parts(container)
        return [parameters, rest], graph

    def build(self, static: Any, children: Children) -> Any:
        return sys.modules["flax.nnx"].merge(static, *children)

    def key(self, static: Any) -> Any:
        return static

    def label(self, static: Any, position: int) -> str:
        return ""

    def roles(self, static: Any) -> Sequence[int] | None:
        return FREE, FROZEN

    def build_derivative(self, static: Any, children: Children) -> Any:
        return children[0]

    def match(self, static: Any, other: Any) -> Children | None:
        return self.split(other)[0] if _is_nnx(type(other)) else [other, None]

    def describe(self, static: Any) -> str:
        return "an nnx.State of the module's parameters"

    def state(self, container: Any) -> list[Any]:
        return list(sys.modules["jax"].tree.leaves(self._parts(container)[2]))

    def commit(self, container: Any, state: Sequence[Any]) -> None:
        layout = self._layout or self.after(container)._layout
        sys.modules["flax.nnx"].update(container, layout.unflatten(state))

    def after(self, copy: Any) -> _NnxModule:
        return _NnxModule(sys.modules["jax"].tree.structure(self._parts(copy)[2]))


class _TorchLayout(NamedTuple):
    module: Any
    parameters: tuple[str, ...]
    buffers: tuple[str, ...]
    frozen: frozenset[str]


# A copy made for tracing holds plain tensors, which cannot say whether they are frozen parameters.
_FROZEN_NAMES = "_adinterface_frozen"
_NOT_SETTINGS = frozenset({_FROZEN_NAMES, RECURRENT_CACHE})


def _require_copyable(module: Any, name: str) -> None:
    if type(own_parameters(module)) not in (dict, collections.OrderedDict):
        problem = (
            "is compiled with TorchScript, which hides its parameters.\nPass the module before torch.jit"
        )
    elif hasattr(type(module), "has_uninitialized_params") and module.has_uninitialized_params():
        problem = "is lazy, and has no parameters yet.\nCall it once on a batch first"
    else:
        return
    raise StructureError(f"The {type(module).__name__}{f' at {name}' if name else ''} {problem}.")


def _keras_state(root: Any) -> list[Any]:
    """Keras keeps running statistics and seeds in variables that are not trained, and has no buffers."""
    if "keras" not in sys.modules:
        return []
    layers = [module for module in root.modules() if isinstance(module, sys.modules["keras"].Layer)]
    variables = {id(variable): variable for layer in layers for variable in layer.non_trainable_variables}
    return [variable.value for variable in variables.values()]


class _TorchModule(NodeType):
    """A `torch.nn.Module`: its parameters, then its buffers. Its derivative is a dict."""

    stateful, library = True, "torch"

    def split(self, container: Any) -> tuple[Children, Any]:
        parameters: dict[str, Any] = {}
        buffers: dict[str, Any] = {}
        for prefix, module in container.named_modules(remove_duplicate=False):
            _require_copyable(module, prefix)
            prefix += "." if prefix else ""
            parameters |= {prefix + name: p for name, p in own_parameters(module).items() if p is not None}
            buffers |= {prefix + name: b for name, b in own_buffers(module).items() if b is not None}
        parameter_class = sys.modules["torch.nn"].Parameter
        known = vars(container).get(_FROZEN_NAMES, ())
        frozen = frozenset(
            name
            for name, p in parameters.items()
            if (not p.requires_grad if isinstance(p, parameter_class) else name in known)
        )
        layout = _TorchLayout(container, tuple(parameters), tuple(buffers), frozen)
        return [*parameters.values(), *buffers.values()], layout

    def build(self, static: Any, children: Children) -> Any:
        count = len(static.parameters)
        tensors = dict(zip(static.parameters, children[:count], strict=True))
        is_kept = current() is None
        if is_kept:
            parameter_class, made = sys.modules["torch.nn"].Parameter, {}
            for name, tensor in tensors.items():
                if id(tensor) not in made:
                    made[id(tensor)] = parameter_class(tensor, requires_grad=name not in static.frozen)
                tensors[name] = made[id(tensor)]
        # The copy gets buffers of its own, since a call updates them in place.
        for name, buffer in zip(static.buffers, children[count:], strict=True):
            tensors[name] = TORCH.copy(buffer)
        built = ModuleCopier(static.module, tensors, is_kept).result
        vars(built).pop(_FROZEN_NAMES, None)
        if not is_kept:
            vars(built)[_FROZEN_NAMES] = static.frozen
        return built

    def key(self, static: Any) -> Any:
        root = static.module
        parts = (*root.named_modules(), *root.named_parameters(), *root.named_buffers())
        names = {id(part): f".{name}" for name, part in parts}
        settings = [
            (type(module), name, value_key(value, names))
            for module in root.modules()
            for name, value in vars(module).items()
            if name not in _NOT_SETTINGS and not (isinstance(value, dict | set) and not value)
        ]
        return static.frozen, settings

    def label(self, static: Any, position: int) -> str:
        return f".{(*static.parameters, *static.buffers)[position]}"

    def roles(self, static: Any) -> Sequence[int] | None:
        parameters = [FROZEN if name in static.frozen else FREE for name in static.parameters]
        return parameters + [FROZEN] * len(static.buffers)

    def build_derivative(self, static: Any, children: Children) -> Any:
        return dict(zip(static.parameters, children, strict=False))

    def match(self, static: Any, other: Any) -> Children | None:
        if is_of(type(other), "torch.nn", "Module"):
            other = dict(other.named_parameters(remove_duplicate=False))
        if not isinstance(other, dict) or set(other) - set(static.parameters):
            return None
        # named_parameters() lists a tied parameter once, so its other names may be missing.
        own = dict(static.module.named_parameters(remove_duplicate=False))
        given = {id(own[name]): tensor for name, tensor in other.items()}
        if any(id(own[name]) not in given for name in set(static.parameters) - static.frozen):
            return None
        found = [other.get(name, given.get(id(own[name]))) for name in static.parameters]
        return found + [None] * len(static.buffers)

    def describe(self, static: Any) -> str:
        return f"a dict with the keys {list(static.parameters)}"

    def state(self, container: Any) -> list[Any]:
        buffers = [buffer for _, buffer in container.named_buffers(remove_duplicate=False)]
        return buffers + _keras_state(container)

    def commit(self, container: Any, state: Sequence[Any]) -> None:
        # An enclosing operator may have saved the old buffers for its backward pass.
        in_place = current() is None
        buffers = list(container.named_buffers(remove_duplicate=False)) if state else []
        for (name, old), new in zip(buffers, state, strict=False):
            if in_place and old.shape == new.shape and TORCH.is_writable(old):
                TORCH.write(old, new)
            else:
                owner, _, attribute = name.rpartition(".")
                own_buffers(container.get_submodule(owner))[attribute] = new
        for old, new in zip(_keras_state(container), state[len(buffers) :], strict=True):
            TORCH.write(old, new)


_TORCH_MODULE, _NNX_MODULE = _TorchModule(), _NnxModule()
