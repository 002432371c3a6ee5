"""The artifacts of Cosmos' tasks, kept where the task that publishes can read them.

Each try of a task leaves one file, `<folder>/<DAG>/<task>/<run>-<unique>.zip`. It deletes that
task's files from other DAG runs, whose tables it has just replaced.
"""

from __future__ import annotations

import hashlib
import io
import os
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import dataraft_dbt as dr
from dataraft_dbt.integrations.airflow.compat import ObjectStoragePath

_ARTIFACTS = ("manifest.json", "run_results.json")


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
        prefix = _prefix_of(instance.run_id)
        (folder / f"{prefix}{uuid.uuid4().hex}.zip").write_bytes(content.getvalue())
        for old in folder.glob("*.zip"):
            if not old.name.startswith(prefix):
                with suppress(FileNotFoundError):
                    old.unlink()

    def files_of(self, dag_id: str, task_id: str, run_id: str) -> tuple[list[Any], bool]:
        """List a task's files from one DAG run, and say whether it has any from another."""
        folder = self._folder_of(dag_id, task_id)
        files = list(folder.glob("*.zip"))
        ours = [file for file in files if file.name.startswith(_prefix_of(run_id))]
        return ours, len(ours) < len(files)

    def _folder_of(self, dag_id: str, task_id: str) -> Any:
        """Give the folder for one task's files."""
        is_url = "://" in self.folder
        root = ObjectStoragePath(self.folder, conn_id=self.conn_id) if is_url else Path(self.folder)
        return root / dag_id / task_id

    def __repr__(self) -> str:
        return f"KeepArtifacts({self.folder!r})"


def build_in(file: Any) -> dr.BuildResult | None:
    """Read one kept file, or give None if dbt left no results or the file was never finished."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(file.read_bytes())) as archive:
        if archive.namelist():
            return dr.BuildResult.from_bytes(*map(archive.read, _ARTIFACTS))
    return None


def _prefix_of(run_id: str) -> str:
    """Give what the files of a DAG run start with. A run's id can be any text."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:16] + "-"
