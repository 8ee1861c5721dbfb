"""Greenlets and gevent."""

import json

import greenlet
import pytest
from helpers import EMULATOR, calls, counts, fine_cpu_clock, leaf, paths, python, repeat, row, spin

import yappi_rs as yrs


def take_turns():
    """Switches straight from one function's own code into another's, with no event between."""
    import time

    def light():
        for _ in range(3):
            end = time.thread_time() + 0.01
            while time.thread_time() < end:
                pass
            second.switch()
        leaf()

    def heavy():
        while True:
            end = time.thread_time() + 0.03
            while time.thread_time() < end:
                pass
            first.switch()

    first, second = greenlet.greenlet(light), greenlet.greenlet(heavy)
    first.switch()
    second.throw()


@pytest.mark.parametrize("backend", ["greenlet", "native_thread"])
@fine_cpu_clock
def test_cpu_time_and_stacks_are_right_across_switches(recording, backend):
    yrs.set_context_backend(backend)
    with recording():
        take_turns()
    error = 0.3 if EMULATOR else 0.1  # An emulator translates code as that first runs.
    assert row("light").cpu_ttot == pytest.approx(0.03, rel=error)
    assert row("heavy").cpu_ttot == pytest.approx(0.09, rel=error)
    assert row("light").wait_ttot >= 0.085
    expected = {"take_turns": 1, "light": 1, "light > leaf": 1, "heavy": 1}
    assert paths(yrs.snapshot().call_tree()) == expected
    assert greenlet.gettrace() is None


@fine_cpu_clock
def test_each_greenlet_is_a_context(recording):
    yrs.set_context_backend("greenlet")
    with recording():
        for n in range(200):
            greenlet.greenlet(repeat).switch(n % 3 + 1)
        greenlet.greenlet(spin).switch(0.02)
    stats = yrs.get_greenlet_stats()
    assert len({it.id for it in stats}) == len(stats) == 202
    found = sorted(calls("leaf", yrs.get_func_stats(ctx_id=it.id)) for it in stats)
    assert found == sorted([0, 0, *(n % 3 + 1 for n in range(200))])
    spinner = next(it for it in stats if it.id == row("spin").ctx_id)
    assert (spinner.name, spinner.ttot) == ("greenlet", pytest.approx(0.02, rel=0.1))
    with pytest.raises(yrs.YappiError, match="get_greenlet_stats"):
        yrs.get_thread_stats()
    with pytest.raises(yrs.YappiError, match="clear_stats"):
        yrs.set_context_backend("native_thread")


def test_profile_greenlets_false_keeps_to_the_starting_greenlet(recording):
    yrs.set_context_backend("greenlet")
    with recording(profile_greenlets=False):
        greenlet.greenlet(repeat).switch(5)
        repeat(2)
    assert (calls("leaf"), len(yrs.get_greenlet_stats())) == (2, 1)


def test_another_greenlet_tracer_keeps_working(recording):
    events = []
    tracer = lambda event, _: events.append(event)  # noqa: E731
    greenlet.settrace(tracer)
    yrs.set_context_backend("greenlet")
    with recording():
        greenlet.greenlet(leaf).switch()
    assert greenlet.settrace(None) is tracer
    assert events == ["switch", "switch"]


@fine_cpu_clock
def test_callbacks_can_stand_in_for_the_backend(recording):
    yrs.set_context_id_callback(lambda: id(greenlet.getcurrent()))
    yrs.set_context_name_callback(lambda: type(greenlet.getcurrent()).__name__)
    with recording():
        take_turns()
    times = {it.id: it.ttot for it in yrs.get_thread_stats() if it.name == "greenlet"}
    assert len(times) == 3
    assert times[row("heavy").ctx_id] == pytest.approx(0.09, rel=0.1)
    assert counts(yrs.get_func_stats(ctx_id=row("light").ctx_id)) == {"light": 1, "leaf": 1}


def test_monkey_patched_gevent_with_its_thread_pool(hook):
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, json, sys, threading, time, yappi_rs as yrs
        def leaf(): pass
        def work(n):
            for _ in range(n):
                leaf()
                time.sleep(0.01)
        yrs.set_context_backend("greenlet")
        yrs.start(hook=sys.argv[1])
        jobs = [gevent.spawn(work, 2), gevent.spawn(work, 3)]
        jobs.append(gevent.get_hub().threadpool.spawn(work, 4))
        thread = threading.Thread(target=work, args=[5], name="patched")
        thread.start()
        gevent.wait(jobs)
        thread.join()
        yrs.stop()
        found = {}
        for context in yrs.get_greenlet_stats():
            rows = {row.name: row for row in yrs.get_func_stats(ctx_id=context.id)}
            if "leaf" in rows:
                found[rows["leaf"].ncall] = context.thread_name, context.tid, rows["work"].wait_ttot
        print(json.dumps(found))
    """
    done = python(source, hook)
    found = json.loads(done.stdout)
    assert sorted(found) == ["2", "3", "4", "5"]
    # gevent clears the profile function round each job. Emulated, that lasts long enough to warn.
    assert "Profiler" not in done.stderr or (EMULATOR and hook == "setprofile")
    assert found["5"][0] == "patched" and found["2"][1] == found["3"][1] != found["4"][1]
    assert all(wait >= 0.008 * int(n) for n, (_, _, wait) in found.items())
