"""Findings that are drawn from the breakdown have the right kind, and count each wait once."""

import asyncio
import contextlib
import itertools
import operator
import re
import sqlite3
import time

import pytest
from helpers import (
    cli,
    largest,
    on_uvloop,
    profile_of,
    spin,
    times_waits,
    write,
)

import yappi_rs as yrs

pytestmark = times_waits


def test_awaits_in_different_requests_are_not_sequential():
    async def fetch():
        await asyncio.sleep(0.1)

    async def main():
        with yrs.run():
            for _ in range(5):
                with yrs.tag("request"):
                    await fetch()

    asyncio.run(main())
    assert yrs.snapshot().findings(tag="request")[0].kind == "await"


@pytest.mark.parametrize(("locked", "is_sequential"), [(0.02, True), (0.3, False)])
def test_awaits_could_overlap_unless_they_are_mostly_for_a_lock(locked, is_sequential):
    async def fetch():
        await (lock := asyncio.Lock()).acquire()
        asyncio.get_running_loop().call_later(locked, lock.release)
        await lock.acquire()
        await asyncio.sleep(0.1)

    async def main():
        for _ in range(4):
            await fetch()

    kinds = [it.kind for it in profile_of(asyncio.run, main()).findings()]
    assert ("sequential" in kinds) == is_sequential


@pytest.mark.parametrize(("failures", "expected"), [(0, "sequential"), (3, "await"), (4, "await")])
def test_retries_are_not_awaits_that_could_overlap(failures, expected):
    async def fetch(attempt):
        await asyncio.sleep(0.1)
        if attempt < failures:
            raise ConnectionError

    async def main():
        for attempt in range(4):
            with contextlib.suppress(ConnectionError):
                await fetch(attempt)

    assert profile_of(asyncio.run, main()).findings()[0].kind == expected


@pytest.mark.parametrize("count", [5, 12])
def test_awaits_that_a_stall_makes_slow_are_blamed_on_it_however_many(run, count):
    async def fetch():
        await asyncio.sleep(0.001)

    async def request():
        for _ in range(count):
            await fetch()

    async def serve():
        for _ in range(3):
            with yrs.tag("request"):
                await request()

    async def main():
        server = asyncio.create_task(serve())
        while not server.done():
            time.sleep(0.025), await asyncio.sleep(0)

    found = run(main).findings(tag="request")
    assert [it.kind for it in found if it.kind != "preempted"] == ["blocking"], found


def test_a_wait_for_a_process_pool_that_is_not_profiled_is_a_finding(folder):
    source = """
    import multiprocessing, time
    def main():
        with multiprocessing.Pool(2) as pool: pool.map(time.sleep, [0.6] * 2)
    if __name__ == "__main__": main()
    """
    cli("run", "-o", "a.prof", write("app.py", source))
    first = yrs.load("a.prof").findings()[0]
    assert (first.kind, first.function) == ("io", "main") and first.seconds > 0.5


def test_waits_have_findings_without_their_causes():
    def poll():
        time.sleep(0.3)

    first = profile_of(poll, waits=False).findings()[0]
    assert (first.kind, first.function.rpartition(".")[2]) == ("unknown", "poll")


@pytest.mark.parametrize(("misses", "expected"), [({7, 19}, ["refill"]), ({0}, [])])
def test_an_outlier_is_what_the_slowest_requests_do_besides(misses, expected):
    def refill():
        time.sleep(0.6)

    def lookup(number):
        time.sleep(0.02)
        if number in misses:
            refill()

    def serve():
        for number in range(20):
            with yrs.tag("request"):
                lookup(number)

    found = [it for it in profile_of(serve).findings(tag="request") if it.kind == "outlier"]
    assert [it.function.rpartition(".")[2] for it in found] == expected
    assert all(it.text.startswith("2 of 20 requests of request") for it in found)


def test_a_background_task_that_is_waited_for_counts_once(run):
    async def write(rows):
        while await rows.get():
            await asyncio.sleep(0.03)

    async def main():
        tasks.append(asyncio.create_task(write(rows := asyncio.Queue(1))))
        for _ in range(10):
            await rows.put("row")

    tasks, began = [], time.perf_counter()
    first = run(main).findings()[0]
    assert first.function.endswith("write") and first.seconds < time.perf_counter() - began


def test_work_that_nobody_waits_for_gains_no_more_than_the_run_took():
    async def poll():
        await asyncio.sleep(0.1)

    async def main():
        tasks = [asyncio.create_task(poll()) for _ in range(20)]
        while not all(it.done() for it in tasks):
            await asyncio.sleep(0.05)

    began = time.perf_counter()
    found = profile_of(asyncio.run, main()).findings()
    assert max(it.seconds for it in found) < time.perf_counter() - began


class Delayed:
    """The thread is held up before each of a coroutine's steps, with no call to show for it."""

    def __init__(self, coroutine):
        delays = map(time.sleep, itertools.repeat(0.002))
        self._steps = map(operator.itemgetter(1), zip(delays, coroutine.__await__(), strict=False))

    def __await__(self):
        return self._steps


@pytest.mark.parametrize("wrap", [lambda it: it, Delayed], ids=["prompt", "delayed"])
@pytest.mark.parametrize("loop", [asyncio.run, on_uvloop])
def test_a_recording_that_begins_inside_a_task_has_each_wait_once(loop, wrap):
    async def handle():
        await asyncio.sleep(0.4)
        time.sleep(0.2)
        await asyncio.gather(asyncio.sleep(0.1))

    async def main():
        with yrs.run():
            await wrap(handle())

    began, _ = time.perf_counter(), loop(main())
    found = [it for it in yrs.snapshot().findings() if it.kind in ("await", "sleep", "cpu", "io")]
    assert [(it.kind, it.function.rpartition(".")[2]) for it in found[:1]] == [("await", "handle")]
    assert sum(it.seconds for it in found) < time.perf_counter() - began
    assert largest(yrs.snapshot(), None) == ("sleep", "handle", None)


def test_a_findings_share_is_of_the_elapsed_time_on_a_busy_machine_too(busy_processor):
    def request():
        with yrs.tag("request"):
            spin(0.2)

    profile = profile_of(request)
    found = profile.findings(tag="request")[0]
    [stats] = [it for it in profile.tag_stats() if it.tag]
    assert found.kind == "cpu" and stats.preempted_ttot > 0.05
    percent = int(re.search(r"(\d+)% of the time of request", found.text)[1])
    assert percent == pytest.approx(100 * found.seconds / stats.elapsed, abs=2)


def test_a_busy_machine_does_not_hide_a_repeated_query(busy_processor):
    def request():
        with yrs.tag("request"):
            spin(0.3)
            for _ in range(12):
                database.execute("select pause(0.012)")

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.create_function("pause", 1, time.sleep)
        found = profile_of(request).findings(tag="request")
    assert any("ran select pause(?) 12 times in each request" in it.text for it in found), found
