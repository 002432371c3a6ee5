"""A change to the lake, as it is put together."""

from __future__ import annotations

import getpass
import os
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import astuple, replace

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.engines.protocol import Transaction
from dataraft_dbt.engines.storage import Candidate, Change, Relation, Table, View
from dataraft_dbt.errors import PublicationRefused
from dataraft_dbt.lake.records import Entry, Kind, Run
from dataraft_dbt.lake.tables import FORMAT
from dataraft_dbt.sql.text import Cell

if TYPE_CHECKING:
    from dataraft_dbt.lake.lake import Lake


class Draft:
    """Each entry takes the number after its asset's head, so a commit fails if the head moved."""

    def __init__(self, lake: Lake, transaction: Transaction, assets: Sequence[str]) -> None:
        self.lake, self.transaction = lake, transaction
        self.heads = lake.ledger.heads(assets) if assets else {}
        seqs = {asset: self.heads[asset].seq if asset in self.heads else 0 for asset in assets}
        transaction.resume(lake.ledger.tables.entries, seqs)
        self.entries: list[Entry] = []
        self._is_first = lake.ledger.lake_id is None
        self._rows: dict[Table, list[tuple[Cell, ...]]] = {t: [] for t in lake.ledger.tables}
        self._keep: list[Candidate] = []
        self._views: list[View] = []
        self._drop_views: list[Relation] = []
        self._drop_parts: list[Relation] = []
        self._drop_samples: list[str] = []
        self._vacant: set[Relation] = set()

    @cached_property
    def now(self) -> datetime:
        """One time for the whole change. It never runs backwards, though a clock may."""
        tick = timedelta(microseconds=1)
        return max(
            [datetime.now(timezone.utc), *(h.recorded_at + tick for h in self.heads.values())]
        )

    def current(self, asset: str) -> str | None:
        head = self.heads.get(asset.lower())
        return head.current_release if head else None

    def append(self, asset: str, kind: Kind, body: str | None = None, **columns: Any) -> None:
        head = self.heads.get(asset.lower())
        entry = Entry(
            asset_key=asset.lower(),
            seq=head.seq + 1 if head else 1,
            asset=head.asset if head else asset,
            kind=kind,
            recorded_at=self.now,
            actor=_actor(),
            previous_hash=head.hash if head else None,
            **{"current_release": self.current(asset), **columns},
        )
        entry = self.heads[entry.asset_key] = replace(entry, hash=entry.expected_hash(body))
        self.entries.append(entry)
        self._rows[self.lake.ledger.tables.entries].append((*astuple(entry), body))

    def add_run(
        self, run: Run, candidate: Candidate, samples: Sequence[Sample], key: str | None
    ) -> None:
        becomes_current = run.status == "published" and not run.is_backfill
        self.append(
            run.asset,
            run.status,
            msgspec.json.encode(run).decode(),
            run=run.id,
            current_release=run.id if becomes_current else self.current(run.asset),
            row_count=run.rows,
            business_date=run.business_date,
            bundle=run.bundle and run.bundle.id,
            bundle_name=run.bundle and run.bundle.name,
            version=run.version,
            idempotency_key=key,
            origin=run.origin,
            built_at=run.provenance.built_at.astimezone(timezone.utc),
        )
        if samples:
            body = msgspec.json.encode(samples).decode()
            self._rows[self.lake.ledger.tables.samples].append((run.id, body))
        if run.status == "published":
            self._keep.append(candidate)
            self._views.append(run.release_view)
        if becomes_current:
            self.show(run)

    def add_event(self, kind: str, subject: str, detail: str) -> None:
        self._rows[self.lake.ledger.tables.events].append((self.now, kind, subject, detail))

    def show(self, run: Run) -> None:
        """Point the asset's stable view at a release."""
        self._views.append(self.lake.as_current(run))

    def restore(self, views: Sequence[View]) -> None:
        self._views += views

    def drop(
        self,
        *,
        views: Sequence[Relation] = (),
        parts: Sequence[Relation] = (),
        samples: Sequence[str] = (),
    ) -> None:
        foreign = self.lake.engine.foreign(views, self.lake.store) if views else []
        self._drop_views += [view for view in views if view not in foreign]
        self._drop_parts += parts
        self._drop_samples += samples

    def require_ours(self, views: Sequence[Relation]) -> None:
        """Refuse if someone else's table or view stands where we would put ours."""
        unknown = [view for view in views if view not in self._vacant]
        if unknown and (taken := self.lake.engine.foreign(unknown, self.lake.store)):
            raise PublicationRefused(
                "name_taken",
                f"{taken[0]} exists, and is not a view that dataraft made. Rename or drop it, or "
                "choose another asset name or `namespace`.",
            )
        self._vacant.update(views)

    def commit(self) -> None:
        tables = self.lake.ledger.tables
        if not any(self._rows.values()):
            return
        # A release's own view has a new random name; only the stable ones can be taken.
        self.require_ours(
            [v.relation for v in self._views if v.relation.schema == self.lake.published]
        )
        if self._is_first:
            self._rows[tables.lake].append((FORMAT, secrets.token_hex(16), self.now))
        self.transaction.commit(
            Change(
                create=list(tables) if self._is_first else (),
                insert=self._rows,
                delete={tables.samples: ("run", self._drop_samples)},
                keep=self._keep,
                views=self._views,
                drop_views=self._drop_views,
                drop_parts=self._drop_parts,
                stable={self.lake.stable_view(entry.asset): entry.seq for entry in self.entries},
                grants=self.lake.config.grants,
            )
        )


def _actor() -> str:
    try:
        return os.environ.get("DATARAFT_ACTOR") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
