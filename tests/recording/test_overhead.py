"""The estimate of the profiler's own cost, and where it is taken off."""

import cProfile
import gzip
import json
import pstats
import statistics
import sys
import time

import pytest
from helpers import (
    DATA,
    cli,
    leaf,
    nodes,
    not_under_wines_clock,
    profile_of,
    repeat,
    row,
    show,
    spin,
    write,
)

import yappi_rs as yrs

NOTE = "the profiler's own cost"


def numbers():
    yield from range(2000)


def down(n):
    if n:
        down(n - 1)


def work():
    with yrs.tag("request"):
        repeat(20_000)
        sum(numbers())
        down(200)
        spin(0.02)
        time.sleep(0.01)


@pytest.fixture
def saved(folder, hook):
    profile = profile_of(work, hook=hook)
    profile.save("a.prof")
    return profile


def folded(path, name):
    """Nanoseconds of own time."""
    with open(path) as file:
        lines = [line.rsplit(" ", 1) for line in file]
    return sum(int(ns) for stack, ns in lines if stack.split(";")[-1].startswith(f"{name} ("))


@not_under_wines_clock
def test_it_is_a_part_of_each_rows_cpu_time(saved):
    stats = saved.func_stats()
    for it in stats:
        assert 0 <= it.overhead_tsub <= it.cpu_tsub and it.overhead_ttot <= it.cpu_ttot
    for it in *saved.thread_stats(), *saved.tag_stats():
        assert 0 < it.overhead_ttot <= it.cpu_ttot
    assert min(row(name, stats).overhead_tsub for name in ("leaf", "repeat", "numbers", "down")) > 0
    assert row("spin", stats).overhead_ttot < row("spin", stats).cpu_ttot / 10


@pytest.mark.timing
def test_it_is_about_what_recording_adds(hook):
    def heavy():
        # The estimate is capped at the CPU time, and this leaves it room to be far too high.
        sum(range(1000))

    def seconds_for_a_call():
        began = time.thread_time()
        repeat(10_000)
        return (time.thread_time() - began) / 10_000

    ratios = []
    for _ in range(5):
        plain = min(seconds_for_a_call() for _ in range(5))
        with yrs.run(hook=hook):
            added = min(seconds_for_a_call() for _ in range(5)) - plain
            repeat(2000, heavy)
        # A call's cost is two events, one of which falls in its own time.
        ratios.append(2 * row("heavy").overhead_tsub / 2000 / added)
        yrs.clear_stats()
    assert 1 / 3 < statistics.median(ratios) < 3


def test_a_trees_estimates_add_up(saved):
    for node in nodes(saved.call_tree())[1:]:
        below = sum(child["overhead_ttot"] for child in node["children"])
        assert node["overhead_ttot"] == pytest.approx(node["overhead_tsub"] + below, abs=1e-12)


@pytest.mark.parametrize("measure", ["wall", "cpu"])
def test_a_flame_is_less_the_estimate_unless_it_is_raw(saved, measure):
    it = row("repeat", saved.func_stats())
    measured = round(getattr(it, f"{measure}_tsub") * 1e9)
    saved.export("less.folded", measure=measure)
    saved.export("raw.folded", measure=measure, raw=True)
    assert folded("raw.folded", "repeat") == measured
    assert folded("less.folded", "repeat") == measured - round(it.overhead_tsub * 1e9)


def test_a_function_is_left_as_much_as_its_callees(folder, hook):
    stats = profile_of(lambda: (repeat(20_000), sum(numbers())), hook=hook).func_stats()
    for it in stats:
        below = sum(child.overhead_ttot for child in it.children)
        assert it.overhead_ttot == pytest.approx(it.overhead_tsub + below, abs=1e-12)


def test_the_longest_call_is_as_measured(saved):
    def longest(*flags):
        lines = cli("show", "a.prof", "--by", "function", "--sort", "tmax", *flags).stdout
        return [line.split()[2:4] for line in lines.splitlines() if line.startswith("repeat ")]

    assert longest() == longest("--raw") != []


def test_waits_are_left_as_they_were(saved):
    saved.export("a.folded", measure="wait")
    assert folded("a.folded", "work") == round(row("work", saved.func_stats()).wait_tsub * 1e9)


@pytest.mark.parametrize(
    "command",
    [
        "show a.prof",
        "show a.prof --tree",
        "show a.prof --by tag",
        "show a.prof --callers leaf",
        "merge a.prof",
        "diff a.prof b.prof",
        "diff a.prof b.prof --format markdown",
        "run main.py",
    ],
)
def test_text_says_so_once(folder, command):
    profile_of(work).save("a.prof")
    profile_of(repeat, 7).save("b.prof")
    write("main.py", "def f(): pass\nfor _ in range(1000): f()")
    name, *rest = command.split()
    for flags, times in ([], 1), (["--raw"], 0):
        done = cli(name, *flags, *rest)
        assert (done.stdout + done.stderr).count(NOTE) == times


@pytest.mark.parametrize("name", ["a.html", "a.svg", "a.speedscope.json", "a.pb.gz"])
def test_so_do_pictures(folder, name):
    profile = profile_of(work)
    for raw in False, True:
        profile.export(name, raw=raw)
        content = (folder / name).read_bytes()
        content = gzip.decompress(content) if name.endswith(".gz") else content
        assert (b"s own cost" in content or b"s estimated cost" in content) != raw


def test_what_programs_read_is_as_measured(saved):
    it = row("repeat", saved.func_stats())
    saved.export("a.json")
    with open("a.json") as file:
        documents = json.load(file), show("a.prof", "--by", "function")
    for document in documents:
        (found,) = (each for each in document["functions"] if each["name"] == "repeat")
        assert (found["cpu_tsub"], found["overhead_tsub"]) == (it.cpu_tsub, it.overhead_tsub)
    saved.export("a.pstats")
    assert pstats.Stats("a.pstats").stats[it.module, it.lineno, "repeat"][2] == it.cpu_tsub
    (change,) = (each for each in yrs.diff(saved, saved + saved).functions if each.name == "repeat")
    assert change.change["cpu_tsub"] == it.cpu_tsub


def test_a_sum_with_an_older_file_is_shown_as_measured(saved):
    old = DATA / "version-1.prof"
    assert {it.overhead_ttot for it in yrs.load(old).func_stats()} == {None}
    for command in ("show", "a.prof", old), ("diff", old, "a.prof"):
        assert cli(*command).stdout == cli(*command, "--raw").stdout


def test_probes_alone_have_no_estimate():
    stats = profile_of(yrs.probe(leaf), probes_only=True).func_stats()
    assert [(it.ncall, it.overhead_ttot, it.overhead_tsub) for it in stats] == [(1, None, None)]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="there is one slot for profilers")
def test_another_profiler_is_not_told_of_the_calls_that_find_the_price():
    seen = set()
    sys.setprofile(lambda frame, *_: seen.add(frame.f_code.co_name))
    try:
        time.sleep(0.25)  # The latest price is too old after this.
        profile = profile_of(repeat, 5)
    finally:
        sys.setprofile(None)
    assert "leaf" in seen and not seen & {"_make_calls", "_nothing", "_take_steps", "_steps"}
    assert row("leaf", profile.func_stats()).ncall == 5


@pytest.mark.skipif(sys.version_info < (3, 12), reason="there is one slot for profilers")
def test_nor_is_cprofile():
    time.sleep(0.25)
    with cProfile.Profile() as other:
        profile_of(repeat, 5)
    assert {"leaf", "_nothing"} & {name for *_, name in pstats.Stats(other).stats} == {"leaf"}
