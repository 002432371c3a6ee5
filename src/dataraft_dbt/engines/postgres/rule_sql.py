"""What sqlglot leaves to do, for a rule's SQL to mean on PostgreSQL what it means on DuckDB."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from sqlglot import exp

from dataraft_dbt.engines.inference import type_of
from dataraft_dbt.engines.postgres.casts import spelled, try_cast
from dataraft_dbt.engines.postgres.patterns import for_extracting, for_testing
from dataraft_dbt.engines.rewriting import (
    Rewrites,
    constant,
    filled,
    name_of_date,
    re2_pattern,
    regex_options,
    rewritten,
    substring,
    verbatim,
)
from dataraft_dbt.sql.types import FLOATS, INTEGER_RANGES, INTEGERS, TEXTS, DataType

_sql = partial(filled, "postgres")
_DOUBLE = "cast({} as double precision)"
_A, _B = _DOUBLE.format(":a"), _DOUBLE.format(":b")
_TEMPLATES: dict[type, str] = {
    exp.IsNan: f"{_A} = 'NaN'",
    exp.IsInf: f"abs({_A}) = 'Infinity'",
    exp.EndsWith: "right(:a, length(:b)) = :b",
    exp.Split: "case when :a = '' then array[''] else string_to_array(:a, nullif(:b, '')) end",
}
_FUNCTIONS = {
    "isfinite": "cast(:a as text) !~* 'nan|infinity'",
    "strlen": "octet_length(:a)",
    "prefix": "starts_with(:a, :b)",
    "suffix": _TEMPLATES[exp.EndsWith],
}
_DATE_PARTS: dict[type, str] = {
    exp.Hour: "hour",
    exp.Minute: "minute",
    exp.Second: "second",
    exp.Quarter: "quarter",
    exp.Week: "week",
    exp.WeekOfYear: "week",
    exp.DayOfYear: "doy",
}
_date_name = partial(name_of_date, function="to_char", day="FMDay", month="FMMonth")
_FRACTIONAL_PART = re.compile(r"(?i)(milli|m)?s(ec(ond)?s?)?")
_FLOAT_TEXT = (
    "regexp_replace(case when abs(:a) >= 1 and abs(:a) < 1e16 then :a::text::numeric::text "
    r"else replace(lower(:a::text), 'infinity', 'inf') end, '^(-?[0-9]+)$', '\1.0')"
)
_SPLITS = ("regexp_split_to_array", "string_split_regex", "str_split_regex")


def translated(tree: exp.Expression) -> exp.Expression:
    for number, query in enumerate(tree.find_all(exp.Subquery)):
        if isinstance(query.parent, exp.From | exp.Join) and not query.alias:
            query.set("alias", exp.TableAlias(this=exp.to_identifier(f"unnamed_{number}")))
    return rewritten(tree, _REWRITES)


def _call(name: str, *arguments: Any) -> exp.Expression:
    """A function that sqlglot must not translate again."""
    listed = [exp.Literal.string(one) if isinstance(one, str) else one.copy() for one in arguments]
    return exp.Anonymous(this=name, expressions=listed)


def _by_code_point(node: Any) -> None:
    _as_reals(node)
    is_sort = isinstance(node, exp.Ordered)  # which may name a place or an alias
    for side in list(node.iter_expressions()):
        if type_of(side) in TEXTS and not isinstance(side, exp.Distinct):
            side.replace(_sql('cast(:a as text) collate "C"', side))
        # PostgreSQL drops the collation of a literal that turns out not to be text.
        elif side.is_string and not is_sort:
            side.replace(_sql(':a collate "C"', side))
        elif not (type_of(side) or is_sort) and isinstance(side.unnest(), exp.Column | exp.Func):
            side.replace(_sql('coalesce(:a, null collate "C")', side))


def _as_reals(node: Any) -> None:
    """DuckDB narrows an exact number that meets a real, where PostgreSQL widens both."""
    sides = [side for side in node.iter_expressions() if not isinstance(side, exp.Null)]
    kinds = set(map(type_of, sides))
    is_narrow = "real" in kinds and kinds <= {"real", "decimal", *INTEGERS}
    if is_narrow and len(sides) > 1 and not node.args.get("query"):
        for side in sides:
            side.replace(_sql("cast(:a as real)", side))


def _date_part(node: Any) -> exp.Expression | None:
    """DuckDB's seconds are whole, and its dates have a time of day."""
    if isinstance(node, exp.Extract):
        part, value = node.name, node.expression
    elif isinstance(node, exp.Anonymous):
        part, value = node.expressions[0].name, node.expressions[1]
    else:
        part, value = _DATE_PARTS[type(node)], node.this
    if type(node) not in _DATE_PARTS and not _FRACTIONAL_PART.fullmatch(part):
        return None
    moment = _sql("cast(:a as timestamp)", value) if type_of(value) == "date" else value
    return _sql("cast(floor(:a) as int)", _call("date_part", part, moment))


