"""Watch the last seconds of a running process."""

import argparse

from . import common, live


def configure(parser: argparse.ArgumentParser) -> None:
    live.add_recording(parser)


def execute(options: argparse.Namespace) -> None:
    common.require_stdout()
    if notice := live.reach(options).top(options.duration, options.light, options.children):
        common.notify(notice)
