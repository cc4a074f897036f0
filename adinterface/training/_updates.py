"""An optimiser's state, and one update of a structure's arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from adinterface import _primitives as p
from adinterface._call.arguments import is_wide
from adinterface._call.styles import call_portably
from adinterface._core.checks import check
from adinterface._core.errors import StructureError
from adinterface._core.scope import current, kind_of
from adinterface._libraries import NUMPY, Array, DType, Like, convert, library_of, real_dtype
from adinterface._structure.parameters import Parameters, as_kind, at_rest, is_numeric_array, spec_of
from adinterface._structure.walk import describe
from adinterface.training import _storage
from adinterface.training._optimizers import Optimizer

_T = TypeVar("_T")
Moments = dict[str, tuple[Array, ...]]


class Step(NamedTuple):
    """All that one update needs of an optimiser. From one step to the next, only its arrays change.

    `coefficients` has a row for each number of updates that some parameter has missed, and `rows` names the
    row of each parameter that has missed any.
    """

    rule: type[Optimizer]
    coefficients: Array
    rows: dict[str, int]
    moments: Moments
    frozen: frozenset[str]


@dataclasses.dataclass(eq=False, repr=False)
class OptimizerState:
    """An optimiser and what it remembers of a model.

    Attributes:
        optimizer: The rule and its settings.
        step: The number of updates so far.
    """

    optimizer: Optimizer
    step: int
    _moments: Moments
    _frozen: frozenset[str]
    _missed: dict[str, int]

    def __repr__(self) -> str:
        return f"<state of {self.optimizer!r} for {len(self._moments)} arrays, at step {self.step}>"

    def _next_step(self, leaves: Iterable[Any]) -> Step:
        optimizer, rate = self.optimizer, self.optimizer._rate(self.step)
        lags = sorted({0, *self._missed.values()})
        # A 64-bit array among the arguments would put raw JAX code in 64-bit mode.
        coefficients = np.array(
            [optimizer._coefficients(rate, self.step + 1 - lag) for lag in lags],
            np.float64 if is_wide("raw", leaves) else np.float32,
        )
        rows = {path: lags.index(lag) for path, lag in self._missed.items()}
        return Step(type(optimizer), coefficients, rows, self._moments, self._frozen)

    def _after(self, moments: Moments) -> OptimizerState:
        """The state after a step that updated the parameters in `moments`."""
        missed = self._missed
        if len(moments) < len(self._moments):
            missed = missed | {path: missed.get(path, 0) + 1 for path in self._moments if path not in moments}
        return OptimizerState(self.optimizer, self.step + 1, self._moments | moments, self._frozen, missed)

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
            "optimizer": _storage.store_optimizer(self.optimizer),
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


def _working_dtype(dtype: DType) -> DType:
    """In half precision, Adam's `eps` and most squared gradients would be zero."""
    return dtype if dtype.itemsize > 2 else np.dtype(np.float32)


def array_like(leaf: Any) -> Like:
    """The kind of a leaf, but an array even at shape `()`."""
    return kind_of(leaf)._replace(form="array")


def _arrays_of(parameters: Parameters) -> dict[str, int]:
    """The slot of each array, by its path. Python floats are differentiated, but they are never updated."""
    pairs = enumerate(zip(parameters.paths(), parameters.leaves, strict=True))
    slots = [(path, slot) for slot, (path, leaf) in pairs if kind_of(leaf).form != "number"]
    if len(found := dict(slots)) < len(slots):
        path = next(path for path, slot in slots if found[path] != slot)
        raise StructureError(f"Two arrays have the path {path}.\nGive them keys whose reprs differ.")
    return found


