"""Collections of rows, with yappi's interface."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

from .. import _core
from .._core import YappiError
from .._output import PLAIN, StrPath, Style, Writable, emit, one_line
from .constants import DEFAULT_SORT_ORDER, DEFAULT_SORT_TYPE, SORT_ALIASES, SORT_ORDERS
from .rows import Columns, LineStat, YChildFuncStat, YFuncStat, YGreenletStat, YStat, YThreadStat

if TYPE_CHECKING:
    import pstats

Row = TypeVar("Row", bound=YStat)
FunctionRow = TypeVar("FunctionRow", bound=YFuncStat)
Filter = Mapping[str, Any]

_NOTEBOOK_ROWS = 50
_SAVE_FORMATS = {"ystat": None, "pstat": "pstats", "callgrind": "callgrind"}
# These keys choose which work is summed. Any other key chooses among the resulting rows.
_SELECTORS = ("ctx_id", "ctx_name", "session_id", "tag")


def merge_filters(filter: Filter | None, **arguments: object) -> dict[str, Any]:
    if filter is not None and not isinstance(filter, Mapping):
        raise YappiError(f"filter must be a dict, not {filter!r}")
    pairs = [*(filter or {}).items(), *arguments.items()]
    merged = {key: value for key, value in pairs if value is not None or key not in _SELECTORS}
    if not isinstance(ctx_id := merged.get("ctx_id", 0), int) or abs(ctx_id) > 2**64:
        raise YappiError(f"ctx_id must be a 64-bit int, not {ctx_id!r}")
    return merged


def select(profile: _core.Profile, wanted: Filter) -> _core.Profile:
    return profile.select(
        session_id=wanted.get("session_id"),
        ctx_id=wanted.get("ctx_id"),
        ctx_name=wanted.get("ctx_name"),
        tags=[wanted["tag"]] if "tag" in wanted else [],
    )


class YStats(Generic[Row]):
    """A sortable list of rows."""

    _KIND: ClassVar[str]
    _row_type: type[Row]

    def __init__(self) -> None:
        self._order = (DEFAULT_SORT_TYPE, DEFAULT_SORT_ORDER)
        self.clear()

    @classmethod
    def _of(cls, sheet: _core.Sheet) -> Self:
        stats = cls.__new__(cls)
        stats._order = (DEFAULT_SORT_TYPE, DEFAULT_SORT_ORDER)
        stats._show(sheet)
        return stats

    def _show(self, sheet: _core.Sheet, rows: list[Row] | None = None) -> None:
        self._sheet = sheet
        # None until a row is asked for, which loading, adding and saving never do.
        self._made_rows = rows
        self._by_key: dict[object, Row] = {}

    @property
    def _rows(self) -> list[Row]:
        if self._made_rows is None:
            self._made_rows = [self._row_type(self._sheet, at) for at in range(len(self._sheet))]
        return self._made_rows

    def _fill(
        self, profile: _core.Profile, wanted: Filter, keep: Callable[[Row], object] | None = None
    ) -> Self:
        if keep is not None and not callable(keep):
            raise YappiError(f"filter_callback must be callable, not {keep!r}")
        sheet = _core.Sheet(select(profile, wanted), self._KIND)
        fields = {key: value for key, value in wanted.items() if key not in _SELECTORS}
        if fields or keep:
            rows = (self._row_type(sheet, at) for at in sheet.matching(fields))
            self._show(sheet, [row for row in rows if not keep or keep(row)])
        else:
            self._show(sheet)
        return self

    def _profile(self) -> _core.Profile:
        """The profile behind exactly these rows."""
        if self._made_rows is None and self._KIND == "function":
            return self._sheet.profile
        by_sheet: dict[_core.Sheet, list[int]] = {self._sheet: []}
        for row in self._rows:
            by_sheet.setdefault(row._sheet, []).append(row._row)
        return _core.Profile.merge([sheet.profile_of(rows) for sheet, rows in by_sheet.items()])

    def __len__(self) -> int:
        return len(self._sheet if self._made_rows is None else self._made_rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __contains__(self, item: object) -> bool:
        return item in self._rows

    @overload
    def __getitem__(self, key: slice) -> list[Row]: ...
    @overload
    def __getitem__(self, key: int | str | YStat) -> Row | None: ...
    def __getitem__(self, key: slice | int | str | YStat) -> list[Row] | Row | None:
        """A list for a slice; otherwise a row, or None if there is no such row."""
        return self._rows[key] if isinstance(key, slice) else self._find(key)

    def _find(self, key: int | str | YStat) -> Row | None:
        return self._rows[key] if isinstance(key, int) and -len(self) <= key < len(self) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._KIND, self._profile().to_bytes(), self._order)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} rows>"

    def get(self) -> Self:
        return self

    def empty(self) -> bool:
        return len(self) == 0

    def count(self, item: Row) -> int:
        return self._rows.count(item)

    def clear(self) -> None:
        self._show(_core.Sheet(_core.Profile.merge([]), self._KIND))

    def pop(self) -> Row:
        self._by_key.clear()
        return self._rows.pop()

    def append(self, item: Row) -> None:
        """Add a row. If there is an equal one, their figures add."""
        rows = self._rows
        if item in rows:
            rows[rows.index(item)] += item  # type: ignore[operator]
        else:
            rows.append(item)
        self._by_key.clear()

    def sort(self, sort_type: str, sort_order: str = "desc") -> Self:
        """Sort by any field, or by one of yappi's sort types. Rows that lack it go last."""
        sort_type, sort_order = str(sort_type).lower(), str(sort_order).lower()
        field, fields = SORT_ALIASES.get(sort_type, sort_type), self._sheet.field_names()
        if field not in fields or not hasattr(self._row_type, field):
            known = ", ".join(name for name in fields if hasattr(self._row_type, name))
            raise YappiError(f"unknown sort type {sort_type!r}; choose from {known}")
        if sort_order not in SORT_ORDERS:
            raise YappiError(f"the sort order must be 'asc' or 'desc', not {sort_order!r}")
        descending = bool(SORT_ORDERS[sort_order])

        def key(row: Row) -> tuple[bool, bool, Any]:
            value = getattr(row, field)
            text = isinstance(value, str)
            return (value is None) != descending, text, value.lower() if text else value or 0

        self._rows.sort(key=key, reverse=descending)
        self._order = (sort_type, sort_order)
        return self

    def strip_dirs(self) -> Self:
        """Show file names without their directories."""
        sheets = {self._sheet, *(row._sheet for row in self._rows)}
        stripped = {sheet: sheet.with_bare_file_names() for sheet in sheets}
        for row in self._rows:
            row._move_to(stripped[row._sheet])
        self._show(stripped[self._sheet], self._rows)
        return self

    def print_all(
        self, out: Writable | None = None, columns: Columns | None = None, limit: int | None = None
    ) -> None:
        """Print a table. `columns` is `{position: (name, least width)}`."""
        chosen = None if columns is None else [columns[at] for at in sorted(columns)]
        rows = [(row._sheet, row._row) for row in self._rows[:limit]]

        def render(style: Style) -> str:
            table = self._sheet.render(rows, chosen, style)
            return f"\n{self._heading()}{table}" if rows else ""

        emit(out, render)

    def _print_header(self, out: Writable, columns: Columns) -> None:
        """The heading for rows that print themselves."""
        emit(out, lambda _: self._sheet.render([], [columns[at] for at in sorted(columns)], PLAIN))

    def _heading(self) -> str:
        return ""

    def to_records(self) -> list[dict[str, Any]]:
        """A dict for each row, by the names of its fields, as `pandas.DataFrame` takes them."""
        names = [name for name in self._sheet.field_names() if hasattr(self._row_type, name)]
        return [{name: getattr(row, name) for name in names} for row in self]

    def _repr_html_(self) -> str:
        rows = [(row._sheet, row._row) for row in self._rows[:_NOTEBOOK_ROWS]]
        return self._sheet.html(rows, len(self) - len(rows))


