"""The engine protocol on a mirror, for reading. An in-memory DuckDB scans the files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow

from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.duckdb.errors import translated_errors
from dataraft_dbt.engines.duckdb.files import restored, scratch_database
from dataraft_dbt.engines.mirror.index import DamagedMirror, Index, decode_index
from dataraft_dbt.engines.mirror.reading import PartFiles, read_entries
from dataraft_dbt.engines.mirror.store import Store, open_store
from dataraft_dbt.engines.protocol import Transaction
from dataraft_dbt.engines.storage import Part, Relation, Slice, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import literal, quote, quote_all
from dataraft_dbt.sql.types import Field

_READ_ATTEMPTS = 3


def open_mirror(location: str | os.PathLike[str], *, write: bool) -> MirrorEngine:
    store = open_store(location)
    if write:
        raise _read_only(store)
    failure: OSError | None = None
    # A sync may merge the ledger's files between our reading the index and reading them.
    for _ in range(_READ_ATTEMPTS):
        try:
            if (content := store.read_index()) is None:
                raise LakeError(
                    f"{store.label} is neither a database nor a mirror. Check the path; "
                    "`dataraft mirror` makes one."
                )
            index = decode_index(content, store.label)
            entries = [read_entries(store, file) for file in index.ledger]
            if sum(map(len, entries)) != sum(head.seq for head in index.heads.values()):
                raise DamagedMirror(f"The ledger in {store.label} is not whole. Mirror again.")
            return MirrorEngine(store, index, entries)
        except OSError as error:
            failure = error
    kind = DamagedMirror if isinstance(failure, FileNotFoundError) else LakeError
    raise kind(f"Can't read the mirror {store.label}: {failure}. Check access, or mirror again.")


class MirrorEngine(DuckDbEngine):
    has_views = False

    def __init__(self, store: Store, index: Index, entries: Sequence[pyarrow.Table]) -> None:
        self._store, self._index = store, index
        super().__init__(scratch_database(), is_ours=True, write=False, timeout=0)
        self.address = self.label = store.label
        self._files = PartFiles(store, index, self.main)
        if entries:
            self.connection.register("arriving", pyarrow.concat_tables(entries))
            self.connection.execute(
                "create table entries as from arriving; "
                f"create table lake as select 1 as format, {literal(index.lake_id)} as lake_id; "
                "create table samples (run text, body text); "
                "create table events (recorded_at timestamp, kind text, subject text, detail text)"
            )
            self.connection.unregister("arriving")

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        reader, files = super().batches(sql), self._files.in_use()

        def batches() -> Iterator[pyarrow.RecordBatch]:
            yield from reader
            files.clear()  # only now may they be closed

        return pyarrow.RecordBatchReader.from_batches(reader.schema, batches())

    def qualified(self, relation: Relation) -> str:
        return quote(relation.name)  # a mirror holds one namespace, whatever the reader's is

    def names(self, schema: str) -> set[str]:
        if schema.endswith("published"):
            return {current.asset for current in self._index.current}
        return set(self._index.parts) if schema.endswith("_store") else set()

    def readable(self, view: View) -> str:
        selects = [self._select(piece, view.snapshot.fields) for piece in view.snapshot.slices]
        return f"({' union all '.join(selects)})"

    def measure_part(self, store: str, part: Part) -> tuple[int, str]:
        """The part's digest was checked when its file was written; the file's own stands for it."""
        return part.rows - self._files.lost_rows(part), part.digest

    def shows(self, view: View) -> bool:
        """The index's `current` stands for the stable views. Releases have no views here."""
        listed = [(c.file, c.rows) for c in self._index.current if c.asset == view.relation.name]
        files = self._index.parts
        return listed == [
            (files[piece.part.table].path if piece.part.table in files else None, piece.rows)
            for piece in view.snapshot.slices
        ]

    def foreign(self, relations: Sequence[Relation], store: str) -> list[Relation]:
        return []

    def locate(self, built: Relation) -> Relation:
        raise _read_only(self._store)

    @contextmanager
    def transaction(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation] = ()
    ) -> Iterator[Transaction]:
        raise _read_only(self._store)

    def close(self) -> None:
        super().close()
        self._files.close()

    def _select(self, piece: Slice, fields: Sequence[Field]) -> str:
        view = self._files.view(piece)
        with translated_errors():
            rows = self.main.cursor.view(view)
            values, row = restored(rows, fields), rows.columns[-1]
        cut = f" where {quote(row)} <= {piece.rows}" if piece.is_cut else ""
        names = quote_all(field.name for field in fields)
        return f"select * from (select {', '.join(values)} from {view}{cut}) as f({names})"


def _read_only(store: Store) -> LakeError:
    return LakeError(f"{store.label} is a mirror, and can only be read. Use the lake itself.")
