"""The IR once it is closed: a function from inputs to outputs, to run on any backend or to analyse."""

from __future__ import annotations

import functools
import hashlib
import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from adinterface._core.backend import Backend, Values, ValuesMap
from adinterface._core.errors import trace_error
from adinterface._core.scope import Scope, scope_for
from adinterface._core.traced import TracedArray
from adinterface._ir.nodes import Application, Node, live
from adinterface._ir.operation import Operation, inherited, positions_in
from adinterface._ir.primitive import PRIMITIVES, Params, Primitive, kernel_of
from adinterface._ir.region import Region
from adinterface._ir.rules import on_values
from adinterface._libraries import Array, Spec, is_inexact, shared_spec

_T = TypeVar("_T")


class Step(NamedTuple):
    """One application. `args` and `results` are slots, and a primitive has one result."""

    operation: Primitive | Operation
    args: tuple[int, ...]
    params: Params
    results: tuple[int, ...]

    def pruned(self, needed: Container[int]) -> Step:
        """A step that gives those of these results that are `needed`, with the fewest arguments."""
        operation = self.operation
        if not isinstance(operation, Operation):
            return self
        used = [slot in needed for slot in self.results]
        kept, given, params = operation._pruned(len(self.args), used, self.params)
        return Step(
            operation, tuple(self.args[i] for i in kept), params, tuple(self.results[j] for j in given)
        )


