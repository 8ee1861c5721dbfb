"""What several commands share."""

import argparse
import math
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from .. import _core
from .._output import Style, emit, one_line
from .._yappi.constants import SORT_ALIASES
from .periods import Period

_MOST_NOTICES = 5
SELECTORS = "process", "thread", "tag"
SORT_WEIGHTS = [weight for weight in _core.WEIGHTS if weight != "latency"]
# The summary's column titles, and yappi's names.
_SORT_ALIASES = SORT_ALIASES | {
    "calls": "ncall",
    **{weight: f"{weight}_tsub" for weight in SORT_WEIGHTS},
    "total": "wall_ttot",
    "await": "await_ttot",
}


def notify(message: object) -> None:
    if sys.stderr:  # Or `print` would write to stdout.
        print(f"yrs: {one_line(message)}", file=sys.stderr)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation would become part of what later releases must keep.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)} (see {self.prog} --help)\n")


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit()) or int(text) > 2**30:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**30")
    return int(text)


def seconds(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return number


def _share(text: str) -> float:
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 2% or 0.02")
    return number


def add_budget(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=_share,
        metavar="SHARE",
        help="record in bursts that cost at most this share of the CPU time, such as 2%%",
    )


def sort_key(text: str) -> str:
    return _SORT_ALIASES.get(text, text)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="yappi_rs, pstats or ystat files, or directories of them; all are added up",
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--process", metavar="PID", help="only this process, or those whose name or command matches"
    )
    parser.add_argument("--thread", metavar="GLOB", help="only threads whose name matches")
    parser.add_argument(
        "--tag", metavar="GLOB", help="only work under this tag, or those that match"
    )


def add_code_filter(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="only functions of this package or module; may be repeated",
    )
    parser.add_argument(
        "--mine", action="store_true", help="leave out the standard library and site-packages"
    )


def add_measure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--measure",
        choices=_core.WEIGHTS,
        help="what the width of a flame stands for (default: wall)",
    )


def add_operations_and_requests(parser: argparse.ArgumentParser) -> None:
    for name, help in [
        ("operations", "do not record queries and other outside calls"),
        ("requests", "tag no requests or jobs but those that a middleware tags"),
    ]:
        parser.add_argument(f"--no-{name}", dest=name, action="store_false", help=help)


def add_raw(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--raw", action="store_true", help="show times as measured, with the profiler's own cost"
    )


def add_keep_arguments(parser: argparse.ArgumentParser, which: str = "an older file's") -> None:
    parser.add_argument(
        "--keep-arguments",
        action="store_true",
        help=f"keep {which} whole command line, which may hold passwords",
    )


def loading_arguments(
    options: argparse.Namespace, period: Period | None, packages: Iterable[str] = ()
) -> tuple[str, str | None]:
    """What chooses the same work again, for suggested commands. The tag comes apart."""
    words = [os.path.join(".", it) if it.startswith("-") else it for it in options.inputs]
    chosen = [("process", options.process), ("thread", options.thread)]
    chosen += [("only", it) for it in packages]
    words += [f"--{name}={value}" for name, value in chosen if value is not None]
    words += period.options() if period else []
    return one_line(shlex.join(words)), options.tag and one_line(options.tag)


def as_shown(profile: _core.Profile, options: argparse.Namespace) -> _core.Profile:
    return profile if options.keep_arguments else profile.without_unasked_arguments()


def output_path(text: str) -> str:
    if text in ("", "-") or text.endswith((".py", ".pyz")):
        reason = "it looks like a program's" if text.strip("-") else "give a file"
        raise argparse.ArgumentTypeError(f"{text!r} is no name for the output: {reason}")
    return text


def read(
    inputs: list[str], output: str | None = None, period: Period | None = None
) -> tuple[_core.Profile, list[str]]:
    """The sum of the inputs, and warnings about them."""
    profile, overlaps, skipped = _core.Profile.load(
        list(inputs), output, True, period and period.nanoseconds()
    )
    if period and profile.is_empty():
        raise _core.YappiError(f"{', '.join(inputs)}: no window has work from {period}")
    twice = [
        f"{a} and {b} cover some of the same work, which is counted twice" for a, b in overlaps
    ]
    warnings = []
    for notices in twice, [f"skipped {path}, which is not a profile" for path in skipped]:
        warnings += notices[:_MOST_NOTICES]
        if len(notices) > _MOST_NOTICES:
            warnings.append(f"and {len(notices) - _MOST_NOTICES} more like that")
    return profile, warnings


def load(
    inputs: list[str], output: str | None = None, period: Period | None = None
) -> _core.Profile:
    profile, warnings = read(inputs, output, period)
    for warning in warnings:
        notify(f"warning: {warning}")
    return profile


def save(profile: _core.Profile, output: str, raw: bool) -> None:
    """In the format that the name's ending asks for."""
    if format := _core.format_of(output):
        for note in profile.export(output, format, "wall", raw):
            notify(note)
    else:
        profile.save(output)


def select(profile: _core.Profile, options: argparse.Namespace) -> _core.Profile:
    selected = profile.select(process=options.process, thread=options.thread, tag_glob=options.tag)
    if selected.is_empty() and not profile.is_empty():
        asked = {key: it for key in SELECTORS if (it := getattr(options, key)) is not None}
        wanted = " and ".join(f"--{key} {it!r}" for key, it in asked.items())
        kind = list(asked)[-1]
        raise _core.YappiError(f"nothing matches {wanted}; `yrs show --by {kind}` lists them")
    return selected


def discard_output() -> None:
    """The reader has all that it wants. Keep the final flush from complaining."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_utf8(text: str) -> None:
    """For JSON and Markdown, which are UTF-8 whatever the terminal is."""
    require_stdout()
    sys.stdout.buffer.write(text.encode())


def print_table(render: Callable[[Style], str]) -> None:
    require_stdout()
    emit(None, render)


def require_stdout() -> None:
    if not sys.stdout:
        raise _core.YappiError("stdout is closed, so there is nowhere to print")
