"""Tables for terminals and notebooks, in which users' text stays text."""

from __future__ import annotations

import html
import os
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, ClassVar, Protocol, TypeVar

Cells = Iterable[Sequence[Any]]

_GAP, _INDENT, _NARROWEST, _SHORT_NOTE = "  ", "    ", 40, 15
_NOTES, _STATUSES = ("note", "notes"), ("status", "what", "quality")
_BOLD = "1"
_COLOURS = {
    **dict.fromkeys(["blocked", "failed", "error"], "1;31"),
    **dict.fromkeys(["held", "warned", "rolled back", "rollback"], "33"),
    **dict.fromkeys(["published", "passed"], "32"),
    "waived": "35",
}


def printable(text: str) -> str:
    """Spell out a text's control characters, except line breaks."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def cell(value: Any) -> str:
    """Give a value as the one line of text that a table shows."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else printable(str(value)).replace("\n", r"\n")


def count_of(number: int, noun: str) -> str:
    """Give a number with its noun, in the plural unless it is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def at_most(most: int, items: Sequence[str], rest: str) -> list[str]:
    """Give the first `most` items, and then `rest` with the count of the others in its `{}`."""
    more = len(items) - most
    return [*items[:most], rest.format(f"{more:,}")] if more > 0 else list(items)


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Join the first `most` names, and say how many more there are."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


class Styled(str):
    """Text that is printable already. Any escape codes in it are ours."""

    __slots__ = ()


def styled(lines: Iterable[str]) -> Styled:
    """Join lines into printable text, and keep our own escape codes."""
    return Styled("\n".join(one if isinstance(one, Styled) else printable(one) for one in lines))


def wants_colour() -> bool:
    """Say whether stdout is a terminal that takes colour."""
    is_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not is_refused and sys.stdout.isatty()


def text_table(
    headings: Sequence[str], rows: Cells, *, spare: Sequence[str] = (), colour: bool = False
) -> str:
    """Lay out a table no wider than the terminal, or 80 columns without one. No value is cut.

    Empty columns are left out, and so are the `spare` ones if room is short. What still doesn't
    fit goes under its row. `colour` is for our own tables, whose headings say what is a status.
    """
    room = screen_width()
    columns = [_Column(cell(h), values) for h, *values in zip(headings, *rows, strict=True)]
    if not (columns := [column for column in columns if any(column.texts)]):
        return ""
    note = columns.pop() if len(columns) > 1 and columns[-1].heading in _NOTES else None
    if _span(columns) > room:  # one long name must not push everything else out
        lengths = (n for n in map(_width, columns[0].texts) if n <= room // 2)
        columns[0].width = max([_width(columns[0].heading), *lengths])
    left_out, for_notes = [], min(note.width, _SHORT_NOTE) + len(_GAP) if note else 0
    for column in [column for name in spare for column in columns if column.heading == name]:
        if _span(columns) + for_notes > room:
            columns.remove(column)
            left_out.append(column.heading)
    fitting = max(n for n in range(1, len(columns) + 1) if n == 1 or _span(columns[:n]) <= room)
    beside, under = columns[:fitting], columns[fitting:]
    rest = room - _span(beside) - len(_GAP)
    is_beside = [note and 0 < _width(text) <= rest for text in (note or columns[0]).texts]

    heading = [column.padded(column.heading) for column in beside]
    heading += [note.heading] if note and any(is_beside) and len(note.heading) <= rest else []
    lines = [
        _painted(one, _BOLD if colour else "") for one in wrapped(_GAP.join(heading).rstrip(), room)
    ]
    for at, is_note_beside in enumerate(is_beside):
        texts = [column.texts[at] for column in beside]
        if _width(texts[0]) > min(beside[0].width, room):
            lines += wrapped(texts[0], room)
            texts[0] = ""
        cells = [c.padded(text, colour) for c, text in zip(beside, texts, strict=True)]
        below = "; ".join(f"{c.heading}: {c.texts[at]}" for c in under if c.texts[at])
        said = note.texts[at] if note else ""
        cells += (
            [_painted(said, _COLOURS.get(said, "") if colour else "")] if is_note_beside else []
        )
        if line := _GAP.join(cells).rstrip():
            lines.append(line)
        for text in filter(None, ["" if is_note_beside else said, below]):
            lines += [_INDENT + line for line in wrapped(text, room - len(_INDENT))]
    if left_out:
        lines += wrapped(f"Left out to fit: {', '.join(left_out)}. See --json.", room)
    return Styled("\n".join(lines))


def screen_width() -> int:
    """Give the terminal's width, but no less than `_NARROWEST`."""
    return max(shutil.get_terminal_size().columns, _NARROWEST)


