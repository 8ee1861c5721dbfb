"""Counts, edges, paths and names on one thread."""

import argparse
import ast
import collections
import cProfile
import ctypes
import dataclasses
import functools
import gc
import inspect
import pstats
import signal
import sys
import time
import tomllib
import types

import pytest
from helpers import ROOT, calls, counts, leaf, paths, posix_only, repeat, row, spin

import yappi_rs as yrs


def down(n):
    if n:
        down(n - 1)


def test_only_the_programs_own_calls_are_recorded(recording):
    with recording():
        repeat(3)
        yrs.get_func_stats().sort("name").strip_dirs()
        yrs.snapshot().to_bytes()
        with yrs.tag("x"), yrs.capture():
            pass
    assert counts(yrs.get_func_stats()) == {"repeat": 1, "leaf": 3}


def test_counts_and_edges_equal_cprofiles_on_the_standard_library(recording):
    source, toml = inspect.getsource(argparse), (ROOT / "pyproject.toml").read_text()

    def work():
        ast.unparse(ast.parse(source))
        tomllib.loads(toml)

    work()
    gc.collect()
    reference = cProfile.Profile(builtins=True)
    reference.runcall(work)
    with recording():
        work()
    expected = collections.Counter()
    for entry in reference.getstats():  # pstats would lose one of two lambdas on a line.
        if not isinstance(entry.code, str):
            expected[entry.code.co_filename, entry.code.co_firstlineno] += entry.callcount
    found = collections.Counter()
    for it in yrs.get_func_stats():
        found[it.module, it.lineno] += it.ncall + it.nresume
    assert found == expected
    assert found.total() > 50_000
    visit = row("NodeVisitor.visit")
    callers = pstats.Stats(reference).stats[visit.module, visit.lineno, "visit"][4]
    ours = yrs.convert2pstats(yrs.get_func_stats()).stats[visit.module, visit.lineno, visit.name][4]
    assert {k[:2]: v[:2] for k, v in ours.items()} == {k[:2]: v[:2] for k, v in callers.items()}


def test_recursion(recording):
    with recording():
        down(4)
    it = row("down")
    assert (it.ncall, it.nactualcall, it.is_recursive()) == (5, 1, True)
    assert it.wall_ttot == it.wall_tsub == it.tmax
    assert counts(it.children) == {"down": 4}


def test_exceptions_and_recursion_errors_leave_the_stack_balanced(recording):
    def endless():
        endless()

    def attempt():
        try:
            endless()
        except RecursionError:
            leaf()

    with recording():
        attempt()
        leaf()
    found = paths(yrs.snapshot().call_tree())
    assert (found["attempt > leaf"], found["leaf"]) == (1, 1)


def test_deep_recursion_uses_no_more_c_stack(recording):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200_000)
    try:
        with recording():
            down(100_000)
    finally:
        sys.setrecursionlimit(limit)
    assert calls("down") == 100_001


def test_paths_are_real(recording):
    def retry(step):
        step()

    def db(): ...
    def render(): ...

    def a():
        retry(db)

    def b():
        retry(render)

    with recording():
        a(), b(), b()
    assert paths(yrs.snapshot().call_tree()) == {
        **{"a": 1, "a > retry": 1, "a > retry > db": 1},
        **{"b": 2, "b > retry": 2, "b > retry > render": 2},
    }


def test_past_the_path_budget_totals_and_edges_stay_exact(recording, capsys):
    with recording(max_paths=3):
        down(9)
        repeat(4)
    assert counts(yrs.get_func_stats()) == {"down": 10, "repeat": 1, "leaf": 4}
    assert (row("down").nactualcall, counts(row("repeat").children)) == (1, {"leaf": 4})
    tree = yrs.snapshot().call_tree()
    assert paths(tree)["down > down > down > [paths over the budget]"] == 7
    own = sum(it.wall_tsub for it in yrs.get_func_stats())
    assert tree.to_dict()["wall_ttot"] == pytest.approx(own)
    tree.print_all()
    assert "budget was reached" in capsys.readouterr().out


@pytest.mark.timing
def test_wall_cpu_and_wait_come_from_one_run(recording):
    def both():
        spin(0.05)
        time.sleep(0.05)

    with recording():
        wall, cpu = time.perf_counter(), time.thread_time()
        both()
        wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
    it = row("both")
    assert 0.1 <= it.wall_ttot <= wall * 1.001
    assert it.cpu_ttot == pytest.approx(cpu, rel=0.02)
    assert it.wait_ttot == pytest.approx(wall - cpu, abs=0.02 * wall) and it.wait_tsub >= 0.045
    assert it.wall_tsub == pytest.approx(it.wall_ttot - row("spin").wall_ttot)
    assert (it.ttot, it.await_ttot) == (it.cpu_ttot, 0)


def test_an_open_call_counts_once_with_its_time_so_far(hook):
    def outer():
        time.sleep(0.01)
        first = yrs.snapshot(reset=True)
        time.sleep(0.01)
        yrs.stop()
        yrs.start(hook=hook)
        return first

    yrs.start(hook=hook)
    session, first = yrs.get_session_id(), outer()
    yrs.stop()
    windows = [row("outer", it.func_stats()) for it in (first, yrs.snapshot())]
    assert [(it.ncall, it.wall_ttot >= 0.01) for it in windows] == [(1, True), (0, True)]
    whole = row("outer", (first + yrs.snapshot()).func_stats())
    assert whole.ncall == 1 and whole.tmax == whole.wall_ttot
    assert yrs.get_session_id() == session


