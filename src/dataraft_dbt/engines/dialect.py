"""The few expressions that engines spell differently. The defaults are standard SQL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dataraft_dbt.sql.types import INTEGERS, TIMESTAMPS, DataType

if TYPE_CHECKING:
    from dataraft_dbt.engines.translation.values import Signature, Spelling


EQUAL_IS_IDENTICAL = INTEGERS | TIMESTAMPS | {"decimal", "boolean", "date", "time", "uuid", "blob"}


class Dialect(ABC):
    """Methods take and give SQL text. One that an engine can't offer raises `ContractError`."""

    name: str
    """sqlglot's name for the dialect, which is also dbt's for the adapter."""

    max_aggregates = 1500
    """How many aggregates one scan may compute."""

    def fits_one_scan(self, aggregates: Sequence[str]) -> bool:
        return len(aggregates) <= self.max_aggregates

    @abstractmethod
    def search(self, text: str, pattern: str) -> str:
        """True where some part of `text` matches `pattern`, which is RE2."""

    @abstractmethod
    def is_nan(self, number: str) -> str: ...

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

    @abstractmethod
    def spellings(self) -> Mapping[Signature, Spelling]:
        """The constructs of translated rule SQL that this engine spells otherwise, or lacks."""

    def own_pattern(self, pattern: str) -> str:
        """A pattern in SQL that was written for this engine, as it is best run."""
        return pattern
