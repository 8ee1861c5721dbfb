"""Hits and time for each line of chosen code."""

import asyncio
import functools
import gc
import importlib.util
import io
import runpy
import sys
import time

import helpers
import pytest
from helpers import calls, cli, counts, in_thread, leaf, repeat, spin, write

import yappi_rs as yrs


def chosen(times):
    for _ in range(times):
        leaf()
    if times < 0:
        unreached = 1  # noqa: F841
    time.sleep(0.01)
    spin(0.01)


def hits(stats=None):
    stats = yrs.snapshot().line_stats() if stats is None else stats
    return {it.source.strip(): it.nhits for it in stats}


def line(text):
    (found,) = (it for it in yrs.snapshot().line_stats() if it.source.strip() == text)
    return found


@pytest.mark.parametrize("probes_only", [False, True])
def test_hits_and_times_by_thread_and_tag(recording, probes_only):
    with recording(lines=[chosen], probes_only=probes_only):
        with yrs.tag("t"):
            chosen(3)
        in_thread(chosen, 5, name="worker")
    profile = yrs.snapshot()
    once = {"if times < 0:": 1, "time.sleep(0.01)": 1, "spin(0.01)": 1}
    (worker,) = (it for it in profile.thread_stats() if it.thread_name == "worker")
    assert hits(profile.line_stats(tag="t")) == {"for _ in range(times):": 4, "leaf()": 3, **once}
    assert hits(profile.line_stats(ctx_id=worker.id)) == {
        "for _ in range(times):": 6,
        "leaf()": 5,
        **once,
    }
    assert line("time.sleep(0.01)").wait_ttot > 0.015 and line("spin(0.01)").cpu_ttot > 0.019
    assert line("leaf()").lineno == chosen.__code__.co_firstlineno + 2
    assert (calls("chosen"), calls("leaf")) == (2, 0 if probes_only else 8)
    assert sys.gettrace() is None


def test_classes_modules_and_decorated_functions_can_be_chosen(recording):
    class Model:
        @property
        def size(self):
            return 1

        @staticmethod
        @functools.cache
        def cached():
            return 2

    with recording(lines=[Model, helpers]):
        Model().size + Model.cached()
        repeat(2)
    assert hits() == {
        "return 1": 1,
        "return 2": 1,
        "for _ in range(times):": 3,
        "function()": 2,
        "pass": 2,
    }


def test_recursion_and_awaiting_are_not_counted_twice(recording):
    async def nest(depth):
        await (nest(depth - 1) if depth else asyncio.sleep(0.02))

    with recording(lines=[nest]):
        asyncio.run(nest(3))
    (it,) = yrs.snapshot().line_stats()
    # 3.12 itself reports this line once more.
    assert it.nhits == (5 if sys.version_info[:2] == (3, 12) else 4)
    assert 0.015 < it.await_ttot < it.wall_ttot <= helpers.row("nest").wall_ttot


def test_the_choice_ends_with_stop(recording):
    with recording(lines=[chosen], probes_only=True):
        chosen(1)
    with recording():
        chosen(1)
    assert (hits()["leaf()"], counts(yrs.get_func_stats())["leaf"]) == (1, 1)


@pytest.mark.parametrize("lines", [[len], [int], [time], ["chosen"], chosen])
def test_a_target_without_python_code_is_refused(lines):
    with pytest.raises(yrs.YappiError, match=r"Python function|must be a list"):
        yrs.start(lines=lines)


def test_the_command_line_keeps_the_source_and_compares_by_text(folder):
    body = (
        "def f(n):\n    total = 0\n    for x in range(n):\n        total += x\n    return total\n"
    )
    write("pkg/mod.py", body)
    cli("run", "--lines", "pkg.mod:f", "-o", "a", "-c", "import pkg.mod; pkg.mod.f(3)")
    write("pkg/mod.py", "# A new first line.\n" + body)
    cli("run", "--lines", "pkg.mod:f", "-o", "b", "-c", "import pkg.mod; pkg.mod.f(8)")
    (folder / "pkg/mod.py").unlink()
    listing = [it.split() for it in cli("show", "a", "a", "--by", "line").stdout.splitlines()]
    assert [it[:2] for it in listing if it[-3:] == ["total", "+=", "x"]] == [["4", "6"]]
    changes = {it.source: it.change["ncall"] for it in yrs.diff("a", "b").lines}
    assert changes == {"total = 0": 0, "for x in range(n):": 5, "total += x": 5, "return total": 0}
    assert "matches pkg.mod:g" in cli("run", "--lines", "pkg.mod:g", "-c", "pass").stderr


def _module(name, source, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec = importlib.util.spec_from_file_location(name, write(f"{name}.py", source))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_module_includes_what_any_decorator_has_hidden(folder, recording, monkeypatch):
    source = """
        import functools
        @(lambda function: functools.partial(map, function, [1]))
        def hidden(_): return 1
        class Holder:
            @functools.singledispatchmethod
            def held(self, _): return 2
    """
    module = _module("jobs", source, monkeypatch)
    with recording(lines=[module]):
        list(module.hidden()), module.Holder().held(1)
    assert {it.name for it in yrs.snapshot().line_stats()} == {"hidden", "Holder.held"}


def test_source_is_what_ran_or_is_unknown(folder, recording, monkeypatch):
    def sources(module):
        with recording(lines=[module.f]):
            module.f()
        return [it.source for it in yrs.snapshot().line_stats()]

    source = '\f\ndef f():\n\ta = "\\t" < "b"\n\treturn a\n'
    assert sources(_module("one", source, monkeypatch)) == ['\ta = "\\t" < "b"', "\treturn a"]
    yrs.snapshot().line_stats().print_all(out := io.StringIO())
    assert '    a = "\\t" < "b"' in out.getvalue()
    assert sources(_module("one", source.replace("<", ">"), monkeypatch)) == [None, "\treturn a"]

    yrs.clear_stats()
    edited = _module("two", source, monkeypatch)
    write("two.py", source.replace("<", ">"))
    assert sources(edited) == [None, None]
    yrs.snapshot().line_stats().print_all(out := io.StringIO())
    assert out.getvalue().count("[source unknown]") == 2


def plainly(function):
    return lambda *args: function(*args)


class Decorated:
    @plainly
    def method(self):
        return 1


@pytest.mark.parametrize("target", [Decorated, Decorated.method])
def test_lines_behind_a_plain_decorator_are_found_after_the_collector_has_frozen_them(target):
    gc.freeze()
    try:
        with yrs.run(lines=[target]):
            Decorated().method()
    finally:
        gc.unfreeze()
    assert [it.nhits for it in yrs.snapshot().line_stats() if it.name == "Decorated.method"] == [1]


def test_without_folders_no_file_shows_the_source_of_its_namesake(folder):
    paths = [write(f"{name}/a.py", f"def {name}():\n    return {name!r}\n") for name in "xy"]
    functions = [runpy.run_path(path)[name] for path, name in zip(paths, "xy", strict=True)]
    with yrs.run(lines=functions):
        [function() for function in functions]
    stats = yrs.snapshot().line_stats()
    assert sorted(it.source.strip() for it in stats) == ["return 'x'", "return 'y'"]
    assert [it.source or "" for it in stats.strip_dirs()] == ["", ""]
