"""dbt's compiled tests, run again with the candidate in place of the live table."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from sqlglot import exp

from dataraft_dbt.checks.dbt_screens import column_test, finding_of, screened
from dataraft_dbt.checks.failing_rows import joinable, numbered, returned_by
from dataraft_dbt.checks.probe import Failing, Finding, Probe, UserQuery, decided
from dataraft_dbt.checks.query_samples import safe_sample
from dataraft_dbt.checks.subject import Subject, as_dbt
from dataraft_dbt.checks.test_redirect import redirect
from dataraft_dbt.contracts.model import DbtTest, KnownTest, Rule, counts_rows
from dataraft_dbt.contracts.rule_sql import parse_sql
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import ContractError

_OUTCOMES = {"pass": "passed", "warn": "warned", "fail": "failed", "error": "failed"}
_TABLE_IS_GONE = re.compile(r"(?i)\b(table|relation) (with name )?\S+ does not exist")
_WRITES = re.compile(r"read-only (transaction|mode)")


def dbt_test(subject: Subject, rule: Rule, test: DbtTest) -> Probe:
    """Make the check that runs a dbt test on the candidate.

    It passes only if the test ran whole on the copy. Otherwise it is listed as not enforced, unless
    it fails.
    """
    if test.known and test.known.asks:
        return column_test(subject, rule, test, test.known.asks)
    if test.sql.isspace():
        return decided(_listed(test, "this build did not compile it"))
    if test.has_header:
        return decided(_listed(test, "it needs its `sql_header`"))
    sql, ours, subject = redirect(subject, test), subject, as_dbt(subject)
    names_model = subject.this.label in sql.reads
    if sql.reads_catalog and not names_model:
        return decided(_listed(test, "it reads the catalog"))
    is_live = sql.reads_catalog or not names_model
    query = UserQuery(sql=sql.live if is_live else sql.on_copy, parse=partial(_tree, subject, test))

    columns = tuple({field.name: 0 for field in map(subject.this.find, sql.names) if field})
    unrepeatable = test.unrepeatable
    if test.lists_columns and not columns:  # one that names them has only been written out
        unrepeatable = "it looked at the columns while it was compiled"

    def judge() -> Finding:
        if not names_model:
            why = "its compiled SQL doesn't select from the model"
            with suppress(QueryError):  # it may read a table that lasted only as long as the test
                return _unless_it_fails(_run(subject, rule, test, query), test, why)
            return _listed(test, why)
        try:
            finding = _run(subject, rule, test, query)
            why = "it reads the catalog" if is_live else unrepeatable
        except QueryError as error:
            if _WRITES.search(error.text):
                return _listed(test, "it writes to the database")
            if test.unrepeatable and _TABLE_IS_GONE.search(error.text):
                return _listed(test, test.unrepeatable)
            if _binds(subject, query.sql) or not _binds(subject, sql.live):
                raise
            finding = _run(subject, rule, test, replace(query, sql=sql.live))
            why = "it needs the table itself, and ran on the live relation"
        return _unless_it_fails(finding, test, why) if why else finding

    def failing() -> list[Failing]:
        if is_live:
            raise ContractError("the test ran on the live relation, and not on the candidate")
        if test.known and test.known.condition:
            return [_failing_in(ours, test, test.known)]
        whole = replace(query, sql=redirect(ours, replace(test, limit=None)).on_copy)
        if test.generic is None:
            return [returned_by(ours, whole)]
        name, column, where = test.generic
        if name == "not_null":
            return [Failing(f"({where}\n) and ({column}) is null")]
        first = ours.dialect.quote(ours.engine.describe(whole.sql)[0].name)
        found = f"select distinct {numbered([first])} from (\n{whole.sql}\n) as this"
        return [Failing(f"({where}\n)", (f"({column})",), found)]

    probe = Probe(
        judge=judge,
        failing=failing,
        columns=columns,
        reads=() if is_live else tuple(read for read in sql.reads if read != subject.this.label),
        query=query,
    )
    return probe if is_live else screened(ours, rule, test, probe)


def _failing_in(subject: Subject, test: DbtTest, known: KnownTest) -> Failing:
    """Describe the rows that fail a test which we have compiled."""
    if not known.returns:
        return Failing(known.condition)
    dialect = subject.dialect
    sql = redirect(subject, replace(test, sql=known.sql, limit=None)).on_copy
    fields = subject.engine.describe(sql)
    kinds = [field.data_type for field in fields]
    found = joinable(dialect, (dialect.quote(field.name) for field in fields), kinds)
    values = joinable(dialect, (f"({column})" for column in known.returns), kinds)
    return Failing(
        known.condition, values, f"select distinct {numbered(found)} from (\n{sql}\n) as this"
    )


def _run(subject: Subject, rule: Rule, test: DbtTest, query: UserQuery) -> Finding:
    """Run a test's SQL, and judge it by its `fail_calc`, `warn_if` and `error_if`."""
    calculation = test.fail_calc
    try:
        [(failures, warns, fails)] = subject.engine.rows(
            f"select {calculation}, {calculation} {test.warn_if}, "
            f"{calculation} {test.error_if} from (\n{query.sql}\n) as dbt_internal_test"
        )
    except QueryError as error:
        raise QueryError("the engine rejected the test", error.text) from None
    except ValueError:
        raise ContractError("`fail_calc` must give one value. Make it an aggregate.") from None
    if failures is None:
        raise ContractError("`fail_calc` gave NULL. Wrap it in coalesce(..., 0).")
    is_a_count = counts_rows(calculation)
    finding = finding_of(rule, int(failures) if is_a_count else None, warns=warns, fails=fails)
    if finding.status != "passed":
        with suppress(QueryError):  # the verdict stands without one
            finding = replace(finding, sample=safe_sample(subject, query))
    return finding if is_a_count else replace(finding, values=f"fail_calc gave {failures}.")


def _unless_it_fails(finding: Finding, test: DbtTest, why: str) -> Finding:
    """Turn a pass into `not_enforced`, with the reason why it proves nothing."""
    return _listed(test, why) if finding.status == "passed" else finding


def _listed(test: DbtTest, why: str) -> Finding:
    """Make the finding for a test that we can't judge, from its outcome in dbt's build."""
    outcome = _OUTCOMES.get(test.at_build or "")
    said = f"it {outcome} in dbt's build" if outcome else "`dbt test` judges it"
    return Finding(
        status="failed" if outcome == "failed" else "not_enforced", detail=f"{why}; {said}"
    )


def _binds(subject: Subject, sql: str) -> bool:
    """Say whether the engine accepts a query, without running it."""
    with suppress(QueryError):
        subject.engine.describe(f"select 1 from (\n{sql}\n) as dbt_internal_test")
        return True
    return False


def _tree(subject: Subject, test: DbtTest) -> exp.Expression | None:
    """Parse a test's SQL, to tell which of its values may be shown, or give None.

    A subquery in `fail_calc` could read any value, so that gives None too.
    """
    with suppress(ContractError):
        tree = parse_sql(test.sql, subject.dialect.name)
        if isinstance(tree, exp.Query) and "select" not in test.fail_calc.lower():
            return tree
    return None
