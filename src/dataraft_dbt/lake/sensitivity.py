"""The columns that the ledger records as sensitive, and stored samples without them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.lake.ledger import Ledger
from dataraft_dbt.lake.records import RUN_KINDS, Run
from dataraft_dbt.sql.types import Field


def marks_of_run(run: Run) -> Marks:
    return Marks.named(run.sensitive) | Marks.of(run.declared_contract)


def showable_fields(run: Run) -> list[Field]:
    marks = marks_of_run(run)
    return [
        Field(field.name, without_labels(field.type)) if marks.covers(field.name) else field
        for field in run.fields
    ]


def recorded_marks(ledger: Ledger, assets: Collection[str] | None = None) -> dict[str, Marks]:
    """Those of each asset's current release and last run, by the asset's key and by its node."""
    wanted: dict[str, Any] = {} if assets is None else {"asset_key": [a.lower() for a in assets]}
    ids = [head.current_release for head in ledger.latest(**wanted)]
    ids += [entry.run for entry in ledger.latest(kind=RUN_KINDS, **wanted)]
    found: dict[str, Marks] = defaultdict(Marks)
    for run in ledger.runs(ids, skip_damaged=True).values():
        for key in (run.asset.lower(), run.definition.node):
            found[key] |= marks_of_run(run)
    return found


def showable_samples(ledger: Ledger, runs: Collection[Run]) -> dict[str, list[Sample]]:
    """The runs' stored samples, less the columns that have been marked since."""
    stored = ledger.samples_by_run([run.id for run in runs])
    marks = recorded_marks(ledger, {run.asset for run in runs}) if stored else {}
    return {
        run.id: list(_without(run, stored[run.id], marks[run.asset.lower()]))
        for run in runs
        if run.id in stored
    }


def _without(run: Run, samples: list[Sample], marks: Marks) -> Iterator[Sample]:
    then = marks_of_run(run)
    if not any(marks.covers(f.name) and not then.covers(f.name) for f in run.fields):
        yield from samples
        return
    # What a message or a query's column was made of is no longer known.
    queries = {check.name for check in run.checks if check.kind in ("query", "dbt_test")}
    for sample in samples:
        kept = [at for at, name in enumerate(sample.columns) if not marks.covers(name)]
        if kept and sample.check not in queries:
            columns, *rows = (
                tuple(row[at] for at in kept) for row in (sample.columns, *sample.rows)
            )
            yield Sample(check=sample.check, columns=tuple(map(str, columns)), rows=tuple(rows))
