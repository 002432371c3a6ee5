"""The artifacts of Cosmos' tasks, kept where the task that publishes can read them.

Each try of a task leaves one file, `<folder>/<DAG>/<task>/<time>-<run>.zip`. It deletes that
task's files from other DAG runs, whose tables it has just replaced.
"""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

import dataraft_dbt as dr
from dataraft_dbt.integrations.airflow.compat import ObjectStoragePath

_ARTIFACTS = ("manifest.json", "run_results.json")


class Files(NamedTuple):
    """The files of one task, oldest first. Their names sort by time."""

    ours: list[Any]
    others: list[Any]


class KeepArtifacts:
    """A Cosmos callback that keeps each task's dbt artifacts for `publish_after`.

    Args:
        folder: An absolute path or a bucket's URL, such as `s3://bucket/dataraft`, that every
            worker can write to.
        conn_id: The Airflow connection for the bucket.
    """

    def __init__(self, folder: str | os.PathLike[str], conn_id: str | None = None) -> None:
        self.folder, self.conn_id = str(folder), conn_id
        if "://" not in self.folder and not Path(self.folder).is_absolute():
            raise dr.ConfigError(
                f"Each worker would find another folder at {self.folder!r}. "
                "Give `KeepArtifacts` an absolute path, or a bucket's URL."
            )

    def __call__(self, project_dir: str, *, context: Any, **_: Any) -> None:
        """Keep the artifacts in a task's copy of the project, or note that dbt left none."""
        instance, content = context["ti"], io.BytesIO()
        files = [Path(project_dir, "target", name) for name in _ARTIFACTS]
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in files if all(map(Path.exists, files)) else ():
                archive.write(file, file.name)
        folder = self._folder_of(instance.dag_id, instance.task_id)
        folder.mkdir(parents=True, exist_ok=True)
        now, run_id = datetime.now(timezone.utc), instance.run_id
        (folder / f"{now:%Y%m%dT%H%M%S.%f}{_ending(run_id)}").write_bytes(content.getvalue())
        for old in self.files_of(instance.dag_id, instance.task_id, run_id).others:
            with suppress(FileNotFoundError):
                old.unlink()

    def files_of(self, dag_id: str, task_id: str, run_id: str) -> Files:
        """List a task's files from one DAG run, and those from any other."""
        with _reading(self.folder):
            files = sorted(self._folder_of(dag_id, task_id).glob("*.zip"), key=lambda f: f.name)
        ours = [file for file in files if file.name.endswith(_ending(run_id))]
        return Files(ours, [file for file in files if file not in ours])

    def _folder_of(self, dag_id: str, task_id: str) -> Any:
        """Give the folder for one task's files."""
        is_url = "://" in self.folder
        root = ObjectStoragePath(self.folder, conn_id=self.conn_id) if is_url else Path(self.folder)
        return root / dag_id / task_id

    def __repr__(self) -> str:
        return f"KeepArtifacts({self.folder!r})"


def build_in(file: Any) -> dr.BuildResult | None:
    """Read one kept file, or give None if dbt left no results or the file was never finished."""
    with _reading(str(file)):
        content = io.BytesIO(file.read_bytes())
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(content) as archive:
        if archive.namelist():
            return dr.BuildResult.from_bytes(*map(archive.read, _ARTIFACTS))
    return None


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """Turn the error of any storage library into ours, which is recorded and tried again."""
    try:
        yield
    except Exception as error:
        raise dr.DataraftError(
            f"dbt's kept artifacts can't be read from {what} ({type(error).__name__}). "
            "Check the folder, and the connection that `KeepArtifacts` was given."
        ) from error


def _ending(run_id: str) -> str:
    """Give what the names of a DAG run's files end with. A run's id can be any text."""
    return f"-{hashlib.sha256(run_id.encode()).hexdigest()[:16]}.zip"
