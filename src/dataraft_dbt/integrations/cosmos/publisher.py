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
from dataraft_dbt.integrations.airflow.operators import (
    RELEASES,
    UNSENT_EVENTS,
    DataraftPublishOperator,
    send_events,
)
from dataraft_dbt.integrations.cosmos.artifacts import Files, KeepArtifacts, build_in

_WRITING_COMMANDS = ("build", "run", "seed", "snapshot")
_SET_BY_THE_GROUP = {
    "dbt_cloud_run_id", "profiles_dir", "project_dir", "select", "target", "target_path",
}  # fmt: skip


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
    sender = DataraftEventsOperator(
        task_id=f"{task_id}_events", dag=publisher.dag, task_group=options.get("task_group")
    )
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
        self._must_keep = {task.task_id for task in tasks if _always_runs_dbt(task)}
        self._written = {task.task_id: node for task in tasks if (node := _node_written_by(task))}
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
        return super().expected_models() or ([] if self.bundle else sorted(self._nodes))

    def load_build(self, context: Any) -> dr.BuildResult:
        """Join the tasks' artifacts into one build, and choose the models to publish from it."""
        run_id = context["ti"].run_id
        files = {task: k.files_of(self.dag_id, task, run_id) for task, k in self._keepers.items()}
        self._require_our_tables(files)
        build = self._joined(files)
        if self.models is None:
            # Even those that never ran, so that each is reported as held.
            marked = dr.marked_assets(str(self.project_dir), build)
            ours = [one for one in marked if one.node in self._nodes]
            members = [one for one in ours if self.bundle and one.bundle == self.bundle]
            self.models = [one.node for one in members or ours] or None
        return build

    def failure_of(self, outcome: dr.BundleResult) -> dr.DataraftError | None:
        """Fail for any failed task of the group too. Otherwise the DAG run would succeed."""
        if (failure := super().failure_of(outcome)) or not (tasks := self._unsuccessful()):
            return failure
        message = f"{outcome}\nEvery asset was released, but {_some(tasks)} did not succeed."
        return dr.PublicationRefused("build_failed", message)

    def _joined(self, files: Mapping[str, Files]) -> dr.BuildResult:
        """Make one build of all tries. A node whose task failed outside dbt counts as failed."""
        failed_in_dbt: dict[str, bool] = {}  # by the results of each task's last try

        def read() -> Iterator[dr.BuildResult]:  # one at a time, as each has a whole manifest
            for task, kept in files.items():
                for one in map(build_in, kept.ours):
                    failed_in_dbt[task] = one is not None and not one.success
                    if one is not None:
                        yield one

        builds = read()
        if (first := next(builds, None)) is None:
            raise _left_no_results(self._unsuccessful())
        build = dr.load_build(chain([first], builds), self.project_dir)
        killed = [
            node
            for task, node in self._written.items()
            if self._states[task] == "failed" and not failed_in_dbt.get(task)
        ]
        return dr.load_build(build, failed=killed)

    def _unsuccessful(self) -> list[str]:
        """List the tasks that failed, and then those that a failure kept from running."""
        states = self._states
        return [t for state in ("failed", "upstream_failed") for t in states if states[t] == state]

    def _require_our_tables(self, files: Mapping[str, Files]) -> None:
        """Refuse if another DAG run has built since this one began, or a task's files are lost."""
        began = min((kept.ours[0].name for kept in files.values() if kept.ours), default=None)
        for task, (ours, others) in files.items():
            is_lost = self._states[task] == "success" and not ours and task in self._must_keep
            if others and (is_lost or (began and others[-1].name > began)):
                raise _superseded(task)
            if is_lost:
                raise _not_kept(task, self._keepers[task])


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
        # In the asynchronous mode, dbt reports success for SQL that it has not run.
        is_local = hasattr(task, "invocation_mode") and "Async" not in type(task).__name__
        if isinstance(callback, KeepArtifacts) and is_local:
            return callback
    raise dr.ConfigError(
        f"The task {task.task_id} would not keep dbt's artifacts. Give its group "
        '`operator_args={"callback": KeepArtifacts(FOLDER)}`, and the execution mode LOCAL, '
        "VIRTUALENV or WATCHER."
    )


def _node_written_by(task: Any) -> str | None:
    """Give the unique id of the one node whose table a Cosmos task builds, if there is one."""
    node = task.extra_context.get("dbt_node_config", {})
    return node.get("unique_id") if task.base_cmd[0] in _WRITING_COMMANDS else None


def _always_runs_dbt(task: Any) -> bool:
    """Say whether a Cosmos task can succeed only by running dbt.

    A watcher just waits for the one build, unless it is tried again. An unchanged seed may be left.
    """
    is_watcher = isinstance(task, BaseSensorOperator)
    return not (is_watcher or task.extra_context.get("should_run_if_seed_changed"))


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


def _some(tasks: list[str]) -> str:
    """Name the first of some tasks, and count the rest."""
    return f"the task {tasks[0]}" + (f" and {len(tasks) - 1} more" if tasks[1:] else "")


def _left_no_results(unsuccessful: list[str]) -> dr.PublicationRefused:
    """Word the refusal for a group in which no run of dbt left results."""
    if unsuccessful:
        cause = (
            f"{_some(unsuccessful)} did not succeed. Fix what the logs show, and clear the group."
        )
    else:
        cause = "Cosmos looks for them in target/. Remove `target-path` and DBT_TARGET_PATH."
    return dr.PublicationRefused("build_failed", f"dbt left no results: {cause}")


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
