"""Works out what to start, from what the user typed."""

import errno
import mmap
import os
import re
import shlex
import shutil
import sys
import sysconfig
from typing import NamedTuple

from .._core import YappiError

_PYTHON_NAME = re.compile(r"python[\d.dtw]*(\.exe)?", re.IGNORECASE)
# What a program that embeds Python refers to, and what a Windows installer's launcher holds.
_SIGNS_OF_PYTHON = re.compile(rb"Py_Initialize|Py_BytesMain|Py_Main\0|pythonw?\.exe")
_STARTS_OF_BINARIES = b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"
# What -E and -I are to `sys.flags`, and the options that do the rest of what they do.
_ISOLATING = {"E": (["ignore_environment"], ""), "I": (["ignore_environment", "isolated"], "sP")}


class Command(NamedTuple):
    words: list[str]
    #: The names in `sys.flags` of the options that had to be left out, since they would keep us
    #: out. What they do must be done in another way.
    flags: list[str]
    #: If there are any, what `sys.orig_argv` would have been.
    as_asked: list[str]


def _split_options(words: list[str]) -> tuple[list[tuple[str, list[str]]], list[str]]:
    """An interpreter's options, each as its name and its words, and what follows them."""
    options, rest = [], list(words)
    while rest and rest[0][:1] == "-" and rest[0] not in ("-", "--") and rest[0][1] not in "cm":
        word = rest.pop(0)
        name = word[1:] if word[1] == "-" else word[1]
        if word in ("-W", "-X", "--check-hash-based-pycs"):
            options.append((name, [word, *rest[:1]]))
            del rest[:1]
        elif name in ("W", "X") or word[1:] == name:
            options.append((name, [word]))
        else:
            options.append((name, [word[:2]]))
            rest.insert(0, f"-{word[2:]}")
    return options, rest


def _for_python(python: list[str], words: list[str]) -> Command:
    """`python` is what starts the interpreter, and `words` are its arguments."""
    options, rest = _split_options(words)
    names = {name for name, _ in options}
    if "S" in names:
        raise YappiError("cannot profile a Python that is started with -S")
    if names & {"V", "h", "?"} or any(it.startswith(("-version", "-help")) for it in names):
        raise YappiError(f"nothing to run: {shlex.join(python + words)} runs no program")
    if not names & _ISOLATING.keys():
        return Command(python + words, [], [])
    flags, letters = _ISOLATING["I" if "I" in names else "E"]
    kept = [word for name, option in options if name not in _ISOLATING for word in option]
    return Command(
        [*python, *kept, *(f"-{it}" for it in letters), *rest], flags, python[-1:] + words
    )


def _is_python(path: str) -> bool:
    return bool(_PYTHON_NAME.fullmatch(os.path.basename(path)))


def _start_of(path: str) -> bytes:
    """Nothing is read from a pipe, which the program would then miss."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(4096)


def _interpreter_line(path: str) -> tuple[list[str], list[str]] | None:
    """What a script's #! line starts Python with, and the options that it gives."""
    if not (start := _start_of(path)).startswith(b"#!"):
        return None
    text = start.decode(sys.getfilesystemencoding(), "surrogateescape")
    first, second, *_ = [*text.splitlines(), ""]
    words = [word for word in first[2:].split() if word]
    # Installers go through the shell where the interpreter's path does not suit a #! line.
    if second.startswith("'''exec'"):
        words = shlex.split(second.removeprefix("'''exec'").partition('"$0"')[0])
    at = next((at for at, word in enumerate(words) if _is_python(word)), None)
    if at is None:
        return None
    return [word for word in words[: at + 1] if word != "-S"], words[at + 1 :]


def _embeds_python(path: str) -> bool:
    if not _start_of(path).startswith(_STARTS_OF_BINARIES):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _SIGNS_OF_PYTHON.search(data) is not None


def _for_executable(path: str, arguments: list[str]) -> Command | None:
    if line := _interpreter_line(path):
        python, options = line
        if any(word.startswith(("-", "PYTHONPATH=")) for word in python):
            raise YappiError(f"cannot profile {path}: its #! line changes the environment")
        through_python = _for_python(python, [*options, path, *arguments])
        if through_python.flags:
            return through_python
    elif _is_python(path):  # It may be a version manager's script, which execs the real one.
        return _for_python([path], arguments)
    elif not _embeds_python(path):
        return None
    return Command([path, *arguments], [], [])


def _is_script(path: str) -> bool:
    """Whether it is for this Python to run, as opposed to a program that brings its own."""
    start = _start_of(path)
    if path.endswith((".py", ".pyw", ".pyz")) or not os.access(path, os.X_OK) or not start:
        return True
    if line := _interpreter_line(path):
        folder = os.path.dirname(line[0][-1])
        is_beside = folder == os.path.dirname(os.path.realpath(path))
        is_in_venv = os.path.exists(os.path.join(os.path.dirname(folder), "pyvenv.cfg"))
        return not (os.path.isabs(folder) and (is_beside or is_in_venv))
    return not start.startswith((b"#!", *_STARTS_OF_BINARIES))


def _own_options() -> list[str]:
    """Those of this interpreter, less any that an installer wrote into the `yrs` script."""
    line = _interpreter_line(sys.argv[0]) if sys.argv[0] in sys.orig_argv else None
    installers, _ = _split_options(line[1] if line else [])
    options, _ = _split_options(sys.orig_argv[1:])
    return [word for option in options if option not in installers for word in option[1]]


def _installed(name: str) -> list[str]:
    found = shutil.which(name), shutil.which(name, path=sysconfig.get_path("scripts"))
    return [path for path in found if path]


def resolve(program: list[str]) -> Command:
    """`program` is what would follow `python` on a command line, or a command."""
    name, arguments = program[0], program[1:]
    # A directory may only happen to share its name with a command.
    is_namesake = os.path.isdir(name) and not os.path.exists(os.path.join(name, "__main__.py"))
    is_file = os.path.exists(name) and not (is_namesake and _installed(name))
    if name == "-" or name.startswith(("-m", "-c")) or (is_file and _is_script(name)):
        return _for_python([sys.executable], [*_own_options(), *program])
    found = [name] if is_file else _installed(name)
    for path in found:
        if command := _for_executable(path, arguments):
            return command
    if found:
        raise YappiError(
            f"{found[0]} is not a Python program; put `yrs run` just before the Python that it "
            "starts, as in `timeout 60 yrs run app.py`"
        )
    raise FileNotFoundError(errno.ENOENT, "No such script or installed command", name)
