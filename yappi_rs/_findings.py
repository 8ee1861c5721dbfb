"""The rows of `Profile.findings()`."""

from typing import NamedTuple


class Finding(NamedTuple):
    """One thing that is worth looking at."""

    kind: str
    #: The `name` of your own function to look at. None if none of your code is involved.
    function: str | None
    #: An estimate of the time to be gained.
    seconds: float
    text: str
    #: That function's file.
    module: str | None
    #: For a lock, where it was released. Otherwise the function's first line.
    lineno: int | None
    #: What shows more, with FILE for the saved profile.
    command: str
