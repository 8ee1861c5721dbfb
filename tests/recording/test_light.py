"""Light mode: what is switched off, and what never is."""

import asyncio
import concurrent.futures
import gc
import sys
import threading
import time
import weakref

import greenlet
import pytest
from helpers import (
    calls,
    cli,
    in_thread,
    leaf,
    nodes,
    paths,
    posix_only,
    profile_of,
    python,
    repeat,
    row,
    spin,
    width,
    widths,
    write,
)
from light_mode import MANY, light, numbers, partial, tiny, work

import yappi_rs as yrs
from yappi_rs.testing import call_budget


def test_a_frequent_tiny_function_is_switched_off_and_the_rest_stay_exact():
    stats = light(work).func_stats()
    rows = {it.name: (it.ncall, it.is_partial) for it in stats}
    assert rows == {
        "work": (1, False),
        "repeat": (2, False),
        "leaf": (900, False),
        "tiny": (1000, True),
    }
    assert sum(it.wall_tsub for it in stats) == pytest.approx(row("work", stats).wall_ttot)
    assert row("tiny", stats).p99 is None


def test_nothing_is_partial_without_it():
    profile = profile_of(work)
    assert (partial(profile), profile.gaps, calls("tiny", profile.func_stats())) == (
        set(),
        [],
        MANY,
    )


def test_so_are_generators_and_functions_that_raise_which_behave_as_before():
    def fails():
        raise KeyError

    def catcher():
        while True:
            try:
                yield
            except KeyError:
                yield "caught"

    def program():
        assert sum(numbers(MANY)) == sum(range(MANY))
        generator = catcher()
        for _ in range(MANY):
            with pytest.raises(KeyError):
                fails()
            next(generator)
            assert generator.throw(KeyError) == "caught"
        leaf()

    profile = light(program)
    assert partial(profile) >= {"numbers", "fails", "catcher"}
    assert paths(profile.call_tree())["program > leaf"] == 1


def test_its_later_callees_are_its_callers():
    def wrapper(function):
        return function and function()

    def program():
        wrapper(leaf)
        for _ in range(MANY):
            wrapper(None)
        wrapper(leaf)

    profile = light(program)
    tree = paths(profile.call_tree())
    assert (tree["program > wrapper > leaf"], tree["program > leaf"]) == (1, 1)
    stats = profile.func_stats()
    assert (calls("leaf", stats), row("leaf", stats).is_partial) == (2, False)
    assert row("leaf", row("wrapper", stats).children).is_partial
    below = sorted(it["is_partial"] for it in nodes(profile.call_tree()) if it["name"] == "leaf")
    assert below == [False, True]


def block():
    with yrs.tag("inner"):
        pass


def region():
    with yrs.probe("region"):
        pass


ONCE = {
    "sleeps": lambda: time.sleep(1e-4),
    "computes": lambda: spin(0.002),
    "starts a thread": lambda: in_thread(leaf),
    "switches greenlet": lambda: greenlet.greenlet(leaf).switch(),
    "enters a block": block,
    "enters a region": region,
}


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize("action", ONCE)
def test_what_has_ever_done_more_is_kept(action, waits):
    def mostly_tiny(number):
        if number == 500:
            ONCE[action]()

    stats = light(lambda: [mostly_tiny(n) for n in range(MANY)], waits=waits).func_stats()
    assert (calls("mostly_tiny", stats), row("mostly_tiny", stats).is_partial) == (MANY, False)


def test_so_is_one_that_is_never_long_but_not_tiny():
    def middling():
        spin(2e-5)

    assert calls("middling", light(repeat, 1500, middling).func_stats()) == 1500


def test_a_call_that_is_open_elsewhere_is_not_cut_short():
    entered, leave = threading.Event(), threading.Event()

    def gate(waits):
        if waits:
            entered.set(), leave.wait()

    def visitor():
        gate(True), leaf()

    def program():
        (thread := threading.Thread(target=visitor)).start()
        entered.wait()
        for _ in range(MANY):
            gate(False)
        leave.set(), thread.join()

    stats = light(program).func_stats()
    assert (calls("gate", stats), row("gate", stats).is_partial) == (MANY + 1, False)
    assert {it.name for it in row("visitor", stats).children} == {"gate", "leaf"}


def test_nor_is_an_outer_call_of_a_recursion():
    def down(n):
        return n and down(n - 1)

    profile = light(lambda: [(down(2), leaf()) for _ in range(900)])
    assert partial(profile) == {"down"}
    assert [it for it in paths(profile.call_tree()) if "leaf" in it] == ["<lambda> > leaf"]


