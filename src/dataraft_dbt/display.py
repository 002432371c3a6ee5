"""Tables for terminals and notebooks, in which users' text stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, ClassVar, Protocol, TypeVar

Cells = Iterable[Sequence[Any]]


def printable(text: str) -> str:
    """The text with its control characters spelled out, line breaks aside."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else printable(str(value)).replace("\n", r"\n")


def text_table(headings: Sequence[str], rows: Cells) -> str:
    """Columns with nothing in them are left out, and numbers stand to the right."""
    columns = []
    for heading, *values in zip(headings, *rows, strict=True):
        texts = [cell(heading), *map(cell, values)]
        if any(texts[1:]):
            width, is_number = max(map(len, texts)), any(type(v) is int for v in values)
            columns.append([t.rjust(width) if is_number else t.ljust(width) for t in texts])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def html_table(title: str, headings: Sequence[str], rows: Cells) -> str:
    def line(tag: str, values: Sequence[Any]) -> str:
        cells = (f'<{tag} style="text-align:left">{html.escape(cell(v))}</{tag}>' for v in values)
        return f"<tr>{''.join(cells)}</tr>"

    heading = f"<p><b>{html.escape(title)}</b></p>" if title else ""
    lines = [line("th", headings)] * bool(headings) + [line("td", row) for row in rows]
    return f"{heading}<table>{''.join(lines)}</table>"


class Row(Protocol):
    HEADINGS: ClassVar[tuple[str, ...]]

    def cells(self) -> Sequence[Any]: ...


R = TypeVar("R", bound=Row)


class Listing(list[R]):
    """A list that prints as a table."""

    def __str__(self) -> str:
        return text_table(self[0].HEADINGS, [row.cells() for row in self]) if self else ""

    def _repr_html_(self) -> str:
        return html_table("", self[0].HEADINGS if self else (), [row.cells() for row in self])
