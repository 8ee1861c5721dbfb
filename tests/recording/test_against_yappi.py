"""The same programs under yappi and under yappi_rs give the same counts and edges.

The exceptions are those in docs/migration.md, and each is undone here in so many words.
"""

import json
import os
import sys

import pytest
from helpers import execute, write

PROGRAMS = {
    "threads": """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        class Shape:
            def area(self): return fib(6)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        def fails(): raise KeyError
        def numbers():
            yield 1
            yield 2
        def work(n):
            for _ in numbers():
                Shape().area()
            try: fails()
            except KeyError: fib(n)
        def main():
            threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
            with ThreadPoolExecutor(3) as pool: list(pool.map(work, range(9)))
    """,
    "asyncio": """
        import asyncio
        def parse(): pass
        async def fetch(n):
            for _ in range(n):
                await asyncio.sleep(0.001)
                parse()
        async def handle(n):
            await fetch(n)
            parse()
            await fetch(1)
        async def serve(): await asyncio.gather(*map(handle, range(6)))
        def main(): asyncio.run(serve())
    """,
    "gevent": """
        import gevent
        profiler.set_context_backend("greenlet")
        def parse(): pass
        def fetch(n):
            for _ in range(n):
                gevent.sleep(0.001)
                parse()
        def handle(n): fetch(n), fetch(1)
        def main(): gevent.joinall([gevent.spawn(handle, n) for n in range(6)])
    """,
}

DRIVER = """
import importlib, json, sys
profiler = importlib.import_module(sys.argv[1])
exec(compile(open("program.py").read(), "program.py", "exec"))
profiler.start()
main()
profiler.stop()
def calls(row):
    # yappi counts each resumption of a generator as a call, and on 3.15 of a coroutine too.
    counts_steps = row.name == "numbers" or sys.version_info >= (3, 15)
    return row.ncall + counts_steps * getattr(row, "nresume", 0)
rows = [row for row in profiler.get_func_stats() if row.module == "program.py"]
print(json.dumps({
    row.full_name: {
        "ncall": calls(row),
        "recursive": row.is_recursive(),
        "children": {it.full_name: calls(it) for it in row.children if it.module == "program.py"},
    }
    for row in rows
}))
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_counts_and_edges_agree(folder, name):
    write("program.py", PROGRAMS[name])
    write("driver.py", DRIVER)
    with_gil = os.environ | {"PYTHON_GIL": "1"}  # yappi's own counts are wrong without one.
    theirs = json.loads(execute(sys.executable, "driver.py", "yappi", env=with_gil).stdout)
    ours = json.loads(execute(sys.executable, "driver.py", "yappi_rs").stdout)
    assert ours == theirs
    assert len(ours) >= 4
