"""An optimiser's state for a model, and one update of the two."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from adinterface._call.arguments import is_wide
from adinterface._call.shared_memory import overlap
from adinterface._core.errors import StructureError, warn
from adinterface._core.scope import current, kind_of
from adinterface._libraries import NUMPY, TORCH, Array, Like, convert, library_of
from adinterface._pytree.parameters import Parameters, spec_of
from adinterface._pytree.walk import Flat, describe
from adinterface.training import _storage
from adinterface.training._arithmetic import Update, advance, advance_in_place, working_dtype
from adinterface.training._gradients import Moments, Work, array_like, arrays_of, trained, work_for
from adinterface.training._optimizers import Optimizer
from adinterface.training._outside import Code, Outside, OutsideStep, advance_outside, begin, migrated

_T = TypeVar("_T")


@dataclasses.dataclass(eq=False, repr=False)
class OptimizerState:
    """An optimiser and what it remembers of a model.

    Attributes:
        optimizer: The rule and its settings.
        step: The number of updates so far.
    """

    optimizer: Optimizer | Outside
    step: int
    _moments: Moments
    _frozen: frozenset[str]
    _missed: dict[str, int]
    _decays: dict[str, float]
    _outside: tuple[Code, Any] | None
    # The Python floats of which no warning has been given. All the states of a run share this set.
    _floats: set[str]

    def __repr__(self) -> str:
        return f"<state of {self.optimizer!r} for {len(self._moments)} arrays, at step {self.step}>"

    def _migrate(self, flat: Flat) -> None:
        """Give a state that was stored for flat lists the structure of the parameters, which it lacked."""
        if self._outside and self._outside[0] == "stored lists" and not isinstance(self.optimizer, Optimizer):
            slots = trained(parameters := Parameters(flat), self._moments, self._frozen)
            order = [slots[path] for path in self._moments if path in slots]
            self._outside = migrated(self.optimizer, self._outside[1], parameters, order)

    def _next_step(self, leaves: Iterable[Any]) -> Update | OutsideStep:
        optimizer = self.optimizer
        if not isinstance(optimizer, Optimizer):
            assert self._outside is not None
            return OutsideStep(optimizer.update, *self._outside, self._moments, self._frozen)
        rate, bound = optimizer._rate(self.step), [] if optimizer._bound is None else [optimizer._bound]
        groups: dict[tuple[int, float | None], int] = {(0, None): 0}
        rows = {
            path: groups.setdefault((self._missed.get(path, 0), self._decays.get(path)), len(groups))
            for path in self._decays | self._missed
        }
        # A 64-bit array among the arguments would put raw JAX code in 64-bit mode.
        coefficients = np.array(
            [optimizer._coefficients(rate, self.step + 1 - lag, decay) + bound for lag, decay in groups],
            np.float64 if is_wide("raw", leaves) else np.float32,
        )
        return Update(type(optimizer), coefficients, rows, bool(bound), self._moments, self._frozen)

    def _after(self, memory: Any) -> OptimizerState:
        """The state after a step that gave the moments of the parameters it updated, or an outside state."""
        moments, missed, outside = self._moments, self._missed, self._outside
        if outside is not None:
            outside = outside[0], memory
        else:
            if len(memory) < len(moments):
                missed = missed | {path: missed.get(path, 0) + 1 for path in moments if path not in memory}
            moments = moments | memory
        return OptimizerState(
            self.optimizer, self.step + 1, moments, self._frozen, missed, self._decays, outside, self._floats
        )

    def _warn_of_floats(self, name: str, with_gradient: Iterable[str]) -> None:
        """Say once that the Python floats among these paths stay as they are."""
        if paths := sorted(self._floats.intersection(with_gradient)):
            self._floats.difference_update(paths)
            warn(
                f"{name} holds a Python float at {', '.join(paths)}, which gets a gradient but is not "
                "updated.\nTo train it, hold it as an array, such as np.array(0.0). To keep it, pass "
                f"frozen=lambda path: path in {paths}."
            )

    def _moved(self, likes: Mapping[str, Like]) -> OptimizerState:
        """The same state, with the moments of each path in `likes` as arrays of that kind."""
        moments = {
            path: tuple(m if kind_of(m) == like else like.make(m) for m in self._moments[path])
            for path, like in likes.items()
        }
        return dataclasses.replace(self, _moments=self._moments | moments)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _storage.VERSION,
            "optimizer": _storage.store_optimizer(self.optimizer, self._decays),
            "outside": self._outside and (self._outside[0], *_storage.store_tree(self._outside[1])),
            "step": self.step,
            "moments": {path: [convert(m, NUMPY, None) for m in ms] for path, ms in self._moments.items()},
            "frozen": sorted(self._frozen),
            "missed": self._missed,
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        _storage.require_readable(stored)
        self.optimizer, self.step = _storage.load_optimizer(*stored["optimizer"]), stored["step"]
        self._moments = {path: tuple(map(np.array, arrays)) for path, arrays in stored["moments"].items()}
        self._frozen, self._missed = frozenset(stored["frozen"]), dict(stored["missed"])
        self._decays = stored["optimizer"][1].get("decays", {})
        outside = stored.get("outside")
        if outside and outside[0] == "optax" and stored["version"] < 3:
            outside = "stored lists", *outside[1:]
        self._outside, self._floats = outside and (outside[0], _storage.load_tree(*outside[1:])), set()


def _require_optimizer(optimizer: object) -> None:
    """Refuse what is neither a built-in optimiser nor has `init` and `update`."""
    if isinstance(optimizer, type | types.FunctionType):
        remedy = f"Call it first, as in {optimizer.__name__}(1e-3)."
    elif isinstance(optimizer, Optimizer) or all(
        callable(getattr(optimizer, n, None)) for n in ("init", "update")
    ):
        return
    elif hasattr(optimizer, "param_groups"):
        remedy = (
            "adinterface.training has SGD, Adam and AdamW. To keep this one, store each array of ad.gradient "
            "in its parameter's .grad, and call its step() yourself."
        )
    else:
        remedy = (
            "An optimiser of your own needs init(params) and update(grads, state, params), as Optax's have."
        )
    raise TypeError(
        f"The optimiser must be one such as Adam(1e-3) or optax.adam(1e-3), not {describe(optimizer)}.\n"
        + remedy
    )


def _require_apart(parameters: Parameters, slots: Iterable[int], held: set[int]) -> None:
    """Refuse two arrays in one memory. A step would untie them, unless it were made in place."""
    views = {}
    for slot in slots:
        leaf = parameters.leaves[slot]
        is_viewable = library_of(leaf) is TORCH and leaf.is_cpu and not TORCH.is_transformed(leaf)
        if is_viewable and leaf.element_size() == 2:  # NumPy would get a copy of bfloat16.
            leaf = leaf.detach().view(TORCH.module.int16)
        view = convert(leaf, NUMPY, None) if is_viewable else leaf
        views[slot] = view, -1 if slot in held else slot, parameters.places[slot]
    if (shared := overlap(views)) is not None:
        first, second = map(parameters.flat.path, sorted(shared))
        raise StructureError(
            f"{first} and {second} are different arrays that share memory, which an update would not keep.\n"
            "To tie them, hold the one array, and take its view in the loss. Otherwise copy one of them."
        )


def start(
    optimizer: Optimizer | Outside, parameters: Parameters, frozen: Callable[[str], bool] | None
) -> OptimizerState:
    """The state of an optimiser before its first step."""
    name = parameters.flat.name
    _require_optimizer(optimizer)
    if frozen is not None and not callable(frozen):
        raise TypeError(f"frozen must be a function from a path to a bool, not {describe(frozen)}.")
    arrays = arrays_of(parameters)
    paths: list[list[str]] = [[] for _ in parameters.leaves]
    for place, slot in enumerate(parameters.slots):
        if slot is not None:
            paths[slot].append(parameters.inner_path(place))
    held = set() if frozen is None else {slot for slot, own in enumerate(paths) if any(map(frozen, own))}
    _require_apart(parameters, arrays.values(), held)
    moments = {}
    for path, slot in arrays.items():
        if slot not in held:
            leaf = parameters.leaves[slot]
            shape, dtype = spec_of(leaf)
            moments[path] = tuple(
                array_like(leaf).make(np.zeros(shape, working_dtype(dtype)), fresh=True)
                for _ in range(optimizer._moments if isinstance(optimizer, Optimizer) else 0)
            )
    if not moments:
        why = "frozen is true for each of its arrays" if arrays else "it holds no float array"
        raise StructureError(
            f"{name} has nothing to train: {why}.\nPython floats are not updated, so hold a number that "
            "should be trained as np.array(1.0)."
        )
    floats = {own[0] for slot, own in enumerate(paths) if slot not in held and own[0] not in arrays}
    decays, outside = {}, None
    if isinstance(optimizer, Optimizer):
        decays = optimizer._decays({path: paths[arrays[path]] for path in moments})
    else:
        outside = begin(optimizer, parameters, [arrays[path] for path in moments])
    resting = frozenset(arrays.keys() - moments.keys())
    return OptimizerState(optimizer, 0, moments, resting, {}, decays, outside, floats)


def setup(
    optimizer: Optimizer | Outside, model: Any, frozen: Callable[[str], bool] | None = None
) -> OptimizerState:
    """The state of `optimizer` for the float arrays of `model`, but for those where `frozen(path)` is true.

    The optimiser is a built-in one, or any object with Optax's `init` and `update`.

    >>> from adinterface.training import Adam, setup
    >>> model = {"w": np.ones(2), "b": np.ones(1)}
    >>> setup(Adam(1e-3), model, frozen=lambda path: path == "b").step
    0
    """
    return start(optimizer, Parameters.of(model, "model"), frozen)


def update(opt: OptimizerState, model: _T, grads: Any, *, inplace: bool = False) -> tuple[OptimizerState, _T]:
    """One step: the new optimiser state and the new model. A gradient of `None` skips its array.

    Nothing is changed unless `inplace=True`, which writes into the arrays of `model` and into `opt`, and
    returns those two.

    >>> from adinterface.training import SGD, setup, update
    >>> model = {"w": np.array([1.0, 2.0]), "layers": 3}
    >>> opt, model = update(setup(SGD(0.5), model), model, {"w": np.array([2.0, 2.0]), "layers": None})
    >>> model
    {'w': array([0., 1.]), 'layers': 3}
    """
    if not isinstance(opt, OptimizerState):
        raise TypeError(f"update takes what setup(optimizer, model) returned, not {describe(opt)}.")
    parameters = Parameters.of(model, "model")
    if not inplace:
        return updated(opt, parameters, grads)
    step, work = _checked(opt, parameters, grads)
    for item in work:
        library = library_of(item.weight)
        if library is None or isinstance(item.weight, np.generic) or not library.is_writable(item.weight):
            raise StructureError(
                f"{parameters.path(item.slot)} is immutable, read-only or traced, so it cannot be updated in "
                "place.\nLeave inplace out, and use the model that update returns."
            )
    if isinstance(step, Update):
        advance_in_place(step, work)
        memory = {item.path: step.moments[item.path] for item in work}
    else:
        weights, memory = advance_outside(step, parameters, work)
        for item, weight in zip(work, weights, strict=True):
            kind_of(weight).library.write(item.weight, weight)
    vars(opt).update(vars(opt._after(memory)))
    return opt, model


def planned(step: Update | OutsideStep, parameters: Parameters, grads: Any) -> list[Work]:
    """The arrays that a step reads. A built-in optimiser skips those with no gradient."""
    work = work_for(parameters, grads, step.moments, step.frozen)
    return [item for item in work if item.gradient is not None] if isinstance(step, Update) else work


def applied(
    step: Update | OutsideStep, parameters: Parameters, work: Sequence[Work]
) -> tuple[dict[int, Array], Any]:
    """The new arrays by their slots, and what the optimiser now remembers."""
    weights, memory = (
        advance(step, work) if isinstance(step, Update) else advance_outside(step, parameters, work)
    )
    return {item.slot: weight for item, weight in zip(work, weights, strict=True)}, memory


def _checked(
    opt: OptimizerState, parameters: Parameters, grads: Any
) -> tuple[Update | OutsideStep, list[Work]]:
    opt._migrate(parameters.flat)
    step = opt._next_step(parameters.leaves)
    work = planned(step, parameters, grads)
    if opt._floats:
        pairs = zip(parameters.paths(), parameters.match(grads, "grads"), strict=True)
        opt._warn_of_floats(parameters.flat.name, [path for path, found in pairs if found[0][1] is not None])
    if current() is None:
        step = step._replace(moments=opt._moved({w.path: array_like(w.weight) for w in work})._moments)
    return step, work


def updated(opt: OptimizerState, parameters: Parameters, grads: Any) -> tuple[OptimizerState, Any]:
    step, work = _checked(opt, parameters, grads)
    weights, memory = applied(step, parameters, work)
    leaves = [weights.get(slot, leaf) for slot, leaf in enumerate(parameters.leaves)]
    return opt._after(memory), parameters.replace(leaves)
