"""The assets of a lake, each with its current release and its latest outcome."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timezone
from functools import partial
from typing import Any, ClassVar

from msgspec import Struct

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.contracts.quantities import spoken
from dataraft_dbt.display import Listing, some_of
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.lake.orphans import orphan_advice, recorded_orphans
from dataraft_dbt.lake.results import shown_status
from dataraft_dbt.ledger.entries import (
    OUTCOME_KINDS,
    Entry,
    RunEntry,
    cells_of,
    is_stopped_run,
)
from dataraft_dbt.ledger.incidents import erasure_holds, holds_of
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.withdrawals import Withdrawal, withdrawals
from dataraft_dbt.mirrors import progress

_STATUSES = {"rollback": "rolled back", "retire": "retired"}
_some = partial(some_of, most=3)


class AssetStatus(Struct, frozen=True, kw_only=True):
    """One row of `list_assets`: an asset's latest outcome, and its current release.

    The fields about the current release are None if there is none.

    Attributes:
        asset: The asset's name.
        status: What last happened: `published`, `blocked` or `error` by its own checks, `held` for
            any other cause, `rolled back` or `retired`.
        release: The id of the current release.
        rows: Its row count.
        business_date: The day that its data is about, if one was given.
        published_at: When it was published.
        quality: The verdict of its checks.
        owner: The asset's owner, if it has one.
        mirror_lag: For each mirror that is behind, by how many ledger entries.
        note: What needs attention, in words: why it was stopped, or that its model is gone.
        failed_checks: The names of the checks that stopped its last run.
        held_with: The assets whose checks stopped its bundle.
        view: The stable view's `schema.name`. None if that is the default, `published.<asset>`.
        rollback: The rollback that holds it, if one does.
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
        "view",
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
    view: str | None = None
    rollback: Withdrawal | None = None

    @property
    def has_failed(self) -> bool:
        """Whether the asset's last run was blocked or ended in an error."""
        return self.status in ("blocked", "error")

    @property
    def is_stopped(self) -> bool:
        """Whether the asset's last run failed, or the asset is held."""
        return self.has_failed or self.status == "held" or self.rollback is not None

    def cells(self) -> Sequence[Any]:
        """Give the asset's row for the table that `dataraft list` prints."""
        age = spoken(datetime.now(timezone.utc) - self.published_at) if self.published_at else None
        lag = ", ".join(f"{n:,} behind in {mirror}" for mirror, n in self.mirror_lag.items())
        state = (self.asset, self.status, self.release, self.rows, self.business_date)
        # Beside `blocked`, the `passed` of an earlier release reads as this run's.
        quality = None if self.is_stopped else self.quality
        return (*state, age, quality, self.owner, self.view, lag, self.note)


def list_assets(lake: LakeLike) -> Listing[AssetStatus]:
    """List each asset that the ledger knows, with its current release and its latest outcome.

    Those that failed come first, then those that are held, and then the others by name.
    """
    with opened(lake) as reading:
        ledger = reading.ledger
        standing = reading.standing()
        heads = standing.heads
        outcomes = {key: head for key, head in heads.items() if head.kind in OUTCOME_KINDS}
        if others := heads.keys() - outcomes.keys():
            outcomes |= {e.asset_key: e for e in ledger.recent(1, OUTCOME_KINDS, others)}
        subjects = {
            key: heads[key].current_release or cells_of(e)["run"] for key, e in outcomes.items()
        }
        stopped = {key: e.run for key, e in outcomes.items() if is_stopped_run(e)}
        runs = ledger.runs([*subjects.values(), *stopped.values()])
        culprits = _culprits(ledger, [runs[run] for run in stopped.values()])
        reached = progress.reached(ledger, reading.config.mirror)
        unsure = [key for key, entry in outcomes.items() if not _is_a_new_current(entry)]
        withdrawn = withdrawals(ledger, unsure) if unsure else {}
        left = _left_by_rollbacks(ledger, {k: e for k, e in outcomes.items() if k not in withdrawn})
        holds, orphans = holds_of(ledger, outcomes.values()), recorded_orphans(ledger)
        requests = erasure_holds(ledger, heads.values())
    listing: Listing[AssetStatus] = Listing()
    for key, head in sorted(heads.items()):
        run, hold = runs.get(subjects[key]), holds.get(outcomes[key])
        current = run if head.current_release else None
        lags = {mirror: head.seq - seqs.get(key, 0) for mirror, seqs in reached.items()}
        notes = [f"held {hold.cause}"] if hold else []
        status = _STATUSES.get(outcomes[key].kind, outcomes[key].kind)
        rollback = withdrawn.get(key) if current else None
        if rollback and hold and hold.reason == "rolled_back":
            notes, status = [], "rolled back"
        failures: list[CheckResult] = []
        held_with: Sequence[str] = ()
        if last := runs.get(stopped.get(key, "")):
            status, failures = shown_status(last), last.quality.failures
            held_with = culprits[last.bundle.id] if last.bundle and not failures else ()
            notes.append(
                _cause(failures) if failures else f"held with {_some(held_with) or 'its bundle'}"
            )
        if key in requests:
            status = "held" if status in ("published", "rolled back") else status
            notes += [f"held by {request}" for request in requests[key]]
        if rollback:
            notes.append(str(rollback))
        elif key in left:
            notes.append(left[key])
        if current and status == "rolled back" and current.provenance.exposures:
            notes.insert(0, f"exposures: {', '.join(current.provenance.exposures)}")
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
                view=str(standing.named[key].view) if current and key in standing.named else None,
                rollback=rollback,
                note="; ".join(notes) or None,
                mirror_lag={mirror: lag for mirror, lag in lags.items() if lag > 0},
            )
        )
    bystanders = {entry.asset for entry, hold in holds.items() if hold.is_bystander}
    bystanders |= {state.asset for state in listing if state.held_with}
    listing.sort(key=lambda one: (not one.has_failed, not one.is_stopped, one.asset in bystanders))
    return listing


def _is_a_new_current(entry: Entry) -> bool:
    """Say whether an entry made a new release current, which ends any hold."""
    return isinstance(entry, RunEntry) and entry.became_current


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
    """Word each asset's last rollback, for the case that it holds nothing, as an undo does."""
    rollbacks = {key: entry for key, entry in outcomes.items() if entry.kind == "rollback"}
    recent = ledger.recent(2, OUTCOME_KINDS, rollbacks) if rollbacks else []
    before = {e.asset_key: e.current_release for e in recent if e.seq < rollbacks[e.asset_key].seq}
    notes = {}
    for key, entry in rollbacks.items():
        has_moved = before.get(key) not in (None, entry.current_release)
        left = f"restored in place of {before[key]}" if has_moved else None
        if said := ": ".join(filter(None, [left, cells_of(entry)["reason"]])):
            notes[key] = said
    return notes


def _cause(failures: Sequence[CheckResult]) -> str:
    """Word the failed checks in one line: the first in full, and the others by name."""
    # A missing column is the cause of the checks that then can't run.
    first, *others = sorted(failures, key=lambda check: check.status == "error")
    also = f"; also {_some([check.name for check in others])}" if others else ""
    return f"{first}{also}"
