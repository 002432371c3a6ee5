"""A change to the lake, as it is put together."""

from __future__ import annotations

import getpass
import json
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from functools import cached_property

import msgspec
from msgspec.structs import replace

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.engines.errors import Conflict
from dataraft_dbt.engines.relations import Change, Deletion, Part, Place, Relation, View
from dataraft_dbt.errors import PublicationRefused
from dataraft_dbt.ledger.entries import (
    FORMAT,
    FORMAT_WITH_VIEWS,
    Entry,
    HoldEntry,
    ReplaceEntry,
    ReplaceKind,
    RunEntry,
    SwitchEntry,
    ViewEntry,
    cells_of,
    entry_of,
    hash_of,
)
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.readers import AccessPlanner, Outdated, Roles, roles_of_model
from dataraft_dbt.ledger.records import Replacement, Run, encode_run, parts_only_of
from dataraft_dbt.ledger.standing import Standing
from dataraft_dbt.ledger.views import current_releases_query
from dataraft_dbt.sql.text import Row
from dataraft_dbt.store.committer import Candidate, Committer
from dataraft_dbt.store.store import Store


class MoreAssets(Conflict):
    """A change turns out to touch these assets too, and starts again with their turns."""

    def __init__(self, keys: set[str]) -> None:
        super().__init__()
        self.keys = keys


