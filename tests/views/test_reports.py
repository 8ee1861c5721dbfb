"""`yrs show`, `yrs export` and `yrs diff`."""

import asyncio
import collections
import gzip
import json
import os
import re
import sys
import time
import types
from importlib.resources import files
from xml.etree import ElementTree

import jsonschema
import pytest
from helpers import (
    cli,
    execute,
    in_thread,
    leaf,
    profile_of,
    refusal,
    repeat,
    show,
    spin,
    times_waits,
    tool,
    write,
)

import yappi_rs as yrs
from yappi_rs.testing import call_budget

SCHEMA = json.loads(files("yappi_rs").joinpath("schema.json").read_text())
ENDINGS = ["html", "svg", "folded", "speedscope.json", "pstats", "callgrind", "pb.gz", "json"]


def db():
    time.sleep(0.02)


def render():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        pass


def retry(step):
    step()


def a():
    retry(db)


def b():
    retry(render)


async def blocker():
    spin(0.05)


@pytest.fixture
def two_paths(folder):
    with yrs.run():
        a()
        with yrs.tag("GET /b"):
            b()
    yrs.snapshot().save("two.prof")


@pytest.fixture
def busy(folder):
    with yrs.run():
        for n in 1, 2:
            in_thread(a, name="pool")
            with yrs.tag(n):
                repeat(n * 100)
        asyncio.run(blocker())
    yrs.snapshot().save("busy.prof")


def column(rows, field="name"):
    return [it[field] for it in rows]


def test_the_default_view_fits_a_screen_with_findings_threads_and_functions(busy):
    printed = cli("show", "busy.prof").stdout
    findings, threads, functions = (it.splitlines() for it in printed.split("\n\n"))
    assert len(printed.splitlines()) <= 24 and findings[0].startswith("1. ")
    assert threads[1].split()[:5] == ["thread", "id", "wall", "cpu", "wait"]
    functions = [line.split()[0] for line in functions]
    assert {"db", "spin"} <= set(functions) and "Thread.run" not in functions
    assert len(show("busy.prof")["threads"]) == 3


def test_groupings(busy):
    by = lambda kind, key: show("busy.prof", "--by", kind)[key]  # noqa: E731
    assert sorted(column(by("thread", "threads"), "label")) == ["MainThread", "pool", "pool"]
    assert sorted(column(by("thread-name", "thread_names"), "label")) == ["MainThread", "pool"]
    assert {it["tag"]: it["ncall"] for it in by("tag", "tags") if it["tag"]} == {1: 101, 2: 201}
    assert column(by("process", "processes"), "pid") == [os.getpid()]


def test_filters_and_order(busy):
    def functions(*arguments):
        return show("busy.prof", "--by", "function", *arguments)["functions"]

    assert column(functions("--sort", "ncall", "--top", "1")) == ["leaf"]
    assert column(functions("--thread", "po*", "--mine", "--sort", "name")) == ["a", "db", "retry"]
    assert column(functions("--tag", "2", "--sort", "calls"), "ncall") == [200, 1]
    assert {it.split(".")[0] for it in column(functions("--only", "asyncio"), "module_name")} == {
        "asyncio"
    }
    assert column(show("busy.prof", "--blocking", "40ms")["functions"]) == ["blocker"]
    assert column(show("busy.prof", "--callers", "retry")["callers"]) == ["a"]
    assert column(show("busy.prof", "--callees", "re*y")["callees"], "ncall") == [2]
    tree = show("busy.prof", "--tree", "--mine", "--thread", "pool")["paths"]
    assert [(it["name"], it["parent"]) for it in tree] == [("a", None), ("retry", 0), ("db", 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show two.prof --callers nobody", "no function"),
        ("show two.prof --thread nobody", "nothing matches --thread"),
        ("show two.prof --sort speed", "unknown measure"),
        ("show two.prof --blocking 20", "like 20ms"),
        ("show two.prof --by line", "--lines"),
        ("diff two.prof two.prof --only typo --fail-on ncall>+0", "no function is in"),
        ("export two.prof -o two.prof --format json", "overwrite an input"),
        ("export two.prof -o out.txt", "cannot tell the format"),
        ("export two.prof -o no/out.svg", "no/out.svg"),
        ("diff two.prof two.prof --fail-on ncall>10", "like 'ncall>+10%'"),
    ],
)
def test_mistakes_get_one_line(two_paths, arguments, message):
    assert message in refusal(*arguments.split())


