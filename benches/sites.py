"""A FastAPI and a Django site, and clients that call them in this thread, without a server."""

import asyncio
import io
from collections.abc import Callable
from typing import Any

import django
import fastapi
import pydantic
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpRequest, HttpResponse
from django.template import Context, Engine
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
    ],
    ROOT_URLCONF=__name__,
)
django.setup()


class Book(models.Model):
    shelf = models.IntegerField()
    title = models.TextField()

    class Meta:
        app_label = "library"


SHELF_PAGE = Engine().from_string("{% for book in books %}<li>{{ book.title }}</li>{% endfor %}")


def shelf(request: HttpRequest, number: int) -> HttpResponse:
    return HttpResponse(SHELF_PAGE.render(Context({"books": Book.objects.filter(shelf=number)})))


urlpatterns = [path("shelves/<int:number>", shelf)]


def django_site() -> Callable[..., Any]:
    with connection.schema_editor() as editor:
        editor.create_model(Book)
    Book.objects.bulk_create(Book(shelf=n % 10, title=f"Book {n}") for n in range(100))
    return get_wsgi_application()


def call_wsgi(site: Callable[..., Any], times: int) -> None:
    request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/shelves/7", "HTTP_HOST": "a"}
    statuses = []
    for _ in range(times):
        environ = request | {"wsgi.input": io.BytesIO(), "wsgi.url_scheme": "http"}
        response = site(environ, lambda status, headers: statuses.append(status))
        b"".join(response)
        response.close()
    assert statuses == ["200 OK"] * times


class Item(pydantic.BaseModel):
    id: int
    name: str
    tags: list[str]


async def load_item(id: int) -> Item:
    await asyncio.sleep(0)
    return Item(id=id, name=f"item {id}", tags=["new", "blue"])


def fastapi_site() -> fastapi.FastAPI:
    site = fastapi.FastAPI()

    @site.get("/items/{id}")
    async def items(id: int, count: int) -> list[Item]:
        return [await load_item(id + n) for n in range(count)]

    return site


def call_asgi(site: Callable[..., Any], times: int) -> None:
    request = {"type": "http", "method": "GET", "path": "/items/7", "query_string": b"count=5"}
    statuses = []

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            statuses.append(message["status"])

    async def serve() -> None:
        for _ in range(times):  # As a server does, it makes a task for each.
            await asyncio.create_task(site(request | {"headers": []}, receive, send))

    asyncio.run(serve())
    assert statuses == [200] * times
