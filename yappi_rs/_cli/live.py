"""What the commands for a running process share."""

import argparse
import signal

from .. import _core, _recording
from . import common


def _pid(text: str) -> int:
    if not (text.isascii() and text.isdigit()) or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a process id")
    return int(text)


def add_pid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=_pid, metavar="PID")


def add_recording(parser: argparse.ArgumentParser) -> None:
    add_pid(parser)
    add = parser.add_argument
    add("--duration", type=common.seconds, metavar="SECONDS", help="end after this long")
    add("--light", action="store_true", help="stop timing functions that prove frequent and tiny")
    common.add_budget(parser)
    common.add_operations_and_requests(parser)
    add_children(parser)


def wishes(options: argparse.Namespace) -> dict[str, object]:
    return {
        "budget": options.budget,
        "is_light": options.light,
        "records_operations": options.operations,
        "finds_requests": options.requests,
    }


def add_children(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-children",
        dest="children",
        action="store_false",
        help="leave out the processes that it has started, such as a server's workers",
    )


def find(pid: int) -> "_core.Target":
    if not _core.CAN_LISTEN:
        raise _core.YappiError("a running process can be reached only on 64-bit Linux with glibc")
    return _core.Target(pid)


def reach(options: argparse.Namespace) -> "_core.Target":
    """The process, once it and its workers listen."""
    if options.budget:
        _recording.check_budget(options.budget, light=options.light)
    target = find(options.pid)
    _make_listen(target, options)
    reached = [target]
    for pid in target.workers() if options.children else []:
        try:
            if _make_listen(worker := _core.Target(pid), options):
                # One that was made to would stop listening if it were left alone for long.
                reached = [it for it in [*reached, worker] if it.is_listening(False)]
        except _core.YappiError as error:
            if pid in target.workers():
                common.notify(f"a child is left out: {error}")
    return target


def _make_listen(target: "_core.Target", options: argparse.Namespace) -> bool:
    """Says whether it had to be made to."""
    if target.is_listening(False):
        return False
    from .._live.injection import inject

    _core.check_hook("auto", options.light)
    inject(target)
    return True


def note_signals() -> list[int]:
    """From now on those that ask for an end are only added to the list, so that nothing is lost."""
    noted: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, _: noted.append(number))
    return noted
