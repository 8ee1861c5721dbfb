"""Profiles: immutable results that can be saved, merged and looked into."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from . import _breakdown, _contention, _core
from ._findings import Finding, Findings
from ._operations import Operation
from ._output import StrPath, Writable, emit
from ._tags import TagStats
from ._yappi.rows import YFuncStat
from ._yappi.stats import (
    Filter,
    InstanceStats,
    LineStats,
    YFuncStats,
    YStats,
    YThreadStats,
    merge_filters,
    select,
)

Stats = TypeVar("Stats", bound=YStats[Any])


class Session(NamedTuple):
    """One run of recording in one process. Other profilers' files have only `id` and `source`."""

    id: str
    source: str
    host: str
    pid: int
    argv: tuple[str, ...]
    python_version: str
    start_time: float


class SlowBlock(NamedTuple):
    """One of a tag's slowest blocks or requests. `start_time` is as `time.time()` would give it."""

    tag: int | str
    elapsed: float
    start_time: float
    profile: Profile


def question(view: str, **details: object) -> dict[str, object]:
    switches = dict.fromkeys(["mine", "logical", "raw", "folds"], False)
    switches |= dict.fromkeys(["omits_notes", "omits_commands"], False)
    unset = dict.fromkeys(["sort", "top", "inputs", "focus"])
    return {"view": view, "argument": "", "only": [], **switches, **unset, **details}


class CallTree:
    """The call paths that really happened. Made by `Profile.call_tree()`."""

    def __init__(self, _profile: _core.Profile, _logical: bool = False) -> None:
        self._profile, self._logical = _profile, _logical
        self._sheet = _core.Sheet(_profile, "logical" if _logical else "path")

    def print_all(
        self, out: Writable | None = None, limit: int | None = None, *, raw: bool = False
    ) -> None:
        """Print the tree, or its `limit` largest nodes. `raw` leaves the profiler's cost in."""
        asked = question("tree", top=limit or 0, logical=self._logical, raw=bool(raw))
        emit(out, lambda style: self._profile.answer(asked, style))

    def to_dict(self) -> dict[str, Any]:
        """Nested nodes with `name`, `ncall`, the times and `children`, under one root."""
        root, *nodes = self._sheet.nodes()
        made: list[dict[str, Any]] = [root[1] | {"children": []}]
        for parent, fields in nodes:
            made.append(fields | {"children": []})
            made[parent]["children"].append(made[-1])
        return made[0]

    def to_records(self) -> list[dict[str, Any]]:
        """A dict for each path, callers first. `parent` is a position in the list, or None."""
        _, *nodes = self._sheet.nodes()
        return [{"parent": parent - 1 if parent else None, **fields} for parent, fields in nodes]

    def _repr_html_(self) -> str:
        return self._profile.tree_as_html(question("tree", logical=self._logical, folds=True))


