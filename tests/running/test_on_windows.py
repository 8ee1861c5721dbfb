"""What ends a process on Windows, and what its launchers and paths ask of `yrs run`."""

import os
import subprocess
import sys

import pytest
from helpers import (
    EMULATOR,
    ROOT,
    YRS,
    calls,
    cli,
    execute,
    has_gil,
    profile_of,
    spin,
    windows_only,
    write,
)

import yappi_rs as yrs

pytestmark = [windows_only, pytest.mark.usefixtures("folder")]

WORKER = """
import time
def leaf(): pass
leaf(), leaf(), print("ready", flush=True)
for _ in range(2000): time.sleep(0.01)
"""


def leaves(path="a.prof"):
    return calls("leaf", yrs.load(path).func_stats())


def test_a_pool_that_is_terminated_has_saved():
    done = cli("run", "--children", "-o", "a.prof", ROOT / "examples" / "pool.py")
    assert done.stderr == "yrs: 4 of 4 processes saved\n"
    assert calls("is_prime", yrs.load("a.prof").func_stats()) == 60_000


@pytest.mark.parametrize("python", ["sys.executable", "sys._base_executable"])
@pytest.mark.parametrize(("ending", "status"), [("child.kill()", 1), ("os.kill(child.pid, 9)", 9)])
def test_a_child_saves_before_it_is_terminated_and_has_the_usual_status(python, ending, status):
    source = f"""
    import os, subprocess, sys
    os.environ["__PYVENV_LAUNCHER__"] = sys.executable
    child = subprocess.Popen([{python}, {write("worker.py", WORKER)!r}], stdout=subprocess.PIPE)
    child.stdout.readline(), {ending}, print(child.wait())
    """
    done = cli("run", "--children", "-o", "a.prof", write("app.py", source))
    assert (done.stdout, leaves()) == (f"{status}\n", 2)


@pytest.mark.skipif(not has_gil(), reason="needs the GIL")
def test_a_child_does_no_more_work_while_it_saves():
    worker = """
    import mmap, time
    for number in range(60_000): exec(f"def f{number}(): pass\\nf{number}()")
    clock = mmap.mmap(-1, 32, "yrs-test-clock")
    print("ready", flush=True)
    while True: clock[:] = b"%32f" % time.time()
    """
    source = """
    import mmap, subprocess, sys, time
    clock = mmap.mmap(-1, 32, "yrs-test-clock")
    child = subprocess.Popen([sys.executable, "worker.py"], stdout=subprocess.PIPE)
    child.stdout.readline(), time.sleep(0.1)
    began = time.time()
    child.kill()
    print((float(clock[:]) - began) / (time.time() - began))
    """
    write("worker.py", worker)
    done = cli("run", "--children", "-o", "a.prof", write("app.py", source))
    assert float(done.stdout) < 0.5 and "2 of 2 processes saved" in done.stderr


def test_a_process_that_terminates_itself_has_saved():
    source = "import os\ndef leaf(): os.kill(os.getpid(), 7)\nleaf()"
    cli("run", "-o", "a.prof", "-c", source, status=7)
    assert leaves() == 1


@pytest.mark.parametrize(
    ("event", "setup"),
    [
        ("CTRL_C_EVENT", ""),
        ("CTRL_C_EVENT", "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"),
        ("CTRL_BREAK_EVENT", ""),
    ],
)
def test_the_consoles_keys_end_the_program_as_usual_and_it_saves(event, setup):
    if event == "CTRL_BREAK_EVENT" and EMULATOR:
        pytest.skip("Wine cannot send it")
    # The event goes to everything on a console, so this has one of its own.
    source = f"""
    import ctypes, os, signal, subprocess, sys
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    for number in signal.SIGINT, signal.SIGBREAK: signal.signal(number, lambda *_: None)
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    child.stdout.readline(), os.kill(0, signal.{event}), print(child.wait(60))
    """
    driver = [sys.executable, write("driver.py", source)]
    write("worker.py", setup + WORKER)
    plain, profiled = (
        execute(*driver, *start, "worker.py", creationflags=subprocess.CREATE_NO_WINDOW).stdout
        for start in ([sys.executable], [*YRS, "run", "-o", "a.prof"])
    )
    assert (profiled, leaves()) == (plain, 2)


def test_a_status_with_its_high_bit_set_is_passed_on():
    cli("run", "-o", "a.prof", "-c", "import os; os._exit(-1073741510)", status=0xC000013A)


def test_paths_may_have_a_drive_spaces_and_any_letter(folder):
    script = write(
        folder / "my café" / "größe 日本.py", "import json\ndef leaf(): json.dumps(1)\nleaf()"
    )
    cli("run", "-o", output := folder / "my café" / "日本 1.prof", script)
    (leaf,) = (it for it in yrs.load(output).func_stats() if it.name == "leaf")
    assert os.path.samefile(leaf.module, script)
    printed = cli("show", output, "--by", "function", "--mine").stdout
    assert "größe 日本.py:2" in printed and "dumps" not in printed


def test_cpu_time_is_that_of_the_systems_own_clock():
    (stats,) = (it for it in profile_of(spin, 0.5).func_stats() if it.name == "spin")
    assert stats.cpu_ttot == pytest.approx(0.5, abs=0.05)


def test_the_example_of_waits_has_its_holders():
    cli("run", "-o", "a.prof", ROOT / "examples" / "waits.py")
    found = {(it.kind, it.function) for it in yrs.load("a.prof").findings()}
    assert found >= {("gil", "render_report"), ("lock", "refresh_cache")}
