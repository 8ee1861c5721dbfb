"""Writes text in a way that suits where it is going."""

import os
import sys
from collections.abc import Callable
from typing import Protocol

Style = tuple[int | None, bool]  # The width to fit, and whether to use bold.
PLAIN: Style = (None, False)
StrPath = str | os.PathLike[str]


class Writable(Protocol):
    def write(self, text: str, /) -> object: ...


def style_of(descriptor: int) -> Style:
    try:
        width = os.get_terminal_size(descriptor).columns or 80
    except OSError:
        return PLAIN
    return width, not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def emit(out: Writable | None, render: Callable[[Style], str]) -> None:
    if (out := sys.stdout if out is None else out) is None:  # As with `print`.
        return
    try:
        style = style_of(out.fileno())  # type: ignore[union-attr]
    except (AttributeError, OSError, ValueError):
        style = PLAIN
    text = render(style)
    if isinstance(encoding := getattr(out, "encoding", None), str):
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    out.write(text)


def one_line(text: object) -> str:
    """Text that cannot break a line or act on a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
