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
from dataraft_dbt.cli.publish_commands import (
    add_definition_options,
    add_publication_options,
    add_subject,
    definition_options,
    publication_options,
    reply_to,
    require_one_subject,
)
from dataraft_dbt.cli.shared import Commands, Reply, add_command, lake_of, project_of

if TYPE_CHECKING:
    from dataraft_dbt.dbt.cloud.client import DbtCloud
    from dataraft_dbt.dbt.cloud.runs import CloudRun


def register(commands: Commands) -> None:
    """Add the `cloud` commands to the parser."""
    summary = "Run jobs in dbt Cloud, and publish their runs."
    group = commands.add_parser(
        "cloud", help=summary, description=f"{summary} The token is read from DBT_CLOUD_API_TOKEN."
    ).add_subparsers(metavar="COMMAND", required=True)

    parser = _add(group, trigger, subject="job")
    add = parser.add_argument
    add("--cause", default="Triggered by dataraft", help="the reason that dbt Cloud shows")
    add("--schema-override", metavar="SCHEMA", help="build into this schema")
    add("--steps-override", action="append", metavar="COMMAND", help="a step instead of the job's")
    add(
        "--run-config",
        metavar="JSON",
        default="{}",
        help='further fields, as in {"git_branch": "main"}',
    )
    add("--wait", action="store_true", help="wait until the run has succeeded")
    _add_waiting(parser)
    _add_waiting(_add(group, wait))
    _add(group, status)
    _add(group, cancel)
    _add_step(_add(group, artifacts), "the last")
    parser = _add(group, download)
    parser.add_argument("path", metavar="PATH", help="under target/, such as manifest.json")
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="a file or a folder")
    _add_step(parser, "the last")
    parser = _add(group, publish, lake=True)
    add = parser.add_argument
    add_subject(parser)
    add("--bundle", metavar="NAME", help="a name by which consumers ask for these assets together")
    add_publication_options(parser)
    add_definition_options(parser)
    _add_step(parser, "all that build or test")
    _add_waiting(parser)


def _add(
    group: Commands, run: Callable[[Namespace], Reply], subject: str = "run", lake: bool = False
) -> ArgumentParser:
    """Add one `cloud` command, with the id of its job or run and the account's options."""
    parser = add_command(group, run.__name__, run, lake=lake)
    parser.add_argument("id", metavar=subject.upper(), help=f"the {subject}'s id")
    parser.add_argument("--account-id", help="instead of DBT_CLOUD_ACCOUNT_ID")
    parser.add_argument("--host", help="the account's own, instead of DBT_CLOUD_HOST")
    return parser


def _add_waiting(parser: ArgumentParser) -> None:
    """Add the options for waiting on a run."""
    add = parser.add_argument
    add("--check-interval", type=float, default=10, metavar="SECONDS", help="between looks (10)")
    add("--timeout", type=float, default=86_400, metavar="SECONDS", help="to wait at most (a day)")


def _add_step(parser: ArgumentParser, default: str) -> None:
    """Add the option `--step`."""
    parser.add_argument("--step", type=int, help=f"counted from 1; by default {default}")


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
    """Wait until a run has succeeded."""
    return _reply(_cloud(arguments).wait(arguments.id, **_waiting(arguments)))


def status(arguments: Namespace) -> Reply:
    """Show how a run stands."""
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
    """Wait for a run, and publish one bundle from the steps that built and tested."""
    from dataraft_dbt.publication.refusals.no_build import Intent, reporting_no_build

    if not (arguments.lake or arguments.target):
        # The default target here is likely a development database with the same table names.
        raise dr.ConfigError(
            "Say which database the job builds into: give --lake, or your profile's --target."
        )
    require_one_subject(arguments)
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
    contracts = dict.fromkeys(arguments.models, arguments.contract) or None
    options |= {"name": arguments.bundle, "select": arguments.select}
    return reply_to(dr.publish_bundle(lake, build, contracts, **options), arguments)
