"""The `yrs` command. Results go to stdout, notices to stderr."""

import argparse
import sys
from collections.abc import Callable

from .. import _core
from . import attach, diff, dump, export, merge, run, show, top
from .common import Parser, discard_output, notify

COMMANDS = {"run": run, "show": show, "merge": merge, "export": export, "diff": diff}
COMMANDS |= {"dump": dump, "top": top, "attach": attach}


def exit_status(command: Callable[[], int | None]) -> int:
    """The one place where errors become exit statuses."""
    try:
        status = command() or 0
        if sys.stdout:
            sys.stdout.flush()
        return status
    except BrokenPipeError:
        discard_output()
        return 0
    except OSError as error:
        notify(f"{error.filename}: {error.strerror}" if error.filename else error)
    except _core.YappiError as error:
        notify(error)
    except UnicodeEncodeError as error:
        notify(f"{error.object!r} is not valid text")
    except KeyboardInterrupt:
        return 130
    return 2


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="yrs",
        description="A per-thread profiler: record once with `run`, then ask the file.",
        epilog="Start with: yrs run script.py",
    )
    parser.add_argument("--version", action="version", version=f"yappi_rs {_core.VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        summary = module.__doc__ or ""
        module.configure(commands.add_parser(name, help=summary[:-1], description=summary))
    return parser


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = build_parser()
    if not arguments:
        parser.print_help(sys.stderr)
        return 2
    program: list[str] = []
    if arguments[0] == "run":
        arguments, program = run.split_program(arguments, 1, run.VALUED_OPTIONS)
    options = parser.parse_args(arguments, argparse.Namespace())
    options.program = program
    return exit_status(lambda: COMMANDS[options.command].execute(options))


def merge_main() -> int:
    """`yrs-merge`."""
    return main(sys.argv[1:] if sys.argv[1:] == ["--version"] else ["merge", *sys.argv[1:]])
