"""Runs parts of CPython's test suite with and without the profiler, and compares the outcomes.

python tools/cpython_suite.py [TEST ...]      (needs a Python that has its `test` package)
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

TESTS = """
test_threading test_thread test_threading_local test_generators test_yield_from test_coroutines
test_asyncgen test_contextlib test_contextlib_async test_context test_asyncio
test_concurrent_futures test_multiprocessing_fork
"""

RUNNER = """
import runpy, sys
if sys.argv.pop(1) == "profiled":
    import yappi_rs
    yappi_rs.start()
runpy.run_module("test", run_name="__main__", alter_sys=True)
"""


def outcomes(test: str, mode: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        report = os.path.join(folder, "report.xml")
        command = [sys.executable, "-c", RUNNER, mode, "--timeout=900", "--junit-xml", report, test]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if not os.path.exists(report):
            sys.exit(f"{test}, {mode}, ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        cases = ElementTree.parse(report).iter("testcase")
        verdicts = {"failure", "error", "skipped"}
        return {
            case.attrib["name"]: next((it.tag for it in case if it.tag in verdicts), "passed")
            for case in cases
            if "name" in case.attrib
        }


def compare(test: str) -> int:
    with ThreadPoolExecutor() as pool:
        plain, profiled = pool.map(outcomes, [test, test], ["plain", "profiled"])
    different = sorted(name for name in plain | profiled if plain.get(name) != profiled.get(name))
    print(f"{test}: {len(plain)} tests, {len(different)} differ", flush=True)
    for name in different:
        print(f"  {name}: {plain.get(name)} plain, {profiled.get(name)} profiled", flush=True)
    return len(different) if plain else 1


if __name__ == "__main__":
    sys.exit(bool(sum(map(compare, sys.argv[1:] or TESTS.split()))))
