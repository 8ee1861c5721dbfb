"""Builds yappi_rs in a virtual environment of its own, and runs the tests.

python tools/test.py [--with GROUP] [--skip-rust] [--jobs N] [PYTEST ARGUMENTS]
"""

import argparse
import sys

from environment import ROOT, environment, run, run_in_shards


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
        sys.exit(not run_in_shards(pytest, options.jobs, ROOT))
    else:
        run(*pytest)


if __name__ == "__main__":
    main()
