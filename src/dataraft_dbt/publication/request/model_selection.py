"""Which models a publication is of, when its caller names none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.gate.refusals import admit_artifacts, admit_build
from dataraft_dbt.dbt.gate.timeline import could_not_parse, timeline_of
from dataraft_dbt.dbt.gate.upstream import upstream_of
from dataraft_dbt.dbt.project.flags import BUILDING_COMMANDS
from dataraft_dbt.dbt.project.nodes import asset_of, bundle_of, marked_nodes
from dataraft_dbt.errors import ConfigError, LakeMissing, PublicationRefused, log, no_incident
from dataraft_dbt.lake.lake import LakeLike, located, opened
from dataraft_dbt.ledger.entries import HoldEntry, RunEntry


def marked_models(
    given: LakeLike,
    build: BuildResult,
    select: str | Sequence[str] | None,
    bundle: str | None,
    idempotency_key: str | None,
) -> list[str]:
    """Choose the marked models: by `select`, else the bundle's, else those that dbt ran."""
    marked = marked_nodes(build.manifest)
    members = [node for node in marked if bundle and bundle_of(node) == bundle]
    if select is not None:
        return _selected(build, members or marked, select)
    timeline, is_unparsed = timeline_of(build), could_not_parse(build.last)
    ran = [node for node in marked if timeline.last(node.unique_id)]
    if is_unparsed and not idempotency_key:  # which holds them all
        members = members or marked
    if chosen := members or _not_yet_released(given, build, ran, idempotency_key):
        return [node.unique_id for node in chosen]
    admit_artifacts(build)
    with no_incident(when=not is_unparsed):  # what failed was not to be published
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
    """Have dbt resolve a selector, and give the marked models that it names."""
    from dataraft_dbt.dbt.commands.selection import selected_among

    admit_artifacts(build)
    with no_incident():
        if build.project_dir is None:
            raise ConfigError(
                "dbt resolves `select`, and needs its project. Give the project's folder."
            )
        return selected_among(marked, build.project_dir, select, build)


def _not_yet_released(
    given: LakeLike, build: BuildResult, ran: list[Node], key: str | None
) -> list[Node]:
    """Keep the models whose build the lake hasn't released, with their bundles.

    Receipts reach back past the last publication, and into other jobs' builds.
    """
    builders = [one for one in build.invocations if one.command in BUILDING_COMMANDS]
    timeline = timeline_of(build)
    earlier = {
        node.unique_id: made
        for node in (ran if build.from_receipts and builders else ())
        if (made := timeline.last(node.unique_id)) and made.invocation is not builders[-1]
    }
    if not earlier:
        return ran
    entries: list[RunEntry | HoldEntry] = []
    with suppress(LakeMissing), opened(located(given, build)[0]) as lake:
        entries = lake.ledger.built_since(min(made.finished_at for made in earlier.values()))
    history = defaultdict(list)
    for entry in entries:
        history[entry.asset_key].append(entry)

    def is_left(node: Node) -> bool:
        if (made := earlier.get(node.unique_id)) is None:
            return False
        since = [
            entry for entry in history[asset_of(node).lower()] if entry.built_at >= made.finished_at
        ]
        if released := [e for e in since if isinstance(e, RunEntry) and e.kind == "published"]:
            return not (key and released[-1].idempotency_key == key)
        if not timeline.has_same_code(made.invocation, node):
            log.warning("%s is left out: its code has changed since it was built.", node.unique_id)
            return True
        # What stopped it was reported before the last command began, and that mended nothing.
        began = builders[-1].began_at
        causes = timeline.culprits(node) or timeline.failures_in_build_of([node])
        reported = {entry.kind for entry in since if entry.recorded_at < began}
        times = [cause.finished_at for cause in causes]
        times += [taint.failure.at for taint in upstream_of(build).taints(node)]
        is_standing = times and max(times) < began
        if "blocked" in reported or ("held" in reported and is_standing):
            log.warning("%s is left out: an earlier build of it is still held.", node.unique_id)
            return True
        return False

    wanted = {node.unique_id: node for node in ran if not is_left(node)}
    bundles = set(map(bundle_of, wanted.values())) - {None}
    return [node for node in ran if node.unique_id in wanted or bundle_of(node) in bundles]
