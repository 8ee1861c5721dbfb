"""Write an HTML report, a flame graph, or another tool's format."""

import argparse
import os

from .. import _core
from . import common, periods


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=common.output_path,
        metavar="OUT",
        help="its ending gives the format: .html, .svg, .folded, .speedscope.json, .pstats, "
        ".callgrind, .pb.gz, .trace.json or .json",
    )
    parser.add_argument("--format", help=f"overrides the ending: {', '.join(_core.FORMATS)}")
    common.add_measure(parser)
    parser.add_argument(
        "--clock",
        choices=["cpu", "wall"],
        help="the clock for pstats, the first in callgrind (default: the profile's), "
        "and a flame's measure if none is given",
    )
    common.add_raw(parser)
    common.add_keep_arguments(parser)
    common.add_selection(parser)
    periods.add_options(parser)


def execute(options: argparse.Namespace) -> None:
    if os.path.realpath(options.output) in map(os.path.realpath, options.inputs):
        raise _core.YappiError(f"{options.output}: the output would overwrite an input")
    period = periods.chosen(options)
    profile = common.load(options.inputs, options.output, period)
    profile = common.select(profile, options)
    profile = common.as_shown(profile, options).with_clock(options.clock or profile.clock)
    measure = options.measure or options.clock or "wall"
    loaded_by = common.loading_arguments(options, period)
    for note in profile.export(options.output, options.format, measure, options.raw, loaded_by):
        common.notify(note)
