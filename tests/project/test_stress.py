"""A short run of the stress test, and a subset of it under Valgrind."""

import os
import sys

import pytest
from helpers import DATA, ROOT, execute, posix_only, tool

STRESS = ROOT / "tests" / "stress.py"


def test_a_short_stress():
    done = execute(sys.executable, STRESS, "--seconds", "6")
    assert "rounds" in done.stdout and done.stderr == ""


@posix_only
def test_a_short_stress_of_the_launcher():
    done = execute(sys.executable, ROOT / "tests" / "stress_launcher.py", "--seconds", "10")
    assert done.stdout.endswith(" programs, of which 0 went differently\n")


@pytest.mark.slow
def test_under_valgrind():
    # Valgrind cannot follow greenlet's copying of C stacks, and is too slow for a guest.
    arguments = "--seconds", "20", "--no-fork", "--no-greenlets", "--no-guests"
    valgrind = (
        tool("valgrind"),
        "-q",
        "--error-exitcode=9",
        "--undef-value-errors=no",
        "--fair-sched=yes",
        f"--suppressions={DATA / 'valgrind.supp'}",
    )
    environment = os.environ | {"PYTHONMALLOC": "malloc"}
    assert (
        "rounds"
        in execute(
            *valgrind, sys.executable, STRESS, *arguments, env=environment, timeout=170
        ).stdout
    )
