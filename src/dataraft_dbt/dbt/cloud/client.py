"""Triggering dbt Cloud jobs, and reading their runs."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from dataraft_dbt.dbt.builds.build_result import BuildResult, load_build
from dataraft_dbt.dbt.cloud.runs import CloudRun, build_of_run
from dataraft_dbt.dbt.cloud.transport import Transport
from dataraft_dbt.dbt.project.folders import require_project
from dataraft_dbt.documents.paths import StrPath, user_path, write_bytes
from dataraft_dbt.errors import BuildFailed, CloudError, CloudTimeout, ConfigError

T = TypeVar("T")
RunId = CloudRun | int | str

_LONGEST_CAUSE = 255


class DbtCloud:
    """A client for one dbt Cloud account: it starts jobs, and fetches builds for `publish`.

    A method's `run` is a `CloudRun` or a run's id. Its `step` counts from 1, and for an artifact
    is by default the last.

    Args:
        account_id: By default, `DBT_CLOUD_ACCOUNT_ID`.
        token: By default, `DBT_CLOUD_API_TOKEN`.
        host: The account's own, such as `ab123.us1.dbt.com`. By default, `DBT_CLOUD_HOST`.
        retries: How often a read is repeated after HTTP 5xx or a lost connection. Unless it is 0,
            the cooldown that follows HTTP 429 is waited out as well.
        retry_delay: Seconds before the first repeat. They double each time, up to a minute.
        proxy: A proxy's URL, instead of `HTTPS_PROXY`.
    """

    def __init__(
        self,
        account_id: int | str | None = None,
        token: str | None = None,
        *,
        host: str | None = None,
        retries: int = 5,
        retry_delay: float = 1.0,
        proxy: str | None = None,
    ) -> None:
        if not (account_id := account_id or os.environ.get("DBT_CLOUD_ACCOUNT_ID")):
            raise ConfigError("Give the dbt Cloud account's id, or set DBT_CLOUD_ACCOUNT_ID.")
        if not (token := token or os.environ.get("DBT_CLOUD_API_TOKEN")):
            raise ConfigError("There is no dbt Cloud token. Set DBT_CLOUD_API_TOKEN.")
        if not (0 <= retries <= 100 and retry_delay >= 0):
            raise ConfigError("`retries` must be from 0 to 100, and `retry_delay` 0 or more.")
        if not (host := host or os.environ.get("DBT_CLOUD_HOST")):
            raise ConfigError(
                "Give the dbt Cloud account's host, or set DBT_CLOUD_HOST. It is the one in your "
                "browser's address bar, such as ab123.us1.dbt.com."
            )
        self._api = Transport(
            host, _id("account id", account_id), token, retries, retry_delay, proxy
        )

    def trigger(
        self,
        job_id: int | str,
        *,
        cause: str = "Triggered by dataraft",
        schema_override: str | None = None,
        steps_override: Sequence[str] | None = None,
        run_config: Mapping[str, object] | None = None,
    ) -> CloudRun:
        """Start a job, and return its run without waiting.

        Args:
            job_id: dbt Cloud's id for the job.
            cause: The reason that dbt Cloud shows for the run.
            schema_override: The schema to build in, in place of the job's.
            steps_override: The commands to run in place of the job's, such as `["dbt build"]`.
            run_config: Further fields of dbt Cloud's request, such as `git_branch`.
        """
        body = {"cause": cause[:_LONGEST_CAUSE], **_as_json_object(run_config or {})}
        if schema_override is not None:
            body["schema_override"] = schema_override
        if (steps := steps_override) is not None:
            body["steps_override"] = [steps] if isinstance(steps, str) else list(steps)
        _refuse_empty_overrides(body)
        return _data(self._api.send_once(f"jobs/{_id('job id', job_id)}/run/", body), CloudRun)

    def status(self, run: RunId) -> CloudRun:
        """Fetch the present state of a run."""
        return _data(self._api.send("GET", _path(run)), CloudRun)

    def wait(self, run: RunId, *, check_interval: float = 10, timeout: float = 86_400) -> CloudRun:
        """Wait until a run has succeeded, and return it.

        Args:
            run: The run, or its id.
            check_interval: Seconds between two looks at it.
            timeout: The most seconds to wait.

        Raises:
            BuildFailed: The run failed or was cancelled.
            CloudTimeout: The time is up. The run goes on.
        """
        check_waiting(check_interval, timeout)
        deadline = time.monotonic() + timeout
        while not (now := _data(self._api.send("GET", _path(run), deadline), CloudRun)).is_finished:
            if (left := deadline - time.monotonic()) <= 0:
                raise CloudTimeout(f"{now}, after {timeout:g} s. Wait again, or cancel it.")
            time.sleep(min(check_interval, left))
        if now.status != "success":
            raise BuildFailed(f"{now}. See its log, and run the job again.", None)
        return now

    def cancel(self, run: RunId) -> CloudRun:
        """Ask dbt Cloud to cancel a run, and return its state."""
        return _data(self._api.send("POST", f"{_path(run)}cancel/"), CloudRun)

    def artifacts(self, run: RunId, *, step: int | None = None) -> list[str]:
        """List the paths, under `target/`, of the artifacts of a run's step."""
        return _data(self._api.send("GET", f"{_path(run)}artifacts/", step=_step(step)), list[str])

    def artifact(self, run: RunId, path: str, *, step: int | None = None) -> bytes:
        """Fetch the bytes of the artifact at a `path` under `target/`, such as manifest.json."""
        if {"", ".", ".."}.intersection(path.split("/")):
            raise ConfigError("Give an artifact's path under target/, such as manifest.json.")
        return self._api.send("GET", f"{_path(run)}artifacts/{quote(path)}", step=_step(step))

    def download(
        self, run: RunId, path: str, destination: StrPath = ".", *, step: int | None = None
    ) -> Path:
        """Save an artifact as the file `destination`, or into it if it is a folder."""
        content, file = self.artifact(run, path, step=step), user_path(destination)
        file = file / Path(path).name if file.is_dir() else file
        write_bytes(file, content)
        return file

    def build_result(
        self,
        run: RunId,
        *,
        step: int | None = None,
        project_dir: StrPath | None = None,
    ) -> BuildResult:
        """Fetch the artifacts of a finished run, as a build for `publish`.

        Args:
            run: The run, or its id.
            step: One `dbt build` step to take alone. By default, all steps that built or tested.
            project_dir: A checkout in which to find `dataraft.yml` and the models' contracts.
        """
        project = require_project(project_dir) if project_dir else None
        now = _data(self._api.send("GET", _path(run), include_related="run_steps"), CloudRun)
        build = build_of_run(now, lambda path, at: self.artifact(now, path, step=at), _step(step))
        links = {"dbt_cloud_run": now.url or self._api.url + _path(now)}
        return replace(load_build(build, project), links=links, git_commit=now.git_sha)

    def __repr__(self) -> str:
        return f"DbtCloud({self._api.url!r})"


