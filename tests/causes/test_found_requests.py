"""Requests and jobs get their tags with no middleware."""

import asyncio
import contextlib
import gc
import http.client
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import flask
import pytest
from helpers import (
    YRS,
    checked_json,
    cli,
    execute,
    launcher,
    linux_only,
    posix_only,
    profile_of,
    show,
    wait_until,
    write,
)

import yappi_rs as yrs
from yappi_rs import asgi, wsgi

APPLICATIONS = {
    "flask": """
        import flask, time
        app = flask.Flask(__name__)
        app.add_url_rule("/users/<id>", "user", lambda id: time.sleep(0.05) or "")
        """,
    "django": """
        import time, django.conf, django.core.wsgi, django.http, django.urls
        django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="a")
        user = lambda request, id: time.sleep(0.05) or django.http.HttpResponse()
        urlpatterns = [django.urls.path("users/<id>", user)]
        app = django.core.wsgi.get_wsgi_application()
        """,
    "fastapi": """
        import fastapi, time
        app = fastapi.FastAPI()
        @app.get("/users/{id}")
        def user(id): time.sleep(0.05)
        """,
    "aiohttp": """
        import asyncio; from aiohttp import web
        async def user(request): return await asyncio.sleep(0.05, web.Response())
        app = web.Application()
        app.router.add_get("/users/{id}", user)
        """,
}
GUNICORN = "-m gunicorn --bind fd://{fd}"
SERVERS = {
    "flask": f"{GUNICORN} -k gevent app:app",
    "django": f"{GUNICORN} app:app",
    "fastapi": "-m uvicorn --workers 2 --fd {fd} app:app",
    "aiohttp": f"{GUNICORN} -k aiohttp.GunicornWebWorker app:app",
}


def blocks(profile):
    return {it.tag: it.count for it in profile.tag_stats() if it.tag is not None}


def get(port, path):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    ) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


@contextlib.contextmanager
def serving(name, *options):
    write("app.py", APPLICATIONS[name])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [
            *YRS,
            "run",
            "-o",
            "a.prof",
            *options,
            *SERVERS[name].format(fd=listener.fileno()).split(),
        ]
        with subprocess.Popen(
            words, pass_fds=[listener.fileno()], env=os.environ | {"HOME": os.getcwd()}
        ) as process:
            try:
                yield process, listener.getsockname()[1]
            finally:
                process.send_signal(signal.SIGTERM)


@pytest.mark.parametrize("name", SERVERS)
@posix_only
def test_a_server_has_routes_with_no_change(folder, name):
    launcher(name)
    with serving(name, "--children") as (_, port):
        assert [get(port, it) for it in ("/users/1", "/users/2", "/none")] == [200, 200, 404]
    route = "GET /users/<id>" if name in ("flask", "django") else "GET /users/{id}"
    profile = yrs.load("a.prof")
    assert blocks(profile) == {route: 2, "GET <no route>": 1}
    assert next(it for it in profile.tag_stats() if it.tag == route).p50 > 0.048
    assert (
        next(it for it in profile.breakdown(route) if it.kind in ("sleep", "unknown")).kind
        == "sleep"
    )
    assert "-c" not in [it["argv"][0] for it in show("a.prof")["sessions"]]


@linux_only
@pytest.mark.parametrize(
    ("options", "expected"), [([], ["GET /users/<id>"]), (["--no-requests"], [])]
)
def test_attach_has_routes(folder, options, expected):
    with serving("django", "--children", "--paused") as (process, port):
        get(port, "/users/1")
        command = [*YRS, "attach", str(process.pid), "--duration", "1", "-o", "b.prof", *options]
        with subprocess.Popen(command) as attach:
            wait_until(lambda: get(port, "/users/1") and attach.poll() is not None)
    assert list(blocks(yrs.load("b.prof"))) == expected


def test_an_rq_job_has_its_functions_name(folder, backends):
    write("jobs.py", "import time\ndef resize(secret): time.sleep(0.05)")
    enqueue = "import redis, rq, sys; connection = redis.from_url(sys.argv[1])\n"
    enqueue += "rq.Queue(connection=connection).enqueue('jobs.resize', 1)"
    execute(sys.executable, "-c", enqueue, backends["CACHE"])
    cli(
        "run",
        "--children",
        "-o",
        "a.prof",
        "-m",
        "rq.cli",
        "worker",
        "--burst",
        "--url",
        backends["CACHE"],
    )
    assert blocks(yrs.load("a.prof")) == {"jobs.resize": 1}


def flask_app(view=str):
    app = flask.Flask(__name__)
    app.add_url_rule("/users/<id>", "user", lambda id: view())
    return app


@pytest.mark.parametrize(
    "options",
    [{}, {"hook": "setprofile"}] + [{"light": True}] * (sys.version_info >= (3, 12)),
    ids=str,
)
def test_a_request_that_raises_has_ended(options):
    def serve():
        for _ in range(2):
            with pytest.raises(ZeroDivisionError):
                app.test_client().get("/users/1")

    (app := flask_app(lambda: 1 / 0)).testing = True
    assert blocks(profile_of(serve, requests=True, **options)) == {"GET /users/<id>": 2}
    assert blocks(profile_of(serve, **options)) == {}


