"""Small programs, run alone and under `yrs run`."""

import subprocess
import sys
import textwrap

from helpers import YRS, cli, compile_library, execute, write

import yappi_rs as yrs

PRELUDE = """
import os, resource, signal, sys, threading, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.SIG_DFL)
def leaf(): pass
def ready(): os.write(1, b"ready\\n")
leaf()
"""


def script(source):
    return write("app.py", PRELUDE + textwrap.dedent(source))


def started(source, *options, prefix=(), **settings):
    words = [*prefix, *YRS, "run", *options, "-o", "out.prof", script(source)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    process = subprocess.Popen(words, text=True, **pipes, **settings)
    assert process.stdout.readline() == "ready\n"
    return process


def saved():
    return yrs.load("out.prof").func_stats()


def same_as_alone(source, *options, **settings):
    """Gives the profiler's notices."""
    alone = execute(sys.executable, script(source), status=None, **settings)
    ours = cli("run", *options, "-o", "out.prof", "app.py", status=alone.returncode, **settings)
    notices = [line for line in ours.stderr.splitlines() if line.startswith("yrs: ")]
    assert ours.stdout == alone.stdout
    assert [it for it in ours.stderr.splitlines() if it not in notices] == alone.stderr.splitlines()
    return notices


def library(name, source, *flags):
    """Compiles C into a shared library, and gives its path."""
    path = f"./{name}.so"
    compile_library("-o", path, write(f"{name}.c", source), *flags)
    return path
