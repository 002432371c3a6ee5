"""PostgreSQL's spellings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dataraft_dbt.engines.dialect import EQUAL_IS_IDENTICAL, Dialect
from dataraft_dbt.engines.postgres.casts import spelled
from dataraft_dbt.sql.text import literal
from dataraft_dbt.sql.types import FLOATS, DataType

if TYPE_CHECKING:
    from dataraft_dbt.engines.translation.values import Signature, Spelling

_CAN_BE_GROUPED = EQUAL_IS_IDENTICAL | FLOATS | {"interval", "timetz", "jsonb"}
_CACHED_PATTERNS = 32
_PATTERN = re.compile(r"~\*? ('(?:[^']|'')*')")


class PostgresDialect(Dialect):
    name = "postgres"

    def fits_one_scan(self, aggregates: Sequence[str]) -> bool:
        # With more patterns than the server keeps compiled, it compiles each anew for every row.
        patterns = set(_PATTERN.findall(" ".join(aggregates)))
        is_cached = len(patterns) <= _CACHED_PATTERNS or len(aggregates) == 1
        return is_cached and super().fits_one_scan(aggregates)

    def search(self, text: str, pattern: str) -> str:
        from dataraft_dbt.engines.postgres.patterns import for_testing

        return f"({text} ~ {literal(for_testing(pattern))})"

    def is_nan(self, number: str) -> str:
        return f"({number} = 'NaN')"

    def can_be_nan(self, kind: DataType) -> bool:
        return kind.name in FLOATS or kind.name == "decimal"

    def text(self, value: str, kind: DataType) -> str:
        return f'(cast({value} as text) collate "C")'

    def identity(self, value: str, kind: DataType) -> str:
        is_plain = all(leaf.name in _CAN_BE_GROUPED for leaf in kind.leaves())
        return value if is_plain else self.text(value, kind)

    def items(self, value: str) -> str:
        return f"coalesce(array_length({value}, 1), cardinality({value}))"

    def type_name(self, kind: DataType) -> str:
        return spelled(kind)

    def spellings(self) -> Mapping[Signature, Spelling]:
        from dataraft_dbt.engines.postgres.rule_sql import SPELLINGS

        return SPELLINGS
