"""`yrs run` and `python -m yappi_rs` on a single process."""

import os
import pstats
import signal
import subprocess
import sys
import zipapp

import pytest
from helpers import (
    YRS,
    calls,
    cli,
    counts,
    execute,
    paths,
    posix_only,
    refusal,
    wait_until,
    write,
)

import yappi_rs as yrs

INTROSPECT = """
import atexit, os, pickle, signal, sys, threading, time
class Item: pass
def leaf(): pass
def late(): time.sleep(0.05); leaf(); print("thread")
atexit.register(lambda: (leaf(), print("atexit")))
print(__name__, globals().get("__file__"), sys.argv, sys.path)
print(sorted(globals()), __spec__ and __spec__.name, os.execve in os.supports_fd)
print(type(pickle.loads(pickle.dumps(Item()))), ascii("é"), signal.getsignal(signal.SIGTERM))
print(sorted(set(os.environ) - {"_"}), threading.enumerate()[1:], sys._getframe().f_back is None)
threading.Thread(target=late).start()
os.chdir("elsewhere")
raise ValueError("the end")
"""


def leaves(path="out.prof"):
    return calls("leaf", yrs.load(path).func_stats())


@pytest.mark.parametrize(
    "program",
    [
        ["app.py"],
        ["-m", "app"],
        ["-c", INTROSPECT],
        ["package"],
        ["app.pyz"],
        ["bom.py"],
        ["latin.py"],
    ],
    ids=lambda program: program[0],
)
def test_a_program_runs_exactly_as_under_python(folder, program):
    (folder / "elsewhere").mkdir()
    write("app.py", INTROSPECT), write("package/__main__.py", INTROSPECT)
    zipapp.create_archive("package", "app.pyz")
    (folder / "bom.py").write_bytes(INTROSPECT.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "latin.py").write_bytes(f"# coding: latin-1\n{INTROSPECT}".encode("latin-1"))
    arguments = [*program, "-o", "--", "--help"]
    plain = execute(sys.executable, *arguments, status=1)
    ours = cli("run", "-o", "out.prof", *arguments, status=1)
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)
    assert "the end" in ours.stderr and leaves() == 2


def test_the_profile_holds_the_program_and_not_the_interpreters_start(folder):
    cli("run", "--builtins", "-o", "out.prof", write("app.py", "def leaf(): len('')\nleaf()"))
    found = paths(yrs.load("out.prof").call_tree())
    assert {path for path in found if not path.startswith("_shutdown")} == {
        "<module>",
        "<module> > leaf",
        "<module> > leaf > len",
    }


def test_an_installed_command(folder):
    done = cli("run", "-o", "out.prof", "gprof2dot", "--help")
    assert "gprof2dot" in done.stdout
    assert calls("main", yrs.load("out.prof").func_stats()) == 1


def test_without_an_output_it_prints_a_summary(folder):
    done = cli("run", "-c", "import time\ndef nap(): time.sleep(0.1)\nprint('hi'); nap()")
    lines = done.stdout.splitlines()
    assert (lines[0], done.stderr, len(lines) <= 24) == ("hi", "", True)
    assert any(line.startswith("nap ") for line in lines)


ENDINGS = {
    "sys.exit(7)": 7,
    "os._exit(5)": 5,
    "os.kill(os.getpid(), signal.SIGINT); time.sleep(30)": -signal.SIGINT,
    "os.kill(os.getpid(), signal.SIGTERM); print('not reached', flush=True)": -signal.SIGTERM,
    "signal.raise_signal(signal.SIGTERM); print('not reached', flush=True)": -signal.SIGTERM,
    "os.execv('/bin/sh', ['sh', '-c', 'exit 4'])": 4,
}


@posix_only
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_profile_is_saved_however_the_program_ends(folder, ending):
    source = "import os, signal, sys, time\ndef leaf(): pass\nleaf()\n"
    # A shell starts its background jobs with SIGINT ignored.
    source += f"signal.signal(signal.SIGINT, signal.default_int_handler)\n{ending}"
    assert cli("run", "-o", "out.prof", "-c", source, status=ENDINGS[ending]).stdout == ""
    assert leaves() == 1


@posix_only
def test_signals_that_a_program_sends_itself_and_survives(folder):
    source = """
        import os, signal
        def leaf(*_): pass
        signal.signal(signal.SIGUSR1, leaf)
        signal.raise_signal(signal.SIGUSR1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        signal.sigwait([signal.SIGTERM])
        leaf()
    """
    cli("run", "-o", "out.prof", write("app.py", source))
    assert leaves() == 2


