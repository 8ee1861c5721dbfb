"""What the tests of light mode share. Importing it skips them where there is no light mode."""

import sys

import pytest
from helpers import (
    EMULATOR,
    profile_of,
    repeat,
)

import yappi_rs as yrs

MANY = 5000

if sys.version_info < (3, 12):
    pytest.skip("needs sys.monitoring", allow_module_level=True)
if EMULATOR:
    reason = "the emulator's own pauses pass for computing, and one of them keeps a function on"
    pytest.skip(reason, allow_module_level=True)


def tiny():
    pass


def numbers(times):
    yield from range(times)


def partial(profile=None):
    return {it.name for it in (profile or yrs.snapshot()).func_stats() if it.is_partial}


def light(function, *args, **options):
    return profile_of(function, *args, light=True, **options)


def work():
    repeat(MANY, tiny)
    repeat(900)
