"""Seeded, bounded stress: python tests/stress.py [--seconds N] [--seed N]

Rounds alternate between the hooks and between two kinds. In a *chaotic* round any thread starts,
stops, clears and reconfigures, with or without a budget, and nothing may crash, hang or raise.
In an *exact* round recording stays on while threads read, reset and pop, and every marked call
must be counted exactly once.
In two rounds of three, another process also dumps this one and attaches to it.
"""

import _thread
import argparse
import asyncio
import contextvars
import ctypes
import faulthandler
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import greenlet

import yappi_rs as yrs
from yappi_rs.testing import call_budget
from yappi_rs.wsgi import ProfileMiddleware

HOOKS = ["setprofile"] if sys.version_info < (3, 12) else ["monitoring", "setprofile"]
ROUND_SECONDS = 0.4
THREADS = 4
LIBC = ctypes.CDLL(None) if os.name == "posix" else None
LOCAL, VARIABLE = threading.local(), contextvars.ContextVar("stress")
WORKER = threading.local()
LOCK, POOL = threading.Lock(), threading.Semaphore(1)


def marked(nap=0):
    nap and time.sleep(nap)


def tiny():
    pass


class Part:
    __slots__ = ()

    def solve(self):
        marked()


class Finalized:
    """A cycle whose finalizer uses the API, wherever the collector happens to run it."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        yrs.get_mem_usage()
        with yrs.probe("finalizer"):
            pass


@types.coroutine
def park():
    yield


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


# Each kind of work gives the number of times that it called `marked`.


def plain_calls(chance):
    count = chance.randrange(300)
    with yrs.tag(chance.randrange(5)), yrs.probe("region"):
        for _ in range(count):
            Part().solve()
    return count


def exceptions(chance):
    def endless():
        endless()

    try:
        endless() if chance.random() < 0.2 else [][0]
    except (RecursionError, IndexError):
        marked()
    return 1


def short_thread(chance):
    def work():
        LOCAL.value = Finalized()
        VARIABLE.set(Finalized())
        marked()

    in_thread(work)
    return 1


def raw_thread(chance):
    done = _thread.allocate_lock()
    done.acquire()
    _thread.start_new_thread(lambda: (marked(), done.release()), ())
    done.acquire()
    return 1


def c_thread(chance):
    if not LIBC:
        return 0
    body, handle = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: marked()), ctypes.c_void_p()
    assert LIBC.pthread_create(ctypes.byref(handle), None, body, None) == 0
    LIBC.pthread_join(handle, None)
    return 1


def contending(chance):
    with yrs.tag(chance.randrange(5)):
        if LOCK.acquire(timeout=chance.choice([0.0002, 60])):
            time.sleep(chance.random() / 2000)
            LOCK.release()
        with POOL:
            marked(), time.sleep(0)
    return 1


def wandering_coroutine(chance):
    @yrs.probe
    async def job():
        with yrs.probe("waiting"):
            while True:
                marked()
                await park()

    coroutine = job()
    coroutine.send(None)
    in_thread(lambda: coroutine.send(None))
    if chance.random() < 0.5:
        coroutine.close()
    return 2


def tasks(chance):
    async def job(n):
        with yrs.tag(n):
            marked()
            await asyncio.sleep(n % 2)

    async def main():
        jobs = [asyncio.create_task(job(n)) for n in range(4)]
        await asyncio.sleep(0)
        for it in jobs:
            it.cancel()

    asyncio.run(main())
    return 4


def started_work(chance):
    async def job(pool):
        await asyncio.get_running_loop().run_in_executor(pool, marked)

    async def main(pool):
        with yrs.tag(chance.randrange(5)):
            await asyncio.gather(job(pool), job(pool))

    with ThreadPoolExecutor(2) as pool, yrs.capture():
        asyncio.run(main(pool))
        return 2 + (not pool.submit(marked).cancel())


def greenlets(chance):
    def work():
        marked()
        greenlet.getcurrent().parent.switch()

    for it in [greenlet.greenlet(work) for _ in range(3)]:
        it.switch()
        it.switch() if chance.random() < 0.5 else it.throw()
    return 3


def short_lived_code(chance):
    exec(f"def made{chance.randrange(50)}(): pass\n(lambda: marked())()", {"marked": marked})
    Finalized()
    return 1


def captured(chance):
    with yrs.capture():
        marked()
    return 1


def budgeted(chance):
    """A budget counts exactly, whatever the other threads do to the profiler meanwhile."""
    space = {"__name__": "stress"}
    exec(f"def counted{WORKER.number}(): pass", space)
    function, count = space[f"counted{WORKER.number}"], chance.randrange(50)
    for _ in range(chance.choice([0, 1100])):  # Light mode may switch it off.
        function()
    with call_budget(function, at_most=count) as budget:
        for _ in range(count):
            function()
    assert budget.calls == count, f"a budget counted {budget.calls} of {count}"
    return 0


def request(chance):
    def app(environ, start_response):
        marked()
        return iter([b""])

    body = ProfileMiddleware(app, start=False, on_profile=chance.choice([None, use_profile]))({}, 0)
    list(body), getattr(body, "close", int)()
    return 1


def frequent_calls(chance):
    """Enough for light mode to switch off both a function and a generator."""
    for _ in (n for n in range(chance.choice([10, 300, 1100]))):
        tiny()
    marked()
    return 1


def use_profile(profile, environ):
    assert count_marked(profile) <= 1


WORK = [plain_calls, exceptions, short_thread, raw_thread, c_thread, wandering_coroutine]
WORK += [tasks, greenlets, short_lived_code, captured, budgeted, request, contending, started_work]
WORK += [frequent_calls]


def count_marked(profile):
    """Also checks what must hold in any profile."""
    profile = yrs.Profile.from_bytes(profile.to_bytes())
    stats, threads = profile.func_stats(), profile.thread_stats()
    held = sum((it.gil_ttot or 0) + (it.lock_ttot or 0) for it in threads)
    assert abs(sum(it.time for it in profile.contention()) - held) < 1e-8
    assert all(0 <= it.cpu_tsub <= it.wall_tsub < 3600 and it.tmax < 3600 for it in stats)
    assert all(0 <= it.elapsed < 3600 for it in profile.tag_stats())
    # It would be there if a call had missed its exit.
    assert "marked" not in (
        child.name for it in stats if it.name == "tiny" for child in it.children
    )
    return sum(it.ncall for it in stats if it.name == "marked")


GUEST = """
import sys
from yappi_rs import _core
target = _core.Target(int(sys.argv[1]))
for number, line in enumerate(sys.stdin):
    for _ in range(3):
        assert '"threads"' in target.dump(None, False, False)
        light = sys.version_info >= (3, 12) and number % 3 == 0
        wishes = {"is_light": light, "records_operations": True, "finds_requests": True}
        wishes["budget"] = 0.2 if number % 3 == 1 else None
        profile, *_ = target.record(0.05, wishes, False, [], lambda _: None)
        assert "internal-error" not in str(profile.gaps())
    print(flush=True)
