"""Helpers for the tests of the HTML report."""

import re
from pathlib import Path

import yappi_rs as yrs

THREE_FRAMES = "async () => { for (const _ of 'abc') await new Promise(requestAnimationFrame) }"
IS_IN_WINDOW = """it => {
    const { left, right, top, bottom } = it.getBoundingClientRect();
    const seen = (y) => it.contains(document.elementFromPoint((left + right) / 2, y));
    return right > left && seen(top + 2) && seen(bottom - 2);
}"""


def open_file(page, path):
    page.goto("about:blank")
    page.goto(Path(path).absolute().as_uri())
    return page


def open_report(page, profile, **options):
    yrs.export(profile, "report.html", **options)
    return open_file(page, "report.html")


def rows(page, table):
    return page.locator(f"#{table} tbody tr")


def row(page, table, name, is_whole=False):
    first = page.locator(
        "td:first-child", has_text=re.compile(f"^{re.escape(name)}" + "$" * is_whole)
    )
    return rows(page, table).filter(has=first).first


def frame(page, name, graph="flame"):
    return page.locator(f"#{graph}").get_by_role("option", name=name, exact=True).first


def figure(page, line, table, key):
    """The text of a row's cell in the column that sorts by `key`."""
    at = page.locator(f"#{table} th[data-key={key}]").evaluate("it => it.cellIndex")
    return line.locator("td").nth(at).text_content()


def choose_thread(page, name):
    titles = page.locator("#thread option").all_text_contents()
    page.select_option("#thread", label=next(it for it in titles if it.startswith(name)))


def assert_in_window(locator):
    """Inside the window and its own box, and beneath nothing."""
    locator.page.wait_for_function(IS_IN_WINDOW, arg=locator.element_handle(), timeout=5000)


def assert_no_figure_is_cut(page):
    cut = "cells => cells.filter(it => it.scrollWidth > it.clientWidth).map(it => it.textContent)"
    assert page.locator("td:not(.name, .text, .bars)").evaluate_all(cut) == []


def settle(page):
    """Waits until the page has answered a change of size."""
    page.evaluate(THREE_FRAMES)


def settle_firefox(driver):
    """The same through Selenium. A scroll bar that appears is also a change of size."""
    driver.execute_script(f"return ({THREE_FRAMES})()")
