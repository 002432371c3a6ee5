"""Which models a publication is of, when its caller names none."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.flags import BUILDING_COMMANDS
from dataraft_dbt.dbt.gate import admit_artifacts, admit_build
from dataraft_dbt.dbt.manifest import Node
from dataraft_dbt.dbt.nodes import asset_of, bundle_of, marked_nodes
from dataraft_dbt.dbt.timeline import timeline_of
from dataraft_dbt.errors import ConfigError, LakeMissing, PublicationRefused
from dataraft_dbt.lake.lake import opened
from dataraft_dbt.publication.whereabouts import with_project_settings


def marked_models(
    given: Any,
    build: BuildResult,
    select: str | Sequence[str] | None,
    bundle: str | None,
    idempotency_key: str | None,
) -> list[str]:
    """Those that `select` names; else the members of the bundle; else those that dbt ran."""
    marked = marked_nodes(build.manifest)
    members = [node for node in marked if bundle and bundle_of(node) == bundle]
    if select is not None:
        return _selected(build, members or marked, select)
    timeline = timeline_of(build)
    ran = [node for node in marked if timeline.last(node.unique_id)]
    if chosen := members or _not_yet_released(given, build, ran, idempotency_key):
        return [node.unique_id for node in chosen]
    admit_build(build)
    if build.last.conditions.is_retry and not build.from_receipts:
        raise PublicationRefused(
            "nothing_marked",
            "`dbt retry` overwrote the results of the build before it, and redid no marked model. "
            "Run both commands as `dataraft dbt ...`, which keeps their artifacts.",
        )
    raise PublicationRefused(
        "nothing_marked",
        "This build built no model that is marked for publication. Name the models, or "
        "give them `meta: {dataraft: true}` in dbt and build again.",
    )


def _selected(build: BuildResult, marked: list[Node], select: str | Sequence[str]) -> list[str]:
    from dataraft_dbt.dbt.selection import selected_among

    if build.project_dir is None:
        raise ConfigError(
            "dbt resolves `select`, and needs its project. Give the project's folder."
        )
    admit_artifacts(build)
    return selected_among(marked, build.project_dir, select, build)


def _not_yet_released(
    given: Any, build: BuildResult, ran: list[Node], key: str | None
) -> list[Node]:
    """Receipts reach back past the last publication, whose models need no second release."""
    builders = [one for one in build.invocations if one.command in BUILDING_COMMANDS]
    earlier = {
        (asset_of(node).lower(), made.finished_at): node.unique_id
        for node in (ran if build.from_receipts and builders else ())
        if (made := timeline_of(build).last(node.unique_id)) and made.invocation is not builders[-1]
    }
    released = set()
    if earlier:
        with suppress(LakeMissing), opened(with_project_settings(given, build)[0]) as lake:
            for entry in lake.ledger.entries(kind="published", built_at={at for _, at in earlier}):
                if entry.built_at and not (key and entry.idempotency_key == key):
                    released.add(earlier.get((entry.asset_key, entry.built_at)))
    bundles = {bundle_of(node) for node in ran if node.unique_id not in released} - {None}
    return [node for node in ran if node.unique_id not in released or bundle_of(node) in bundles]
