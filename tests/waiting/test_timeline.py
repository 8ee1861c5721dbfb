"""When things happened."""

import asyncio
import collections
import itertools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gevent
import pytest
from helpers import (
    EMULATOR,
    cli,
    has_gil,
    leaf,
    profile_of,
    refusal,
    repeat,
    times_waits,
    together,
    wait_for_io,
    width,
    widths,
    write,
)

import yappi_rs as yrs


class Trace:
    def __init__(self, source):
        if isinstance(source, yrs.Profile):
            source.save("a.prof"), yrs.export("a.prof", source := "a.trace.json")
        with open(source) as file:
            document = json.load(file)
        self.about, self.events = document["metadata"], document["traceEvents"]
        self.lanes = {it["tid"]: it["args"]["name"] for it in self.named("thread_name", "M")}
        self.check_nesting()

    def named(self, name, kind="X"):
        return [it for it in self.events if (it["name"], it["ph"]) == (name, kind)]

    def arrows(self, name):
        """The lanes at both ends."""
        pairs = zip(self.named(name, "s"), self.named(name, "f"), strict=True)
        return [(self.lanes[tail["tid"]], self.lanes[head["tid"]]) for tail, head in pairs]

    def check_nesting(self):
        ends = collections.defaultdict(list)
        for it in (it for it in self.events if it.get("dur")):
            began, open_ = round(it["ts"] * 1000), ends[it["tid"]]
            while open_ and open_[-1] <= began:
                open_.pop()
            open_.append(began + round(it["dur"] * 1000))
            assert open_[-2:] == sorted(open_[-2:], reverse=True), it


def job(seconds):
    time.sleep(seconds)


def test_a_pools_straggler_and_a_serial_phase_are_plain(recording, folder):
    def merge():
        time.sleep(0.1)

    with recording(timeline=0.001), ThreadPoolExecutor(3, "pool") as pool:
        list(pool.map(job, [0.05, 0.3, 0.05])), repeat(10), merge()
    trace = Trace(yrs.snapshot())
    *others, straggler = sorted(trace.named("job"), key=lambda it: it["dur"])
    assert len(others) == 2 and straggler["dur"] >= 300_000
    assert trace.lanes[straggler["tid"]].startswith("pool")
    (serial,) = trace.named("merge")
    assert serial["ts"] >= straggler["ts"] + straggler["dur"]
    assert [tail for tail, _ in trace.arrows("spawn")] == ["MainThread"] * 3
    assert all(it["dur"] >= 999 for it in trace.events if it.get("cat") == "call")


def test_each_task_and_greenlet_has_a_lane(recording, folder):
    async def fetch():
        with yrs.tag("GET /"):
            await asyncio.sleep(0.05)

    async def main():
        await asyncio.gather(fetch(), fetch())

    def crawl():
        gevent.sleep(0.05)

    with recording(timeline=0.001):
        asyncio.run(main()), gevent.joinall([gevent.spawn(crawl), gevent.spawn(crawl)])
    trace = Trace(yrs.snapshot())
    for name in "fetch", "crawl":
        lanes = {it["tid"] for it in trace.named(name) if it["dur"] > 40_000}
        assert [trace.lanes[it] for it in lanes] == [f"{name} on MainThread"] * 2
        assert trace.arrows("spawn").count(("MainThread", f"{name} on MainThread")) == 2
    assert sum(it["args"].get("tag") == "GET /" for it in trace.named("[await]")) == 2


def test_an_async_generator_is_drawn_between_its_yields(recording, folder):
    async def rows():
        for _ in range(2):
            yield await asyncio.sleep(0.03)

    async def main():
        async for _ in rows():
            job(0.05)

    with recording(timeline=0.02):
        asyncio.run(main())
    trace = Trace(yrs.snapshot())
    in_order = sorted(trace.named("rows") + trace.named("job"), key=lambda it: it["ts"])
    assert [it["name"] for it in in_order] == ["rows", "job"] * 2
    assert width(widths(yrs.snapshot()), "rows") < width(widths(yrs.snapshot()), "main") - 0.099


@times_waits
def test_a_wait_has_its_cause_and_an_arrow_from_the_release(recording, folder):
    lock, is_held = threading.Lock(), threading.Event()

    def hold():
        with lock:
            is_held.set(), time.sleep(0.2)

    def want():
        is_held.wait(), lock.acquire()

    with recording(timeline=0.05):
        together(hold, want)
    trace = Trace(yrs.snapshot())
    (sleep,), (wanting,) = trace.named("[sleep]"), trace.named("want")
    assert any(it["tid"] == wanting["tid"] for it in trace.named("[lock]"))
    assert (trace.lanes[sleep["tid"]], trace.lanes[wanting["tid"]]) in trace.arrows("release")


