"""`%yrs` and `%%yrs`, for IPython."""

import argparse
import re
import shlex
from typing import Any

from . import _core, _recording
from ._output import emit
from ._profile import Profile, question

_OPTIONS = re.compile(r"(\s*(-o\s+\w+|--timeline\s+\S+|--[a-z][a-z-]*)(?=\s|$))*")


def _parse(words: str) -> argparse.Namespace:
    from IPython.core.error import UsageError

    parser = argparse.ArgumentParser(prog="%yrs", add_help=False, allow_abbrev=False)
    parser.add_argument("-o", dest="name")
    parser.add_argument("--timeline")
    for switch in "--builtins", "--light":
        parser.add_argument(switch, action="store_true")
    options, unknown = parser.parse_known_args(shlex.split(words))
    if unknown:
        raise UsageError(f"{unknown[0]} is not one of -o, --builtins, --light and --timeline")
    return options


def register(shell: Any) -> None:
    def yrs(line: str, cell: str | None = None) -> Profile | None:
        """Profile a statement or a cell. Prints the findings, and gives the profile.

        %yrs [options] statement
        %%yrs [options]

        -o NAME          put the profile in this variable instead of showing it
        --builtins       give functions written in C their own rows
        --light          stop timing functions that prove frequent and tiny
        --timeline TIME  keep each call, step and wait this long, such as 1ms
        """
        from IPython.core.error import UsageError

        words = (_OPTIONS.match(line) or [""])[0]
        options, statement = _parse(words), line[len(words) :].strip()
        if bool(statement) == (cell is not None):
            raise UsageError("write `%yrs [options] statement`, or `%%yrs [options]` above a cell")
        source = shell.transform_cell(cell or statement)
        code = compile(source, shell.compile.cache(source), "exec")
        least = options.timeline and _core.nanoseconds(options.timeline) / 1e9
        request = _recording.request(options.builtins, light=options.light, timeline=least)
        lease = _core.Lease(request)
        try:
            exec(code, shell.user_global_ns, shell.user_ns)
        finally:  # A cell that had to be interrupted is worth a look too.
            lease.stop()
            profile = Profile(lease.read(False))
            lease.close()
            asked = question("findings", omits_commands=True)
            emit(None, lambda style: profile._data.answer(asked, style))
            if options.name:
                shell.user_ns[options.name] = profile
        return None if options.name else profile

    shell.register_magic_function(yrs, magic_kind="line_cell")
