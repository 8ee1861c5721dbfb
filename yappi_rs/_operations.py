"""The rows of `Profile.operations()`."""

from typing import NamedTuple


class Operation(NamedTuple):
    """All the calls of one kind and text to something outside the process. Times are seconds."""

    #: "sql", "http", "redis", "process", "dns", or one that `operation()` was given.
    kind: str
    text: str
    #: Host and port. None if they are not known, or differ.
    peer: str | None
    ncall: int
    wall_ttot: float
    #: None until one has ended.
    p50: float | None
    p99: float | None
    tmax: float
    #: Your function that spent the most on them, its file, and the line that made the call.
    function: str | None
    module: str | None
    lineno: int | None
    #: The template that was being rendered there, as "name:line".
    template: str | None
