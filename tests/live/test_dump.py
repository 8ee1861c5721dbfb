"""`yrs dump`, on processes that really hang."""

import json
import re
import signal
import sys

import pytest
from helpers import cli, has_gil, skip_if_memory_is_qemus, wait_until
from targets import can_listen, dump, dump_when, names, needs_debugger, running

from yappi_rs import _core

pytestmark = [can_listen, pytest.mark.usefixtures("folder")]
setup_function = skip_if_memory_is_qemus


@pytest.fixture(params=["run", "paused", "listening", "plain"])
def how(request):
    if request.param == "plain":
        needs_debugger()
    return request.param


def test_a_deadlock_has_its_threads_locks_and_lines(how):
    source = """
        class Ledger:
            def __init__(self):
                self.guard = threading.Lock()
            def audit(self):
                with self.guard:  # takes guard
                    both.wait()
                    with accounts:  # wants accounts
                        pass
        def transfer(books):
            for _ in range(1):
                with open(__file__), accounts:  # takes accounts
                    try:
                        both.wait()
                        books.guard.acquire()  # wants guard
                    finally:
                        pass
        def queue_up():
            both.wait()
            with accounts:
                pass
        ledger, accounts, both = Ledger(), threading.Lock(), threading.Barrier(3)
        start(transfer, ledger), start(ledger.audit), start(queue_up), serve()
    """
    with running(source, how) as target:
        found = dump_when(target.pid, transfer="lock", audit="lock", queue_up="lock")
        text = cli("dump", target.pid).stdout
    assert found["deadlocks"] == [["transfer", "audit"]]
    for name, function, lock, mark, holder in [
        ("transfer", "transfer", "books.guard", "guard", "audit"),
        ("audit", "Ledger.audit", "accounts", "accounts", "transfer"),
    ]:
        thread = found["by_name"][name]
        frame, awaited = thread["stack"][-1], thread["waits_for"]
        assert (frame["name"], frame["lineno"]) == (function, target.line(f"wants {mark}"))
        assert frame["module"].endswith("app.py") and frame["module_name"] == "__main__"
        assert (awaited["name"], awaited["holder"]) == (lock, holder)
        assert awaited["taken_at"]["lineno"] == target.line(f"takes {mark}")
        assert (
            f"{name} in {function} (app.py:{frame['lineno']}) is waiting for the lock {lock}"
            in text
        )
    assert found["by_name"]["queue_up"]["waits_for"]["holder"] == "transfer"
    assert found["is_recording"] == (how == "run")


def test_circles_through_rlocks_conditions_joins_and_oneself():
    source = """
        def cross(first, second):
            first.acquire(), both.wait(), second.acquire()
        def joiner():
            with threading.Condition(joined):
                start(latecomer).join()
        def latecomer():
            with joined:
                pass
        def again():
            with once:
                with once:
                    pass
        def forget():
            forgotten.acquire()
        def mourn():
            gone.wait(), forgotten.acquire()
        a, b, both = threading.RLock(), threading.Condition(), threading.Barrier(2)
        joined, once, forgotten = threading.Lock(), threading.Lock(), threading.RLock()
        start(cross, a, b, name="ab"), start(cross, b, a, name="ba"), start(joiner), start(again)
        gone = threading.Event()
        start(mourn)
        while threading.active_count() < 7:  # Or one of them could get the ident of `forget`.
            time.sleep(0.01)
        start(forget).join(), gone.set(), serve()
    """
    blocked = dict.fromkeys(["ab", "ba", "joiner", "latecomer", "again", "mourn"], "lock")
    with running(source) as target:
        found = dump_when(target.pid, **blocked)
    assert sorted(found["deadlocks"]) == [["ab", "ba"], ["again"], ["joiner", "latecomer"]]
    assert found["by_name"]["mourn"]["waits_for"]["holder_has_ended"]


