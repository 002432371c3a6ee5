"""A mirror's files for a reader: checked against their hashes, and safe from a later sync."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

import pyarrow
import pyarrow.parquet

from dataraft_dbt.engines.duckdb.part_loader import parquet_scan
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.names import first_name
from dataraft_dbt.engines.relations import Part, Snapshot
from dataraft_dbt.errors import LakeError, ReleasePruned
from dataraft_dbt.mirrors.destination import Destination, sha256_of
from dataraft_dbt.mirrors.index import DamagedMirror, File, Index, decode_index

_MAX_OPEN_FILES = 64


def read_entries(destination: Destination, file: File) -> pyarrow.Table:
    """Read one of the ledger's files, after checking its hash."""
    with destination.local(file.path) as path:
        if sha256_of(path) != file.sha256:
            raise _changed(destination, file)
        with pyarrow.parquet.ParquetFile(path) as entries:
            return entries.read()


class OpenFile:
    """A part's file, which stays at `path` until it is closed or nothing refers to it."""

    def __init__(self, destination: Destination, file: File) -> None:
        held = ExitStack()
        self.file, self.path = file, held.enter_context(destination.local(file.path))
        self.close = weakref.finalize(self, held.close)
        self.view = f"file_{token_hex(8)}"
        self.scan = parquet_scan(self.path)


class PartFiles:
    """The files that were read last, each behind a view in `session`."""

    def __init__(self, destination: Destination, index: Index, session: Session) -> None:
        self._destination, self._session = destination, session
        self._first = self._latest = index
        self._open: dict[str, OpenFile] = {}
        # One name in /dev/fd stands for different files in turn.
        session.run("set enable_external_file_cache = false")

    def view(self, part: Part) -> str:
        """Open and check a part's file, and give the name of a view of its rows."""
        table = part.table
        if (known := self._open.pop(table, None)) and sha256_of(known.path) == known.file.sha256:
            found = known
        else:
            if known:
                self._forget(known)
            found = self._checked(part)
            self._session.run(f"create view {found.view} as from {found.scan}")
        self._open[table] = found
        if len(self._open) > _MAX_OPEN_FILES:
            self._forget(self._open.pop(next(iter(self._open))))
        return found.view

    def hold_all_of(self, snapshot: Snapshot) -> bool:
        """Say whether the snapshot's open files surely have all its rows, without a count."""
        files = [(self._open[piece.part.table].file, piece) for piece in snapshot.slices]
        first = self._first.parts
        return all(f == first.get(p.part.table) and f.rows >= p.shown for f, p in files)

    def require_rows(self, snapshot: Snapshot, found: int) -> None:
        """Raise unless `found`, the count of rows in the snapshot's files, is all of its rows."""
        files = {p.part.table: self._open[p.part.table].file for p in snapshot.slices}
        lacks_a_column = any(
            set(file.blank).difference(snapshot.constant_columns)
            for table, file in files.items()
            if file != self._first.parts.get(table)
        )
        if found != snapshot.rows or lacks_a_column:
            raise self._absent(snapshot.slices[0].part, has_lost_rows=self._latest != self._first)

    def is_current(self, asset: str, snapshot: Snapshot) -> bool:
        """Whether the asset's file in `current/` is the release, or a sync has been at it since."""
        known = self._first.current.get(asset.lower())
        if known and (known.digest, known.file.rows) == (snapshot.digest, snapshot.rows):
            with suppress(FileNotFoundError), self._destination.local(known.file.path) as path:
                if sha256_of(path) == known.file.sha256:
                    return True
        return self._read_index().current.get(asset.lower()) != known

    def lost_rows(self, part: Part) -> int:
        """Count how many rows fewer the part's file has than the index says."""
        found = self._checked(part)
        [(rows,)] = self._session.run(f"select count(*) from {found.scan}")
        found.close()
        return found.file.rows - int(rows)

    @contextmanager
    def for_loading(self, part: Part) -> Iterator[Path]:
        """Give a checked local path to the file that the part had when the mirror was opened."""
        file = self._first.parts[part.table]
        with self._destination.named(file.path) as path:
            if sha256_of(path) != file.sha256:
                raise _changed(self._destination, file)
            yield path

    def in_use(self) -> list[OpenFile]:
        """List the open files, which stay readable as long as the caller keeps the list."""
        return list(self._open.values())

    def close(self) -> None:
        self._open.clear()

    def _forget(self, file: OpenFile) -> None:
        """Drop the view through which a part's file was read."""
        self._session.run(f"drop view {file.view}")

    def _checked(self, part: Part) -> OpenFile:
        """Open a part's file, and raise if it doesn't have the hash that the index gives."""
        try:
            found = self._opened(part)
            if sha256_of(found.path) == found.file.sha256:
                return found
        except OSError as error:
            raise LakeError(
                f"Can't read {self._destination.label}: {error}. Check access."
            ) from None
        found.close()
        raise _changed(self._destination, found.file)

    def _opened(self, part: Part) -> OpenFile:
        """Open a part's file, or else the one that a sync has put in its place after a prune."""
        while True:
            if file := _file_of(part, self._latest):
                with suppress(FileNotFoundError):
                    return OpenFile(self._destination, file)
            self._latest = self._read_index()
            if _file_of(part, self._latest) == file:
                raise self._absent(part, has_lost_rows=not file and part.table in self._first.parts)

    def _read_index(self) -> Index:
        """Read the mirror's index as it is now."""
        return decode_index(self._destination.read_index() or b"", self._destination.label)

    def _absent(self, part: Part, has_lost_rows: bool) -> Exception:
        """Word the error for rows that the mirror lacks: pruned meanwhile, or never copied."""
        if has_lost_rows:
            return ReleasePruned(
                f"The release has been pruned since {self._destination.label} was opened. Open the "
                "mirror again, and read another."
            )
        return DamagedMirror(
            f"{self._destination.label} lacks rows of this release ({part.table}). Run "
            "`dataraft mirror`, which copies them or says why it can't."
        )


def _file_of(part: Part, index: Index) -> File | None:
    """Find a part's file in the index, or else that of the trimmed part which replaced it."""
    name = first_name(part.table)
    trimmed = (file for table, file in index.parts.items() if first_name(table) == name)
    return index.parts.get(part.table) or next(trimmed, None)


def _changed(destination: Destination, file: File) -> DamagedMirror:
    """Word the error for a file whose hash is no longer the recorded one."""
    return DamagedMirror(
        f"{file.path} in {destination.label} has changed since it was mirrored. "
        "Delete that file, and run `dataraft mirror`."
    )
