"""Faults planted in services on real stacks lead their findings. Healthy routes raise no alarm."""

import fnmatch
import sys
import time
from pathlib import Path

import pytest
from faults import FLASK_ON_THREADS, SERVICES, get, load, profiled, serving
from helpers import execute, planted_findings, times_waits

import yappi_rs as yrs

pytestmark = times_waits
ALARMS = {"blocking", "gc", "gil", "imbalance", "lock", "queued", "repeated", "sequential"}


def source_line(finding):
    return Path(finding.module).read_text().splitlines()[finding.lineno - 1]


def check(profile, fault):
    tag = f"GET /{fault.route}"
    found = planted_findings(profile, tag=tag)
    rows, (stats,) = profile.breakdown(tag), [it for it in profile.tag_stats() if it.tag == tag]
    if stats.nrecorded == stats.count:
        assert sum(it.seconds for it in rows) == pytest.approx(stats.elapsed, rel=0.001)
    assert all(it.seconds <= stats.elapsed * 1.001 for it in found)
    if not fault.kind:
        assert [it for it in found if it.kind in ALARMS] == []
        return
    assert (found[0].kind, found[0].function) == (fault.kind, fault.function), found
    assert fnmatch.fnmatchcase(found[0].text, f"*{fault.says}*"), found
    # A WSGI server's sending is unknown, with no function. Beside a hog it waits for the GIL.
    unknown = [it for it in rows if it.kind == "unknown" and (it.function or fault.kind != "gil")]
    assert sum(it.share for it in unknown) < 0.1, rows[:3]
    largest = next(it for it in rows if it.kind != "preempted")
    assert fault.mostly in ("any", largest.kind) or largest.kind == fault.kind, rows[:3]
    if fault.kind in ("io", "await"):
        assert "The culprit" in source_line(found[0]), found
    elif largest.kind in ("lock", "queued", "loop"):
        assert largest.holder.function == fault.function, rows[:3]
    elif fault.route == "page":
        assert "django." in found[0].text


def check_all(profile, faults):
    missed = {}
    for fault in faults:
        try:
            check(profile, fault)
        except (AssertionError, IndexError) as error:
            missed[fault.route] = str(error)[:900] or "no findings"
    assert not missed, "\n".join(f"{route}: {why}" for route, why in missed.items())


@pytest.mark.parametrize("name", SERVICES)
def test_each_route_has_its_own_cause_first(folder, backends, name):
    faults = SERVICES[name][1]
    with serving(name, backends) as port:
        for fault in faults:
            load(port, fault)
    check_all(profile := yrs.load("a.prof"), faults)
    first = profile.findings()[0]
    assert first.kind in {it.kind for it in faults} | {"sleep"} and "requests' time" in first.text


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVICES)
def test_a_budget_finds_the_same_causes_in_a_minute(folder, backends, name):
    faults = SERVICES[name][1]
    with serving(name, backends, "--budget", "2%") as port:
        get(port, "ping")
        until = time.monotonic() + 60
        while time.monotonic() < until:
            for fault in faults:
                load(port, fault)
    check_all(yrs.load("a.prof"), faults)


@pytest.mark.slow
def test_a_budget_catches_a_fault_that_begins_in_the_middle_within_ten_seconds(folder, backends):
    [fault] = [it for it in FLASK_ON_THREADS if it.route == "confirm"]
    with serving("flask on threads", backends, "--budget", "2%", "--keep-slowest", "3") as port:
        for seconds, beside in (30, ()), (9, fault.beside):
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                load(port, fault._replace(beside=beside))
    found = yrs.load("a.prof").findings(tag="GET /confirm")
    assert any("send_newsletter" in it.text for it in found[:2]), found


@pytest.mark.parametrize(
    ("pool", "task", "expected"),
    [
        ("prefork", "reconcile", ("io", "reconcile")),
        ("threads", "resize", ("cpu", "compute")),
        ("prefork", "ping", None),
        ("threads", "ping", None),
    ],
)
def test_a_celery_worker_is_idle_only_between_its_tasks(folder, backends, pool, task, expected):
    worker = "-m celery -A celery_shop worker --without-gossip --without-mingle -c 2"
    with profiled(f"{worker} --pool {pool}", backends | {"C_FORCE_ROOT": "1"}):
        ask = f"import celery_shop\nfor _ in range(2): celery_shop.{task}.delay().get(120)"
        execute(sys.executable, "-c", ask, env=backends)
        time.sleep(2)
    found = planted_findings(yrs.load("a.prof"))
    assert {it.tag: it.count for it in yrs.load("a.prof").tag_stats() if it.tag} == {
        f"celery_shop.{task}": 2
    }
    if expected:
        assert (found[0].kind, found[0].function) == expected, found
    else:
        assert [it for it in found if it.kind != "cpu" and it.seconds > 1.5] == []
