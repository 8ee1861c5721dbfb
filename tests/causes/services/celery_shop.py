"""Celery tasks, of which two are slow."""

import celery
import psycopg
from settings import CACHE, DATABASE, compute

app = celery.Celery(broker=CACHE, backend=CACHE)


@app.task
def reconcile():
    with psycopg.connect(DATABASE) as connection:
        connection.execute("select pg_sleep(1.5)")  # The culprit.


@app.task
def resize():
    compute(1.5)


@app.task
def ping():
    pass
