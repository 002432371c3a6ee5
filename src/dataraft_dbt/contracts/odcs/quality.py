"""The entries of a `quality` list, as rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from dataraft_dbt.contracts.model import Column, Rule, to_data
from dataraft_dbt.contracts.odcs.draft import Draft, Place
from dataraft_dbt.contracts.odcs.metrics import metric_keys
from dataraft_dbt.contracts.odcs.standard import OURS, Arguments, Quality
from dataraft_dbt.contracts.odcs.thresholds import bounds_of, tolerance, whole_bounds
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Location
from dataraft_dbt.errors import ContractError, did_you_mean

_WARNS = ("info", "warn", "warning", "low", "minor", "trivial")
_METRICS = ("nullValues", "missingValues", "invalidValues", "duplicateValues", "rowCount")
_RULES_OF_3_0 = {
    "nullCheck": "nullValues",
    "nullCount": "nullValues",
    "validValues": "invalidValues",
    "duplicateCount": "duplicateValues",
    "countCheck": "rowCount",
}


class Original(Struct, frozen=True, kw_only=True):
    """The native rule or column that we wrote an entry from. It holds while `fingerprint` fits."""

    fingerprint: str
    rule: Rule | None = None
    column: dict[str, Any] | None = None


def read_quality(
    draft: Draft, listed: Sequence[Quality], place: Place | None, at: Location
) -> None:
    """Add each entry of a `quality` list to the draft."""
    for index, quality in enumerate(listed):
        where = (*at, "quality", index)
        with draft.at(where):
            if not _restore(draft, quality, place, where):
                _translate(draft, quality, place)


def _restore(draft: Draft, quality: Quality, place: Place | None, at: Location) -> bool:
    """Add the native rule that we stored with an entry, unless it was edited. Say if we did."""
    if quality.type == "custom" and quality.engine == OURS:
        draft.keep(decode(draft.document, Rule, quality.implementation, (*at, "implementation")))
        return True
    original = draft.ours(quality, at, Original)
    if original is None or original.fingerprint != quality.fingerprint():
        return False
    if original.rule:
        draft.keep(original.rule)
    elif original.column and place:
        column = decode(draft.document, Column, original.column, at)
        draft.columns[place.column] |= {key: getattr(column, key) for key in to_data(column)}
    else:
        return False
    return True


def _translate(draft: Draft, quality: Quality, place: Place | None) -> None:
    """Add the rule that an entry means in the standard's own terms."""
    bounds, metric = bounds_of(quality), quality.metric or quality.rule
    kind = quality.type or _implied_type(quality, bool(bounds))
    description = None if quality.description is None else str(quality.description)
    label = kind
    if kind == "text":
        keys: dict[str, Any] = {"note": description or quality.name or "A rule in prose."}
        description = None
    elif kind == "custom":
        keys = {"unsupported": f"it is a custom rule for {quality.engine or 'another engine'}"}
    elif kind == "sql":
        keys = _sql_keys(draft, quality, place, bounds)
    else:
        label, keys = metric or kind, _library_keys(draft, quality, place, bounds)
    warns = (quality.severity or "").strip().lower() in _WARNS
    name = quality.name or quality.id
    if not name and not warns and _fold(draft, keys, place):
        return
    name = name or (f"{place.label}.{label}" if place else label)
    draft.add(name, **keys, severity="warn" if warns else "error", description=description)


def _implied_type(quality: Quality, has_operator: bool) -> str:
    """Infer the type of an entry that names none, from the keys that it has."""
    if quality.query is not None:
        return "sql"
    if quality.engine or quality.implementation:
        return "custom"
    is_library = quality.metric or quality.rule or has_operator or quality.valid_values
    return "library" if is_library or quality.arguments != Arguments() else "text"


def _sql_keys(
    draft: Draft, quality: Quality, place: Place | None, bounds: dict[str, Any]
) -> dict[str, Any]:
    """Give the keys of the rule for an entry of the type `sql`."""
    from dataraft_dbt.contracts.odcs.queries import row_condition, rule_query

    if not quality.query:
        raise ContractError("a rule of type sql needs a `query`. Add one.")
    if quality.metric:
        raise ContractError("the rule has both a `query` and a `metric`. Make it two rules.")
    _require_operator(bounds)
    query = rule_query(draft, quality.query, place)
    allowed = tolerance(bounds, percent=False)
    if allowed is not None and (condition := row_condition(query, draft.dialect)):
        return {"check": condition, **allowed}
    return {"measure": query, **bounds}


def _library_keys(
    draft: Draft, quality: Quality, place: Place | None, bounds: dict[str, Any]
) -> dict[str, Any]:
    """Give the keys of the rule for an entry of the type `library`."""
    written = quality.metric or quality.rule
    if not written or quality.query:
        raise ContractError("a library rule needs a `metric`; a `query` needs `type: sql`.")
    metric = _RULES_OF_3_0.get(written, written)
    if metric not in _METRICS:
        if not quality.metric:  # 3.0 allows any word here
            return {"unsupported": f"the library has no rule {written!r}"}
        advice = did_you_mean(metric, _METRICS) or f" The metrics are: {', '.join(_METRICS)}."
        raise ContractError(f"unknown metric {metric!r}.{advice}")
    if not bounds and not quality.metric:
        if metric == "rowCount":
            return {"note": f"{written} has no threshold"}
        bounds = {"values": (0,)}
    _require_operator(bounds)
    unit = (quality.unit or "rows").strip().lower()
    percent = unit in ("percent", "percentage", "%")
    if not (percent or unit in ("rows", "row")) or (percent and metric == "rowCount"):
        advice = did_you_mean(unit, {"rows", "percent"} - {unit}) or " Use rows."
        raise ContractError(f"{metric} can't be counted in {unit!r}.{advice}")
    return metric_keys(draft, metric, quality, place, bounds, percent=percent)


def _require_operator(bounds: dict[str, Any]) -> None:
    """Refuse an entry that has no threshold."""
    if not bounds:
        raise ContractError("the rule has no threshold. Add one, such as `mustBe: 0`.")


def _fold(draft: Draft, keys: dict[str, Any], place: Place | None) -> bool:
    """Store a plain, unnamed rule as a key of its column or of `rows`. Say if that was possible.

    The native format has it there, so the two formats then compare as equal.
    """
    demands = {key: value for key, value in keys.items() if value is not None}
    if demands.get("measure") == "count(*)":
        del demands["measure"]
        ends = whole_bounds(demands)
        if (
            not ends
            or any(draft.rows.get(end) for end in ends)
            or ("max" in ends and "max" in draft.rows)
        ):
            return False
        draft.rows |= ends
        return True
    if place and set(demands) in ({"column", key} for key in ("values", "pattern", "search")):
        del demands["column"]
        draft.set_on_column(place, *demands.popitem())
        return True
    return False
