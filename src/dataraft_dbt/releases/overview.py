"""The assets of a lake, and the history of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timezone
from functools import partial
from typing import Any, ClassVar, TypeGuard

from msgspec import Struct

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.contracts.quantities import spoken
from dataraft_dbt.display import Listing, some_of
from dataraft_dbt.errors import ConfigError, ReleaseNotFound
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.lake.orphans import orphan_advice, recorded_orphans
from dataraft_dbt.lake.results import RunResult, shown_status
from dataraft_dbt.ledger.entries import (
    RUN_KINDS,
    Entry,
    HoldEntry,
    PruneEntry,
    RunEntry,
    TagEntry,
    cells_of,
)
from dataraft_dbt.ledger.incidents import erasure_holds, erasures_of, holds_of
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import TRIM_REASON, Run
from dataraft_dbt.mirrors import progress
from dataraft_dbt.releases.lookup import find_run

_OUTCOMES = (*RUN_KINDS, "held", "rollback", "retire")
_STATUSES = {"rollback": "rolled back", "retire": "retired"}
_some = partial(some_of, most=3)


class AssetStatus(Struct, frozen=True, kw_only=True):
    """An asset and its current release, if it has one.

    Attributes:
        status: What last happened: `published`, `blocked` or `error` by its own checks, `held` by
            dbt, by an erasure or with its bundle, `rolled back` or `retired`.
        quality: That of the current release.
        failed_checks: Those that stopped its last run.
        held_with: The assets whose checks stopped its bundle.
        note: What stopped it, what its rollback left and affects, or that its model is gone.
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
    SPARE: ClassVar[tuple[str, ...]] = ("owner",)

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
    failed_checks: tuple[str, ...] = ()
    held_with: tuple[str, ...] = ()

    @property
    def has_failed(self) -> bool:
        """Whether the asset's last run was blocked or ended in an error."""
        return self.status in ("blocked", "error")

    @property
    def is_stopped(self) -> bool:
        """Whether the asset's last run failed, or the asset is held."""
        return self.has_failed or self.status == "held"

    def cells(self) -> Sequence[Any]:
        """Give the asset's row for the table that `dataraft list` prints."""
        age = spoken(datetime.now(timezone.utc) - self.published_at) if self.published_at else None
        lag = ", ".join(f"{n:,} behind in {mirror}" for mirror, n in self.mirror_lag.items())
        state = (self.asset, self.status, self.release, self.rows, self.business_date)
        # Beside `blocked`, the `passed` of an earlier release reads as this run's.
        quality = None if self.is_stopped else self.quality
        return (*state, age, quality, self.owner, lag, self.note)


class Step(Struct, frozen=True, kw_only=True):
    """One entry of an asset's history. `run` is the run that it records, or acts on.

    A `blocked` run `is_held` if its own checks passed, and its bundle stopped it. An erasure
    took `erased_rows`, which it found by the column `erased_by`, and left `rows`.
    """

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
    SPARE: ClassVar[tuple[str, ...]] = ("bundle",)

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
    failed_checks: tuple[str, ...] = ()
    is_held: bool = False
    erased_rows: int | None = None
    erased_by: str | None = None

    def cells(self) -> Sequence[Any]:
        """Give the entry's row for the table that `dataraft history` prints."""
        flags = {"current": self.is_current, "backfill": self.is_backfill, "pruned": self.is_pruned}
        flags["rolled back"] = self.is_rolled_back
        notes = [*filter(flags.get, flags), *(f"tag {tag}" for tag in self.tags), self.reason]
        kind = self.kind
        if self.failed_checks:
            notes.insert(0, f"by {_some(self.failed_checks)}")
        elif self.is_held:
            kind, notes = "held", ["with its bundle", *notes]
        elif kind == "restore" and self.reason == TRIM_REASON:
            kind = "trim"
        elif self.erased_by:
            notes.insert(0, f"{self.erased_rows:,} erased by {self.erased_by}")
        what = (self.seq, self.recorded_at, kind, self.run, self.rows, self.business_date)
        return (*what, self.bundle, self.actor, ", ".join(filter(None, notes)))


