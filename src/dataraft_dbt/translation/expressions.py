"""An expression, taken apart into the constructs on the list."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import sqlglot
from msgspec import Struct
from msgspec.structs import replace
from sqlglot import TokenType, exp

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.tokens import parse_tokens
from dataraft_dbt.sql.types import DataType, engine_type
from dataraft_dbt.translation.calls import NULL, Speller
from dataraft_dbt.translation.sources import OTHER_NAMES
from dataraft_dbt.translation.values import Unfit, Unlisted, Value

_BOOLEAN, _TEXT = DataType("boolean"), DataType("varchar")
_NEED_AN_ORDER = {"row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"}
_NEED_AN_ORDER |= {"lag", "lead"}
# By sqlglot's name for a node: the construct's, and where its arguments are.
_OPERATORS = {"and": "and", "or": "or", "add": "+", "sub": "-", "mul": "*", "div": "/"}
_OPERATORS |= {"intdiv": "//", "mod": "%", "pow": "power", "like": "like", "ilike": "ilike"}
_OPERATORS |= {"jsonextract": "->", "jsonextractscalar": "->>", "dpipe": "concatenate"}
_OPERATORS |= {"bitwiseand": "bitwise and", "percentilecont": "quantile_cont"}
_OPERATORS |= {"percentiledisc": "quantile_disc", "bitwiseor": "bitwise or"}
_OPERATORS |= {"bitwiseleftshift": "<<", "arraycontainsall": "@>"}
_COMPARISONS = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">=", "eq": "=", "neq": "<>"}
_COMPARISONS |= {"nullsafeneq": "is distinct from", "nullsafeeq": "is not distinct from"}
_CALLS = {
    **{key: (name, "this", "expression") for key, name in (_OPERATORS | _COMPARISONS).items()},
    **{key: (key, "this") for key in ("not", "min", "max", "floor", "ceil")},
    "if": ("if", "this", "true", "false"),
    "between": ("between", "this", "low", "high"),
    "substring": ("substring", "this", "start", "length"),
    "strposition": ("strpos", "this", "substr"),
    "attimezone": ("at time zone", "this", "zone"),
    "currentdate": ("current date",),
    "currenttimestamp": ("now",),
    "localtimestamp": ("local timestamp",),
}
_HINTS = ("safe", "typed", "negate", "only_json_types", "scalar_only", "big_int")
_DEFINED = {
    ("between", 3): "(a >= b) and (a <= c)",
    ("if", 3): "case when a then b else c end",
    ("nullif", 2): "case when a = b then null else a end",
    ("ifnull", 2): "coalesce(a, b)",
    ("timezone", 2): "b at time zone a",
    ("cardinality", 1): "array_length(a)",
    ("date", 1): "cast(a as date)",
}
_ANY_CASE = TokenType.IRLIKE, "~*"
_PART = re.compile(
    "century|decade|(iso)?year|quarter|month|week|day|hour|minute|(milli|micro)?second"
    "|isodow|epoch|dayof(week|year)"
)


@functools.lru_cache(maxsize=1024)
def parse_plainly(text: str, dialect: str) -> Any:
    """Parse SQL into a tree that keeps what was written.

    sqlglot would otherwise merge functions, shift indexes and interpret JSON paths.
    """
    reader: Any = sqlglot.Dialect.get_or_raise(dialect)
    reader.INDEX_OFFSET, reader.to_json_path = 0, lambda path: path
    tokens = reader.tokenize(text)
    any_case = {b.start for a, b in pairwise(tokens) if (a.token_type, a.text) == _ANY_CASE}
    for token in tokens:
        token.comments = [exp.SQLGLOT_ANONYMOUS] if token.token_type == TokenType.R_PAREN else []
        # The node of `~` would depend on sqlglot's version.
        if token.text == "~" and token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER):
            token.token_type = TokenType.IRLIKE
    parser = reader.parser()
    if TokenType.MOD in parser.TERM:  # an older sqlglot reads `a + b % c` as `(a + b) % c`
        parser.TERM = {key: node for key, node in parser.TERM.items() if key != TokenType.MOD}
        parser.FACTOR = {**parser.FACTOR, TokenType.MOD: exp.Mod}
    tree = parse_tokens(parser, tokens, text)[0]
    for node in tree.find_all(exp.RegexpILike):
        node.meta["any_case"] = node.expression.meta.get("start") in any_case
    return tree


def only(node: Any, *known: str) -> None:
    """Refuse a node that has other parts than the `known` ones, which its translation reads."""
    for key, value in node.args.items():
        if value and key not in known and key not in _HINTS:
            part = value[0] if isinstance(value, list) else value
            is_clause = isinstance(node, exp.Query | exp.Group) and isinstance(part, exp.Expression)
            raise unlisted(part if is_clause else node)


def name_of(node: Any) -> str:
    """Give a function's name in lower case, or the kind of any other node."""
    return str(node.name.lower() if node.key == "anonymous" else node.key)


