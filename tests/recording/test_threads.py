"""Threads, sessions and forks."""

import _thread
import ctypes
import os
import sys
import sysconfig
import threading
import time

import pytest
from helpers import (
    calls,
    counts,
    fine_cpu_clock,
    in_thread,
    leaf,
    posix_only,
    python,
    repeat,
    row,
    spin,
)

import yappi_rs as yrs


def thread_row(name):
    (found,) = (it for it in yrs.get_thread_stats() if it.thread_name == name)
    return found


def test_a_thousand_short_threads_give_a_thousand_rows(recording):
    with recording():
        for n in range(1000):
            in_thread(repeat, n % 7, name=f"w{n}")
    rows = [it for it in yrs.get_thread_stats() if it.thread_name != "MainThread"]
    assert len({it.id for it in rows}) == len(rows) == 1000
    found = {
        it.thread_name: calls("leaf", yrs.get_func_stats(filter={"ctx_id": it.id})) for it in rows
    }
    assert found == {f"w{n}": n % 7 for n in range(1000)}


def test_thread_rows_describe_their_threads(recording):
    class Worker(threading.Thread):
        def run(self):
            leaf()
            self.name = "renamed"

    with recording():
        worker = Worker(name="first")
        worker.start()
        worker.join()
    it = thread_row("renamed")
    assert (it.name, it.tid, it.native_id) == ("Worker", worker.ident, worker.native_id)
    assert (it.pid, it.session_id, it[1]) == (os.getpid(), yrs.get_session_id(), it.id)
    assert it.sched_count >= 1
    assert (row("leaf").ctx_id, row("leaf").ctx_name) == (it.id, "Worker")
    assert thread_row("MainThread").name == "_MainThread"


def test_threads_that_were_running_or_are_raw_are_recorded(recording):
    go, done = threading.Event(), _thread.allocate_lock()
    early = threading.Thread(target=lambda: go.wait() and repeat(3), name="early")
    early.start()
    done.acquire()
    with recording():
        go.set()
        early.join()
        _thread.start_new_thread(lambda: (repeat(40), done.release()), ())
        done.acquire()
    assert calls("leaf", yrs.get_func_stats(ctx_id=thread_row("early").id)) == 3
    assert (calls("leaf"), row("leaf").ctx_id) == (43, None)


@posix_only
def test_a_thread_made_by_c_is_recorded(recording):
    libc, handle = ctypes.CDLL(None), ctypes.c_void_p()
    body = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda _: repeat(5))
    with recording():
        assert libc.pthread_create(ctypes.byref(handle), None, body, None) == 0
        libc.pthread_join(handle, None)
    assert row("leaf").ncall == 5
    assert row("leaf").ctx_id != thread_row("MainThread").id


def test_destructors_at_the_end_of_a_thread_are_recorded_on_its_row(recording, hook):
    import contextvars

    class Late:
        def __del__(self):
            leaf()

    local, variable = threading.local(), contextvars.ContextVar("late")

    def work():
        local.value = Late()
        variable.set(Late())

    with recording():
        for _ in range(20):
            in_thread(work)
    assert len(yrs.get_thread_stats()) == 21
    # A profile function is gone by the time that a thread's context variables go.
    # From 3.14 they belong to the Thread object, and go with it, on this thread.
    goes_with_object = sys.version_info >= (3, 14)
    each = 2 if hook == "monitoring" and not goes_with_object else 1
    assert calls("leaf") == 20 * (each + goes_with_object)
    workers = (it.id for it in yrs.get_thread_stats() if it.thread_name != "MainThread")
    assert [calls("leaf", yrs.get_func_stats(ctx_id=it)) for it in workers] == [each] * 20


def test_profile_threads_false_keeps_to_the_starting_thread(recording):
    with recording(profile_threads=False):
        in_thread(repeat, 5)
        repeat(2)
    assert (calls("leaf"), len(yrs.get_thread_stats())) == (2, 1)


def test_any_thread_may_start_and_stop(hook):
    in_thread(lambda: yrs.start(hook=hook))
    repeat(2)
    in_thread(yrs.stop)
    repeat(2)
    assert (calls("leaf"), yrs.is_running()) == (2, False)


