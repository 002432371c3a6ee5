"""Running ingestion pipelines."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timezone
from pathlib import Path

from dataraft_dbt.dbt.builds.provenance import PipelineRun
from dataraft_dbt.dbt.commands.process import run_process
from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.errors import DataraftError, log
from dataraft_dbt.integrations.schedules.definitions import Command, Definitions


class PipelineFailed(DataraftError):
    """A pipeline did not succeed, so nothing was built or published."""


def run_pipelines(
    definitions: Definitions, pipelines: Mapping[str, Sequence[str]], business_date: date | None
) -> tuple[PipelineRun, ...]:
    """Run all the pipelines, and then raise `PipelineFailed` if any failed.

    They run one at a time, as a DuckDB file has one writer.
    """
    commands = {name: _prepared(definitions, name, business_date) for name in pipelines}
    runs, failures = [], []
    for name, command in commands.items():
        log.info("Running the pipeline %s", name)
        started_at = datetime.now(timezone.utc)
        if failure := _run(command, definitions.project):
            failures.append(f"{name} {failure}")
        else:
            sources = tuple(pipelines[name])
            runs.append(PipelineRun(name, sources, started_at, datetime.now(timezone.utc)))
    if failures:
        raise PipelineFailed(
            f"The pipeline {'; '.join(failures)}. Nothing was built or published. "
            "Fix what it printed, and run the schedule again."
        )
    return tuple(runs)


def _prepared(definitions: Definitions, name: str, business_date: date | None) -> Command:
    """Give a pipeline's command with its program found and its whole environment."""
    command = definitions.command(name)
    day = business_date.isoformat() if business_date else ""
    env = {"PYTHONUNBUFFERED": "1", **os.environ, "DATARAFT_BUSINESS_DATE": day, **command.env}
    program, *arguments = command.arguments
    if Path(program).name != program:
        program = str(definitions.project / user_path(program))
    # Under cron, the environment that we were installed in is often not on PATH.
    folders = os.pathsep.join([*os.get_exec_path(env), str(Path(sys.executable).parent)])
    if not (found := shutil.which(program, path=folders)):
        raise definitions.document.error(
            ("pipelines", name, "command"),
            "the first item of `command` is not a program on PATH, nor the path of one. "
            "Install it, and make each argument an item of its own.",
        )
    return Command((str(Path(found).absolute()), *arguments), env)


def _run(command: Command, project: Path) -> str | None:
    """Run one pipeline. Return how it failed in words, or None on success."""
    try:
        code = run_process(command.arguments, project, command.env)
    except OSError as error:
        return f"could not start ({error.strerror})"
    return f"exited with code {code}" if code else None
