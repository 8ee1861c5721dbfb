"""A tag's blocks, or a route's requests, each as a whole."""

from __future__ import annotations

from . import _core
from ._yappi.rows import YStat, _Field
from ._yappi.stats import YStats


class TagStat(YStat, measures_of="tag"):
    """One tag. `count`, `elapsed`, `tmax` and the percentiles are of its finished blocks."""

    _SHOWN = ("tag", "count", "elapsed", "p50", "p99")

    tag = _Field[int | str]()
    is_partial = _Field[bool]()
    count: int | None
    nrecorded: int | None

    def __eq__(self, other: object) -> bool:
        return self.tag == other.tag if isinstance(other, TagStat) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.tag)

    def __add__(self, other: TagStat) -> TagStat:
        if self != other:
            raise _core.YappiError(f"cannot add {other!r} to the row of tag {self.tag!r}")
        both = _core.Profile.merge([self._profile(), other._profile()])
        return TagStat(_core.Sheet(both, TagStats._KIND), 0)


class TagStats(YStats[TagStat]):
    """Tag rows, largest `elapsed` first."""

    _KIND = "block"
    _row_type = TagStat

    def _show(self, sheet: _core.Sheet, rows: list[TagStat] | None = None) -> None:
        super()._show(sheet, rows)
        self._order = ("elapsed", "desc")
