"""Checks against time, and against an earlier release."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.checks.columns import conditions
from dataraft_dbt.checks.expectation import Band, expect
from dataraft_dbt.checks.probe import Finding, Inputs, Probe, RowCount, decided, verdict
from dataraft_dbt.checks.subject import Baseline, Readable, Subject
from dataraft_dbt.contracts.combination import parts_of
from dataraft_dbt.contracts.compatibility import (
    ContractDiff,
    compare_contracts,
    lost_or_retyped,
    with_lost_columns,
)
from dataraft_dbt.contracts.model import Contract, Freshness, Rule
from dataraft_dbt.contracts.quantities import AUTO, allowance, duration
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.display import count_of
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.types import TIMESTAMPS

NOTHING_EARLIER = Finding(
    status="not_compared", detail="no earlier release has anything to compare with"
)
_NOTHING_LEFT = Finding(
    status="not_compared", detail="the earlier release is pruned, and didn't store this figure"
)


def as_fraction(value: Any) -> Fraction | None:
    """Give a measured number exactly as it prints, or None for NULL, NaN and infinity."""
    if value is None:
        return None
    if not isinstance(value, int | float | Decimal):
        raise ContractError("the measure is not a number or a boolean. Rewrite it to give one.")
    found = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    return Fraction(found) if found.is_finite() else None


def moved(before: Any, after: Any, max_change: int | float | str) -> Finding:
    """Judge whether a value changed by more than `max_change`."""
    values = f"The value went from {before} to {after}."
    old, new = as_fraction(before), as_fraction(after)
    if old is None or new is None:
        if before is None and after is None:
            return Finding(status="passed")
        return Finding(status="failed", detail="one of the two values is no number", values=values)
    if allowance(max_change).covers(abs(new - old), old):
        return Finding(status="passed")
    share = f"by {float((new - old) / abs(old)):+.1%}" if old else "from zero"
    return Finding(
        status="failed",
        detail=f"moved {share}; {max_change} is allowed",
        discreet_detail=f"moved by more than {max_change}",
        values=values,
    )


def as_expected(subject: Subject, figure: str | None, before: Any, after: Any) -> Finding:
    """Judge a figure by its history, in which the earlier release has the value `before`.

    `figure` is the name under which runs store it, or None for the row count.
    """
    assert subject.earlier and subject.history
    if subject.this.label == subject.earlier.label:  # a preview of an asset that wasn't built
        return Finding(status="passed")
    old, new = _as_float(before), _as_float(after)
    if not math.isfinite(new):
        finding = moved(before, after, 0)
        return (
            replace(finding, detail="the value is NULL or no number") if finding.detail else finding
        )
    history = subject.history(figure)
    points = [*history.others, *([(history.earlier_at, old)] if history.earlier_at else [])]
    if not (points := [point for point in points if math.isfinite(point[1])]):
        return NOTHING_EARLIER
    times = filter(None, [history.or_at, history.at])
    bands = [expect(points, time, is_count=figure is None) for time in times]
    band = next((one for one in bands if one.holds(new)), bands[0])
    if band.holds(new):
        finding = Finding(status="passed")
    else:
        finding = _unexpected_rows(band, after) if figure is None else _unexpected(band, after)
    return replace(finding, figures={_band_figure(figure): f"{band.low!r} {band.high!r}"})


def stored_band(
    figures: Mapping[str, str | None], figure: str | None = None
) -> tuple[Fraction, Fraction] | None:
    """Give the band that a run held a figure to, by default its row count, if it had one."""
    ends = [float(end) for end in (figures.get(_band_figure(figure)) or "").split()]
    return (Fraction(ends[0]), Fraction(ends[1])) if ends and math.isfinite(sum(ends)) else None


def _band_figure(figure: str | None) -> str:
    """Give the name under which a run stores a figure's band."""
    return f"band of {figure or 'rows'}"


def _as_float(value: Any) -> float:
    """Give a measured number as a float, or NaN if it is NULL or not finite."""
    return math.nan if as_fraction(value) is None else float(Decimal(str(value + 0)))


