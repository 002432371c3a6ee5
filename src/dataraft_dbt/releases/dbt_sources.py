"""Releases as source definitions for another dbt project."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

from dataraft_dbt.documents.yaml_text import write_yaml
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ConfigError, ReleaseNotFound
from dataraft_dbt.lake.arguments import as_span
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.ledger.recorded_marks import showable_fields
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.lock_file import locked_release, read_lock
from dataraft_dbt.releases.lookup import current_releases, require_rows
from dataraft_dbt.sql.text import folded, folded_among

if TYPE_CHECKING:
    from dataraft_dbt.mirrors.engine import MirrorEngine


def dbt_sources(
    lake: LakeLike,
    assets: Iterable[str] = (),
    *,
    lock: str | os.PathLike[str] | None = None,
    name: str = "releases",
    max_age: timedelta | str | None = None,
) -> str:
    """Give the YAML that declares releases as a source in another dbt project.

    The source reads the assets' stable views; or a mirror's files, for dbt-duckdb. A dbt source has
    one schema, so views in several give the sources `<name>_<schema>`, and pinned releases in
    several layers `<name>_<layer>`.

    Args:
        assets: By default, all that have a current release, or all that `lock` pins.
        lock: A lock file. The source then reads the releases that it pins.
        name: The dbt source's name.
        max_age: `dbt source freshness` fails if a current release was published longer ago than
            this. By default, the `max_age` of the contract's freshness.
    """
    if lock is not None and max_age is not None:
        raise ConfigError("A pinned release has no freshness. Leave out the lock file or the age.")
    with opened(lake) as reading:
        ledger, names = reading.ledger, [assets] if isinstance(assets, str) else list(assets)
        if lock is None:
            names = names or [h.asset for h in ledger.heads().values() if h.current_release]
            runs = current_releases(ledger, names)
        else:
            runs = [
                locked_release(reading, lock, a) for a in names or read_lock(lock, reading).assets
            ]
            require_rows(ledger, runs)
        if not runs:
            raise ReleaseNotFound(f"{reading.engine.label} has no current release. Publish one.")
        store, tables, layers = reading.store, defaultdict(list), {}
        standing = reading.standing(run.asset for run in runs)
        for run in sorted(runs, key=lambda run: run.asset):
            view = standing.view_of(run.asset) if lock is None else run.release_view.relation
            config = _in_files(reading, run, is_pinned=lock is not None)
            config |= _freshness(reading, run, max_age) if lock is None else {}
            tables[view.schema].append(_table(run, view, config))
            layers[view.schema] = run.definition.layer if lock else view.schema.lower()
        database = {"database": _inert(reading.engine.database)} if store.has_release_views else {}
    sources = [
        {
            "name": name if len(layers) == 1 else f"{name}_{layer}",
            **database,
            "schema": _inert(schema),
            "quoting": {"database": True, "schema": True, "identifier": True},
            "tables": tables[schema],
        }
        for schema, layer in layers.items()
    ]
    return write_yaml({"version": 2, "sources": sources}, for_dbt=True)


def _table(run: Run, view: Relation, config: dict[str, Any]) -> dict[str, Any]:
    """Describe one release's view as a table of a dbt source."""
    described = {folded(name): c.description for name, c in run.contract.columns.items()}
    comments = run.comments.by_column
    columns = [
        {"name": _inert(field.name), "data_type": _inert(field.type.lower())}
        | _description(
            comments.get(field.name) or described.get(folded_among(field.name, described))
        )
        for field in showable_fields(run)
    ]
    return {
        "name": _inert(run.asset),
        "identifier": _inert(view.name.replace('"', '""')),
        **_description(run.comments.text or run.contract.description),
        **({"config": config} if config else {}),
        "columns": columns,
    }


def _mirror_of(lake: Lake) -> MirrorEngine | None:
    """Give the lake's engine if the lake is a mirror, and otherwise None."""
    return None if lake.store.has_release_views else cast("MirrorEngine", lake.engine)


def _in_files(lake: Lake, run: Run, is_pinned: bool) -> dict[str, Any]:
    """Give the `meta` that tells dbt-duckdb which of a mirror's files hold the release."""
    if not (mirror := _mirror_of(lake)):
        return {}
    view = run.release_view
    location = mirror.readable_elsewhere(view) if is_pinned else mirror.current_file(run.asset)
    # dbt-duckdb formats it, and a `$` is simpler to escape in Jinja than a brace.
    escaped = _inert(location.replace("$", "$$"))
    return {"meta": {"external_location": escaped, "formatter": "template"}}


def _freshness(lake: Lake, run: Run, max_age: timedelta | str | None) -> dict[str, Any]:
    """Give the table's freshness config. Without an age, the consumer's project may set one."""
    query = (_mirror_of(lake) or lake.ledger).published_at_query(run.asset)
    config: dict[str, Any] = {"loaded_at_query": _inert(query)}
    agreed = run.contract.freshness
    if (age := agreed.max_age if agreed and max_age is None else max_age) is not None:
        minutes = max(math.ceil(as_span(age) / timedelta(minutes=1)), 1)
        config["freshness"] = {"error_after": {"count": minutes, "period": "minute"}}
    return config


def _description(text: str | None) -> dict[str, Any]:
    """Give a `description` entry, or no entry for an empty text."""
    return {"description": _inert(text)} if text else {}


def _inert(text: str) -> str:
    """Escape what Jinja would take for a tag, since dbt renders these files with Jinja."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)
