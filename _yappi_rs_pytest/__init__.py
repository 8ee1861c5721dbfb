"""The option `--yrs`. pytest imports this in every run, so it is kept apart from yappi_rs."""

from __future__ import annotations  # pytest 6 lacks the names of the types.

from itertools import pairwise

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("yappi_rs").addoption(
        "--yrs",
        nargs="?",
        const="",
        metavar="FILE",
        help="profile each test, and name the slowest ones' causes; --yrs=FILE also saves that",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """In `pytest --yrs tests`, the last word is what to run, and must not be written to."""
    for at, (word, following) in enumerate(pairwise(args)):
        if word == "--yrs" and not following.startswith("-") and not following.endswith(".prof"):
            args[at] = "--yrs="
            early_config.known_args_namespace.file_or_dir.append(following)


def pytest_configure(config: pytest.Config) -> None:
    if (output := config.getoption("yrs")) is not None:
        from .recorder import Recorder

        config.pluginmanager.register(Recorder(config, output), "yappi_rs_recorder")