"""


class Guest:
    """Another process, which dumps this one and attaches to it."""

    def __init__(self):
        command, pipe = [sys.executable, "-c", GUEST, str(os.getpid())], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)

    def come(self):
        self._process.stdin.write(b"\n")

    def wait(self):
        assert self._process.stdout.read(1) == b"\n"

    def dismiss(self):
        self._process.communicate()


def fork():
    if (pid := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            marked()
            status = int(count_marked(yrs.snapshot()) > 1)
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0


class Round:
    def __init__(self, seed, hook, may_fork):
        self.seed, self.hook, self.may_fork = seed, hook, may_fork
        self.made, self.seen, self.operations = [], [], itertools.count()

    def start(self, chance, **options):
        choices = {
            "builtins": True,
            "max_paths": 50,
            "keep_slowest": 2,
            "timeline": 0.0001,
            "max_finished_threads": 3,
            "lines": [plain_calls, Part],
            "instances": {"solve": Part},
        }
        choices |= {"light": True} if self.hook == "monitoring" and "budget" not in options else {}
        options |= {name: value for name, value in choices.items() if chance.random() < 0.3}
        yrs.start(hook=self.hook, **options)

    def read(self, chance):
        match chance.randrange(5):
            case 0:
                self.seen.append(count_marked(yrs.snapshot(reset=True)))
            case 1:
                self.seen.append(count_marked(yrs.pop_tag(chance.randrange(5))))
            case 2:
                yrs.get_func_stats(tag=chance.randrange(5)), yrs.get_mem_usage()
            case 3:
                profile = yrs.snapshot()
                profile.thread_stats(), profile.slowest(), profile.call_tree(logical=True)
            case 4 if chance.random() < 0.1:
                gc.collect(0)

    def meddle(self, chance):
        def callback():
            if (luck := chance.random()) < 0.003:
                self.meddle(chance) if luck < 0.002 else gc.collect(0)
            return 1 // (luck < 0.9995) * chance.randrange(3)

        try:
            match chance.randrange(9):
                case 0:
                    self.start(chance, budget=chance.choice([0.02, 0.5]), requests=True)
                case 1 | 2:
                    self.start(
                        chance, probes_only=chance.random() < 0.2, waits=chance.random() < 0.9
                    )
                case 3:
                    yrs.stop()
                case 4:
                    yrs.clear_stats()
                case 5:
                    yrs.set_tag_callback(chance.choice([None, None, callback]))
                case 6:
                    yrs.set_context_id_callback(chance.choice([None, None, callback]))
                case 7:
                    yrs.set_context_backend(chance.choice(["greenlet", "native_thread"]))
                case 8:
                    self.read(chance)
        except yrs.YappiError as error:  # Refusals that depend on what other threads have done.
            assert "already running" in str(error) or "cannot change" in str(error)

    def worker(self, number, interfere, deadline):
        chance, WORKER.number = random.Random(f"{self.seed} {number}"), number
        while time.monotonic() < deadline:
            self.made.append(chance.choice(WORK)(chance))
            interfere(chance)
            next(self.operations)

    def run(self, is_exact, guest):
        chance = random.Random(self.seed)
        if is_exact:
            yrs.set_context_backend(chance.choice(["greenlet", "native_thread"]))
            self.start(chance)
            marked(0.001)  # Light mode keeps what has waited.
            self.made.append(1)
        interfere, deadline = (
            self.read if is_exact else self.meddle,
            time.monotonic() + ROUND_SECONDS,
        )
        threads = [
            threading.Thread(target=self.worker, args=[n, interfere, deadline])
            for n in range(THREADS)
        ]
        for thread in threads:
            thread.start()
        guest and guest.come()
        if os.name == "posix":
            signal.signal(signal.SIGUSR1, lambda *_: interfere(chance))
            while time.monotonic() < deadline:
                os.kill(os.getpid(), signal.SIGUSR1)
                fork() if self.may_fork and chance.random() < 0.1 else time.sleep(0.005)
        for thread in threads:
            thread.join()
        guest and guest.wait()
        yrs.set_tag_callback(None), yrs.set_context_id_callback(None)
        yrs.stop()
        if is_exact:
            seen = sum(self.seen) + count_marked(yrs.snapshot())
            assert seen == sum(self.made), f"counted {seen} of {sum(self.made)}"
        yrs.clear_stats()
        assert yrs.get_mem_usage() == 0
        return next(self.operations)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-fork", action="store_true")
    parser.add_argument("--no-greenlets", action="store_true")
    parser.add_argument("--no-guests", action="store_true")
    options = parser.parse_args()
    if options.no_greenlets:
        WORK.remove(greenlets)

    problems = []

    def note_problem(report):
        # The collector may run one of our finalizers at the very bottom of `endless`.
        if report.exc_type is not RecursionError:
            problems.append(report.exc_value)

    sys.unraisablehook = threading.excepthook = note_problem
    warnings.filterwarnings("ignore", ".*multi-threaded")
    warnings.filterwarnings("ignore", ".*callback-failed")
    warnings.showwarning = lambda warning, *_: problems.append(warning)
    faulthandler.enable()
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        # Without a GIL this clean-up of ended threads crashes greenlet 3.5, profiled or not.
        greenlet._greenlet.enable_optional_cleanup(False)
    sys.setswitchinterval(1e-4)

    guest = not options.no_guests and yrs.listen() and Guest()
    deadline, operations, blocks = time.monotonic() + options.seconds, 0, []
    for number in itertools.count():
        faulthandler.dump_traceback_later(300, exit=True)
        seed, hook = options.seed * 1_000_000 + number, HOOKS[number // 2 % len(HOOKS)]
        try:
            operations += Round(seed, hook, not options.no_fork).run(
                number % 2, number % 3 and guest
            )
            if problems:
                raise problems[0]
        except BaseException as error:
            error.add_note(f"in round {number} of seed {options.seed}, under {hook}")
            raise
        gc.collect()
        blocks.append(sys.getallocatedblocks())
        if time.monotonic() > deadline and number % 4 == 3:
            break

    guest and guest.dismiss()
    half = len(blocks) // 2
    growth = min(blocks[-4:]) - min(blocks[half : half + 4])
    print(f"{len(blocks)} rounds, {operations} operations, {growth:+} objects in the second half")

    # The process ends with the profiler on and daemon threads busy.
    def forever():
        while True:
            plain_calls(random.Random(0)), yrs.get_mem_usage()

    yrs.start()
    for _ in range(THREADS):
        threading.Thread(target=forever, daemon=True).start()


if __name__ == "__main__":
    main()
