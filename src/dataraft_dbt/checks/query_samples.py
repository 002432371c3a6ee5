"""Which columns of a user's query may go into a sample."""

from __future__ import annotations

from collections.abc import Collection

from sqlglot import exp

from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.sql.text import quote_all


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
