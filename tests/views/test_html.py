"""The HTML report, opened from a file in Chromium, and once in Firefox."""

import cProfile
import importlib
import marshal
import random
import re
import time
import types
from pathlib import Path

import pytest
from browsing import (
    assert_in_window,
    choose_thread,
    figure,
    frame,
    open_report,
    row,
    rows,
    settle,
    settle_firefox,
)
from helpers import cli, expect, leaf, profile_of, show, times_waits, write
from shop import MARKUP

import yappi_rs as yrs


@pytest.fixture
def report(shop, page, folder):
    return open_report(page, shop)


def sort(page, table, heading):
    page.locator(f"#{table} th").get_by_role("button", name=heading).first.click()


def status(page):
    return page.locator("#flame-status")


def copies(function, count):
    codes = (function.__code__.replace(co_qualname=f"f{n}") for n in range(count))
    return [types.FunctionType(it, {}, closure=function.__closure__) for it in codes]


@times_waits
def test_every_finding_leads_to_evidence_that_is_in_the_window(report):
    report.set_viewport_size({"width": 1280, "height": 800})
    for finding in report.locator("#findings li").all():
        # The remark on a busy machine does not begin with its function.
        function = re.search(r"(\S+) \(\S+:\d+\)", finding.locator("p").text_content())[1]
        finding.get_by_role("button").click()
        marked = report.locator("section:has(#evidence) :is(.marked, [aria-selected=true])").first
        assert_in_window(marked)
        expect(marked).to_contain_text(function)
        report.go_back()
    report.locator("#findings li", has_text="held a lock").get_by_role("button").click()
    expect(report.locator("#locks .marked").first).to_contain_text(
        re.compile("(write_ledger.*){2}")
    )


@times_waits
def test_every_part_has_its_rows(report):
    wanted = {
        "threads-legend": "idle",
        "flame-legend": "sleep",
        "routes": "GET /orders",
        "gil": "Holder",
        "locks": "write_ledger",
        "stalls": "sign",
        "processes": "shop.py",
        "slow-paths": "download",
        "lanes": "download on MainThread",
        "instances": "Pump.solve [Pump#1]",
        "lines": "leaf()",
    }
    for part, text in wanted.items():
        expect(report.locator(f"#{part}")).to_contain_text(text)
    rows(report, "slowest").filter(has_text="POST /login").click()
    expect(report.locator("#slow-paths")).to_contain_text("sign")
    row(report, "routes", "POST /login").click()
    expect(rows(report, "functions").first).to_contain_text("sign")
    row(report, "routes", "POST /login").click()
    rows(report, "processes").filter(has_text="-c").click()
    expect(report.locator("#processes-section")).to_contain_text("indexer")
    expect(rows(report, "threads")).to_have_count(1)


def test_names_stay_text(report):
    expect(report.locator("#threads")).to_contain_text(MARKUP)
    report.select_option("#tag", label=MARKUP)
    expect(rows(report, "functions")).to_have_count(2)
    assert "owned" not in report.title() and report.locator("img").count() == 0


def test_threads_of_one_name_are_told_apart(report):
    titles = report.locator("#thread option").all_text_contents()
    assert len({it for it in titles if it.startswith("clerk")}) == 3


@times_waits
def test_idle_waiting_and_libraries_can_be_switched(report):
    def width():  # On a busy machine it has some time that is not idle.
        joining = frame(report, "Thread.join")
        return joining.count() and joining.bounding_box()["width"]

    without_idle = width()
    report.check("#idle")
    assert width() > without_idle * 2
    report.check("#own")
    expect(frame(report, "Thread.join")).to_have_count(0)
    expect(frame(report, "together")).to_be_visible()
    expect(report.locator("#functions")).not_to_contain_text("threading.py")


def assert_selected(page, name):
    expect(page.locator("#selected-name")).to_have_text(name)
    expect(page.locator("#selected-figures")).to_contain_text("Own wall")
    marked = page.locator("#functions .chosen"), page.locator(".frame[aria-selected=true]").first
    is_in_its_box = """it => {
        const own = it.getBoundingClientRect();
        const box = it.closest("[tabindex]").getBoundingClientRect();
        return own.top >= box.top - 1 && own.bottom <= box.bottom + 1 && own.width > 8;
    }"""
    for mark in marked:
        expect(mark).to_contain_text(name)
        assert mark.evaluate(is_in_its_box)


