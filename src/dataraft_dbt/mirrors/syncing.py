"""Bringing a mirror up to date with the ledger."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow
from msgspec import Struct

from dataraft_dbt.engines.duckdb.files import write_parquet
from dataraft_dbt.engines.errors import Conflict, Forbidden, QueryError
from dataraft_dbt.engines.relations import Slice
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.ledger.entries import Entry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.mirrors.destination import Destination, sha256_of
from dataraft_dbt.mirrors.index import Current, File, Head, Index, decode_index, encode_index
from dataraft_dbt.mirrors.opening import open_destination
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.store.store import Store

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

    def require_whole(self) -> None:
        if self.left_out:
            raise LakeError(f"{self.mirror} has all else, but {'; and '.join(self.left_out)}.")


def sync(ledger: Ledger, store: Store, to: str | os.PathLike[str], timeout: float) -> Synced:
    destination = open_destination(to)
    if ledger.lake_id is None or not store.has_release_views:
        label = store.engine.label
        raise LakeError(f"{label} has no ledger of its own. Mirror a lake with releases.")
    try:
        with destination.syncing(timeout) as scratch:
            for _ in range(_MAX_RACES - 1):
                with suppress(Conflict):
                    return _Sync(ledger, store, destination, scratch).run()
            return _Sync(ledger, store, destination, scratch).run()
    except (OSError, QueryError) as error:
        raise LakeError(
            f"Can't mirror to {destination.label}: {error}. Its readers see what they saw before. "
            "Check access and space, then run `dataraft mirror`."
        ) from None


class _Uncopyable(Exception):
    """A fault of one release, which holds up no other. The text follows the release's name."""


class _Sync:
    def __init__(
        self, ledger: Ledger, store: Store, destination: Destination, scratch: Path
    ) -> None:
        self._ledger, self._store = ledger, store
        self._destination, self._scratch = destination, scratch

    def run(self) -> Synced:
        content = self._destination.read_index()
        lake_id = self._ledger.lake_id or ""
        old = decode_index(content, self._destination.label) if content else Index(lake_id=lake_id)
        self._require_same_lake(old)
        if content is None:
            self._commit(old)  # claims the folder before any data is in it
        present = set(self._destination.paths())
        heads = self._ledger.heads()
        releases = self._ledger.kept_as_of(heads)
        parts, copied, failed = {}, 0, {}
        for run, piece in _longest_slices(releases.values()):
            file = old.parts.get(piece.part.table)
            if file is None or file.path not in present or file.rows != piece.rows:
                try:
                    file, copied = self._copy(run, piece), copied + 1
                except _Uncopyable as error:
                    if self._ledger.prunes([run.id]):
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
                for piece in run.slices
            ),
        )
        if new != old:
            self._commit(new)
        return Synced(
            mirror=self._destination.label,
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
        elif not self._ledger.has_hashes(hashes):
            cause = "has history that this lake lacks, as after a restore or a copy of the lake"
        else:
            return
        raise LakeError(f"{self._destination.label} {cause}. Mirror into a new folder.")

    def _copy(self, run: Run, piece: Slice) -> File:
        log.info("Mirroring %s (%s rows)", run.asset, f"{piece.rows:,}")
        part = piece.part
        engine, store = self._store.engine, run.release_view.snapshot.store
        advice = "Run `dataraft verify`, and prune it"
        try:
            if self._store.measure(store, part) != (part.rows, part.digest):
                raise _Uncopyable(f"has been changed since it was published. {advice}")
            sql = f"select * from {engine.dialect.slice(piece, engine.database, store)}"
            with engine.batches(sql) as reader:
                rows = reader if part.row_column else _numbered(reader)
                file = self._put(rows, f"data/{folder_of(run.asset)}/{part.table}")
        except Forbidden:
            raise  # says nothing about this release
        except (QueryError, pyarrow.ArrowException) as error:
            if not self._store.has_parts(run.release_view):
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
        """The old files and one with the new entries; or one with all, to mend or merge them."""
        done = {key: head.seq for key, head in old.heads.items()}
        rows_present = sum(file.rows for file in old.ledger if file.path in present)
        is_whole = rows_present == sum(done.values())
        if is_whole and done == {key: head.seq for key, head in heads.items()}:
            return old.ledger
        kept = old.ledger
        if not is_whole or len(kept) >= _MAX_LEDGER_FILES:
            kept, done = (), {}
        spans = {k: (done.get(k, 0) + 1, h.seq) for k, h in heads.items() if h.seq > done.get(k, 0)}
        with self._ledger.stream(spans) as reader:
            return (*kept, self._put(reader, "ledger/entries"))

    def _put(self, reader: pyarrow.RecordBatchReader, stem: str) -> File:
        prepared = self._scratch / "file"
        prepared.unlink(missing_ok=True)
        rows = write_parquet(reader, prepared)
        digest = sha256_of(prepared)
        # A name that follows the content is never rewritten under a reader or another sync.
        file = File(f"{stem}-{digest[:16]}.parquet", digest, rows)
        self._destination.put(prepared, file.path)
        return file

    def _commit(self, index: Index) -> None:
        prepared = self._scratch / "index"
        prepared.write_bytes(encode_index(index))
        self._destination.replace_index(prepared)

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
            self._destination.delete(path)
        return len(doomed)


def folder_of(asset: str) -> str:
    """The asset's name where that is safe in any file system, else a stand-in for it."""
    key = asset.lower()
    if re.fullmatch(r"[a-z0-9_][a-z0-9_-]*", key):
        return key
    return f"{re.sub(r'[^a-z0-9]+', '_', key)}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def _reached(head: Entry, whole: Collection[str]) -> int:
    """A mirror that lacks the current release is behind, though it has every entry."""
    is_lacking = head.current_release and head.current_release not in whole
    return head.seq - 1 if is_lacking else head.seq


def _is_held(run: Run, parts: dict[str, File]) -> bool:
    return all(
        piece.part.table in parts and piece.rows <= parts[piece.part.table].rows
        for piece in run.slices
    )


def _longest_slices(releases: Iterable[Run]) -> Iterable[tuple[Run, Slice]]:
    """One for each part. Rows past it belong only to pruned releases, and stay out of mirrors."""
    slices = [(run, piece) for run in releases for piece in run.slices]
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
