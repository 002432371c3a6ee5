"""The commands that make releases, `publish` and `run`, and `adopt`, which comes before them."""

from __future__ import annotations

import shlex
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dataraft_dbt as dr
from dataraft_dbt.cli import shared
from dataraft_dbt.cli.publish_options import (
    add_bundle,
    add_definition_options,
    add_models,
    add_publication_options,
    definition_options,
    named_models,
    publication_options,
)
from dataraft_dbt.cli.shared import (
    DONE,
    FAILED,
    REFUSED,
    Commands,
    Reply,
    add_command,
    lake_of,
    project_of,
)

if TYPE_CHECKING:
    from dataraft_dbt.publication.refusals.no_build import Intent

_CODES = {"published": DONE, "blocked": FAILED, "held": FAILED, "failed": FAILED, "error": REFUSED}


def register(commands: Commands) -> None:
    """Add `publish`, `run` and `adopt` to the parser."""
    parser = add_command(commands, "publish", publish)
    add = parser.add_argument
    add_models(parser, "the marked models that dbt built")
    add(
        "--build",
        action="store_true",
        help="Run `dbt build` first. Options after `--` go to dbt. If you name models, dbt builds "
        "them and all upstream of them.",
    )
    add(
        "--test-once",
        action="store_true",
        help="With `--build`, have dbt leave out the commonest tests, and run them here in one "
        "scan of each table.",
    )
    add_publication_options(parser)
    add("--asset", metavar="NAME", help="Publish one model under this name.")
    add_bundle(parser)
    add("--full-copy", action="store_true", help="Share no storage with earlier releases.")
    add_definition_options(parser)

    parser = add_command(commands, "run", run)
    add = parser.add_argument
    add("schedule", metavar="SCHEDULE", help="The schedule's name in `dataraft.yml`.")
    add("--plan", action="store_true", help="Show the steps, and run none of them.")
    add_publication_options(parser)

    parser = add_command(commands, "adopt", adopt)
    shared.add_yes(parser)
    parser.add_argument(
        "--undo", action="store_true", help="Give dbt its tables back, with their history."
    )


def publish(arguments: Namespace) -> Reply:
    """Check the last dbt build's models, and release them.

    Each model is copied, and the copy is checked against the model's contract. Several models form
    a bundle: all are released, or none. Until a copy passes, consumers see the last release.
    """
    from msgspec.structs import replace

    from dataraft_dbt.publication.dbt_runs import failure_as_build_failed
    from dataraft_dbt.publication.refusals.no_build import reporting_no_build

    options = publication_options(arguments) | definition_options(arguments)
    models, contract = arguments.models, arguments.contract
    is_bundle = len(models) != 1 or arguments.bundle
    if is_bundle and arguments.asset:
        raise dr.ConfigError("--asset names one model's asset. Give one model, and no --bundle.")
    contracts = named_models(arguments)
    if arguments.test_once and not arguments.build:
        raise dr.ConfigError("--test-once changes what dbt runs. Give --build with it.")
    with reporting_no_build(intent := _intent(arguments)):
        build = _run_dbt(arguments) if arguments.build else shared.build_of(arguments)
    with reporting_no_build(intent, is_of_the_project=not arguments.lake):
        lake = lake_of(arguments, build)
    if arguments.full_copy:
        lake = replace(lake, share_storage=False)
    with failure_as_build_failed(build) if arguments.build else nullcontext():
        if is_bundle:
            # A build of our own has run just what was selected.
            options["select"] = None if arguments.build else arguments.select
            outcome = dr.publish_bundle(lake, build, contracts, name=arguments.bundle, **options)
            return reply_to(outcome, arguments)
        try:
            run = dr.publish(lake, build, models[0], contract, asset=arguments.asset, **options)
        except dr.PublicationRefused as refusal:
            # With `--partial`, a model that a dbt failure holds is an outcome, as in a bundle.
            is_partial = lake.partial if arguments.partial is None else arguments.partial
            if not (is_partial and any(hold.culprits for hold in refusal.held)):
                raise
            held = {hold.asset: hold for hold in refusal.held}
            return reply_to(
                dr.BundleResult(bundle=None, runs={}, held=held, is_partial=True), arguments
            )
        return reply_to(run, arguments)


def _intent(arguments: Namespace) -> Intent:
    """Say what `publish` is to publish, for the case that dbt leaves no build."""
    from dataraft_dbt.dbt.project.flags import read_flags
    from dataraft_dbt.publication.refusals.no_build import Intent, settings_of

    project, passed = project_of(arguments), read_flags(["build", *arguments.for_dbt], {})
    where: dict[str, Any] = {"profiles_dir": passed.profiles_dir or arguments.profiles_dir}
    return Intent(
        find_lake=lambda: lake_of(Namespace(**vars(arguments) | where), target=passed.target),
        find_notifiers=lambda: (
            None
            if arguments.lake
            else settings_of(project, target=passed.target or arguments.target, **where)
        ),
        project=project,
        folder=shared.artifacts_of(arguments) if project else None,
        models=arguments.models,
        bundle=arguments.bundle,
    )


