"""A mirror as a lake that can only be read. An in-memory DuckDB scans the files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NoReturn

import pyarrow
from msgspec.structs import replace

from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.duckdb.files import restored, scratch_database
from dataraft_dbt.engines.duckdb.part_loader import parquet_scan, unglobbed
from dataraft_dbt.engines.duckdb.session import translated_errors
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.relations import Part, Relation, Snapshot, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.mirrors.destination import Destination
from dataraft_dbt.mirrors.index import INDEX, DamagedMirror, Index, decode_index
from dataraft_dbt.mirrors.locate import open_destination
from dataraft_dbt.mirrors.part_files import PartFiles, read_entries
from dataraft_dbt.sql.standard import literal, quote, quote_all
from dataraft_dbt.sql.types import Field
from dataraft_dbt.store.store import Store

_READ_ATTEMPTS = 3


def open_mirror(location: str | os.PathLike[str], *, write: bool) -> MirrorEngine:
    """Open a mirror for reading. Tries again if a sync replaces the ledger's files meanwhile."""
    destination = open_destination(location)
    if write:
        raise _read_only(destination.label)
    failure: OSError | None = None
    # A sync may merge the ledger's files between our reading the index and reading them.
    for _ in range(_READ_ATTEMPTS):
        try:
            if (content := destination.read_index()) is None:
                raise LakeError(
                    f"{destination.label} is neither a database nor a mirror. Check the path; "
                    "`dataraft mirror` makes one."
                )
            index = decode_index(content, destination.label)
            entries = [read_entries(destination, file) for file in index.ledger]
            if sum(map(len, entries)) != sum(head.seq for head in index.heads.values()):
                raise DamagedMirror(
                    f"The ledger in {destination.label} is not whole. Mirror again."
                )
            return MirrorEngine(destination, index, entries)
        except OSError as error:
            failure = error
    kind = DamagedMirror if isinstance(failure, FileNotFoundError) else LakeError
    raise kind(
        f"Can't read the mirror {destination.label}: {failure}. Check access, or mirror again."
    )


