"""The gate: a node must have been built whole, then tested, and not built again since."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dataraft_dbt.dbt.artifacts.json_file import RUN_RESULTS
from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.flag_traces import run_file, shortfall_left_in
from dataraft_dbt.dbt.builds.flaws import KEEP_RECEIPTS, SHORTFALLS, spelled
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.builds.receipts import FOLDER, last_invocation, read_receipts
from dataraft_dbt.dbt.gate.timeline import BUILT, Timeline, timeline_of
from dataraft_dbt.dbt.gate.upstream import command_to_refill, upstream_of
from dataraft_dbt.dbt.project.flags import BUILDING_COMMANDS, JUDGED_COMMANDS
from dataraft_dbt.dbt.project.nodes import label_tests, selector_for, tests_of
from dataraft_dbt.display import some_of
from dataraft_dbt.errors import PublicationRefused


def admit_artifacts(build: BuildResult) -> None:
    """Refuse a build from which nothing may be published, not even in part."""
    timeline, last = timeline_of(build), build.last
    flaw = timeline.flaw(last)
    is_alone = len(build.invocations) == 1 and not (build.from_receipts or build.is_listed)
    if flaw and flaw.reason == "invocation_mismatch":
        raise flaw.refusal()
    if is_alone and last.command != "build":
        what = "runs no tests" if last.command in BUILDING_COMMANDS else "overwrote any build's"
        raise PublicationRefused(
            "not_a_build",
            f"These artifacts come from {spelled(last.command)}, which {what}. {KEEP_RECEIPTS}",
        )
    # A command that left no results may have been meant to build anything.
    builders = [one for one in build.invocations if one.command in BUILDING_COMMANDS]
    for newest in (*builders[-1:], build.invocations[-1]):
        if not newest.results and (failure := timeline.flaw(newest)):
            raise failure.refusal()
    if flaw and all(map(timeline.flaw, reversed(build.invocations))):
        raise flaw.refusal()


def admit_build(build: BuildResult, nodes: Sequence[Node] = ()) -> None:
    """Also refuse it if anything failed in the invocations that built and tested these nodes."""
    admit_artifacts(build)
    timeline = timeline_of(build)
    if timeline.failures_in_build_of(nodes):
        raise PublicationRefused(
            "build_failed",
            f"{explain_failure(build, nodes)} To release the models that are sound, publish with "
            "--partial (`partial=True`).",
        )
    if (flaw := timeline.flaw(build.last)) and flaw.reason.startswith("build_"):
        raise flaw.refusal()


def admit_node(build: BuildResult, node: Node) -> None:
    """Refuse a node unless it, all that is upstream of it, and their tests are sound."""
    if node.is_ephemeral:
        raise PublicationRefused(
            "ephemeral",
            f"{node.unique_id} is ephemeral, so it has no table to publish. "
            "Materialize it as a table or a view, or publish a model that reads it.",
        )
    timeline, key = timeline_of(build), node.unique_id
    verb = "dataraft dbt build" if build.from_receipts else "dbt build"
    command = f"`{verb} --select {shlex.quote(selector_for(node))}`"
    if culprits := timeline.culprits(node):
        causes = some_of(list(map(timeline.name, culprits)))
        raise PublicationRefused(
            "build_failed", f"{key} is held by {causes}. Fix what dbt reported, and run {command}."
        )
    made = timeline.last(key)
    if made is None or made.status not in BUILT or made.invocation.command == "clone":
        cause = "it was not selected" if made is None else f"its status is {made.status!r}"
        cause = "it was cloned" if made and made.invocation.command == "clone" else cause
        if made is None and build.last.conditions.is_retry and not build.from_receipts:
            cause = "`dbt retry` overwrote the results of the build before it"
            command += ", or run both commands as `dataraft dbt ...`"
        raise PublicationRefused(
            "not_built", f"This build did not build {key}: {cause}. Run {command}."
        )
    if flaw := timeline.flaw(made.invocation):
        raise flaw.refusal()
    _refuse_hollow_inputs(build, timeline, node, command)
    is_reused = build.results[key].status == "reused"
    if not is_reused and not timeline.has_same_code(made.invocation, node):
        raise PublicationRefused(
            "code_changed",
            f"The code or config of {key}, or of something upstream, changed between "
            f"{spelled(made.invocation.command)} and the later {spelled(build.last.command)}. "
            f"Run {command}.",
        )
    _refuse_untested(build, timeline, node, command)
    upstream = upstream_of(build)
    if failing := upstream.failing_now(node):
        tests = some_of([failure.test for failure in failing])
        raise PublicationRefused(
            "build_failed", f"{key} shows rows that failed {tests}. Fix them, and run {command}."
        )
    # Rows that a model keeps from earlier runs can be waived, so the ledger has a say in those.
    if (taints := upstream.taints(node)) and not upstream.lasting(taints):
        fact, remedy = upstream.explain(node, taints)
        raise PublicationRefused("build_failed", f"{fact}. Run {remedy}.")
    # A view shows whatever its tables hold now.
    for shown in timeline.shown_by(node):
        builder = last.invocation if (last := timeline.last(shown.unique_id)) else build.last
        if was_built_again(build, shown, builder):
            raise PublicationRefused(
                "superseded",
                f"The build of {builder.finished_at:%Y-%m-%d %H:%M:%S} UTC is out of date: "
                f"{build.target_path} shows a later run of {shown.unique_id}. "
                "Publish the latest build, or build again.",
            )


def explain_failure(build: BuildResult, nodes: Sequence[Node] = ()) -> str:
    """Word which nodes failed. dbt's own messages stay in its log, as they can quote data."""
    timeline = timeline_of(build)
    failures = timeline.failures_in_build_of(nodes)
    cause = some_of(list(map(timeline.name, failures)))
    cause = cause or f"dbt exited with code {build.last.conditions.exit_code}"
    is_ours = failures and all(one.key in one.invocation.left_to_us for one in failures)
    fault = "that" if is_ours else "what dbt reported"
    return f"The build did not succeed: {cause}. Fix {fault}, and build again."


