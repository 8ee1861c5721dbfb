"""The commands, given what they cannot use, and the library, given something very large."""

import json
import os
import sys
import time

import pytest
from helpers import YRS, cli, execute, posix_only, profile_of, refusal, spin

import yappi_rs as yrs


@pytest.fixture
def saved(folder):
    def nap():
        time.sleep(0.1)

    def compute():
        spin(0.02)

    profile_of(lambda: (nap(), compute()), lines=[nap, compute]).save("a.prof")


@posix_only
@pytest.mark.parametrize("words", ["show", "show --json", "merge", "diff a.prof"])
def test_a_closed_stdout(saved, words):
    done = execute("sh", "-c", '"$@" >&-', "sh", *YRS, *words.split(), "a.prof", status=2)
    assert done.stderr == "yrs: stdout is closed, so there is nowhere to print\n"


@posix_only
@pytest.mark.parametrize("option", ["--sort", "--only", "--callers", "--blocking", "--tag"])
def test_an_argument_that_is_not_text(saved, option):
    assert refusal("show", "a.prof", option, os.fsdecode(b"\xff")).startswith("yrs")


@pytest.mark.parametrize(
    "words", ["--by thread --sort tmax", "--tree --sort tavg", "--by line --sort cpu"]
)
def test_an_order_that_the_view_cannot_have_is_refused(saved, words):
    line = refusal("show", "a.prof", *words.split())
    assert "to sort by" in line or "order of their source" in line


def test_a_tree_follows_the_order_and_lines_the_limit(saved):
    def names(key, *words):
        rows = json.loads(cli("show", "a.prof", "--json", *words).stdout)[key]
        return [it["name"] for it in rows if it["name"] in ("nap", "compute")]

    assert names("paths", "--tree", "--sort", "wait") == ["nap", "compute"]
    assert names("paths", "--tree", "--sort", "cpu") == ["compute", "nap"]
    assert names("paths", "--tree", "--sort", "name") == ["compute", "nap"]
    assert len(names("lines", "--by", "line", "--top", "1")) == 1


def test_a_long_name_in_a_deep_stack_is_shortened_in_a_flame_graph(folder):
    def descend(depth):
        return depth and descend(depth - 1)

    descend.__code__ = descend.__code__.replace(co_qualname="x" * 100_000)
    profile = profile_of(descend, min(300, sys.getrecursionlimit() // 3))
    for name in "a.svg", "a.folded":
        profile.export(name)
        assert "x" * 100 + "..." + "x" * 100 + " (" in (folder / name).read_text()


def test_rows_strip_their_folders_one_by_one():
    stats = profile_of(lambda: spin(0)).func_stats()
    for row in stats:
        assert row.strip_dirs().module in ("helpers.py", "test_bad_input.py")
        assert all(it.strip_dirs().module == "helpers.py" for it in row.children)
    assert len(stats) == 2 and yrs.get_func_stats().empty()


def test_an_order_that_the_file_lacks_is_refused(saved):
    cli("export", "a.prof", "-o", "a.pstats")
    assert "did not record cpu_tsub" in refusal("show", "a.pstats", "--sort", "cpu")


def test_a_flame_follows_the_clock_if_it_has_no_measure(saved, folder):
    for option in "--clock", "--measure":
        cli("export", "a.prof", "-o", f"{option[2:]}.folded", option, "cpu")
    assert (folder / "clock.folded").read_text() == (folder / "measure.folded").read_text()


def test_a_profile_function_cannot_be_light(folder):
    is_old = sys.version_info < (3, 12)
    hook, remedy = ("auto", "Python 3.12") if is_old else ("setprofile", "another hook")
    with pytest.raises(yrs.YappiError, match=f"light mode needs {remedy}.*cannot be switched off"):
        yrs.start(light=True, hook=hook)
    assert not yrs.is_running()
    assert remedy in refusal("run", "--light", "--hook", hook, "-c", "print(1)")
