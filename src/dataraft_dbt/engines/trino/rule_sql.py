"""What sqlglot leaves to do, for a rule's SQL to mean on Trino what it means on DuckDB."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from sqlglot import exp

from dataraft_dbt.engines.inference import type_of
from dataraft_dbt.engines.rewriting import (
    Rewrites,
    constant,
    filled,
    name_of_date,
    re2_pattern,
    regex_options,
    rewritten,
    substring,
)
from dataraft_dbt.engines.trino.casts import cast
from dataraft_dbt.engines.trino.patterns import to_java
from dataraft_dbt.engines.trino.types import spelled
from dataraft_dbt.sql.types import FLOATS, INTEGERS, NUMBERS, TEXTS, DataType

_sql = partial(filled, "trino")
_date_name = partial(name_of_date, function="date_format", day="%W", month="%M")
_SIZED = {"decimal": DataType("decimal", ("38", "12"))}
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


def translated(tree: exp.Expression) -> exp.Expression:
    return rewritten(tree, _RULES)


def _templated(node: Any) -> exp.Expression | None:
    if isinstance(node.parent, exp.Window | exp.Filter) and isinstance(node, exp.AggFunc):
        return None
    sql = _TEMPLATES[type(node)]
    if isinstance(node, exp.Median):
        sql = f"if(count(:a) > 0, {sql})"
    return _sql(sql, node.this, node.args.get("expression"))


def _read_literals(sides: list[Any]) -> None:
    """DuckDB reads a text literal as the type that it is compared with."""
    kinds = [side.meta["type"] for side in sides if type_of(side) not in ("", *TEXTS)]
    for side in sides if kinds else ():
        if side.is_string:
            kind = kinds[0] if kinds[0].parameters else _SIZED.get(kinds[0].name, kinds[0])
            day = re.match(r"\s*(\d+-\d+-\d+)[ T]\d", side.name) if kind.name == "date" else None
            text = exp.Literal.string(day[1]) if day else side
            side.replace(_sql(f"cast(:a as {spelled(kind)})", text))


def _comparison(node: Any) -> exp.Expression | None:
    sides = [side for side in node.iter_expressions() if side.arg_key != "query"]
    kinds = set(map(type_of, sides))
    # The templates hold for any type, so they also guard what may be a float for all we know.
    may_be_float = "" in kinds and kinds <= {"", *NUMBERS} and not any(s.is_string for s in sides)
    is_guarded = kinds & FLOATS or (may_be_float and not isinstance(node, exp.EQ))
    _read_literals(sides)
    if not is_guarded or any(isinstance(side, exp.Any | exp.All | exp.Tuple) for side in sides):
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
    is_fractional = {type_of(node.this), type_of(node.expression)} & {"decimal", *FLOATS}
    dividend = "cast(:a as double)" if is_fractional else ":a"
    return _sql(f"{dividend} / nullif(:b, 0)", node.this, node.expression)


def _day_arithmetic(node: Any) -> exp.Expression | None:
    if type_of(node.this) != "date":
        return None
    sign, other = "-" if isinstance(node, exp.Sub) else "+", node.expression
    if type_of(other) == "date":
        return _sql("date_diff('day', :b, :a)", node.this, other)
    if type_of(other) in INTEGERS:
        return _sql(f":a {sign} interval '1' day * :b", node.this, other)
    return _sql(f"cast(:a as timestamp(6)) {sign} :b", node.this, other)


def _total(node: Any) -> None:
    """Trino would round the average of decimals to their own scale, and can't add up truths."""
    values = node.this.expressions if isinstance(node.this, exp.Distinct) else [node.this]
    if isinstance(node, exp.Avg):
        values[0].replace(_sql("cast(:a as double)", values[0]))
    elif isinstance(values[0].unnest(), exp.Predicate) or type_of(values[0]) == "boolean":
        values[0].replace(_sql("cast(:a as integer)", values[0]))


def _largest(node: Any) -> exp.Expression | None:
    """Trino's max passes over NaN."""
    if type_of(node.this) not in FLOATS or isinstance(node.parent, exp.Window | exp.Filter):
        return None
    return _sql("if(bool_or(is_nan(:a)), nan(), max(:a))", node.this)