class MirrorEngine(DuckDbEngine):
    """A mirror as an engine: a DuckDB in memory, with the ledger loaded and the parts as files."""

    def __init__(
        self, destination: Destination, index: Index, entries: Sequence[pyarrow.Table]
    ) -> None:
        super().__init__(scratch_database(), write=False, timeout=0)
        self.index, self.is_ours = index, True
        self.address = self.label = destination.label
        self.files = PartFiles(destination, index, self.main)
        if entries:
            self.connection.register("arriving", pyarrow.concat_tables(entries))
            self.connection.execute(
                "create table entries as from arriving; "
                f"create table lake as select {index.format} as format, "
                f"{literal(index.lake_id)} as lake_id; "
                "create table samples (run text, body text); "
                "create table events (recorded_at timestamp, kind text, subject text, detail text)"
            )
            self.connection.unregister("arriving")

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        reader, files = super().batches(sql), self.files.in_use()

        def batches() -> Iterator[pyarrow.RecordBatch]:
            yield from reader
            files.clear()  # only now may they be closed

        return pyarrow.RecordBatchReader.from_batches(reader.schema, batches())

    def qualified(self, relation: Relation) -> str:
        return quote(relation.name)  # a mirror holds one namespace, whatever the reader's is

    def readable(self, view: View) -> str:
        snapshot = view.snapshot
        sql = self._reading(snapshot, is_for_others=False)
        if not self.files.hold_all_of(snapshot):
            self.files.require_rows(snapshot, self.rows(f"select count(*) from {sql}")[0][0])
        return sql

    def readable_elsewhere(self, view: View) -> str:
        """Give what follows FROM for a release in another DuckDB, until a prune changes a file."""
        self.readable(view)
        return self._reading(view.snapshot, is_for_others=True)

    def current_file(self, asset: str) -> str:
        """Give what follows FROM in another DuckDB, for whichever release is current by then."""
        if not (current := self.index.current.get(asset.lower())):
            raise LakeError(
                f"{self.label} has no file of {asset} in current/. Run `dataraft mirror` first."
            )
        return self.scan(current.file.path)

    def published_at_query(self, asset: str) -> str:
        """Give SQL, for another DuckDB, for when the release in `current_file` was published."""
        member = self.dialect.json.member_named
        current = member(member("content", "current"), asset.lower())
        index = literal(unglobbed(f"{self.label}/{INDEX}"))
        return f"select cast({current} ->> 'published_at' as timestamp) from read_text({index})"

    def scan(self, path: str) -> str:
        """What another DuckDB puts after FROM to read one of the mirror's files."""
        return parquet_scan(f"{self.label}/{path}")

    def _reading(self, snapshot: Snapshot, *, is_for_others: bool) -> str:
        """Give what follows FROM to read a snapshot from its files, here or in another DuckDB."""
        # Columns go by their places: DuckDB can't tell apart names that differ only in case.
        stand_ins = {field: Field(f"c{n}", field.type) for n, field in enumerate(snapshot.fields)}
        constant = [field for field in snapshot.fields if field.name in snapshot.constant_columns]
        renamed = replace(
            snapshot.with_parts(lambda part: replace(part, row_column="number")),
            fields=tuple(stand_ins.values()),
            constant_columns=tuple(stand_ins[field].name for field in constant),
        )
        tables = {}
        for part in snapshot.parts:
            view = self.files.view(part)
            source = self.scan(self.index.parts[part.table].path) if is_for_others else view
            if part != snapshot.removed:
                listed = self._restored(view, snapshot.fields_of(part), stand_ins)
                source = f"(select {listed} from {source})"
            tables[part.table] = source
        select = Layout(self.dialect, renamed, table_of=lambda part: tables[part.table]).select()
        return f"(select * from ({select}) as f({quote_all(f.name for f in snapshot.fields)}))"

    def locate(self, built: Relation) -> NoReturn:
        raise _read_only(self.label)

    def close(self) -> None:
        super().close()
        self.files.close()

    def _restored(self, view: str, fields: Sequence[Field], stand_ins: dict[Field, Field]) -> str:
        """Give the SELECT list that turns a part's file back into the release's types."""
        with translated_errors():
            rows = self.main.cursor.view(view)
            values = zip(restored(rows, fields), fields, strict=True)
        listed = [f"{value} as {stand_ins[field].name}" for value, field in values]
        listed += [f"{quote(name)} as number" for name in rows.columns[len(fields) :][:1]]
        return ", ".join(listed)


class MirrorStore(Store):
    """The files in `current/` stand for the stable views. Releases have no views here."""

    engine: MirrorEngine
    has_release_views = False

    def changing(self, assets: Sequence[str], sources: Sequence[Relation]) -> NoReturn:
        """Refuse to begin a change, since a mirror can only be read."""
        raise _read_only(self.engine.label)

    def names(self, schema: str) -> set[str]:
        if schema == self.published:
            return set(self.engine.index.current)
        return set(self.engine.index.parts) if schema == self.schema else set()

    def foreign(self, relations: Sequence[Relation]) -> list[Relation]:
        """List no relation, since a mirror holds nothing of anyone else's."""
        return []

    def wrong_views(self, wanted: Sequence[View]) -> list[View]:
        """List the stable views whose file in `current/` doesn't show the wanted release."""
        if self.engine.index.format == 1:  # which has no such files
            return []
        return [v for v in wanted if not self.engine.files.is_current(v.relation.name, v.snapshot)]

    def measure(self, schema: str, part: Part) -> tuple[int, str]:
        """Give a part's rows and digest, once its file has been checked against the index."""
        return part.rows - self.engine.files.lost_rows(part), part.digest


def _read_only(mirror: str) -> LakeError:
    """Word the error for an attempt to change a mirror."""
    return LakeError(f"{mirror} is a mirror, and can only be read. Use the lake itself.")