def check_waiting(check_interval: float, timeout: float) -> None:
    """Validate the interval and the timeout with which a run is awaited."""
    if not (0 < check_interval <= 86_400 and timeout >= 0):
        raise ConfigError("`check_interval` must be over 0 and up to a day; `timeout` 0 or more.")


def _as_json_object(run_config: Mapping[str, Any]) -> dict[str, Any]:
    """Copy `run_config`, and refuse one that can't be sent as a JSON object."""
    try:
        json.dumps(config := {**run_config}, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError):
        raise ConfigError(
            "`run_config` is not a JSON object. Map names to text, numbers, booleans or lists."
        ) from None
    return config


def _refuse_empty_overrides(body: Mapping[str, Any]) -> None:
    """Refuse a blank override, since the job as it stands may build into production."""
    for key in ("schema_override", "steps_override"):
        values = value if isinstance(value := body.get(key), list | tuple) else [value]
        if key in body and not (values and all(isinstance(v, str) and v.strip() for v in values)):
            raise ConfigError(
                f"`{key}` is empty, or holds an empty value. Give it text, or leave it out to "
                "use the job's own setting."
            )


def _id(what: str, value: object) -> int:
    """Validate a dbt Cloud id, given as a number or as text."""
    # The value stays out of the message: it may be a token given in the wrong place.
    if not re.fullmatch(r"[1-9][0-9]{0,19}", text := str(value).strip()):
        raise ConfigError(f"A dbt Cloud {what} is a whole number from 1 up. Check the one given.")
    return int(text)


def _step(step: int | None) -> int | None:
    """Validate an optional step number."""
    return None if step is None else _id("step", step)


def _path(run: RunId) -> str:
    """Give the API's path for a run."""
    return f"runs/{run.id if isinstance(run, CloudRun) else _id('run id', run)}/"


def _data(content: bytes, kind: type[T]) -> T:
    """Decode the `data` of an answer of the API as `kind`."""
    try:
        return msgspec.convert(msgspec.json.decode(content)["data"], kind)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise CloudError(
            "The request was accepted, but the answer is not one of dbt Cloud's API. "
            "Check the host, and any proxy before it."
        ) from None