def test_threads_that_race_leave_exact_rows_for_the_rest():
    space = {}
    exec("\n".join(f"def f{n}(): pass" for n in range(200)), space)
    functions = [space[f"f{n}"] for n in range(200)]

    def kept():
        time.sleep(1e-5)

    def worker():
        for function in functions:
            repeat(500, function)
            kept()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with yrs.run(light=True), concurrent.futures.ThreadPoolExecutor(4) as pool:
            for _ in range(4):
                pool.submit(worker)
    finally:
        sys.setswitchinterval(interval)
    stats = yrs.get_func_stats()
    assert row("kept", row("worker", stats).children).ncall == calls("kept") == 800
    for it in stats:
        if it.name in space:
            assert not it.children and (it.ncall <= 2000 if it.is_partial else it.ncall == 2000)
    assert partial()


def test_tasks_jobs_and_latencies_stay_whole(folder):
    async def child(delay):
        if delay:
            await asyncio.sleep(delay)

    def job():
        pass

    def start(pool):
        return pool.submit(job)

    async def request():
        with yrs.tag("request"):
            for _ in range(MANY):
                await child(0)
            await asyncio.gather(child(0.05), child(0.01))

    with yrs.run(light=True):
        asyncio.run(request())
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            [start(pool) for _ in range(1500)]
    profile = yrs.snapshot()
    assert [calls(it) for it in ("child", "job", "start")] == [MANY + 2, 1500, 1500]
    (tag,), stacks = profile.tag_stats(), widths(profile)
    assert tag.count == 1 and tag.elapsed >= width(stacks, "request", "child", "sleep") >= 0.05


def test_so_do_those_of_a_pool_that_has_seldom_been_waited_for(folder):
    def job(delay=0):
        delay and time.sleep(delay)

    def request():
        with yrs.tag("request"):
            pool.submit(job, 0.2).result()

    with yrs.run(light=True), concurrent.futures.ThreadPoolExecutor(1) as pool:
        (done := pool.submit(job)).result()
        repeat(MANY, done.result), repeat(MANY, job), request()
    # The job may begin before the wait for it does.
    assert width(widths(yrs.snapshot()), "request", "job") > 0.1


def test_a_generator_that_holds_a_region_across_a_yield_is_kept():
    def holder():
        with yrs.probe("region"):
            yield

    stats = light(lambda: [list(holder()) for _ in range(MANY)]).func_stats()
    assert calls("holder", stats) == calls("region", stats) == MANY


def test_a_generator_that_began_while_off_is_no_new_call():
    with yrs.run(light=True):
        sum(numbers(MANY))
        begun = [numbers(3) for _ in range(5)]
        [next(it) for it in begun]
        with call_budget(numbers, at_most=1) as budget:
            [list(it) for it in (*begun, numbers(3))]
    assert budget.calls == 1


def test_lines_and_instances_are_kept():
    class Shop:
        def buy(self):
            pass

    def program():
        repeat(MANY, tiny), repeat(MANY, Shop().buy), repeat(MANY)

    profile = light(program, lines=[tiny], instances={"buy": Shop})
    assert partial(profile) == {"leaf"}
    assert [it.nhits for it in profile.line_stats()] == [MANY]
    assert [it.ncall for it in profile.instance_stats()] == [MANY]


def test_a_call_budget_counts_what_was_off_and_light_mode_then_goes_on():
    with yrs.run(light=True):
        repeat(MANY, tiny)
        with pytest.raises(AssertionError, match=r"5,?000"), call_budget(tiny, at_most=MANY - 1):
            repeat(MANY, tiny)
        repeat(MANY, tiny)
    assert (calls("tiny"), partial()) == (1000 + MANY + 1000, {"tiny"})


@pytest.mark.parametrize("between", [leaf, work])
def test_the_next_exact_session_is_exact(hook, between):
    def program():
        work(), sum(numbers(MANY))

    assert partial(light(program)) == {"tiny", "numbers"}
    between()
    profile = profile_of(program, hook=hook)
    stats = profile.func_stats()
    assert (calls("tiny", stats), row("numbers", stats).nresume) == (MANY, MANY)
    assert (partial(profile), profile.gaps) == (set(), [])


def test_a_sum_of_light_and_exact_work_is_partial_until_it_is_taken():
    with yrs.run(light=True):
        work()
    with yrs.run():
        work()
    assert (calls("tiny"), partial(yrs.snapshot(reset=True))) == (1000 + MANY, {"tiny"})
    with yrs.run():
        work()
    assert (calls("tiny"), partial()) == (MANY, set())


