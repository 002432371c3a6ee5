"""What follows a commit, won or lost. Any number of processes may do each step, at any time.

Replacing a view has no precondition, so a slow finisher could put an older release back. A stable
view therefore reads through a relay view, made before the commit. The next commit drops that
relay, and the database refuses to create a view over one that is gone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from dataraft_dbt.engines.errors import BrokenView, NotFound, QueryError
from dataraft_dbt.engines.mover import mover_of
from dataraft_dbt.engines.names import beside, part_name, short_hash
from dataraft_dbt.engines.relations import Comments, Deletion, Relation
from dataraft_dbt.engines.staged import Action, StagedEngine, ViewDefinition
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.store import views
from dataraft_dbt.store.committer import deleting
from dataraft_dbt.store.staged.notes import (
    RELAY_NAME,
    STAGED_CANDIDATE,
    Handover,
    Note,
    Shown,
    fate,
    in_store,
    listing,
    pruned_among,
    read_notes,
)

QUIET_SECONDS = 60
_SURELY_QUIET = timedelta(days=1)  # where the database has no history of statements
_TRIES = 4
_OVERTAKEN = (NotFound, BrokenView)  # a later commit has dropped what a statement names


class Step(NamedTuple):
    """Actions that may be done side by side.

    Attributes:
        needless: The errors that show one to be needless.
        fence: Queries that go before each, and raise such an error once it must not run.
    """

    actions: Sequence[Action]
    needless: tuple[type[QueryError], ...]
    fence: Sequence[str] = ()


class Finisher:
    """Carries out the note of a commit that has won, or undoes that of one that has lost."""

    def __init__(self, engine: StagedEngine, store: str) -> None:
        self._engine, self._store = engine, store

    def prepare(self, note: Note) -> None:
        """Raise if a view can't be replaced with all that an administrator has put on it."""
        reads = {s.view: s.relay for s in note.switches if s.relay and not s.kept}
        # The view of a new part is new itself, unless that part takes the place of another.
        new = set() if note.drop_parts else {*map(part_name, note.candidates), *note.reused}
        reads |= {shown.view: shown.part for shown in note.views if shown.part not in new}
        self._engine.prepare_replacing(dict(zip(reads, self._stored(reads.values()), strict=True)))

    def finish(self, note: Note, entries: Relation, listed: Collection[str]) -> list[str]:
        """Switch, grant and drop as the note says. Returns the grants that failed, in words.

        `listed` is the store's names, at any time since the commit's heads were read.
        """
        own = [shown.view for shown in note.views]

        def drop_pruned() -> None:
            # A prune can come between the fence and a view, and spare its part if that is shared.
            self._drop("view", pruned_among(self._engine, entries, own))

        try:
            problems = self._carry_out(note, listed)
            if not self._is_first_to_finish(note):
                drop_pruned()
        except BaseException:
            with suppress(LakeError):  # which must not take the place of Ctrl-C
                drop_pruned()
            raise
        return problems

    def _carry_out(self, note: Note, listed: Collection[str]) -> list[str]:
        """Do all that the note says, and give the grants that failed."""
        each = self._engine.each
        each(partial(self._take_over, note), [switch for switch in note.switches if switch.kept])
        moved = [switch for switch in note.switches if switch.moved_from]
        if not self._engine.renames_broken_views:  # so it can't wait until the relays are gone
            each(self._point, moved)
            each(self._pass_on, moved)
            each(partial(self._retire, note), [s for s in note.switches if not s.relay])
        earlier = {switch: _earlier_relays(switch, listed) for switch in note.switches}
        # Once the note is gone, a later commit may have pruned these releases.
        showing = Step(list(map(self._showing, note.views)), _OVERTAKEN, [self._is_pending(note)])
        self._in_steps(
            self._pointing(note.switches),
            showing,
            # Without their relays, the finishers of earlier commits can do nothing more.
            self._dropping("view", self._stored(chain(*earlier.values()))),
        )
        each(self._pass_on, moved)
        self._fence(note, [s for s in note.switches if earlier[s] or not s.relay])
        # Parts go first, so that no slow finisher can make their views again.
        self._drop("table", note.drop_parts)
        if note.drop_parts:  # one may just have put a view back on a part that has been replaced
            self._in_steps(showing)
        problems = self._grant(note) if note.access else []
        # Each column takes a statement, so they wait until every view shows its rows.
        targets: list[Handover | Shown] = [*note.switches, *note.views]
        each(self._describe, [one for one in targets if one.comments.columns])
        self._drop("view", note.drop_views)
        self._delete(note.deleted)
        return problems

    def _is_pending(self, note: Note) -> str:
        """Give a query that raises `NotFound` once the note is gone."""
        return f"select note from {self._qualified(note.name)}"

    def _is_first_to_finish(self, note: Note) -> bool:
        """Drop the note, and say whether it was still there, so that no commit has passed it."""
        with suppress(QueryError):
            self._engine.rows(f"drop view {self._qualified(note.name)}")
            return True
        self._drop("view", self._stored([note.name]))
        return False

    def undo(self, note: Note, *, keep_note: bool = False) -> None:
        """Drop all that a commit which has lost put into the store, and then its note.

        A note that is kept has a later writer do all this again.
        """
        self.discard(note.candidates)  # first, in case a rename is still on its way
        self.discard(map(part_name, note.candidates))
        self._drop("view", self._stored(switch.relay for switch in note.switches if switch.relay))
        self._delete(note.added)
        if not keep_note:
            self._drop("view", self._stored([note.name]))

    def discard(self, tables: Iterable[str]) -> None:
        """Drop these tables of the store."""
        self._drop("table", self._stored(tables))

    def _select(self, shown: Shown) -> str:
        """Give the query of a view over one whole part."""
        columns = self._engine.dialect.quote_all(shown.columns)
        return f"select {columns} from {self._qualified(shown.part)}"

    def _qualified(self, name: str) -> str:
        """Give the full, quoted name of a table or view in the store."""
        return self._engine.qualified(in_store(self._engine, self._store, name))

    def creating_relay(self, relay: str, shown: Shown) -> Action:
        """Give the action that creates a relay. Its comment holds all of the stable view's."""
        kept = Comments(msgspec.json.encode(shown.comments).decode())
        view = in_store(self._engine, self._store, relay)
        comments = kept if shown.comments.by_column else Comments()
        made = ViewDefinition(view, self._select(shown), shown.columns, comments.by_column)
        return self._engine.putting_view(replace(made, replaces=False))

    def _take_over(self, note: Note, switch: Handover) -> None:
        """Put a stable view in the place of a user's table.

        The view is made under another name, so that only two renames lie between the two.
        """
        engine, name, kept = self._engine, switch.view, switch.kept
        assert kept is not None
        assert switch.relay is not None
        successor = beside(engine.dialect, name, "__dataraft_view")
        try:
            # Asked in this order, since another finisher may do the first rename at any time.
            is_due = bool(views.foreign(engine, self._store, [name])) and not engine.exists(kept)
            if is_due:
                query = f"select * from {self._qualified(switch.relay)}"
                view = ViewDefinition(successor, query, switch.columns)
                engine.perform(engine.putting_view(view))
            if is_due or (not engine.exists(name) and engine.exists(successor)):
                mover_of(engine, self._store).swap(name, successor, kept)
        except QueryError:
            if not engine.exists(name) or views.foreign(engine, self._store, [name]):
                raise  # and otherwise another finisher was quicker
        # Where a rename is a script, it may have stopped short of the grants.
        is_pending = engine.exists(in_store(engine, self._store, note.name))
        if is_pending and not views.foreign(engine, self._store, [name]):
            self._pass_on(replace(switch, moved_from=successor))
        self._drop("view", [successor])

    def _pass_on(self, switch: Handover) -> None:
        """Give a stable view the readers of the one that it succeeds."""
        assert switch.moved_from is not None
        if self._engine.exists(switch.moved_from):
            with suppress(*_OVERTAKEN):
                mover_of(self._engine, self._store).pass_on(switch.moved_from, switch.view)

    def _grant(self, note: Note) -> list[str]:
        """Change the access to the note's views. A failure must not hold up the next commit."""
        engine = self._engine
        statements = engine.grants.statements(note.access) if engine.grants else []
        # Once the note is gone, a later commit may have taken these roles off.
        is_pending = self._is_pending(note)
        still_pending = cache(partial(engine.exists, in_store(engine, self._store, note.name)))

        def failure(statement: str) -> str | None:
            try:
                if still_pending():
                    self._run(statement, _OVERTAKEN)
            except QueryError as error:
                return f"`{statement}` failed, so have it run by a role that may: {error}"
            return None

        problems = list(filter(None, engine.run_all(statements, failure, [is_pending])))
        for problem in problems:
            log.warning("The change stands, but %s", problem)
        return problems

    def _showing(self, shown: Shown) -> Action:
        """Give the action that creates or replaces a release's own view."""
        query, comments = self._select(shown), shown.comments.by_column
        return self._engine.putting_view(ViewDefinition(shown.view, query, shown.columns, comments))

    def _pointing(self, switches: Sequence[Handover]) -> Step:
        """Give the step that points each stable view at its relay, unless it is someone else's."""
        foreign = views.foreign(self._engine, self._store, [s.view for s in switches if s.relay])
        wanted = (
            ViewDefinition(
                s.view, f"select * from {self._qualified(s.relay)}", s.columns, s.comments.by_column
            )
            for s in switches
            if s.relay and s.view not in foreign
        )
        return Step(list(map(self._engine.putting_view, wanted)), _OVERTAKEN)

    def _point(self, switch: Handover) -> None:
        """Point one stable view at its relay."""
        self._in_steps(self._pointing([switch]))

    def _describe(self, target: Handover | Shown) -> None:
        """Set the comments on a view's columns.

        If a later commit takes the stable view meanwhile, the view gets that commit's comments.
        """
        view, relay = target.view, target.relay if isinstance(target, Handover) else None
        name = self._engine.qualified(view)
        statements = self._engine.dialect.commenting(name, target.comments.columns)
        if not statements or (relay and self._relay_of(view) != relay):
            return
        try:
            for statement in statements:
                self._run(statement, _OVERTAKEN)
        except QueryError as error:  # which must not hold up the asset's next commit
            log.warning("The columns of %s lack their comments: %s", view, error)
        if relay and (later := self._relay_of(view)) and later != relay:
            kept = self._engine.comment_on(Relation(self._store, later))
            switch = Handover(view, 0, later, msgspec.json.decode(kept or "{}", type=Comments))
            self._point(switch)
            self._describe(switch)

    def _relay_of(self, view: Relation) -> str | None:
        """Give the name of the relay that a stable view reads now, if any."""
        return views.relay_in(self._engine, self._store, views.query_of(self._engine, view))

    def _fence(self, note: Note, switches: Sequence[Handover]) -> None:
        """Undo what the finisher of an earlier commit did just before its relays were dropped."""
        engine = self._engine
        queries = engine.definitions([switch.view for switch in switches if switch.relay])

        def fence(switch: Handover) -> None:
            query = queries.get(switch.view, "")
            if switch.relay is None:
                self._retire(note, switch)
                if not engine.renames_broken_views and self._is_outdated(switch):
                    # It was made again after its rename, and can't be renamed a second time.
                    dropping = engine.dropping("view", switch.view)
                    self._run(dropping, (NotFound,), [self._is_pending(note)])
            elif views.relay_in(engine, self._store, query) != switch.relay:
                self._point(switch)

        engine.each(fence, switches)

    def _retire(self, note: Note, switch: Handover) -> None:
        """Take a retired asset's stable view away, unless a later commit has made it again."""
        engine, retired = self._engine, _retired_view(self._engine, self._store, switch)
        if self._is_outdated(switch):
            engine.retire_view(switch.view, retired, self._is_pending(note))
        if not engine.renames_across_schemas:
            # Readers can still reach it, and the finisher that renamed it may have died.
            emptying = f"alter view {engine.qualified(retired)} as select 'retired' as note"
            self._run(emptying, (NotFound,))

    def _is_outdated(self, switch: Handover) -> bool:
        """Say whether a switch's view is there, is ours, and comes from no later commit."""
        read = views.read_from(self._store, views.query_of(self._engine, switch.view))
        if relay := RELAY_NAME.fullmatch(read or ""):
            return relay["asset"] == switch.asset_hash and int(relay["seq"]) <= switch.seq
        return read is not None

    def _dropping(self, kind: str, relations: Iterable[Relation]) -> Step:
        """Give the step that drops tables or views, and skips those that are gone."""
        return Step([self._engine.dropping(kind, one) for one in relations], (NotFound,))

    def _drop(self, kind: str, relations: Iterable[Relation]) -> None:
        """Drop tables or views, and skip those that are gone."""
        self._in_steps(self._dropping(kind, relations))

    def _in_steps(self, *steps: Step) -> None:
        """Do the steps as one statement if possible, and else in turn. Each may be done twice."""
        whole = [one for step in steps if step.actions for one in (*step.fence, *step.actions)]
        if not self._engine.ran_as_one(whole):
            for actions, needless, fence in steps:
                alone = partial(self._run, needless=needless, fence=fence)
                self._engine.run_all(actions, alone, fence)

    def _delete(self, doomed: Iterable[Deletion]) -> None:
        """Delete these rows from the store's tables."""
        for rows in doomed:
            self._run(deleting(self._engine, rows))

    def _run(
        self, action: Action, needless: tuple[type[QueryError], ...] = (), fence: Sequence[str] = ()
    ) -> None:
        """Do an action, with a few tries, since two finishers can fail each other.

        `needless` and `fence` are those of its `Step`.
        """
        for tries_left in reversed(range(_TRIES)):
            try:
                with suppress(*needless):
                    for one in (*fence, action):
                        self._engine.perform(one)
                return
            except QueryError:
                if not tries_left:
                    raise

    def _stored(self, names: Iterable[str]) -> list[Relation]:
        """Give the relations in the store that have these names."""
        return [in_store(self._engine, self._store, name) for name in names]


