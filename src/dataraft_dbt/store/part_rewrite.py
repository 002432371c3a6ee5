"""Writing parts again without the rows that an erasure removes.

A part that holds any is made anew. Its other rows keep their numbers, so releases go on sharing
it, and their tables of removed rows stay true. A release with constant columns doesn't show what
its parts hold; where that matters, it gets a whole copy of its own instead.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.relations import Part, Slice, Snapshot, copied
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.store.committer import Committer, Rewrite
from dataraft_dbt.store.shown_values import rows_shown


class Matching(Struct, frozen=True):
    """The rows to erase: those for which `condition` holds. It names only `column`, unqualified."""

    column: str
    condition: str


class Eraser:
    """Finds the rows to erase in several snapshots, and writes their parts again without them.

    Of the snapshots that use a part, all must be given or none.

    Attributes:
        lost: How many rows each snapshot shows that match.
        stored: How many rows of each part match, shown or not.
    """

    def __init__(self, engine: Engine, wanted: Mapping[Snapshot, Matching]) -> None:
        self._engine, self._wanted = engine, wanted
        self._count = cache(self._count_afresh)
        self.stored = {
            piece.part: self._count(self._table(snapshot, piece.part), matching)
            for snapshot, matching in wanted.items()
            for piece in snapshot.slices
        }
        self.lost = {snapshot: self._lost_by(snapshot) for snapshot in wanted}

    @property
    def affected(self) -> list[Snapshot]:
        """The snapshots that show any of the rows, or whose parts hold any."""
        return [one for one in self._wanted if self.lost[one] or self._holds_any(one)]

    def rewrite(self, committer: Committer) -> tuple[dict[Snapshot, Snapshot], list[Part]]:
        """Write the new parts. Gives each changed snapshot's successor, and the
        candidates to keep.
        """
        copies = [snapshot for snapshot in self.affected if self._needs_a_copy(snapshot)]
        sharers = [snapshot for snapshot in self._wanted if snapshot not in copies]
        # What such a copy leaves behind must go too, unless another release shows it.
        left = {part for one in copies if self.lost[one] for part in one.parts}
        users: dict[Part, list[Snapshot]] = {}
        for snapshot in sharers:
            for piece in snapshot.slices:
                users.setdefault(piece.part, []).append(snapshot)
        rewrites = {}
        for part, (first, *others) in users.items():
            rows, count = self._table(first, part), part.rows
            if part in left:
                whole_rows = [replace(one, constant_columns=()) for one in (first, *others)]
                unrelated = {str(n): (one, None) for n, one in enumerate(whole_rows)}
                shown = rows_shown(self._engine, part, unrelated)
                rows, count = f"({shown.query})", shown.count
            if self.stored[part] or count < part.rows:
                rewrites[part] = Rewrite(self._others(rows, first), (part,))
        whole = [
            Rewrite(self._others(self._rows(one), one), tuple(one.parts), one.fields)
            for one in copies
        ]
        made = committer.rewrite([*rewrites.values(), *whole])
        parts = {old: in_place_of(old, new) for old, (_, new) in zip(rewrites, made, strict=False)}
        changed = {
            snapshot: self._with(snapshot, parts)
            for snapshot in sharers
            if not parts.keys().isdisjoint(snapshot.parts)
        }
        for snapshot, (_, part) in zip(copies, made[len(parts) :], strict=True):
            changed[snapshot] = copied(snapshot.store, snapshot.fields, part)
        return changed, [candidate for candidate, _ in made]

    def _with(self, snapshot: Snapshot, parts: Mapping[Part, Part]) -> Snapshot:
        """Give the snapshot over the rewritten `parts`, with the rows that it lost counted as
        removed.
        """
        slices = []
        for place, piece in enumerate(snapshot.slices):
            part = parts.get(piece.part, piece.part)
            removed = piece.removed + self._lost_in(snapshot, place)
            slices.append(
                Slice(part, piece.rows, removed) if part.row_column else Slice(part, part.rows)
            )
        return replace(snapshot, slices=tuple(slices))

    def _needs_a_copy(self, snapshot: Snapshot) -> bool:
        """Say whether a snapshot must become a full copy to lose its rows.

        It must if the column to erase by is a constant, or if it has constants and loses every row.
        """
        is_emptied = snapshot.constants is not None and self.lost[snapshot] == snapshot.rows
        return is_emptied or self._is_constant(snapshot)

    def _is_constant(self, snapshot: Snapshot) -> bool:
        """Say whether a snapshot stores the column to erase by as one constant."""
        return self._wanted[snapshot].column in snapshot.constant_columns

    def _holds_any(self, snapshot: Snapshot) -> bool:
        """Say whether any of a snapshot's parts stores a row to erase."""
        return any(self.stored[piece.part] for piece in snapshot.slices)

    def _lost_by(self, snapshot: Snapshot) -> int:
        """Count the rows that the snapshot loses."""
        if snapshot.constants and self._is_constant(snapshot):
            table = self._table(snapshot, snapshot.constants)
            return snapshot.rows * self._count(table, self._wanted[snapshot])
        return sum(self._lost_in(snapshot, place) for place in range(len(snapshot.slices)))

    def _lost_in(self, snapshot: Snapshot, place: int) -> int:
        """Count the rows that the snapshot loses from the slice at this place."""
        piece = snapshot.slices[place]
        if not self.stored[piece.part] or piece.shown == piece.part.rows:
            return self.stored[piece.part]
        layout = Layout(self._engine.dialect, snapshot, self._engine.database)
        number = unused_name("number", [field.name for field in snapshot.fields])
        rows = layout.numbered(self._engine.dialect.quote(number), *layout.offsets[place:][:2])
        return self._count(f"({rows})", self._wanted[snapshot])

    def _others(self, rows: str, snapshot: Snapshot) -> str:
        """Give a query of those of the rows that are not to be erased."""
        condition = self._wanted[snapshot].condition
        return f"select * from {rows} as t where not coalesce({condition}, false)"

    def _count_afresh(self, rows: str, matching: Matching) -> int:
        """Count the rows that match, by a query."""
        [(count,)] = self._engine.rows(
            f"select count(*) from {rows} as t where {matching.condition}"
        )
        return int(count)

    def _rows(self, snapshot: Snapshot) -> str:
        """Give a subquery of a snapshot's rows."""
        return f"({Layout(self._engine.dialect, snapshot, self._engine.database).select()})"

    def _table(self, snapshot: Snapshot, part: Part) -> str:
        """Give the qualified name of a part's table."""
        return self._engine.dialect.quote(self._engine.database, snapshot.store, part.table)


def in_place_of(old: Part, new: Part) -> Part:
    """Give the new part with the row column and the gaps that let it stand for the old one."""
    gaps = old.gaps + old.rows - new.rows if old.row_column else 0
    return replace(new, row_column=old.row_column, gaps=gaps)
