"""Faults planted in services on real stacks lead their findings. Healthy routes raise no alarm."""

import contextlib
import fnmatch
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import YRS, execute, has_gil, times_waits

import yappi_rs as yrs

pytestmark = times_waits
ALARMS = {"blocking", "gc", "gil", "imbalance", "lock", "queued", "repeated", "sequential"}


class Fault(NamedTuple):
    """`clients` request `route` at once, while one more keeps requesting each of `beside`."""

    route: str
    #: Of the first finding. None for a route that is healthy.
    kind: str | None = None
    function: str | None = None
    clients: int = 1
    beside: tuple[str, ...] = ()
    #: What the largest row of the breakdown is, if that is not `kind`.
    mostly: str | None = None
    #: What the first finding says, with `*` for any text.
    says: str = ""


FASTAPI = [
    Fault("ping"),
    Fault("books"),
    Fault("overlapped"),
    Fault("rates", "await", "rates", mostly="io", says="GET 127.0.0.1/"),
    Fault("dashboard", "await", "dashboard", mostly="io", says="select pg_sleep("),
    Fault("next_event", "await", "next_event", mostly="io", says="BLPOP"),
    Fault("gives_up", "await", "gives_up", mostly="io"),
    Fault("in_turn", "sequential", "in_turn", mostly="io"),
    Fault("sync_report", "io", "sync_report"),
    Fault("orders", "lock", "orders", clients=6),
    Fault("stock", "lock", "stock", clients=6),
    Fault("shipping", "lock", "shipping", clients=6),
    Fault("read_token", "lock", "refresh_token", beside=("refresh_token",) * 2),
    Fault("cached", "blocking", "legacy", beside=("legacy",) * 2, mostly="loop"),
    Fault("sync_ping", "queued", "export", beside=("export",) * 4),
    Fault("layered/thumbnail", "cpu", "compute"),
]
EACH_AUTHOR = 'ran SELECT * FROM "author" WHERE * 100 times in each request'
DJANGO = [
    Fault("ping"),
    Fault("joined"),
    Fault("book_list", "repeated", "book_list", mostly="any", says=EACH_AUTHOR),
    Fault("catalog", "repeated", "catalog", mostly="any", says=f"{EACH_AUTHOR}*books.html:3"),
    Fault("refund", "io", "refund", says='FROM "sale" WHERE UPPER("sale"."receipt"'),
    Fault("report", "io", "report"),
    Fault("reserve", "io", "reserve", beside=("rename",) * 2, says='FROM "author" * FOR UPDATE'),
    Fault("pay", "io", "pay", says="GET 127.0.0.1/"),
    Fault("read_cache", "lock", "refresh_cache", beside=("refresh_cache",) * 2),
    Fault("notify", "await", "notify", mostly="sleep"),
]
# A generic view has no function of the user's, so its finding names the route.
GENERIC = Fault("generic", "repeated", mostly="any", says=f"{EACH_AUTHOR}*books.html:3")
DJANGO_ON_THREADS = [*DJANGO, Fault("page", "cpu", None), GENERIC]
DJANGO_UNDER_ASGI = [
    *DJANGO,
    Fault("page", "cpu", "<lambda>"),
    GENERIC,
]
FLASK_ON_THREADS = [
    Fault("ping"),
    Fault("overlapped"),
    Fault("orders", "lock", "orders", clients=6),
    Fault("stock", "lock", "stock", clients=6),
    Fault("shipping", "lock", "shipping", clients=6),
    Fault("next_event", "lock", "next_event", clients=6),
    Fault("confirm", "queued", "send_newsletter", beside=("subscribe",) * 2),
    *[Fault("cached", "gil", "compute", beside=("render",) * 2)] * has_gil(),
]
FLASK_ON_GREENLETS = [
    Fault("ping"),
    Fault("pay", "await", "pay", clients=3, mostly="io", says="GET 127.0.0.1/"),
    Fault("orders", "lock", "orders", clients=6),
    Fault("read_rates", "lock", "refresh_rates", beside=("refresh_rates",) * 2),
    Fault("cached", "blocking", "legacy", beside=("legacy",) * 2, mostly="loop"),
]
UVICORN = "-m uvicorn --no-access-log --fd {fd}"
GUNICORN = "-m gunicorn --bind fd://{fd}"
# `api` and `plain_async_app` have no middleware.
SERVICES = {
    "fastapi on uvloop": (f"{UVICORN} --loop uvloop fastapi_shop:app", FASTAPI),
    "fastapi on asyncio": (f"{UVICORN} --loop asyncio fastapi_shop:api", FASTAPI),
    "django on threads": (f"{GUNICORN} --threads 8 django_shop:app", DJANGO_ON_THREADS),
    "django under asgi": (
        f"{UVICORN} --lifespan off django_shop:plain_async_app",
        DJANGO_UNDER_ASGI,
    ),
    "flask on threads": (f"{GUNICORN} --threads 8 flask_shop:app", FLASK_ON_THREADS),
    "flask on greenlets": (f"{GUNICORN} -k gevent flask_shop:app", FLASK_ON_GREENLETS),
}


