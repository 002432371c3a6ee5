"""A table's digest: sums of its rows' SHA-256 hashes, which no order of rows can change."""

from __future__ import annotations

import hashlib
import json

from dataraft_dbt.engines.postgres.columns import columns_of
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.sql.text import quote

METHOD = "sha256-sum-pg1"
# Their wire format is quicker to make than text, and as fixed across versions and restores.
_SENT_AS_BINARY = frozenset(
    {"boolean", "smallint", "int", "bigint", "decimal", "varchar", "char", "blob", "uuid"}
    | {"date", "time", "timestamp", "timestamptz", "interval"}
)


def measure(session: Session, table: str) -> tuple[int, str]:
    fields = [column.field for column in columns_of(session, f"select * from {table}")]
    cells = ", ".join(
        quote("t", f.name) + ("" if f.data_type.name in _SENT_AS_BINARY else "::text")
        for f in fields
    )
    hashed = f"'x' || encode(substr(sha256(record_send(row({cells}))), 1, 16), 'hex')"
    # Without the OFFSET, each row would be hashed once for each sum.
    [(rows, *sums)] = session.rows(
        "select count(*), sum(bits::bit(64)::bigint), sum((bits << 64)::bit(64)::bigint) "
        f"from (select ({hashed})::bit(128) as bits from {table} as t offset 0) as hashes"
    )
    whole = [[(f.name, f.type) for f in fields], rows, [int(total or 0) for total in sums]]
    return rows, f"{METHOD}:{hashlib.sha256(json.dumps(whole).encode()).hexdigest()}"
