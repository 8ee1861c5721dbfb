"""What the core needs from Python. It is imported before the core, so must not import that."""

import _signal  # type: ignore[import-not-found]
import os
import sys
import warnings
from types import CodeType, FrameType
from typing import Any

# How the file names in our code objects start. In a frozen application `__file__` differs.
PACKAGE_FOLDER = sys._getframe().f_code.co_filename.rpartition("_support")[0] or __package__

_TAKES_MORE_ARGUMENTS = 0x04
_TOP_LEVEL_AWAIT = 0x2000

_latest: tuple[str, list[CodeType]] = ("", [])

# Not empty while probes are all that is recorded. A list, since its truth is the cheapest flag.
probing: list[bool] = []


class ProfilerWarning(RuntimeWarning):
    """The profile is not all that was asked for. See docs/messages.md."""

    __module__ = "yappi_rs"


def warn(message: str) -> None:
    """Warn, even where warnings are errors, without raising into the program."""
    try:
        warnings.warn(message, ProfilerWarning, stacklevel=_outside_level())
    except ProfilerWarning as warning:
        warnings.showwarning(warning, ProfilerWarning, "yappi_rs", 0)


def _outside_level() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    return level


def is_from_signal_handler(error: BaseException) -> bool:
    """Whether the exception is the program's, though it came out of code that ran for our sake."""
    if isinstance(error, KeyboardInterrupt):
        return True
    handlers = [_signal.getsignal(number) for number in _signal.valid_signals()]
    handlers = [getattr(handler, "func", handler) for handler in handlers]  # partials
    codes = {id(getattr(handler, "__code__", None)) for handler in handlers}
    traceback = error.__traceback__
    while traceback:
        if id(traceback.tb_frame.f_code) in codes or _was_given_its_caller(traceback.tb_frame):
            return True
        traceback = traceback.tb_next
    return False


def _was_given_its_caller(frame: FrameType) -> bool:
    """A handler gets a number and the frame that it interrupted, even if it has since resigned."""
    code, values = frame.f_code, frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _TAKES_MORE_ARGUMENTS:
        rest = values.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    pairs = zip(arguments, arguments[1:], strict=False)  # noqa: RUF007
    return any(type(a) is int and b is frame.f_back is not None for a, b in pairs)


def explain_failure(error: BaseException) -> str | None:
    """Describe what a callback raised, or give None if a signal handler raised it."""
    try:
        return None if is_from_signal_handler(error) else repr(error)
    except Exception as second:
        if is_from_signal_handler(second):
            raise
        return type(error).__name__


def source_lines(code: CodeType, namespace: dict[str, Any]) -> list[tuple[int, str]]:
    """None unless they are what the code was compiled from: the file may have been edited."""
    text = _read_source(code.co_filename, namespace)
    # Python's own loaders compile the text as it is. Others, such as pytest's, may add to it.
    loader = type(namespace.get("__loader__")).__name__
    is_exact = loader in ("SourceFileLoader", "zipimporter")
    if not any(_is_same(it, code, is_exact) for it in _compiled(text, code.co_filename)):
        return []
    # A form feed ends no line.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    last = max((line or 0 for _, _, line in code.co_lines()), default=0)
    numbers = range(max(code.co_firstlineno, 1), min(last, len(lines)) + 1)
    return [(number, lines[number - 1].rstrip()) for number in numbers]


def _is_same(compiled: CodeType, running: CodeType, is_exact: bool) -> bool:
    def place(code: CodeType) -> tuple[str, int]:
        return code.co_name, code.co_firstlineno

    def words(code: CodeType) -> set[str]:
        constants = (it for it in code.co_consts if type(it) in (int, float, str, bytes))
        return {*code.co_names, *code.co_varnames, *map(repr, constants)} - {"AssertionError"}

    if place(compiled) != place(running):
        return False
    return compiled == running or (not is_exact and words(compiled) <= words(running))


def with_nested(code: CodeType) -> list[CodeType]:
    inner = (it for it in code.co_consts if isinstance(it, CodeType))
    return [code, *(nested for it in inner for nested in with_nested(it))]


def _compiled(text: str, filename: str) -> list[CodeType]:
    """Every code object in the text. The latest is kept, since a file's functions come together."""
    global _latest
    known, codes = _latest
    if known != text:
        try:
            with warnings.catch_warnings(action="ignore"):  # The import has given them already.
                codes = with_nested(compile(text, filename, "exec", _TOP_LEVEL_AWAIT, True))
        except (SyntaxError, ValueError):
            codes = []
        _latest = text, codes
    return codes


def _read_source(filename: str, namespace: dict[str, Any]) -> str:
    """linecache comes last: it drops any OSError as it reads, a handler's TimeoutError too."""
    import linecache
    import tokenize

    try:
        with tokenize.open(filename) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError) as error:
        _raise_if_from_handler(error)
    try:
        if not filename.startswith("<"):
            return str.__str__(namespace["__loader__"].get_source(namespace["__name__"]))
    except Exception as error:
        _raise_if_from_handler(error)
    return "".join(linecache.getlines(filename))


def _raise_if_from_handler(error: BaseException) -> None:
    if is_from_signal_handler(error):
        raise error


def describe_process() -> tuple[str, str, list[str], list[str]]:
    host = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return host, sys.version.split()[0], list(getattr(sys, "argv", [])), list(sys.orig_argv)


def _nothing() -> None:
    pass


def _make_calls() -> None:
    # Past the cached ints, so that there is work between calls which the processor could overlap.
    for _ in range(1001, 1000 + CALIBRATION_CALLS):
        _nothing()


CALIBRATION_CALLS = 128
CALIBRATION_WORKLOAD = _make_calls
CALIBRATION_CODES = _make_calls.__code__, _nothing.__code__
