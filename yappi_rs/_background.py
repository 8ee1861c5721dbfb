"""Has Python tell the core's background thread of each fork, and of its exit."""

import atexit
import os

from . import _core

# Of several threads, only the first to pop this registers the hooks.
_token = [True]


def prepare() -> None:
    try:
        _token.pop()
    except IndexError:
        return
    atexit.register(_core.BackgroundExit())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_core.after_fork_in_child)
