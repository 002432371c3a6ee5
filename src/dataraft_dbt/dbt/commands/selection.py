"""What a selection names, as dbt itself resolves it."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.dbt.artifacts.graph import reachable
from dataraft_dbt.dbt.artifacts.json_file import MANIFEST, SOURCES, Artifact, read_artifact
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node, Source, read_manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.commands.executable import dbt_environment, find_dbt, start_dbt
from dataraft_dbt.dbt.commands.process import to_stderr
from dataraft_dbt.dbt.project.env_file import dbt_environ
from dataraft_dbt.dbt.project.folders import find_profiles_dir, find_target_path
from dataraft_dbt.dbt.project.meta_inheritance import inherit_markings
from dataraft_dbt.dbt.project.nodes import selector_for
from dataraft_dbt.documents.paths import StrPath, absolute
from dataraft_dbt.errors import BuildFailed, ConfigError, PublicationRefused

_PARSE_CACHE = "partial_parse.msgpack"


class Selection(Struct, frozen=True):
    """The nodes of a selector with their parents.

    `select` makes `dbt build` build exactly the nodes in `unique_ids`, and run their tests.
    """

    manifest: Manifest
    unique_ids: frozenset[str]
    select: tuple[str, ...]


class _Graph(Artifact, frozen=True):
    """The manifest's `parent_map`, which is all that is read of it here."""

    parent_map: dict[str, list[str]]  # of every kind of node, metrics and unit tests included


def select_with_parents(
    project: Path,
    selector: str,
    *,
    target: str | None = None,
    profiles_dir: StrPath | None = None,
    target_path: StrPath | None = None,
    executable: StrPath | None = None,
) -> Selection:
    """Resolve a selector of selectors.yml with `dbt ls`, and add its nodes' ancestors."""
    where = {"--target": target, "--profiles-dir": profiles_dir and absolute(profiles_dir)}
    with _scratch_folder(project, target_path) as folder:
        options = {"--selector": selector, **where}
        listed = set(_list(project, folder, options, executable))
        manifest = read_manifest(folder)
        parents = read_artifact(folder / MANIFEST, _Graph).parent_map
        # A test that only comes along with a model must not pull in the other tables that it reads.
        tests = {key for key in listed if key.startswith(("test.", "unit_test."))}
        along = {key for key in tests if listed.intersection(parents.get(key, ()))}
        needed = _with_ancestors(listed - along, parents)
        if not all(needed.issuperset(parents[key]) for key in along):
            # This list alone won't do: it keeps the tests of the models that are excluded.
            only_named = options | {"--indirect-selection": "empty"}
            along.difference_update(_list(project, folder, only_named, executable))

    inherit_markings(manifest, project)
    unique_ids = _with_ancestors(listed - along, parents)
    selectable: dict[str, Node | Source] = {
        **manifest.nodes,
        **manifest.functions,
        **manifest.sources,
    }
    wanted = unique_ids & selectable.keys()
    last = wanted - {parent for unique_id in wanted for parent in parents.get(unique_id, ())}
    return Selection(manifest, unique_ids, tuple(exactly(selectable[key]) for key in sorted(last)))


def selected_among(
    marked: Sequence[Node],
    project: Path,
    select: str | Sequence[str],
    where: BuildResult | Mapping[str, object],
) -> list[str]:
    """Give the ids of the marked nodes that `dbt ls --select` names.

    `where` is dbt's options, or a build whose dbt and options are used.
    """
    if not (words := (select if isinstance(select, str) else " ".join(select)).strip()):
        raise ConfigError("`select` is empty. Name what to take, or leave it out.")
    target_path, executable, env = None, None, None
    if isinstance(where, BuildResult):
        target_path, executable, env = where.target_path, where.executable, where.env
        where = options_of(where)
    with _scratch_folder(project, target_path) as folder:
        named = set(_list(project, folder, {"--select": words, **where}, executable, env))
    if chosen := [node.unique_id for node in marked if node.unique_id in named]:
        return chosen
    raise PublicationRefused(
        "nothing_marked",
        f"{words!r} selects no model that is marked for publication. Check it with `dbt ls`, or "
        "give the models `meta: {dataraft: true}` and build again.",
    )


def manifest_on(target: str, build: BuildResult, project: Path) -> Manifest:
    """Have dbt parse the project for another target, whose tables only dbt can name."""
    options = options_of(build) | {"--target": target, "--target-path": build.target_path}
    return parsed_manifest(project, options, build.executable, build.env)


