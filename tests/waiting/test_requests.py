"""A tag's blocks as a whole: their count, their percentiles, and the slowest of them."""

import asyncio
import json
import pickle
import threading
import time

import pytest
from helpers import DATA, cli, in_thread, leaf, refusal, repeat, row, show, write

import yappi_rs as yrs


def nap(seconds):
    time.sleep(seconds)


def block(tag, seconds):
    """How long it really took."""
    began = time.perf_counter()
    with yrs.tag(tag):
        nap(seconds)
    return time.perf_counter() - began


def test_a_tag_has_its_count_and_percentiles_in_any_windows(recording):
    times, windows = [], []
    with recording():
        for n in range(20):
            times.append(block("a", 0.002 * (n + 1)))
            if n % 7 == 0:
                windows.append(yrs.snapshot(reset=True))
        in_thread(block, 7, 0)
    whole = yrs.merge([*windows, yrs.snapshot()])
    a, seven = yrs.Profile.from_bytes(whole.to_bytes()).tag_stats()
    assert (a.tag, a.count, seven.tag, seven.count) == ("a", 20, 7, 1)
    times.sort()
    # A block lasts at least its nap, and at most what was timed. Percentiles are within 4%.
    for found, at in zip([a.p50, a.p90, a.p99, a.tmax], [9, 17, 19, 19], strict=True):
        assert 0.002 * (at + 1) * 0.96 <= found <= times[at] * 1.04
    assert 0.002 * sum(range(21)) <= a.elapsed <= sum(times)
    assert (pickle.loads(pickle.dumps(a)).p50, (a + a).count, (a + a).p50) == (a.p50, 40, a.p50)


def test_a_block_in_the_generator_that_started_recording_has_its_latency(recording, folder):
    def fixture():
        with recording(), yrs.tag("a"):
            yield

    for _ in fixture():
        nap(0.05)
    yrs.snapshot().save("a.prof")
    assert "nap" in cli("show", "a.prof", "--latency", "--tag", "a").stdout


def test_a_block_that_awaits_is_timed_from_start_to_end(recording):
    async def request():
        with yrs.tag("a"):
            await asyncio.sleep(0.1)

    async def main():
        await asyncio.gather(request(), request())

    with recording():
        asyncio.run(main())
    (a,) = yrs.snapshot().tag_stats()
    assert a.count == 2 and a.elapsed >= 0.2 and a.elapsed / 2 < a.await_ttot <= a.elapsed


def test_a_block_that_is_open_or_began_before_recording_is_not_counted():
    with yrs.tag("early"):
        yrs.start(), leaf()
    with yrs.tag("open"):
        leaf()
        rows = {it.tag: (it.count, it.p50) for it in yrs.snapshot().tag_stats()}
    assert rows == {"early": (0, None), "open": (0, None)}


def test_a_functions_percentiles_are_of_whole_finished_calls(recording):
    def sometimes(seconds):
        if seconds:
            time.sleep(seconds)

    async def waits(seconds):
        await asyncio.sleep(seconds)

    async def main():
        unfinished = [asyncio.create_task(waits(60)) for _ in range(10)]
        await waits(0.05)
        return row("waits", yrs.snapshot().func_stats()), unfinished

    with recording():
        [sometimes(0.03 if n < 5 else 0) for n in range(100)]
        waited, _ = asyncio.run(main())
    it = row("sometimes")
    assert it.p50 is None and 0.028 < it.p99 < it.tmax * 1.05
    assert waited.ncall == 11 and waited.p50 >= 0.048


def test_an_older_file_lacks_them():
    old = yrs.load(DATA / "version-1.prof")
    assert {it.p50 for it in old.func_stats()} == {None} and old.slowest() == []
    assert {(it.count, it.elapsed, it.tmax) for it in old.tag_stats()} == {(None, None, None)}


