"""The types that DuckDB would give the parts of a rule's SQL, as far as rewrites need them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types

from dataraft_dbt.sql.types import FLOATS, INTEGERS, NUMBERS, TIMESTAMPS, DataType, engine_type

_KEEPS_TYPE = (
    *(exp.Paren, exp.Neg, exp.Abs, exp.Round, exp.Floor, exp.Ceil, exp.Nullif, exp.Alias),
    *(exp.Min, exp.Max, exp.Filter, exp.Window, exp.Subquery, exp.IgnoreNulls, exp.AnyValue),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.ArgMax, exp.ArgMin),
)
# Where sqlglot doesn't know, or answers for another engine.
_GIVES: dict[str, tuple[type, ...]] = {
    "double": (exp.Div, exp.Avg, exp.Sqrt, exp.Ln, exp.Log, exp.Pow, exp.Stddev, exp.Median),
    "bigint": (exp.Count, exp.CountIf, exp.Length),
    "varchar": (exp.Lower, exp.Upper, exp.Trim, exp.Substring, exp.Concat, exp.Left, exp.Right),
    "list": (exp.Array, exp.Split, exp.RegexpExtractAll),
    "date": (exp.CurrentDate,),
    "timestamptz": (exp.CurrentTimestamp,),
}
_WIDEST_FIRST = ("double", "real", "decimal", "bigint", "timestamptz", "timestamp")
_PLAIN = NUMBERS | TIMESTAMPS | {"varchar", "boolean", "date", "time"}


def annotate(tree: Any) -> None:
    """Give each node its type. Columns come with that of the stored column of their name."""
    for node in reversed(list(tree.walk(prune=lambda node: node.meta.get("is_typed")))):
        if not node.meta.get("is_typed"):
            node.meta["is_typed"] = True
            node.meta["type"] = _type(node)


def type_of(node: Any) -> str:
    """The name of an expression's type, or '' if it isn't known. A text literal has none yet."""
    kind = node.meta.get("type")
    return str(kind.name) if kind else ""


def _type(node: Any) -> DataType | None:
    kind: DataType | None = node.meta.get("type")
    if isinstance(node, exp.Cast):
        return engine_type(node.to.sql("duckdb"))
    if isinstance(node, exp.Column):
        origins = _origins(node)
        return _common(origins) if origins else kind
    if name := next((name for name, kinds in _GIVES.items() if isinstance(node, kinds)), None):
        return DataType(name)
    if isinstance(node, exp.Literal) and node.is_number:
        is_float = "e" in node.name.lower()
        return DataType("int" if node.is_int else "double" if is_float else "decimal")
    if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Mod | exp.IntDiv):
        return _arithmetic_type({type_of(node.this), type_of(node.expression)})
    if isinstance(node, exp.Sum):
        return DataType("double") if type_of(node.this) in FLOATS else _common([node.this])
    if isinstance(node, exp.Bracket):
        whole = node.this.meta.get("type")
        has_items = whole and whole.name in ("list", "map") and whole.members
        return whole.members[-1][1] if has_items and not node.find(exp.Slice) else None
    if choices := _choices(node):
        return _common(choices)
    if isinstance(node, exp.Func | exp.DPipe) and not isinstance(node, exp.Connector):
        return _result_type(node)
    return kind


def _choices(node: Any) -> list[Any]:
    """The expressions whose value a node may take."""
    if isinstance(node, exp.Case):
        found = [*node.args["ifs"], node.args.get("default")]
    elif isinstance(node, exp.If):
        found = [node.args["true"], node.args.get("false")]
    elif isinstance(node, exp.Coalesce | exp.Greatest | exp.Least):
        found = [node.this, *node.expressions]
    elif isinstance(node, exp.Select | exp.Distinct) and len(node.expressions) == 1:
        found = node.expressions
    else:
        found = [node.this] if isinstance(node, _KEEPS_TYPE) else []
    return [one for one in found if one is not None]


def _common(nodes: Sequence[Any]) -> DataType | None:
    for node in nodes:
        annotate(node)
    kinds: dict[str, DataType] = {type_of(n): n.meta["type"] for n in nodes if type_of(n)}
    return next((kinds[name] for name in (*_WIDEST_FIRST, *kinds) if name in kinds), None)


def _arithmetic_type(sides: set[str]) -> DataType | None:
    if sides & FLOATS:
        return DataType("double" if sides & {"double", ""} else "real")
    if sides <= INTEGERS or sides == {"date"}:
        return DataType("bigint")
    if sides <= NUMBERS:
        return DataType("decimal")
    if "date" in sides and sides & INTEGERS:
        return DataType("date")
    if sides <= {"date", *TIMESTAMPS}:
        return DataType("interval")
    if "timestamptz" in sides and "" in sides:
        return DataType("timestamptz")
    return DataType("timestamp") if sides & {"date", *TIMESTAMPS} and "" in sides else None


def _result_type(call: Any) -> DataType | None:
    """Ask sqlglot about one call, with a typed stand-in for each argument: it has no schema."""

    def stand_in(value: Any) -> Any:
        if isinstance(value, list):
            return [stand_in(item) for item in value]
        if not isinstance(value, exp.Expression):
            return value
        if isinstance(value, exp.Literal | exp.Var | exp.DataType | exp.Interval):
            return value.copy()
        name = type_of(value) if type_of(value) in _PLAIN else "unknown"
        return exp.Cast(this=exp.Null(), to=exp.DataType.build(name, dialect="duckdb"))

    alone = type(call)(**{key: stand_in(value) for key, value in call.args.items()})
    found = annotate_types(alone, dialect="duckdb").type
    name = engine_type(found.sql("duckdb")).name if found else ""
    return DataType(name) if name in _PLAIN else None


def _origins(column: Any) -> list[Any]:
    """What a CTE or a subquery computes the column from. Nothing, if it is a stored one."""
    select = column.parent_select
    return list(_read(select, column.name.lower(), column.table.lower())) if select else []


def _read(select: Any, name: str, table: str = "") -> Iterator[Any]:
    for clause in select.iter_expressions():
        source = clause.this if isinstance(clause, exp.From | exp.Join) else None
        if source is None or table not in ("", source.alias_or_name.lower()):
            continue
        holder = _cte(source) if isinstance(source, exp.Table) else source
        if not isinstance(holder, exp.CTE | exp.Subquery) or not (parts := _branches(holder.this)):
            continue
        given = source.alias_column_names or holder.alias_column_names
        own = [e.alias_or_name for e in parts[0].selects]
        names = [one.lower() for one in [*given, *own[len(given) :]]]
        if name in names:
            place = names.index(name)
            yield from (e for p in parts for e in p.selects[place : place + 1] if not e.is_star)
        elif parts[0].is_star:
            for part in parts:
                yield from _read(part, name)


def _cte(table: Any) -> Any:
    """Only one that is defined earlier, so that following them always ends."""
    node = table
    while (parent := node.parent) and not table.db:
        visible = parent.expressions[: node.index] if isinstance(node, exp.CTE) else []
        if isinstance(parent, exp.Query) and not isinstance(node, exp.With):
            visible = parent.ctes
        for cte in visible:
            if cte.alias.lower() == table.name.lower():
                return cte
        node = parent
    return None


def _branches(query: Any) -> list[Any]:
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return _branches(query.this) + _branches(query.expression)
    return [query] if isinstance(query, exp.Select) else []
