"""An operator inside a PyTorch program: its results stay attached to the tensors that require gradients.

Where the engine has kept no graph, the results get a node whose backward pass differentiates the operator,
so nothing is computed or stored for a `.backward()` that never comes.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from adinterface._call.arguments import Argument, leaves_in
from adinterface._call.attachment import ATTACHMENT, Attachment
from adinterface._call.closures import Walk, named_sources
from adinterface._call.invocation import FORMS, Invocation
from adinterface._call.styles import Styled, forced_style, in_style_of
from adinterface._compat.code_names import with_names_frozen
from adinterface._compat.frames import user_line
from adinterface._compat.torch import has_dual_level, hooks_of, is_transforming
from adinterface._core.context import setting
from adinterface._core.errors import UnsupportedError, trace_error
from adinterface._core.reruns import Rerun, RNGState
from adinterface._core.scope import current
from adinterface._core.selectors import AutoTorch, orders, resolve
from adinterface._frontend.random import generators_in
from adinterface._libraries import TORCH, Array, library_of
from adinterface._libraries.torch import is_being_compiled, outside_the_graph, random_sources
from adinterface._pytree.keys import version_of
from adinterface._pytree.parameters import Parameters
from adinterface._pytree.walk import Flat

_DETACHED: ContextVar[bool] = ContextVar("adinterface_detached", default=False)
_DEVICES = "cpu", "cuda", "mps"


@contextmanager
def detached() -> Iterator[None]:
    """Around operators, or on a function of them, whose results are attached to nothing."""
    with setting(_DETACHED, True):
        yield


def _tensors(leaves: Sequence[Any]) -> list[Array]:
    return list({id(leaf): leaf for leaf in leaves if library_of(leaf) is TORCH}.values())


def _is_parameter(leaf: Any) -> bool:
    return isinstance(leaf, TORCH.module.nn.Parameter)


def with_tensors(x: Any) -> Argument | None:
    """`x` taken apart, if it holds a tensor."""
    flat = Argument(x, varies=True) if "torch" in sys.modules else None
    return flat if flat is not None and TORCH in map(library_of, flat.leaves) else None


def is_attaching() -> bool:
    """Whether a result that is computed now may be attached."""
    return bool(TORCH.module.is_grad_enabled()) and not _DETACHED.get() and ATTACHMENT.get() is None


def named_tensors(f: Any, *constants: Any) -> list[Array]:
    """The tensors that a function and its constants name, with the parameters of the modules among them."""
    reached = Walk([forced_style(f)[0], *constants]).reached
    modules = [value for value in reached if isinstance(value, TORCH.module.nn.Module)]
    return _tensors([*reached, *(p for module in modules for p in module.parameters())])


def replaced(flat: Flat, new: Mapping[int, Any]) -> Any:
    """A structure with other leaves for those whose `id` is in `new`."""
    return flat.build([new.get(id(leaf), leaf) for leaf in flat.leaves])


def _operator(name: str) -> Callable[..., Any]:
    """One of the public operators, which are defined in a later layer."""
    return next(op for op in FORMS if op.__name__ == name)


class _Repeat:
    """A call as it is about to be made, which can be made again with other tensors in its arguments."""

    def __init__(self, call: Invocation, flats: Sequence[Argument], given: Sequence[Array]) -> None:
        self.call = call._replace(f=in_style_of(call.f, with_names_frozen(forced_style(call.f)[0])), out=None)
        self.given, self._flats = given, flats
        leaves = [leaf for flat in flats for leaf in flat.leaves]
        self._streams = [*random_sources(leaves), *generators_in(leaves), *named_sources(call.f)]
        self._start = RNGState(self._streams)
        torch = TORCH.module
        # The call will update a module's buffers in place.
        state = _tensors([leaf for flat in flats if flat.modules for leaf in flat.leaves])
        self._buffers = {id(t): t.clone() for t in state if not (t.requires_grad or _is_parameter(t))}
        self._casts = {d: torch.get_autocast_dtype(d) for d in _DEVICES if torch.is_autocast_enabled(d)}

    def on_torch(self) -> Invocation:
        """The call on `AutoTorch`, where `f` must see what it saw before."""
        call, backend = self.call, resolve(orders(self.call.selector)[1], "cpu")
        is_portable = backend.traces and not backend._attaches and forced_style(call.f)[1] is None
        return call._replace(f=Styled(call.f, "portable") if is_portable else call.f, selector=AutoTorch())

    def __call__(self, call: Invocation, places: Sequence[int], tensors: Sequence[Array]) -> list[Array]:
        """The leaves of the result at `places`."""
        new = self._buffers | dict(zip(map(id, self.given), tensors, strict=True))
        args = [replaced(a, new) if new.keys() & map(id, a.leaves) else a.tree for a in self._flats]
        with Rerun.BACKWARD.aside(self._streams, self._start), ExitStack() as casts:
            for device, dtype in self._casts.items():
                casts.enter_context(TORCH.module.autocast(device, dtype))
            leaves = Flat(call._replace(args=args).run()).leaves
        return [leaves[place] for place in places]


class _Backward:
    """The backward pass from some results of a call, by their places, to its tensors and those `f` names."""

    def __init__(self, repeat: _Repeat, results: Mapping[int, Array]) -> None:
        self._again, self._call, self._results = repeat, repeat.call, results
        self._versions = {place: version_of(result) for place, result in results.items()}

    def _require_repeated(self, places: Sequence[int], values: Sequence[Array]) -> None:
        torch = TORCH.module
        for place, value in zip(places, values, strict=True):
            old = self._results[place]
            if version_of(old) == self._versions[place] and old.numel():
                size = float(old.abs().nan_to_num(0, 0, 0).max()) * torch.finfo(old.dtype).eps ** 0.5
                if old.shape != value.shape or not torch.allclose(value, old, 0, size, equal_nan=True):
                    raise trace_error(
                        f"A backward pass ran f again, for a result of {self._call.op.__name__}, and got "
                        "other values than at the call",
                        "Pass what has changed since then as a constant, and do not write into it.",
                    )

    def _to_named(
        self, places: Sequence[int], seeds: Sequence[Array], given: Sequence[Array], named: Sequence[Array]
    ) -> Sequence[Array | None]:
        """Only PyTorch can follow a tensor that `f` closes over."""
        torch = TORCH.module
        is_recorded = torch.is_grad_enabled()
        with torch.enable_grad():
            values = self._again(self._again.on_torch(), places, [tensor.detach() for tensor in given])
        self._require_repeated(places, values)
        pairs = [(y, dy) for y, dy in zip(values, seeds, strict=True) if y.requires_grad]
        if not pairs:
            return [None] * len(named)
        ys, dys = zip(*pairs, strict=True)
        found = torch.autograd.grad(ys, named, dys, retain_graph=True, allow_unused=True)
        for tensor, gradient in zip(named, found, strict=True):
            # The gradient would pass a second time through whatever made this tensor, or through its hooks.
            if gradient is not None and (is_recorded or not tensor.is_leaf or hooks_of(tensor)):
                raise UnsupportedError(
                    f"This backward pass cannot reach a tensor of shape {tuple(tensor.shape)} that f closes "
                    "over, through a compiled operator or another engine.\nPass it to the operator as a "
                    "constant, or detach it."
                )
        return list(found)

    def __call__(self, sources: Sequence[Array], cotangents: Sequence[Array | None]) -> list[Array | None]:
        seeds = {place: dy for place, dy in zip(self._results, cotangents, strict=True) if dy is not None}
        if not seeds:
            return [None] * len(sources)
        count, selector = len(self._again.given), self._call.selector
        given, named = sources[:count], sources[count:]
        places, dy, found = list(seeds), list(seeds.values()), []
        if given:
            again = in_style_of(self._call.f, functools.partial(self._again, self._call, places))
            # A view has no hooks, which the rest of this backward pass will run.
            views = [tensor.view_as(tensor) for tensor in given]
            call = Invocation(_operator("value_and_pullback"), again, orders(selector)[0], (views, dy), False)
            values, found = attached(call, call.run, named=())
            self._require_repeated(places, values)
        return [*found, *(self._to_named(places, dy, given, named) if named else ())]


@functools.cache
def _node(is_transformed: bool) -> Any:
    """Inside `torch.func` a function needs a `setup_context`, with which each call takes twice as long."""

    def outputs(step: tuple[Callable[[], Sequence[Array]], Any], *sources: Array) -> tuple[Array, ...]:
        return tuple(result.detach() for result in step[0]())

    def setup_context(context: Any, inputs: Sequence[Any], outputs: object) -> None:
        context.pull = inputs[0][1]
        context.set_materialize_grads(False)
        context.save_for_backward(*inputs[1:])

    def forward(context: Any, *inputs: Any) -> tuple[Array, ...]:
        setup_context(context, inputs, None)
        return outputs(*inputs)

    def backward(context: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        return None, *context.pull(context.saved_tensors, cotangents)

    parts: dict[str, Any] = {"forward": forward, "backward": backward}
    if is_transformed:
        parts |= {"forward": outputs, "setup_context": setup_context}
    members = {name: staticmethod(part) for name, part in parts.items()}
    return type("Operator", (TORCH.module.autograd.Function,), members | {"generate_vmap_rule": True})


def in_graph(results: Sequence[Array], pull: Callable[..., Any], sources: Sequence[Array]) -> Sequence[Array]:
    """`results`, as a function of `sources` whose backward pass is `pull(sources, cotangents)`."""
    attached: Sequence[Array] = _node(is_transforming()).apply((lambda: results, pull), *sources)
    return attached


def sources_in(flats: Sequence[Flat]) -> list[Array]:
    """The tensors in some structures that require gradients."""
    return [t for t in _tensors([leaf for flat in flats for leaf in flat.leaves]) if t.requires_grad]


def _deferred(repeat: _Repeat, result: Any, named: Sequence[Array]) -> Any:
    """A result whose tensors have a node. A loss has its own, so that keeping it keeps no gradient alive."""
    flat, new, groups = Flat(result, "result"), dict[int, Array](), dict[bool, dict[int, Array]]()
    for place, t in enumerate(flat.leaves):
        if (
            library_of(t) is TORCH
            and (t.is_floating_point() or t.is_complex())
            and id(t) not in new
            and not TORCH.is_tracer(t)
        ):
            new[id(t)] = groups.setdefault(t.numel() == 1, {})[place] = t
    for group in groups.values():
        tensors = list(group.values())
        nodes = in_graph(tensors, _Backward(repeat, group), [*repeat.given, *named])
        new.update(zip(map(id, tensors), nodes, strict=True))
    return replaced(flat, new) if new else result


def _through_hooks(call: Invocation, result: Any) -> Any:
    """A pullback's result, after the hooks of each parameter, as `.backward()` would leave it."""
    x, new = Parameters.of(call.args[0]), {}
    cotangent = result[1] if call.form.value else result[0] if call.has_aux else result
    for leaf, ((_, gradient), *_) in zip(x.leaves, x.match(cotangent, "dx"), strict=True):
        hooked = gradient
        for hook in hooks_of(leaf) if library_of(leaf) is TORCH else ():
            hooked = hooked if (changed := hook(hooked)) is None else changed
        if hooked is not gradient and call.out is not None:
            TORCH.write(gradient, hooked)
        else:
            new[id(gradient)] = hooked
    return replaced(Flat(result, "result"), new)