def test_a_selection_shows_in_the_table_the_graph_and_the_panel(report):
    row(report, "functions", "spin").click()
    assert_selected(report, "spin")
    row(report, "callers", "compute").click()
    assert_selected(report, "compute")
    row(report, "callees", "Pump.solve").click()
    assert_selected(report, "Pump.solve")
    frame(report, "fetch").click()
    assert_selected(report, "fetch")
    report.fill("#search", "shop.render")
    row(report, "functions", "render").click()  # Too narrow to have been drawn.
    assert_selected(report, "render")


def test_the_zoom_outlasts_a_measure_that_the_frame_lacks(report):
    frame(report, "fetch").click()
    report.evaluate("change({ measure: 'gc' })")
    expect(status(report)).to_have_text("zoomed to fetch \N{MIDDLE DOT} no GC time here")
    report.click("#measure [value=wait]")
    expect(status(report)).to_have_text("zoomed to fetch")


def test_escape_goes_back_one_step(report):
    frame(report, "compute").click()
    frame(report, "spin").click()
    report.fill("#search", "spin")
    for expected in "zoomed to spin", "zoomed to compute", "click a frame to zoom":
        report.keyboard.press("Escape")
        expect(status(report)).to_have_text(expected)
    expect(report.locator("#search")).to_have_value("")


def test_a_double_click_zooms_to_the_frame_that_was_clicked(report):
    frame(report, "compute").dblclick()
    expect(status(report)).to_have_text("zoomed to compute")
    report.keyboard.press("Escape")
    expect(report.locator("#reset")).to_be_hidden()


def test_back_and_reload_keep_the_place(report):
    everything = report.locator("#function-count").text_content()
    choose_thread(report, "io")
    frame(report, "fetch").click()
    report.click("#measure [value=wait]")
    report.reload()
    expect(status(report)).to_have_text("zoomed to fetch")
    expect(report.locator("#measure [aria-pressed=true]")).to_have_text("Wait")
    expect(report.locator("#thread :checked")).to_contain_text("io")
    for _ in range(3):
        report.go_back()
    expect(report.locator("#thread :checked")).to_have_text("All threads")
    expect(report.locator("#function-count")).to_have_text(everything)


def test_an_address_that_makes_no_sense_opens_the_whole_report(report):
    report.goto(f"{report.url}#thread=999&zooms=s99999999,,x&measure=no&span=5&sorts=&slow=-1")
    report.reload()
    expect(status(report)).to_have_text("click a frame to zoom")


@pytest.mark.parametrize("action", ["search", "sort", "thread"])
def test_a_changed_list_is_shown_from_its_top(report, action):
    box = report.get_by_role("group", name="Table of functions")
    box.evaluate("it => it.scrollTop = 900")
    assert box.evaluate("it => it.scrollTop") == 900
    {
        "search": lambda: report.fill("#search", "e"),
        "sort": lambda: sort(report, "functions", "Calls"),
        "thread": lambda: choose_thread(report, "MainThread"),
    }[action]()
    assert box.evaluate("it => it.scrollTop") == 0


def test_the_callees_of_another_function_are_shown_from_their_top(report):
    report.fill("#search", "_call_with_frames_removed")
    rows(report, "functions").first.click()
    box = report.get_by_role("group", name="Table of callees")
    box.evaluate("it => it.scrollTop = 60")
    assert box.evaluate("it => it.scrollTop") == 60
    rows(report, "callers").first.click()
    assert box.evaluate("it => it.scrollTop") == 0


def test_the_tooltip_is_about_what_is_under_the_pointer_now(report):
    choose_thread(report, "io")
    frame(report, "fetch").hover()
    expect(report.locator("#tooltip")).to_contain_text("of wall time")
    report.locator("#measure [value=wait]").press("Enter")
    expect(report.locator("#tooltip")).to_contain_text("of wait time")
    choose_thread(report, "clerk")
    expect(report.locator("#tooltip")).to_contain_text("write_ledger")


def test_matches_are_a_share_of_the_zoom(report):
    report.fill("#search", "fetch")
    expect(status(report)).to_contain_text(re.compile(r" \d\d?\.\d% matches"))
    frame(report, "fetch").click()
    expect(status(report)).to_contain_text("100.0% matches")


