"""Each driver's operations agree with the server's own counts, and with the application's clock."""

import asyncio
import contextlib
import sqlite3
import time
from urllib.parse import urlsplit

import pytest
from helpers import has_gil, profile_of, times_waits

pytestmark = [times_waits, pytest.mark.skipif(not has_gil(), reason="drivers turn the GIL on")]
ROUNDS = 4
SECRET = "hunter2"
#: The braces are for a driver's placeholder.
SLOW = "SELECT pg_sleep(0.1), 'hunter2', $$hunter2$$, {}::text /* hunter2 */"


class Stopwatch:
    """Adds up the blocks that it is entered for."""

    seconds = 0

    def __enter__(self):
        self.seconds -= time.perf_counter()

    def __exit__(self, *_):
        self.seconds += time.perf_counter()


def record(client, *arguments):
    """A client's profile, and the seconds that it has timed."""

    def run():
        if asyncio.iscoroutine(result := client(timed, *arguments)):
            asyncio.run(result)

    timed = Stopwatch()
    profile = profile_of(run)
    profile.save("a.prof")
    with open("a.prof", "rb") as file:
        assert SECRET.encode() not in file.read()
    return profile, timed.seconds


def check_first(profile, seconds, client, text, peer):
    row = profile.operations()[0]
    assert (row.text, row.ncall, row.peer, row.function) == (text, ROUNDS, peer, client.__name__)
    assert row.wall_ttot == pytest.approx(seconds, rel=0.1)
    assert sum(it.seconds for it in profile.breakdown() if it.operation == text) == pytest.approx(
        seconds, rel=0.1
    )


def with_psycopg(timed, url):
    import psycopg
    from psycopg import sql

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql.SQL("SELECT {}, {} FROM book").format(sql.Identifier("id"), SECRET))
        for _ in range(ROUNDS):
            with timed:
                connection.execute(SLOW.format("%s"), [SECRET]).fetchall()


async def with_async_psycopg(timed, url):
    import psycopg

    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        for _ in range(ROUNDS):
            with timed:
                await (await connection.execute(SLOW.format("%(a)s"), {"a": SECRET})).fetchall()


