"""A release's columns in a query, so that a lake and its mirror compare them alike."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import TEXT, DataType, Field


class Column(Struct, frozen=True):
    """A column of a release within a query.

    `alias` is its name in the query. `held` is its type there, which in a mirror can differ from
    the release's.
    """

    field: Field
    alias: str
    held: DataType

    @property
    def is_stand_in(self) -> bool:
        """Whether a mirror holds the column as text, which doesn't compare as its own type does."""
        own = self.field.data_type
        return own.name != "char" and (
            _texts_in(self.held) > _texts_in(own) or bool(own.members and not self.held.members)
        )


def by_position(dialect: Dialect, table: str, fields: Sequence[Field]) -> tuple[str, list[str]]:
    """Give a query of the table whose columns have aliases by position, and the aliases.

    A release's own won't do: DuckDB takes two that differ only in case for one.
    """
    prefix = "_dataraft_"
    while any(field.name.lower().startswith(prefix) for field in fields):
        prefix += "_"
    aliases = [f"{prefix}{place}" for place in range(len(fields))]
    return f"({dialect.renamed(table, [field.name for field in fields], aliases)})", aliases


def columns_of(engine: Engine, table: str, fields: Sequence[Field]) -> tuple[str, list[Column]]:
    """Give the query of `by_position`, and its columns with the types that the engine reports."""
    rows, aliases = by_position(engine.dialect, table, fields)
    held = [field.data_type for field in engine.describe(f"select * from {rows} as t")]
    return rows, list(map(Column, fields, aliases, held))


def digits(dialect: Dialect, number: str, kind: DataType) -> str:
    """Give SQL for a number's digits, which are equal for equal decimals of any size."""
    text = dialect.trimmed(f"replace({dialect.text(number, kind)}, '-0.', '-.')", "leading", "0")
    short = dialect.trimmed(dialect.trimmed(text, "trailing", "0"), "trailing", ".")
    return f"case when {text} like '%.%' then {short} else {text} end"


def unpadded(dialect: Dialect, text: str) -> str:
    """Give SQL for a `char(n)` without its trailing spaces, as PostgreSQL compares it."""
    return dialect.trimmed(dialect.cast(text, TEXT), "trailing", " ")


def not_comparable(column: Column) -> ConfigError:
    """Word the error for comparing a column that a mirror holds as text."""
    return ConfigError(
        f"A mirror holds the column {column.field.name} ({column.field.type}) as text, so it "
        "can't compare it as the lake does. Use the lake, or read the rows and compare them in "
        "Python."
    )


def _texts_in(kind: DataType) -> int:
    """Count the `varchar` types in a type, nested ones too."""
    return sum(leaf.name == "varchar" for leaf in kind.leaves())
