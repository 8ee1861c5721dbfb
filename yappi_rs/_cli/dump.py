"""Show what each thread of a running process is doing, and any deadlock."""

import argparse

from . import common, live


def configure(parser: argparse.ArgumentParser) -> None:
    live.add_pid(parser)
    live.add_children(parser)
    common.add_keep_arguments(parser, "its")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def execute(options: argparse.Namespace) -> None:
    target = live.find(options.pid)
    if options.json:
        common.print_utf8(target.dump(None, options.keep_arguments, options.children))
    else:
        common.print_table(
            lambda style: target.dump(style, options.keep_arguments, options.children)
        )
