"""What may be shown of a user's query: its safe columns, and faults that quote no row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress

from sqlglot import exp

from dataraft_dbt.checks import column_lineage
from dataraft_dbt.checks.probe import UserQuery
from dataraft_dbt.checks.subject import Readable, Subject, Surroundings
from dataraft_dbt.contracts.rule_sql import parse_sql
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ContractError

_THIS = "dataraft_this"


def safe_sample(subject: Subject, query: UserQuery) -> str | None:
    """Cut a user's query down to the columns that a sample may show, or give None.

    Those are the key and the columns that it names, as far as they are proved safe.
    """
    result, tree = traced(subject, query).result, query.tree
    returned = [field.name for field in subject.engine.describe(query.sql)]
    shown = [name for name, safe in zip(returned, result.proves(returned), strict=True) if safe]
    if tree and any(select.is_star for select in tree.find_all(exp.Select)):
        named = {name.name.lower() for name in tree.find_all(exp.Identifier)}
        named |= {name.lower() for name in subject.shown([])}
        shown = [name for name in shown if name.lower() in named]
    uses = Counter(map(str.lower, returned))
    shown = [name for name in shown if uses[name.lower()] == 1]
    return (
        f"select {subject.dialect.quote_all(shown)} from (\n{query.sql}\n) as this"
        if shown
        else None
    )


def traced(subject: Subject, query: UserQuery) -> column_lineage.Trace:
    """Work out which columns of a user's query are safe to show."""
    tree, tables = query.tree, {**query.tables, _THIS: subject.this}
    if tree is None:
        return column_lineage.UNSAFE if subject.has_marks() else column_lineage.SAFE
    if not isinstance(tree, exp.Query):
        tree = exp.select(tree.copy()).from_(f"{_THIS} as this")
    frozen = {str(relation).lower(): table for relation, table in subject.frozen.items()}
    found = _trace(tree, subject.surroundings, tables, frozen)
    return found if not found.touches_unsafe or subject.has_marks() else column_lineage.SAFE


def safe_columns(sql: str, dialect: str, surroundings: Surroundings) -> list[str]:
    """Name the columns of a model's SQL that are proved safe.

    They go by name, because the model's table may hold them in another order.
    """
    try:
        shape = _trace(parse_sql(sql, dialect), surroundings, {}, {}).result
    except ContractError:
        return []
    names = [column.name for column in shape.columns if column.name]
    return list(compress(names, shape._replace(is_exact=False).proves(names)))


def _trace(
    tree: exp.Expression,
    surroundings: Surroundings,
    tables: Mapping[str, Readable],
    frozen: Mapping[str, Readable],
) -> column_lineage.Trace:
    """Trace a query, with its tables looked up among the rule's, the frozen and the live ones."""
    live_table = cache(surroundings.live_table)

    def find_table(node: exp.Table) -> Readable | None:
        if not node.db:
            return tables.get(node.name)
        live = live_table(Relation(node.db, node.name, node.catalog or None))
        return live and frozen.get(live.label.lower(), live)

    return column_lineage.trace(tree, find_table, surroundings.ephemeral_model)


def fault_without_rows(subject: Subject, query: UserQuery, aggregates: Sequence[str]) -> str | None:
    """Give the engine's error for the SQL if it arises before any row is read, or else None.

    SQL that wasn't parsed, or that has a PIVOT, is not tried and gives None.
    """
    if query.tree is None or query.tree.find(exp.Pivot):  # DuckDB reads rows to name its columns
        return None
    values = ", ".join(aggregates)
    try:
        subject.engine.describe(f"select {values} from {subject.source}" if values else query.sql)
    except QueryError as error:
        return str(error)
    return None