def with_psycopg2(timed, url):
    import psycopg2.extras
    from psycopg2 import sql

    with contextlib.closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        connection.cursor().execute(
            query=sql.SQL("SELECT {} FROM book").format(sql.Literal(SECRET))
        )
        for factory in [None, psycopg2.extras.DictCursor] * (ROUNDS // 2):
            with connection.cursor(cursor_factory=factory) as cursor, timed:
                cursor.execute(SLOW.format("%s"), [SECRET]), list(cursor)


async def with_asyncpg(timed, url):
    import asyncpg

    connection = await asyncpg.connect(url)
    prepared = await connection.prepare(statement := SLOW.format("$1"))
    for call in connection.execute, connection.fetch, connection.fetchval:
        with timed:
            await call(statement, SECRET)
    with timed:
        await prepared.fetch(SECRET)
    await connection.close()


def with_sqlalchemy(timed, url):
    import sqlalchemy

    engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg2"))
    with engine.connect() as connection:
        for _ in range(ROUNDS):
            with timed:
                connection.execute(sqlalchemy.text(SLOW.format("(:a)")), {"a": SECRET}).all()
    engine.dispose()


async def with_async_sqlalchemy(timed, url):
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(url.replace("postgresql", "postgresql+asyncpg"))
    async with engine.connect() as connection:
        for _ in range(ROUNDS):
            with timed:
                (await connection.execute(text(SLOW.format("(:a)")), {"a": SECRET})).all()
    await engine.dispose()


@pytest.mark.parametrize(
    "client",
    [
        with_psycopg,
        with_async_psycopg,
        with_psycopg2,
        with_asyncpg,
        with_sqlalchemy,
        with_async_sqlalchemy,
    ],
)
def test_postgresql(folder, backends, client):
    import psycopg

    url = backends["DATABASE"]
    with psycopg.connect(url, autocommit=True) as server:
        server.execute("SELECT pg_stat_statements_reset()")
        profile, seconds = record(client, url)
        own = "query NOT LIKE '%pg_stat%' AND query !~ '^(BEGIN|COMMIT|ROLLBACK);?$'"
        [[counted]] = server.execute(f"SELECT sum(calls) FROM pg_stat_statements WHERE {own}")
    rows = [
        it for it in profile.operations("sql") if it.text not in ("BEGIN", "COMMIT", "ROLLBACK")
    ]
    assert sum(it.ncall for it in rows) == counted
    text = (
        "SELECT pg_sleep(?), ?, (?)::text"
        if "sqlalchemy" in client.__name__
        else "SELECT pg_sleep(?), ?, ?::text"
    )
    check_first(profile, seconds, client, text, f"127.0.0.1:{urlsplit(url).port}")


def test_a_server_side_cursor_has_the_time_of_its_rows(folder, backends):
    def stream(timed, connect):
        with (
            contextlib.closing(connect(backends["DATABASE"])) as connection,
            connection.cursor("rows") as cursor,
            timed,
        ):
            cursor.itersize = 1
            cursor.execute("SELECT pg_sleep(0.1) FROM generate_series(1, 4)"), list(cursor)

    for driver in map(__import__, ["psycopg", "psycopg2"]):
        profile, seconds = record(stream, driver.connect)
        [row] = profile.operations("sql")
        assert row.ncall == 1 and row.wall_ttot == pytest.approx(seconds, rel=0.1)


def test_mysql(folder, mariadb):
    import pymysql

    def with_pymysql(timed):
        for _ in range(ROUNDS):
            with timed:
                cursor.execute(
                    "SELECT sleep(0.1), \"hunter2\", '\\' hunter2', %s # hunter2", [SECRET]
                )
                cursor.fetchall()

    with pymysql.connect(host="127.0.0.1", port=mariadb) as connection:
        cursor = connection.cursor()
        profile, seconds = record(with_pymysql)
        cursor.execute("SHOW SESSION STATUS LIKE 'Com_select'")
        assert sum(it.ncall for it in profile.operations()) == int(cursor.fetchone()[1])
    check_first(profile, seconds, with_pymysql, "SELECT sleep(?), ?", f"127.0.0.1:{mariadb}")


def test_aiosqlite_counts_once_in_the_task_that_awaits(folder, backends):
    import aiosqlite

    async def with_aiosqlite(timed):
        async with aiosqlite.connect(":memory:") as connection:
            await connection.create_function("pause", 1, time.sleep)
            await connection.set_trace_callback(traced.append)
            for _ in range(ROUNDS):
                with timed:
                    async with connection.execute(f"{statement} UNION ALL {statement}") as cursor:
                        await cursor.fetchall()

    traced, statement = [], "SELECT pause(0.05)"
    profile, seconds = record(with_aiosqlite)
    assert sum(it.ncall for it in profile.operations()) == len(traced)
    check_first(profile, seconds, with_aiosqlite, "SELECT pause(?) UNION ALL SELECT pause(?)", None)


def with_redis(timed, url):
    import redis

    with redis.from_url(url) as cache:
        (
            cache.set(SECRET, SECRET),
            cache.execute_command(f"GET {SECRET}"),
            cache.pipeline().execute(),
        )
        cache.pipeline().incr("a").incr("b").execute()
        for _ in range(ROUNDS):
            with timed:
                cache.blpop("none", 0.1)


async def with_async_redis(timed, url):
    import redis.asyncio

    async with redis.asyncio.from_url(url) as cache:
        await cache.set(SECRET, SECRET), await cache.get(SECRET)
        await cache.pipeline().incr("a").incr("b").execute()
        for _ in range(ROUNDS):
            with timed:
                await cache.blpop("none", 0.1)


@pytest.mark.parametrize("client", [with_redis, with_async_redis])
def test_redis(folder, backends, client):
    import redis

    url = backends["CACHE"]
    with redis.from_url(url) as server:
        server.config_resetstat()
        profile, seconds = record(client, url)
        counted = server.info("commandstats")
    commands = {"SET": "set", "GET": "get", "BLPOP": "blpop", "PIPELINE": "exec"}
    expected = {text: counted[f"cmdstat_{name}"]["calls"] for text, name in commands.items()}
    assert {it.text: it.ncall for it in profile.operations()} == expected
    check_first(profile, seconds, client, "BLPOP", f"127.0.0.1:{urlsplit(url).port}")


def with_requests(timed, url):
    import requests

    with requests.Session() as session:
        session.trust_env = False
        for _ in range(ROUNDS):
            with timed:
                session.get(url, headers={"Key": SECRET})


def with_httpx(timed, url):
    import httpx

    with httpx.Client(trust_env=False) as client:
        for _ in range(ROUNDS):
            with timed:
                client.get(url)


async def with_async_httpx(timed, url):
    import httpx

    async with httpx.AsyncClient(trust_env=False) as client:
        for _ in range(ROUNDS):
            with timed:
                await client.get(url)


async def with_aiohttp(timed, url):
    import aiohttp

    base, path = url.split("/slow")
    async with aiohttp.ClientSession(base) as based, aiohttp.ClientSession() as plain:
        for session, target in [(based, f"/slow{path}"), (plain, url)] * (ROUNDS // 2):
            with timed:
                async with session.get(target) as response:
                    await response.read()


@pytest.mark.parametrize("client", [with_requests, with_httpx, with_async_httpx, with_aiohttp])
def test_http(folder, backends, client):
    peer = urlsplit(backends["PARTNER"]).netloc
    url = f"http://me:{SECRET}@{peer}/slow-body/{SECRET}/0.15?key={SECRET}#{SECRET}"
    record(client, url.replace("0.15", "0"))  # These import much on first use.
    profile, seconds = record(client, url)
    assert len(profile.operations()) == 1
    check_first(profile, seconds, client, "GET 127.0.0.1/slow-body/?/?", peer)


def test_a_jinja_template_has_its_line(folder):
    import jinja2

    def page():
        return template.render(database=database)

    path = folder / "books.html"
    path.write_text("<h1>\n{% for _ in range(3) %}\n{{ database.execute('select 1') }}{% endfor %}")
    template = jinja2.Environment(loader=jinja2.FileSystemLoader(folder)).get_template("books.html")
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        [row] = profile_of(page).operations()
    assert (row.ncall, row.function, row.template) == (3, "page", "books.html:3")
