"""The part of the gate that needs the lake, since it remembers failures and records waivers."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.provenance import Failure, Taint
from dataraft_dbt.dbt.gate.materialized_views import views_left_in_place, was_edited
from dataraft_dbt.dbt.gate.upstream import command_to_refill, name_tests, upstream_of
from dataraft_dbt.dbt.project.nodes import relation_of, selector_for
from dataraft_dbt.display import some_of
from dataraft_dbt.engines.abilities import ComparesQueries
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import PublicationRefused
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.incidents import standing_holds
from dataraft_dbt.publication.refusals.objection import Objection
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import DefinedAsset


def qualify(
    lake: Lake, build: BuildResult, assets: Sequence[DefinedAsset], request: Request
) -> None:
    """Refuse assets for what their tables were built from, or add the waivers to their `gates`."""

    @cache
    def has_query(view: Relation, sql: str) -> bool | None:
        engine = lake.engine
        return engine.has_query(view, sql) if isinstance(engine, ComparesQueries) else None

    refused = []
    for asset in assets:
        waivers = request.waivers(asset.name)
        for objection in (
            *_failed_rows(lake, build, asset),
            *_untested_tables(build, asset),
            *_old_queries(lake, build, asset, has_query),
        ):
            if why := waivers.get(objection.name):
                asset.gates = (*asset.gates, objection.waived(why))
            else:
                refused.append(objection)
        if "failed_rows" in waivers:
            asset.taints = ()
    if refused:
        causes = dict.fromkeys(map(str, refused))
        raise PublicationRefused(refused[0].reason, "\n  ".join(causes))


def _failed_rows(lake: Lake, build: BuildResult, asset: DefinedAsset) -> Iterator[Objection]:
    """Object if the asset's tables took in rows that failed a test, unless that was settled."""
    upstream, node = upstream_of(build), asset.node
    settled = {f.test: f.at for f in (asset.current.provenance.settled if asset.current else ())}
    remembered = _remembered(lake, build) if upstream.has_kept_rows(node) else set()
    asset.taints = tuple(
        taint
        for taint in upstream.taints(node, remembered)
        if taint.failure.test not in settled or taint.failure.at > settled[taint.failure.test]
    )
    failures = [*(taint.failure for taint in asset.taints), *upstream.mended(node, remembered)]
    failures += [Failure(test, at) for test, at in settled.items()]
    asset.provenance = replace(asset.provenance, settled=_latest(failures))
    if asset.taints:
        fact, command = upstream.explain(node, asset.taints)
        waive = '`--waive failed_rows="REASON"`'
        remedy = (
            f"Run {command}; or, if the rows are right or were mended, publish once with {waive}."
            if command
            else "dbt can't refresh a snapshot, nor a model with `full_refresh: false`. Mend or "
            f"delete those rows, build again, and publish once with {waive}."
        )
        yield Objection("failed_rows", fact, remedy)


def _remembered(lake: Lake, build: BuildResult) -> set[Taint]:
    """Read the failed rows that the lake's holds record, which outlast a `dbt clean`."""
    known: dict[str | None, set[Taint]] = build.memo.setdefault("remembered", {})
    if (key := lake.ledger.lake_id) not in known:
        known[key] = {taint for hold in standing_holds(lake.ledger) for taint in hold.taints}
    return known[key]


def _latest(failures: Iterable[Failure]) -> tuple[Failure, ...]:
    """Keep only the latest failure of each test."""
    return tuple({one.test: one for one in sorted(failures, key=lambda f: (f.at, f.test))}.values())


def _untested_tables(build: BuildResult, asset: DefinedAsset) -> Iterator[Objection]:
    """Object if the asset read a table none of whose tests has run since it was built."""
    if untested := upstream_of(build).untested(asset.node):
        yield Objection(
            "upstream_tests",
            f"{asset.node.unique_id} read a table whose tests have not run since it was built: "
            f"{name_tests(untested)}",
            f"Run {_build_command(asset.node)}, with no option that excludes tests; "
            "or waive `upstream_tests`.",
        )


def _build_command(node: Node) -> str:
    """Give the command that builds a node with all upstream of it."""
    return f"`dataraft dbt build --select {shlex.quote(selector_for(node))}`"


def _old_queries(
    lake: Lake,
    build: BuildResult,
    asset: DefinedAsset,
    has_query: Callable[[Relation, str], bool | None],
) -> Iterator[Objection]:
    """Object if a materialized view in the asset's lineage still has its old SQL.

    The database's word counts. Where it can't say, what we know of earlier builds must do.
    """
    stale, released = [], asset.current.provenance if asset.current else None
    for view in views_left_in_place(build, asset.node):
        relation = lake.engine.locate(relation_of(view))
        answer = has_query(relation, view.compiled_code or "") if relation else None
        if answer is False or (answer is None and was_edited(build, view, released)):
            stale.append(view)
    if stale:
        has_readers = any(view.unique_id != asset.node.unique_id for view in stale)
        readers = f", and then {_build_command(asset.node)}" if has_readers else ""
        yield Objection(
            "old_query",
            f"The SQL of {some_of([view.unique_id for view in stale])} has changed, but dbt "
            "replaces the query of a materialized view or dynamic table only at a full refresh",
            f"Run {command_to_refill(stale)}{readers}; "
            "or, if the database has the new query, waive `old_query`.",
        )
