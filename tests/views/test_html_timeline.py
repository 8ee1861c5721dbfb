"""The HTML report's timeline."""

import posixpath
import queue
import re
import threading
import time

import pytest
from browsing import open_report
from helpers import expect, profile_of, times_waits, together

import yappi_rs as yrs


@pytest.fixture
def report(shop, page, folder):
    open_report(page, shop).locator("#timeline-section").scroll_into_view_if_needed()
    return page


def event(page, pattern):
    return page.locator("#lanes").get_by_role("button", name=re.compile(pattern)).first


def ticks(page):
    return page.locator("#axis span").all_text_contents()


def test_it_zooms_to_an_event_and_spells_it_out(report):
    whole = ticks(report)
    event(report, "^fetch:").click()
    assert ticks(report) != whole
    expect(report.locator("#timeline-readout")).to_contain_text(re.compile(r"fetch: \d+ ms, from"))
    report.go_back()
    expect(report.locator("#axis span")).to_have_text(whole)


def test_the_axis_tells_its_ticks_apart_at_every_zoom(report):
    for _ in range(26):
        report.locator("#lanes").press("+")
        assert len(set(labels := ticks(report))) == len(labels) > 1
        edges = "all => all.flatMap(it => [it.offsetLeft, it.offsetLeft + it.offsetWidth])"
        assert (placed := report.locator("#axis span").evaluate_all(edges)) == sorted(placed)


def test_it_pans_by_key_and_by_dragging(report):
    report.click("#timeline-in", click_count=2)
    start, length = report.evaluate("state.span")
    report.locator("#lanes").press("ArrowRight")
    assert report.evaluate("state.span") == pytest.approx([start + length / 4, length], abs=1)
    lanes, pixels = (
        report.locator("#lanes").bounding_box(),
        report.evaluate("visibleRange().pixels"),
    )
    report.mouse.move(600, lanes["y"] + 10)
    report.mouse.down()
    report.mouse.move(600 + pixels / 4, lanes["y"] + 10, steps=4)
    report.mouse.up()
    assert report.evaluate("state.span") == pytest.approx([start, length], rel=0.01)


def test_deep_calls_are_drawn(page, folder):
    def descend(depth):
        descend(depth - 1) if depth else time.sleep(0.02)

    open_report(page, profile_of(descend, 11, timeline=0.001))
    expect(page.locator("#lanes .call", has_text="descend")).to_have_count(12)


@times_waits
def test_a_wait_has_its_holder_and_idle_waiting_is_no_contention(page, folder):
    lock, jobs = threading.Lock(), queue.Queue()

    def holder():
        with lock:
            time.sleep(0.2)
        jobs.put(None)

    def waiter():
        time.sleep(0.05)
        with yrs.tag("GET /cart"), lock:
            pass

    def worker():
        jobs.get()

    open_report(page, profile_of(together, holder, waiter, worker, timeline=0.001))
    lanes = page.locator("#lanes .lane")
    expect(event(page, "^lock, held by holder: .* in GET .cart")).to_be_attached()
    expect(lanes.filter(has_text=re.compile("^waiter"))).to_contain_text("GET /cart")
    idle = lanes.filter(has_text=re.compile("^worker")).locator(".wait")
    expect(idle.filter(has_text=re.compile("idle|lock"))).to_have_text(["idle"])


@times_waits
def test_a_wait_for_a_pool_is_not_idle(page, folder):
    pool = queue.Queue()
    pool.put(object())

    def borrow():
        connection = pool.get()
        time.sleep(0.1)
        pool.put(connection)

    open_report(page, profile_of(together, borrow, borrow, timeline=0.001))
    expect(event(page, "^lock, held by borrow")).to_be_attached()


@times_waits
def test_events_under_a_pixel_are_drawn_as_density(page, folder):
    def nap_often():
        for _ in range(300):
            time.sleep(0.0001)

    def main():
        nap_often()
        threading.Event().wait(0.5)

    open_report(page, profile_of(main, timeline=0.00005))
    painted = """canvas => {
        const { data } = canvas.getContext("2d").getImageData(0, 5, canvas.width, 1);
        return data.filter((alpha, at) => at % 4 === 3 && alpha > 128).length;
    }"""
    naps = page.locator("#lanes .wait", has_text="sleep").count()
    pixels = page.locator("#lanes canvas").first.evaluate(painted)
    assert pixels > 20 > naps
    expect(page.locator("#timeline-legend")).to_contain_text("sleep")


def test_library_calls_that_are_not_drawn_take_no_room(page, folder):
    def work():
        for _ in range(70_000):
            posixpath.normcase("a")

    open_report(page, profile_of(work, timeline=1e-9))
    expect(event(page, "work:")).to_be_visible()
    expect(page.locator("#timeline-notes")).not_to_contain_text("left out")
