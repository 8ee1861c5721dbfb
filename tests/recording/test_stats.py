"""yappi's collections, rows and helpers."""

import io
import os
import pickle
import shutil
import sys

import helpers
import pytest
from helpers import calls, counts, in_thread, leaf, posix_only, profile_of, python, repeat, row

import yappi_rs as yrs


def work():
    repeat(3)
    in_thread(repeat, 2, name="helper")


@pytest.fixture
def stats():
    return profile_of(repeat, 3).func_stats()


def table(stats, **options):
    out = io.StringIO()
    stats.print_all(out, **options)
    return out.getvalue()


def test_rows_have_yappis_positions(stats):
    it, code = row("leaf", stats), leaf.__code__
    assert [it[n] for n in range(6)] == ["leaf", code.co_filename, code.co_firstlineno, 3, 3, False]
    assert (it[6], it[7], it[8], it[14]) == (it.ttot, it.tsub, it.index, it.ttot / 3)
    assert it[15] == dict(it)[15] == f"{code.co_filename}:{code.co_firstlineno} leaf"
    child = row("repeat", stats).children[it.index]
    assert (child[0], child[1], child[10], child, hash(child)) == (
        it.index,
        3,
        "leaf",
        it,
        hash(it),
    )


def test_rows_pickle(stats):
    it = pickle.loads(pickle.dumps(row("repeat", stats)))
    assert (it, it.ttot, counts(it.children)) == (row("repeat", stats), stats[it].ttot, {"leaf": 3})
    thread = profile_of(work).thread_stats().pop()
    assert dict(pickle.loads(pickle.dumps(thread))) == dict(thread)


def test_collections(stats):
    it = row("leaf", stats)
    assert stats[it.index] is stats[it.full_name] is stats[it] is it
    assert stats["absent"] is stats[99] is None
    assert (len(stats), stats.count(it), it in stats, stats.empty()) == (2, 1, True, False)
    assert [r.name for r in stats[:]] == ["repeat", "leaf"]
    assert [r.name for r in stats.sort("CallCount")] == ["leaf", "repeat"]
    assert [r.name for r in stats.sort("name", "desc")] == ["repeat", "leaf"]
    assert stats.pop() is it and stats[it.index] is None
    stats.append(it), stats.append(it)
    assert counts(stats) == counts(pickle.loads(pickle.dumps(stats))) == {"repeat": 1, "leaf": 6}
    stats.strip_dirs()
    assert {r.module for r in [*stats, *row("repeat", stats).children]} == {"helpers.py"}
    stats.clear()
    assert stats.empty() and table(stats) == ""


def test_filters():
    with yrs.run(builtins=True):
        repeat(3), len(""), [].append(1)
    assert counts(yrs.get_func_stats(filter={"ncall": 3, "module": helpers.__file__})) == {
        "leaf": 3
    }

    def names(test, wanted):
        return {it.name for it in yrs.get_func_stats(filter_callback=lambda r: test(r, wanted))}

    expected = {"leaf", "len", "<method 'append' of 'list' objects>"}
    assert names(yrs.func_matches, [leaf, len, list.append]) == expected
    assert names(yrs.module_matches, [helpers]) == {"leaf", "repeat"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s: yrs.get_func_stats(filter={"nmae": "x"}), "unknown filter key 'nmae'"),
        (lambda s: yrs.get_func_stats(ctx_id="1"), "ctx_id must be"),
        (lambda s: yrs.get_func_stats(filter_callback=3), "must be callable"),
        (lambda s: s.sort("speed"), "unknown sort type"),
        (lambda s: s.sort("name", "up"), "sort order"),
        (lambda s: s.print_all(columns={0: ("speed", 5)}), "unknown column"),
        (lambda s: yrs.func_matches(s.pop(), []), "not empty"),
        (lambda s: yrs.module_matches(s.pop(), [1]), "not a module"),
        (lambda s: yrs.set_clock_type("sun"), "clock type"),
        (lambda s: yrs.set_context_backend("fibre"), "backend"),
        (lambda s: yrs.start(hook="fish"), "hook must be"),
        (lambda s: yrs.start(max_paths=-1), "max_paths"),
        (lambda s: yrs.get_greenlet_stats(), "get_thread_stats"),
    ],
)
def test_mistakes_are_named(stats, mistake, message):
    with pytest.raises(yrs.YappiError, match=message):
        mistake(stats)


def test_the_clock_type_chooses_what_ttot_reports():
    yrs.set_clock_type("WALL")
    with yrs.run():
        leaf()
        yrs.set_clock_type("wall")
    assert (yrs.get_clock_type(), row("leaf").ttot) == ("wall", row("leaf").wall_ttot)
    assert set(yrs.get_clock_info()) == {"api", "resolution"}
    assert yrs.get_clock_time() < yrs.get_clock_time()
    with pytest.raises(yrs.YappiError, match="clear_stats"):
        yrs.set_clock_type("cpu")


def test_the_decorator_is_safe_under_recursion(capsys):
    seen = []

    @yrs.profile("wall", return_callback=lambda function, stats: seen.append(counts(stats)))
    def down(n):
        return down(n - 1) if n else "done"

    assert (down(3), seen, yrs.is_running()) == ("done", [{"down": 4}], False)
    yrs.profile()(leaf)()
    assert " leaf " in capsys.readouterr().out