def reply_to(outcome: dr.RunResult | dr.BundleResult, arguments: Namespace) -> Reply:
    """Make the reply to a publication, with its exit code."""
    runs = [outcome] if isinstance(outcome, dr.RunResult) else list(outcome.runs.values())
    built = max((run.provenance for run in runs), key=lambda one: one.built_at, default=None)
    lines = [f"dbt build {built.invocation_id} of {built.built_at:%F %T} UTC"] if built else []
    lines.append(str(outcome))
    lines += [
        hint + shared.same_lake_options(arguments) for hint in map(_where_to_look, runs) if hint
    ]
    # A partial publication never exits with REFUSED, which says that nothing was released.
    is_partial = isinstance(outcome, dr.BundleResult) and outcome.is_partial
    code = min(_CODES[outcome.status], FAILED if is_partial else REFUSED)
    return Reply("\n".join(lines), outcome.to_dict() if arguments.json else None, code)


def _where_to_look(run: dr.RunResult) -> str | None:
    """Word the command that shows why a run was stopped, or give None if it has no samples."""
    stopping = {check.name for check in run.quality.failures}
    try:
        samples = [s for s in run.samples() if s.check in stopping] if stopping else []
    except dr.LakeError:  # the outcome stands, even if the lake is busy by now
        return None
    what = "the failing rows" if any(sample.rows for sample in samples) else "more"
    return f"See {what}: dataraft show {shlex.quote(run.asset)} --rows" if samples else None


def _run_dbt(arguments: Namespace) -> dr.BuildResult:
    """Run `dbt build` for `publish --build`."""
    from dataraft_dbt.dbt.builds.last_build import require_the_last_target
    from dataraft_dbt.dbt.builds.profiles import read_output
    from dataraft_dbt.dbt.project.flags import read_flags
    from dataraft_dbt.engines.location import Profile
    from dataraft_dbt.engines.lookup import require_supported
    from dataraft_dbt.publication.dbt_runs import build_models

    if (project := project_of(arguments)) is None:
        raise dr.ConfigError(
            "--build needs a dbt project. Run it inside one, or give --project-dir."
        )
    options = {key: getattr(arguments, key) for key in ("target", "profiles_dir", "target_path")}
    passed = read_flags(["build", *arguments.for_dbt], {})
    if passed.project_dir or passed.target_path:
        raise dr.ConfigError("Give --project-dir and --target-path before `--`.")
    profiles_dir = passed.profiles_dir or arguments.profiles_dir
    if not (target := passed.target or arguments.target):
        require_the_last_target(project, arguments.target_path, profiles_dir)
    try:
        output = read_output(
            project, profiles_dir=profiles_dir, profile=passed.profile, target=target
        )
    except dr.DataraftError:
        pass  # dbt may have variables that we lack, and otherwise says what is wrong
    else:
        require_supported(Profile(output.type, {} if arguments.lake else output.settings))
    options |= {
        "args": arguments.for_dbt,
        "stop_on_failure": False,
        "test_once": arguments.test_once,
    }
    try:
        return build_models(project, arguments.models, arguments.select or (), **options)
    except dr.BuildFailed as failure:
        if arguments.select or arguments.for_dbt:
            parsing = {"--target": target, "--profiles-dir": profiles_dir, "--vars": passed.vars}
            failure.is_incident = not _are_the_options_at_fault(arguments, project, parsing)
        raise


def _are_the_options_at_fault(arguments: Namespace, project: Path, parsing: dict[str, Any]) -> bool:
    """Say whether dbt left no results because of the command line, which is no incident.

    It is so if `--vars` is no mapping, or if the project parses and its database can be reached.
    """
    from dataraft_dbt.dbt.commands.selection import parsed_manifest
    from dataraft_dbt.documents.yaml_text import parse_yaml
    from dataraft_dbt.lake.lake import impatient, opened

    try:
        if not isinstance(parse_yaml(parsing["--vars"] or "{}", "", dr.ConfigError).data, dict):
            return True
    except dr.ConfigError:
        return True
    try:
        parsed_manifest(project, parsing)
        with opened(impatient(_intent(arguments).find_lake()), write=True):
            return True
    except dr.DataraftError:
        return False


def run(arguments: Namespace) -> Reply:
    """Run a schedule: load its sources, build, and publish.

    The schedule's pipelines run first, then `dbt build`, and then one publication. dataraft has no
    timer, so start this command from cron, CI or an orchestrator.
    """
    from dataraft_dbt.dbt.builds.profiles import target_name
    from dataraft_dbt.integrations.schedules.plan import plan_schedule
    from dataraft_dbt.integrations.schedules.runner import run_schedule

    project = project_of(arguments) or "."
    where = {key: getattr(arguments, key) for key in ("target", "profiles_dir", "target_path")}
    if arguments.plan:
        plan = plan_schedule(project, arguments.schedule, **where)
        return Reply(str(plan), plan.to_dict())
    # The lake is that of the build to come, whichever target the last build used.
    target = target_name(project, profiles_dir=arguments.profiles_dir, target=arguments.target)
    lake = lake_of(Namespace(**vars(arguments) | {"target": target}))
    options = publication_options(arguments)
    return reply_to(
        run_schedule(project, arguments.schedule, lake=lake, **where, **options), arguments
    )


def adopt(arguments: Namespace) -> Reply:
    """Let releases take the names of dbt's old tables.

    Incremental models and snapshots get a copy of their history in the schema where dbt now builds.
    The next publication that passes puts each view in its old table's place, and keeps that table.
    Without `--yes`, this only shows the plan.
    """
    done = dr.adopt(
        lake_of(arguments),
        project_of(arguments),
        profiles_dir=arguments.profiles_dir,
        apply=arguments.yes,
        undo=arguments.undo,
    )
    return Reply(str(done), done)
