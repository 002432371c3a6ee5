"""A release's columns in a query, so that a lake and its mirror compare them alike."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import TEXT, DataType, Field


class Column(Struct, frozen=True):
    """`alias` is its name in a query, and `held` its type there, which in a mirror can differ."""

    field: Field
    alias: str
    held: DataType

    @property
    def is_stand_in(self) -> bool:
        """Whether it is held as text, which doesn't compare as its own type does."""
        own = self.field.data_type
        return own.name != "char" and (
            _texts_in(self.held) > _texts_in(own) or bool(own.members and not self.held.members)
        )


def by_position(dialect: Dialect, table: str, fields: Sequence[Field]) -> tuple[str, list[str]]:
    """A query of the table under names of our own, and those names.

    A release's own won't do: DuckDB takes two that differ only in case for one.
    """
    prefix = "_dataraft_"
    while any(field.name.lower().startswith(prefix) for field in fields):
        prefix += "_"
    aliases = [f"{prefix}{place}" for place in range(len(fields))]
    return f"({dialect.renamed(table, [field.name for field in fields], aliases)})", aliases


def columns_of(engine: Engine, table: str, fields: Sequence[Field]) -> tuple[str, list[Column]]:
    """`by_position`, with the types that the engine holds the columns in."""
    rows, aliases = by_position(engine.dialect, table, fields)
    held = [field.data_type for field in engine.describe(f"select * from {rows} as t")]
    return rows, list(map(Column, fields, aliases, held))


def digits(dialect: Dialect, number: str, kind: DataType) -> str:
    """Text that is equal for equal exact numbers. No one type holds them all."""
    text = f"ltrim(replace({dialect.text(number, kind)}, '-0.', '-.'), '0')"
    return f"case when {text} like '%.%' then rtrim(rtrim({text}, '0'), '.') else {text} end"


def unpadded(dialect: Dialect, text: str) -> str:
    """A `char(n)` as PostgreSQL compares it."""
    return f"rtrim({dialect.cast(text, TEXT)}, ' ')"


def not_comparable(column: Column) -> ConfigError:
    return ConfigError(
        f"A mirror holds the column {column.field.name} ({column.field.type}) as text, so it "
        "can't compare it as the lake does. Use the lake, or read the rows and compare them in "
        "Python."
    )


def _texts_in(kind: DataType) -> int:
    return sum(leaf.name == "varchar" for leaf in kind.leaves())
