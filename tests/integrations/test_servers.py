"""The middleware, under real servers on loopback."""

import asyncio
import collections
import contextlib
import io
import math
import socket
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from wsgiref.util import FileWrapper, setup_testing_defaults

import fastapi
import pytest
from helpers import (
    YRS,
    calls,
    cli,
    launcher,
    leaf,
    posix_only,
    repeat,
    times_waits,
    wait_until,
    width,
    widths,
    write,
)

import yappi_rs as yrs
from yappi_rs import asgi, wsgi

COMMON = """
import os, time
def leaf(): pass
def chunks():
    for _ in range(3):
        leaf()
        yield str(os.getpid()) + " "
def record(profile, request):
    count = sum(row.ncall for row in profile.func_stats(filter={"name": "leaf"}))
    with open("requests.log", "a") as log:
        log.write(f"{profile.tags[0]} {count}\\n")
"""

FLASK = """
import flask
from yappi_rs.wsgi import ProfileMiddleware
app = flask.Flask(__name__)
app.wsgi_app = ProfileMiddleware(app.wsgi_app, on_profile=record)
@app.get("/users/<id>")
def user(id):
    leaf(); time.sleep(0.02)
    return str(os.getpid())
@app.get("/report")
def report():
    leaf(); leaf()
    return str(os.getpid())
@app.get("/stream")
def stream(): return chunks()
"""

FASTAPI = """
import asyncio, fastapi
from fastapi.responses import StreamingResponse
from yappi_rs.asgi import ProfileMiddleware
app = fastapi.FastAPI()
app.add_middleware(ProfileMiddleware, on_profile=record)
@app.get("/users/{id}")
async def user(id: int):
    leaf(); await asyncio.sleep(0.02)
    return os.getpid()
@app.get("/report")
def report():  # In a worker thread.
    leaf(); leaf()
    return os.getpid()
@app.get("/stream")
def stream(): return StreamingResponse(chunks())
"""

SERVERS = {
    "gunicorn": (FLASK, "gunicorn -w 2 --threads 3 -b fd://{} app:app", "<id>"),
    "gunicorn with gevent": (FLASK, "gunicorn -w 2 -k gevent -b fd://{} app:app", "<id>"),
    "uwsgi": (
        FLASK,
        "uwsgi --master --processes 2 --threads 2 --die-on-term --disable-logging "
        f"--http-socket fd://{{}} --virtualenv {sys.prefix} --module app:app",
        "<id>",
    ),
    "uvicorn": (FASTAPI, "uvicorn --fd {} app:app", "{id}"),
    "uvicorn with workers": (FASTAPI, "uvicorn --workers 2 --fd {} app:app", "{id}"),
}


@contextlib.contextmanager
def serving(command, *options, every=0.1):
    """Gives a function that makes a request. Windows are short, so that they cut through some."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = ["run", "--children", "--every", str(every), *options, "-o", "out/"]
        words += command.format(listener.fileno()).split()
        server = subprocess.Popen([*YRS, *words], pass_fds=[listener.fileno()])

        def get(path):
            with contextlib.closing(HTTPConnection(*listener.getsockname(), timeout=90)) as http:
                http.request("GET", path)
                return http.getresponse().read().decode()

        try:
            yield get
        finally:
            server.terminate()
            server.wait(60)


@posix_only
@pytest.mark.parametrize("name", SERVERS)
def test_every_request_counts_once_for_its_route_and_its_process(folder, name, capfd):
    source, command, parameter = SERVERS[name]
    if name == "uwsgi":
        launcher(name)
    write("app.py", COMMON + source)
    routes = {f"/users/{n}": (f"GET /users/{parameter}", 1) for n in range(60)}
    routes |= {f"/report?{n}": ("GET /report", 2) for n in range(20)}
    routes |= {f"/stream?{n}": ("GET /stream", 3) for n in range(20)}
    with serving(command) as get, ThreadPoolExecutor(6) as clients:
        pids = [int(body.split()[0]) for body in clients.map(get, routes)]
        get("/nowhere")
        # A request ends after its client has the answer, and uWSGI does not wait for that.
        log = folder / "requests.log"
        wait_until(lambda: log.read_text().count("\n") > len(routes))

    expected = collections.Counter()
    for pid, (tag, count) in zip(pids, routes.values(), strict=True):
        expected[pid, tag] += count
    profile = yrs.load("out")
    found = collections.Counter()
    for session in profile.sessions:
        for tag in profile.tags:
            found[session.pid, tag] += calls(
                "leaf", profile.func_stats(session_id=session.id, tag=tag)
            )
    assert +found == expected and calls("leaf", profile.func_stats()) == 160
    logged = [f"{tag} {count}" for tag, count in routes.values()] + ["GET <no route> 0"]
    assert sorted(log.read_text().splitlines()) == sorted(logged)
    assert "{0} of {0} processes saved".format(len(profile.sessions)) in capfd.readouterr().err


THREE_CAUSES = """
import queue, threading, time, flask
from yappi_rs.wsgi import ProfileMiddleware
app = flask.Flask(__name__)
app.wsgi_app = ProfileMiddleware(app.wsgi_app)
lock, pool = threading.Lock(), queue.Queue()
pool.put(1); pool.put(2)
@app.get("/report")
def render_report():
    end = time.thread_time() + 0.15
    while time.thread_time() < end: pass
    return ""
