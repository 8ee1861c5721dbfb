"""A breakdown's rows add up, and say where and whose the time was."""

import asyncio
import queue
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import (
    EMULATOR,
    cli,
    leaf,
    profile_of,
    show,
    spin,
    times_waits,
)

import yappi_rs as yrs

pytestmark = times_waits


def test_rows_have_the_calling_lines_in_every_form(folder):
    def request():
        with yrs.tag("request"):
            threading.Event().wait(0.4)
            queue.Queue().join()
            asyncio.run(asyncio.sleep(0.2))

    profile_of(request).save("a.prof")
    profile, first = yrs.load("a.prof"), request.__code__.co_firstlineno
    rows = [it for it in profile.breakdown("request") if it.seconds > 0.15]
    assert sorted(it.lineno - first for it in rows if it.kind != "preempted") == [2, 4]
    options = "a.prof", "--breakdown", "--tag", "request"
    assert f"test_breakdown.py:{first + 2}" in cli("show", *options).stdout
    exported = show(*options)["breakdown"]
    assert (exported[0]["kind"], exported[0]["lineno"]) == (rows[0].kind, rows[0].lineno)


@pytest.mark.parametrize("tag", [None, "request"])
def test_the_profilers_cost_in_awaited_work_is_shown_as_that(folder, tag):
    def score():
        time.sleep(0.1)  # Or, without a GIL, a busy machine may end it before it is waited for.
        for _ in range(300_000):
            leaf()

    def main():
        with ThreadPoolExecutor(1) as pool, yrs.tag("request"):
            pool.submit(score).result()

    (profile := profile_of(main)).save("a.prof")
    rows = [it for it in profile.breakdown(tag) if it.kind == "cpu"]
    row = max(rows, key=lambda it: it.seconds)
    [stats] = [it for it in profile.func_stats() if it.name == "score"]
    # The job may begin before it is waited for, so the row need not have all of it.
    share = stats.overhead_ttot / stats.cpu_ttot
    assert share > 0.1
    assert row.overhead / row.seconds == pytest.approx(share, rel=0.05)
    assert "profiler's" in cli("show", "a.prof", "--breakdown").stdout


async def random_work(chance, lock, depth):
    async def nested():
        await random_work(chance, lock, depth - 1)

    async def locked():
        async with lock:
            await asyncio.sleep(0.001)

    async def stall():
        chance.choice([spin, time.sleep])(0.002)

    async def race():
        tasks = [asyncio.create_task(nested()) for _ in range(2)]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        [it.cancel() for it in tasks]

    async def give_up():
        async def attempt():
            await asyncio.wait_for(nested(), 0.002)

        await asyncio.gather(attempt(), return_exceptions=True)

    async def tagged():
        with yrs.tag("inner"):
            await nested()

    steps = [locked, stall, lambda: asyncio.sleep(0), lambda: asyncio.to_thread(time.sleep, 0.002)]
    steps += [race, give_up, tagged, lambda: asyncio.gather(nested(), nested())] * (depth > 0)
    for step in chance.choices(steps, k=3):
        await step()


@pytest.mark.parametrize("seed", range(8))
def test_a_random_programs_rows_add_up(run, seed):
    async def request(tag, lock):
        with yrs.tag(tag):
            await random_work(random.Random(f"{seed} {tag}"), lock, 2)

    async def main():
        lock = asyncio.Lock()
        await asyncio.gather(*[request(tag, lock) for tag in "abc"])

    profile, error = run(main), 0.05 if EMULATOR else 0.01
    for stats in profile.tag_stats():
        rows = profile.breakdown(stats.tag)
        assert sum(it.seconds for it in rows) == pytest.approx(stats.elapsed, rel=error)
        # The view shows time that is missing as a row with no function.
        assert sum(it.share for it in rows if it.function is None) < error, rows


def test_a_loops_sleep_after_a_requests_callback_is_no_time_on_a_thread(run):
    async def main():
        with yrs.tag("request"):
            asyncio.get_running_loop().call_soon(lambda: None)
            await asyncio.sleep(0.2)

    [stats] = [it for it in run(main).tag_stats() if it.tag]
    assert stats.io_ttot < 0.05 and stats.await_ttot > 0.1


def test_a_holder_does_not_get_the_tag_of_the_task_that_ran_before_it(run):
    lock = threading.Lock()

    def waiter():
        with lock:
            pass

    async def tagged():
        with yrs.tag("bystander"):
            await asyncio.sleep(0.05)

    async def holder():
        with lock:
            (thread := threading.Thread(target=waiter)).start()
            time.sleep(0.2)
        thread.join()

    async def main():
        await asyncio.gather(tagged(), holder())

    row = next(it for it in run(main).contention("lock") if it.waiter.function.endswith("waiter"))
    assert (row.holder.function.rpartition(".")[2], row.holder.tag) == ("holder", None)
