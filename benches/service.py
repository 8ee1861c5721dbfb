"""A FastAPI service under uvicorn, and a client that keeps it busy over loopback."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import fastapi
import pydantic

import yappi_rs as yrs
from yappi_rs.asgi import ProfileMiddleware

CONNECTIONS = 8
ROUTES = ["/items/7?count=5", "/items/8?count=10", "/orders/9", "/report"]


class Item(pydantic.BaseModel):
    id: int
    name: str
    tags: list[str]


async def load_item(id: int) -> Item:
    await asyncio.sleep(0)
    return Item(id=id, name=f"item {id}", tags=["new", "blue"])


def application() -> object:
    app = fastapi.FastAPI()

    @app.get("/items/{id}")
    async def items(id: int, count: int) -> list[Item]:
        return [await load_item(id + n) for n in range(count)]

    @app.get("/orders/{id}")
    async def order(id: int) -> list[Item]:
        return await asyncio.gather(load_item(id), load_item(id + 1))

    @app.get("/report")
    def report() -> dict[str, int]:
        return {str(n): n for n in range(20)}

    if (options := os.environ.get("SERVICE_OPTIONS")) is None:
        return app
    yrs.start(**eval(f"dict({options})"))
    return ProfileMiddleware(app)


class Server:
    def __init__(self, process: subprocess.Popen[bytes], address: tuple[str, int]) -> None:
        self.process, self.address = process, address

    def rate(self, requests: int) -> float:
        """Makes so many requests, and gives how many were answered in a second."""

        async def client() -> None:
            reader, writer = await asyncio.open_connection(*self.address)
            for n in range(requests // CONNECTIONS):
                writer.write(f"GET {ROUTES[n % len(ROUTES)]} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
                head = await reader.readuntil(b"\r\n\r\n")
                assert head.startswith(b"HTTP/1.1 200")
                await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            writer.close()

        async def clients() -> None:
            await asyncio.gather(*(client() for _ in range(CONNECTIONS)))

        began = time.perf_counter()
        asyncio.run(clients())
        return requests / (time.perf_counter() - began)

    def megabytes(self) -> float:
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextlib.contextmanager
def serving(options: str | None):
    """`options` are those of `start`, or `None` for no profiler."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = (
            f"-m uvicorn --factory service:application --log-level error --fd {listener.fileno()}"
        )
        process = subprocess.Popen(
            [sys.executable, *command.split()],
            cwd=Path(__file__).parent,
            env=os.environ | ({} if options is None else {"SERVICE_OPTIONS": options}),
            pass_fds=[listener.fileno()],
        )
        try:
            yield Server(process, listener.getsockname())
        finally:
            process.terminate()
            process.wait()


def service(show) -> None:
    """A FastAPI service with the middleware: its throughput, and its memory as requests go by."""
    ways = {"plain": None, "yappi_rs": "", "light": "light=True"}
    ways["keep_slowest and timeline"] = "keep_slowest=5, timeline=0.001"
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(serving(it)) for name, it in ways.items()}
        rates, sizes = ({name: [] for name in ways} for _ in range(2))
        for turn in range(1, 101):
            for name, server in servers.items():
                rates[name].append(server.rate(1000))
                sizes[name] += [server.megabytes()] * (turn in (10, 50, 75, 100))
    show("", "requests/s", "of plain", "MB, 10,000", "50,000", "75,000", "100,000")
    for name in ways:
        shares = sorted(
            ours / plain for ours, plain in zip(rates[name], rates["plain"], strict=True)
        )
        show(name, sorted(rates[name])[50], shares[50], *sizes[name])