def test_tables_are_plain_and_whole_in_a_pipe():
    profile = profile_of(work)
    lines = table(profile.func_stats()).splitlines()
    assert lines[4].split() == ["name", "ncall", "tsub", "ttot", "tavg", "wall", "cpu", "wait"]
    assert any(line.startswith(row("leaf", profile.func_stats()).full_name) for line in lines)
    assert "helper" in table(profile.thread_stats()) and "\x1b" not in "".join(lines)
    chosen = table(
        profile.func_stats().sort("ncall"), columns={1: ("name", 1), 0: ("ncall", 9)}, limit=1
    )
    assert chosen.splitlines()[4].startswith("    ncall  name") and len(chosen.splitlines()) == 6


@posix_only
def test_tables_fit_a_terminal_without_cutting_names_or_numbers():
    import pty
    import termios

    def a_function_with_a_rather_long_name(): ...

    stats = profile_of(repeat, 123_456, a_function_with_a_rather_long_name).func_stats()
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, 100))
    with open(slave, "w") as terminal:
        stats.print_all(terminal)
        terminal.flush()
        lines = os.read(master, 65536).decode().splitlines()[5:]
    os.close(master)
    assert max(map(len, lines)) <= 100
    assert any("a_function_with_a_rather_long_name" in it and " 123456 " in it for it in lines)


def test_function_stats_add_across_sessions(folder):
    a, b = profile_of(repeat, 3).func_stats(), profile_of(repeat, 4).func_stats()
    b.save("b.prof")
    assert calls("leaf", a + b) == calls("leaf", sum([a, b])) == 7
    total = row("leaf", a) + row("leaf", b)
    assert (total.ncall, total.session_id) == (7, None)
    assert total.tmax == max(row("leaf", a).tmax, row("leaf", b).tmax)
    assert calls("leaf", a.add(["b.prof", folder / "b.prof"])) == 11
    yrs.set_clock_type("wall")
    with pytest.raises(yrs.YappiError, match="clock type"):
        profile_of(leaf).func_stats().add("b.prof")
    with pytest.raises(NotImplementedError):
        a.save("x", "csv")


def test_threads_add_only_within_a_session(folder):
    with yrs.run():
        leaf()
        first = yrs.snapshot(reset=True)
        leaf()
    second = yrs.snapshot()
    yrs.clear_stats()
    other = profile_of(leaf)
    second.save("second.prof"), other.save("other.prof")
    a, b, c = (it.thread_stats() for it in (first, second, other))
    wall = pytest.approx(a[0].wall_ttot + b[0].wall_ttot)
    assert (a + b)[0].wall_ttot == wall and (a[0] + b[0]).wall_ttot == wall
    for attempt in (
        lambda: a + c,
        lambda: a[0] + c[0],
        lambda: a.add(["second.prof", "other.prof"]),
    ):
        with pytest.raises(yrs.CrossSessionError, match=f"{a[0].session_id}.*{c[0].session_id}"):
            attempt()
    assert a[0].ncall == 1 and a.add("second.prof")[0].ncall == 2

    merged = first + other
    assert (len(merged.thread_stats()), calls("leaf", merged.func_stats())) == (2, 2)
    with pytest.raises(yrs.CrossSessionError, match="session_id"):
        merged.func_stats(ctx_id=a[0].id)
    assert calls("leaf", merged.func_stats(ctx_id=a[0].id, session_id=c[0].session_id)) == 1


def test_it_can_stand_in_for_yappi_by_name():
    """The way that server-timing middleware uses yappi: tag by request, read and clear live."""
    source = """
        import asyncio, contextvars, sys, yappi_rs
        sys.modules["yappi"] = yappi_rs
        import yappi
        from yappi import YFuncStats
        current = contextvars.ContextVar("current", default=-1)
        yappi.set_tag_callback(current.get); yappi.set_clock_type("wall"); yappi.start()
        async def query(): await asyncio.sleep(0.01)
        async def request(scope):
            current.set(id(scope))
            for _ in range(scope["n"]): await query()
            wanted = lambda row: yappi.func_matches(row, [query])
            stats = yappi.get_func_stats(filter={"tag": id(scope)}, filter_callback=wanted)
            return [(row.ncall, row.ttot > 0.008 * scope["n"]) for row in stats]
        async def main():
            print(await asyncio.gather(*map(request, [{"n": 1}, {"n": 2}])))
            assert yappi.get_mem_usage() > 0
            yappi.clear_stats()
            print(await request({"n": 3}))
        asyncio.run(main())
    """
    assert python(source).stdout == "[[(1, True)], [(2, True)]]\n[(3, True)]\n"


def test_an_unbuilt_checkout_says_what_to_do(folder):
    (folder / "yappi_rs").mkdir()
    shutil.copy(yrs.__file__, folder / "yappi_rs")
    done = helpers.execute(sys.executable, "-S", "-c", "import yappi_rs", status=1)
    assert "pip install -e ." in done.stderr
