"""Questions about PyTorch's recorded graph, where it would otherwise drop a derivative in silence."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from adinterface.extend import UnsupportedError, Values
from adinterface_torch._compat import function_of, is_once_differentiable, is_wrapped, unwrapped

_OWN = "_adinterface_watched"


def _nodes(tensors: Values, is_end: Callable[[Any], bool]) -> Iterator[Any]:
    """The nodes that some tensors were computed by, going no further back than an end."""
    seen, pending = {None}, [tensor.grad_fn for tensor in tensors]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            if not is_end(node):
                pending += [parent for parent, _ in node.next_functions]


def reaches(tensor: Tensor, sources: Values) -> bool:
    """Whether a tensor was computed from one of `sources`, and not merely from a parameter."""
    leaves, ends = set(map(id, sources)), {source.grad_fn for source in sources}
    return id(tensor) in leaves or any(
        node in ends or id(getattr(node, "variable", None)) in leaves
        for node in _nodes([tensor], ends.__contains__)
    )


def watched_leaf(x: Tensor) -> Tensor:
    """A new leaf with the values of `x`, which `outside` knows for one of our own."""
    leaf = x.detach().requires_grad_()
    vars(leaf)[_OWN] = True
    return leaf


def outside(outputs: Values, inputs: Values) -> list[Tensor]:
    """`Backend._outside`. It runs at every call, so it is kept quicker than `_nodes`."""
    outputs, inputs = [*map(_innermost, outputs)], [*map(_innermost, inputs)]
    seen = {None, *[x.grad_fn for x in inputs]}
    nodes = list({y.grad_fn for y in outputs} - seen)
    seen.update(nodes)
    leaves = [y for y in outputs if y.is_leaf and y.requires_grad]
    for node in nodes:
        if not (edges := node.next_functions) and hasattr(node, "variable"):
            leaves.append(node.variable)
        for parent, _ in edges:
            if parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    given = set(map(id, inputs))
    return [leaf for leaf in leaves if id(leaf) not in given and _OWN not in vars(leaf)]


def _innermost(tensor: Tensor) -> Tensor:
    while is_wrapped(tensor):
        tensor = unwrapped(tensor)
    return tensor


def _refuse_attention(cotangents: Values) -> None:
    raise UnsupportedError(
        "This .backward() or torch.autograd.grad goes through an operator's derivative of fused attention, "
        "which PyTorch cannot differentiate.\nCall the operator under "
        "torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), or detach its result."
    )


def _guard_cotangents(results: Values, cotangents: Values) -> None:
    for node in {dx.grad_fn for dx in results if dx is not None} - {None}:
        if "NotImplemented" in node.name():
            node.register_prehook(_refuse_attention)


def guard_attention(outputs: Values, is_new: Callable[[Any], bool]) -> None:
    """Before a backward pass that is kept: explain the failure of a later one through fused attention."""
    for node in _nodes(outputs, lambda node: not is_new(node)):
        if type(node).__name__.startswith("ScaledDotProduct") and is_new(node):
            node.register_hook(_guard_cotangents)


def _require_recorded(function: Any, results: Values, cotangents: Values) -> None:
    is_declared = is_once_differentiable(function)
    is_followed = any(dy is not None and dy.requires_grad for dy in cotangents)
    given = [dx for dx in results if dx is not None]
    if is_declared or (is_followed and given and not any(dx.requires_grad for dx in given)):
        raise UnsupportedError(
            f"PyTorch cannot differentiate the backward of {function.__qualname__}.\n"
            "For second derivatives, use ad.SecondOrder(ad.AutoFiniteDiff(), ad.AutoTorch())."
        )


@contextlib.contextmanager
def differentiable_backward(outputs: Values, inputs: Values) -> Iterator[None]:
    """Around a backward pass that will be differentiated: refuse a `Function` whose part is not recorded."""
    with contextlib.ExitStack() as hooks:
        for node in _nodes(outputs, {x.grad_fn for x in inputs}.__contains__):
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                hooks.enter_context(
                    node.register_hook(functools.partial(_require_recorded, function_of(node)))
                )
        yield
