"""A table's properties: columns, and the values nested inside them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import timezone
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct
from msgspec.structs import asdict, replace

from dataraft_dbt.contracts.model import ITEMS, KEYS, VALUES, Column, Length
from dataraft_dbt.contracts.odcs.draft import Draft, Place
from dataraft_dbt.contracts.odcs.metrics import duplicates, present
from dataraft_dbt.contracts.odcs.quality import read_quality
from dataraft_dbt.contracts.odcs.relationships import read_relationships
from dataraft_dbt.contracts.odcs.standard import EnumValue, Options, Property
from dataraft_dbt.contracts.odcs.types import logical_type, physical_type, same_type
from dataraft_dbt.contracts.quantities import moment
from dataraft_dbt.documents.yaml_text import Location
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import folded


class ColumnExtras(Struct, frozen=True, kw_only=True):
    """The keys of a column that the standard has no word for."""

    type: str | None = None
    coerce: bool | None = None
    required: bool | None = None
    nulls_collide: bool | None = None
    nan: Literal["invalid", "missing", "largest"] | None = None


def read_column(draft: Draft, prop: Property, at: Location) -> None:
    """Add a top-level property to the draft as a column, with all its rules."""
    name = prop.stored_name
    with draft.at(at):
        if not name:
            raise ContractError("the property has no `name`. Add one.")
        if folded(name) in map(folded, draft.columns):
            raise ContractError(f"the column {name!r} is declared twice. Keep one.")
        if prop.semantic_type == "measure":
            draft.add(f"{name}.measure", note="it is an aggregate, and no stored column")
            return
        description = None if prop.description is None else str(prop.description)
        keys = draft.columns[name] = {"nullable": not prop.required, "description": description}
        if prop.unique:
            keys["unique"] = True
        _read(draft, Place(prop, name), at)
        extras = draft.ours(prop, at, ColumnExtras) or ColumnExtras()
        extras = replace(extras, type=None) if prop.physical_type else extras
        keys |= {key: value for key, value in asdict(extras).items() if value is not None}
        Column(**draft.columns[name])


def _read(draft: Draft, place: Place, at: Location) -> None:
    """Add one property's type, limits and rules to the draft, and then those of its children."""
    prop = place.prop
    # datacontract-cli keeps the Data Contract Specification's `pii` as a custom property.
    is_pii = any(
        one.property == "pii" and str(one.value).lower() == "true" for one in prop.custom_properties
    )
    if is_pii or (prop.classification or "public").strip().lower() != "public":
        draft.columns[place.column]["sensitive"] = True
    declared = _read_type(draft, place)
    if place.path:
        if prop.required or prop.primary_key:
            draft.add(f"{place.label}.not_null", **place.subject, nullable=False)
        if prop.unique or prop.primary_key:
            draft.add(f"{place.label}.unique", **duplicates(draft, (), place, {"values": (0,)}))
    with draft.at((*at, "logicalTypeOptions")):
        _read_options(draft, place, declared)
    if prop.enum is not None:
        listed = [one.value if isinstance(one, EnumValue) else one for one in prop.enum]
        draft.set_on_column(place, "values", present(listed))
    read_quality(draft, prop.quality, place, at)
    read_relationships(draft, prop.relationships, place, at)
    for step, inner, where in _children(prop):
        with draft.at((*at, *where)):
            if not step:
                raise ContractError("the property has no `name`. Add one.")
            _read(draft, Place(inner, place.column, (*place.path, step)), (*at, *where))


def _children(prop: Property) -> Iterator[tuple[str, Property, Location]]:
    """Yield each property nested in this one, with its step of the path and its place."""
    required = {folded(name) for name in prop.logical_type_options.required}
    for index, inner in enumerate(prop.properties):
        inner = replace(inner, required=True) if folded(inner.name) in required else inner
        yield inner.stored_name, inner, ("properties", index)
    listed = {folded(inner.name) for inner in prop.properties}
    for name in prop.logical_type_options.required:
        if folded(name) not in listed:
            yield name, Property(name=name, required=True), ("logicalTypeOptions", "required")
    if prop.items:
        yield ITEMS, prop.items, ("items",)
    if prop.map and prop.map.key:
        yield KEYS, prop.map.key, ("map", "key")
    if prop.map and prop.map.value:
        yield VALUES, prop.map.value, ("map", "value")


