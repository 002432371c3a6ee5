"""Quick ways to the verdict of a dbt test that we have compiled, without running its query.

A *screen* only ever proves that the query has no rows. Where it can't, the query runs, and so
every count of failures is that of dbt's SQL.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.checks import columns, keys
from dataraft_dbt.checks.probe import Finding, Probe, Screen
from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.contracts.model import LIMITS, ColumnTest, DbtTest, KnownTest, Rule, counts_rows
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import plain_name
from dataraft_dbt.sql.types import INTEGERS, TIMESTAMPS, Field, engine_type

_THRESHOLD = re.compile(r"\s*(!=|<>|>=|<=|>|<|=)\s*(\d+)\s*")
_COMPARISONS = {
    "!=": operator.ne, "<>": operator.ne, ">=": operator.ge, "<=": operator.le,
    ">": operator.gt, "<": operator.lt, "=": operator.eq,
}  # fmt: skip
_NUMBERS = INTEGERS | {"decimal"}
_WITHOUT_COLLATION = _NUMBERS | TIMESTAMPS | {"date", "uuid"}


def finding_of(rule: Rule, failures: int | None, *, warns: bool, fails: bool) -> Finding:
    """Give a test's status from what its `warn_if` and `error_if` say, as dbt does."""
    is_failed = fails and rule.severity == "error"
    return Finding(
        status="failed" if is_failed else "warned" if warns else "passed", failed_rows=failures
    )


def screened(subject: Subject, rule: Rule, test: DbtTest, probe: Probe) -> Probe:
    """Let a probe that runs a test's query join a scan, and run it only if that finds anything."""
    if not (test.known and counts_rows(test.fail_calc)):
        return probe
    clear = _by_thresholds(rule, test, 0)
    if clear is None or clear.status != "passed":
        return probe
    if not (own := list(_own_checks(subject, test.known))):
        return (
            replace(probe, screen=Screen(test.known.screen, clear)) if test.known.screen else probe
        )

    def judge(*values: Any) -> Finding:
        findings = [one.judge(value) for one, value in zip(own, values, strict=True)]
        return findings[0] if all(f.status == "passed" for f in findings) else probe.judge()

    return replace(
        probe,
        judge=judge,
        aggregates=tuple(one.aggregates[0] for one in own),
        row_counts={sql: count for one in own for sql, count in one.row_counts.items()},
        across_rows=own[0].across_rows,
    )


def column_test(subject: Subject, rule: Rule, test: DbtTest, asked: ColumnTest) -> Probe:
    """Make the check of a test that asks only for a column, or for its type."""
    names = [field.name for field in subject.this.fields]
    same = [name for name in names if name.upper() == asked.name.upper()]

    def problems() -> list[str]:
        if asked.types:
            if not (types := subject.built_types):
                raise ContractError(
                    "the database lists no types for it, so dbt can't run this test"
                )
            wrong = [types[name] for name in same if types[name].upper() not in asked.types]
            return [f"the column is {kind}" for kind in wrong]
        if not same:
            return ["the table has no such column"]
        position = names.index(same[0]) + 1
        return [] if asked.position in (None, position) else [f"it is column {position}"]

    def judge() -> Finding:
        found = problems()[: test.limit]
        if (finding := _by_thresholds(rule, test, len(found))) is None:
            count = len(found)
            [(warns, fails)] = subject.engine.rows(
                f"select {count} {test.warn_if}, {count} {test.error_if}"
            )
            finding = finding_of(rule, count, warns=warns, fails=fails)
        return replace(finding, detail="; ".join(found))

    return Probe(judge=judge, columns=tuple(same))


def _by_thresholds(rule: Rule, test: DbtTest, failures: int) -> Finding | None:
    """Judge a count of failures, or give None if `warn_if` or `error_if` takes SQL to read."""
    found = [_THRESHOLD.fullmatch(text) for text in (test.warn_if, test.error_if)]
    if not all(found):
        return None
    warns, fails = (_COMPARISONS[one[1]](failures, int(one[2])) for one in found if one)
    return finding_of(rule, failures, warns=warns, fails=fails)


def _own_checks(subject: Subject, known: KnownTest) -> Iterator[Probe]:
    """Yield a contract's checks that pass only if the test does, whatever dbt's session is like.

    They are worth it on a large candidate, where they spare the rows of the release before.
    """
    if subject.shared is None or not (field := _as_stored(subject, known.column)):
        return
    kind = field.data_type.name
    if known.forbids == "null":
        yield columns.not_null(subject, field.name)
    elif known.forbids == "repeats" and kind in _WITHOUT_COLLATION:
        yield keys.unique(subject, [field.name], nulls="pass")
    elif limits := known.limits:
        is_of_text = limits.length is not None or any(type(v) is str for v in limits.values or ())
        if kind in (("varchar",) if is_of_text else _NUMBERS):
            within = partial(columns.within, subject, field.name)
            yield from (
                within(k, getattr(limits, k)) for k in LIMITS if getattr(limits, k) is not None
            )


def _as_stored(subject: Subject, written: str) -> Field | None:
    """Find the column that a test names, if the candidate has it in the type that dbt built."""
    name = plain_name(written)
    wanted = name if name != written else subject.dialect.unquoted(written)
    field = next((one for one in subject.this.fields if one.name == wanted), None)
    if field is None or not re.fullmatch(r'\w+|".+"', written):
        return None
    built = engine_type(subject.built_types.get(field.name, "unknown"))
    return field if built.name == field.data_type.name else None
