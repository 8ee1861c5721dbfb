"""A wait is explained by what ended it."""

import asyncio
import contextlib
import contextvars
import copy
import functools
import os
import queue
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing.pool import ThreadPool

import pytest
from helpers import (
    cli,
    execute,
    first_finding_beside_imports,
    has_gil,
    largest,
    leaf,
    profile_of,
    python,
    times_waits,
    wait_until,
    write,
)

import yappi_rs as yrs

pytestmark = times_waits


@pytest.mark.parametrize("make", [asyncio.Lock, asyncio.Semaphore])
def test_an_async_lock_has_a_holder(run, make):
    async def hold(lock):
        async with lock:
            await asyncio.sleep(0.3)

    async def request(lock):
        with yrs.tag("request"):
            async with lock:
                pass

    async def main():
        lock = make()
        await asyncio.gather(hold(lock), request(lock))

    assert largest(run(main)) == ("lock", "request", "hold")


def test_an_event_leads_through_a_reader_task_to_the_network(run):
    async def serve(_, writer):
        await asyncio.sleep(0.3)
        writer.write(b"!")
        writer.close()

    async def read_replies(reader, arrived):
        await reader.read(1)
        arrived.set()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            task = asyncio.create_task(read_replies(reader, arrived := asyncio.Event()))
            with yrs.tag("request"):
                await arrived.wait()
            await task
            writer.close()

    assert largest(run(main)) == ("io", "read_replies", None)


def test_tasks_that_wake_each_other_promptly_wait_for_the_loop(run):
    async def answer(questions, answers):
        while True:
            answers.put_nowait(await questions.get())

    async def main():
        task = asyncio.create_task(answer(questions := asyncio.Queue(), answers := asyncio.Queue()))
        with yrs.tag("request"):
            for _ in range(2000):
                questions.put_nowait(None), await answers.get()
        task.cancel()

    rows = run(main).breakdown("request")
    assert sum(it.share for it in rows if it.kind in ("unknown", "io", "lock")) < 0.05, rows


def test_a_thread_is_followed_into_another_threads_loop(run):
    async def fetch():
        await asyncio.sleep(0.3)

    def request(loop):
        with yrs.tag("request"):
            asyncio.run_coroutine_threadsafe(fetch(), loop).result()

    async def main():
        await asyncio.to_thread(request, asyncio.get_running_loop())

    assert largest(run(main)) == ("sleep", "fetch", None)


def largest_beside(run, stall):
    async def request():
        with yrs.tag("request"):
            await asyncio.sleep(0.01)

    async def main():
        await asyncio.gather(request(), stall())

    return largest(run(main))


def test_a_stall_deep_in_a_library_is_its_callers(run):
    async def stall():
        copy.deepcopy([[[[number] for number in range(100_000)]]])

    assert largest_beside(run, stall) == ("loop", "request", "stall")


def test_a_stall_is_in_the_way_of_a_timer(run):
    async def stall():
        time.sleep(0.3)

    assert largest_beside(run, stall) == ("loop", "request", "stall")


class Finisher:
    def __init__(self, future):
        self.future = future

    def __call__(self, result):
        self.future.set_result(result)


CALLBACKS = {
    "builtin": lambda future: future.set_result,
    "function": lambda future: lambda result: future.set_result(result),
    "partial of a builtin": lambda future: functools.partial(future.set_result),
    "partial of a function": lambda future: functools.partial(lambda a, b: a.set_result(b), future),
    "object": Finisher,
}


@pytest.mark.parametrize("has_context", [False, True])
@pytest.mark.parametrize("form", CALLBACKS)
def test_a_callback_acts_for_the_task_that_scheduled_it(run, form, has_context):
    async def work(future):
        await asyncio.sleep(0.15)
        loops.append(loop := asyncio.get_running_loop())
        for _ in range(100):  # The interpreter specializes what it has run often.
            loop.call_soon(int)
        options = {"context": contextvars.Context()} if has_context else {}
        loop.call_soon(CALLBACKS[form](future), None, **options)

    async def main():
        task = asyncio.create_task(work(future := asyncio.Future()))
        with yrs.tag("request"):
            await future
        await task

    loops = []
    found = largest(run(main))
    is_unseen = has_context and isinstance(loops[0], asyncio.BaseEventLoop)
    assert found == (("unknown", "main", None) if is_unseen else ("sleep", "work", None))


