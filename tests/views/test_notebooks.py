"""The magics in a real kernel, and what stats look like in a notebook and to pandas."""

import json
import sys
import time
from xml.etree import ElementTree

import pytest
from helpers import in_thread, launcher, leaf, profile_of, python, repeat

import yappi_rs as yrs


@pytest.fixture(scope="module")
def cell():
    """Runs one, and gives what it printed, what it showed and what it raised."""
    launcher("ipykernel")
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(startup_timeout=120)

    def run(source):
        messages = []
        client.execute_interactive(source, output_hook=messages.append, timeout=120)
        contents = [it["content"] for it in messages]
        printed = "".join(it.get("text", "") for it in contents)
        shown = next((it["data"] for it in contents if "data" in it), {})
        return printed, shown, next((it["ename"] for it in contents if "ename" in it), None)

    assert sys.prefix in run("import sys; print(sys.prefix)")[0]
    run("%load_ext yappi_rs\nimport time, yappi_rs as yrs\ndef nap(): time.sleep(0.2)")
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_line_magic_prints_findings_and_shows_the_report(cell):
    printed, shown, raised = cell("%yrs nap()")
    assert "nap (" in printed and "slept for" in printed and raised is None
    assert shown["text/html"].startswith("<iframe")
    assert cell("yrs.is_running()")[1]["text/plain"] == "False"


def test_the_cell_magic_keeps_its_variables_and_takes_options(cell):
    assert cell("%%yrs -o kept --builtins --timeline 1ms\nnap()\nanswer = 42")[1:] == ({}, None)
    assert cell("answer")[1]["text/plain"] == "42"
    for view in "func_stats", "call_tree", "findings":
        assert "nap" in cell(f"kept.{view}()")[1]["text/html"]
    assert "time.sleep" in cell("print([it.full_name for it in kept.func_stats()])")[0]


@pytest.mark.parametrize(
    "source",
    ["%%yrs -o kept\nn = 6\nn * 7", "%%yrs -o kept\nawait asyncio.sleep(0, 42)", "%yrs 6 * 7"],
)
def test_the_value_of_the_last_expression_is_kept(cell, source):
    cell("import asyncio\nNone"), cell("'something else'")
    assert ("text/html" in cell(source)[1]) == ("-o" not in source)
    assert cell("_, '_yrs_value' in dir()")[1]["text/plain"] == "(42, False)"


def test_a_semicolon_hides_the_value(cell):
    assert cell("%%yrs -o kept\n('é', 42);  # Hidden.")[1] == {}


def test_a_cell_that_raises_still_has_its_findings(cell):
    printed, _, raised = cell("%%yrs -o kept\nnap()\n1 / 0")
    assert "nap (" in printed and raised == "ZeroDivisionError"
    assert cell("yrs.is_running(), len(kept.findings()) > 0")[1]["text/plain"] == "(False, True)"


def test_a_cell_may_await(cell):
    printed, _, raised = cell("%%yrs -o kept\nimport asyncio\nawait asyncio.sleep(0.1)\nnap()")
    assert "nap (" in printed and raised is None
    printed, shown, raised = cell("%reload_ext yappi_rs\n%yrs await asyncio.sleep(0.1)")
    assert "awaited" in printed and "text/html" in shown and raised is None


def test_a_statement_sees_locals_and_future_imports(cell):
    source = "x = 'global'\ndef f(x):\n    %yrs --timeline=1ms -o kept print(x)\nf('local')"
    printed = cell(source)[0]
    assert printed.startswith("local\n") and "--raw" not in printed
    cell("from __future__ import annotations")
    assert cell("%%yrs\ndef g(a: Unknown): pass\nassert g.__annotations__")[2] is None


def test_braces_in_a_statement_stay_python(cell):
    assert cell("n = 1\n%yrs -o kept made = {n}\nmade")[1]["text/plain"] == "{1}"


@pytest.mark.parametrize("line", ["%yrs", "%yrs --fast nap()", "%yrs --timeline soon nap()"])
def test_mistakes_are_usage_errors(cell, line):
    assert cell(line)[0].startswith("UsageError")


MARKUP = "<b>&$x$"


@pytest.fixture
def profile():
    def work():
        with yrs.tag(MARKUP), yrs.probe(MARKUP):
            repeat(3), time.sleep(0.05)

    return profile_of(lambda: in_thread(work, name=MARKUP), lines=[repeat])


def test_views_are_tables_in_which_names_stay_text(profile):
    views = profile.func_stats(), profile.thread_stats(), profile.tag_stats(), profile.call_tree()
    for view in views:
        table = ElementTree.fromstring(f"<div>{view._repr_html_()}</div>")
        assert any(MARKUP in "".join(it.itertext()) for it in table.iter("td"))
    assert "slept" in profile.findings()._repr_html_()


def test_records_are_plain_and_named(profile):
    views = "func_stats", "thread_stats", "tag_stats", "line_stats", "call_tree", "findings"
    records = {it: getattr(profile, it)().to_records() for it in views}
    assert all(json.loads(json.dumps(records)).values())
    (found,) = (it for it in records["func_stats"] if it["name"] == leaf.__name__)
    assert found["ncall"] == 3 and {"wall_ttot", "cpu_tsub", "lineno"} <= set(found)
    paths = records["call_tree"]
    assert [paths[it["parent"]]["name"] for it in paths if it["name"] == "leaf"] == ["repeat"]


def test_pandas_gets_named_columns(profile, folder):
    launcher("pandas")
    profile.save("a.prof")
    source = """
    import pandas, yappi_rs
    frame = pandas.DataFrame(yappi_rs.load("a.prof").func_stats().to_records())
    print(frame.set_index("name").ncall["leaf"], frame.wall_ttot.dtype)
    """
    assert python(source).stdout == "3 float64\n"
