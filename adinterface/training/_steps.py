"""Training with explicit parameters and state, and the programs that a `TrainState` keeps."""

from __future__ import annotations

import dataclasses
import functools
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from adinterface._call.arguments import choose_backend
from adinterface._call.deferred import detached
from adinterface._call.styles import forced_style, in_style_of
from adinterface._compat.torch import hooks_of
from adinterface._core.errors import StructureError, warn_slow
from adinterface._core.scope import current, kind_of
from adinterface._core.selectors import AutoJAX, AutoTorch, Selector, check_arguments
from adinterface._jit.prepared import Prepared
from adinterface._libraries import TORCH, Library, Like, library_of
from adinterface._operators.declaring import operator
from adinterface._operators.reverse import evaluate, value_and_gradient
from adinterface._pytree.parameters import Parameters
from adinterface._pytree.walk import Flat, describe, register_node
from adinterface.training import _storage
from adinterface.training._arithmetic import Update
from adinterface.training._carrying import next_state, own_copy, with_exact_integers, with_own_streams
from adinterface.training._gradients import array_like, trained
from adinterface.training._optimizers import Optimizer
from adinterface.training._outside import Outside, OutsideStep
from adinterface.training._updates import OptimizerState, applied, planned, start, updated

Objective: TypeAlias = Callable[[Any, Any, Any, Any], tuple[Any, Any, Any]]

_KEPT_OBJECTIVES = 8


def _as_loss(objective: Objective) -> Callable[..., Any]:
    function = forced_style(objective)[0]

    def loss(params: Any, model: Any, state: Any, data: Any) -> Any:
        # The objective may write into the state that it gets, and may be run more than once.
        old = Flat(state, "state")
        copies = {id(leaf): own_copy(leaf) for leaf in old.leaves}
        result = function(model, params, old.build([copies[id(leaf)] for leaf in old.leaves]), data)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise StructureError(
                f"The objective returned {describe(result)}, where (loss, new_state, stats) is expected.\n"
                "Return all three; the state that it was given and None will do for the last two."
            )
        return result[0], (next_state(result[1], old), result[2])

    return in_style_of(objective, functools.update_wrapper(loss, function, (), ()))


@operator(derivatives=0)
def _step(loss: Callable[..., Any], backend: Selector, *args: Any, has_aux: bool, out: None = None) -> Any:
    """The gradient and the update as one operator, so that a preparation records and checks the loss."""

    def step(params: Any, model: Any, state: Any, data: Any, plan: Update | OutsideStep) -> Any:
        (value, aux), grads = value_and_gradient(loss, backend, params, model, state, data, has_aux=True)
        parameters = Parameters.of(params, "params")
        by_slot, memory = applied(plan, parameters, planned(plan, parameters, grads))
        by_place = {place: by_slot[slot] for place, slot in enumerate(parameters.slots) if slot in by_slot}
        return value, aux, by_place, memory

    return evaluate(in_style_of(loss, functools.update_wrapper(step, loss, (), ())), backend, *args)


class _Programs:
    """One objective on one backend, prepared for each use when it is first needed."""

    def __init__(self, objective: Objective, backend: Selector) -> None:
        check_arguments(objective, backend)
        self._objective, self._backend = forced_style(objective), backend
        loss = _as_loss(objective)
        self.gradient = Prepared[Any](value_and_gradient, loss, backend, True, "compute_gradients")
        self.step = Prepared[Any](_step, loss, backend, True, "train_step", own=1)
        self._library: Library | None = None

    def serves(self, objective: Objective, backend: Selector) -> bool:
        (old, old_style), (new, new_style) = self._objective, forced_style(objective)
        is_same = old is new or (type(new) is types.MethodType and old == new)
        return is_same and old_style == new_style and (backend is self._backend or backend == self._backend)

    def settled(self, opt: OptimizerState, params: Any) -> OptimizerState:
        """`opt` with its moments where the step reads them, so that they are not copied in and out."""
        arrays = next(iter(opt._moments.values()))
        if not arrays or library_of(arrays[0]) is self._library or current() is not None:
            return opt
        parameters = Parameters.of(params, "params")
        backend = choose_backend(self._backend, parameters, [kind_of(leaf) for leaf in parameters.leaves])
        slots = trained(parameters, opt._moments, opt._frozen)
        likes = {path: array_like(parameters.leaves[slot]) for path, slot in slots.items()}
        for path, like in likes.items():
            if backend.offers("compile") and like.library is not backend._library:
                likes[path] = Like(backend._library, backend._placement, "array")
            self._library = likes[path].library
        return opt._moved(likes)


