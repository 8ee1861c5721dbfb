"""The channel: who may use it, what it survives, and that it leaves nothing behind."""

import contextlib
import ctypes
import itertools
import os
import random
import socket
import struct
from pathlib import Path

import msgpack
import pytest
from helpers import calls, cli, execute, not_under_qemu, python, refusal, wait_until, write
from targets import (
    NOBODY,
    as_root,
    as_user,
    attach,
    attached,
    can_listen,
    dump,
    dump_when,
    listener_thread,
    names,
    needs_debugger,
    running,
    threads_of,
)

import yappi_rs as yrs

pytestmark = [can_listen, pytest.mark.usefixtures("folder")]

CLIENT = os.getpid()
ADDRESS = f"\0yappi_rs.client.{CLIENT:012x}"
SIGNAL = 61
SERIALS = itertools.count(10)


def ring(pid, serial=None, mark=0x797273, code=-7):
    """As a client does, so that the process connects to `ADDRESS`."""
    serial = serial or next(SERIALS)
    record = struct.pack("iii12xQ96x", SIGNAL, mark, code, CLIENT << 16 | serial)
    number = {"x86_64": 297, "aarch64": 240}[os.uname().machine]
    assert ctypes.CDLL(None).syscall(number, pid, listener_thread(pid), SIGNAL, record) == 0


@contextlib.contextmanager
def own_socket(user=None):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(ADDRESS), listener.settimeout(60)
        user and os.seteuid(user)  # The kernel notes who calls `listen`.
        try:
            listener.listen(99)
        finally:
            user and os.seteuid(0)
        yield listener


def framed(data):
    return struct.pack("<Q", len(data)) + data


def exchange(pid, listener, request):
    """All that the process sends after its greeting."""
    ring(pid)
    with listener.accept()[0] as line, line.makefile("rb") as file:
        file.read(struct.unpack("<Q", file.read(8))[0])
        line.sendall(request), line.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionResetError):
            return file.read()
    return b""


@not_under_qemu("the process has a thread of qemu's")
def test_garbage_gets_no_answer_and_stalled_clients_hold_nobody_up():
    chance = random.Random(0)
    garbage = [b"", b"\xff" * 8, framed(b"\x91" * 64), framed(msgpack.packb("os._exit(1)"))]
    garbage += [framed(chance.randbytes(chance.randrange(9, 64))) for _ in range(100)]
    with running("serve()") as target, own_socket() as listener:
        assert b"MainThread" in exchange(
            target.pid, listener, framed(msgpack.packb({"RemoteSnapshot": [False]}))
        )
        assert all(len(exchange(target.pid, listener, it)) < 999 for it in garbage[4:])
        assert {exchange(target.pid, listener, it) for it in garbage[:4]} == {b""}
        for _ in range(20):
            ring(target.pid)
        assert attach(target.pid, seconds=0.1).thread_stats()
        wait_until(lambda: len(threads_of(target.pid)) == 3)
        assert target.ask("is_hooked()") is False


def test_a_signal_whose_errno_an_emulator_has_cleared_is_still_a_clients():
    with running("serve()") as target, own_socket() as listener:
        ring(target.pid, mark=0)
        with listener.accept()[0]:
            assert target.ask("1 + 1") == 2


def test_a_client_that_rings_again_is_called_once():
    with running("serve()") as target, own_socket() as listener:
        for serial in [1] * 9 + [2]:
            ring(target.pid, serial)
        with listener.accept()[0], listener.accept()[0]:
            listener.settimeout(0.3)
            with pytest.raises(TimeoutError):
                listener.accept()


@as_root
@pytest.mark.parametrize("command", ["dump", "top", "attach"])
def test_another_user_is_refused(command):
    with running("serve()") as target:
        done = execute(*as_user(NOBODY, command, target.pid), status=2)
        assert "belongs to another user" in done.stderr and done.stdout == ""


@as_root
def test_nothing_is_said_to_another_users_socket():
    with running("serve()") as target, own_socket(NOBODY) as listener:
        ring(target.pid)
        with listener.accept()[0] as line:
            assert line.recv(99) == b""


@as_root
def test_a_process_that_has_changed_its_user_answers_that_user_and_root():
    source = f"""
        def stuck():
            with lock, lock:
                pass
        lock = threading.Lock()
        os.setgid({NOBODY}), os.setuid({NOBODY}), start(stuck), serve()
    """
    with running(source, "listening") as target:
        assert dump_when(target.pid, stuck="lock")["deadlocks"] == [["stuck"]]
        text = execute(*as_user(NOBODY, "dump", target.pid)).stdout
        assert "stuck: blocked" in text and "only root" in text
        assert "stuck" in execute(*as_user(NOBODY, "attach", target.pid, "--duration", 0.2)).stdout
        execute(*as_user(NOBODY - 1, "dump", target.pid), status=2)


def test_it_has_no_descriptor_socket_or_file_so_closing_them_all_does_nothing():
    os.mkdir("tmp")
    source = "def leaf(): pass\ndescriptors = lambda: os.listdir('/proc/self/fd')\nserve()"
    with running(source, "listening", env=os.environ | {"TMPDIR": "tmp"}) as target:
        assert target.ask("descriptors()") == ["0", "1", "2", "3"]
        with attached(target.pid):
            assert target.ask("descriptors()") == ["0", "1", "2", "3"]
            target.ask("os.closerange(3, 2**16), leaf(), time.sleep(0.6), leaf()")
        assert dump(target.pid)["threads"] and os.listdir("tmp") == []
    assert calls("leaf", yrs.load("part.prof").func_stats()) == 2


