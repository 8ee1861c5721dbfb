"""The manual's examples run, its recipes print what they show, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    cli,
    compile_library,
    execute,
    launcher,
    posix_only,
    times_waits,
    write,
)
from manual import (
    BLOCK,
    PAGES,
    anchors,
    blocks,
    inline_code,
    pages_with,
    run_in_shell,
    sections,
    without_times,
)

import yappi_rs as yrs

RECIPES = sections(PAGES["recipes.md"])
COMMANDS = "run", "show", "merge", "export", "diff", "dump", "top", "attach"
OTHER_PROGRAMS_OPTIONS = "--workers", "--reload", "--yrs", "--jobs", "--with", "--all"


@pytest.fixture
def examples(folder):
    return shutil.copytree(ROOT / "examples", folder / "examples")


@pytest.fixture
def in_examples(examples, monkeypatch):
    monkeypatch.chdir(examples)


def test_every_block_is_of_a_kind_that_is_run_or_is_output():
    languages = {name for text in PAGES.values() for name, _ in BLOCK.findall(text)}
    assert languages == {"sh", "python", "ipython", "c", "text"}
    for output in (it for text in PAGES.values() for it in blocks(text, "text")):
        assert not re.search(r"^(yrs|python|pytest|pip|cargo) ", output, re.M)


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_blocks(folder, page):
    program = write("page.py", "\n".join(blocks(PAGES[page], "python")))
    assert "Traceback" not in execute(sys.executable, program).stderr


@times_waits
@pytest.mark.parametrize("page", [it for it in pages_with("sh") if it != "recipes.md"])
def test_shell_blocks(examples, page):
    if page == "light.md" and sys.version_info < (3, 12):
        pytest.skip("light mode needs Python 3.12")
    script = "".join(blocks(PAGES[page], "sh"))
    # The README's commands to install and to test are what has started this test.
    run_in_shell(re.sub(r"^pip install \. && |^python tools/test\.py.*\n", "", script, flags=re.M))


@times_waits
@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_prints_what_it_shows(in_examples, title):
    if title == "Production" and sys.version_info < (3, 12):
        pytest.skip("a budget finds requests only from Python 3.12")
    printed = run_in_shell("".join(blocks(RECIPES[title], "sh")))
    for shown in blocks(RECIPES[title], "text"):
        assert without_times(shown.strip()) in without_times(printed)
        for suggested in re.findall(r"\$ yrs (.*)", shown):
            assert cli(*shlex.split(suggested)).stdout


@times_waits
def test_the_recipe_for_fastapi_holds_where_workers_import_the_application_on_their_loops(
    in_examples,
):
    script = blocks(RECIPES["FastAPI"], "sh")[0]
    script = script.replace("yrs run", "yrs run --children").replace("--port", "--workers 2 --port")
    printed = run_in_shell(script)
    assert "1. fetch_rates" in printed and printed.count("blocked the event loop") == 1


@posix_only
def test_the_recipe_for_ci_fails_when_a_change_adds_queries(in_examples):
    _, base, head, gate = blocks(RECIPES["CI"], "sh")[0].splitlines(keepends=True)
    site = Path("django_site.py")
    slow = site.read_text()
    site.write_text(slow.replace("objects.all()", 'objects.select_related("author")'))
    run_in_shell(base)
    site.write_text(slow)
    run_in_shell(head)
    said = cli(*shlex.split(gate)[1:], status=1).stderr
    assert all(it in said for it in ("test_books", 'FROM "author"', "django_site.py:50"))


def test_ipython_blocks(folder):
    launcher("ipython")
    cells = "".join(it for text in PAGES.values() for it in blocks(text, "ipython"))
    options = "-m", "IPython", "--ipython-dir", folder, write("cells.ipy", cells)
    printed = execute(sys.executable, *options).stdout
    assert "Error" not in printed and re.search(r"^(1\. |No findings)", printed, re.M)


@posix_only
def test_c_blocks(folder):
    [source] = [it for text in PAGES.values() for it in blocks(text, "c")]
    includes = f"-I{yrs.get_include()}", f"-I{sysconfig.get_path('include')}"
    compile_library(*includes, write("page.c", source), "-o", "page.so")
    program = """import ctypes, yappi_rs as yrs
with yrs.run():
    ctypes.PyDLL("./page.so").solve()
yrs.get_func_stats().print_all()"""
    assert "solve" in execute(sys.executable, "-c", program).stdout


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


@pytest.fixture(scope="module")
def options():
    return {name: options_in(cli(name, "--help").stdout) for name in COMMANDS}


def test_the_options_and_scripts_that_sentences_name_exist(options):
    known = set().union(*options.values(), OTHER_PROGRAMS_OPTIONS)
    for code in (it for text in PAGES.values() for it in inline_code(text)):
        if command := re.match(r"yrs ([a-z]+)", code):
            assert options_in(code) <= options[command[1]], code
        elif script := re.match(r"python (\S+\.py)", code):
            assert (ROOT / script[1]).exists()
        elif code.startswith("--"):
            assert options_in(code) <= known, code


def test_the_page_of_commands_has_every_option_of_run_and_show(options):
    assert options["run"] | options["show"] <= options_in(PAGES["commands.md"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("probes", "sum of squares"), ("instances", "wing.spar"), ("lines", "3,001")],
)
def test_example_programs(name, expected):
    assert expected in execute(sys.executable, ROOT / "examples" / f"{name}.py").stdout


@pytest.mark.parametrize("page", [*sorted(PAGES), "CHANGELOG.md"])
def test_links(page):
    file = ROOT / page if (ROOT / page).exists() else ROOT / "docs" / page
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", file.read_text("utf-8")):
        target = file.parent / path if path else file
        assert target.exists(), path
        assert not anchor or anchor in anchors(target.read_text("utf-8")), (path, anchor)


def test_every_measure_is_explained():
    measures = (it for names in yrs._core.MEASURES.values() for it in names)
    assert [it for it in measures if f"`{it}`" not in PAGES["measures.md"]] == []
