"""What one of a project's selectors names, as dbt resolves it, and all that lies upstream."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.dbt.artifact_json import MANIFEST, Artifact, read_artifact
from dataraft_dbt.dbt.manifest import Manifest, Node, Source, read_manifest
from dataraft_dbt.dbt.nodes import selector_for
from dataraft_dbt.dbt.process import to_stderr
from dataraft_dbt.dbt.project import StrPath, absolute, find_profiles_dir, find_target_path
from dataraft_dbt.dbt.runner import dbt_environment, find_dbt, run_dbt
from dataraft_dbt.errors import BuildFailed

_PARSE_CACHE = "partial_parse.msgpack"


class Selection(Struct, frozen=True):
    """`select` makes `dbt build` build exactly the nodes in `unique_ids`, and run their tests."""

    manifest: Manifest
    unique_ids: frozenset[str]
    select: tuple[str, ...]


class _Graph(Artifact, frozen=True):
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
    profiles = absolute(profiles_dir) if profiles_dir else find_profiles_dir(project)
    # `dbt ls` writes a manifest, which in the usual folder would spoil the last build's.
    with tempfile.TemporaryDirectory(prefix="dataraft-plan-") as scratch:
        folder = Path(scratch)
        with suppress(OSError):
            shutil.copy(find_target_path(project, target_path) / _PARSE_CACHE, folder)
        options = {
            "--selector": selector,
            "--project-dir": project,
            "--target-path": folder,
            "--profiles-dir": profiles,
            "--target": target,
        }
        given = [f"{option}={value}" for option, value in options.items() if value]
        named = _list([find_dbt(executable), "ls", *given], project, selector)
        manifest = read_manifest(folder)
        parents = read_artifact(folder / MANIFEST, _Graph).parent_map

    unique_ids = _with_ancestors(named, parents)
    selectable: dict[str, Node | Source] = {
        **manifest.nodes,
        **manifest.functions,
        **manifest.sources,
    }
    wanted = unique_ids & selectable.keys()
    last = wanted - {parent for unique_id in wanted for parent in parents.get(unique_id, ())}
    return Selection(manifest, unique_ids, tuple(_exactly(selectable[key]) for key in sorted(last)))


def _list(command: list[str], project: Path, selector: str) -> list[str]:
    found = []

    def read(line: str) -> None:
        if line.startswith('{"unique_id":'):
            found.append(json.loads(line)["unique_id"])
        else:
            to_stderr(line)

    # Tests that only come along with a model must not pull in the other tables that they read.
    only_named = ["--indirect-selection=empty", "--output=json", "--output-keys=unique_id"]
    plain = ["--quiet", "--write-json", "--no-use-colors", "--log-format=text"]
    if code := run_dbt([*command, *only_named, *plain], project, dbt_environment(), read):
        raise BuildFailed(
            f"dbt could not resolve the selector {selector!r} (exit code {code}). Check that "
            "selectors.yml has it, and fix what dbt reported.",
            None,
        )
    return found


def _with_ancestors(named: Iterable[str], parents: dict[str, list[str]]) -> frozenset[str]:
    found: set[str] = set()
    waiting = set(named)
    while waiting:
        found |= waiting
        waiting = {parent for key in waiting for parent in parents.get(key, ())} - found
    return frozenset(found)


def _exactly(node: Node | Source) -> str:
    if isinstance(node, Source):
        return "source:" + re.sub(r"[^\w.-]", "?", node.unique_id.removeprefix("source."))
    # `shop.orders` also takes a folder named orders. With a wildcard, the whole name must match.
    return re.sub(r"(\w)$", r"[\1]", selector_for(node))
