"""`publish` and `check`."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

import dataraft_dbt as dr
from dataraft_dbt.cli import command
from dataraft_dbt.cli.command import DONE, FAILED, REFUSED, Reply, add_command, lake_of, pairs
from dataraft_dbt.cli.reading import sample_tables

if TYPE_CHECKING:
    from dataraft_dbt.cli.command import Commands

_CODES = {"published": DONE, "blocked": FAILED, "failed": FAILED, "error": REFUSED}


def register(commands: Commands) -> None:
    parser = add_command(commands, "publish", publish)
    _add_subject(parser)
    parser.add_argument("--build", action="store_true", help="run `dbt build` for the models first")
    add_publication_options(parser)
    add = parser.add_argument
    add("--asset", help="the name to publish one model under")
    add("--bundle", metavar="NAME", help="a name by which consumers ask for these assets together")
    add("--full-copy", action="store_true", help="share no storage with earlier releases")
    add_definition_options(parser)
    parser = add_command(commands, "check", check)
    _add_subject(parser)
    _add_waive(parser)
    parser.add_argument("--rows", action="store_true", help="show some failing rows")


def _add_subject(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a name or unique id; by default those marked")
    add("--contract", metavar="FILE", help="a contract file, or `dbt` for dbt's own tests")


def _add_waive(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--waive", action="append", metavar="CHECK=REASON", help="let a check by, on the record"
    )


def add_publication_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--business-date", metavar="DATE", help="the day that the data is about")
    add("--backfill", action="store_true", help="store an earlier date without making it current")
    add("--idempotency-key", metavar="KEY", help="a key that has published returns that run")
    _add_waive(parser)


def publication_options(arguments: Namespace) -> dict[str, Any]:
    options = {
        key: getattr(arguments, key) for key in ("business_date", "backfill", "idempotency_key")
    }
    return options | {"waive": _waivers(arguments), "stop_on_failure": False}


def add_definition_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--layer", help="the schema of the release's view")
    add("--code-version", help="instead of the hash of the model and all upstream")
    add("--version", help="instead of the hash of the definition")


def definition_options(arguments: Namespace) -> dict[str, Any]:
    return {key: getattr(arguments, key) for key in ("layer", "code_version", "version")}


def _waivers(arguments: Namespace) -> dict[str, str]:
    return pairs(arguments.waive, '--waive "key=the reason"')


def publish(arguments: Namespace) -> Reply:
    """Publish models from the last dbt build; several go as one bundle."""
    options = publication_options(arguments) | definition_options(arguments)
    models, contract = arguments.models, arguments.contract
    is_bundle = len(models) != 1 or arguments.bundle
    if is_bundle and arguments.asset:
        raise dr.ConfigError("--asset names one model's asset. Give one model, and no --bundle.")
    if not models and contract:
        raise dr.ConfigError("--contract needs the models that it is for. Name them.")
    build = _run_dbt(arguments) if arguments.build else command.build_of(arguments)
    lake = lake_of(arguments, build)
    if arguments.full_copy:
        from msgspec.structs import replace

        lake = replace(lake, share_storage=False)
    if not is_bundle:
        run = dr.publish(lake, build, models[0], contract, asset=arguments.asset, **options)
        return reply_to(run)
    contracts = dict.fromkeys(models, contract) or None
    return reply_to(dr.publish_bundle(lake, build, contracts, name=arguments.bundle, **options))


def reply_to(outcome: dr.RunResult | dr.BundleResult) -> Reply:
    runs = [outcome] if isinstance(outcome, dr.RunResult) else list(outcome.runs.values())
    built = max((run.provenance for run in runs), key=lambda provenance: provenance.built_at)
    lines = [f"dbt build {built.invocation_id} of {built.built_at:%F %T} UTC", str(outcome)]
    lines += filter(None, map(_where_to_look, runs))
    return Reply("\n".join(lines), outcome.to_dict(), _CODES[outcome.status])


def _where_to_look(run: dr.RunResult) -> str | None:
    """The command that shows why a run was stopped, if it has more to show."""
    stopping = {check.name for check in run.quality.failures}
    try:
        samples = [s for s in run.samples() if s.check in stopping] if stopping else []
    except dr.LakeError:  # the outcome stands, even if the lake is busy by now
        return None
    what = "the failing rows" if any(sample.rows for sample in samples) else "more"
    return f"See {what}: dataraft show {shlex.quote(run.asset)} --rows" if samples else None


def _run_dbt(arguments: Namespace) -> dr.BuildResult:
    from dataraft_dbt.dbt.runner import build_models

    if (project := command.project_of(arguments)) is None:
        raise dr.ConfigError(
            "--build needs a dbt project. Run it inside one, or give --project-dir."
        )
    options = {key: getattr(arguments, key) for key in ("target", "profiles_dir", "target_path")}
    return build_models(project, arguments.models, **options)


def check(arguments: Namespace) -> Reply:
    """Check live relations against their contracts. Needs no green build, and writes nothing."""
    from dataraft_dbt.dbt.nodes import marked_nodes
    from dataraft_dbt.publication.dry_run import check_models
    from dataraft_dbt.publication.request import Item

    manifest, lake = command.manifest_and_lake(arguments)
    models = arguments.models or [node.unique_id for node in marked_nodes(manifest)]
    if not models:
        raise dr.ConfigError("No model is marked with `meta.dataraft`. Name the models to check.")
    items = [Item(model, arguments.contract) for model in models]
    reports = check_models(
        lake, manifest, command.project_of(arguments), items, _waivers(arguments)
    )
    lines, data = [], []
    for report in reports:
        lines += [str(report), *sample_tables(report.samples if arguments.rows else ())]
        data.append(report.to_dict() | ({"samples": report.samples} if arguments.rows else {}))
    code = max(_CODES.get(report.quality, DONE) for report in reports)
    return Reply("\n".join(lines), data[0] if len(arguments.models) == 1 else data, code)