def wrapped(text: str, room: int) -> list[str]:
    """Break text into lines, at spaces if possible. Unlike `textwrap`, it knows wide characters."""
    lines = []
    while _width(text) > room:
        end = sum(used <= room for used in accumulate(map(_width, text[: 2 * room])))
        space = text.rfind(" ", 1, end + 1)
        if text.count("`", 0, max(space, 0)) % 2:  # a command stays whole, to be copied
            before = text.rfind(" `", 1, space)
            space = before if before > 0 else space
        lines.append(text[: space if space > 0 else end].rstrip(" "))
        text = text[space + 1 if space > 0 else end :]
    return [*lines, text]


class _Column:
    """One column of a text table, with its width."""

    def __init__(self, heading: str, values: Sequence[Any]) -> None:
        self.heading, self.texts = heading, list(map(cell, values))
        self.width = max(map(_width, [heading, *self.texts]))
        self._is_number = any(type(value) is int for value in values)

    def padded(self, text: str, colour: bool = False) -> str:
        """Pad a cell to the column's width, and colour it if it is a status."""
        code = _COLOURS.get(text, "") if colour and self.heading in _STATUSES else ""
        padding, text = " " * (self.width - _width(text)), _painted(text, code)
        return padding + text if self._is_number else text + padding


def _span(columns: Sequence[_Column]) -> int:
    """Give the width of some columns with the gaps between them."""
    return sum(column.width for column in columns) + len(_GAP) * (len(columns) - 1)


def _width(text: str) -> int:
    """Give the number of terminal cells that a text takes."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def _painted(text: str, code: str) -> str:
    """Wrap text in the escape codes of a colour, if it has one."""
    return f"\x1b[{code}m{text}\x1b[0m" if code else text


def html_table(title: str, headings: Sequence[str], rows: Cells) -> str:
    """Give a table as HTML for a notebook, with all its text escaped."""

    def line(tag: str, values: Sequence[Any]) -> str:
        cells = (f'<{tag} style="text-align:left">{html.escape(cell(v))}</{tag}>' for v in values)
        return f"<tr>{''.join(cells)}</tr>"

    heading = f"<p><b>{html.escape(title)}</b></p>" if title else ""
    lines = [line("th", headings)] if headings else []
    lines += [line("td", row) for row in rows]
    return f"{heading}<table>{''.join(lines)}</table>"


class Row(Protocol):
    """Anything that a `Listing` can print as a row of a table."""

    HEADINGS: ClassVar[tuple[str, ...]]

    def cells(self) -> Sequence[Any]:
        """Give one value for each of `HEADINGS`."""


R = TypeVar("R", bound=Row)


class Listing(list[R]):
    """A list that prints as a table, in a terminal or a notebook."""

    def __str__(self) -> str:
        return str.__str__(self.table())

    def table(self, *, colour: bool = False) -> str:
        """Give the list as a text table that fits the terminal. `colour` colours the statuses."""
        if not self:
            return ""
        rows, spare = [row.cells() for row in self], getattr(self[0], "SPARE", ())
        return text_table(self[0].HEADINGS, rows, spare=spare, colour=colour)

    def _repr_html_(self) -> str:
        """Give the list as an HTML table, for notebooks."""
        return html_table("", self[0].HEADINGS if self else (), [row.cells() for row in self])
