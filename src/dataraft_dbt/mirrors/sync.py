"""Bringing a mirror up to date with the ledger."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.abilities import LocalDatabase
from dataraft_dbt.engines.duckdb.files import write_parquet
from dataraft_dbt.engines.errors import Conflict, Forbidden, QueryError
from dataraft_dbt.engines.part_file import text_column
from dataraft_dbt.engines.relations import Part
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.ledger.entries import Entry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run, lineage_of, users_by_part
from dataraft_dbt.mirrors import progress
from dataraft_dbt.mirrors.destination import Destination, sha256_of
from dataraft_dbt.mirrors.index import Current, File, Head, Index, decode_index
from dataraft_dbt.mirrors.locate import open_destination
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import TEXT
from dataraft_dbt.store.shown_values import PartRows, rows_shown
from dataraft_dbt.store.store import Store

_MAX_LEDGER_FILES = 32
_MAX_RACES = 20
_ADVICE = "Run `dataraft verify`, and prune it"
_OUR_FILE = re.compile(r"(?:ledger/entries|data/[^/]+/(\w+))-[0-9a-f]{16}\.parquet")


class Synced(Struct, frozen=True, kw_only=True):
    """What one sync of a mirror did.

    Attributes:
        mirror: The mirror's folder or S3 URL.
        entries: How many ledger entries it gained.
        files_copied: How many files of rows were written, not counting those in `current/`.
        files_removed: How many files were deleted, as after a prune or an erasure.
        heads: The number of the last ledger entry that it has, by asset name in lower case.
        left_out: Why a release could not be copied, for each such release. `mirror` then raises.
    """

    mirror: str
    entries: int
    files_copied: int
    files_removed: int
    heads: dict[str, int]
    left_out: tuple[str, ...] = ()

    def require_whole(self) -> None:
        """Raise if the sync had to leave any release out."""
        if self.left_out:
            raise LakeError(f"{self.mirror} has all else, but {'; and '.join(self.left_out)}.")


def sync(ledger: Ledger, store: Store, to: str | os.PathLike[str], timeout: float) -> Synced:
    """Copy to a mirror what it lacks of the ledger and the releases, and remove what was pruned."""
    destination = open_destination(to)
    if ledger.lake_id is None or not store.has_release_views:
        label = store.engine.label
        raise LakeError(f"{label} has no ledger of its own. Mirror a lake with releases.")
    try:
        with destination.syncing(timeout) as scratch:
            attempt = _Sync(ledger, store, destination, scratch).run
            for _ in range(_MAX_RACES - 1):
                with suppress(Conflict):
                    return attempt()
            return attempt()
    except (OSError, QueryError) as error:
        raise LakeError(
            f"Can't mirror to {destination.label}: {error}. Its readers still get whole releases. "
            "Check access and space, then run `dataraft mirror`."
        ) from None


class _Uncopyable(Exception):
    """A fault of one release, which holds up no other."""


class _Sync:
    """One sync of one mirror."""

    def __init__(
        self, ledger: Ledger, store: Store, destination: Destination, scratch: Path
    ) -> None:
        self._ledger, self._store = ledger, store
        self._destination, self._scratch = destination, scratch
        self._known = progress.reached(ledger)
        self._sound: set[Part] = set()
        self._rewritten: set[str] = set()  # a sync that beat us doesn't know that we did

    def run(self) -> Synced:
        """Copy what is missing, commit the index, remove old files, and then write `current/`."""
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
        whole, engine = dict(releases), self._store.engine
        for part, users in users_by_part(releases.values()).items():
            file = old.parts.get(part.table)
            try:
                with self._reading(users[0]):
                    shown = rows_shown(engine, part, lineage_of(users))
                    fields = users[0].release_view.snapshot.fields_of(part)
                    texts = tuple(f.name for f in fields if engine.dialect.needs_its_text(f))
                    if not (file and file.path in present and _holds(file, shown, texts)):
                        file, copied = self._copy(users[0], part, shown, texts), copied + 1
            except _Uncopyable as error:
                failed[users[0].id] = str(error)
                whole = {key: run for key, run in whole.items() if file or run not in users}
            if file:
                parts[part.table] = file
        wanted = {k: run for k, h in heads.items() if (run := whole.get(h.current_release or ""))}
        new = Index(
            lake_id=lake_id,
            heads={key: Head(head.seq, head.hash) for key, head in heads.items()},
            ledger=self._ledger_files(old, heads, present),
            parts=parts,
            current=self._still_current(old, wanted, present),
            peers=tuple(sorted({*old.peers, *self._known} - {self._destination.label})),
            readers=self._readers(heads),
        )
        if new != old:
            self._commit(new)
        removed = self._remove_unlisted(present, old, new)
        failed = self._write_current(new, wanted, present) | failed
        return Synced(
            mirror=self._destination.label,
            entries=sum(h.seq for h in new.heads.values()) - sum(h.seq for h in old.heads.values()),
            files_copied=copied,
            files_removed=removed,
            heads={k: _reached(head, whole.keys() - failed.keys()) for k, head in heads.items()},
            left_out=tuple(failed.values()),
        )

    def _readers(self, keys: Collection[str]) -> dict[str, tuple[str, ...] | None]:
        """Read the roles that are recorded for these assets' models, on an engine with roles."""
        recorded = self._ledger.readers()[0] if self._store.engine.grants else {}
        return {
            key: None if roles is None else tuple(sorted(roles))
            for key, roles in sorted(recorded.items())
            if key in keys
        }

    def _still_current(
        self, old: Index, wanted: dict[str, Run], present: set[str]
    ) -> dict[str, Current]:
        """The files in `current/` that need no change. The index vouches for no others."""
        return {
            key: replace(known, release=run.id, published_at=run.recorded_at)
            for key, run in wanted.items()
            if (known := old.current.get(key))
            and known.digest == run.release_view.snapshot.digest
            and (known.file.path, known.file.rows) == (current_path(key), run.rows)
            and known.file.path in present
            and key not in self._rewritten
            and self._destination.is_last_put(known.file)
        }

    def _write_current(
        self, index: Index, wanted: dict[str, Run], present: set[str]
    ) -> dict[str, str]:
        """Write the missing files of `current/`. Gives, by release id, why any could not be."""
        current, failed, engine = dict(index.current), {}, self._store.engine
        for key in sorted(wanted.keys() - current.keys()):
            run, view = wanted[key], wanted[key].release_view
            self._rewritten.add(key)
            try:
                with self._reading(run):
                    self._require_sound(run, run.parts)
                    with engine.batches(f"select * from {engine.readable(view)} as t") as reader:
                        file = self._prepared(reader, current_path(key), run.rows)
                self._destination.put_again(self._scratch / "file", file)
                current[key] = Current(run.id, view.snapshot.digest, file, run.recorded_at)
            except _Uncopyable as error:
                failed[run.id] = str(error)
        for key in index.heads.keys() - current.keys():
            if current_path(key) in present:
                self._destination.require_same_index()
                self._destination.delete(current_path(key))
        if current != index.current:
            self._commit(replace(index, current=current))
        return failed

    def _require_same_lake(self, index: Index) -> None:
        """Raise unless the mirror is of this lake, and has no history that the lake lacks."""
        hashes = {head.hash for head in index.heads.values()}
        if index.lake_id != self._ledger.lake_id:
            cause = "mirrors another lake, or another namespace"
        elif not self._ledger.has_hashes(hashes):
            cause = "has history that this lake lacks, as after a restore or a copy of the lake"
        else:
            return
        raise LakeError(f"{self._destination.label} {cause}. Mirror into a new folder.")

    def _copy(self, run: Run, part: Part, shown: PartRows, texts: tuple[str, ...]) -> File:
        """Write the rows of a part that releases show into a file of the mirror."""
        log.info("Mirroring %s", run.asset)
        self._require_sound(run, [part])
        engine, snapshot = self._store.engine, run.release_view.snapshot
        quote, names = engine.dialect.quote, [field.name for field in snapshot.fields_of(part)]
        more = "".join(
            f", {engine.dialect.cast(quote(name), TEXT)} as {quote(text_column(names, name))}"
            for name in texts
        )
        with engine.batches(f"select *{more} from ({shown.query}) as t") as reader:
            is_numbered = part.row_column or part in snapshot.side_parts
            rows = reader if is_numbered else _numbered(reader, len(names))
            file = self._put(rows, f"data/{folder_of(run.asset)}/{part.table}", shown.count)
        collations = engine.collations(shown.query) if isinstance(engine, LocalDatabase) else {}
        return replace(
            file,
            texts=texts,
            collations=collations,
            blank=shown.blank,
            blank_values=shown.blank_values,
        )

    def _require_sound(self, run: Run, parts: Iterable[Part]) -> None:
        """Raise `_Uncopyable` if any of the parts no longer has its digest."""
        store = run.release_view.snapshot.store
        for part in set(parts) - self._sound:
            if self._store.measure(store, part) != (part.rows, part.digest):
                raise _Uncopyable(f"has been changed since it was published. {_ADVICE}")
            self._sound.add(part)

    @contextmanager
    def _reading(self, run: Run) -> Iterator[None]:
        """Turn a fault with a release's rows in the block into an `_Uncopyable` that names it."""
        try:
            yield
            return
        except Forbidden:
            raise  # says nothing about this release
        except _Uncopyable as error:
            fault = str(error)
        except (QueryError, pyarrow.ArrowException) as error:
            cause = error if isinstance(error, QueryError) else "a value doesn't fit Parquet"
            if not self._store.has_parts(run.release_view):
                cause = f"its table is gone or altered. {_ADVICE}"
            fault = f"can't be read: {cause}"
        if self._ledger.prunes([run.id]) or self._ledger.run(run.id).snapshot != run.snapshot:
            raise Conflict("Prunes or erasures keep overtaking the sync. Try again.")
        raise _Uncopyable(f"release {run.id} of {run.asset} {fault}")

    def _ledger_files(
        self, old: Index, heads: dict[str, Entry], present: set[str]
    ) -> tuple[File, ...]:
        """Write the new entries, or all if files are lost or too many. Gives the ledger's files."""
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

    def _put(self, reader: pyarrow.RecordBatchReader, stem: str, rows: int | None = None) -> File:
        """Write rows into the mirror as a Parquet file, whose name ends in its hash."""
        file = self._prepared(reader, stem, rows)
        # A name that follows the content is never rewritten under a reader or another sync.
        file = replace(file, path=f"{stem}-{file.sha256[:16]}.parquet")
        self._destination.put(self._scratch / "file", file.path)
        return file

    def _prepared(self, reader: pyarrow.RecordBatchReader, path: str, rows: int | None) -> File:
        """Write rows to a scratch file, and raise unless there are as many as expected."""
        prepared = self._scratch / "file"
        prepared.unlink(missing_ok=True)
        if (written := write_parquet(reader, prepared)) != rows and rows is not None:
            raise _Uncopyable(f"gave {written:,} of its {rows:,} rows. {_ADVICE}")
        return File(path, sha256_of(prepared), written)

    def _commit(self, index: Index) -> None:
        """Replace the mirror's index, which makes the sync visible to readers."""
        self._destination.write_index(index, self._scratch)

    def _remove_unlisted(self, present: set[str], old: Index, new: Index) -> int:
        """Delete our files that the new index doesn't list, and count them.

        `present` was listed before the ledger was read, so it has no newer sync's parts.
        """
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


