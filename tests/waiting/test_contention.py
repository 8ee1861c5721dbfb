"""Who waited, at which line, for whom, and where that holder was."""

import inspect
import queue
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import cli, has_gil, hold_the_gil, posix_only, python, times_waits, together

import yappi_rs as yrs

pytestmark = times_waits
LONG = 0.3


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


def largest(waiter, cause="lock", profile=None):
    rows = (profile or yrs.snapshot()).contention(cause)
    return next(it for it in rows if it.waiter.function == waiter)


def blame(waiter, cause="lock"):
    """The share of each holder's function."""
    rows = [it for it in yrs.snapshot().contention(cause) if it.waiter.function == waiter]
    shares, total = {}, sum(it.time for it in rows)
    for it in rows:
        name = it.holder and it.holder.function
        shares[name] = shares.get(name, 0) + it.time / total
    return shares


class Scene:
    """The holder has what the waiter wants, for `LONG` from when the waiter is ready."""

    def __init__(self, lock):
        self.lock, self.is_held, self.is_ready = lock, threading.Event(), threading.Event()

    def hold(self):
        with yrs.tag("writer"), self.lock:
            self.is_held.set(), self.is_ready.wait(), time.sleep(LONG)

    def want(self):
        while not self.is_held.is_set():
            time.sleep(0.001)
        self.is_ready.set()
        began = time.perf_counter()
        with yrs.tag(7), self.lock:
            self.waited = time.perf_counter() - began


@pytest.mark.parametrize("probes_only", [False, True])
@pytest.mark.parametrize("kind", [threading.Lock, threading.RLock, threading.Semaphore])
def test_a_row_has_both_threads_with_their_tags_paths_and_lines(recording, kind, probes_only):
    scene = Scene(kind())
    with recording(probes_only=probes_only):
        together(scene.hold, scene.want)
    cause, seconds, count, waiter, holder = largest("Scene.want")
    assert (cause, count) == ("lock", 1) and scene.waited / 2 < seconds <= scene.waited * 1.001
    for party, function, tag in (waiter, Scene.want, 7), (holder, Scene.hold, "writer"):
        assert (party.thread_name, party.tag) == (function.__name__, tag)
        assert (party.function, party.module) == (function.__qualname__, __file__)
        assert party.lineno == line_of(function, "self.lock")
        assert party.path[0] == "Thread._bootstrap" and party.function in party.path
    assert (waiter.path[-1] == "Scene.want") == (kind is not threading.Semaphore)
    profile = yrs.snapshot()
    assert profile.contention("lock", tag=7)[0] == largest("Scene.want")
    assert yrs.Profile.from_bytes(profile.to_bytes()).contention() == profile.contention()
    assert largest("Scene.want", profile=profile + profile).count == 2


def test_queues_conditions_and_futures_name_the_users_lines(recording):
    items, condition = queue.Queue(), threading.Condition()

    def give():
        time.sleep(LONG), items.put(1)
        time.sleep(LONG)
        with condition:
            condition.notify()

    def take():
        items.get()

    def await_notice():
        with condition:
            condition.wait()

    def ask():
        with ThreadPoolExecutor(1, "pool") as pool:
            pool.submit(time.sleep, LONG).result()

    with recording():
        together(take, await_notice, give, ask)
    taken, noticed, asked = map(largest, ("take", "await_notice", "ask"))
    assert (taken.holder.lineno, taken.waiter.lineno) == (
        line_of(give, "put"),
        line_of(take, "get"),
    )
    assert taken.waiter.path[-2:] == ["Queue.get", "Condition.wait"]
    assert (noticed.holder.function, noticed.holder.lineno) == ("give", line_of(give, "notify"))
    assert (asked.holder.thread_name, asked.holder.function) == ("pool_0", "Future.set_result")


def test_a_join_is_blamed_on_the_thread_that_ends_and_a_timeout_on_nobody(recording):
    def times_out():
        threading.Event().wait(LONG)

    with recording():
        together(times_out)
    assert largest("times_out").holder is None
    holder = largest("together").holder
    assert (holder.thread_name, holder.path, holder.lineno) == ("times_out", [], None)


def test_a_convoy_is_blamed_on_its_head(recording):
    scene = Scene(threading.Lock())

    def follow():
        scene.want()

    with recording():
        together(scene.hold, *[follow] * 8)
    assert blame("Scene.want")["Scene.hold"] > 0.9


