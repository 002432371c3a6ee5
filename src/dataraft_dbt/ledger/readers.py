"""Who may read each asset, and the grants and revocations that a change therefore makes.

An asset's readers are the roles in its model's dbt `grants`, or else those in the lake's. The
ledger's events record both, so that we take back what we granted and leave an administrator's
grants alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from dataraft_dbt.engines.grants import Grants, StagedGrants
from dataraft_dbt.engines.names import RELEASE_SUFFIX, release_view_name
from dataraft_dbt.engines.relations import Access, Change, Privilege, Relation, View
from dataraft_dbt.ledger.entries import LAKE_READERS, READERS_EVENT, Entry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.standing import Standing
from dataraft_dbt.ledger.views import filtered_views
from dataraft_dbt.sql.text import Row
from dataraft_dbt.store.store import Store

Roles = frozenset[str]


def roles_of_model(grants: Grants | None, grantees: Sequence[str] | None) -> Roles | None:
    """Give the roles in a model's `grants`. None if it has none, or the engine has no roles."""
    return grants.roles_in_dbt(grantees) if grants and grantees is not None else None


class Readers:
    """The roles of the lake, and of each asset whose model has `grants`, by the asset's key.

    None stands for a model that once had `grants`, and now has none.
    """

    def __init__(self, roles: Mapping[str, Roles | None]) -> None:
        self.roles = dict(roles)

    @property
    def of_lake(self) -> Roles:
        """The roles that may read the assets whose models have no `grants`."""
        return self.roles.get(LAKE_READERS) or Roles()

    def of(self, asset_key: str) -> Roles:
        """Give the roles that may read an asset."""
        own = self.roles.get(asset_key)
        return self.of_lake if own is None else own

    def has_own(self, asset_key: str) -> bool:
        """Say whether the asset's model has `grants` of its own."""
        return self.roles.get(asset_key) is not None

    def changed_since(self, earlier: Readers) -> list[str]:
        """List the keys whose roles are new, or differ from the earlier ones."""
        old = earlier.roles
        return [key for key, roles in self.roles.items() if key not in old or roles != old[key]]

    @property
    def of_any_asset(self) -> Roles:
        """The roles that may read at least one asset."""
        return Roles().union(*map(self.of, self.roles))

    @property
    def of_every_asset(self) -> Roles:
        """The lake's roles that may read every asset."""
        return self.of_lake.intersection(*map(self.of, self.roles))

    @property
    def filter_the_ledger(self) -> bool:
        """Whether any model has had `grants`. From then on, the ledger has views that filter it."""
        return any(key != LAKE_READERS for key in self.roles)


class Outdated(NamedTuple):
    """Earlier readers that a race may have left on the views of any asset but the `spared`."""

    readers: Readers
    spared: frozenset[str] = frozenset()


