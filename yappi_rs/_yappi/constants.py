"""yappi's constants. Sort types map to positions in a row."""

NATIVE_THREAD = "NATIVE_THREAD"
GREENLET = "GREENLET"
BACKEND_TYPES = {NATIVE_THREAD: 0, GREENLET: 1}
CLOCK_TYPES = {"WALL": 0, "CPU": 1}

COLUMNS_FUNCSTATS = ["name", "ncall", "ttot", "tsub", "tavg"]

DEFAULT_SORT_TYPE = "totaltime"
DEFAULT_SORT_ORDER = "desc"
SORT_ORDERS = {"ascending": 0, "asc": 0, "descending": 1, "desc": 1}

SORT_ALIASES = {
    "callcount": "ncall",
    "totaltime": "ttot",
    "subtime": "tsub",
    "avgtime": "tavg",
    "scnt": "sched_count",
    "schedcount": "sched_count",
}


def _with_aliases(**positions: int) -> dict[str, int]:
    aliases = {alias: positions[key] for alias, key in SORT_ALIASES.items() if key in positions}
    return positions | aliases


SORT_TYPES_FUNCSTATS = _with_aliases(name=0, ncall=3, ttot=6, tsub=7, tavg=14)
SORT_TYPES_CHILDFUNCSTATS = _with_aliases(name=10, ncall=1, ttot=3, tsub=4, tavg=5)
