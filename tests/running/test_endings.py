"""However a program ends under `yrs run`, it ends as it would alone, and is saved."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import (
    EMULATOR,
    YRS,
    calls,
    cli,
    execute,
    linux_only,
    not_under_qemu,
    posix_only,
    wait_until,
)
from launched import same_as_alone, saved, script, started

import yappi_rs as yrs

pytestmark = posix_only


@pytest.mark.parametrize("options", [(), ("--every", "0.01")])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGQUIT", "SIGINT", "SIGUSR1", "SIGRTMIN"])
def test_a_program_stuck_in_c_is_saved_with_its_open_calls(folder, name, options):
    if not hasattr(signal, name):
        pytest.skip(f"there is no {name} here")
    if name == "SIGQUIT" and EMULATOR == "qemu":
        pytest.skip("qemu reports a signal that dumps core")
    source = "def stuck(): os.write(1, b'ready\\n'); sum(range(10**14))\nstuck()"
    with started(source, *options) as process:
        process.send_signal(getattr(signal, name))
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == -getattr(signal, name)
    found = {it.name: (it.ncall, it.nopen) for it in saved()}
    assert (found["leaf"], found["stuck"]) == ((1, 0), (1, 1))
    # Emulated imports take long enough to push the call off the first screen.
    view = ["--by", "function", "--mine"] if EMULATOR else []
    assert " open " in cli("show", "out.prof", *view).stdout


@pytest.mark.parametrize(
    "hook, has_timers", [("auto", True), ("setprofile", True), ("auto", False)]
)
def test_threads_that_are_stopped_inside_the_profiler_or_malloc_are_saved(folder, hook, has_timers):
    source = f"""
        if not {has_timers} and sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_SIGPENDING, (0, 0))
        def churn(): return [bytes(900) for _ in range(3)]
        def spin():
            while True: churn()
        for _ in range(3): threading.Thread(target=spin).start()
        while len(sys._current_frames()) < 4: pass
        ready(); spin()
    """
    for _ in range(10):
        with started(source, "--hook", hook, env=os.environ | {"MALLOC_ARENA_MAX": "1"}) as process:
            process.terminate()
            assert process.communicate(timeout=60) == ("", "")
        assert process.returncode == -signal.SIGTERM and calls("leaf", saved()) == 1
        assert len(yrs.load("out.prof").thread_stats()) == 4


@linux_only
@not_under_qemu("the masks of signals that the kernel shows are qemu's")
def test_no_thread_runs_on_while_the_profile_is_saved(folder):
    # The output is a pipe, so the save lasts until the test reads it.
    source = """
        def answer(): sys.stdin.read(); open("after", "w")
        threading.Thread(target=answer).start()
        ready(); signal.pause(); open("after", "w")
    """
    os.mkfifo("out.prof")
    with started(source) as process:
        process.terminate()

        def is_held(thread):
            with open(f"/proc/{process.pid}/task/{thread}/status") as status:
                return "SigBlk:\t0000000000000000" not in status.read()

        wait_until(lambda: all(map(is_held, os.listdir(f"/proc/{process.pid}/task"))))
        process.stdin.close()
        profile = yrs.Profile.from_bytes((folder / "out.prof").read_bytes())
    assert process.returncode == -signal.SIGTERM and not os.path.exists("after")
    assert calls("leaf", profile.func_stats()) == 1


@not_under_qemu("such a thread often runs on without the profiler too")
@pytest.mark.parametrize(
    "sending",
    [
        "os.kill(os.getpid(), signal.SIGTERM)",
        "os.killpg(0, signal.SIGHUP)",
        "signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)",
    ],
)
def test_a_thread_that_signals_its_own_process_does_not_run_on(folder, sending):
    source = f"""
        def send(): {sending}; os.write(1, b"ran on")
        threading.Thread(target=send).start(); time.sleep(60)
    """
    assert same_as_alone(source, start_new_session=True) == []
    assert calls("send", saved()) == 1


@pytest.mark.parametrize("crash", ["os.abort()", "import ctypes; ctypes.string_at(0)"])
def test_a_crash_is_saved_and_said(folder, crash):
    (notice,) = same_as_alone(crash)
    assert "crashed with SIG" in notice and yrs.load("out.prof").gaps == [notice[5:]]
    assert calls("leaf", saved()) == 1


def test_a_save_without_the_gil_has_the_threads_latest_names(folder):
    source = """
        def work(): threading.current_thread().name = "renamed"; ready(); time.sleep(60)
        threading.current_thread().name = "boss"
        threading.Thread(target=work).start()
    """
    with started(source) as process:
        process.terminate()
    assert {it.thread_name for it in yrs.load("out.prof").thread_stats()} == {"boss", "renamed"}


@linux_only
@not_under_qemu("a process 1 that has crashed never ends")
def test_pid_1_is_saved_at_sigterm_and_goes_on(folder):
    prefix = "unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"
    if execute(*prefix, "true", status=None).returncode:
        pytest.skip("no pid namespace can be made here")
    source = """
        signal.signal(signal.SIGUSR1, lambda *_: print("woken"))
        ready(); signal.pause(); print("after"); leaf()
    """
    with started(source, prefix=prefix) as process:
        with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
            pid = int(children.read())
        wait_until(lambda: (folder / f"/proc/{pid}/stat").read_text().split()[2] == "S")
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: os.path.exists("out.prof"))
        assert calls("leaf", saved()) == 1
        os.kill(pid, signal.SIGUSR1)
        assert process.communicate(timeout=60) == ("woken\nafter\n", "")
    assert (process.returncode, calls("leaf", saved())) == (0, 2)
    crash = script("import ctypes; ctypes.string_at(0)")
    assert "crashed" in execute(*prefix, *YRS, "run", "-o", "a.prof", crash, status=None).stderr


@pytest.mark.parametrize("ending", ["sys.exit(3)", "os._exit(3)"])
def test_ctrl_c_during_the_last_save_changes_neither_it_nor_the_status(folder, ending):
    # The output is a pipe, so the save lasts until the test reads it.
    source = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if os.fork() == 0:
            os.close(1); os.close(2); sys.stdin.read(); os.kill(os.getpid(), signal.SIGKILL)
        ready(); {ending}
    """
    os.mkfifo("out.prof")
    with started(source, "--children", env=os.environ | {"TMPDIR": str(folder)}) as process:
        wait_until(lambda: list(folder.glob("yrs-run-*/.lock")))
        process.send_signal(signal.SIGINT)
        profile = yrs.Profile.from_bytes((folder / "out.prof").read_bytes())
        assert process.stderr.readline() == "yrs: 1 of 2 processes saved\n"
    assert (process.returncode, calls("leaf", profile.func_stats())) == (3, 1)


