"""A Django site in one file. Its list of books asks for each author by a query of its own."""

import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

BOOKS_HTML = """<ul>
{% for book in books %}
  <li>{{ book.title }} by {{ book.author.name }}</li>
{% endfor %}
</ul>"""

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "testserver"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    ROOT_URLCONF=__name__,
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {
                "loaders": [("django.template.loaders.locmem.Loader", {"books.html": BOOKS_HTML})]
            },
        }
    ],
)
django.setup()


class Author(models.Model):
    name = models.TextField()

    class Meta:
        app_label, db_table = "shop", "author"


class Book(models.Model):
    title = models.TextField()
    author = models.ForeignKey(Author, models.CASCADE)

    class Meta:
        app_label, db_table = "shop", "book"


def book_list(request: HttpRequest) -> HttpResponse:
    books = Book.objects.all()  # The fix is Book.objects.select_related("author").
    return render(request, "books.html", {"books": books})


def book_detail(request: HttpRequest, id: int) -> HttpResponse:
    return HttpResponse(Book.objects.get(id=id).title)


with connection.schema_editor() as editor:
    editor.create_model(Author)
    editor.create_model(Book)
for number in range(100):
    Book.objects.create(title=f"Volume {number}", author=Author.objects.create(name="Anonymous"))

urlpatterns = [path("books", book_list), path("books/<int:id>", book_detail)]
application = get_wsgi_application()
