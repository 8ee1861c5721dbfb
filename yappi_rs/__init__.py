"""A deterministic, per-thread function profiler with yappi's API.

import yappi_rs as yrs

yrs.start()
...
yrs.stop()
yrs.get_thread_stats().print_all()
yrs.get_func_stats().print_all()
"""

# `yrs run` imports this before pytest can rewrite its assertions, which pytest would warn of.
__doc__ = f"{__doc__ or ''}\nPYTEST_DONT_REWRITE"

import sys as _sys

try:
    from ._core import VERSION as __version__
except ModuleNotFoundError as error:
    if error.name != f"{__name__}._core":
        raise
    raise ImportError(
        f"yappi_rs was imported from {__path__[0]}, which has no core built for this Python. "
        "If that is a checkout, run from another directory to use the installed copy, or build "
        "in place with `pip install -e .`"
    ) from None

from ._breakdown import BreakdownRow
from ._contention import Contention, Party
from ._core import CrossSessionError, FormatError, YappiError, operation, probe, tag
from ._diff import Change, Diff, OperationChange, TagChange, diff
from ._findings import Finding, Findings
from ._listening import listen
from ._operations import Operation
from ._probes import get_include
from ._profile import CallTree, Profile, Session, SlowBlock, export, load, merge
from ._reading import (
    capture,
    get_func_stats,
    get_greenlet_stats,
    get_thread_stats,
    pop_tag,
    snapshot,
)
from ._support import ProfilerWarning
from ._tags import TagStat, TagStats
from ._web import requests as _requests
from ._yappi import recipes as _recipes
from ._yappi import rows as _rows
from ._yappi import stats as _stats
from ._yappi.constants import (
    BACKEND_TYPES,
    CLOCK_TYPES,
    COLUMNS_FUNCSTATS,
    DEFAULT_SORT_ORDER,
    DEFAULT_SORT_TYPE,
    GREENLET,
    NATIVE_THREAD,
    SORT_ORDERS,
    SORT_TYPES_CHILDFUNCSTATS,
    SORT_TYPES_FUNCSTATS,
)
from ._yappi.control import (
    clear_stats,
    get_clock_info,
    get_clock_time,
    get_clock_type,
    get_mem_usage,
    get_session_id,
    is_running,
    run,
    set_clock_type,
    set_context_backend,
    set_context_id_callback,
    set_context_name_callback,
    set_tag_callback,
    start,
    stop,
)
from ._yappi.decorator import profile
from ._yappi.matching import func_matches, module_matches
from ._yappi.rows import LineStat, YChildFuncStat, YFuncStat, YGreenletStat, YStat, YThreadStat
from ._yappi.stats import (
    LineStats,
    YChildFuncStats,
    YFuncStats,
    YGreenletStats,
    YStats,
    YThreadStats,
    convert2pstats,
)

_requests.new_tagger().serve_hook()

# Pickles name these two modules by where they once were.
_sys.modules[f"{__name__}._rows"] = _rows
_sys.modules[f"{__name__}._stats"] = _stats

# Programs reach yappi's C module as `yappi._yappi`.
_ctx_name_callback = _recipes._ctx_name_callback
_profile_thread_callback = _recipes._profile_thread_callback
for _name in _recipes.IN_THE_C_MODULE:
    setattr(_sys.modules[f"{__name__}._yappi"], _name, getattr(_recipes, _name))


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext yappi_rs`."""
    from ._magics import register

    register(shell)


__all__ = [
    "BACKEND_TYPES",
    "CLOCK_TYPES",
    "COLUMNS_FUNCSTATS",
    "DEFAULT_SORT_ORDER",
    "DEFAULT_SORT_TYPE",
    "GREENLET",
    "NATIVE_THREAD",
    "SORT_ORDERS",
    "SORT_TYPES_CHILDFUNCSTATS",
    "SORT_TYPES_FUNCSTATS",
    "BreakdownRow",
    "CallTree",
    "Change",
    "Contention",
    "CrossSessionError",
    "Diff",
    "Finding",
    "Findings",
    "FormatError",
    "LineStat",
    "LineStats",
    "Operation",
    "OperationChange",
    "Party",
    "Profile",
    "ProfilerWarning",
    "Session",
    "SlowBlock",
    "TagChange",
    "TagStat",
    "TagStats",
    "YChildFuncStat",
    "YChildFuncStats",
    "YFuncStat",
    "YFuncStats",
    "YGreenletStat",
    "YGreenletStats",
    "YStat",
    "YStats",
    "YThreadStat",
    "YThreadStats",
    "YappiError",
    "__version__",
    "capture",
    "clear_stats",
    "convert2pstats",
    "diff",
    "export",
    "func_matches",
    "get_clock_info",
    "get_clock_time",
    "get_clock_type",
    "get_func_stats",
    "get_greenlet_stats",
    "get_include",
    "get_mem_usage",
    "get_session_id",
    "get_thread_stats",
    "is_running",
    "listen",
    "load",
    "load_ipython_extension",
    "merge",
    "module_matches",
    "operation",
    "pop_tag",
    "probe",
    "profile",
    "run",
    "set_clock_type",
    "set_context_backend",
    "set_context_id_callback",
    "set_context_name_callback",
    "set_tag_callback",
    "snapshot",
    "start",
    "stop",
    "tag",
]
