"""The SQL that reads a release: its parts, less the rows that were removed.

A row's number in a release is its part's offset plus its number in the part. The table of removed
rows has a row for each 64 numbers of which some are gone: `word` is the number divided by 64, and
`bits` has a 1 for each that is gone. That is far quicker to read past than a list of numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from dataraft_dbt.engines.relations import Part, Slice, Snapshot
from dataraft_dbt.engines.sharing_dialect import sharing
from dataraft_dbt.sql.dialect import Dialect


class Layout:
    """Writes the queries that read one snapshot.

    `table_of` gives what follows FROM for a part. By default that is its name in `database`.
    """

    def __init__(
        self,
        dialect: Dialect,
        snapshot: Snapshot,
        database: str | None = None,
        table_of: Callable[[Part], str] | None = None,
    ) -> None:
        self._dialect, self._snapshot = dialect, snapshot
        self._table = table_of or (lambda part: dialect.quote(database, snapshot.store, part.table))
        self._names = [field.name for field in snapshot.fields]
        self._row = dialect.quote(snapshot.slices[0].part.row_column)
        # Each part starts a word, so that no word has the bits of two. The last is the end.
        self.offsets = [0, *accumulate(64 * (piece.rows // 64 + 1) for piece in snapshot.slices)]

    def select(self) -> str:
        """Give a query of the release's rows."""
        if self._snapshot.side_parts:
            return self.select_beside()
        columns = self._dialect.quote_all(self._names)
        slices = self._snapshot.slices
        return " union all ".join(f"select {columns} from {self._slice(one)}" for one in slices)

    def readable(self) -> str:
        """Give what follows FROM to read the release, so that no outer WHERE sees a removed row."""
        fence = sharing(self._dialect).fence if self._snapshot.removed else ""
        return f"({self.select()}{fence})"

    def select_beside(self, other: str = "", condition: str = "") -> str:
        """Give the release's rows as one SELECT, with an optional other FROM item and condition."""
        snapshot, quote = self._snapshot, self._dialect.quote
        values = ", ".join(
            quote("constants" if name in snapshot.constant_columns else "kept", name)
            for name in self._names
        )
        source, conditions = self._kept(self._names, 0, self.offsets[-1])
        constants = f"{self._table(snapshot.constants)} constants" if snapshot.constants else ""
        sources = ", ".join(filter(None, [source, constants, other]))
        return f"select {values} from {sources}{_where([*conditions, condition])}"

    def numbered(self, number: str, first: int = 0, end: int | None = None) -> str:
        """Give a query of the unremoved rows numbered from `first` to before `end`, with `number`.

        In a constant column they have their parts' values, which are not the release's.
        """
        source, conditions = self._kept(self._names, first, end or self.offsets[-1])
        columns = ", ".join(self._dialect.quote("kept", name) for name in self._names)
        return f"select {columns}, kept.{self._row} as {number} from {source}{_where(conditions)}"

    def numbers_in(self, index: int) -> str:
        """Give a query of the row numbers in one slice's part that the release still shows."""
        first, end = self.offsets[index : index + 2]
        source, conditions = self._kept([], first, end)
        return f"select kept.{self._row} - {first} from {source}{_where(conditions)}"

    def _slice(self, piece: Slice, conditions: Sequence[str] = ()) -> str:
        """Give a part's table, and a WHERE clause for the slice's rows and the conditions."""
        cut = [f"{self._row} <= {piece.rows}"] if piece.is_cut else []
        return self._table(piece.part) + _where([*cut, *conditions])

    def _kept(self, names: Iterable[str], first: int, end: int) -> tuple[str, list[str]]:
        """Give the FROM item and the WHERE conditions for the unremoved rows in a range
        of numbers.
        """
        row, columns = self._row, "".join(f"{self._dialect.quote(name)}, " for name in names)
        selects: list[str] = []
        has_removed = False
        for piece, offset in zip(self._snapshot.slices, self.offsets, strict=False):
            if first <= offset + piece.rows and offset < end:
                bounds = [f"{row} >= {first - offset}"] if first > offset else []
                bounds += [f"{row} < {end - offset}"] if end <= offset + piece.rows else []
                number = f"{row} + {offset}" if offset else row
                named = number if selects or not offset else f"{number} as {row}"
                selects.append(f"select {columns}{named} from {self._slice(piece, bounds)}")
                has_removed |= piece.removed > 0
        source = f"({' union all '.join(selects)}) kept"
        if not (self._snapshot.removed and has_removed):
            return source, []
        words = self._table(self._snapshot.removed)
        if (first, end) != (0, self.offsets[-1]):
            words = f"(select * from {words} where word between {first >> 6} and {end >> 6})"
        join, is_kept = past_removed(self._dialect, words, f"kept.{row}")
        return f"{source} {join}", [is_kept]


def past_removed(dialect: Dialect, words: str, number: str) -> tuple[str, str]:
    """Give a join to the table of removed rows, and the condition that a row is not among them."""
    return (
        f"left join {words} removed on removed.word = {number} >> 6",
        f"(removed.bits is null or ({sharing(dialect).bit_of('removed.bits', number)}) = 0)",
    )


def marking(numbers: str, earlier: str | None, end: int) -> str:
    """Give the query of a new bitmap of removed rows.

    It has the rows of the table `earlier`, and the numbers below `end` in the column `gone` of the
    query `numbers`.
    """
    last = "cast(-9223372036854775807 as bigint) - 1"
    bit = (
        f"case when gone & 63 = 63 then {last} else cast(1 as bigint) << cast(gone & 63 as int) end"
    )
    selects = [f"select gone >> 6 as word, {bit} as bits from ({numbers}) as n"]
    selects += [f"select word, bits from {earlier}"] if earlier else []
    return (
        f"select word, bit_or(bits) as bits from ({' union all '.join(selects)}) as u "
        f"where word < {end >> 6} group by word order by word"
    )


def _where(conditions: Iterable[str]) -> str:
    """Give a WHERE clause of the conditions that are set, or nothing."""
    listed = " and ".join(filter(None, conditions))
    return f" where {listed}" if listed else ""
