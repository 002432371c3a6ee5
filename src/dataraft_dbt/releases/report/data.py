"""What the report shows, read in the same few queries however many assets there are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.results import shown_status
from dataraft_dbt.ledger.entries import OUTCOME_KINDS, Entry, RunEntry, SwitchEntry, cells_of
from dataraft_dbt.ledger.incidents import erasures_of, holds_of
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.recorded_marks import showable_samples
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.asset_list import AssetStatus, list_assets

# A prune or an erasure has an entry for each release, which would crowd out all else.
_KINDS = (*OUTCOME_KINDS, "tag", "untag")


class Event(Struct, frozen=True, kw_only=True):
    """One ledger entry as the report shows it, with its run if it records one."""

    entry: Entry
    run: Run | None
    tags: Sequence[str]
    is_pruned: bool
    is_rolled_back: bool
    exposures: Sequence[str]  # those that a hold or a rollback affects
    samples: Sequence[Sample]

    @property
    def status(self) -> str:
        """The run's status, or the entry's kind if it has no run."""
        return shown_status(self.run) if self.run else self.entry.kind

    @property
    def fate(self) -> str:
        """The status, or `rolled back` if the release was rolled back since."""
        return "rolled back" if self.is_rolled_back else self.status


class Erasure(Struct, frozen=True, kw_only=True):
    """One erasure of an asset's rows. `rows` counts them in all the `runs` that had some."""

    at: datetime
    actor: str
    reason: str | None
    column: str | None
    rows: int
    runs: int


class Asset(Struct, frozen=True, kw_only=True):
    """One section of the report.

    Attributes:
        recent: Newest first.
        earlier: The current release and the last run, where they are older than those.
        is_cut: There is more history than `recent`.
        erasures: Newest first.
        open_since: When its incident began, if it has missed its release or is rolled back.
    """

    state: AssetStatus
    recent: Sequence[Event]
    earlier: Sequence[Event]
    is_cut: bool
    erasures: Sequence[Erasure]
    open_since: datetime | None

    @property
    def runs(self) -> list[Run]:
        """The runs that the asset's section shows, newest first."""
        return [event.run for event in (*self.recent, *self.earlier) if event.run]

    @property
    def described(self) -> Run | None:
        """The run whose contract and lineage are shown: the current release, else the last."""
        current = (run for run in self.runs if run.id == self.state.release)
        return next(current, self.runs[0] if self.runs else None)

    @property
    def plotted(self) -> list[tuple[Run, str]]:
        """The recent runs, oldest first, each with what became of it."""
        return [(event.run, event.fate) for event in reversed(self.recent) if event.run]


def gather(lake: Lake, limit: int, *, rows: bool) -> list[Asset]:
    """Read what the report shows for each asset, in the order of `list_assets`."""
    ledger, states = lake.ledger, list_assets(lake)
    recent = _by_asset(ledger.recent(limit + 1, _KINDS))
    currents = [state.release for state in states if state.release]
    always = _by_asset([*ledger.releases(run=currents), *ledger.last_runs()])
    shown = [entry for entries in recent.values() for entry in entries[:limit]]
    shown += [entry for entries in always.values() for entry in entries]
    runs = ledger.runs(entry.run for entry in shown if isinstance(entry, RunEntry | SwitchEntry))
    holds = holds_of(ledger, shown)
    rollbacks = {entry.asset_key for entry in shown if entry.kind == "rollback"}
    rolled_back = ledger.rolled_back(*rollbacks)
    pruned = ledger.prunes(runs)
    samples = showable_samples(ledger, runs.values()) if rows else {}
    erasures = _erasures(ledger)
    began = ledger.first_since_release([state.asset for state in states if state.is_stopped])
    tags = defaultdict(list)
    for tag in ledger.tags():
        tags[tag.run].append(tag.tag)

    def event(entry: Entry) -> Event:
        run = runs[entry.run] if isinstance(entry, RunEntry) else None
        release = run.id if run and run.status == "published" else None
        restored = (
            runs[entry.current_release or ""].provenance if entry.kind == "rollback" else None
        )
        affected = holds.get(entry) or restored
        return Event(
            entry=entry,
            run=run,
            tags=tags[run.id] if run else (),
            is_pruned=release in pruned,
            is_rolled_back=release in rolled_back,
            exposures=affected.exposures if affected else (),
            samples=samples.get(run.id, ()) if run else (),
        )

    return [
        Asset(
            state=state,
            recent=[event(entry) for entry in recent[key][:limit]],
            earlier=[event(entry) for entry in always[key] if entry not in recent[key][:limit]],
            is_cut=len(recent[key]) > limit,
            erasures=erasures.get(key, ()),
            open_since=began.get(key),
        )
        for state in states
        for key in [state.asset.lower()]
    ]


def _erasures(ledger: Ledger) -> dict[str, list[Erasure]]:
    """Read each asset's erasures, newest first. All the entries of one erasure have one time."""
    together = defaultdict(list)
    for entry, step in erasures_of(ledger, ledger.of_kind("erase")).items():
        together[entry.asset_key, entry.recorded_at].append((entry, step))
    found = defaultdict(list)
    for (key, at), steps in sorted(together.items(), reverse=True):
        entry, first = steps[0]
        counts = [step.erased_rows for _, step in steps if step.erased_rows]
        found[key].append(
            Erasure(
                at=at,
                actor=entry.actor,
                reason=cells_of(entry)["reason"],
                column=first.column,
                rows=sum(counts),
                runs=len(counts),
            )
        )
    return found


def _by_asset(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Group entries by asset, newest first and without repeats."""
    grouped = defaultdict(list)
    for entry in sorted(set(entries), key=lambda entry: -entry.seq):
        grouped[entry.asset_key].append(entry)
    return grouped
