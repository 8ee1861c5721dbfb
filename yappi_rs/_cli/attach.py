"""Record a running process for a while, and leave it as it was."""

import argparse
import os
import sys

from .. import _core
from .._profile import question
from .._run.launch import check_output
from . import common, live

_MOST_ALERTS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    live.add_recording(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=common.output_path,
        metavar="FILE",
        help="save instead of printing a summary; an ending such as .html gives that format",
    )
    common.add_raw(parser)


def execute(options: argparse.Namespace) -> None:
    output = options.output
    if output is None:
        common.require_stdout()
    elif output.endswith(os.sep) or os.path.isdir(output):
        raise _core.YappiError(f"{output}: give a file, not a directory")
    else:
        check_output(output)
    target = live.reach(options)

    def announce(processes: int) -> None:
        if not (sys.stderr and sys.stderr.isatty()):  # A terminal gets the progress line.
            others = f" and {processes - 1} that it started" if processes > 1 else ""
            until = f"for {options.duration:g} s" if options.duration else "until Ctrl-C"
            common.notify(f"recording process {target.pid}{others} {until}")

    profile, seconds, alerts = target.record(
        options.duration, live.wishes(options), options.children, live.note_signals(), announce
    )
    if output is None:
        summary = question("summary", raw=options.raw)
        common.print_table(lambda style: profile.answer(summary, style))
        gaps = []  # The summary has them.
    else:
        common.save(profile, output, options.raw)
        common.notify(f"saved {seconds:.1f} s as {output}")
        gaps = profile.gaps()
    for notice in gaps + alerts[:_MOST_ALERTS]:
        common.notify(notice)
