"""PyTorch's differentiation behind the backend protocol.

Reverse mode uses `torch.autograd.grad`, which costs half of `torch.func.vjp` and accepts buffers,
checkpointing and old-style functions. Inside a `torch.func` transformation only `torch.func` works.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat.torch
import torch
import torch.utils.checkpoint
from torch import Tensor

from adinterface.extend import (
    PRIMITIVES,
    Backend,
    BackendUnavailableError,
    FlatFunction,
    Kernel,
    NotConcreteError,
    Operation,
    Primitive,
    Selector,
    Values,
    ValuesMap,
    after_fork,
)
from adinterface_torch._borrowing import with_right_rule
from adinterface_torch._compat import (
    backward,
    is_batched,
    is_sole_handle,
    is_transforming,
    is_wrapped,
    made_from_now,
    untransformed,
    unwrapped,
    without_transformations,
)
from adinterface_torch._control import Checkpoint
from adinterface_torch._graphs import differentiable_backward, guard_attention, outside, reaches, watched_leaf
from adinterface_torch._kernels import KERNELS
from adinterface_torch._modes import HonouringNoGrad, plain_attention
from adinterface_torch._opaque import opaque_kernel

_NOTHING = contextlib.nullcontext()


class _Running(threading.local):
    """The transformations that this thread is inside, and the tensors that reverse mode watches."""

    watched: tuple[Values, ...] = ()
    attachment: Any = None
    reverse = 0
    forward = compiling = False

    @contextlib.contextmanager
    def having(self, **changes: Any) -> Iterator[None]:
        before = vars(self).copy()
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(before)


_RUNNING = _Running()
# PyTorch keeps the level of forward mode, and the state of its tracer, for the whole process.
_ONE_AT_A_TIME = threading.RLock()
after_fork(lambda: globals().update(_ONE_AT_A_TIME=threading.RLock()))


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad():
        yield


def _watched(inputs: Values) -> tuple[Tensor, ...]:
    """A view is a new node, so a use of the original, as a constant, is not counted as a use of x."""
    follows = _RUNNING.reverse or (_RUNNING.attachment is not None and _RUNNING.attachment.is_followed)
    return tuple([x.view_as(x) if follows and x.requires_grad else watched_leaf(x) for x in inputs])


def _keeps() -> bool:
    """Whether the caller's own backward pass may go through what is computed now."""
    return _RUNNING.attachment is not None and bool(_RUNNING.attachment.keeps)


@contextlib.contextmanager
def _pausing() -> Iterator[None]:
    with without_transformations(), _RUNNING.having(reverse=0, attachment=None):
        yield


