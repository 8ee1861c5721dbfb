"""A FastAPI service in which most routes have a fault."""

import asyncio
import contextlib
import time

import anyio.to_thread
import asyncpg
import fastapi
import httpx
import psycopg
import redis.asyncio
import requests
from settings import CACHE, DATABASE, PARTNER, compute
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from yappi_rs.asgi import ProfileMiddleware


@contextlib.asynccontextmanager
async def lifespan(_):
    global database, small_pool
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    database = await asyncpg.create_pool(DATABASE, min_size=8, max_size=8)
    small_pool = await asyncpg.create_pool(DATABASE, min_size=1, max_size=1)
    await partner.get("/0"), await one_connection.get("/0"), await cache.ping()
    async with engine.connect():
        pass
    yield


api = fastapi.FastAPI(lifespan=lifespan)
app = ProfileMiddleware(api)
partner = httpx.AsyncClient(base_url=PARTNER)
one_connection = httpx.AsyncClient(base_url=PARTNER, limits=httpx.Limits(max_connections=1))
engine = create_async_engine(
    DATABASE.replace("postgresql", "postgresql+asyncpg"), pool_size=1, max_overflow=0
)
cache, token_lock = redis.asyncio.from_url(CACHE), asyncio.Lock()


@api.get("/ping")
async def ping():
    pass


@api.get("/sync_ping")
def sync_ping():
    pass


@api.get("/books")
async def books():
    return len(await database.fetch("select * from book"))


@api.get("/overlapped")
async def overlapped():
    await asyncio.gather(*(partner.get("/0.05") for _ in range(4)))


@api.get("/rates")
async def rates():
    await cache.get("rates")
    await partner.get("/0.3")  # The culprit.


@api.get("/dashboard")
async def dashboard():
    await database.fetch("select 1")
    await database.fetch("select pg_sleep(0.3)")  # The culprit.
    await database.fetch("select 2")


@api.get("/next_event")
async def next_event():
    await cache.blpop("events", 0.3)  # The culprit.


@api.get("/gives_up")
async def gives_up():
    with contextlib.suppress(httpx.TimeoutException):
        await partner.get("/0.6", timeout=0.3)  # The culprit.


@api.get("/in_turn")
async def in_turn():
    for _ in range(4):
        await partner.get("/0.1")


@api.get("/sync_report")
def sync_report():
    with psycopg.connect(DATABASE) as connection:
        connection.execute("select pg_sleep(0.4)")  # The culprit.


@api.get("/orders")
async def orders():
    async with engine.connect() as connection:
        await connection.execute(text("select pg_sleep(0.1)"))


@api.get("/stock")
async def stock():
    async with small_pool.acquire() as connection:
        await connection.execute("select pg_sleep(0.1)")


@api.get("/shipping")
async def shipping():
    await one_connection.get("/0.1")


@api.get("/refresh_token")
async def refresh_token():
    async with token_lock:
        await partner.get("/0.5")


@api.get("/read_token")
async def read_token():
    async with token_lock:
        pass


@api.get("/legacy")
async def legacy():
    requests.get(f"{PARTNER}/0.3")


@api.get("/cached")
async def cached():
    for _ in range(5):
        await cache.get("page")


@api.get("/export")
def export():
    time.sleep(0.4)


layered = fastapi.FastAPI()
api.mount("/layered", layered)


@layered.middleware("http")
async def add_header(request, call_next):
    return await call_next(request)


@layered.get("/thumbnail")
def thumbnail():
    compute(0.3)
