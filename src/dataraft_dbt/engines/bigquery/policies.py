"""Refusing a model that shows different readers different rows or values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dataraft_dbt.engines.bigquery.catalog import Catalog, Resource
from dataraft_dbt.engines.errors import Forbidden
from dataraft_dbt.engines.policies import calls_in, faults_beneath, subject
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import PublicationRefused

_MOST_LISTED = 50  # of the tables that a query reads
_ABOUT_THE_READER = ("session_user", "secure_context")


def faults_of(catalog: Catalog, source: Relation, tables: dict[Relation, Resource]) -> list[str]:
    """Describe each policy on the `tables`, which are those that reading the source reads."""
    if len(tables) >= _MOST_LISTED:
        raise unsure(source, f"BigQuery lists only {_MOST_LISTED} of the tables that it reads")
    faults = _calls_about_the_reader(catalog, source, tables[source])
    for name, table in tables.items():
        it = subject(source, name)
        guarded = _guarded_columns(table.get("schema", {}).get("fields", ()))
        faults += [f"{it} has a policy tag or a data policy on {one}" for one in guarded]
        try:
            if "VIEW" not in table["type"] and catalog.row_policies(name):
                faults.append(f"{it} has a row access policy")
        except Forbidden:
            need = f"this account lacks bigquery.rowAccessPolicies.list on {name}"
            raise unsure(source, need) from None
    return faults


def _calls_about_the_reader(catalog: Catalog, source: Relation, resource: Resource) -> list[str]:
    """Describe each view that asks who reads it, be it the source or one that the source reads."""

    def inspect(name: Relation) -> tuple[list[str], set[Relation]]:
        try:
            found = resource if name == source else catalog.find(name) or {}
        except Forbidden:
            raise unsure(source, f"this account may not look at {name}") from None
        query = found.get("view", {}).get("query", "")
        calls = calls_in(query, "bigquery", _ABOUT_THE_READER)
        return calls, _named_in(query, source, name.database)

    return faults_beneath(source, inspect)


def _named_in(query: str, source: Relation, project: str | None) -> set[Relation]:
    """List the tables and views that a view's query names. A dry run lists only the tables."""
    if not query:
        return set()
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError

    try:
        tables = list(parse_one(query, read="bigquery").find_all(exp.Table))
    except (SqlglotError, RecursionError):
        raise unsure(source, "dataraft can't read the SQL of a view in it") from None
    plain = (one for one in tables if one.db and re.fullmatch(r"[\w -]+", one.name))
    return {Relation(one.db, one.name, one.catalog or project) for one in plain}


def _guarded_columns(columns: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Name the columns, at any depth, that have a policy tag or a data policy."""
    for column in columns:
        has_tag = column.get("policyTags", {}).get("names")
        if has_tag or column.get("dataPolicies") or column.get("dataGovernanceTagsInfo"):
            yield column["name"]
        for member in _guarded_columns(column.get("fields", ())):
            yield f"{column['name']}.{member}"


def unsure(source: Relation, cause: str) -> PublicationRefused:
    """Word the refusal of a model whose policies can't be looked up."""
    return PublicationRefused(
        "access_policy",
        f"There is no telling whether a policy guards {source}, since {cause}. A release would "
        "show all of its readers what the publisher sees. Grant what is lacking, or make the model "
        "a table in a dataset that this account owns.",
    )