def _on_tuples(function: FlatFunction) -> Any:
    """`function` for `torch.func`, which refuses an empty result."""

    def listed(*inputs: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        outputs, aux = function(inputs)
        return (*outputs, inputs[0].new_zeros(())), tuple(aux)

    return listed


def _watching(function: Callable[[Values], Any], watched: Values) -> Any:
    """`function(watched)`, as a run of reverse mode."""
    before = _RUNNING.reverse, _RUNNING.watched
    _RUNNING.reverse, _RUNNING.watched = before[0] + 1, (*before[1], watched)
    try:
        return function(watched)
    finally:
        _RUNNING.reverse, _RUNNING.watched = before


class TorchBackend(Backend):
    library = "torch"
    namespace = array_api_compat.torch
    kernels = KERNELS
    supports_raw = True
    repeats_kernels = True
    _attaches = True
    _outside = staticmethod(outside)
    _for_tangents = staticmethod(plain_attention)

    @classmethod
    def choose_device(cls, selector: Selector, found: str) -> str:
        device: str = getattr(selector, "device", None) or found
        if not device.startswith("gpu"):
            return device
        number = device.partition(":")[2]
        if not torch.cuda.is_available() or int(number or 0) >= torch.cuda.device_count():
            raise BackendUnavailableError(
                f"PyTorch sees no GPU number {number or 0}.\nInstall a CUDA build of PyTorch and an NVIDIA "
                'driver, or use device="cpu".'
            )
        return (
            device if number else found if found.startswith("gpu") else f"gpu:{torch.cuda.current_device()}"
        )

    def offers(self, method: Any) -> bool:
        if method == "compile":
            return bool(getattr(self.selector, "compile", False))
        if method in ("jvp", "linearize"):
            # Forward mode refuses much raw code, and inside itself it skips the rules of custom functions.
            return getattr(self.selector, "mode", None) == "forward" and not _RUNNING.forward
        return super().offers(method)

    def owns(self, array: Any) -> bool:
        return isinstance(array, torch.Tensor)

    def follows(self, array: Any) -> bool:
        while is_wrapped(array):
            if array.requires_grad or torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
                return True
            array = unwrapped(array)
        watched = [x for inputs in _RUNNING.watched for x in inputs]
        return bool(watched and array.requires_grad and reaches(array, watched))

    def paused(self) -> AbstractContextManager[object]:
        return _pausing() if _RUNNING.reverse or is_transforming() else _NOTHING

    def kernel(self, primitive: Primitive) -> Kernel | None:
        if primitive.name not in PRIMITIVES:
            return opaque_kernel(self, primitive)
        if self.device != "cpu" and primitive.name in ("conv", "conv_transpose"):
            # cuDNN would round float32 to ten bits, by a switch that holds for the whole process.
            return None
        return with_right_rule(self, primitive, super().kernel(primitive))

    def operation(self, operation: Operation) -> Kernel | None:
        if operation.name != "checkpoint":
            return None
        return lambda *args, body: list(Checkpoint.apply(self, operation, body, *args))

    def _frugally(self, run: Callable[[], Any]) -> Any:
        if is_transforming() or not torch.is_grad_enabled():
            return run()
        return torch.utils.checkpoint.checkpoint(run, use_reentrant=False)

    def _attached(self, attachment: Any) -> AbstractContextManager[object]:
        return _RUNNING.having(attachment=attachment)

    def _spare(self, cotangents: Values, others: Values) -> list[bool]:
        if _RUNNING.reverse or _RUNNING.compiling or is_transforming():
            return [False] * len(cotangents)
        seen = _addresses(others)
        # One element may be the seed itself.
        return [dx.numel() > 1 and not dx.requires_grad and _is_own(dx, seen) for dx in cotangents]

    def asarray(self, array: Any) -> Tensor:
        is_here = isinstance(array, torch.Tensor) and self.device == "cpu" and array.is_cpu
        value: Tensor = array if is_here else super().asarray(array)
        return value.clone() if value.is_inference() and not torch.is_inference_mode_enabled() else value

    def copy(self, value: Tensor) -> Tensor:
        return value.clone(memory_format=torch.contiguous_format)

    def to_array(self, value: Tensor) -> Any:
        if _RUNNING.compiling:
            raise NotConcreteError("a tensor has no value during compilation")
        while is_wrapped(value):
            if is_batched(value):
                raise NotConcreteError("a batched tensor has no single value")
            value = unwrapped(value)
        if not (value.requires_grad or value.is_complex() or value.is_neg() or _RUNNING.forward):
            return value
        with untransformed():
            return value.detach().resolve_conj().resolve_neg()

    def context(self, wide: bool, differentiates: bool) -> AbstractContextManager[object]:
        if differentiates and (torch.is_inference_mode_enabled() or not torch.is_grad_enabled()):
            return _recording()
        return _NOTHING

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        if is_transforming():
            with plain_attention():
                outputs, pull_tuple, aux = torch.func.vjp(_on_tuples(function), *inputs, has_aux=True)
            return outputs[:-1], aux, lambda dy: pull_tuple((*dy, torch.zeros_like(outputs[-1])))
        nested, watched, is_new = _RUNNING.reverse > 0, _watched(inputs), made_from_now()
        with plain_attention() if nested else _NOTHING:
            outputs, aux = _watching(function, watched)

        def pull(cotangents: Values) -> Values:
            pairs = [(y, dy) for y, dy in zip(outputs, cotangents, strict=True) if y.requires_grad]
            if not pairs:
                return [None] * len(watched)
            ys, dys = zip(*pairs, strict=True)
            again = _RUNNING.reverse > 0
            with differentiable_backward(ys, watched) if again else _NOTHING:
                pulled = backward(ys, dys, watched, retain=True, create=again or _keeps())
            # An embedding may give a sparse gradient.
            return [dx.to_dense() if dx is not None and dx.is_sparse else dx for dx in pulled]

        if nested or _keeps():
            guard_attention(() if nested else outputs, is_new)
            return outputs, aux, pull
        return [y.detach() for y in outputs], [value.detach() for value in aux], pull

    def gradient(self, function: Callable[[Values], Any], inputs: Values) -> tuple[Any, Values] | None:
        if _RUNNING.reverse or not torch.is_grad_enabled() or is_transforming():
            return None
        if torch.is_inference_mode_enabled() or any(map(torch.Tensor.is_inference, inputs)):
            return None
        watched, is_new = _watched(inputs), made_from_now()
        y = _watching(function, watched)
        if not (isinstance(y, torch.Tensor) and y.requires_grad and y.numel() == 1 and y.is_floating_point()):
            return None
        if keeps := _keeps():
            guard_attention([y], is_new)
        pulled = backward((y,), (torch.ones_like(y),), watched, retain=keeps, create=keeps)
        gradients = []
        seen: set[int] = set()
        for x, dx in zip(inputs, pulled, strict=True):
            if dx is None:
                dx = torch.zeros_like(x, memory_format=torch.contiguous_format)
            elif not _is_own(dx, seen):
                dx = self.copy(dx.to_dense())
            gradients.append(dx)
        return (y if keeps else y.detach()).clone(), gradients

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        # A dual number needs memory of its own, which an expanded tensor lacks, and raw code may write to it.
        points, directions = (tuple(map(self.copy, values)) for values in (inputs, tangents))
        with _ONE_AT_A_TIME, _RUNNING.having(forward=True), HonouringNoGrad(), plain_attention():
            outputs, pushed, aux = torch.func.jvp(_on_tuples(function), points, directions, has_aux=True)
        # Forward mode may promote a tangent that meets a scalar.
        return outputs[:-1], aux, [dy.to(y.dtype) for y, dy in zip(outputs[:-1], pushed, strict=False)]

    def linearize(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        generators = [torch.default_generator, *torch.cuda.default_generators]
        start = [generator.get_state() for generator in generators]
        outputs, aux, _ = self.jvp(function, inputs, [*map(torch.zeros_like, inputs)])

        def push(tangents: Values) -> Values:
            # Each run draws what the first drew, so that the derivative is that of its value.
            now = [generator.get_state() for generator in generators]
            try:
                _restore(generators, start)
                return self.jvp(function, inputs, tangents)[2]
            finally:
                _restore(generators, now)

        return outputs, aux, push

    def vmap(self, function: ValuesMap, batches: Values, randomness: str = "same") -> Values:
        stacked: Values = torch.func.vmap(lambda *row: tuple(function(row)), randomness=randomness)(*batches)
        return stacked

    def _lanes(self, function: ValuesMap, batches: Values) -> Values:
        return self.vmap(function, batches, "different")

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        from torch.fx.experimental.proxy_tensor import make_fx

        # The whole operator, backward pass included, is recorded as one graph of PyTorch's own operations.
        def detached(*inputs: Tensor) -> list[Tensor]:
            return [value.detach() for value in function(inputs)]

        with _ONE_AT_A_TIME:
            with _RUNNING.having(compiling=True):
                graph = make_fx(detached)(*(example.detach().clone() for example in examples))
            graph.graph.eliminate_dead_code()
            graph.recompile()
            compiled = torch.compile(graph, dynamic=False)

            def call(inputs: Values) -> Values:
                with torch.inference_mode(False), torch.no_grad():
                    given = [
                        x.detach().clone() if x.is_inference() else x.detach().contiguous() for x in inputs
                    ]
                    seen = _addresses([*given, *graph.buffers(), *graph.parameters()])
                    return [y if _is_own(y, seen) else self.copy(y) for y in compiled(*given)]

            call(examples)
        return call


def _restore(generators: Values, states: Values) -> None:
    for generator, state in zip(generators, states, strict=True):
        generator.set_state(state)


def _addresses(tensors: Values) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def _is_own(result: Tensor, seen: set[int]) -> bool:
    """Whether a result is an ordinary tensor in memory that nothing else holds."""
    if result.is_sparse or not result.is_contiguous() or result.is_conj() or result.is_neg():
        return False
    address = result.untyped_storage().data_ptr()
    is_new = address not in seen and is_sole_handle(result)
    seen.add(address)
    return bool(is_new)
