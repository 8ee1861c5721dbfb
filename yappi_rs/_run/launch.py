"""Checks the request, then becomes the program."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from typing import NoReturn

from .._core import YappiError
from .plan import VARIABLE, Plan
from .spool import VARIABLE as SPOOL_VARIABLE

_BOOT_FOLDER = os.path.join(os.path.dirname(__file__), "boot")


def check_output(path: str) -> tuple[str, bool]:
    """The absolute path, and whether it is a directory. Raises if it cannot be written."""
    is_directory = path.endswith((os.sep, "/")) or os.path.isdir(path)
    absolute = os.path.realpath(path) if is_directory else os.path.abspath(path)
    try:
        if is_directory:
            os.makedirs(absolute, exist_ok=True)
        elif os.path.exists(absolute):
            if not os.access(absolute, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            if not os.path.isfile(absolute):
                return absolute, False
        folder = absolute if is_directory else os.path.dirname(os.path.realpath(absolute))
        tempfile.NamedTemporaryFile(dir=folder, prefix=".yrs-").close()
    except OSError as error:
        raise OSError(error.errno, f"cannot be written: {error.strerror}", path) from None
    return absolute, is_directory


def _starts_python(command: str) -> bool:
    """Whether a command is a Python interpreter, or a script that names one."""
    with open(command, "rb") as file:
        first, second = file.readline(4096), file.readline(4096)
    if not first.startswith(b"#!"):
        return sys.platform == "win32" or os.path.basename(command).startswith("python")
    # Installers go through the shell where the interpreter's path is too long for a #! line.
    return b"python" in first or second.startswith(b"'''exec'")


def _command(program: list[str]) -> list[str]:
    name = program[0]
    is_file = os.path.exists(name) and not (os.path.isdir(name) and _is_command(name))
    if name == "-" or name.startswith(("-m", "-c")) or is_file:
        flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        return [sys.executable, *flags, *program]
    found = [path for path in _installed(name) if path]
    for path in found:
        if _starts_python(path):
            return [path, *program[1:]]
    if found:
        raise YappiError(f"{name}: {found[0]} is not a Python program")
    raise FileNotFoundError(errno.ENOENT, "No such script or installed command", name)


def _installed(name: str) -> list[str | None]:
    return [shutil.which(name), shutil.which(name, path=sysconfig.get_path("scripts"))]


def _is_command(directory: str) -> bool:
    """Whether a directory only happens to share its name with a command."""
    return not os.path.exists(os.path.join(directory, "__main__.py")) and any(_installed(directory))


def launch(program: list[str], plan: Plan, children: bool = False) -> NoReturn:
    """`program` is what would follow `python` on a command line, or an installed command."""
    command = _command(program)
    if sys.flags.ignore_environment or sys.flags.no_site or {"-I", "-E", "-S"} & {*command[1:2]}:
        raise YappiError("cannot profile a Python that is started with -I, -E or -S")
    if plan.output:
        output, to_directory = check_output(plan.output)
        if os.path.isfile(program[0]) and os.path.realpath(program[0]) == os.path.realpath(output):
            raise YappiError(f"{plan.output}: the output would overwrite the program")
        plan = plan._replace(output=output, to_directory=to_directory)
    spool = tempfile.mkdtemp(prefix="yrs-run-") if children else None
    path = os.environ.get("PYTHONPATH")
    plan = plan._replace(spool=spool, launcher=os.getpid(), python_path=path)
    environment = os.environ | {
        VARIABLE: plan.encode(),
        "PYTHONPATH": os.pathsep.join(filter(None, [_BOOT_FOLDER, path])),
    }
    if spool:
        environment[SPOOL_VARIABLE] = spool
    if sys.platform == "win32":  # It has no exec. Ctrl-C reaches the program by itself.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], command, environment)