def _attached_pull(call: Invocation, attachment: Attachment, pull: Callable[..., Any]) -> Any:
    """The function that `vjp` returns, whose results are attached as those of `pullback` are."""

    def attaching(dy: Any, *, out: Any = call.out) -> Any:
        if is_being_compiled():
            return outside_the_graph(attaching, dy, out=out)
        if not attachment.keeps:
            # With an aux, the pullback is the first part of this operator's result, so its leaves come first.
            same = call._replace(op=_operator("pullback"), args=(call.args[0], dy, *call.args[1:]), out=out)
            return attached(same, lambda: pull(dy, out=out), is_compiled=True, named=named)
        flat = Flat(pull(dy, out=out), "dx")
        is_kept = out is not None or TORCH.module.is_grad_enabled()
        return replaced(flat, {} if is_kept else {id(t): t.detach() for t in _tensors(flat.leaves)})

    named = () if attachment.is_followed else None
    return attaching


def _require_no_duals(call: Invocation) -> None:
    if any(map(TORCH.is_dual, _tensors([*leaves_in(call.args), *named_tensors(call.f)]))):
        raise UnsupportedError(
            f"{call.op.__name__} would drop the tangents of torch.autograd.forward_ad (at {user_line()}).\n"
            "Use torch.func.jvp, or ad.pushforward."
        )


