"""Proving that a query's columns are made of nothing sensitive.

A value is *safe* if every name in its expression leads to safe columns alone. A name is taken for
all that it could mean on any engine, and a construct that isn't known here is unsafe.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from sqlglot import exp

from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.contracts.sensitivity import Marks

_EPHEMERAL = "__dbt__cte__"  # starts the name of a CTE that dbt made of a model
_CHOOSE_ROWS = {
    "where",
    "group",
    "having",
    "qualify",
    "windows",
    "order",
    "distinct",
    "limit",
    "offset",
}
# These reach values without naming them. A function that sqlglot doesn't know may be the user's.
_NAMELESS = (exp.Star, exp.Columns, exp.PositionalColumn, exp.Placeholder, exp.Parameter, exp.Table)
_UNKNOWN_FUNCTIONS = (exp.Anonymous, exp.AnonymousAggFunc)


class Output(NamedTuple):
    """One column of a query. If it has no `name`, the engine makes one up, which could be any."""

    name: str | None
    is_safe: bool


class Shape(NamedTuple):
    """The columns of a table or query. Unless `is_exact`, there may be others, in any order."""

    columns: tuple[Output, ...]
    is_exact: bool = True

    @property
    def is_safe(self) -> bool:
        """Whether all the columns are safe."""
        return all(column.is_safe for column in self.columns)

    def has(self, name: str) -> bool:
        """Say whether a column has this name."""
        return any(column.name == name for column in self.columns)

    def may_show(self, name: str) -> bool:
        """Say whether every column that this name could mean is safe."""
        return all(column.is_safe for column in self.columns if column.name in (name, None))

    def proves(self, names: Sequence[str]) -> list[bool]:
        """Say for each column that the engine reports for the query whether it is proved safe."""
        if self.is_exact and len(names) == len(self.columns):
            return [column.is_safe for column in self.columns]
        shape = _as_source(self)
        return [
            self.is_safe or (not self.is_exact and shape.has(name) and shape.may_show(name))
            for name in map(str.lower, names)
        ]


def _any_columns(is_safe: bool) -> Shape:
    """Make the shape of a table whose columns are unknown, and are all safe or all unsafe."""
    return Shape((Output(None, is_safe),), is_exact=False)


_UNKNOWN = _any_columns(False)


class _Scope(NamedTuple):
    """What names can refer to: this SELECT's sources, those around it, and the CTEs."""

    own: tuple[tuple[str, Shape], ...] = ()
    outer: tuple[tuple[str, Shape], ...] = ()
    ctes: Mapping[str, Shape] = {}

    def adding(self, alias: str, shape: Shape) -> _Scope:
        """Give the scope with one more source of this SELECT."""
        return self._replace(own=(*self.own, (alias.lower(), shape)))


class Trace(NamedTuple):
    """The columns that a query returns, and whether it reads any unsafe value at all.

    `touches_unsafe` also counts values that only choose rows, since an error's text could quote
    them.
    """

    result: Shape
    touches_unsafe: bool


SAFE, UNSAFE = Trace(_any_columns(True), False), Trace(_UNKNOWN, True)


def trace(
    query: exp.Expression,
    find_table: Callable[[exp.Table], Readable | None],
    ephemeral_model: Callable[[str], Marks],
) -> Trace:
    """Work out which of a query's columns are safe."""
    tracer = _Tracer(find_table, ephemeral_model)
    try:
        result = tracer.query(query, _Scope())
    except RecursionError:
        return UNSAFE
    return Trace(result, tracer.touches_unsafe)


