"""How a table is partitioned, clustered and encrypted, and a new table that is stored alike."""

from __future__ import annotations

from dataraft_dbt.engines.bigquery.catalog import Resource
from dataraft_dbt.engines.bigquery.dialect import BigQueryDialect
from dataraft_dbt.engines.bigquery.session import Session
from dataraft_dbt.engines.errors import QueryError

_DIALECT = BigQueryDialect()


def partitioning_of(table: Resource) -> Resource:
    """Give a table's partitioning by time or by range. It is empty if there is none."""
    return table.get("timePartitioning") or table.get("rangePartitioning") or {}


def all_partitions(table: Resource) -> str:
    """Give a WHERE clause that keeps every row, if the table requires a partition filter."""
    partitioning = partitioning_of(table)
    if not (table.get("requirePartitionFilter") or partitioning.get("requirePartitionFilter")):
        return ""
    column = _DIALECT.quote(partitioning.get("field")) or "_PARTITIONTIME"
    return f" where ({column} is null or {column} is not null)"


def layout_of(table: Resource) -> str:
    """Give the clauses that partition and cluster a copy as the table is.

    Partitions by the time of ingestion can't be copied.
    """
    clauses, partitioning = "", partitioning_of(table)
    if name := partitioning.get("field"):
        column = _DIALECT.quote(name)
        if bounds := partitioning.get("range"):
            steps = ", ".join(str(int(bounds[key])) for key in ("start", "end", "interval"))
            key = f"range_bucket({column}, generate_array({steps}))"
        else:
            columns = {one["name"].lower(): one["type"] for one in table["schema"]["fields"]}
            kind, unit = columns[name.lower()].lower(), partitioning["type"].lower()
            key = column if (kind, unit) == ("date", "day") else f"{kind}_trunc({column}, {unit})"
        clauses = f" partition by {key}"
    if clustered := table.get("clustering", {}).get("fields"):
        clauses += f" cluster by {_DIALECT.quote_all(clustered)}"
    return clauses


def key_of(table: Resource) -> str:
    """Name the customer's key that encrypts a table, without its version. Empty if none does."""
    key: str = table.get("encryptionConfiguration", {}).get("kmsKeyName", "")
    return key.partition("/cryptoKeyVersions/")[0]


def create_like(session: Session, table: str, query: str, like: Resource) -> None:
    """Create a table of a query's rows, with the layout and the encryption key of another."""
    key = key_of(like)
    options = f" options (kms_key_name = {_DIALECT.literal(key)})" if key else ""
    try:
        session.run(f"create table {table}{layout_of(like)}{options} as {query}")
    except QueryError as error:  # a table may have more partitions than one job may write
        if "Too many partitions" not in error.text:
            raise
        clustering = layout_of({k: v for k, v in like.items() if "Partitioning" not in k})
        session.run(f"create table {table}{clustering}{options} as {query}")
