"""`yrs dump` and `yrs attach` work on awkward processes, or give the true reason why not."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import targets
from helpers import YRS, calls, cli, execute, has_gil, refusal, wait_until, write
from launched import library
from targets import attach, attached, can_listen, dump_when, names, needs_debugger, running

import yappi_rs as yrs

pytestmark = [can_listen, pytest.mark.usefixtures("folder")]

TICKING = """
    def tick(): time.sleep(0.01)
    def ticker():
        while True: tick()
"""
NO_DESCRIPTORS = f"""{TICKING}
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (40, 1000))
    try:
        while True: os.dup(0)
    except OSError:
        ready(), ticker()
"""
NO_FIRST_THREAD = f"""{TICKING}
    import ctypes
    start(ticker), ready(), ctypes.CDLL(None).pthread_exit(None)
"""


def is_seen_and_recorded(target):
    (thread,) = (it for it in targets.dump(target.pid)["threads"] if "ticker" in names(it))
    return thread and calls("tick", attach(target.pid).func_stats()) > 0


def wait_for_first_thread_to_end(target):
    wait_until(lambda: "Z (zombie)" in Path(f"/proc/{target.pid}/status").read_text())


def test_a_listening_process_needs_no_descriptor():
    with running(NO_DESCRIPTORS) as target:
        assert is_seen_and_recorded(target)


def test_a_plain_process_without_descriptors_is_given_a_remedy_that_works():
    needs_debugger()
    with running(NO_DESCRIPTORS, "plain") as target:
        said = refusal("attach", target.pid)
        assert "0 of its 40 file descriptors" in said
        execute(*said.split("`")[1].split())
        assert is_seen_and_recorded(target)


def test_a_listening_process_whose_first_thread_has_ended():
    with running(NO_FIRST_THREAD) as target:
        wait_for_first_thread_to_end(target)
        assert is_seen_and_recorded(target)


def test_a_plain_process_whose_first_thread_has_ended():
    needs_debugger()
    with running(NO_FIRST_THREAD, "plain") as target:
        wait_for_first_thread_to_end(target)
        assert "ticker" in cli("dump", target.pid).stdout
        assert "its first thread has ended" in refusal("attach", target.pid)


def test_clients_that_come_at_once_all_get_in():
    needs_debugger()
    with running(f"{TICKING}\n    ready(), ticker()", "plain") as target:
        command = [*YRS, "attach", str(target.pid), "--duration", "1", "-o"]
        clients = [subprocess.Popen([*command, f"{it}.prof"]) for it in range(3)]
        assert [it.wait(120) for it in clients] == [0] * 3
    assert all(calls("tick", yrs.load(f"{it}.prof").func_stats()) for it in range(3))


def test_a_python_and_a_c_library_that_were_replaced_on_disk(monkeypatch, folder):
    needs_debugger()
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    libraries = [it for it in mapped if Path(it).name.startswith(("libc.so", "libpython"))]
    copies = [shutil.copy(it, folder) for it in (os.path.realpath(sys.executable), *libraries)]
    monkeypatch.setitem(targets.STARTS, "plain", copies[:1])
    variables = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": str(Path(yrs.__file__).parents[1])}
    variables["LD_LIBRARY_PATH"] = f"{folder}:{sys.base_prefix}/lib"
    with running(f"{TICKING}\n    ready(), ticker()", "plain", env=os.environ | variables) as it:
        for copy in copies:
            os.replace(write("new", "an upgrade"), copy)
        assert is_seen_and_recorded(it)


@pytest.mark.parametrize("how", ["paused", "plain"])
def test_bytes_in_proc_that_are_not_utf_8(how):
    needs_debugger()
    source = f"""{TICKING}
    import ctypes, mmap
    with open(b"caf\\xe9 \\n", "w+b") as file:
        file.write(b"x"), file.flush()
        mapped = mmap.mmap(file.fileno(), 1)
    ctypes.CDLL(None).prctl(15, b"a) \\xff\\nState: Z")
    ready(), ticker()
    """
    with running(source, how, env=os.environb | {b"ODD": b"\xff"}) as target:
        assert is_seen_and_recorded(target)


@pytest.mark.parametrize("how", ["paused", "plain"])
def test_a_dump_where_process_vm_readv_is_denied(how):
    needs_debugger()
    denier = "#include <errno.h>\nlong process_vm_readv() { errno = EPERM; return -1; }"
    environment = os.environ | {"LD_PRELOAD": library("denier", denier)}
    with running(f"{TICKING}\n    ready(), ticker()", how, env=environment) as target:
        assert "ticker" in cli("dump", target.pid, env=environment).stdout


def test_a_deadlock_through_a_modules_import_lock():
    write("connector.py", "import __main__\n__main__.start(__main__.helper).join()")
    with running("def helper(): ready(); import connector\nimport connector") as target:
        found = dump_when(target.pid, MainThread="lock", helper="lock")
        assert found["deadlocks"] == [["MainThread", "helper"]]
        assert "importing connector, which MainThread holds" in cli("dump", target.pid).stdout


def test_a_deadlock_through_the_interpreters_import_lock():
    source = """
        def helper(): ready(); import colorsys
        class Finder:
            def find_spec(self, name, *_): start(helper).join()
        sys.meta_path.insert(0, Finder())
        import anything
    """
    with running(source) as target:
        found = dump_when(target.pid, MainThread="lock", helper="lock")
        assert found["deadlocks"] == [["MainThread", "helper"]]


def test_forks_too_brief_to_be_recorded_are_counted():
    source = """
        def fork():
            if os.fork() == 0: os._exit(0)
            os.wait()
        serve()
    """
    with running(source) as target, attached(target.pid):
        target.ask("[fork() for _ in range(7)]")
    assert any("7 processes forked meanwhile" in it for it in yrs.load("part.prof").gaps)


@pytest.mark.skipif(not has_gil(), reason="needs a GIL")
def test_c_code_that_forks_with_the_gil_while_recording_is_switched_on():
    forker = """
        #include <unistd.h>
        int fork_when_told(void) { char byte; read(0, &byte, 1); usleep(50000); return fork(); }
    """
    source = f"""
        import ctypes
        forker = ctypes.PyDLL({library("forker", forker)!r})
        ready()
        if forker.fork_when_told() == 0:
            for _ in range(10): time.sleep(0.001)
            os._exit(3)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True), serve()
    """
    with running(source) as target:
        dump_when(target.pid, MainThread="io")
        command = [*YRS, "attach", str(target.pid), "--duration", "0.1", "-o", "part.prof"]
        with subprocess.Popen(command) as client:
            tasks = Path(f"/proc/{target.pid}/task")
            wait_until(lambda: len(list(tasks.iterdir())) > 4 and not time.sleep(0.5))
            print(file=target.process.stdin, flush=True)
            assert target.process.stdout.readline() == "3\n"
        assert client.returncode == 0


def test_a_plain_process_that_is_finalizing_is_left_to_end():
    needs_debugger()
    source = """
        class Slow:
            def __del__(self, read=os.read, write=os.write): write(1, b"ready\\n"), read(0, 1)
        slow = Slow()
    """
    with running(source, "plain") as target:
        assert "it is starting or ending" in refusal("attach", target.pid)
        target.finish()
