"""What a schedule would run, build and publish."""

from __future__ import annotations

from typing import Any, cast

import msgspec
from msgspec import Struct

from dataraft_dbt.dbt.artifacts.manifest import RELATION_TYPES, Manifest
from dataraft_dbt.dbt.builds.profiles import read_output
from dataraft_dbt.dbt.commands.selection import Selection, select_with_parents
from dataraft_dbt.dbt.project.nodes import label_tests, marked_nodes, tests_of
from dataraft_dbt.display import some_of
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.integrations.schedules.definitions import Definitions, Schedule
from dataraft_dbt.integrations.schedules.source_mapping import SourceMapping, map_source
from dataraft_dbt.lake.project_file import default_dialect
from dataraft_dbt.publication.definition.contract_files import sources_of
from dataraft_dbt.publication.definition.release_definition import contract_of, load_for
from dataraft_dbt.publication.refusals.groups import require_whole_bundles
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, assets_for


class SchedulePlan(Struct, frozen=True, kw_only=True):
    """What a schedule would run, build and publish. It holds no command and no credential.

    Attributes:
        schedule: The schedule's name.
        selector: Its selector in dbt's `selectors.yml`.
        cron: When an orchestrator is to run it, if the schedule says.
        target: The dbt target.
        sources: Each dbt source that is read, with the `pipelines` that fill it.
        pipelines: The pipelines to run, in order, each with the sources that it fills.
        builds: The unique ids of the selected models, seeds and snapshots, and of all their
            parents.
        select: The same nodes, as dbt's `--select` takes them.
        publish: The models to publish, each with its contract's path, or None for its own.
        bundle: The bundle's name, if the schedule gives one.
    """

    schedule: str
    selector: str
    cron: str | None
    target: str
    sources: tuple[SourceMapping, ...]
    pipelines: dict[str, tuple[str, ...]]
    builds: tuple[str, ...]
    select: tuple[str, ...]
    publish: dict[str, str | None]
    bundle: str | None

    def to_dict(self) -> dict[str, Any]:
        """Give the plan as plain JSON values."""
        return dict(msgspec.json.decode(msgspec.json.encode(self)))

    def __str__(self) -> str:
        when = f", cron {self.cron}" if self.cron else ""
        return "\n".join(
            [
                f"Schedule {self.schedule}: selector {self.selector}, target {self.target}{when}",
                *(f"  {source}" for source in self.sources),
                f"Run: {', '.join(self.pipelines) or 'no pipeline'}",
                f"Build: {some_of(self.builds)}",
                f"Publish: {', '.join(self.publish)}",
            ]
        )


def plan_schedule(
    project_dir: StrPath,
    schedule: str,
    *,
    target: str | None = None,
    profiles_dir: StrPath | None = None,
    target_path: StrPath | None = None,
    executable: StrPath | None = None,
) -> SchedulePlan:
    """Work out what a schedule would do, with `dbt ls`. No database or artifact is changed.

    `schedule` is a name under `schedules` in the `dataraft.yml` of `project_dir`. The other
    arguments are those of `build`.
    """
    where = {"profiles_dir": profiles_dir, "target_path": target_path, "executable": executable}
    return make_plan(Definitions(project_dir), schedule, target=target, **where)[0]


def make_plan(
    definitions: Definitions, name: str, **dbt_options: Any
) -> tuple[SchedulePlan, Manifest]:
    """Make a schedule's plan, and return it with the manifest that dbt parsed."""
    project, schedule = definitions.project, definitions.schedule(name)
    destinations = definitions.destinations()
    output = read_output(
        project, profiles_dir=dbt_options.get("profiles_dir"), target=dbt_options.get("target")
    )
    selection = select_with_parents(project, schedule.selector, **dbt_options)
    manifest, unique_ids = selection.manifest, sorted(selection.unique_ids)
    builds = tuple(key for key in unique_ids if key.partition(".")[0] in RELATION_TYPES)
    if not builds:
        problem = f"the selector {schedule.selector!r} names no model. Correct it in selectors.yml."
        raise definitions.document.error(("schedules", name, "selector"), problem)
    try:
        models = _models_to_publish(schedule, selection)
    except (ConfigError, PublicationRefused) as error:
        raise definitions.document.error(("schedules", name, "publish"), str(error)) from None
    dialect = default_dialect(project, output.target)
    for model in models:
        if not model.is_checked_as_in_dbt:  # that needs compiled tests
            contract_of(model, manifest, project, dialect)
            continue
        for source in sources_of(model, project):
            if source != "dbt":
                load_for(model, source, dialect)
    sources = tuple(
        map_source(manifest.sources[key], output, destinations, project)
        for key in unique_ids
        if key in manifest.sources
    )
    filled = {p: tuple(s.source for s in sources if p in s.pipelines) for p in destinations}
    plan = SchedulePlan(
        schedule=name,
        selector=schedule.selector,
        cron=schedule.cron,
        target=output.target,
        sources=sources,
        pipelines={pipeline: keys for pipeline, keys in filled.items() if keys},
        builds=builds,
        select=selection.select,
        publish={
            model.node.unique_id: cast("str | None", model.given_contract) for model in models
        },
        bundle=schedule.bundle,
    )
    return plan, manifest


def _models_to_publish(schedule: Schedule, selection: Selection) -> list[Asset]:
    """List the assets that a schedule publishes. Refuse any that it wouldn't build."""
    manifest = selection.manifest
    marked = [n.unique_id for n in marked_nodes(manifest) if n.unique_id in selection.unique_ids]
    listed = schedule.publish or marked
    if not listed:
        raise ConfigError(
            "nothing that the schedule builds is marked with `meta.dataraft`. "
            "List the models under `publish`."
        )
    contracts = listed if isinstance(listed, dict) else dict.fromkeys(listed)
    models = assets_for(manifest, Request(models=contracts))
    for model in models:
        if model.node.is_ephemeral:
            raise ConfigError(f"{model.node.unique_id} is ephemeral. Materialize it to publish it.")
        if model.node.unique_id not in selection.unique_ids:
            raise ConfigError(
                f"the selector {schedule.selector!r} doesn't build {model.node.unique_id}. "
                "Add it to the selector, or take it out of `publish`."
            )
        for label, test in label_tests(tests_of(manifest, model.node)).items():
            if outside := sorted(set(test.depends_on.nodes) - selection.unique_ids):
                raise ConfigError(
                    f"{model.node.unique_id} needs its test {label}, which reads what the selector "
                    f"{schedule.selector!r} leaves out: {some_of(outside)}. Add that to it."
                )
    require_whole_bundles(manifest, models)
    return models