def started(*arguments):
    process = subprocess.Popen([*YRS, "run", *arguments], stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "ready\n"
    return process


HANDLERS = {
    "": -signal.SIGTERM,
    "signal.signal(15, print); signal.signal(15, signal.SIG_DFL)": -signal.SIGTERM,
    "signal.signal(15, lambda *_: sys.exit(3))": 3,
}


@posix_only
@pytest.mark.parametrize("handler", HANDLERS)
def test_sigterm_saves_without_displacing_the_programs_handler(folder, handler):
    source = f"import signal, sys, time\ndef leaf(): pass\n{handler}\nleaf()\n"
    source += "print('ready', flush=True)\nwhile True: time.sleep(0.1)"
    with started("-o", "out.prof", "-c", source) as process:
        process.terminate()
    assert (process.returncode, leaves()) == (HANDLERS[handler], 1)


TICKER = """
import sys, time
def leaf(): pass
for n in range(int(sys.argv[1])):
    leaf(); time.sleep(0.002)
print("ready", flush=True)
time.sleep(int(sys.argv[2]))
"""


def test_windows_add_up_to_the_whole(folder):
    cli("run", "--every", "0.05", "-o", "windows/", "-c", TICKER, 200, 0)
    assert len(os.listdir("windows")) > 2 and leaves("windows") == 200
    assert cli("merge", "windows", "-o", "all.prof").stderr == ""
    assert len(yrs.load("all.prof").thread_stats()) == 1


@posix_only
@pytest.mark.parametrize("output", ["out.prof", "windows/"])
def test_sigkill_loses_only_the_open_window(folder, output):
    with started("--every", "0.05", "-o", output, "-c", TICKER, "60", "100") as process:
        wait_until(lambda: os.path.exists(output) and leaves(output) == 60)
        process.kill()
    assert leaves(output) == 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "no/where.prof", "app.py"], "no/where.prof: cannot be written"),
        (["-o", "app.py", "-m", "app"], "no name for the output"),
        (["-o", "app", "./app"], "overwrite the program"),
        (["python", "-S", "app.py"], "started with -S"),
        (["python", "--version"], "runs no program"),
        (["cmd" if os.name == "nt" else "sh"], "not a Python program"),
        (["missing.py"], "missing.py: No such script"),
        (["--every", "1", "app.py"], "needs -o"),
        (["--every", "0", "-o", "x", "app.py"], "positive"),
        (["--lines", "app.py", "app.py"], "package.module:function"),
        (["--clock", "sun", "app.py"], "invalid choice"),
        ([], "nothing to run"),
    ],
)
def test_mistakes_are_refused_before_the_program_runs(folder, arguments, message):
    write("app.py", "print('ran')"), write("app", "print('ran')")
    assert message in refusal("run", *arguments)


def test_a_profile_that_cannot_be_saved_goes_somewhere_else(folder):
    (folder / "gone").mkdir()
    source = "import os\ndef leaf(): os.rmdir('gone')\nleaf()"
    done = cli("run", "-o", "gone/out.prof", "-c", source, env=os.environ | {"TMPDIR": str(folder)})
    assert leaves(done.stderr.split("saved it as ")[1].split()[0]) == 1


@posix_only
def test_a_closed_pipe_is_quiet(folder):
    cli("run", "-o", "out.prof", "-c", "import json")
    for arguments in ["run", "-c", "pass"], ["show", "out.prof"], ["show", "out.prof", "--json"]:
        reader, writer = os.pipe()
        os.close(reader)
        done = cli(*arguments, capture_output=False, stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert done.stderr == ""


def test_the_installations_own_sitecustomize_still_runs(folder):
    write("site/sitecustomize.py", "MARK = 'theirs'")
    source = "import os, sitecustomize; print(sitecustomize.MARK, os.environ['PYTHONPATH'])"
    done = cli("run", "-o", "out.prof", "-c", source, env=os.environ | {"PYTHONPATH": "site"})
    assert done.stdout == "theirs site\n"


def test_the_programs_own_modules_come_before_those_that_we_imported(folder):
    write("app/resource.py", "OWNER = 'theirs'")
    script = write("app/main.py", "import resource; print(resource.OWNER)")
    assert cli("run", "-o", "out.prof", script).stdout == "theirs\n"


def test_a_program_may_change_the_clock_under_the_command(folder):
    source = "import yappi_rs as y; y.set_clock_type('wall')"
    assert cli("run", "-o", "out.prof", "-c", source).stderr == ""
    assert yrs.load("out.prof").clock_type == "wall"


def test_yappis_flags(folder):
    source = "import threading\ndef leaf(): len('')\nleaf(); threading.Thread(target=leaf).start()"
    write("app.py", source)
    module = sys.executable, "-m", "yappi_rs"
    execute(*module, "-bs", "-cwall", "-o", "out.prof", "-f", "ystat", "-m", "app")
    profile = yrs.load("out.prof")
    assert profile.clock_type == "wall" and len(profile.thread_stats()) == 1
    assert calls("leaf", profile.func_stats()) == 1 and "len" in counts(profile.func_stats())
    execute(*module, "-o", "out.pstats", "app.py")
    assert [it[1] for key, it in pstats.Stats("out.pstats").stats.items() if key[2] == "leaf"] == [
        2
    ]
    assert "Clock type: CPU" in execute(*module, "app.py").stdout
    assert execute(*module, "--version").stdout == f"yappi_rs {yrs.__version__}\n"
