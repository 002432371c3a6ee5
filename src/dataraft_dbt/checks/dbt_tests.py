"""dbt's compiled tests, run again with the candidate in place of the live table."""

from __future__ import annotations

from sqlglot import exp

from dataraft_dbt.checks.probe import Finding, Probe, UserQuery
from dataraft_dbt.checks.query_samples import safe_sample
from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.contracts.model import DbtTest, Rule
from dataraft_dbt.contracts.rule_sql import parse_sql
from dataraft_dbt.engines.protocol import QueryError
from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.errors import ContractError, PublicationRefused
from dataraft_dbt.sql.text import quote


def dbt_test(subject: Subject, rule: Rule, test: DbtTest) -> Probe:
    try:
        tree = parse_sql(test.sql, subject.dialect.name)
    except ContractError:
        # The message would quote the compiled SQL, which can hold secrets.
        raise ContractError("the test's SQL can't be parsed. Simplify it, or waive it.") from None
    if not isinstance(tree, exp.Query) or tree.find(exp.DML, exp.DDL, exp.Into):
        raise ContractError("the test is not a plain SELECT. Rewrite it, or waive it.")
    sql, reads = _redirect(subject, test, tree)
    sql += "" if test.limit is None else f"\nlimit {int(test.limit)}"
    calculation = test.fail_calc
    # A subquery in `fail_calc` reads what the tree doesn't show.
    query = UserQuery(sql=sql, tree=None if "select" in calculation.lower() else tree)

    def judge() -> Finding:
        try:
            [(failures, warns, fails)] = subject.engine.rows(
                f"select {calculation}, {calculation} {test.warn_if}, "
                f"{calculation} {test.error_if} from (\n{sql}\n) as dbt_internal_test"
            )
        except QueryError as error:
            raise QueryError("the engine rejected the test", error.text) from None
        except ValueError:
            raise ContractError("`fail_calc` must give one value. Make it an aggregate.") from None
        if failures is None:
            raise ContractError("`fail_calc` gave NULL. Wrap it in coalesce(..., 0).")
        counts_rows = "".join(calculation.lower().split()) == "count(*)"
        failed = fails and rule.severity == "error"
        return Finding(
            status="failed" if failed else "warned" if warns else "passed",
            failed_rows=int(failures) if counts_rows else None,
            values="" if counts_rows else f"fail_calc gave {failures}.",
            sample=safe_sample(subject, query) if failed or warns else None,
        )

    named = (subject.this.find(name.name) for name in tree.find_all(exp.Identifier))
    return Probe(
        judge=judge,
        columns=tuple({f.name: 0 for f in named if f}),
        reads=reads,
        query=query,
    )


def _redirect(subject: Subject, test: DbtTest, tree: exp.Expression) -> tuple[str, tuple[str, ...]]:
    """Edit the table names in the text, so that the rest runs exactly as dbt wrote it."""
    frozen = {str(relation).lower(): table for relation, table in subject.frozen.items()}
    edits: list[tuple[int, int, str]] = []
    reads: dict[str, None] = {}
    named: list[exp.Table | exp.Column] = [*tree.find_all(exp.Table), *tree.find_all(exp.Column)]
    for node in named:
        parts = node.parts if isinstance(node, exp.Table) else node.parts[:-1]
        if len(parts) < 2 or not all(isinstance(part, exp.Identifier) for part in parts):
            continue
        *database, schema, name = (part.name for part in parts)
        try:
            here = subject.engine.locate(Relation(schema, name, *database or test.tested[:1]))
        except PublicationRefused:
            continue
        table = frozen.get(str(here).lower())
        if isinstance(node, exp.Column):
            text = quote(name)
        elif table:
            text = table.table + ("" if node.alias else f" as {quote(name)}")
        else:
            text = subject.engine.qualified(here)
        if table or isinstance(node, exp.Table):
            reads[table.label if table else f"live relation {here}"] = None
            edits.append((parts[0].meta["start"], parts[-1].meta["end"] + 1, text))
    if subject.this.label not in reads:
        raise ContractError(
            "the test doesn't read the model through ref(), so it can't be pointed at the "
            "candidate. Rewrite it, or waive it."
        )
    sql = test.sql
    for start, end, text in sorted(edits, reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql.rstrip().rstrip(";"), tuple(read for read in reads if read != subject.this.label)
