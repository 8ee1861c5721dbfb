"""The profilers to compare, each as a context manager, and the way that they are timed."""

import contextlib
import cProfile
import functools
import gc
import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import cpu_seconds

import yappi_rs as yrs

ROUNDS = 9


@contextlib.contextmanager
def like_yappi(module, clock="cpu", backend="native_thread", **options):
    module.set_clock_type(clock)
    module.set_context_backend(backend)
    module.start(**options)
    try:
        yield
    finally:
        module.stop()
        module.clear_stats()


def ours(**options):
    return lambda: like_yappi(yrs, **options)


def light():
    return like_yappi(yrs, light=True)


def yappi(clock):
    return lambda: like_yappi(importlib.import_module("yappi"), clock)


def cprofile(builtins=False):
    return lambda: cProfile.Profile(builtins=builtins)


@functools.cache
def _empty_hook_module():
    folder = tempfile.mkdtemp()
    shutil.copy(Path(__file__).with_name("empty_hook.c"), folder)
    build = (
        "from setuptools import *; setup(ext_modules=[Extension('empty_hook', ['empty_hook.c'])])"
    )
    subprocess.run([sys.executable, "-c", build, "-q", "build_ext", "-i"], cwd=folder, check=True)
    sys.path.append(folder)
    module = importlib.import_module("empty_hook")
    shutil.rmtree(folder, ignore_errors=True)
    return module


@contextlib.contextmanager
def empty_hook():
    """The kind of hook that yappi_rs uses by default, doing nothing."""
    module = _empty_hook_module()
    if sys.version_info < (3, 12):
        module.set_profile(True)
        yield
        module.set_profile(False)
        return
    monitoring, names = sys.monitoring, ["START", "RESUME", "THROW", "RETURN", "YIELD", "UNWIND"]
    events = [getattr(monitoring.events, f"PY_{name}") for name in names]
    monitoring.use_tool_id(3, "empty")
    for event in events:
        monitoring.register_callback(3, event, module.callback)
    monitoring.set_events(3, sum(events))
    yield
    monitoring.set_events(3, 0)
    monitoring.free_tool_id(3)


def slowdowns(work, profilers, rounds=ROUNDS):
    """Each profiler's best time over the best plain time. Taking turns evens out the noise."""
    # Light mode is for programs that run for long, so it is warmed up, and so is its baseline.
    baselines = {name: "warm" if it is light else "plain" for name, it in profilers.items()}
    profilers = dict.fromkeys(baselines.values(), contextlib.nullcontext) | profilers
    best = dict.fromkeys(profilers, float("inf"))
    for _ in range(rounds):
        for name, profiler in profilers.items():
            gc.collect()
            with profiler():
                if baselines.get(name, name) == "warm":
                    work(), work()
                best[name] = min(best[name], cpu_seconds(work))
    return {name: best[name] / best[baseline] for name, baseline in baselines.items()}