def test_errors_from_the_functions_that_we_intercept_are_untouched(folder):
    source = """
        import pickle, traceback
        for call in [
            lambda: os._exit("x"), lambda: os._exit(2**70), lambda: os._exit(1, 2),
            lambda: os.execv("/nowhere", ["x"]), lambda: os.execv(sys.executable, []),
            lambda: os.execv(sys.executable, ["python", "x" * 10**6]), lambda: os.execve(1, 2, 3),
            lambda: os.kill(), lambda: os.kill("a", 15), lambda: signal.signal(9, print),
        ]:
            try: call()
            except Exception: traceback.print_exc()
        print(os._exit, type(os.fork), pickle.loads(pickle.dumps(os.kill)) is os.kill)
        leaf()
    """
    assert same_as_alone(source) == []
    assert calls("leaf", saved()) == 2 and not any(it.nopen for it in saved())


@pytest.mark.parametrize("options", [(), ("--children",), ("--every", "0.001")])
def test_a_fork_loses_no_signal_blocks_none_and_gives_no_warning(folder, options):
    source = """
        import warnings; warnings.simplefilter("error")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for n in range(40):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.00005 + n * 2e-5)
                if os.fork() == 0: os._exit(0)
                # Python misses a signal that comes just as a sleep begins, until that ends.
                for _ in range(2000): time.sleep(0.01)
                print("lost")
            except KeyboardInterrupt: pass
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """
    same_as_alone(source, *options)


