"""Reading from the current session. All of it works while recording goes on."""

import os
from collections.abc import Callable
from typing import Self

from . import _core
from ._profile import Profile
from ._yappi.rows import YFuncStat
from ._yappi.stats import Filter, YFuncStats, YGreenletStats, YThreadStats, merge_filters

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_core.tidy_forked_child)


def snapshot(reset: bool = False) -> Profile:
    """Everything so far. With `reset`, what is read is removed, so that snapshots add up."""
    return Profile(_core.read(bool(reset)))


def pop_tag(tag: int | str) -> Profile:
    """Remove one tag's work from the session, and give it."""
    if tag is None:
        raise _core.YappiError("a tag must be a str or a 64-bit int, not None")
    return Profile(_core.read(True, tag).select(tags=[tag]))


def get_func_stats(
    tag: int | str | None = None,
    ctx_id: int | None = None,
    filter: Filter | None = None,
    filter_callback: Callable[[YFuncStat], object] | None = None,
) -> YFuncStats:
    return YFuncStats().get(merge_filters(filter, tag=tag, ctx_id=ctx_id), filter_callback)


def get_thread_stats() -> YThreadStats:
    if _core.uses_greenlets():
        raise _core.YappiError("the context backend is 'greenlet'; use get_greenlet_stats()")
    return YThreadStats().get()


def get_greenlet_stats() -> YGreenletStats:
    if not _core.uses_greenlets():
        raise _core.YappiError("the context backend is 'native_thread'; use get_thread_stats()")
    return YGreenletStats().get()


class capture:
    """Profile the work of one `with` block, and of the tasks that it starts.

    Starts recording if need be. Any number may be open at once, nested or side by side.
    """

    def __init__(self) -> None:
        self._open: _core.Capture | None = None
        self._profile: Profile | None = None

    def __enter__(self) -> Self:
        if self._open:
            raise _core.YappiError("this capture is already open; make a new one for each block")
        opened = _core.Capture()
        opened.enter()
        self._open = opened
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open:
            opened, self._open = self._open, None
            try:
                opened.leave()
            finally:
                work = opened.close()
            self._profile = Profile(work)

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            raise _core.YappiError("a capture has its profile only after its block has ended")
        return self._profile