def _refuse_untested(build: BuildResult, timeline: Timeline, node: Node, command: str) -> None:
    """Refuse a node that has tests which haven't run on its table since it was built."""
    tests = label_tests(tests_of(build.manifest, node))
    untested = [
        name
        for name, test in tests.items()
        if not (timeline.test_outcome(test, node) or test.unique_id in build.tests_on_copies)
    ]
    outcomes = {name: timeline.last(tests[name].unique_id) for name in untested}
    if deferred := [name for name, o in outcomes.items() if o and timeline.ran_elsewhere(o, node)]:
        raise PublicationRefused(
            "tests_not_run",
            f"With --defer, these tests read another environment's table in the place of "
            f"{node.unique_id}: {some_of(deferred)}. Run {command}.",
        )
    if untested:
        raise PublicationRefused(
            "tests_not_run",
            f"These tests of {node.unique_id} have not run since it was built: "
            f"{some_of(untested)}. Run {command}, with no option that excludes tests.",
        )


def _refuse_hollow_inputs(build: BuildResult, timeline: Timeline, node: Node, command: str) -> None:
    """Refuse a node if it, or a table that it read, was built with --empty or --sample."""
    manifest, left = build.manifest, build.memo.setdefault("shortfalls", {})
    for key, made, _ in timeline.readings(node, through_unbuilt_tables=False):
        reason = made and (flaw := timeline.flaw(made.invocation)) and flaw.reason
        if made is None and build.target_path and key in manifest.nodes:
            if key not in left:
                left[key] = shortfall_left_in(build.target_path, manifest, manifest.nodes[key])
            reason = left[key] and SHORTFALLS[left[key]][0]
        for option, (hollow, _) in SHORTFALLS.items():
            if reason == hollow:
                raise PublicationRefused(
                    hollow,
                    f"{node.unique_id} reads {key}, which was built with --{option}. "
                    f"Run {command}.",
                )
    if incomplete := upstream_of(build).incomplete(node):
        tables, option = incomplete
        raise PublicationRefused(
            SHORTFALLS[option][0],
            f"{node.unique_id} lacks rows: it, or a table that it read, has had no full refresh "
            f"since a run with --{option}. Run {command_to_refill([*tables, node])}.",
        )


def was_built_again(build: BuildResult, node: Node, builder: Invocation) -> bool:
    """Say whether a run after `builder` has built the node's table, or tried to."""
    if build.target_path is None:
        return False
    settled_at, is_all_seen = builder.settled_at, True
    for later in _later_runs(build, build.target_path):
        if later.finished_at <= builder.finished_at or later.is_same(builder):
            continue
        conditions, result = later.conditions, later.results.get(node.unique_id)
        if later.command in JUDGED_COMMANDS:
            is_all_seen &= conditions.exit_code is not None and not conditions.follows_unseen_run
        if later.command not in BUILDING_COMMANDS or not result:
            continue
        if result.status in ("skipped", "reused"):
            continue
        addresses = {builder.conditions.connection, conditions.connection} - {None}
        if len(addresses) < 2 and result.relation_name in (None, node.relation_name):
            return True
        if is_all_seen:
            settled_at = later.settled_at  # it built another target's table from the same file
    # The node's SQL is the only trace of a run that was killed, or whose results are overwritten.
    written = _stamp(run_file(build.target_path, node))
    return bool(written and settled_at and written[0] > settled_at)


def _later_runs(build: BuildResult, folder: Path) -> list[Invocation]:
    """List the invocations that the target folder knows of by now, oldest first."""
    stamps = [_stamp(folder / name) for name in (RUN_RESULTS, FOLDER)]
    if build.memo.get("later stamps") != stamps:
        found = read_receipts(folder) if stamps[1] else []
        found += [last_invocation(folder, None)] if stamps[0] else []
        known = {(one.finished_at, one.id): one for one in reversed(found)}
        # Results that we have seen may be overwritten by the next look.
        build.memo["later"] = known | build.memo.get("later", {})
        build.memo["later stamps"] = stamps
    seen: dict[object, Invocation] = build.memo["later"]
    return sorted(seen.values(), key=lambda one: one.finished_at)


def _stamp(path: Path) -> tuple[float, int] | None:
    """Give a file's time of change and its size, or None if it is missing."""
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime, status.st_size
    return None
