"""Recomputing digests, and auditing the ledger against what is really there."""

from __future__ import annotations

from collections.abc import Collection
from typing import cast

from msgspec import Struct

from dataraft_dbt.engines.errors import Forbidden, QueryError
from dataraft_dbt.engines.names import PART, RELEASE_SUFFIX
from dataraft_dbt.engines.relations import Part, Relation, View
from dataraft_dbt.errors import LakeBusy, LakeError, ReleaseNotFound, ReleasePruned, log
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.ledger.entries import Entry, PruneEntry, ReplaceEntry, cells_of, entry_of, hash_of
from dataraft_dbt.ledger.records import Run, decode_run, users_by_part
from dataraft_dbt.ledger.standing import Standing
from dataraft_dbt.mirrors.index import DamagedMirror

_ATTEMPTS = 3


class Problem(Struct, frozen=True, kw_only=True):
    """One fault that `verify` found.

    Attributes:
        kind: What is at fault: the `ledger`, a `part` that stores rows, a `view`, a `mirror`, or an
            `orphan`, which is a table or view that no release explains.
        message: The fault in words.
        asset: The asset that it concerns, if that is known.
        releases: The ids of the releases that it affects.
    """

    kind: str
    message: str
    asset: str | None = None
    releases: tuple[str, ...] = ()


class Verification(Struct, frozen=True, kw_only=True):
    """What `verify` found. It is true if `ok`.

    Attributes:
        problems: Each fault.
        entries: How many ledger entries were examined.
        releases: How many releases were examined.
        parts: How many stored tables were read.
    """

    problems: tuple[Problem, ...]
    entries: int = 0
    releases: int = 0
    parts: int = 0

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [f"{p.asset}: {p.message}" if p.asset else p.message for p in self.problems]
        verdict = "Verified" if self.ok else f"Problems: {len(lines)}. Examined"
        counts = (
            f"releases: {self.releases:,}, parts: {self.parts:,}, ledger entries: {self.entries:,}"
        )
        return "\n".join([*lines, f"{verdict} ({counts})."])


def verify(lake: LakeLike, asset: str | None = None) -> Verification:
    """Check that nobody has changed the stored rows, the views or the ledger of a lake or mirror.

    It reads all the rows of `asset`, or by default of every asset. Faults are returned, not raised.
    """
    try:
        with opened(lake) as reading:
            for _ in range(_ATTEMPTS):
                try:
                    standing = reading.standing()
                except QueryError as error:
                    message = f"The ledger's entries can't be read: {error}"
                    return Verification(problems=(Problem(kind="ledger", message=message),))
                reading.ledger.require_readable()
                found = _Audit(reading, standing).run(asset)
                # On a server, a commit in the meantime looks like a fault.
                if found.ok or standing.heads == reading.ledger.heads():
                    break
            return found
    except DamagedMirror as error:
        return Verification(problems=(Problem(kind="mirror", message=str(error)),))


