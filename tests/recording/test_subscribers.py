"""Users who record at the same time each get all of their own work, whatever the others do."""

import asyncio
import json
import sys
import threading
import time

import pytest
from helpers import (
    ROOT,
    calls,
    cli,
    counts,
    execute,
    in_thread,
    leaf,
    paths,
    posix_only,
    repeat,
    row,
    write,
)

import yappi_rs as yrs
from yappi_rs.asgi import ProfileMiddleware
from yappi_rs.testing import call_budget

PRELUDE = """
import json, sys, threading, time, yappi_rs as yrs
def leaf(): pass
def repeat(times):
    for _ in range(times): leaf()
def in_thread(*args):
    thread = threading.Thread(target=repeat, args=args); thread.start(); thread.join()
def report(stats=None):
    rows = yrs.get_func_stats() if stats is None else stats
    own = {it.name: [it.ncall, it.nactualcall] for it in rows if it.module == __file__}
    own.pop("report", None)
    print(json.dumps([own, yrs.is_running()], sort_keys=True))
def main():
"""


def program(body):
    return write("app.py", f"{PRELUDE}    {body}\nmain()\n")


# Each makes 15 calls, and begins by taking control, so that it prints the same without `yrs run`.
PROGRAMS = {
    "stop": "yrs.start(); repeat(5); yrs.stop(); repeat(10); report()",
    "stop and start": "yrs.start(); repeat(1); yrs.stop(); repeat(4); yrs.start(); repeat(10)",
    "clear": "yrs.start(); repeat(5); yrs.clear_stats(); repeat(10)",
    "reset": "yrs.start(); repeat(5); report(yrs.snapshot(reset=True).func_stats()); repeat(10)",
    "pop": "yrs.start(); t = yrs.tag(1); t.__enter__(); repeat(5); t.__exit__(0, 0, 0); repeat(10);"
    " report(yrs.pop_tag(1).func_stats())",
    "one thread": "yrs.start(profile_threads=False); in_thread(5); repeat(10)",
    "decorator": "repeat(5); yrs.profile(return_callback=lambda _, it: report(it))(repeat)(10)",
    "backend": "repeat(5); yrs.set_context_backend('greenlet'); yrs.start(); repeat(10)",
    "finished threads": "yrs.start(); in_thread(5); yrs.clear_stats(); in_thread(10)",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_that_uses_the_api_takes_nothing_from_the_command(folder, hook, name):
    script = program(f"yrs.stop(); yrs.clear_stats(); {PROGRAMS[name]}; time.sleep(0.05); report()")
    done = cli("run", "--hook", hook, "-o", "out.prof", script)
    assert (done.stdout, done.stderr) == (execute(sys.executable, script).stdout, "")
    profile = yrs.load("out.prof")
    found = paths(profile.call_tree())
    assert calls("leaf", profile.func_stats()) == 15 and len(profile.sessions) == 1
    roots = ("<module> > main > ", "Thread._bootstrap > ")
    assert all(path.startswith(roots) for path in found if path.endswith("leaf"))
    main = row("main", profile.func_stats())
    assert main.ncall == 1 and main.tmax == main.wall_ttot > 0.05


def test_a_program_finds_the_profiler_running_under_the_command(folder):
    done = cli("run", "-o", "out.prof", program("repeat(2); report(); print(yrs.get_session_id())"))
    report, session = done.stdout.splitlines()
    once = [1, 1]
    assert json.loads(report) == [
        {"<module>": once, "main": once, "repeat": once, "leaf": [2, 2]},
        True,
    ]
    assert session == yrs.load("out.prof").sessions[0].id


def test_a_call_is_recursive_only_to_those_who_have_the_outer_one(folder):
    source = "def down(n): n == 2 and yrs.clear_stats(); n and down(n - 1)\n    down(3); report()"
    done = cli("run", "-o", "out.prof", program(source))
    assert json.loads(done.stdout)[0] == {"down": [2, 1]}
    whole = row("down", yrs.load("out.prof").func_stats())
    assert (whole.ncall, whole.nactualcall, whole.wall_ttot) == (4, 1, whole.tmax)


@pytest.mark.parametrize("start", ["yrs.start()", "pass"])
def test_windows_do_not_empty_the_programs_stats(folder, start):
    source = f"{start}; [(leaf(), time.sleep(0.02)) for _ in range(10)]; report()"
    done = cli("run", "--every", "0.05", "-o", "windows/", program(source))
    assert json.loads(done.stdout)[0]["leaf"] == [10, 10]
    assert calls("leaf", yrs.load("windows").func_stats()) == 10


@pytest.mark.parametrize(
    ("name", "expected"),
    [("probes", "sum of squares"), ("instances", "wing.spar"), ("lines", "3,001")],
)
def test_a_program_may_look_closer_under_the_command(folder, hook, name, expected):
    done = cli("run", "--hook", hook, "-o", "out.prof", ROOT / "examples" / f"{name}.py")
    assert (expected in done.stdout, done.stderr) == (True, "")
    assert "<module>" in paths(yrs.load("out.prof").call_tree())


def test_tags_that_the_program_pops_do_not_pile_up_for_the_command(folder):
    source = """for n in range(10_500):
        with yrs.tag(n): leaf()
        yrs.pop_tag(n)"""
    cli("run", "-o", "out.prof", program(source))
    profile = yrs.load("out.prof")
    assert calls("leaf", profile.func_stats()) == 10_500 and len(profile.tags) == 10_001
    assert calls("leaf", profile.func_stats(tag="<other>")) == 500


def test_requests_keep_their_tags_for_the_command_after_the_program_stops(folder):
    source = """from yappi_rs.wsgi import ProfileMiddleware
    def app(environ, start_response):
        repeat(1); yrs.clear_stats(); repeat(2); yrs.stop(); repeat(4)
        return []
    wrapped = ProfileMiddleware(app, tag=lambda _: "R", on_profile=lambda *_: print("seen"))
    wrapped({}, None), wrapped({}, None)"""
    assert cli("run", "-o", "out.prof", program(source)).stdout == "seen\n"
    assert calls("leaf", yrs.load("out.prof").func_stats(tag="R")) == 14


def test_a_budget_counts_through_whatever_the_program_does(hook):
    yrs.start(hook=hook, probes_only=True, profile_threads=False)
    with call_budget(leaf, at_most=100) as budget:
        repeat(1), in_thread(repeat, 2), yrs.snapshot(reset=True)
        repeat(4), yrs.clear_stats()
        repeat(8), yrs.stop()
        repeat(16)
    assert (budget.calls, yrs.is_running(), calls("leaf")) == (31, False, 8)


def test_a_budget_leaves_a_stopped_session_as_it_was(recording):
    with recording():
        leaf()
    session = yrs.get_session_id()
    with call_budget(leaf, at_most=5) as outer:
        with call_budget(leaf, at_most=5) as inner:
            repeat(2)
        leaf()
    assert (outer.calls, inner.calls, yrs.get_session_id()) == (3, 2, session)
    with recording():
        leaf()
    assert counts(yrs.get_func_stats()) == {"leaf": 2}


def test_a_builtin_that_is_open_when_builtins_go_off_adopts_no_later_calls(recording):
    inside, go = threading.Event(), threading.Lock()

    def worker():
        inside.set()
        go.acquire()
        leaf()

    thread = threading.Thread(target=worker)
    with recording():
        with go, call_budget(time.sleep, at_most=1):
            thread.start(), inside.wait(), time.sleep(0.05)
        thread.join()
    assert calls("leaf", row("worker").children) == 1


def test_probes_alone_come_back_after_a_budget():
    @yrs.probe
    def probed():
        with call_budget(leaf, at_most=1):
            leaf()
        repeat(5)
        with yrs.probe("after"):
            pass

    with yrs.run(probes_only=True):
        probed()
    assert paths(yrs.snapshot().call_tree()) == {
        "probed": 1,
        "probed > leaf": 1,
        "probed > after": 1,
    }


def test_a_capture_outlasts_the_programs_stop(recording):
    with yrs.capture() as capture:
        assert yrs.is_running()
        leaf()
        with recording():
            repeat(2)
        assert not yrs.is_running()
        repeat(4)
    assert (calls("leaf", capture.profile.func_stats()), calls("leaf")) == (7, 2)


def test_an_open_request_does_not_keep_the_hook_on_after_stop():
    from yappi_rs.wsgi import ProfileMiddleware

    body = ProfileMiddleware(lambda *_: iter([b""]))({}, None)
    yrs.stop()
    tools = [sys.monitoring.get_tool(n) for n in range(6)] if hasattr(sys, "monitoring") else []
    assert sys.getprofile() is None and "yappi_rs" not in tools
    body.close()


def test_calls_that_are_open_in_a_capture_go_on_through_a_clear(recording):
    def steps():
        yield
        yield

    def outer():
        next(pending := steps())
        yrs.clear_stats()
        time.sleep(0.02)
        next(pending)

    with recording(), yrs.capture() as capture:
        outer()
    stats = capture.profile.func_stats()
    assert (calls("outer", stats), calls("steps", stats), calls("outer")) == (1, 1, 0)
    assert row("outer", stats).wall_ttot >= 0.02


@pytest.mark.parametrize("narrow", [{"probes_only": True}, {"profile_threads": False}])
def test_a_narrower_start_does_not_blind_an_open_capture(recording, narrow):
    def captured():
        with yrs.capture() as capture:
            leaf()
            turn.wait(), turn.wait()
            repeat(2)
            turn.wait(), turn.wait()
            repeat(4)
        seen.append(calls("leaf", capture.profile.func_stats()))

    turn, seen = threading.Barrier(2, timeout=60), []
    (thread := threading.Thread(target=captured)).start()
    turn.wait()
    with recording(**narrow):
        turn.wait(), turn.wait()
    turn.wait()
    thread.join()
    assert seen == [7]


def test_the_program_can_record_all_under_a_command_that_records_probes(folder):
    source = """
    yrs.stop(); yrs.clear_stats()
    with yrs.capture() as capture: leaf()
    report(capture.profile.func_stats())
    with yrs.run(): repeat(2)
    report()"""
    lines = cli("run", "--probes-only", "-o", "out.prof", program(source)).stdout.splitlines()
    assert [json.loads(line)[0]["leaf"] for line in lines] == [[1, 1], [2, 2]]


@posix_only
def test_a_forked_child_keeps_the_capture_that_it_was_forked_in(folder):
    source = """
    import os
    with yrs.capture() as outer:
        if os.fork(): return os.wait()
        leaf()
        with yrs.capture(): repeat(2)
        repeat(4)
    report(outer.profile.func_stats())"""
    own, is_running = json.loads(execute(sys.executable, program(source)).stdout)
    assert (own["leaf"], is_running) == ([7, 7], False)


def test_the_program_sees_the_work_of_a_budget_while_it_lasts():
    with call_budget(leaf, at_most=3):
        repeat(3)
        assert (yrs.is_running(), calls("leaf")) == (True, 3)
    assert (yrs.is_running(), yrs.get_session_id(), yrs.get_mem_usage()) == (False, None, 0)


def test_a_budget_names_the_function_that_holds_its_block(recording):
    with (
        recording(),
        pytest.raises(AssertionError, match=r"2 from .* test_a_budget_names_the_function"),
        call_budget(leaf, at_most=1),
    ):
        leaf(), leaf()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_a_user_that_cannot_begin_leaves_nothing_behind():
    free = [tool for tool in range(6) if sys.monitoring.get_tool(tool) is None]
    for tool in free:
        sys.monitoring.use_tool_id(tool, "another")
    try:
        with pytest.raises(RuntimeError, match="tool ids"), call_budget(leaf, at_most=0):
            pass
    finally:
        for tool in free:
            sys.monitoring.free_tool_id(tool)
    assert (yrs.get_session_id(), yrs.get_mem_usage()) == (None, 0)


def test_tags_that_the_program_clears_are_bounded_for_the_command(folder):
    source = """
    for number in range(10_100):
        with yrs.tag(number): leaf()
        if number % 100 == 99: yrs.clear_stats()"""
    cli("run", "-o", "out.prof", program(source))
    saved = yrs.load("out.prof")
    assert (len(saved.tags), calls("leaf", saved.func_stats(tag="<other>"))) == (10_001, 100)


def test_tags_that_the_program_keeps_are_all_kept_for_the_command(folder):
    source = """
    def tagging():
        for number in range(10_100):
            with yrs.tag(number): leaf()
    thread = threading.Thread(target=tagging); thread.start(); thread.join()"""
    cli("run", "-o", "out.prof", program(source))
    assert set(yrs.load("out.prof").tags) == set(range(10_100))


def test_a_task_that_outlives_its_request_is_read_by_the_requests_tag(recording):
    async def outliving():
        await asyncio.sleep(0.02)

    async def app(*_):
        tasks.append(asyncio.create_task(outliving()))
        await asyncio.sleep(0)

    async def serve():
        await ProfileMiddleware(app, tag=lambda _: "R")({"type": "http"}, None, None)
        await tasks[0]

    tasks = []
    with recording():
        asyncio.run(serve())
        by_tag = row("outliving", yrs.get_func_stats(tag="R")).await_ttot
        assert by_tag == row("outliving", yrs.snapshot().func_stats(tag="R")).await_ttot > 0.015


def test_a_budget_counts_after_the_hook_went_off_on_the_way_into_our_own_code(hook):
    def end_the_first_budget():
        if sys._getframe(1).f_code is yrs.snapshot.__code__ and first:
            first.pop().__exit__(None)
        return 0

    yrs.start(hook=hook, probes_only=True)
    first = [call_budget(leaf, at_most=0).__enter__()]
    yrs.set_tag_callback(end_the_first_budget)
    yrs.snapshot()
    yrs.set_tag_callback(None)
    with call_budget(leaf, at_most=1) as second:
        leaf()
    assert (first, second.calls) == ([], 1)
