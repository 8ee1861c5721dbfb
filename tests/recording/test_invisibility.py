"""The profiler changes nothing that the program or another tool can see."""

import cProfile
import ctypes
import gc
import pstats
import sys
import time
import warnings
import weakref

import pytest
from helpers import calls, in_thread, leaf, paths, python, repeat, row, write

import yappi_rs as yrs

needs_monitoring = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")


def test_no_attribute_hook_runs(recording):
    seen = []

    class Meta(type):
        def __getattribute__(cls, name):
            seen.append(name)
            return super().__getattribute__(name)

    class Nosy(list, metaclass=Meta):
        def __getattribute__(self, name):
            seen.append(name)
            return super().__getattribute__(name)

        def __repr__(self):
            seen.append("repr")

        def solve(self):
            pass

    nosy = Nosy()
    solve, append = nosy.solve, nosy.append
    with recording(builtins=True, instances={"solve": Nosy}):
        seen.clear()
        solve(), append(1)
        yrs.snapshot()
    assert seen == []


def test_lifetimes_are_unchanged(recording):
    class Thing:
        def use(self):
            pass

    with recording(builtins=True):
        thing, space = Thing(), {}
        thing.use()
        exec("def made(): pass", space)
        space["made"]()
        references = [weakref.ref(thing), weakref.ref(space["made"].__code__)]
        del thing
        assert references[0]() is None
        del space
        gc.collect(), gc.collect()
        assert references[1]() is None


def test_sessions_leave_no_objects_behind(recording, capfd):
    def session():
        with recording(builtins=True), yrs.tag("t"), yrs.capture(), yrs.probe("p"):
            in_thread(repeat, 2)
        yrs.get_func_stats()[:], yrs.get_thread_stats()[:]
        yrs.clear_stats()

    def objects_after(sessions):
        repeat(sessions, session)
        gc.collect()
        getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()
        return sys.getallocatedblocks()

    objects_after(30)
    before = objects_after(30)
    assert objects_after(300) - before < 100
    assert capfd.readouterr().err == ""


def test_cprofile_inside_ours_ends_nothing(recording, hook):
    def work():
        leaf()
        cProfile.Profile().runcall(lambda: None)
        leaf()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with recording():
            work(), work()
            yrs.snapshot()
    assert paths(yrs.snapshot().call_tree())["work > leaf"] == 4
    assert len(caught) == (sys.version_info < (3, 12))


def test_ours_inside_cprofile_ends_nothing(recording):
    with cProfile.Profile() as outer:
        with recording():
            repeat(3)
        leaf()
    (entry,) = (it for key, it in pstats.Stats(outer).stats.items() if key[2] == "leaf")
    assert (entry[1], calls("leaf")) == (4, 3)


def test_saving_and_restoring_the_profile_function_loses_nothing(recording):
    with recording():
        sys.setprofile(sys.getprofile())
        repeat(3)
    assert paths(yrs.snapshot().call_tree()) == {"repeat": 1, "repeat > leaf": 3}


def test_a_displaced_hook_is_reported_once_and_recovers():
    with pytest.warns(yrs.ProfilerWarning, match="hook-displaced") as caught:
        yrs.start(hook="setprofile")
        sys.setprofile(lambda *_: None)
        repeat(100)
        sys.setprofile(None)
        repeat(3)
        yrs.snapshot(), yrs.snapshot(), yrs.stop()
    assert (len(caught), calls("leaf")) == (1, 3)


@needs_monitoring
def test_losing_the_tool_id_is_reported():
    yrs.start()
    tool = [sys.monitoring.get_tool(tool) for tool in range(6)].index("yappi_rs")
    sys.monitoring.set_events(tool, 0)
    sys.monitoring.free_tool_id(tool)
    with pytest.warns(yrs.ProfilerWarning, match="hook-displaced"):
        yrs.stop()


def test_a_debugger_and_coverage_keep_working(hook, folder):
    write("app.py", "def leaf():\n    return 1\n")
    source = """
        import bdb, coverage, sys, app, yappi_rs as yrs
        class Stepper(bdb.Bdb):
            def user_line(self, frame):
                print("stepped", frame.f_code.co_name)
        yrs.start(hook=sys.argv[1])
        Stepper().runcall(app.leaf)
        measured = coverage.Coverage(data_file=None, include=["app.py"])
        measured.start(); app.leaf(); measured.stop()
        yrs.stop()
        (row,) = yrs.get_func_stats(filter={"name": "leaf"})
        print(measured.get_data().lines(app.__file__), row.ncall)
    """
    assert python(source, hook).stdout == "stepped leaf\n[2] 2\n"


def test_a_profiler_that_passes_events_on_keeps_its_place():
    seen = []
    with pytest.warns(yrs.ProfilerWarning, match="hook-displaced"), yrs.run(hook="setprofile"):
        ours = sys.getprofile()
        sys.setprofile(lambda frame, event, it: (seen.append(event), ours(frame, event, it)))
        repeat(3)
        sys.setprofile(ours)
        leaf()
    assert (seen.count("call"), calls("leaf")) == (4, 1)


def test_a_brief_lapse_leaves_open_calls_and_regions_running():
    def inner():
        sys.setprofile(None)
        leaf()
        time.sleep(0.02)

    with yrs.run(hook="setprofile"), yrs.probe("region"):
        inner()
    assert paths(yrs.snapshot().call_tree())["region > inner > leaf"] == 1
    assert row("region").wall_ttot > row("inner").wall_ttot >= 0.02


@pytest.mark.skipif(sys.version_info < (3, 13), reason="needs the monitoring C API")
def test_calls_reported_by_compiled_code_are_not_the_callers():
    state = (ctypes.c_uint8 * 2)()

    def compiled():
        code, version = ctypes.py_object(leaf.__code__.replace()), ctypes.c_uint64()
        api = ctypes.pythonapi
        api.PyMonitoring_EnterScope(state, ctypes.byref(version), b"\0", ctypes.c_ssize_t(1))
        api._PyMonitoring_FirePyStartEvent(state, code, 0)

    with yrs.run():
        compiled()
        leaf()
    found = paths(yrs.snapshot().call_tree())
    assert (state[0] != 0, calls("compiled"), found["leaf"]) == (True, 1, 1)


def test_a_capture_that_ends_during_finalization_is_quiet():
    source = """
        import logging, yappi_rs as yrs
        def rows():
            with yrs.capture():
                yield
        logging.keep = rows
        suspended = rows()
        next(suspended)
    """
    assert python(source).stderr == ""


def test_exiting_while_recording_is_quiet(hook):
    source = """
        import sys, threading, yappi_rs as yrs
        class Late:
            def __del__(self): len("")
        def forever():
            while True: Late()
        keep = Late()
        yrs.set_tag_callback(lambda: 1)
        yrs.start(True, hook=sys.argv[1])
        for _ in range(3): threading.Thread(target=forever, daemon=True).start()
    """
    # Only some exits catch a daemon thread inside the callback.
    assert {python(source, hook).stderr for _ in range(20)} == {""}
