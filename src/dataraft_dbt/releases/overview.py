"""The assets of a lake, and the history of each."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, timezone
from typing import Any, ClassVar

from msgspec import Struct

from dataraft_dbt.contracts.quantities import spoken
from dataraft_dbt.display import Listing
from dataraft_dbt.errors import ConfigError, ReleaseNotFound
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.lake.orphans import orphan_advice, recorded_orphans
from dataraft_dbt.lake.results import RunResult
from dataraft_dbt.ledger.entries import RUN_KINDS, Entry, HoldEntry, PruneEntry, TagEntry, cells_of
from dataraft_dbt.ledger.incidents import holds_of
from dataraft_dbt.mirrors import progress
from dataraft_dbt.releases.finding import find_run

_OUTCOMES = (*RUN_KINDS, "held", "rollback", "retire")
_STATUSES = {"rollback": "rolled back", "retire": "retired"}


class AssetStatus(Struct, frozen=True, kw_only=True):
    """An asset and its current release, if it has one.

    Attributes:
        status: What last happened: `published`, `blocked`, `error`, `held`, `rolled back` or
            `retired`.
        note: What holds it, the exposures that its rollback affects, or that its model is gone.
        mirror_lag: For each mirror that is behind, by how many ledger entries.
    """

    HEADINGS: ClassVar[tuple[str, ...]] = (
        "asset",
        "status",
        "release",
        "rows",
        "date",
        "age",
        "quality",
        "owner",
        "mirror",
        "note",
    )

    asset: str
    status: str
    release: str | None
    rows: int | None
    business_date: date | None
    published_at: datetime | None
    quality: str | None
    owner: str | None
    mirror_lag: dict[str, int]
    note: str | None = None

    def cells(self) -> Sequence[Any]:
        age = spoken(datetime.now(timezone.utc) - self.published_at) if self.published_at else None
        lag = ", ".join(f"{n:,} behind in {mirror}" for mirror, n in self.mirror_lag.items())
        state = (self.asset, self.status, self.release, self.rows, self.business_date)
        return (*state, age, self.quality, self.owner, lag, self.note)


class Step(Struct, frozen=True, kw_only=True):
    """One entry of an asset's history. `run` is the run that it records, or acts on."""

    HEADINGS: ClassVar[tuple[str, ...]] = (
        "#",
        "when (UTC)",
        "what",
        "run",
        "rows",
        "date",
        "bundle",
        "who",
        "notes",
    )

    seq: int
    recorded_at: datetime
    kind: str
    run: str | None
    rows: int | None
    business_date: date | None
    bundle: str | None
    actor: str
    reason: str | None
    tags: tuple[str, ...]
    is_current: bool
    is_backfill: bool
    is_pruned: bool
    is_rolled_back: bool

    def cells(self) -> Sequence[Any]:
        flags = {"current": self.is_current, "backfill": self.is_backfill, "pruned": self.is_pruned}
        flags["rolled back"] = self.is_rolled_back
        notes = [*filter(flags.get, flags), *(f"tag {tag}" for tag in self.tags), self.reason]
        what = (self.seq, self.recorded_at, self.kind, self.run, self.rows, self.business_date)
        return (*what, self.bundle, self.actor, ", ".join(filter(None, notes)))


def list_assets(lake: LakeLike) -> Listing[AssetStatus]:
    """Each asset that the ledger knows, with its current release and its latest outcome."""
    with opened(lake) as reading:
        ledger = reading.ledger
        heads = ledger.heads()
        outcomes = {key: head for key, head in heads.items() if head.kind in _OUTCOMES}
        if others := heads.keys() - outcomes.keys():
            outcomes |= {e.asset_key: e for e in ledger.recent(1, _OUTCOMES, others)}
        subjects = {
            key: heads[key].current_release or cells_of(e)["run"] for key, e in outcomes.items()
        }
        runs, reached = (
            ledger.runs(subjects.values()),
            progress.reached(ledger, reading.config.mirror),
        )
        holds, orphans = holds_of(ledger, outcomes.values()), recorded_orphans(ledger)
    listing: Listing[AssetStatus] = Listing()
    for key, head in sorted(heads.items()):
        run, hold = runs.get(subjects[key]), holds.get(outcomes[key])
        current = run if head.current_release else None
        lags = {mirror: head.seq - seqs.get(key, 0) for mirror, seqs in reached.items()}
        notes = [f"held {hold.cause}"] if hold else []
        if current and outcomes[key].kind == "rollback" and current.provenance.exposures:
            notes.append(f"exposures: {', '.join(current.provenance.exposures)}")
        if current and orphans.get(key) == current.definition.node:
            notes.append(orphan_advice(head.asset, orphans[key]))
        listing.append(
            AssetStatus(
                asset=head.asset,
                status=_STATUSES.get(outcomes[key].kind, outcomes[key].kind),
                release=head.current_release,
                rows=current.rows if current else None,
                business_date=current.business_date if current else None,
                published_at=current.recorded_at if current else None,
                quality=current.verdict if current else None,
                owner=hold.owner if hold else run.owner if run else None,
                note="; ".join(notes) or None,
                mirror_lag={mirror: lag for mirror, lag in lags.items() if lag > 0},
            )
        )
    return listing


def history(lake: LakeLike, asset: str, *, limit: int | None = 20) -> Listing[Step]:
    """An asset's last `limit` entries, or all for None; newest first."""
    if limit is not None and limit < 1:
        raise ConfigError("The limit must be at least 1.")
    with opened(lake) as reading:
        ledger = reading.ledger
        head = ledger.head(asset)
        entries = ledger.since(asset, head.seq - limit + 1 if limit else 1)
        tags, rolled_back = ledger.tagged(asset), ledger.rolled_back(asset)
    pruned = {entry.run for entry in entries if isinstance(entry, PruneEntry)}

    def step(entry: Entry) -> Step:
        cells = cells_of(entry)
        release = cells["run"] if entry.kind == "published" else None
        own_tags = [tag for tag, run in tags.items() if run == release]
        shared = {name: cells[name] for name in Step.__struct_fields__ if name in cells}
        return Step(
            **shared,
            rows=cells["row_count"],
            tags=(entry.tag,) if isinstance(entry, TagEntry) else tuple(own_tags),
            is_current=release is not None and release == head.current_release,
            is_backfill=release not in (None, entry.current_release),
            is_pruned=release in pruned,
            is_rolled_back=release in rolled_back,
        )

    return Listing(map(step, reversed(entries)))


def get_run(lake: LakeLike, asset: str, run: str | None = None) -> RunResult:
    """A stored run with its evidence, by id or tag; by default the latest, published or not."""
    with opened(lake) as reading:
        ledger = reading.ledger
        head = ledger.head(asset)
        if run is None:
            run = next((entry.run for entry in ledger.last_runs([asset])), None)
        if run is None:
            cause = head.reason if isinstance(head, HoldEntry) else head.kind
            raise ReleaseNotFound(f"{head.asset} has had no run yet. It was {cause}.")
        record = find_run(ledger, head, run)
        problems = list(ledger.last_events("notify_failed", record.id).values())
        if record.id in ledger.rolled_back(asset):
            problems.append("it has been rolled back")
        if isinstance(head, HoldEntry):
            problems.append(f"a later build of {head.asset} was {head.reason}")
        if ledger.prunes([record.id]):
            problems.append("it has been pruned; its marker and evidence remain")
        return RunResult(
            record=record,
            database=reading.engine.database,
            current=head.current_release,
            lake=reading.handle(),
            problems=problems,
        )
