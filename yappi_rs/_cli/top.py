"""Watch the last seconds of a running process."""

import argparse

from . import common, live


def configure(parser: argparse.ArgumentParser) -> None:
    live.add_recording(parser)


def execute(options: argparse.Namespace) -> None:
    common.require_stdout()
    target, signals = live.reach(options), live.note_signals()
    if notice := target.top(options.duration, live.wishes(options), options.children, signals):
        common.notify(notice)
