"""Add profiles up, and print or save the sum."""

import argparse

from .._profile import question
from . import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=common.output_path,
        metavar="FILE",
        help="save the sum instead of printing; an ending such as .html gives that format",
    )
    parser.add_argument(
        "--top", type=common.count, default=0, metavar="N", help="rows to print (default: all)"
    )
    common.add_raw(parser)
    common.add_keep_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    profile = common.as_shown(common.load(options.inputs, options.output), options)
    sessions = sum(source == "yappi_rs" for _, source, *_ in profile.sessions())
    if options.output is None:
        views = [
            question("function", top=options.top, raw=options.raw, omits_notes=True),
            question("thread", top=options.top, raw=options.raw),
        ]
        common.print_table(lambda style: "\n".join(profile.answer(view, style) for view in views))
    else:
        common.save(profile, options.output, options.raw)
    if sessions > 1:
        common.notify(f"functions were added up; threads of {sessions} processes are kept apart")
