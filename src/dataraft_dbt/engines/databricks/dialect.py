"""Where Databricks' spellings differ from Spark's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from dataraft_dbt.engines.spark.dialect import SparkDialect
from dataraft_dbt.engines.spark.exact_values import without_collation
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import DataType


class DatabricksDialect(SparkDialect):
    """Spark's SQL, for tables that have small integers and collations."""

    name = "databricks"
    widened: ClassVar = {}

    def commenting(self, view: str, texts: Iterable[tuple[str, str]]) -> list[str]:
        return Dialect.commenting(self, view, texts)

    def uncollated(self, value: str, kind: DataType) -> str:
        return without_collation(value) if kind.name in ("varchar", "char") else value