def start(
    optimizer: Optimizer, parameters: Parameters, frozen: Callable[[str], bool] | None
) -> OptimizerState:
    """The state of an optimiser before its first step."""
    name = parameters.flat.name
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"The optimiser must be one such as Adam(1e-3), not {describe(optimizer)}.")
    if frozen is not None and not callable(frozen):
        raise TypeError(f"frozen must be a function from a path to a bool, not {describe(frozen)}.")
    arrays = _arrays_of(parameters)
    held = set()
    if frozen is not None:
        places = enumerate(parameters.slots)
        held = {slot for place, slot in places if slot is not None and frozen(parameters.inner_path(place))}
    moments = {}
    for path, slot in arrays.items():
        if slot not in held:
            leaf = parameters.leaves[slot]
            shape, dtype = spec_of(leaf)
            moments[path] = tuple(
                array_like(leaf).make(np.zeros(shape, _working_dtype(dtype)), fresh=True)
                for _ in range(optimizer._moments)
            )
    if not moments:
        why = "frozen is true for each of its arrays" if arrays else "it holds no float array"
        raise StructureError(
            f"{name} has nothing to train: {why}.\nPython floats are not updated, so hold a number that "
            "should be trained as np.array(1.0)."
        )
    return OptimizerState(optimizer, 0, moments, frozenset(arrays.keys() - moments.keys()), {})


def trained(parameters: Parameters, moments: Moments, frozen: Collection[str]) -> dict[str, int]:
    """The slot of each array to update, by its path. The structure must be the one that was set up."""
    name, remedy = parameters.flat.name, "Set the optimiser up again for this structure."
    slots = {path: slot for path, slot in _arrays_of(parameters).items() if path not in frozen}
    for path, slot in slots.items():
        if path not in moments:
            raise StructureError(f"The optimiser has no state for {parameters.path(slot)}.\n{remedy}")
        shape = spec_of(parameters.leaves[slot]).shape
        if moments[path] and tuple(moments[path][0].shape) != shape:
            raise StructureError(
                f"{parameters.path(slot)} has the shape {shape}, but had {tuple(moments[path][0].shape)} "
                f"when the optimiser was set up.\n{remedy}"
            )
    if len(slots) < len(moments):
        # A module's parameter that no longer requires a gradient is still there, and is skipped.
        resting = {
            parameters.inner_path(place) for place, slot in enumerate(parameters.slots) if slot is None
        }
        for path in moments:
            if path not in slots and path not in resting:
                raise StructureError(f"The optimiser has a state for {path}, which {name} lacks.\n{remedy}")
    return slots


def _gradient(parameters: Parameters, slot: int, found: Sequence[tuple[int, Any]]) -> Array | None:
    """The gradient of one array, from what `grads` holds at each place where the array stands."""
    spec = spec_of(parameters.leaves[slot])
    given = [(place, value) for place, value in found if value is not None]
    for place, value in given:
        if not (is_numeric_array(value) or isinstance(value, float | complex)) or (
            spec_of(value).shape != spec.shape
        ):
            raise StructureError(
                f"{parameters.path_in('grads', place)} is {describe(value)}, where an array of shape "
                f"{spec.shape} is expected.\nGive it the shape of its parameter, or None to skip that."
            )
        if spec_of(value).dtype.kind == "c" and spec.dtype.kind != "c":
            raise StructureError(
                f"{parameters.path_in('grads', place)} is complex, but its parameter is real.\n"
                "Pass its real part."
            )
        if value is not given[0][1]:
            first, path = parameters.path_in("grads", given[0][0]), parameters.path_in("grads", place)
            message = (
                f"{first} and {path} differ, but one array stands at both places.\n"
                "Give its total gradient at each, as ad.gradient does, or at one with None at the other."
            )
            call_portably(_require_same, given[0][1], value, message)
    if not given:
        return None
    return at_rest(given[0][1]) if is_numeric_array(given[0][1]) else np.asarray(given[0][1])


def _require_same(first: Array, second: Array, message: str) -> None:
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    check(same, lambda: StructureError(message))


class Work(NamedTuple):
    """One array to update."""

    path: str
    slot: int
    weight: Array
    gradient: Array


