"""How an engine spells names, literals, types and expressions. The defaults are standard SQL."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from dataraft_dbt.sql import standard
from dataraft_dbt.sql.text import Cell, Row, folded
from dataraft_dbt.sql.types import INTEGERS, TIMESTAMPS, DataType, Field, accepts


class JsonSql(Struct, frozen=True, kw_only=True):
    """Templates in which `{0}` is the JSON value.

    Attributes:
        member: The member at the JSON pointer `{1}`.
        kind: One of string, number, boolean, array and object; NULL for either sort of null.
        items: An array's items as a SQL list; `keys` and `values` likewise for an object.
        convert: A scalar as the SQL type `{1}`, or NULL if it isn't one.
    """

    member: str
    kind: str
    items: str
    keys: str
    values: str
    convert: str

    def converted(self, value: str, as_type: str) -> str:
        return self.convert.format(value, as_type)

    def member_named(self, value: str, name: str) -> str:
        return self.member.format(
            value, standard.literal("/" + name.replace("~", "~0").replace("/", "~1"))
        )


EQUAL_IS_IDENTICAL = INTEGERS | TIMESTAMPS | {"decimal", "boolean", "date", "time", "uuid", "blob"}


class Dialect:
    """Methods take and give SQL text. One that an engine can't offer raises `ContractError`.

    Each engine has a subclass. That must give what raises `NotImplementedError` here.
    """

    name: str
    """dbt's name for the adapter, which is also sqlglot's for the dialect."""
    max_aggregates = 1500
    """How many aggregates one scan may compute."""
    is_case_sensitive = False
    """Whether two quoted names that differ only in case name two tables."""
    has_text_lengths = True
    """Whether `varchar(10)` is another type than `varchar`."""
    json: JsonSql | None = None
    """How to look inside a JSON value, if rules can."""
    has_except_all = True
    """Whether it has `except all` and `intersect all`."""
    any_order = ""
    """What ends a window in which the order is of no matter, where a function must have one."""
    hash_method: str
    """Names what `hash_sums` computes, in each digest. Another computation needs another name."""

    # Names and literals. All of a user's text reaches SQL through `quote` or `literal`.

    def quote(self, *names: str | None) -> str:
        """A dotted, quoted name. Absent levels are left out."""
        return standard.quote(*names)

    def literal(self, value: Cell) -> str:
        return standard.literal(value)

    def object_name(self, name: str) -> str:
        """A name for a schema or view of ours, folded and cut as the engine needs.

        Names that differ by more than case stay apart.
        """
        return name

    def schema_name(self, name: str) -> str:
        """Give the name that the database gets for a schema of ours, such as `_dataraft`."""
        return self.object_name(name)

    def unquoted(self, name: str) -> str:
        """What a name stands for when it is written without quotes."""
        return folded(name)

    def quote_all(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def literals(self, values: Iterable[Cell]) -> str:
        return ", ".join(map(self.literal, values))

    def values(self, rows: Iterable[Row]) -> str:
        return "values " + ", ".join(f"({self.literals(row)})" for row in rows)

    def rows_literal(self, rows: Iterable[Row], names: Sequence[str]) -> str:
        """Give what follows FROM to read these rows, under column names that are already quoted."""
        return f"({self.values(rows)}) as v({', '.join(names)})"

    def renamed(self, table: str, names: Sequence[str], aliases: Sequence[str]) -> str:
        """Give a query of all of a table's columns, which have these `names`, under the aliases."""
        pairs = (
            f"t.{self.quote(name)} as {alias}" for name, alias in zip(names, aliases, strict=True)
        )
        return f"select {', '.join(pairs)} from {table} as t"

    def is_in(self, column: str, values: Collection[Cell]) -> str:
        return f"{self.quote(column)} in ({self.literals(values)})" if values else "false"

    def paging(self, limit: int | None, offset: int | None) -> str:
        """The end of a query that skips `offset` rows and gives at most `limit`."""
        clauses = (("offset", offset), ("limit", limit))
        return "".join(f" {word} {count}" for word, count in clauses if count is not None)

    def commenting(self, view: str, texts: Iterable[tuple[str, str]]) -> list[str]:
        """A statement for each column and its comment. The column "" is the view itself."""
        return [
            f"comment on {f'column {view}.{self.quote(column)}' if column else f'view {view}'} "
            f"is {self.literal(text or None)}"
            for column, text in texts
        ]

    # The ledger

    @property
    def for_ledger(self) -> Dialect:
        """Quotes the ledger's columns, which we name in lower case, so that users needn't quote."""
        return self

    def json_text(self, document: str, key: str) -> str:
        """A text at the top of a JSON object that is held as text."""
        raise NotImplementedError

    def seconds_since(self, utc: str) -> str:
        """Whole seconds from a `timestamp` in UTC until now, whatever the reader's time zone."""
        raise NotImplementedError

    # Stored rows

    def hash_sums(self, table: str, fields: Sequence[Field]) -> str:
        """A query of the count of rows, and then of whole numbers that sum their SHA-256 hashes.

        Required unless the engine has a `measure` of its own.
        """
        raise NotImplementedError

    def needs_its_text(self, field: Field) -> bool:
        """Whether only a cast to `varchar` keeps all that a digest sees, and Arrow doesn't."""
        return False

    def hashed_type(self, field: Field) -> str:
        """A column's type as it enters the digest."""
        return str(field.data_type)

    # Expressions

    def cast(self, value: str, kind: DataType) -> str:
        """Give SQL for the value as a type that isn't nested."""
        return f"cast({value} as {self.type_name(kind)})"

    def mod(self, number: str, divisor: str) -> str:
        """Give SQL for the remainder of a division, with the sign of `number`."""
        return f"{number} % {divisor}"

    def fits_one_scan(self, aggregates: Sequence[str]) -> bool:
        return len(aggregates) <= self.max_aggregates

    def search(self, text: str, pattern: str) -> str:
        """True where some part of `text` matches `pattern`, which is RE2."""
        raise NotImplementedError

    def is_nan(self, number: str) -> str:
        raise NotImplementedError

    def can_be_nan(self, kind: DataType) -> bool:
        return kind.name in ("real", "double")

    def text(self, value: str, kind: DataType) -> str:
        """Any value as text. Text compares by code point, whatever the column's collation."""
        return f"cast({value} as varchar)"

    def uncollated(self, value: str, kind: DataType) -> str:
        """A release's value with no collation of its own on any text in it."""
        return value

    def identity(self, value: str, kind: DataType) -> str:
        """The value in a form to group and join by."""
        return self.text(value, kind) if kind.name in ("varchar", "char", "enum") else value

    def distinguishing(self, value: str, kind: DataType) -> list[str]:
        """Expressions that are all equal for two values just if the values are the very same.

        `=` alone won't do: it holds between 0.0 and -0.0, or a month and 30 days.
        """
        return [value if kind.name in EQUAL_IS_IDENTICAL else self.text(value, kind)]

    def is_among(self, text: str, literals: Sequence[str]) -> str:
        """`IN`, for text that a scan tests on every row."""
        return f"{text} in ({', '.join(literals)})"

    def items(self, value: str) -> str:
        """How many items a list has."""
        return f"cardinality({value})"

    def any_item(self, items: str, item: str, condition: str) -> str:
        """Whether a condition on the name `item` holds for some item of a list."""
        return f"exists (select 1 from unnest({items}) as {item}s({item}) where {condition})"

    def repeats_item(self, items: str, item: str) -> str:
        """Whether a list holds a value twice. `item` is a name that is free."""
        source = f"unnest({items}) as {item}s({item})"
        return f"exists (select 1 from {source} group by {item} having count(*) > 1)"

    def map_value(self, value: str, key: str) -> str:
        """NULL if the map has no such key."""
        return f"({value})[{key}]"

    def number(self, text: str) -> str:
        """A literal for a number of any length."""
        return text

    def type_name(self, kind: DataType) -> str:
        """A type that isn't nested, for a cast."""
        return "double precision" if kind.name == "double" else str(kind)

    def has_type(self, field: Field, declared: DataType) -> bool:
        """Whether a column is what a contract declared, or what the engine makes of that type."""
        return accepts(declared, field.data_type)

    def common_type(self, declared: str) -> str:
        """A type in a dbt model's properties, with none of the engine's own words."""
        return declared

    def enforced_type(self, declared: str, *, is_view: bool) -> str:
        """What is left of a type in a dbt model's contract once dbt has enforced it."""
        return declared

    def spellings(self) -> Mapping[Any, Any]:
        """Give the rule SQL that the engine takes beyond `translation.constructs.CORE`.

        The result is a `translation.values.table`. A line for a construct of the core replaces its
        usual spelling, and None refuses it.
        """
        return {}

    def own_sql(self, sql: str) -> str:
        """A user's SQL for this engine, kept clear of the engine's known faults."""
        return sql
