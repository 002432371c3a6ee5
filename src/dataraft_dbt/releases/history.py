"""The history of one asset: its ledger entries, and its stored runs."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime
from numbers import Integral
from typing import Any, ClassVar

from msgspec import Struct

from dataraft_dbt.display import Listing, some_of
from dataraft_dbt.errors import ConfigError, ReleaseNotFound
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.lake.results import RunResult, shown_status
from dataraft_dbt.ledger.entries import (
    Entry,
    HoldEntry,
    PruneEntry,
    TagEntry,
    cells_of,
    is_stopped_run,
)
from dataraft_dbt.ledger.incidents import erasures_of
from dataraft_dbt.ledger.records import TRIM_REASON
from dataraft_dbt.releases.lookup import find_run


class Step(Struct, frozen=True, kw_only=True):
    """One entry of an asset's history, as `history` lists it.

    Attributes:
        seq: The entry's number in the asset's history, from 1.
        recorded_at: When it was committed, in UTC.
        kind: What happened. A run is `published`, `blocked` or `error`. The others are `held`,
            `rollback`, `retire`, `tag`, `untag`, `prune`, `erase`, `view` for a new name of the
            stable view, and `restore` for a release whose rows were stored again.
        run: The id of the run that it records, or acts on. None if there is none, as for a hold.
        rows: That run's row count, if the entry records or changes its rows.
        business_date: The day that a run's data is about, if one was given.
        bundle: The id of the bundle that was published or rolled back, if there was one.
        actor: Who made the change.
        reason: The reason that was given for it, or the cause of a hold.
        tags: The tags that a release has now, or the one that this entry gave or took.
        is_current: Whether it records the release that is current now.
        is_backfill: Whether it records a release that was stored without becoming current.
        is_pruned: Whether it records a release that has since been pruned.
        is_rolled_back: Whether it records a release that has since been withdrawn.
        failed_checks: The names of the checks that stopped a run.
        is_held: Whether a `blocked` run passed its own checks, and was stopped by its bundle.
        erased_rows: How many rows an erasure took from `run`.
        erased_by: The column by which the erasure found them.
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
            notes.insert(0, f"by {some_of(self.failed_checks, most=3)}")
        elif self.is_held:
            kind, notes = "held", ["with its bundle", *notes]
        elif kind == "restore" and self.reason == TRIM_REASON:
            kind = "trim"
        elif self.erased_by:
            notes.insert(0, f"{self.erased_rows:,} erased by {self.erased_by}")
        what = (self.seq, self.recorded_at, kind, self.run, self.rows, self.business_date)
        return (*what, self.bundle, self.actor, ", ".join(filter(None, notes)))


def history(lake: LakeLike, asset: str, *, limit: int | None = 20) -> Listing[Step]:
    """List what has happened to an asset, newest first: its runs, holds, rollbacks and the rest.

    Args:
        limit: How many entries to list. None lists them all.
    """
    if limit is not None and (not isinstance(limit, Integral) or limit < 1):
        raise ConfigError("The limit must be a whole number, at least 1.")
    with opened(lake) as reading:
        ledger = reading.ledger
        head = ledger.head(asset)
        entries = ledger.since(asset, head.seq - limit + 1 if limit else 1)
        tags, rolled_back = ledger.tagged(asset), ledger.rolled_back(asset)
        ids = [entry.run for entry in entries if is_stopped_run(entry)]
        stopped = ledger.runs(ids, skip_damaged=True)
        erasures = erasures_of(ledger, entries)
    pruned = {entry.run for entry in entries if isinstance(entry, PruneEntry)}

    def step(entry: Entry) -> Step:
        cells = cells_of(entry)
        release = cells["run"] if entry.kind == "published" else None
        own_tags = [tag for tag, run in tags.items() if run == release]
        run = stopped.get(entry.run) if is_stopped_run(entry) else None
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
    """Give a stored run of an asset, with the results of its checks.

    Args:
        run: The run's id, or a tag. By default, the latest run, whether it was published or not.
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
