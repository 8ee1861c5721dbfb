"""The causes of waiting, on waits whose length is known by construction."""

import gc
import json
import os
import socket
import threading
import time

import gevent
import pytest
from helpers import (
    CAUSES,
    DATA,
    EMULATOR,
    cli,
    compile_library,
    glibc_only,
    has_gil,
    hold_the_gil,
    in_thread,
    nodes,
    posix_only,
    profile_of,
    python,
    refusal,
    row,
    spin,
    times_waits,
    together,
    write,
)

import yappi_rs as yrs

pytestmark = times_waits
LONG = 0.3


def near(seconds):
    return pytest.approx(seconds, rel=0.1)


def nap():
    time.sleep(LONG)


def read():
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(TimeoutError):
        ours.settimeout(LONG)
        ours.recv(1)


def give_up():
    with (lock := threading.Lock()):
        lock.acquire(timeout=LONG)


def assert_adds_up(fields, ending):
    nanoseconds = [round(fields[f"{it}_{ending}"] * 1e9) for it in ("wait", *CAUSES)]
    assert nanoseconds[0] == sum(nanoseconds[1:])


@pytest.mark.parametrize("probes_only", [False, True])
def test_each_kind_of_row_has_each_cause(recording, probes_only):
    @yrs.probe
    def work():
        nap()
        read()
        give_up()

    def tagged():
        with yrs.tag("all"):
            work()

    with recording(probes_only=probes_only, lines=[work]):
        in_thread(tagged, name="worker")
    profile = yrs.snapshot()
    (thread,), lines = profile.thread_stats(tag="all"), list(profile.line_stats())
    (node,) = (it for it in nodes(profile.call_tree()) if it["name"] == "work")
    # Without a GIL, the thread may also wait for one of the interpreter's locks outside `work`.
    outside = thread.wall_ttot - row("work").wall_ttot
    for cause, line in zip(("sleep", "io", "lock"), lines, strict=True):
        field = f"{cause}_ttot"
        # A busy machine is late in waking the thread, and the wait is then truly longer.
        least, most = LONG * 0.9, line.wall_ttot * 1.1
        for found in getattr(row("work"), field), getattr(line, field), node[field]:
            assert least < found <= most
        assert least < getattr(thread, field) <= most + outside
    assert (row("work").sleep_tsub > 0) == probes_only


def test_causes_add_up_to_the_wait_in_every_row_and_window(recording, folder):
    def mixed(depth=3):
        spin(0.002), time.sleep(0.002), threading.Event().wait(0.002), gevent.sleep(0.001)
        with yrs.tag(depth):
            return depth and mixed(depth - 1)

    def read_windows():
        for number in range(20):
            yrs.snapshot(reset=True).save(f"{number}.prof"), time.sleep(0.002)

    with recording(lines=[mixed]):
        together(mixed, mixed, mixed, read_windows)
    yrs.snapshot().save("last.prof")
    for source in "5.prof", ".":
        yrs.export(source, output := folder / ".all.json")
        document = json.loads(output.read_text())
        for key in "threads", "tags", "lines", "functions", "edges", "paths":
            for fields in document[key]:
                assert_adds_up(fields, "ttot")
                "wait_tsub" in fields and assert_adds_up(fields, "tsub")
        for cause in "gil", "lock":
            blamed = sum(it["time"] for it in document["contention"] if it["cause"] == cause)
            total = sum(it[f"{cause}_ttot"] for it in document["threads"])
            assert blamed == pytest.approx(total, abs=1e-9)
    assert total > 0


@pytest.mark.timing
@pytest.mark.skipif(not has_gil(), reason="there is no GIL")
def test_waiting_for_the_gil_is_not_the_call_that_gave_it_up(recording):
    ready, marks = threading.Event(), {}

    def victim():
        marks["due"] = time.perf_counter() + LONG
        ready.set(), time.sleep(LONG)

    def hog():
        ready.wait(), hold_the_gil(3 * LONG)
        marks["freed"] = time.perf_counter()

    with recording():
        together(hog, victim)
    it = row("victim")
    assert (it.sleep_tsub, it.gil_tsub) == (near(LONG), near(marks["freed"] - marks["due"]))


