"""Lengths of time and moments, as `--keep`, `--since` and `--until` take them."""

import argparse
import contextlib
import re
from datetime import datetime, time, timedelta
from typing import NamedTuple

from .. import _core

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DAY = timedelta(days=1)


def length(text: str) -> float:
    """In seconds."""
    match = re.fullmatch(r"([0-9]{1,4}(?:\.[0-9]+)?)([smhd])", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"write {text!r} like 90s, 30m, 24h or 7d")
    return float(match[1]) * _UNITS[match[2]]


def _moment(text: str) -> datetime | time:
    with contextlib.suppress(argparse.ArgumentTypeError):
        return datetime.now().astimezone() - timedelta(seconds=length(text))
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if re.match(r"[0-9]{1,2}:", text):
            return time.fromisoformat(f"0{text}" if text[1] == ":" else text)
        return datetime.fromisoformat(text).astimezone()
    raise argparse.ArgumentTypeError(
        f"write {text!r} like 14:00, 2027-01-31T14:00 or, for so long ago, 30m"
    )


def _on_day(day: datetime, hour: time) -> datetime:
    return datetime.combine(day.astimezone(hour.tzinfo).date(), hour).astimezone()


def _latest(hour: time, before: datetime) -> datetime:
    found = _on_day(before, hour)
    return found if found <= before else _on_day(before - _DAY, hour)


def _next(hour: time, after: datetime) -> datetime:
    found = _on_day(after, hour)
    return found if found > after else _on_day(after + _DAY, hour)


class Period(NamedTuple):
    since: datetime | None
    until: datetime | None

    def nanoseconds(self) -> tuple[int, int]:
        def count(moment: datetime) -> int:
            return min(max(round(moment.timestamp() * 1e9), 0), 2**64 - 1)

        return count(self.since) if self.since else 0, count(
            self.until
        ) if self.until else 2**64 - 1

    def options(self) -> list[str]:
        return [f"--{name}={it.isoformat()}" for name, it in self._asdict().items() if it]

    def __str__(self) -> str:
        since, until = (it and f"{it:%Y-%m-%d %H:%M:%S}" for it in self)
        return f"{since or 'its start'} to {until or 'its end'}"


def add_options(parser: argparse.ArgumentParser) -> None:
    for name, side in ("--since", "from"), ("--until", "before"):
        help = (
            f"only a directory's windows {side} this time, such as 14:00, 2027-01-31T14:00 or 30m"
        )
        parser.add_argument(name, type=_moment, metavar="TIME", help=help)


def chosen(options: argparse.Namespace) -> Period | None:
    """A time with no date is the latest that has passed, or the first after `--since`."""
    since, until, now = options.since, options.until, datetime.now().astimezone()
    if isinstance(since, time):
        since = _latest(since, until if isinstance(until, datetime) else now)
    if isinstance(until, time):
        until = _next(until, since) if since else _latest(until, now)
    if since and until and since >= until:
        raise _core.YappiError("--since must come before --until")
    return Period(since, until) if since or until else None