class _Cache:
    """The programs of a training run, and where its state has had Python integers. Its states share one."""

    def __init__(self, integers: Sequence[str] = ()) -> None:
        self.integers = set(integers)
        self._kept: list[_Programs] = []
        self._has_warned = False
        self._lock = threading.Lock()

    def __call__(self, objective: Objective, backend: Selector) -> _Programs:
        with self._lock:
            for programs in self._kept:
                if programs.serves(objective, backend):
                    return programs
            if len(self._kept) == _KEPT_OBJECTIVES and not self._has_warned:
                self._has_warned = True
                warn_slow(
                    "Training is being prepared again and again, because the objective is a new function "
                    "each time. Define it once, outside the loop, and pass what changes in the data."
                )
            self._kept = [_Programs(objective, backend), *self._kept][:_KEPT_OBJECTIVES]
            return self._kept[0]


register_node(_Cache, None)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainState:
    """All that a training run carries from one step to the next. It pickles without its compiled code.

    Attributes:
        model: Whatever the objective needs besides arrays that change.
        params: The structure that is differentiated and updated.
        state: What the objective returns a new version of, such as running statistics.
        opt_state: The optimiser, and what it remembers.

    >>> from adinterface.training import SGD, TrainState
    >>> TrainState.create(None, {"w": np.ones(2)}, {}, SGD(0.1)).step
    0
    """

    model: Any
    params: Any
    state: Any
    opt_state: OptimizerState
    _cache: _Cache = dataclasses.field(default_factory=_Cache, repr=False, metadata={"static": True})

    @classmethod
    def create(
        cls,
        model: Any,
        params: Any,
        state: Any,
        optimizer: Optimizer | Outside,
        *,
        frozen: Callable[[str], bool] | None = None,
    ) -> TrainState:
        """The state before the first step. An array of `params` is not updated if `frozen(path)` is true.

        >>> from adinterface.training import Adam, TrainState
        >>> TrainState.create(None, np.ones(2), None, Adam(1e-3)).params
        array([1., 1.])
        """
        return cls(model, params, state, start(optimizer, Parameters.of(params, "params"), frozen))

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return self.opt_state.step

    def __getstate__(self) -> dict[str, Any]:
        trees = {name: _storage.store_tree(getattr(self, name)) for name in _TREES}
        integers = sorted(self._cache.integers)
        return {"version": _storage.VERSION, **trees, "opt_state": self.opt_state, "integers": integers}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        _storage.require_readable(stored)
        trees = {name: _storage.load_tree(*stored[name]) for name in _TREES}
        vars(self).update(trees, opt_state=stored["opt_state"], _cache=_Cache(stored.get("integers", ())))


_TREES = "model", "params", "state"


def _require_train_state(ts: object, order: str) -> None:
    if not isinstance(ts, TrainState):
        raise TypeError(f"ts must be a TrainState, not {describe(ts)}. The order is {order}.")


