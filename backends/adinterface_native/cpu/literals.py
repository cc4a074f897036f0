"""Loops that differ only in their numbers load those, and so share one kernel. So do a program's sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from adinterface_native.compile.loops import Access, Buffer, Loop, Plan, Statement, all_steps
from adinterface_native.compile.scalars import number_in
from adinterface_native.cpu.source import FIXED_SIZES

Statements: TypeAlias = tuple[Statement, ...]


def _varying(bodies: set[Statements]) -> dict[Statements, list[int]]:
    """For each body that has many twins, the positions of the literals in which they differ."""
    twins: defaultdict[Statements, list[Statements]] = defaultdict(list)
    for body in bodies:
        twins[tuple(s._replace(detail=None) if s.name == "literal" else s for s in body)].append(body)
    found: dict[Statements, list[int]] = {}
    for group in twins.values():
        if len(group) > FIXED_SIZES:
            positions = [i for i, column in enumerate(zip(*group, strict=True)) if len(set(column)) > 1]
            found |= dict.fromkeys(group, positions)
    return found


def load_varying_literals(plan: Plan, is_steady: Callable[[str], bool] = lambda text: True) -> None:
    loops = [step for step in all_steps(plan.steps) if type(step) is Loop]
    bodies = {loop.body for loop in loops}
    varying = _varying(bodies)
    for statements in bodies:
        moving = [i for i, s in enumerate(statements) if s.name == "literal" and not is_steady(s.detail)]
        if moving:
            varying[statements] = sorted({*varying.get(statements, ()), *moving})
    pools: dict[np.dtype[Any], tuple[Buffer, dict[str, int]]] = {}
    for loop in loops if varying else ():
        body = list(loop.body)
        for position in varying.get(loop.body, ()):
            _, dtype, _, text = body[position]
            if dtype not in pools:
                pools[dtype] = Buffer(0, dtype, "constant", len(plan.constants) + len(pools)), {}
            buffer, places = pools[dtype]
            body[position] = Statement("load", dtype, (), (len(loop.reads), 0))
            read = Access(buffer, places.setdefault(text, len(places)), (0,) * len(loop.extents))
            loop.reads = [*loop.reads, read]
        loop.body = tuple(body)
    for dtype, (buffer, places) in pools.items():
        buffer.size = len(places)
        plan.constants.append(np.array([number_in(text, dtype) for text in places], dtype))
