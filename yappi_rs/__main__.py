"""`python -m yappi_rs`, with yappi's flags. It also accepts the commands of `yrs`."""

import os
import sys

from . import _cli, _recording
from ._cli import run
from ._run.launch import launch
from ._run.plan import Plan

_FORMATS = {"pstat": "pstats", "callgrind": "callgrind", "ystat": None}
_VALUED = {"-c", "--clock-type", "-o", "--output-file", "-f", "--output-format"}


def _main(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first == "--version" or (first in _cli.COMMANDS and not os.path.exists(first)):
        return _cli.main(arguments)
    parser = _cli.common.Parser(
        prog="python -m yappi_rs",
        usage="%(prog)s [-b] [-c CLOCK] [-o FILE] [-f FORMAT] [-s] (script | -m module) [args ...]",
        description="Profile a program, with yappi's options. `yrs run` can do more.",
    )
    add = parser.add_argument
    add("-c", "--clock-type", type=str.lower, choices=["cpu", "wall"], default="cpu")
    add("-b", "--builtins", action="store_true", help="profile functions written in C too")
    add(
        "-o",
        "--output-file",
        type=_cli.common.output_path,
        metavar="FILE",
        help="save instead of printing",
    )
    add("-f", "--output-format", choices=list(_FORMATS), default="pstat")
    add("-s", "--single_thread", action="store_true", help="profile the main thread only")
    ours, program = run.split_program(_separated(arguments), 0, _VALUED)
    options = parser.parse_args(ours)
    plan = Plan(
        _recording.request(builtins=options.builtins, profile_threads=not options.single_thread),
        clock=options.clock_type,
        output=options.output_file,
        format=_FORMATS[options.output_format],
        like_yappi=True,
    )

    def start() -> None:
        run.require_program(program)
        launch(program, plan)

    return _cli.exit_status(start)


def _separated(arguments: list[str]) -> list[str]:
    """Spells `-cwall` and `-bo FILE` out, as far as the program."""
    words, rest = [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0][:2] != "-m" and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        if word[1] != "-" and len(word) > 2:
            word, tail = word[:2], word[2:]
            rest.insert(0, tail if word in _VALUED else f"-{tail}")
        words += [word, rest.pop(0)] if word in _VALUED and rest else [word]
    return words + rest


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
