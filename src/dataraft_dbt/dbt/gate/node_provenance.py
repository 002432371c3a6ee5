"""Gathers a node's provenance from a build."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.json_file import SOURCES
from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.code_version import code_index, version_of
from dataraft_dbt.dbt.builds.flag_traces import reads_elsewhere
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.builds.provenance import Provenance, SourceState
from dataraft_dbt.dbt.builds.receipts import FRESHNESS, last_invocation, read_receipts
from dataraft_dbt.dbt.gate.materializations import can_be_refreshed, keeps_rows, sql_digest
from dataraft_dbt.dbt.gate.timeline import Outcome, Timeline, timeline_of
from dataraft_dbt.dbt.gate.upstream import name_tests, upstream_of
from dataraft_dbt.dbt.project.git_state import GitState
from dataraft_dbt.dbt.project.keys import declared_keys
from dataraft_dbt.dbt.project.nodes import downstream_exposures, label_tests, marking, tests_of
from dataraft_dbt.display import some_of
from dataraft_dbt.errors import PublicationRefused

NOT_RUN = "not run"


def describe(build: BuildResult, node: Node) -> tuple[str, Provenance]:
    """Give a node's default `code_version`, and its provenance."""
    manifest, timeline = build.manifest, timeline_of(build)
    made = timeline.last(node.unique_id)
    builder = made.invocation if made else build.last
    is_reused = made is not None and build.results[node.unique_id].status == "reused"
    index = code_index(build if is_reused else timeline.as_of(builder))
    upstream = index.upstream(node)
    all_parents = manifest.parents
    parents = {key: all_parents[key] for key in upstream if key in all_parents}
    outcomes = {
        label: timeline.test_outcome(test, node)
        for label, test in label_tests(tests_of(manifest, node)).items()
    }
    tests = {label: outcome.status if outcome else NOT_RUN for label, outcome in outcomes.items()}
    testers = dict.fromkeys(o.invocation.id for o in outcomes.values() if o)
    tables = [
        key for key in parents if key in manifest.nodes and not manifest.nodes[key].is_ephemeral
    ]
    built = _built_along(build, timeline, node, tables)
    not_built = tuple(key for key in tables if key not in built)
    reused = tuple(key for key in built if build.results[key].status == "reused")
    deferred = any(_is_deferred(timeline, outcome, not_built) for outcome in built.values())
    sources = _freshness(build, [key for key in upstream if key in manifest.sources])

    warnings = _warnings_of(tests)
    if deferred:
        warnings.append("The build ran with --defer, so it may have read another environment.")
    if not_built:
        warnings.append(f"This build did not build what lies upstream: {some_of(not_built)}.")
    if left_out := upstream_of(build).left_out(node):
        warnings.append(f"These tests did not run on all that it read: {name_tests(left_out)}.")
    if reused:
        warnings.append(f"dbt reused earlier tables and their tests' results: {some_of(reused)}.")
    if late := [key for key, state in sources.items() if state.freshness != "pass"]:
        warnings.append(f"These sources did not pass dbt's freshness check: {some_of(late)}.")
    warnings += [text for seed, text in sorted(index.warnings.items()) if seed in upstream]

    as_built = timeline.manifest_of(builder).nodes[node.unique_id]
    git = _git_state(build, builder)
    if other := _built_from_other_code(build, timeline, node):
        fact = f"{some_of(other)} had been built from other code"
        warnings.append(f"Upstream, {fact}.")
        git = GitState(note=f"{git.commit}, but {fact}") if git.commit else git
    return version_of(build, upstream), Provenance(
        dbt_version=builder.run_results.metadata.dbt_version,
        adapter=manifest.adapter,
        invocation_id=builder.id,
        built_at=made.finished_at if made else build.generated_at,
        node=node.unique_id,
        target=build.target,
        tests=tests,
        upstream=upstream,
        compiled_sql=sql_digest(as_built) if as_built.compiled_code else None,
        git_commit=git.commit,
        git_note=git.note,
        deferred=deferred,
        not_built=not_built,
        parents=parents,
        exposures=tuple(downstream_exposures(manifest, node)),
        links=dict(build.links),
        warnings=tuple(warnings),
        pipelines=tuple(run for run in build.pipelines if upstream.keys() & run.sources),
        tested_by=tuple(tester for tester in testers if tester != builder.id),
        reused=reused,
        sources=sources,
        tests_left_out=left_out,
        keys=declared_keys(manifest, node),
        project=manifest.project_name,
        is_marked=marking(node) is not None,
        row_keepers={
            key: can_be_refreshed(manifest.nodes[key])
            for key in tables
            if keeps_rows(manifest.nodes[key])
        },
    )


