"""The model's demands as plain SQL, for a count that the standard holds against a threshold.

A table's types aren't known here, so the planner's own, exact SQL can't be used.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot import exp

from dataraft_dbt.contracts.odcs.queries import identifier
from dataraft_dbt.sql.patterns import to_re2

_MATCH_WHOLE_VALUES = ("snowflake", "exasol")
_FAILS_IF = {"min": "<", "max": ">", "above": "<=", "below": ">="}


def failing(
    value: str, limits: Mapping[str, Any], dialect: str, *, is_list: bool = False, read_as: str = ""
) -> str:
    """Give the SQL condition under which `value` breaks one of a column's or a rule's keys.

    `read_as` is the dialect that the SQL is translated to afterwards, if any.
    """

    def text(one: Any) -> str:
        return exp.convert(one).sql(dialect)

    found = [f"{value} is null"] if limits.get("nullable") is False else []
    for key, limit in limits.items():
        if limit is None:
            continue
        if key in _FAILS_IF:
            found.append(f"{value} {_FAILS_IF[key]} {text(limit)}")
        elif key in ("values", "excluded") and limit:
            operator = "not in" if key == "values" else "in"
            found.append(f"{value} {operator} ({', '.join(map(text, limit))})")
        elif key == "values":
            found.append(f"{value} is not null")
        elif key in ("pattern", "search"):
            pattern = to_re2(f"^(?:{limit})$" if key == "pattern" else limit)
            if (read_as or dialect) in _MATCH_WHOLE_VALUES:
                pattern = rf"[\s\S]*({pattern})[\s\S]*"
            as_text = exp.cast(value, "text", dialect=dialect)
            search = exp.RegexpLike(this=as_text, expression=exp.Literal.string(pattern))
            found.append(f"not ({search.sql(dialect)})")
        elif key == "multiple_of":
            found.append(f"{value} % {limit} <> 0")
        elif key == "length":
            size = f"{'array_length' if is_list else 'length'}({value})"
            found += [f"{size} {_FAILS_IF[end]} {n}" for end, n in limit.items()]
    return " or ".join(found) or "false"


def share(part: str, whole: str) -> str:
    """Give SQL for `part` as a percentage of `whole`, which is 0 if `whole` is."""
    return f"coalesce(100.0 * {part} / nullif({whole}, 0), 0)"


def orphans(
    source: str, columns: Sequence[str], other: str, to: Sequence[str], dialect: str
) -> str:
    """Give the FROM and WHERE of the rows whose whole key occurs nowhere in `other`."""
    ours = [f"child.{identifier(name, dialect)}" for name in columns]
    theirs = [f"parent.{identifier(name, dialect)}" for name in to]
    held = " and ".join(f"{name} is not null" for name in ours)
    equal = " and ".join(f"{a} = {b}" for a, b in zip(ours, theirs, strict=True))
    lookup = f"select 1 from {other} as parent where {equal}"
    return f"from {source} as child where {held} and not exists ({lookup})"