def _restore(cls: type[YStats[Row]], kind: str, data: bytes, order: tuple[str, str]) -> Any:
    return cls._of(_core.Sheet(_core.Profile.from_bytes(data), kind)).sort(*order)


class _FunctionStats(YStats[FunctionRow]):
    """Subscripted by a row's `index`, by its `full_name` or by a row."""

    _KIND = "function"

    def _find(self, key: int | str | YStat) -> FunctionRow | None:
        if not self._by_key:
            self._by_key = {k: row for row in self for k in (row.index, row.full_name, row)}
        return self._by_key.get(key)


class YChildFuncStats(_FunctionStats[YChildFuncStat]):
    """A function's callees."""

    _row_type = YChildFuncStat


class _Additive(YStats[Row]):
    """Stats that add to each other and to files."""

    def _check_addable(self, ours: _core.Profile, theirs: _core.Profile) -> None:
        raise NotImplementedError

    def _add(self, others: Iterable[_core.Profile]) -> Self:
        parts = [] if self.empty() else [self._profile()]
        for other in others:
            for part in parts[:1]:
                self._check_addable(part, other)
            parts.append(other)
        self._show(_core.Sheet(_core.Profile.merge(parts), self._KIND))
        is_default = self._order == (DEFAULT_SORT_TYPE, DEFAULT_SORT_ORDER)
        return self if is_default else self.sort(*self._order)

    def add(self, files: StrPath | Iterable[StrPath], type: str = "ystat") -> Self:
        """Add saved profiles of any readable format. Nothing changes if one cannot be added."""
        _save_format(type)
        paths = [files] if isinstance(files, str | os.PathLike) else files
        return self._add(_core.Profile.load([path])[0] for path in paths)

    def __add__(self, other: Self) -> Self:
        if not isinstance(other, _Additive) or other._KIND != self._KIND:
            return NotImplemented
        # Even without rows, stats from light mode say which of the other's are partial.
        wanted = (it for it in (self, other) if not it.empty() or it._sheet.profile.is_partial())
        return type(self)()._add(stats._profile() for stats in wanted)

    def __radd__(self, other: int) -> Self:
        return self + type(self)() if other == 0 else NotImplemented

    def save(self, path: StrPath, type: str = "ystat") -> None:
        """Save these rows and their threads, as "ystat" (our format), "pstat" or "callgrind"."""
        if format := _save_format(type):
            self._profile().export(path, format, "wall", False)
        else:
            self._profile().save(path)