class AccessPlanner:
    """Compares the recorded readers with those that are wanted now.

    `lake_grants` is None if the setting isn't given, which leaves the lake's readers as they are.
    `model_roles` has the roles in dbt's `grants` for the assets whose models were seen, by their
    keys, and `origins` has those models' origins. With `outdated`, the plan is instead to take
    the views from those readers to the recorded ones.
    """

    def __init__(
        self,
        ledger: Ledger,
        store: Store,
        grants: Grants,
        lake_grants: Sequence[str] | None,
        model_roles: Mapping[str, Roles | None],
        origins: Mapping[str, str],
        outdated: Outdated | None = None,
    ) -> None:
        self._ledger, self._store, self._grants = ledger, store, grants
        self._default_grantees = cache(grants.default_grantees)
        recorded, self._recorded_at = ledger.readers()
        wanted = dict(recorded)
        if lake_grants or (lake_grants is not None and LAKE_READERS in recorded):
            wanted[LAKE_READERS] = Roles(map(grants.role_in_settings, lake_grants))
        for key, roles in model_roles.items():
            if roles is not None or key in recorded:
                wanted[key] = roles
        # A model may have been published under other names too, which follow it.
        if changed := {
            origin: wanted[key]
            for key, origin in origins.items()
            if wanted.get(key) != recorded.get(key)
        }:
            for run in ledger.last_runs():
                if run.origin in changed and run.asset_key not in model_roles:
                    wanted[run.asset_key] = changed[run.origin]
        self._outdated, self._after = outdated, Readers(wanted)
        self._before = outdated.readers if outdated else Readers(recorded)
        self._changed = self._after.changed_since(self._before)
        self._to_record = self._after.changed_since(Readers(recorded))
        self._seen: dict[str, int] = {}  # the last entry of each asset that the plan covers
        self._firsts: list[Entry] = []  # of the assets that it gives readers before any view
        self._is_new_lake = self._revises = False

    def events(self, now: datetime) -> Iterator[Row]:
        """Give the events that record each changed list: a row for it, and one for each role."""
        if self._recorded_at:  # another publisher's clock may be ahead
            now = max(now, self._recorded_at + timedelta(microseconds=1))
        for key in self._to_record:
            roles = self._after.roles[key]
            details: Sequence[str | None] = [None] if roles is None else ["", *sorted(roles)]
            for detail in details:
                yield now, READERS_EVENT, key, detail

    def plan(self, change: Change, standing: Standing) -> None:
        """Fill in the change's access. `standing` has its assets as they will be."""
        before, after, grants = self._before, self._after, self._grants
        self._seen = {key: head.seq for key, head in standing.heads.items()}
        self._is_new_lake = bool(change.create)
        if not after.roles:
            return
        holders = Roles(grants.grantees_of(self._ledger.tables.current_releases))
        # These have lost the ledger, as after a backup was restored without its grants.
        lost = before.of_any_asset - holders
        dropped = lost - grants.existing(lost) if lost else Roles()
        lost -= dropped
        strays = self._strays()

        for key, views in self._new_views(change, standing).items():
            self._add(change.new_access, views, after.of(key), Roles())
            self._undo_defaults(change.new_access, views, key)
            moved = [view for view in views if view.relation in change.moved]
            self._add(change.new_access, moved, Roles(), before.of(key) - after.of(key))

        to_revise = self._to_revise(lost | strays)
        new_keys = set(self._changed) - to_revise.heads.keys()
        self._firsts = [head for key, head in standing.heads.items() if key in new_keys]
        for key, head in to_revise.heads.items():
            self._seen.setdefault(key, head.seq)
            if self._outdated and key in self._outdated.spared:
                continue
            is_newly_restricted = after.has_own(key) and not before.has_own(key)
            unwanted = before.of(key) | strays
            if is_newly_restricted:
                unwanted |= after.of_lake
            if is_newly_restricted and not self._outdated:
                # Earlier versions granted each asset to all who read the ledger, with no record.
                unwanted |= holders
            given, taken = after.of(key) - (before.of(key) - lost), unwanted - after.of(key)
            if given or taken or is_newly_restricted:
                views = self._standing_views(head, to_revise)
                self._add(change.access, views, given, taken)
                self._undo_defaults(change.access, views if is_newly_restricted else [], key)

        self._add_the_ledger(change.access, holders, lost, strays)
        for access in (change.access, change.new_access):
            access.grant = [one for one in access.grant if one.role not in dropped]
        self._revises = bool(change.access or self._to_record)

    def left_behind(self, *, has_failed: bool) -> Iterator[Outdated]:
        """When the write has ended, yield the readers that a race may have left on some views.

        One writer can change the readers while another grants to the old ones. Both look once
        they have ended, so at least one sees what the other did.
        """
        # A warehouse's writer grants before and after its commit, even one that then fails.
        is_staged = isinstance(self._grants, StagedGrants)
        if has_failed and not (is_staged and self._revises):
            return
        before, after, now = self._before, self._after, Readers(self._ledger.readers()[0])
        if has_failed and not now.changed_since(before):
            return
        keys = (LAKE_READERS, *self._seen)
        if is_overtaken := any(now.of(key) != after.of(key) for key in keys):
            yield Outdated(after)
        if not self._to_record:
            return
        heads = self._ledger.heads()
        last = {head.hash for head in heads.values()}
        spared = frozenset(head.asset_key for head in self._firsts if head.hash in last)
        if is_staged and not self._is_new_lake:
            unsure = {LAKE_READERS, *heads}
        else:
            unsure = {key for key, head in heads.items() if head.seq != self._seen.get(key)}
        if is_overtaken or any(before.of(key) != now.of(key) for key in unsure - spared):
            yield Outdated(before, spared)

    def _strays(self) -> Roles:
        """The lake's roles that hold the table of entries, though an asset is hidden from them.

        A change by an earlier version gives them that table, and every view with it.
        """
        before = self._before
        if not before.filter_the_ledger:
            return Roles()
        partial = (before.of_lake | self._after.of_lake) - before.of_every_asset
        entries = self._ledger.tables.entries.relation
        return partial & self._grants.grantees_of(entries, "table") if partial else Roles()

    def _to_revise(self, roles_to_mend: Roles) -> Standing:
        """Read where the assets stand whose existing views need other readers."""
        if roles_to_mend or LAKE_READERS in self._changed:
            return Standing.read(self._ledger, self._store)
        if self._changed:
            return Standing.read(self._ledger, self._store, self._changed)
        return Standing(self._store)

    def _undo_defaults(self, access: Access, views: Iterable[View], key: str) -> None:
        """Revoke the database's default grants from these views, if the model has `grants`."""
        for view in views if self._after.has_own(key) else ():
            for kind, relation in self._relations_of(view):
                unwanted = Roles(self._default_grantees(relation.schema)) - self._after.of(key)
                access.revoke += _privileges(kind, [relation], unwanted)

    def _add_the_ledger(self, access: Access, holders: Roles, lost: Roles, strays: Roles) -> None:
        """Add the ledger's grants. Its table of entries is only for readers of every asset."""
        before, after, tables = self._before, self._after, self._ledger.tables
        filters = [tables.hidden_assets, tables.readable_entries] if after.filter_the_ledger else []
        shut_out = before.of_every_asset | strays
        if after.filter_the_ledger and not before.filter_the_ledger:
            access.views = filtered_views(self._store.engine.dialect, self._grants, tables)
            shut_out |= (
                after.of_lake | holders | self._default_grantees(tables.entries.relation.schema)
            )
            staying = (holders - before.of_any_asset) | after.of_any_asset
            access.grant += _privileges("view", filters, staying)
        whole = after.of_every_asset
        entries = [tables.entries.relation]
        access.last = (tables.entries.relation, tables.current_releases)
        access.grant += _privileges("table", entries, whole - (before.of_every_asset - lost))
        access.revoke += _privileges("table", entries, shut_out - whole)

        given = after.of_any_asset - (before.of_any_asset - lost)
        taken = before.of_any_asset - after.of_any_asset
        for privileges, roles in ((access.grant, given), (access.revoke, taken)):
            privileges += _privileges(
                "table", [tables.lake.relation, tables.events.relation], roles
            )
            privileges += _privileges("view", [*filters, tables.current_releases], roles)

    def _add(self, access: Access, views: Iterable[View], given: Roles, taken: Roles) -> None:
        """Grant these views to the `given` roles, and revoke them from the `taken` ones."""
        for view in views:
            for kind, relation in self._relations_of(view):
                access.grant += _privileges(kind, [relation], given)
                access.revoke += _privileges(kind, [relation], taken)

    def _relations_of(self, view: View) -> Iterator[tuple[str, Relation]]:
        """What a reader of the view is granted, each with its kind."""
        for part in view.snapshot.parts if self._grants.readers_need_parts else ():
            yield "table", Relation(view.snapshot.store, part.table)
        yield "view", view.relation

    def _new_views(self, change: Change, standing: Standing) -> dict[str, list[View]]:
        """The views that the change creates or replaces, by their asset's key."""
        by_stable_view = {view: head.asset_key for view, head in standing.views().items()}
        by_stem = {self._stem_of_views(head.asset): key for key, head in standing.heads.items()}
        found: dict[str, list[View]] = {}
        for view in change.views:
            stem = RELEASE_SUFFIX.sub("", view.relation.name)
            found.setdefault(by_stable_view.get(view.relation) or by_stem[stem], []).append(view)
        return found

    def _stem_of_views(self, asset: str) -> str:
        """What the views of the asset's releases are called, less the release's id."""
        name = self._store.engine.dialect.object_name(release_view_name(asset, "r" + "0" * 12))
        return RELEASE_SUFFIX.sub("", name)

    def _standing_views(self, head: Entry, standing: Standing) -> list[View]:
        """List the views that an asset has now: one for each kept release, and its stable view."""
        asset, current = head.asset, head.current_release
        releases = {run.id: run.release_view for run in self._ledger.kept_releases([asset])}
        views = list(releases.values())
        if current in releases and not self._store.foreign([standing.view_of(asset)]):
            views.append(standing.as_current(asset, releases[current]))
        return views


def _privileges(kind: str, relations: Sequence[Relation], roles: Roles) -> list[Privilege]:
    """List each role's privilege to read each relation."""
    return [Privilege(kind, relation, role) for relation in relations for role in sorted(roles)]
