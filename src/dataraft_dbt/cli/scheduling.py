"""`run`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from dataraft_dbt.cli.command import Reply, add_command, lake_of, project_of
from dataraft_dbt.cli.publishing import add_publication_options, publication_options, reply_to

if TYPE_CHECKING:
    from dataraft_dbt.cli.command import Commands


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", run)
    parser.add_argument("schedule", metavar="SCHEDULE", help="its name in dataraft.yml")
    parser.add_argument("--plan", action="store_true", help="show the steps, and run nothing")
    add_publication_options(parser)


def run(arguments: Namespace) -> Reply:
    """Run a schedule: its pipelines, then `dbt build`, then one publication."""
    from dataraft_dbt.dbt.profiles import target_name
    from dataraft_dbt.integrations.schedules.planning import plan_schedule
    from dataraft_dbt.integrations.schedules.running import run_schedule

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
