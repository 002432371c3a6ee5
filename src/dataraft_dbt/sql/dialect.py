"""How an engine spells names, literals, types and expressions. The defaults are standard SQL."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, final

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
        """Give SQL for a JSON scalar as a SQL type, which is NULL if it isn't of that type."""
        return self.convert.format(value, as_type)

    def member_named(self, value: str, name: str) -> str:
        """Give SQL for the member of a JSON object that has this name."""
        return self.member.format(
            value, standard.literal("/" + name.replace("~", "~0").replace("/", "~1"))
        )


EQUAL_IS_IDENTICAL = INTEGERS | TIMESTAMPS | {"decimal", "boolean", "date", "time", "uuid", "blob"}


class Dialect:
    """Writes one engine's SQL. Its methods take and give SQL text.

    One that the engine can't offer raises `ContractError`.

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
    has_values_lists = True
    """Whether a VALUES list can stand for a table."""
    finds_grouped_expressions = True
    """Whether an expression that a query groups by may stand inside another, and in HAVING."""
    without_copies = ""
    """What follows `union`, `intersect` or `except` to have it remove duplicates."""
    reading_privileges = frozenset({"select", "all", "all privileges"})
    """The keys of a model's dbt `grants`, in lower case, that let a role read all of it."""
    counts_distinct_quickly = True
    """Whether `count(distinct)` in a scan costs no more than a query that groups."""
    has_dbt_types = False
    """Whether `Engine.built_types` gives the very names that dbt's adapter has for types."""
    any_order = ""
    """What ends a window in which the order is of no matter, where a function must have one."""
    hash_method: str
    """Names what `hash_sums` computes, in each digest. Another computation needs another name."""

    # Names and literals. All of a user's text reaches SQL through `quote` or `literal`.

    def quote(self, *names: str | None) -> str:
        """Quote the parts of a name, and join them with dots. A part that is None is left out."""
        return standard.quote(*names)

    def literal(self, value: Cell) -> str:
        """Write a Python value as a SQL literal."""
        return standard.literal(value)

    def moment(self, when: datetime, kind: DataType) -> str:
        """Write a time in UTC as a literal, to compare with a date or timestamp of this type."""
        return self.literal(when)

    def object_name(self, name: str) -> str:
        """Fold and cut a name for a table or view of ours, as the database needs it.

        Names that differ by more than case stay apart.
        """
        return name

    def schema_name(self, name: str) -> str:
        """Give the name that the database gets for a schema of ours, such as `_dataraft`."""
        return self.object_name(name)

    def unquoted(self, name: str) -> str:
        """Give the stored name that a name written without quotes stands for."""
        return folded(name)

    def takes_column(self, name: str, kind: str = "int") -> bool:
        """Say whether a table can have a column of this name and this plain, standard type."""
        return True

    def values(self, rows: Iterable[Row]) -> str:
        """Write rows as a VALUES list, as INSERT takes it."""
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

    def paging(self, limit: int | None, offset: int | None) -> str:
        """Give the end of a query that skips `offset` rows and gives at most `limit`."""
        clauses = (("offset", offset), ("limit", limit))
        return "".join(f" {word} {count}" for word, count in clauses if count is not None)

    def commenting(self, view: str, texts: Iterable[tuple[str, str]]) -> list[str]:
        """Give the statements that comment on a view's columns, where "" is the view itself."""
        return [
            f"comment on {f'column {view}.{self.quote(column)}' if column else f'view {view}'} "
            f"is {self.literal(text or None)}"
            for column, text in texts
        ]

    # The ledger

    @property
    def for_ledger(self) -> Dialect:
        """The dialect that quotes the ledger's columns, so that users can name them
        without quotes.
        """
        return self

    def json_text(self, document: str, key: str) -> str:
        """Give SQL for the text under a top-level key of a JSON object that is held as text."""
        raise NotImplementedError

    def seconds_since(self, utc: str) -> str:
        """Give SQL for the whole seconds from a UTC `timestamp` until now, in any reader's time
        zone.
        """
        raise NotImplementedError

    # Stored rows

    def hash_sums(self, table: str, fields: Sequence[Field]) -> str:
        """Give a query of a table's row count, followed by the sums of its rows' SHA-256s."""
        hashes = f"select {self.row_hash(fields)} as h from {table}"
        return f"select count(*), {', '.join(self.sums_of_hashes('h'))} from ({hashes}) as hashed"

    def row_hash(self, fields: Sequence[Field]) -> str:
        """Give SQL for the SHA-256 of a row. Required of a warehouse."""
        raise NotImplementedError

    def sums_of_hashes(self, hashes: str) -> list[str]:
        """Give the aggregates that sum a column of `row_hash`. Required of a warehouse."""
        raise NotImplementedError

    def unhashed(self, hashes: str, fields: Sequence[Field]) -> list[str] | None:
        """Give the aggregates that tell apart tables whose rows differ, though not in `row_hash`.

        None means that a value's text may hide anything, or follow the session's settings. Two
        releases never share such a table, and only our own session hashes it.
        """
        return None

    @final
    def digest(self, fields: Sequence[Field], rows: int, sums: Sequence[Any]) -> str:
        """Give a table's digest, `<method>:<hex>`, from the values of `hash_sums`."""
        columns = [(field.name, self.hashed_type(field)) for field in fields]
        summary = json.dumps([columns, rows, [int(total or 0) for total in sums]])
        return f"{self.hash_method}:{hashlib.sha256(summary.encode()).hexdigest()}"

    def needs_its_text(self, field: Field) -> bool:
        """Say whether Arrow loses what a digest sees, so that a mirror must keep the text too."""
        return False

    def hashed_type(self, field: Field) -> str:
        """Give the name under which a column's type enters the digest."""
        return str(field.data_type)

    # Expressions

    def cast(self, value: str, kind: DataType) -> str:
        """Give SQL for the value as a type that isn't nested."""
        return f"cast({value} as {self.type_name(kind)})"

    def mod(self, number: str, divisor: str) -> str:
        """Give SQL for the remainder of a division, with the sign of `number`."""
        return f"{number} % {divisor}"

    def truncated(self, time: str, unit: str) -> str:
        """Give SQL for a timestamp cut to a whole `second` or `millisecond`."""
        return f"date_trunc('{unit}', {time})"

    def fits_one_scan(self, aggregates: Sequence[str]) -> bool:
        """Say whether one query may compute all these aggregates."""
        return len(aggregates) <= self.max_aggregates

    def search(self, text: str, pattern: str) -> str:
        """Give the condition that some part of `text` matches `pattern`, which is in
        RE2's syntax.
        """
        raise NotImplementedError

    def is_nan(self, number: str) -> str:
        """Give the condition that a number is NaN."""
        raise NotImplementedError

    def can_be_nan(self, kind: DataType) -> bool:
        """Say whether a value of this type can be NaN."""
        return kind.name in ("real", "double")

    def text(self, value: str, kind: DataType) -> str:
        """Give SQL for any value as text, which compares by code point whatever the column's
        collation.
        """
        return f"cast({value} as varchar)"

    def trimmed(self, text: str, end: Literal["leading", "trailing"], character: str) -> str:
        """Give SQL for a text without the repeats of a character at one of its ends."""
        return f"{'ltrim' if end == 'leading' else 'rtrim'}({text}, {self.literal(character)})"

    def uncollated(self, value: str, kind: DataType) -> str:
        """Give SQL for a release's value without the collation that any text in it has."""
        return value

    def identity(self, value: str, kind: DataType) -> str:
        """Give SQL for a value in the form that keys are grouped and joined by."""
        return self.text(value, kind) if kind.name in ("varchar", "char", "enum") else value

    def window_key(self, identity: str, kind: DataType) -> str:
        """Give SQL for an `identity` in the form that a window is partitioned by."""
        return identity

    def distinguishing(self, value: str, kind: DataType) -> list[str]:
        """Give expressions that are all equal for two values only if the values are the very same.

        `=` alone won't do: it holds between 0.0 and -0.0, or a month and 30 days.
        """
        return [value if kind.name in EQUAL_IS_IDENTICAL else self.text(value, kind)]

    def is_among(self, text: str, literals: Sequence[str]) -> str:
        """Give the condition that a text is one of the literals, in a form that is quick on every
        row.
        """
        return f"{text} in ({', '.join(literals)})"

    def is_in_query(self, value: str, query: str) -> str:
        """Give the condition that a value is among a query's. NULL leaves that unknown."""
        return f"{value} in ({query})"

    def items(self, value: str) -> str:
        """Give SQL for the number of items in a list."""
        return f"cardinality({value})"

    def any_item(self, items: str, item: str, condition: str) -> str:
        """Give the condition that some item of a list meets `condition`, which calls the item
        `item`.
        """
        return f"exists (select 1 from unnest({items}) as {item}s({item}) where {condition})"

    def repeats_item(self, items: str, item: str) -> str:
        """Give the condition that a list holds a value twice. `item` is a free name for
        it to use.
        """
        source = f"unnest({items}) as {item}s({item})"
        return f"exists (select 1 from {source} group by {item} having count(*) > 1)"

    def map_value(self, value: str, key: str) -> str:
        """Give SQL for a map's value under a key, which is NULL if the map lacks the key."""
        return f"({value})[{key}]"

    def number(self, text: str) -> str:
        """Write a decimal number of any length, given as text, as a literal."""
        return text

    def type_name(self, kind: DataType) -> str:
        """Spell a type that isn't nested, as a cast takes it."""
        return "double precision" if kind.name == "double" else str(kind)

    def stored_type(self, field: Field) -> DataType:
        """Give the type that a column has for readers of a release, to compare two releases by.

        `field` may be that of a live relation.
        """
        return field.data_type

    def has_type(self, field: Field, declared: DataType) -> bool:
        """Say whether a column has the type that a contract declared, or the engine's
        form of it.
        """
        return accepts(declared, field.data_type)

    def common_type(self, declared: str) -> str:
        """Respell a `data_type` from a dbt model's properties in names that every engine shares."""
        return declared

    def enforced_type(self, declared: str, *, is_view: bool) -> str:
        """Give the type that a column really has once dbt has enforced this declared one."""
        return declared

    def spellings(self) -> Mapping[Any, Any]:
        """Give the rule SQL that the engine takes beyond `translation.function_list.CORE`.

        The result is a `translation.values.table`. A line for a construct of the core replaces its
        usual spelling, and None refuses it.
        """
        return {}

    def own_sql(self, sql: str) -> str:
        """Rewrite a user's SQL in the engine's own dialect, to avoid the engine's known faults."""
        return sql

    # For shared code. These are built on the methods above, and an engine leaves them alone.

    @final
    def quote_all(self, names: Iterable[str]) -> str:
        """Quote each name, and join them with commas."""
        return ", ".join(map(self.quote, names))

    @final
    def literals(self, values: Iterable[Cell]) -> str:
        """Write each value as a literal, and join them with commas."""
        return ", ".join(map(self.literal, values))

    @final
    def is_in(self, column: str, values: Collection[Cell]) -> str:
        """Give the condition that the column with this unquoted name has one of the values.

        It is false if there are no values.
        """
        return f"{self.quote(column)} in ({self.literals(values)})" if values else "false"
