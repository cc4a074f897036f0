"""One update of a structure's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from adinterface._core.errors import StructureError
from adinterface._core.scope import current, kind_of
from adinterface._libraries import Array, library_of
from adinterface._pytree.parameters import Parameters
from adinterface._pytree.walk import describe
from adinterface.training._arithmetic import Update, advance, advance_in_place
from adinterface.training._gradients import Work, array_like, work_for
from adinterface.training._optimizers import Optimizer
from adinterface.training._outside import Outside, OutsideStep, advance_outside
from adinterface.training._state import OptimizerState, start

_T = TypeVar("_T")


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