def test_a_deadlock_through_logging_and_locks_that_share_a_name():
    source = """
        import logging
        class Account:
            def __init__(self):
                self.lock = threading.Lock()
            def __repr__(self):
                both.wait()
                with self.lock:
                    pass
            def close(self):
                with self.lock:
                    both.wait(), logging.warning("closing")
        def take(lock):
            lock.acquire(), lock.acquire()
        account, both = Account(), threading.Barrier(2)
        start(account.close), start(logging.warning, "%r", account)
        [start(take, threading.Lock(), name=it) for it in "ab"], serve()
    """
    with running(source) as target:
        found = dump_when(target.pid, **dict.fromkeys(["close", "warning", "a", "b"], "lock"))
        text = cli("dump", target.pid).stdout
    assert found["deadlocks"] == [["close", "warning"]]
    assert len(set(re.findall(r"^[ab]: waiting for the lock lock at (0x\w+)", text, re.M))) == 2


NO_DEADLOCKS = {
    "a timeout": """
        def one():
            with a:
                both.wait(), b.acquire(timeout=999)
    """,
    "a lock that was taken by hand": """
        def one():
            a.acquire(), both.wait(), b.acquire()
    """,
    "a lock that has changed hands inside a with": """
        def one():
            with a:
                a.release(), start(a.acquire).join(), both.wait(), b.acquire()
    """,
    "a lock that two are in a with on": """
        free = a.release
        def third():
            with a:
                taken.set(), time.sleep(999)
        def one():
            with a:
                free(), start(third), taken.wait(), both.wait(), b.acquire()
        taken = threading.Event()
    """,
    "a helper that has released it inside a with": """
        def free():
            a.release()
        def one():
            with a:
                free(), start(a.acquire).join(), both.wait(), b.acquire()
    """,
    "a with that waits to be handed its own lock": """
        def one():
            with a:
                both.wait(), a.acquire()
    """,
    "a condition that is taking its lock back": """
        def notify():
            a.acquire(), condition.notify(), both.wait()
        def one():
            with a:
                start(notify), condition.wait()
        condition = threading.Condition(a)
    """,
}


@pytest.mark.parametrize("case", NO_DEADLOCKS)
def test_no_circle_is_invented(case):
    source = """
        a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
        def other():
            with b:
                both.wait(), a.acquire()
        {}
        start(one), start(other), serve()
    """
    with running(source.format(NO_DEADLOCKS[case])) as target:
        found = dump_when(target.pid, one="lock", other="lock")
        text = cli("dump", target.pid).stdout
    awaited = found["by_name"]["other"]["waits_for"]
    assert found["deadlocks"] == [] and "Deadlock" not in text
    assert (awaited["name"], awaited["holder"]) == ("a", "one" if case == "a timeout" else None)
    assert ("one" in awaited["possible_holders"]) == ("with" in case)


@pytest.mark.parametrize("call", ["re.match('(a+)+b', 'a' * 99)", "ctypes.PyDLL(None).pause()"])
def test_a_process_that_is_stuck_in_c_with_the_gil(how, call):
    source = f"""
        import ctypes, re
        def bystander():
            while True:
                time.sleep(0.001)
        def stuck():
            {call}  # stuck
        re.compile('(a+)+b'), start(bystander), ready(), stuck()
    """
    states = {"MainThread": "io" if "pause" in call else "running"}
    with running(source, how) as target:
        found = dump_when(target.pid, **states, bystander="gil" if has_gil() else "sleep")
    main = found["by_name"]["MainThread"]
    assert names(main)[:2] == ["<module>", "stuck"]
    assert main["stack"][1]["lineno"] == target.line("stuck")
    assert not has_gil() or found["by_name"]["bystander"]["waits_for"]["holder"] == "MainThread"


