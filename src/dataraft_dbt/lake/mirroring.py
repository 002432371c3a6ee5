"""Bringing a mirror up to date with the ledger."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from itertools import count
from pathlib import Path

import pyarrow
from msgspec import Struct

from dataraft_dbt.engines.duckdb.files import write_parquet
from dataraft_dbt.engines.forbidden import Forbidden
from dataraft_dbt.engines.mirror.index import Current, File, Head, Index, decode_index, encode_index
from dataraft_dbt.engines.mirror.store import Store, open_store, sha256_of
from dataraft_dbt.engines.protocol import Conflict, QueryError, from_slice
from dataraft_dbt.engines.storage import Slice
from dataraft_dbt.errors import LakeError
from dataraft_dbt.lake.lake import Lake, log
from dataraft_dbt.lake.parts import has_parts
from dataraft_dbt.lake.records import Entry, Run
from dataraft_dbt.sql.text import literal, unused_name

_MAX_LEDGER_FILES = 32
_MAX_RACES = 20
_OUR_FILE = re.compile(r"(?:ledger/entries|data/[^/]+/(\w+))-[0-9a-f]{16}\.parquet")


class Synced(Struct, frozen=True, kw_only=True):
    """What one sync did. `heads` is how far the mirror now is in each asset's history.

    `left_out` says which releases could not be copied, and why.
    """

    mirror: str
    entries: int
    files_copied: int
    files_removed: int
    heads: dict[str, int]
    left_out: tuple[str, ...] = ()


def sync(lake: Lake, destination: str | os.PathLike[str]) -> Synced:
    store = open_store(destination)
    if lake.ledger.lake_id is None or not lake.engine.has_views:
        raise LakeError(
            f"{lake.engine.label} has no ledger of its own. Mirror a lake with releases."
        )
    try:
        with store.syncing(lake.config.lock_timeout) as scratch:
            for attempt in count(1):
                try:
                    return _Sync(lake, store, scratch).run()
                except Conflict:
                    if attempt == _MAX_RACES:
                        raise
    except (OSError, QueryError) as error:
        raise LakeError(
            f"Can't mirror to {store.label}: {error}. Its readers see what they saw before. "
            "Check access and space, then run `dataraft mirror`."
        ) from None
    raise AssertionError("the loop returns or raises")


class _Uncopyable(Exception):
    """A fault of one release, which holds up no other. The text follows the release's name."""


