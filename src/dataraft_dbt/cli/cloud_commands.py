"""`cloud`: jobs that run in dbt Cloud."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dataraft_dbt as dr
from dataraft_dbt.cli.publish_commands import reply_to
from dataraft_dbt.cli.publish_options import (
    add_bundle,
    add_definition_options,
    add_models,
    add_publication_options,
    definition_options,
    named_models,
    publication_options,
)
from dataraft_dbt.cli.shared import Commands, Reply, add_command, add_described, lake_of, project_of

if TYPE_CHECKING:
    from dataraft_dbt.dbt.cloud.client import DbtCloud
    from dataraft_dbt.dbt.cloud.runs import CloudRun

_CLOUD = """Start dbt Cloud jobs, and publish what they built.

The token is read from `DBT_CLOUD_API_TOKEN`.
"""
_LAST_STEP = "the last step"


def register(commands: Commands) -> None:
    """Add the `cloud` commands to the parser."""
    group = add_described(commands, "cloud", _CLOUD).add_subparsers(
        metavar="COMMAND", required=True
    )

    parser = _add(group, trigger, subject="job")
    add = parser.add_argument
    add(
        "--cause",
        default="Triggered by dataraft",
        metavar="TEXT",
        help="The reason that dbt Cloud shows for the run.",
    )
    add("--schema-override", metavar="SCHEMA", help="Build into this schema instead of the job's.")
    add(
        "--steps-override",
        action="append",
        metavar="COMMAND",
        help="Run this dbt command instead of the job's steps. Repeat it for more steps.",
    )
    add(
        "--run-config",
        metavar="JSON",
        default="{}",
        help='Further fields of the request, such as `{"git_branch": "main"}`.',
    )
    add(
        "--wait",
        action="store_true",
        help="Wait until the run ends, and exit 2 unless it succeeded.",
    )
    _add_waiting(parser)

    _add_waiting(_add(group, wait))
    _add(group, status)
    _add(group, cancel)
    _add_step(_add(group, artifacts), _LAST_STEP)

    parser = _add(group, download)
    add = parser.add_argument
    add(
        "path", metavar="PATH", help="The artifact's path under `target/`, such as `manifest.json`."
    )
    add(
        "--output",
        "-o",
        type=Path,
        default=Path(),
        help="The file or folder to write to. By default, the working directory.",
    )
    _add_step(parser, _LAST_STEP)

    parser = _add(group, publish, lake=True)
    add_models(parser, "the marked models that the run built")
    add_publication_options(parser)
    add_bundle(parser)
    add_definition_options(parser)
    _add_step(parser, "all steps that build or test")
    _add_waiting(parser)


def _add(
    group: Commands, run: Callable[[Namespace], Reply], subject: str = "run", lake: bool = False
) -> ArgumentParser:
    """Add one `cloud` command, with the id of its job or run and the account's options."""
    parser = add_command(group, run.__name__, run, lake=lake)
    parser.add_argument("id", metavar=subject.upper(), help=f"The {subject}'s id in dbt Cloud.")
    parser.add_argument(
        "--account-id", metavar="ID", help="The account. By default, `DBT_CLOUD_ACCOUNT_ID`."
    )
    parser.add_argument("--host", help="The account's host name. By default, `DBT_CLOUD_HOST`.")
    return parser


def _add_waiting(parser: ArgumentParser) -> None:
    """Add the options for waiting on a run."""
    add = parser.add_argument
    add(
        "--check-interval",
        type=float,
        default=10,
        metavar="SECONDS",
        help="How often to ask whether the run has ended. By default, every 10 seconds.",
    )
    add(
        "--timeout",
        type=float,
        default=86_400,
        metavar="SECONDS",
        help="How long to wait for the run. By default, a day.",
    )


def _add_step(parser: ArgumentParser, default: str) -> None:
    """Add the option `--step`."""
    parser.add_argument(
        "--step",
        type=int,
        metavar="N",
        help=f"Take step N of the run, counted from 1. By default, {default}.",
    )


