"""What each operation of control flow takes and gives. A backend's own construct must mean the same."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adinterface._core.operation import Operation
from adinterface._core.primitive import Params
from adinterface._libraries import Array, Spec


class Scan(Operation):
    """`scan(*state, *xs, *captured, body=, length=, states=, items=, reverse=)` gives `[*state, *ys]`.

    There are `states` arrays of state and `items` of `xs`, each with `length` rows, at least one. `body` maps
    `(*state, *a row of each of xs, *captured)` to `(*state, *a row of each of ys)`. With `reverse`, the last
    rows come first.
    """

    name = "scan"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        specs, states = params["body"].output_specs, params["states"]
        return [*specs[:states], *(Spec((params["length"], *y.shape), y.dtype) for y in specs[states:])]

    def default(self, args: Sequence[Array], params: Params) -> Sequence[Array]:
        states, end, step = (
            params["states"],
            params["states"] + params["items"],
            -1 if params["reverse"] else 1,
        )
        state, rows = args[:states], []
        for i in range(params["length"])[::step]:
            results = params["body"](*state, *(x[i] for x in args[states:end]), *args[end:])
            state = results[:states]
            rows.append(results[states:])
        return [*state, *(np.stack(ys[::step]) for ys in zip(*rows, strict=True))]


class While(Operation):
    """`while_loop(*state, *captured, body=)` gives the last state.

    `body` maps the same arguments to the next state. It runs while the state's first array, a boolean scalar,
    is true.
    """

    name = "while_loop"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return args[: len(params["body"].outputs)]

    def default(self, args: Sequence[Array], params: Params) -> Sequence[Array]:
        count = len(params["body"].outputs)
        state = args[:count]
        while state[0]:
            state = params["body"](*state, *args[count:])
        return state


class Cond(Operation):
    """`cond(predicate, *operands, branches=)` gives `branches[predicate](*operands)`.

    The predicate is a boolean scalar, and the two branches have the same inputs and outputs.
    """

    name = "cond"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return list(params["branches"][0].output_specs)

    def default(self, args: Sequence[Array], params: Params) -> Sequence[Array]:
        return list(params["branches"][bool(args[0])](*args[1:]))


class Checkpoint(Operation):
    """`checkpoint(*args, body=)` gives `body(*args)`. A compiler shares no work between it and the rest."""

    name = "checkpoint"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return list(params["body"].output_specs)

    def default(self, args: Sequence[Array], params: Params) -> Sequence[Array]:
        return list(params["body"](*args))


scan, while_loop, cond, checkpoint = Scan(), While(), Cond(), Checkpoint()
