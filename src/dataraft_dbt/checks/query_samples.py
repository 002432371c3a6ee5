"""What may be shown of a user's query: its safe columns, and faults that quote no row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from sqlglot import exp

from dataraft_dbt.checks import tracing
from dataraft_dbt.checks.probe import UserQuery
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.engines.protocol import QueryError
from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.sql.text import quote_all

_THIS = "dataraft_this"


def safe_sample(subject: Subject, query: UserQuery) -> str | None:
    """The query, cut down to the key and what it names, and to what is proved safe."""
    result, tree = traced(subject, query).result, query.tree
    returned = [field.name for field in subject.engine.describe(query.sql)]
    shown = [name for name, safe in zip(returned, result.proves(returned), strict=True) if safe]
    if tree and any(select.is_star for select in tree.find_all(exp.Select)):
        named = {name.name.lower() for name in tree.find_all(exp.Identifier)}
        named |= {name.lower() for name in subject.shown([])}
        shown = [name for name in shown if name.lower() in named]
    uses = Counter(map(str.lower, returned))
    shown = [name for name in shown if uses[name.lower()] == 1]
    return f"select {quote_all(shown)} from (\n{query.sql}\n) as q" if shown else None


def traced(subject: Subject, query: UserQuery) -> tracing.Trace:
    tree, tables = query.tree, {**query.tables, _THIS: subject.this}
    if tree is None:
        return tracing.UNSAFE if subject.has_marks() else tracing.SAFE
    if not isinstance(tree, exp.Query):
        tree = exp.select(tree.copy()).from_(f"{_THIS} as this")
    frozen = {str(relation).lower(): table for relation, table in subject.frozen.items()}
    live_table = cache(subject.surroundings.live_table)

    def find_table(node: exp.Table) -> Readable | None:
        if not node.db:
            return tables.get(node.name)
        live = live_table(Relation(node.db, node.name, node.catalog or None))
        return live and frozen.get(live.label.lower(), live)

    found = tracing.trace(tree, find_table, subject.surroundings.ephemeral_model)
    return found if not found.touches_unsafe or subject.has_marks() else tracing.SAFE


def fault_without_rows(subject: Subject, query: UserQuery, aggregates: Sequence[str]) -> str | None:
    """What the engine finds wrong with the SQL before it reads any row."""
    if query.tree is None or query.tree.find(exp.Pivot):  # DuckDB reads rows to name its columns
        return None
    values = ", ".join(aggregates)
    try:
        subject.engine.describe(f"select {values} from {subject.source}" if values else query.sql)
    except QueryError as error:
        return str(error)
    return None


def sample_of_query(
    subject: Subject, sql: str, tree: exp.Expression, sensitive: Collection[str]
) -> str | None:
    """The query, cut down to the key and what it names, with nothing made of sensitive columns."""
    named = {name.name.lower() for name in tree.find_all(exp.Identifier)}
    named |= {name.lower() for name in subject.shown([])}
    returned = [field.name for field in subject.engine.describe(sql)]
    has_star = any(select.is_star for select in tree.find_all(exp.Select))
    shown = [name for name in returned if name.lower() in named or not has_star]
    if may_carry(tree, sensitive):
        plain = _plain_columns(tree, subject)
        shown = [name for name in shown if name.lower() in plain]
    lowered = [name.lower() for name in returned]
    shown = [n for n in shown if n.lower() not in sensitive and lowered.count(n.lower()) == 1]
    return f"select {quote_all(shown)} from (\n{sql}\n) as q" if shown else None


def may_carry(tree: exp.Expression, sensitive: Collection[str]) -> bool:
    """Whether a sensitive value could reach the result under another name."""
    tables = {t.alias_or_name.lower() for t in tree.find_all(exp.Table, exp.Subquery)}
    return bool(sensitive) and (
        any(name.name.lower() in sensitive for name in tree.find_all(exp.Identifier))
        or any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star))
        or any(column.name.lower() in tables for column in tree.find_all(exp.Column))
        or any(alias.columns for alias in tree.find_all(exp.TableAlias))
        or tree.find(exp.Columns, exp.PositionalColumn, exp.Pivot) is not None
    )


def _plain_columns(tree: exp.Expression, subject: Subject) -> set[str]:
    """The table's own columns, where a simple SELECT returns them unchanged."""
    renames = tree.find(exp.CTE, exp.Pivot, exp.Lateral, exp.Unnest, exp.Columns) or any(
        alias.columns for alias in tree.find_all(exp.TableAlias)
    )
    nests = any(isinstance(s.parent, exp.From | exp.Join) for s in tree.find_all(exp.Subquery))
    if renames or nests or not isinstance(tree, exp.Select):
        return set()
    if any(any(star.args.values()) for star in tree.find_all(exp.Star)):
        return set()
    computed = {e.alias.lower() for e in tree.expressions if isinstance(e, exp.Alias)}
    return {field.name.lower() for field in subject.this.fields} - computed
