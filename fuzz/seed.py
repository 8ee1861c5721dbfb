"""Writes a real file of each kind into the corpus. Needs yappi and yappi_rs."""

import asyncio
import cProfile
import shutil
import time
from pathlib import Path

import yappi

import yappi_rs as yrs

HERE = Path(__file__).parent


def down(n):
    return len("") if n == 0 else down(n - 1)


async def request():
    with yrs.tag("GET /"):
        await asyncio.gather(asyncio.sleep(0.002), asyncio.to_thread(time.sleep, 0.002))
        time.sleep(0.002)


def corpus(target, name="seed"):
    (HERE / "corpus" / target).mkdir(parents=True, exist_ok=True)
    return str(HERE / "corpus" / target / name)


cProfile.run("down(3)", corpus("pstats"))
for profiler, target in (yappi, "ystat"), (yrs, "native"):
    with profiler.run(builtins=True):
        down(3)
    profiler.get_func_stats().save(corpus(target))
yrs.clear_stats()
with yrs.run(keep_slowest=1, timeline=0.002, max_paths=40):
    asyncio.run(request())
yrs.snapshot().save(corpus("native", "followed"))
shutil.copy(HERE.parent / "tests/data/version-1.prof", corpus("native", "version-1"))