def _read_type(draft: Draft, place: Place) -> str | None:
    """Declare a property's type from its physical or logical type, and return it."""
    prop = place.prop
    physical = None if draft.has_foreign_types else physical_type(prop)
    is_3_0 = draft.odcs.api_version.lstrip("v").startswith("3.0")
    declared = physical or logical_type(prop, is_3_0=is_3_0)
    if declared:
        draft.set_on_column(place, "type", declared)
    elif place.path and not prop.required:
        draft.add(f"{place.label}.exists", **place.subject)
    if prop.physical_type and not physical and prop.physical_type.lower() != prop.logical_type:
        note = f"{prop.physical_type} is not a type of DuckDB, PostgreSQL or Trino"
        if draft.has_foreign_types:
            note = f"{prop.physical_type} is the type on {draft.dialect}"
        draft.add(f"{place.label}.physicalType", note=note)
    return declared


def _read_options(draft: Draft, place: Place, declared: str | None) -> None:
    """Add the limits in a property's `logicalTypeOptions` to the draft."""
    options, inside = place.prop.logical_type_options, {"column": place.column, "path": place.path}
    for key, bound in _bounds(options):
        draft.set_on_column(place, key, _in_zone(bound, options, declared))
    sizes = [(options.min_length, options.max_length), (options.min_items, options.max_items)]
    for low, high in [*sizes, (options.dimensions, options.dimensions)]:
        if low is not None or high is not None:
            draft.set_on_column(place, "length", Length(min=low, max=high))
    if options.min_properties is not None or options.max_properties is not None:
        length = Length(min=options.min_properties, max=options.max_properties)
        draft.add(f"{place.label}.properties", **inside, length=length)
    if options.unique_items:
        draft.add(f"{place.label}.unique_items", **inside, unique_items=True)
    if options.multiple_of is not None:
        draft.set_on_column(place, "multiple_of", options.multiple_of)
    if options.enum is not None:
        draft.set_on_column(place, "values", present(options.enum))
    if options.pattern is not None:
        [(key, pattern)] = draft.pattern(options.pattern).items()
        if key == "unsupported":
            draft.add(f"{place.label}.search", unsupported=pattern)
        else:
            draft.set_on_column(place, key, pattern)
    labels = {"format": options.format, "elementType": options.element_type}
    for key, label in (labels | {"normalized": options.normalized}).items():
        if label:
            draft.add(f"{place.label}.{key}", note=f"{key}: {label} is a label")


def _bounds(options: Options) -> Iterator[tuple[str, Any]]:
    """Yield the minimum and the maximum as the model's keys, inclusive or exclusive."""
    for key, strict_key, bound, strict in [
        ("min", "above", options.minimum, options.exclusive_minimum),
        ("max", "below", options.maximum, options.exclusive_maximum),
    ]:
        flag = {"true": True, "false": False}.get(str(strict).lower())  # as 3.0 writes it
        if flag and bound is None:
            raise ContractError(f"an exclusive bound of true needs `{key}imum`. Add it.")
        if bound is not None:
            yield strict_key if flag else key, bound
        if strict is not None and flag is None:
            yield strict_key, strict


def _in_zone(bound: Any, options: Options, declared: str | None) -> Any:
    """Apply `defaultTimezone` to a bound. It is the zone of the bound or column that has none."""
    if not options.default_timezone or not re.match(r"\d{4}-", str(bound)):
        return bound
    try:
        zone = ZoneInfo(options.default_timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        name = options.default_timezone
        raise ContractError(f"unknown time zone {name!r}. Write it as in Europe/Paris.") from None
    has_offset = re.search(r"(?i):\d\d(\.\d+)? *(z|utc|[-+][\d:]+)$", bound.strip())
    is_zoned = options.timezone or same_type(declared, "timestamptz")
    try:
        if is_zoned and not has_offset:
            return moment(bound).replace(tzinfo=zone).astimezone(timezone.utc).isoformat()
        if has_offset and not is_zoned:
            return moment(bound).astimezone(zone).replace(tzinfo=None).isoformat()
    except OverflowError:
        pass  # at the very ends of the calendar, where a few hours decide nothing
    return bound
