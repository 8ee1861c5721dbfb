"""Checks the request, then becomes the program."""

import codecs
import errno
import os
import signal
import subprocess
import sys
import tempfile
from typing import NoReturn

from .._core import YappiError
from .._output import one_line, style_of
from .command import Command, resolve
from .plan import ARRIVAL_VARIABLE, PLAN_VARIABLE, Plan, Setting, encode

_BOOT_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")


def check_output(path: str) -> tuple[str, bool]:
    """The absolute path, and whether it is a directory. Raises if it cannot be written."""
    is_directory = path.endswith((os.sep, "/")) or os.path.isdir(path)
    # A name such as /dev/stdout leads wherever the program points that descriptor.
    is_stream = os.path.exists(path) and not (is_directory or os.path.isfile(path))
    absolute = os.path.abspath(path) if is_stream else os.path.realpath(path)
    try:
        if is_directory:
            os.makedirs(absolute, exist_ok=True)
        elif os.path.exists(absolute):
            if not os.access(absolute, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            if is_stream:
                return absolute, False
        folder = absolute if is_directory else os.path.dirname(absolute)
        tempfile.NamedTemporaryFile(dir=folder, prefix=".yrs-").close()
    except OSError as error:
        raise OSError(error.errno, f"cannot be written: {error.strerror}", path) from None
    return absolute, is_directory


def _identity(file: int | str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _undo_locale_coercion() -> None:
    """In the C locale Python sets LC_CTYPE, which would keep the next one out of its UTF-8 mode."""
    try:
        with open("/proc/self/environ", "rb") as file:
            given = [it[9:] for it in file.read().split(b"\0") if it.startswith(b"LC_CTYPE=")]
    except OSError:
        return
    os.environ.pop("LC_CTYPE", None)
    if given:
        os.environ["LC_CTYPE"] = os.fsdecode(given[0])


def _hidden_variables(command: Command) -> dict[str, str]:
    """Those that the program's interpreter must not act on, though the program can see them."""
    if command.flags:
        return {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    return {"PYTHONPATH": ""} if os.environ.get("PYTHONPATH") == "" else {}


def launch(program: list[str], plan: Plan) -> NoReturn:
    """`program` is what would follow `python` on a command line, or a command."""
    stdout, stderr = _identity(1), _identity(2)
    command, to_directory, output_identity = resolve(program), False, None
    if os.pathsep in _BOOT_FOLDER:
        raise YappiError(f"cannot run from {_BOOT_FOLDER}, since its name has a {os.pathsep!r}")
    if plan.output:
        output, to_directory = check_output(plan.output)
        if os.path.isfile(program[0]) and os.path.realpath(program[0]) == os.path.realpath(output):
            raise YappiError(f"{plan.output}: the output would overwrite the program")
        if os.path.isfile(output) and _identity(output) in (stdout, stderr):
            raise YappiError(f"{plan.output}: the output would overwrite what the program prints")
        if os.name == "posix" and not (to_directory or os.path.isfile(output)):
            output_identity = _identity(output)
        if to_directory and any(name.endswith(".prof") for name in os.listdir(output)):
            notice = f"{plan.output} has profiles already, which will be added up with this run's"
            print(f"yrs: {one_line(notice)}", file=sys.stderr, flush=True)
        plan = plan._replace(output=output)
    if sys.platform == "linux":
        _undo_locale_coercion()
    temporary = os.path.abspath(tempfile.gettempdir())
    encoding = getattr(sys.stdout or sys.stderr, "encoding", None) or "utf-8"
    setting = Setting(
        launcher=os.getpid(),
        to_directory=to_directory,
        output_identity=output_identity,
        spool=os.path.join(temporary, f"yrs-run-{os.urandom(8).hex()}"),
        fallback_folders=[temporary, os.path.expanduser("~")],
        stdout=stdout,
        stderr=stderr,
        style=style_of(1),
        is_utf8=codecs.lookup(encoding).name == "utf-8",
        variables=_hidden_variables(command),
        flags=command.flags,
        command_line=command.as_asked,
    )
    environment = {name: it for name, it in os.environ.items() if name not in setting.variables}
    environment |= {
        PLAN_VARIABLE: encode(plan, setting),
        ARRIVAL_VARIABLE: "launch",
        "PYTHONPATH": os.pathsep.join(filter(None, [_BOOT_FOLDER, environment.get("PYTHONPATH")])),
    }
    # Windows has no exec. The console's events reach the program by themselves.
    if sys.platform == "win32":
        for number in signal.SIGINT, signal.SIGBREAK:
            signal.signal(number, lambda *_: None)
        status = subprocess.call(command.words, env=environment)
        sys.exit(status - (status >> 31 << 32))  # `sys.exit` needs it signed.
    # Python ignores these from its start, and another program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command.words[0], command.words, environment)