@pytest.mark.parametrize(
    "words", ["pump solve", " Pump.solve ", "__main__.Pump.solve", "P*.s?lve", "solve shop.py"]
)
def test_search(report, words):
    report.fill("#search", words)
    expect(rows(report, "functions")).to_have_text([re.compile("^Pump.solve")])
    report.fill("#search", words + " ([\\")
    expect(rows(report, "functions")).to_have_count(0)


def test_the_keyboard_zooms_selects_and_sorts(report):
    choose_thread(report, "io")
    report.focus("#flame")
    for key in *["ArrowDown"] * 4, "Enter":
        report.keyboard.press(key)
    expect(status(report)).to_have_text("zoomed to fetch")
    report.locator("#functions th").get_by_role("button", name="Function").press("Enter")
    expect(report.locator("#functions th[aria-sort=ascending]")).to_contain_text("Function")
    names = [it.split(".")[0] for it in rows(report, "functions").all_text_contents()]
    assert names == sorted(names, key=str.lower) and len(set(names)) > 1
    report.keyboard.press("Tab")
    expect(report.locator("#functions th").get_by_role("button", name="Calls")).to_be_focused()
    report.get_by_role("group", name="Table of functions").focus()
    for key in "End", "ArrowUp", "Enter":
        report.keyboard.press(key)
    expect(rows(report, "functions").nth(len(names) - 2)).to_have_attribute("aria-current", "true")


@pytest.mark.parametrize("width", [375, 500, 640, 760, 1000])
def test_a_narrow_page_keeps_its_names_and_figures(report, width):
    report.set_viewport_size({"width": width, "height": 800})
    settle(report)
    assert report.evaluate("document.documentElement.scrollWidth") <= width
    for table in "threads", "functions", "instances":
        assert rows(report, table).first.locator("td").first.bounding_box()["width"] >= 120
    long_line = rows(report, "lines").filter(has_text="A long line")
    for cell in long_line.locator("td:visible").all():
        assert cell.bounding_box()["x"] + cell.bounding_box()["width"] <= width
    assert long_line.locator("td.source").bounding_box()["width"] >= 100


def contrast(*colors):
    def luminance(color):
        shares = [float(it) / 255 for it in re.findall(r"[\d.]+", color)[:3]]
        linear = [it / 12.92 if it < 0.04 else ((it + 0.055) / 1.055) ** 2.4 for it in shares]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    darker, lighter = sorted(map(luminance, colors))
    return lighter / darker


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_has_enough_contrast(shop, page, folder, theme):
    page.emulate_media(color_scheme=theme)
    open_report(page, shop).fill("#search", "shop")
    expect(page.locator("html")).to_have_attribute("data-theme", theme)
    expect(page.locator(".frame.dimmed").first).to_be_visible()
    pairs = page.evaluate("""() => {
        const hasText = (it) => [...it.childNodes].some((child) => child.data?.trim());
        const behind = (it) => {
            const color = getComputedStyle(it).backgroundColor;
            return color.startsWith("rgba") ? behind(it.parentElement) : color;
        };
        const all = [...document.querySelectorAll("main *, header *:not(option)")].filter(hasText);
        return all.map((it) => [getComputedStyle(it).color, behind(it)]);
    }""")
    assert [pair for pair in set(map(tuple, pairs)) if contrast(*pair) < 4.5] == []
    page.click("#theme")
    expect(page.locator("html")).not_to_have_attribute("data-theme", theme)


def test_the_theme_is_remembered(report):
    report.click("#theme")
    chosen = report.locator("html").get_attribute("data-theme")
    report.reload()
    assert report.locator("html").get_attribute("data-theme") == chosen == "dark"


@times_waits
@pytest.mark.parametrize("measure", ["wall", "wait", "lock"])
@pytest.mark.parametrize("name", ["together", "main", "write_ledger"])
def test_a_function_has_one_figure_in_the_graph_the_table_and_the_panel(report, name, measure):
    for with_idle in False, True:
        report.evaluate("it => change(it)", {"measure": measure, "withIdle": with_idle})
        report.fill("#search", f"shop.{name}")
        (line := row(report, "functions", name)).click()
        in_graph = """() => duration([...sizes.keys()].filter(isOf(state.selected))
            .reduce((sum, node) => sum + sizes[node], 0))"""
        in_table = figure(report, line, "functions", "total")
        assert in_table == report.evaluate(in_graph)
        expect(report.locator("#selected-figures")).to_contain_text(f"With callees{in_table}")


