"""What is at the output's path is never taken for more, or newer, than it is."""

import os
import signal
import sys
import time

import pytest
from helpers import calls, cli, not_under_qemu, posix_only, refusal, times_waits, write
from launched import started

import yappi_rs as yrs

pytestmark = posix_only
LEAF = "import os, resource, sys\ndef leaf(): pass\nleaf()\n"


@pytest.mark.parametrize("name", ["a.prof", "a.html"])
def test_a_killed_run_leaves_no_earlier_file_in_its_place_and_loses_none(folder, name):
    cli("run", "-o", name, "-c", LEAF)
    os.chmod(name, 0o600)
    earlier = (folder / name).read_bytes()
    for _ in range(2):
        cli("run", "-o", name, "-c", LEAF + "os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    said = refusal("show", name)
    assert "was killed" in said and (folder / said.split()[-1]).read_bytes() == earlier
    assert not os.path.exists(name)
    cli("run", "-o", name, "-c", LEAF)
    assert os.listdir() == [name] and os.stat(name).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("words", [["-m", "typo.x", "a"], ["-mtypo"], [sys.executable, "-Bmtypo"]])
def test_a_mistyped_module_leaves_the_earlier_file_alone(folder, words):
    write("leaves.py", LEAF)
    cli("run", "-o", "a.prof", "-m", "leaves")
    earlier = (folder / "a.prof").read_bytes()
    assert "No module named 'typo'" in cli("run", "-o", "a.prof", *words, status=1).stderr
    assert (folder / "a.prof").read_bytes() == earlier


def test_a_directory_says_that_a_killed_runs_file_is_missing(folder):
    for name in "a.prof", "b.prof":
        cli("run", "-o", name, "-c", LEAF)
    cli("run", "-o", "b.prof", "-c", "import os; os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    (gap,) = yrs.load(".").gaps
    assert "b.prof is missing" in gap


def test_a_second_run_into_a_directory_is_said_as_it_starts_and_as_it_is_read(folder):
    forking = LEAF + "os.wait() if os.fork() else leaf()"
    assert "already" not in cli("run", "--children", "-o", "out/", "-c", forking).stderr
    assert yrs.load("out").gaps == []
    assert "out/ has profiles already" in cli("run", "-o", "out/", "-c", LEAF).stderr
    assert "2 separate runs are added up" in cli("show", "out").stdout


@pytest.mark.parametrize(
    "options", [("-o", "a.prof"), ("-o", "a/"), ("--children", "-o", "a.prof")]
)
@pytest.mark.parametrize("obstacle", ["a limit on files", "no folder"])
def test_work_that_cannot_be_saved_before_an_exec_is_there_or_is_a_gap(folder, options, obstacle):
    source = f"""{LEAF}
def before(): pass
most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
if not sys.argv[1:]:
    before()
    if {obstacle == "no folder"}: os.rename("temporary", "gone")
    else: resource.setrlimit(resource.RLIMIT_FSIZE, (200, most))
    os.execv(sys.executable, [sys.executable, "-B", "app.py", "again"])
"""
    os.mkdir("temporary")
    places = {"TMPDIR": str(folder / "temporary"), "HOME": str(folder)}
    cli("run", *options, write("app.py", source), env=os.environ | places)
    profile = yrs.load(options[-1])
    assert calls("before", profile.func_stats()) == 1 or "save" in str(profile.gaps)
    assert "C code" not in str(profile.gaps)


@times_waits
@not_under_qemu("the process cannot be dumped from outside")
def test_a_process_answers_while_its_output_pipe_has_no_reader(folder):
    os.mkfifo("out.prof")
    with started("ready(); sys.stdin.read()", "--every", "0.01") as process:
        time.sleep(0.2)  # The first window is due by now.
        assert "MainThread" in cli("dump", str(process.pid)).stdout
        with open("out.prof", "rb") as pipe:
            assert pipe.read(1)
        process.kill()
