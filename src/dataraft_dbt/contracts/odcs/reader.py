"""An ODCS 3.x document as contracts, one for each table."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from dataraft_dbt.contracts.model import UNNAMED, Column, Contract, Freshness, Misplaced, Rows
from dataraft_dbt.contracts.native import validate
from dataraft_dbt.contracts.odcs.draft import Draft
from dataraft_dbt.contracts.odcs.properties import read_column
from dataraft_dbt.contracts.odcs.quality import read_quality
from dataraft_dbt.contracts.odcs.relationships import read_relationships
from dataraft_dbt.contracts.odcs.service_levels import read_service_levels
from dataraft_dbt.contracts.odcs.standard import Odcs, Options, Quality, Table
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, Location
from dataraft_dbt.errors import did_you_mean

_NEVER_BLANK = frozenset(
    {"required", "unique", "primaryKey", "logicalType", "pattern", "enum", "validValues"}
    | {
        key
        for key in (*Options.__struct_encode_fields__, *Quality.__struct_encode_fields__)
        if key.startswith(("min", "max", "exclusive", "multipleOf", "uniqueItems", "must"))
    }
)


class TableExtras(Struct, frozen=True, kw_only=True):
    """What a contract demands of its table that the standard has no word for.

    Attributes:
        order: The declared columns, in the order in which they must stand.
        columns: Those whose names are patterns.
        key: A key with a column that is no property.
    """

    dialect: str | None = None
    extra_columns: Literal["forbid", "allow"] = "allow"
    order: Sequence[str] | None = None
    columns: Mapping[str, Column] | None = None
    key: Sequence[str] = ()
    max_row_change: int | str | None = None
    freshness: Freshness | None = None


def read_odcs(document: Document, table: tuple[str, ...] = (), dialect: str = UNNAMED) -> Contract:
    """Read the contract of the file's only table, or of the one that a model's names pick."""
    odcs = _decode(document)
    if not odcs.schema:
        raise document.error(("schema",), "the contract describes no table. Add one to `schema`.")
    index = 0 if len(odcs.schema) == 1 else _match(document, odcs.schema, table)
    return _contract(document, odcs, index, dialect)


def odcs_tables(document: Document) -> dict[str, Contract]:
    """Read every table's contract, by the table's `physicalName`, or else its `name`."""
    odcs = _decode(document)
    return {t.stored_name: _contract(document, odcs, i) for i, t in enumerate(odcs.schema)}


def table_names(document: Document) -> set[str]:
    """Give every name, in lower case, that picks one of the file's tables."""
    names = [name.lower() for t in _decode(document).schema for name in (t.name, t.stored_name)]
    return {*names, *(name.rpartition(".")[2] for name in names)}


def _decode(document: Document) -> Odcs:
    """Decode an ODCS 3 file. Refuse another version, or two tables with one name."""
    version = document.data.get("apiVersion") if isinstance(document.data, dict) else None
    if version is not None and not re.fullmatch(r"v?3(\.\d+)*", str(version)):
        raise document.error(("apiVersion",), f"ODCS {version} can't be read. Convert it to v3.")
    document.never_blank = _NEVER_BLANK
    odcs = decode(document, Odcs, document.data)
    seen = set()
    for index, table in enumerate(odcs.schema):
        if not table.stored_name:
            raise document.error(("schema", index), "the table has no `name`. Add one.")
        if table.stored_name.lower() in seen:
            message = f"the table {table.stored_name!r} is declared twice. Keep one."
            raise document.error(("schema", index), message)
        seen.add(table.stored_name.lower())
    return odcs


def _match(document: Document, tables: Sequence[Table], names: tuple[str, ...]) -> int:
    """Give the index of the table that the best of a model's names picks, or refuse."""
    physical = [(table.physical_name or "").lower() for table in tables]
    logical = [table.name.lower() for table in tables]
    for spellings in (physical, logical, [name.rpartition(".")[2] for name in physical]):
        for name in map(str.lower, filter(None, names)):
            if spellings.count(name) > 1:
                message = f"several tables answer to {name!r}. Give one that `physicalName`."
                raise document.error(("schema",), message)
            if name in spellings:
                return spellings.index(name)
    known = [table.stored_name for table in tables]
    listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
    if not names:
        raise document.error(
            ("schema",), f"the contract has several tables. Name one of: {listed}."
        )
    wanted = " or ".join(map(repr, dict.fromkeys(names)))
    advice = did_you_mean(names[0], known) or " Set one's `physicalName` to the model's name."
    raise document.error(
        ("schema",), f"no table is named {wanted}. The file has: {listed}.{advice}"
    )


def _contract(document: Document, odcs: Odcs, index: int, dialect: str = UNNAMED) -> Contract:
    """Read the table at this index as a contract."""
    table, at = odcs.schema[index], ("schema", index)
    draft = Draft(document, odcs, table, dialect)
    extras = draft.ours(table, at, TableExtras) or TableExtras()
    draft.dialect = extras.dialect or draft.dialect
    for position, prop in enumerate(table.properties):
        read_column(draft, prop, (*at, "properties", position))
    read_relationships(draft, table.relationships, None, at)
    read_quality(draft, table.quality, None, at)
    freshness = read_service_levels(draft)
    with draft.at(at):
        columns = {name: Column(**keys) for name, keys in draft.columns.items()}
        columns |= extras.columns or {}
        contract = Contract(
            id=odcs.id,
            version=odcs.version,
            owner=_owner(odcs.team),
            description=None if table.description is None else str(table.description),
            dialect=draft.dialect,
            columns={name: columns[name] for name in extras.order or () if name in columns}
            | columns,
            key=_key(table) or extras.key,
            extra_columns=extras.extra_columns,
            ordered=extras.order is not None,
            rows=Rows(**draft.rows, max_change=extras.max_row_change),
            freshness=freshness or extras.freshness,
            rules=draft.rules,
        )
        try:
            validate(contract)
        except Misplaced as error:
            places: dict[Location, Location] = {
                ("columns", prop.stored_name): (*at, "properties", position)
                for position, prop in enumerate(table.properties)
            }
            raise document.error(places.get(error.location[:2], at), str(error)) from None
    return contract


def _key(table: Table) -> list[str]:
    """List a table's primary key columns in their declared order."""
    parts = [prop for prop in table.properties if prop.primary_key]
    parts.sort(key=lambda prop: max(prop.primary_key_position or 0, 0) or len(table.properties) + 1)
    return [prop.stored_name for prop in parts]


def _owner(team: Any) -> str | None:
    """Name the team's member whose role is owner, or else the team."""
    members = team.get("members") if isinstance(team, dict) else team
    for member in members if isinstance(members, list) else ():
        is_current = (
            isinstance(member, dict) and member.get("username") and not member.get("dateOut")
        )
        if is_current and "owner" in str(member.get("role")).lower():
            return str(member["username"])
    return str(team["name"]) if isinstance(team, dict) and team.get("name") else None