def parsed_manifest(
    project: Path,
    options: Mapping[str, object],
    executable: StrPath | None = None,
    env: Mapping[str, str] | None = None,
) -> Manifest:
    """Have dbt parse the project as it is now, with these options. The last artifacts stay."""
    return listed_in(project, {"--select": "resource_type:model", **options}, executable, env)[0]


def listed_in(
    project: Path,
    options: Mapping[str, object],
    executable: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    *,
    before_a_build: bool = False,
) -> tuple[Manifest, set[str]]:
    """Run `dbt ls`, and give the manifest and the ids that it lists. The last artifacts stay."""
    given = dict(options)
    target_path = given.pop("--target-path", None)
    target = find_target_path(project, str(target_path) if target_path else None)
    with _scratch_folder(project, target) as folder:
        listed = set(_list(project, folder, given, executable, env))
        if before_a_build or not (target / _PARSE_CACHE).exists():
            with suppress(OSError):  # so that the next command needn't parse again
                target.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder / _PARSE_CACHE, target)
        manifest = read_manifest(folder)
    inherit_markings(manifest, project)
    return manifest, listed


def state_of(build: BuildResult | None) -> Path | None:
    """Give the build's `--state` folder, which `state:` and `result:` compare with, if any."""
    if build is None or build.project_dir is None:
        return None
    given = (one.conditions.state for one in reversed(build.invocations))
    folder = next((build.project_dir / state for state in given if state), None)
    return folder if folder and folder.is_dir() else None


def options_of(build: BuildResult) -> dict[str, object]:
    """Give the dbt options with which the build's project is parsed again."""
    given_vars = build.run_results.args.vars
    return {
        "--target": build.target,
        "--profile": build.last.conditions.profile,
        "--profiles-dir": build.profiles_dir,
        "--state": state_of(build),
        "--vars": given_vars and json.dumps(given_vars, default=str),
    }


@contextmanager
def _scratch_folder(project: Path, target_path: StrPath | None) -> Iterator[Path]:
    """Provide a temporary target folder, so that `dbt ls` spares the last build's manifest."""
    with tempfile.TemporaryDirectory(prefix="dataraft-plan-") as scratch:
        for name in (_PARSE_CACHE, SOURCES):  # `source_status:` reads the second
            with suppress(OSError):
                shutil.copy(find_target_path(project, target_path) / name, scratch)
        yield Path(scratch)


def _list(
    project: Path,
    folder: Path,
    options: Mapping[str, object],
    executable: StrPath | None,
    env: Mapping[str, str] | None = None,
) -> list[str]:
    """Run `dbt ls` with these options, and return the unique ids that it lists."""
    found = []

    def read(line: str) -> None:
        if line.startswith('{"unique_id":'):
            found.append(json.loads(line)["unique_id"])
        else:
            to_stderr(line)

    environ = dbt_environment() | dict(env or {})
    profiles = options.get("--profiles-dir") or find_profiles_dir(
        project, dbt_environ(project, None, environ)
    )
    options = {
        **options,
        "--project-dir": project,
        "--target-path": folder,
        "--profiles-dir": profiles,
    }
    given = [
        f"{option}={one}"
        for option, value in options.items()
        for one in (value if isinstance(value, list) else [value])
        if one
    ]
    only_ids = ["--output=json", "--output-keys=unique_id"]
    plain = ["--quiet", "--write-json", "--log-format=text"]
    command = [find_dbt(executable), "ls", *given, *only_ids, *plain]
    if code := start_dbt(command, project, environ, read):
        name = options.get("--selector")
        advice = "Check that selectors.yml has it, and fix" if name else "Fix"
        raise BuildFailed(
            f"dbt could not resolve the selector {name or options.get('--select')!r} "
            f"(exit code {code}). {advice} what dbt reported.",
            None,
        )
    return found


def _with_ancestors(named: Iterable[str], parents: dict[str, list[str]]) -> frozenset[str]:
    """Give these ids together with all their ancestors."""
    return frozenset(reachable(named, lambda key: parents.get(key, ())))


def exactly(node: Node | Source) -> str:
    """Give a dbt selector for just this source, or for just this node and its ancestors."""
    if isinstance(node, Source):
        return "source:" + re.sub(r"[^\w.-]", "?", node.unique_id.removeprefix("source."))
    # `shop.orders` also takes a folder named orders. With a wildcard, the whole name must match.
    return re.sub(r"(\w)$", r"[\1]", selector_for(node))