def test_the_tree_and_the_json_export_follow_the_schema(two_paths):
    jsonschema.validate(
        yrs.snapshot().call_tree().to_dict(), {"$defs": SCHEMA["$defs"], "$ref": "#/$defs/node"}
    )
    yrs.export("two.prof", "out.json")
    with open("out.json") as file:
        document = json.load(file)
    jsonschema.validate(document, SCHEMA)
    names = {it["index"]: it["name"] for it in document["functions"]}
    edges = {(names[it["caller"]], it["name"]) for it in document["edges"]}
    assert edges == {("a", "retry"), ("b", "retry"), ("retry", "db"), ("retry", "render")}
    del document["functions"][0]["ncall"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, SCHEMA)


def stacks_in_folded(path):
    with open(path, encoding="utf-8") as file:
        return [[frame.split(" (")[0] for frame in line.split(";")] for line in file]


def stacks_in_speedscope(path):
    with open(path, encoding="utf-8") as file:
        document = json.load(file)
    frames = column(document["shared"]["frames"])
    return [[frames[it] for it in sample] for p in document["profiles"] for sample in p["samples"]]


def frames_in_svg(path):
    """Of each: its top, its left edge and its width in percent, and its tooltip."""
    return [
        (int(it.get("y")), float(it.get("x")[:-1]), float(it.get("width")[:-1]), it[0].text)
        for it in ElementTree.parse(path).iterfind(".//{*}svg[@class='frame']")
    ]


def stacks_in_svg(path):
    """Rebuilt from the geometry: a frame hangs from the one that spans it in the row above."""
    frames = sorted(frames_in_svg(path))
    return [
        [n.split(" (")[0] for y, x, w, n in frames if y <= top and x <= left + width / 2 < x + w]
        for top, left, width, _ in frames
    ]


def stacks_in_pprof(path):
    text = execute(tool("go"), "tool", "pprof", "-traces", path).stdout
    blocks = [block.strip().splitlines() for block in re.split(r"-+\+-+\n", text)[1:-1]]
    return [[line.split()[-1] for line in reversed(block) if ":  " not in line] for block in blocks]


READERS = {
    "folded": stacks_in_folded,
    "speedscope.json": stacks_in_speedscope,
    "svg": stacks_in_svg,
    "pb.gz": stacks_in_pprof,
}


@pytest.mark.parametrize("ending", READERS)
def test_flames_show_only_paths_that_happened(two_paths, ending):
    cli("export", "two.prof", "-o", f"out.{ending}")
    found = sorted(stack for stack in READERS[ending](f"out.{ending}") if len(stack) > 2)
    assert found == [["a", "retry", "db"], ["b", "retry", "render"]]


def test_the_svg_has_wide_frames_first_a_legend_and_units(folder):
    write("two.py", "import time\ndef a(): time.sleep(0.01)\ndef b(): time.sleep(0.3)\na(), b()")
    cli("run", "-o", "out.svg", "two.py")
    callees = sorted(it for it in frames_in_svg("out.svg") if it[0] == 20)
    assert [it[3][0] for it in callees] == ["b", "a"]
    assert re.search(r"\n\d{3} ms, \d+\.\d%", callees[0][3])
    picture = ElementTree.parse("out.svg")
    assert picture.findtext("{*}title") == "two.py"
    assert "sleep" in "".join(picture.find("{*}text[@id='legend']").itertext())


