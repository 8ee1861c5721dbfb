"""Tags, captures and the user's callbacks."""

import asyncio
import contextvars
import os
import signal
import sys
import threading
import traceback

import pytest
from helpers import calls, cli, counts, in_thread, leaf, paths, posix_only, python, repeat, row

import yappi_rs as yrs


def test_tags_nest_and_filter(recording):
    with recording():
        leaf()
        with yrs.tag("outer"):
            repeat(2)
            with yrs.tag(0):
                repeat(4)
            leaf()
    assert [calls("leaf", yrs.get_func_stats(tag=tag)) for tag in ("outer", 0, "0")] == [3, 4, 0]
    assert (row("leaf").ncall, row("leaf").tag) == (8, None)
    assert row("leaf", yrs.get_func_stats(filter={"tag": 0})).tag == 0
    assert set(yrs.snapshot().tags) == {"outer", 0}


@pytest.mark.parametrize("bad", [None, 1.5, 2**64, b"x"])
def test_a_tag_is_a_str_or_a_64_bit_int(bad):
    for function in yrs.tag, yrs.pop_tag:
        with pytest.raises(yrs.YappiError, match="str or a 64-bit int"):
            function(bad)


def test_tags_follow_tasks_and_to_thread(recording):
    shared = yrs.tag("shared")

    async def request(n):
        with yrs.tag(n):
            await asyncio.create_task(work(n))
            await asyncio.to_thread(repeat, 10)
        with shared:
            await work(n)
        leaf()

    async def work(n):
        for _ in range(n):
            leaf()
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(request, range(5)))

    with recording():
        asyncio.run(main())
    assert [calls("leaf", yrs.get_func_stats(tag=n)) for n in range(5)] == [10, 11, 12, 13, 14]
    assert calls("leaf", yrs.get_func_stats(tag="shared")) == 10
    assert "request" not in counts(yrs.get_func_stats(tag=3))


def test_a_function_that_recurses_into_a_tag_is_right_in_both_views(recording):
    def visit(tagged):
        if not tagged:
            with yrs.tag("inner"):
                visit(True)

    with recording():
        visit(False)
    whole, inner = row("visit"), row("visit", yrs.get_func_stats(tag="inner"))
    assert (whole.nactualcall, whole.wall_ttot) == (1, whole.tmax)
    assert (inner.nactualcall, inner.wall_ttot) == (1, inner.tmax)
    assert paths(yrs.snapshot().call_tree()) == {"visit": 1, "visit > visit": 1}
    assert paths(yrs.snapshot().call_tree(tag="inner")) == {"visit": 1}


def test_pop_tag_takes_from_live_and_finished_threads(recording):
    def tagged(tag, times):
        with yrs.tag(tag):
            repeat(times)

    with recording():
        tagged("a", 1), tagged("b", 2), in_thread(tagged, "a", 4)
        assert calls("leaf", yrs.pop_tag("a").func_stats()) == 5
        assert (len(yrs.pop_tag("a").func_stats()), calls("leaf")) == (0, 2)