class Revision:
    """The entries, views and drops of one change, gathered until it is committed.

    Each entry takes the number after its asset's last, so a commit fails if another came first.
    """

    def __init__(
        self, ledger: Ledger, store: Store, committer: Committer, assets: Sequence[str]
    ) -> None:
        self._ledger, self._tables, self._store = ledger, ledger.tables, store
        self.committer = committer
        self.standing = Standing.read(ledger, store, assets) if assets else Standing(store)
        self.heads = self.standing.heads
        self._views_before = self.standing.views()
        seqs = {asset: self.heads[asset].seq if asset in self.heads else 0 for asset in assets}
        committer.resume(ledger.tables.entries, seqs)
        self._is_first, self._new_id = ledger.lake_id is None, secrets.token_hex(16)
        self._change = Change(insert={table: [] for table in ledger.tables})
        self._model_roles: dict[str, Roles | None] = {}
        self._origins: dict[str, str] = {}
        self._has_named_a_view = False
        self._keys = set(assets)
        self._outdated: Outdated | None = None
        self.access_planner: AccessPlanner | None = None  # once the commit has planned it

    def require_turns(self, assets: Iterable[str]) -> None:
        """Raise `MoreAssets` unless the change was begun for all of these assets."""
        if more := {asset.lower() for asset in assets} - self._keys:
            raise MoreAssets(more)

    @cached_property
    def now(self) -> datetime:
        """One time for the whole change. It never runs backwards, though a clock may."""
        after_heads = (h.recorded_at + timedelta(microseconds=1) for h in self.heads.values())
        return max([datetime.now(timezone.utc), *after_heads])

    def current(self, asset: str) -> str | None:
        """Give the id of the asset's current release, with this revision's entries so far."""
        return self.standing.current(asset)

    def append(self, entry: Entry, body: str | None = None) -> None:
        """Give the entry its place in its asset's history."""
        key = entry.asset.lower()
        entry = replace(entry, asset_key=key, seq=1, recorded_at=self.now, actor=_actor())
        if head := self.heads.get(key):
            entry = replace(entry, asset=head.asset, seq=head.seq + 1, previous_hash=head.hash)
        entry = replace(entry, hash=hash_of(tuple(cells_of(entry, body).values())))
        if isinstance(entry, RunEntry | HoldEntry):
            self._origins[key] = entry.origin
        self._insert(entry, tuple(cells_of(entry, body).values()))

    def _insert(self, entry: Entry, row: Row) -> None:
        """Add an entry's row to the change."""
        self.standing.add(entry)
        self._change.insert[self._tables.entries].append(row)
        self._has_named_a_view |= isinstance(entry, ViewEntry)

    def name_view(self, asset: str, view: Relation, kept: Relation | None) -> None:
        """Record a new name for an asset's stable view, and have the commit drop the old view.

        The caller then shows a release under that name. With `kept`, a user's table has the name
        now, and is renamed to `kept`.
        """
        old, current = self.standing.view_of(asset), self.current(asset)
        reason = f"read as {view}"
        if current and old != view:
            reason += f", and no longer as {old}"
            if not self._store.foreign([old]) and self._store.engine.exists(old):
                self._change.drop_views.append(old)
                self._change.moved[view] = old
        if kept:
            reason += f"; the old table is now {kept}"
            self._change.set_aside[view] = kept
        name = json.dumps([view.schema, view.name], ensure_ascii=False)
        self.append(ViewEntry(asset=asset, current_release=current, tag=name, reason=reason))

    def add_run(
        self, run: Run, candidate: Candidate, samples: Sequence[Sample], key: str | None
    ) -> None:
        """Add a run's entry and samples. Keep its parts, and if it passed, make its views."""
        becomes_current = run.status == "published" and not run.is_backfill
        entry = RunEntry(
            asset=run.asset,
            kind=run.status,
            run=run.id,
            current_release=run.id if becomes_current else self.current(run.asset),
            row_count=run.rows,
            business_date=run.business_date,
            bundle=run.bundle.id if run.bundle else None,
            bundle_name=run.bundle.name if run.bundle else None,
            version=run.version,
            idempotency_key=key,
            origin=run.origin,
            built_at=run.provenance.built_at.astimezone(timezone.utc),
        )
        self.append(entry, encode_run(run))
        self.follow_grants(run.asset, run.grants)
        if samples:
            body = msgspec.json.encode(samples).decode()
            self._change.insert[self._tables.samples].append((run.id, body))
        if run.parts:
            self.keep(candidate.snapshot.new_parts)
        if run.status == "published":
            self.restore([run.release_view])
        if becomes_current:
            self.show(run)

    def follow_grants(self, asset: str, grantees: Sequence[str] | None) -> None:
        """Give the asset the readers that its model has in dbt; None if it has no `grants`."""
        self.set_readers(asset, roles_of_model(self._store.engine.grants, grantees))

    def set_readers(self, asset: str, roles: Iterable[str] | None) -> None:
        """Give the asset these roles, by their stored names; or with None, those of the lake."""
        self._model_roles[asset.lower()] = None if roles is None else Roles(roles)

    def correct_readers(self, outdated: Outdated) -> None:
        """Give the recorded readers to all views that may still have the outdated ones."""
        self._outdated = outdated

    def has_other_readers(self, asset: str, grantees: Sequence[str] | None) -> bool:
        """Say whether to follow a model's `grants` would change the asset's recorded readers."""
        if not self._store.engine.grants:
            return False
        return self._recorded_readers.get(asset.lower()) != roles_of_model(
            self._store.engine.grants, grantees
        )

    @cached_property
    def _recorded_readers(self) -> dict[str, Roles | None]:
        """The roles that the ledger had for each asset before this revision."""
        return self._ledger.readers()[0]

    def start_from(self, lake_id: str, rows: Iterable[Row]) -> None:
        """Start a new ledger with another copy's id and entries, each asset's in their order."""
        self._new_id = lake_id
        for row in rows:
            self._insert(entry_of(row), row)

    def keep_as(self, candidate: str, part: Part) -> None:
        """Have a candidate's table become this very part."""
        self._change.keep.append(candidate)
        self._change.renamed[candidate] = part.table

    def drop_candidates(self, assets: Iterable[str]) -> None:
        """Drop these assets' kept candidates. Call it before adding their runs."""
        heads = (self.heads.get(asset.lower()) for asset in assets)
        unsure = [head.asset for head in heads if head and head.kind != "published"]
        if going := self._ledger.kept_candidates(unsure) if unsure else []:
            staying = self._ledger.kept_releases(run.asset for run in going)
            self.drop(parts=parts_only_of(going, staying))

    def keep(self, candidates: Iterable[Part]) -> None:
        """Have candidates' tables become parts."""
        self._change.keep += [part.table for part in candidates]

    def replace_rows(
        self, run: Run, replacement: Replacement, kind: ReplaceKind, reason: str | None = None
    ) -> None:
        """Give a run other parts, and switch its views. The caller keeps and drops parts."""
        current, changed = self.current(run.asset), run.after(replacement)
        entry = ReplaceEntry(
            asset=run.asset,
            kind=kind,
            run=run.id,
            current_release=current,
            row_count=changed.rows,
            reason=reason,
        )
        self.append(entry, msgspec.json.encode(replacement).decode())
        if run.snapshot and replacement.snapshot:
            self.restore([changed.release_view])
            if current == run.id:
                self.show(changed)

    def add_event(self, kind: str, subject: str, detail: str) -> None:
        """Record something that is no part of an asset's history, such as a mirror's sync."""
        self._change.insert[self._tables.events].append((self.now, kind, subject, detail))

    def show(self, run: Run) -> None:
        """Point the asset's stable view at a release."""
        self.restore([self.standing.as_current(run.asset, run.release_view)])

    def retire(self, asset: str, reason: str | None) -> None:
        """Leave an asset that has a current release with none, and drop its stable view."""
        run = self.current(asset)
        assert run is not None
        self.append(
            SwitchEntry(asset=asset, kind="retire", run=run, current_release=None, reason=reason)
        )
        self.drop(views=[self.standing.view_of(asset)])

    def restore(self, views: Sequence[View]) -> None:
        """Create or replace these views."""
        self._change.views += views

    def drop(
        self,
        *,
        views: Sequence[Relation] = (),
        parts: Sequence[Relation] = (),
        samples: Sequence[str] = (),
    ) -> None:
        """Drop these views, parts and runs' samples. A view that is not ours is left alone."""
        foreign = self._store.foreign(views)
        self._change.drop_views += [view for view in views if view not in foreign]
        self._change.drop_parts += parts
        if samples:
            table = self._tables.samples.relation
            self._change.delete.append(Deletion(table, "run", tuple(samples)))

    def commit(self, lake_grants: Sequence[str] | None) -> None:
        """Commit the change with the grants that it needs, and with the ledger if that is new."""
        change = self._change
        if not (any(change.insert.values()) or self._outdated):
            return
        self._note_stable_views()
        self._require_own_names()
        needed = FORMAT_WITH_VIEWS if self._has_named_a_view else FORMAT
        if self._is_first:
            change.create = list(self._tables)
            change.insert[self._tables.lake].append((needed, self._new_id, self.now))
        elif change.stable and self._ledger.is_older_than(needed):
            change.insert[self._tables.lake].append((needed, self._ledger.lake_id, self.now))
        engine, overview = self._store.engine, self._tables.current_releases
        if self._is_first or (change.stable and not engine.exists(overview)):
            query = current_releases_query(engine.dialect, self._tables.entries.relation)
            change.create_views[overview] = query
        if engine.grants and (change.stable or self._outdated):
            self.access_planner = planner = AccessPlanner(
                self._ledger,
                self._store,
                engine.grants,
                None if self._outdated else lake_grants,
                self._model_roles,
                self._origins,
                self._outdated,
            )
            planner.plan(change, self.standing)
            change.insert[self._tables.events] += planner.events(self.now)
        self.committer.commit(change)

    def _note_stable_views(self) -> None:
        """Tell the change of the stable view of each asset that gets an entry."""
        change, spelled = self._change, self._store.engine.dialect.object_name
        touched = dict.fromkeys(row[0] for row in change.insert[self._tables.entries])
        # An asset that is retired may have had the name of another that is current.
        for head in sorted((self.heads[str(key)] for key in touched), key=_is_shown):
            view = self.standing.view_of(head.asset)
            for name in filter(None, [view, change.moved.get(view)]):
                change.stable[name] = Place(spelled(head.asset), head.seq)

    def _require_own_names(self) -> None:
        """Refuse to show a release under the name of a user's table, or of another asset's view."""
        change, store = self._change, self._store
        # A release's own view has a new random name; only the stable ones can be taken.
        stable = [view.relation for view in change.views if view.relation in change.stable]
        taken = store.foreign(stable)
        if not change.set_aside.keys() <= set(taken):
            raise Conflict
        refuse_taken([name for name in taken if name not in change.set_aside])
        shown = [head for head in self.heads.values() if head.current_release]
        wanted = {head.asset: self.standing.view_of(head.asset) for head in shown}
        if new := {a: view for a, view in wanted.items() if not self._has_shown(a, view)}:
            others = Standing(store) if self._is_first else Standing.read(self._ledger, store)
            refuse_shared(store, others, new)

    def _has_shown(self, asset: str, view: Relation) -> bool:
        """Say whether this was the asset's stable view before the revision."""
        head = self._views_before.get(view)
        return head is not None and head.asset == asset


