"""The assets whose dbt tables in production have gone on without their releases."""

from __future__ import annotations

from msgspec import Struct

from dataraft_dbt.ledger.entries import OUTCOME_KINDS, Entry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run


class Setback(Struct, frozen=True):
    """Why an asset's current release may not be what dbt last built.

    Attributes:
        run: The asset's last run, which says where its dbt table is and what contract it has.
    """

    cause: str
    run: Run


def setbacks_in(ledger: Ledger) -> dict[str, Setback]:
    """Find, by asset key, the assets that were last blocked, held or rolled back."""
    steps = ledger.recent(1, OUTCOME_KINDS)
    stopped = {step.asset_key: step for step in steps if step.kind not in ("published", "retire")}
    lasts = ledger.last_runs(stopped) if stopped else []
    runs = ledger.runs((entry.run for entry in lasts), skip_damaged=True)
    return {
        entry.asset_key: Setback(cause, run)
        for entry in lasts
        if (run := runs.get(entry.run)) and (cause := _cause(stopped[entry.asset_key], run))
    }


def _cause(step: Entry, last: Run) -> str | None:
    """Word what stopped an asset, or give None for a rollback that returned to its last run."""
    if step.kind == "rollback":
        is_undone = step.current_release == last.id
        return None if is_undone else f"production was rolled back to {step.current_release}"
    if step.kind == "held":
        return "production's last build was held"
    return f"production's last run, {last.id}, was blocked"