def _unexpected_rows(band: Band, rows: int) -> Finding:
    """Word a row count that is outside its band."""
    found, base = count_of(rows, "row"), int(band.grown_from or 0)
    allowed = f"{band.low:,.0f} to {band.high:,.0f}"
    if band.grown_from is not None:
        found += f", {rows - base:+,} since {base:,}"
        allowed = f"{band.low - base:+,.0f} to {band.high - base:+,.0f}"
    return verdict(False, f"{found}; expected {allowed}, going by {band.reason}")


def _unexpected(band: Band, value: Any) -> Finding:
    """Word a measure that is outside its band. The detail gives shares, and no value."""
    base, number = band.grown_from or 0, _as_float(value)
    what = "the value" if band.grown_from is None else "its growth"
    found = f"{what} is {'lower' if number < band.low else 'higher'} than expected"
    if (usual := band.expected - base) > 0:
        now, low, high = ((one - base) / usual for one in (number, band.low, band.high))
        found = f"{what} is {now:.0%} of that expected; {low:.0%} to {high:.0%} is allowed"
    return Finding(
        status="failed",
        detail=f"{found}, going by {band.reason}",
        discreet_detail=f"the value is not as expected, going by {band.reason}",
        values=f"The value is {value}; expected {band.low:.10g} to {band.high:.10g}.",
    )


def noting(finding: Finding, figure: str, value: Any) -> Finding:
    """Add to a finding a measured value, which the marker stores under the name `figure`."""
    number = int(value) if isinstance(value, bool) else value
    return replace(
        finding, figures=finding.figures | {figure: None if number is None else str(number)}
    )


def measure_figure(sql: str, dialect: str) -> str:
    """Give the name under which a run stores a measure's value."""
    return f"{dialect}: {sql}"


def _nulls_figure(column: str, *, with_nans: bool) -> str:
    """Give the name under which a run stores a column's count of NULLs."""
    return f"{'NULLs and NaNs' if with_nans else 'NULLs'} in {folded(column)}"


def figures_of(rule: Rule, contract: Contract) -> list[str]:
    """List the names under which a run may have stored what the rule measured."""
    if rule.null_share:
        return [_nulls_figure(rule.null_share, with_nans=nans) for nans in (False, True)]
    dialects = [part.dialect for part in parts_of(contract)] if rule.measure else []
    return [measure_figure(rule.measure or "", dialect) for dialect in dialects]


def since(
    earlier: Readable | None,
    figure: str,
    measure: Callable[[Readable], Any],
    compare: Callable[[Any], Finding],
) -> Finding:
    """Compare with the figure that the earlier release stored, or else with its rows, measured."""
    if earlier is None:
        return NOTHING_EARLIER
    if figure in earlier.figures:
        stored = earlier.figures[figure]
        return compare(None if stored is None else Decimal(stored))
    return _NOTHING_LEFT if earlier.sql is None else compare(measure(earlier))


def row_change(subject: Subject, max_change: int | str) -> Probe:
    """Make the check that the row count changed by no more than `max_change`."""
    if subject.earlier is None:
        return decided(NOTHING_EARLIER)
    before, after = subject.earlier.rows, subject.this.rows
    if max_change == AUTO:
        finding = as_expected(subject, None, before, after)
    else:
        finding = moved(before, after, max_change)
        counts = f"{before:,} to {after:,} rows"
        finding = verdict(finding.status == "passed", f"{counts}: {finding.detail}")
    return Probe(judge=lambda: finding, reads=(subject.earlier.label,))


def emptied(earlier: Readable) -> Probe:
    """Make the check that reports a table which has lost all its rows.

    Most checks pass on no rows, so this one runs even if no contract asks for it.
    """
    finding = verdict(False, f"no rows, where the earlier release has {earlier.rows:,}")
    return Probe(judge=lambda: finding, reads=(earlier.label,))