def test_windows_add_up_and_an_open_call_is_drawn_so_far(recording, folder):
    def spans():
        job(0.05), windows.append(yrs.snapshot(reset=True)), job(0.05)

    windows = []
    with recording(timeline=0.01):
        spans()
    first, second = Trace(windows[0]), Trace(yrs.snapshot())
    assert [len(it.named(name)) for it in (first, second) for name in ("spans", "job")] == [1] * 4
    yrs.merge([*windows, yrs.snapshot()]).export("both.trace.json")
    assert (folder / "both.trace.json").read_text().count('"name":"job"') == 2


def test_it_is_bounded_drops_the_shortest_and_says_so(folder):
    profile_of(lambda: (job(0.05), repeat(200_000)), timeline=0).save("a.prof")
    # A call in which the clock does not move is no event, and some clocks move in steps of 10 ns.
    said = cli("export", "a.prof", "-o", "a.trace.json").stderr
    dropped = int(re.search(r"dropped its ([\d,]+)", said)[1].replace(",", ""))
    assert 50_000 < dropped < (105_000 if EMULATOR else 101_000)
    trace = Trace("a.trace.json")
    assert len(trace.named("job")) == 1 and len(trace.named("leaf")) < 100_000
    assert "shortest events" in trace.about["notes"][0]


def test_it_lines_up_across_processes(folder):
    source = """
        import subprocess, sys, time
        def marked(): print(time.time()); time.sleep(0.05)
        marked()
        if not sys.argv[1:]: subprocess.run([sys.executable, "app.py", "child"])
    """
    run = "run", "--children", "--timeline", "10ms", "-o", "out.trace.json"
    truth = sorted(map(float, cli(*run, write("app.py", source)).stdout.split()))
    trace = Trace("out.trace.json")
    start, marked = int(trace.about["start_time_ns"]) / 1e9, trace.named("marked")
    assert len({it["pid"] for it in marked}) == 2
    for moment, it in zip(truth, sorted(marked, key=lambda it: it["ts"]), strict=True):
        assert -0.001 < moment - (start + it["ts"] / 1e6) < it["dur"] / 1e6 - 0.049


def test_mistakes_get_one_line(folder):
    profile_of(leaf).save("a.prof")
    assert "--timeline" in refusal("export", "a.prof", "-o", "a.trace.json")
    assert "like 20ms" in refusal("run", "--timeline", "1", "-c", "pass")
    with pytest.raises(yrs.YappiError, match="timeline must be seconds"):
        yrs.start(timeline=True)


@pytest.mark.timing
@times_waits
def test_each_wait_of_one_function_is_drawn_where_it_happened(recording, folder):
    lock, happened = threading.Lock(), []

    def serve():  # It makes no Python call, so all of this is one gap between two events.
        for _ in range(3):
            happened.append(("[sleep]", time.time())), time.sleep(0.05)
            happened.append(("[io]", time.time())), wait_for_io(0.05)
            happened.append(("[lock]", time.time())), lock.acquire(timeout=0.05)
            if has_gil():  # Without one, nothing marks the ends of I/O that computing surrounds.
                sum(range(500_000))
                happened.append(("[io]", time.time())), wait_for_io(0.05)
                sum(range(500_000))

    with lock, recording(timeline=0.001):
        serve()
        after = time.time()
    trace = Trace(yrs.snapshot())
    drawn = [it for name in ("[sleep]", "[io]", "[lock]") for it in trace.named(name)]
    # A sleep has a deadline, so one that is preempted as it begins is that much shorter.
    drawn = sorted((it for it in drawn if it["dur"] > 15_000), key=lambda it: it["ts"])
    assert [it["name"] for it in drawn] == [name for name, _ in happened]
    start = int(trace.about["start_time_ns"]) / 1e9
    moments = [began for _, began in happened] + [after]
    for it, (began, next_began) in zip(drawn, itertools.pairwise(moments), strict=True):
        assert began < start + (it["ts"] + it["dur"] / 2) / 1e6 < next_began


@times_waits
def test_a_wait_that_outlasts_one_recording_leaves_no_cause_in_the_next(recording, folder):
    first, second = threading.Event(), threading.Event()

    def serve():
        first.wait()
        while not second.is_set():
            wait_for_io(0.005)
        wait_for_io(0.1)

    with recording(timeline=0.001):
        (thread := threading.Thread(target=serve)).start()
        time.sleep(0.05)
    first.set(), time.sleep(0.05), yrs.clear_stats()
    with recording(timeline=0.001):
        second.set(), thread.join()
    trace = Trace(yrs.snapshot())
    long = [it for name in ("[io]", "[lock]") for it in trace.named(name) if it["dur"] > 90_000]
    assert sorted(it["name"] for it in long) == ["[io]", "[lock]"]  # The lock is for `join`.
