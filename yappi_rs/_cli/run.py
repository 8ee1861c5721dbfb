"""Run a program as python would, and profile it."""

import argparse
import os
import sys
from collections.abc import Collection

from .. import _core, _recording
from .._run.launch import launch
from .._run.plan import Plan
from . import common, periods

VALUED_OPTIONS = {
    *("-o", "--output", "--clock", "--every", "--hook", "--max-paths", "--budget", "--keep"),
    *("--lines", "--instances", "--instance-label", "--keep-slowest", "--timeline"),
}


def split_program(
    arguments: list[str], start: int, valued: Collection[str]
) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own, which argparse must never see."""
    at = start
    while at < len(arguments):
        word = arguments[at]
        if word == "--":
            return arguments[:at], arguments[at + 1 :]
        if word not in valued and (word == "-" or word[:1] != "-" or word[:2] in ("-m", "-c")):
            break
        at += 2 if word in valued else 1
    return arguments[:at], arguments[at:]


def _target(text: str) -> tuple[str, str]:
    module, _, name = text.partition(":")
    if not module or os.sep in module or module.endswith(".py"):
        raise argparse.ArgumentTypeError(f"write {text!r} like package.module:function")
    return module, name


def _instance_rule(text: str) -> tuple[str, tuple[str, str]]:
    pattern, _, target = text.partition("=")
    if not pattern or not target.partition(":")[2]:
        raise argparse.ArgumentTypeError(f"write {text!r} like 'solve*=package.module:Class'")
    return pattern, _target(target)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "yrs run [options] (script | -m module | -c code | command) [args ...]"
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=common.output_path,
        metavar="FILE",
        help="save instead of printing a summary; a directory gets a file per process and window, "
        "and an ending such as .html or .pstats gives that format",
    )
    add("--clock", choices=["cpu", "wall"], help="what ttot reports; both are always recorded")
    add("--builtins", action="store_true", help="give functions written in C their own rows")
    add("--light", action="store_true", help="stop timing functions that prove frequent and tiny")
    add("--children", action="store_true", help="profile every Python process that it starts")
    add("--every", type=common.seconds, metavar="SECONDS", help="also save at this interval")
    add(
        "--keep",
        type=periods.length,
        metavar="TIME",
        help="remove this run's windows once they are this old, such as 24h",
    )
    common.add_budget(parser)
    add("--paused", action="store_true", help="record only during `yrs attach` or `yrs top`")
    add(
        "--no-listen",
        dest="listens",
        action="store_false",
        help="do not answer `yrs dump`, `yrs top` or `yrs attach`",
    )
    add("--greenlets", action="store_true", help="a row for each greenlet, not each thread")
    add("--probes-only", action="store_true", help="record only probes, lines and instances")
    add(
        "--no-waits",
        dest="waits",
        action="store_false",
        help="leave out the causes of waiting, and the garbage collector's time",
    )
    common.add_operations_and_requests(parser)
    add(
        "--keep-slowest",
        type=common.count,
        default=0,
        metavar="N",
        help="keep the call trees of each tag's N slowest requests",
    )
    add("--timeline", metavar="TIME", help="keep each call, step and wait this long, such as 1ms")
    add(
        "--lines",
        type=_target,
        action="append",
        default=[],
        metavar="MODULE[:NAME]",
        help="time each line of a function, class or module; may be repeated",
    )
    add(
        "--instances",
        type=_instance_rule,
        action="append",
        default=[],
        metavar="GLOB=MODULE:CLASS",
        help="split the matching methods by instance; may be repeated",
    )
    add("--instance-label", metavar="ATTRIBUTE", help="label instances with this attribute")
    common.add_raw(parser)
    common.add_keep_arguments(parser, "the program's")
    add("--hook", choices=["auto", "monitoring", "setprofile"], default="auto")
    add(
        "--max-paths",
        type=common.count,
        default=_core.DEFAULT_MAX_PATHS,
        metavar="N",
        help="call paths to keep in each process (default: %(default)s)",
    )


def require_program(program: list[str]) -> None:
    if program in ([], ["-m"], ["-c"]):
        raise _core.YappiError("nothing to run: give a script, -m module, -c code or a command")


def execute(options: argparse.Namespace) -> None:
    program = options.program
    require_program(program)
    if options.every and not options.output:
        raise _core.YappiError("--every needs -o, to say where the windows go")
    if options.keep and not (
        options.every and (options.output.endswith(("/", os.sep)) or os.path.isdir(options.output))
    ):
        raise _core.YappiError("--keep needs --every, and -o with a directory")
    if options.budget and options.requests and sys.version_info < (3, 12):
        common.notify("on Python 3.11 a budget sees only the requests that a middleware tags")
    if options.instance_label and not options.instances:
        raise _core.YappiError("--instance-label needs --instances")
    if options.paused and not (options.listens and _core.CAN_LISTEN):
        lacks = "cannot go with --no-listen" if _core.CAN_LISTEN else "needs Linux with glibc"
        raise _core.YappiError(f"--paused {lacks}: nothing could ever start the recording")
    _core.check_hook(options.hook, options.light)

    # The program's own module goes by the name __main__.
    script = os.path.basename(program[0])
    main = program[1] if program[0] == "-m" else script[:-3] if script.endswith(".py") else None

    def as_run(target: tuple[str, str]) -> tuple[str, str]:
        return "__main__" if target[0] == main else target[0], target[1]

    copied = ["builtins", "hook", "light", "probes_only", "waits", "keep_slowest", "max_paths"]
    copied += ["keep_arguments", "operations", "requests", "budget"]
    format = _core.format_of(options.output or "")
    least = options.timeline or ("1ms" if format == "trace" else None)
    settings = {name: getattr(options, name) for name in copied}
    settings["timeline"] = None if least is None else _core.nanoseconds(least) / 1e9
    request = _recording.request(**settings) | {
        "lines": [as_run(target) for target in options.lines],
        "instances": [(pattern, as_run(target)) for pattern, target in options.instances],
        "instance_label": options.instance_label,
    }
    planned = "greenlets", "output", "every", "keep", "children", "paused", "listens"
    asked = {name: getattr(options, name) for name in planned}
    launch(program, Plan(request, options.clock, format=format, raw=options.raw, **asked))
