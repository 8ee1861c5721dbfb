"""Counts instructions and cache misses under callgrind. Needs valgrind, cc and a core to itself.

python benches/instructions.py [FOLDER] keeps callgrind's files in FOLDER, for callgrind_annotate.
"""

import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import workloads

import yappi_rs as yrs
from yappi_rs import asgi, wsgi

CALLS, STEPS, REQUESTS = 50_000, 4_500, 100
WAYS = ["plain", "yappi_rs"]
#: Bytes, ways and line size, as in the first two levels of an AMD Zen 3.
SIMULATED_CACHES = ["--cache-sim=yes", "--I1=32768,8,64", "--D1=32768,8,64", "--LL=524288,8,64"]


def count_workloads() -> None:
    """Runs under callgrind, and leaves a file for each workload and way."""
    import sites  # Importing it sets Django up.

    counter = ctypes.PyDLL(None)
    fastapi_site, django_site = sites.fastapi_site(), sites.django_site()

    def count(way: str, name: str, units: int, work: Callable[[], object]) -> None:
        work()  # The interpreter specializes the code, and the profiler meets its functions.
        gc.collect()
        counter.begin_counting()
        work()
        counter.end_counting(f"{name}|{way}|{units}".encode())

    gc.freeze()
    counter.instrument()
    for way in WAYS:
        if way == "yappi_rs":
            yrs.start()
            assert counter.is_slowed(), "counting.c no longer names the extension's clock"
            fastapi_site = asgi.ProfileMiddleware(fastapi_site)
            django_site = wsgi.ProfileMiddleware(django_site)
        count(way, "A plain call", CALLS, lambda: workloads.tiny_calls(CALLS))
        count(way, "A task's step", STEPS, workloads.async_pipeline)
        count(
            way, "A FastAPI request", REQUESTS, lambda s=fastapi_site: sites.call_asgi(s, REQUESTS)
        )
        count(way, "A Django request", REQUESTS, lambda s=django_site: sites.call_wsgi(s, REQUESTS))


def measure(folder: Path, events: list[str], *options: str) -> dict[str, dict[str, float]]:
    """The sum of callgrind's `events` for each unit of work, by workload and way."""
    folder.mkdir(exist_ok=True)
    here, library = Path(__file__).parent, folder / "counting.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-o", library, here / "counting.c"], check=True
    )
    callgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={folder}/count"]
    callgrind += ["--instr-atstart=no", "--collect-atstart=no", *options]
    subprocess.run(
        [*callgrind, sys.executable, "-c", "import instructions; instructions.count_workloads()"],
        cwd=here,
        env=os.environ | {"LD_PRELOAD": str(library), "PYTHONHASHSEED": "0"},
        check=True,
    )
    counts: dict[str, dict[str, float]] = {}
    for file in sorted(folder.glob("count.*")):
        text = file.read_text()
        name, way, units = re.findall(r"Client Request: (.*)", text)[0].split("|")
        names, totals = (re.findall(rf"{it}: (.*)", text)[0].split() for it in ("events", "totals"))
        total = sum(
            int(count) for event, count in zip(names, totals, strict=False) if event in events
        )
        counts.setdefault(name, {})[way] = total / int(units)
    return counts


def print_counts(title: str, counts: dict[str, dict[str, float]]) -> None:
    print(f"{title:20}", *(f"{it:>12}" for it in [*WAYS, "added"]))
    for name, count in counts.items():
        plain, profiled = (count[way] for way in WAYS)
        print(f"{name:20}", *(f"{it:z12,.0f}" for it in (plain, profiled, profiled - plain)))


def instructions(kept: Path | None = None) -> None:
    """Instructions for each unit of work, plain and profiled."""
    with tempfile.TemporaryDirectory() as temporary:
        print_counts("Instructions", measure(kept or Path(temporary), ["Ir"]))


def cache_misses() -> None:
    """Misses of a simulated 512 KB cache for each unit of work, plain and profiled."""
    with tempfile.TemporaryDirectory() as temporary:
        counts = measure(Path(temporary), ["ILmr", "DLmr", "DLmw"], *SIMULATED_CACHES)
    print_counts("Cache misses", counts)


if __name__ == "__main__":
    instructions(*(Path(it).resolve() for it in sys.argv[1:]))