def compute_gradients(
    objective: Objective, backend: Selector, ts: TrainState, data: Any
) -> tuple[Any, Any, Any, TrainState]:
    """`(grads, loss, stats, ts)`, for `objective(model, params, state, data) -> (loss, new_state, stats)`.

    The returned `ts` has the new state and the old parameters, and keeps the preparation.

    >>> from adinterface.training import SGD, TrainState, compute_gradients
    >>> def objective(model, params, state, data):
    ...     return np.sum((params - data) ** 2), state, None
    >>> ts = TrainState.create(None, np.zeros(2), None, SGD(0.25))
    >>> compute_gradients(objective, ad.AutoNumPy(), ts, np.array([1.0, 2.0]))[:2]
    (array([-2., -4.]), np.float64(5.0))
    """
    _require_train_state(ts, "compute_gradients(objective, backend, ts, data)")
    prepared = ts._cache(objective, backend).gradient
    with detached():
        (loss, (state, stats)), grads = prepared(ts.params, ts.model, with_own_streams(ts.state), data)
    state = with_exact_integers(state, ts.state, ts._cache.integers)
    return grads, loss, stats, TrainState(ts.model, ts.params, state, ts.opt_state, ts._cache)


def apply_gradients(ts: TrainState, grads: Any) -> TrainState:
    """The state after one step of its optimiser. A gradient of `None` skips its array.

    >>> from adinterface.training import SGD, TrainState, apply_gradients
    >>> ts = TrainState.create(None, np.zeros(2), None, SGD(0.25))
    >>> apply_gradients(ts, np.array([-2.0, -4.0])).params
    array([0.5, 1. ])
    """
    _require_train_state(ts, "apply_gradients(ts, grads)")
    opt, params = updated(ts.opt_state, Parameters.of(ts.params, "params"), grads)
    return TrainState(ts.model, params, ts.state, opt, ts._cache)


def _joins_the_step(opt: OptimizerState, backend: Selector, leaves: Sequence[Any]) -> bool:
    """Whether a backend can run the optimiser in one program with the gradient."""
    tensors = [leaf for leaf in leaves if library_of(leaf) is TORCH and leaf.requires_grad]
    # Only the gradient itself sees which tensors are PyTorch's parameters, and runs their hooks.
    if tensors and (backend == AutoTorch() or any(map(hooks_of, tensors))):
        return False
    code = "portable" if opt._outside is None else opt._outside[0]
    return code == "portable" or (code == "optax" and isinstance(backend, AutoJAX))


def train_step(
    objective: Objective, backend: Selector, ts: TrainState, data: Any
) -> tuple[Any, Any, TrainState]:
    """`(loss, stats, ts)`: `compute_gradients` and `apply_gradients` as one compiled program.

    >>> from adinterface.training import SGD, TrainState, train_step
    >>> def objective(model, params, state, data):
    ...     return np.sum((params - data) ** 2), state, None
    >>> ts = TrainState.create(None, np.zeros(2), None, SGD(0.25))
    >>> loss, stats, ts = train_step(objective, ad.AutoNumPy(), ts, np.array([1.0, 2.0]))
    >>> loss, ts.params, ts.step
    (np.float64(5.0), array([0.5, 1. ]), 1)
    """
    _require_train_state(ts, "train_step(objective, backend, ts, data)")
    programs, flat = ts._cache(objective, backend), Flat(ts.params, "params")
    ts.opt_state._migrate(flat)
    if not _joins_the_step(ts.opt_state, backend, flat.leaves):
        grads, loss, stats, ts = compute_gradients(objective, backend, ts, data)
        return loss, stats, apply_gradients(ts, grads)
    opt = programs.settled(ts.opt_state, ts.params)
    plan = opt._next_step(flat.leaves)
    with detached():
        results = programs.step(ts.params, ts.model, with_own_streams(ts.state), data, plan)
    loss, (state, stats), weights, memory = results
    state = with_exact_integers(state, ts.state, ts._cache.integers)
    if opt._floats:
        opt._warn_of_floats("params", opt._floats)
    if flat.modules:  # Their buffers have changed.
        flat = Flat(ts.params, "params")
    params = flat.build([weights.get(place, leaf) for place, leaf in enumerate(flat.leaves)])
    return loss, stats, TrainState(ts.model, params, state, opt._after(memory), ts._cache)