def test_windows_read_while_threads_run_add_up_exactly(recording):
    threads = [threading.Thread(target=repeat, args=[150_000]) for _ in range(3)]
    windows = []
    with recording():
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            windows.append(yrs.snapshot(reset=True))
            yrs.get_func_stats()
    whole = yrs.merge([*windows, yrs.snapshot()])
    assert counts(whole.func_stats()).items() >= {"leaf": 450_000, "repeat": 3}.items()
    assert (len(whole.sessions), len(whole.thread_stats())) == (1, 4)


@fine_cpu_clock
def test_cpu_time_is_within_two_percent_under_sleeps_and_contention(recording):
    truth = {}

    def mixed():
        began = time.thread_time()
        while time.thread_time() < began + 0.25:
            repeat(3000)
            spin(0.001)
            time.sleep(0.0005)
        truth[threading.current_thread().name] = time.thread_time() - began

    threads = [threading.Thread(target=mixed) for _ in range(3)]
    with recording():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for name, seconds in truth.items():
        it = thread_row(name)
        assert it.cpu_ttot == pytest.approx(seconds, rel=0.02)
        assert row("mixed", yrs.get_func_stats(ctx_id=it.id)).ttot == pytest.approx(
            seconds, rel=0.02
        )
    assert len(truth) == 3


def test_the_oldest_finished_threads_fold_into_one_row(recording):
    with recording(max_finished_threads=5):
        for _ in range(40):
            in_thread(repeat, 3)
        for _ in range(400):
            in_thread(repeat, 3)
    folded = thread_row("[older finished threads]")
    in_folded = calls("leaf", yrs.get_func_stats(ctx_id=folded.id))
    assert calls("leaf") == 1320
    assert in_folded == 1320 - 3 * (len(yrs.get_thread_stats()) - 2) >= 1290


def test_sessions(hook):
    assert yrs.get_session_id() is None
    yrs.start(hook=hook)
    first = yrs.get_session_id()
    leaf()
    yrs.clear_stats()
    repeat(2)
    yrs.stop()
    (session,) = yrs.snapshot().sessions
    assert first != yrs.get_session_id() == session.id and len(first) == 32
    assert (session.pid, session.argv, calls("leaf")) == (os.getpid(), (sys.argv[0],), 2)
    yrs.clear_stats()
    assert (yrs.get_session_id(), yrs.get_mem_usage(), len(yrs.get_func_stats())) == (None, 0, 0)


@posix_only
def test_a_forked_child_starts_an_empty_session(hook):
    source = """
        import os, sys, threading, warnings, yappi_rs as yrs
        warnings.simplefilter("ignore", DeprecationWarning)
        def leaf(): pass
        def busy():
            while True: leaf(); yrs.get_mem_usage()
        def mine(): pass
        yrs.start(hook=sys.argv[1])
        threading.Thread(target=busy, daemon=True).start()
        mine()
        parent = yrs.get_session_id()
        for _ in range(10):
            if os.fork() == 0:
                mine(); mine()
                found = {row.name: row.ncall for row in yrs.get_func_stats()}
                fresh = yrs.get_session_id() != parent and len(yrs.get_thread_stats()) == 1
                os._exit(0 if fresh and found["mine"] == 2 and "leaf" not in found else 1)
            print(os.wait()[1], end="")
    """
    assert python(source, hook).stdout == "0" * 10


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_the_gil_stays_off():
    assert python("import sys, yappi_rs; print(sys._is_gil_enabled())").stdout == "False\n"


def test_subinterpreters_are_refused():
    source = """
        import sys, yappi_rs
        script = f"import sys; sys.path[:] = {sys.path!r}\\n" + (
            "try: import yappi_rs\\nexcept ImportError as error: print(error, flush=True)")
        yappi_rs.start()
        if sys.version_info >= (3, 13):
            import _interpreters as sub
            made = [sub.create("legacy"), sub.create("isolated")]
        else:
            import _xxsubinterpreters as sub
            made = [sub.create(isolated=False), sub.create(isolated=True)]
        for interpreter in made:
            sub.run_string(interpreter, script)
            sub.destroy(interpreter)
    """
    lines = python(source).stdout.splitlines()
    assert len(lines) == 2 and all("subinterpreter" in line for line in lines)
