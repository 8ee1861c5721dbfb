"""Compare two profiles, and fail if the second is worse."""

import argparse
import os
import sys

from .. import _core
from .._diff import DEFAULT_NOISE_FLOOR
from .._output import PLAIN
from . import common, periods

_DEFAULT_ROWS = 15


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", help="a file, or a directory to add up")
    parser.add_argument(
        "head",
        metavar="HEAD",
        nargs="?",
        help="the same, after the change; without it, BASE is divided at --since",
    )
    parser.add_argument(
        "--by",
        choices=["function", "operation", "tag"],
        help="what to compare and check (default: function, or tag if a budget recorded either)",
    )
    parser.add_argument("--format", choices=["text", "markdown", "json"], default="text")
    parser.add_argument(
        "--sort",
        type=common.sort_key,
        metavar="MEASURE",
        help="whose change comes first (default: any --measure, or ncall and then time)",
    )
    parser.add_argument("--top", type=common.count, metavar="N", help="rows a section; 0 for all")
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        metavar="RULE",
        help="exit 1 if a row breaks a rule such as 'ncall>+10%% and +100' or 'p99>+50ms'; "
        "may be repeated",
    )
    parser.add_argument(
        "--ignore-new", action="store_true", help="what is only in HEAD breaks no rule"
    )
    parser.add_argument(
        "--per-tag", action="store_true", help="check each tag, or test, that both sides have"
    )
    parser.add_argument(
        "--noise-floor",
        default=DEFAULT_NOISE_FLOOR,
        metavar="TIME",
        help=f"smaller changes in time break no rule (default: {DEFAULT_NOISE_FLOOR})",
    )
    parser.add_argument("--flamegraph", metavar="SVG", help="also draw the difference")
    common.add_measure(parser)
    common.add_raw(parser)
    common.add_selection(parser)
    periods.add_options(parser)
    common.add_code_filter(parser)


def _sides(options: argparse.Namespace) -> list[tuple[str, periods.Period | None]]:
    """One directory is compared with what it had before `--since`."""
    base, head, period = options.base, options.head or options.base, periods.chosen(options)
    if period and period.since and os.path.realpath(base) == os.path.realpath(head):
        return [(base, periods.Period(None, period.since)), (head, period)]
    if options.head is None:
        raise _core.YappiError("give HEAD, or --since to compare a directory with its own past")
    return [(base, period), (head, period)]


def _load_sides(options: argparse.Namespace) -> list[_core.Profile]:
    profiles, warnings = [], []
    for name, period in _sides(options):
        profile, of_files = common.read([name], period=period)
        profiles.append(common.select(profile, options))
        warnings += of_files + [f"{name}: {gap}" for gap in profiles[-1].gaps()]
    for warning in dict.fromkeys(warnings):  # Both sides may be of one directory.
        common.notify(f"warning: {warning}")
    return profiles


def execute(options: argparse.Namespace) -> int:
    if (options.ignore_new or options.per_tag) and not options.fail_on:
        raise _core.YappiError("--ignore-new and --per-tag need --fail-on")
    base, head = _load_sides(options)
    options.by = options.by or ("tag" if base.is_sampled() or head.is_sampled() else "function")
    measure = None if options.flamegraph else options.measure
    order = options.sort or common.sort_key(measure or ("p99" if options.by == "tag" else "ncall"))
    diff = _core.Diff(base, head, options.only, options.mine, order, options.by, options.raw)
    how = options.noise_floor, options.ignore_new, options.per_tag
    failures = [f"{rule}: {line}" for rule in options.fail_on for line in diff.failures(rule, *how)]
    if options.flamegraph:
        diff.save_flamegraph(options.flamegraph, options.measure or "wall")
    default = 0 if options.format == "json" else _DEFAULT_ROWS
    rows = default if options.top is None else options.top
    try:
        if options.format == "text":
            common.print_table(lambda style: diff.render("text", rows, style))
        else:
            common.print_utf8(diff.render(options.format, rows, PLAIN))
        sys.stdout.flush()
    except BrokenPipeError:  # A gate must fail whether or not anyone reads on.
        common.discard_output()
    for failure in failures:
        common.notify(f"failed {failure}")
    return 1 if failures else 0
