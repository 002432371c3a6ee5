"""The one rule for which lake a call means, and with which settings.

The code that reads dbt's files is imported only inside a project, as consumers need none of it.
"""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from dataraft_dbt.documents.paths import StrPath, absolute, user_path
from dataraft_dbt.engines.location import Location, Profile, scheme_of
from dataraft_dbt.engines.lookup import label_of
from dataraft_dbt.errors import ConfigError, DataraftError
from dataraft_dbt.lake.arguments import refuse_blanks, require_booleans
from dataraft_dbt.lake.settings import SETTINGS_FILE, Settings
from dataraft_dbt.mirrors.destination import is_mirror

if TYPE_CHECKING:
    from dataraft_dbt.dbt.builds.build_result import BuildResult

# A reader does without any of these settings whose variables are not set.
_FOR_WRITERS = ("grants", "mirror", "notify", "retention", "share_storage")


class _ForATarget(Settings, frozen=True, kw_only=True):
    """The settings for one dbt target. A class of its own, as only `location` is positional."""

    target: str | None = None


class LakeConfig(_ForATarget, frozen=True):
    """Where a lake is, and its settings. These are the keys of `dataraft.yml`.

    A call that is given a `LakeConfig` uses no setting from that file. To start from the file, use
    `from_project`.

    Attributes:
        location: A path, a URL or an open connection. None takes it from the dbt profile. It may be
            given as the first positional argument.
        target: The dbt target that this lake is for. A build on another target is refused.
    """

    location: Location | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for settings in (self, *self.notify):
            refuse_blanks(asdict(settings))
        require_booleans({"partial": self.partial, "share_storage": self.share_storage})

    @classmethod
    def from_project(
        cls,
        project_dir: StrPath | None = None,
        *,
        target: str | None = None,
        profile: str | None = None,
        profiles_dir: StrPath | None = None,
        target_path: StrPath | None = None,
        location: Location | None = None,
        build: BuildResult | None = None,
        write: bool = True,
    ) -> LakeConfig:
        """Read the settings in a dbt project's `dataraft.yml`, and find the lake in its profile.

        Args:
            project_dir: By default, the project of `build`, or the one around the working
                directory.
            target: The dbt target. By default, the first of these: that of `build`, the one that
                leads to `location`, `DBT_TARGET`, that of the project's last build, and the
                profile's default.
            profiles_dir: The folder of `profiles.yml`, if dbt wouldn't find it.
            target_path: The folder of dbt's artifacts, if it is not the project's usual one.
            location: The lake to use in place of the profile's.
            build: The build for which the settings are wanted.
            write: Pass False if you only read. The environment variables that the `mirror` and
                `notify` settings use then need not be set.
        """
        from dataraft_dbt.dbt.project.folders import find_project

        folders = {"project_dir": project_dir, "profiles_dir": profiles_dir}
        refuse_blanks({**folders, "target_path": target_path, "target": target, "lake": location})
        project = absolute(project_dir) if project_dir else None
        project = project or (build.project_dir if build else find_project())
        return _from_project(
            project,
            location,
            build,
            target,
            profiles_dir,
            target_path,
            profile=profile,
            write=write,
        )

    def __repr__(self) -> str:  # a location can hold a password
        return f"LakeConfig(layers={self.layers!r}, namespace={self.namespace!r})"


def locate(
    lake: Location | LakeConfig | None, build: BuildResult | None = None, *, write: bool = True
) -> LakeConfig:
    """Complete what a caller passed as a lake into a `LakeConfig`.

    A bare location gets the settings of the build's project, or of the project that owns it.
    """
    if isinstance(lake, LakeConfig):
        return with_location(lake, build=build)
    if build or lake is None:
        return LakeConfig.from_project(location=lake, build=build, write=write)
    if project := project_owning(lake):
        return _from_project(project, lake, None, None, is_bare=True, write=write)
    return LakeConfig(lake)


def with_location(config: LakeConfig, **project: Any) -> LakeConfig:
    """Give settings that have no location that of the dbt profile, as `from_project` finds it."""
    if config.location is not None:
        return config
    found = LakeConfig.from_project(target=config.target, write=False, **project)
    return replace(config, location=found.location, target=found.target)


