"""How time and memory grow with the size of a program. Linux only."""

import asyncio
import os
import subprocess
import sys
import tempfile
import threading
import time

from workloads import cpu_seconds, nothing, tiny_calls

import yappi_rs as yrs

YRS = [sys.executable, "-m", "yappi_rs"]
# A process of its own, so that the peak is not inherited from this one.
_REPORT_PEAK = """
import os, subprocess, sys
usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
assert usage[1] == 0
print(usage[2].ru_utime + usage[2].ru_stime, usage[2].ru_maxrss / 1024)
"""


def measure(command, cwd=None):
    """Wall seconds, CPU seconds and peak megabytes."""
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-Sc", _REPORT_PEAK, *command], capture_output=True, check=True, cwd=cwd
    )
    return time.perf_counter() - began, *map(float, done.stdout.split())


def threads(count):
    def work():
        for _ in range(count):
            thread = threading.Thread(target=tiny_calls, args=[5])
            thread.start()
            thread.join()

    return work


def functions(count):
    made = [eval(compile("lambda: 0", f"module{n}.py", "eval")) for n in range(count)]
    return lambda: [function() for function in made]


def tags(count):
    def work():
        for tag in range(count):
            with yrs.tag(tag):
                nothing()

    return work


def depth(count):
    def down(n):
        nothing()
        if n:
            down(n - 1)

    sys.setrecursionlimit(count + 1000)
    return lambda: down(count)


def live_tasks(count):
    async def main():
        await asyncio.gather(*(asyncio.sleep(0) for _ in range(count)))

    return lambda: asyncio.run(main())


def growth(show):
    """Milliseconds to run and to read, and megabytes held."""
    show("", "run", "read all", "read a tag", "MB")
    for make, size in (
        (threads, 1000),
        (functions, 10_000),
        (tags, 10_000),
        (depth, 10_000),
        (live_tasks, 2000),
    ):
        for count in size, size * 10:
            work, runs = make(count), []
            for _ in range(3):
                with yrs.run():
                    seconds = cpu_seconds(work)
                one = min(cpu_seconds(lambda: yrs.get_func_stats(tag=50)) for _ in range(5))
                times = (it * 1e3 for it in (seconds, cpu_seconds(yrs.get_func_stats), one))
                runs.append([*times, yrs.get_mem_usage() / 1e6])
                yrs.clear_stats()
            show(f"{count} {make.__name__}", *map(min, zip(*runs, strict=True)))


def reading(show):
    """Milliseconds to read a million paths, and the longest that another thread is held up."""
    space = {}
    exec("".join(f"def f{n}(inner):\n for it in inner: it(())\n" for n in range(1000)), space)
    every, stalls = [space[f"f{n}"] for n in range(1000)], []

    def watch():
        last = time.perf_counter()
        while yrs.is_running():
            time.sleep(0.001)
            stalls.append(-last + (last := time.perf_counter()))

    show("", "takes", "stalls")
    with yrs.run(max_paths=3_000_000):
        for function in every:
            function(every)
        (watcher := threading.Thread(target=watch)).start()
        for read in yrs.get_thread_stats, yrs.snapshot:
            runs = []
            for _ in range(5):
                stalls.clear()
                began, result = time.perf_counter(), read()
                took = time.perf_counter() - began
                time.sleep(0.01)
                runs.append((took * 1e3, max(stalls) * 1e3))
                del result
                time.sleep(0.01)
            show(read.__name__, *map(min, zip(*runs, strict=True)))
    watcher.join()
    yrs.clear_stats()


def merging(show):
    """`yrs merge -o` on files of 5,000 functions."""
    work = functions(5000)
    show("", "wall s", "CPU s", "peak MB", "output MB")
    for kind in "windows of one session", "sessions":
        with tempfile.TemporaryDirectory() as folder:
            paths = [os.path.join(folder, f"{n}.prof") for n in range(1000)]
            for path in paths:
                with yrs.run():
                    work()
                yrs.snapshot(reset=True).save(path)
                if kind == "sessions":
                    yrs.clear_stats()
            yrs.clear_stats()
            output = os.path.join(folder, "sum")
            for count in 100, 1000:
                figures = measure([*YRS, "merge", *paths[:count], "-o", output])
                show(f"{count} {kind}", *figures, os.path.getsize(output) / 1e6)