class _Sync:
    def __init__(self, lake: Lake, store: Store, scratch: Path) -> None:
        self._lake, self._ledger, self._store, self._scratch = lake, lake.ledger, store, scratch

    def run(self) -> Synced:
        content = self._store.read_index()
        lake_id = self._ledger.lake_id or ""
        old = decode_index(content, self._store.label) if content else Index(lake_id=lake_id)
        self._require_same_lake(old)
        if content is None:
            self._commit(old)  # claims the folder before any data is in it
        present = set(self._store.paths())
        heads = self._ledger.heads()
        releases = self._ledger.kept_as_of(heads)
        parts, copied, failed = {}, 0, {}
        for run, piece in _longest_slices(releases.values()):
            file = old.parts.get(piece.part.table)
            if file is None or file.path not in present or file.rows != piece.rows:
                try:
                    file, copied = self._copy(run, piece), copied + 1
                except _Uncopyable as error:
                    if self._ledger.pruned([run.id]):
                        raise Conflict("Prunes keep overtaking the sync. Try again.") from None
                    failed[run.id] = f"release {run.id} of {run.asset} {error}"
            if file:
                parts[piece.part.table] = file
        whole = {run.id: run for run in releases.values() if _is_held(run, parts)}
        new = Index(
            lake_id=lake_id,
            heads={key: Head(head.seq, head.hash) for key, head in heads.items()},
            ledger=self._ledger_files(old, heads, present),
            parts=parts,
            current=tuple(
                Current(run.asset, run.id, parts[piece.part.table].path, piece.rows)
                for run in (whole.get(head.current_release or "") for head in heads.values())
                if run
                for piece in run.release_view.snapshot.slices
            ),
        )
        if new != old:
            self._commit(new)
        return Synced(
            mirror=self._store.label,
            entries=sum(h.seq for h in new.heads.values()) - sum(h.seq for h in old.heads.values()),
            files_copied=copied,
            files_removed=self._remove_unlisted(present, old, new),
            heads={key: _reached(head, whole) for key, head in heads.items()},
            left_out=tuple(failed.values()),
        )

    def _require_same_lake(self, index: Index) -> None:
        hashes = {head.hash for head in index.heads.values()}
        if index.lake_id != self._ledger.lake_id:
            cause = "mirrors another lake, or another namespace"
        elif len(self._ledger.entries(hash=hashes)) < len(hashes):
            cause = "has history that this lake lacks, as after a restore or a copy of the lake"
        else:
            return
        raise LakeError(f"{self._store.label} {cause}. Mirror into a new folder.")

    def _copy(self, run: Run, piece: Slice) -> File:
        log.info("Mirroring %s (%s rows)", run.asset, f"{piece.rows:,}")
        part = piece.part
        engine, store = self._lake.engine, run.release_view.snapshot.store
        advice = "Run `dataraft verify`, and prune it"
        try:
            if engine.measure_part(store, part) != (part.rows, part.digest):
                raise _Uncopyable(f"has been changed since it was published. {advice}")
            sql = f"select * from {from_slice(piece, engine.database, store)}"
            with engine.batches(sql) as reader:
                rows = reader if part.row_column else _numbered(reader)
                file = self._put(rows, f"data/{folder_of(run.asset)}/{part.table}")
        except Forbidden:
            raise  # says nothing about this release
        except (QueryError, pyarrow.ArrowException) as error:
            if not has_parts(engine, run):
                raise _Uncopyable(
                    f"can't be read: its table is gone or altered. {advice}"
                ) from None
            cause = error if isinstance(error, QueryError) else "a value doesn't fit Parquet"
            raise _Uncopyable(f"can't be read: {cause}") from None
        if file.rows != piece.rows:
            raise _Uncopyable(f"gave {file.rows:,} of its {piece.rows:,} rows. {advice}")
        return file

    def _ledger_files(
        self, old: Index, heads: dict[str, Entry], present: set[str]
    ) -> tuple[File, ...]:
        rows = sum(file.rows for file in old.ledger if file.path in present)
        is_whole = rows == sum(head.seq for head in old.heads.values())
        is_kept = is_whole and len(old.ledger) < _MAX_LEDGER_FILES
        done = {key: head.seq for key, head in old.heads.items()}
        if is_whole and done == {key: head.seq for key, head in heads.items()}:
            return old.ledger
        spans = " or ".join(
            f"(asset_key = {literal(key)} and seq between {first} and {head.seq})"
            for key, head in heads.items()
            if (first := done.get(key, 0) + 1 if is_kept else 1) <= head.seq
        )
        table = self._lake.engine.qualified(self._ledger.tables.entries.relation)
        with self._lake.engine.batches(f"select * from {table} where {spans}") as reader:
            return (*(old.ledger if is_kept else ()), self._put(reader, "ledger/entries"))

    def _put(self, reader: pyarrow.RecordBatchReader, stem: str) -> File:
        prepared = self._scratch / "file"
        prepared.unlink(missing_ok=True)
        rows = write_parquet(reader, prepared)
        digest = sha256_of(prepared)
        # A name that follows the content is never rewritten under a reader or another sync.
        file = File(f"{stem}-{digest[:16]}.parquet", digest, rows)
        self._store.put(prepared, file.path)
        return file

    def _commit(self, index: Index) -> None:
        prepared = self._scratch / "index"
        prepared.write_bytes(encode_index(index))
        self._store.replace_index(prepared)

    def _remove_unlisted(self, present: set[str], old: Index, new: Index) -> int:
        """`present` was listed before the ledger was read, so it has no newer sync's parts."""
        listed = {file.path for file in (*new.ledger, *new.parts.values())}
        replaced = {file.path for file in old.ledger}
        doomed = [
            path
            for path in present - listed
            # An unlisted ledger file may be that of a sync which can still commit.
            if (ours := _OUR_FILE.fullmatch(path)) and (ours[1] or path in replaced or new != old)
        ]
        for path in doomed:
            self._store.delete(path)
        return len(doomed)


def folder_of(asset: str) -> str:
    """The asset's name where that is safe in any file system, else a stand-in for it."""
    key = asset.lower()
    if re.fullmatch(r"[a-z0-9_][a-z0-9_-]*", key):
        return key
    return f"{re.sub(r'[^a-z0-9]+', '_', key)}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def _reached(head: Entry, whole: Collection[str]) -> int:
    """A mirror that lacks the current release is behind, though it has every entry."""
    return head.seq - bool(head.current_release and head.current_release not in whole)


def _is_held(run: Run, parts: dict[str, File]) -> bool:
    return all(
        piece.part.table in parts and piece.rows <= parts[piece.part.table].rows
        for piece in run.release_view.snapshot.slices
    )


def _longest_slices(releases: Iterable[Run]) -> Iterable[tuple[Run, Slice]]:
    """One for each part. Rows past it belong only to pruned releases, and stay out of mirrors."""
    slices = [(run, piece) for run in releases for piece in run.release_view.snapshot.slices]
    slices.sort(key=lambda pair: pair[1].rows)
    return {piece.part.table: (run, piece) for run, piece in slices}.values()


def _numbered(reader: pyarrow.RecordBatchReader) -> pyarrow.RecordBatchReader:
    """Every part's file has a row number, so that one query reads any mirror."""
    import numpy

    name = unused_name("_dataraft_row", reader.schema.names)
    schema = reader.schema.append(pyarrow.field(name, pyarrow.int64()))

    def batches() -> Iterable[pyarrow.RecordBatch]:
        done = 0
        for batch in reader:
            numbers = numpy.arange(1, batch.num_rows + 1, dtype="int64") + done
            done += batch.num_rows
            yield pyarrow.record_batch([*batch.columns, pyarrow.array(numbers)], schema=schema)

    return pyarrow.RecordBatchReader.from_batches(schema, batches())
