"""The documentation's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys

import pytest
from helpers import ROOT, cli, execute, write

import yappi_rs as yrs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    words = (
        shlex.split(line.rpartition("&& ")[2].replace("yrs-merge", "yrs merge"), comments=True)
        for line in lines
    )
    return [it[1:] for it in words if it[:1] == ["yrs"]]


@pytest.mark.parametrize(
    "page", [it for it in PAGES if blocks(it, "python")], ids=lambda it: it.name
)
def test_python_examples(folder, page):
    assert (
        "Traceback"
        not in execute(sys.executable, write("page.py", "\n".join(blocks(page, "python")))).stderr
    )


@pytest.mark.parametrize("page", [it for it in PAGES if commands(it)], ids=lambda it: it.name)
def test_commands(folder, page):
    shutil.copytree(ROOT / "examples", "examples")
    for arguments in commands(page):
        assert "Warning" not in cli(*arguments).stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [("probes", "sum of squares"), ("instances", "wing.spar"), ("lines", "3,001")],
)
def test_example_programs(name, expected):
    assert expected in execute(sys.executable, ROOT / "examples" / f"{name}.py").stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [it.lower().replace(" ", "-") for it in headings]


def test_every_measure_is_explained():
    page = (ROOT / "docs" / "measures.md").read_text("utf-8")
    assert [
        it for names in yrs._core.MEASURES.values() for it in names if f"`{it}`" not in page
    ] == []
