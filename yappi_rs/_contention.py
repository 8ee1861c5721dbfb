"""The rows of `Profile.contention()`."""

from typing import Any, NamedTuple


class Party(NamedTuple):
    """A thread that waited, or that made another wait. What is not known is None."""

    thread_name: str | None
    tag: int | str | None
    #: Function names, outermost first. Empty for a thread that was ending.
    path: list[str]
    #: The line in `function`, which is the innermost of the user's own on the path, if any is.
    lineno: int | None
    function: str | None
    #: That function's file.
    module: str | None


class Contention(NamedTuple):
    """The waits at one place that one holder is to blame for."""

    #: "gil" or "lock".
    cause: str
    time: float
    count: int  # type: ignore[assignment]
    waiter: Party
    #: None after a timeout, or if it is not known.
    holder: Party | None


def rows(found: list[tuple[Any, ...]]) -> list[Contention]:
    return [
        Contention(cause, time, count, Party(*waiter), holder and Party(*holder))
        for cause, time, count, waiter, holder in found
    ]
