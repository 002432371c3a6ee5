"""Quick proofs that a key does not repeat."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.sql.text import quote, quote_all
from dataraft_dbt.sql.types import Field

_BITMAP_TYPES = ("tinyint", "smallint", "int", "bigint", "utinyint", "usmallint", "uinteger")
_MAX_BITS = 999_999_999  # DuckDB's limit
_MAX_BITS_PER_ROW = 64


def proves_unique(session: Session, table: str, key: Sequence[Field]) -> bool:
    if len(key) == 1 and key[0].data_type.name in _BITMAP_TYPES:
        column = quote(key[0].name)
        [(low, high, rows)] = session.run(
            f"select min({column}), max({column}), count(*) from {table} as t"
        )
        if low is not None and high - low < min(_MAX_BITS, _MAX_BITS_PER_ROW * rows):
            bounds = ", ".join(f"cast({bound} as {key[0].type})" for bound in (low, high))
            bitmap = f"bitstring_agg({column}, {bounds})"
            return session.run(f"select bit_count({bitmap}) from {table} as t") == [(rows,)]
        return False
    # Values with different hashes differ, and hashes are far smaller to group than text.
    hashes = f"hash({quote_all(field.name for field in key)})"
    return not session.run(
        f"select 1 from {table} as t group by {hashes} having count(*) > 1 limit 1"
    )
