"""Counts instructions under callgrind. Needs valgrind, cc and a core to itself.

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


def measure(folder: Path) -> dict[str, dict[str, float]]:
    """Instructions for each unit of work, by workload and way."""
    folder.mkdir(exist_ok=True)
    here, library = Path(__file__).parent, folder / "counting.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-o", library, here / "counting.c"], check=True
    )
    callgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={folder}/count"]
    callgrind += ["--instr-atstart=no", "--collect-atstart=no"]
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
        counts.setdefault(name, {})[way] = int(re.findall(r"totals: (\d+)", text)[0]) / int(units)
    return counts


def instructions(kept: Path | None = None) -> None:
    """Instructions for each unit of work, plain and profiled."""
    with tempfile.TemporaryDirectory() as temporary:
        counts = measure(kept or Path(temporary))
    print(f"{'Instructions':20}", *(f"{it:>12}" for it in [*WAYS, "added", "ratio"]))
    for name, count in counts.items():
        plain, profiled = (count[way] for way in WAYS)
        cells = (f"{it:12,.0f}" for it in (plain, profiled, profiled - plain))
        print(f"{name:20}", *cells, f"{profiled / plain:12.3f}")


if __name__ == "__main__":
    instructions(*(Path(it).resolve() for it in sys.argv[1:]))