def unlisted(node: Any, what: str = "{}") -> Unlisted:
    """Make the refusal of a node. The node's text will replace the braces in `what`."""
    error = Unlisted(what)
    error.node = node
    return error


class Expressions(Struct, frozen=True):
    """Translates the nodes of an expression. Each `_on_` method handles one kind of node.

    `column` resolves a dotted name. `select` gives a subquery's SQL and its columns' types.
    """

    speller: Speller
    column: Callable[[Sequence[str]], tuple[Value, Sequence[str]]]
    select: Callable[[Any], tuple[str, list[DataType]]] | None = None
    over: str = ""

    def __call__(self, node: Any) -> Value:
        try:
            return self._translated(node)
        except Unlisted as error:
            if isinstance(error, Unfit) and self.select and not error.node:  # not in a `Means`
                error.node = node
            raise

    def _translated(self, node: Any) -> Value:
        """Translate a node by the method or the construct for its kind."""
        if node.key in ("eq", "neq") and name_of(node.expression) in ("any", "all"):
            value = self._quantified(node)
        elif node.key in ("eq", "neq") and node.this.key == "tuple":
            value = self._row_among(node.this, None, [node.expression])
            value = value if node.key == "eq" else self.speller.apply("not", value)
        elif node.key in _CALLS:
            name, *keys = _CALLS[node.key]
            only(node, *keys)
            value = self._call(name, [self._operand(node, k) for k in keys if node.args.get(k)])
        elif method := getattr(self, f"_on_{node.key}", None):
            value = method(node)
        else:
            raise unlisted(node)
        return self.speller.apply("not", value) if node.args.get("negate") else value

    def condition(self, node: Any) -> str:
        """Translate a node that must be a boolean."""
        return self._truth(self(node))

    def sort_key(self, value: Value, ordered: Any) -> str:
        """Spell one key of an ORDER BY, with its direction and its place for NULLs."""
        only(ordered, "this", "desc", "nulls_first")
        direction = "desc" if ordered.args.get("desc") else "asc"
        nulls = "first" if ordered.args.get("nulls_first") else "last"
        return f"{self.speller.apply('order of', value).sql} {direction} nulls {nulls}"

    def group_key(self, value: Value) -> str:
        """Spell a value to group by, and refuse one whose equality differs between engines."""
        self.speller.apply("equality of", value)  # which refuses what engines group differently
        return value.sql

    def window_key(self, value: Value) -> str:
        """Spell a value to partition a window by."""
        return self.speller.dialect.window_key(self.group_key(value), value.type)

    def _truth(self, value: Value) -> str:
        """Give a value's SQL as a condition, and refuse one that is no boolean."""
        if value.kind not in ("boolean", "null"):
            raise Unlisted(f"a condition of the type {value.kind}")
        return self.speller.widened(value, "boolean").sql

    def _operand(self, node: Any, key: str) -> Value:
        """Translate an operator's operand. Refuse one whose precedence parsers disagree on.

        Examples are `a = b is null` and `-a ^ b`.
        """
        inner, tests = (
            node.args[key],
            (exp.Predicate, exp.Not, exp.RegexpILike, exp.RegexpFullMatch),
        )
        is_test = isinstance(node, tests) and not isinstance(node, exp.Not)
        is_chained = is_test and isinstance(inner, tests)
        is_chained &= not isinstance(inner, exp.SubqueryPredicate)
        if isinstance(node, exp.Pow):
            is_chained = any(isinstance(n, exp.Neg | exp.Pow) for n in (inner, node.parent))
            is_chained |= isinstance(inner, exp.Binary)
        if isinstance(node, exp.AtTimeZone):
            is_chained = isinstance(inner, exp.Binary | exp.Neg)
        if is_chained:
            raise unlisted(node, "{} without parentheses")
        return self(inner)

    def _call(self, name: str, values: list[Value]) -> Value:
        """Spell a function or an operator on values that are translated already."""
        speller = self.speller
        if name in _COMPARISONS.values():
            values = speller.alike(values, name)
            if name in ("<", "<=", ">", ">="):
                return speller.apply(name, *values)
            left, right = (speller.apply("equality of", value).sql for value in values)
            return Value(f"({left} {name} {right})", _BOOLEAN)
        if definition := _DEFINED.get((name, len(values))):
            if name == "between":
                values = speller.alike(values, name)
            return speller.define(speller, definition, values, "")
        unit = values[0].constant if values else None
        if name in ("date_trunc", "date_diff", "datediff") and isinstance(unit, str):
            values[0] = self(exp.Literal.string(unit.lower().removesuffix("s")))
        if name == "coalesce" and values:
            values = speller.alike([*values, NULL], name)
            return Value(f"coalesce({', '.join(v.sql for v in values)})", unsized(values))
        if name in ("greatest", "least") and values:
            return functools.reduce(
                functools.partial(speller.apply, name), speller.alike(values, name)
            )
        if name == "concatenate" and "text" in (value.kind for value in values):
            return speller.apply("||", *(speller.cast(value, _TEXT) for value in values))
        if name == "concat" and values and speller.written_in == "duckdb":
            texts = [f"coalesce({speller.cast(value, _TEXT).sql}, '')" for value in values]
            return Value(f"({' || '.join(texts)})", _TEXT)
        if name == "concat_ws" and values[1:] and isinstance(values[0].constant, str):
            led = [self._call("concatenate", [values[0], value]) for value in values[1:]]
            start = speller.number(str(len(values[0].constant) + 1))
            return speller.apply("substr", self._call("concat", led), start)
        return speller.apply(name.replace("concatenate", "||"), *values, over=self.over)

    def _part(self, part: str, node: Any) -> Value:
        """Spell one part of a date, time or interval, such as its year."""
        part, inner = part.lower(), node.unnest() if isinstance(node, exp.Paren) else node
        part = {"dow": "dayofweek", "doy": "dayofyear"}.get(part, part.removesuffix("s"))
        if not _PART.fullmatch(part):
            raise Unlisted(f"the part {part[:40]!r} of a time")
        if part == "year" and inner.key == "anonymous" and inner.name.lower() == "age":
            return self.speller.apply("years of age", *map(self, inner.expressions))
        value = self(node)
        is_difference = (inner.key, value.kind) == ("sub", "interval")
        is_split = is_difference and part in ("day", "hour", "minute")
        value = self.speller.apply(f"{part}s of" if is_split else part, value)
        # PostgreSQL's parts are no integers, which shows when they are divided.
        is_decimal = self.speller.written_in == "postgres"
        return Value(value.sql, DataType("decimal", ("19", "0"))) if is_decimal else value

    def _on_anonymous(self, node: Any) -> Value:
        """Translate a call of a function by its name."""
        name, given = node.name.lower(), node.expressions
        name = OTHER_NAMES.get((self.speller.written_in, name), name)
        if not re.fullmatch(r"\w+", name) or name == "concatenate":
            raise unlisted(node)
        if name in ("date_part", "datepart") and len(given) == 2 and given[0].is_string:
            return replace(self, over="")._part(given[0].name, given[1])
        if name in ("array_agg", "list") and len(given) == 1:
            return self._gathered(name, given[0])
        if name == "avg" and [argument.unnest().key for argument in given] == ["sub"]:
            value = replace(self, over="")(given[0])
            name = "mean of" if value.kind == "interval" else name
            return self.speller.apply(name, value, over=self.over)
        if name == "count" and [argument.key for argument in given] in ([], ["star"]):
            name, given = "count rows", []
        elif len(given) == 1 and isinstance(given[0], exp.Distinct):
            name, given = f"{name} distinct", given[0].expressions
        return self._call(name, [replace(self, over="")(argument) for argument in given])

    def _gathered(self, name: str, node: Any, *, as_text: bool = False) -> Value:
        """Spell an aggregate that lists a group's values, with any `distinct` and `order by`."""
        inner, order = replace(self, over=""), node.expressions if node.key == "order" else []
        node = node.this if order else node
        is_distinct = node.key == "distinct" and len(node.expressions) == 1
        value = inner(node.expressions[0] if is_distinct else node)
        keys = [inner.sort_key(inner(key.this), key) for key in order]
        if as_text and value.kind not in ("int", "text"):
            value = self.speller.cast(value, _TEXT)
        if is_distinct and keys:  # which engines allow only if it is sorted by that very value
            if value.kind in ("real", "double"):
                raise Unfit(name, value)
            value = self.speller.apply("order of", value)
        sql = f"distinct {value.sql}" if is_distinct else value.sql
        if keys:
            sql += f" order by {', '.join(keys)}"
        return self.speller.apply(name, Value(sql, value.type), over=self.over)

    def _on_groupconcat(self, node: Any) -> Value:
        """Translate `string_agg`."""
        only(node, "this", "separator", "null_separator_is_empty")
        separator = self(node.args.get("separator") or exp.Literal.string(","))
        items = self._gathered("array_agg", node.this, as_text=True)
        return self.speller.apply("joined by", items, separator)

    def _on_array(self, node: Any) -> Value:
        """Translate a list literal."""
        only(node, "expressions", "value_constructor")
        items = self.speller.alike(list(map(self, node.expressions)), "a list")
        if not items or items[0].kind in ("interval", "months", "age") or items[0].type.members:
            raise unlisted(node)
        kind = DataType("list", members=(("", unsized(items)),))
        return Value(f"(array[{', '.join(item.sql for item in items)}])", kind)

    def _on_chr(self, node: Any) -> Value:
        """Translate `chr`."""
        only(node, "expressions")
        return self.speller.apply("chr", *map(self, node.expressions))

    def _on_withingroup(self, node: Any) -> Value:
        """Translate `percentile_cont` and `percentile_disc` with `within group`."""
        name, [key, *others] = node.this.name.lower(), node.expression.expressions
        if name not in ("percentile_cont", "percentile_disc") or others or key.args.get("desc"):
            raise unlisted(node)
        given = map(self, [key.this, *node.this.expressions])
        return self.speller.apply(name.replace("percentile", "quantile"), *given)

    def _on_column(self, node: Any) -> Value:
        """Translate a column's name, with any struct members after it."""
        if node.is_star:
            raise unlisted(node)
        if node.name.lower() == "localtimestamp" and not (
            node.table or node.this.quoted
        ):  # to an older sqlglot
            return self.speller.apply("local timestamp")
        value, members = self.column([part.name for part in node.parts])
        return functools.reduce(self._member, members, value)

    def _on_dot(self, node: Any) -> Value:
        """Translate a member of a struct expression."""
        if not isinstance(node.expression, exp.Identifier):
            raise unlisted(node)
        return self._member(self(node.this), node.expression.name)

    def _member(self, value: Value, name: str) -> Value:
        """Spell the access to one member of a struct."""
        for member, kind in value.type.members if value.kind == "struct" else ():
            if folded(member) == folded(name):
                return self.speller.apply(
                    "stored value",
                    Value(f"({value.sql}).{self.speller.dialect.quote(member)}", kind),
                )
        raise Unlisted(f"the member {name!r} of a {value.kind}")

    def _on_bracket(self, node: Any) -> Value:
        """Translate an index into a list or a map."""
        item = self.speller.apply("item of", self(node.this), *map(self, node.expressions))
        return self.speller.for_duckdb().apply("stored value", item)

    def _on_literal(self, node: Any) -> Value:
        """Translate a text or a number."""
        if node.is_string:
            dialect = self.speller.dialect
            return Value(dialect.cast(dialect.literal(node.name), _TEXT), _TEXT, node.name)
        return self.speller.number(node.name)

    def _on_null(self, node: Any) -> Value:
        """Translate NULL."""
        return NULL

    def _on_boolean(self, node: Any) -> Value:
        """Translate TRUE or FALSE."""
        return Value(str(node.this).lower(), _BOOLEAN)

    def _on_paren(self, node: Any) -> Value:
        """Translate an expression in parentheses."""
        return self(node.this)

    def _on_tuple(self, node: Any) -> Value:
        """Translate a row of values, which is allowed only after `distinct`."""
        if not isinstance(node.parent, exp.Distinct):
            raise unlisted(node)
        keys = [self.group_key(self(item)) for item in node.expressions]
        return Value(f"row({', '.join(keys)})", DataType("row"))

    def _on_neg(self, node: Any) -> Value:
        """Translate a minus sign."""
        if isinstance(node.this, exp.Literal) and not node.this.is_string:
            return self.speller.number(f"-{node.this.name}")
        return self.speller.apply("minus of", self(node.this))

    def _on_is(self, node: Any) -> Value:
        """Translate `is null`, `is true` and `is false`."""
        if not isinstance(node.expression, exp.Null | exp.Boolean):
            raise unlisted(node)
        return self.speller.apply(f"is {self(node.expression).sql}", self._operand(node, "this"))

    def _on_in(self, node: Any) -> Value:
        """Translate `in`, with a list or a subquery."""
        only(node, "this", "expressions", "query")
        if node.this.key == "tuple":
            return self._row_among(node.this, node.args.get("query"), node.expressions)
        return self._among(node, node.args.get("query"), node.expressions)

    def _quantified(self, node: Any) -> Value:
        """Translate `= any` as `in`, and `<> all` as `not in`."""
        inner = next(iter(node.expression.expressions), node.expression.this)
        inner = inner.this if isinstance(inner, exp.Paren) else inner
        is_list = isinstance(inner, exp.Array) and inner.expressions
        is_membership = (node.key == "eq") == (name_of(node.expression) == "any")
        if not is_membership:
            raise unlisted(node)
        # A list has its own type, so `d = any(['2024-01-31'])` compares a date with text.
        has_text = is_list and any(item.is_string for item in inner.expressions)
        if has_text and self._operand(node, "this").kind != "text":
            raise unlisted(node)
        if is_list or isinstance(inner, exp.Query):
            value = self._among(node, None if is_list else inner, inner.expressions)
        else:
            value = self.speller.apply("any of", self(inner), self._operand(node, "this"))
        return value if node.key == "eq" else self.speller.apply("not", value)

    def _among(self, node: Any, query: Any, items: Sequence[Any]) -> Value:
        """Spell the test that one value is among a list's or a subquery's."""
        sql, listed = self._one_column(query) if query else ("", list(map(self, items)))
        values = self.speller.alike([self._operand(node, "this"), *listed], "in")
        first, *keys = (self.speller.apply("equality of", value).sql for value in values)
        if query:
            among = f"select {keys[0]} from ({sql}) as _q"
            return Value(f"({self.speller.dialect.is_in_query(first, among)})", _BOOLEAN)
        return Value(f"({first} in ({', '.join(keys)}))", _BOOLEAN)

    def _row_among(self, row: Any, query: Any, others: Sequence[Any]) -> Value:
        """Spell the test that a row is among other rows.

        In DuckDB, NULL equals NULL inside rows that are written out, but not inside a subquery's.
        """
        assert self.select
        sql, kinds = self.select(query) if query else ("", [])
        rows = [[self(item) for item in one.expressions] for one in (row, *others)]
        if query:
            rows.append([Value(f"_q.c{n}", kind) for n, kind in enumerate(kinds)])
        if len(set(map(len, rows))) != 1 or any(one.key != "tuple" for one in others):
            raise unlisted(row.parent)
        columns = [self.speller.alike(column, "in") for column in zip(*rows, strict=True)]
        for column in zip(*rows, strict=True):  # DuckDB may compare it with a quoted one as text
            texts = [v.constant for v in column if isinstance(v.constant, str)]
            beside = {v.kind for v in column} - {"text", "null"}
            is_day = beside == {"date"} and all(re.fullmatch(r"\d{4}-\d\d-\d\d", t) for t in texts)
            if texts and beside and not is_day:
                raise Unfit("in", *column)
        first, *rest = (
            [self.speller.apply("equality of", value).sql for value in values]
            for values in zip(*columns, strict=True)
        )
        if not query:
            equals = " is not distinct from " if self.speller.written_in == "duckdb" else " = "
            tests = (" and ".join(map(equals.join, zip(first, one, strict=True))) for one in rest)
            return Value(f"({' or '.join(tests)})", _BOOLEAN)
        left = self.speller.apply("row among", Value(", ".join(first), DataType("row"))).sql
        source = f"from ({sql}) as _q"
        return Value(f"(({left}) in (select {', '.join(rest[0])} {source}))", _BOOLEAN)

    def _on_case(self, node: Any) -> Value:
        """Translate `case`."""
        branches, default = node.args["ifs"], node.args.get("default")
        tests = [self(branch.this) for branch in branches]
        if node.this:
            subject = self(node.this)
            tests = [self._call("=", [subject, test]) for test in tests]
        results = [*(self(b.args["true"]) for b in branches), self(default) if default else NULL]
        results = self.speller.alike(results, "case")
        cases = [
            f"when {self._truth(t)} then {r.sql}" for t, r in zip(tests, results, strict=False)
        ]
        return Value(f"(case {' '.join(cases)} else {results[-1].sql} end)", unsized(results))

    def _on_cast(self, node: Any) -> Value:
        """Translate `cast` and `try_cast`."""
        only(node, "this", "to")
        to = engine_type(node.to.sql("duckdb", comments=False))
        value, source = self(node.this), self.speller.written_in
        # Elsewhere such a cast may drop the microseconds.
        is_rounded = to.name.startswith("time") and value.kind.startswith("time")
        if to.name.startswith("time") and source != "duckdb" and value.constant:
            to = DataType(to.name)  # only a literal in whole seconds is read
        elif source != "duckdb" and (node.to.expressions or (is_rounded and source != "postgres")):
            raise unlisted(node)
        return self.speller.cast(value, to, is_try=node.key == "trycast")

    _on_trycast = _on_cast

    def _on_interval(self, node: Any) -> Value:
        """Translate an interval literal."""
        count, unit = self(node.this), node.text("unit")
        if isinstance(count.constant, str):
            return self.speller.cast(
                replace(count, constant=f"{count.constant} {unit}"), DataType("interval")
            )
        return self.speller.span(count, unit)

    def _on_extract(self, node: Any) -> Value:
        """Translate `extract`."""
        return self._part(node.name, node.expression)

    def _on_dayofweek(self, node: Any) -> Value:
        """Translate the day of the week, counted from 0."""
        if not node.args.get("zero_based"):
            raise unlisted(node)
        return self._part("dow", node.this)

    def _on_trim(self, node: Any) -> Value:
        """Translate `trim`, `ltrim` and `rtrim`."""
        only(node, "this", "expression", "position")
        name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(
            str(node.args.get("position")).upper(), "trim"
        )
        return self.speller.apply(name, *map(self, filter(None, [node.this, node.expression])))

    def _on_escape(self, node: Any) -> Value:
        """Translate `like` or `ilike` with `escape`."""
        like = node.this
        if like.key not in ("like", "ilike"):
            raise unlisted(node)
        value = self.speller.apply(
            like.key, *map(self, [like.this, like.expression, node.expression])
        )
        return self.speller.apply("not", value) if like.args.get("negate") else value

    def _on_similarto(self, node: Any, name: str = "regexp_full_match", *options: Value) -> Value:
        """Translate `similar to`, or another operator that matches a pattern."""
        only(node, "this", "expression")
        sides = self._operand(node, "this"), self._operand(node, "expression")
        return self.speller.apply(name, *sides, *options)

    _on_regexpfullmatch = _on_similarto

    def _on_regexpilike(self, node: Any) -> Value:
        """Translate `~` and `~*`, which search the text."""
        if not node.expression.is_string:
            raise unlisted(node, "{}, whose pattern is no literal,")
        if node.meta["any_case"]:
            return self._on_similarto(node, "regexp_matches", self(exp.Literal.string("i")))
        return self._on_similarto(node, "regexp_matches")

    def _on_filter(self, node: Any) -> Value:
        """Translate an aggregate with `filter (where ...)`."""
        where = replace(self, over="").condition(node.expression.this)
        return self._aggregate(node.this, f" filter (where {where}){self.over}")

    def _on_window(self, node: Any) -> Value:
        """Translate a function with `over (...)`."""
        only(node, "this", "partition_by", "order", "spec", "over", "alias")
        parts, clauses, base = {k: v for k, v in node.args.items() if v}, [], node.alias
        select = node.find_ancestor(exp.Select)
        for named in (select and select.args.get("windows")) or ():
            if named.alias:  # which DuckDB 1 reads in its own way
                raise Unlisted(f"the window {named.name!r}, which builds on another,")
            if folded(named.name) == folded(base):
                parts, base = {k: v for k, v in named.args.items() if v} | parts, ""
        if base:
            raise ContractError(f"the SQL names the window {base!r}, which it lacks. Define it.")
        order, frame = parts.get("order"), parts.get("spec")
        if keys := [self.window_key(self(key)) for key in parts.get("partition_by", ())]:
            clauses.append(f"partition by {', '.join(keys)}")
        if order:
            clauses.append(
                f"order by {', '.join(self.sort_key(self(o.this), o) for o in order.expressions)}"
            )
        if frame:
            clauses.append(frame.sql(comments=False).lower())
            if not re.fullmatch(
                r"rows between(( \d+| unbounded) (preceding|following)| current row| and)+"
                r"|range between( unbounded (preceding|following)| current row| and)+",
                clauses[-1],
            ):
                raise unlisted(frame)
        window = " ".join(clauses)
        if not (order or frame) and name_of(node.this) in _NEED_AN_ORDER:
            window += self.speller.dialect.any_order
        return self._aggregate(node.this, f" over ({window})")

    def _aggregate(self, node: Any, over: str) -> Value:
        """Translate an aggregate, with `over` as the filter or window that follows it."""
        if node.key in ("min", "max"):
            only(node, "this")
            value = self.speller.apply(node.key, replace(self, over="")(node.this), over=over)
        elif node.key in ("anonymous", "filter", "groupconcat"):
            value = replace(self, over=over)(node)
        else:
            raise unlisted(node)
        if over not in value.sql:
            raise unlisted(node.parent)
        return value

    def _on_subquery(self, node: Any) -> Value:
        """Translate a subquery that gives one value."""
        sql, [value] = self._one_column(node)
        return Value(f"({sql})", value.type)

    def _on_exists(self, node: Any) -> Value:
        """Translate `exists`."""
        assert self.select
        return Value(f"(exists ({self.select(node.this)[0]}))", _BOOLEAN)

    def _one_column(self, query: Any) -> tuple[str, list[Value]]:
        """Translate a subquery, and refuse it unless it has exactly one column."""
        assert self.select
        sql, kinds = self.select(query)
        if len(kinds) != 1:
            raise Unlisted("a subquery of several columns as one value")
        return sql, [Value("_q.c0", kinds[0])]


def defined(speller: Speller, sql: str, arguments: Sequence[Value], over: str) -> Value:
    """Translate the definition of a construct: DuckDB's SQL over the arguments `a`, `b`, `c`."""
    named = dict(zip("abc", arguments, strict=False))
    expressions = Expressions(speller, lambda parts: (named[parts[0]], ()), over=over)
    return expressions(parse_plainly(sql, "duckdb"))


def unsized(values: Sequence[Value]) -> DataType:
    """Give the type of a choice between values, without a size, since engines differ on that."""
    kinds = {value.type for value in values if value.type.members}
    if len(kinds) > 1:
        raise Unlisted("a choice between nested values of different types")
    return kinds.pop() if kinds else DataType(values[0].type.name)