@pytest.mark.parametrize("already_running", [False, True])
def test_a_hundred_captures_in_threads_hold_only_their_own_calls(hook, already_running):
    barrier, found = threading.Barrier(100), {}

    def request(n):
        with yrs.capture() as capture:
            barrier.wait()
            repeat(n)
            barrier.wait()
        found[n] = calls("leaf", capture.profile.func_stats()), len(capture.profile.thread_stats())

    if already_running:
        yrs.start(hook=hook)
    threads = [threading.Thread(target=request, args=[n]) for n in range(100)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {n: (n, 1) for n in range(100)}
    assert (yrs.is_running(), calls("leaf")) == (already_running, 4950 * already_running)
    assert already_running or yrs.get_session_id() is None


def test_a_hundred_captures_in_tasks_hold_only_their_own_calls():
    async def request(n):
        with yrs.capture() as capture:
            for _ in range(n):
                leaf()
                await asyncio.sleep(0)
        return counts(it for it in capture.profile.func_stats() if "asyncio" not in it.module)

    async def main():
        return await asyncio.gather(*map(request, range(1, 101)))

    assert asyncio.run(main()) == [{"leaf": n} for n in range(1, 101)]


def test_captures_nest_and_survive_resets_pops_and_clears(recording):
    with recording(), yrs.capture() as outer:
        leaf()
        yrs.snapshot(reset=True)
        with yrs.capture() as inner, yrs.tag("t"):
            repeat(2)
            yrs.pop_tag("t")
            repeat(4)
        yrs.clear_stats()
        repeat(8)
    found = [calls("leaf", it.profile.func_stats()) for it in (outer, inner)]
    assert (found, calls("leaf")) == ([15, 6], 8)


def test_a_capture_leaves_a_stopped_session_as_it_was(recording):
    with recording():
        leaf()
    with yrs.capture() as capture:
        repeat(3)
        with pytest.raises(yrs.YappiError, match="after its block"):
            _ = capture.profile
    assert counts(yrs.get_func_stats()) == {"leaf": 1}
    assert calls("leaf", capture.profile.func_stats()) == 3


def test_a_capture_takes_in_a_thread_that_ended_and_one_that_did_not(recording):
    done, go = threading.Event(), threading.Event()
    with recording(), yrs.capture() as capture:
        context = contextvars.copy_context()
        in_thread(context.copy().run, repeat, 1, name="ended")
        work = lambda: (context.run(repeat, 2), done.set(), go.wait(), context.run(repeat, 4))  # noqa: E731
        thread = threading.Thread(target=work, name="alive")
        thread.start(), done.wait()
    go.set(), thread.join()
    assert calls("leaf", capture.profile.func_stats()) == 3
    assert {it.thread_name for it in capture.profile.thread_stats()} == {
        "MainThread",
        "ended",
        "alive",
    }


@pytest.mark.parametrize("number", [-1, 0, -(2**63) + 1, 2**64 - 1])
def test_callbacks_cover_all_64_bits(recording, number):
    names = iter([None, None, "late"])
    yrs.set_tag_callback(lambda: number)
    yrs.set_context_id_callback(lambda: number)
    yrs.set_context_name_callback(lambda: next(names))
    with recording():
        repeat(5)
    profile = yrs.Profile.from_bytes(yrs.snapshot().to_bytes())
    it = row("leaf", profile.func_stats(tag=number, ctx_id=number))
    assert (it.ncall, it.tag, it.ctx_id, it.ctx_name) == (5, number, number, "late")


@pytest.mark.parametrize("kind", ["tag", "context_id", "context_name"])
@pytest.mark.parametrize("callback", [lambda: 1 / 0, lambda: 1.5, lambda: exit(3)])
def test_a_failing_callback_is_reported_once_and_dropped(recording, kind, callback):
    getattr(yrs, f"set_{kind}_callback")(callback)
    with pytest.warns(yrs.ProfilerWarning, match="callback-failed") as caught, recording():
        repeat(5)
    assert (len(caught), calls("leaf")) == (1, 5)


def test_a_callback_may_use_the_api(recording):
    def meddle():
        depths.append(
            sum(it.f_code is meddle.__code__ for it, _ in traceback.walk_stack(sys._getframe()))
        )
        yrs.get_func_stats(), yrs.get_mem_usage()
        with yrs.probe("inside"):
            return 1

    depths = []
    yrs.set_tag_callback(meddle)
    with recording():
        repeat(5)
    assert set(depths) == {1}
    assert counts(yrs.get_func_stats(tag=1)) == {"repeat": 1, "leaf": 5}


@posix_only
def test_an_exception_from_a_signal_handler_is_not_lost_in_a_callback(recording):
    pending = []

    def on_signal(*_):
        raise TimeoutError("the program's own")

    def callback():
        if pending:
            os.kill(os.getpid(), pending.pop())
            repeat(100)
        return 1

    previous = signal.signal(signal.SIGUSR1, on_signal)
    yrs.set_tag_callback(callback)
    try:
        with recording(), pytest.raises(TimeoutError, match="own"):
            pending.append(signal.SIGUSR1)
            repeat(1000)
    finally:
        signal.signal(signal.SIGUSR1, previous)


def _rows_under(tag):
    with yrs.tag(tag):
        yield


def _tag_of_next_leaf():
    yrs.clear_stats()
    leaf()
    return row("leaf").tag


def test_a_generator_that_leaves_its_tag_late_brings_no_ended_tag_back(recording):
    with recording():
        with yrs.tag("request"):
            next(unfinished := _rows_under("db"))
        del unfinished
        assert _tag_of_next_leaf() is None

        next(unfinished := _rows_under("db"))
        with yrs.tag("request"):
            del unfinished
            assert _tag_of_next_leaf() == "request"
        assert _tag_of_next_leaf() is None


def test_nested_tags_take_space_in_proportion_and_keep_their_edges(recording):
    def walk(depth):
        with yrs.tag(depth):
            if depth:
                walk(depth - 1)

    sizes = []
    for depth in 200, 800:
        yrs.clear_stats()
        with recording():
            walk(depth)
        sizes.append(len(yrs.snapshot().to_bytes()))
    assert sizes[1] < 5 * sizes[0]
    it = row("walk")
    assert (it.ncall, it.nactualcall, [child.ncall for child in it.children]) == (801, 1, [800])


@posix_only
def test_a_pools_worker_leaves_the_tag_of_its_fork_and_a_plain_child_keeps_it():
    source = """
        import concurrent.futures, multiprocessing, os, yappi_rs as yrs
        def leaf(): pass
        def job(): yrs.start(); leaf(); return yrs.snapshot().tags
        context = multiprocessing.get_context("fork")
        with yrs.tag("first"):
            if os.fork() == 0: print(job(), flush=True); os._exit(0)
            os.wait()
            with context.Pool(1) as pool: print(pool.apply(job))
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                print(pool.submit(job).result())
    """
    assert python(source).stdout.split() == ["['first']", "[]", "[]"]


def test_a_number_and_its_text_print_apart(folder):
    with yrs.run():
        for tag, times in (5, 1), ("5", 2):
            with yrs.tag(tag):
                repeat(times)
    yrs.snapshot().save("a.prof")
    assert {"5", '"5"'} < set(cli("show", "a.prof", "--by", "tag").stdout.split())
    assert "3 calls" in cli("show", "a.prof", "--tag", '"5"').stdout


def test_a_generator_that_is_closed_in_another_context_takes_its_tag_with_it(recording):
    def items():
        with yrs.tag("inner"):
            yield

    async def rows():
        with yrs.tag("inner"):
            yield

    async def consume():
        async for _ in rows():
            break
        await asyncio.sleep(0.01)  # The loop closes it, in a task of its own.
        repeat(2)

    with recording(), yrs.tag("outer"):
        asyncio.run(consume())
        next(generator := items())
        in_thread(generator.close)
        repeat(3)
    assert calls("leaf", yrs.get_func_stats(tag="outer")) == 5


@pytest.mark.parametrize("pool", ["futures.ThreadPoolExecutor", "pool.ThreadPool", "dummy.Pool"])
def test_a_pool_does_not_keep_the_tag_that_it_was_made_under(pool):
    source = f"""
        from concurrent import futures
        from multiprocessing import dummy, pool
        import yappi_rs as yrs
        def job(_): pass
        yrs.start()
        with yrs.tag("first"):
            list((workers := {pool}(1)).map(abs, [0]))
        with workers:
            list(workers.map(job, range(20)))
        print([(it.tag, it.ncall) for it in yrs.get_func_stats(filter={{"name": "job"}})])
    """
    inheriting = os.environ | {"PYTHON_THREAD_INHERIT_CONTEXT": "1"}
    assert python(source, env=inheriting).stdout == "[(None, 20)]\n"
