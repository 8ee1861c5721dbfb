"""Builds yappi_rs in a virtual environment of its own, and runs the tests.

python tools/test.py [--with GROUP] [--skip-rust] [--jobs N] [PYTEST ARGUMENTS]
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from environment import ROOT, environment, run


def run_in_shards(pytest: list[str], count: int) -> None:
    """Not by pytest-xdist, whose workers have a second thread that shows in the tests' profiles."""

    def passes(shard: int) -> bool:
        command = [*pytest, f"--shard={shard}/{count}"]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        sys.stdout.buffer.write(done.stdout)
        sys.stdout.flush()
        return done.returncode == 0

    with ThreadPoolExecutor(count) as pool:
        sys.exit(not all(pool.map(passes, range(count))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--with", dest="groups", action="append", default=["test"])
    parser.add_argument("--skip-rust", action="store_true")
    parser.add_argument("--jobs", type=int, default=1)
    options, for_pytest = parser.parse_known_args()
    if not options.skip_rust:
        run("cargo", "test", "--locked", "--quiet", "--workspace", "--exclude", "yappi_rs")
    pytest = [str(environment(options.groups)), "-m", "pytest", "-q", *for_pytest]
    if options.jobs > 1:
        run_in_shards(pytest, options.jobs)
    else:
        run(*pytest)


if __name__ == "__main__":
    main()
