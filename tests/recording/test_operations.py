"""Queries and other outside calls, through the standard library."""

import asyncio
import contextlib
import http.client
import inspect
import os
import pathlib
import socket
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import counts, in_thread, paths, posix_only, profile_of, python, together

import yappi_rs as yrs
from yappi_rs.testing import operation_budget

MODES = [{}, {"builtins": True}, {"hook": "setprofile"}, {"waits": False}]
MODES += [{"light": True}] * (sys.version_info >= (3, 12))


@pytest.fixture
def database():
    with contextlib.closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.create_function("pause", 1, time.sleep)
        connection.executescript("create table t(n); insert into t values (1), (2), (3), (4)")
        yield connection


def calls_by_text(profile, **chosen):
    return {it.text: it.ncall for it in profile.operations(**chosen)}


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


@pytest.mark.parametrize("options", MODES, ids=str)
def test_statements_of_one_shape_are_one_row_with_their_line(database, options):
    def look_up():
        lines.append(next_line() + 1)
        for number in range(3000):
            database.execute(
                f"select n from t where n in ({number}, ?) -- {number}", [1]
            ).fetchone()
        database.cursor().executemany("insert into t values (?)", [[5], [6]])

    lines = []
    profile = profile_of(look_up, **options)
    assert calls_by_text(profile) == {
        "select n from t where n in (?)": 3000,
        "insert into t values (?)": 1,
    }
    row = profile.operations("sql")[0]
    assert (row.function, row.module, row.lineno, row.peer) == ("look_up", __file__, lines[0], None)
    assert 0 < row.p50 <= row.p99 <= row.tmax <= row.wall_ttot


@pytest.mark.parametrize("fetch", [list, sqlite3.Cursor.fetchall, lambda it: it.fetchmany(9)])
def test_fetching_belongs_to_its_own_statement(database, fetch):
    def report():
        cursor = database.execute("select pause(0.05) from t")
        database.execute("select 1").fetchall()
        fetch(cursor)

    profile = profile_of(report)
    slow, fast = profile.operations()
    assert (slow.text, slow.ncall, fast.ncall) == ("select pause(?) from t", 1, 1)
    assert slow.wall_ttot == slow.tmax > 0.19 and slow.p50 == pytest.approx(slow.tmax, rel=0.04)
    assert sum(it.seconds for it in profile.breakdown() if it.operation == slow.text) > 0.19


def test_a_loop_over_a_cursor_of_any_subclass_belongs_to_its_statement():
    source = """
    import sqlite3, time, yappi_rs as yrs
    database = sqlite3.connect(":memory:")
    database.create_function("pause", 1, time.sleep)
    class Earlier(sqlite3.Cursor): pass
    class Deeper(Earlier): pass
    class Overriding(sqlite3.Cursor):
        def __next__(self): return super().__next__()
    with yrs.run():
        class Later(sqlite3.Cursor): pass
        for kind in Earlier, Deeper, Overriding, Later:
            query = f"select pause(0.03) from (values (1), (2), (3), (4)) as {kind.__name__}"
            assert len(list(database.cursor(kind).execute(query))) == 4
    found = yrs.snapshot().operations()
    assert [it.wall_ttot > 0.11 for it in found] == [True] * 4, found
    """
    python(source)


def test_the_call_tree_and_the_functions_are_as_without_operations(database):
    def query():
        with yrs.operation("cache", "GET"):
            database.execute("select pause(0.001)")

    profiles = [profile_of(query, operations=it) for it in (True, False)]
    assert [len(it.operations()) for it in profiles] == [2, 0]
    assert paths(profiles[0].call_tree()) == paths(profiles[1].call_tree())
    assert counts(profiles[0].func_stats()) == counts(profiles[1].func_stats())


def test_a_statement_that_fails_counts_and_raises_as_before(database):
    def fail():
        with pytest.raises(sqlite3.OperationalError, match="unrecognized token"):
            database.execute("select 'open")
        with pytest.raises(TypeError):
            database.execute(object())
        database.execute("select 1")

    assert calls_by_text(profile_of(fail)) == {"select": 1, "select ?": 1}


def test_none_of_the_programs_code_runs(database):
    class Statement(str):
        def __getattribute__(self, name):
            pytest.fail(name)

        __str__ = __hash__ = __len__ = None

    class Connection(http.client.HTTPConnection):
        host = property(lambda _: reads.append("host") or "127.0.0.1", lambda *_: None)

    def query():
        with contextlib.suppress(TypeError):
            database.execute(Statement("select 1"))
        connection.putrequest("GET", "/", skip_host=True)

    reads = []
    connection = Connection("127.0.0.1")
    reads.clear()
    assert calls_by_text(profile_of(query)) == {"select ?": 1, "GET /": 1} and reads == []


def test_a_function_that_began_before_recording_is_still_the_caller(database):
    with yrs.run():
        line = next_line()
        database.execute("select pause(0.05)")
    [row] = yrs.snapshot().operations()
    assert (row.module, row.lineno) == (__file__, line)
    assert yrs.snapshot().breakdown()[0].operation == row.text


def test_operations_go_by_tag_and_thread_and_add_up(database, folder):
    def work():
        for tag, times in ("a", 2), ("b", 3):
            with yrs.tag(tag):
                [database.execute("select 1") for _ in range(times)]
        in_thread(database.execute, "select 1")

    (profile := profile_of(work)).save("a.prof")
    assert [calls_by_text(profile, tag=it) for it in "ab"] == [{"select ?": 2}, {"select ?": 3}]
    assert {it.tag: it.nqueries for it in profile.tag_stats() if it.tag} == {"a": 2, "b": 3}
    threads = [calls_by_text(profile, ctx_id=it.id)["select ?"] for it in profile.thread_stats()]
    assert sorted(threads) == [1, 5]
    assert yrs.load("a.prof").operations() == profile.operations()
    assert calls_by_text(yrs.merge(["a.prof", profile_of(work)])) == {"select ?": 12}
    assert [it.nqueries for it in profile_of(work, operations=False).tag_stats() if it.tag] == [
        None
    ] * 2


