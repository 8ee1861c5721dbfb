"""`yrs attach`: what it records, and that the process is left as it was."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path

import pytest
from helpers import (
    YRS,
    calls,
    cli,
    counts,
    has_gil,
    not_under_qemu,
    paths,
    refusal,
    row,
    wait_until,
    write,
)
from targets import attach, attached, can_listen, dump_when, listener_thread, running, threads_of

import yappi_rs as yrs
from yappi_rs import _cli

pytestmark = [can_listen, pytest.mark.usefixtures("folder")]

COUNTING = """
    def leaf(): pass
    def work(times):
        for _ in range(times):
            leaf()
"""
OWN_COUNT = "{it.name: it.ncall for it in yrs.get_func_stats()}.get('leaf', 0)"


@pytest.mark.parametrize("how", ["run", "paused", "listening"])
def test_counts_are_exact_and_running_calls_and_blocked_threads_appear(how):
    source = f"""{COUNTING}
    import socket
    def locked(): held.acquire()
    def asleep(): time.sleep(999)
    def reading(): left.recv(1)
    held, (left, right) = threading.Lock(), socket.socketpair()
    held.acquire(), start(locked), start(asleep), start(reading), serve()
    """
    causes = {"locked": "lock", "asleep": "sleep", "reading": "io"}
    with running(source, how) as target:
        dump_when(target.pid, **causes)
        target.ask("work(1)")
        with attached(target.pid):
            target.ask("work(20), time.sleep(0.7), work(300)")
        assert target.ask("work(4000), is_hooked()")[1] == (how == "run")
        target.finish()
    profile = yrs.load("part.prof")
    stats, threads = profile.func_stats(), {it.thread_name: it for it in profile.thread_stats()}
    assert paths(profile.call_tree())["<module> > serve > <module> > work > leaf"] == 320
    assert sorted(threads) == sorted(["MainThread", *causes])
    assert (row("serve", stats).ncall, row("serve", stats).nopen) == (0, 1)
    for name, cause in causes.items():
        wall = row(name, stats).wall_ttot
        assert wall > 0.7 and wall == pytest.approx(threads[name].wall_ttot)
        assert getattr(row(name, stats), f"{cause}_ttot") > wall / 2
    if how == "run":
        assert calls("leaf", yrs.load("whole.prof").func_stats()) == 4321


def test_a_call_that_was_running_ends_when_it_returns():
    source = f"""{COUNTING}
    def first(): gate.wait()
    def steps():
        yield first()
        work(2)
    def job():
        list(steps()), work(5)
    gate = threading.Event()
    thread = start(job)
    serve()
    """
    with running(source) as target:
        dump_when(target.pid, job="lock")
        with attached(target.pid):
            target.ask("gate.set(), thread.join(), time.sleep(0.3)")
    profile = yrs.load("part.prof")
    found = {path.partition("run > ")[2]: it for path, it in paths(profile.call_tree()).items()}
    assert (found["job > steps > work > leaf"], found["job > work > leaf"]) == (2, 5)
    stats = profile.func_stats()
    assert (row("steps", stats).ncall, row("job", stats).nopen) == (0, 0)
    assert row("job", stats).wall_ttot < row("serve", stats).wall_ttot - 0.25


def test_a_wait_that_had_begun_ends_at_the_release_which_names_the_holder():
    source = """
        def waiter(): held.acquire(), os.read(pipe, 1)
        def unlock(): held.release()
        held, (pipe, _) = threading.Lock(), os.pipe()
        held.acquire(), start(waiter), serve()
    """
    with running(source) as target:
        dump_when(target.pid, waiter="lock")
        with attached(target.pid):
            target.ask("time.sleep(0.2), unlock(), time.sleep(1.5)")
    profile = yrs.load("part.prof")
    waiter = row("waiter", profile.func_stats())
    assert 0.2 < waiter.lock_ttot < waiter.io_ttot
    assert "unlock" in cli("show", "part.prof", "--waits").stdout


def test_the_programs_own_session_is_untouched(hook):
    with running(f"{COUNTING}\n    serve()", "listening") as target:
        with attached(target.pid, output="first.prof"):
            assert target.ask(f"work(1), yrs.is_running(), {OWN_COUNT}")[1:] == (False, 0)
            target.ask("yrs.set_clock_type('wall'), yrs.start(), work(20), yrs.stop(), work(300)")
            assert target.ask(OWN_COUNT) == 20
            target.ask("yrs.clear_stats()")
        assert target.ask("is_hooked(), yrs.get_mem_usage()") == (False, 0)
        target.ask(f"yrs.start(hook={hook!r}), work(1)")
        session = target.ask("yrs.get_session_id()")
        with attached(target.pid, output="second.prof"), attached(target.pid, output="third.prof"):
            target.ask("work(20), time.sleep(0.6)")
        assert target.ask(f"work(300), {OWN_COUNT}, yrs.get_session_id()")[1:] == (321, session)
        assert target.ask("[it.thread_name for it in yrs.get_thread_stats()]") == ["MainThread"]
    found = [
        calls("leaf", yrs.load(f"{it}.prof").func_stats()) for it in ("first", "second", "third")
    ]
    assert found == [321, 20, 20]


def test_a_paused_run_has_no_hook_and_saves_what_guests_recorded():
    source = f"{COUNTING}\n    serve()"
    with running(source, "paused", "-o", "whole.prof", "--builtins") as target:
        for times in 20, 300:
            assert target.ask("work(1), is_hooked()")[1] is False
            with attached(target.pid):
                target.ask(f"work({times}), os.getppid()")
        target.finish()
    found = counts(yrs.load("whole.prof").func_stats())
    assert (found["leaf"], found["getppid"]) == (320, 2)
    with running(source) as target:
        attach(target.pid), target.finish()
        assert target.process.stdout.read() == ""


def test_light_mode():
    with running(f"{COUNTING}\n    serve()") as target:
        if sys.version_info < (3, 12):
            said = refusal("attach", target.pid, "--light")
            assert "needs Python 3.12" in said and "YappiError" not in said
            return
        for options in ["--light"], []:
            with attached(target.pid, *options):
                target.ask("work(100_000)")
            leaf = row("leaf", yrs.load("part.prof").func_stats())
            assert (leaf.is_partial, leaf.ncall == 100_000) == (bool(options), not options)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP", "SIGTERM"])
def test_a_client_that_is_killed_or_stalls_leaves_nothing_on(name):
    number = signal.Signals[name]
    with running(f"{COUNTING}\n    serve()") as target, attached(target.pid) as client:
        assert target.ask("work(5), is_hooked()")[1]
        client.send_signal(number)
        wait_until(lambda: not target.ask("is_hooked()"))
        target.ask("work(70)")
        client.send_signal(signal.SIGCONT)
        client.wait(60)
    if number != signal.SIGKILL:
        profile = yrs.load("part.prof")
        assert calls("leaf", profile.func_stats()) == 5
        assert ("held up" in str(profile.gaps)) == (number == signal.SIGSTOP)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_process_that_ends_meanwhile_keeps_its_work(is_killed):
    with running(f"{COUNTING}\n    serve()") as target, attached(target.pid) as client:
        target.ask("work(5), time.sleep(2)" if is_killed else "work(5)")
        target.process.kill() if is_killed else target.finish()
        assert client.wait(60) == 0
    profile = yrs.load("part.prof")
    assert calls("leaf", profile.func_stats()) == 5
    assert ("without notice" in str(profile.gaps)) == is_killed


def test_children_are_followed_and_inherit_no_recording():
    source = f"""{COUNTING}
    from pathlib import Path
    def has_helper():  # One turns the hook on, and ends once the client's recording has begun.
        try:
            return any(it.read_text() == "yrs\\n" for it in Path("/proc/self/task").glob("*/comm"))
        except OSError:
            return True
    def child(wait):
        if (pid := os.fork()) == 0:
            while wait and (not is_hooked() or has_helper()):
                time.sleep(0.01)
            work(7), sys.exit(int(is_hooked()))
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    serve()
    """
    with running(source) as target:
        with attached(target.pid, "--no-children"):
            assert target.ask("child(False)") == 0
        with attached(target.pid):
            assert target.ask("child(True)") == 1
    profile = yrs.load("part.prof")
    assert len(profile.sessions) == 2 and calls("leaf", profile.func_stats()) == 7


@pytest.mark.skipif(not has_gil(), reason="needs a GIL")
def test_a_process_that_keeps_the_gil_is_refused_and_then_left_alone():
    with running("import ctypes; ready(); ctypes.PyDLL(None).read(0, b' ' * 9, 1); serve()") as it:
        dump_when(it.pid, MainThread="io")
        assert f"`yrs dump {it.pid}`" in refusal("attach", it.pid)
        print(file=it.process.stdin, flush=True)
        assert it.process.stdout.readline() == "ready\n"
        wait_until(lambda: len(threads_of(it.pid)) == 3 and not it.ask("is_hooked()"))


def test_the_summary_an_export_and_bad_requests():
    with running(f"{COUNTING}\n    start(work, 10**12), serve()") as target:
        assert "leaf" in cli("attach", target.pid, "--duration", 0.3).stdout
        cli("attach", target.pid, "--duration", 0.1, "-o", "page.html")
        assert Path("page.html").read_text().lower().startswith("<!doctype html")
        assert "cannot be written" in refusal("attach", target.pid, "-o", "missing/a.prof")
        assert "not a directory" in refusal("attach", target.pid, "-o", ".")
        assert "positive number" in refusal("attach", target.pid, "--duration", "0")
    assert "not a process id" in refusal("attach", "0")


FLASK = """
import flask
from yappi_rs.wsgi import ProfileMiddleware
app = flask.Flask(__name__)
app.wsgi_app = ProfileMiddleware(app.wsgi_app, start=False)
@app.get("/users/<id>")
def user(id): return id
"""
FASTAPI = """
import asyncio, fastapi
from yappi_rs.asgi import ProfileMiddleware
app = fastapi.FastAPI()
app.add_middleware(ProfileMiddleware, start=False)
@app.get("/users/{id}")
async def user(id: int):
    await asyncio.sleep(0)
    return id
