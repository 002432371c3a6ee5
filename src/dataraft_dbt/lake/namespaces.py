"""The other lakes in a lake's database."""

from __future__ import annotations

import re

from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.settings import LEDGER

_LEDGER_SCHEMA = re.compile(rf"(?i)(?:([\w-]{{1,40}})_)?{LEDGER}")


def other_namespaces(lake: Lake) -> dict[str | None, bool]:
    """Each, with whether this role may act for its owner. None is the lake with no namespace."""
    return {
        found[1] and found[1].lower(): is_ours
        for schema, is_ours in sorted(lake.engine.schemas().items())
        if (found := _LEDGER_SCHEMA.fullmatch(schema))
        and schema.lower() != lake.schema(LEDGER).lower()
    }


def is_production(lake: Lake) -> bool:
    """Every other target of a database is to have a namespace."""
    return not lake.config.namespace


def projects_of(lake: Lake) -> set[str]:
    """The dbt projects and packages whose models it has."""
    return {entry.origin.split(".")[1] for entry in lake.ledger.last_runs()}
