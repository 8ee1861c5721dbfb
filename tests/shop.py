"""A small service that has something for every part of the HTML report."""

import asyncio
import json
import subprocess
import sys
import threading
import time

import yappi_rs as yrs

MARKUP = "</script><img src=x onerror=document.title='owned'>"
ledger = threading.Lock()


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def leaf():
    pass


class Pump:
    def solve(self):
        spin(0.03)

    async def drain(self):
        await asyncio.sleep(0.04)


def compute():
    with yrs.tag(MARKUP):
        Pump().solve()
    for _ in range(77):
        leaf()
    spin(0.2), "A long line, which must not push its figures out of sight however narrow the page."


def fetch():
    time.sleep(0.15)


def write_ledger():
    with ledger:
        time.sleep(0.2)


def render():
    return json.dumps(list(range(1000)))


def sign():
    time.sleep(0.06)


async def download(seconds):
    await asyncio.sleep(seconds)


async def request(route, seconds):
    with yrs.tag(route):
        await asyncio.gather(download(seconds), Pump().drain())
        sign() if route == "POST /login" else render()


async def serve():
    await asyncio.gather(request("GET /orders", 0.3), request("POST /login", 0.01))
    await request("GET /orders", 0.1)


def together(name, *functions):
    threads = [threading.Thread(target=it, name=name) for it in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def main():
    together("io", fetch)
    together(MARKUP, compute)
    together("clerk", *[write_ledger] * 3)
    asyncio.run(serve())
    subprocess.run([sys.executable, "-c", "import time; time.sleep(0.01)", "indexer"], check=True)


if __name__ == "__main__":
    main()
