"""FastAPI under uvicorn, Django under gunicorn, and a client that keeps one busy over loopback."""

import asyncio
import contextlib
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import fastapi
import profilers
import pydantic
import pyinstrument

import yappi_rs as yrs
from yappi_rs import asgi, wsgi

CONNECTIONS = 8
# Each service's server, and the paths that it is asked for.
SERVICES = {
    "FastAPI": (
        "-m uvicorn --factory service:application --log-level error --fd {}",
        ["/items/7?count=5", "/items/8?count=10", "/orders/9", "/report"],
    ),
    "Django": ("-m gunicorn service:site() --log-level error --bind fd://{}", ["/shelves/7"]),
}


_open = contextlib.ExitStack()
STARTS = {
    "plain": lambda: None,
    "empty hook": lambda: _open.enter_context(profilers.empty_hook()),
    "yappi_rs": yrs.start,
    "light": lambda: yrs.start(light=True),
    "keep_slowest and timeline": lambda: yrs.start(keep_slowest=5, timeline=0.001),
    "budget of 2%": lambda: yrs.start(budget=0.02),
    "cProfile": lambda: _open.enter_context(profilers.cprofile()()),
    "yappi wall": lambda: _open.enter_context(profilers.yappi("wall")()),
    "pyinstrument": lambda: _open.enter_context(pyinstrument.Profiler(async_mode="disabled")),
}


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

    return profiled(app, asgi.ProfileMiddleware)


def site() -> object:
    import sites  # Importing it sets Django up.

    return profiled(sites.django_site(), wsgi.ProfileMiddleware)


def profiled(app: object, middleware: type) -> object:
    STARTS[os.environ["SERVICE_WAY"]]()
    return middleware(app) if yrs.is_running() else app


class Server:
    def __init__(
        self, process: subprocess.Popen[bytes], address: tuple[str, int], paths: list[str]
    ) -> None:
        self.process, self.address, self.paths = process, address, paths
        self.latencies: list[float] = []

    def rate(self, requests: int) -> float:
        """Makes so many requests, and gives how many were answered in a second."""

        async def client() -> None:
            writer = None
            for n in range(requests // CONNECTIONS):
                if writer is None:
                    reader, writer = await asyncio.open_connection(*self.address)
                path = self.paths[n % len(self.paths)]
                asked_at = time.perf_counter()
                writer.write(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                assert head.startswith(b"http/1.1 200")
                await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                self.latencies.append(time.perf_counter() - asked_at)
                if b"connection: close" in head or n + 1 == requests // CONNECTIONS:
                    writer.close()
                    writer = None

        async def clients() -> None:
            await asyncio.gather(*(client() for _ in range(CONNECTIONS)))

        began = time.perf_counter()
        asyncio.run(clients())
        return requests / (time.perf_counter() - began)

    def worker(self) -> int:
        """The id of the process that answers the requests."""
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text() or pid)

    def megabytes(self) -> float:
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextlib.contextmanager
def serving(way: str, name: str = "FastAPI", launcher: Sequence[str] = ()):
    command, paths = SERVICES[name]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = subprocess.Popen(
            [sys.executable, *launcher, *command.format(listener.fileno()).split()],
            cwd=Path(__file__).parent,
            env=os.environ | {"SERVICE_WAY": way},
            pass_fds=[listener.fileno()],
        )
        try:
            yield Server(process, listener.getsockname(), paths)
        finally:
            process.terminate()
            process.wait()


def service(show) -> None:
    """Each service's throughput: the median of 21 turns. yappi_rs has its middleware."""
    for name in SERVICES:
        with contextlib.ExitStack() as stack:
            ways = [it for it in STARTS if it != "budget of 2%"]
            servers = {way: stack.enter_context(serving(way, name)) for way in ways}
            servers["light"].rate(4000)
            turns = [{way: it.rate(400) for way, it in servers.items()} for _ in range(22)][1:]
        show(name, "requests/s", "slowdown")
        for way in ways:
            slowdown = statistics.median(turn["plain"] / turn[way] for turn in turns)
            show(way, statistics.median(turn[way] for turn in turns), slowdown)


def cpu_seconds(pid: int) -> float:
    """Of all the threads of any process. This is how Linux numbers such a clock."""
    return time.clock_gettime(~pid << 3 | 2)


@contextlib.contextmanager
def sampling(pid: int):
    """Attaches 3.15's sampler, or before that py-spy, with its default rate. Gives its own id."""
    with tempfile.TemporaryDirectory() as folder:
        if sys.version_info >= (3, 15):
            command = [sys.executable, "-m", "profiling.sampling", "attach", "-a", "--collapsed"]
        else:
            command = [Path(sys.executable).with_name("py-spy"), "record", "-f", "raw", "-p"]
        command += [str(pid), "-o", f"{folder}/out"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sampler:
            time.sleep(0.7)
            yield sampler.pid
            assert sampler.poll() is None, "the sampler has failed"
            sampler.send_signal(signal.SIGINT)


class Tally:
    """The sums of a server's turns."""

    def __init__(self) -> None:
        self.seconds, self.cpu = 0.0, 0.0
        self.latencies: list[float] = []

    def take_turn(self, server: Server, requests: int, *helpers: int) -> None:
        """The CPU time includes that of the processes `helpers`."""
        pids, server.latencies = [server.worker(), *helpers], self.latencies
        self.cpu -= sum(map(cpu_seconds, pids))
        self.seconds += requests / server.rate(requests)
        self.cpu += sum(map(cpu_seconds, pids))


def budget(show) -> None:
    """Each service under a budget of 2%, and under a sampler. By sums, since bursts are rare."""
    for name, requests in ("FastAPI", 6000), ("Django", 2000):
        tallies = {way: Tally() for way in ("plain", "budget of 2%", "sampler")}
        with serving("plain", name) as plain, serving("budget of 2%", name) as budgeted:
            plain.rate(2000), budgeted.rate(2000)
            for _ in range(9):
                tallies["plain"].take_turn(plain, requests)
                tallies["budget of 2%"].take_turn(budgeted, requests)
                with sampling(plain.worker()) as sampler:
                    tallies["sampler"].take_turn(plain, requests, sampler)
        show(name, "slowdown", "CPU time", "p99, ms")
        base = tallies["plain"]
        for way, it in tallies.items():
            tail = statistics.quantiles(it.latencies, n=100)[-1] * 1e3
            show(way, it.seconds / base.seconds, it.cpu / base.cpu, tail)


def longevity(show) -> None:
    """The FastAPI service's megabytes, as requests go by."""
    show("", "10,000", "40,000", "70,000", "100,000")
    with serving(way := "keep_slowest and timeline") as server:
        show(way, *(server.rate(it) and server.megabytes() for it in [10_000, *[30_000] * 3]))


def soak(show) -> None:
    """Half an hour of the FastAPI service under `yrs run --budget 2% --every 10 --keep 2m`."""
    show("minutes", "requests", "MB", "files", "MB on disk")
    with tempfile.TemporaryDirectory() as folder:
        run = ["-m", "yappi_rs", "run", "--budget", "2%", "--every", "10", "--keep", "2m"]
        with serving("plain", launcher=[*run, "-o", f"{folder}/"]) as server:
            began, requests = time.monotonic(), 0
            for minutes in 1, 5, 10, 15, 20, 25, 30:
                while time.monotonic() < began + minutes * 60:
                    server.rate(400), server.latencies.clear(), time.sleep(0.5)
                    requests += 400
                sizes = [it.stat().st_size for it in Path(folder).glob("*.prof")]
                show(str(minutes), requests, server.megabytes(), len(sizes), sum(sizes) / 1e6)
