"""What the core needs from Python. It is imported before the core, so must not import that."""

import _signal  # type: ignore[import-not-found]
import os
import sys
import warnings
from types import CodeType
from typing import Any

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep

# Not empty while probes are all that is recorded. A list, since its truth is the cheapest flag.
probing: list[bool] = []

# Whether `yrs run` started the session, which the program cannot know.
is_under_command = False

# Names of warnings not to show.
silenced: set[str] = set()


class ProfilerWarning(RuntimeWarning):
    """The profile is not all that was asked for. See docs/messages.md."""

    __module__ = "yappi_rs"


def warn(message: str) -> None:
    """Warn, even where warnings are errors, without raising into the program."""
    if any(message.startswith(f"[{name}]") for name in silenced):
        return
    try:
        warnings.warn(message, ProfilerWarning, stacklevel=_outside_level())
    except ProfilerWarning as warning:
        warnings.showwarning(warning, ProfilerWarning, "yappi_rs", 0)


def _outside_level() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    return level


def explain_failure(error: BaseException) -> str | None:
    """Describe what a callback raised, or give None if a signal handler raised it."""
    if isinstance(error, KeyboardInterrupt):
        return None
    handlers = [_signal.getsignal(number) for number in _signal.valid_signals()]
    handlers = [getattr(handler, "func", handler) for handler in handlers]  # partials
    codes = {id(getattr(handler, "__code__", None)) for handler in handlers}
    traceback = error.__traceback__
    while traceback:
        if id(traceback.tb_frame.f_code) in codes:
            return None
        traceback = traceback.tb_next
    return repr(error)


def source_lines(code: CodeType, namespace: dict[str, Any]) -> list[tuple[int, str]]:
    import linecache

    last = max((line or 0 for _, _, line in code.co_lines()), default=0)
    lines = linecache.getlines(code.co_filename, namespace)
    numbers = range(max(code.co_firstlineno, 1), min(last, len(lines)) + 1)
    return [(number, lines[number - 1].rstrip()) for number in numbers]


def describe_process() -> tuple[str, str, list[str]]:
    host = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    arguments = getattr(sys, "argv", [])
    if arguments[:1] == ["-m"]:  # The module has not been found yet.
        arguments = ["-m", *sys.orig_argv[-len(arguments) :]]
    return host, sys.version.split()[0], list(arguments)
