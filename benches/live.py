"""What `yrs dump` and `yrs attach` cost, for the user and for the process. Linux only."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scaling import YRS
from service import serving

PLAIN, PAUSED = [sys.executable], [*YRS, "run", "--paused"]
TURNS = 9


class Target:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process, self.pid = process, process.pid

    def ask(self, question: str) -> float:
        print(question, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


@contextlib.contextmanager
def running(start: list[str]) -> Iterator[Target]:
    command = [*start, Path(__file__).with_name("live_target.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        yield Target(it)
        it.kill()


def yrs(*arguments: object) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*YRS, *map(str, arguments)], cwd=folder, capture_output=True, check=True)


def dump(pid: int) -> None:
    yrs("dump", pid)


def attach(pid: int) -> None:
    yrs("attach", pid, "--duration", 1, "-o", "a.prof")


@contextlib.contextmanager
def attached(pid: int) -> Iterator[None]:
    command = [*YRS, "attach", str(pid)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as client:
        assert client.stderr.readline().startswith(b"yrs: recording")
        yield
        client.terminate()
        client.communicate()
    assert client.returncode == 0


def reaching(show) -> None:
    """Milliseconds for a command, and for which a thread is held up: the median of nine."""

    def once(start: list[str], command) -> tuple[float, float]:
        with running(start) as target:
            target.ask("crowd"), time.sleep(0.2), target.ask("longest_hold")
            began = time.perf_counter()
            command(target.pid)
            return (time.perf_counter() - began) * 1e3, target.ask("longest_hold") * 1e3

    show("", "command", "held up")
    for label, start, command in (
        ("nothing, for a second", PLAIN, lambda _: time.sleep(1)),
        ("dump, under yrs run", [*YRS, "run"], dump),
        ("dump, plain", PLAIN, dump),
        ("attach for 1 s, paused", PAUSED, attach),
        ("attach for 1 s, plain", PLAIN, attach),
    ):
        turns = [once(start, command) for _ in range(TURNS)]
        show(label, *map(statistics.median, zip(*turns, strict=True)))


def paused(show) -> None:
    """A paused process beside a plain one, best of nine, and a service's megabytes."""
    with running(PLAIN) as plain, running(PAUSED) as fresh, running(PAUSED) as visited:
        visited.ask("work")
        with attached(visited.pid):
            visited.ask("work")

        def best(question: str) -> list[float]:
            turns = [[it.ask(question) for it in (plain, fresh, visited)] for _ in range(TURNS)]
            return [min(it) for it in zip(*turns, strict=True)]

        show("", "plain", "paused", "afterwards")
        works = best("work")
        show("slowdown", *(it / works[0] for it in works))
        show("a fork, ms", *(it * 1e3 for it in best("fork")))
    show("after attaches", "10", "100", "200")
    with serving("plain") as server:

        def megabytes_after(attaches: int) -> float:
            for _ in range(attaches):
                with attached(server.process.pid):
                    server.rate(80)
            return server.megabytes()

        server.rate(1000)
        show("the service, MB", *map(megabytes_after, [10, 90, 100]))
