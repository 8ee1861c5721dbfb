"""For each planted fault, the report and the suggested command lead to the cause."""

import os
import shlex
from pathlib import Path

import pytest
from browsing import assert_in_window, assert_no_figure_is_cut, open_file, row
from faults import SERVICES, get, load, serving
from helpers import cli, expect, times_waits

pytestmark = times_waits
#: A folder for a picture of each fault's evidence, in both themes.
PICTURES = os.environ.get("YRS_PICTURES")


def expected_words(fault):
    """What the evidence must say: the operation if there is one, and the function."""
    if fault.kind == "repeated":
        return ['FROM "author"']
    if fault.says:
        return [fault.says.split(" * ")[0].split("(")[0], fault.function]
    return [fault.function or "django"]


def take_pictures(page, name):
    for theme in "light", "dark":
        page.evaluate("theme => document.documentElement.dataset.theme = theme", theme)
        page.screenshot(path=Path(PICTURES, f"{name} {theme}.png".replace("/", " ")))


@pytest.mark.parametrize("name", SERVICES)
def test_each_faults_evidence_is_two_clicks_away(folder, backends, page, name):
    faults = [it for it in SERVICES[name][1] if it.kind]
    with serving(name, backends, "--keep-slowest", "2") as port:
        # Django imports its database driver at the first query, which can dwarf a planted fault.
        for healthy in (it for it in SERVICES[name][1] if not it.kind):
            get(port, healthy.route)
        for fault in faults:
            load(port, fault)
    cli("export", "a.prof", "-o", "report.html")
    page.set_viewport_size({"width": 1280, "height": 800})
    for fault in faults:
        open_file(page, "report.html")
        route = row(page, "routes", f"GET /{fault.route}", is_whole=True)
        assert_in_window(route)
        assert_no_figure_is_cut(page)
        route.click()
        assert_in_window(page.locator("#breakdown-bar"))
        # Of so few requests, the first one's imports can be most of the time.
        imports = page.locator(".kind", has_text="imports")
        finding = page.locator("#findings li").filter(has_not=imports).first
        expect(finding.locator(".kind")).to_have_text(fault.kind)
        command = shlex.split(finding.locator("code").text_content())
        finding.get_by_role("button", name="Show").click()
        marked = page.locator("tr.marked, #latency .frame[aria-selected=true]").first
        assert_in_window(marked)
        assert_in_window(page.locator("#evidence"))
        printed = cli(*command[1:]).stdout
        section = marked.locator("xpath=ancestor::section").locator(".readout")
        said = marked.text_content() + "".join(section.all_text_contents())
        for words in expected_words(fault):
            assert words in said and words in printed, (fault, said, printed)
        if PICTURES:
            take_pictures(page, f"{name} {fault.route}")