def _cloud(arguments: Namespace) -> DbtCloud:
    """Make the dbt Cloud client from the options and the environment."""
    from dataraft_dbt.dbt.cloud.client import DbtCloud

    return DbtCloud(arguments.account_id, host=arguments.host)


def _waiting(arguments: Namespace) -> dict[str, float]:
    """Validate the options for waiting, and give them as keyword arguments."""
    from dataraft_dbt.dbt.cloud.client import check_waiting

    check_waiting(arguments.check_interval, arguments.timeout)
    return {"check_interval": arguments.check_interval, "timeout": arguments.timeout}


def _reply(run: CloudRun) -> Reply:
    """Make the reply that shows a run's state."""
    return Reply(str(run), run.to_dict())


def trigger(arguments: Namespace) -> Reply:
    """Start a job, and print its run's id."""
    cloud, waiting = _cloud(arguments), _waiting(arguments)
    run = cloud.trigger(
        arguments.id,
        cause=arguments.cause,
        schema_override=arguments.schema_override,
        steps_override=arguments.steps_override,
        run_config=_run_config(arguments.run_config),
    )
    if arguments.wait:
        print(f"Waiting for run {run.id}...", file=sys.stderr)
        run = cloud.wait(run, **waiting)
    return Reply(str(run.id), run.to_dict())


def _run_config(text: str) -> dict[str, Any]:
    """Parse `--run-config` as a JSON object."""
    try:
        config = json.loads(text)
    except (ValueError, RecursionError):
        config = None
    if not isinstance(config, dict):
        raise dr.ConfigError('--run-config takes a JSON object, such as {"git_branch": "main"}.')
    return config


def wait(arguments: Namespace) -> Reply:
    """Wait until a run ends, and exit 2 unless it succeeded."""
    return _reply(_cloud(arguments).wait(arguments.id, **_waiting(arguments)))


def status(arguments: Namespace) -> Reply:
    """Show a run's status."""
    return _reply(_cloud(arguments).status(arguments.id))


def cancel(arguments: Namespace) -> Reply:
    """Cancel a run."""
    return _reply(_cloud(arguments).cancel(arguments.id))


def artifacts(arguments: Namespace) -> Reply:
    """List a run's artifacts."""
    paths = _cloud(arguments).artifacts(arguments.id, step=arguments.step)
    return Reply("\n".join(paths), paths)


def download(arguments: Namespace) -> Reply:
    """Save one of a run's artifacts."""
    cloud = _cloud(arguments)
    file = cloud.download(arguments.id, arguments.path, arguments.output, step=arguments.step)
    return Reply(f"Wrote {file}.", {"path": file})


def publish(arguments: Namespace) -> Reply:
    """Wait for a run, and publish what it built as one bundle.

    Give `--lake` or `--target`, since your profile's default is seldom the job's database.
    """
    from dataraft_dbt.publication.refusals.no_build import Intent, reporting_no_build

    if not (arguments.lake or arguments.target):
        # The default target here is likely a development database with the same table names.
        raise dr.ConfigError(
            "Say which database the job builds into: give --lake, or your profile's --target."
        )
    contracts = named_models(arguments)
    cloud, project = _cloud(arguments), project_of(arguments)
    options = publication_options(arguments) | definition_options(arguments)
    with suppress(dr.BuildFailed):  # its results say which assets the failure holds
        cloud.wait(arguments.id, **_waiting(arguments))
    intent = Intent(
        find_lake=lambda: lake_of(arguments),
        project=project,
        models=arguments.models,
        bundle=arguments.bundle,
    )
    with reporting_no_build(intent):
        build = cloud.build_result(arguments.id, step=arguments.step, project_dir=project)
    lake = lake_of(arguments, None if arguments.target else build)
    options |= {"name": arguments.bundle, "select": arguments.select}
    return reply_to(dr.publish_bundle(lake, build, contracts, **options), arguments)
