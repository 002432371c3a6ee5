"""What makes an invocation's results worthless, however green they are."""

from __future__ import annotations

from typing import NamedTuple

from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.flag_traces import Shortfall, shortfall_of
from dataraft_dbt.dbt.builds.invocation import Invocation, failures_of, is_dbt_2, left_no_results
from dataraft_dbt.dbt.builds.receipts import logged_by
from dataraft_dbt.errors import PublicationRefused

KEEP_RECEIPTS = (
    "Run each dbt command as `dataraft dbt ...`, which keeps their artifacts; or run `dbt build` "
    "again, and publish before any other dbt command."
)
SHORTFALLS: dict[Shortfall, tuple[str, str]] = {
    "empty": ("empty_build", "no rows"),
    "sample": ("sampled_build", "only some of their rows"),
}


class Flaw(NamedTuple):
    """Why nothing may be published from an invocation: a refusal's reason and its message."""

    reason: str
    message: str

    def refusal(self) -> PublicationRefused:
        """Make the error that refuses a publication for this flaw."""
        return PublicationRefused(self.reason, self.message)


def flaw_of(build: BuildResult, invocation: Invocation) -> Flaw | None:
    """Find what makes an invocation unfit to publish from, or give None."""
    conditions = invocation.conditions
    if invocation.source is None:
        return Flaw("build_failed", str(left_no_results(invocation)))
    manifest = build.manifest if invocation is build.last else invocation.manifest
    if not invocation.has_its_manifest:
        logged = logged_by(
            manifest.metadata, build.project_dir, invocation.run_results.args.log_path
        )
        command = spelled(logged.command) if logged and logged.command else None
        later = command or "such as `dbt source freshness`, `dbt parse` or `dbt ls`"
        return Flaw(
            "invocation_mismatch",
            f"manifest.json and run_results.json come from two invocations of dbt: a later "
            f"command, {later}, overwrote the build's manifest. {KEEP_RECEIPTS}",
        )
    shortfall = shortfall_of(invocation, build.project_dir)
    if shortfall and getattr(conditions, shortfall):
        reason, holds = SHORTFALLS[shortfall]
        return Flaw(
            reason,
            f"The build ran with --{shortfall}, so its tables hold {holds}. "
            f"Build again without --{shortfall} or DBT_{shortfall.upper()}.",
        )
    if shortfall:
        reason, holds = SHORTFALLS[shortfall]
        return Flaw(
            reason,
            f"The build looks like one with --{shortfall}, whose tables hold {holds}. Build again "
            f"without --{shortfall}, as `dataraft dbt build`, which records dbt's options.",
        )
    if conditions.exit_code not in (0, 1) and _was_interrupted(invocation):
        return Flaw(
            "build_interrupted",
            "The build was interrupted: its results list only the nodes that had finished. "
            "Run `dbt build` again, and let it end.",
        )
    if conditions.exit_code and (
        conditions.exit_code != 1 or not failures_of(invocation, manifest)
    ):
        return Flaw(
            "build_failed",
            f"The build did not succeed: dbt exited with code {conditions.exit_code}. "
            "Fix what dbt reported, and build again.",
        )
    if conditions.exit_code is None and _failed_unreported(build, invocation, manifest):
        return Flaw(
            "build_failed",
            "The build did not succeed: dbt's log shows a failure that its results leave out. "
            "Fix what dbt reported, and build again.",
        )
    return None


def spelled(command: str) -> str:
    """Spell a command as people type it, from its name in dbt's artifacts."""
    whole = {"generate": "docs generate", "docs": "docs generate", "freshness": "source freshness"}
    return f"`dbt {whole.get(command, command)}`"


def _failed_unreported(build: BuildResult, invocation: Invocation, manifest: Manifest) -> bool:
    """Say whether dbt's log shows a failure that the invocation's results leave out.

    That happens when an `on-run-end` hook fails before dbt 1.9, or Ctrl-C follows only
    microbatches.
    """
    if is_dbt_2(invocation.run_results) or failures_of(invocation, manifest):
        return False
    results = invocation.run_results
    logged = logged_by(results.metadata, build.project_dir, results.args.log_path)
    return bool(logged and logged.failed_command)


def _was_interrupted(invocation: Invocation) -> bool:
    """Say whether Ctrl-C ended a run of dbt 1, which leaves the manifest as parsing left it.

    dbt 2 reports errors in that case.
    """
    if is_dbt_2(invocation.run_results):
        return False
    interrupted = False
    for unique_id, result in invocation.results.items():
        node = invocation.manifest.nodes.get(unique_id)
        if node is None or node.resource_type == "operation":
            continue
        if node.compiled_code or node.build_path:
            return False
        # A microbatch model may have neither even in a finished build.
        interrupted |= result.status in ("success", "pass", "warn") and not node.is_microbatch
    return interrupted
