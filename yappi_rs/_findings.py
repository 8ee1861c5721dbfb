"""The rows of `Profile.findings()`."""

from typing import Any, NamedTuple


class Finding(NamedTuple):
    """One thing that is worth looking at."""

    kind: str
    #: The `name` of your own function to look at. None if none of your code is involved.
    function: str | None
    #: An estimate of the time to be gained.
    seconds: float
    text: str
    #: That function's file.
    module: str | None
    #: The line that made the call or released the lock, or else the function's first.
    lineno: int | None
    #: What shows more, with FILE for the saved profile.
    command: str


class Findings(list[Finding]):
    """A list that shows as a table in a notebook."""

    def to_records(self) -> list[dict[str, Any]]:
        return [finding._asdict() for finding in self]

    def _repr_html_(self) -> str:
        import html

        def row(tag: str, *cells: str) -> str:
            each = (f'<{tag} style="text-align: left">{html.escape(it)}</{tag}>' for it in cells)
            return f"<tr>{''.join(each)}</tr>"

        head = row("th", "kind", "seconds to gain", "finding")
        body = "".join(row("td", it.kind, f"{it.seconds:.3f}", it.text) for it in self)
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{table if self else "No findings."}</div>'
        )
