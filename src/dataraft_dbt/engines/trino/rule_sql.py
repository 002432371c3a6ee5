"""What sqlglot leaves to do, for a rule's SQL to mean on Trino what it means on DuckDB."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import sqlglot
from sqlglot import exp

from dataraft_dbt.engines.trino.patterns import to_java
from dataraft_dbt.engines.trino.types import spelled
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import whole_match
from dataraft_dbt.sql.types import FLOATS, INTEGERS, TEXTS, TIMESTAMPS, DataType, engine_type

_DOUBLE = DataType("double")
_SORTED = "array_sort(array_agg(cast(:a as double)) filter (where :a is not null))"
_TEMPLATES: dict[type, str] = {
    exp.EndsWith: "starts_with(reverse(:a), reverse(:b))",
    exp.IsInf: "is_infinite(:a)",
    exp.Mod: ":a % nullif(:b, 0)",
    exp.Median: f"({_SORTED}[(count(:a) + 1) / 2] + {_SORTED}[count(:a) / 2 + 1]) / 2",
    exp.Right: "reverse(substr(reverse(:a), 1, if(:b < 0, length(:a) + :b, :b)))",
    exp.Left: "substr(:a, 1, if(:b < 0, length(:a) + :b, :b))",
}
# DuckDB puts NaN above every number, and equal to itself. Only NaN differs from itself in Trino.
_WITH_NAN: dict[type, str] = {
    exp.EQ: ":a = :b or (:a <> :a and :b <> :b)",
    exp.NEQ: ":a <> :b and (:a = :a or :b = :b)",
    exp.GT: ":a > :b or (:a <> :a and :b = :b)",
    exp.GTE: ":a >= :b or (:a <> :a and :b is not null)",
    exp.LT: ":a < :b or (:b <> :b and :a = :a)",
    exp.LTE: ":a <= :b or (:b <> :b and :a is not null)",
}
_KEEPS_TYPE = (exp.Paren, exp.Neg, exp.Abs, exp.Round, exp.Min, exp.Max, exp.Sum, exp.Coalesce)


def translated(tree: exp.Expression) -> exp.Expression:
    root = exp.Paren(this=tree)
    for select in tree.find_all(exp.Select):
        _spell_out_groups(select)
    for node in reversed(list(tree.walk())):  # children before their parents
        kind = node.meta["type"] = _type(node)
        rewrite = next((rule for kinds, rule in _RULES if isinstance(node, kinds)), None)
        if rewrite and (new := rewrite(node)) is not None:
            new.meta["type"] = kind
            node.replace(new)
    found: exp.Expression = root.this
    return found


def _type(node: Any) -> DataType | None:
    """As much of an expression's type as the rewrites need. Columns come with theirs."""
    if isinstance(node, exp.Cast):
        return engine_type(node.to.sql("duckdb"))
    if isinstance(node, exp.Div | exp.Avg):
        return _DOUBLE
    if isinstance(node, exp.CurrentDate | exp.CurrentTimestamp):
        return DataType("date" if isinstance(node, exp.CurrentDate) else "timestamptz")
    if isinstance(node, exp.Literal) and node.is_int:
        return DataType("int")
    if isinstance(node, exp.Add | exp.Sub | exp.Mul):
        sides = {_name(node.this), _name(node.expression)}
        if sides & FLOATS:
            return _DOUBLE
        if sides <= INTEGERS or sides == {"date"}:
            return DataType("bigint")
        if "date" in sides and sides & INTEGERS:
            return DataType("date")
        return DataType("timestamp") if sides & {"date", *TIMESTAMPS} and "" in sides else None
    found: DataType | None = (node.this if isinstance(node, _KEEPS_TYPE) else node).meta.get("type")
    return found


def _name(node: Any) -> str:
    kind = node.meta.get("type")
    return str(kind.name) if kind else ""


def _sql(template: str, a: Any, b: Any = None, c: Any = None) -> exp.Expression:
    given = {"a": a, "b": b, "c": c}
    tree = sqlglot.parse_one(f"({template})", read="trino")
    for place in list(tree.find_all(exp.Placeholder)):
        value = given[place.name].copy()
        place.replace(exp.Paren(this=value) if isinstance(value, exp.Binary | exp.Unary) else value)
    return exp.Paren(this=tree.this)