def work_for(parameters: Parameters, grads: Any, step: Step) -> list[Work]:
    """The arrays that have a gradient. It raises for any misfit, so nothing can fail halfway through."""
    slots = trained(parameters, step.moments, step.frozen)
    if grads is None:
        raise StructureError("grads is None.\nPass what ad.gradient returned.")
    try:
        found = parameters.match(grads, "grads")
    except StructureError as error:
        if type(grads) is tuple and len(grads) == 2:
            error.add_note("If grads is what value_and_gradient returned, unpack it: loss, grads = ...")
        raise
    gradients = [_gradient(parameters, slot, places) for slot, places in enumerate(found)]
    return [
        Work(path, slot, at_rest(parameters.leaves[slot]), gradients[slot])
        for path, slot in slots.items()
        if gradients[slot] is not None
    ]


def _arithmetic(
    rule: type[Optimizer], table: Array, rows: Sequence[int], groups: Sequence[Sequence[Array]]
) -> list[list[Array]]:
    """Portable code. Each group is a weight, its gradient and its moments."""

    @functools.cache
    def coefficients(row: int, dtype: DType) -> list[Array]:
        return list(p.cast(table[row], dtype))

    results = []
    for row, group in zip(rows, groups, strict=True):
        dtype = _working_dtype(group[0].dtype)
        arrays = [p.cast(array, dtype) for array in group]
        apply = functools.partial(rule._apply, coefficients(row, real_dtype(dtype)))
        if dtype.kind == "c":  # Two real parameters, as in PyTorch.
            new = list(map(p.complex, apply(*map(p.real, arrays)), apply(*map(p.imag, arrays))))
        else:
            new = apply(*arrays)
        results.append([p.cast(new[0], group[0].dtype), *new[1:]])
    return results


def advance(step: Step, work: Sequence[Work]) -> tuple[list[Array], Moments]:
    """The new arrays, each of the old one's kind, and their new moments."""
    groups = [(item.weight, item.gradient, *step.moments[item.path]) for item in work]
    rows = [step.rows.get(item.path, 0) for item in work]
    results = call_portably(_arithmetic, step.rule, step.coefficients, rows, groups)
    weights = [as_kind(new[0], kind_of(w.weight), fresh=True) for w, new in zip(work, results, strict=True)]
    moments = {
        item.path: tuple(
            as_kind(moment, array_like(old), fresh=True)
            for moment, old in zip(new[1:], step.moments[item.path], strict=True)
        )
        for item, new in zip(work, results, strict=True)
    }
    return weights, moments


def setup(optimizer: Optimizer, model: Any, frozen: Callable[[str], bool] | None = None) -> OptimizerState:
    """The state of `optimizer` for the float arrays of `model`, but for those where `frozen(path)` is true.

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
    >>> model = {"w": np.array([1.0, 2.0]), "scale": 3.0}
    >>> opt, model = update(setup(SGD(0.5), model), model, {"w": np.array([2.0, 2.0]), "scale": 1.0})
    >>> model
    {'w': array([0., 1.]), 'scale': 3.0}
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
    # One array at a time, so that the scratch memory never exceeds a few times the largest.
    for item in work:
        weights, moments = advance(step, [item])
        olds = item.weight, *step.moments[item.path]
        for old, new in zip(olds, (*weights, *moments[item.path]), strict=True):
            kind_of(old).library.write(old, new)
    vars(opt).update(vars(opt._after({item.path: step.moments[item.path] for item in work})))
    return opt, model


def _checked(opt: OptimizerState, parameters: Parameters, grads: Any) -> tuple[Step, list[Work]]:
    step = opt._next_step(parameters.leaves)
    work = work_for(parameters, grads, step)
    if current() is None:
        step = step._replace(moments=opt._moved({w.path: array_like(w.weight) for w in work})._moments)
    return step, work


def updated(opt: OptimizerState, parameters: Parameters, grads: Any) -> tuple[OptimizerState, Any]:
    step, work = _checked(opt, parameters, grads)
    weights, moments = advance(step, work)
    leaves = parameters.leaves.copy()
    for item, weight in zip(work, weights, strict=True):
        leaves[item.slot] = weight
    return opt._after(moments), parameters.replace(leaves)
