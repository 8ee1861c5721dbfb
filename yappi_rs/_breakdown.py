"""The rows of `Profile.breakdown()`."""

from typing import Any, NamedTuple

from ._contention import Party


class BreakdownRow(NamedTuple):
    """The time of one kind that went by at one place."""

    #: "cpu", "gc", "io", "sleep", "gil", "preempted", "lock", "queued", "loop" or "unknown".
    kind: str
    seconds: float
    #: An estimate of how many of those seconds the profiler itself has cost.
    overhead: float | None
    #: Of all the rows' time, from 0 to 1.
    share: float
    #: Your innermost function, or with none on the path a library's.
    function: str | None
    #: That function's file.
    module: str | None
    #: The line that made the call, or if that is not known the function's first.
    lineno: int | None
    #: The query or outside call that the time went in.
    operation: str | None
    #: What had the GIL, the lock, the worker or the loop meanwhile.
    holder: Party | None


def rows(found: list[tuple[Any, ...]]) -> list[BreakdownRow]:
    return [BreakdownRow._make([*fields, holder and Party(*holder)]) for *fields, holder in found]
