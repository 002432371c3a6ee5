"""Tools for making a rule's SQL mean on another engine what it means on DuckDB."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import sqlglot
from sqlglot import exp

from dataraft_dbt.engines.inference import annotate, type_of
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import whole_match

Rewrites = Sequence[tuple[Any, Callable[[Any], "exp.Expression | None"]]]


def rewritten(tree: exp.Expression, rewrites: Rewrites) -> exp.Expression:
    """Apply to each node the first rewrite for its class. One that gives None leaves the node."""
    root = exp.Paren(this=tree)
    for select in tree.find_all(exp.Select):
        _spell_out_groups(select)
    annotate(tree)
    for node in reversed(list(tree.walk())):  # children before their parents
        kind = node.meta.get("type")
        rewrite = next((rule for kinds, rule in rewrites if isinstance(node, kinds)), None)
        if rewrite and (new := rewrite(node)) is not None:
            new.meta["type"] = kind
            node.replace(new)
    found: exp.Expression = root.this
    return found


def filled(dialect: str, template: str, *values: Any) -> exp.Expression:
    """The template with copies of the values for `:a`, `:b` and `:c`."""
    given = dict(zip("abc", values, strict=False))
    tree = exp.Paren(this=sqlglot.parse_one(template, read=dialect))
    for place in list(tree.find_all(exp.Placeholder)):
        value = given[place.name].copy()
        is_loose = isinstance(value, exp.Binary | exp.Unary | exp.Predicate)
        place.replace(exp.Paren(this=value) if is_loose else value)
    return tree


def regex_options(node: Any) -> str:
    keys = ("flag", "options", "modifiers", "parameters")
    options = next(filter(None, map(node.args.get, keys)), None)
    return "i" if isinstance(node, exp.RegexpILike) else constant(options) if options else ""


def re2_pattern(pattern: Any, options: str, *, is_whole: bool = False) -> str:
    """The pattern of one of DuckDB's regex functions, with the function's options inside it."""
    text = constant(pattern)
    if "l" in options:
        text = "".join(rf"\x{{{ord(letter):x}}}" for letter in text)
    flags = "i" * (options.rfind("i") > options.rfind("c"))
    flags += "s" * (options.rfind("s") > max(map(options.rfind, "mnp")))
    return whole_match(f"(?{flags}:{text})") if is_whole else f"(?{flags}:{text})"


def constant(node: Any) -> str:
    if not node.is_string:
        raise ContractError(
            "a pattern that is computed from the data can't be translated. Write it out, or set "
            "the contract's `dialect` to the lake's own."
        )
    return str(node.name)


def substring(dialect: str, node: Any) -> exp.Expression | None:
    """DuckDB counts a negative start from the end, and a negative length backwards."""
    start, length = node.args.get("start"), node.args.get("length")
    if not start or all(n.is_int and n.to_py() > 0 for n in (start, length) if n):
        return None
    at = "(case when :b < 0 then length(:a) + :b + 1 else :b end)"
    low = f"({at} + (:c - abs(:c)) / 2)" if length else at
    first = f"(case when {low} < 1 then 1 else {low} end)"
    count = f"({low} + abs(:c) - {first})"
    rest = f", cast(case when {count} < 0 then 0 else {count} end as int)" if length else ""
    return filled(dialect, f"substring(:a, cast({first} as int){rest})", node.this, start, length)


def name_of_date(node: Any, function: str, day: str, month: str) -> exp.Expression | None:
    """`dayname` or `monthname` as a call with a format. Older sqlglot has no classes for them."""
    is_anonymous = isinstance(node, exp.Anonymous)
    form = {"dayname": day, "monthname": month}.get(node.name.lower() if is_anonymous else node.key)
    if not form:
        return None
    moments = [exp.cast(value, "timestamp") for value in node.iter_expressions()]
    return exp.Anonymous(this=function, expressions=[*moments, exp.Literal.string(form)])


def verbatim(dialect: str, template: str, value: Any) -> exp.Expression:
    """The template with the value for `:a`, as text that sqlglot won't translate again."""
    return exp.Paren(this=exp.Var(this=template.replace(":a", f"({value.sql(dialect)})")))


def _spell_out_groups(select: exp.Select) -> None:
    """Standard SQL has no GROUP BY ALL, and only ORDER BY can name what the select list defines."""
    group = select.args.get("group")
    if group and group.args.get("all"):
        keys = [e.unalias().copy() for e in select.expressions if not e.find(exp.AggFunc)]
        select.set("group", exp.Group(expressions=keys) if keys else None)
    everywhere = [alias.alias.lower() for alias in select.root().find_all(exp.Alias)]
    defined = {
        e.alias.lower(): e.this
        for e in select.expressions
        if isinstance(e, exp.Alias) and everywhere.count(e.alias.lower()) == 1
    }
    for clause in filter(None, map(select.args.get, ("where", "group", "having"))):
        for column in list(clause.find_all(exp.Column)):
            is_alias = column.name.lower() in defined and not column.table
            if is_alias and not type_of(column) and column.parent_select is select:
                column.replace(exp.Paren(this=defined[column.name.lower()].copy()))
