"""The limit on the length of a recording, and the loop that is to blame."""

from __future__ import annotations

from collections.abc import Callable

from adinterface._compat.loops import RunningLoop, outermost_loop
from adinterface._core.errors import UnsupportedError

MANY_OPERATIONS, MOST_OPERATIONS = 200_000, 5_000_000
_REMEDY = "write the loop with ad.scan or ad.while_loop, whose body is recorded once"


class TooLong(BaseException):
    """Ends a recording, whatever `f` catches."""

    def __init__(self, line: str) -> None:
        self.error = UnsupportedError(
            f"Preparing f would record more than {MOST_OPERATIONS:,} operations, in the loop at {line}.\n"
            f"To prepare it, {_REMEDY}."
        )


class Limit:
    """Looks at a recording each time that it has grown by `MANY_OPERATIONS`.

    Attributes:
        next: The number of operations at which to call `reached`.
    """

    def __init__(self, warn: Callable[[str], None], depth: int) -> None:
        """`f` runs more than `depth` calls deep."""
        self.next = MANY_OPERATIONS
        self._warn, self._depth = warn, depth
        self._before: RunningLoop | None = None

    def reached(self) -> int:
        """Warn or stop, and give the number of operations until the next look."""
        loop = outermost_loop(self._depth)
        before, self._before = self._before, loop
        if before is None:
            self._warn(
                f"has recorded {MANY_OPERATIONS:,} operations in the loop at {loop.line}, which makes "
                f"preparing slow; {_REMEDY}"
            )
        elif self.next >= MOST_OPERATIONS:
            raise TooLong(loop.line)
        elif loop.progress and before.progress and loop.line == before.line:
            # To reach the limit takes minutes and gigabytes, so a loop that is bound to is stopped now.
            (done, iterations), earlier = loop.progress, before.progress[0]
            if (
                done > earlier
                and (iterations - done) / (done - earlier) * MANY_OPERATIONS > 1.5 * MOST_OPERATIONS
            ):
                raise TooLong(loop.line)
        self.next += MANY_OPERATIONS
        return MANY_OPERATIONS