class _Tracer:
    """Walks a query's tree, and notes whether any part of it reads an unsafe value."""

    def __init__(
        self,
        find_table: Callable[[exp.Table], Readable | None],
        ephemeral_model: Callable[[str], Marks],
    ) -> None:
        self._find_table, self._ephemeral_model = find_table, ephemeral_model
        self.touches_unsafe = False

    def query(self, node: exp.Expression, scope: _Scope) -> Shape:
        """Give the shape of a SELECT, a set operation or a subquery."""
        scope = _Scope(outer=scope.outer + scope.own, ctes=scope.ctes)
        scope = self._with_ctes(node, scope)
        clauses = _clauses(node) - _CHOOSE_ROWS - {"with"}
        if isinstance(node, exp.Select) and clauses <= {"expressions", "from", "joins"}:
            scope = self._with_sources(node, scope)
            shape = self._projection(node, scope)
        elif isinstance(node, exp.SetOperation) and clauses <= {"this", "expression"}:
            shape = _stacked(self.query(node.this, scope), self.query(node.expression, scope))
        elif isinstance(node, exp.Subquery) and clauses <= {"this", "alias"}:
            shape = self.query(node.this, scope)
        elif isinstance(node, exp.Values):
            shape = self._generated(node, scope)
        else:
            shape = _UNKNOWN
        choosing = [child for child in node.iter_expressions() if child.arg_key in _CHOOSE_ROWS]
        self.touches_unsafe |= not (shape.is_safe and self._safe(choosing, scope.adding("", shape)))
        return shape

    def _with_ctes(self, node: exp.Expression, scope: _Scope) -> _Scope:
        """Add a query's CTEs to the scope. One whose name is used twice stays unknown."""
        ctes = node.ctes if isinstance(node, exp.Query) else []
        uses = Counter([*scope.ctes, *(cte.alias.lower() for cte in ctes)])
        known = {**scope.ctes, **{cte.alias.lower(): _UNKNOWN for cte in ctes}}
        for cte in ctes:
            shape = _renamed(self.query(cte.this, scope._replace(ctes=known)), cte)
            if cte.alias.startswith(_EPHEMERAL):
                shape = _marked(shape, self._ephemeral_model(cte.alias.removeprefix(_EPHEMERAL)))
                self.touches_unsafe |= not shape.is_safe
            if uses[cte.alias.lower()] == 1:  # else letter case may tell them apart
                known[cte.alias.lower()] = shape
        return scope._replace(ctes=known)

    def _with_sources(self, select: exp.Select, scope: _Scope) -> _Scope:
        """Add the tables of a SELECT's FROM and joins to the scope."""
        for clause in select.iter_expressions():
            if isinstance(clause, exp.From):
                scope = scope.adding(clause.this.alias_or_name, self._source(clause.this, scope))
        for join in select.args.get("joins") or ():
            scope = scope.adding(join.this.alias_or_name, self._source(join.this, scope))
            conditions = [child for child in join.iter_expressions() if child is not join.this]
            is_natural = bool(join.method) and not all(shape.is_safe for _, shape in scope.own)
            self.touches_unsafe |= is_natural or not self._safe(conditions, scope)
        return scope

    def _source(self, node: exp.Expression, scope: _Scope) -> Shape:
        """Give the shape of one item of a FROM clause or a join."""
        is_plain = _clauses(node) <= {"this", "db", "catalog", "alias"}
        if isinstance(node, exp.Subquery):
            shape = self.query(node, scope)
        elif isinstance(node, exp.Lateral) and isinstance(node.this, exp.Subquery) and is_plain:
            shape = self.query(node.this, scope)
        elif isinstance(node, exp.Unnest | exp.Values | exp.Lateral):
            shape = self._generated(node, scope)
        elif not isinstance(node, exp.Table) or not is_plain:
            shape = _UNKNOWN
        elif isinstance(node.this, exp.GenerateSeries):
            shape = self._generated(node, scope)
        elif table := self._find_table(node):
            names = [field.name.lower() for field in table.fields]
            shape = Shape(tuple(Output(name, name not in table.sensitive) for name in names))
        else:
            is_name = isinstance(node.this, exp.Identifier) and not node.db
            shape = scope.ctes.get(node.name.lower(), _UNKNOWN) if is_name else _UNKNOWN
        self.touches_unsafe |= shape == _UNKNOWN
        return _as_source(_renamed(shape, node))

    def _generated(self, node: exp.Expression, scope: _Scope) -> Shape:
        """Give the shape of a table function or VALUES, which is safe if all its inputs are."""
        inputs = [child for child in node.iter_expressions() if child.arg_key != "alias"]
        return _any_columns(not node.args.get("pivots") and self._safe(inputs, scope))

    def _projection(self, select: exp.Select, scope: _Scope) -> Shape:
        """Give the shape of a SELECT list."""
        shapes: list[Shape] = []
        aliases: list[Output] = []
        for item in select.expressions:
            value = item.unalias()
            if isinstance(value, exp.Star | exp.Column) and value.is_star:
                shapes.append(_starred(value, scope))
                continue
            # On DuckDB an item can use the aliases before it.
            is_safe = self._safe([value], scope.adding("", Shape(tuple(aliases))))
            is_named = isinstance(item, exp.Alias | exp.Column)
            column = Output(item.alias_or_name.lower() if is_named else None, is_safe)
            if isinstance(item, exp.Alias):
                aliases.append(column)
            shapes.append(Shape((column,)))
            if any(map(_expands, value.walk(prune=lambda node: isinstance(node, exp.Query)))):
                shapes.append(_any_columns(is_safe))
        return _side_by_side(shapes)

    def _safe(self, values: Iterable[exp.Expression], scope: _Scope) -> bool:
        """Say whether all these expressions are made only of safe columns and known syntax."""
        waiting = list(values)
        while waiting:
            node = waiting.pop()
            if isinstance(node, exp.Query):
                is_safe = self.query(node, scope).is_safe
            elif isinstance(node, exp.Column):
                is_safe = not node.is_star and _names_safe_column(node, scope)
            elif isinstance(node, exp.Identifier | exp.Var):
                # A member, a lambda's parameter or a unit; or a column that was parsed as one.
                is_safe = _may_show(node.name.lower(), scope)
            elif isinstance(node, exp.Count) and node.sql().lower() == "count(*)":
                is_safe = True
            else:
                is_safe = not isinstance(node, _NAMELESS + _UNKNOWN_FUNCTIONS)
                waiting += node.iter_expressions()
            if not is_safe:
                self.touches_unsafe = True
                return False
        return True