def list_assets(lake: LakeLike) -> Listing[AssetStatus]:
    """List each asset that the ledger knows, with its current release and its latest outcome.

    Those that failed come first, then those that are held, and then the others by name.
    """
    with opened(lake) as reading:
        ledger = reading.ledger
        heads = ledger.heads()
        outcomes = {key: head for key, head in heads.items() if head.kind in _OUTCOMES}
        if others := heads.keys() - outcomes.keys():
            outcomes |= {e.asset_key: e for e in ledger.recent(1, _OUTCOMES, others)}
        subjects = {
            key: heads[key].current_release or cells_of(e)["run"] for key, e in outcomes.items()
        }
        stopped = {key: e.run for key, e in outcomes.items() if _is_stopped_run(e)}
        runs = ledger.runs([*subjects.values(), *stopped.values()])
        culprits = _culprits(ledger, [runs[run] for run in stopped.values()])
        reached = progress.reached(ledger, reading.config.mirror)
        left = _left_by_rollbacks(ledger, outcomes)
        holds, orphans = holds_of(ledger, outcomes.values()), recorded_orphans(ledger)
        requests = erasure_holds(ledger, heads.values())
    listing: Listing[AssetStatus] = Listing()
    for key, head in sorted(heads.items()):
        run, hold = runs.get(subjects[key]), holds.get(outcomes[key])
        current = run if head.current_release else None
        lags = {mirror: head.seq - seqs.get(key, 0) for mirror, seqs in reached.items()}
        notes = [f"held {hold.cause}"] if hold else []
        status = _STATUSES.get(outcomes[key].kind, outcomes[key].kind)
        failures: list[CheckResult] = []
        held_with: Sequence[str] = ()
        if last := runs.get(stopped.get(key, "")):
            status, failures = shown_status(last), last.quality.failures
            held_with = culprits[last.bundle.id] if last.bundle and not failures else ()
            notes.append(_cause(failures) if failures else f"held with {_some(held_with)}")
        if key in requests:
            status = "held" if status in ("published", "rolled back") else status
            notes += [f"held by {request}" for request in requests[key]]
        if key in left:
            notes.append(left[key])
        if current and outcomes[key].kind == "rollback" and current.provenance.exposures:
            notes.append(f"exposures: {', '.join(current.provenance.exposures)}")
        if current and orphans.get(key) == current.definition.node:
            notes.append(orphan_advice(head.asset, orphans[key]))
        listing.append(
            AssetStatus(
                asset=head.asset,
                status=status,
                release=head.current_release,
                rows=current.rows if current else None,
                business_date=current.business_date if current else None,
                published_at=current.recorded_at if current else None,
                quality=current.verdict if current else None,
                owner=concerned.owner if (concerned := hold or last or run) else None,
                failed_checks=tuple(check.name for check in failures),
                held_with=tuple(held_with),
                note="; ".join(notes) or None,
                mirror_lag={mirror: lag for mirror, lag in lags.items() if lag > 0},
            )
        )
    bystanders = {entry.asset for entry, hold in holds.items() if hold.is_bystander}
    bystanders |= {state.asset for state in listing if state.held_with}
    listing.sort(key=lambda one: (not one.has_failed, not one.is_stopped, one.asset in bystanders))
    return listing


def _is_stopped_run(entry: Entry) -> TypeGuard[RunEntry]:
    """Say whether an entry records a run that was not published."""
    return isinstance(entry, RunEntry) and entry.kind != "published"


