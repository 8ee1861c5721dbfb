"""What `yrs run` was asked for, as it travels through the environment."""

import marshal
from typing import Any, NamedTuple

# `boot/sitecustomize.py` and the core know these names too.
PLAN_VARIABLE = "YAPPI_RS_RUN"
ARRIVAL_VARIABLE = "YAPPI_RS_ARRIVAL"


class Plan(NamedTuple):
    #: The core's start request, with an attribute name in place of the label function.
    recording: dict[str, Any]
    clock: str | None = None
    greenlets: bool = False
    #: None to print instead.
    output: str | None = None
    #: An export format, instead of our own.
    format: str | None = None
    #: Whether to print yappi's tables instead of the summary.
    like_yappi: bool = False
    every: float | None = None
    #: The seconds for which windows stay in the directory.
    keep: float | None = None
    children: bool = False
    raw: bool = False
    #: Whether to record only while a client does.
    paused: bool = False
    listens: bool = True


class Setting(NamedTuple):
    """What the launcher found, before the program could change it. Every path is absolute."""

    launcher: int
    #: Whether the output is a directory, which gets a file for each process and window.
    to_directory: bool
    #: Its device and inode, if it is a pipe or a device.
    output_identity: tuple[int, int] | None
    #: The folder through which processes find each other.
    spool: str
    #: Where a profile may go if it cannot go to the output.
    fallback_folders: list[str]
    #: The device and inode of each, if it is open.
    stdout: tuple[int, int] | None
    stderr: tuple[int, int] | None
    style: tuple[int | None, bool]
    is_utf8: bool
    #: What the first Python is to find, where it had to be started with something else.
    variables: dict[str, str]
    flags: list[str]
    command_line: list[str]


def encode(plan: Plan, setting: Setting) -> str:
    # Every Python reads version 2, and it spares the program an import of json.
    return marshal.dumps(plan._asdict() | setting._asdict(), 2).hex()
