"""A test of django_site.py, for `pytest --yrs`."""

import django_site
from django.test import Client


def test_books():
    page = Client().get("/books").content
    assert page.count(b"<li>") == django_site.Book.objects.count()
