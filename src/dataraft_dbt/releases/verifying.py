"""Recomputing digests, and auditing the ledger against what is really there."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct

from dataraft_dbt.engines.forbidden import Forbidden
from dataraft_dbt.engines.mirror.index import DamagedMirror
from dataraft_dbt.engines.protocol import QueryError
from dataraft_dbt.engines.storage import Part, Relation, View
from dataraft_dbt.errors import LakeBusy, LakeError, ReleaseNotFound, ReleasePruned
from dataraft_dbt.lake.lake import Lake, log, opened
from dataraft_dbt.lake.ledger import decode_run
from dataraft_dbt.lake.records import Entry, Run

_PAGE = 1000
_ATTEMPTS = 3
_RELEASE_VIEW = re.compile(r".*__r[0-9a-f]{12}", re.DOTALL)


class Problem(Struct, frozen=True, kw_only=True):
    """`kind` is `ledger`, `part`, `view`, `orphan` or `mirror`."""

    kind: str
    message: str
    asset: str | None = None
    releases: tuple[str, ...] = ()


class Verification(Struct, frozen=True, kw_only=True):
    """The problems, and how much was examined."""

    problems: tuple[Problem, ...]
    entries: int = 0
    releases: int = 0
    parts: int = 0

    @property
    def ok(self) -> bool:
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


def verify(lake: Any, asset: str | None = None) -> Verification:
    """Check that releases, their views and the ledger are as they were committed."""
    try:
        with opened(lake) as reading:
            for _ in range(_ATTEMPTS):
                try:
                    heads = reading.ledger.heads()
                except QueryError as error:
                    message = f"The ledger's entries can't be read: {error}"
                    return Verification(problems=(Problem(kind="ledger", message=message),))
                found = _Audit(reading, heads).run(asset)
                # On a server, a commit in the meantime looks like a fault.
                if found.ok or heads == reading.ledger.heads():
                    break
            return found
    except DamagedMirror as error:
        return Verification(problems=(Problem(kind="mirror", message=str(error)),))


class _Audit:
    def __init__(self, lake: Lake, heads: dict[str, Entry]) -> None:
        self._lake, self._engine, self._heads = lake, lake.engine, heads
        self._problems: list[Problem] = []
        self._kept: dict[str, Run] = {}
        self._entries = self._releases = self._parts = 0

    def run(self, asset: str | None) -> Verification:
        ledger = self._lake.ledger
        chosen = self._heads if asset is None else {asset.lower(): ledger.head(asset)}
        for head in chosen.values():
            log.info("Verifying %s", head.asset)
            self._audit_asset(head)
        if asset is not None:
            self._kept = ledger.kept_as_of(self._heads, skip_damaged=True)
        self._problems += self._orphans()
        if not self._heads and not self._problems:
            raise ReleaseNotFound(
                f"{self._engine.label} has no releases to verify. Check the lake and its namespace."
            )
        return Verification(
            problems=tuple(self._problems),
            entries=self._entries,
            releases=self._releases,
            parts=self._parts,
        )

    def _audit_asset(self, head: Entry) -> None:
        kept = self._replay(head)
        self._kept |= kept
        self._releases += len(kept)
        users: dict[tuple[str, Part], list[str]] = {}
        for run in kept.values():
            for piece in run.release_view.snapshot.slices:
                users.setdefault((run.release_view.snapshot.store, piece.part), []).append(run.id)
        self._parts += len(users)
        for (store, part), releases in users.items():
            if fault := self._part_fault(store, part):
                message = f"the rows of {', '.join(releases)} are not as published: {fault}"
                self._report("part", head, message, *releases)
        views = [(run.release_view, run.id) for run in kept.values() if self._engine.has_views]
        if current := kept.get(head.current_release or ""):
            views.append((self._lake.as_current(current), current.id))
        elif head.current_release:
            self._report(
                "ledger", head, f"its current release {head.current_release} has no marker"
            )
        for view, release in views:
            self._audit_view(head, view, release)

    def _replay(self, head: Entry) -> dict[str, Run]:
        """Follow the chain of hashes, and return the releases that should have rows."""
        kept: dict[str, Run] = {}
        previous: Entry | None = None
        for entry, body in self._history(head):
            self._entries += 1
            if entry.hash != entry.expected_hash(body):
                self._report("ledger", head, f"entry {entry.seq} has been edited", entry.run)
            if entry.seq != (previous.seq if previous else 0) + 1:
                self._report("ledger", head, f"entries before {entry.seq} have been deleted")
            elif entry.previous_hash != (previous.hash if previous else None):
                self._report("ledger", head, f"the entry before {entry.seq} has been replaced")
            if entry.kind == "published" and entry.run:
                try:
                    kept[entry.run] = decode_run(entry.run, body)
                except LakeError:
                    self._report(
                        "ledger", head, f"entry {entry.seq} has no readable marker", entry.run
                    )
            elif entry.kind == "prune":
                kept.pop(entry.run or "", None)
            previous = entry
        return {key: run for key, run in kept.items() if run.view and run.snapshot}

    def _history(self, head: Entry) -> Iterator[tuple[Entry, str | None]]:
        after = 0
        while page := self._lake.ledger.with_bodies(head, after, _PAGE):
            yield from page
            after = page[-1][0].seq

    def _part_fault(self, store: str, part: Part) -> str | None:
        try:
            rows, digest = self._engine.measure_part(store, part)
        except (Forbidden, LakeBusy):
            raise  # neither says anything about the rows
        except ReleasePruned:
            return None  # since we began, so the part should be gone
        except LakeError as error:
            return f"{part.table} can't be read ({error})"
        if rows != part.rows:
            return f"{part.table} has {rows:,} rows, and had {part.rows:,}"
        return None if digest == part.digest else f"a value or a column of {part.table} has changed"

    def _audit_view(self, head: Entry, view: View, release: str) -> None:
        if not self._engine.shows(view) and not self._is_changing(head, view, release):
            state = "does not show" if self._engine.exists(view.relation) else "is gone, and showed"
            self._report(
                "view", head, f"the view {view.relation} {state} release {release}", release
            )

    def _is_changing(self, head: Entry, view: View, release: str) -> bool:
        """Whether a commit explains the view. It may finish meanwhile, so the order matters."""
        if view.relation in self._unfinished() or self._engine.shows(view):
            return True
        later = self._lake.ledger.entries(f"seq > {head.seq}", asset_key=head.asset_key)
        if view.relation == self._lake.stable_view(head.asset):
            return any(entry.current_release != release for entry in later)
        return any(entry.kind == "prune" and entry.run == release for entry in later)

    def _unfinished(self) -> Collection[Relation]:
        return self._engine.unfinished(self._lake.store, self._lake.ledger.tables.entries)

    def _orphans(self) -> list[Problem]:
        found = self._unexplained(self._kept.values()) | self._unexplained_stable_views(self._heads)
        if found:
            # Writers may be at work, so keep only what a second, later look can't explain either.
            found -= {(r.schema, r.name) for r in self._unfinished()}
            ledger = self._lake.ledger
            if (heads := ledger.heads()) != self._heads:
                later = self._unexplained(ledger.kept_as_of(heads, skip_damaged=True).values())
                found &= later | self._unexplained_stable_views(heads)
            found &= self._unexplained(self._kept.values()) | self._unexplained_stable_views(heads)
        fault = "belongs to no release: its marker may have been deleted"
        return [Problem(kind="orphan", message=f"{s}.{name} {fault}") for s, name in sorted(found)]

    def _unexplained(self, runs: Collection[Run]) -> set[tuple[str, str]]:
        """A chain can't show that its last entries are gone, but what they made is still there."""
        lake = self._lake
        known = {
            (r.release_view.relation.schema, r.release_view.relation.name.lower()) for r in runs
        }
        known |= {(lake.store, p.part.table) for r in runs for p in r.release_view.snapshot.slices}
        layers = {
            *map(lake.schema, lake.config.layers),
            *(r.release_view.relation.schema for r in runs),
        }
        found = [(lake.store, n) for n in self._engine.names(lake.store) if n.startswith("part_")]
        found += [
            (s, n) for s in layers for n in self._engine.names(s) if _RELEASE_VIEW.fullmatch(n)
        ]
        return {(schema, name) for schema, name in found if (schema, name.lower()) not in known}

    def _unexplained_stable_views(self, heads: dict[str, Entry]) -> set[tuple[str, str]]:
        lake = self._lake
        known = {
            lake.stable_view(h.asset).name.lower() for h in heads.values() if h.current_release
        }
        names = [name for name in self._engine.names(lake.published) if name.lower() not in known]
        views = [Relation(lake.published, name) for name in names]
        foreign = self._engine.foreign(views, lake.store) if views else []
        return {(view.schema, view.name) for view in views if view not in foreign}

    def _report(self, kind: str, head: Entry, message: str, *releases: str | None) -> None:
        ids = tuple(filter(None, releases))
        self._problems.append(Problem(kind=kind, message=message, asset=head.asset, releases=ids))
