"""Which of a build's failures production's own table already has, and no less badly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.drift import figures_of, stored_band
from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.checks.failing_rows import failing_rows
from dataraft_dbt.checks.planner import Planned, plan
from dataraft_dbt.checks.runner import Checked
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.model import Rule
from dataraft_dbt.contracts.quantities import AUTO
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import ContractError
from dataraft_dbt.releases.row_diff import Comparison

_OF_THE_SCHEMA = ("exists", "type", "extra_columns", "ordered")
_ROUNDING = 1e-12  # a sum of floats depends on the order of its rows


class Judged(Struct, frozen=True, dict=True):
    """A table under its contract. `breaking` lists what it breaks of the current release."""

    subject: Subject
    checked: Checked
    breaking: Sequence[str]

    @cached_property
    def planned(self) -> dict[str, Planned]:
        """Its checks, by name."""
        return {check.name: check for check in plan(self.subject)}


def inherited_failures(ours: Judged, theirs: Judged, key: Sequence[str]) -> list[str]:
    """Name the checks that fail on `ours`, and fail at least as badly on `theirs`.

    `key` is one of both tables, or empty. A check that can't run or can't be compared is not named.
    Nor is a dbt test, since its SQL reads this build's other tables.
    """
    failed = {(c.name, c.kind): c for c in theirs.checked.quality.checks if c.status == "failed"}
    names = []
    for check in ours.checked.quality.failures:
        before = failed.get((check.name, check.kind))
        if before and check.status == "failed" and check.kind != "dbt_test":
            with suppress(ContractError, QueryError):
                names += [check.name] if _is_no_worse(check, before, ours, theirs, key) else []
    return names


def _is_no_worse(
    check: CheckResult, before: CheckResult, ours: Judged, theirs: Judged, key: Sequence[str]
) -> bool:
    """Compare two failures of one check, by whatever that kind of check measures."""
    if check.failed_rows is not None and before.failed_rows is not None:
        is_fewer = check.failed_rows <= before.failed_rows
        return is_fewer and not _has_other_failing_rows(check, ours, theirs, key)
    if check.kind == "breaking_change":
        return set(ours.breaking) <= set(theirs.breaking)
    if check.kind in _OF_THE_SCHEMA:
        return check.detail == before.detail
    if check.kind == "freshness":
        return check.columns == before.columns and _is_as_fresh(check.columns[0], ours, theirs)
    (now, limits), (then, _) = _figure(check, ours), _figure(check, theirs)
    if now is None or then is None:
        rules = [side.planned[check.name].about for side in (ours, theirs)]
        is_alike = rules[0] == rules[1] and check.reads == before.reads
        return is_alike and _have_same_values(check.columns, ours, theirs)
    if now == then or (check.kind == "measure" and math.isclose(now, then, rel_tol=_ROUNDING)):
        return True
    # Under another contract, the new figure might have passed the old one.
    is_alike = ours.subject.contract is theirs.subject.contract
    return is_alike and bool(limits) and all(min(then, n) <= now <= max(then, n) for n in limits)


def _figure(check: CheckResult, side: Judged) -> tuple[float | None, list[float]]:
    """Give the number that a check judged, if it is known, and those that it should be near."""
    this, earlier, contract = side.subject.this, side.subject.earlier, side.subject.contract

    def band(figure: str | None) -> list[float]:
        return list(map(float, stored_band(side.checked.figures, figure) or ()))

    if check.kind == "rows.max_change" and band(None):
        return this.rows, band(None)
    if contract and check.kind.startswith("rows."):
        wanted = {
            "rows.min": contract.rows.min,
            "rows.max": contract.rows.max,
            "rows.max_change": earlier.rows if earlier else None,
        }.get(check.kind)
        return this.rows, [] if wanted is None else [wanted]
    rule = side.planned[check.name].about
    if not (contract and isinstance(rule, Rule)):
        return None, []

    def stored(table: Readable) -> float | None:
        texts = list(filter(None, map(table.figures.get, figures_of(rule, contract))))
        if not texts or not math.isfinite(figure := float(texts[0])):
            return None
        return figure / (table.rows or 1) if rule.null_share else figure

    bounds = [rule.min, rule.max, rule.above, rule.below]
    if rule.max_change == AUTO:
        bounds += [end for figure in figures_of(rule, contract) for end in band(figure)]
    elif earlier and rule.max_change is not None:
        bounds.append(stored(earlier))
    limits = [float(bound) for bound in bounds if isinstance(bound, int | float | Decimal)]
    return stored(replace(this, figures=side.checked.figures)), limits


def _has_other_failing_rows(
    check: CheckResult, ours: Judged, theirs: Judged, key: Sequence[str]
) -> bool:
    """Say whether a row fails in `ours` that doesn't in `theirs`, if the check points at rows."""
    tables: list[Readable] = []
    for side in (theirs, ours):
        subject, find = side.subject, side.planned[check.name].build().failing
        try:
            failing = find() if find else None
        except ContractError:
            failing = None
        if not failing:
            return False
        fields = tuple(map(subject.this.field, key or check.columns)) or subject.this.fields
        named = ", ".join(f"c{n} as {subject.dialect.quote(f.name)}" for n, f in enumerate(fields))
        sql = f"(select {named} from ({failing_rows(subject, fields, [failing])}) as r)"
        tables.append(replace(subject.this, sql=sql, fields=fields))
    return bool(Comparison(ours.subject.engine, tables[0], tables[1]).count(()).added)


def _is_as_fresh(column: str, ours: Judged, theirs: Judged) -> bool:
    """Say whether the column's newest value is no older in `ours` than in `theirs`."""
    now, then = (
        f"(select max({subject.dialect.quote(column)}) from {subject.source})"
        for subject in (ours.subject, theirs.subject)
    )
    return bool(ours.subject.engine.rows(f"select {then} is null or {now} >= {then}")[0][0])


def _have_same_values(columns: Sequence[str], ours: Judged, theirs: Judged) -> bool:
    """Say whether both tables have the same rows in these columns, or in all if none is named."""
    both = Comparison(ours.subject.engine, theirs.subject.this, ours.subject.this)
    if columns:
        both.pairs = {name: pair for name, pair in both.pairs.items() if name in columns}
    return not both.count(()).has_changes