def _templated(node: Any) -> exp.Expression | None:
    if isinstance(node.parent, exp.Window | exp.Filter) and isinstance(node, exp.AggFunc):
        return None
    sql = _TEMPLATES[type(node)]
    if isinstance(node, exp.Median):
        sql = f"if(count(:a) > 0, {sql})"
    return _sql(sql, node.this, node.args.get("expression"))


def _comparison(node: Any) -> exp.Expression | None:
    """DuckDB reads a text literal as the type that it is compared with."""
    sides = [side for side in node.iter_expressions() if not isinstance(side, exp.Query)]
    kinds = [side.meta["type"] for side in sides if _name(side) not in ("", *TEXTS)]
    for side in sides if kinds else ():
        if side.is_string:
            kind = DataType("bigint") if kinds[0].name in INTEGERS else kinds[0]
            side.replace(_sql(f"cast(:a as {spelled(kind)})", side))
    if not any(kind.name in FLOATS for kind in kinds):
        return None
    if isinstance(node, exp.Between):
        ends = _WITH_NAN[exp.GTE], _WITH_NAN[exp.LTE].replace(":b", ":c")
        return _sql("({}) and ({})".format(*ends), node.this, node.args["low"], node.args["high"])
    return (
        _sql(_WITH_NAN[type(node)], node.this, node.expression) if type(node) in _WITH_NAN else None
    )


def _truth(node: Any) -> exp.Expression | None:
    if not isinstance(node.expression, exp.Boolean):
        return None
    return _sql(f"coalesce({'' if node.expression.this else 'not '}:a, false)", node.this)


def _division(node: Any) -> exp.Expression:
    if isinstance(node, exp.Div) and not node.args.get("typed"):
        return _sql("cast(:a as double) / :b", node.this, node.expression)
    is_fractional = {_name(node.this), _name(node.expression)} & {"decimal", *FLOATS}
    dividend = "cast(:a as double)" if is_fractional else ":a"
    return _sql(f"{dividend} / nullif(:b, 0)", node.this, node.expression)


def _day_arithmetic(node: Any) -> exp.Expression | None:
    if _name(node.this) != "date":
        return None
    sign, other = "-" if isinstance(node, exp.Sub) else "+", node.expression
    if _name(other) == "date":
        return _sql("date_diff('day', :b, :a)", node.this, other)
    if _name(other) in INTEGERS:
        return _sql(f":a {sign} interval '1' day * :b", node.this, other)
    return _sql(f"cast(:a as timestamp(6)) {sign} :b", node.this, other)


def _average(node: Any) -> None:
    """Trino would round the average of decimals to their own scale."""
    values = node.this.expressions if isinstance(node.this, exp.Distinct) else [node.this]
    values[0].replace(_sql("cast(:a as double)", values[0]))


def _cast(node: Any) -> None:
    """A bare time type has milliseconds in Trino."""
    kind = node.meta["type"]
    if kind.name in ("timestamp", "timestamptz", "time") and not kind.parameters:
        node.set("to", exp.DataType.build(spelled(kind), dialect="trino"))


def _text_or_list(node: Any) -> exp.Expression | None:
    is_list = _name(node.this) == "list"
    if isinstance(node, exp.Length):
        return _sql("cardinality(:a)", node.this) if is_list else None
    if isinstance(node, exp.Contains):
        return None if is_list else _sql("strpos(:a, :b) > 0", node.this, node.expression)
    return _sql("element_at(:a, :b)", node.this, _index(node)) if is_list and _index(node) else None


def _index(node: Any) -> exp.Expression | None:
    """sqlglot counts a literal index from zero."""
    [index] = node.expressions
    if isinstance(index, exp.Slice):
        return None
    return exp.Literal.number(index.to_py() + 1) if index.is_int else index


def _split_part(node: Any) -> exp.Expression:
    piece = "coalesce(element_at(split(:a, :b), :c), if(:a is not null, ''))"
    return _sql(piece, node.this, node.args["delimiter"], node.args["part_index"])


def _function(node: Any) -> exp.Expression | None:
    name, arguments = node.name.lower(), node.expressions
    if name in ("regexp_split_to_array", "string_split_regex", "str_split_regex"):
        pattern = _pattern(*arguments[1:2], *(arguments[2:3] or [None]))
        return exp.Anonymous(this="regexp_split", expressions=[arguments[0], pattern])
    if name == "isfinite":
        node.set("this", "is_finite")
    return None