def _clauses(node: exp.Expression) -> set[str]:
    """Name the clauses that a node of the tree has."""
    return {key.rstrip("_") for key, value in node.args.items() if value}


def _expands(node: exp.Expression) -> bool:
    """Say whether one item of a SELECT may become several columns with names of their own."""
    if isinstance(node, exp.Star):
        return not isinstance(node.parent, exp.Count)
    is_unlist = isinstance(node, exp.Anonymous) and node.name.lower() == "unlist"
    return is_unlist or isinstance(node, exp.Explode | exp.Unnest | exp.Columns)


def _may_show(name: str, scope: _Scope) -> bool:
    """Say whether all that a name could mean is safe. A table's name means its whole row."""
    sources = scope.own + scope.outer
    return all(shape.is_safe if alias == name else shape.may_show(name) for alias, shape in sources)


def _names_safe_column(column: exp.Column, scope: _Scope) -> bool:
    """Say whether a possibly qualified column name can lead only to safe values."""
    names = [part.name.lower() for part in column.parts]
    sources = scope.own + scope.outer
    for table, name in pairwise(names):
        named = [shape for alias, shape in sources if alias == table]
        if named and all(shape.has(name) for shape in named):
            # Or `table` is a struct, which only a column of this SELECT's own table outranks.
            is_own = table == names[0] and any(alias == table for alias, _ in scope.own)
            is_no_struct = all(shape.may_show(part) for _, shape in sources for part in names[:-1])
            return all(shape.may_show(name) for shape in named) and (is_own or is_no_struct)
    is_known = any(shape.has(names[0]) for _, shape in sources)
    if not is_known:
        return all(shape.is_safe for _, shape in sources)
    return all(_may_show(name, scope) for name in names)


def _starred(item: exp.Expression, scope: _Scope) -> Shape:
    """Give the shape that `*` or `table.*` expands to."""
    star, shapes = item, [shape for _, shape in scope.own]
    if isinstance(item, exp.Column):
        table = item.table.lower()
        star, shapes = item.this, [shape for alias, shape in scope.own if alias == table]
        if item.db or any(shape.has(table) for _, shape in scope.own):
            return _UNKNOWN  # a struct's members
    if not shapes or not _clauses(star) <= {"except"}:
        return _UNKNOWN
    # A join may merge columns, or leave some out.
    whole = _side_by_side(shapes)
    return whole if len(shapes) == 1 and not _clauses(star) else whole._replace(is_exact=False)


def _side_by_side(shapes: Sequence[Shape]) -> Shape:
    """Put the columns of several shapes one after another."""
    columns = tuple(column for shape in shapes for column in shape.columns)
    return Shape(columns, all(shape.is_exact for shape in shapes))


def _stacked(upper: Shape, lower: Shape) -> Shape:
    """Give the shape of a set operation. A column is safe if it is safe on both sides."""
    if not (upper.is_exact and lower.is_exact and len(upper.columns) == len(lower.columns)):
        return _any_columns(upper.is_safe and lower.is_safe)
    pairs = zip(upper.columns, lower.columns, strict=True)
    return Shape(tuple(Output(one.name, one.is_safe and other.is_safe) for one, other in pairs))


def _renamed(shape: Shape, node: exp.Expression) -> Shape:
    """Apply the column names of an alias such as `t(a, b)` to a shape."""
    names = [name.lower() for name in node.alias_column_names]
    if not names:
        return shape
    if not shape.is_exact:
        return Shape(tuple(Output(name, shape.is_safe) for name in (*names, None)), is_exact=False)
    renamed = (Output(name, old.is_safe) for name, old in zip(names, shape.columns, strict=False))
    return Shape((*renamed, *shape.columns[len(names) :]))


def _marked(shape: Shape, marks: Marks) -> Shape:
    """Make the columns that the marks cover unsafe."""
    columns = (
        Output(name, is_safe and not (marks.hides(name) if name else marks))
        for name, is_safe in shape.columns
    )
    return shape._replace(columns=tuple(columns))


def _as_source(shape: Shape) -> Shape:
    """Give a shape as an outer query sees it, with names that may be confused made unsafe.

    DuckDB gives a repeated name a suffix, and so may give it the name of another column.
    """
    counts = Counter(column.name for column in shape.columns)
    repeated = tuple(name for name, count in counts.items() if name and count > 1)
    columns = (
        Output(None, False)
        if name and name.startswith(repeated) and not is_safe
        else Output(name, is_safe)
        for name, is_safe in shape.columns
    )
    return shape._replace(columns=tuple(columns))
