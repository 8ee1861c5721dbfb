"""Lets `yrs dump`, `yrs top` and `yrs attach` reach this process."""

import atexit
import os
from typing import Literal

from . import _core

OFF_VARIABLE = "YAPPI_RS_NO_LISTEN"

# Of several threads, only the first to pop this registers the hooks.
_set_up_token = [True]


def listen(on: bool = True) -> bool:
    """Let `yrs dump`, `yrs top` and `yrs attach` reach this process and its forks.

    Nothing is recorded until a client asks. `listen(False)` turns them away. Returns whether the
    process can now be reached. See docs/live.md.
    """
    return switch("with forks" if on else "never")


def switch(mode: Literal["with forks", "without forks", "for a while", "never"]) -> bool:
    if not _core.CAN_LISTEN:
        return False
    if os.environ.get(OFF_VARIABLE, "0") not in ("", "0"):
        mode = "never"
    if mode != "never" and _is_first():
        atexit.register(_core.ListenerExit())
        os.register_at_fork(after_in_child=_core.after_fork_in_child)
    return _core.listen(mode)


def _is_first() -> bool:
    try:
        return _set_up_token.pop()
    except IndexError:
        return False
