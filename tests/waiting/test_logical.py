"""Started work comes under the call that started it, and gets the time that was waited for it."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import gevent
import greenlet
import pytest
import trio
from helpers import (
    DATA,
    calls,
    cli,
    execute,
    leaf,
    nodes,
    profile_of,
    refusal,
    row,
    show,
    spin,
    tool,
    width,
    widths,
)

import yappi_rs as yrs
from yappi_rs import asgi, wsgi

QUICK, SLOW = 0.05, 0.3


def quick():
    time.sleep(QUICK)


def slow():
    time.sleep(SLOW)


async def quick_task(sleep=asyncio.sleep):
    await sleep(QUICK)


async def slow_task(sleep=asyncio.sleep):
    await sleep(SLOW)


def quick_greenlet():
    gevent.sleep(QUICK)


def slow_greenlet():
    gevent.sleep(SLOW)


async def gathers():
    await asyncio.gather(slow_task(), quick_task())


async def awaits_in_turn():
    first, second = asyncio.create_task(quick_task()), asyncio.ensure_future(slow_task())
    await first, await second


async def groups():
    async with asyncio.TaskGroup() as group:
        group.create_task(quick_task()), group.create_task(slow_task())


async def waits():
    await asyncio.wait([asyncio.create_task(it()) for it in (slow_task, quick_task)])


async def starts_eagerly():
    if not hasattr(asyncio, "eager_task_factory"):
        pytest.skip("needs Python 3.12")
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    await asyncio.gather(slow_task(), quick_task())


async def sends_to_threads():
    await asyncio.gather(asyncio.to_thread(slow), asyncio.to_thread(quick))


async def uses_an_executor():
    jobs = [asyncio.get_running_loop().run_in_executor(None, it) for it in (quick, slow)]
    await jobs[0], await jobs[1]


async def anyio_group():
    async with anyio.create_task_group() as group:
        group.start_soon(quick_task, anyio.sleep), group.start_soon(slow_task, anyio.sleep)


async def anyio_threads():
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, quick)
        await anyio.to_thread.run_sync(slow)


def submits():
    with ThreadPoolExecutor(2) as pool:
        [it.result() for it in (pool.submit(quick), pool.submit(slow))]


def starts_threads():
    first, second = threading.Thread(target=quick), threading.Thread(target=slow)
    first.start(), second.start(), first.join(), second.join()


def spawns():
    gevent.joinall([gevent.spawn(quick_greenlet), gevent.spawn(slow_greenlet)])


def on_asyncio(handler):
    asyncio.run(handler())


def on_uvloop(handler):
    pytest.importorskip("uvloop").run(handler())


def plainly(handler):
    handler()


ON_A_LOOP = [gathers, awaits_in_turn, groups, waits, sends_to_threads, uses_an_executor]
CASES = [
    *((run, it) for run in (on_asyncio, on_uvloop) for it in ON_A_LOOP),
    *(
        (run, it)
        for run in (on_asyncio, on_uvloop, trio.run)
        for it in (anyio_group, anyio_threads)
    ),
    (on_asyncio, starts_eagerly),
    *((plainly, it) for it in (submits, starts_threads, spawns)),
]


def named(tree, name):
    return [it for it in nodes(tree) if it["name"] == name]


def below(node):
    return [it for child in node["children"] for it in (child, *below(child))]


@pytest.mark.parametrize(("run", "handler"), CASES, ids=lambda it: it.__name__)
def test_the_wait_goes_to_the_work_that_finished_last(recording, folder, run, handler):
    run(handler)  # What it imports is no part of it.
    with recording():
        run(handler)
    profile = yrs.Profile.from_bytes(yrs.snapshot().to_bytes())
    top, *_ = named(profile.call_tree(logical=True), handler.__name__)
    started = [it for it in below(top) if it["name"].startswith(("quick", "slow"))]
    assert [it["ncall"] for it in started] == [1, 1]
    assert all(it["spawned"] for it in started)
    assert not any(it["spawned"] for it in nodes(profile.call_tree()))

    assert width(widths(profile), handler.__name__, "slow") > SLOW / 2


@pytest.mark.timing
@pytest.mark.parametrize(
    ("run", "handler"),
    [
        (on_asyncio, gathers),
        (on_uvloop, sends_to_threads),
        (on_asyncio, anyio_threads),
        (trio.run, anyio_group),
        (plainly, submits),
        (plainly, starts_threads),
        (plainly, spawns),
    ],
    ids=lambda it: it.__name__,
)
def test_in_each_library_the_last_work_has_nearly_all_of_the_wait(folder, run, handler):
    run(handler)
    profile = profile_of(run, handler)
    stacks, name = widths(profile), handler.__name__
    elapsed = row(name, profile.func_stats()).wall_ttot
    assert width(stacks, name) == pytest.approx(elapsed, rel=0.02)
    assert width(stacks, name, "slow") > SLOW * 0.9
    assert width(stacks, "quick") < QUICK / 2 and width(stacks, "slow") < elapsed * 1.02


def test_tasks_are_followed_once_the_interpreter_has_specialized_their_start(recording):
    async def child():
        pass

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(200):
                group.start_soon(child)

    with recording():
        on_uvloop(main)
    (top,) = named(yrs.snapshot().call_tree(logical=True), "main")
    assert sum(it["ncall"] for it in below(top) if it["name"] == "child") == 200


def test_a_task_that_respawns_itself_does_not_grow_the_tree(recording):
    async def again(left, done):
        tasks.append(asyncio.create_task(again(left - 1, done)) if left else done.set())

    async def main(times):
        await again(times, done := asyncio.Event())
        await done.wait()

    sizes = []
    for times in 10, 1000:
        tasks = []
        yrs.clear_stats()
        with recording():
            asyncio.run(main(times))
        found = named(yrs.snapshot().call_tree(logical=True), "again")
        assert sum(it["ncall"] for it in found) == times + 1
        sizes.append(len(found))
    assert sizes[0] == sizes[1]


def test_a_job_has_its_submitters_marks_and_a_thread_has_none(recording):
    def nested():
        with yrs.tag("inner"):
            leaf()
        leaf()

    with recording(), ThreadPoolExecutor(1) as pool:
        with yrs.tag("a"), yrs.capture() as captured:
            pool.submit(nested).result()
            pool.submit(lambda: (leaf(), 1 / 0)).exception()
        pool.submit(slow)
        with yrs.tag("cancelled"):
            pool.submit(leaf).cancel()
        pool.submit(leaf).result()
    by_tag = {it: calls("leaf", yrs.get_func_stats(tag=it)) for it in ("a", "inner", "cancelled")}
    assert by_tag == {"a": 2, "inner": 1, "cancelled": 0} and calls("leaf") == 4
    assert calls("leaf", captured.profile.func_stats()) == 3
    assert calls("slow", yrs.get_func_stats(tag="a")) == 0


@pytest.mark.timing
def test_a_requests_widths_are_its_elapsed_time_without_what_it_left_running(recording, folder):
    async def request():
        with yrs.tag("a"):
            left.append(asyncio.create_task(quick_task()))
            left.append(asyncio.create_task(asyncio.sleep(2 * SLOW)))
            await slow_task()

    async def main():
        await asyncio.gather(request(), request())
        await asyncio.gather(*left)

    left = []
    with recording():
        asyncio.run(main())
    elapsed = yrs.snapshot().tag_stats()[0].elapsed
    stacks = widths(yrs.pop_tag("a"))
    assert sum(stacks.values()) == pytest.approx(elapsed, rel=0.02)
    assert max(stacks, key=stacks.get)[-3:] == ("slow_task", "sleep", "[await]")
    assert width(stacks, "quick") == 0


async def cancels_a_watcher():
    watcher = asyncio.create_task(asyncio.Event().wait())
    await asyncio.create_task(slow_task())
    watcher.cancel()
    await asyncio.wait([watcher])


async def races():
    async def winner():
        await slow_task(anyio.sleep), group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(anyio.sleep_forever), group.start_soon(winner)


async def captures_in_tasks():
    async def child():
        with yrs.capture() as captured:
            await slow_task()
        return captured.profile

    for profile in await asyncio.gather(child(), child()):
        assert width(widths(profile), "slow") > SLOW * 0.9


async def is_refused_a_task():
    async with asyncio.TaskGroup() as group:
        pass
    with pytest.raises(RuntimeError):
        group.create_task(refused := quick_task())
    refused.close()
    del refused
    await slow_task()


def runs_a_loop():
    asyncio.run(gathers())


def runs_a_loop_in_a_job():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(runs_a_loop).result()


def asks_another_threads_loop():
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    asyncio.run_coroutine_threadsafe(slow_task(), loop).result()
    loop.call_soon_threadsafe(loop.stop), thread.join(), loop.close()


async def shares_its_context_with_a_greenlet():
    helper = greenlet.greenlet(lambda: (quick(), helper.parent.switch(slow_task())))
    helper.gr_context = greenlet.getcurrent().gr_context
    await helper.switch()
    helper.switch()


@pytest.mark.parametrize(
    ("run", "handler"),
    [
        *((on_asyncio, it) for it in (cancels_a_watcher, captures_in_tasks, is_refused_a_task)),
        *((run, races) for run in (on_asyncio, on_uvloop, trio.run)),
        (on_asyncio, shares_its_context_with_a_greenlet),
        *((plainly, it) for it in (runs_a_loop, runs_a_loop_in_a_job, asks_another_threads_loop)),
    ],
    ids=lambda it: it.__name__,
)
@pytest.mark.timing
def test_a_tags_widths_add_up_whatever_works_for_it(recording, folder, run, handler):
    async def request():
        with yrs.tag("a"):
            await handler()

    run(handler)
    with recording():
        if run is plainly:
            with yrs.tag("a"):
                handler()
        else:
            run(request)
    profile = yrs.pop_tag("a")
    stacks, (tag,) = widths(profile), profile.tag_stats()
    assert sum(stacks.values()) == pytest.approx(tag.elapsed, rel=0.02)
    assert width(stacks, "slow") > SLOW * 0.9 or handler is asks_another_threads_loop


@pytest.mark.parametrize("kind", ["block", "wsgi", "asgi"])
def test_latency_and_elapsed_time_come_from_the_same_readings(recording, folder, kind):
    def block():
        with yrs.tag("a"):
            quick()

    async def application(scope, receive, send):
        await quick_task()
        await send({"type": "http.response.body"})

    named = {"tag": lambda _: "a"}

    async def serve():
        middleware = asgi.ProfileMiddleware(application, **named)
        await middleware({"type": "http"}, None, lambda _: asyncio.sleep(0))

    requests = {
        "block": block,
        "wsgi": lambda: wsgi.ProfileMiddleware(lambda *_: [quick()], **named)({}, None),
        "asgi": lambda: asyncio.run(serve()),
    }
    with recording():
        requests[kind]()
    profile = yrs.pop_tag("a")
    (tag,) = profile.tag_stats()
    assert sum(widths(profile).values()) == pytest.approx(tag.elapsed, abs=2e-8)


def test_a_tag_is_in_force_from_the_very_reading_that_begins_its_block(recording):
    """A thread that is held up between two readings would have that time under the wrong tag."""
    with recording(), yrs.tag("outer"), yrs.tag("inner"):
        quick()
    inner, outer = yrs.pop_tag("inner").tag_stats()[0], yrs.pop_tag("outer").tag_stats()[0]
    assert inner.wall_ttot == inner.elapsed
    assert inner.wall_ttot + outer.wall_ttot == pytest.approx(outer.elapsed, abs=1e-10)


def test_an_idle_loop_works_for_no_tag(recording):
    async def main():
        with yrs.tag("a"):
            await slow_task()

    with recording():
        on_uvloop(main)
    (it,) = yrs.snapshot().tag_stats()
    assert it.await_ttot > SLOW * 0.9 and it.wall_ttot < SLOW / 2


def test_a_worker_keeps_no_marks_from_its_start_or_from_a_stop(recording):
    with ThreadPoolExecutor(1) as pool:
        with recording():
            with yrs.tag("a"):
                pool.submit(quick).result()
            pool.submit(leaf).result()
            began, may_end = threading.Event(), threading.Event()
            with yrs.tag("a"):
                job = pool.submit(lambda: (began.set(), may_end.wait()))
            began.wait()
        may_end.set(), job.result(), began.clear(), may_end.clear()
        job = pool.submit(lambda: (began.set(), may_end.wait(), leaf()))
        began.wait()
        with recording():
            may_end.set(), job.result()
    assert (calls("leaf"), calls("leaf", yrs.get_func_stats(tag="a"))) == (2, 0)


def test_work_that_nobody_waited_for_stands_alone(recording, folder):
    async def main():
        task = asyncio.create_task(quick_task())
        await slow_task(), await task

    with recording():
        asyncio.run(main())
    stacks = widths(yrs.snapshot())
    assert width(stacks, "main", "quick") == 0 and width(stacks, "quick") >= QUICK * 0.9


@pytest.mark.timing
def test_a_timeout_that_is_handled_leaves_the_task_whole(recording, folder):
    async def tries():
        try:
            async with asyncio.timeout(QUICK):
                await asyncio.sleep(60)
        except TimeoutError:
            await slow_task()

    async def main():
        await asyncio.gather(tries())

    with recording():
        asyncio.run(main())
    stacks, (it,) = widths(yrs.snapshot()), yrs.get_func_stats(filter={"name": "main"})
    assert width(stacks, "main", "tries", "slow") > SLOW * 0.9
    assert width(stacks, "main") == pytest.approx(it.wall_ttot, rel=0.02)


def test_only_the_innermost_coroutine_has_the_awaiting_as_its_own(recording):
    with recording():
        asyncio.run(slow_task())
    (outer,), (inner,) = (named(yrs.snapshot().call_tree(), it) for it in ("slow_task", "sleep"))
    assert outer["await_tsub"] == 0 and inner["await_tsub"] == inner["await_ttot"] > SLOW * 0.9


def test_the_views(folder):
    with yrs.run():
        asyncio.run(gathers())
    yrs.snapshot().save("a.prof")
    text = cli("show", "a.prof", "--latency", "--mine").stdout
    assert "-> slow_task" in text and "[await]" in text and "quick_task" not in text
    widest = max(show("a.prof", "--latency")["latency"], key=lambda it: it["latency_tsub"])
    assert widest["name"] == "[await]"

    def callers(*arguments):
        return [it["name"] for it in show("a.prof", "--callers", *arguments)["callers"]]

    assert callers("slow_task") == ["Handle._run"]
    assert callers("slow_task", "--logical") == ["gathers"]
    assert callers("BaseEventLoop.create_task", "--mine") == ["gathers"]
    assert any(it["spawned"] for it in show("a.prof", "--tree", "--logical")["paths"])
    cli("export", "a.prof", "-o", "a.svg", "--measure", "latency")
    assert "awaiting" in (folder / "a.svg").read_text()
    cli("export", "a.prof", "-o", "a.pb.gz", "--measure", "latency")
    top = execute(tool("go"), "tool", "pprof", "-top", "a.pb.gz").stdout
    assert "Type: latency" in top and top.split("cum%")[1].split()[5] == "[await]"
    assert "earlier release" in refusal("show", DATA / "version-1.prof", "--latency")


def test_each_stall_is_one_row_that_names_the_function_that_blocked(recording, folder):
    async def inner():
        await asyncio.sleep(0)
        spin(0.002), slow()

    async def outer():
        with yrs.tag("a"):
            await inner(), await inner()

    async def computes():
        time.sleep(SLOW / 2)

    async def main():
        await asyncio.gather(outer(), computes(), slow_task())

    with recording():
        asyncio.run(main())
    yrs.snapshot().save("a.prof")

    def stalls(*arguments):
        rows = show("a.prof", "--blocking", "100ms", *arguments)["stalls"]
        return [(it["coroutine"]["name"], it["function"]["name"], it["count"]) for it in rows]

    assert stalls() == [("inner", "slow", 2), ("computes", "computes", 1)]
    assert stalls("--tag", "a") == [("inner", "slow", 2)]
    assert len(cli("show", "a.prof", "--blocking", "100ms").stdout.splitlines()) == 3
