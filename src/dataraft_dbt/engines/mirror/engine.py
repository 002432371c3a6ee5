"""The engine protocol on a mirror, for reading. An in-memory DuckDB scans the files."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.duckdb.files import restored, scratch_database
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.mirror.index import DamagedMirror, File, Index, decode_index
from dataraft_dbt.engines.mirror.store import Store, open_store
from dataraft_dbt.engines.protocol import Transaction
from dataraft_dbt.engines.storage import Part, Relation, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import literal, quote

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
            entries = [_read_entries(store, file) for file in index.ledger]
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
        self._datasets: dict[str, Any] = {}
        super().__init__(scratch_database(), is_ours=True, timeout=0)
        self.address = self.label = store.label
        if entries:
            self.connection.register("arriving", pyarrow.concat_tables(entries))
            self.connection.execute(
                "create table entries as from arriving; "
                f"create table lake as select 1 as format, {literal(index.lake_id)} as lake_id; "
                "create table samples (run text, body text); "
                "create table events (recorded_at timestamp, kind text, subject text, detail text)"
            )
            self.connection.unregister("arriving")

    def session(self) -> Session:
        session = super().session()
        for name, dataset in self._datasets.items():
            session.cursor.register(name, dataset)
        return session

    def qualified(self, relation: Relation) -> str:
        return quote(relation.name)  # a mirror holds one namespace, whatever the reader's is

    def names(self, schema: str) -> set[str]:
        if schema.endswith("published"):
            return {current.asset for current in self._index.current}
        return set(self._index.parts) if schema.endswith("_store") else set()

    def readable(self, view: View) -> str:
        if any(piece.rows > self._file(piece.part).rows for piece in view.snapshot.slices):
            raise DamagedMirror(f"{self.label} lacks rows of this release. Mirror again.")
        columns = ", ".join(map(restored, view.snapshot.fields))
        selects = [
            f"select {columns} from {self._scan(piece.part)}"
            + (f" where {quote(piece.part.row_column)} <= {piece.rows}" if piece.is_cut else "")
            for piece in view.snapshot.slices
        ]
        return f"({' union all '.join(selects)})"

    def measure_part(self, store: str, part: Part) -> tuple[int, str]:
        """The part's digest was checked when its file was written; the file's own stands for it."""
        file = self._file(part)
        try:
            found = self._store.sha256(file.path)
        except OSError as error:
            raise LakeError(f"Can't read {file.path}: {error}") from None
        if found != file.sha256:
            return part.rows, f"sha256:{found}"
        [(rows,)] = self.rows(f"select count(*) from {self._scan(part)}")
        return rows + part.rows - file.rows, part.digest

    def shows(self, view: View) -> bool:
        """The index's `current` stands for the stable views. Releases have no views here."""
        if not view.relation.schema.endswith("published"):
            return True
        listed = [(c.file, c.rows) for c in self._index.current if c.asset == view.relation.name]
        slices = view.snapshot.slices
        return listed == [(self._file(piece.part).path, piece.rows) for piece in slices]

    def foreign(self, relations: Sequence[Relation], store: str) -> list[Relation]:
        return []

    def locate(self, built: Relation) -> Relation:
        raise _read_only(self._store)

    @contextmanager
    def transaction(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation] = ()
    ) -> Iterator[Transaction]:
        raise _read_only(self._store)

    def _file(self, part: Part) -> File:
        if part.table not in self._index.parts:
            raise DamagedMirror(f"{self.label} has no file for {part.table}. Mirror again.")
        return self._index.parts[part.table]

    def _scan(self, part: Part) -> str:
        try:
            source = self._datasets.get(part.table) or self._store.scannable(self._file(part).path)
        except (OSError, pyarrow.ArrowException) as error:
            raise DamagedMirror(f"Can't read {self.label}: {error}. Mirror again.") from None
        if isinstance(source, Path):
            exactly = re.sub(r"[*?\[]", r"[\g<0>]", str(source))
            return f"read_parquet({literal(exactly)}, hive_partitioning = false)"
        self._datasets[part.table] = source
        self.main.cursor.register(part.table, source)
        return quote(part.table)


def _read_entries(store: Store, file: File) -> pyarrow.Table:
    with closing(store.open(file.path)) as opened:
        content = opened.read()
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise DamagedMirror(f"{file.path} in {store.label} has changed. Mirror into a new folder.")
    return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read()


def _read_only(store: Store) -> LakeError:
    return LakeError(f"{store.label} is a mirror, and can only be read. Use the lake itself.")