def test_what_each_thread_waits_for_since_when_and_under_which_tag(hook):
    source = """
        import socket, yappi_rs as yrs
        began = {}
        def note(name):
            began[name] = time.monotonic()
        def inner():
            note("inner"), time.sleep(0.2), note("wait"), held.acquire()
        def locked():
            note("locked"), time.sleep(0.2)
            with yrs.tag("checkout"):
                inner()
        def asleep():
            with yrs.tag(7):
                time.sleep(999)
        def reading():
            left.recv(1)
        def listening():
            threading.Event().wait(999)
        held, (left, right) = threading.Lock(), socket.socketpair()
        held.acquire(), [start(it) for it in (locked, asleep, reading, listening)], serve()
    """
    states = {"locked": "lock", "asleep": "sleep", "reading": "io", "listening": "lock"}
    ages = "{name: time.monotonic() - it for name, it in began.items()}"
    with running(source, "run", "--hook", hook, "--every", "0.05") as target:
        dump_when(target.pid, **states)
        before, threads, after = target.ask(ages), dump(target.pid)["by_name"], target.ask(ages)
    locked = threads["locked"]
    spans = {"wait": locked["state_for"], **{it["name"]: it["open_for"] for it in locked["stack"]}}
    for name in "locked", "inner", "wait":
        assert spans[name]["bound"] == "exact"
        assert before[name] - 0.1 < spans[name]["seconds"] < after[name] + 0.1
    assert [threads[name]["tag"] for name in states] == ["checkout", 7, None, None]
    reading, listening = threads["reading"], threads["listening"]["waits_for"]
    assert (reading["waits_for"]["name"], reading["state_for"]["bound"]) == ("recv", "upper")
    assert reading["state_for"]["seconds"] > before["wait"]
    assert (listening["kind"], listening["has_timeout"]) == ("signal", True)


def test_tasks_come_under_what_started_them_and_a_request_has_its_path():
    source = """
        import asyncio, yappi_rs as yrs
        from yappi_rs.asgi import ProfileMiddleware
        async def query():
            await asyncio.Future()  # query
        async def fetch():
            await query()  # fetch
        def fan_out():
            return [asyncio.create_task(fetch()) for _ in range(3)]
        async def handler(scope, receive, send):
            await asyncio.gather(*fan_out())
        async def connect(scope):
            await ProfileMiddleware(handler)(scope, None, None)
        async def nightly():
            with yrs.tag("nightly"):
                await asyncio.sleep(999)
        async def main():
            scope = {"type": "http", "method": "GET", "path": "/users/7"}
            request = asyncio.create_task(connect(scope))
            job = asyncio.create_task(nightly())
            await asyncio.create_task(asyncio.sleep(0.05))
            ready()
            await request
        asyncio.run(main())
    """
    with running(source, "run") as target:
        tasks = dump_when(target.pid, MainThread="io")["tasks"]
        text = cli("dump", target.pid).stdout
    by_root = {names(it)[0]: it for it in tasks}
    assert sorted(names(it)[0] for it in tasks) == ["connect", *["fetch"] * 3, "main", "nightly"]
    fetch = by_root["fetch"]
    lines = [(it["name"], it["lineno"]) for it in fetch["stack"]]
    assert lines == [(name, target.line(name)) for name in ("fetch", "query")]
    assert "main > connect > handler > fan_out" in " > ".join(
        it["name"] for it in fetch["started_by"]
    )
    assert (fetch["request"], by_root["nightly"]["tag"]) == ("GET /users/7", "nightly")
    assert "3 tasks, request GET /users/7" in text


HUNG_TASKS = """
    import asyncio
    async def rows():
        yield await asyncio.Future()  # hangs
    async def reserve():
        async for _ in rows():
            pass
    async def order():
        for _ in (it for it in range(2)):
            await reserve()
    async def main():
        await (done := asyncio.create_task(asyncio.sleep(0)))
        tasks = [asyncio.create_task(order()) for _ in range(3)]
        await asyncio.sleep(0), ready(), await asyncio.gather(*tasks)
"""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_hung_tasks_are_shown_once_whether_or_not_they_were_recorded(how, loop):
    pytest.importorskip(loop)
    with running(f"{HUNG_TASKS}\n    __import__({loop!r}).run(main())", how) as target:
        tasks = dump_when(target.pid, MainThread="io")["tasks"]
        text = cli("dump", target.pid).stdout
    hung = [it for it in tasks if "main" not in names(it)]
    assert [names(it) for it in hung] == [["order", "reserve", "rows"]] * 3 and len(tasks) == 4
    assert hung[0]["stack"][-1]["lineno"] == target.line("hangs") and "3 tasks" in text
    assert (hung[0]["suspended_for"] is not None) == (how == "run")


