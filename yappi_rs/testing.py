"""Assertions about calls and queries, for pytest or any other test runner."""

import sys
from collections.abc import Callable

from . import _core, _recording, _targets
from ._operations import Operation
from ._profile import Profile
from ._yappi import matching as _matching
from ._yappi.rows import YFuncStat

__all__ = ["call_budget", "operation_budget"]


def _finish(subscription: _core.Subscription) -> Profile:
    try:
        subscription.stop()
        return Profile(subscription.read(False))
    finally:
        subscription.close()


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

    def __enter__(self) -> "call_budget":
        code = sys._getframe(1).f_code
        self._holder = f"{code.co_filename}:{code.co_firstlineno} {code.co_qualname}"
        self._subscription = _core.Subscription(_recording.request(self._is_builtin))
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        stats = _finish(self._subscription).func_stats()
        self.calls = sum(row.ncall for row in stats if self._is_target(row))
        if failure is None and self.calls > self._at_most:
            edges = ((row, it) for row in stats for it in row.children if self._is_target(it))
            counts = [(child.ncall, caller.full_name) for caller, child in edges]
            # A function that was running before the block began has no row.
            rest = self.calls - sum(n for n, _ in counts)
            counts = sorted([*counts, (rest, f"{self._holder}, or another call that was open")])
            lines = "".join(f"\n  {n} from {caller}" for n, caller in reversed(counts) if n)
            raise AssertionError(
                f"{self._name} was called {self.calls} times; the budget is {self._at_most}{lines}"
            )


class operation_budget:
    """Fail if a `with` block makes more than `at_most` operations of a kind, on any thread.

    with operation_budget("sql", at_most=3):
        client.get("/books")
    """

    def __init__(self, kind: str, *, at_most: int) -> None:
        if not isinstance(kind, str) or not kind:
            raise _core.YappiError(f"the kind must be a str such as 'sql', not {kind!r}")
        if kind != kind.lower() and kind.lower() in ("sql", "http", "redis", "process", "dns"):
            raise _core.YappiError(f"write the kind {kind!r} as {kind.lower()!r}")
        self._kind, self._at_most = kind, _recording.count("at_most", at_most)
        #: The number of operations, once the block has ended.
        self.calls = 0

    def __enter__(self) -> "operation_budget":
        self._subscription = _core.Subscription(_recording.request())
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        rows = _finish(self._subscription).operations(self._kind)
        self.calls = sum(row.ncall for row in rows)
        if failure is None and self.calls > self._at_most:
            lines = "".join(map(_describe, sorted(rows, key=lambda row: -row.ncall)))
            made = f"{self.calls} {self._kind} operations were made"
            raise AssertionError(f"{made}; the budget is {self._at_most}{lines}")


def _describe(row: Operation) -> str:
    caller = f", from {row.function} ({row.module}:{row.lineno})" if row.function else ""
    template = f", in the template {row.template}" if row.template else ""
    return f"\n  {row.ncall} of {row.text}{caller}{template}"
