"""DuckDB's spellings."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.engines.dialect import Dialect
from dataraft_dbt.sql.patterns import to_re2
from dataraft_dbt.sql.text import literal
from dataraft_dbt.sql.types import FLOATS, DataType

_SHORT_LIST = 32


class DuckDbDialect(Dialect):
    name = "duckdb"

    def search(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {literal(to_re2(pattern))})"

    def is_nan(self, number: str) -> str:
        return f"isnan({number})"

    def text(self, value: str, kind: DataType) -> str:
        text = value if kind.name == "varchar" else super().text(value, kind)
        return f'({text} collate "binary")'

    def distinguishing(self, value: str, kind: DataType) -> list[str]:
        if kind.name in FLOATS:
            return [value, f"signbit({value})"]
        if kind.name == "variant":
            return [self.text(value, kind), f"variant_typeof({value})"]
        # The text of a union leaves out its tag.
        return super().distinguishing(value, kind) + [value] * ("union(" in str(kind))

    def is_among(self, text: str, literals: Sequence[str]) -> str:
        if len(literals) > _SHORT_LIST:
            return super().is_among(text, literals)
        # DuckDB calls a function once for each value in a column's dictionary; IN, for each row.
        found = f"list_position([{', '.join(literals)}], {text}) is not null"
        return f"({found} or ({text} is null and null))"

    def items(self, value: str) -> str:
        return f"len({value})"