"""
SERVERS = {
    "gunicorn": (FLASK, "gunicorn -w 2 --threads 2 --log-level error -b fd://{} app:app"),
    "uvicorn": (FASTAPI, "uvicorn --log-level error --fd {} app:app"),
}


@contextlib.contextmanager
def loaded(name):
    """Gives a paused server's pid, and whether each answer so far was right."""
    source, command = SERVERS[name]
    write("app.py", source)
    answers, is_over = [], threading.Event()

    def load():
        while not is_over.wait(0.002):
            number = str(len(answers))
            try:
                with contextlib.closing(HTTPConnection(*address, timeout=90)) as http:
                    http.request("GET", f"/users/{number}")
                    answers.append(http.getresponse().read().decode() == number)
            except Exception as error:
                answers.append(error)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        words, address = command.format(listener.fileno()).split(), listener.getsockname()
        server = subprocess.Popen([*YRS, "run", "--paused", *words], pass_fds=[listener.fileno()])
        clients = [threading.Thread(target=load) for _ in range(3)]
        try:
            [it.start() for it in clients]
            wait_until(lambda: len(answers) > 100)
            yield server.pid, answers
        finally:
            is_over.set(), [it.join() for it in clients], server.terminate(), server.wait(60)


def footprint(pid):
    """Of it and its workers: kilobytes in memory, then descriptors and threads at their fewest."""
    pids = [pid, *yrs._core.Target(pid).workers()]

    def total(measure):
        return min(sum(map(measure, pids)) for _ in range(2000))

    def memory(pid):
        return int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0])

    entries = [lambda pid, it=it: len(os.listdir(f"/proc/{pid}/{it}")) for it in ("fd", "task")]
    return [total(it) for it in (memory, *entries)]


