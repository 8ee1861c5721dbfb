"""Probes, from Python and from C."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import pickle
import sys
import time

import pytest
from helpers import (
    DATA,
    calls,
    cli,
    counts,
    execute,
    in_thread,
    leaf,
    paths,
    row,
    skip_without_compiler,
    spin,
    write,
)

import yappi_rs as yrs

NAP = 0.02


@yrs.probe
def inner(value=None):
    leaf()
    return value


@yrs.probe
def outer():
    with yrs.probe("region"):
        inner(), inner()


@pytest.fixture(params=[False, True], ids=["full", "probes only"])
def probing(request, recording):
    return lambda: recording(probes_only=request.param)


def probed_paths():
    return {p: n for p, n in paths(yrs.snapshot().call_tree()).items() if not p.endswith("leaf")}


def test_probes_form_a_tree_and_are_counted_once(probing):
    with probing():
        outer()
    assert probed_paths() == {"outer": 1, "outer > region": 1, "outer > region > inner": 2}


def test_probes_only_installs_no_hook_and_is_per_thread_and_tag():
    with yrs.run(probes_only=True):
        assert sys.getprofile() is None
        if sys.version_info >= (3, 12):
            assert "yappi_rs" not in map(sys.monitoring.get_tool, range(6))
        in_thread(outer, name="worker")
        with yrs.tag("t"):
            inner()
    (worker,) = (it for it in yrs.get_thread_stats() if it.thread_name == "worker")
    assert counts(yrs.get_func_stats(ctx_id=worker.id)) == {"outer": 1, "region": 1, "inner": 2}
    assert counts(yrs.get_func_stats(tag="t")) == {"inner": 1}


def test_a_probed_function_is_unchanged_to_the_program():
    assert (inner(value=3), inner.__name__, str(inspect.signature(inner))) == (
        3,
        "inner",
        "(value=None)",
    )
    assert pickle.loads(pickle.dumps(inner)) is inner and len(yrs.get_func_stats()) == 0
    for mistake in (lambda: yrs.probe(len), lambda: yrs.probe(3), lambda: yrs.probe("x")(leaf)):
        with pytest.raises(yrs.YappiError, match="probe"):
            mistake()


@pytest.mark.parametrize(
    "parameters",
    ["", "a, b=2", "a, /, b=2", "a, *, b=2", "a, *b", "a=0, **b", "function, exit", "_yrs_enter"],
)
def test_it_takes_and_refuses_the_same_arguments(probing, parameters):
    function = eval(f"lambda {parameters}: dict(locals())")

    def outcomes(target):
        for args in (), (1,), (1, 2), (1, 2, 3):
            for kwargs in {}, {"a": 4}, {"b": 5}:
                try:
                    yield target(*args, **kwargs)
                except TypeError as error:
                    yield str(error)

    assert list(outcomes(yrs.probe(function))) == list(outcomes(function))
    with probing():
        assert list(outcomes(yrs.probe(function))) == list(outcomes(function))


def test_methods_generators_and_coroutines(probing):
    class Model:
        @yrs.probe
        @classmethod
        def build(cls):
            return cls()

        @yrs.probe
        def numbers(self):
            try:
                received = yield 1
                yield received
            except KeyError:
                yield "caught"
            return "end"

        @yrs.probe
        async def ticks(self):
            for n in range(2):
                await asyncio.sleep(NAP)
                yield n

        @yrs.probe
        async def total(self):
            return [inner(n) async for n in self.ticks()]

    async def main():
        return await asyncio.gather(Model().total(), Model().total())

    assert inspect.isgeneratorfunction(Model.numbers) and inspect.isasyncgenfunction(Model.ticks)
    assert inspect.iscoroutinefunction(Model.total)
    with probing():
        numbers = Model.build().numbers()
        assert [next(numbers), numbers.send(2), numbers.throw(KeyError)] == [1, 2, "caught"]
        with pytest.raises(StopIteration, match="end"):
            next(numbers)
        assert asyncio.run(main()) == [[0, 1], [0, 1]]
    expected = {
        "Model.build": 1,
        "Model.numbers": 1,
        "Model.ticks": 2,
        "Model.total": 2,
        "inner": 4,
    }
    assert counts(yrs.get_func_stats()).items() >= expected.items()
    assert (row("Model.numbers").nresume, row("Model.total").nactualcall) == (3, 2)
    assert 3 * NAP < row("Model.ticks").await_ttot < row("Model.total").wall_ttot


def test_regions_in_tasks_do_not_nest_or_take_each_others_time(probing):
    async def job(name):
        with yrs.probe(name):
            await asyncio.sleep(NAP)
            inner()

    async def hog():
        spin(0.05)

    async def main():
        await asyncio.gather(job("a"), job("b"), hog())

    with probing():
        asyncio.run(main())
    for name in "ab":
        assert counts(row(name).children).keys() - {"sleep"} == {"inner"}
        assert row(name).ncall == 1 and row(name).cpu_ttot < 0.025 and row(name).await_ttot >= 0.05


def test_a_region_may_outlive_the_function_that_opened_it(probing):
    with probing():
        with contextlib.ExitStack() as stack:
            stack.enter_context(yrs.probe("long"))
            inner()
        inner()
    assert (calls("long"), calls("inner", row("long").children), calls("inner")) == (1, 1, 2)


def test_reading_clearing_and_stopping_inside_probes(probing):
    with probing(), yrs.probe("a"), yrs.probe("b"):
        time.sleep(NAP)
        assert row("b").ncall == 1 and row("a").wall_ttot >= NAP
        yrs.clear_stats()
        inner()
        with yrs.probe("a"):
            yrs.stop()
    with probing():
        inner()
    assert probed_paths() == {"inner": 2, "a": 1}


def test_a_c_extension_opens_regions(folder, monkeypatch):
    skip_without_compiler()
    source = f"""
        import setuptools, shutil, yappi_rs
        shutil.copy({str(DATA / "regions.c")!r}, ".")
        headers = [yappi_rs.get_include()]
        extension = setuptools.Extension("regions", ["regions.c"], include_dirs=headers)
        setuptools.setup(name="regions", ext_modules=[extension], py_modules=[])
    """
    execute(sys.executable, write("build.py", source), "build_ext", "--inplace")
    monkeypatch.syspath_prepend(folder)
    regions = importlib.import_module("regions")
    for options in {}, {"probes_only": True}:
        with yrs.run(**options), yrs.probe("python"):
            regions.solve(inner)
            with pytest.raises(ZeroDivisionError):
                regions.solve(yrs.probe(lambda: 1 / 0))
        assert probed_paths().items() >= {"python > solve": 2, "python > solve > step": 2}.items()
        assert probed_paths()["python > solve > step > inner"] == 1
        yrs.clear_stats()


def test_the_command_line_flag(folder):
    source = "import yappi_rs\n@yappi_rs.probe\ndef a(): b()\ndef b(): pass\na()"
    cli("run", "--probes-only", "-o", "out.prof", "-c", source)
    assert counts(yrs.load("out.prof").func_stats()) == {"a": 1}


@pytest.mark.parametrize(("probes_only", "count"), [(True, 3), (False, 1)])
def test_a_probe_over_a_cache(recording, probes_only, count):
    @yrs.probe
    @functools.lru_cache
    def lookup(key):
        return key

    with recording(probes_only=probes_only):
        assert [lookup(1), lookup(1), lookup(1)] == [1, 1, 1]
    assert (row("lookup").ncall, lookup.cache_info().hits) == (count, 2)


def test_functions_behind_one_decorator_keep_their_own_rows():
    def passing(function):
        return functools.wraps(function)(lambda: function())

    @yrs.probe
    @passing
    def first():
        pass

    @yrs.probe
    @passing
    def second():
        pass

    with yrs.run(probes_only=True):
        first(), second(), second()
    assert counts(yrs.get_func_stats()) == {"first": 1, "second": 2}