def _extreme(node: Any) -> exp.Expression:
    """Sorting puts NaN above every number. Like DuckDB's, this passes over NULL."""
    _read_literals(list(node.iter_expressions()))
    values = exp.Array(expressions=[value.copy() for value in node.iter_expressions()])
    ordered = _call("array_sort", _sql("filter(:a, item -> item is not null)", values))
    return _call("element_at", ordered, -1 if isinstance(node, exp.Greatest) else 1)


def _logarithm(node: Any) -> exp.Expression | None:
    return None if node.expression else _call("log10", node.this)


def _text_or_list(node: Any) -> exp.Expression | None:
    is_list = type_of(node.this) == "list"
    if isinstance(node, exp.Length):
        return _sql("cardinality(:a)", node.this) if is_list else None
    if isinstance(node, exp.Contains):
        return None if is_list else _sql("strpos(:a, :b) > 0", node.this, node.expression)
    if not node.find(exp.Slice):
        node.set("safe", True)  # a missing item is NULL, and no error
    return None


def _split_part(node: Any) -> exp.Expression:
    piece = "coalesce(element_at(split(:a, :b), :c), if(:a is not null, ''))"
    return _sql(piece, node.this, node.args["delimiter"], node.args["part_index"])


def _function(node: Any) -> exp.Expression | None:
    name, arguments = node.name.lower(), node.expressions
    if name in ("regexp_split_to_array", "string_split_regex", "str_split_regex"):
        pattern = re2_pattern(arguments[1], "".join(map(constant, arguments[2:])))
        return _call("regexp_split", arguments[0], to_java(pattern))
    if name == "isfinite":
        node.set("this", "is_finite")
    return _date_name(node)


def _regex(node: Any) -> exp.Expression:
    options, is_whole = regex_options(node), isinstance(node, exp.RegexpFullMatch)
    pattern = to_java(re2_pattern(node.expression, options, is_whole=is_whole))
    group = node.args.get("group") or exp.Literal.number(0)
    if isinstance(node, exp.RegexpExtract):
        found = _call("regexp_extract", node.this.copy(), pattern, group)
        return _sql("coalesce(:b, if(:a is not null, ''))", node.this, found)
    if isinstance(node, exp.RegexpExtractAll):
        return _call("regexp_extract_all", node.this, pattern, group)
    if not isinstance(node, exp.RegexpReplace):
        return _call("regexp_like", node.this, pattern)
    # Trino replaces every match, so tie the first to the start, and put back what precedes it.
    before = "" if "g" in options else r"\A(?s:.*?)"
    pieces = re.findall(r"(?s)\\\d|\\\\|.", constant(node.args["replacement"]))
    replacement = "$1" + "".join(
        f"${int(p[1]) + 2}" if p[1:].isdigit() else "\\" * (p[-1] in "\\$0123456789") + p[-1]
        for p in pieces
    )
    return _call("regexp_replace", node.this, f"({before})({pattern})", replacement)


def _call(name: str, *arguments: Any) -> exp.Expression:
    return exp.Anonymous(this=name, expressions=[exp.convert(value) for value in arguments])


_RULES: Rewrites = [
    (tuple(_TEMPLATES), _templated),
    ((*_WITH_NAN, exp.Between, exp.In, exp.NullSafeEQ, exp.NullSafeNEQ), _comparison),
    (exp.Is, _truth),
    ((exp.Div, exp.IntDiv), _division),
    ((exp.Add, exp.Sub), _day_arithmetic),
    ((exp.Avg, exp.Sum), _total),
    (exp.Max, _largest),
    ((exp.Greatest, exp.Least), _extreme),
    (exp.Log, _logarithm),
    (exp.Substring, partial(substring, "trino")),
    (exp.Cast, cast),
    ((exp.Length, exp.Contains, exp.Bracket), _text_or_list),
    (exp.SplitPart, _split_part),
    (exp.Anonymous, _function),
    ((exp.RegexpLike, exp.RegexpILike, exp.RegexpFullMatch, exp.RegexpReplace), _regex),
    ((exp.RegexpExtract, exp.RegexpExtractAll), _regex),
    (exp.Func, _date_name),
]
