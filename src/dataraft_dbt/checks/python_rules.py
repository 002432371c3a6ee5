"""Checks that came as Python code. They alone load data out of the engine."""

from __future__ import annotations

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.checks.probe import Finding, Probe, counted, verdict
from dataraft_dbt.checks.samples import MAX_CHARACTERS, MAX_ROWS
from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.contracts.model import PythonCheck
from dataraft_dbt.engines.errors import QueryError


def python_check(subject: Subject, code: PythonCheck) -> Probe:
    """Make the check that loads columns as Arrow and gives them to Python code."""
    this = subject.this
    fields = this.fields if code.columns is None else tuple(map(this.field, code.columns))
    names = [field.name for field in fields]
    columns = () if code.columns is None else tuple(names)
    shown = subject.shown(columns)

    def judge() -> Finding:
        loaded = subject.dialect.quote_all(dict.fromkeys([*names, *shown]))
        table = subject.engine.batches(f"select {loaded} from {subject.source}").read_all()
        try:
            outcome = code.run(table.select(names), fields)
        except Exception as error:  # the user's code may raise anything, and quote data in it
            raise QueryError(f"the check raised {type(error).__name__}", str(error)) from None
        if isinstance(outcome, bool):
            return verdict(outcome, "the table as a whole failed")
        rows = [table.slice(at, 1).select(shown).to_pylist() for at in outcome[:MAX_ROWS] if shown]
        cells = tuple(
            tuple(None if value is None else str(value)[:MAX_CHARACTERS] for value in row.values())
            for (row,) in rows
        )
        return counted(len(outcome), Sample(check="", columns=tuple(shown), rows=cells))

    return Probe(judge=judge, columns=columns)