def test_the_diff_graph_shows_removed_work(folder):
    for side, calls in ("base", "slow(0.44), gone()"), ("head", "slow(0.04)"):
        source = "import time\ndef slow(s): time.sleep(s)\ndef gone(): time.sleep(0.05)\n"
        cli("run", "-o", f"{side}.prof", write("app.py", source + calls))
    cli("diff", "base.prof", "head.prof", "--flamegraph", "diff.svg")
    frames = {it[3].split()[0]: it[2:] for it in frames_in_svg("diff.svg")}
    assert frames["slow"][0] > 60 and frames["gone"][1].endswith("0 (gone)")
    assert re.search(r"\d{3} ms \N{RIGHTWARDS ARROW} [\d.]+ ms \(-\d\d%\)", frames["slow"][1])


def test_pprof_has_thread_and_tag_labels(two_paths):
    yrs.export("two.prof", "out.pb.gz")
    tags = execute(tool("go"), "tool", "pprof", "-tags", "out.pb.gz")
    assert "GET /b" in tags.stdout + tags.stderr and "MainThread" in tags.stdout + tags.stderr


def test_folded_weights_add_up_to_the_measure(two_paths, folder):
    for measure in "wall", "cpu", "wait":
        cli("export", "two.prof", "-o", "out", "--format", "folded", "--measure", measure, "--raw")
        total = sum(int(line.split()[-1]) for line in (folder / "out").read_text().splitlines())
        assert total == round(yrs.snapshot().call_tree().to_dict()[f"{measure}_ttot"] * 1e9)


NASTY = "</script><img src=x>;a|b`\n\x1b[31m\x9b日本\udcff 12"


