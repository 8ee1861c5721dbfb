"""yappi's `@profile`. The hook hides this file's frames, but not what they call."""

import _thread
import contextvars
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .. import _core, _recording
from .._profile import Profile
from .._reading import get_func_stats
from .control import clear_stats, set_clock_type, start, stop
from .stats import YFuncStats

P = ParamSpec("P")
R = TypeVar("R")
Report = Callable[[Callable[..., object], YFuncStats], object]

_COROUTINE = 0x80

_lock = _thread.RLock()
# The outermost decorated calls that are open, with their threads. The first starts recording and
# the last ends it.
_open_calls: dict["_Call", int] = {}
_outermost: contextvars.ContextVar["_Call | None"] = contextvars.ContextVar("call", default=None)


def _print_stats(function: object, stats: YFuncStats) -> None:
    seconds = sum(row.tsub for row in stats)
    print(f"\nExecuted in {seconds:.6f} {stats._clock_type.upper()} clock seconds")
    stats.print_all()


class _Call:
    """One call of a decorated function. It does nothing inside another on its thread or task."""

    def __init__(self, clock: str, builtins: bool, report: Callable[[YFuncStats], object]) -> None:
        self._clock, self._builtins, self._report = clock, builtins, report
        self._subscription: _core.Subscription | None = None

    def __enter__(self) -> None:
        with _lock:
            if (outer := _outermost.get()) and _open_calls.get(outer) == _thread.get_ident():
                return
            if _open_calls:
                self._subscription = _own_subscription(self._builtins)
            else:
                stop()
                clear_stats()
                set_clock_type(self._clock)
                start(self._builtins)
            _open_calls[self] = _thread.get_ident()
            _outermost.set(self)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            if _open_calls.pop(self, None) is None:
                return
            _outermost.set(None)
            own = self._own_stats(self._subscription) if self._subscription else None
            if not _open_calls:
                stop()
            stats = get_func_stats() if own is None else own
            try:
                _recording.unrecorded(self._report, stats)
            finally:
                if not _open_calls:
                    clear_stats()

    def _own_stats(self, subscription: _core.Subscription) -> YFuncStats:
        try:
            return Profile(subscription.read(False).with_clock(self._clock)).func_stats()
        finally:
            subscription.close()


def _own_subscription(builtins: bool) -> _core.Subscription | None:
    """For a call that overlaps an earlier one, and must not report what came before it."""
    try:
        return _core.Subscription(_recording.request(builtins))
    except _core.YappiError:  # Too many overlap, so it shares the first one's stats.
        return None


def profile(
    clock_type: str = "cpu", profile_builtins: bool = False, return_callback: Report | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Profile each call of a function, then print the stats or pass them to `return_callback`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        report = functools.partial(return_callback or _print_stats, function)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with _Call(clock_type, profile_builtins, report):
                return function(*args, **kwargs)

        async def awaiting_wrapper(*args: Any, **kwargs: Any) -> Any:
            with _Call(clock_type, profile_builtins, report):
                return await function(*args, **kwargs)

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        return functools.wraps(function)(awaiting_wrapper if flags & _COROUTINE else wrapper)

    return decorate
