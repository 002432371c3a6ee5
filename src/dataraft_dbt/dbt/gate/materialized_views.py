"""Materialized views and dynamic tables, whose query dbt replaces only at a full refresh."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from dataraft_dbt.dbt.artifacts.macros import MacroIndex
from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.code_version import code_index
from dataraft_dbt.dbt.builds.flag_traces import inputs_of, run_file
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.dbt.gate.materializations import is_refreshed, keeps_query, sql_digest
from dataraft_dbt.dbt.gate.timeline import timeline_of
from dataraft_dbt.dbt.gate.upstream import upstream_of


def views_left_in_place(build: BuildResult, node: Node) -> Iterator[Node]:
    """Yield the materialized views in a node's lineage that dbt ran but did not create anew."""
    manifest, timeline = build.manifest, timeline_of(build)
    if "kept queries" not in build.memo:
        build.memo["kept queries"] = {n.unique_id for n in manifest.relations if keeps_query(n)}
    for key in sorted(build.memo["kept queries"] & manifest.lineage(node.unique_id)):
        made = timeline.last(key)
        view = timeline.manifest_of(made.invocation).nodes[key] if made else None
        if not (made and view and view.compiled_code and keeps_query(view)):
            continue
        if not (is_refreshed(view, made.invocation) or _was_created(build, view)):
            yield view


def was_edited(build: BuildResult, view: Node, released: Provenance | None) -> bool:
    """Say whether a view's code has changed since its last known full refresh or release."""
    if definition := upstream_of(build).definition(view):
        return definition != sql_digest(view)
    if released is None or view.unique_id not in released.upstream:
        return False
    if released.node == view.unique_id and released.compiled_sql:
        return released.compiled_sql != sql_digest(view)
    parents = inputs_of(build.manifest, view)
    parts = [view, *(one for one in parents if isinstance(one, Node) and one.is_ephemeral)]
    macros, digests = MacroIndex(build.manifest), code_index(build).upstream(view)
    keys = [key for part in parts for key in (part.unique_id, *macros.used_by(part))]
    return any(digests.get(key) != released.upstream.get(key) for key in keys)


def _was_created(build: BuildResult, view: Node) -> bool:
    """Say whether dbt created the view, which is when the statement it ran holds the query."""
    if build.target_path and view.compiled_code:
        with suppress(OSError, ValueError):
            statement = run_file(build.target_path, view).read_text(encoding="utf-8")
            before, query, after = statement.partition(view.compiled_code.strip())
            # That file is left from an earlier run if dbt had nothing to do.
            is_whole = before.rstrip(" \t\r\n(").lower().endswith("as")
            return bool(query) and is_whole and after.lstrip()[:1] in ("", ";", ")")
    return False