@contextlib.contextmanager
def profiled(command, environment, *options, **settings):
    """Saves a.prof as it ends."""
    words = [*YRS, "run", "--children", "-o", "a.prof", *options, *command.split()]
    with subprocess.Popen(
        words, env=environment | {"HOME": str(Path.cwd())}, **settings
    ) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGTERM)


def get(port, route):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET", f"/{route}")
        assert connection.getresponse().status == 200


def load(port, fault):
    def keep_requesting(route):
        while not is_over:
            get(port, route)

    def request():
        for _ in range(3 if fault.kind else 20):
            get(port, fault.route)

    is_over = False
    with ThreadPoolExecutor(16) as pool:
        others = [pool.submit(keep_requesting, it) for it in fault.beside]
        time.sleep(0.15 * bool(others))
        try:
            [it.result() for it in [pool.submit(request) for _ in range(fault.clients)]]
        finally:
            is_over = True
        [it.result() for it in others]


def source_line(finding):
    return Path(finding.module).read_text().splitlines()[finding.lineno - 1]


def check(profile, fault):
    tag = f"GET /{fault.route}"
    found = [it for it in profile.findings(tag=tag) if it.kind not in ("preempted", "imports")]
    rows, (stats,) = profile.breakdown(tag), [it for it in profile.tag_stats() if it.tag == tag]
    if stats.nrecorded == stats.count:
        assert sum(it.seconds for it in rows) == pytest.approx(stats.elapsed, rel=0.001)
    assert all(it.seconds <= stats.elapsed * 1.001 for it in found)
    if not fault.kind:
        assert [it for it in found if it.kind in ALARMS] == []
        return
    assert (found[0].kind, found[0].function) == (fault.kind, fault.function), found
    assert fnmatch.fnmatchcase(found[0].text, f"*{fault.says}*"), found
    assert sum(it.share for it in rows if it.kind == "unknown") < 0.1, rows[:3]
    largest = next(it for it in rows if it.kind != "preempted")
    assert fault.mostly in ("any", largest.kind) or largest.kind == fault.kind, rows[:3]
    if fault.kind in ("io", "await"):
        assert "The culprit" in source_line(found[0]), found
    elif largest.kind in ("lock", "queued", "loop"):
        assert largest.holder.function == fault.function, rows[:3]
    elif fault.route == "page":
        assert "django." in found[0].text


@contextlib.contextmanager
def serving(name, backends, *options):
    """Gives the service's port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        with profiled(SERVICES[name][0].format(fd=fd), backends, *options, pass_fds=[fd]):
            yield listener.getsockname()[1]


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
    found = [it for it in yrs.load("a.prof").findings() if it.kind not in ("preempted", "imports")]
    assert {it.tag: it.count for it in yrs.load("a.prof").tag_stats() if it.tag} == {
        f"celery_shop.{task}": 2
    }
    if expected:
        assert (found[0].kind, found[0].function) == expected, found
    else:
        assert [it for it in found if it.kind != "cpu" and it.seconds > 1.5] == []
