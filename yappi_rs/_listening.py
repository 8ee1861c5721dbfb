"""Lets `yrs dump`, `yrs top` and `yrs attach` reach this process."""

import os
from typing import Literal

from . import _background, _core

OFF_VARIABLE = "YAPPI_RS_NO_LISTEN"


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
    if mode != "never":
        _background.prepare()
    return _core.listen(mode)