def _holds(file: File, shown: PartRows, texts: tuple[str, ...]) -> bool:
    """Say whether a part's file already has just the rows and values that releases show."""
    wanted = (shown.count, texts, shown.blank, shown.blank_values)
    return (file.rows, file.texts, file.blank, file.blank_values) == wanted


def _reached(head: Entry, whole: Collection[str]) -> int:
    """Give the mirror's place in an asset's history: one less if it lacks the current release."""
    is_lacking = head.current_release and head.current_release not in whole
    return head.seq - 1 if is_lacking else head.seq


def current_path(key: str) -> str:
    """Give the path of an asset's file in `current/`."""
    return f"current/{folder_of(key)}.parquet"


def _numbered(reader: pyarrow.RecordBatchReader, place: int) -> pyarrow.RecordBatchReader:
    """Add a column of row numbers to a stream, so that every part's file has one."""
    import numpy

    name = unused_name("_dataraft_row", reader.schema.names)
    schema = reader.schema.insert(place, pyarrow.field(name, pyarrow.int64()))

    def batches() -> Iterable[pyarrow.RecordBatch]:
        done = 0
        for batch in reader:
            numbers = numpy.arange(1, batch.num_rows + 1, dtype="int64") + done
            done += batch.num_rows
            columns = [*batch.columns[:place], pyarrow.array(numbers), *batch.columns[place:]]
            yield pyarrow.record_batch(columns, schema=schema)

    return pyarrow.RecordBatchReader.from_batches(schema, batches())