def _retired_view(engine: StagedEngine, store: str, switch: Handover) -> Relation:
    """Name what a stable view becomes when its asset is retired."""
    retired = in_store(engine, store, f"retired_{switch.asset_hash}_{switch.seq}")
    return retired if engine.renames_across_schemas else Relation(switch.view.schema, retired.name)


def _earlier_relays(switch: Handover, listed: Collection[str]) -> list[str]:
    """List the relays that earlier commits made for the same asset."""
    return [
        relay[0]
        for relay in filter(None, map(RELAY_NAME.fullmatch, listed))
        if relay["asset"] == switch.asset_hash and int(relay["seq"]) < switch.seq
    ]


def recover(
    engine: StagedEngine,
    store: str,
    entries: Relation,
    listed: Collection[str],
    assets: Collection[str],
) -> None:
    """Finish the commits that earlier writers won, and clear away those that they lost.

    Raises only if a commit of one of `assets` can't be finished, as the next may not pass it.
    """
    finisher, lost = Finisher(engine, store), []
    for note in read_notes(engine, store, listed):
        state = fate(engine, entries, note)
        if state == "lost":
            lost.append(note)
        try:
            if state == "won":
                finisher.prepare(note)
                finisher.finish(note, entries, listed)
        except LakeError as error:
            if any(claim.asset in assets for claim in note.claims):
                raise LakeError(unfinished_message(note, error)) from None
            log.warning("%s", unfinished_message(note, error))
    try:
        _clear_away(engine, finisher, entries, listed, lost)
    except LakeError as error:
        log.warning("Can't clear away what an earlier publisher left in %s: %s", store, error)


