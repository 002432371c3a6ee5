"""A lake's settings, from Python or from `dataraft.yml`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import force_setattr

from dataraft_dbt.errors import ConfigError, did_you_mean

if TYPE_CHECKING:
    from dataraft_dbt.dbt.artifacts import BuildResult

LEDGER, STORE, PUBLISHED = "_dataraft", "_dataraft_store", "published"
ANNOUNCED = ("published", "blocked", "error", "held", "rolled_back")


def statuses_in(on: Collection[str]) -> set[str]:
    """Whoever wants to hear of data that fails its contract wants dbt's failures too."""
    wanted = {on} if isinstance(on, str) else set(on)
    if not wanted <= set(ANNOUNCED):
        raise ConfigError(f"`on` may list only: {', '.join(ANNOUNCED)}.")
    return wanted | {"held"} if "blocked" in wanted else wanted


class Notice(Struct, frozen=True, kw_only=True):
    """Where to announce outcomes. Give one of the three URLs; `on` lists the statuses."""

    webhook: str | None = None
    slack: str | None = None
    openlineage: str | None = None
    on: Sequence[str] = ANNOUNCED

    def __post_init__(self) -> None:
        if sum(url is not None for url in (self.webhook, self.slack, self.openlineage)) != 1:
            raise ConfigError("each `notify` entry needs one of: webhook, slack, openlineage.")
        statuses_in(self.on)

    def __repr__(self) -> str:
        return "Notice(...)"  # such a URL is a secret


class LakeConfig(Struct, frozen=True):
    """Where a lake is, and how releases are laid out in it.

    Attributes:
        location: A path, a URL or an open connection.
        layers: The schemas in which releases may appear.
        namespace: Prefixes all our schemas, so that several targets can share a database.
        grants: Roles that may read releases and markers, on engines that have roles.
        mirror: A folder or `s3://` URL that follows every change of the ledger.
        lock_timeout: How many seconds to wait for others who hold the lake.
        share_storage: A release may share parts with the one before, on engines that can.
        dialect: Of the rules' SQL, in contracts that name none.
        partial: A failure holds back only the assets that it affects.
        target: The dbt target that this lake is for. Only a build on that target is published.
    """

    location: Any = None
    layers: Sequence[str] = ("raw", "validated", "products")
    namespace: str | None = None
    grants: Sequence[str] = ()
    mirror: str | os.PathLike[str] | None = None
    notify: Sequence[Notice] = ()
    lock_timeout: float = 30.0
    share_storage: bool = True
    dialect: str = "duckdb"
    partial: bool = False
    target: str | None = None

    def __post_init__(self) -> None:
        for key in ("layers", "grants"):
            listed = getattr(self, key)
            force_setattr(self, key, (listed,) if isinstance(listed, str) else tuple(listed))
        notices = self.notify if isinstance(self.notify, list | tuple) else [self.notify]
        if not all(isinstance(notice, Notice) for notice in notices):
            raise ConfigError("A lake's `notify` lists Notices. Pass a callback to `publish`.")
        force_setattr(self, "notify", tuple(notices))
        if self.namespace and not re.fullmatch(r"[\w-]{1,40}", self.namespace):
            raise ConfigError("`namespace` must be up to 40 letters, digits, `_` and `-`.")
        for layer in self.layers:
            if not layer.strip() or layer.lower() in (LEDGER, STORE, PUBLISHED):
                raise ConfigError(f"a layer can't be named {layer!r}. Choose another name.")
        if not 0 <= self.lock_timeout <= 86_400:
            raise ConfigError("`lock_timeout` must be from 0 to 86400 seconds.")
        if self.dialect not in ("duckdb", "postgres", "trino"):
            raise ConfigError("`dialect` must be duckdb, postgres or trino.")

    @classmethod
    def from_project(
        cls,
        project_dir: str | os.PathLike[str] | None = None,
        *,
        target: str | None = None,
        profiles_dir: str | os.PathLike[str] | None = None,
        target_path: str | os.PathLike[str] | None = None,
        location: Any = None,
        build: BuildResult | None = None,
    ) -> LakeConfig:
        """The settings in a dbt project's `dataraft.yml`, with the lake from its dbt profile.

        The dbt target is the first of: `target`, that of `build`, DBT_TARGET, that of the last
        build in the project, and the profile's default.
        """
        from dataraft_dbt.lake.project_file import project_config

        folder = Path(project_dir) if project_dir else None
        return project_config(folder, target, profiles_dir, target_path, location, build)

    def schema(self, name: str) -> str:
        return f"{self.namespace.lower()}_{name}" if self.namespace else name

    def layer(self, asked: str | None) -> str:
        listed = {layer.lower(): layer for layer in self.layers}
        choices = ", ".join(self.layers) or "none"
        if asked is None:
            if default := listed.get("marts") or listed.get("products"):
                return default
            raise ConfigError(f"No layer is the default. Give `layer`; the layers are: {choices}.")
        if str(asked).lower() not in listed:
            advice = did_you_mean(str(asked), self.layers) or " Add it to `layers`."
            raise ConfigError(f"There is no layer {asked!r}; the layers are: {choices}.{advice}")
        return listed[asked.lower()]

    def __repr__(self) -> str:  # a location can hold a password
        return f"LakeConfig(layers={self.layers!r}, namespace={self.namespace!r})"
