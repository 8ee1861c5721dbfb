"""Work that is taken out, folded or closed leaves nothing behind, as the C library counts it."""

import ctypes
import os

import pytest
from helpers import not_under_qemu, python

pytestmark = pytest.mark.skipif(
    os.name != "posix" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc"
)

# In a process of its own, where nothing else allocates meanwhile.
PRELUDE = """
import ctypes, gc, sys, threading, yappi_rs as yrs
from yappi_rs.testing import call_budget
from yappi_rs.wsgi import ProfileMiddleware
mallinfo = ctypes.CDLL(None).mallinfo2
class Counts(ctypes.Structure): _fields_ = [("all", ctypes.c_size_t * 10)]
mallinfo.restype = Counts
def allocated():
    gc.collect()
    counts = mallinfo().all
    return counts[4] + counts[7]  # Mapped, and in use on the heap.
def leaf(): pass
def tagged(n):
    with yrs.tag(n): leaf()
def captured(n):
    with yrs.capture(): leaf()
def budgeted(n):
    with call_budget(leaf, at_most=1): leaf()
def in_thread(n):
    thread = threading.Thread(target=leaf); thread.start(); thread.join()
app = ProfileMiddleware(lambda *_: [leaf()], tag=lambda environ: environ["n"] % 3)
yrs.start(hook=sys.argv[1], max_finished_threads=5)
work = compile(sys.argv[2], "work", "eval")
for n in range(1000): eval(work)
before, claimed = allocated(), yrs.get_mem_usage()
for n in range(1000, 1000 + int(sys.argv[3])): eval(work)
print(allocated() - before, yrs.get_mem_usage() - claimed)
"""


def growth(hook, work, rounds=4000):
    """Bytes gained: really, and as `get_mem_usage()` has it."""
    return map(int, python(PRELUDE, hook, work, str(rounds)).stdout.split())


@pytest.mark.parametrize(
    "work",
    [
        "tagged(n), yrs.pop_tag(n)",
        "tagged(n), yrs.snapshot(reset=True)",
        "tagged(n), yrs.clear_stats()",
        "captured(n)",
        "budgeted(n)",
        "in_thread(n)",
        "app({'n': n}, None)",
    ],
)
@not_under_qemu("the memory and its limits are qemu's")
def test_memory_levels_off(hook, work):
    # The smallest allocation takes 32 bytes. The table of whom a thread has waited for is bounded,
    # but on a busy machine it may fill up, which takes some 250 kB.
    rounds, most = (12_000, 30) if "thread" in work else (4000, 15)
    real, _ = growth(hook, work, rounds)
    assert real < rounds * most


def test_memory_that_is_kept_is_seen_and_reported(hook):
    real, claimed = growth(hook, "tagged(n)")
    assert real > 1_000_000 and real / 2 < claimed < real * 2


def test_work_that_nobody_wants_is_not_kept_while_another_threads_capture_is_open(hook):
    hold = "lambda: (block := yrs.capture()).__enter__() and globals().update(held=block)"
    begin = f"(t := threading.Thread(target={hold})).start(), t.join(), yrs.stop()"
    real, _ = growth(hook, f"tagged(n) if n else ({begin})")
    assert real < 60_000


def test_an_object_that_the_hook_has_asked_in_vain_is_not_kept_alive(hook):
    """A thread is waited on like a condition, but has no list of waiters."""
    source = """
        import gc, sys, threading, weakref, yappi_rs as yrs
        yrs.start(hook=sys.argv[1])
        threads = [threading.Thread(target=int) for _ in range(20)]
        for thread in threads: thread.start(), thread.join()
        alive = weakref.WeakSet(threads[:10])
        del threads, thread
        gc.collect()
        print(len(alive))
    """
    assert python(source, hook).stdout == "0\n"
