"""Gathers a node's provenance from a build."""

from __future__ import annotations

import subprocess

from dataraft_dbt.dbt.artifact_json import as_utc
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.code_version import code_index, digest, version_of
from dataraft_dbt.dbt.gate import some_of
from dataraft_dbt.dbt.manifest import Node
from dataraft_dbt.dbt.nodes import downstream_exposures, label_tests, tests_of
from dataraft_dbt.dbt.provenance import Provenance


def describe_node(build: BuildResult, node: Node) -> tuple[str, Provenance]:
    manifest, results, index = build.manifest, build.results, code_index(build)
    upstream = index.upstream(node)
    all_parents = manifest.parents
    parents = {key: all_parents[key] for key in upstream if key in all_parents}
    tests = {
        label: results[test.unique_id].status if test.unique_id in results else "not run"
        for label, test in label_tests(tests_of(manifest, node)).items()
    }
    not_built = tuple(
        key
        for key in parents
        if key not in results and key in manifest.nodes and not manifest.nodes[key].is_ephemeral
    )
    deferred = bool(build.run_results.args.defer)

    warnings = [f"The dbt test {label} warned." for label in tests if tests[label] == "warn"]
    if deferred:
        warnings.append("The build ran with --defer, so it may have read another environment.")
    if not_built:
        warnings.append(f"This build did not build what lies upstream: {some_of(not_built)}.")
    warnings += [text for seed, text in sorted(index.warnings.items()) if seed in upstream]

    timing = results[node.unique_id].timing if node.unique_id in results else ()
    finished = [as_utc(step.completed_at) for step in timing if step.completed_at]
    return version_of(build, upstream), Provenance(
        dbt_version=manifest.dbt_version,
        adapter=manifest.adapter,
        invocation_id=build.invocation_id,
        built_at=max(finished, default=build.generated_at),
        node=node.unique_id,
        target=build.target,
        tests=tests,
        upstream=upstream,
        compiled_sql=digest(node.compiled_code.strip()) if node.compiled_code else None,
        git_commit=_git_commit(build),
        deferred=deferred,
        not_built=not_built,
        parents=parents,
        exposures=tuple(downstream_exposures(manifest, node)),
        links=dict(build.links),
        warnings=tuple(warnings),
        pipelines=tuple(run for run in build.pipelines if upstream.keys() & run.sources),
    )


def _git_commit(build: BuildResult) -> str | None:
    if build.project_dir is None or build.target_path is None:
        return build.git_commit  # the checkout here says nothing of a build that ran elsewhere
    if "git" not in build.memo:
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        try:
            done = subprocess.run(
                command, cwd=build.project_dir, capture_output=True, check=True, timeout=5
            )
            build.memo["git"] = done.stdout.decode().strip()
        except (OSError, subprocess.SubprocessError):  # no git, no repository or no commit
            build.memo["git"] = None
    commit: str | None = build.memo["git"]
    return commit
