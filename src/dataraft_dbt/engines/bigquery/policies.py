"""Refusing a model that shows different readers different rows or values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from dataraft_dbt.engines.bigquery.catalog import Catalog, Resource
from dataraft_dbt.engines.errors import Forbidden
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import PublicationRefused

_MOST_LISTED = 50  # of the tables that a query reads


def faults_of(catalog: Catalog, source: Relation, tables: dict[Relation, Resource]) -> list[str]:
    """Describe each policy on the `tables`, which are those that reading the source reads."""
    if len(tables) >= _MOST_LISTED:
        raise unsure(source, f"BigQuery lists only {_MOST_LISTED} of the tables that it reads")
    faults = []
    for name, table in tables.items():
        subject = str(source) if name == source else f"{source} reads {name}, which"
        guarded = guarded_columns(table.get("schema", {}).get("fields", ()))
        faults += [f"{subject} has a policy tag or a data policy on {one}" for one in guarded]
        try:
            if "VIEW" not in table["type"] and catalog.row_policies(name):
                faults.append(f"{subject} has a row access policy")
        except Forbidden:
            need = f"this account lacks bigquery.rowAccessPolicies.list on {name}"
            raise unsure(source, need) from None
    return faults


def guarded_columns(columns: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Name the columns, at any depth, that have a policy tag or a data policy."""
    for column in columns:
        has_tag = column.get("policyTags", {}).get("names")
        if has_tag or column.get("dataPolicies") or column.get("dataGovernanceTagsInfo"):
            yield column["name"]
        yield from (f"{column['name']}.{one}" for one in guarded_columns(column.get("fields", ())))


def unsure(source: Relation, cause: str) -> PublicationRefused:
    """Word the refusal of a model whose policies can't be looked up."""
    return PublicationRefused(
        "access_policy",
        f"There is no telling whether a policy guards {source}, since {cause}. A release would "
        "show all of its readers what the publisher sees. Grant what is lacking, or make the model "
        "a table in a dataset that this account owns.",
    )