def _is_shown(head: Entry) -> bool:
    """Say whether an asset has a current release as of this entry."""
    return head.current_release is not None


def refuse_taken(foreign: Sequence[Relation]) -> None:
    """Refuse a change that needs any of these names, which are someone else's tables or views."""
    if foreign:
        raise PublicationRefused(
            "name_taken",
            f"{foreign[0]} exists, and is not a view that dataraft made. Rename or drop it, or "
            "choose another asset name or `namespace`.",
        )


def refuse_shared(store: Store, standing: Standing, wanted: Mapping[str, Relation]) -> None:
    """Refuse to give assets these stable views if two would share one, or another has it."""
    holders = {store.key(view): head.asset for view, head in standing.views().items()}
    for asset, view in wanted.items():
        if (other := holders.setdefault(store.key(view), asset)).lower() != asset.lower():
            raise PublicationRefused(
                "name_taken",
                f"{view} can't show both {other} and {asset}. Give one of them another "
                f"`meta.dataraft.view`, or retire {other}. If the model was only renamed, set its "
                f"`meta.dataraft.asset` to {other}.",
            )


def _actor() -> str:
    """Name who makes the change: `DATARAFT_ACTOR`, or else the system's user."""
    try:
        return os.environ.get("DATARAFT_ACTOR") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