@pytest.mark.skipif(not has_gil(), reason="there is no GIL")
@pytest.mark.parametrize(
    "options", [{}, {"probes_only": True}, {"profile_threads": False}], ids=str
)
def test_the_gil_is_blamed_on_a_hog_that_began_earlier_and_may_not_be_recorded(recording, options):
    is_done = False

    def hog():
        while not is_done:
            hold_the_gil(0.02)

    @yrs.probe
    def victim():
        for _ in range(10):
            time.sleep(0.001)

    (thread := threading.Thread(target=hog, name="hog")).start()
    with recording(**options):
        victim()
    is_done = True
    thread.join()
    found = largest("victim", "gil")
    assert (found.holder.thread_name, found.holder.path[-2]) == ("hog", "hog")
    assert found.waiter.lineno == line_of(victim.__wrapped__, "sleep")
    assert blame("victim", "gil")["hold_the_gil"] > 0.9


def test_lines_and_names_are_right_in_long_and_odd_code(recording):
    held = threading.Lock()
    held.acquire()
    for gap, name in (0, "é"), (3, "日本"), (70_000, "\N{SNAKE}\udcff"):
        space = {"held": held}
        text = "\n" * gap + "def f():\n for _ in 'ab':\n  (\n   held\n  )" + "\n" * gap
        exec(compile(text + "\n  held.acquire(True, 0.01)", "odd.py", "exec"), space)
        space["f"].__code__ = space["f"].__code__.replace(co_qualname=name)
        with recording():
            together(space["f"])
        found = largest(name)
        assert (found.waiter.lineno, found.count) == (2 * gap + 6, 2)


def test_rows_stay_bounded_and_keep_the_time():
    held = threading.Lock()
    held.acquire()
    with yrs.run():
        for number in range(3000):
            exec(compile("held.acquire(True, 0.00005)", f"{number}.py", "exec"))
    rows = yrs.snapshot().contention("lock")
    assert len(rows) < 1000
    assert sum(it.time for it in rows) == pytest.approx(yrs.get_thread_stats()[0].lock_ttot)


def test_the_report_names_the_users_functions_and_sets_idle_workers_apart(folder):
    items, scene = queue.Queue(), Scene(threading.Lock())

    def produce():
        time.sleep(LONG), items.put(1)

    def consume():
        items.get()

    with yrs.run(), ThreadPoolExecutor(1) as pool:
        pool.submit(int), together(produce, consume, scene.hold, scene.want)
    yrs.snapshot().save("a.prof")
    text = cli("show", "a.prof", "--waits").stdout
    rows = [line.split() for line in text.partition("Who held locks")[2].splitlines()]
    for holder, waiter in (
        ((produce, "put"), (consume, "get")),
        ((Scene.hold, "lock"), (Scene.want, "lock")),
    ):
        places = {f"test_contention.py:{line_of(*it)}" for it in (holder, waiter)}
        assert any(places < set(row) for row in rows)
    assert "Condition.wait" not in text and "as idle workers do" in text
    assert {rows[2][3], rows[3][3]} == {"produce", "Scene.hold"} and "(end of" in text


def test_daemon_threads_that_wait_while_python_finalizes_do_no_harm():
    source = """
        import queue, sys, threading, time, yappi_rs as yrs
        sys.setswitchinterval(1e-5)
        items, lock = queue.Queue(2), threading.Lock()
        def put():
            while True: items.put(1)
        def get():
            while True:
                with lock: items.get()
        def poll():
            while True: lock.acquire(True, 1e-5) and lock.release()
        yrs.start()
        for work in put, get, get, poll, poll: threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
    """
    assert {python(source).stderr for _ in range(10)} == {""}


@posix_only
def test_neither_a_snapshot_nor_a_signal_costs_a_wait_its_holder(recording):
    scene = Scene(threading.Lock())

    def disturb():
        scene.is_ready.wait()
        for _ in range(5):
            time.sleep(LONG / 8), yrs.snapshot()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    with recording(), ThreadPoolExecutor(2) as pool:
        pool.submit(scene.hold), pool.submit(disturb), scene.want()
    signal.signal(signal.SIGUSR1, before)
    assert blame("Scene.want")["Scene.hold"] > 0.9


def test_a_function_that_awaits_a_job_inside_a_lock_keeps_the_blame(recording):
    scene = Scene(threading.Lock())

    def refresh():
        with scene.lock, ThreadPoolExecutor(1) as pool:
            scene.is_held.set(), pool.submit(time.sleep, LONG).result()

    with recording():
        together(refresh, scene.want)
    assert blame("Scene.want")["refresh"] > 0.9
