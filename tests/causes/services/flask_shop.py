"""A Flask service in which most routes have a fault. It runs on threads or on greenlets."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import flask
import psycopg_pool
import redis
import requests
import sqlalchemy
from settings import CACHE, DATABASE, PARTNER, compute

from yappi_rs.wsgi import ProfileMiddleware

app = flask.Flask(__name__)
app.wsgi_app = ProfileMiddleware(app.wsgi_app)
engine = sqlalchemy.create_engine(
    DATABASE.replace("postgresql", "postgresql+psycopg"), pool_size=1, max_overflow=0
)
small_pool = psycopg_pool.ConnectionPool(DATABASE, min_size=1, max_size=1, open=True)
cache = redis.from_url(CACHE)
one_connection = redis.Redis(
    connection_pool=redis.BlockingConnectionPool.from_url(CACHE, max_connections=1)
)
session = requests.Session()
session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
mailer, wide_pool, rates_lock = ThreadPoolExecutor(1), ThreadPoolExecutor(8), threading.Lock()


def route(view):
    def respond():
        view()
        return ""

    app.add_url_rule(f"/{view.__name__}", view.__name__, respond)


@route
def ping():
    pass


@route
def cached():
    for _ in range(5):
        cache.get("page")


@route
def overlapped():
    list(wide_pool.map(requests.get, [f"{PARTNER}/0.05"] * 4))


@route
def orders():
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text("select pg_sleep(0.1)"))


@route
def stock():
    with small_pool.connection() as connection:
        connection.execute("select pg_sleep(0.1)")


@route
def shipping():
    session.get(f"{PARTNER}/0.1")


@route
def next_event():
    one_connection.blpop("events", 0.1)


def send_newsletter():
    requests.get(f"{PARTNER}/0.5")


@route
def subscribe():
    mailer.submit(send_newsletter).result()


@route
def confirm():
    mailer.submit(int).result()


@route
def render():
    compute(0.8)


@route
def pay():
    requests.get(f"{PARTNER}/0.3")  # The culprit.


@route
def legacy():
    ctypes.CDLL(None).usleep(300_000)


@route
def refresh_rates():
    with rates_lock:
        requests.get(f"{PARTNER}/0.5")


@route
def read_rates():
    with rates_lock:
        pass
