"""Two routes of an async service. The one that uses the least CPU time is the slow one.

yrs run --keep-slowest 3 --timeline 1ms -o latency.prof examples/latency.py
yrs show latency.prof --by tag
yrs show latency.prof --latency --tag checkout --mine
"""

import asyncio
import time

import yappi_rs as yrs


async def fetch_stock() -> None:
    await asyncio.sleep(0.02)


async def fetch_prices(order: int) -> None:
    await asyncio.sleep(0.3 if order == 7 else 0.08)


def write_receipt() -> None:
    time.sleep(0.01)


def read_index() -> None:
    time.sleep(0.025)


async def checkout(order: int) -> None:
    with yrs.tag("checkout"):
        await asyncio.gather(fetch_stock(), fetch_prices(order))
        await asyncio.to_thread(write_receipt)


async def search() -> None:
    with yrs.tag("search"):
        read_index()  # It does not await, so every other request stands still.
        sum(range(200_000))


async def main() -> None:
    for order in range(10):
        await asyncio.gather(checkout(order), search())


asyncio.run(main())