@pytest.mark.parametrize("restart", [yrs.clear_stats, lambda: yrs.snapshot(reset=True)])
def test_later_work_knows_what_it_has_no_rows_for(restart):
    exact = profile_of(work)
    with yrs.run(light=True):
        work(), restart(), work()
        with yrs.capture() as capture:
            repeat(3, tiny)
    for profile in yrs.snapshot(), capture.profile:
        assert calls("tiny", profile.func_stats()) == 0 and len(profile.gaps) == 1
        assert "tiny" in partial(profile + exact) and "work" not in partial(profile + exact)
        none, some = (it.func_stats(filter={"name": "tiny"}) for it in (profile, exact))
        assert [it.is_partial for it in none + some] == [True]


def test_a_capture_that_outlasts_light_mode_is_partial():
    with yrs.run(light=True), yrs.capture() as capture:
        work()
        with call_budget(tiny, at_most=1):
            tiny()
    assert partial(capture.profile) == {"tiny"}


def test_so_is_a_slow_block():
    with yrs.run(light=True, keep_slowest=1), yrs.tag("request"):
        work()
    (slow,) = yrs.Profile.from_bytes(yrs.snapshot().to_bytes()).slowest()
    assert partial(slow.profile) == {"tiny"}


def test_other_tools_are_undisturbed():
    monitoring, heard = sys.monitoring, []

    def on_start(code, _):
        if code in (tiny.__code__, leaf.__code__):
            heard.append(code.co_name)
        return None if code is tiny.__code__ else monitoring.DISABLE

    monitoring.use_tool_id(1, "other")
    monitoring.register_callback(1, monitoring.events.PY_START, on_start)
    monitoring.set_events(1, monitoring.events.PY_START)
    try:
        assert partial(light(lambda: (work(), repeat(MANY)))) == {"tiny", "leaf"}
        assert calls("leaf", profile_of(work).func_stats()) == 900
    finally:
        monitoring.set_events(1, 0)
        monitoring.register_callback(1, monitoring.events.PY_START, None)
        monitoring.free_tool_id(1)
        monitoring.restart_events()
    assert (heard.count("tiny"), heard.count("leaf")) == (2 * MANY, 1)


@pytest.mark.parametrize("clears", [False, True])
def test_another_tools_restart_does_no_harm(clears):
    with yrs.run(light=True):
        work()
        clears and yrs.clear_stats()
        sys.monitoring.restart_events()
        repeat(MANY, tiny)
    assert calls("tiny") == (0 if clears else 1000)


def test_code_is_not_kept_alive():
    with yrs.run(light=True):
        for _ in range(20):  # Each is likely to get the address of the one before.
            function = eval("lambda: None")
            repeat(1100, function)
            code = weakref.ref(function.__code__)
            del function
            gc.collect()
            assert code() is None
    assert calls("<lambda>") == 20 * 1000


@posix_only
def test_a_forked_child_knows_what_is_off():
    source = """
        import os, yappi_rs as yrs
        def tiny(): pass
        def work():
            for _ in range(5000): tiny()
        def report():
            rows = [(it.ncall, it.is_partial) for it in yrs.get_func_stats() if it.name == "tiny"]
            print(rows, len(yrs.snapshot().gaps), flush=True)
        yrs.start(light=True)
        work()
        if os.fork() == 0:
            work(), report()
            yrs.stop(), yrs.clear_stats(), yrs.start()
            work(), report()
            os._exit(0)
        os.wait()
        """
    assert python(source).stdout.splitlines() == ["[] 1", "[(5000, False)] 0"]


PROGRAM = """
    import sys, yappi_rs as yrs
    from yappi_rs.wsgi import ProfileMiddleware
    def tiny(): pass
    def app(*_):
        for _ in range(5000): tiny()
        return []
    if sys.argv[1] == "starts":
        with yrs.run():
            app()
    else:
        ProfileMiddleware(app)({"REQUEST_METHOD": "GET"}, None)
    """


@pytest.mark.parametrize(("how", "found"), [("serves", (1000, True)), ("starts", (MANY, False))])
def test_the_command_is_light_unless_the_program_asks_for_more(folder, how, found):
    cli("run", "--light", "-o", "a.prof", write("main.py", PROGRAM), how)
    it = row("tiny", yrs.load("a.prof").func_stats())
    assert (it.ncall, it.is_partial) == found


def test_a_job_that_outlasts_a_change_of_mode_takes_its_tag_off():
    def job():
        may_end.wait()
        with call_budget(leaf, at_most=0):
            pass

    def afterwards(future):
        pass

    may_end = threading.Event()
    with yrs.run(light=True), concurrent.futures.ThreadPoolExecutor(1) as pool:
        with yrs.tag("job"):
            future = pool.submit(job)
        future.add_done_callback(afterwards)
        may_end.set()
    tagged = {it.name.rpartition(".")[2] for it in yrs.get_func_stats(tag="job")}
    assert "job" in tagged and "afterwards" not in tagged and calls("afterwards") == 1
