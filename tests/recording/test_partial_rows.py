"""How a row that light mode has made partial is kept and shown."""

import io
import pickle
import pstats
import re

import pytest
from helpers import (
    cli,
    profile_of,
    row,
    show,
)
from light_mode import light, partial, work

import yappi_rs as yrs


@pytest.fixture
def saved(folder):
    def tagged():
        with yrs.tag("request"):
            work()

    profile_of(tagged).save("exact.prof")
    light(tagged).save("light.prof")
    return yrs.load("light.prof")


def test_it_stays_partial_however_it_is_handled(saved):
    stats = saved.func_stats()
    saved.func_stats(filter={"name": "tiny"}).save("one.prof")
    stripped = saved.func_stats().strip_dirs()
    it = row("tiny", stats)
    rows = [
        it,
        it + it,
        pickle.loads(pickle.dumps(it)),
        row("tiny", stripped) + row("tiny", stripped),
    ]
    rows += [row("tiny", saved.func_stats(tag="request")), *yrs.load("one.prof").func_stats()]
    rows += [row("tiny", yrs.merge(["exact.prof", "light.prof"]).func_stats())]
    assert [it.is_partial for it in (*rows, *saved.thread_stats(), *saved.tag_stats())] == [
        True
    ] * 9


def test_tables_show_lower_bounds(saved):
    for view in [], ["--tree"], ["--callees", "repeat"]:
        lines = cli("show", "light.prof", *view).stdout.splitlines()
        for name, count in ("tiny", "1,000+"), ("leaf", "900"):
            assert any({name, count} <= set(line.split()) for line in lines)
        assert lines[-1].startswith("note: light mode")
    summary = cli("show", "light.prof").stdout
    assert "\nat least 1,904 calls" in summary and "1,904+" in summary
    saved.func_stats().print_all(out := io.StringIO())
    assert " 1000+ " in out.getvalue() and " 900 " in out.getvalue()
    assert [it["name"] for it in show("light.prof")["functions"] if it["is_partial"]] == ["tiny"]


def test_exports_say_it_in_the_name(saved, folder):
    for name in "a.html", "a.svg", "a.folded", "a.speedscope.json", "a.callgrind":
        cli("export", "light.prof", "-o", name)
        text = (folder / name).read_text()
        assert "tiny [partial]" in text and "leaf [partial]" not in text
    assert "light mode" in cli("export", "light.prof", "-o", "a.pstats").stderr
    assert "tiny [partial]" in {name for *_, name in pstats.Stats("a.pstats").stats}
    assert partial(yrs.load("a.pstats")) == {"tiny"}
    cli("diff", "exact.prof", "a.pstats", "--fail-on", "ncall<-50%", status=2)
    yrs.diff("light.prof", "exact.prof").save_flamegraph("a.svg")
    labels = re.findall(r">(tiny[^<]*)</text>", (folder / "a.svg").read_text())
    assert set(labels) == {"tiny [partial]  not compared"}


@pytest.mark.parametrize("sides", ["exact light", "light exact", "light light"])
def test_a_diff_does_not_compare_it_and_a_gate_is_refused(saved, sides):
    inputs = [f"{side}.prof" for side in sides.split()]
    comparison = yrs.diff(*inputs)
    changes = {it.name: (it.status, it.change["ncall"]) for it in comparison}
    assert (changes["tiny"], changes["leaf"]) == (("partial", None), ("both", 0))
    assert "1,000+" in comparison.render("text").partition("Partial, so not compared")[2]
    for rule in "ncall>+10%", "cpu_tsub<-1s":
        with pytest.raises(yrs.YappiError, match="light mode left that of tiny"):
            comparison.failures(rule)
    done = cli("diff", *inputs, "--fail-on", "ncall<-10%", status=2)
    assert "cannot check ncall" in done.stderr
    cli("diff", *inputs, "--fail-on", "ncall>+0", "--only", "helpers")
    cli("diff", *inputs, "--by", "tag", "--fail-on", "count>+0")
    cli("diff", *inputs, "--by", "tag", "--fail-on", "ncall>+0", status=2)
