"""Attaching to a Python that has never imported yappi_rs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import YRS, cli, execute, has_gil, refusal, row, wait_until
from targets import (
    NOBODY,
    as_root,
    as_user,
    attach,
    attached,
    can_listen,
    dump_when,
    listener_thread,
    needs_debugger,
    running,
)

import yappi_rs as yrs

pytestmark = [can_listen, pytest.mark.usefixtures("folder")]

NO_GDB = {"env": os.environ | {"PATH": "/nowhere"}}
# Each is still waiting when its process is killed, or says that it is not.
WAITS = {
    "asyncio": ("import asyncio; asyncio.run(asyncio.sleep(999))", "io"),
    "join": ("start(time.sleep, 999).join()", "lock"),
    "event": ("threading.Event().wait(999)", "lock"),
    "sleep": ("time.sleep(999)", "sleep"),
    "stdin": ("input()", "io"),
    "pause": ("import signal; signal.pause()", "io"),
    "loop": ("while True: pass", "running"),
    "uvloop": ("import asyncio, uvloop; uvloop.run(asyncio.sleep(999))", "io"),
    "gevent": ("import gevent.monkey as m; m.patch_all(); time.sleep(999)", "io"),
    "C": ("import ctypes; ctypes.CDLL(None).sleep(999)", "io"),
}
NEED_GDB = "join", "event", "pause", "uvloop", "gevent", "C"


@pytest.fixture(autouse=True)
def may_debug():
    needs_debugger()


def waiting(case):
    return f"def main():\n    {WAITS[case][0]}\nready(), main(), sys.exit('woken')"


@pytest.mark.parametrize("case", WAITS)
def test_whatever_the_main_thread_is_doing(case):
    if case == "gevent" and not has_gil():
        pytest.skip("gevent would turn the GIL on")
    settings = NO_GDB if sys.version_info >= (3, 14) and case not in NEED_GDB else {}
    with running(waiting(case), "plain") as target:
        dump_when(target.pid, MainThread=WAITS[case][1])
        profile = attach(target.pid, **settings)
        dump_when(target.pid, MainThread=WAITS[case][1])
    assert len(threads := profile.thread_stats()) == 1 + (case == "join")
    assert all(it.wall_ttot > 0.25 for it in threads)
    if case != "gevent":  # That greenlet is parked, and stays so.
        assert row("main", profile.func_stats()).wall_ttot > 0.25


@pytest.mark.parametrize(
    ("number", "case", "threads"),
    [
        (signal.SIGINT, "event", 0),
        (signal.SIGTERM, "event", 0),
        (signal.SIGINT, "pause", 8),
        (signal.SIGTERM, "event", 8),
    ],
)
def test_a_signal_that_comes_while_gdb_has_the_process_is_handled(number, case, threads):
    source = f"""
        import signal
        signal.signal({int(number)}, lambda *_: os._exit(7))
        [start(time.sleep, 999) for _ in range({threads})], ready()
        {WAITS[case][0]}
    """
    with running(source, "plain") as target:
        dump_when(target.pid, MainThread=WAITS[case][1])
        statuses = list(Path(f"/proc/{target.pid}/task").glob("*/status"))
        with subprocess.Popen([*YRS, "attach", str(target.pid)], stderr=subprocess.DEVNULL):
            wait_until(lambda: all("tracing stop" in it.read_text() for it in statuses))
            target.process.send_signal(number)
            assert target.process.wait(60) == 7


def test_a_servers_workers_and_that_all_is_as_it_was_afterwards():
    source = """
        def leaf(): time.sleep(0.001)
        if os.fork() == 0:
            while True:
                leaf()
        serve()
    """
    state = "sorted(globals()), os.listdir('/proc/self/fd'), threading.active_count(), is_hooked()"
    with running(source, "plain") as target:
        before = target.ask(state)
        profile = attach(target.pid)
        assert len(profile.sessions) == 2 and row("leaf", profile.func_stats()).ncall > 9
        wait_until(lambda: not listener_thread(target.pid))
        assert target.ask(state) == before
        assert len(attach(target.pid, "--no-children").sessions) == 1


def test_nothing_of_the_way_in_is_recorded_when_the_main_thread_wakes():
    source = "import ctypes; ready(); ctypes.CDLL(None).read(0, b' ' * 9, 1); serve()"
    with running(source, "plain") as target:
        dump_when(target.pid, MainThread="io")
        with attached(target.pid):
            print(file=target.process.stdin, flush=True)
            assert target.process.stdout.readline() == "ready\n"
    profile = yrs.load("part.prof")
    assert [it.thread_name for it in profile.thread_stats()] == ["MainThread"]
    modules = {Path(it.module).name for it in profile.func_stats()}
    assert "app.py" in modules and "<string>" not in modules


def test_a_process_that_ends_on_the_way_in_is_said_to():
    source = """
        sys.addaudithook(lambda what, it: what == "import" and "yappi_rs" in it[0] and os._exit(0))
        ready(), time.sleep(999)
    """
    with running(source, "plain") as target:
        (line,) = cli("attach", target.pid, status=2).stderr.splitlines()
    assert line == f"yrs: process {target.pid} has ended"


def test_a_missing_debugger_is_named_and_a_late_request_does_nothing():
    source = "import ctypes; ready(); ctypes.CDLL(None).read(0, b' ' * 9, 1); serve()"
    with running(source, "plain") as target:
        dump_when(target.pid, MainThread="io")
        (line,) = cli("attach", target.pid, status=2, **NO_GDB).stderr.splitlines()
        assert "install gdb" in line
        print(file=target.process.stdin, flush=True)
        assert target.process.stdout.readline() == "ready\n"
        assert target.ask("time.sleep(0.3), 'yappi_rs' in sys.modules")[1] is False


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("sys.modules['yappi_rs'] = None", "install this release"),
        ("os.environ['YAPPI_RS_NO_LISTEN'] = '1'", "refuses to be profiled from outside"),
        ("import yappi_rs; yappi_rs.listen(False)", "refuses to be profiled from outside"),
    ],
)
def test_a_process_that_cannot_or_will_not_listen(source, remedy):
    with running(f"{source}; serve()", "plain") as target:
        assert remedy in refusal("attach", target.pid)
        assert not listener_thread(target.pid) and target.ask("1 + 1") == 2


def test_one_that_was_started_with_listening_off_is_not_touched():
    with running("serve()", "plain", env=os.environ | {"YAPPI_RS_NO_LISTEN": "1"}) as target:
        assert "YAPPI_RS_NO_LISTEN" in refusal("attach", target.pid)
        assert target.ask("'yappi_rs' in sys.modules") is False


def test_a_stopped_process_is_refused():
    with running("serve()", "plain") as target:
        target.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "T (stopped)" in Path(f"/proc/{target.pid}/status").read_text())
        assert f"kill -CONT {target.pid}" in refusal("attach", target.pid)


@pytest.mark.parametrize("command", ["dump", "top", "attach"])
def test_a_wrong_pid_and_a_process_that_is_not_python(command):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert "is not Python but" in refusal(command, other.pid) and other.poll() is None
    assert "there is no process" in refusal(command, other.pid)


def test_another_version_of_python():
    other = "/usr/bin/python3"
    version = os.path.exists(other) and execute(other, "-V").stdout
    if not version or version.startswith(f"Python 3.{sys.version_info.minor}."):
        pytest.skip("the system has no other Python")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([other, "-c", "print(flush=True); open(0).read()"], **pipes) as process:
        process.stdout.readline()
        for command in "dump", "attach":
            assert "installed for that Python" in refusal(command, process.pid)


@as_root
@pytest.mark.parametrize("command", ["dump", "attach"])
def test_missing_permission(command):
    """A process that has changed its user may be signalled by that user, but not debugged."""
    with running(f"os.setgid({NOBODY}), os.setuid({NOBODY}), serve()", "plain") as target:
        (line,) = execute(*as_user(NOBODY, command, target.pid), status=2).stderr.splitlines()
        assert "as root" in line and target.ask("1 + 1") == 2
