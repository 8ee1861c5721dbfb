"""The HTML report of a service: routes, the selection, and the way from findings to evidence."""

import re
import shlex
from pathlib import Path

import pytest
from browsing import (
    IS_IN_WINDOW,
    assert_in_window,
    choose_thread,
    frame,
    open_file,
    row,
    rows,
    settle,
    settle_firefox,
)
from helpers import ROOT, cli, expect, times_waits

pytestmark = times_waits
SOURCE = (ROOT / "tests" / "routes.py").read_text().splitlines()
HOLDER_LINE = SOURCE.index("def make_holder():") + 2


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The folder of two processes' profiles, and of their report."""
    folder = tmp_path_factory.mktemp("service")
    for name in "a", "b":
        options = "--keep-slowest", "3", "--timeline", "1ms", "-o", f"my {name}.prof"
        cli("run", *options, ROOT / "tests" / "routes.py", name, cwd=folder)
    cli("export", "my a.prof", "my b.prof", "-o", "report.html", cwd=folder)
    return folder


@pytest.fixture
def report(service, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    return open_file(page, service / "report.html")


def choose_route(page, route):
    page.select_option("#tag", label=route)


def lock_finding(page):
    return page.locator("#findings li", has_text="held a lock").get_by_role("button")


def test_it_opens_on_its_routes_and_a_route_on_its_time(report):
    assert_in_window(route := row(report, "routes", "GET /wait"))
    route.click()
    for part in "#findings li", "#breakdown-bar", "#breakdown tbody tr", "#latency .frame":
        assert_in_window(report.locator(part).first)
    expect(report.locator("#breakdown-bar span").first).to_contain_text("lock")
    expect(frame(report, "wait_for_lock", "latency")).to_be_visible()
    expect(frame(report, "wait_for_lock", "slow-paths")).to_be_visible()


def test_every_route_has_its_own_slowest_requests(report):
    for route in [f"GET /{name}/{n}" for name in "ab" for n in (0, 1, 15, 29)]:
        choose_route(report, route)
        expect(rows(report, "slowest")).to_have_text([re.compile(f"{route}$")] * 3)
        expect(frame(report, "handle", "slow-paths")).to_be_visible()


def test_show_marks_the_holder_and_the_waiter_and_back_returns(report):
    choose_route(report, "GET /wait")
    for go_back in report.go_back, report.locator("#evidence-back").click:
        lock_finding(report).press("Enter")
        assert_in_window(marked := report.locator("tr.marked"))
        expect(marked).to_contain_text(re.compile("wait_for_lock.*handle in POST /hold"))
        expect(report.get_by_role("group", name="Table of breakdown")).to_be_focused()
        go_back()
        expect(lock_finding(report)).to_be_focused()
        assert_in_window(lock_finding(report))
        expect(report.locator("tr.marked")).to_have_count(0)


def test_show_chooses_the_route_of_the_evidence_and_reload_keeps_it(report):
    lock_finding(report).click()
    report.reload()
    expect(report.locator("#tag :checked")).to_have_text("GET /wait")
    assert_in_window(report.locator("tr.marked"))
    report.go_back()
    expect(report.locator("#tag :checked")).to_have_text("All routes")


def test_back_keeps_a_route_that_is_all_of_the_chosen_threads_work(report):
    choose_thread(report, "a waiter")
    choose_route(report, "GET /wait")
    lock_finding(report).click()
    report.locator("#evidence-back").click()
    expect(report.locator("#tag :checked")).to_have_text("GET /wait")


def test_one_selection_holds_for_the_whole_page(report):
    choose_thread(report, "a waiter")
    rows(report, "processes").first.wait_for()
    b = report.evaluate("data.choices.thread.find(it => it.startsWith('b ')).match(/pid \\d+/)[0]")
    row(report, "processes", b).click()
    expect(report.locator("#thread :checked")).to_have_text("All threads")
    for part in "routes", "findings", "slowest", "threads", "lanes", "breakdown", "functions":
        expect(report.locator(f"#{part}")).not_to_contain_text(
            re.compile("/a/|/wait|a quick|wait_for")
        )
    expect(report.locator("#lanes")).to_contain_text("b quick")
    choose_route(report, "POST /hold")
    expect(report.locator("#lanes .lane")).to_have_text([re.compile("^b holder.*POST /hold")])
    expect(rows(report, "slowest")).to_have_count(1)
    choose_route(report, "GET /wait")  # The other process has none of these.
    expect(report.locator("#process :checked")).to_have_text("All processes")


def test_a_row_opens_its_own_function_and_not_a_namesake(report):
    choose_route(report, "GET /wait")
    rows(report, "locks").first.click()
    report.get_by_role("button", name="Open handle").click()
    expect(report.locator("#selected-place")).to_have_text(f"routes.py:{HOLDER_LINE}")
    expect(report.locator("#selected-figures")).to_contain_text("Calls2")
    assert_in_window(report.locator("#selected-name"))


def test_a_findings_command_shows_the_chosen_work(report, service):
    choose_thread(report, "a waiter")
    words = shlex.split(report.locator("#findings code").first.text_content())
    assert words[:4] == ["yrs", "show", "my a.prof", "my b.prof"]
    printed = cli(*words[1:], cwd=service).stdout
    assert "handle in POST /hold" in printed and "sleep  handle" not in printed


def test_what_is_cut_or_dropped_can_be_read_with_the_keyboard(report):
    report.set_viewport_size({"width": 390, "height": 800})
    choose_route(report, "GET /wait")
    settle(report)
    report.get_by_role("group", name="Table of breakdown").press("ArrowDown")
    assert_in_window(readout := report.locator("#breakdown-section .readout"))
    expect(readout).to_contain_text(re.compile(r"routes.py:\d+.*handle in POST /hold"))
    assert report.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("width", [390, 960, 1280])
def test_no_figure_is_cut(report, width):
    report.set_viewport_size({"width": width, "height": 800})
    settle(report)
    cut = "cells => cells.filter(it => it.scrollWidth > it.clientWidth).map(it => it.textContent)"
    assert report.locator("td:not(.text, .name)").evaluate_all(cut) == []


def test_the_evidence_is_inside_firefoxs_window(service, firefox):
    firefox.set_window_size(1280, 800)
    firefox.get(Path(service, "report.html").as_uri())
    settle_firefox(firefox)
    firefox.find_element("xpath", "//*[@id='routes']//td[.='GET /wait']").click()
    firefox.find_element("css selector", "#findings button").click()
    settle_firefox(firefox)
    for part in "tr.marked", "#evidence":
        shown = firefox.find_element("css selector", part)
        assert firefox.execute_script(f"return ({IS_IN_WINDOW})(arguments[0])", shown)
        assert "wait_for_lock" in shown.text
