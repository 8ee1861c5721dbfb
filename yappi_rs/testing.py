"""Assertions about calls, for pytest or any other test runner."""

from collections.abc import Callable

from . import _control, _core, _matching, _reading, _targets
from ._rows import YFuncStat

__all__ = ["call_budget"]


class call_budget:
    """Fail if a function is called more than `at_most` times in a `with` block, on any thread.

    with call_budget(db.query, at_most=10):
        render_page()
    """

    def __init__(self, function: Callable[..., object], *, at_most: int) -> None:
        self._is_builtin = _core.builtin_full_name(function) is not None
        # A decorator's wrapper is shared by all that it decorates, so count what it wraps.
        self._targets = [function] if self._is_builtin else _targets.functions_of(function)
        if not self._targets:
            raise _core.YappiError(f"cannot count calls of {function!r}: it is not a function")
        self._name = getattr(function, "__qualname__", repr(function))
        self._at_most = at_most
        #: The number of calls, once the block has ended.
        self.calls = 0

    def _is_target(self, row: YFuncStat) -> bool:
        return _matching.func_matches(row, self._targets)

    def _count(self) -> tuple[int, dict[str, int]]:
        """The calls so far: in all, and by caller."""
        stats = _reading.get_func_stats()
        edges = ((row, child) for row in stats for child in row.children if self._is_target(child))
        total = sum(row.ncall for row in stats if self._is_target(row))
        return total, {caller.full_name: child.ncall for caller, child in edges}

    def __enter__(self) -> "call_budget":
        self._was_running, self._had_session = _core.is_running(), bool(_core.session_id())
        if self._was_running and not _core.sees_every_call(self._is_builtin):
            raise _core.YappiError("cannot count calls: the running profiler does not see them all")
        self._before = self._count()
        _control.start(self._is_builtin)
        self._session = _core.session_id(), _core.removals()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        is_whole = _core.is_running() and (_core.session_id(), _core.removals()) == self._session
        if not self._was_running:
            _core.stop()
        (before, earlier), (after, callers) = self._before, self._count()
        if not self._had_session:
            _core.clear()
        self.calls = after - before
        if failure is None and not is_whole:
            raise _core.YappiError("cannot count calls: the profiler was stopped, cleared or reset")
        if failure is None and self.calls > self._at_most:
            counts = sorted((n - earlier.get(caller, 0), caller) for caller, n in callers.items())
            lines = "".join(f"\n  {n} from {caller}" for n, caller in reversed(counts) if n)
            raise AssertionError(
                f"{self._name} was called {self.calls} times; the budget is {self._at_most}{lines}"
            )
