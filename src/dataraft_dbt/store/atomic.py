"""Committing where one transaction can hold the whole change. The ledger's key is its guard."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from dataraft_dbt.engines.atomic import AtomicEngine, Measuring, Writer
from dataraft_dbt.engines.mover import mover_of
from dataraft_dbt.engines.names import part_name
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import Change, Part, Relation, Snapshot, Table, copied
from dataraft_dbt.errors import LakeError
from dataraft_dbt.store import sharing
from dataraft_dbt.store.committer import (
    Candidate,
    Committer,
    Rewrite,
    altered,
    deleting,
    inserting,
    keeping,
)

_ROWS_AT_ONCE = 500


class AtomicCommitter(Committer):
    """Commits a change in one transaction of an `AtomicEngine`'s writer."""

    can_rename = True

    def __init__(self, engine: AtomicEngine, store: str, writer: Writer) -> None:
        super().__init__(engine, store)
        self._engine, self._writer = engine, writer

    def seal(self, candidate: Candidate) -> Snapshot:
        sealed = super().seal(candidate)
        self._writer.prepare(candidate.source, candidate.snapshot)
        return sealed

    def commit(self, change: Change) -> None:
        self.at_commit_point()
        self._writer.commit(change, partial(self._apply, change))

    def _apply(self, change: Change) -> None:
        """Run the change's statements, inside the commit's transaction."""
        engine, writer = self._engine, self._writer
        for schema in change.schemas:
            writer.create_schema(schema)
        for table in change.create:
            writer.run(self._creating(table))
            if table.is_history:
                writer.protect(table.relation, ["update", "delete"])
        for relation, query in change.create_views.items():
            writer.run(f"create view {engine.qualified(relation)} as {query}")
        for candidate in change.keep:
            part = Relation(self._store, change.renamed.get(candidate) or part_name(candidate))
            writer.run(keeping(engine, self._store, candidate, part.name))
            writer.protect(part, ["insert", "update", "delete"])
        for table, rows in change.insert.items():
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                writer.run(inserting(engine, table, rows[start : start + _ROWS_AT_ONCE]))
        for deletion in change.delete:
            writer.run(deleting(engine, deletion))
        for name, kept in change.set_aside.items():
            mover_of(engine, self._store).set_aside(name, kept)
        for view in change.views:
            writer.put_view(view)
        for new, old in change.moved.items():
            mover_of(engine, self._store).pass_on(old, new)
        for relation in change.drop_views:
            writer.drop("view", relation)
        for relation in change.drop_parts:
            writer.drop("table", relation)

    def _creating(self, table: Table) -> str:
        """Give the statement that creates one of the ledger's tables."""
        dialect = self._dialect
        lines = [f"{dialect.quote(c.name)} {dialect.type_name(c.data_type)}" for c in table.columns]
        if table.key and self._engine.kind.has_primary_keys:
            lines.append(f"primary key ({dialect.quote_all(table.key)})")
        return f"create table {self._engine.qualified(table.relation)} ({', '.join(lines)})"

    def _copy(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Snapshot]:
        if self._writer.shortage(sources):  # comparing every row takes fewer scratch tables
            sources = [(one, old and replace(old, bookmark=None)) for one, old in sources]
            if self._writer.shortage(sources):  # and copying the small ones whole takes none
                least = sharing.MIN_ROWS
                sources = [
                    (one, old if old and old.rows >= least else None) for one, old in sources
                ]
                if cause := self._writer.shortage(sources):
                    raise LakeError(cause)
        with self._writer.freezing([relation for relation, _ in sources]) as freezer:
            return [sharing.freeze(freezer, *source) for source in sources]

    def _load(self, file: PartFile) -> str:
        return self._writer.load(file)

    def _rewrite(self, rewrites: Sequence[Rewrite]) -> list[Part]:
        with self._writer.freezing([]) as freezer:
            for part in {part for one in rewrites for part in one.old}:
                if part.is_measured and not freezer.is_intact(part):
                    raise altered(part)
            made = [freezer.keep(one.query, one.fields) for one in rewrites]
        for one, part in zip(rewrites, made, strict=True):
            self._writer.prepare(
                Relation(self._store, one.old[0].table), copied(self._store, (), part)
            )
        return made

    def _start_measuring(self, table: Relation) -> Measuring:
        return self._writer.start_measuring(table)