class _Audit:
    """Compares the ledger, as of one moment, with the parts and views that really exist."""

    def __init__(self, lake: Lake, standing: Standing) -> None:
        self._lake, self._store, self._heads = lake, lake.store, standing.heads
        self._standing = self._with_own_names(standing)
        self._problems: list[Problem] = []
        self._kept: dict[str, Run] = {}
        self._views: dict[View, tuple[Entry, str]] = {}
        self._entries = self._releases = self._parts = 0

    def run(self, asset: str | None) -> Verification:
        """Audit one asset, or for None all assets and the store's orphans."""
        ledger = self._lake.ledger
        chosen = self._heads if asset is None else {asset.lower(): ledger.head(asset)}
        for head in chosen.values():
            log.info("Verifying %s", head.asset)
            self._audit_asset(head)
        for view in self._store.wrong_views(list(self._views)):
            self._report_view(view, *self._views[view])
        if asset is not None:
            self._kept = ledger.kept_as_of(self._heads, skip_damaged=True)
        self._problems += self._orphans()
        if not self._heads and not self._problems:
            raise ReleaseNotFound(
                f"{self._lake.engine.label} has no releases to verify. "
                "Check the lake and its namespace."
            )
        return Verification(
            problems=tuple(self._problems),
            entries=self._entries,
            releases=self._releases,
            parts=self._parts,
        )

    def _with_own_names(self, standing: Standing) -> Standing:
        """Drop the views' names on a mirror, whose files in `current/` go by the assets'."""
        if not self._store.has_release_views:
            standing.named.clear()
        return standing

    def _audit_asset(self, head: Entry) -> None:
        """Check one asset's entries and parts, and note the views that it should have."""
        kept = self._replay(head)
        self._kept |= kept
        self._releases += len(kept)
        for part, users in users_by_part(kept.values()).items():
            self._parts += 1
            if fault := self._part_fault(users[0].release_view.snapshot.store, part):
                releases = [run.id for run in users]
                message = f"the rows of {', '.join(releases)} are not as published: {fault}"
                self._report("part", head, message, *releases)
        if self._store.has_release_views:
            self._views |= {run.release_view: (head, run.id) for run in kept.values()}
        if current := kept.get(head.current_release or ""):
            stable = self._standing.as_current(current.asset, current.release_view)
            self._views[stable] = head, current.id
        elif head.current_release:
            self._report(
                "ledger", head, f"its current release {head.current_release} has no marker"
            )

    def _replay(self, head: Entry) -> dict[str, Run]:
        """Check the asset's chain of hashes, and return the releases that should have rows."""
        kept: dict[str, Run] = {}
        bodies: dict[str, list[str | None]] = {}
        previous: Entry | None = None
        for row in self._lake.ledger.rows_up_to(head):
            entry, body = entry_of(row), cast("str | None", row[-1])
            run = cells_of(entry)["run"]
            self._entries += 1
            if entry.hash != hash_of(row):
                self._report("ledger", head, f"entry {entry.seq} has been edited", run)
            if entry.seq != (previous.seq if previous else 0) + 1:
                self._report("ledger", head, f"entries before {entry.seq} have been deleted")
            elif entry.previous_hash != (previous.hash if previous else None):
                self._report("ledger", head, f"the entry before {entry.seq} has been replaced")
            if entry.kind == "published" or (isinstance(entry, ReplaceEntry) and run in kept):
                bodies.setdefault(run, []).append(body)
                try:
                    kept[run] = decode_run(run, *bodies[run])
                except LakeError:
                    self._report("ledger", head, f"entry {entry.seq} has no readable marker", run)
            elif isinstance(entry, PruneEntry):
                kept.pop(entry.run, None)
            previous = entry
        return {key: run for key, run in kept.items() if run.view and run.snapshot}

    def _part_fault(self, store: str, part: Part) -> str | None:
        """Say how a part differs from its recorded row count or digest, or give None."""
        try:
            rows, digest = self._store.measure(store, part)
        except (Forbidden, LakeBusy):
            raise  # neither says anything about the rows
        except ReleasePruned:
            return None  # since we began, so the part should be gone
        except LakeError as error:
            return f"{part.table} can't be read ({error})"
        if rows != part.rows:
            return f"{part.table} has {rows:,} rows, and had {part.rows:,}"
        return None if digest == part.digest else f"a value or a column of {part.table} has changed"

    def _report_view(self, view: View, head: Entry, release: str) -> None:
        """Report a view that is missing or shows other rows, unless a commit is changing it."""
        if self._is_changing(head, view, release):
            return
        if not self._store.has_release_views:
            message = f"its file in current/ is not release {release}. Run `dataraft mirror`"
        elif self._lake.engine.exists(view.relation):
            message = f"the view {view.relation} does not show release {release}"
            if head.asset_key in self._standing.named and self._store.foreign([view.relation]):
                message += ". If dbt has built onto it, move the model and run `dataraft adopt`"
        else:
            message = f"the view {view.relation} is gone, and showed release {release}"
        self._report("view", head, message, release)

    def _is_changing(self, head: Entry, view: View, release: str) -> bool:
        """Say whether a running or later commit explains a view that looks wrong.

        The commit may finish meanwhile, so the order of these questions matters.
        """
        if view.relation in self._unfinished() or not self._store.wrong_views([view]):
            return True
        later = self._lake.ledger.since(head.asset, head.seq + 1)
        if any(isinstance(entry, ReplaceEntry) and entry.run == release for entry in later):
            return True
        if view.relation == self._standing.view_of(head.asset):
            return any(entry.current_release != release for entry in later)
        return any(isinstance(entry, PruneEntry) and entry.run == release for entry in later)

    def _unfinished(self) -> Collection[Relation]:
        """Give the views that a commit in progress has yet to switch."""
        return self._store.unfinished(self._lake.ledger.tables.entries)

    def _orphans(self) -> list[Problem]:
        """Report the parts and views that no ledger entry explains.

        A chain of hashes can't show that its last entries were deleted, but what they made is still
        there.
        """
        ledger, kept = self._lake.ledger, self._kept
        if found := self._unexplained(kept.values(), self._standing):
            # Writers may be at work, so keep only what a second, later look can't explain either.
            found -= set(self._unfinished())
            if (later := self._with_own_names(self._lake.standing())).heads != self._heads:
                kept = kept | ledger.kept_as_of(later.heads, skip_damaged=True)
            found &= self._unexplained(kept.values(), later)
        fault = "belongs to no release: its marker may have been deleted"
        return [Problem(kind="orphan", message=f"{one} {fault}") for one in sorted(found, key=str)]

    def _unexplained(self, runs: Collection[Run], standing: Standing) -> set[Relation]:
        """Find our parts and views that none of these runs and assets has, nor a kept candidate."""
        store = self._store
        known = [run.release_view.relation for run in runs]
        layers = {*map(self._lake.schema, self._lake.config.layers), *(v.schema for v in known)}
        runs = [*runs, *self._lake.ledger.kept_candidates()]
        known += [Relation(store.schema, part.table) for run in runs for part in run.parts]
        known += standing.views()
        names = {(relation.schema.lower(), relation.name.lower()) for relation in known}

        def unknown_in(schema: str) -> list[Relation]:
            listed = store.names(schema)
            return [Relation(schema, n) for n in listed if (schema.lower(), n.lower()) not in names]

        schemas = {store.published, *(entry.view.schema for entry in standing.named.values())}
        stable = [relation for schema in schemas for relation in unknown_in(schema)]
        return {
            *(part for part in unknown_in(store.schema) if part.name.lower().startswith(PART)),
            *(v for layer in layers for v in unknown_in(layer) if RELEASE_SUFFIX.search(v.name)),
            *set(stable).difference(store.foreign(stable)),
        }

    def _report(self, kind: str, head: Entry, message: str, *releases: str | None) -> None:
        """Record a problem with an asset and some of its releases."""
        ids = tuple(filter(None, releases))
        self._problems.append(Problem(kind=kind, message=message, asset=head.asset, releases=ids))
