"""The task that publishes what a `DbtTaskGroup` built."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import dataraft_dbt as dr
from dataraft_dbt.integrations.airflow.compat import (
    IS_AIRFLOW_2,
    AirflowSkipException,
    BaseOperator,
    BaseSensorOperator,
)
from dataraft_dbt.integrations.airflow.connections import find_lake
from dataraft_dbt.integrations.airflow.operators import (
    RELEASES,
    UNSENT_EVENTS,
    DataraftPublishOperator,
    send_events,
)
from dataraft_dbt.integrations.cosmos.artifacts import KeepArtifacts, build_in

_FAILED = ("failed", "upstream_failed")
_SET_BY_THE_GROUP = {"project_dir", "profiles_dir", "target", "target_path", "dbt_cloud_run_id"}


def publish_after(group: Any, *, task_id: str = "publish", **options: Any) -> BaseOperator:
    """Add a task that publishes the marked models of a Cosmos `DbtTaskGroup`, and return it.

    The group's callback must be a `KeepArtifacts`. The task runs once all of the group's tasks have
    ended, even in failure, and uses their project and profile. `options` are those of
    `DataraftPublishOperator`, such as `partial`, `bundle` and `waive`.
    """
    if given := sorted(_SET_BY_THE_GROUP & options.keys()):
        raise dr.ConfigError(f"`publish_after` takes `{given[0]}` from the group. Leave it out.")
    options = {"dag": group.dag, "trigger_rule": "all_done"} | options
    publisher = DataraftCosmosOperator(task_id=task_id, group=group, **options)
    # Not just the last tasks: one failure ends those at once, while other models still run.
    publisher.set_upstream(list(group.iter_tasks()))
    sender = DataraftEventsOperator(task_id=f"{task_id}_events", dag=group.dag)
    # As a teardown it doesn't count as the DAG's last task, so a failed publisher fails the run.
    sender.as_teardown().set_upstream(publisher)
    return publisher


class DataraftCosmosOperator(DataraftPublishOperator):
    """Publish from the artifacts that a group's tasks have kept in this DAG run."""

    def __init__(self, *, group: Any, **kwargs: Any) -> None:
        tasks = [task for task in group.iter_tasks() if hasattr(task, "dbt_executable_path")]
        if not tasks:
            raise dr.ConfigError(
                f"The group {group.group_id!r} has no dbt task. Check its `select`."
            )
        self._keepers = {task.task_id: _keeper_of(task) for task in tasks}
        # In the watcher mode these only wait for the one build, unless they are tried again.
        self._watchers = {task.task_id for task in tasks if isinstance(task, BaseSensorOperator)}
        self._nodes = set(group.dbt_graph.filtered_nodes)
        self._profile, self._env = tasks[0].profile_config, dict(tasks[0].env or {})
        self._states: dict[str, str] = {}
        super().__init__(project_dir=str(tasks[0].project_dir), **kwargs)

    def execute(self, context: Any) -> dict[str, dict[str, str]]:
        """Publish with the profile and the variables that dbt had."""
        self._states = _states_of(context, list(self._keepers))
        if set(self._states.values()) == {"skipped"}:
            raise AirflowSkipException("All of dbt's tasks were skipped.")
        with self._profile.ensure_profile() as (file, secrets):
            self.profiles_dir, self.target = str(file.parent), self._profile.target_name
            named = {"DBT_PROFILE": self._profile.profile_name}
            with _variables(self.render_template(self._env, context) | secrets | named):
                return super().execute(context)

    def expected_models(self) -> list[str]:
        """Name the models that were asked for, or else all of the group's."""
        return super().expected_models() or sorted(self._nodes)

    def load_build(self, context: Any) -> dr.BuildResult:
        """Join the tasks' artifacts into one build, and choose the models to publish from it."""
        unexplained = {task for task, state in self._states.items() if state == "failed"}
        builds = self._builds(context["ti"].run_id, unexplained)
        if (first := next(builds, None)) is None:
            raise _left_no_results(unexplained or set(self._keepers))
        build = dr.load_build(chain([first], builds), self.project_dir)
        if unexplained and not self._is_partial(build):
            raise _left_no_results(unexplained)
        if self.models is None and self.select is None:
            # Even those that never ran, so that each is reported as held.
            marked = dr.marked_assets(str(self.project_dir), build)
            ours = [one for one in marked if one.node in self._nodes]
            members = [one for one in ours if self.bundle and one.bundle == self.bundle]
            self.models = [one.node for one in members or ours] or None
        return build

    def _builds(self, run_id: str, unexplained: set[str]) -> Iterator[dr.BuildResult]:
        """Yield what each try of each task left, one at a time.

        A task whose failure shows in dbt's results is taken out of `unexplained`.
        """
        for task, keeper in self._keepers.items():
            state = self._states.get(task)
            files, has_others = keeper.files_of(self.dag_id, task, run_id)
            if state == "success" and not files and task not in self._watchers:
                raise _superseded(task) if has_others else _not_kept(task, keeper)
            for build in filter(None, map(build_in, files)):
                # The success of an earlier try is void: a later one may have begun to write.
                if not (build.success and state in _FAILED):
                    yield build
                if not build.success:
                    unexplained -= {task, *self._watchers}

    def _is_partial(self, build: dr.BuildResult) -> bool:
        """Say whether `partial` is on, as an argument or else as a setting."""
        return find_lake(self, build).partial if self.is_partial is None else bool(self.is_partial)