class Profile:
    """Made by `snapshot()`, `load()`, `merge()`, `pop_tag()` and `capture()`."""

    __slots__ = ("_source",)

    def __init__(self, _data: _core.Profile | _core.Captured | None = None) -> None:
        self._source = _data or _core.Profile.merge([])

    @property
    def _data(self) -> _core.Profile:
        """A capture's is assembled only if it is looked at."""
        if isinstance(source := self._source, _core.Captured):
            self._source = source = source.profile()
        return source

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Profile:
        return cls(_core.Profile.from_bytes(bytes(memoryview(data))))

    def to_bytes(self) -> bytes:
        return self._data.to_bytes()

    def save(self, path: StrPath) -> None:
        """Write the file atomically."""
        self._data.save(path)

    def export(
        self,
        path: StrPath,
        format: str | None = None,
        *,
        measure: str = "wall",
        raw: bool = False,
        keep_arguments: bool = False,
    ) -> None:
        """Write another format, by default the one that the file's name suggests.

        `measure` is what a flame's width stands for: "wall", "cpu", "wait", "latency", "gc", or a
        cause of waiting such as "gil". With `raw`, it has the profiler's own cost left in.
        `keep_arguments` keeps the command line that a file of the first release has.
        """
        data = self._data if keep_arguments else self._data.without_unasked_arguments()
        data.export(path, format, measure, bool(raw))

    @property
    def clock_type(self) -> str:
        """The clock that `ttot`, `tsub` and `tavg` report."""
        return self._data.clock

    @property
    def sessions(self) -> list[Session]:
        return [Session(*fields) for fields in self._data.sessions()]

    @property
    def gaps(self) -> list[str]:
        """A sentence for each thing that is known to be missing, such as a killed process."""
        return self._data.gaps()

    @property
    def tags(self) -> list[int | str]:
        """The tags in the profile, the one with the most time first."""
        sheet = _core.Sheet(self._data, "tag")
        tags = (sheet.field(row, "tag") for row in range(len(sheet)))
        return [tag for tag in tags if tag is not None]

    def _stats(
        self,
        stats: Stats,
        filter: Filter | None = None,
        keep: Callable[[Any], object] | None = None,
        **selectors: object,
    ) -> Stats:
        return stats._fill(self._data, merge_filters(filter, **selectors), keep)

    def func_stats(
        self,
        *,
        ctx_id: int | None = None,
        tag: int | str | None = None,
        session_id: str | None = None,
        filter: Filter | None = None,
        filter_callback: Callable[[YFuncStat], object] | None = None,
    ) -> YFuncStats:
        return self._stats(
            YFuncStats(), filter, filter_callback, ctx_id=ctx_id, tag=tag, session_id=session_id
        )

    def instance_stats(
        self,
        *,
        ctx_id: int | None = None,
        tag: int | str | None = None,
        session_id: str | None = None,
        filter: Filter | None = None,
        filter_callback: Callable[[YFuncStat], object] | None = None,
    ) -> YFuncStats:
        """A row for each method and instance that `start(instances=...)` asked for."""
        return self._stats(
            InstanceStats(), filter, filter_callback, ctx_id=ctx_id, tag=tag, session_id=session_id
        )

    def thread_stats(
        self, *, tag: int | str | None = None, session_id: str | None = None
    ) -> YThreadStats:
        """A row for each thread, or each greenlet under that backend."""
        return self._stats(YThreadStats(), tag=tag, session_id=session_id)

    def tag_stats(self, *, ctx_id: int | None = None, session_id: str | None = None) -> TagStats:
        """A row for each tag, with the count and the percentiles of its blocks or requests."""
        return self._stats(TagStats(), ctx_id=ctx_id, session_id=session_id)

    def slowest(self, tag: int | str | None = None) -> list[SlowBlock]:
        """The blocks that `start(keep_slowest=N)` has kept, slowest first."""
        rows = select(self._data, merge_filters(None, tag=tag)).slowest()
        return [SlowBlock(tag, elapsed, began, Profile(data)) for tag, elapsed, began, data in rows]

    def line_stats(
        self,
        *,
        ctx_id: int | None = None,
        tag: int | str | None = None,
        session_id: str | None = None,
        filter: Filter | None = None,
    ) -> LineStats:
        """A row for each line that ran, of the code that `start(lines=...)` asked for."""
        return self._stats(LineStats(), filter, ctx_id=ctx_id, tag=tag, session_id=session_id)

    def call_tree(
        self,
        *,
        ctx_id: int | None = None,
        tag: int | str | None = None,
        session_id: str | None = None,
        logical: bool = False,
    ) -> CallTree:
        """With `logical`, a task, job, thread or greenlet is under the call that started it."""
        wanted = merge_filters(None, ctx_id=ctx_id, tag=tag, session_id=session_id)
        return CallTree(select(self._data, wanted), bool(logical))

    def findings(
        self,
        *,
        ctx_id: int | None = None,
        tag: int | str | None = None,
        session_id: str | None = None,
        only: str | Iterable[str] = (),
    ) -> Findings:
        """The few things most worth looking at, the one with most time to be gained first.

        `only` names the packages that are your own, for code that is installed like a library's.
        """
        wanted = merge_filters(None, ctx_id=ctx_id, tag=tag, session_id=session_id)
        packages = [only] if isinstance(only, str) else list(only)
        return Findings(Finding(*row) for row in select(self._data, wanted).findings(packages))

    def breakdown(
        self,
        tag: int | str | None = None,
        ctx_id: int | None = None,
        session_id: str | None = None,
    ) -> list[_breakdown.BreakdownRow]:
        """Where a tag's elapsed time went, or without a tag the main thread's, largest first."""
        wanted = merge_filters(None, ctx_id=ctx_id, tag=tag, session_id=session_id)
        return _breakdown.rows(select(self._data, wanted).breakdown())

    def operations(
        self,
        kind: str | None = None,
        tag: int | str | None = None,
        ctx_id: int | None = None,
        session_id: str | None = None,
    ) -> list[Operation]:
        """Queries and other outside calls, a row for each kind and text, most time first."""
        wanted = merge_filters(None, ctx_id=ctx_id, tag=tag, session_id=session_id)
        rows = map(Operation._make, select(self._data, wanted).operations())
        return [it for it in rows if kind in (None, it.kind)]

    def contention(
        self,
        cause: str | None = None,
        ctx_id: int | None = None,
        tag: int | str | None = None,
        session_id: str | None = None,
    ) -> list[_contention.Contention]:
        """Who waited for the "gil" or a "lock", and for whom, largest first.

        The other arguments choose among those who waited.
        """
        wanted = merge_filters(None, ctx_id=ctx_id, tag=tag, session_id=session_id)
        return _contention.rows(select(self._data, wanted).contention(cause))

    def __add__(self, other: Profile) -> Profile:
        return merge([self, other]) if isinstance(other, Profile) else NotImplemented

    def __radd__(self, other: int) -> Profile:
        return self if other == 0 else NotImplemented

    def __eq__(self, other: object) -> bool:
        return self.to_bytes() == other.to_bytes() if isinstance(other, Profile) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        functions, threads = (len(_core.Sheet(self._data, it)) for it in ("function", "thread"))
        return f"<Profile: functions={functions} threads={threads} sessions={len(self.sessions)}>"

    def _repr_html_(self) -> str:
        """The HTML report, for Jupyter."""
        import html

        data = self._data.without_unasked_arguments()
        page = html.escape(data.export_bytes("html", "wall").decode())
        style = "width: 100%; height: 760px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


Input = Profile | StrPath


def load(path: StrPath) -> Profile:
    """Read a yappi_rs, pstats or ystat file, or the sum of those in a directory."""
    return Profile(_core.Profile.load([path])[0])


def merge(profiles: Input | Iterable[Input]) -> Profile:
    """Add profiles, files and directories. Threads of different sessions stay separate."""
    inputs = [profiles] if isinstance(profiles, Profile | str | os.PathLike) else list(profiles)
    for item in inputs:
        if not isinstance(item, Profile | str | os.PathLike):
            raise _core.YappiError(f"expected a Profile or a path, not {item!r}")
    parts = [item._data for item in inputs if isinstance(item, Profile)]
    if paths := [item for item in inputs if not isinstance(item, Profile)]:
        parts.append(_core.Profile.load(paths)[0])
    return Profile(_core.Profile.merge(parts))


def export(
    profiles: Input | Iterable[Input],
    path: StrPath,
    format: str | None = None,
    *,
    measure: str = "wall",
    raw: bool = False,
    keep_arguments: bool = False,
) -> None:
    """Merge the inputs and export the result. See `Profile.export`."""
    merge(profiles).export(path, format, measure=measure, raw=raw, keep_arguments=keep_arguments)
