"""Whole programs that others wrote, run as commands under each profiler."""

import difflib
import os
import subprocess
import sys
import tempfile

from scaling import YRS, measure

SYMPY = """
from sympy import *
x, y = symbols("x y")
integrate(x**2 * exp(x) * sin(x), x), simplify(expand((sin(x) + cos(y)) ** 4))
series(tan(sin(x)), x, 0, 10), Matrix(4, 4, lambda i, j: x**i + j * y).charpoly()
"""
YAPPI_RUNNER = """
import atexit, runpy, sys, yappi
output, _, *sys.argv = sys.argv[1:]
atexit.register(lambda: yappi.get_func_stats().save(output))
yappi.set_clock_type("wall"); yappi.start()
runpy.run_module(sys.argv[0], run_name="__main__")
"""
PY_SPY = os.path.join(os.path.dirname(sys.executable), "py-spy")


def commands(output):
    """Each is followed by `-m` and the program. The samplers have their default rates."""
    python = sys.executable
    found = {"plain": [python], "yappi_rs": [*YRS, "run", "-o", output]}
    if sys.version_info >= (3, 12):
        found["light"] = [*found["yappi_rs"], "--light"]
    found["cProfile"] = [python, "-m", "cProfile", "-o", output]
    found["yappi wall"] = [python, "-c", YAPPI_RUNNER, output]
    found["pyinstrument"] = [python, "-m", "pyinstrument", "-r", "session", "-o", output]
    if sys.version_info >= (3, 15):
        found["sampler"] = [python, "-m", "profiling.sampling", "run", "--pstats", "-o", output]
    else:
        found["py-spy"] = [PY_SPY, "record", "-f", "raw", "-o", output, "--", python]
    return found


def programs(show):
    """Slowdown by the clock on the wall, and memory, saving included."""
    pylint = ["pylint", "--exit-zero", "--persistent=n", difflib.__file__]
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "algebra.py"), "w") as file:
            file.write(SYMPY)
        ways = commands(os.path.join(folder, "out"))
        for program in pylint, ["algebra"]:
            show(program[0], "seconds", "slowdown", "peak MB", "file MB")
            runs, sizes = {name: [] for name in ways}, {}
            for name, command in [*ways.items()] * 3:
                try:
                    runs[name].append(measure([*command, "-m", *program], cwd=folder))
                except subprocess.CalledProcessError:
                    continue  # py-spy can report an error as its program ends.
                sizes[name] = 0.0 if name == "plain" else os.path.getsize(f"{folder}/out") / 1e6
            for name, (seconds, _, peak) in ((it, min(runs[it])) for it in ways if runs[it]):
                show(name, seconds, seconds / min(runs["plain"])[0], peak, sizes[name])