class DataraftEventsOperator(BaseOperator):
    """Send the events of the releases that the task before it made, if that task failed."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(outlets=[RELEASES], **kwargs)

    def execute(self, context: Any) -> None:
        """Send the events that the failed task left in XCom."""
        [publisher] = self.upstream_task_ids
        send_events(context, context["ti"].xcom_pull(publisher, key=UNSENT_EVENTS) or ())


def _keeper_of(task: Any) -> KeepArtifacts:
    """Find the `KeepArtifacts` among a Cosmos task's callbacks."""
    given = getattr(task, "callback", None)
    for callback in given if isinstance(given, list) else [given]:
        if isinstance(callback, KeepArtifacts) and hasattr(task, "invocation_mode"):
            return callback
    raise dr.ConfigError(
        f"The task {task.task_id} would not keep dbt's artifacts. Give its group "
        '`operator_args={"callback": KeepArtifacts(FOLDER)}`, and the execution mode LOCAL, '
        "VIRTUALENV or WATCHER."
    )


def _states_of(context: Any, task_ids: list[str]) -> dict[str, str]:
    """Give the state of each of these tasks in the current DAG run."""
    instance = context["ti"]
    if IS_AIRFLOW_2:
        found = {one.task_id: one.state for one in context["dag_run"].get_task_instances()}
    else:
        run = instance.run_id
        found = instance.get_task_states(instance.dag_id, run_ids=[run]).get(run, {})
    return {task: found.get(task) or "none" for task in task_ids}


@contextmanager
def _variables(added: Mapping[str, object]) -> Iterator[None]:
    """Set environment variables for a block. A task has its process to itself."""
    before = {name: os.environ[name] for name in added if name in os.environ}
    os.environ.update({name: str(value) for name, value in added.items()})
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        os.environ.update(before)


def _left_no_results(tasks: set[str]) -> dr.PublicationRefused:
    """Word the refusal for tasks that ended with no results from dbt."""
    first, more = min(tasks), f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
    return dr.PublicationRefused(
        "build_failed",
        f"The task {first}{more} did not succeed, and dbt left no results that say why. "
        "Fix what the task's log shows, and clear the task.",
    )


def _superseded(task: str) -> dr.PublicationRefused:
    """Word the refusal for a DAG run whose tables another run has replaced."""
    return dr.PublicationRefused(
        "superseded",
        f"Another run of this DAG has run the task {task} since this one did. Publish from that "
        "run, or clear the whole group. Give the DAG `max_active_runs=1`.",
    )


def _not_kept(task: str, keeper: KeepArtifacts) -> dr.PublicationRefused:
    """Word the refusal for a successful task whose artifacts can't be found."""
    return dr.PublicationRefused(
        "artifacts_unreadable",
        f"The task {task} is marked as a success, but {keeper.folder} has no artifacts of it. "
        "Make sure that all workers share that folder, and clear the task.",
    )
