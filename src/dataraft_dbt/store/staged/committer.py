"""A change around one statement that either takes the ledger's next places or fails.

Before it: candidates, a note of what is to follow, parts and relays, all inside the store.
After it: the views and drops in the note, done by this writer or else by the next.
"""

from __future__ import annotations

import random
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.atomic import Measuring
from dataraft_dbt.engines.digesting import Digesting, Measured
from dataraft_dbt.engines.errors import (
    Collision,
    Conflict,
    NoAnswer,
    NotFound,
    QueryError,
    not_stored,
)
from dataraft_dbt.engines.names import part_name
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import Change, Part, Relation, Snapshot, Table
from dataraft_dbt.engines.staged import MAX_TEXT, Action, StagedEngine
from dataraft_dbt.errors import LakeBusy, LakeError, log
from dataraft_dbt.sql.text import Row
from dataraft_dbt.store.committer import Candidate, Committer, Rewrite, altered
from dataraft_dbt.store.staged.finish_commit import Finisher, recover, unfinished_message
from dataraft_dbt.store.staged.notes import (
    Fate,
    Note,
    Shown,
    candidate_name,
    claims_at,
    fate,
    listing,
    note_of,
    writing_note,
)

_LEAST_TRIES = 3


class _Frozen(Struct, frozen=True):
    """Where a candidate's table came from, and the snapshot whose part it may turn out to equal."""

    source: Relation
    earlier: Snapshot | None


class _Twin(NamedTuple):
    """A candidate, and the earlier snapshot that the ledger says it equals."""

    candidate: Candidate
    earlier: Snapshot