def unfinished_message(note: Note, error: LakeError) -> str:
    """Word the problem of a commit that stands, though its views may be behind."""
    assets = ", ".join(dict.fromkeys(claim.asset for claim in note.claims))
    return (
        f"The last change of {assets} is committed, but its views may be behind: "
        f"{str(error).rstrip('.')}. Remove the cause; the next write to the lake finishes it."
    ) + (" If `dataraft verify` then names a pruned release's view, drop it." if note.views else "")


def unfinished(engine: StagedEngine, store: str, entries: Relation) -> set[Relation]:
    """List the parts and views that the notes in the store are still working on."""
    found = set()
    for note in read_notes(engine, store, listing(engine, store)):
        found |= {Relation(store, part_name(name)) for name in note.candidates}
        if fate(engine, entries, note) == "won":
            found |= {switch.view for switch in note.switches} | {s.view for s in note.views}
            found |= {_retired_view(engine, store, s) for s in note.switches if not s.relay}
            found |= {*note.drop_views, *note.drop_parts}
    return found


def _clear_away(
    engine: StagedEngine,
    finisher: Finisher,
    entries: Relation,
    listed: Collection[str],
    lost: list[Note],
) -> None:
    """Drop the candidates and notes that can never be committed, once their writers have gone
    quiet.
    """
    candidates = [found for name in listed if (found := STAGED_CANDIDATE.fullmatch(name))]
    if candidates:
        heads = _last_places(engine, entries)
        candidates = [c for c in candidates if int(c["seq"]) <= heads.get(c["asset"], 0)]
    # A dead client's statement can still be running.
    writers = {*(c["token"] for c in candidates), *(note.token for note in lost)}
    busy = engine.recently_mentioned(writers, QUIET_SECONDS) if writers else set()
    if busy is None:
        old = _last_places(engine, entries, datetime.now(timezone.utc) - _SURELY_QUIET)
        busy = {c["token"] for c in candidates if int(c["seq"]) > old.get(c["asset"], 0)}
        for note in lost:
            if all(claim.seq > old.get(short_hash(claim.asset), 0) for claim in note.claims):
                busy.add(note.token)
    finisher.discard(c[0] for c in candidates if c["token"] not in busy)
    for note in lost:
        if note.token not in busy:
            finisher.undo(note)


def _last_places(
    engine: StagedEngine, entries: Relation, before: datetime | None = None
) -> dict[str, int]:
    """Give each asset's last `seq`, or its last before a time, by the asset's `short_hash`."""
    dialect = engine.dialect.for_ledger
    key, place, at = map(dialect.quote, ("asset_key", "seq", "recorded_at"))
    where = f" where {at} < {dialect.literal(before)}" if before else ""
    sql = f"select {key}, max({place}) from {engine.qualified(entries)}{where} group by 1"
    with suppress(NotFound):
        return {short_hash(asset): seq for asset, seq in engine.rows(sql)}
    return {}
