"""Rules written in SQL: on each row, as a query, or on one measured value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dataraft_dbt.checks.drift import as_expected, as_fraction, measure_figure, moved, noting, since
from dataraft_dbt.checks.failing_rows import returned_by
from dataraft_dbt.checks.literals import exact
from dataraft_dbt.checks.probe import Finding, Probe, counted, row_probe
from dataraft_dbt.checks.samples import may_quote
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.model import GeneratedSql, Rule, Value, to_data
from dataraft_dbt.contracts.quantities import AUTO
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import PORTABLE
from dataraft_dbt.translation.values import Untranslated

if TYPE_CHECKING:
    from dataraft_dbt.checks.user_sql import Bound

_BOUNDS = ("min", "max", "above", "below", "values", "excluded", "outside")


def check(subject: Subject, rule: Rule) -> Probe:
    """Make the check of a rule whose SQL condition must be true for each row."""
    bound, inputs = _bind(subject, rule, subject.this), None
    if subject.shared:  # else nothing is carried over, now or later
        from dataraft_dbt.checks.rule_inputs import inputs_of

        inputs = inputs_of(subject, bound)
    failing = f"not coalesce(({bound.sql}), false)"
    return bound.describing(row_probe(subject, failing, bound.columns, inputs))


def query(subject: Subject, rule: Rule) -> Probe:
    """Make the check of a rule whose SQL query must return no row."""
    from dataraft_dbt.checks.query_samples import safe_sample

    bound = _bind(subject, rule, subject.this)

    def judge() -> Finding:
        [(count,)] = subject.engine.rows(f"select count(*) from ({bound.sql}) as q")
        return counted(count, safe_sample(subject, bound.query) if count else None)

    return bound.describing(Probe(judge=judge, failing=lambda: [returned_by(subject, bound.query)]))


def measure(subject: Subject, rule: Rule) -> Probe:
    """Make the check of a rule that measures one value, and bounds it or its change."""
    bound = _bind(subject, rule, subject.this)
    earlier = subject.earlier if rule.max_change is not None else None
    if earlier and not all(map(earlier.find, bound.columns)):
        earlier = None  # a column is new
    figure = measure_figure(rule.measure or "", subject.written_in)

    def judge(*fused: Any) -> Finding:
        value = fused[0] if fused else _measured(subject, bound, subject.this)
        finding = held(value)
        is_shown = may_quote(subject, probe)
        return noting(finding, figure, value) if is_shown else replace(finding, figures={})

    def held(value: Any) -> Finding:
        if broken := [key for key in _BOUNDS if not _holds(rule, key, value)]:
            limits = ", ".join(f"{key} {to_data(getattr(rule, key))}" for key in broken)
            is_number = as_fraction(value) is not None
            lead = "the value breaks" if is_number else "no value to hold to"
            keys = ", ".join(broken)
            return Finding(
                status="failed",
                detail=f"{lead} {limits}",
                discreet_detail=f"{lead} its {keys} (not shown for a sensitive column)",
                values=f"The value is {value}.",
            )
        if (max_change := rule.max_change) is None:
            return Finding(status="passed")
        return since(
            earlier,
            figure,
            measure=lambda table: _measured(subject, _bind(subject, rule, table), table),
            compare=lambda before: (
                as_expected(subject, figure, before, value)
                if max_change == AUTO
                else moved(before, value, max_change)
            ),
        )

    aggregates = () if bound.is_query else (bound.sql,)
    reads = (earlier.label,) if earlier else ()
    probe = bound.describing(Probe(aggregates=aggregates, judge=judge, reads=reads))
    return probe


def _measured(subject: Subject, bound: Bound, table: Readable) -> Any:
    """Compute a measure on one table, in a query of its own."""
    if not bound.is_query:
        return subject.engine.rows(f"select {bound.sql}, count(*) from {table.table} as this")[0][0]
    rows = subject.engine.rows(f"select * from ({bound.sql}) as q limit 2")
    if len(rows) != 1 or len(rows[0]) != 1:
        raise ContractError("the query must give one row of one column. Rewrite it.")
    return rows[0][0]


def _holds(rule: Rule, key: str, value: Any) -> bool:
    """Say whether a measured value keeps to the rule's limit `key`."""
    limit, seen = getattr(rule, key), as_fraction(value)
    if limit is None or seen is None:
        return limit is None

    def bound(one: Value) -> Any:
        if isinstance(one, bool) or str(one).lower() in ("true", "false"):
            return int(str(one).lower() == "true")
        return exact(one)

    if key == "outside":
        return bool(seen <= bound(limit[0]) or seen >= bound(limit[1]))
    if key in ("values", "excluded"):
        return (seen in map(bound, limit)) == (key == "values")
    gap = seen - bound(limit)
    return bool({"min": gap >= 0, "max": gap <= 0, "above": gap > 0, "below": gap < 0}[key])


def _bind(subject: Subject, rule: Rule, this: Readable) -> Bound:
    """Bind a rule's SQL to its tables, and spell it for the engine."""
    from dataraft_dbt.checks.user_sql import bind
    from dataraft_dbt.contracts.rule_sql import SHAPES

    ours = rule._code.sql if isinstance(rule._code, GeneratedSql) else None
    try:
        return bind(
            ours or getattr(rule, rule.kind),
            SHAPES[rule.kind],
            written_in=PORTABLE if ours else subject.written_in,
            dialect=subject.dialect,
            this=this,
            asset=subject.asset,
        )
    except Untranslated as error:
        advice = f" With `dialect: {subject.dialect.name}`, a contract's SQL runs as written."
        raise ContractError(str(error) if ours else f"{error}{advice}") from None
