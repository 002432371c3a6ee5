"""`slaProperties`: freshness and retention are checked, and the rest is listed."""

from __future__ import annotations

import re
from decimal import Decimal

from dataraft_dbt.contracts.model import Freshness
from dataraft_dbt.contracts.odcs.draft import Draft
from dataraft_dbt.contracts.odcs.standard import ServiceLevel, Table
from dataraft_dbt.contracts.odcs.thresholds import as_decimal
from dataraft_dbt.contracts.quantities import duration
from dataraft_dbt.errors import ContractError, did_you_mean
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.text import folded

_FRESHNESS = ("latency", "ly", "freshness")
_RETENTION = ("retention", "re")
_DAYS = {"y": 365, "yr": 365, "year": 365, "years": 365, "mo": 30, "month": 30, "months": 30}
_ISO_UNITS = ("y", "mo", "w", "d", "h", "min", "s")
_ISO = re.compile("P{}{}{}{}(?:T{}{}{})?".format(*(rf"(?:([\d.]+){u})?" for u in "YMWDHMS")))


def read_service_levels(draft: Draft) -> Freshness | None:
    """Return the table's first freshness, and add every other service level as a rule."""
    freshness = None
    for index, level in enumerate(draft.odcs.sla_properties):
        word, name = level.property.lower(), level.id or f"sla.{level.property}"
        element = level.element or draft.odcs.sla_default_element or ""
        promise = f"{level.property}: {level.value} {level.unit or ''}".strip()
        with draft.at(("slaProperties", index)):
            for column in _columns(draft, element):
                if word not in (*_FRESHNESS, *_RETENTION):
                    near = did_you_mean(word, ["latency", "freshness", "retention"])
                    note = f"{promise}.{near}" if near and word != "frequency" else promise
                    draft.add(name, note=note)
                elif column is None:
                    unclear = f"its element {element!r} is not one of the file's table.property"
                    draft.add(name, unsupported=unclear)
                elif not column:
                    draft.add(name, note=f"{promise}, but no `element` names a column to check")
                elif word in _FRESHNESS and freshness is None:
                    freshness = Freshness(column=column, max_age=_span(level))
                else:
                    _add_rule(draft, name, level, quote(column))
    return freshness


def _columns(draft: Draft, element: str) -> list[str | None]:
    """List this table's columns that an element names.

    An empty text stands for the table itself, and None for a name that is unclear.
    """
    found: list[str | None] = []
    for target in map(str.strip, element.split(",")):
        owners = _owners(draft, target) if target else [(draft.table, "")]
        found += [draft.column_named(name) for table, name in owners if table is draft.table][:1]
        if not owners:
            found.append(None)
    return found


def _owners(draft: Draft, target: str) -> list[tuple[Table, str]]:
    """List each table and column that one name in an element may mean."""
    tables = draft.odcs.schema
    names = [(table, name.lower()) for table in tables for name in (table.name, table.stored_name)]
    qualifier, _, column = target.rpartition(".")

    def having(wanted: str) -> list[tuple[Table, str]]:
        return [
            (table, wanted)
            for table in tables
            if any(folded(wanted) in map(folded, (p.name, p.stored_name)) for p in table.properties)
        ]

    return (
        [(t, target[len(name) + 1 :]) for t, name in names if target.lower().startswith(f"{name}.")]
        or having(target)
        or [(table, "") for table, name in names if target.lower() == name]
        or [(table, column) for table, name in names if qualifier.lower().endswith(f".{name}")]
        # The standard's own example calls its table by a name that it doesn't declare.
        or (sole if len(sole := having(column)) == 1 else [])
    )


def _add_rule(draft: Draft, name: str, level: ServiceLevel, column: str) -> None:
    """Add the rule for a retention or freshness level on a column."""
    from dataraft_dbt.contracts.odcs.queries import generated

    oldest = f"current_timestamp - interval '{duration(_span(level)).total_seconds():.0f}' second"
    if level.property.lower() in _RETENTION:
        draft.add(name, check=generated(f"{column} is null or {column} >= {oldest}", draft))
    else:
        draft.add(name, measure=generated(f"max({column}) >= {oldest}", draft), values=[True])


def _span(level: ServiceLevel) -> str:
    """Give a service level's value and unit as a length of time in the native spelling."""
    unit = (level.unit or "d").strip().lower()
    if unit == "m" and level.property.lower() in _RETENTION:
        unit = "mo"
    if iso := _ISO.fullmatch(str(level.value).upper()):
        terms = [(as_decimal(n), u) for n, u in zip(iso.groups(), _ISO_UNITS, strict=True) if n]
    elif as_decimal(level.value) is None:
        return str(level.value)  # such as `24h`
    else:
        terms = [(as_decimal(level.value), unit)]
    if not terms or any(amount is None for amount, _ in terms):
        raise ContractError(f"{level.value!r} is not a length of time. Write it as PT12H or P2D.")
    return " ".join(_term(amount or Decimal(0), unit) for amount, unit in terms)


def _term(amount: Decimal, unit: str) -> str:
    """Spell one amount of time, with months and years converted to days."""
    return f"{amount * _DAYS[unit]:f}d" if unit in _DAYS else f"{amount:f}{unit}"