@pytest.mark.skipif(sys.platform == "win32", reason="its loop has no add_reader")
@pytest.mark.parametrize("form", CALLBACKS)
def test_a_callback_for_a_descriptor_is_the_network(run, form):
    async def main():
        loop, future, (near, far) = (
            asyncio.get_running_loop(),
            asyncio.Future(),
            socket.socketpair(),
        )
        with near, far:
            loop.add_reader(near, CALLBACKS[form](future), None)
            threading.Timer(0.15, far.send, [b"!"]).start()
            with yrs.tag("request"):
                await future
            loop.remove_reader(near)

    assert largest(run(main)) == ("io", "main", None)


def test_a_timer_is_the_cause_of_all_that_its_callback_wakes(run):
    def ring(first, second):
        asyncio.get_running_loop().call_soon(leaf)
        first.set_result(None), second.set_result(None)

    async def main():
        asyncio.get_running_loop().call_later(0.3, ring, asyncio.Future(), last := asyncio.Future())
        with yrs.tag("request"):
            await last

    assert largest(run(main)) == ("sleep", "main", None)


def test_having_a_semaphore_for_an_argument_is_not_releasing_it(run):
    async def fetch(limit, results):
        async with limit:
            await asyncio.sleep(0.3)
        results.put_nowait(None)

    async def main():
        task = asyncio.create_task(fetch(asyncio.Semaphore(), results := asyncio.Queue()))
        with yrs.tag("request"):
            await results.get()
        await task

    assert largest(run(main)) == ("sleep", "fetch", None)


def test_scheduling_a_callback_calls_no_audit_hook():
    python(
        """
        import asyncio, sys, yappi_rs as yrs

        async def main():
            def callback(): pass
            sys.addaudithook(lambda *event: events.append(event))
            asyncio.get_running_loop().call_soon(callback)
            assert not [it for it in events if callback in it[1]], events

        events = []
        with yrs.run():
            asyncio.run(main())
        """
    )


def test_hundreds_of_tasks_that_end_in_one_turn_are_each_followed(run):
    async def work():
        await asyncio.sleep(0.3)

    async def request():
        with yrs.tag("request"):
            await asyncio.shield(work())

    async def main():
        await asyncio.gather(*(request() for _ in range(500)))

    # On Windows, a loop that loses its processor as it polls has been in I/O.
    in_io = sum(it.share for it in run(main).breakdown("request") if it.kind == "io")
    assert in_io <= (0.05 if os.name == "nt" else 0)


def test_a_trio_lock_has_a_holder():
    trio = pytest.importorskip("trio")

    async def hold(lock, task_status):
        async with lock:
            task_status.started()
            await trio.sleep(0.3)

    async def request():
        async with trio.open_nursery() as nursery:
            await nursery.start(hold, lock := trio.Lock())
            with yrs.tag("request"):
                async with lock:
                    pass

    assert largest(profile_of(trio.run, request)) == ("lock", "request", "hold")


@pytest.mark.parametrize("make", [queue.Queue, queue.SimpleQueue])
def test_a_hand_over_through_a_queue_is_no_held_lock(make):
    def produce(items):
        time.sleep(0.3)
        items.put(None)

    def main():
        (thread := threading.Thread(target=produce, args=[items := make()])).start()
        with yrs.tag("request"):
            items.get()
        thread.join()

    assert largest(profile_of(main)) == ("sleep", "produce", None)


@pytest.mark.skipif(not has_gil(), reason="gevent would turn the GIL on")
def test_a_waiter_is_not_woken_by_what_wakes_those_who_came_before_recording():
    def produce():
        items.put(1), items.put(2)
        time.sleep(0.3)
        items.put(3)

    def request():
        (producer := threading.Timer(0.05, produce)).start()
        with yrs.tag("request"):
            items.get()
        producer.join()

    items = queue.Queue()
    for _ in range(2):
        threading.Thread(target=items.get).start()
    wait_until(lambda: len(items.not_empty._waiters) == 2)
    row = profile_of(request).breakdown("request")[0]
    assert (row.kind, row.function) == ("sleep", "produce")


