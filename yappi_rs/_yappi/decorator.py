"""yappi's `@profile`. The hook hides this file's frames, but not what they call."""

import _thread
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .._reading import get_func_stats
from .control import clear_stats, get_clock_type, set_clock_type, start, stop
from .stats import YFuncStats

P = ParamSpec("P")
R = TypeVar("R")

_lock = _thread.RLock()
# Decorated calls that are open, in any thread. The first starts recording and the last ends it.
_open_calls = 0


def _print_stats(function: object, stats: YFuncStats) -> None:
    seconds = sum(row.tsub for row in stats)
    print(f"\nExecuted in {seconds:.6f} {get_clock_type().upper()} clock seconds")
    stats.print_all()


def profile(
    clock_type: str = "cpu",
    profile_builtins: bool = False,
    return_callback: Callable[[Callable[..., object], YFuncStats], object] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Profile each call of a function, then print the stats or pass them to `return_callback`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            global _open_calls
            with _lock:
                if not _open_calls:
                    set_clock_type(clock_type)
                    start(profile_builtins)
                _open_calls += 1
            try:
                return function(*args, **kwargs)
            finally:
                with _lock:
                    _open_calls -= 1
                    if not _open_calls:
                        stop()
                        try:
                            (return_callback or _print_stats)(function, get_func_stats())
                        finally:
                            clear_stats()

        return wrapper

    return decorate
