"""Code that has been compiled: to C with profiling on, or to bytecode for a frozen application."""

import importlib
import os
import py_compile
import shutil
import sys
from pathlib import Path

import pytest
from helpers import execute, leaf, paths, skip_without_compiler, write

import yappi_rs as yrs

SOURCE = """
    # cython: profile=True, language_level=3, freethreading_compatible=True
    cdef int step(int n): return n + 1
    def items():
        yield 1
    def fail(): raise ValueError
    def outer(back):
        for n in range(5): step(n); back()
        try: fail()
        except ValueError: return sum(items())
"""


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    skip_without_compiler()
    folder = tmp_path_factory.mktemp("cython")
    command = (
        sys.executable,
        "-m",
        "Cython.Build.Cythonize",
        "-i",
        write(folder / "fast.pyx", SOURCE),
    )
    execute(*command, cwd=folder, env=os.environ | {"CFLAGS": "-O0 -g0"})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("fast")


@pytest.mark.parametrize("tag_callback", [None, lambda: 1])
def test_cythons_functions_get_rows_and_their_callers_stay_right(fast, hook, tag_callback):
    def top():
        yield fast.outer(leaf)
        leaf()

    yrs.set_tag_callback(tag_callback)
    with yrs.run(hook=hook):
        list(top())
    expected = {"top": 1, "top > leaf": 6}
    if sys.version_info[:2] != (3, 12) or hook == "setprofile":
        inside = {"step": 5, "leaf": 5, "fail": 1, "items": 2}
        expected = {"top": 1, "top > leaf": 1, "top > outer": 1}
        expected |= {f"top > outer > {name}": count for name, count in inside.items()}
    assert paths(yrs.snapshot().call_tree()) == expected


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_dropping_a_compiled_generator_does_not_end_its_caller(fast, recording):
    def top():
        next(fast.items())
        leaf()

    with recording():
        top()
    assert paths(yrs.snapshot().call_tree())["top > leaf"] == 1


def test_our_frames_stay_hidden_in_a_frozen_application(folder):
    shutil.copytree(Path(yrs.__file__).parent, "yappi_rs", ignore=lambda *_: ["__pycache__"])
    for path in list(Path("yappi_rs").rglob("*.py")):
        py_compile.compile(path, f"{path}c", dfile=str(path))
        path.unlink()
    source = """
        import yappi_rs as yrs
        @yrs.probe
        def work(): pass
        yrs.start(); work(); yrs.stop()
        print(*(row.name for row in yrs.get_func_stats()))
    """
    assert execute(sys.executable, write("app.py", source)).stdout == "work\n"
