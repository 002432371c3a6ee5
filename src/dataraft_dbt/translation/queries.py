"""A rule's SELECTs: which clauses are translated, and what each name in them stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlglot import exp
from sqlglot.errors import SqlglotError

from dataraft_dbt.errors import ContractError, did_you_mean
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import DataType, Field
from dataraft_dbt.translation.calls import Speller
from dataraft_dbt.translation.expressions import (
    Expressions,
    defined,
    name_of,
    only,
    parse_plainly,
    unlisted,
    unsized,
)
from dataraft_dbt.translation.function_list import AGGREGATES
from dataraft_dbt.translation.refusals import described
from dataraft_dbt.translation.values import Signature, Unlisted, Untranslated, Value

Stored = tuple[str, Sequence[Field]]
"""A table's SQL and its columns."""

_ENCLOSING = (exp.Query, exp.Filter, exp.WithinGroup)
_AROUND = ("with", "with_", "order", "limit", "offset")


class Named(Struct, frozen=True):
    """A column that a name can refer to. One that USING has merged is found only by its table."""

    table: str
    name: str
    value: Value
    is_stored: bool = False
    is_merged: bool = False


class Query(Struct, frozen=True):
    """A translated SELECT, with its columns' names and types."""

    sql: str
    names: list[str]
    types: list[DataType]


def translate(
    text: str,
    written_in: str,
    dialect: Dialect,
    this: Sequence[Field],
    tables: Mapping[str, Stored],
    used: set[tuple[str, Signature]] | None = None,
) -> str:
    """Translate an expression on the table `this`, or a SELECT, to an engine's dialect.

    Raises `Untranslated` for SQL that isn't on the list. `used` gathers the constructs that it has.
    """
    speller = Speller(dialect, written_in, defined, set() if used is None else used)
    try:
        tree, scope = parse_plainly(text, written_in), Scope(speller, tables, count(), {}, [], {})
        if isinstance(tree, exp.Query):
            query = replace(scope, is_whole_rule=True).query(tree)
            for kind in query.types:
                speller.apply("result of", Value("", kind))
            return query.sql
        scope.columns.extend(_stored(dialect, "this", "this", this))
        return speller.apply("result of", scope.expressions(tree)).sql
    except (Unlisted, SqlglotError, RecursionError) as error:
        what = "this syntax, or this much nesting,"
        what = described(error, text, written_in) if isinstance(error, Unlisted) else what
        raise Untranslated(
            f"{what} is not translated from {written_in} to {dialect.name}. Rewrite it."
        ) from None


