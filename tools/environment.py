"""A virtual environment with an in-place build, for the other tools."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# Importing gevent or pyinstrument would turn the GIL on for the rest of the process.
if FREE_THREADED:
    os.environ["PYTHON_GIL"] = "0"

# Packages are installed without bytecode: with this set, each process would compile them anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# With several threads, uWSGI's build sets variables while it starts compilers, which can fail.
os.environ["CPUCOUNT"] = "1"


def run(*command: object) -> None:
    print("+", *command, flush=True)
    if status := subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit(status)


def environment(groups: list[str]) -> Path:
    """The Python of an environment with these dependency groups and an in-place build."""
    folder = ROOT / f".venv-{sysconfig.get_python_version()}{'t' if FREE_THREADED else ''}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=sys.platform != "win32")
    known = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    packages = [package for group in groups for package in known[group]]
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", "--editable", ".", *packages)
    return python
