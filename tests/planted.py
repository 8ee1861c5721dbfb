"""Programs on real libraries, each with one planted cause or none: python planted.py NAME"""

import asyncio
import gc
import logging
import os
import queue
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

PROGRAMS = {}


def planted(kind, *functions, needs=None):
    """`kind` is that of the first finding, or None for a program that has no trouble."""

    def add(program):
        PROGRAMS[program.__name__] = program, kind, functions, needs
        return program

    return add


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def in_pool(function, items, workers=4):
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


async def get(app, path):
    """One request to an ASGI application."""

    async def receive():
        return {"type": "http.request", "body": b""}

    async def send(message):
        assert message.get("status", 200) == 200

    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": []}
    await app(scope, receive, send)


def serve(app, paths, rounds):
    from yappi_rs.asgi import ProfileMiddleware

    async def clients():
        wrapped = ProfileMiddleware(app)
        for _ in range(rounds):
            await asyncio.gather(*(get(wrapped, path) for path in paths))

    asyncio.run(clients())


@planted("repeated", "list_orders", needs="sqlalchemy")
def lazy_loading():
    import sqlalchemy as sql
    from sqlalchemy import orm

    class Base(orm.DeclarativeBase):
        id = sql.Column(sql.Integer, primary_key=True)

    class Customer(Base):
        __tablename__ = "customers"

    class Order(Base):
        __tablename__ = "orders"
        customer_id = sql.Column(sql.ForeignKey("customers.id"))
        customer = orm.relationship(Customer)

    def list_orders():
        with orm.Session(engine) as session:
            return [order.customer.id for order in session.query(Order)]

    engine = sql.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session, session.begin():
        session.add_all(Order(customer=Customer()) for _ in range(100))
    for _ in range(80):
        list_orders()


@planted("await", "fetch_rates")
def a_slow_service_behind_fastapi():
    from fastapi import FastAPI

    app = FastAPI()

    async def fetch_user():
        await asyncio.sleep(0.02)

    async def fetch_rates():
        await asyncio.sleep(0.4)

    @app.get("/quote")
    async def quote():
        await asyncio.gather(fetch_user(), fetch_rates())

    serve(app, ["/quote"] * 3, 5)


@planted("blocking", "run_converter")
def a_subprocess_in_a_fastapi_handler():
    from fastapi import FastAPI

    app = FastAPI()

    def run_converter():
        subprocess.run([sys.executable, "-S", "-c", "import time; time.sleep(0.4)"])

    @app.get("/convert")
    async def convert():
        run_converter()

    @app.get("/health")
    async def health():
        await asyncio.sleep(0.01)

    serve(app, ["/health", "/convert", "/health"], 5)


@planted("lock", "RemoteHandler.emit")
def a_slow_log_handler_under_flask():
    import flask

    class RemoteHandler(logging.Handler):
        def emit(self, record):
            with connection:
                time.sleep(0.05)

        def createLock(self):
            self.lock = None

        def handle(self, record):
            self.emit(record)

    app, log, connection = flask.Flask("shop"), logging.Logger("audit"), threading.Lock()
    log.addHandler(RemoteHandler())
    app.add_url_rule("/", "home", lambda: log.warning("seen") or "ok")
    app.test_client().get("/")  # The first request has imports to make.
    in_pool(lambda _: app.test_client().get("/"), range(32), 8)


@planted("gil", "render_page")
def templates_starve_the_sockets():
    import jinja2

    template, done = jinja2.Template("{{ rows | map('string') | join }}"), threading.Event()

    def render_page():
        while not done.is_set():
            template.render(rows=range(3000))

    def relay():
        near, far = socket.socketpair()
        with near, far:
            for _ in range(25):
                near.send(b"x"), time.sleep(0.001), far.recv(1)

    sys.setswitchinterval(0.05)
    renderer = threading.Thread(target=render_page)
    renderer.start(), in_pool(lambda _: relay(), range(2)), done.set(), renderer.join()