@pytest.mark.parametrize("lingers", [False, True])
@not_under_qemu("the process has a thread of qemu's")
def test_a_child_forked_from_a_thread_ends_with_its_last_thread(folder, lingers):
    source = f"""
        import warnings; warnings.simplefilter("ignore")
        def late(): time.sleep(0.1); leaf()
        def work():
            if (pid := os.fork()) == 0:
                threading.Thread(target=late).start() if {lingers} else leaf()
                sys.exit()
            print(os.waitpid(pid, 0)[1])
        threading.Thread(target=work).start()
        while threading.active_count() > 1: time.sleep(0.01)
    """
    assert same_as_alone(source, "--children") == ["yrs: 2 of 2 processes saved"]
    assert calls("leaf", saved()) == 2


def test_windows_run_none_of_the_programs_code(folder):
    source = """
        import gc
        from unittest import mock
        threads = set()
        class Cycle:
            def __init__(self): self.me = self
            def __del__(self): threads.add(threading.get_ident())
        gc.set_threshold(1)
        names = "os.path.join", "os.listdir", "os.getpid", "time.monotonic", "time.time_ns"
        mocks = [mock.patch(name, side_effect=AssertionError).start() for name in names]
        for _ in range(100): Cycle(); time.sleep(0.002)
        print(len(threads), len(sys._current_frames()), [it.call_count for it in mocks])
    """
    assert same_as_alone(source, "--every", "0.001") == []
    assert calls("Cycle.__init__", saved()) == 100


@linux_only
@pytest.mark.parametrize("ending", ["", "os._exit(0)", "os.kill(os.getpid(), signal.SIGTERM)"])
def test_a_program_may_take_or_close_every_descriptor(folder, ending):
    source = f"""
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        for _ in range(300):
            os.closerange(3, 32)
            numbers = [os.open(os.devnull, os.O_RDONLY) for _ in range(29)]
            assert numbers == list(range(3, 32)); time.sleep(0.0005)
        leaf(); {ending}
    """
    assert same_as_alone(source, "--every", "0.001") == []
    assert calls("leaf", saved()) == 2


def test_nothing_is_written_to_files_that_have_taken_the_streams_places(folder):
    source = """
        data = os.open("data", os.O_WRONLY | os.O_CREAT)
        os.dup2(data, 1); os.dup2(data, 2); os.write(1, b"abc"); os.system("true")
    """
    done = cli("run", script(source))
    assert (folder / "data").read_bytes() == b"abc"
    assert "calls of" in done.stdout and "add --children" in done.stdout + done.stderr

    closed = ["sh", "-c", '"$@" >&-', "sh", *YRS, "run"]
    done = execute(*closed, script("os.write(os.open('more', os.O_WRONLY | os.O_CREAT), b'abc')"))
    assert (folder / "more").read_bytes() == b"abc" and "calls of" in done.stderr


def test_a_reader_sees_the_end_of_a_stream_that_the_program_closes(folder):
    with started("ready(); os.close(1); os.close(2); sys.stdin.read()") as process:
        assert (process.stdout.read(), process.stderr.read(), process.poll()) == ("", "", None)


def test_a_program_that_runs_or_clears_its_exit_functions_is_saved_whole(folder):
    same_as_alone("import atexit; atexit._run_exitfuncs(); atexit._clear(); leaf()")
    assert calls("leaf", saved()) == 2


