"""Random numbers as inputs of a program: noted while `f` is recorded, and drawn by NumPy before each call."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.backend import Value
from adinterface._core.checks import OtherPath, peek
from adinterface._core.errors import NotConcreteError
from adinterface._core.scope import current, kind_of, value_for
from adinterface._core.traced import TracedArray
from adinterface._frontend.random import GLOBAL_STREAM, TracedGenerator
from adinterface._ir.function import Function
from adinterface._ir.nodes import Node
from adinterface._jit.path_tracing import PathRecorder
from adinterface._libraries import NUMPY, Array, Like, Spec, canonical, convert, like_of
from adinterface._pytree.parameters import is_numeric_array, spec_of
from adinterface._pytree.walk import Flat


class _Draw(NamedTuple):
    """One call of a generator's method.

    Attributes:
        stream: The generator's position from the end of a call's inputs, or `None` for NumPy's global one.
        arguments: `(args, keywords)`, taken apart.
        traced: The place among those leaves, and the kind, of each that is computed from the inputs.
        parameters: Which of the recording's parameters those are.
        spec: The result's, if there is one.
    """

    stream: int | None
    method: str
    arguments: Flat
    traced: Sequence[tuple[int, Like]]
    parameters: slice
    spec: Spec | None

    def on(self, source: Any, arrays: Sequence[Array]) -> Any:
        leaves = self.arguments.leaves.copy()
        for (place, like), array in zip(self.traced, arrays, strict=True):
            leaves[place] = like.make(np.asarray(array))
        args, keywords = self.arguments.build(leaves)
        return getattr(source, self.method)(*args, **keywords)


class RNGInputs:
    """Every draw of one run of `f`, in order.

    Attributes:
        specs: Those of the results that the program reads.
    """

    def __init__(
        self,
        draws: Sequence[tuple[_Draw, Function | None]] = (),
        used: Sequence[int] = (),
        positions: Sequence[int] = (),
    ) -> None:
        """A draw's function maps the inputs at `positions`, and the draws `used`, to its traced arguments."""
        self._draws = [(draw, function and function.on(None)) for draw, function in draws]
        self._used, self._positions = used, positions
        bits = functools.reduce(operator.or_, (bits for _, f in draws if f for bits in f.reads), 0)
        self._read = {slot for slot in range(len(positions)) if bits >> slot & 1}
        self._computes = any(function for _, function in draws)
        self.specs = [spec for number in used if (spec := draws[number][0].spec) is not None]

    def __bool__(self) -> bool:
        return bool(self._draws)

    def streams(self, inputs: Sequence[Any]) -> list[Any]:
        """What a call with these inputs draws from."""
        found = {draw.stream for draw, _ in self._draws}
        return [np.random if stream is None else inputs[stream] for stream in found]

    def __call__(self, inputs: Sequence[Any]) -> list[Array]:
        """Draw afresh. `inputs` are as the guard gives them."""
        arrays = [
            canonical(convert(inputs[position], NUMPY, None)) if slot in self._read else None
            for slot, position in enumerate(self._positions if self._computes else ())
        ]
        results: list[Array] = [None] * len(self._draws)
        for number, (draw, compute) in enumerate(self._draws):
            source = np.random if draw.stream is None else inputs[draw.stream]
            if compute is None:
                results[number] = np.asarray(draw.on(source, ()))
                continue
            try:
                with np.errstate(all="ignore"):
                    found = draw.on(source, compute([*arrays, *(results[i] for i in self._used)]))
            except (ValueError, IndexError, np.linalg.LinAlgError) as error:  # Perhaps on the wrong path.
                raise OtherPath from error
            if found is not None and spec_of(found) != draw.spec:
                raise OtherPath
            results[number] = np.asarray(found)
        return [results[number] for number in self._used]


def _refuse(what: str) -> NotConcreteError:
    scope, obstacle = current(), f"{what} needs the values of a generator (at {user_line()})"
    if scope is not None:
        scope.obstacles.append(obstacle)
    return NotConcreteError(obstacle)


