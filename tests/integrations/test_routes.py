"""The middleware finds the route however applications are put together, and fails no request."""

import asyncio
import time

import flask
import pytest
from helpers import calls, python
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute, Match, Mount
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client

import yappi_rs as yrs
from yappi_rs import asgi, wsgi


def get(app, path):
    """Gives the status."""
    scope = {"type": "http", "method": "GET", "path": path, "http_version": "1.1"}
    sent, received = asyncio.Queue(), asyncio.Queue()
    received.put_nowait({"type": "http.request"})
    asyncio.run(app(scope | {"query_string": b"", "headers": []}, received.get, sent.put))
    return sent.get_nowait()["status"]


def counts():
    return {it.tag: it.count for it in yrs.snapshot().tag_stats() if it.count}


def site():
    app = flask.Flask(__name__)
    app.get("/users/<int:id>")(lambda id: str(1 // id))
    return app


class Suffix(BaseRoute):
    def matches(self, scope):
        self.endpoint = PlainTextResponse("")
        return Match.FULL, {"endpoint": self.endpoint}

    async def handle(self, scope, receive, send):
        await self.endpoint(scope, receive, send)


class Hostile(Suffix):
    @property
    def path(self):
        raise RuntimeError


def test_a_route_of_the_applications_own_kind_has_no_template():
    assert get(asgi.ProfileMiddleware(Starlette(routes=[Suffix()])), "/a.txt") == 200
    assert counts() == {"GET <no route>": 1}


def test_a_route_that_cannot_be_read_fails_no_request():
    app = asgi.ProfileMiddleware(Starlette(routes=[Hostile()]))
    with pytest.warns(yrs.ProfilerWarning, match="route-unknown") as caught:
        assert get(app, "/a") == get(app, "/b") == 200
    assert len(caught) == 1 and counts() == {"GET <no route>": 2}


def test_a_profiler_that_cannot_start_fails_no_request(monkeypatch):
    monkeypatch.setattr("yappi_rs._yappi.control.start", lambda **_: 1 / 0)
    with pytest.warns(yrs.ProfilerWarning, match="internal-error"):
        assert Client(wsgi.ProfileMiddleware(site())).get("/users/1").status_code == 200


@pytest.mark.parametrize("wrapped", ["outside", "inside"])
@pytest.mark.parametrize("probes_only", [False, True])
def test_mounted_wsgi_applications_keep_their_prefixes(wrapped, probes_only):
    inner = wsgi.ProfileMiddleware if wrapped == "inside" else lambda app: app
    mounts = {prefix: inner(site()) for prefix in ("/admin", "/api/v2", "/t/9f3a77")}
    app = DispatcherMiddleware(inner(site()), mounts)
    client = Client(app if wrapped == "inside" else wsgi.ProfileMiddleware(app))
    yrs.start(probes_only=probes_only)
    for prefix in "", *mounts:
        client.get(f"{prefix}/users/1").close()
    assert counts() == {f"GET {it}/users/<int:id>": 1 for it in ("", "/admin", "/api/v2", "/t/?")}


def test_the_prefix_that_a_server_gives_is_no_part_of_a_route():
    Client(wsgi.ProfileMiddleware(site())).get("/users/1", base_url="http://a/shop").close()
    assert counts() == {"GET /users/<int:id>": 1}


@pytest.mark.filterwarnings("ignore:starlette.middleware.wsgi")
def test_a_wsgi_application_under_an_asgi_one():
    from starlette.middleware.wsgi import WSGIMiddleware

    legacy = WSGIMiddleware(DispatcherMiddleware(site(), {"/admin": site()}))
    app = asgi.ProfileMiddleware(Starlette(routes=[Mount("/t/{tenant}", legacy)]))
    assert [get(app, f"/t/acme{it}/users/1") for it in ("", "/admin", "/no")] == [200, 200, 404]
    expected = "/users/<int:id>", "/admin/users/<int:id>", ""
    assert counts() == {f"GET /t/{{tenant}}{it}": 1 for it in expected}


@pytest.mark.filterwarnings("ignore:starlette.middleware.wsgi")
def test_a_request_that_passes_two_middlewares_is_counted_once():
    from starlette.middleware.wsgi import WSGIMiddleware

    profiles = []
    legacy = wsgi.ProfileMiddleware(site(), on_profile=lambda it, _: profiles.append(it))
    inner = asgi.ProfileMiddleware(Starlette(routes=[Mount("/b", WSGIMiddleware(legacy))]))
    app = asgi.ProfileMiddleware(Starlette(routes=[Mount("/a", inner)]))
    assert get(app, "/a/b/users/1") == 200
    assert counts() == {"GET /a/b/users/<int:id>": 1} and len(profiles) == 1
    for profile in yrs.snapshot(), *profiles:
        assert calls("Flask.wsgi_app", profile.func_stats()) == 1


def test_a_request_that_raises_past_its_framework_keeps_its_route():
    (app := site()).testing = True
    with pytest.raises(ZeroDivisionError):
        Client(wsgi.ProfileMiddleware(app)).get("/users/0")
    assert counts() == {"GET /users/<int:id>": 1}


@pytest.mark.parametrize("view", ["await asyncio.sleep(60)", "await asyncio.to_thread(abs, 0)"])
def test_a_django_request_whose_client_has_left_keeps_its_route(view):
    source = f"""
        import asyncio, yappi_rs as yrs, yappi_rs.asgi
        from django.conf import settings
        from django.core.asgi import get_asgi_application
        from django.urls import path
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
        received = asyncio.Queue()
        async def report(request, id):
            received.put_nowait({{"type": "http.disconnect"}})
            while True: {view}
        urlpatterns = [path("report/<int:id>", report)]
        received.put_nowait({{"type": "http.request"}})
        app = yappi_rs.asgi.ProfileMiddleware(get_asgi_application())
        scope = {{"type": "http", "method": "GET", "path": "/report/7"}}
        asyncio.run(app(scope, received.get, None))
        print(yrs.snapshot().tags)
    """
    assert python(source).stdout == "['GET /report/<int:id>']\n"


def test_a_django_request_whose_response_cannot_be_sent_keeps_its_route():
    source = """
        import asyncio, contextlib, yappi_rs as yrs, yappi_rs.asgi
        from django.conf import settings
        from django.core.asgi import get_asgi_application
        from django.http import HttpResponse
        from django.urls import path
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
        urlpatterns = [path("report/<int:id>", lambda request, id: HttpResponse())]
        async def send(message):
            raise ConnectionResetError
        yrs.start(probes_only=True)  # So no hook sees the routing.
        (received := asyncio.Queue()).put_nowait({"type": "http.request"})
        app = yappi_rs.asgi.ProfileMiddleware(get_asgi_application())
        scope = {"type": "http", "method": "GET", "path": "/report/7"}
        with contextlib.suppress(ConnectionResetError, ExceptionGroup):
            asyncio.run(app(scope, received.get, send))
        print(yrs.snapshot().tags)
    """
    assert python(source).stdout == "['GET /report/<int:id>']\n"


START, BODY = {"type": "http.response.start"}, {"type": "http.response.body"}
ENDINGS = {
    "a file's path": [START, {"type": "http.response.pathsend"}],
    "a descriptor": [START, BODY | {"more_body": True}, {"type": "http.response.zerocopysend"}],
    "trailers": [START | {"trailers": True}, BODY, {"type": "http.response.trailers"}],
    "a closed socket": [{"type": "websocket.accept"}, {"type": "websocket.close"}],
    "a refused socket": [{"type": "websocket.http.response.body"}],
}


@pytest.mark.parametrize("name", ENDINGS)
def test_every_ending_of_a_response_ends_the_request(name):
    took = []

    async def app(scope, receive, send):
        began = time.perf_counter()
        for message in ENDINGS[name]:
            await asyncio.sleep(0.05)
            await send(message)
        took.append(time.perf_counter() - began)
        await asyncio.sleep(0.3)

    asyncio.run(asgi.ProfileMiddleware(app)({"type": "http"}, None, asyncio.Queue().put))
    (request,) = yrs.snapshot().tag_stats()
    assert 0.05 * len(ENDINGS[name]) <= request.elapsed < took[0] + 0.25


@pytest.mark.parametrize("fails", [False, True])
def test_a_wsgi_body_that_is_used_up_and_never_closed_has_ended(fails):
    app = wsgi.ProfileMiddleware(lambda *_: map(lambda n: bytes(1 // n), [1, 1 - fails]))
    body = app({"REQUEST_METHOD": "GET"}, None)
    with pytest.raises(ZeroDivisionError if fails else StopIteration):
        chunks = iter(body)
        while True:
            next(chunks)
    assert counts() == {"GET <no route>": 1}