@times_waits
@pytest.mark.parametrize("width", [390, 960])
@pytest.mark.parametrize("measure", ["cpu", "wait", "sleep"])
def test_the_chosen_measures_column_stays(report, width, measure):
    report.set_viewport_size({"width": width, "height": 800})
    report.evaluate("measure => change({ measure })", measure)
    settle(report)
    for table, key in ("threads", measure), ("lines", measure), ("functions", "own"):
        box = report.locator(f"#{table} th[data-key={key}]").bounding_box()
        assert box["x"] + box["width"] <= width


def test_a_word_does_not_match_the_name_of_the_main_module(report):
    report.fill("#search", "main shop")
    expect(rows(report, "functions")).to_have_text([re.compile("^main")])


def test_the_keyboards_place_is_in_the_window(report):
    report.set_viewport_size({"width": 1280, "height": 400})
    report.get_by_role("group", name="Table of functions").focus()
    for key in "End", "Home", "PageDown":
        report.keyboard.press(key)
        assert_in_window(report.locator("#functions .cursor"))
    report.focus("#flame")
    for _ in range(12):
        report.keyboard.press("ArrowDown")
        assert_in_window(report.locator("#flame .cursor"))


def test_the_graph_is_as_high_as_its_frames(page, folder):
    open_report(page, profile_of(time.sleep, 0.01, builtins=True))
    assert page.locator("#flame").bounding_box()["height"] <= 2 * 22


def test_a_long_table_makes_only_the_rows_in_view(page, folder):
    open_report(page, profile_of(lambda: [it() for it in copies(leaf, 4000)]))
    sort(page, "functions", "Function")
    page.get_by_role("group", name="Table of functions").evaluate("it => it.scrollTop = 1e6")
    row(page, "functions", "f3999").click()
    expect(page.locator("#selected-name")).to_have_text("f3999")
    assert rows(page, "functions").count() < 50


def test_the_slowest_of_many_instances_and_lines_are_there(page, folder, monkeypatch):
    source = "import time\nclass Part:\n def run(self, s): s and time.sleep(s)\ndef main():\n"
    source += " x = 1\n" * 5100 + " parts = [Part() for _ in range(1100)]\n"
    write("many.py", source + " for it in parts: it.run(0)\n parts[-1].run(0.3)\n")
    monkeypatch.syspath_prepend(folder)
    many = importlib.import_module("many")
    open_report(page, profile_of(many.main, lines=[many.main], instances={"run": many.Part}))
    expect(rows(page, "instances").first).to_contain_text("Part#1100")
    sort(page, "instances", "Method")
    expect(rows(page, "instances").first).to_contain_text("Part#1]")
    expect(rows(page, "lines").first).to_contain_text("parts[-1].run(0.3)")


def test_instances_and_lines_have_their_awaiting(report):
    for table, name in ("instances", "Pump.drain"), ("lines", "gather"):
        line = rows(report, table).filter(has_text=name).first
        assert figure(report, line, table, "await_ttot").endswith(" ms")


def test_a_hundred_thousand_paths(page, folder):
    def branch(depth):
        for function in functions * (depth > 0):
            function(depth - 1)

    functions = []
    functions += copies(branch, 10)
    open_report(page, profile_of(branch, 5))
    expect(page.locator("#facts")).to_have_text("111,111 calls")
    page.locator(".frame").nth(1).click()
    expect(status(page)).to_contain_text("zoomed to f")


def test_a_report_says_what_it_lacks(shop, page, folder):
    cli("export", shop, "--thread", "io", "-o", "part.html")
    page.goto(Path("part.html").absolute().as_uri())
    expect(page.locator("#notes")).to_contain_text("part of a profile: only thread io")

    open_report(page, yrs.Profile())
    expect(page.locator("#findings")).to_contain_text("nothing was recorded")

    cProfile.runctx("leaf()", {"leaf": leaf}, {}, "a.pstats")
    open_report(page, "a.pstats")
    expect(page.locator("#notes")).to_contain_text("has no CPU time, threads, call paths")
    expect(page.locator("#measure [value=cpu]")).to_be_disabled()
    expect(page.locator("#functions")).to_contain_text("leaf")

    cli("run", "-o", "a.prof", "-c", "import os, sys; os.system(f'{sys.executable} -c 0')")
    open_report(page, "a.prof")
    expect(page.locator("#notes")).to_contain_text("processes were not profiled")


