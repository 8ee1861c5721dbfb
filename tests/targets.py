"""Running processes for `yrs dump`, `yrs top` and `yrs attach` to reach."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import YRS, checked_json, cli, skip_if_memory_is_qemus, tool, wait_until, write

import yappi_rs as yrs

can_listen = pytest.mark.skipif(not yrs._core.CAN_LISTEN, reason="needs Linux with glibc")
as_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="changes user")
NOBODY = 65534

# `serve` evaluates each line of stdin, and prints the answer.
PRELUDE = """\
import os, sys, threading, time
def ready(): print("ready", flush=True)
def start(function, *arguments, name=None):
    name = name or function.__name__
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    thread.start()
    return thread
def serve():
    ready()
    for line in sys.stdin:
        print(repr(eval(line, globals())), flush=True)
def is_hooked():
    tools = [sys.monitoring.get_tool(it) for it in range(6)] if hasattr(sys, "monitoring") else []
    return any(tools) or sys.getprofile() is not None
"""

STARTS = {
    "run": [*YRS, "run", "-o", "whole.prof"],
    "paused": [*YRS, "run", "--paused"],
    "listening": [sys.executable],
    "plain": [sys.executable],
}


class Target:
    def __init__(self, process, source):
        self.process, self.pid, self._lines = process, process.pid, source.splitlines()

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return eval(self.process.stdout.readline())

    def line(self, mark):
        """The number of the line that has this comment."""
        (number,) = (n for n, line in enumerate(self._lines, 1) if line.endswith(f"# {mark}"))
        return number

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0


@contextlib.contextmanager
def running(source, how="paused", *options, **settings):
    """Gives it once it has called `ready`. It must write nothing to stderr."""
    if how == "plain":
        skip_if_memory_is_qemus()
    listen = "import yappi_rs as yrs; yrs.listen()\n" if how == "listening" else ""
    source = PRELUDE + listen + textwrap.dedent(source)
    command = [*STARTS[how], *options, write("app.py", source)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with (
        open("stderr", "w") as errors,
        subprocess.Popen(command, stderr=errors, process_group=0, **pipes, **settings) as process,
    ):
        try:
            assert process.stdout.readline() == "ready\n", Path("stderr").read_text()
            yield Target(process, source)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
    assert (said := Path("stderr").read_text()) == "", said


def dump(pid):
    document = checked_json(cli("dump", pid, "--json").stdout)
    return document | {"by_name": {it["thread_name"]: it for it in document["threads"]}}


def dump_when(pid, **states):
    """The first dump in which these threads have these states, twice running."""

    def settled():
        dumps = dump(pid), dump(pid)
        found = [
            {name: it["by_name"].get(name, {}).get("state") for name in states} for it in dumps
        ]
        return found == [states, states] and dumps[1]

    return wait_until(settled)


def names(work):
    return [frame["name"] for frame in work["stack"]]


def attach(pid, *options, seconds=0.3, **settings):
    cli("attach", pid, "--duration", seconds, "-o", "part.prof", *options, **settings)
    return yrs.load("part.prof")


@contextlib.contextmanager
def attached(pid, *options, output="part.prof"):
    """A client that has begun to record, and ends with the block as after Ctrl-C."""
    command = [*YRS, "attach", str(pid), "-o", output, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as client:
        try:
            assert client.stderr.readline().startswith(f"yrs: recording process {pid}")
            yield client
            client.send_signal(2)
            assert client.wait(60) in (0, -9)
        finally:
            client.kill()


def threads_of(pid):
    """The system's name of each, by id."""
    found = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            found[int(task.name)] = (task / "comm").read_text().strip()
    return found


def listener_thread(pid):
    return next((id for id, name in threads_of(pid).items() if name == "yrs:doorbell"), None)


def needs_debugger():
    """Skips where a process may not be debugged by one that did not start it."""
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if os.geteuid() != 0 and scope.exists() and scope.read_text() != "0\n":
        pytest.skip("the system forbids debugging")
    tool("gdb")


def as_user(user, *arguments):
    """The command for a `yrs` that gives up root once it has read its own files."""
    code = "import os, sys, yappi_rs._cli as c, yappi_rs._live.injection, shutil, locale; "
    code += f"c.build_parser().format_help(); os.setgid({user}); os.setuid({user}); "
    return [sys.executable, "-c", code + "sys.exit(c.main())", *map(str, arguments)]