class Scope(Struct, frozen=True):
    """The tables, columns and aliases that one SELECT can name, and the translation of it.

    Its tables get aliases of ours, numbered through the whole rule.
    """

    speller: Speller
    tables: Mapping[str, Stored]
    numbers: Iterator[int]
    ctes: dict[str, Query]
    columns: list[Named]
    aliases: dict[str, Value]
    outer: Scope | None = None
    is_whole_rule: bool = False

    @property
    def expressions(self) -> Expressions:
        """The translator for expressions in this scope."""

        def select(node: Any) -> tuple[str, list[DataType]]:
            query = self.query(node)
            return query.sql, query.types

        return Expressions(self.speller, self._find, select)

    def read(self, column: Named) -> Value:
        """Give a column's value. One that is stored is first brought into its usual form."""
        if column.is_stored:
            return self.speller.for_duckdb().apply("stored value", column.value)
        return column.value

    def query(self, node: Any) -> Query:
        """Translate a SELECT, VALUES or set operation, in a new scope inside this one."""
        if isinstance(node, exp.Subquery):
            only(node, "this", "alias")
            return self.query(node.this)
        if isinstance(node, exp.Values):
            return self._values(node)
        inner = Scope(self.speller, self.tables, self.numbers, dict(self.ctes), [], {}, self)
        ctes = inner._with(node.args.get("with_") or node.args.get("with"))
        if isinstance(node, exp.Select):
            query = inner._select(node)
        elif isinstance(node, exp.SetOperation):
            query = inner._sorted(node, inner._combined(node), [])
        else:
            raise unlisted(node)
        return replace(query, sql=ctes + query.sql)

    def _find(self, parts: Sequence[str]) -> tuple[Value, Sequence[str]]:
        """Resolve a dotted name to a value, and return the struct members that follow it."""
        scope: Scope | None = self
        seen: list[str] = []
        while scope:
            if parts[1:] and (found := scope._column(parts[1], folded(parts[0]))):
                return self.read(found), parts[2:]
            if found := scope._column(parts[0]):
                return self.read(found), parts[1:]
            if value := scope.aliases.get(folded(parts[0])):
                return value, parts[1:]
            seen += [column.name for column in scope.columns]
            scope = scope.outer
        advice = did_you_mean(parts[-1], seen) or " Correct it."
        raise ContractError(f"the SQL names {'.'.join(parts)!r}, which is not a column.{advice}")

    def _column(self, name: str, table: str = "") -> Named | None:
        """Find a column of this scope by name. Refuse a name that several tables have."""
        reach = [c for c in self.columns if (c.table == table if table else not c.is_merged)]
        key = folded_among(name, {folded(column.name) for column in reach})
        found = [column for column in reach if folded(column.name) == key]
        found = (
            [column for column in found if column.name == name]
            if len({c.table for c in found}) == 1 < len(found)
            else found
        )
        if len(found) > 1:
            raise ContractError(f"the SQL names {name!r}, which several tables have. Say which.")
        return found[0] if found else None

    def _values(self, node: Any) -> Query:
        """Translate a VALUES list."""
        if not self.speller.dialect.has_values_lists:
            raise Unlisted("`values`")
        rows = [list(map(self.expressions, row.expressions)) for row in node.expressions]
        if len(set(map(len, rows))) != 1:
            raise ContractError("the rows of `values` differ in their length. Correct them.")
        if any(len({v.kind for v in column} - {"null"}) > 1 for column in zip(*rows, strict=True)):
            raise Unlisted("`values` with several types in a column")
        columns = [self.speller.alike(column, "values") for column in zip(*rows, strict=True)]
        listed = (f"({', '.join(v.sql for v in row)})" for row in zip(*columns, strict=True))
        names = [f"col{place}" for place in range(len(columns))]
        places = ", ".join(f"c{place}" for place in range(len(columns)))
        sql = f"select * from (values {', '.join(listed)}) as _v({places})"
        return Query(sql, names, list(map(unsized, columns)))

    def _with(self, node: Any) -> str:
        """Translate a WITH clause, and add its queries to the scope."""
        listed = []
        for cte in node.expressions if node else ():
            only(node, "expressions")
            only(cte, "this", "alias", "materialized")
            query, name = _renamed(self.query(cte.this), cte), f"_w{next(self.numbers)}"
            listed.append(f"{name} as ({query.sql})")
            self.ctes[folded(cte.alias)] = replace(query, sql=f"select * from {name}")
        return f"with {', '.join(listed)} " if listed else ""

    def _source(self, node: Any) -> tuple[str, list[Named]]:
        """Translate one table, subquery or `unnest` of a FROM clause, and list its columns."""
        alias, name = f"_t{next(self.numbers)}", folded(node.alias or node.name)
        if (
            isinstance(node, exp.Unnest)
            and len(node.expressions) == len(node.alias_column_names) == 1
        ):
            only(node, "expressions", "alias")
            sql, item = self._unnested(node.expressions[0], alias)
            return sql, [Named(name, node.alias_column_names[0], item)]
        if not isinstance(node, exp.Table | exp.Subquery | exp.Values):
            raise unlisted(node)
        only(node, "expressions" if isinstance(node, exp.Values) else "this", "alias")
        if isinstance(node, exp.Table) and node.name in self.tables:
            sql, fields = self.tables[node.name]
            columns = _stored(self.speller.dialect, name, alias, fields)
            if not self.speller.dialect.finds_grouped_expressions:
                sql, columns = _uncollated(self.speller.dialect, sql, columns)
            for place, given in enumerate(node.alias_column_names[: len(columns)]):
                columns[place] = replace(columns[place], name=given)
            return f"{sql} as {alias}", columns
        beside = replace(self, columns=[])  # the tables before it are out of its reach
        query = self.ctes[folded(node.name)] if isinstance(node, exp.Table) else beside.query(node)
        query = _renamed(query, node)
        return f"({query.sql}) as {alias}", [
            Named(name, given, Value(f"{alias}.c{place}", kind))
            for place, (given, kind) in enumerate(zip(query.names, query.types, strict=True))
        ]

    def _unnested(self, node: Any, alias: str) -> tuple[str, Value]:
        """Translate `unnest` of a list as a table, and give the value of its items."""
        items = self.speller.apply("items of", self.expressions(node))
        item = self.speller.for_duckdb().apply("stored value", Value(f"{alias}.c0", items.type))
        return f"{items.sql[1:-1]} as {alias}(c0)", item

    def _join(self, node: Any, filters: list[str]) -> str:
        """Translate one join. A semi or anti join becomes one of the WHERE clause's `filters`."""
        only(node, "this", "side", "kind", "on", "using")
        sql, added = self._source(node.this)
        on, using = node.args.get("on"), node.args.get("using") or []
        is_filter = node.kind in ("SEMI", "ANTI") and not node.side and (on or using)
        if node.kind not in ("", "INNER", "OUTER", "CROSS") and not is_filter:
            raise Unlisted(f"`{node.side} {node.kind} JOIN`".replace("` ", "`"))
        if filters and node.side in ("RIGHT", "FULL"):
            raise Unlisted("a right or full join after a semi or anti join")
        tests = []
        for name in (key.name for key in using):
            pair = [self._column(name), replace(self, columns=added)._column(name)]
            if not (pair[0] and pair[1]):
                raise ContractError(f"the SQL joins on {name!r}, which one side lacks. Correct it.")
            sides = [self.read(pair[0]), self.read(pair[1])]
            tests.append(defined(self.speller, "a = b", sides, "").sql)
            added[added.index(pair[1])] = replace(pair[1], is_merged=True)
            if node.side in ("RIGHT", "FULL"):
                key = "b" if node.side == "RIGHT" else "coalesce(a, b)"
                merged = Named("", pair[0].name, defined(self.speller, key, sides, ""))
                at = self.columns.index(pair[0])
                self.columns[at : at + 1] = [merged, replace(pair[0], is_merged=True)]
        self.columns.extend(added)
        tests = [self.expressions.condition(on)] if on else tests
        if is_filter:
            del self.columns[-len(added) :]
            found = f"exists (select 1 from {sql} where {' and '.join(tests)})"
            filters.append(f"not {found}" if node.kind == "ANTI" else found)
            return ""
        if tests:
            return f" {node.side.lower()} join {sql} on {' and '.join(tests)}"
        return f" cross join {sql}" if node.kind else f", {sql}"

    def _select(self, node: Any) -> Query:
        """Translate one SELECT with all its clauses."""
        clauses = ("from", "from_", "joins", "where", "group", "having", "qualify", "distinct")
        only(node, "expressions", "windows", *clauses, *_AROUND)
        sql, source = "", node.args.get("from_") or node.args.get("from")
        if source:
            sql, columns = self._source(source.this)
            self.columns.extend(columns)
        filters: list[str] = []
        sql += "".join(self._join(join, filters) for join in node.args.get("joins") or ())
        outputs: list[tuple[str, Value, Any]] = []
        for item in node.expressions:
            if item.is_star and isinstance(item, exp.Star | exp.Column):
                outputs += [
                    (column.name, self.read(column), None) for column in self._starred(item)
                ]
                continue
            inner = item.unalias()
            if inner.key == "anonymous" and inner.name.lower() == "unnest" and source:
                if (
                    len(inner.expressions) != 1
                    or _calls(node, "unnest") > 1
                    or _calls(node, *AGGREGATES)
                ):
                    raise Unlisted("`unnest` beside another, an aggregate or a window")
                items, value = self._unnested(inner.expressions[0], f"_t{next(self.numbers)}")
                sql += f", {items}"
            else:
                value = self.expressions(inner)
            if value.kind == "null":
                value = self.speller.widened(value, "int")
            value = replace(value, constant=None)
            outputs.append(
                (item.alias or (item.name if item.key in ("column", "dot") else ""), value, inner)
            )
            self.aliases.setdefault(folded(item.alias), value)
        if where := node.args.get("where"):
            filters.append(self.expressions.condition(where.this))
        sql = f" from {sql}" if source else ""
        if filters:
            sql += f" where {' and '.join(filters)}"
        keys = self._group_keys(node.args.get("group"), outputs)
        places = {value.sql: str(place) for place, (_, value, _) in enumerate(outputs, 1)}
        if keys:
            sql += f" group by {', '.join(places.get(key, key) for key in keys)}"
        sql += self._having(node, keys)
        names, values = [name for name, _, _ in outputs], [value for _, value, _ in outputs]
        query = Query(sql, names, [value.type for value in values])
        return self._sorted(node, query, values)

    def _starred(self, item: Any) -> list[Named]:
        """List the columns that `*` or `table.*` stands for."""
        only(item if isinstance(item, exp.Star) else item.this)
        table = folded(item.text("table"))
        found = [c for c in self.columns if (c.table == table if table else not c.is_merged)]
        if not found:
            raise unlisted(item)
        return found

    def _having(self, select: Any, keys: Sequence[str]) -> str:
        """Translate a HAVING clause.

        Outside an aggregate, DuckDB lets an alias hide a column that is no key of the groups.
        """
        clause = select.args.get("having")
        if not clause or self.speller.written_in != "duckdb":
            return f" having {self.expressions.condition(clause.this)}" if clause else ""
        condition, aliases = clause.copy(), dict(self.aliases)
        outside = condition.walk(
            prune=lambda n: isinstance(n, _ENCLOSING) or name_of(n) in AGGREGATES
        )
        for node in [n for n in outside if isinstance(n, exp.Column) and not n.table]:
            name = folded(node.name)
            hidden = [column for column in self.columns if folded(column.name) == name]
            if name in aliases and not any(self.read(column).sql in keys for column in hidden):
                aliases[f"\0{name}"] = aliases[name]  # a name that no column has
                node.set("this", exp.to_identifier(f"\0{name}"))
        return f" having {replace(self, aliases=aliases).expressions.condition(condition.this)}"

    def _group_keys(self, group: Any, outputs: Sequence[tuple[str, Value, Any]]) -> list[str]:
        """Translate the keys of a GROUP BY, also those given by number or as `all`."""
        if not group:
            return []
        only(group, "expressions", "all")
        values = [value for _, value, _ in outputs]
        keys = [_at(key, values) or self.expressions(key) for key in group.expressions]
        if group.args.get("all"):
            keys = [
                v
                for _, v, node in outputs
                if not node or (node.find(exp.Column) and not _calls(node, *AGGREGATES))
            ]
        return list(map(self.expressions.group_key, keys))

    def _combined(self, node: Any) -> Query:
        """Translate a UNION, INTERSECT or EXCEPT."""
        only(node, "this", "expression", "distinct", *_AROUND)
        if isinstance(node, exp.Intersect) and isinstance(node.this, exp.Union | exp.Except):
            raise Unlisted("`intersect` after `union` or `except` without parentheses")
        keeps_copies = node.key != "union" and not node.args.get("distinct")
        if keeps_copies and not self.speller.dialect.has_except_all:
            raise Unlisted(f"`{node.key} all`")
        left, right = self.query(node.this), self.query(node.expression)
        if len(left.types) != len(right.types):
            raise ContractError(f"the sides of `{node.key}` differ in their columns. Correct one.")
        pairs = [
            self.speller.alike([Value(f"_q.c{place}", kind) for kind in kinds], node.key)
            for place, kinds in enumerate(zip(left.types, right.types, strict=True))
        ]
        if node.args.get("distinct") or node.key != "union":
            for value, _ in pairs:
                self.expressions.group_key(value)
        first, second = (
            f"select {_placed(pair[side].sql for pair in pairs)} from ({query.sql}) as _q"
            for side, query in enumerate((left, right))
        )
        copies = self.speller.dialect.without_copies if node.args.get("distinct") else " all"
        sql = f"{first} {node.key}{copies} {second}"
        kinds = [a.type if a.type == b.type else DataType(a.type.name) for a, b in pairs]
        query = Query(sql, left.names, kinds)
        values = [Value(f"_u.c{place}", kind) for place, kind in enumerate(kinds)]
        self.columns.extend(
            Named("", name, value) for name, value in zip(left.names, values, strict=True)
        )
        return replace(query, sql=f" from ({sql}) as _u")

    def _sorted(self, node: Any, query: Query, values: list[Value]) -> Query:
        """Finish a query: add its select list, QUALIFY, DISTINCT, ORDER BY and LIMIT."""
        values = values or [column.value for column in self.columns]
        order, qualify, distinct = (node.args.get(key) for key in ("order", "qualify", "distinct"))
        distinct = distinct if isinstance(node, exp.Select) else None
        on = distinct and distinct.args.get("on")
        if distinct := None if on and not qualify else distinct:
            only(distinct)
            for value in values:
                self.expressions.group_key(value)
        inner, keys, in_group = [value.sql for value in values], [], []

        def place(sql: str) -> str:
            if sql not in inner:
                if distinct:
                    raise Unlisted("`distinct` with `qualify`, or sorted by something else")
                inner.append(sql)
            return f"_s.c{inner.index(sql)}"

        def meant(key: Any) -> Value:
            is_bare = key.key == "column" and not key.table
            if key.key == "var" or (is_bare and key.name.lower() == "all"):
                raise unlisted(order or key)
            named = dict(zip(map(folded, query.names), values, strict=True)) if is_bare else {}
            return _at(key, values) or named.get(folded(key.name)) or self.expressions(key)

        for key in order.expressions if order else ():
            value = meant(key.this)
            in_group.append(self.expressions.sort_key(value, key))
            keys.append(self.expressions.sort_key(Value(place(value.sql), value.type), key))
        where = f" where {place(self.expressions.condition(qualify.this))}" if qualify else ""
        if on:
            groups = ", ".join(self.expressions.window_key(meant(key)) for key in on.expressions)
            first = f" order by {', '.join(in_group)}" if order else self.speller.dialect.any_order
            window = f"partition by {groups}{first}"
            where = f" where {place(f'row_number() over ({window})')} = 1"
        select, shown = "select distinct " if distinct else "select ", inner
        sql = query.sql
        if keys or where:
            sql = f" from ({select}{_placed(inner)}{sql}) as _s{where}"
            if keys:
                sql += f" order by {', '.join(keys)}"
            select, shown = "select ", [f"_s.c{n}" for n in range(len(values))]
        counts = {}
        for word in ("offset", "limit"):
            if clause := node.args.get(word):
                only(clause, "expression")
                if not clause.expression.is_int:
                    raise unlisted(clause)
                counts[word] = clause.expression.to_py()
        sql += self.speller.dialect.paging(counts.get("limit"), counts.get("offset"))
        if not (self.outer and self.outer.is_whole_rule):  # it is read by its places
            return replace(query, sql=f"{select}{_placed(shown)}{sql}")
        items = [
            f"{item} as {self.speller.dialect.quote(name or f'column_{n}')}"
            for n, (item, name) in enumerate(zip(shown, query.names, strict=True), 1)
        ]
        return replace(query, sql=f"{select}{', '.join(items)}{sql}")