def test_each_holder_of_a_gevent_lock_is_seen():
    gevent, locks = pytest.importorskip("gevent"), pytest.importorskip("gevent.lock")

    def hold(lock):
        with lock:
            gevent.sleep(0.1)

    def request(lock):
        with yrs.tag("request"), lock:
            pass

    def main():
        lock = locks.Semaphore()
        gevent.joinall([gevent.spawn(it, lock) for it in (hold, hold, hold, request)])

    row = profile_of(main).breakdown("request")[0]
    assert row.kind == "lock" and row.seconds > 0.25 and row.holder.function.endswith("hold")


def slow():
    time.sleep(0.4)


def poll_thread(timeouts):
    (thread := threading.Thread(target=slow)).start()
    while thread.is_alive():
        thread.join(next(timeouts))


def poll_job(timeouts):
    with ThreadPoolExecutor() as pool:
        job = pool.submit(slow)
        while not wait([job], timeout=next(timeouts)).done:
            pass


def poll_queue(timeouts):
    items = queue.Queue()
    threading.Thread(target=lambda: items.put(slow())).start()
    while True:
        with contextlib.suppress(queue.Empty):
            return items.get(timeout=next(timeouts))


def poll_event(timeouts):
    done = threading.Event()
    threading.Thread(target=lambda: (slow(), done.set())).start()
    while not done.wait(next(timeouts)):
        pass


def poll_task(timeouts):
    async def main():
        task = asyncio.create_task(asyncio.to_thread(slow))
        while not task.done():
            await asyncio.wait([task], timeout=next(timeouts))

    asyncio.run(main())


@pytest.mark.parametrize("poll", [poll_thread, poll_job, poll_queue, poll_event, poll_task])
def test_waits_that_time_out_are_for_the_work_that_ends_the_last_one(poll):
    # The last wait has no timeout, since one that times out just as the work ends has no waker.
    timeouts = iter([0.125, 0.125, None])
    assert largest(profile_of(lambda: poll(timeouts)), None) == ("sleep", "slow", None)


def test_a_wait_for_multiprocessings_thread_pool_is_for_its_jobs():
    def main():
        with ThreadPool(2) as pool:
            pool.starmap(slow, [()] * 4, 1)

    profile = profile_of(main)
    first = profile.findings()[0]
    assert largest(profile, None) == ("sleep", "slow", None)
    assert (first.kind, first.function) == ("sleep", "slow") and 0.7 < first.seconds < 1.1


def test_a_producer_that_a_full_stream_holds_back_waits_for_the_consumer(folder):
    source = """
    import anyio
    async def store(): await anyio.sleep(0.03)
    async def consume(items):
        async for _ in items: await store()
    async def main():
        sender, items = anyio.create_memory_object_stream(1)
        async with anyio.create_task_group() as group, sender:
            group.start_soon(consume, items)
            for item in range(20): await sender.send(item)
    anyio.run(main)
    """
    cli("run", "-o", "a.prof", write("app.py", source))
    profile = yrs.load("a.prof")
    first = first_finding_beside_imports(profile)
    assert first.function == "store" and first.seconds > 0.55
    assert sum(it.share for it in profile.breakdown() if it.kind == "unknown") < 0.02


def test_a_join_that_times_out_is_not_for_another_child():
    def request():
        threading.Thread(target=time.sleep, args=[0.05]).start()
        (stuck := threading.Thread(target=done.wait)).start()
        stuck.join(0.4)

    done = threading.Event()
    rows = profile_of(request).breakdown()
    done.set()
    assert rows[0].kind == "unknown" and rows[0].seconds > 0.35, rows


def test_a_join_is_for_its_own_thread_whoever_started_that():
    def request(thread):
        threading.Thread(target=time.sleep, args=[0.05]).start()
        with yrs.tag("request"):
            thread.join()

    def main():
        (thread := threading.Thread(target=slow)).start()
        (joiner := threading.Thread(target=request, args=[thread])).start()
        joiner.join()

    assert largest(profile_of(main)) == ("sleep", "slow", None)


