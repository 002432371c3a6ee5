"""The columns that the ledger records as sensitive, and stored samples without them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import reduce
from operator import or_

from dataraft_dbt.checks.evidence import CheckResult, Sample
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.sql.types import Field


def marks_of_run(run: Run) -> Marks:
    """Give the sensitive marks that a run's marker and its contract record."""
    return Marks.named(run.sensitive) | Marks.of(run.declared_contract)


def showable_fields(run: Run) -> list[Field]:
    """Give a run's columns, without the labels of any enum that is sensitive."""
    marks = marks_of_run(run)
    return [
        Field(field.name, without_labels(field.type)) if marks.covers(field.name) else field
        for field in run.fields
    ]


def recorded_marks(ledger: Ledger, assets: Collection[str] | None = None) -> dict[str, Marks]:
    """Read the marks of each asset's current release and last run, by asset key and by node."""
    found: dict[str, Marks] = defaultdict(Marks)
    for run in _runs_in_force(ledger, assets):
        for key in (run.asset.lower(), run.definition.node):
            found[key] |= marks_of_run(run)
    return found


def showable_samples(ledger: Ledger, runs: Collection[Run]) -> dict[str, list[Sample]]:
    """The runs' stored samples, less what may come from columns that have been marked since."""
    stored = ledger.samples_by_run([run.id for run in runs])
    sampled = [run for run in runs if run.id in stored]
    reads_others = any(check.reads for run in sampled for check in run.checks)
    assets = None if reads_others else {run.asset for run in sampled}
    in_force = _runs_in_force(ledger, assets) if sampled else []
    marking = [run for run in in_force if marks_of_run(run)]
    return {run.id: list(_showable(ledger, run, stored[run.id], marking)) for run in sampled}


def _runs_in_force(ledger: Ledger, assets: Collection[str] | None) -> list[Run]:
    """Read the markers whose marks count: each asset's current release, and its last run."""
    ids = [head.current_release for head in ledger.heads(assets).values()]
    ids += [entry.run for entry in ledger.last_runs(assets)]
    return list(ledger.runs(ids, skip_damaged=True).values())


def _showable(
    ledger: Ledger, run: Run, samples: list[Sample], marking: list[Run]
) -> Iterator[Sample]:
    """Give a run's samples without what the runs in `marking` have marked as sensitive."""
    own = [other for other in marking if other.asset.lower() == run.asset.lower()]
    marks = reduce(or_, map(marks_of_run, own), Marks())
    is_outdated = _marks_more(marks, marks_of_run(run), run)
    checks = {check.name: check for check in run.checks}
    for sample in samples:
        check = checks[sample.check]
        read = (other for other in marking if other not in own and reads(check, other))
        if not is_outdated and not any(_marked_after(ledger, other, run) for other in read):
            yield sample
            continue
        # What a message or a query's column was made of is no longer known.
        kept = [at for at, name in enumerate(sample.columns) if not marks.covers(name)]
        if kept and check.kind not in ("query", "dbt_test"):
            columns, *rows = (
                tuple(row[at] for at in kept) for row in (sample.columns, *sample.rows)
            )
            yield Sample(check=sample.check, columns=tuple(map(str, columns)), rows=tuple(rows))


def reads(check: CheckResult, other: Run) -> bool:
    """Say whether a check read the other run's asset, as a release, a candidate or a live table."""
    names = (f" of {other.asset}".lower(), f".{other.source.name}".lower())
    return any(label.lower().endswith(names) for label in check.reads)


def _marked_after(ledger: Ledger, other: Run, run: Run) -> bool:
    """Whether `other` marks a column that its asset had not marked when `run` was recorded."""
    if other.recorded_at <= run.recorded_at:
        return False
    entry = ledger.last_run_as_of(other.asset, run.recorded_at)
    then = ledger.runs([entry.run] if entry else [], skip_damaged=True).values()
    return _marks_more(marks_of_run(other), next(map(marks_of_run, then), Marks()), other)


def _marks_more(now: Marks, then: Marks, run: Run) -> bool:
    """Say whether `now` marks a column of the run that `then` didn't."""
    return any(now.covers(field.name) and not then.covers(field.name) for field in run.fields)