class StagedCommitter(Committer):
    """Commits a change on a `StagedEngine`."""

    _entries: Table

    def __init__(self, engine: StagedEngine, store: str) -> None:
        super().__init__(engine, store)
        self._engine, self._finisher = engine, Finisher(engine, store)
        self._token = secrets.token_hex(6)
        self._heads: Mapping[str, int] = {}
        self._listed: set[str] = set()
        self._candidates: list[str] = []
        self._frozen: dict[str, _Frozen] = {}  # by the candidate's table
        self._reused: list[str] = []
        self._to_undo: Note | None = None
        self._may_insert_late = False

    def resume(self, entries: Table, heads: Mapping[str, int]) -> None:
        self._entries, self._heads = entries, heads
        self._listed = listing(self._engine, self._store)
        recover(self._engine, self._store, entries.relation, self._listed, heads)

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Candidate]:
        candidates = []
        for one, (source, earlier) in zip(super().freeze(sources), sources, strict=True):
            [part] = one.snapshot.parts
            digesting = self._digesting(one.snapshot)
            self._frozen[part.table] = _Frozen(source, earlier)
            self._measuring[part.table] = digesting.rows_and_digest
            notes = self._engine.notes_on_copy(source)
            candidates.append(replace(one, notes=notes, digesting=digesting))
        return candidates

    def stored_once(self, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """Give each candidate over the earlier snapshot's part, if that is the very same table.

        The part is inspected and read again, since nothing keeps its owner from changing it. No
        other writer can drop it without an entry for the asset, which makes this commit lose.
        """
        each_table = self._engine.each_table
        with self._writing():
            due = [one for one in candidates if one.digesting and one.digesting.is_due]
            each_table(_measured, due, lambda one: one.source)
            twins = self._twins(candidates)
            are_same = each_table(self._has_same_rows, twins, lambda twin: twin.candidate.source)
        shared = {}
        for candidate, earlier in compress(twins, are_same):
            [part] = earlier.parts
            self._reused.append(part.table)
            shared[self._table(candidate.snapshot)] = replace(
                candidate, snapshot=earlier, shared=part.rows
            )
        return [shared.get(self._table(one.snapshot), one) for one in candidates]

    def _twins(self, candidates: Sequence[Candidate]) -> list[_Twin]:
        """Pair each candidate with its earlier snapshot, if their digests and columns agree.

        The catalog must also show the earlier part to be as it was made.
        """
        twins = {
            self._table(earlier): _Twin(one, earlier)
            for one in candidates
            if (earlier := self._frozen[one.snapshot.parts[0].table].earlier)
            and earlier.fields == one.snapshot.fields
            and earlier.parts[0].digest == _measured(one).digest
            and _measured(one).unhashed is not None
        }
        if parts := {part: self._table(twin.candidate.snapshot) for part, twin in twins.items()}:
            with suppress(QueryError):  # one is gone
                found = self._engine.fields_if_reusable(parts)
                return [one for part, one in twins.items() if found.get(part) == one.earlier.fields]
        return []

    def _has_same_rows(self, twin: _Twin) -> bool:
        """Say whether the earlier part still has the candidate's rows."""
        with suppress(QueryError):  # it has just been dropped
            return self._digesting(twin.earlier).measured() == _measured(twin.candidate)
        return False

    def _table(self, snapshot: Snapshot) -> Relation:
        """Give the table of a snapshot's one part."""
        [part] = snapshot.parts
        return Relation(self._store, part.table)

    def _digesting(self, snapshot: Snapshot) -> Digesting:
        """Prepare to measure a snapshot's part."""
        return Digesting(self._engine, self._table(snapshot), snapshot.fields)

    def commit(self, change: Change) -> None:
        engine = self._engine
        note = replace(note_of(change, self._entries, self._token), reused=tuple(self._reused))
        with self._writing():
            self._create(change)
            if note.claims:
                engine.require_fit(self._entries)
            if engine.grants and (change.access or change.new_access):
                engine.grants.admit_readers(change)
            if note.claims:
                self._stage(note, change)
                self._finisher.prepare(note)
            for table, rows in change.insert.items():
                if table != self._entries and not (table.key and table in change.create):
                    self._insert(table, rows)
        if not note.claims:
            return
        self.at_commit_point()
        self._claim(note, change.insert[self._entries])
        try:
            self.problems += self._finisher.finish(note, self._entries.relation, self._listed)
        except LakeError as error:
            self.problems.append(unfinished_message(note, error))
            log.warning("%s", self.problems[-1])

    def close(self) -> None:
        """Drop the candidates that weren't kept, and undo a commit that has lost."""
        with suppress(LakeError):  # a later writer clears them away
            self._finisher.discard(self._candidates)
            if self._to_undo:
                self._finisher.undo(self._to_undo, keep_note=self._may_insert_late)

    def _copy(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Snapshot]:
        targets = self._new_candidates(len(sources))
        with self._writing():
            if not self._listed:
                self._engine.create_schemas([self._store])
            return self._engine.freeze([live for live, _ in sources], targets)

    def _load(self, file: PartFile) -> str:
        if not (self._listed or self._candidates):
            self._engine.create_schemas([self._store])
        [table] = self._new_candidates(1)
        self._engine.load(table, file)
        return table.name

    def _rewrite(self, rewrites: Sequence[Rewrite]) -> list[Part]:
        engine, targets = self._engine, self._new_candidates(len(rewrites))

        def require_intact(part: Part) -> None:
            if engine.measure(Relation(self._store, part.table)) != (part.rows, part.digest):
                raise altered(part)

        def create(pair: tuple[Relation, Rewrite]) -> None:
            target, one = pair
            engine.create_like(target, one.query, Relation(self._store, one.old[0].table))

        with self._writing():
            old = {part for one in rewrites for part in one.old if part.is_measured}
            engine.each_table(require_intact, old)
            engine.each_table(create, zip(targets, rewrites, strict=True))
        return [Part(table=target.name, rows=0, digest="") for target in targets]

    def _new_candidates(self, count: int) -> list[Relation]:
        """Name the next candidates' tables, and remember them so that they can be dropped."""
        asset, first = min(self._heads), len(self._candidates)
        for number in range(first, first + count):
            name = candidate_name(asset, self._heads[asset] + 1, self._token, number)
            self._candidates.append(self._dialect.object_name(name))
        return [Relation(self._store, table) for table in self._candidates[first:]]

    def _start_measuring(self, table: Relation) -> Measuring:
        return partial(self._engine.measure, table)

    def _create(self, change: Change) -> None:
        """Create the schemas, and the ledger if it is new.

        The table with the lake's id is made last and whole, so that one of racing writers makes it.
        """
        engine = self._engine
        engine.create_schemas(change.schemas)
        if change.schemas:
            engine.prepare_schemas(self._entries.relation.schema, self._store, change.schemas)
        filled = [table for table in change.create if table.key and table != self._entries]
        engine.each(engine.create_table, [table for table in change.create if table not in filled])
        for relation, query in change.create_views.items():
            engine.create_view(relation, query)
        for table in filled:
            engine.create_table(table, change.insert[table])

    def _insert(self, table: Table, rows: Sequence[Row]) -> None:
        """Insert rows ahead of the commit. Samples that no statement can hold must not stop it."""
        for statement in self._engine.inserts(table.relation, rows):
            try:
                self._engine.rows(f"{statement} -- {self._token}")
            except QueryError:
                if table.is_history or len(statement) <= MAX_TEXT:
                    raise
                log.warning("A run's samples are too long to be stored in %s.", self._engine.label)
            except BaseException:  # after Ctrl-C or a lost answer, the server may still run it
                self._may_insert_late = True
                raise

    def _stage(self, note: Note, change: Change) -> None:
        """Write the note, keep or drop each candidate, and create the relays."""
        engine, finisher = self._engine, self._finisher
        self._to_undo = note
        shown = {view.relation: Shown.of(view) for view in change.views}
        released = {one.part for one in shown.values()}
        copies: dict[str, Relation | None] = {}  # each statement, with the model that it copies
        renames, drops = list[Action](), list[Action]()
        for name in self._candidates:
            table, part = Relation(self._store, name), Relation(self._store, part_name(name))
            copying = engine.lasting_copy_sql(table, part) if part.name in released else None
            if copying:
                copies[copying] = self._frozen[name].source if name in self._frozen else None
            if copying or name not in note.candidates:
                drops.append(engine.dropping("table", table))
            else:
                renames.append(engine.rename_sql("table", table, part))
        relays = [finisher.creating_relay(s.relay, shown[s.view]) for s in note.switches if s.relay]
        writing = writing_note(engine, self._store, note)
        is_quick = len(copies) < 2  # several copies are done sooner side by side
        if is_quick and (whole := engine.fused([writing, *copies, *renames, *drops, *relays])):
            with engine.working_on(next(iter(copies.values()), None)):
                engine.rows(whole)
        else:
            engine.perform(writing)
            engine.each_table(engine.rows, copies, copies.get)
            for step in (renames, [*drops, *relays]):
                blocks = [engine.fused(block) or block[0] for block in engine.in_blocks(step)]
                engine.each(engine.perform, blocks)
        self._candidates = []

    def _claim(self, note: Note, rows: Sequence[Row]) -> None:
        """Commit the entries, and try again while the ledger shows that nobody has won their
        places.

        Sending the rows again is safe, as at most one copy can succeed.
        """
        # From here on, even Ctrl-C must not drop the parts: the commit may land all the same.
        self._to_undo = None
        deadline, tries, may_land = time.monotonic() + self._engine.timeout, 0, False
        while True:
            tries += 1
            try:
                self._engine.append_once(self._entries, rows)
                return
            except (QueryError, NoAnswer, LakeBusy) as error:
                failure = error
            is_final = isinstance(failure, QueryError) and failure.is_final
            may_land |= not (is_final or isinstance(failure, Collision))
            state: Fate = "open"
            with suppress(LakeError):
                state = fate(self._engine, self._entries.relation, note)
            if state == "won":
                return
            if state == "lost":
                self._to_undo = note
                raise Conflict
            if tries >= _LEAST_TRIES and (is_final or time.monotonic() > deadline):
                self._to_undo = None if may_land else note
                raise _given_up(failure, may_land)
            time.sleep(random.uniform(0, min(0.1 * tries, 1)))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Turn a failed statement into `Conflict` if a rival has won, and else word the error."""
        try:
            yield
        except QueryError as error:
            # A writer that was overtaken and then stalled can find its tables cleared away.
            if self._is_overtaken():
                raise Conflict from None
            example = "a catalog without views, or no right to create schemas and tables"
            raise not_stored(self._engine.label, str(error), example) from None

    def _is_overtaken(self) -> bool:
        """Say whether another writer has taken the next place of any of our assets."""
        following = {asset: seq + 1 for asset, seq in self._heads.items()}
        with suppress(NotFound):
            return bool(claims_at(self._engine, self._entries.relation, following.items()))
        return False


def _measured(candidate: Candidate) -> Measured:
    """Give a candidate's measure, by a scan if its checks haven't computed it."""
    assert candidate.digesting is not None
    return candidate.digesting.measured()


def _given_up(failure: LakeError, may_land: bool) -> LakeError:
    """Word the error for a commit that was given up. `may_land` means that it may yet
    take effect.
    """
    cause = str(failure).rstrip(".")
    if may_land:
        return LakeError(
            f"There is no telling yet whether the commit happened: {cause}. `dataraft history` "
            "will show it. If it did, the next write to the lake finishes it."
        )
    if isinstance(failure, Collision):
        return LakeBusy("Other writers kept the ledger busy. Try again, or raise `lock_timeout`.")
    return LakeError(f"Can't write to the ledger: {cause}. Consumers see what they saw before.")