@app.get("/refresh")
def refresh_cache():
    with lock: time.sleep(0.15)
    return ""
@app.get("/read")
def read_cache():
    with lock: return ""
@app.get("/query")
def run_query():
    connection = pool.get()
    time.sleep(0.1)
    pool.put(connection)
    return ""
"""


@times_waits
@posix_only
def test_one_report_tells_a_gil_hog_a_lock_and_a_small_pool_apart(folder):
    write("app.py", THREE_CAUSES)
    routes = ["/report", "/refresh", "/read", "/read", *["/query"] * 5]
    command = "gunicorn --threads 12 --no-control-socket -b fd://{} app:app"
    with serving(command, every=600) as get, ThreadPoolExecutor(len(routes)) as clients:
        get("/read")
        list(clients.map(lambda route: [get(route) for _ in range(8)], routes))
    sections = {it.split()[2]: it for it in cli("show", "out", "--waits").stdout.split("\n\n")}
    locks = [line.split() for line in sections["locks,"].splitlines()[2:]]
    for holder, waiter in ("refresh_cache", "read_cache"), ("run_query", "run_query"):
        assert any(it[3] == holder and it[-2] == waiter for it in locks[:3])
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert sections["the"].splitlines()[2].split()[3] == "render_report"
    found = yrs.load("out").contention("lock", tag="GET /read")[0]
    assert (found.holder.tag, found.holder.function) == ("GET /refresh", "refresh_cache")


TIMED = """
import time
def log(path, began):
    with open("times.log", "a") as file: print(path, time.perf_counter() - began, file=file)
def delay(n): return 0.8 if n == 7 else 0.08 + n / 500
def query_cache(): time.sleep(0.01)
def query_prices(n): time.sleep(delay(n))
"""

TIMED_FLASK = """
import flask
from concurrent.futures import ThreadPoolExecutor
from yappi_rs.wsgi import ProfileMiddleware
site, pool = flask.Flask(__name__), ThreadPoolExecutor(8)
@site.get("/gathers/<int:n>")
def gathers(n):
    return str([it.result() for it in (pool.submit(query_cache), pool.submit(query_prices, n))])
@site.get("/plain/<int:n>")
def plain(n):
    return str([query_cache(), query_prices(n)])
def timed(environ, start_response):
    began = time.perf_counter()
    body = site(environ, start_response)
    log(environ["PATH_INFO"], began)
    return body
app = ProfileMiddleware(timed)
"""

TIMED_FASTAPI = """
import asyncio, fastapi
from yappi_rs.asgi import ProfileMiddleware
site = fastapi.FastAPI()
async def query_cache_soon(): await asyncio.sleep(0.01)
async def query_prices_soon(n): await asyncio.sleep(delay(n))
@site.get("/gathers/{n}")
async def gathers(n: int):
    return await asyncio.gather(query_cache_soon(), query_prices_soon(n))
@site.get("/plain/{n}")
def plain(n: int):
    return query_cache(), query_prices(n)
