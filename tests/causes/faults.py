"""The faults that are planted in the services, and the means to serve and to provoke them."""

import contextlib
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from helpers import YRS, has_gil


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


@contextlib.contextmanager
def serving(name, backends, *options):
    """Gives the service's port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        with profiled(SERVICES[name][0].format(fd=fd), backends, *options, pass_fds=[fd]):
            yield listener.getsockname()[1]
