"""A Django service in which most routes have a fault."""

import asyncio
import threading
import time
from urllib.parse import urlsplit

import django
import requests
from django.conf import settings
from settings import DATABASE, PARTNER

from yappi_rs import wsgi


def plain_middleware(get_response):
    return lambda request: get_response(request)


TEMPLATE = "{% for _ in view.rounds %}{{ view.rounds|join:','|length }}{% endfor %}"
BOOKS = "<ul>\n{% for book in object_list %}\n<li>{{ book.author.name }}{% endfor %}"
LOADER = "django.template.loaders.locmem.Loader", {"page": TEMPLATE, "books.html": BOOKS}
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    SECRET_KEY="none",
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"loaders": [LOADER]},
        }
    ],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": "127.0.0.1",
            "PORT": urlsplit(DATABASE).port,
            "USER": "shop",
            "NAME": "postgres",
        }
    },
)
django.setup()

from django.core.asgi import get_asgi_application  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.db import connection, models, transaction  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.shortcuts import render  # noqa: E402
from django.urls import path  # noqa: E402
from django.views.generic import ListView, TemplateView  # noqa: E402


class Author(models.Model):
    name = models.TextField()

    class Meta:
        app_label, db_table = "shop", "author"


class Book(models.Model):
    author = models.ForeignKey(Author, models.DO_NOTHING)

    class Meta:
        app_label, db_table = "shop", "book"


class Sale(models.Model):
    receipt = models.TextField()

    class Meta:
        app_label, db_table = "shop", "sale"


class Page(TemplateView):
    template_name, rounds = "page", range(200)


cache_lock = threading.Lock()


def ping(request):
    return HttpResponse()


def joined(request):
    return HttpResponse(len([it.author.name for it in Book.objects.select_related("author")]))


def book_list(request):
    return HttpResponse(len([it.author.name for it in Book.objects.all()]))


def catalog(request):
    return render(request, "books.html", {"object_list": Book.objects.all()})


def refund(request):
    Author.objects.get(id=2), Book.objects.count()
    Sale.objects.filter(receipt__iexact="none").exists()  # The culprit.
    return HttpResponse(Book.objects.first())


def report(request):
    Book.objects.count()
    connection.cursor().execute("select pg_sleep(0.4)")  # The culprit.
    return HttpResponse()


def rename(request):
    with transaction.atomic():
        Author.objects.filter(id=1).update(name="new")
        time.sleep(0.6)
    return HttpResponse()


def reserve(request):
    with transaction.atomic():
        Author.objects.select_for_update().get(id=1)  # The culprit.
    return HttpResponse()


def pay(request):
    requests.get(f"{PARTNER}/0.3")  # The culprit.
    return HttpResponse()


def refresh_cache(request):
    with cache_lock:
        requests.get(f"{PARTNER}/0.5")
    return HttpResponse()


def read_cache(request):
    with cache_lock:
        return HttpResponse()


async def notify(request):
    await asyncio.sleep(0.3)  # The culprit.
    return HttpResponse()


VIEWS = ping, joined, book_list, report, rename, reserve, pay, refresh_cache, read_cache, notify
VIEWS += catalog, refund
urlpatterns = [path(it.__name__, it) for it in VIEWS] + [
    path("page", Page.as_view()),
    path("generic", ListView.as_view(model=Book, template_name="books.html")),
]
plain_app = get_wsgi_application()
app = wsgi.ProfileMiddleware(plain_app)
# Under ASGI, a middleware that is not async puts each request through asgiref's thread.
settings.MIDDLEWARE = [f"{__name__}.plain_middleware"]
plain_async_app = get_asgi_application()
