"""Coroutines and async generators."""

import asyncio
import gc
import itertools
import sys
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from helpers import calls, counts, in_thread, leaf, paths, row, spin

import yappi_rs as yrs

NAP = 0.02


@types.coroutine
def park():
    yield


def finish(coroutine):
    try:
        while True:
            coroutine.send(None)
    except StopIteration:
        pass


def on_asyncio(run):
    async def gather(function, times):
        await asyncio.gather(*[function(asyncio.sleep) for _ in range(times)])

    return lambda function, times: run(gather(function, times))


def on_trio(function, times):
    async def gather():
        async with trio.open_nursery() as nursery:
            for _ in range(times):
                nursery.start_soon(function, trio.sleep)

    trio.run(gather)


LOOPS = {"asyncio": on_asyncio(asyncio.run), "trio": on_trio}
if sys.platform != "win32":
    import uvloop

    LOOPS["uvloop"] = on_asyncio(uvloop.run)


@pytest.mark.timing
@pytest.mark.parametrize("loop", LOOPS)
def test_overlapping_coroutines_are_one_call_each(recording, loop):
    measured, slept = [], []

    async def poll(sleep):
        began = time.perf_counter()
        for _ in range(3):
            await sleep(NAP)
        slept.append(time.perf_counter() - began)
        spin(0.01)
        time.sleep(0.005)
        measured.append(time.perf_counter() - began)

    with recording():
        LOOPS[loop](poll, 4)
    it = row("poll")
    assert (it.ncall, it.nactualcall, it.nresume) == (4, 4, 12)
    assert it.wall_ttot == pytest.approx(sum(measured), rel=0.1)
    assert it.await_ttot == pytest.approx(sum(slept), rel=0.1)
    assert 0.04 <= it.cpu_ttot < 0.058 and it.wait_ttot >= 0.018
    assert it.await_ttot > 10 * NAP and 0.01 <= it.max_step < it.tmax
    assert it.wall_tsub <= it.wall_ttot - it.await_ttot


def test_a_recursive_coroutine_awaits_once(recording):
    async def nest(depth):
        await (nest(depth - 1) if depth else asyncio.sleep(NAP))

    with recording():
        asyncio.run(nest(3))
    it = row("nest")
    assert (it.ncall, it.nactualcall) == (4, 1)
    assert NAP / 2 < it.await_ttot < it.wall_ttot == it.tmax


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with 3.12")
def test_a_coroutine_that_outlives_the_call_of_itself_that_began_it_keeps_its_time(recording):
    async def respawn(tasks):
        if tasks is None:
            await asyncio.sleep(NAP)
        else:
            tasks.append(asyncio.create_task(respawn(None)))

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        await respawn(tasks := [])
        await tasks[0]

    with recording():
        asyncio.run(main())
    it = row("respawn")
    assert it.ncall == 2
    assert NAP / 2 < it.tmax <= it.wall_ttot < 2 * it.tmax


@pytest.mark.parametrize("swallow", [False, True])
def test_cancelled_coroutines(recording, swallow):
    async def hang():
        try:
            await asyncio.get_running_loop().create_future()
        except asyncio.CancelledError:
            if not swallow:
                raise

    async def outer():
        try:
            await hang()
        finally:
            leaf()

    async def main():
        tasks = [asyncio.create_task(outer()) for _ in range(3)]
        await asyncio.sleep(NAP)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    with recording():
        asyncio.run(main())
        ended = row("outer").wall_ttot
        time.sleep(0.005)
    assert counts(row("outer").children) == {"hang": 3, "leaf": 3}
    assert row("outer").children[row("hang")].await_ttot == row("hang").await_ttot > 2 * NAP
    assert (row("outer").ncall, row("outer").wall_ttot) == (3, ended)


def test_abandoned_coroutines_end_and_are_not_kept_alive(recording):
    async def job():
        await park()

    with recording():
        coroutine = job()
        coroutine.send(None)
        time.sleep(NAP)
        reference = weakref.ref(coroutine)
        del coroutine
        gc.collect()
        assert reference() is None
        ended = row("job").await_ttot
        time.sleep(0.005)
    assert (row("job").ncall, row("job").await_ttot) == (1, ended)
    assert ended >= NAP


@pytest.mark.parametrize("first_thread_ends", [False, True])
def test_a_coroutine_resumed_on_another_thread_is_one_call(recording, first_thread_ends):
    async def job():
        await park()
        await park()

    with recording():
        coroutine = job()
        in_thread(coroutine.send, None) if first_thread_ends else coroutine.send(None)
        time.sleep(NAP)
        in_thread(finish, coroutine)
    it = row("job")
    assert (it.ncall, it.nresume, it.ctx_id) == (1, 2, None)
    assert NAP <= it.await_ttot < it.tmax == pytest.approx(it.wall_ttot)


def test_generators_that_two_threads_step_by_turns_are_one_call_each(recording):
    def steps():
        yield from range(4)

    # Each generator takes the memory of an earlier one, which the other thread may have begun.
    with recording(), ThreadPoolExecutor(1) as other:
        for turns in itertools.product([False, True], repeat=5):
            generator = steps()
            for is_others_turn in turns:
                if is_others_turn:
                    other.submit(next, generator, None).result()
                else:
                    next(generator, None)
            del generator
    assert (row("steps").ncall, row("steps").nresume) == (32, 32 * 4)


def test_a_coroutine_begun_earlier_or_spanning_a_stop_is_one_call(recording):
    async def job():
        for _ in range(3):
            await park()

    coroutine = job()
    coroutine.send(None)
    with recording():
        coroutine.send(None)
    began = time.perf_counter()
    time.sleep(0.2)
    stopped = time.perf_counter() - began
    with recording():
        finish(coroutine)
    assert (row("job").ncall, row("job").nresume) == (1, 2)
    assert row("job").wall_ttot < stopped


def test_an_async_generator_awaits_but_does_not_wait_for_its_consumer(recording):
    async def ticks():
        for _ in range(2):
            await asyncio.sleep(NAP)
            yield

    async def consume():
        async for _ in ticks():
            await asyncio.sleep(NAP)

    with recording():
        asyncio.run(consume())
    assert (calls("ticks"), row("ticks").nresume) == (1, 4)
    assert NAP < row("ticks").await_ttot < row("consume").await_ttot - NAP
    found = paths(yrs.snapshot().call_tree())
    assert [n for path, n in found.items() if path.endswith("consume > ticks > sleep")] == [2]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_what_is_dropped_or_closed_before_its_first_step_is_no_call(recording):
    def generator():
        yield

    async def coroutine():
        pass

    async def asynchronous():
        yield

    with recording():
        generator(), generator().close(), coroutine(), coroutine().close(), asynchronous()
    assert [calls(it) for it in ("generator", "coroutine", "asynchronous")] == [0, 0, 0]


def test_a_coroutine_carries_on_after_a_plain_generator_has_caught_its_cancellation():
    def wait(future):
        try:
            yield from future
        except asyncio.CancelledError:
            return

    class Awaitable:
        def __await__(self):
            return wait(asyncio.Future())

    async def inner():
        await Awaitable()
        leaf()

    async def root():
        await inner()

    async def main():
        task = asyncio.create_task(root())
        await asyncio.sleep(0)
        task.cancel()
        await task

    with yrs.run():
        asyncio.run(main())
    (path,) = (it for it in paths(yrs.snapshot().call_tree()) if it.endswith("leaf"))
    assert path.endswith("inner > leaf")
    assert calls("inner") == calls("root") == 1