def with_verdicts(provenance: Provenance, statuses: Mapping[str, str]) -> Provenance:
    """Fill in, by label, the statuses of the tests that ran only on the frozen copy."""
    due = {label: one for label, one in statuses.items() if provenance.tests.get(label) == NOT_RUN}
    warnings = (*_warnings_of(due), *provenance.warnings)
    return replace(provenance, tests=provenance.tests | due, warnings=warnings)


def _warnings_of(tests: Mapping[str, str]) -> list[str]:
    """Word a warning for each test whose status is `warn`."""
    return [f"The dbt test {label} warned." for label in tests if tests[label] == "warn"]


def _built_along(
    build: BuildResult, timeline: Timeline, node: Node, tables: list[str]
) -> dict[str, Outcome]:
    """Give the outcomes of the tables that this build made from the code in the last manifest."""
    places = timeline.places_of([node])
    return {
        key: made
        for key in tables
        if (made := timeline.last(key))
        and made.place in places
        and (
            key == node.unique_id
            or timeline.has_same_code(made.invocation, build.manifest.nodes[key])
        )
    }


def _built_from_other_code(build: BuildResult, timeline: Timeline, node: Node) -> list[str]:
    """List the upstream tables that an earlier command built from other code than today's."""
    nodes = build.manifest.nodes
    readings = timeline.readings(node) if len(build.invocations) > 1 else ()
    return sorted(
        {
            key
            for key, made, _ in readings
            if made and key in nodes and not timeline.has_same_code(made.invocation, nodes[key])
        }
        - {node.unique_id}
    )


def _is_deferred(timeline: Timeline, made: Outcome, not_built: tuple[str, ...]) -> bool:
    """Say whether a node was built with --defer, from dbt's options or else from its SQL."""
    if (defer := made.invocation.conditions.defer) is not None or not not_built:
        return bool(defer)
    manifest = timeline.manifest_of(made.invocation)
    return reads_elsewhere(manifest, manifest.nodes[made.key])


def _git_state(build: BuildResult, builder: Invocation) -> GitState:
    """Give the git state of the project for the invocation that built a node."""
    if build.project_dir is None or build.target_path is None:
        return GitState(build.git_commit)  # the checkout here says nothing of a build elsewhere
    known: dict[Invocation, GitState] = build.memo.setdefault("git", {})
    if builder not in known:
        known[builder] = builder.git_state_in(build.project_dir)
    return known[builder]


def _freshness(build: BuildResult, sources: list[str]) -> dict[str, SourceState]:
    """Give each source's last freshness check on the build's target."""
    if not sources or build.target_path is None:
        return {}
    if "freshness" not in build.memo:
        checks = [one for one in read_receipts(build.target_path) if one.command == FRESHNESS]
        with suppress(PublicationRefused):  # there need be none
            checks.insert(0, last_invocation(build.target_path, build.project_dir, SOURCES))
        build.memo["freshness"] = {
            key: SourceState(result.status.lower(), result.max_loaded_at, check.finished_at)
            for check in sorted(checks, key=lambda one: one.finished_at)
            if check.conditions.target and check.shares_target(build.last)
            for key, result in check.results.items()
        }
    return {key: state for key in sources if (state := build.memo["freshness"].get(key))}
