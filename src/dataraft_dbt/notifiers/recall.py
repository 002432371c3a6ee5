"""From an outcome to its ledger entries, and back, for a message that is sent again later."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.results import BundleResult, Incident, RunResult
from dataraft_dbt.ledger.entries import Entry, RunEntry, SwitchEntry
from dataraft_dbt.ledger.incidents import Switch, holds_of, with_consequences
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.notifiers.outcomes import Outcome, runs_of


def entries_of(ledger: Ledger, outcome: Outcome) -> Sequence[Entry]:
    """Find the entries that record an outcome which has just been stored."""
    if not isinstance(outcome, Incident):
        return ledger.entries_of_runs([run.id for run in runs_of(outcome)])
    kind = "held" if outcome.status == "held" else "rollback"
    return ledger.recent(1, [kind], [one.asset for one in outcome.assets])


def outcomes_of(lake: Lake, entries: Sequence[Entry]) -> list[Outcome]:
    """Make the outcomes that these entries record: their runs, holds and rollbacks."""
    outcomes: list[Outcome] = _results(lake, [e for e in entries if isinstance(e, RunEntry)])
    if holds := list(holds_of(lake.ledger, entries).values()):
        outcomes.append(Incident.of(holds, lake))
    rollbacks = [e for e in entries if isinstance(e, SwitchEntry) and e.kind == "rollback"]
    if switches := [_switch(lake.ledger, entry) for entry in rollbacks]:
        outcomes.append(Incident.of(with_consequences(lake.ledger, switches), lake))
    return outcomes


def _results(lake: Lake, entries: Sequence[RunEntry]) -> list[Outcome]:
    """Make the result of each run, and one for the runs of each bundle."""
    runs = lake.ledger.runs((entry.run for entry in entries), skip_damaged=True)
    by_bundle: dict[str | None, dict[str, RunResult]] = defaultdict(dict)
    for entry in (entry for entry in entries if entry.run in runs):
        by_bundle[entry.bundle][entry.asset] = RunResult(
            record=runs[entry.run],
            database=lake.engine.database,
            current=entry.current_release,
            lake=lake.handle(),
        )
    alone = by_bundle.pop(None, {}).values()
    return [*alone, *(BundleResult(bundle=key, runs=found) for key, found in by_bundle.items())]


def _switch(ledger: Ledger, entry: SwitchEntry) -> Switch:
    """Make the switch that a rollback's entry records."""
    [earlier] = ledger.since(entry.asset, entry.seq - 1, entry.seq - 1)
    left = ledger.run(earlier.current_release or entry.run)
    return Switch(
        asset=entry.asset,
        before=earlier.current_release,
        after=entry.run,
        reason=entry.reason,
        owner=left.owner,
        exposures=left.provenance.exposures,
    )
