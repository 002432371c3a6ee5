"""All the rows that fail checks, whole, where a sample has a few of their cells."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dataraft_dbt.checks.probe import Failing, UserQuery
from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import FLOATS, DataType, Field


def failing_rows(
    subject: Subject, shown: Sequence[Field], checks: Sequence[Sequence[Failing]]
) -> str:
    """Give a query of the rows that fail any check, with a boolean column for each check.

    Joins, and not subqueries under OR, which PostgreSQL may run once for each row.
    """
    joins: list[str] = []
    flags = []
    for alternatives in checks:
        terms = []
        for one in alternatives:
            term = f"({one.condition})"
            if one.among:
                alias = f"_dataraft_failing_{len(joins)}"
                columns = [f"{alias}_{place}" for place in range(len(one.values))]
                listed = ", ".join(f"v{place} as {name}" for place, name in enumerate(columns))
                equal = " and ".join(map("{} = {}".format, one.values, columns))
                joins.append(
                    f"left join (select {listed} from ({one.among}) as d) as {alias} on {equal}"
                )
                term += f" and {columns[0]} is not null"
            terms.append(term)
        flags.append(f"coalesce({' or '.join(terms)}, false)")
    columns = [f"this.{subject.dialect.quote(field.name)}" for field in shown]
    listed = ", ".join(f"{value} as c{place}" for place, value in enumerate([*columns, *flags]))
    failed = " or ".join(f"c{len(columns) + place}" for place in range(len(flags)))
    flagged = f"select {listed} from {subject.source} {' '.join(joins)}"
    return f"select * from ({flagged}) as f where {failed}"


def numbered(values: Iterable[str]) -> str:
    """Give a SELECT list of the values as `v0`, `v1` and so on, which `Failing.among` must have."""
    return ", ".join(f"{value} as v{place}" for place, value in enumerate(values))


def joinable(dialect: Dialect, values: Iterable[str], kinds: Iterable[DataType]) -> tuple[str, ...]:
    """Give SQL texts that are equal for equal values, NULL and NaN too, for a hash join."""

    def text_of(value: str, kind: DataType) -> str:
        if kind.name not in FLOATS:
            return dialect.text(value, kind)
        # Zero and NaN each have two signs, and a sort may give one for the other.
        unsigned = dialect.text(f"({value} + 0)", kind)
        return f"case when {dialect.is_nan(value)} then 'NaN' else {unsigned} end"

    texts = map(text_of, values, kinds)
    return tuple(f"coalesce('=' || {text}, '')" for text in texts)


def returned_by(subject: Subject, query: UserQuery) -> Failing:
    """Describe the table's rows that a user's query points at, by the columns that it returns.

    Those must single out as many rows as the query found, or be what it grouped them by.
    """
    dialect, engine, this = subject.dialect, subject.engine, subject.this
    returned = engine.describe(query.sql)
    found = [(ours, theirs) for theirs in returned if (ours := this.find(theirs.name))]
    pairs = [pair for pair in found if [ours for ours, _ in found].count(pair[0]) == 1]
    key = set(map(this.find, subject.contract.key if subject.contract else ()))
    by_key = [pair for pair in pairs if pair[0] in key]
    result = f"(\n{query.sql}\n) as this"
    for tried in filter(None, [by_key if len(by_key) == len(key) else [], pairs]):
        values, theirs = (
            joinable(dialect, (dialect.quote(f.name) for f in side), (f.data_type for f in side))
            for side in zip(*tried, strict=True)
        )
        failing = Failing(values=values, among=f"select distinct {numbered(theirs)} from {result}")
        if _groups_by(query, {ours.name.lower() for ours, _ in tried}):
            return failing
        counted = (failing_rows(subject, (), [[failing]]), f"select 1 from {result}")
        groups = f"select 1 from ({failing.among}) as d"
        rows, *expected = (
            engine.rows(f"select count(*) from ({sql}) as c") for sql in (*counted, groups)
        )
        if rows in expected:
            return failing
    raise ContractError(
        "what its query returns doesn't single out rows of the table. Have it select the key"
    )


def _groups_by(query: UserQuery, names: set[str]) -> bool:
    """Say whether a query groups all of one table's rows by exactly these columns."""
    from sqlglot import exp

    tree = query.tree
    if tree is None or tree.find(exp.Where, exp.Join):
        return False
    groups = [group.expressions for group in tree.find_all(exp.Group)]
    return [{e.name.lower() if isinstance(e, exp.Column) else "" for e in g} for g in groups] == [
        names
    ]
