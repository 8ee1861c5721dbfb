"""Say where the time went."""

import argparse

from .. import _core
from .._profile import question
from . import common, periods

_TABLES = (
    "function",
    "operation",
    "package",
    "thread",
    "thread-name",
    "tag",
    "process",
    "instance",
    "line",
)


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    view = parser.add_mutually_exclusive_group()
    view.add_argument(
        "--by",
        choices=_TABLES,
        help="one table, with a row for each of these",
    )
    view.add_argument("--findings", action="store_true", help="what is most worth looking at")
    view.add_argument("--tree", action="store_true", help="the call paths")
    view.add_argument("--imports", action="store_true", help="what each import took")
    view.add_argument("--breakdown", action="store_true", help="what elapsed time was spent on")
    view.add_argument("--latency", action="store_true", help="the same, by call path")
    view.add_argument("--waits", action="store_true", help="why threads wait, and for whom")
    view.add_argument(
        "--slowest", type=common.count, metavar="N", help="the call trees of the slowest requests"
    )
    view.add_argument("--callers", metavar="NAME", help="who calls a function; * and ? match")
    view.add_argument("--callees", metavar="NAME", help="what a function calls")
    view.add_argument(
        "--blocking", metavar="TIME", help="what stalled an event loop for this long, such as 20ms"
    )
    parser.add_argument("--focus", metavar="NAME", help="the tree beneath this function")
    parser.add_argument("--unfold", action="store_true", help="show every library frame of a tree")
    parser.add_argument(
        "--logical",
        action="store_true",
        help="with --tree, --callers or --callees: put started work under the call that started it",
    )
    parser.add_argument(
        "--sort",
        type=common.sort_key,
        metavar="KEY",
        help=f"name, calls, total, {', '.join(common.SORT_WEIGHTS)}, or a measure: "
        + ", ".join([*_core.MEASURES["function"], "count", "elapsed"]),
    )
    parser.add_argument("--top", type=common.count, metavar="N", help="rows to show; 0 for all")
    common.add_raw(parser)
    common.add_keep_arguments(parser)
    common.add_selection(parser)
    periods.add_options(parser)
    common.add_code_filter(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def execute(options: argparse.Namespace) -> None:
    period = periods.chosen(options)
    profile = common.select(common.load(options.inputs, period=period), options)
    profile = common.as_shown(profile, options)
    views = "findings", "breakdown", "tree", "imports", "latency", "waits"
    view = next((it for it in views if getattr(options, it)), options.by)
    argument = ""
    for name in "callers", "callees", "blocking", "slowest":
        if getattr(options, name) is not None:
            view, argument = name, str(getattr(options, name))
    details = {name: getattr(options, name) for name in ("only", "mine", "sort", "top", "logical")}
    details |= {
        "inputs": common.loading_arguments(options, period, options.only),
        "focus": options.focus,
        "folds": not options.unfold,
    }
    view = view or ("summary" if options.focus is None else "tree")
    asked = question(view, argument=argument, raw=options.raw, **details)
    if options.json:
        common.print_utf8(profile.answer(asked, None))
    else:
        common.print_table(lambda style: profile.answer(asked, style))
