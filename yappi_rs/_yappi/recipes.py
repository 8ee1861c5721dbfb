"""Names that are private in yappi, but that its guides and widely copied recipes use."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from .stats import YFuncStats, YThreadStats

IN_THE_C_MODULE = (
    "_pause",
    "_resume",
    "enum_func_stats",
    "enum_context_stats",
    "enum_thread_stats",
    "error",
)

error = _core.YappiError


def _ctx_name_callback() -> str | None:
    """The default name of a context: its thread's class, once `threading` knows the thread."""
    if threading := sys.modules.get("threading"):
        thread = threading._active.get(threading.get_ident())
        return thread and type(thread).__name__
    return "_MainThread"


def _profile_thread_callback(*_: object) -> None:
    """For `sys.setprofile`, to have a thread profiled. Every thread is already, so it bows out."""
    sys.setprofile(None)


def _pause() -> None:
    """Reading needs no pause."""


_resume = _pause


def enum_func_stats(
    callback: Callable[[tuple[Any, ...]], object], filter: Mapping[str, Any]
) -> None:
    """A tuple for each function, context and tag. Its last item, yappi's code, is None."""
    whole = YFuncStats().get({key: filter[key] for key in ("tag", "ctx_id") if key in filter})
    profile, indices = whole._sheet.profile, {row.full_name: row.index for row in whole}
    fields = {key: value for key, value in filter.items() if key not in ("tag", "ctx_id")}
    for part in profile.partitions():
        for row in YFuncStats()._fill(part, fields):
            children = [
                (indices[it.full_name], it.ncall, it.nactualcall, it.ttot, it.tsub)
                for it in row.children
            ]
            figures = *row.values()[:8], indices[row.full_name], children
            callback((*figures, row.ctx_id, row.ctx_name, row.tag or 0, None))


def enum_context_stats(callback: Callable[[tuple[Any, ...]], object]) -> None:
    for row in YThreadStats._of(_core.Sheet(_core.read(False), "thread")):
        callback(tuple(row.values()))


enum_thread_stats = enum_context_stats
