"""Findings lead to the cause that was planted, and invent none."""

import cProfile
import os
import re
import shlex
import time

import pytest
from helpers import ROOT, cli, has_gil, launcher, leaf, profile_of, show, spin, times_waits, write
from planted import PROGRAMS

import yappi_rs as yrs

TROUBLES = {"gil", "lock", "blocking", "imbalance", "repeated", "gc"}


def run_planted(name):
    if needs := PROGRAMS[name][3]:
        launcher(needs)
    cli("run", "-o", "a.prof", ROOT / "tests" / "planted.py", name)
    found = yrs.load("a.prof").findings()
    # Both are true of a test that imports a framework on a busy machine.
    incidental = {"preempted", "imports"} - {PROGRAMS[name][1]}
    return [it for it in found if it.kind not in incidental]


@times_waits
@pytest.mark.parametrize("name", [name for name, it in PROGRAMS.items() if it[1]])
def test_a_planted_cause_comes_first(folder, name):
    _, kind, functions, _ = PROGRAMS[name]
    if kind == "gil" and not has_gil():
        pytest.skip("needs the GIL")
    first, *_ = found = run_planted(name)
    assert first.kind == kind and first.function.endswith(functions), found
    assert f"planted.py:{first.lineno})" in first.text
    _, *words = shlex.split(first.command.replace("FILE", "a.prof"))
    assert cli(*words).stdout
    lines = cli("show", "a.prof", env=os.environ | {"COLUMNS": "100"}).stdout.splitlines()
    assert len(lines) <= 24 and " ".join(first.text.split()[:4]) in " ".join(
        " ".join(lines).split()
    )


@pytest.mark.parametrize("name", [name for name, it in PROGRAMS.items() if not it[1]])
def test_a_healthy_program_has_no_trouble(folder, name):
    assert [it for it in run_planted(name) if it.kind in TROUBLES] == []


@times_waits
@pytest.mark.parametrize("name", ["the_middle_of_a_pipeline", "the_start_of_a_pipeline_of_tasks"])
def test_a_stage_that_waits_for_its_queue_has_nothing_to_gain(folder, name):
    assert len(run_planted(name)) == 1


def test_run_opens_with_them(folder):
    write("app.py", "import time\ndef nap(): time.sleep(0.3)\nnap()")
    assert re.search(r"nap \(app.py:2\) slept for \d+ ms", cli("run", "app.py").stdout[:100])


@times_waits
def test_they_are_few_in_order_and_can_be_narrowed(folder):
    def nap():
        time.sleep(0.3)

    def work():
        with yrs.tag("napping"):
            nap()
        spin(0.1)

    profile = profile_of(work)
    found = [it for it in profile.findings() if it.kind != "preempted"]
    assert [(it.kind, it.function.split(".")[-1]) for it in found] == [
        ("sleep", "nap"),
        ("cpu", "spin"),
    ]
    assert 0.29 < found[0].seconds < profile.thread_stats()[0].wall_ttot
    assert [it.kind for it in profile.findings(tag="napping")] == ["sleep"]
    profile.save("a.prof")
    printed = show("a.prof", "--findings")["findings"]
    assert [it["text"] for it in printed] == [it.text for it in profile.findings()]


def test_an_installed_package_can_be_the_users_own(folder):
    cli("run", "-o", "a.prof", "-m", "timeit", "-n1", "-r1", "sum(range(10**7))")
    found = yrs.load("a.prof").findings(only="timeit")
    assert [it.module.endswith("timeit.py") for it in found if it.kind == "cpu"] == [True]


def test_having_none_is_explained(folder):
    assert yrs.Profile().findings() == []
    profile_of(leaf).save("short.prof")
    assert "nothing took long enough" in cli("show", "short.prof", "--findings").stdout
    cProfile.runctx("spin(0.05)", {"spin": spin}, {}, "a.pstats")
    assert "need call paths" in cli("show", "a.pstats", "--findings").stdout