def _like(node: Any) -> exp.Expression | None:
    """A backslash escapes nothing in DuckDB's LIKE."""
    pattern = node.expression
    is_plain = pattern.is_string and "\\" not in pattern.name
    if not is_plain and not isinstance(node.parent, exp.Escape):
        pattern.replace(_call("replace", pattern, "\\", "\\\\"))
    return None


def _division(node: Any) -> exp.Expression | None:
    a, b = node.this, node.expression
    if isinstance(node, exp.IntDiv) and {type_of(a), type_of(b)} <= INTEGERS:
        return _sql("cast(div(:a, :b) as bigint)", a, b)
    if isinstance(node, exp.IntDiv) and not {type_of(a), type_of(b)} & {"decimal", *FLOATS}:
        return None
    if node.args.get("typed") or type_of(a) == "interval" or isinstance(a, exp.Interval):
        node.set("typed", True)
        return None
    if b.is_number and b.to_py():
        return _sql(f"{_A} / :b", a, b)
    # Dividing by zero gives an infinity, or NaN.
    infinity = _DOUBLE.format("'Infinity'")
    factor = f"case when :b = 0 then {infinity} else 1 end"
    return _sql(f"{_A} * {factor} / case when :b = 0 then 1 else {_B} end", a, b)


def _remainder(node: Any) -> exp.Expression | None:
    if not {type_of(node.this), type_of(node.expression)} & FLOATS:
        return None
    return _sql(f"{_A} - trunc({_A} / nullif(:b, 0)) * :b", node.this, node.expression)


def _round(node: Any) -> exp.Expression | None:
    """PostgreSQL rounds a float's halves to even, and only to whole numbers."""
    places = node.args.get("decimals") or exp.Literal.number(0)
    if type_of(node.this) not in FLOATS:
        return _call("round", _sql("cast(:a as numeric)", node.this), places)
    scale = f"power({_DOUBLE.format(10)}, :b)"
    exact = _sql(f"cast(cast({_A} * {scale} as text) as numeric)", node.this, places)
    return _sql(f"{_A} / {scale}", _call("round", exact), places)


def _cast(node: Any) -> exp.Expression | None:
    kind, value = node.meta["type"], node.this
    if kind.name in TEXTS and type_of(value) in FLOATS:
        return verbatim("postgres", _FLOAT_TEXT, value)
    if not isinstance(node, exp.TryCast):
        if kind.name in INTEGER_RANGES:
            node.set("to", exp.DataType.build(spelled(kind), dialect="postgres"))
        return None
    if type_of(value) == kind.name and not kind.parameters:
        return _sql(":a", value)
    sql = try_cast("cast(\0 as text)", DataType("varchar") if kind.name in TEXTS else kind)
    return exp.Paren(this=exp.Var(this=sql.replace("\0", value.sql("postgres"))))