@dataclass(eq=False, repr=False)
class Function:
    """A traced body as straight-line code over numbered slots, each written once (SSA). It never changes.

    A backend needs only `on`, `input_specs`, `output_specs` and `sources`.

    Attributes:
        arity: The first so many slots are the inputs. What the body captured is among them.
        specs: The shape and dtype of every slot.
        constants: The NumPy array in each slot that is neither an input nor a result.
        steps: Each comes after those whose results it reads, and some output needs it.
        outputs: Their slots, which may repeat, or be those of inputs or constants.
        derived: For transformations to keep what they made of it, such as its pullback.
    """

    arity: int
    specs: Sequence[Spec]
    constants: Mapping[int, Array]
    steps: Sequence[Step]
    outputs: Sequence[int]
    derived: dict[Hashable, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<function of {self.arity} inputs, {len(self.steps)} steps and {len(self.outputs)} outputs>"

    @property
    def input_specs(self) -> Sequence[Spec]:
        return self.specs[: self.arity]

    @property
    def output_specs(self) -> Sequence[Spec]:
        return [self.specs[slot] for slot in self.outputs]

    @functools.cached_property
    def sources(self) -> Sequence[int]:
        """For each output, one bit for each input that its derivative may come from."""
        return self._flow(derivatives=True)

    @functools.cached_property
    def reads(self) -> Sequence[int]:
        """For each output, one bit for each input that its value may come from."""
        return self._flow(derivatives=False)

    @functools.cached_property
    def fingerprint(self) -> bytes:
        """A structural hash, equal for two functions only if they do the same.

        It is the same in every process, unless the function calls back into Python code.
        """
        steps = [
            (_name(operation), args, _plain([*params.items()])) for operation, args, params, _ in self.steps
        ]
        content = self.arity, _plain(self.specs), _plain([*self.constants.items()]), steps, [*self.outputs]
        return hashlib.sha256(repr(content).encode()).digest()

    def kept(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """`make()`, once for each key, in `derived`."""
        if key not in self.derived:
            self.derived[key] = make()
        found: _T = self.derived[key]
        return found

    def bodies(self) -> Iterator[Function]:
        """The functions that its own steps run, as those of loops and branches."""
        return (body for step in self.steps for body in functions_in(step.params))

    def nested(self) -> Iterator[Function]:
        """Itself, and the bodies at any depth."""
        yield self
        for body in dict.fromkeys(self.bodies()):
            yield from body.nested()

    @functools.cached_property
    def calls_back(self) -> bool:
        """Whether it runs Python code of the user's, itself or in one of its bodies."""
        is_own = any(step.operation.name == "callback" for step in self.steps)
        return is_own or any(body.calls_back for body in self.bodies())

    def _flow(self, derivatives: bool) -> Sequence[int]:
        carries = [not derivatives or is_inexact(spec.dtype) for spec in self.specs]
        bits = self.slots([carries[slot] << slot for slot in range(self.arity)], 0)
        for operation, args, params, results in self.steps:
            chosen: Iterable[Sequence[int]]
            if isinstance(operation, Operation):
                flow = operation.sources if derivatives else operation.reads
                chosen = (
                    [args[i] for i in positions_in(own)] for own in flow(len(args), len(results), params)
                )
            else:
                chosen = [args if operation.differentiable or not derivatives else ()]
            for slot, read in zip(results, chosen, strict=True):
                for arg in read if carries[slot] else ():
                    bits[slot] |= bits[arg]
        return [bits[slot] for slot in self.outputs]

    def cut(self, inputs: Sequence[int], outputs: Sequence[int]) -> Function:
        """The part that computes the slots `outputs` from any slots `inputs` that suffice.

        This is dead code elimination (DCE): a loop or a branch also loses the results that nothing needs.
        """
        given = set(inputs)
        needed, kept = set(outputs) - given, []
        for step in reversed(self.steps):
            if needed.isdisjoint(step.results):
                continue
            kept.append(step := step.pruned(needed) if isinstance(step.operation, Operation) else step)
            needed.update([slot for slot in step.args if slot not in given])
        kept.reverse()
        constants = [slot for slot in self.constants if slot in needed]
        order = [*inputs, *constants, *(slot for step in kept for slot in step.results)]
        made = {old: new for new, old in enumerate(order)}
        # A step may be kept for one result while another of its results is given.
        read = made | {old: new for new, old in enumerate(inputs)}
        return Function(
            len(inputs),
            [self.specs[slot] for slot in order],
            {made[slot]: self.constants[slot] for slot in constants},
            [
                Step(operation, tuple([read[s] for s in args]), params, tuple([made[s] for s in results]))
                for operation, args, params, results in kept
            ],
            [read[slot] for slot in outputs],
        )

    def selected(self, inputs: Iterable[int], outputs: Iterable[int]) -> Function:
        """`cut`, to some of the inputs and outputs, by their positions."""
        return self.cut(list(inputs), [self.outputs[position] for position in outputs])

    def slots(self, inputs: Sequence[Any], other: Any = None) -> list[Any]:
        """A list with an entry for every slot, to fill in while walking the steps."""
        return [*inputs, *[other] * (len(self.specs) - self.arity)]

    def with_constants(self, inputs: Sequence[Array]) -> list[Array]:
        """`slots`, with the constants in their places."""
        values = self.slots(inputs)
        for slot, array in self.constants.items():
            values[slot] = array
        return values

    @functools.cached_property
    def _last_reads(self) -> Sequence[set[int]]:
        """The slots that each step is the last to need."""
        needed, ends = set(self.outputs), []
        for step in reversed(self.steps):
            ends.append(set(step.args) - needed)
            needed.update(step.args)
        return ends[::-1]

    def on(self, backend: Backend | None) -> ValuesMap:
        """The body as a function of a backend's values, or with `None`, of NumPy arrays.

        The kernels are looked up now, so a loop should do this once.
        """
        blank = self.slots([])
        for slot, array in self.constants.items():
            blank[slot - self.arity] = array if backend is None else backend.constant(array)
        calls = [
            (_bound(step, backend), _reader(step.args), _place(step), ended)
            for step, ended in zip(self.steps, self._last_reads, strict=True)
        ]
        read_outputs = _reader(self.outputs)

        def replay(inputs: Values) -> Values:
            values = [*inputs, *blank]
            for kernel, read, place, ended in calls:
                values[place] = kernel(*read(values))
                # Otherwise a loop that fills an array would keep every version of it.
                for slot in ended:
                    values[slot] = None
            return list(read_outputs(values))

        return replay

    def within(self, scope: Scope | None) -> Callable[[Sequence[Array]], list[Array]]:
        """`on`, for up-to-date traced arrays on the backend of `scope`, or with `None`, for NumPy arrays."""
        if scope is None:
            plain = self.on(None)
            return lambda args: list(plain(args))
        replay, outputs = self.on(scope.backend), list(zip(self.output_specs, self.sources, strict=True))
        return lambda args: [
            TracedArray(value, *spec, scope, inherited(args, bits))
            for value, (spec, bits) in zip(replay([arg._value for arg in args]), outputs, strict=True)
        ]

    def __call__(self, *args: Array) -> list[Array]:
        """The outputs for NumPy arrays, traced arrays or a mixture."""
        scope, args = scope_for(args)
        return self.within(scope)(args)


def functions_in(params: Params) -> Iterator[Function]:
    """The functions among the parameters of a step."""
    for value in params.values():
        yield from (item for item in (value if type(value) is tuple else [value]) if type(item) is Function)


def with_functions(params: Params, change: Callable[[Function], Function]) -> dict[str, Any]:
    """The parameters of a step, with `change` applied to each function among them."""

    def changed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(changed, value))
        return change(value) if type(value) is Function else value

    return {name: changed(value) for name, value in params.items()}


def _name(operation: Primitive | Operation) -> object:
    is_built_in = isinstance(operation, Operation) or PRIMITIVES.get(operation.name) is operation
    return operation.name if is_built_in else id(operation)


def _plain(value: Any) -> object:
    """A parameter or a constant as something whose `repr` tells it from all others."""
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest()
    if type(value) is Function:
        return value.fingerprint
    return value if isinstance(value, int | float | str | Region | np.dtype | None) else ["object", id(value)]


def function_of(
    inputs: Sequence[Node], outputs: Values, is_outside: Callable[[Node], bool]
) -> tuple[Function, list[Node]]:
    """The function that computes `outputs`, and the outside nodes that follow its `inputs`."""
    given = set(inputs)
    nodes, outside, arrays = live(outputs, lambda node: node in given or is_outside(node))
    captured = [node for node in outside if node not in given]
    constants = [node for node in nodes if node.name == "constant"]
    first = [*inputs, *captured, *constants, *arrays]
    slots = {id(value): slot for slot, value in enumerate(first)}
    specs, steps, has_operation = [shared_spec(value.shape, value.dtype) for value in first], [], False
    for node in nodes:
        slot = len(specs)
        operation: Primitive | Operation
        if node.primitive is not None:
            operation, results = node.primitive, (slot,)
            specs.append(shared_spec(node.shape, node.dtype))
        elif isinstance(node, Application):
            specs += [shared_spec(*spec) for spec in node.specs]
            operation, results, has_operation = node.operation, tuple(range(slot, len(specs))), True  # type: ignore[assignment]
        elif node.name == "input":
            raise trace_error("A traced array left the body that made it", "Return it from that body.")
        else:
            if node.name == "result":
                slots[id(node)] = slots[id(node.args[0])] + node.params["position"]
            continue
        slots[id(node)] = slot
        steps.append(
            tuple.__new__(Step, (operation, tuple([slots[id(a)] for a in node.args]), node.params, results))
        )
    arity, ends = len(inputs) + len(captured), [slots[id(value)] for value in outputs]
    function = Function(
        arity, specs, dict(enumerate([*(c.value for c in constants), *arrays], arity)), steps, ends
    )
    if not has_operation:
        return function, captured
    # An operation may have results that nothing needs, and arguments that only those need.
    used = functools.reduce(operator.or_, function.reads, 0)
    kept = [slot for slot in positions_in(used) if slot >= len(inputs)]
    return function.cut([*range(len(inputs)), *kept], ends), [first[slot] for slot in kept]


def _reader(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """A function that picks those slots, at a fraction of the cost of a comprehension."""
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _place(step: Step) -> Any:
    """Where a step's kernel puts what it returns. The results of an operation have consecutive slots."""
    first = step.results[0]
    return slice(first, first + len(step.results)) if isinstance(step.operation, Operation) else first


def _bound(step: Step, backend: Backend | None) -> Callable[..., Any]:
    """A step as a function of values."""
    operation, params = step.operation, step.params
    if isinstance(operation, Operation):
        return operation._bound(backend, params)
    kernel = operation.numpy if backend is None else kernel_of(backend, operation)
    if kernel is not None:
        return functools.partial(kernel, **params) if params else kernel
    return lambda *values: on_values(backend, lambda arrays: [operation(*arrays, **params)], values)[0]
