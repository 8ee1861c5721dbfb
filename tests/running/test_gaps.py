"""Whatever is missing from a profile is said when it is made, and wherever it is shown."""

import json
import os
import signal
import sys

import pytest
from helpers import YRS, calls, cli, linux_only, not_under_qemu, posix_only, python, write

import yappi_rs as yrs

pytestmark = posix_only

KILLS_A_CHILD = """
import os, signal
def leaf(): pass
leaf()
if os.fork() == 0: os.kill(os.getpid(), signal.SIGKILL)
os.wait()
"""


@pytest.mark.parametrize("output", ["out.prof", "out/"])
def test_every_report_names_a_killed_process(folder, output):
    cli("run", "--children", "-o", output, "-c", KILLS_A_CHILD)
    (gap,) = yrs.load(output).gaps
    assert "did not save: it was killed" in gap
    assert cli("show", output, "--thread", "Main*").stdout.endswith(f"note: {gap}\n")
    assert json.loads(cli("show", output, "--json").stdout)["notes"] == [gap]
    assert cli("merge", output).stdout.count(gap) == 1
    assert gap in cli("diff", output, output).stderr
    for name in "a.svg", "a.pstats":
        assert gap in cli("export", output, "-o", name).stderr
    cli("merge", output, "-o", "a.html")
    for name in "a.svg", "a.html":
        assert "did not save: it was killed" in (folder / name).read_text()


def test_missing_windows_are_named(folder):
    source = """
        import os, signal, time
        while len([name for name in os.listdir("out") if name[0] != "."]) < 3: time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    cli("run", "--every", "0.01", "-o", "out/", write("app.py", source), status=-signal.SIGKILL)
    (second,) = folder.glob("out/*-000002.prof")
    second.unlink()
    pid = yrs.load("out").sessions[0].pid
    assert yrs.load("out").gaps == [
        f"window 2 of process {pid} is missing",
        f"the end of process {pid} is missing: it was still running, or was killed",
    ]


def test_windows_that_cannot_be_written_go_into_a_later_one(folder):
    source = """
        import os, sys, time
        def leaf(): pass
        os.rename("out", "away")
        while not os.path.getsize("errors"): leaf(); time.sleep(0.01); print()
        os.rename("away", "out")
    """
    with open("errors", "w") as errors:
        words = "run", "--every", "0.02", "-o", "out/", write("app.py", source)
        done = cli(*words, capture_output=False, stdout=-1, stderr=errors)
    assert (folder / "errors").read_text().count("could not save a window") == 1
    profile = yrs.load("out")
    assert (calls("leaf", profile.func_stats()), profile.gaps) == (len(done.stdout), [])


@pytest.mark.parametrize(
    ("starting", "reason"),
    [
        ("run([sys.executable, '-uI', '-c', ''])", "started with -I"),
        ("run([sys.executable, '-c', ''], env={})", "an environment of its own"),
        ("run([sys.executable, '-S', '-c', ''], close_fds=False)", "started with -S"),
    ],
)
def test_a_child_that_cannot_be_reached_is_named(folder, starting, reason):
    source = f"import sys; from subprocess import run; {starting}; run(['true'])"
    done = cli("run", "--children", "-o", "out.prof", "-c", source)
    (gap,) = yrs.load("out.prof").gaps
    assert reason in gap and done.stderr == f"yrs: 1 of 2 processes saved\nyrs: {gap}\n"


@pytest.mark.parametrize("options", [[], ["--children"]])
@pytest.mark.parametrize(
    ("command", "reason"),
    [(["/bin/sh", "-c", "true"], "is not Python"), ([sys.executable, "-E", "-c", ""], "with -E")],
)
def test_an_exec_that_cannot_be_followed_is_named(folder, options, command, reason):
    source = f"import os\ndef leaf(): os.execv({command[0]!r}, {command})\nleaf()"
    environment = os.environ | {"TMPDIR": str(folder)}
    done = cli("run", *options, "-o", "out.prof", "-c", source, env=environment)
    (gap,) = yrs.load("out.prof").gaps
    assert reason in gap and gap in done.stderr
    assert "leaf" in cli("run", *options, "-c", source, env=environment).stdout


def test_a_cleaner_of_temporary_files_costs_only_what_it_took(folder):
    source = """
        import glob, os, shutil
        def leaf(): pass
        def child():
            if os.fork() == 0: leaf(); os._exit(0)
            os.wait()
        child(); shutil.rmtree(*glob.glob("yrs-run-*")); child(); leaf()
    """
    environment = os.environ | {"TMPDIR": str(folder)}
    done = cli("run", "--children", "-o", "out.prof", write("app.py", source), env=environment)
    profile = yrs.load("out.prof")
    assert calls("leaf", profile.func_stats()) == 2 and not list(folder.glob("yrs-run-*"))
    assert "was removed during the run" in profile.gaps[0] and profile.gaps[0] in done.stderr


SHORT_OF_MEMORY = """
import resource, time
def a(depth):
    if depth: a(depth - 1); b(depth - 1)