def routes(path, slow):
    yrs.clear_stats()
    with yrs.run():
        for n in range(10):
            block("GET /a", 0.001), block("GET /b", slow if n == 5 else 0.004), block("a*", 0)
    yrs.snapshot().save(path)


def test_the_table_the_glob_and_the_gate(folder):
    routes("base.prof", 0.004), routes("head.prof", 0.5)
    lines = [line.split() for line in cli("show", "head.prof", "--by", "tag").stdout.splitlines()]
    assert lines[0][:6] == ["tag", "count", "total", "p50", "p99", "longest"]
    assert lines[1][:3] == ["GET", "/b", "10"]

    def tags(pattern):
        return {it["tag"] for it in show("head.prof", "--by", "tag", "--tag", pattern)["tags"]}

    assert (tags("GET *"), tags("a*"), tags("*a")) == ({"GET /a", "GET /b"}, {"a*"}, {"GET /a"})
    by_tag = "diff", "base.prof", "head.prof", "--by", "tag"
    cli(*by_tag, "--fail-on", "p50>+200ms", "--fail-on", "count>+0")
    failed = cli(*by_tag, "--fail-on", "p99>+200ms", status=1)
    assert "GET /b" in failed.stderr and "GET /a" not in failed.stderr
    assert json.loads(cli(*by_tag, "--format", "json").stdout)["tags"][0]["tag"] == "GET /b"
    assert any(
        it.startswith("nap") for it in yrs.diff("base.prof", "head.prof").failures("p99>+200ms")
    )
    assert yrs.diff("base.prof", "head.prof", by="tag").tags[0].head["count"] == 10
    assert "have no elapsed" in refusal(
        "diff", "base.prof", "head.prof", "--fail-on", "elapsed>+1s"
    )
    assert "have no count" in refusal("show", "head.prof", "--sort", "count")


def test_the_slowest_blocks_survive_windows_saving_and_merging(recording, folder):
    def request(n):
        with yrs.tag("a"):
            repeat(n), nap({3: 0.3, 8: 0.1, 14: 0.2}.get(n, 0))

    began = time.time()
    with recording(keep_slowest=2):
        for n in range(1, 21):
            in_thread(request, n) if n % 2 else request(n)
            if n % 5 == 0:
                block("b", 0), yrs.snapshot(reset=True).save(f"{n}.prof")
    whole = yrs.load(".")
    assert [row("leaf", it.profile.func_stats()).ncall for it in whole.slowest("a")] == [3, 14]
    assert [it.tag for it in whole.slowest()] == ["a", "a", "b", "b"]
    first = whole.slowest()[0]
    assert began < first.start_time < time.time() - 0.6 and first.elapsed >= 0.3
    assert first.elapsed == whole.tag_stats()[0].tmax
    assert row("leaf", whole.func_stats()).ncall == 210
    assert [it["tag"] for it in show(".", "--slowest", "1")["slowest"]] == ["a"]


def test_the_command_keeps_them_with_no_change_to_the_program(folder):
    write("app.py", "import time, yappi_rs\nwith yappi_rs.tag(1): (lambda: time.sleep(0.01))()")
    cli("run", "--keep-slowest", "3", "-o", "kept.prof", "app.py")
    assert "<lambda>" in cli("show", "kept.prof", "--slowest", "3").stdout
    cli("run", "-o", "none.prof", "app.py")
    assert "--keep-slowest" in refusal("show", "none.prof", "--slowest", "3")
    with pytest.raises(yrs.YappiError, match="keep_slowest"):
        yrs.start(keep_slowest=-1)


def test_a_filtered_latency_says_what_it_leaves_out(folder):
    def own():
        time.sleep(0.02)

    with yrs.run(), yrs.tag("request"):
        own(), threading.Event().wait(0.02)
    yrs.snapshot().save("a.prof")
    assert "in no function that is shown" in cli("show", "a.prof", "--latency", "--mine").stdout
    assert "in no function" not in cli("show", "a.prof", "--latency").stdout
