"""Rows. Each is a position in one of the core's sheets, which computes a field when it is read."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

from .. import _core
from .._output import PLAIN, Writable, emit

if TYPE_CHECKING:
    from .stats import YChildFuncStats

T = TypeVar("T")
Columns = Mapping[int, tuple[str, int]]


class _Field(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, row: None, owner: type) -> Self: ...
    @overload
    def __get__(self, row: YStat, owner: type) -> T: ...
    def __get__(self, row: YStat | None, owner: type) -> Any:
        return self if row is None else row._sheet.field(row._row, self._name)


class YStat:
    """A row, read by attribute or, like yappi's, as a mapping from positions."""

    _POSITIONS: ClassVar[dict[int, str]] = {}
    _SHOWN: ClassVar[tuple[str, ...]] = ()

    name = _Field[str]()
    session_id = _Field[str | None]()
    ttot: float
    wall_ttot: float
    cpu_ttot: float
    wait_ttot: float

    def __init_subclass__(cls, *, measures_of: str | None = None) -> None:
        """The core's table gives each kind of row its measures. Annotations only refine types."""
        for name in _core.MEASURES[measures_of] if measures_of else ():
            field = _Field[float | None]()
            field.__set_name__(cls, name)
            setattr(cls, name, field)

    if TYPE_CHECKING:

        def __getattr__(self, measure: str) -> float | None: ...

    def __init__(self, sheet: _core.Sheet, row: int) -> None:
        self._sheet = sheet
        self._row = row

    def __getitem__(self, position: int) -> Any:
        return getattr(self, self._POSITIONS[position])

    def __iter__(self) -> Iterator[int]:
        return iter(self._POSITIONS)

    def __len__(self) -> int:
        return len(self._POSITIONS)

    def __bool__(self) -> bool:
        return True  # Also a line's row, which has no positions.

    def get(self, position: int, default: Any = None) -> Any:
        return self[position] if position in self._POSITIONS else default

    def keys(self) -> list[int]:
        return list(self)

    def values(self) -> list[Any]:
        return [self[position] for position in self]

    def items(self) -> list[tuple[int, Any]]:
        return [(position, self[position]) for position in self]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._SHOWN)
        fields += ", is_partial=True" if getattr(self, "is_partial", False) else ""
        return f"{type(self).__name__}({fields})"

    def _print(self, out: Writable, columns: Columns) -> None:
        """Print the row alone. It is private in yappi too, but a much copied recipe calls it."""
        chosen = [columns[at] for at in sorted(columns)]
        table = self._sheet.render([(self._sheet, self._row)], chosen, PLAIN)
        emit(out, lambda _: table.partition("\n")[2])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._sheet.kind, self._profile().to_bytes(), self._place())

    def _place(self) -> dict[str, Any]:
        """What tells the row from the others in its own profile."""
        return {}

    def _profile(self) -> _core.Profile:
        return self._sheet.profile_of([self._row])

    def _move_to(self, sheet: _core.Sheet) -> None:
        self._sheet = sheet
        vars(self).pop("children", None)


def _restore(cls: type[YStat], kind: str, data: bytes, place: dict[str, Any]) -> YStat:
    sheet = _core.Sheet(_core.Profile.from_bytes(data), kind)
    return cls(sheet, sheet.matching(place)[0])


class _CodeStat(YStat):
    module = _Field[str]()
    lineno = _Field[int]()
    full_name = _Field[str]()
    await_ttot: float
    ctx_id = _Field[int | None]()
    ctx_name = _Field[str | None]()
    tag = _Field[int | str | None]()

    def _place(self) -> dict[str, Any]:
        return {"lineno": self.lineno}


def _positions(names: str) -> dict[int, str]:
    return {position: name for position, name in enumerate(names.split()) if name != "-"}


class YFuncStat(_CodeStat, measures_of="function"):
    """One function. A measure that the source file lacks is None."""

    _POSITIONS = _positions(
        "name module lineno ncall nactualcall builtin ttot tsub index children "
        "ctx_id ctx_name tag - tavg full_name"
    )
    _SHOWN = ("full_name", "ncall", "ttot", "tsub")

    qualname = _Field[str]()
    module_name = _Field[str | None]()
    instance = _Field[str | None]()
    builtin = _Field[bool]()
    index = _Field[int]()
    is_partial = _Field[bool]()
    ncall: int
    nactualcall: int
    nresume: int
    nopen: int | None
    tsub: float
    tavg: float
    wall_tsub: float
    cpu_tsub: float
    wait_tsub: float
    tmax: float
    max_step: float

    @functools.cached_property
    def children(self) -> YChildFuncStats:
        from .stats import YChildFuncStats

        return YChildFuncStats._of(self._sheet.callees(self._row))

    def is_recursive(self) -> bool:
        return self.nactualcall is not None and self.ncall != self.nactualcall

    def strip_dirs(self) -> Self:
        self._move_to(self._sheet.with_bare_file_names())
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, YFuncStat):
            return NotImplemented
        return (self.full_name, self.instance) == (other.full_name, other.instance)

    def __hash__(self) -> int:
        return hash(self.full_name)

    def __add__(self, other: YFuncStat) -> Self:
        if not isinstance(other, YFuncStat):
            return NotImplemented
        both = _core.Profile.merge([self._profile(), other._profile()])
        total = _core.Sheet(both, self._sheet.kind)
        if len(total) != 1:
            raise _core.YappiError(f"cannot add {other.full_name} to {self.full_name}")
        return type(self)(total, 0)


class YChildFuncStat(YFuncStat):
    """One function's calls from one caller."""

    _POSITIONS = _positions(
        "index ncall nactualcall ttot tsub tavg builtin full_name module lineno name"
    )


class YThreadStat(YStat, measures_of="thread"):
    """One thread. `name` is its class, as in yappi; `thread_name` is the name it was given."""

    _POSITIONS = _positions("name id tid ttot sched_count")
    _SHOWN = ("thread_name", "id", "wall_ttot", "cpu_ttot")

    id = _Field[int]()
    tid = _Field[int]()
    sched_count: int
    thread_name = _Field[str]()
    native_id = _Field[int]()
    pid = _Field[int]()
    host = _Field[str]()
    is_partial = _Field[bool]()
    ncall: int

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, YThreadStat):
            return NotImplemented
        return (self.session_id, self.id) == (other.session_id, other.id)

    def __hash__(self) -> int:
        return hash((self.session_id, self.id))

    def __add__(self, other: YThreadStat) -> Self:
        """The sum, which has no id or name if the threads differ."""
        if not isinstance(other, YThreadStat):
            return NotImplemented
        ours, theirs = self._profile(), other._profile()
        ours.require_same_sessions(theirs)
        return type(self)(_core.Sheet(_core.Profile.merge([ours, theirs]), "process"), 0)


class YGreenletStat(YThreadStat):
    """One greenlet."""

    _POSITIONS = _positions("name id - ttot sched_count")


class LineStat(_CodeStat, measures_of="line"):
    """One source line. Its times include the functions that it calls."""

    _SHOWN = ("name", "lineno", "nhits", "ttot")

    nhits = _Field[int]()
    source = _Field[str | None]()