def _culprits(ledger: Ledger, stopped: Sequence[Run]) -> dict[str, list[str]]:
    """For the bundle of each run that passed but was stopped, list the assets that failed.

    The bundle's own runs are read, because the failed assets may have run again since.
    """
    bundles = {run.bundle.id for run in stopped if run.bundle and not run.quality.failures}
    known = {run.id: run for run in stopped}
    members = [entry.run for entry in ledger.runs_of_bundles(bundles)] if bundles else []
    known |= ledger.runs(run for run in members if run not in known)
    found = defaultdict(list)
    for run in sorted(known.values(), key=lambda run: run.asset):
        if run.bundle and run.quality.failures:
            found[run.bundle.id].append(run.asset)
    return found


def _left_by_rollbacks(ledger: Ledger, outcomes: Mapping[str, Entry]) -> dict[str, str]:
    """For each asset that was last rolled back, word which release it left and why."""
    rollbacks = {key: entry for key, entry in outcomes.items() if entry.kind == "rollback"}
    recent = ledger.recent(2, _OUTCOMES, rollbacks) if rollbacks else []
    before = {e.asset_key: e.current_release for e in recent if e.seq < rollbacks[e.asset_key].seq}
    notes = {}
    for key, entry in rollbacks.items():
        has_moved = before.get(key) not in (None, entry.current_release)
        left = f"rolled back from {before[key]}" if has_moved else None
        if said := ": ".join(filter(None, [left, cells_of(entry)["reason"]])):
            notes[key] = said
    return notes


def _cause(failures: Sequence[CheckResult]) -> str:
    """Word the failed checks in one line: the first in full, and the others by name."""
    # A missing column is the cause of the checks that then can't run.
    first, *others = sorted(failures, key=lambda check: check.status == "error")
    also = f"; also {_some([check.name for check in others])}" if others else ""
    return f"{first}{also}"


def history(lake: LakeLike, asset: str, *, limit: int | None = 20) -> Listing[Step]:
    """List an asset's last `limit` entries, newest first. None lists them all."""
    if limit is not None and limit < 1:
        raise ConfigError("The limit must be at least 1.")
    with opened(lake) as reading:
        ledger = reading.ledger
        head = ledger.head(asset)
        entries = ledger.since(asset, head.seq - limit + 1 if limit else 1)
        tags, rolled_back = ledger.tagged(asset), ledger.rolled_back(asset)
        ids = [entry.run for entry in entries if _is_stopped_run(entry)]
        stopped = ledger.runs(ids, skip_damaged=True)
        erasures = erasures_of(ledger, entries)
    pruned = {entry.run for entry in entries if isinstance(entry, PruneEntry)}

    def step(entry: Entry) -> Step:
        cells = cells_of(entry)
        release = cells["run"] if entry.kind == "published" else None
        own_tags = [tag for tag, run in tags.items() if run == release]
        run = stopped.get(entry.run) if _is_stopped_run(entry) else None
        shared = {name: cells[name] for name in Step.__struct_fields__ if name in cells}
        return Step(
            **shared,
            rows=cells["row_count"],
            tags=(entry.tag,) if isinstance(entry, TagEntry) else tuple(own_tags),
            is_current=release is not None and release == head.current_release,
            is_backfill=release not in (None, entry.current_release),
            is_pruned=release in pruned,
            is_rolled_back=release in rolled_back,
            failed_checks=tuple(check.name for check in run.quality.failures) if run else (),
            is_held=run is not None and shown_status(run) == "held",
            erased_rows=erasures[entry].erased_rows if entry in erasures else None,
            erased_by=erasures[entry].column if entry in erasures else None,
        )

    return Listing(map(step, reversed(entries)))


def get_run(lake: LakeLike, asset: str, run: str | None = None) -> RunResult:
    """Give a stored run with its evidence, by id or tag.

    By default it is the latest run, whether that was published or not.
    """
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
        if record.erased_rows:
            problems.append(f"rows have been erased from it since: {record.erased_rows:,}")
        if ledger.prunes([record.id]):
            problems.append("it has been pruned; its marker and evidence remain")
        return RunResult(
            record=record,
            database=reading.engine.database,
            current=head.current_release,
            lake=reading.handle(),
            problems=problems,
        )
