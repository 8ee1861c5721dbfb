"""Wherever the profiler lets Python code run, the program may exit, get a signal or fork."""

import gc
import signal
import types
import warnings
import weakref

import pytest
from helpers import calls, leaf, posix_only, python, repeat

import yappi_rs as yrs
from yappi_rs.testing import call_budget
from yappi_rs.wsgi import ProfileMiddleware

# `linger` runs for the profiler on a daemon thread, and is still there when Python finalizes.
EXITING = """
import sys, threading, time, types, warnings, yappi_rs as yrs
def linger(*_, sleep=time.sleep, **__):
    inside.set()
    while True: sleep(0.001)
class Lingering:
    __del__ = __eq__ = __fspath__ = __repr__ = linger
# On Windows `sleep` fails that late.
SLEEP = __import__("ctypes").windll.kernel32.Sleep if sys.platform == "win32" else time.sleep
class SlowToGo:
    def __del__(self, sleep=SLEEP, span=0.05 if SLEEP is time.sleep else 50, stop=yrs.stop):
        sleep(span); stop()
def leaf(): pass
def start(**options): yrs.start(hook=sys.argv[1], **options)
def work():
    {}
inside = threading.Event()
sys.modules["keeper"] = types.SimpleNamespace(it=SlowToGo())
threading.Thread(target=work, daemon=True).start()
assert inside.wait(60)
"""

PLACES = {
    "callback": "yrs.set_tag_callback(linger); start(profile_threads=False)",
    "answer": "yrs.set_tag_callback(Lingering); start(profile_threads=False)",
    "warning": "warnings.showwarning = linger; yrs.set_tag_callback(list);"
    " start(profile_threads=False)",
    "source": "space = {'__name__': 'm', '__loader__': types.SimpleNamespace(get_source=linger)};"
    " exec(compile('def f(): pass', 'nowhere.py', 'exec'), space);"
    " start(lines=[space['f']]); space['f']()",
    "description": "sys.argv = type('', (list,), {'__iter__': linger})(sys.argv); start()",
    "profiler": "sys.setprofile(lambda frame, *_: frame.f_code is leaf.__code__ and linger());"
    " start(); leaf()",
    "greenlet": "import greenlet; greenlet.settrace(linger); yrs.set_context_backend('greenlet');"
    " start(); greenlet.greenlet(leaf).switch()",
    "finalizer": "Part = type('', (), {'__slots__': (), 'f': lambda self: 0, '__del__': linger});"
    " start(instances={'<lambda>': Part}); Part().f()",
    "file name": "yrs.snapshot().save(Lingering())",
    "filter": "start(); leaf(); yrs.get_func_stats(filter={'name': Lingering()})",
    "dropped callback": "yrs.set_tag_callback(type('', (Lingering,), {'__call__': leaf})());"
    " yrs.set_tag_callback(None)",
    "bad tag": "yrs.tag(Lingering())",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_daemon_thread_may_be_there_at_exit(hook, place):
    assert python(EXITING.format(PLACES[place]), hook).stderr == ""


class Alarm:
    """A handler that gives its place up before it raises, as a timeout's often does."""

    def __init__(self):
        self.previous = signal.signal(signal.SIGUSR1, self)

    def __call__(self, *arguments):
        signal.signal(signal.SIGUSR1, self.previous)
        raise TimeoutError("the program's own")

    def ring(self, *_):
        if signal.getsignal(signal.SIGUSR1) is self:
            signal.raise_signal(signal.SIGUSR1)
        return 1


@posix_only
def test_a_handlers_exception_survives_a_callback(recording):
    with recording(), pytest.raises(TimeoutError, match="own"):
        yrs.set_tag_callback(Alarm().ring)
        repeat(100)


@posix_only
def test_a_handlers_exception_does_not_wait_for_a_builtin_that_may_block(recording):
    alarm, armed, done = Alarm(), [], []
    with recording(builtins=True):
        yrs.set_tag_callback(lambda: alarm.ring() if armed else 1)
        with pytest.raises(TimeoutError, match="own"):
            armed += [True]
            done.append("the builtin ran")
        leaf()
    assert (done, calls("leaf")) == ([], 1)


@posix_only
def test_a_handlers_exception_survives_a_warning(recording):
    with warnings.catch_warnings(), recording(), pytest.raises(TimeoutError, match="own"):
        warnings.simplefilter("always")
        warnings.showwarning = Alarm().ring
        yrs.set_tag_callback(list)
        repeat(100)


@posix_only
def test_a_handlers_exception_survives_the_reading_of_source(recording, hook):
    space = {"__name__": "m", "__loader__": types.SimpleNamespace(get_source=Alarm().ring)}
    exec(compile("def chosen(): pass", f"nowhere-{hook}.py", "exec"), space)
    with recording(lines=[space["chosen"]]), pytest.raises(TimeoutError, match="own"):
        space["chosen"]()
        repeat(100)


@posix_only
def test_a_handlers_exception_survives_the_middlewares_functions():
    app = ProfileMiddleware(lambda *_: [leaf()], on_profile=Alarm().ring)
    with pytest.raises(TimeoutError, match="own"):
        app({}, None)


def test_nothing_is_imported_on_first_use_behind_a_lock_that_a_fork_would_inherit(folder):
    source = """
        import builtins, sys, yappi_rs as yrs
        with yrs.run(): (lambda: 0)()
        yrs.snapshot().save("a.prof")
        builtins.__import__ = lambda name, *_: print("imported", name)
        yrs.merge(["a.prof", "a.prof"])
    """
    assert python(source).stdout == ""


@pytest.mark.parametrize("block", [yrs.capture, lambda: call_budget(leaf, at_most=0)])
def test_a_block_that_an_exception_kept_from_closing_ends_when_it_is_freed(block):
    with pytest.raises(ZeroDivisionError):
        _ = block().__enter__(), 1 / 0
    gc.collect()
    assert (yrs.is_running(), yrs.get_mem_usage()) == (False, 0)


def test_a_callback_is_let_go_of_once_it_is_replaced(recording):
    def callback():
        return 1

    with recording():
        yrs.set_tag_callback(callback)
        leaf()
        alive, callback = weakref.ref(callback), None
        yrs.set_tag_callback(None)
    gc.collect()
    assert alive() is None
