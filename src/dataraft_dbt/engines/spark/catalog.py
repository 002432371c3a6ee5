"""What DESCRIBE EXTENDED says of a table or view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from dataraft_dbt.engines.spark.types import quote

_DETAILS = "# Detailed Table Information"


class Description(Struct, frozen=True):
    """A table or view.

    Attributes:
        details: Its facts by name, such as `Type`, `Comment` and `View Text`.
        layout: The clause that partitions or clusters a new table as this one is, if any.
    """

    details: dict[str, str]
    layout: str

    @property
    def kind(self) -> str:
        """What it is, as DDL calls it."""
        kind = self.details.get("Type", "").lower().replace("_", " ")
        return kind if kind in ("view", "materialized view", "streaming table") else "table"

    @property
    def query(self) -> str:
        """The query of a view or a materialized view, or "" for a table."""
        return self.details.get("View Text", "")


def description_of(rows: Sequence[tuple[Any, ...]]) -> Description:
    """Read the rows of DESCRIBE EXTENDED: columns, and then sections that each have a heading."""
    sections: dict[str, list[tuple[str, str]]] = {}
    section: list[tuple[str, str]] = []
    for name, value, *_ in rows:
        if name.startswith("#") and not value:
            section = sections.setdefault(name, [])
        elif name and name != "# col_name":
            section.append((name, value))
    by_column, clustered = (
        [quote(*name.strip("`").split(".")) for name, _ in sections.get(f"# {one} Information", ())]
        for one in ("Partition", "Clustering")
    )
    partitions = by_column or [how for _, how in sections.get("# Partitioning", ()) if how]
    words, keys = ("cluster by", clustered) if clustered else ("partitioned by", partitions)
    layout = f" {words} ({', '.join(keys)})" if keys else ""
    return Description(dict(sections.get(_DETAILS, ())), layout)