def test_the_programs_own_tags_and_the_middleware_come_first():
    def serve():
        with yrs.tag("own"):
            flask_app().test_client().get("/users/1")
        app = flask_app()
        app.wsgi_app = wsgi.ProfileMiddleware(app.wsgi_app, tag=lambda _: "chosen")
        [app.test_client().get(it, buffered=True) for it in ("/users/1", "/none")]

    assert blocks(profile_of(serve, requests=True)) == {"own": 1, "GET /users/<id>": 1, "chosen": 1}


@pytest.mark.parametrize("place", ["none", "outside", "added", "mounted"])
def test_a_starlette_request_counts_once_and_ends_with_its_response(place):
    launcher("httpx")
    import fastapi
    import httpx

    async def user(tasks: fastapi.BackgroundTasks):
        tasks.add_task(asyncio.sleep, 1)

    async def main():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://a"
        ) as client:
            await client.get("/v1/user"), await client.get("/v1/none")

    app, inner, settings = fastapi.FastAPI(), fastapi.FastAPI(), {"tag": lambda _: "chosen"}
    inner.add_api_route("/user", user), app.mount("/v1", inner)
    if place == "outside":
        app = asgi.ProfileMiddleware(app, **settings)
    elif place != "none":
        (app if place == "added" else inner).add_middleware(asgi.ProfileMiddleware, **settings)
    profile = profile_of(asyncio.run, main(), requests=True)
    assert sorted(blocks(profile).values()) == [1, 1] and profile.operations() == []
    assert next(it for it in profile.tag_stats() if it.tag == "GET /v1/user").elapsed < 1


def test_a_streamed_body_is_a_part_of_its_request():
    def body():
        yield str(time.sleep(0.1))

    def serve():
        flask_app(body).test_client().get("/users/1").close()
        flask_app(body).test_client().get("/users/2")  # This one is never closed.
        gc.collect()
        flask_app().test_client().get("/users/3")

    [stats] = [it for it in profile_of(serve, requests=True).tag_stats() if it.tag]
    assert stats.count == 2 and stats.tmax > 0.1


def test_a_view_that_calls_another_application_has_not_answered():
    launcher("httpx")
    import fastapi
    import httpx

    async def call(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            await client.get("http://a/outer")

    async def view():
        await call(fastapi.FastAPI()), await asyncio.sleep(0.2)

    (outer := fastapi.FastAPI()).add_api_route("/outer", view)
    [stats] = [
        it for it in profile_of(asyncio.run, call(outer), requests=True).tag_stats() if it.tag
    ]
    assert (stats.tag, stats.count) == ("GET /outer", 1) and stats.elapsed > 0.19


def test_a_request_that_outlasts_recording_leaves_nothing_behind():
    yrs.start(requests=True)
    flask_app(lambda: yrs.stop() or "").test_client().get("/users/1")
    yrs.clear_stats()
    profile = profile_of(lambda: flask_app().test_client().get("/users/2"), requests=True)
    assert blocks(profile) == {"GET /users/<id>": 1}


@linux_only
def test_dump_and_top_show_what_is_open(folder):
    source = """
    import asyncio, sqlite3, threading, time, yappi_rs as yrs
    def query():
        database = sqlite3.connect(":memory:")
        database.create_function("pause", 1, time.sleep)
        database.execute("select pause(600)")
    async def call():
        with yrs.operation("queue", "receive"):
            print(flush=True)
            await asyncio.sleep(600)
    threading.Thread(target=query, daemon=True).start()
    asyncio.run(call())
    """
    with subprocess.Popen(
        [*YRS, "run", write("app.py", source)], stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            wait_until(lambda: "in sql select pause(?)" in cli("dump", process.pid).stdout)
            dump = checked_json(cli("dump", process.pid, "--json").stdout)
            screen = cli("top", process.pid, "--duration", "1").stdout
        finally:
            process.kill()
    assert [it["operation"] for it in dump["tasks"]] == [{"kind": "queue", "text": "receive"}]
    assert "select pause(?)" in screen


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs events for single functions")
@pytest.mark.parametrize("name", SERVERS)
@posix_only
def test_a_budget_counts_every_request_with_no_change(folder, name):
    launcher(name)
    options = "--children", "--budget", "0.01%"
    with serving(name, *options) as (_, port), ThreadPoolExecutor(4) as pool:
        # These use up what a budget begins with.
        assert set(pool.map(lambda _: get(port, "/none"), range(1000))) == {404}
        assert set(pool.map(lambda n: get(port, f"/users/{n}"), range(40))) == {200}
    route = "GET /users/<id>" if name in ("flask", "django") else "GET /users/{id}"
    profile = yrs.load("a.prof")
    assert blocks(profile) == {route: 40, "GET <no route>": 1000}
    stats = next(it for it in profile.tag_stats() if it.tag == route)
    assert stats.p50 > 0.048 and stats.nrecorded < 40
    views = [it for it in profile.func_stats(tag=route) if it.name in ("user", "<lambda>")]
    assert sum(it.ncall for it in views if it.module.endswith("app.py")) == stats.nrecorded


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs events for single functions")
def test_a_budget_finds_a_framework_that_was_imported_before_it():
    (app := flask.Flask("app")).add_url_rule("/users/<id>", "user", lambda id: "")
    with yrs.run(budget=0.02, requests=True):
        for n in range(500):
            app.test_client().get(f"/users/{n}").close()
    assert blocks(yrs.snapshot()) == {"GET /users/<id>": 500}
    assert [sys.monitoring.get_tool(it) for it in range(6)].count("yappi_rs requests") == 0