def test_ctrl_c_while_python_takes_the_program_apart(folder):
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Slow:
            def __del__(self, write=os.write, sleep=time.sleep):
                sleep(0.3); write(1, b"ready\\n"); sleep(60)
        slow = Slow()
    """
    with started(source, "--children") as process:
        process.send_signal(signal.SIGINT)
    assert (process.returncode, calls("leaf", saved())) == (-signal.SIGINT, 1)


def test_an_abort_among_busy_threads(folder):
    source = """
        def spin():
            while True: leaf()
        for _ in range(3): threading.Thread(target=spin).start()
        time.sleep(0.01); os.abort()
    """
    for _ in range(10):
        cli("run", "-o", "out.prof", script(source), status=-signal.SIGABRT)
        assert calls("spin", saved()) > 0
        os.remove("out.prof")


def test_an_overflow_of_the_c_stack(folder):
    source = """
        import ctypes
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 19, 1 << 19))
        nested = iter([])
        for _ in range(200_000): nested = map(int, nested)
        next(nested)
    """
    (notice,) = same_as_alone(source)
    assert "crashed with SIGSEGV" in notice and calls("leaf", saved()) == 1


@linux_only
def test_a_fork_hook_that_blocks_does_not_keep_sigterm_out(folder):
    source = """
        os.register_at_fork(after_in_parent=lambda: (ready(), time.sleep(600)))
        if os.fork() == 0: os._exit(0)
    """
    with started(source) as process:
        process.terminate()
        assert "the profile was not saved" in process.stderr.read()
    assert process.returncode == -signal.SIGTERM


@linux_only
@pytest.mark.parametrize("lingers_us", [1, 200_000], ids=["first", "last"])
@not_under_qemu("the process has a thread of qemu's")
def test_a_main_thread_that_ends_by_itself(folder, lingers_us):
    # A thread-local's destructor decides whether the main thread or ours is the last to end.
    same_as_alone(f"""
        import ctypes
        libc, key = ctypes.CDLL(None), ctypes.c_ulong()
        libc.pthread_key_create(ctypes.byref(key), libc.usleep)
        libc.pthread_setspecific(key, ctypes.c_void_p({lingers_us}))
        libc.puts(b"still in C's buffer")
        libc.pthread_exit(None)
    """)
    assert calls("leaf", saved()) == 1


def test_curses_still_tidies_up_on_sigterm(folder):
    pytest.importorskip("curses")
    source = "import curses; curses.initscr(); os.kill(os.getpid(), signal.SIGTERM)"
    same_as_alone(source, env=os.environ | {"TERM": "xterm"})
    assert calls("leaf", saved()) == 1


def test_an_output_that_names_a_descriptor_does_not_follow_it(folder):
    source = 'os.dup2(os.open("data", os.O_WRONLY | os.O_CREAT), 1); os.write(1, b"abc")'
    environment = os.environ | {"TMPDIR": str(folder)}
    done = cli("run", "-o", "/dev/stdout", script(source), env=environment)
    assert (folder / "data").read_bytes() == b"abc" and "saved it as" in done.stderr
    with open("log", "a") as log:
        cli("run", "-o", "/dev/stdout", "app.py", capture_output=False, stdout=log, status=2)


@linux_only
def test_a_full_pipe_does_not_keep_the_process_from_exiting(folder):
    source = "import fcntl; os.write(1, bytes(fcntl.fcntl(1, fcntl.F_GETPIPE_SZ)))"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*YRS, "run", script(source)], **pipes) as process:
        assert process.wait(60) == 0 and b"calls of" in process.stderr.read()


def test_the_summary_follows_what_c_has_printed(folder):
    done = cli("run", script("import ctypes; ctypes.CDLL(None).puts(b'first')"))
    assert done.stdout.startswith("first\n")


@linux_only
@pytest.mark.parametrize("options, megabytes", [((), 30), (("--every", "0.01"), 30 + 64)])
@not_under_qemu("the memory and its limits are qemu's")
def test_our_threads_leave_a_limited_address_space_to_the_program(folder, options, megabytes):
    limited = "sh", "-c", 'ulimit -v 1500000 && exec "$@"', "sh"
    source = script("""
        if os.fork() == 0: os._exit(0)
        time.sleep(0.1); print(open('/proc/self/statm').read().split()[0])
    """)
    alone = int(execute(*limited, sys.executable, source).stdout)
    ours = int(execute(*limited, *YRS, "run", *options, "-o", "out/", source).stdout)
    assert (ours - alone) * os.sysconf("SC_PAGESIZE") < megabytes << 20
