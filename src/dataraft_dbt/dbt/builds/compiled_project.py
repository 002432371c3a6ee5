"""The manifest that names a target's live relations, whatever dbt command ran last."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dataraft_dbt.dbt.artifacts.manifest import Manifest, read_manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult, load_build
from dataraft_dbt.dbt.builds.profiles import target_name
from dataraft_dbt.dbt.builds.receipts import logged_by
from dataraft_dbt.dbt.project.flags import JUDGED_COMMANDS
from dataraft_dbt.dbt.project.meta_inheritance import inherit_markings
from dataraft_dbt.errors import ConfigError, PublicationRefused


class Compiled(NamedTuple):
    """A manifest with its project, and the last known build on the manifest's target.

    The build may be older than the manifest.
    """

    manifest: Manifest
    project: Path | None
    build: BuildResult | None = None

    @classmethod
    def of(cls, build: BuildResult) -> Compiled:
        """Wrap a build's own manifest and project."""
        return cls(build.manifest, build.project_dir, build)

    @property
    def own_build(self) -> BuildResult | None:
        """The build, if it is the one that wrote the manifest."""
        is_own = self.build and self.build.invocation_id == self.manifest.invocation_id
        return self.build if is_own else None

    @property
    def tested_build(self) -> BuildResult | None:
        """The build that wrote the manifest, unless that only compiled and so ran no test."""
        build = self.own_build
        return build if build and build.last.command in JUDGED_COMMANDS else None


def compiled_in(
    folder: Path, project: Path | None, target: str | None, profiles_dir: Path | None = None
) -> Compiled:
    """Read the manifest in a target folder, and refuse one that was made for another target.

    That one would lead to the other target's schemas, often in the same database.
    """
    build = None
    with suppress(PublicationRefused):  # a manifest is enough
        build = load_build(folder, project, target)
    is_read = build and not build.from_receipts
    found = Compiled(build.manifest if build and is_read else read_manifest(folder), project, build)
    if project and not is_read:
        inherit_markings(found.manifest, project)
    built_on = _target_of(build, project, profiles_dir) if build else None
    made_for = built_on if found.own_build else _logged_target(found, profiles_dir)
    wanted = target or built_on
    if build and built_on not in (None, wanted):
        build = None
    if wanted is None or made_for in (None, wanted):
        return Compiled(found.manifest, project, build)
    if build and build.from_receipts:
        return Compiled(build.manifest, project, build)
    raise PublicationRefused(
        "target_mismatch",
        f"dbt last wrote its manifest for the target {made_for!r}, not {wanted!r}. "
        f"Run `dbt compile --target {wanted}` first, or give --target {made_for}.",
    )


def _logged_target(compiled: Compiled, profiles_dir: Path | None) -> str | None:
    """Name the target for which dbt's log says that the manifest was made, if it says."""
    logged = logged_by(compiled.manifest.metadata, compiled.project, None)
    if logged is None:
        return None
    return logged.target or _target_of(None, compiled.project, profiles_dir)


def _target_of(
    build: BuildResult | None, project: Path | None, profiles_dir: Path | None
) -> str | None:
    """Name the build's target, or without a build the default one. Give None if it is unknown."""
    with suppress(ConfigError, PublicationRefused):
        return target_name(project, build=build, profiles_dir=profiles_dir)
    return None
