"""What a contract's rules measured, from run to run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from msgspec import Struct

from dataraft_dbt.checks.drift import as_fraction, figures_of, stored_band
from dataraft_dbt.contracts.model import Rule
from dataraft_dbt.contracts.quantities import AUTO
from dataraft_dbt.ledger.records import Run

MOST_MEASURES = 8


class Point(Struct, frozen=True):
    """One run's value of a measure, with its check's status, its tooltip and any band."""

    value: Fraction
    status: str
    words: str
    band: tuple[Fraction, Fraction] | None = None


class Measure(Struct, frozen=True):
    """A measure over the runs. `points` is keyed by a run's index, for runs that stored it."""

    name: str
    points: dict[int, Point]
    summary: str


def measures_of(runs: Sequence[Run], *, values: bool) -> list[Measure]:
    """Give the history of each measure of the last run, with those that it didn't pass first.

    A run stores no figure of a sensitive column, so asking the last one honours a later mark.
    Without `values`, a measure is told only by how far it moved, as in the evidence.
    """
    if not runs or (contract := runs[-1].declared_contract) is None:
        return []
    found = []
    for rule in contract.rules:
        for figure in [one for one in figures_of(rule, contract) if one in runs[-1].figures][:1]:
            # Another asset's column may have been marked since this one last ran.
            is_shown = values and not re.search(r"asset\s*\(", rule.measure or "")
            if points := _points(runs, rule, figure, is_shown=is_shown):
                found.append(Measure(rule.name, points, f"last: {points[max(points)].words}"))
    return sorted(found, key=lambda one: one.points[max(one.points)].status == "passed")


def _points(runs: Sequence[Run], rule: Rule, figure: str, *, is_shown: bool) -> dict[int, Point]:
    """Collect the value that each run stored for one figure of a rule."""
    points: dict[int, Point] = {}
    before = None
    for at, run in enumerate(runs):
        stored = run.figures.get(figure)
        if rule.measure and run.erased_rows:
            continue  # it may be the value of a row that was erased
        if stored is None or (value := as_fraction(Decimal(stored))) is None:
            continue
        if rule.null_share:
            value /= (run.rows + run.erased_rows) or 1
            words = f"{float(value):.2%} NULL"
        else:
            moved = _move(before, value)
            words = f"{Decimal(stored):,} ({moved})" if is_shown else moved
        checks = (c for c in run.checks if c.kind == rule.kind)
        statuses = (c.status for c in checks if c.name in (rule.name, f"{rule.name}@rule"))
        status = next(statuses, "not_enforced").replace("_", " ")
        band = stored_band(run.figures, figure) if rule.max_change == AUTO else None
        points[at] = Point(value, status, words, band)
        before = value
    return points


def _move(before: Fraction | None, now: Fraction) -> str:
    """Word how a measure changed since the run before."""
    if before is None:
        return "first measured"
    if before == now:
        return "unchanged"
    if not before:
        return "moved from zero"
    share = (now - before) / abs(before)
    return f"{Decimal(share.numerator) / share.denominator:+,.1%} on the run before"
