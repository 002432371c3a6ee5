"""Reading a part's file in DuckDB, as the columns `c0`, `c1` and so on."""

from __future__ import annotations

import re
from pathlib import Path

from dataraft_dbt.engines.part_file import Inexact, PartFile, text_column
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import Field


def unglobbed(path: Path | str) -> str:
    """Escape a path so that DuckDB doesn't read it as a glob."""
    return re.sub(r"[*?\[]", r"[\g<0>]", str(path))


def parquet_scan(path: Path | str) -> str:
    """Give the table function that reads exactly this Parquet file."""
    return f"read_parquet({literal(unglobbed(path))}, hive_partitioning = false)"


def by_place(file: PartFile) -> str:
    """Give a query of a part's file whose columns are named by position.

    DuckDB would rename a column whose name differs from another's only in case.
    """
    names = [field.name for field in file.fields]
    values = (
        quote(text_column(names, name)) if name in file.texts else f"#{place}"
        for place, name in enumerate(names, 1)
    )
    listed = ", ".join(f"{value} as c{n}" for n, value in enumerate(values))
    return f"(select {listed} from {parquet_scan(file.path)})"


def typed_rows(file: PartFile) -> str:
    """Give a query of the file's rows, in their order, with the part's names and types."""
    columns = (
        f"cast(c{n} as {field.type}){_collated(field, file)} as {quote(field.name)}"
        for n, field in enumerate(file.fields)
    )
    return f"select {', '.join(columns)} from {by_place(file)}"


def _collated(field: Field, file: PartFile) -> str:
    """Give a column's `collate` clause, if it had one. Refuse a type that can't be restored."""
    if any(leaf.name == "variant" for leaf in field.data_type.leaves()):
        raise Inexact([field], "a mirror holds only a variant's text")
    if not (collation := file.collations.get(field.name)):
        return ""
    if field.data_type.members:
        raise Inexact([field], "it has a collation inside it")
    return f" collate {quote(*collation.split('.'))}"