def test_attach_names_the_tasks_that_it_missed():
    with running(f"{HUNG_TASKS}\n    asyncio.run(main())", "paused") as target:
        dump_when(target.pid, MainThread="io")
        done = cli("attach", target.pid, "--duration", "1")
    assert f"3 tasks in rows (app.py:{target.line('hangs')})" in done.stdout + done.stderr


def test_it_covers_a_servers_workers(how):
    source = """
        def work():
            ready(), os.read(reader, 1)
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.close(writer), work(), os._exit(0)
        os.wait()
    """
    needs_debugger()
    with running(source, how) as target:
        (worker,) = dump(target.pid)["workers"]
        alone, both = (cli("dump", target.pid, *it).stdout for it in (["--no-children"], []))
    assert "work" in names(worker["threads"][0])
    assert [f"process {worker['pid']}:" in it for it in (alone, both)] == [False, True]


@pytest.mark.skipif(not has_gil(), reason="gevent would turn the GIL on")
def test_parked_greenlets():
    source = """
        import gevent
        def client():
            gevent.sleep(999)  # parked
        def accept():
            gevent.spawn(client), gevent.sleep(0.01), serve()
        accept()
    """
    with running(source, "run") as target:
        (found,) = (it for it in dump(target.pid)["tasks"] if "client" in names(it))
    assert found["kind"] == "greenlet" and found["started_by"][-1]["name"] == "accept"
    assert found["stack"][0]["lineno"] == target.line("parked")


def test_a_busy_thread_never_gets_a_stack_that_it_did_not_have():
    source = """
        def a(n): return b(n - 1) if n else sum(range(50))
        def b(n): return c(n)
        def c(n): return a(n)
        def busy():
            while True:
                for depth in range(9):
                    a(depth)
        start(busy), serve()
    """
    with running(source) as target:
        stacks = [names(dump(target.pid)["by_name"]["busy"])[3:] for _ in range(10)]
    for stack in stacks:
        assert stack and stack == ["busy", *"abc" * 9][: len(stack)]


def test_no_thread_is_lost_among_those_that_come_and_go():
    source = """
        def churn():
            while True:
                [it.join() for it in [start(time.sleep, n / 9000) for n in range(9)]]
        def succeed():  # So that threads which end lie between those that stay.
            for n in range(9999):
                start(time.sleep, 0.05), start(time.sleep, 999, name=f"stays {n}")
                stayed.append(f"stays {n}"), turns.acquire()
        stayed, turns = [], threading.Semaphore(0)
        start(churn), start(churn), start(succeed), serve()
    """
    with running(source) as target:
        reader = _core.Target(target.pid)  # A command for each would take too long.
        for _ in range(100):
            expected = {"MainThread", *target.ask("list(stayed), turns.release()")[0]}
            threads = json.loads(reader.dump(None, False, False))["threads"]
            assert expected <= {it["thread_name"] for it in threads}


def test_names_stay_text_and_a_deep_stack_is_whole():
    source = r"""
        class Worker(threading.Thread):
            def run(self):
                vars(self), descend(5000)
        def descend(depth):
            descend(depth - 1) if depth else time.sleep(999)
        descend.__code__ = descend.__code__.replace(co_qualname="\x1b[2J降\n😀")
        sys.setrecursionlimit(9999)
        Worker(name="né\x9b\n\udc80日本語日本語", daemon=True).start(), serve()
    """
    name = "né\x9b\n\\udc80日本語日本語"
    with running(source) as target:
        found, text = dump_when(target.pid, **{name: "sleep"}), cli("dump", target.pid).stdout
    assert names(found["by_name"][name]).count("\x1b[2J降\n😀") == 5001
    assert all(line.isprintable() for line in text.split("\n")) and "... 4998 more" in text


def test_a_stopped_process_is_read_and_stays_stopped():
    needs_debugger()
    with running("serve()") as target:
        target.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "since it is stopped" in dump(target.pid)["notes"][0])
        assert names(dump(target.pid)["threads"][0])[:2] == ["<module>", "serve"]
        target.process.send_signal(signal.SIGCONT)
        assert target.ask("sys.version") == sys.version
