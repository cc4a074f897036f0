"""An opaque function in eager PyTorch with no operator running, where any tensor may want a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from adinterface._call.arguments import Argument
from adinterface._call.deferred import detached, in_graph, named_tensors, replaced, sources_in, with_tensors
from adinterface._call.styles import own_backend
from adinterface._compat.torch import has_dual_level, is_transforming
from adinterface._core.errors import StructureError, trace_error
from adinterface._core.scope import current
from adinterface._custom.host_call import require_repeated
from adinterface._custom.layout import on_host
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._libraries import TORCH, Array, library_of
from adinterface._libraries.torch import CONVERTED
from adinterface._pytree.parameters import Parameters
from adinterface._pytree.walk import Flat


def is_recorded(x: Any) -> bool:
    """Whether a call on `x` becomes a part of the caller's own graph."""
    return (
        bool(current() is None and with_tensors(x) and TORCH.module.is_grad_enabled())
        and not is_transforming()
    )


def is_loss(y: Any) -> bool:
    """Whether a result is one real number, as a tensor."""
    return library_of(y) is TORCH and not y.shape and y.is_floating_point()


def _leaves(tensors: Arrays) -> dict[int, Array]:
    """The leaves of PyTorch's graph that some tensors come from, by their `id`."""
    backend = own_backend(tensors[0]) if tensors else None
    return {} if backend is None else {id(leaf): leaf for leaf in backend._outside(tensors, ())}


def guarded(call: Callable[[], Any], fn: Any, x: Any, constants: Sequence[Any], reached: set[int]) -> Any:
    """`call()`, with a backward pass that raises if it wants a constant of `fn`, or what that closes over.

    `reached` gathers the `id` of each leaf that `fn` was seen to use, since compiled code shows none.
    """
    token = CONVERTED.set(converted := list[Array]())
    try:
        result = call()
    finally:
        CONVERTED.reset(token)
    flats, parameters = [*map(Argument, constants)], Parameters.of(x)
    fixed = sources_in([parameters.flat, *(flat for flat in flats if not flat.modules)])
    varied = set(map(id, parameters.leaves)) - set(map(id, sources_in(flats)))
    lost = [tensor for tensor in fixed if id(tensor) not in varied]
    if converted or reached:
        outside = _leaves([*named_tensors(fn), *sources_in(flats)])
        reached.update(_leaves(converted))
        reached.intersection_update(outside)
        lost += [outside[key] for key in reached]
    if not lost:
        return result

    def refuse(sources: Arrays, cotangents: Derivatives) -> Derivatives:
        raise trace_error(
            f"This backward pass wants a tensor of shape {tuple(sources[0].shape)}, which is a constant of "
            f"{getattr(fn, '__name__', type(fn).__name__)} or in its closure, and would get no derivative",
            "Pass it in the first argument, as in fn((a, b)), or detach it.",
        )

    (zero,), flat = in_graph([TORCH.module.tensor(-0.0)], refuse, lost), Flat(result, "y")
    tensors = [y for y in flat.leaves if library_of(y) is TORCH and (y.is_floating_point() or y.is_complex())]
    return replaced(flat, {id(y): y + zero.to(y.dtype) for y in tensors})


def by_gradient(
    value_and_gradient: Callable[..., Any], general: Callable[..., Any], x: Any, constants: Sequence[Any]
) -> Array | None:
    """A loss with its gradient from one run, or `None` if this call has another kind of result.

    `general(x, *constants)` gives the same loss with derivatives of every order.
    """
    parameters = Parameters.of(x)
    slots = [
        i for i, leaf in enumerate(parameters.leaves) if library_of(leaf) is TORCH and leaf.requires_grad
    ]
    if (
        parameters.flat.modules
        or has_dual_level()
        or not 0 < len(slots) == len(sources_in([parameters.flat]))
    ):
        return None

    def with_sources(sources: Arrays) -> Any:
        return replaced(parameters.flat, {id(old): new for old, new in zip(given, sources, strict=True)})

    given = [parameters.leaves[slot] for slot in slots]
    try:
        with detached():
            loss, gradient = value_and_gradient(with_sources([t.detach() for t in given]), *constants)
    except StructureError:
        return None
    found = parameters.match(gradient, "dx")

    def pull(sources: Arrays, cotangents: Derivatives) -> Derivatives:
        (dy,) = cotangents
        if dy is None or not TORCH.module.is_grad_enabled():
            return [None if dy is None else dy * found[slot][0][1] for slot in slots]
        views = [source.view_as(source) for source in sources]
        again = general(with_sources(views), *constants)
        require_repeated("A function in differentiate_with", [value], [on_host(again)])
        return list(TORCH.module.autograd.grad(again, views, dy, create_graph=True, allow_unused=True))

    value = on_host(loss).copy() if is_loss(loss) else None
    return None if value is None else in_graph([loss], pull, given)[0]
