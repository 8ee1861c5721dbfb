"""A FastAPI service in which one route blocks the event loop."""

import asyncio
import time

from fastapi import FastAPI

app = FastAPI()


def fetch_rates() -> dict[str, float]:
    time.sleep(0.1)  # Stands for a synchronous client, such as requests.
    return {"EUR": 1.1}


@app.get("/rates")
async def rates() -> dict[str, float]:
    return fetch_rates()  # The fix is await asyncio.to_thread(fetch_rates).


@app.get("/health")
async def health() -> str:
    await asyncio.sleep(0.005)
    return "ok"