@pytest.mark.parametrize("call", ["pool.map(job, 'abcdef')", "list(pool.imap(job, 'abcdef'))"])
def test_a_gevent_pool_is_followed_to_its_jobs(folder, call):
    source = f"""
    import gevent.pool, yappi_rs as yrs
    def job(_): gevent.sleep(0.2)
    pool = gevent.pool.Pool(3)
    gevent.sleep(0)  # The hub has imports to make.
    def main(): {call}
    with yrs.run(): main()
    yrs.snapshot().save("a.prof")
    """
    execute(sys.executable, write("app.py", source))
    assert largest(yrs.load("a.prof"), None) == ("sleep", "job", None)


def test_a_greenlet_that_a_socket_wakes_was_not_waiting_for_its_child(folder):
    source = """
    import gevent.socket, socket, threading
    near, far = socket.socketpair()
    def child(): gevent.sleep(0.35)
    gevent.spawn(child), threading.Timer(0.4, far.send, [b"!"]).start()
    gevent.socket.wait_read(near.fileno())
    """
    cli("run", "-o", "a.prof", write("app.py", source))
    assert "child" not in [it.function for it in yrs.load("a.prof").breakdown()]


def test_a_trio_limiter_has_a_holder():
    trio = pytest.importorskip("trio")

    async def request(limiter):
        await trio.sleep(0.02)
        with yrs.tag("request"):
            await trio.to_thread.run_sync(leaf, limiter=limiter)

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request, limiter := trio.CapacityLimiter(1))
            await trio.to_thread.run_sync(slow, limiter=limiter)

    assert largest(profile_of(trio.run, main)) == ("queued", "request", "slow")


def test_a_wait_that_did_not_block_explains_no_later_one():
    def hold(lock, taken):
        with lock:
            taken.set(), time.sleep(0.3)

    def request():
        lock, taken = threading.Lock(), threading.Event()
        (thread := threading.Thread(target=hold, args=[lock, taken])).start(), taken.wait()
        with yrs.tag("request"):
            threading.Event().wait(0)
            with lock:
                pass
        thread.join()

    assert largest(profile_of(request)) == ("lock", "request", "hold")


def test_a_job_is_queued_behind_the_one_that_has_the_worker():
    def occupy():
        time.sleep(0.3)

    def request():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(occupy)
            with yrs.tag("request"):
                pool.submit(leaf).result()

    kind, _, holder = largest(profile_of(request))
    assert (kind, holder) == ("queued", "occupy")


def test_wrapped_methods_are_as_they_were():
    python(
        """
        import asyncio, os, queue, yappi_rs as yrs

        def look(items, future):
            errors = []
            for call in items.get_nowait, items.put, future.set_result, lambda: items.get(0, 0, 0):
                try:
                    call()
                except Exception as error:
                    errors.append(repr(error))
            methods = items.get, items.put, future.set_result, queue.SimpleQueue.get
            texts = [(repr(it), it.__doc__, it.__text_signature__) for it in methods]
            return errors, methods, texts, [hash(it) for it in (*methods, os._exit)]

        objects = queue.SimpleQueue(), asyncio.new_event_loop().create_future()
        before = look(*objects)
        with yrs.run():
            assert look(*objects) == before and len(before[0]) == 4
        assert look(*objects) == before
        """
    )


@pytest.mark.parametrize("loop", ["libev-cext,libuv", "libuv"])
def test_hundreds_of_greenlets_that_end_in_one_turn_are_each_followed(folder, monkeypatch, loop):
    monkeypatch.setenv("GEVENT_LOOP", loop)
    source = """
    import gevent, yappi_rs as yrs
    def work(): gevent.sleep(0.5)
    def request():
        with yrs.tag("request"): gevent.spawn(work).get()
    gevent.joinall([gevent.spawn(request) for _ in range(200)])
    """
    cli("run", "-o", "a.prof", write("app.py", source))
    rows = yrs.load("a.prof").breakdown("request")
    assert sum(it.share for it in rows if it.kind == "unknown") < 0.05, rows[:3]