def test_an_open_operation_shows_at_once_and_adds_up_over_windows():
    def hang():
        with yrs.operation("queue", "receive"):
            began.set(), done.wait()

    began, done = threading.Event(), threading.Event()
    with yrs.run():
        (thread := threading.Thread(target=hang)).start(), began.wait(), time.sleep(0.05)
        first = yrs.snapshot(reset=True)
        done.set(), thread.join()
    [so_far], [whole] = first.operations(), yrs.merge([first, yrs.snapshot()]).operations()
    assert (so_far.ncall, so_far.p50) == (1, None) and so_far.wall_ttot >= 0.05
    assert whole.ncall == 1 and whole.wall_ttot == pytest.approx(whole.tmax, abs=1e-8)


def test_each_task_has_its_own_operation():
    async def call(seconds):
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(shared)
            await asyncio.sleep(seconds)

    async def main():
        await asyncio.gather(call(0.05), asyncio.wait_for(call(60), 0.2), return_exceptions=True)
        await asyncio.sleep(0.3)

    shared = yrs.operation("queue", "receive")
    profile = profile_of(asyncio.run, main())
    [row] = profile.operations()
    assert row.ncall == 2 and row.p50 >= 0.048 and row.p99 >= 0.19
    assert sum(it.seconds for it in profile.breakdown() if it.operation is None) > 0.29


def test_the_number_of_texts_is_bounded(database):
    def query():
        for number in range(2500):
            database.execute(f"select 1 as name{number}")

    rows = profile_of(query).operations()
    assert len(rows) == 2001 and sum(it.ncall for it in rows) == 2500


class SlowBody(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), time.sleep(0.1), self.wfile.write(b"!")

    def log_message(self, *_):
        pass


def test_an_http_request_has_its_body_and_no_values():
    def fetch():
        opener.open(f"http://localhost:{server.server_port}/users/731/orders?key=secret").read()

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with HTTPServer(("127.0.0.1", 0), SlowBody) as server:
        (thread := threading.Thread(target=server.handle_request)).start()
        [row] = profile_of(fetch).operations()
        thread.join()
    assert (row.kind, row.text, row.ncall) == ("http", "GET localhost/users/?/orders", 1)
    assert row.peer == f"localhost:{server.server_port}" and row.wall_ttot > 0.09


@posix_only
def test_a_process_has_only_its_name_and_the_wait_for_it():
    async def on_a_loop():
        await (await asyncio.create_subprocess_exec("sleep", "0.1")).wait()

    def run():
        subprocess.run(["sleep", "0.1"]), asyncio.run(on_a_loop())
        subprocess.check_output([pathlib.Path(sys.executable), "-S", "-c", "'secret'"])
        subprocess.call("KEY=secret true", shell=True), os.system("true secret")

    profile = profile_of(run)
    assert calls_by_text(profile, kind="process") == {
        "sleep": 2,
        "sh": 2,
        os.path.basename(sys.executable): 1,
    }
    assert next(it for it in profile.operations() if it.text == "sleep").p50 > 0.09


@posix_only
def test_a_process_that_several_threads_wait_for_has_its_time_once():
    def run():
        process, began = subprocess.Popen(["sleep", "0.3"]), time.perf_counter()
        together(process.wait, process.wait)
        took.append(time.perf_counter() - began)

    took = []
    [row] = profile_of(run).operations()
    assert row.ncall == 1 and 0.1 < row.wall_ttot < took[0] + 0.2


def test_a_query_in_a_generator_expression_is_its_functions(database):
    def average():
        statistics.fmean(database.execute("select 1").fetchone()[0] for _ in range(2))

    assert profile_of(average).operations()[0].function == "average"


def test_a_name_is_looked_up_and_an_address_is_not():
    def look_up():
        for host in "localhost", "127.0.0.1":
            socket.getaddrinfo(host, 80), socket.gethostbyname(host)

    assert calls_by_text(profile_of(look_up), kind="dns") == {"localhost": 2}


def test_a_budget_names_the_statement_and_its_line(database):
    with operation_budget("sql", at_most=1) as budget, operation_budget("http", at_most=0):
        database.execute("select 1")
    assert budget.calls == 1
    with pytest.raises(AssertionError) as failure, operation_budget("sql", at_most=2):
        line = next_line()
        assert all(database.execute("select n from t where n = ?", [it]) for it in range(3))
    assert "3 of select n from t where n = ?, from test_a_budget" in str(failure.value)
    assert f"{__file__}:{line})" in str(failure.value)


@pytest.mark.parametrize("arguments", [("", "a"), ("a", None), (1, "a")])
def test_an_operation_needs_two_texts(arguments):
    with pytest.raises(yrs.YappiError, match="kind and text"):
        yrs.operation(*arguments)


def test_a_cursor_iterates_as_before():
    python(
        """
        import sqlite3, yappi_rs as yrs

        def look():
            cursor = sqlite3.connect(":memory:").execute("select 1 union select 2")
            found = next(cursor), cursor.__next__(), next(cursor, "end")
            cursor.close()
            try:
                next(cursor)
            except sqlite3.ProgrammingError as error:
                return found, str(error), hash(sqlite3.Cursor.execute)

        before = look()
        with yrs.run():
            assert look() == before and before
        assert look() == before
        """
    )
