"""Operations in every view and in the gate, and their values in none."""

import json
import os
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import EMULATOR, checked_json, cli, execute, planted_findings, show, write

import yappi_rs as yrs

SHOP = """
import sqlite3, subprocess, sys, time, yappi_rs as yrs
database = sqlite3.connect(":memory:")
database.create_function("pause", 1, time.sleep)
database.execute("create table author(id, name)")
def book_list():
    for secrets in ["'hunter', \\"hunter\\", x'b0a710', ? /* hunter */"] * 12:
        database.execute(f"select pause(0.004) as `<b>`, {secrets}", ["hunter"])
for _ in range(3):
    with yrs.tag("GET /books"): book_list()
subprocess.run([sys.executable, "-S", "-c", "'hunter'"])
"""
STATEMENT = "select pause(?) as `<b>`, ?"


@pytest.fixture
def shop(folder):
    cli("run", "--timeline", "1ms", "--keep-slowest", "1", "-o", "a.prof", write("shop.py", SHOP))


def test_each_view_names_the_statement(shop):
    for view in (
        "--findings",
        "--by operation",
        "--breakdown",
        "--latency",
        "--tree --logical",
        "--slowest 1 --json",
    ):
        assert STATEMENT in cli("show", "a.prof", *view.split()).stdout, view
    assert STATEMENT not in cli("show", "a.prof", "--tree", "--unfold").stdout
    only_queries = ["--tag", "GET /books"] if EMULATOR else []  # Children start slowly.
    row = show("a.prof", "--by", "operation", *only_queries)["operations"][0]
    assert (row["text"], row["ncall"], row["function"], row["lineno"]) == (
        STATEMENT,
        36,
        "book_list",
        8,
    )
    first = yrs.load("a.prof").findings(tag="GET /books")[0]
    assert first.text.startswith(
        f"book_list (shop.py:8) ran {STATEMENT} 12 times in each request, "
    )
    heading, books = cli("show", "a.prof", "--by", "tag").stdout.splitlines()[:2]
    assert books[: heading.index("queries each") + len("queries each")].endswith(" 12")
    cli("export", "a.prof", "-o", "a.trace", "--format", "trace")
    events = json.loads(Path("a.trace").read_text())["traceEvents"]
    assert sum(it.get("name") == STATEMENT for it in events) == 36


def test_no_output_has_a_value(shop):
    for format in yrs._core.FORMATS:
        cli("export", "a.prof", "-o", f"out.{format}", "--format", format)
    outputs = [Path("a.prof"), *Path().glob("out.*")]
    assert len(outputs) > 8
    assert [
        it for it in outputs if b"hunter" in it.read_bytes() or b"b0a710" in it.read_bytes()
    ] == []
    assert "`<b>`" not in Path("out.html").read_text()


def test_operations_that_were_not_recorded_are_absent(folder):
    cli("run", "--no-operations", "-o", "a.prof", write("shop.py", SHOP))
    assert show("a.prof", "--by", "operation")["operations"] is None
    assert "not recorded" in cli("show", "a.prof", "--by", "operation").stdout
    assert (
        "recorded without them"
        in cli("diff", "a.prof", "a.prof", "--by", "operation", status=2).stderr
    )


TESTS = """
import sqlite3
database = sqlite3.connect(":memory:")
def test_home(): database.execute("select 1 as home")
def test_books():
    database.execute("select 1 as {column}")
    for number in range({authors}):
        database.execute(f"select {{number}} as author")
"""


def test_the_gate_fails_only_for_more_queries(folder):
    def gate(name, status, **changes):
        write("test_shop.py", TESTS.format_map({"column": "book", "authors": 0} | changes))
        execute(
            sys.executable,
            "-B",
            "-m",
            "pytest",
            "-p",
            "_yappi_rs_pytest",
            f"--yrs={name}",
            env=environment,
        )
        return cli("diff", "base.prof", name, *options, status=status).stderr

    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = "--by", "operation", "--per-tag", "--fail-on", "ncall>+0"
    assert (
        gate("base.prof", 0) == gate("same.prof", 0) == gate("edited.prof", 0, column="title") == ""
    )
    [failure] = gate("more.prof", 1, authors=60).splitlines()
    assert (
        "test_books, select ? as author (test_books test_shop.py:8): ncall went from 0 to 60"
        in failure
    )
    document = checked_json(
        cli("diff", "base.prof", "more.prof", "--by", "operation", "--format", "json").stdout
    )
    first = yrs.diff("base.prof", "more.prof", by="operation").operations[0]
    assert first._asdict() == document["operations"][0] and first.change["ncall"] == 60


def findings_of(source):
    start = SHOP.partition("def book_list")[0]
    cli("run", "-o", "a.prof", write("shop.py", start + textwrap.dedent(source)))
    return planted_findings(yrs.load("a.prof"))


def test_one_slow_query_among_fast_ones_is_not_blamed_on_their_number(folder):
    source = """
    def query(text): database.execute(text)
    def view():
        for text in ["select 1"] * 12 + ["select pause(0.2)"]: query(text)
    for _ in range(3):
        with yrs.tag("GET /"): view()
    """
    first = findings_of(source)[0]
    assert first.kind != "repeated" and "select pause(?), made 3 times" in first.text


def test_each_routes_repeated_query_is_found_among_many_routes(folder):
    source = """
    for route in "abcdef" * 3:
        with yrs.tag(route):
            for _ in range(20): database.execute(f"select pause(0.002) as {route}")
    """
    assert [it.kind for it in findings_of(source)] == ["repeated"] * 5
