"""Light mode in libraries: which of their coroutines and wrappers are switched off."""

import asyncio
import concurrent.futures
import functools
import time
import types

import pytest
from helpers import (
    calls,
    has_gil,
    row,
    width,
    widths,
)
from light_mode import MANY, light, partial, tiny

import yappi_rs as yrs

LIBRARY = """
import asyncio

def walk(depth):
    return depth and walk(depth - 1) + walk(depth - 1) + sum(range(20))

def walk_all(depth):
    return walk(depth)

async def fetch(future=None):
    return await relay(future)

async def relay(future):
    return await receive(future)

async def receive(future):
    if future is None:
        asyncio.get_running_loop().call_soon((future := asyncio.Future()).set_result, None)
    return await future

async def through(middle, *args):
    return await middle(*args)

async def passer(inner, argument):
    return await inner(argument)

async def enter(block):
    with block:
        await receive(None)

async def start(coroutine):
    await asyncio.wait([asyncio.create_task(coroutine)])

async def stall(function):
    function()
    await receive(None)

async def at_once():
    pass

def run_job(function):
    function()
"""
with_gil = pytest.mark.skipif(not has_gil(), reason="coroutines are kept without a GIL")


@pytest.fixture
def library():
    namespace = {"__name__": "client"}
    exec(compile(LIBRARY, "/lib/python3.13/site-packages/client.py", "exec"), namespace)
    return types.SimpleNamespace(**namespace)


@with_gil
def test_a_coroutine_that_only_passes_an_await_on_inside_a_library_is_switched_off(library, folder):
    async def mine():
        await library.fetch()
        await asyncio.sleep(0)

    async def request():
        for _ in range(MANY):
            await mine()
        with yrs.tag("request"):
            asyncio.get_running_loop().call_later(0.05, (future := asyncio.Future()).set_result, 0)
            await library.fetch(future)

    profile = light(lambda: asyncio.run(request()))
    assert partial(profile) & {"mine", "fetch", "relay", "receive", "sleep"} == {"relay"}
    assert [calls(it, profile.func_stats()) for it in ("mine", "fetch", "receive")] == [
        MANY,
        MANY + 1,
        MANY + 1,
    ]
    stacks = widths(profile)
    assert profile.tag_stats()[0].elapsed >= 0.045 <= width(stacks, "request", "fetch", "receive")


@with_gil
@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("enter", lambda: yrs.probe("region")),
        ("enter", lambda: yrs.tag("tag")),
        ("start", lambda: asyncio.sleep(0)),
        ("stall", lambda: functools.partial(time.sleep, 0.00001)),
    ],
)
def test_a_coroutine_is_kept_for_what_it_does_itself_and_its_awaiter_is_not(
    library, name, argument
):
    async def main():
        for _ in range(1500):
            await library.through(library.passer, getattr(library, name), argument())

    profile = light(lambda: asyncio.run(main()))
    assert calls(name, profile.func_stats()) == 1500
    assert name not in partial(profile) and "passer" in partial(profile)


@with_gil
def test_a_coroutine_that_never_awaits_is_kept(library):
    async def main():
        for _ in range(MANY):
            await library.through(library.at_once)

    assert calls("at_once", light(lambda: asyncio.run(main())).func_stats()) == MANY


@with_gil
def test_a_coroutine_stays_on_until_its_task_has_begun(library):
    async def main():
        await library.fetch()
        (done := asyncio.Future()).set_result(None)
        task = asyncio.create_task(library.relay(done))
        for _ in range(MANY):
            await library.fetch(done)
        await task

    assert calls("relay", light(lambda: asyncio.run(main())).func_stats()) == MANY + 2


def test_a_job_that_a_library_wraps_is_kept(library):
    def main():
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            for _ in range(1500):
                pool.submit(library.run_job, tiny)

    assert calls("tiny", light(main).func_stats()) == 1500


@with_gil
def test_a_coroutine_that_is_suspended_as_it_is_switched_off_awaits_no_longer(library):
    async def main():
        early = asyncio.create_task(library.fetch(future := asyncio.Future()))
        for _ in range(MANY):
            await library.fetch()
        future.set_result(7)
        assert await early == 7
        before = row("relay").ttot
        await asyncio.sleep(0.02)
        assert row("relay").ttot == before

    yrs.set_clock_type("wall")
    with yrs.run(light=True):
        asyncio.run(main())
    assert row("relay").is_partial and [calls("fetch"), calls("receive")] == [MANY + 1] * 2


@with_gil
def test_a_task_whose_root_is_off_is_the_wait_of_its_starter(library, folder):
    async def request():
        for _ in range(MANY):
            await library.fetch()
        with yrs.tag("request"):
            asyncio.get_running_loop().call_later(0.05, (future := asyncio.Future()).set_result, 0)
            await asyncio.create_task(library.relay(future))

    with yrs.run(light=True):
        asyncio.run(request())
    (tag,) = yrs.snapshot().tag_stats()
    assert "relay" in partial() and calls("receive") == MANY + 1
    assert width(widths(yrs.pop_tag("request")), "request") == pytest.approx(tag.elapsed, abs=1e-3)


@pytest.mark.timing
@pytest.mark.parametrize("sleeper", ["task", "callback"])
def test_a_loops_call_of_a_handle_is_kept_for_a_callback_and_not_for_a_task(sleeper):
    async def main():
        if sleeper == "task":
            time.sleep(0.2)
        else:
            asyncio.get_running_loop().call_soon(time.sleep, 0.2)
        for _ in range(MANY):
            await asyncio.sleep(0)
        time.sleep(0.4)

    profile = light(asyncio.run, main())
    sleepers = [row(name, profile.func_stats()) for name in ("main", "Handle._run")]
    assert [it.wall_tsub >= 0.2 for it in sleepers] == [True, sleeper == "callback"]
    assert [it.is_partial for it in sleepers] == [False, sleeper == "task"]
    assert "main" in profile.findings()[0].function


@pytest.mark.parametrize("entry", ["walk_all", "walk"])
def test_a_librarys_long_recursion_is_switched_off_unless_the_program_calls_it(library, entry):
    def own(depth):
        return depth and own(depth - 1) + own(depth - 1)

    def main():
        for _ in range(3):
            getattr(library, entry)(11), own(11)

    profile = light(main)
    assert partial(profile) == ({"walk"} if entry == "walk_all" else set())
    assert calls(entry, profile.func_stats()) == (3 if entry == "walk_all" else 3 * (2**12 - 1))