class _RecordedGenerator(TracedGenerator):
    """Stands for a generator while `f` is recorded."""

    @property
    def bit_generator(self) -> Any:
        raise _refuse("bit_generator")

    def spawn(self, n_children: int) -> Any:
        raise _refuse("spawn")


class RNGRecorder:
    """Notes the draws of a recording, while it is entered.

    Attributes:
        generators: What `f` gets in place of each generator.
        parameters: The traced arguments of the draws.
    """

    def __init__(self, recorder: PathRecorder, generators: Sequence[np.random.Generator]) -> None:
        self._recorder = recorder
        # The examples come from copies, so that a branch on them goes the way that the next call will.
        self._copies = dict(enumerate(copy.deepcopy(list(generators)), -len(generators)))
        self._global: np.random.RandomState | None = None
        self._unused = np.random.PCG64(0)
        self.generators = [
            _RecordedGenerator(self._unused, functools.partial(self._note, i)) for i in self._copies
        ]
        self.parameters: list[Value] = []
        self._draws: list[_Draw] = []
        self._numbers: dict[Node, int] = {}

    def __enter__(self) -> None:
        self._token = GLOBAL_STREAM.set(functools.partial(self._note, None))

    def __exit__(self, *exception: object) -> None:
        GLOBAL_STREAM.reset(self._token)
        if self._unused.state != np.random.PCG64(0).state:
            raise _refuse("Code that does not call its methods")

    def _source(self, stream: int | None) -> Any:
        if stream is not None:
            return self._copies[stream]
        if self._global is None:
            self._global = np.random.RandomState(copy.deepcopy(np.random.mtrand.get_bit_generator()))
            self._global.set_state(np.random.get_state(legacy=False))
        return self._global

    def _note(self, stream: int | None, method: str, *args: Any, **keywords: Any) -> Any:
        scope = current()
        writes = method == "shuffle" or keywords.get("out") is not None
        if scope is None or scope.style != "portable" or writes:
            raise _refuse(f"This use of {method}")
        self._recorder.path.python_lines.setdefault("", user_line())
        flat = Flat((args, keywords))
        traced = [(place, leaf) for place, leaf in enumerate(flat.leaves) if type(leaf) is TracedArray]
        examples = [peek(leaf, f"The parameter of {method}") for _, leaf in traced]
        kinds = [(place, Like(NUMPY, None, kind_of(leaf).form)) for place, leaf in traced]
        flat.leaves = [None if type(x) is TracedArray else copy.copy(x) for x in flat.leaves]
        start = len(self.parameters)
        self.parameters += [value_for(self._recorder, leaf) for _, leaf in traced]
        draw = _Draw(stream, method, flat, kinds, slice(start, len(self.parameters)), None)
        example = draw.on(self._source(stream), examples)
        if example is None:
            self._draws.append(draw)
            return None
        if not (is_numeric_array(example) or type(example) in (int, float)):
            raise _refuse(f"A result of {method} that is not a number")
        spec = spec_of(example)
        # Older than any other variable, it becomes an input of the recording.
        variable = Node("input", *spec)
        variable.number = -1
        self._recorder.examples.give([variable], [example])
        self._numbers[variable] = len(self._draws)
        self._draws.append(draw._replace(spec=spec))
        return scope.present(variable, like_of(example))

    def separated(
        self, function: Function, used: Sequence[Node], positions: Sequence[int]
    ) -> tuple[Function, RNGInputs]:
        """The recording without `parameters`, which are its last outputs; and the draws.

        Its inputs are those of a call at `positions`, and then the results of draws that it has `used`.
        """
        every, outputs = range(function.arity), range(len(function.outputs))
        end = len(outputs) - len(self.parameters)
        pairs = [
            (draw, function.selected(every, outputs[end:][draw.parameters]) if draw.traced else None)
            for draw in self._draws
        ]
        draws = RNGInputs(pairs, [self._numbers[variable] for variable in used], positions)
        self.parameters, self._numbers = [], {}
        return function.selected(every, outputs[:end]) if end < len(outputs) else function, draws