def _stored(dialect: Dialect, name: str, alias: str, fields: Sequence[Field]) -> list[Named]:
    """List a real table's columns under our alias for it."""
    return [
        Named(name, f.name, Value(f"{alias}.{dialect.quote(f.name)}", f.data_type), True)
        for f in fields
    ]


def _uncollated(dialect: Dialect, table: str, columns: list[Named]) -> tuple[str, list[Named]]:
    """Give a table whose texts need no expression around them to be read, and its columns."""
    listed = ", ".join(
        f"{dialect.uncollated(dialect.quote('t', c.name), c.value.type)} as {dialect.quote(c.name)}"
        for c in columns
    )
    plain = [replace(column, is_stored=column.value.kind != "text") for column in columns]
    return f"(select {listed} from {table} as t)", plain


def _at(key: Any, values: Sequence[Value]) -> Value | None:
    """Give the column that a number in GROUP BY or ORDER BY stands for, or None for no number."""
    if not isinstance(key, exp.Literal):
        return None
    if not key.is_int or not 1 <= int(key.name) <= len(values):
        raise ContractError(f"the SQL has no column at place {key.name[:40]}. Correct it.")
    return values[int(key.name) - 1]


def _calls(node: Any, *names: str) -> int:
    """Count the calls of these functions in a SELECT or expression, but not in its subqueries."""
    inside = node.walk(prune=lambda one: one is not node and isinstance(one, exp.Query))
    return sum(name_of(one) in names for one in inside)


def _renamed(query: Query, holder: Any) -> Query:
    """Apply the column names of an alias such as `t(a, b)` to a query."""
    given = holder.alias_column_names[: len(query.names)]
    return replace(query, names=[*given, *query.names[len(given) :]])


def _placed(values: Iterable[str]) -> str:
    """Give a select list that names its values `c0`, `c1` and so on."""
    return ", ".join(f"{value} as c{place}" for place, value in enumerate(values))
