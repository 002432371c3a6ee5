"""Reading ODCS relationships as foreign keys.

A target in another table of the contract means the asset with that table's name.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from dataraft_dbt.contracts.model import Reference
from dataraft_dbt.contracts.odcs.draft import Draft, Place
from dataraft_dbt.contracts.odcs.standard import Relationship, Table
from dataraft_dbt.documents.yaml_text import Location
from dataraft_dbt.errors import ContractError, did_you_mean


class RelationshipExtras(Struct, frozen=True, kw_only=True):
    """The name of a relationship's rule, which the standard has no word for."""

    name: str


def read_relationships(
    draft: Draft, listed: Sequence[Relationship], place: Place | None, at: Location
) -> None:
    """Add each of a table's or a property's relationships to the draft."""
    for index, relationship in enumerate(listed):
        where = (*at, "relationships", index)
        with draft.at(where):
            extras = draft.ours(relationship, where, RelationshipExtras)
            _read(draft, relationship, place, extras.name if extras else relationship.id)


def _read(draft: Draft, link: Relationship, place: Place | None, name: str | None) -> None:
    """Add one relationship, as a column's `references` or as a rule."""
    if bool(link.source) == bool(place):
        raise ContractError("a table's relationship needs `from`, and a property's takes none.")
    columns = [place.column] if place else [_own_column(draft, one) for one in link.source]
    if len(columns) != len(link.to) and not (place and link.to):
        raise ContractError("`from` and `to` must name equally many properties.")
    label = f"{place.label if place else '_'.join(columns)}.references"
    for targets in [[one] for one in link.to] if place else [list(link.to)]:
        if any("#" in target.lstrip("#") for target in targets):
            cause = "it points into another file; write the target as asset.column"
            draft.add(name or label, unsupported=cause)
            continue
        found = [_resolve(draft, target) for target in targets]
        table, to = found[0][0], [column for _, column in found]
        if any(other != table for other, _ in found):
            raise ContractError("a key can point at only one table. Split the relationship.")
        asset = table if isinstance(table, str) else table.stored_name
        if table is draft.table or (place and place.path):
            query = _orphans(draft, place, columns, "" if table is draft.table else asset, to)
            draft.add(name or label, query=query)
        elif (
            place
            and not name
            and "references" not in draft.columns[place.column]
            and "." not in asset
        ):
            draft.columns[place.column]["references"] = f"{asset}.{to[0]}"
        else:
            draft.add(name or label, references=Reference(columns=columns, asset=asset, to=to))


def _orphans(
    draft: Draft, place: Place | None, columns: list[str], asset: str, to: list[str]
) -> str:
    """Give a query of the key values that `asset` lacks. An empty `asset` means this table."""
    from dataraft_dbt.contracts.odcs.conditions import orphans
    from dataraft_dbt.contracts.odcs.queries import generated, identifier, placeholder, values_at

    source = "{{ this }}"
    if place and place.path:
        # Under the column's name, so that a sensitive column stays out of the sample.
        source = f"(select v as {identifier(place.column)} from {values_at(place)})"
    shown = ", ".join(f"child.{identifier(column)}" for column in columns)
    rows = orphans(source, columns, placeholder(asset), to, "duckdb")
    return generated(f"select {shown} {rows}", draft)


def _own_column(draft: Draft, source: str) -> str:
    """Resolve a relationship's `from` to a column of this table."""
    table, column = _resolve(
        draft, source if {".", "/"} & set(source) else f"{draft.table.name}.{source}"
    )
    if table is not draft.table:
        raise ContractError(f"`from` must name a property of {draft.table.name}, not {source!r}.")
    return column


def _resolve(draft: Draft, target: str) -> tuple[Table | str, str]:
    """Resolve `table.property` to a table of the file or an asset's name, and a column."""
    steps = target.lstrip("#/").split("/")
    if len(steps) == 1:
        name, _, column = target.partition(".")
        if not name or not column:
            raise ContractError(f"{target!r} is no property. Write it as table.property.")
        table = draft.table_named(name)
        return (table, draft.column_named(column, table)) if table else (name, column)
    known = {
        f"schema/{table.id or table.name}/properties/{prop.id or prop.name}": (
            table,
            prop.stored_name,
        )
        for table in draft.odcs.schema
        for prop in table.properties
    }
    if (path := "/".join(steps)) not in known:
        raise ContractError(f"the file has no column {target!r}.{did_you_mean(path, known)}")
    return known[path]
