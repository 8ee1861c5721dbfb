"""A virtual environment with an in-place build, for the other tools."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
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


def run(*command: object, **variables: str) -> None:
    print("+", *command, flush=True)
    words = [str(word) for word in command]
    if status := subprocess.call(words, cwd=ROOT, env=os.environ | variables):
        sys.exit(status)


def run_in_shards(pytest: list[str], count: int, folder: Path) -> bool:
    """Not by pytest-xdist, whose workers have a second thread that shows in the tests' profiles."""

    def passes(shard: int) -> bool:
        command = [*pytest, f"--shard={shard}/{count}"]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        sys.stdout.buffer.write(done.stdout)
        sys.stdout.flush()
        return done.returncode == 0

    with ThreadPoolExecutor(count) as pool:
        return all(list(pool.map(passes, range(count))))


def packages_of(groups: list[str]) -> list[str]:
    known = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    return [package for group in groups for package in known[group]]


def environment(groups: list[str]) -> Path:
    """The Python of an environment with these dependency groups and an in-place build."""
    folder = ROOT / f".venv-{sysconfig.get_python_version()}{'t' if FREE_THREADED else ''}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=sys.platform != "win32")
    packages = packages_of(groups)
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", "--editable", ".", *packages)
    return python
