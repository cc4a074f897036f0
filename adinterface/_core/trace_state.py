"""What a run of `f` did that its values do not show."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class CrossCheck(NamedTuple):
    """A route that is right for most programs and wrong for a few. `route` finishes the words "f ..."."""

    route: str
    line: str
    remedy: str


@dataclass(slots=True, eq=False)
class TraceState:
    """The notes of one outermost run of portable code.

    Attributes:
        cross_checks: The routes taken that need one, in order.
        compared_at: The line at which a differentiated value was first compared.
        equal_at: The line of the first Python decision that holds only at this point.
        stops_gradient: Whether `f` has called `stop_gradient`, and so wants another slope than its value's.
        is_probe: Whether it is the slope check's own run, in which every operator uses one engine.
        writes_to_x: Whether compiled `f` has, and so is right only for arguments that share no memory.
        is_second_order: Whether the run is a recording that will be differentiated twice.
        has_tie: Whether a value that is differentiated twice is, or may be, at a kink.
        ties: The same as a traced boolean, while its value is not known.
        reshaped: The `id` of each array that has a view only if it is in C's order.
        uses_layout: Whether the result may depend on the memory order of the arguments.
        told_strides: Whether `f` has learnt distances in bytes.
        gave_other_strides: Whether NumPy was given an array to which those distances do not apply.
        hides_members: Whether a traced value lacks the members that what it stands for lacks.
        needs_members: Whether `f` has used such a member, and so must have them all.
    """

    cross_checks: dict[str, CrossCheck] = field(default_factory=dict)
    compared_at: str = ""
    equal_at: str = ""
    stops_gradient: bool = False
    is_probe: bool = False
    writes_to_x: bool = False
    is_second_order: bool = False
    has_tie: bool = False
    ties: Any = None
    reshaped: set[int] = field(default_factory=set)
    uses_layout: bool = False
    told_strides: bool = False
    gave_other_strides: bool = False
    hides_members: bool = False
    needs_members: bool = False