def null_share(subject: Subject, rule: Rule) -> Probe:
    """Make the check of a column's share of NULLs, against its bounds and the earlier release."""
    name = subject.this.field(rule.null_share or "").name
    earlier = subject.earlier if subject.earlier and subject.earlier.find(name) else None
    missing = conditions(subject, name).missing()
    nulls = f"count(case when {missing} then 1 end)"
    figure = _nulls_figure(name, with_nans=missing != f"{subject.dialect.quote(name)} is null")
    allowed = allowance(rule.max_change or 0)

    def count_in(table: Readable) -> Any:
        quote = subject.dialect.quote
        stored = quote("t", table.field(name).name)
        column = f"select {stored} as {quote(name)} from {table.table} as t"
        return subject.engine.rows(f"select {nulls} from ({column}) as this")[0][0]

    def compare(now: int, then: Any) -> Finding:
        assert earlier is not None
        old, new = Fraction(int(then), earlier.rows or 1), Fraction(now, subject.this.rows or 1)
        shares = f"NULLs went from {float(old):.2%} to {float(new):.2%} of rows"
        return verdict(allowed.covers(abs(new - old), 1), f"{shares}; {rule.max_change} is allowed")

    def judge(now: int) -> Finding:
        return noting(since(earlier, figure, count_in, partial(compare, now)), figure, now)

    reads = (earlier.label,) if earlier else ()
    counts = {nulls: RowCount(Inputs((name,)))}
    return Probe(aggregates=(nulls,), row_counts=counts, judge=judge, columns=(name,), reads=reads)


def freshness(subject: Subject, rule: Freshness) -> Probe:
    """Make the check that a column's newest value is no older than `max_age`."""
    field = subject.this.field(rule.column)
    if field.data_type.name not in TIMESTAMPS | {"date"}:
        raise ContractError(f"{field.name} is {field.type}. Name a date or timestamp column.")
    oldest_allowed = subject.dialect.moment(subject.now - duration(rule.max_age), field.data_type)
    return Probe(
        aggregates=(f"max({subject.dialect.quote(field.name)}) >= {oldest_allowed}",),
        judge=lambda is_fresh: verdict(
            bool(is_fresh), f"no {field.name} within {rule.max_age} of {subject.now:%F %T} UTC"
        ),
        columns=(field.name,),
    )


def breaking_change(subject: Subject, current: Baseline) -> Probe:
    """Make the check that the new table and contract break no promise of the current release."""
    changes = ContractDiff()
    if current.contract:
        changes = compare_contracts(current.contract, subject.contract, marks=subject.this.marks)
    changes = with_lost_columns(changes, _column_changes(subject, current, only_losses=True))
    sentences = ["; ".join(changes.breaking)] if changes.breaking else []
    if changes.breaking and current.exposures:
        sentences.append(f"Exposures downstream: {', '.join(current.exposures)}")
    if changes.blocks:
        remedy = "Raise the contract's major version, or waive" if current.contract else "Waive"
        sentences.append(f"{remedy} breaking_change")
    elif changes.breaking:
        sentences.append("The major version rose")
    if changes.loosened:
        sentences.append(f"Loosened: {'; '.join(changes.loosened)}")
    return decided(
        Finding(status="failed" if changes.blocks else "passed", detail=". ".join(sentences))
    )


def schema_change(subject: Subject, current: Baseline) -> Probe:
    """Make the check for lost or retyped columns that `breaking_change` leaves alone."""
    changes = _column_changes(subject, current)
    if current.contract or subject.contract:
        declared = set(map(folded, current.contract.columns)) if current.contract else set()
        losses = _column_changes(subject, current, only_losses=True)
        changes = {n: changes[n] for n in changes if n not in losses and folded(n) not in declared}
    return decided(verdict(not changes, "; ".join(changes.values())), *changes)


def _column_changes(
    subject: Subject, current: Baseline, *, only_losses: bool = False
) -> dict[str, str]:
    """Give a sentence for each of the current release's columns that is gone or retyped."""
    changes = lost_or_retyped(
        current.fields, subject.this.fields, subject.dialect, only_losses=only_losses
    )
    hidden = subject.this.marks() if changes else Marks()
    return {
        name: without_labels(text) if hidden.hides(name) else text for name, text in changes.items()
    }
