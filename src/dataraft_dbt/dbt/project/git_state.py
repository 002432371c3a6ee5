"""Whether the code that dbt built is that of a git commit."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.dbt.project.folders import PROJECT_FILE, project_paths
from dataraft_dbt.display import count_of
from dataraft_dbt.documents.yaml_text import read_yaml
from dataraft_dbt.errors import ConfigError

_PACKAGE_FILES = ("packages.yml", "dependencies.yml")
_LOCK_FILE = "package-lock.yml"
_CODE = (".sql", ".py", ".yml", ".yaml", ".jinja", ".jinja2", ".j2")
_FOLDERS = {
    "model-paths": "models",
    "macro-paths": "macros",
    "snapshot-paths": "snapshots",
    "test-paths": "tests",
    "function-paths": "functions",
}


class GitState(Struct, frozen=True):
    """The commit that holds the code that dbt built, or else a `note` on why none is known."""

    commit: str | None = None
    note: str | None = None


def git_state(project: Path, started: float, read: Iterable[str] = ()) -> GitState:
    """Find the commit of the code that dbt read, in the files `read`, at the time `started`.

    The files that are here now are those that dbt read if none has changed since it began.
    """
    try:
        places = dict(_code_places(project))
        head, changed = _status(project, places)
    except (OSError, subprocess.SubprocessError, ConfigError):  # no git, or no repository
        return GitState()
    if head is None:
        return GitState(note="the repository had no commit")
    is_gone = not all(os.path.exists(project / name) for name in read)  # noqa: PTH110
    if is_gone or any(time > started for time in _change_times(places)):
        return GitState(note=f"the code was changed after dbt began, and HEAD was then {head}")
    if changed:
        return GitState(note=f"{head}, with uncommitted changes in {count_of(changed, 'file')}")
    return GitState(commit=head)


def _code_places(
    project: Path, seen: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield the files and folders that dbt reads, each with the file endings that count."""
    for name in (PROJECT_FILE, "vars.yml", _LOCK_FILE, *_PACKAGE_FILES):
        yield project / name, _CODE
    for key, folders in project_paths(project, _FOLDERS | {"seed-paths": "seeds"}).items():
        yield from (
            (folder, (*_CODE, ".csv") if key == "seed-paths" else _CODE) for folder in folders
        )
    for package in _local_packages(project):
        if package not in (*seen, project):
            yield from _code_places(package, (*seen, project))


def _local_packages(project: Path) -> Iterator[Path]:
    """Yield the folders of the project's `local` packages."""
    for name in _PACKAGE_FILES:
        data = read_yaml(project / name, ConfigError).data if (project / name).is_file() else None
        listed = data.get("packages") if isinstance(data, dict) else None
        for package in listed if isinstance(listed, list) else ():
            if isinstance(package, dict) and isinstance(package.get("local"), str):
                yield (project / package["local"]).resolve()


def _status(project: Path, places: dict[Path, tuple[str, ...]]) -> tuple[str | None, int]:
    """Give HEAD, and how many files of code differ from it.

    Files that git ignores count, since dbt reads them too.
    """

    def git(*words: str | Path) -> str:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *words]
        done = subprocess.run(command, cwd=project, capture_output=True, check=True, timeout=30)
        return os.fsdecode(done.stdout)

    root = Path(git("rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    inside = [place for place in places if place.is_relative_to(root)]
    options = "--porcelain=v2 -z --branch --no-ahead-behind --no-renames --ignored -uall"
    head, changed = None, sum(place.exists() for place in places if place not in inside)
    for line in git("status", *options.split(), "--", *inside).split("\0"):
        if line.startswith("# branch.oid "):
            head = None if line.endswith("(initial)") else line.rpartition(" ")[2]
        elif line and not line.startswith("#"):
            is_tracked = line[0] in "1u"
            path = root / line.split(" ", {"1": 8, "u": 10}.get(line[0], 1))[-1]
            endings = next((places[p] for p in (path, *path.parents) if p in places), _CODE)
            is_output = path.name == _LOCK_FILE and not is_tracked  # `dbt deps` writes it
            # A folder is a submodule, or a repository of its own.
            changed += (path.suffix.lower() in endings and not is_output) or path.is_dir()
    return head, changed


def _change_times(places: dict[Path, tuple[str, ...]]) -> Iterator[float]:
    """Yield the time at which each file of code last changed."""
    for place, endings in places.items():
        files = [f"{at}/{name}" for at, _, names in os.walk(place) for name in names]
        for file in files or [str(place)]:
            if file.lower().endswith(endings) and os.path.isfile(file):  # noqa: PTH113
                status = os.stat(file)  # noqa: PTH116
                yield max(status.st_mtime, status.st_ctime)  # a file moved here keeps its mtime
