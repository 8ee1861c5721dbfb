"""Writes a real file of each kind into the corpus. Needs yappi and yappi_rs."""

import cProfile
import shutil
from pathlib import Path

import yappi

import yappi_rs as yrs

HERE = Path(__file__).parent


def down(n):
    return len("") if n == 0 else down(n - 1)


def corpus(target, name="seed"):
    (HERE / "corpus" / target).mkdir(parents=True, exist_ok=True)
    return str(HERE / "corpus" / target / name)


cProfile.run("down(3)", corpus("pstats"))
for profiler, target in (yappi, "ystat"), (yrs, "native"):
    with profiler.run(builtins=True):
        down(3)
    profiler.get_func_stats().save(corpus(target))
shutil.copy(HERE.parent / "tests/data/version-1.prof", corpus("native", "version-1"))
