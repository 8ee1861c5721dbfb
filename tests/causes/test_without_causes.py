"""Where waits cannot be timed, as on macOS and with musl, the rest still leads to the cause."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys
import time

import pytest
from helpers import calls, largest, profile_of, repeat

import yappi_rs as yrs


def test_a_threads_wait_is_unknown_and_the_rows_still_add_up():
    def request():
        with yrs.tag("request"):
            time.sleep(0.3)

    profile = profile_of(request, waits=False)
    (stats,) = (it for it in profile.tag_stats() if it.tag == "request")
    assert largest(profile) == ("unknown", "request", None)
    assert sum(it.seconds for it in profile.breakdown("request")) == pytest.approx(stats.elapsed)
    assert profile.findings()[0].kind == "unknown"


def test_a_wait_in_a_known_outside_call_is_io():
    def request():
        with yrs.tag("request"):
            subprocess.run([sys.executable, "-S", "-c", "import time; time.sleep(0.5)"])

    profile = profile_of(request, waits=False)
    assert largest(profile) == ("io", "request", None)
    assert [it.kind for it in profile.operations()] == ["process"]
    assert profile.findings()[0].kind == "io"


def test_a_tasks_wait_is_followed_to_the_holder():
    async def hold(lock):
        async with lock:
            await asyncio.sleep(0.3)

    async def request(lock):
        with yrs.tag("request"):
            async with lock:
                pass

    async def main():
        await asyncio.gather(hold(lock := asyncio.Lock()), request(lock))

    assert largest(profile_of(asyncio.run, main(), waits=False)) == ("lock", "request", "hold")


def test_a_query_for_each_row_is_found():
    query = "with n(i) as (select 1 union select i + 1 from n where i < 200) select max(i) + ?"
    query += " from n"

    def serve(database):
        for _ in range(20):
            with yrs.tag("request"):
                for number in range(100):
                    database.execute(query, [number]).fetchall()

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        first = profile_of(serve, database, waits=False).findings()[0]
    assert first.kind == "repeated" and "100 times" in first.text


def test_a_budget_counts_every_request_and_records_some_whole():
    def serve():
        for _ in range(2000):
            with yrs.tag("request"):
                repeat(300)

    profile = profile_of(serve, waits=False, budget=0.02)
    (stats,) = (it for it in profile.tag_stats() if it.tag == "request")
    assert stats.count == 2000 > stats.nrecorded > 0
    assert calls("leaf", profile.func_stats(tag="request")) == 300 * stats.nrecorded