@pytest.mark.parametrize("name", SERVERS)
@not_under_qemu("the memory and its limits are qemu's")
def test_two_hundred_attaches_to_a_loaded_server(name, capfd):
    handlers = {it: signal.getsignal(it) for it in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    seen, sizes = 0, []
    with loaded(name) as (pid, answers):
        try:
            for number in range(200):
                light = ["--light"] if number % 2 and sys.version_info >= (3, 12) else []
                assert _cli.main(["attach", str(pid), "--duration", "0.02", "-o", "a", *light]) == 0
                profile = yrs.load("a")
                seen += calls("user", profile.func_stats())
                assert "internal-error" not in str(profile.gaps)
                if number in (49, 199):
                    sizes.append(footprint(pid))
        finally:
            [signal.signal(*it) for it in handlers.items()]
        assert listener_thread(pid) and len(profile.sessions) == (3 if name == "gunicorn" else 1)
    assert set(answers) == {True} and 200 < seen < len(answers)
    (memory, *handles), (later_memory, *later_handles) = sizes
    if has_gil():  # A free-threaded worker gains 15 MB in its first minute, even with no attach.
        assert later_memory - memory < 3000
    assert all(later <= before + 2 for before, later in zip(handles, later_handles, strict=True))
    assert all(
        line.startswith(("yrs: rec", "yrs: saved", "yrs: light"))
        for line in capfd.readouterr().err.splitlines()
    )


JOBS = f"""{COUNTING}
    def jobs(tag):
        for _ in range(2000):
            with yrs.tag(tag): work(300)
    serve()
"""


def recorded_jobs(name):
    return {it.tag: (it.count, it.nrecorded) for it in yrs.load(name).tag_stats() if it.tag}


def test_a_client_may_have_a_budget():
    with running(JOBS, "listening") as target:
        with attached(target.pid, "--budget", "2%"):
            target.ask("jobs('a')")
        assert target.ask("is_hooked()") is False
        target.finish()
    count, recorded = recorded_jobs("part.prof")["a"]
    assert count == 2000 and 0 < recorded < count


def test_a_client_is_exact_and_the_programs_budget_resumes_after_it():
    with running(JOBS, "listening") as target:
        target.ask("yrs.start(budget=0.02), jobs('before')")
        with attached(target.pid):
            target.ask("jobs('a')")
        target.ask("jobs('after'), yrs.snapshot().save('own.prof')")
        target.finish()
    assert recorded_jobs("part.prof") == {"a": (2000, 2000)}
    assert calls("leaf", yrs.load("part.prof").func_stats()) == 600_000
    count, recorded = recorded_jobs("own.prof")["after"]
    assert count == 2000 and recorded < count