def test_names_stay_text_in_every_output(folder):
    function = types.FunctionType(leaf.__code__.replace(co_qualname=NASTY, co_filename=NASTY), {})

    def work():
        with yrs.tag(NASTY), yrs.probe(NASTY):
            function(), time.sleep(0.01)

    profile_of(leaf).save("base.prof")
    profile = profile_of(lambda: in_thread(work, name=NASTY))
    profile.save("a.prof")
    loaded = yrs.load("a.prof")
    assert loaded.tags == [NASTY] and len(loaded.func_stats(filter={"name": NASTY})) == 2

    views = [[], ["--tree"], ["--by", "tag"], ["--by", "function", "--top", "0"], ["--json"]]
    views += [["--waits"], ["--waits", "--json"]]
    texts = [cli("show", "a.prof", *view).stdout for view in views]
    for ending in set(ENDINGS) - {"pstats"}:
        profile.export(f"out.{ending}")
        data = (folder / f"out.{ending}").read_bytes()
        if ending == "pb.gz":
            assert b"\x1b[31m" not in gzip.decompress(data)
        else:
            texts.append(data.decode())
    markdown = cli("diff", "base.prof", "a.prof", "--format", "markdown", "--top", "0").stdout
    for text in [*texts, markdown, cli("diff", "base.prof", "a.prof", "--top", "0").stdout]:
        assert not re.search("[\x1b\x9b]|b`\n", text)
    assert (
        "<img"
        not in markdown + (folder / "out.html").read_text() + (folder / "out.svg").read_text()
    )
    assert {line.count("|") for line in markdown.splitlines() if line.startswith("|")} == {9}
    assert max(map(len, stacks_in_folded("out.folded"))) == max(
        map(len, stacks_in_speedscope("out.speedscope.json"))
    )
    ElementTree.parse("out.svg")
    assert "\\u65e5" in cli("show", "a.prof", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_a_stack_50000_deep_goes_through_everything(folder):
    def down(n):
        if n:
            down(n - 1)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(60_000)
    try:
        profile = profile_of(down, 49_999)
    finally:
        sys.setrecursionlimit(limit)
    profile.save("deep.prof")
    for ending in ENDINGS:
        notes = cli("export", "deep.prof", "-o", f"out.{ending}").stderr
        assert ("1000 deep" in notes) == (ending in READERS)
    assert stacks_in_folded("out.folded")[-1] == ["down"] * 1000 + ["[deeper calls]"]
    assert len(cli("show", "deep.prof", "--tree", "--top", "0").stdout.splitlines()) == 50_002
    cli("diff", "deep.prof", "deep.prof", "--flamegraph", "diff.svg")
    node, depth = profile.call_tree().to_dict(), 0
    while node["children"]:
        node, depth = node["children"][0], depth + 1
    assert depth == 50_000


SHOP = """
def query(): pass
def page():
    for _ in range({}): query()
    {}()
def old(): pass
def new(): pass
"""


@pytest.fixture
def n_plus_one(folder):
    for side, source in (
        ("base", SHOP.format(10, "old")),
        ("head", "# Added.\n" + SHOP.format(500, "new")),
    ):
        write(f"{side}-checkout/shop.py", source)
        program = write(f"{side}-checkout/main.py", "import shop; shop.page()")
        cli("run", "-o", f"{side}/", program)


def test_a_planted_n_plus_one_tops_the_diff_and_fails_the_gate(n_plus_one):
    done = cli("diff", "base", "head", "--fail-on", "ncall>+10%", "--only", "shop", status=1)
    assert done.stdout.splitlines()[2].split()[:5] == ["query", "10", "500", "+490", "(+4900%)"]
    assert "query (shop.py:3): ncall went from 10 to 500" in done.stderr
    comparison = yrs.diff("base", "head")
    assert (comparison.functions[0].name, comparison.functions[0].change["ncall"]) == ("query", 490)
    status = {it.name: it.status for it in comparison if it.module_name == "shop"}
    assert status == {
        "query": "both",
        "page": "both",
        "<module>": "both",
        "old": "vanished",
        "new": "new",
    }
    jsonschema.validate(json.loads(cli("diff", "base", "head", "--format", "json").stdout), SCHEMA)
    assert "<summary>New functions" in comparison.render("markdown")
    comparison.save_flamegraph("diff.svg")
    assert ["<module>", "page", "query"] in stacks_in_svg("diff.svg")


def test_gates_pass_within_limits_and_below_the_noise_floor(n_plus_one):
    assert cli("diff", "base", "base", "--fail-on", "ncall>+0").stdout == "No changes.\n"
    cli("diff", "base", "head", "--fail-on", "ncall>+490", "--only", "shop")
    rule = "--fail-on", "wall_ttot>+10%", "--only", "shop"
    cli("diff", "base", "head", *rule, "--noise-floor", "10s")
    cli("diff", "base", "head", *rule, "--noise-floor", "0", status=1)


def test_generated_code_is_not_mine():
    point = collections.namedtuple("Point", "x")
    changes = yrs.diff(profile_of(leaf), profile_of(point, 1), mine=True)
    assert [it.name for it in changes] == ["leaf"]


def test_call_budget():
    with call_budget(leaf, at_most=5) as budget:
        repeat(2), in_thread(repeat, 3)
    assert (budget.calls, yrs.get_session_id()) == (5, None)
    with yrs.run():
        repeat(100)
        failure = pytest.raises(
            AssertionError, match=r"leaf was called 6 times.* 5\n  6 from .* repeat"
        )
        with failure, call_budget(leaf, at_most=5):
            repeat(6)
        assert yrs.is_running()
        with pytest.raises(AssertionError, match="6 times"), call_budget(leaf, at_most=5):
            repeat(6), yrs.snapshot(reset=True)
    with pytest.raises(AssertionError, match="2 times"), call_budget(time.sleep, at_most=1):
        time.sleep(0), time.sleep(0)


@times_waits
def test_a_cause_can_be_chosen_in_every_view(two_paths):
    assert show("two.prof", "--waits")["threads"][0]["sleep_ttot"] >= 0.019
    assert show("two.prof", "--by", "function", "--sort", "sleep")["functions"][0]["name"] == "db"
    yrs.export("two.prof", "out.pb.gz")
    top = execute(tool("go"), "tool", "pprof", "-top", "-sample_index=sleep", "out.pb.gz").stdout
    assert re.search(r"100% +db$", top, re.MULTILINE)
    profile_of(lambda: (repeat(9), [a() for _ in range(3)])).save("more.prof")
    diff = cli("diff", "two.prof", "more.prof", "--measure", "sleep", "--format", "json").stdout
    assert next(it for it in json.loads(diff)["functions"])["name"] == "db"
    cli("diff", "two.prof", "more.prof", "--fail-on", "sleep_ttot>+20ms", status=1)