def attached(
    call: Invocation,
    compute: Callable[[], Any],
    *,
    is_compiled: bool = False,
    named: Sequence[Array] | None = None,
    x: Argument | None = None,
) -> Any:
    """`compute()`, the result of a call whose `x` holds tensors, as a part of PyTorch's graph.

    `named` are the tensors that `f` names, and `x` is that argument taken apart, if they are known.
    """
    if current() is not None or ATTACHMENT.get() is not None:
        return compute()
    name = call.op.__name__
    is_enabled = is_attaching() and (call.out is None or name == "vjp")
    if has_dual_level() and not is_transforming():
        _require_no_duals(call)
    flats = [x := x or Argument(call.args[0], varies=True), *map(Argument, call.args[1:])]
    given, others = sources_in(flats), set(map(id, sources_in(flats[1:])))
    own = [] if name == "evaluate" else sources_in(flats[:1]) if others else given
    if (is_hooked := any(map(hooks_of, own))) and call.form.kind != "pullback":
        raise UnsupportedError(
            f"A parameter in x has a hook on its gradient, which has no meaning for {name}.\n"
            "Remove the hook for this call, or use ad.gradient or ad.pullback."
        )
    # With parameters alone, a backward pass is unlikely. Anything else is in a graph under way.
    is_needed = len(own) < len(given) or bool(others) or not all(t.is_leaf for t in own) or is_transforming()
    parameters = {id(t) for t in own if _is_parameter(t)} - others
    attachment = Attachment(is_enabled, is_needed, is_compiled, x, parameters)
    # PyTorch itself follows what f names, and keeps its graph if that is needed.
    is_followed = type(call.selector) is AutoTorch and not is_compiled
    may_defer = (given and not is_needed) if is_followed else (given or named != ())
    repeat = _Repeat(call, flats, given) if is_enabled and may_defer else None
    with setting(ATTACHMENT, attachment):
        result = compute()
    if repeat is not None and not (attachment.is_followed and attachment.keeps):
        named = () if attachment.is_followed else named_tensors(call.f) if named is None else named
        if (named := [tensor for tensor in named if tensor.requires_grad]) or given:
            result = _deferred(repeat, result, named)
    if name == "vjp":
        return result[0], _attached_pull(call, attachment, result[1])
    return _through_hooks(call, result) if is_hooked else result