def _text_or_list(node: Any) -> exp.Expression | None:
    is_list = type_of(node.this) == "list"
    if isinstance(node, exp.Length):
        outer = _call("array_length", node.this, exp.Literal.number(1))
        return _call("coalesce", outer, _call("cardinality", node.this)) if is_list else None
    if is_list:
        position = _call("array_position", node.this, node.expression)
        return _sql("case when :a is not null then :b is not null end", node.this, position)
    return _sql("strpos(:a, :b) > 0", node.this, node.expression)


def _function(node: Any) -> exp.Expression | None:
    name, given = node.name.lower(), node.expressions
    if name in _SPLITS and len(given) > 1:
        options = constant(given[2]) if len(given) > 2 else ""
        pattern = for_extracting(re2_pattern(given[1], options), may_be_empty=False)
        return _call(_SPLITS[0], given[0], pattern)
    if name in ("date_part", "datepart") and len(given) == 2 and given[0].is_string:
        return _date_part(node)
    template = _FUNCTIONS.get(name, "")
    return (
        _sql(template, *given)
        if template and len(given) == 1 + (":b" in template)
        else _date_name(node)
    )


def _regex_test(node: Any) -> exp.Expression:
    is_whole = isinstance(node, exp.RegexpFullMatch)
    pattern = for_testing(re2_pattern(node.expression, regex_options(node), is_whole=is_whole))
    return _sql('(cast(:a as text) collate "C") ~ :b', node.this, exp.Literal.string(pattern))


def _regex_part(node: Any) -> exp.Expression:
    options = regex_options(node)
    written = constant(node.args["replacement"]) if isinstance(node, exp.RegexpReplace) else ""
    # The engines differ on an empty match that follows another.
    may_be_empty = not (written and "g" in options)
    pattern = for_extracting(re2_pattern(node.expression, options), may_be_empty=may_be_empty)
    if isinstance(node, exp.RegexpReplace):
        replacement = re.sub(r"(?s)\\.", lambda m: r"\&" if m[0] == r"\0" else m[0], written)
        return _call("regexp_replace", node.this, pattern, replacement, "g" * ("g" in options))
    # With the whole pattern as the first group, group 0 is like any other.
    group = node.args.get("group") or exp.Literal.number(0)
    if isinstance(node, exp.RegexpExtract):
        groups = _call("regexp_match", node.this, f"({pattern})")
        found = "case when :a is not null then coalesce((:b)[:c + 1], '') end"
        return _sql(found, node.this, groups, group)
    matches = _call("regexp_matches", node.this, f"({pattern})", "g")
    sql = f"array(select hit[{group.sql('postgres')} + 1] from {matches.sql('postgres')} as hit)"
    return _sql("case when :a is not null then :b end", node.this, exp.Var(this=sql))


def _truth_count(node: Any) -> exp.Expression | None:
    """DuckDB sums booleans."""
    is_truth = type_of(node.this) == "boolean" or isinstance(node.this.unnest(), exp.Predicate)
    if is_truth:
        node.set("this", _sql("cast(:a as int)", node.this))
    return None


_REWRITES: Rewrites = [
    (tuple(_TEMPLATES), lambda n: _sql(_TEMPLATES[type(n)], n.this, n.args.get("expression"))),
    ((exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Ordered), _by_code_point),
    ((exp.Min, exp.Max, exp.Greatest, exp.Least), _by_code_point),
    ((exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In, exp.Nullif), _as_reals),
    ((exp.Add, exp.Sub, exp.Mul), _as_reals),
    ((exp.Extract, *_DATE_PARTS), _date_part),
    (exp.Substring, partial(substring, "postgres")),
    ((exp.Like, exp.ILike), _like),
    ((exp.Div, exp.IntDiv), _division),
    (exp.Mod, _remainder),
    (exp.Round, _round),
    (exp.Cast, _cast),
    (exp.Sum, _truth_count),
    ((exp.Length, exp.Contains), _text_or_list),
    (exp.Anonymous, _function),
    ((exp.RegexpLike, exp.RegexpILike, exp.RegexpFullMatch), _regex_test),
    ((exp.RegexpReplace, exp.RegexpExtract, exp.RegexpExtractAll), _regex_part),
    (exp.Func, _date_name),
]
