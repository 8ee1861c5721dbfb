"""Builds yappi_rs in a virtual environment of its own, and runs the tests.

python tools/test.py [--with GROUP] [--skip-rust] [PYTEST ARGUMENTS]
"""

import argparse

from environment import environment, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--with", dest="groups", action="append", default=["test"])
    parser.add_argument("--skip-rust", action="store_true")
    options, for_pytest = parser.parse_known_args()
    if not options.skip_rust:
        run("cargo", "test", "--locked", "--quiet", "--workspace", "--exclude", "yappi_rs")
    run(environment(options.groups), "-m", "pytest", "-q", *for_pytest)


if __name__ == "__main__":
    main()