@glibc_only
def test_a_gil_that_is_switched_on_in_a_free_threaded_build_is_seen_too():
    source = """
        import ctypes, threading, time, yappi_rs as yrs
        def victim(): time.sleep(0.1)
        with yrs.run():
            (thread := threading.Thread(target=victim)).start()
            time.sleep(0.05); ctypes.PyDLL(None).usleep(500_000); thread.join()
        print(yrs.snapshot().contention("gil")[0].waiter.function)
    """
    assert python(source, env=os.environ | {"PYTHON_GIL": "1"}).stdout == "victim\n"


def seconds_without_a_processor():
    with open("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1]) / 1e9


@pytest.mark.timing
def test_a_busy_processor_is_told_apart_from_io(recording, busy_processor):
    ours, theirs = socket.socketpair()

    def both():
        end = time.thread_time() + LONG
        while time.thread_time() < end:
            pass
        try:
            ours.settimeout(LONG), ours.recv(1)
        except TimeoutError:
            pass

    with ours, theirs, recording():
        spin(LONG)
        before = seconds_without_a_processor()
        both()
        kept_off = seconds_without_a_processor() - before
    computing, mixed = row("spin"), row("both")
    assert computing.preempted_tsub == near(computing.wait_tsub) and computing.wait_tsub > LONG / 2
    # A virtual machine's host may take time too, which the kernel does not put down to any thread.
    assert mixed.preempted_tsub == near(kept_off) and kept_off > LONG / 2
    assert mixed.io_tsub == near(mixed.wait_tsub - kept_off) and mixed.io_tsub > LONG * 0.9


@pytest.mark.timing
@pytest.mark.parametrize("backend", ["native_thread", "greenlet"])
def test_a_greenlet_that_is_switched_out_is_parked(recording, backend):
    def parks():
        gevent.sleep(LONG)

    yrs.set_context_backend(backend)
    with recording():
        gevent.spawn(parks).join()
    assert row("parks").parked_ttot == near(row("parks").wall_ttot) and row("parks").io_ttot < 0.03
    parked = max(it.parked_ttot for it in yrs.snapshot().thread_stats())
    assert parked > LONG / 2 if backend == "greenlet" else parked == 0


@pytest.mark.timing
def test_gevents_patched_locks_and_sleeps_are_parking_and_its_real_threads_block():
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, threading, time, yappi_rs as yrs
        def patched(): threading.Event().wait(0.15); time.sleep(0.15)
        def real(): monkey.get_original("time", "sleep")(0.3)
        with yrs.run():
            job = gevent.get_hub().threadpool.spawn(real)
            patched(); job.get()
        for name, cause in ("patched", "parked"), ("real", "sleep"):
            (row,) = yrs.get_func_stats(filter={"name": name})
            print(getattr(row, f"{cause}_ttot") / row.wall_ttot)
    """
    assert [float(it) for it in python(source).stdout.split()] == [near(1), near(1)]


def test_the_collector_is_told_apart_from_the_function_that_allocates(recording):
    marks, callbacks = [], list(gc.callbacks)

    def build():
        return [[[]] for _ in range(400_000)]

    gc.callbacks.append(mark := lambda *_: marks.append(time.thread_time()))
    try:
        with recording():
            marks.clear(), build(), spin(0.05)
            collected = sum(marks[1::2]) - sum(marks[: len(marks) // 2 * 2 : 2])
    finally:
        gc.callbacks.remove(mark)
    assert row("build").gc_ttot == near(collected) and collected < row("build").cpu_ttot
    assert (row("spin").gc_ttot, gc.callbacks) == (0, callbacks)
    assert yrs.get_thread_stats()[0].gc_ttot >= row("build").gc_ttot


@pytest.mark.timing
def test_a_wait_that_is_still_going_on_has_its_cause_so_far(recording):
    done = threading.Event()
    with recording():
        (thread := threading.Thread(target=done.wait, name="idle")).start()
        time.sleep(LONG)
        (it,) = (it for it in yrs.get_thread_stats() if it.thread_name == "idle")
        done.set(), thread.join()
    assert it.lock_ttot == near(it.wall_ttot)


def test_they_can_be_turned_off_and_are_then_absent(folder):
    profile_of(nap, waits=False).save("off.prof")
    cli("run", "--no-waits", "-o", "run.prof", "-c", "import time; time.sleep(0.01)")
    for name in "off.prof", "run.prof":
        thread = yrs.load(name).thread_stats()[0]
        assert [getattr(thread, f"{it}_ttot") for it in (*CAUSES, "gc")] == [None] * 7
        assert thread.wait_ttot > 0 and yrs.load(name).contention() == []
        note = "note: the causes of waiting were not recorded: they were turned off\n"
        assert cli("show", name, "--waits").stdout.endswith(note)
        assert "turned off" in refusal("export", name, "-o", "a.svg", "--measure", "gil")


def test_a_session_that_was_partly_without_them_lacks_them_in_any_order():
    with yrs.run():
        time.sleep(0.01)
    first = yrs.snapshot(reset=True)
    second = profile_of(time.sleep, 0.01, waits=False)
    assert first.thread_stats()[0].sleep_ttot > 0
    assert first + second == second + first
    assert (first + second).thread_stats()[0].sleep_ttot is None


def test_a_file_of_the_first_release_lacks_them():
    assert {it.gil_tsub for it in yrs.load(DATA / "version-1.prof").func_stats()} == {None}
    assert "earlier release" in cli("show", DATA / "version-1.prof", "--waits").stdout


def test_the_collectors_time_is_absent_if_the_program_takes_our_callback_out():
    with yrs.run():
        gc.callbacks.pop(), time.sleep(0.01)
    thread = yrs.get_thread_stats()[0]
    assert thread.gc_ttot is None and thread.sleep_ttot > 0


# Finds the words of the interpreter's data that point into our library.
SLOTS = """
    import ctypes, os, sys, threading, time, yappi_rs as yrs
    def mappings(is_wanted):
        rows = [line.split() for line in open("/proc/self/maps")]
        spans = [(*(int(it, 16) for it in row[0].split("-")), row[1], row[-1]) for row in rows]
        return [it for it in spans if is_wanted(it)]
    inside = ctypes.cast(ctypes.pythonapi.PyEval_RestoreThread, ctypes.c_void_p).value
    ((*_, interpreter),) = mappings(lambda it: it[0] <= inside < it[1])
    core = os.path.realpath(yrs._core.__file__)
    ((low, high, *_),) = mappings(lambda it: "x" in it[2] and it[3] == core)
    def data(): return mappings(lambda it: it[3] == interpreter and "x" not in it[2])
    def slots():
        found = set()
        for start, end, *_ in data()[-3:]:
            words = memoryview(ctypes.string_at(start, end - start)).cast("Q")
            found |= {start + 8 * at for at, word in enumerate(words) if low <= word < high}
        return found
    yrs.start(waits=False); others = slots(); yrs.stop(); yrs.clear_stats()
    def rebound(): return slots() - others
    libc = ctypes.CDLL(None, use_errno=True)
    def pages(addresses): return [ctypes.c_size_t(it & -4096) for it in addresses]
    def report():
        yrs.snapshot().save("a.prof"); print(yrs.get_thread_stats()[0].sleep_ttot)
"""


@glibc_only
def test_nothing_stays_rebound_or_writable_after_a_stop():
    source = """
    before = data()
    for _ in range(2):
        yrs.start(); assert len(rebound()) >= 7 and data() == before
        yrs.stop(); assert not rebound() and data() == before
    """
    assert python(SLOTS + source).stderr == ""


@glibc_only
def test_a_tool_that_rebinds_after_us_keeps_its_slot_and_the_causes_are_absent(folder):
    source = """
    yrs.start(); slot = min(rebound())
    libc.mprotect(*pages([slot]), 4096, 3)
    word = ctypes.c_size_t.from_address(slot)
    # A stub that goes on to what it found there: movabs rax, ours; jmp rax.
    import mmap; stub = mmap.mmap(-1, 4096, prot=7)
    stub.write(b"\\x48\\xb8" + bytes(word) + b"\\xff\\xe0")
    word.value = theirs = ctypes.addressof(ctypes.c_char.from_buffer(stub))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(stub))
    for _ in range(2):
        (thread := threading.Thread(target=time.sleep, args=[0.01])).start(); thread.join()
        yrs.stop(); report(); yrs.clear_stats(); yrs.start()
    assert word.value == theirs
    """
    if os.uname().machine != "x86_64":
        pytest.skip("the stub is x86-64 code")
    assert python(SLOTS + source).stdout == "None\nNone\n"
    assert "another tool has rebound" in cli("show", "a.prof").stdout


@glibc_only
def test_where_the_imports_are_sealed_the_causes_are_absent_and_one_line_says_so(folder):
    source = """
    yrs.start(); found = rebound(); yrs.stop(); yrs.clear_stats()
    is_protected = any(a <= min(found) < b and "w" not in how for a, b, how, _ in data())
    MSEAL = 462
    if not is_protected or any(libc.syscall(MSEAL, it, 4096, 0) for it in pages(found)):
        sys.exit(77)
    with yrs.run(): time.sleep(0.01)
    report()
    """
    done = python(SLOTS + source, status=None)
    if done.returncode == 77:
        pytest.skip("needs mseal, and a Python whose imports are read-only")
    assert (done.stdout, done.stderr) == ("None\n", "")
    (note,) = (it for it in cli("show", "a.prof").stdout.splitlines() if "not recorded" in it)
    assert "does not let" in note


@posix_only
@pytest.mark.skipif(EMULATOR == "qemu", reason="qemu aborts in a threaded program's fork")
def test_signals_and_forks_in_the_middle_of_waits_go_as_they_would(folder):
    source = """
        import os, signal, threading, time, warnings, yappi_rs as yrs
        warnings.simplefilter("ignore")
        class Rang(Exception): pass
        def ring(*_): raise Rang
        signal.signal(signal.SIGALRM, ring)
        yrs.start()
        (lock := threading.Lock()).acquire()
        for _ in range(3): threading.Thread(target=lock.acquire, daemon=True).start()
        threading.Thread(target=lambda: [time.sleep(0) for _ in iter(int, 1)], daemon=True).start()
        for wait in lock.acquire, lambda: time.sleep(60), lambda: lock.acquire(timeout=60):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try: wait()
            except Rang: print("rang", flush=True)
        for _ in range(20):
            if (child := os.fork()) == 0:
                def nap(): time.sleep(0.002)
                (thread := threading.Thread(target=nap)).start(); thread.join()
                os._exit(yrs.get_func_stats(filter={"name": "nap"}).pop().sleep_tsub == 0)
            assert os.waitpid(child, 0)[1] == 0
    """
    done = python(source)
    assert (done.stdout, done.stderr) == ("rang\n" * 3, "")


@glibc_only
def test_a_thread_that_is_cancelled_while_it_waits_leaves_the_process_running():
    source = """
        import ctypes, threading, time, yappi_rs as yrs
        yrs.start()
        (lock := threading.Lock()).acquire()
        for wait in lock.acquire, lambda: time.sleep(60):
            (thread := threading.Thread(target=wait, daemon=True)).start()
            time.sleep(0.2)
            ctypes.CDLL(None).pthread_cancel(ctypes.c_ulong(thread.ident))
        time.sleep(0.1); print(len(yrs.get_thread_stats()), flush=True)
        ctypes.CDLL(None)._exit(0)
    """
    assert python(source).stdout == "3\n"


@pytest.mark.parametrize("order", ["yrs.run(), tracker", "tracker, yrs.run()"])
def test_beside_memray(folder, order):
    pytest.importorskip("memray")
    source = f"""
        import memray, threading, time, yappi_rs as yrs
        def nap(): bytes(1 << 20); time.sleep({LONG})
        tracker = memray.Tracker("memory.bin")
        with {order}:
            (thread := threading.Thread(target=nap)).start(); thread.join()
        print(max(it.sleep_ttot for it in yrs.get_thread_stats()))
        print(memray.FileReader("memory.bin").metadata.peak_memory >= 1 << 20)
    """
    slept, has_memory = python(source).stdout.split()
    assert float(slept) > LONG / 2 and has_memory == "True"


def test_every_view_takes_a_cause(folder):
    profile_of(lambda: (nap(), give_up(), give_up())).save("a.prof")
    profile_of(nap).save("b.prof")
    for cause, name in ("sleep", "nap"), ("lock", "give_up"):
        shown = cli("show", "a.prof", "--by", "function", "--sort", cause, "--json").stdout
        assert json.loads(shown)["functions"][0]["name"] == name
        cli("export", "a.prof", "-o", "a.folded", "--measure", cause)
        (stack,) = (folder / "a.folded").read_text().splitlines()
        assert f";{name} (" in stack
    lines = cli("show", "a.prof").stdout.splitlines()
    heading = next(it for it in lines if it.startswith("thread ")).split()
    assert {"lock", "sleep"} < set(heading) and "parked" not in heading
    gate = "diff", "b.prof", "a.prof", "--fail-on"
    assert "give_up" in cli(*gate, "lock_tsub>+100ms", status=1).stderr
    assert "Changes in lock_tsub" in cli(*gate, "parked_tsub>+1ms", "--sort", "lock").stdout
    with pytest.raises(yrs.YappiError, match="cause must be"):
        yrs.Profile().contention("io")


@pytest.mark.parametrize("probes_only", [False, True])
def test_a_threads_first_wait_needs_no_lock_that_a_loading_library_holds(folder, probes_only):
    constructor = """
        #include <unistd.h>
        extern void *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
        __attribute__((constructor)) static void load(void) {
            for (int turn = 0; turn < 5; turn++) {
                usleep(100000);
                PyEval_RestoreThread(PyEval_SaveThread());
            }
        }
    """
    compile_library("-o", "slow.so", write("slow.c", constructor))
    source = f"""
        import _imp, importlib.util, threading, time, yappi_rs as yrs
        def first_call(): pass
        (thread := threading.Thread(target=lambda: (time.sleep(0.2), first_call()))).start()
        time.sleep(0.05); yrs.start(probes_only={probes_only})
        try: _imp.create_dynamic(importlib.util.spec_from_file_location("slow", "./slow.so"))
        except ImportError: thread.join(); print("loaded")
    """
    assert python(source, timeout=30).stdout == "loaded\n"


def test_stopping_in_the_middle_of_a_collection_skips_none_of_the_programs_callbacks():
    source = """
        import gc, yappi_rs as yrs
        gc.disable(); yrs.start()
        gc.callbacks += [lambda *_: yrs.stop(), lambda phase, _: print(phase)]
        gc.collect(); gc.callbacks.clear()
    """
    assert python(source).stdout == "start\nstop\n"


@pytest.mark.timing
@pytest.mark.skipif(not has_gil(), reason="there is no GIL")
def test_two_hogs_that_share_a_processor_wait_for_the_gil(recording):
    def hog():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        spin(LONG)

    with recording():
        together(hog, hog)
    # Each waits at least while the other computes, less the first one's head start.
    assert row("spin").gil_tsub > 0.9 * 2 * LONG


@pytest.mark.timing
@times_waits
def test_without_the_run_delay_preemption_is_not_called_io(folder):
    source = """
        import os, resource, subprocess, sys, time, select, yappi_rs as yrs
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        def work():
            end = time.thread_time() + 0.2
            while time.thread_time() < end: pass
            select.select([], [], [], 0.01), time.sleep(0.05)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with yrs.run():
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
            work()
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        rival.kill(), yrs.snapshot().save("a.prof")
    """
    python(source)
    work = row("work", yrs.load("a.prof").func_stats())
    assert (work.io_tsub, work.preempted_tsub) == (None, None) and work.sleep_tsub > 0.04
    assert "how much preemption was not recorded" in cli("show", "a.prof", "--waits").stdout
    for name in "a.html", "a.svg", "a.pb.gz":
        cli("export", "a.prof", "-o", name)