def test_a_generator_is_one_call_whose_pauses_are_its_consumers(recording):
    def numbers():
        yield from range(3)

    with recording():
        for _ in numbers():
            time.sleep(0.05)
    it = row("numbers")
    assert (it.ncall, it.nresume, it.await_ttot, it.max_step) == (1, 3, 0, 0)
    assert it.tmax == it.wall_ttot < 0.15


def test_throw_and_close_leave_the_stack_balanced(recording):
    def inner():
        try:
            yield
        except KeyError:
            yield
        except ValueError:
            return

    def outer():
        yield from inner()
        leaf()
        yield

    def drive():
        for error in KeyError, ValueError, OSError:
            started = outer()
            next(started)
            try:
                started.throw(error)
            except OSError:
                pass
            started.close()
        repeat(1)

    with recording():
        drive()
    assert (calls("outer"), calls("inner")) == (3, 3)
    found = paths(yrs.snapshot().call_tree())
    assert found["drive > outer > leaf"] == found["drive > repeat > leaf"] == 1


def test_builtins_are_rows_only_on_request(recording):
    def work():
        sorted([0], key=down)
        [].append(1)
        list.append([], 1)

    with recording():
        work()
    assert counts(row("work").children) == {"down": 1}
    yrs.clear_stats()
    with recording(builtins=True):
        work()
    assert paths(yrs.snapshot().call_tree()) == {
        **{"work": 1, "work > sorted": 1, "work > sorted > down": 1},
        "work > <method 'append' of 'list' objects>": 2,
    }
    assert (row("sorted").builtin, row("sorted").full_name) == (True, "builtins.sorted")


def test_odd_callables_leave_the_stack_balanced(recording):
    def odd():
        types.MethodType(len, "abc")()
        functools.partial(max, 1)(2)
        dict.fromkeys("a"), int("1"), (1).__add__(2), len(*["a"])
        for broken in (list.append, lambda: list.append(1, 2), lambda: len(1), None):
            try:
                broken()
            except TypeError:
                pass
        leaf()

    with recording(builtins=True):
        odd()
        leaf()
    found = paths(yrs.snapshot().call_tree())
    assert found["odd > leaf"] == found["leaf"] == 1


@posix_only
def test_signal_handlers_that_raise_leave_the_stack_balanced(recording):
    armed = []

    def interrupt(*_):
        if armed:
            raise TimeoutError(armed.pop())

    def attempt():
        try:
            armed.append(1)
            while True:
                down(5)
        except TimeoutError:
            pass
        leaf()

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        with recording():
            repeat(30, attempt)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert paths(yrs.snapshot().call_tree())["repeat > attempt > leaf"] == 30


def test_methods_are_named_for_the_class_that_defines_them(recording):
    class Shape:
        def area(self): ...

    class Disc(Shape): ...

    Cat = dataclasses.make_dataclass("Cat", ["age"])
    Dog = dataclasses.make_dataclass("Dog", ["age"])
    Point = collections.namedtuple("Point", "x")

    class Puppy(Dog): ...

    with recording():
        Disc().area(), Shape().area(), Point(1)
        repr(Cat(1)), repr(Puppy(1)), repr(Dog(1))
    expected = {"Shape.area": 2, "Point.__new__": 1, "Cat.__init__": 1, "Dog.__init__": 2}
    expected |= {"Cat.__repr__": 1, "Dog.__repr__": 2}
    assert counts(yrs.get_func_stats()).items() >= expected.items()
    assert row("Shape.area").module_name == __name__


def test_code_at_a_reused_address_is_not_taken_for_the_old(recording):
    with recording():
        for n in range(300):
            space = {}
            exec(f"def made{n % 30}(): pass", space)
            space.pop(f"made{n % 30}")()
            if n % 50 == 0:
                gc.collect()
    assert [calls(f"made{n}") for n in range(30)] == [10] * 30


def test_a_builtin_is_not_taken_for_a_freed_one_whose_definition_it_reuses(recording):
    fields = {
        "name": ctypes.c_char_p,
        "body": ctypes.c_void_p,
        "flags": ctypes.c_int,
        "doc": ctypes.c_char_p,
    }
    shape = type("Definition", (ctypes.Structure,), {"_fields_": list(fields.items())})
    takes_one_argument, body = 8, ctypes.cast(ctypes.pythonapi.PyObject_GetItem, ctypes.c_void_p)
    definition = shape(None, body, takes_one_argument, None)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    with recording(builtins=True):
        for definition.name, module in (b"first", "a"), (b"second", "a"), (b"second", "b"):
            make(ctypes.addressof(definition), [0], module)(0)
    found = {it.full_name: it.ncall for it in yrs.get_func_stats() if it.module in ("a", "b")}
    assert found == {"a.first": 1, "a.second": 1, "b.second": 1}
