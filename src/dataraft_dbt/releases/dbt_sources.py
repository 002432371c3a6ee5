"""Releases as source definitions for another dbt project."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

from dataraft_dbt.documents.yaml_text import write_yaml
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError, ReleaseNotFound
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.sensitivity import showable_fields
from dataraft_dbt.releases.finding import current_releases, require_rows
from dataraft_dbt.releases.lock_file import locked_release, read_lock
from dataraft_dbt.sql.text import folded, folded_among


def dbt_sources(
    lake: LakeLike,
    assets: Iterable[str] = (),
    *,
    lock: str | os.PathLike[str] | None = None,
    name: str = "releases",
) -> str:
    """The YAML of a dbt source over the assets' stable views, or over the releases in a lock file.

    A dbt source has one schema, so pins in several layers give the sources `<name>_<layer>`.
    """
    with opened(lake) as reading:
        ledger, names = reading.ledger, [assets] if isinstance(assets, str) else list(assets)
        if not reading.store.has_release_views:
            raise LakeError("A mirror has no views for dbt to read. Use the lake itself.")
        if lock is None:
            names = names or [h.asset for h in ledger.heads().values() if h.current_release]
            runs = current_releases(ledger, names)
            views = [reading.store.stable_view(run.asset) for run in runs]
        else:
            runs = [
                locked_release(reading, lock, a) for a in names or read_lock(lock, reading).assets
            ]
            views = [run.release_view.relation for run in runs]
            require_rows(ledger, runs)
        if not runs:
            raise ReleaseNotFound(f"{reading.engine.label} has no current release. Publish one.")
        database = reading.engine.database
    pairs = sorted(zip(runs, views, strict=True), key=lambda pair: pair[0].asset)
    layers = {view.schema: run.definition.layer for run, view in pairs}
    sources = [
        {
            "name": name if len(layers) == 1 else f"{name}_{layer}",
            "database": _inert(database),
            "schema": _inert(schema),
            "quoting": {"database": True, "schema": True, "identifier": True},
            "tables": [_table(run, view) for run, view in pairs if view.schema == schema],
        }
        for schema, layer in layers.items()
    ]
    return write_yaml({"version": 2, "sources": sources}, for_dbt=True)


def _table(run: Run, view: Relation) -> dict[str, Any]:
    described = {folded(name): c.description for name, c in run.contract.columns.items()}
    columns = [
        {"name": _inert(field.name), "data_type": _inert(field.type.lower())}
        | _description(described.get(folded_among(field.name, described)))
        for field in showable_fields(run)
    ]
    names = {"name": _inert(run.asset), "identifier": _inert(view.name.replace('"', '""'))}
    return names | _description(run.contract.description) | {"columns": columns}


def _description(text: str | None) -> dict[str, Any]:
    return {"description": _inert(text)} if text else {}


def _inert(text: str) -> str:
    """dbt renders these files with Jinja, so a brace that would start a tag is printed by one."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)