def b(depth):
    if depth: a(depth - 1); b(depth - 1)
def after(): pass
def limit():
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + (30 << 20),) * 2)
def exhaust(hoard):
    for size in 1 << 20, 1 << 12, 600:
        try:
            while True: hoard += [bytes(size)]  # A failed `append` frees its item twice on 3.15.1.
        except MemoryError: pass
a(3); limit()
"""


@linux_only
@not_under_qemu("the memory and its limits are qemu's")
def test_paths_are_folded_before_the_program_misses_the_memory(folder, hook):
    source = SHORT_OF_MEMORY + "a(18); bytes(15 << 20)"
    done = cli("run", "--hook", hook, "-o", "out.prof", "-c", source)
    profile = yrs.load("out.prof")
    assert sum(calls(name, profile.func_stats()) for name in "ab") == 2**19 + 2**4 - 2
    assert [gap.split()[0] for gap in profile.gaps] == ["[memory-tight]"]
    assert done.stderr == f"yrs: {profile.gaps[0]}\n"


@linux_only
@pytest.mark.parametrize("ending", ["", "import os; os._exit(0)"])
@not_under_qemu("the memory and its limits are qemu's")
def test_a_program_that_ends_with_all_the_memory_is_saved(folder, ending):
    source = SHORT_OF_MEMORY + f"a(10); hoard = []; exhaust(hoard); {ending}"
    cli("run", "-o", "out.prof", "-c", source)
    assert calls("a", yrs.load("out.prof").func_stats()) == 2**10 + 2**3


@linux_only
def test_recording_pauses_while_there_is_no_memory(hook):
    source = f"""
import mmap, sys, yappi_rs as yrs
functions = [eval(compile("lambda: 0", f"{{n}}.py", "eval")) for n in range(40_000)]
if sys.version_info >= (3, 15):  # It crashes under any tool if it has no memory to instrument code.
    sys.setprofile(lambda *_: None), [it() for it in functions], sys.setprofile(None)
yrs.start(hook={hook!r})
{SHORT_OF_MEMORY}
hoard = []  # Of pages, which unlike the heap's go back to the system.
try:
    while True: hoard.append(mmap.mmap(-1, 1 << 16))
except (OSError, MemoryError): pass
for function in functions:
    try: function()
    except MemoryError: pass  # The interpreter needs some to report a call.
del hoard; time.sleep(0.05); after(); yrs.stop()
print(yrs.get_func_stats(filter={{"name": "after"}}).pop().ncall)
"""
    done = python(source)
    assert done.stdout == "1\n" and done.stderr.count("[memory-out]") == 1


def test_an_exec_that_fails_is_taken_back_and_loses_no_earlier_life(folder):
    os.chmod(write("junk", "junk"), 0o755)
    source = """
        import os, sys
        def leaf(): pass
        leaf()
        if not sys.argv[1:]: os.execv(sys.executable, [sys.executable, "app.py", "again"])
        try: os.execv("junk", ["junk"])
        except OSError: leaf()
    """
    done = cli("run", "-o", "out.prof", write("app.py", source))
    profile = yrs.load("out.prof")
    assert (calls("leaf", profile.func_stats()), profile.gaps) == (3, [])
    assert "that exec failed" in done.stderr.splitlines()[-1]


def test_an_exec_from_c_is_named(folder):
    source = """
        import ctypes, sys
        ctypes.CDLL(None).execl(python := sys.executable.encode(), python, b"-cpass", None)
    """
    done = cli("run", "--children", "-o", "out.prof", write("app.py", source))
    (gap,) = yrs.load("out.prof").gaps
    assert "C code replaced it" in gap and gap in done.stderr


def test_a_run_within_a_run_gets_its_own_profile(folder):
    inner = *YRS, "run", "-o", "inner.prof", "-c", "def leaf(): pass\nleaf()"
    assert "under another `yrs run`" in cli("run", "-o", "outer.prof", *inner).stderr
    assert calls("leaf", yrs.load("inner.prof").func_stats()) == 1


@pytest.mark.skipif(sys.version_info < (3, 13), reason="needs _interpreters")
def test_a_subinterpreter_is_not_taken_for_a_process(folder):
    source = "import _interpreters as it; it.destroy(it.create())"
    done = cli("run", "--children", "-o", "out.prof", "-c", source)
    assert done.stderr == "yrs: 1 of 1 processes saved\n"
