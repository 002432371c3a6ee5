"""The gate: only a complete, successful `dbt build` that built a node and ran its tests."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.later_runs import ran_since, rebuilt_since
from dataraft_dbt.dbt.manifest import RELATION_TYPES, Node
from dataraft_dbt.dbt.nodes import label_tests, selector_for, tests_of
from dataraft_dbt.errors import PublicationRefused

_MOST_NAMED = 5


def admit_build(build: BuildResult) -> None:
    """Refuse a build from which nothing may be published."""
    args = build.run_results.args
    if not build.invocation_id or build.manifest.invocation_id != build.invocation_id:
        raise PublicationRefused(
            "invocation_mismatch",
            "manifest.json and run_results.json come from two invocations of dbt: a later "
            "`dbt parse` or `dbt ls`, or a run that was killed or is still going, replaced the "
            "manifest. Run `dbt build` again, and publish before any other dbt command.",
        )
    if args.which != "build":
        command = "docs generate" if args.which == "generate" else args.which
        raise PublicationRefused(
            "not_a_build",
            f"These artifacts come from `dbt {command}`, and only `dbt build` both builds and "
            "tests. Run `dbt build`, and publish before any other dbt command.",
        )
    if args.empty:
        raise PublicationRefused(
            "empty_build",
            "The build ran with --empty, so its tables hold no rows. "
            "Build again without --empty or DBT_EMPTY.",
        )
    if args.sample:
        raise PublicationRefused(
            "sampled_build",
            "The build ran with --sample, so its tables hold only some of their rows. "
            "Build again without --sample or DBT_SAMPLE.",
        )
    if not build.success:
        raise PublicationRefused("build_failed", explain_failure(build))
    if _was_interrupted(build):
        raise PublicationRefused(
            "build_interrupted",
            "The build was interrupted: its results list only the nodes that had finished. "
            "Run `dbt build` again, and let it end.",
        )
    if rebuilt := rebuilt_since(build):
        built = {key for key in build.results if key.partition(".")[0] in RELATION_TYPES}
        if built and built <= rebuilt:
            raise _superseded(build, "everything in it")


def admit_node(build: BuildResult, node: Node) -> None:
    """Refuse a node that an admitted build did not build and test, or that was built again."""
    if node.is_ephemeral:
        raise PublicationRefused(
            "ephemeral",
            f"{node.unique_id} is ephemeral, so it has no table to publish. "
            "Materialize it as a table or a view, or publish a model that reads it.",
        )
    command = f"`dbt build --select {shlex.quote(selector_for(node))}`"
    result = build.results.get(node.unique_id)
    if result is None or result.status != "success":
        cause = f"its status is {result.status!r}" if result else "it was not selected"
        raise PublicationRefused(
            "not_built", f"This build did not build {node.unique_id}: {cause}. Run {command}."
        )
    untested = [
        label
        for label, test in label_tests(tests_of(build.manifest, node)).items()
        if not (outcome := build.results.get(test.unique_id))
        or outcome.status not in ("pass", "warn")
    ]
    if untested:
        raise PublicationRefused(
            "tests_not_run",
            f"This build left out tests of {node.unique_id}: {some_of(untested)}. "
            f"Run {command}, with no option that excludes tests.",
        )
    if node.unique_id in rebuilt_since(build) or ran_since(build, node):
        raise _superseded(build, node.unique_id)


def explain_failure(build: BuildResult) -> str:
    """Which nodes failed. dbt's messages stay in its log, as they can quote data."""
    failed = []
    for result in build.failures:
        node, name = build.manifest.nodes.get(result.unique_id), result.unique_id
        if node and node.resource_type == "test":
            [label] = label_tests([node])
            name = f"test {label}" + (f" on {node.attached_node}" if node.attached_node else "")
        failed.append(f"{name} ({result.status})")
    cause = some_of(failed) or f"dbt exited with code {build.exit_code}"
    return f"The build did not succeed: {cause}. Fix what dbt reported, and build again."


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _was_interrupted(build: BuildResult) -> bool:
    """After Ctrl-C every result is green, but the manifest is still as parsing left it."""
    interrupted = False
    for unique_id in build.results:
        node = build.manifest.nodes.get(unique_id)
        if node is None or node.resource_type == "operation":
            continue
        if node.compiled_code or node.build_path:
            return False
        # A microbatch model may have neither even in a finished build.
        interrupted |= node.config.get("incremental_strategy") != "microbatch"
    return interrupted


def _superseded(build: BuildResult, what: str) -> PublicationRefused:
    return PublicationRefused(
        "superseded",
        f"The build of {build.generated_at:%Y-%m-%d %H:%M:%S} UTC is out of date: "
        f"{build.target_path} shows a later run of {what}. "
        "Publish the latest build, or build again.",
    )