def test_durations_are_written_as_in_the_terminal(page, folder):
    seeded = random.Random(1)
    times = [seeded.randrange(1, 10 ** seeded.randrange(1, 14)) for _ in range(300)]
    times += [it * 10**n + d for it in (9995, 1005, 1000) for n in range(9) for d in (-1, 0, 1)]
    entries = {("a.py", 1, f"t{ns}"): (1, 1, ns / 1e9, ns / 1e9, {}) for ns in times}
    Path("a.pstats").write_bytes(marshal.dumps(entries))
    printed = cli("show", "a.pstats", "--by", "function", "--top", "0").stdout
    wanted = dict(re.findall(r"^t(\d+) +1 +([\d.]+ \w+)", printed, re.M))
    assert len(wanted) == len(entries)
    open_report(page, "a.pstats")
    written = page.evaluate("times => times.map(Number).map(duration)", list(wanted))
    assert written == list(wanted.values())


def sums_of_page(page):
    script = "sums.functions.map(it => [nameOf(it.id), it.ncall, it.stack_ttot, it.cpu_ttot])"
    return sorted(page.evaluate(script))


def sums_of_terminal(*arguments):
    found = show(*arguments, "--by", "function")["functions"]
    times = [(it["wall_ttot"] - it["await_ttot"], it["cpu_ttot"]) for it in found]
    pairs = zip(found, times, strict=True)
    return sorted([it["name"], it["ncall"], *(round(s * 1e9) for s in two)] for it, two in pairs)


def test_every_selection_sums_as_in_the_terminal(page, folder):
    """Recursion that crosses contexts and tags is where the rules can part."""
    context, seeded = [1], random.Random(2)

    def visit(depth):
        for _ in range(2 * (depth > 0)):
            before, context[0] = context[0], seeded.choice([1, 2])
            with yrs.tag(seeded.choice("ab")):
                visit(depth - 1)
            context[0] = before

    yrs.set_context_id_callback(lambda: context[0])
    yrs.set_context_name_callback(lambda: f"context {context[0]}")
    profile_of(visit, 6).save("a.prof")
    open_report(page, "a.prof", raw=True)
    for thread in None, "context 1", "context 2":
        for tag in None, "a", "b":
            page.select_option("#thread", label=thread or "All threads")
            page.select_option("#tag", label=tag or "All tags")
            chosen = ["--thread", thread] * bool(thread) + ["--tag", tag] * bool(tag)
            assert sums_of_page(page) == sums_of_terminal("a.prof", *chosen)


@times_waits
def test_a_cause_that_was_asked_for_is_the_measure(shop, page, folder):
    open_report(page, shop, measure="sleep")
    expect(page.locator("#cause :checked")).to_have_text("sleep")
    expect(rows(page, "functions").nth(1)).to_contain_text("fetch")


def test_latency_is_drawn_with_its_awaiting(shop, page, folder):
    open_report(page, shop, measure="latency")
    assert figure(page, row(page, "functions", "[await]"), "functions", "calls") == "-"
    frame(page, "download").hover()
    expect(page.locator("#tooltip")).to_contain_text("% of the latency")


def test_inline_in_a_notebook(page, folder):
    page.set_content(profile_of(lambda: (leaf(), time.sleep(0.01)))._repr_html_())
    inner = page.frame_locator("iframe")
    inner.locator("#functions tbody tr", has_text="leaf").click()
    expect(inner.locator("#selected-name")).to_have_text("leaf")


def test_firefox(shop, firefox, folder):
    yrs.export(shop, "report.html")
    firefox.get(Path("report.html").absolute().as_uri())
    settle_firefox(firefox)
    firefox.find_element("xpath", "//*[@id='flame']//*[.='compute']").click()
    assert firefox.find_element("id", "flame-status").text == "zoomed to compute"
    chosen = firefox.find_element("css selector", "#functions .chosen")
    assert chosen.get_attribute("textContent").startswith("compute")
    firefox.back()
    settle_firefox(firefox)
    assert firefox.find_element("id", "flame-status").text == "click a frame to zoom"