def _save_format(type: str) -> str | None:
    if str(type).lower() not in _SAVE_FORMATS:
        raise NotImplementedError(f"the type must be ystat, pstat or callgrind, not {type!r}")
    return _SAVE_FORMATS[type.lower()]


class YFuncStats(_Additive[YFuncStat], _FunctionStats[YFuncStat]):
    """Function rows, largest `ttot` first."""

    _row_type = YFuncStat

    def __init__(self, files: StrPath | Iterable[StrPath] = ()) -> None:
        super().__init__()
        self.add(files)

    def get(
        self,
        filter: Filter | None = None,
        filter_callback: Callable[[YFuncStat], object] | None = None,
    ) -> Self:
        """Replace the rows with those of the current session."""
        wanted = merge_filters(filter)
        profile = _core.read(False, wanted.get("tag"), wanted.get("ctx_id"))
        return self._fill(profile, wanted, filter_callback)

    def _check_addable(self, ours: _core.Profile, theirs: _core.Profile) -> None:
        if ours.clock != theirs.clock and not (ours.is_empty() or theirs.is_empty()):
            raise YappiError(
                f"cannot add stats of the {theirs.clock} clock type to stats of the {ours.clock} "
                "clock type; yappi_rs.merge() accepts both"
            )

    @property
    def _clock_type(self) -> str:
        return self._sheet.profile.clock

    def _heading(self) -> str:
        clock, (key, order) = self._clock_type, self._order
        return f"Clock type: {clock.upper()}\nOrdered by: {key}, {order}\n\n"

    def debug_print(self) -> None:
        def fields(row: YFuncStat, indent: str, label: str) -> str:
            values = {"index": row.index, label: row.full_name}
            values |= {"ncall": f"{row.ncall}/{row.nactualcall}" + " (partial)" * row.is_partial}
            values |= {name: f"{getattr(row, name):.6f}" for name in ("ttot", "tsub")}
            return "".join(f"{indent}{key}: {one_line(value)}\n" for key, value in values.items())

        for row in self:
            children = "".join(f"\n{fields(c, '     ', 'child_full_name')}" for c in row.children)
            print(f"{fields(row, '', 'full_name')}children:\n{children}")


class InstanceStats(YFuncStats):
    """One row for each method and instance."""

    _KIND = "instance"


class YThreadStats(_Additive[YThreadStat]):
    """Thread rows, largest `ttot` first. Only those of one session add."""

    _KIND = "thread"
    _row_type = YThreadStat

    def get(self) -> Self:
        """Replace the rows with those of the current session."""
        return self._fill(_core.read_totals(), {})

    def _check_addable(self, ours: _core.Profile, theirs: _core.Profile) -> None:
        ours.require_same_sessions(theirs)

    def append(self, item: YThreadStat) -> None:
        for row in self[:1]:
            self._check_addable(row._profile(), item._profile())
        super().append(item)


class YGreenletStats(YThreadStats):
    """Greenlet rows."""

    _row_type = YGreenletStat


class LineStats(YStats[LineStat]):
    """Line rows, in source order. `print_all()` shows them beside the source."""

    _KIND = "line"
    _row_type = LineStat


def convert2pstats(stats: YFuncStats) -> pstats.Stats:
    """The stats as a `pstats.Stats`, on their own clock."""
    import marshal
    import pstats

    if not isinstance(stats, YFuncStats):
        raise YappiError(f"expected function stats, not {stats!r}")
    converted = pstats.Stats()
    vars(converted)["stats"] = marshal.loads(stats._profile().export_bytes("pstats", "wall"))
    converted.get_top_level_stats()
    return converted