def project_owning(lake: Location) -> Path | None:
    """Find the dbt project whose profile leads to this lake, around the lake's file or around us.

    If the profile can't say, a file in a project's folder is that project's.
    """
    if is_mirror(lake):
        return None
    label = label_of(lake) if isinstance(lake, str | os.PathLike) else ""
    above = list(Path(label).parents) if Path(label).is_absolute() else []
    for project in dict.fromkeys([*above, Path.cwd(), *Path.cwd().parents]):
        if os.path.isfile(project / SETTINGS_FILE):  # noqa: PTH113
            labels = _labels_by_target(project, None).values()
            is_unknown = not labels or None in labels
            if label_of(lake) in labels or (is_unknown and project in above):
                return project
    return None


def _target_leading_to(
    lake: Location, project: Path, profiles_dir: StrPath | None, target_path: StrPath | None
) -> str | None:
    """Find the dbt target whose profile leads to the lake. Of several, take the one in use."""
    from dataraft_dbt.dbt.builds.last_build import last_build
    from dataraft_dbt.dbt.builds.profiles import target_name

    label, labels = label_of(lake), _labels_by_target(project, profiles_dir)
    leading = [target for target in labels if labels[target] == label]
    if len(leading) < 2:
        return next(iter(leading), None)
    build = last_build(project, target_path, profiles_dir)
    if (usual := target_name(project, build=build, profiles_dir=profiles_dir)) not in leading:
        raise ConfigError(
            f"The dbt targets {' and '.join(leading)} both lead to {label}, and may have different "
            "settings. Give --target, or `LakeConfig.from_project(target=...)`."
        )
    return usual


def _labels_by_target(project: Path, profiles_dir: StrPath | None) -> dict[str, str | None]:
    """Give the label of each dbt target's database, or None where the profile can't be read."""
    from dataraft_dbt.dbt.builds.profiles import read_output, targets_of

    labels: dict[str, str | None] = dict.fromkeys(targets_of(project, profiles_dir))
    for target in labels:
        with suppress(DataraftError):  # another target's variables need not be set
            output = read_output(project, target=target, profiles_dir=profiles_dir)
            labels[target] = label_of(Profile(output.type, output.settings))
    return labels


def _from_project(
    project: Path | None,
    location: Location | None,
    build: BuildResult | None,
    target: str | None,
    profiles_dir: StrPath | None = None,
    target_path: StrPath | None = None,
    *,
    profile: str | None = None,
    is_bare: bool = False,
    write: bool = True,
) -> LakeConfig:
    """Build a `LakeConfig` from a project's settings and profile.

    With `is_bare`, the caller named no project, so its last build is read only for its target.
    """
    from dataraft_dbt.dbt.builds.last_build import last_build
    from dataraft_dbt.dbt.builds.profiles import environ_of, read_output, target_name
    from dataraft_dbt.lake.project_file import read_project_file, settings_in

    if location is None and project is None and profiles_dir is None:
        raise ConfigError(
            "There is no dbt project here to find the lake from. Run this inside one, or give "
            "--project-dir or --lake."
        )
    document = read_project_file(project)
    has_targets = bool(document and document.data.get("targets"))
    if project and has_targets and not (build or target or location is None or is_mirror(location)):
        target = _target_leading_to(location, project, profiles_dir, target_path)
    if project and not (build or target) and (has_targets or not is_bare):
        try:
            build = last_build(project, target_path, profiles_dir)
        except DataraftError:
            # A lake that is given by name needs no target, unless the settings differ by target.
            if location is None or has_targets:
                raise
    which: dict[str, Any] = {"build": build, "profiles_dir": profiles_dir, "target": target}
    which["profile"] = profile
    if location is None:
        output = read_output(project, **which)
        location, target = Profile(output.type, output.settings), output.target
    elif has_targets or (target and build):
        target = target_name(project, **which)
    if build and isinstance(location, str | os.PathLike) and not scheme_of(location):
        # The profile, if it leads to this very file: views may need its attachments.
        with suppress(DataraftError):
            output = read_output(project, **which)
            dbts = Profile(output.type, output.settings)
            location = dbts if label_of(dbts) == label_of(location) else location
    if not document or not project:
        return LakeConfig(location, target=target)
    if has_targets and not target:
        raise document.error(("targets",), "no dbt profile says which target this is. Give one.")
    read = partial(settings_in, document, target, environ_of(project, build))
    optional = () if write else _FOR_WRITERS
    settings = read([key for key in Settings.__struct_fields__ if key not in optional])
    for key in optional:
        with suppress(ConfigError):
            settings[key] = read([key])[key]
    if settings["mirror"] and not scheme_of(settings["mirror"]):
        settings["mirror"] = str(project / user_path(settings["mirror"]))
    return LakeConfig(location, target=target, **settings)
