"""The standard's library of metrics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dataraft_dbt.contracts.model import ITEMS, KEYS, VALUES
from dataraft_dbt.contracts.odcs.draft import Draft, Place
from dataraft_dbt.contracts.odcs.standard import Quality, Scalar
from dataraft_dbt.contracts.odcs.thresholds import as_decimal, tolerance
from dataraft_dbt.contracts.odcs.types import physical_type, standard_type
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.standard import quote

_ARGUMENTS = {
    "missingValues": {"missing_values"},
    "invalidValues": {"valid_values", "pattern"},
    "duplicateValues": {"properties"},
}


def metric_keys(
    draft: Draft,
    metric: str,
    quality: Quality,
    place: Place | None,
    bounds: dict[str, Any],
    *,
    percent: bool,
) -> dict[str, Any]:
    """Give the keys of the rule that holds one of the standard's metrics within `bounds`."""
    given = {key for key in quality.arguments.__struct_fields__ if getattr(quality.arguments, key)}
    if given - _ARGUMENTS.get(metric, set()):
        raise ContractError(f"{metric} doesn't take these `arguments`. Change one or the other.")
    if metric == "rowCount":
        return {"measure": "count(*)", **bounds}
    if metric == "duplicateValues":
        return duplicates(draft, quality.arguments.properties, place, bounds, percent=percent)
    if place is None:
        raise ContractError(f"{metric} is about one column. Move the rule under a property.")
    limits = _invalid(draft, quality) if metric == "invalidValues" else _missing(quality, place)
    if "unsupported" in limits:
        return {"unsupported": limits["unsupported"]}
    if (allowed := tolerance(bounds, percent=percent)) is not None:
        subject = place.subject
        if {"pattern", "search"} & set(limits) and place.prop.logical_type not in ("string", None):
            subject["path"] = place.path  # such a rule matches any value by its text
        return {**subject, **limits, **allowed}
    from dataraft_dbt.contracts.odcs.conditions import failing, share
    from dataraft_dbt.contracts.odcs.queries import generated, values_at

    broken = failing("v", limits, "duckdb", read_as=draft.dialect)
    count = f"count(case when {broken} then 1 end)"
    sql = f"select {share(count, 'count(*)') if percent else count} from {values_at(place)}"
    return {"measure": generated(sql, draft), **bounds}


def duplicates(
    draft: Draft,
    names: Sequence[str],
    place: Place | None,
    bounds: dict[str, Any],
    *,
    percent: bool = False,
) -> dict[str, Any]:
    """Give the keys of a rule on the count of values that repeat. NULL never repeats."""
    columns = [draft.column_named(name) for name in names]
    inside = place if place and place.path and not columns else None
    columns = columns or ([place.column] if place else list(draft.columns))
    if not columns:
        raise ContractError("duplicateValues needs columns. List them in `arguments.properties`.")
    if tolerance(bounds, percent=percent) == {} and not inside:
        return {"unique": columns}
    from dataraft_dbt.contracts.odcs.conditions import share
    from dataraft_dbt.contracts.odcs.queries import generated, values_at

    source, key = "{{ this }}", [quote(column) for column in columns]
    if inside:  # items repeat within one row's list, and other values across the rows
        per_row = not {ITEMS, KEYS, VALUES}.isdisjoint(inside.path)
        source, key = values_at(inside, numbered=per_row), ["v", *(["r"] if per_row else [])]
    held = " and ".join(f"k{i} is not null" for i in range(len(key)))
    count = f"count(case when n > 1 and {held} then 1 end)"
    listed = ", ".join(f"{part} as k{i}" for i, part in enumerate(key))
    groups = f"(select {listed}, count(*) as n from {source} group by {', '.join(key)}) as g"
    sql = f"select {share(count, 'sum(n)') if percent else count} from {groups}"
    return {"measure": generated(sql, draft), **bounds}


def present(values: Sequence[Scalar | None]) -> tuple[Scalar, ...]:
    """Leave the nulls out of a list of values."""
    return tuple(value for value in values if value is not None)


def _invalid(draft: Draft, quality: Quality) -> dict[str, Any]:
    """Give the limits that an `invalidValues` metric asks for."""
    listed = quality.arguments.valid_values
    listed = quality.valid_values if listed is None else listed
    limits: dict[str, Any] = {} if listed is None else {"values": present(listed)}
    if quality.arguments.pattern is not None:
        limits |= draft.pattern(quality.arguments.pattern)
    if not limits:
        raise ContractError("invalidValues needs `validValues` or `pattern` under `arguments`.")
    return limits


def _missing(quality: Quality, place: Place) -> dict[str, Any]:
    """Give a `missingValues` metric's limits, with only the markers that the type can hold."""
    markers = present(quality.arguments.missing_values or ())
    # One list, such as [null, '', N/A], is often used for columns that can't hold such text.
    physical = physical_type(place.prop)
    logical = standard_type(physical).get("logicalType") if physical else place.prop.logical_type
    if logical in ("integer", "number"):
        markers = tuple(marker for marker in markers if as_decimal(marker) is not None)
    elif logical in ("date", "timestamp", "time"):
        markers = tuple(marker for marker in markers if str(marker)[:1].isdigit())
    elif logical == "boolean":
        markers = tuple(marker for marker in markers if isinstance(marker, bool))
    return {"nullable": False, "excluded": markers or None}
