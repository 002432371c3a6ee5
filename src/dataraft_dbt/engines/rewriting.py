"""Tools for making a rule's SQL mean on another engine what it means on DuckDB."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import sqlglot
from sqlglot import exp

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import whole_match
from dataraft_dbt.sql.types import FLOATS, INTEGERS, NUMBERS, TIMESTAMPS, DataType, engine_type

Rewrites = Sequence[tuple[Any, Callable[[Any], "exp.Expression | None"]]]

_KEEPS_TYPE = (
    *(exp.Paren, exp.Neg, exp.Abs, exp.Round, exp.Floor, exp.Ceil, exp.Coalesce, exp.Nullif),
    *(exp.Min, exp.Max, exp.Sum, exp.Greatest, exp.Least, exp.Filter, exp.Window),
)
_GIVES: dict[str, tuple[type, ...]] = {
    "double": (exp.Div, exp.Avg, exp.Sqrt, exp.Ln, exp.Log, exp.Pow, exp.Stddev, exp.Median),
    "bigint": (exp.Count, exp.CountIf, exp.Length),
    "varchar": (exp.Lower, exp.Upper, exp.Trim, exp.Substring, exp.Concat, exp.Left, exp.Right),
    "list": (exp.Array, exp.Split, exp.RegexpExtractAll),
    "date": (exp.CurrentDate,),
    "timestamptz": (exp.CurrentTimestamp,),
}


def rewritten(tree: exp.Expression, rewrites: Rewrites) -> exp.Expression:
    """Apply to each node the first rewrite for its class. One that gives None leaves the node."""
    root = exp.Paren(this=tree)
    for select in tree.find_all(exp.Select):
        _spell_out_groups(select)
    for node in reversed(list(tree.walk())):  # children before their parents
        kind = node.meta["type"] = _type(node)
        rewrite = next((rule for kinds, rule in rewrites if isinstance(node, kinds)), None)
        if rewrite and (new := rewrite(node)) is not None:
            new.meta["type"] = kind
            node.replace(new)
    found: exp.Expression = root.this
    return found


def type_of(node: Any) -> str:
    """The name of an expression's type, or '' if it isn't known."""
    kind = node.meta.get("type")
    return str(kind.name) if kind else ""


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


def _type(node: Any) -> DataType | None:
    """As much of an expression's type as rewrites need. Columns come with theirs."""
    if isinstance(node, exp.Cast):
        return engine_type(node.to.sql("duckdb"))
    if name := next((name for name, kinds in _GIVES.items() if isinstance(node, kinds)), None):
        return DataType(name)
    if isinstance(node, exp.Literal) and node.is_number:
        return DataType("int" if node.is_int else "decimal")
    if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Mod):
        return _arithmetic_type({type_of(node.this), type_of(node.expression)})
    found: DataType | None = (node.this if isinstance(node, _KEEPS_TYPE) else node).meta.get("type")
    return found


def _arithmetic_type(sides: set[str]) -> DataType | None:
    if sides & FLOATS:
        return DataType("double")
    if sides <= INTEGERS or sides == {"date"}:
        return DataType("bigint")
    if sides <= NUMBERS:
        return DataType("decimal")
    if "date" in sides and sides & INTEGERS:
        return DataType("date")
    if sides <= {"date", *TIMESTAMPS}:
        return DataType("interval")
    return DataType("timestamp") if sides & {"date", *TIMESTAMPS} and "" in sides else None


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
