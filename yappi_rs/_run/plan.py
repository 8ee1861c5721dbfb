"""What `yrs run` was asked for, as it travels through the environment."""

import marshal
from typing import Any, NamedTuple, Self

VARIABLE = "YAPPI_RS_RUN"


class Plan(NamedTuple):
    #: The core's start request, with an attribute name in place of the label function.
    recording: dict[str, Any]
    clock: str | None = None
    greenlets: bool = False
    #: An absolute path; None to print instead.
    output: str | None = None
    #: Whether `output` is a directory, which gets a file for each process and window.
    to_directory: bool = False
    #: An export format, instead of our own.
    format: str | None = None
    #: Whether to print yappi's tables instead of the summary.
    like_yappi: bool = False
    every: float | None = None
    #: The directory where processes leave their profiles, if children are profiled.
    spool: str | None = None
    #: The pid of the launcher, and the search path that it found.
    launcher: int = 0
    python_path: str | None = None

    def encode(self) -> str:
        # Version 2 is one that every Python writes alike. It spares the program an import of json.
        return marshal.dumps(tuple(self), 2).hex()

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(*marshal.loads(bytes.fromhex(text)))