def _regex(node: Any) -> exp.Expression:
    keys = ("flag", "options", "modifiers", "parameters")
    options = next(filter(None, map(node.args.get, keys)), None)
    if isinstance(node, exp.RegexpILike):
        options = exp.Literal.string("i")
    pattern = _pattern(node.expression, options, is_whole=isinstance(node, exp.RegexpFullMatch))
    group = node.args.get("group") or exp.Literal.number(0)
    if isinstance(node, exp.RegexpExtract):
        found = exp.Anonymous(this="regexp_extract", expressions=[node.this.copy(), pattern, group])
        return _sql("coalesce(:b, if(:a is not null, ''))", node.this, found)
    if isinstance(node, exp.RegexpExtractAll):
        return exp.Anonymous(this="regexp_extract_all", expressions=[node.this, pattern, group])
    if not isinstance(node, exp.RegexpReplace):
        return exp.Anonymous(this="regexp_like", expressions=[node.this, pattern])
    text, shift = _constant(node.args["replacement"]), 0
    if not (options and "g" in options.name):
        # Trino replaces every match, so tie the first to the start, and put back what precedes it.
        pattern, shift = exp.Literal.string(rf"\A((?s:.*?))({pattern.name})"), 2
    if not shift:
        pattern, shift = exp.Literal.string(f"()({pattern.name})"), 2
    pieces = re.findall(r"(?s)\\\d|\\\\|.", text)
    replacement = "$1" + "".join(
        f"${int(p[1]) + shift}" if p[1:].isdigit() else "\\" * (p[-1] in "\\$0123456789") + p[-1]
        for p in pieces
    )
    arguments = [node.this, pattern, exp.Literal.string(replacement)]
    return exp.Anonymous(this="regexp_replace", expressions=arguments)


def _pattern(pattern: Any, options: Any, *, is_whole: bool = False) -> exp.Expression:
    text, letters = _constant(pattern), "" if options is None else _constant(options)
    if "l" in letters:
        text = "".join(rf"\x{{{ord(letter):x}}}" for letter in text)
    flags = "i" * (letters.rfind("i") > letters.rfind("c"))
    flags += "s" * (letters.rfind("s") > max(map(letters.rfind, "mnp")))
    text = f"(?{flags}:{text})"
    return exp.Literal.string(to_java(whole_match(text) if is_whole else text))


def _constant(node: Any) -> str:
    if not node.is_string:
        raise ContractError(
            "a pattern that is computed from the data can't be translated for Trino. Write it "
            "out, or set the contract's `dialect` to trino."
        )
    return str(node.name)


def _spell_out_groups(select: exp.Select) -> None:
    """Trino has no GROUP BY ALL, and only ORDER BY can name what the select list defines."""
    group = select.args.get("group")
    if group and group.args.get("all"):
        keys = [e.unalias().copy() for e in select.expressions if not e.find(exp.AggFunc)]
        select.set("group", exp.Group(expressions=keys) if keys else None)
    defined = {e.alias.lower(): e.this for e in select.expressions if isinstance(e, exp.Alias)}
    for clause in filter(None, map(select.args.get, ("where", "group", "having"))):
        for column in list(clause.find_all(exp.Column)):
            is_alias = column.name.lower() in defined and not column.table
            if is_alias and not _name(column) and column.parent_select is select:
                if not _from_subquery(select, column.name):
                    column.replace(exp.Paren(this=defined[column.name.lower()].copy()))


def _from_subquery(select: exp.Select, name: str) -> bool:
    """Whether the name could also be a column that another part of the query defines."""
    aliases = [a for a in select.root().find_all(exp.Alias) if a.alias.lower() == name.lower()]
    return len(aliases) > 1


_RULES: list[tuple[Any, Callable[[Any], exp.Expression | None]]] = [
    (tuple(_TEMPLATES), _templated),
    ((*_WITH_NAN, exp.Between, exp.In, exp.NullSafeEQ, exp.NullSafeNEQ), _comparison),
    (exp.Is, _truth),
    ((exp.Div, exp.IntDiv), _division),
    ((exp.Add, exp.Sub), _day_arithmetic),
    (exp.Avg, _average),
    (exp.Cast, _cast),
    ((exp.Length, exp.Contains, exp.Bracket), _text_or_list),
    (exp.SplitPart, _split_part),
    (exp.Anonymous, _function),
    ((exp.RegexpLike, exp.RegexpILike, exp.RegexpFullMatch, exp.RegexpReplace), _regex),
    ((exp.RegexpExtract, exp.RegexpExtractAll), _regex),
]
