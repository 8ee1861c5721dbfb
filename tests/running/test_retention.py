"""Keeping a directory of windows bounded, and choosing among them by time."""

import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from helpers import cli, refusal, show, write

import yappi_rs as yrs

pytestmark = pytest.mark.usefixtures("folder")

# `next_window` returns once a window has been saved that began after it was called.
WAITING = """
import glob, os, shutil, time
def own(): return sorted(glob.glob(f"out/*{os.getpid()}*.prof"))
def next_window():
    for _ in range(2):
        latest = own()[-1:]
        while own()[-1:] == latest: time.sleep(0.01)
"""


def test_keep_removes_the_runs_old_windows_and_nothing_else():
    cli("run", "--every", "9", "-o", "out/", "-c", "pass")
    write("out/notes.prof", "not a profile"), write("out/notes.txt", "mine")
    others = set(os.listdir("out"))
    source = f"""{WAITING}
next_window()
shutil.copy2(first := own()[0], "out/copy.prof")
while os.path.exists(first): time.sleep(0.01)
next_window(), print(first)"""
    first = cli("run", "--every", "0.1", "--keep", "2s", "-o", "out/", "-c", source).stdout.strip()
    assert not Path(first).exists() and set(os.listdir("out")) > others | {"copy.prof"}


@pytest.fixture
def changed_at():
    source = f"""{WAITING}
def early(): pass
def late(): pass
early(), next_window(), print(time.time()), next_window(), late()"""
    seconds = float(cli("run", "--every", "0.1", "-o", "out/", "-c", source).stdout)
    return datetime.fromtimestamp(seconds)


def phases(*options):
    rows = show("out", "--by", "function", *options)["functions"]
    return {it["name"] for it in rows} & {"early", "late"}


def test_since_and_until_divide_the_windows(changed_at):
    for moment in changed_at.isoformat(), changed_at.time().isoformat():
        assert (phases("--until", moment), phases("--since", moment)) == ({"early"}, {"late"})
    assert phases("--since", "1h") == {"early", "late"}
    assert "missing" not in cli("show", "out", "--since", changed_at.isoformat()).stdout
    cli("export", "out", "--since", changed_at.isoformat(), "-o", "a.pstats")
    assert {it.name for it in yrs.load("a.pstats").func_stats()} & {"early", "late"} == {"late"}


def test_a_directory_is_compared_with_its_own_past(changed_at):
    rule = "--fail-on", "ncall>+0", "--only", "__main__"
    write("out/notes.txt", "not a profile")
    done = cli("diff", "out", "--since", changed_at.isoformat(), *rule, status=1)
    assert done.stderr.count("notes.txt") == 1
    assert "late" in done.stderr and "early" not in done.stderr


def test_bad_times_are_refused(changed_at):
    assert "no window has work" in refusal("show", "out", "--until", "2001-01-01")
    assert "like 14:00" in refusal("show", "out", "--since", "noon")
    assert "come before" in refusal("show", "out", "--since", "1m", "--until", "1h")
    assert "give HEAD" in refusal("diff", "out")
    assert "needs --every" in refusal("run", "--keep", "1h", "-o", "out/", "-c", "pass")
    cli("run", "-o", "a.prof", "-c", "pass"), shutil.copy("a.prof", "out")
    assert "a.prof: it does not say when" in refusal("show", "out", "--since", "1h")