@pytest.mark.parametrize("how", ["paused", "listening"])
def test_a_daemon_is_reached_and_forking_gives_no_warning(how):
    source = """
        import pathlib, warnings
        warnings.simplefilter("always")
        def daemon():
            time.sleep(999)
        def fork():
            if (child := os.fork()) == 0:
                if (grandchild := os.fork()) == 0:
                    os.closerange(0, 2**16), daemon()
                pathlib.Path("pid").write_text(str(grandchild)), os._exit(0)
            os.waitpid(child, 0)
        serve()
    """
    with running(source, how) as target:
        for _ in range(20):
            target.ask("fork()")
        pid = int(wait_until(Path("pid").read_text))
        assert wait_until(lambda: listener_thread(pid)) and listener_thread(target.pid)
        assert names(dump_when(pid, MainThread="sleep")["threads"][0])[-1] == "daemon"
        assert "daemon" in [it.name for it in attach(pid, seconds=0.1).func_stats()]


def test_forking_gives_no_warning_while_clients_come_and_go():
    source = """
        import warnings
        warnings.simplefilter("always")
        ready()
        while not os.path.exists("done"):
            os.waitpid(os.fork() or os._exit(0), 0)
    """
    with running(source) as target:
        for _ in range(8):
            attach(target.pid, "--no-children", seconds=0.02), dump(target.pid)
        write("done", ""), target.finish()


def test_a_fork_that_nobody_asked_about_has_one_thread_until_a_client_comes():
    needs_debugger()
    source = """
        def worker():
            while True:
                time.sleep(0.01)
        child = os.fork() or worker()
        serve()
    """
    with running(source, "run") as target:
        dump_when(child := target.ask("child"), MainThread="sleep")
        assert len(threads_of(child)) == 1
        assert "worker" in [it.name for it in attach(target.pid).func_stats()]


@not_under_qemu("a child that was forked beside threads cannot start one")
def test_a_child_that_c_forks_drops_its_parents_guest():
    source = """
        import ctypes
        def fork():
            if (child := ctypes.PyDLL(None).fork()) == 0:
                while is_hooked():
                    time.sleep(0.01)
                os._exit(7)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        serve()
    """
    with running(source) as target, attached(target.pid, "--no-children"):
        assert target.ask("fork()") == 7


def test_a_child_that_c_forks_without_the_gil_gets_it_while_clients_come_and_go():
    source = """
        import ctypes
        fork = ctypes.CDLL(None).fork
        ready()
        while not os.path.exists("done"):
            os.waitpid(fork() or os._exit(0), 0)
    """
    with running(source) as target:
        for _ in range(8):
            attach(target.pid, "--no-children", seconds=0.02)
        write("done", ""), target.finish()


@not_under_qemu("a child that was forked beside threads cannot start one")
def test_it_keeps_no_process_alive_and_is_not_in_the_way_of_an_exec():
    done = python("""
        import os, subprocess, threading, yappi_rs as yrs
        def fork():
            if child := os.fork():
                print(os.waitpid(child, 0)[1])
        assert yrs.listen()
        thread = threading.Thread(target=fork)
        thread.start(), thread.join()
        count_threads = lambda: print(len(os.listdir("/proc/self/task")), flush=True)
        subprocess.run(["true"], preexec_fn=count_threads)
    """)
    assert set(done.stdout.split()) == {"0", "1"}


@pytest.mark.parametrize("wait", ["wait()", "start(wait).join()"])
def test_the_programs_own_use_of_the_signal_is_not_disturbed(wait):
    source = f"""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [{SIGNAL}])
        def wait():
            print(signal.sigwait([{SIGNAL}]), flush=True)
        ready(), input(), {wait}, serve()
    """
    with running(source, "listening") as target:
        dump(target.pid), target.process.send_signal(SIGNAL), dump(target.pid)
        assert target.ask("") == SIGNAL


def test_a_client_never_takes_another_process_for_one_that_has_ended():
    with running("serve()") as target:
        held = yrs._core.Target(target.pid)
    with pytest.raises(yrs.YappiError, match="has ended"):
        held.dump(None, False, False)


@not_under_qemu("the process has a thread of qemu's")
def test_it_can_be_turned_off():
    with running("serve()", "run", "--no-listen") as target:
        assert not listener_thread(target.pid)
    with running("serve()", "listening", env=os.environ | {"YAPPI_RS_NO_LISTEN": "1"}) as target:
        assert target.ask("yrs.listen()") is False and not listener_thread(target.pid)
    with running("serve()", "listening") as target, attached(target.pid) as client:
        assert target.ask("yrs.listen(False)") is False
        wait_until(lambda: len(threads_of(target.pid)) == 1)
        assert client.wait(60) == 0 and not target.ask("is_hooked()")
        assert target.ask("yrs.listen(), yrs.listen()") == (True, True)
        assert len(threads_of(target.pid)) == 3
    assert "--no-listen" in refusal("run", "--paused", "--no-listen", write("app.py", ""))


def test_a_paused_run_reaches_the_pythons_that_it_starts_or_becomes():
    child = write("child.py", "print('ready', flush=True); input()")
    for start, options in [
        (f"import subprocess; subprocess.run([sys.executable, {child!r}])", ["--children"]),
        (f"os.execv(sys.executable, [sys.executable, {child!r}])", []),
    ]:
        with running(start, "paused", *options) as target:
            assert listener_thread([target.pid, *yrs._core.Target(target.pid).workers()][-1])
            print(file=target.process.stdin), target.finish()
    assert cli("run", "--paused", "-c", "print(1)").stdout == "1\n"