async def timed(scope, receive, send):
    began = time.perf_counter()
    async def send_timed(message):
        await send(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            log(scope["path"], began)
    await site(scope, receive, send_timed)
app = ProfileMiddleware(timed)
"""

# Starlette runs what is inside such a middleware as a task of its own.
IN_A_TASK = """
@site.middleware("http")
async def passes_on(request, call_next): return await call_next(request)
"""

TIMED_SERVERS = {
    "gunicorn": (TIMED_FLASK, "gunicorn -w 2 --threads 4 -b fd://{} app:app"),
    "uvicorn": (TIMED_FASTAPI, "uvicorn --loop asyncio --fd {} app:app"),
    "uvloop, in a task": (TIMED_FASTAPI + IN_A_TASK, "uvicorn --loop uvloop --fd {} app:app"),
}


@pytest.mark.timing
@posix_only
@pytest.mark.parametrize("name", TIMED_SERVERS)
def test_a_routes_latency_is_what_the_application_timed_and_leads_to_the_slow_call(folder, name):
    source, command = TIMED_SERVERS[name]
    write("app.py", TIMED + source)
    paths = [f"/{route}/{n}" for n in range(30) for route in ("gathers", "plain")]
    with serving(command, "--keep-slowest", "2", every=0.5) as get, ThreadPoolExecutor(4) as pool:
        list(pool.map(get, paths))
    logged = [line.split() for line in (folder / "times.log").read_text().splitlines()]
    profile = yrs.load("out")
    assert len(profile.tag_stats()) == 2
    for it in profile.tag_stats():
        route = it.tag.split("/")[1]
        times = sorted(float(seconds) for path, seconds in logged if route in path)
        assert it.count == len(times) == 30
        truth = [times[math.ceil(share * 30) - 1] for share in (0.5, 0.99)]
        assert [it.p50, it.p99] == pytest.approx(truth, rel=0.1)

        slowest, _ = profile.slowest(it.tag)
        assert slowest.elapsed == it.tmax
        cli("export", "out", "--tag", it.tag, "--measure", "latency", "-o", "route.folded")
        for stacks, elapsed in (
            (widths("route.folded"), it.elapsed),
            (widths(slowest.profile), it.tmax),
        ):
            assert sum(stacks.values()) == pytest.approx(elapsed, rel=0.05)
            widest = max(stacks, key=stacks.get)
            assert width({widest: 1}, route, "query_prices")


def request(app, path):
    environ = {"PATH_INFO": path}
    setup_testing_defaults(environ)
    body = app(environ, lambda *_: None)
    content = b"".join(body)
    getattr(body, "close", int)()
    return content


def plain_app(environ, start_response):
    repeat(2)
    if environ["PATH_INFO"] == "/fail":
        raise KeyError
    start_response("200 OK", [])
    return [b"ok"]


@pytest.mark.parametrize("wrapper", [FileWrapper, lambda file, size: file])
def test_a_wrapped_file_reaches_the_server_as_it_is(wrapper):
    made = []

    def app(environ, start_response):
        made.append(environ["wsgi.file_wrapper"](io.BytesIO(b"abc"), 8192))
        return plain_app(environ, start_response) and made[0]

    environ = {"wsgi.file_wrapper": wrapper}
    setup_testing_defaults(environ)
    assert wsgi.ProfileMiddleware(app, tag=lambda _: "file")(environ, lambda *_: None) is made[0]
    assert environ["wsgi.file_wrapper"] is wrapper
    assert calls("leaf", yrs.get_func_stats(tag="file")) == 2


def test_the_users_function_names_requests_and_tags_stay_bounded():
    app = wsgi.ProfileMiddleware(plain_app, tag=lambda environ: environ["PATH_INFO"], max_tags=3)
    with pytest.raises(KeyError):
        request(app, "/fail")
    for n in range(50):
        request(app, f"/{n}")
    found = {tag: calls("leaf", yrs.get_func_stats(tag=tag)) for tag in yrs.snapshot().tags}
    assert found == {"/fail": 2, "/0": 2, "/1": 2, "<other>": 96}
    assert calls("leaf", yrs.pop_tag("<other>").func_stats()) == 96
    yrs.stop()
    assert (request(app, "/0"), yrs.is_running(), calls("leaf")) == (b"ok", False, 6)


def test_a_capture_inside_a_request_leaves_its_work_under_the_route():
    def app(environ, start_response):
        with yrs.capture():
            repeat(3)
        return plain_app(environ, start_response)

    request(wsgi.ProfileMiddleware(app, tag=lambda _: "route"), "/")
    assert calls("leaf", yrs.get_func_stats(tag="route")) == calls("leaf") == 5


@pytest.mark.timing
def test_a_request_ends_with_its_response_though_its_work_goes_on(folder):
    async def ignore(*_):
        pass

    async def mail():
        await asyncio.sleep(0.5), leaf()

    async def order(later: fastapi.BackgroundTasks):
        later.add_task(mail), await asyncio.sleep(0.05)

    (app := fastapi.FastAPI()).get("/")(order)
    scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}
    yrs.start()
    asyncio.run(asgi.ProfileMiddleware(app)(scope, ignore, ignore))
    profile = yrs.pop_tag("GET /")
    (it,), stacks = profile.tag_stats(), widths(profile)
    assert 0.05 <= it.elapsed < 0.5 and calls("leaf", profile.func_stats()) == 1
    assert sum(stacks.values()) == pytest.approx(it.elapsed, rel=0.05) and not width(stacks, "mail")


def test_failing_callbacks_do_not_fail_requests():
    app = wsgi.ProfileMiddleware(plain_app, tag=lambda _: 1.5, on_profile=lambda *_: 1 / 0)
    with pytest.warns(yrs.ProfilerWarning, match="callback-failed") as caught:
        assert request(app, "/") == request(app, "/") == b"ok"
    assert len(caught) == 2


@pytest.mark.parametrize(
    ("path", "template"),
    [
        ("/users/007", "/users/{id}"),
        ("/orders/7", "/orders/{id}"),
        ("/t/acme/files/a/b", "/t/{tenant}/files/{name:path}"),
        ("/static/a/b.css", "/static"),
        ("/docs", "/docs"),
        ("/t/acme/docs", "/t/{tenant}/docs"),
        ("/orgs/1/teams/1/1", "/orgs/{org}/teams/{team}/{id}"),
        ("/@alice/7", "/@{user}/{id}"),
        ("/apikeys/7", "/apikeys/{id}"),
        ("/api/apikeys/7", "/apikeys/{id}"),
        ("/t/files/files/files", "/t/{tenant}/files/{name:path}"),
    ],
)
def test_templates_include_the_prefixes_of_routers_and_mounts(path, template):
    async def ignore(*_):
        pass

    app, tenants = fastapi.FastAPI(root_path="/api" * ("api" in path)), fastapi.FastAPI()
    for prefix in "/users", "/orders", "/orgs/{org}/teams/{team}", "/@{user}", "/apikeys":
        router = fastapi.APIRouter()
        router.get("/{id}")(lambda id: id)
        app.include_router(router, prefix=prefix)
    tenants.get("/files/{name:path}")(lambda name: name)
    app.mount("/t/{tenant}", tenants)
    app.mount("/static", ignore)
    scope = {"type": "http", "method": "GET", "path": path, "headers": [], "query_string": b""}
    asyncio.run(asgi.ProfileMiddleware(app)(scope, ignore, ignore))
    assert yrs.snapshot().tags == [f"GET {template}"]


def test_django_routes():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import converters, path, register_converter

    class Counted(converters.IntConverter):
        def to_python(self, value):
            return leaf()

    register_converter(Counted, "counted")

    class Urls:
        urlpatterns = (path("users/<counted:id>", lambda request, id: HttpResponse(str(leaf()))),)

    settings.configure(ROOT_URLCONF=Urls, ALLOWED_HOSTS=["127.0.0.1"])
    request(wsgi.ProfileMiddleware(get_wsgi_application()), "/users/7")

    async def serve():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request"})
        scope = {"type": "http", "method": "GET", "path": "/users/8"}
        scope["headers"] = [(b"host", b"127.0.0.1")]
        await asgi.ProfileMiddleware(get_asgi_application())(
            scope, messages.get, asyncio.Queue().put
        )

    asyncio.run(serve())
    assert calls("leaf", yrs.get_func_stats(tag="GET /users/<counted:id>")) == calls("leaf") == 4
