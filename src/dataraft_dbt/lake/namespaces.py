"""The other lakes in a lake's database."""

from __future__ import annotations

import re

from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.settings import LEDGER

_LEDGER_SCHEMA = re.compile(rf"(?i)(?:([\w-]{{1,40}})_)?{LEDGER}")


def other_namespaces(lake: Lake) -> dict[str | None, bool]:
    """List the database's other namespaces, each with whether this role may act for its owner.

    None stands for the lake that has no namespace.
    """
    bare = lake.engine.dialect.schema_name(LEDGER)
    return {
        found[1] and found[1].lower(): is_ours
        for schema, is_ours in sorted(lake.engine.schemas().items())
        if (found := _LEDGER_SCHEMA.fullmatch(LEDGER if schema == bare else schema))
        and schema.lower() != lake.schema(LEDGER).lower()
    }


def is_production(lake: Lake) -> bool:
    """Say whether this is the lake with no namespace, which is taken to be production's."""
    return not lake.config.namespace


def projects_of(lake: Lake) -> set[str]:
    """List the dbt projects and packages whose models the lake has published."""
    return {entry.origin.split(".")[1] for entry in lake.ledger.last_runs()}
