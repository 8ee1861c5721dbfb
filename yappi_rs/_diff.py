"""Comparing two profiles."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from . import _core
from ._output import PLAIN, StrPath, Writable, emit
from ._profile import Input, merge

DEFAULT_NOISE_FLOOR = "5ms"


class Change(NamedTuple):
    """One function, instance or line. `base`, `head` and `change` map measures to values."""

    name: str
    qualname: str
    module_name: str
    module: str
    lineno: int
    instance: str | None
    source: str | None
    status: str
    base: dict[str, Any]
    head: dict[str, Any]
    change: dict[str, Any]


class TagChange(NamedTuple):
    """One tag, in the same way."""

    tag: int | str
    status: str
    base: dict[str, Any]
    head: dict[str, Any]
    change: dict[str, Any]


class OperationChange(NamedTuple):
    """The operations of one kind and text, in the same way."""

    kind: str
    text: str
    status: str
    base: dict[str, Any]
    head: dict[str, Any]
    change: dict[str, Any]


class Diff:
    """Made by `diff()`. Iterates over `functions`."""

    def __init__(self, _data: _core.Diff) -> None:
        self._data = _data

    @functools.cached_property
    def _changes(self) -> dict[str, list[Any]]:
        import json

        document = json.loads(self.render("json"))
        kinds = {"functions": Change, "instances": Change, "lines": Change, "tags": TagChange}
        kinds["operations"] = OperationChange
        return {kind: [make(**row) for row in document[kind]] for kind, make in kinds.items()}

    @property
    def functions(self) -> list[Change]:
        """Largest change first."""
        return self._changes["functions"]

    @property
    def instances(self) -> list[Change]:
        return self._changes["instances"]

    @property
    def lines(self) -> list[Change]:
        return self._changes["lines"]

    @property
    def tags(self) -> list[TagChange]:
        return self._changes["tags"]

    @property
    def operations(self) -> list[OperationChange]:
        return self._changes["operations"]

    def __iter__(self) -> Iterator[Change]:
        return iter(self.functions)

    def render(self, format: str = "text", limit: int | None = None) -> str:
        """As "text", "markdown" or "json", with at most `limit` rows in each section."""
        return self._data.render(format, limit or 0, PLAIN)

    def print_all(self, out: Writable | None = None, limit: int | None = None) -> None:
        emit(out, lambda style: self._data.render("text", limit or 0, style))

    def failures(
        self,
        rule: str,
        noise_floor: str = DEFAULT_NOISE_FLOOR,
        *,
        ignore_new: bool = False,
        per_tag: bool = False,
    ) -> list[str]:
        """A line for each function, or tag, that breaks a rule such as `"ncall>+10% and +100"`.

        `per_tag` checks the functions under each tag that both sides have, such as each test.
        """
        return self._data.failures(rule, noise_floor, bool(ignore_new), bool(per_tag))

    def save_flamegraph(self, path: StrPath, *, measure: str = "wall") -> None:
        """Write a differential flame graph as SVG."""
        self._data.save_flamegraph(path, measure)


def diff(
    base: Input | Iterable[Input],
    head: Input | Iterable[Input],
    *,
    only: str | Iterable[str] = (),
    mine: bool = False,
    sort: str = "ncall",
    by: str = "function",
    raw: bool = False,
) -> Diff:
    """Compare profiles, files or directories, matching functions by module and qualified name.

    With `by="tag"` or `by="operation"`, the tables and `failures()` are about those. With `raw`,
    the tables and the flame graph have the profiler's own cost left in.
    """
    packages = [only] if isinstance(only, str) else list(only)
    before, after = merge(base)._data, merge(head)._data
    return Diff(_core.Diff(before, after, packages, mine, sort, by, bool(raw)))