@planted("imports", "<module>", "slow_start", needs="pandas")
def slow_start():
    import pandas

    return pandas.Series([1, 2]).sum()


@planted("imbalance", "copy_shard")
def one_large_shard():
    def copy_shard(seconds):
        time.sleep(seconds)

    in_pool(copy_shard, [0.05] * 11 + [1.0])


@planted("io", "read_reply")
def a_slow_peer():
    def read_reply():
        return peer.stdout.readline()

    source = "import time; time.sleep(1); print()"
    peer = subprocess.Popen([sys.executable, "-S", "-c", source], stdout=subprocess.PIPE)
    read_reply(), peer.wait()


@planted("gc", "parse_documents")
def cycles_from_minidom():
    from xml.dom import minidom

    def parse_documents():
        documents = []
        for _ in range(100):
            documents.append(minidom.parseString("<a>" + "<b/>" * 300 + "</a>"))
            gc.collect()

    parse_documents()


@planted("cpu", "find_duplicates")
def a_query_without_an_index_beside_idle_workers():
    def find_duplicates(database):
        return database.execute("select count(*) from t a, t b where a.n + 1 = b.n + 2").fetchall()

    def worker():
        while jobs.get():
            pass

    jobs, database = queue.Queue(), sqlite3.connect(":memory:")
    workers = [threading.Thread(target=worker) for _ in range(6)]
    [it.start() for it in workers]
    database.execute("create table t(n)").executemany("insert into t values (?)", zip(range(3500)))
    find_duplicates(database)
    [jobs.put(None) for _ in workers], [it.join() for it in workers]


@planted("sleep", "wait_for_file")
def a_retry_loop():
    def wait_for_file():
        for attempt in range(4):
            if not os.path.exists("never"):
                time.sleep(0.06 * 2**attempt)

    wait_for_file(), spin(0.05)


def pipeline(*stages):
    """Each stage gets a thread, and the queues before and after it."""

    def start(stage, inputs, outputs):
        thread = threading.Thread(target=stage, args=[inputs, outputs])
        thread.start()
        return thread

    queues = [queue.Queue() for _ in range(len(stages) + 1)]
    for thread in list(map(start, stages, queues, queues[1:])):
        thread.join()


@planted("sleep", "geocode")
def the_middle_of_a_pipeline():
    def geocode():
        time.sleep(0.05)

    def insert():
        time.sleep(0.03)

    def read(_, outputs):
        [outputs.put(it) for it in range(20, -1, -1)]

    def enrich(inputs, outputs):
        while item := inputs.get():
            geocode(), outputs.put(item)
        outputs.put(0)

    def store(inputs, _):
        while inputs.get():
            insert()

    pipeline(read, enrich, store)


@planted("await", "download")
def the_start_of_a_pipeline_of_tasks():
    async def download():
        await asyncio.sleep(0.05)

    async def index():
        await asyncio.sleep(0.03)

    async def produce(pages):
        for page in range(20, -1, -1):
            await download(), await pages.put(page)

    async def consume(pages):
        while await pages.get():
            await index()
        await index()

    async def main():
        pages = asyncio.Queue()
        await asyncio.gather(produce(pages), consume(pages))

    asyncio.run(main())


@planted(None)
def even_jobs_in_a_pool():
    in_pool(time.sleep, [0.05] * 16)


@planted(None)
def a_pipeline_with_a_heartbeat():
    items, done = queue.Queue(), threading.Event()

    def beat():
        while not done.wait(0.1):
            pass

    def consume():
        while items.get():
            sum(range(50_000))

    threads = [threading.Thread(target=it) for it in (beat, consume)]
    [it.start() for it in threads]
    for item in [1] * 30 + [0]:
        time.sleep(0.02), items.put(item)
    done.set(), [it.join() for it in threads]


@planted(None)
def many_short_tasks():
    async def client():
        for _ in range(20):
            await asyncio.sleep(0.01)

    async def main():
        await asyncio.gather(*(client() for _ in range(20)))

    asyncio.run(main())


if __name__ == "__main__":
    PROGRAMS[sys.argv[1]][0]()
