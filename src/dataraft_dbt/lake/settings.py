"""A lake's settings, from Python or from `dataraft.yml`."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import force_setattr

from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.engines.registry import KINDS
from dataraft_dbt.errors import ConfigError, did_you_mean
from dataraft_dbt.lake.arguments import MAX_TEXT, as_age, as_date, as_name, as_reason
from dataraft_dbt.sql.text import PORTABLE

if TYPE_CHECKING:
    _Folder = StrPath
else:
    _Folder = str  # all that a file can hold

SETTINGS_FILE = "dataraft.yml"
LEDGER, STORE, PUBLISHED = "_dataraft", "_dataraft_store", "published"
ANNOUNCED = ("published", "blocked", "error", "held", "rolled_back")


def statuses_in(on: Collection[str]) -> set[str]:
    """Check a notifier's `on`, and give its statuses. `blocked` includes `held`."""
    wanted = {on} if isinstance(on, str) else set(on)
    if not wanted <= set(ANNOUNCED):
        raise ConfigError(f"`on` may list only: {', '.join(ANNOUNCED)}.")
    return wanted | {"held"} if "blocked" in wanted else wanted


def owners_in(owners: Collection[str] | None) -> frozenset[str] | None:
    """Check a notifier's `owners`, and give them in lower case. None stands for all assets."""
    if owners is None:
        return None
    listed = [owners] if isinstance(owners, str) else list(owners)
    if not listed or not all(isinstance(owner, str) and owner.strip() for owner in listed):
        raise ConfigError("`owners` must list at least one owner. Leave it out for all assets.")
    return frozenset(owner.strip().casefold() for owner in listed)


class Notice(Struct, frozen=True, kw_only=True):
    """One entry of the `notify` setting: where to announce outcomes. Give exactly one URL.

    Attributes:
        webhook: A URL to which each outcome is posted as JSON.
        slack: The URL of a Slack incoming webhook.
        openlineage: The URL of an OpenLineage server.
        on: The statuses to announce. `blocked` includes `held`.
        owners: Announce only the assets of these owners. None announces all assets.
    """

    webhook: str | None = None
    slack: str | None = None
    openlineage: str | None = None
    on: Sequence[str] = ANNOUNCED
    owners: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if sum(url is not None for url in (self.webhook, self.slack, self.openlineage)) != 1:
            raise ConfigError("each `notify` entry needs one of: webhook, slack, openlineage.")
        statuses_in(self.on)
        owners_in(self.owners)

    def __repr__(self) -> str:
        return "Notice(...)"  # such a URL is a secret


class Waiver(Struct, frozen=True, kw_only=True):
    """One entry of the `waivers` setting: it lets a failed check through until a date.

    Attributes:
        asset: The asset's name.
        check: The check's name, such as `amount.min`.
        reason: Why the failure is accepted. Each run that uses the waiver records it.
        until: The waiver's last day, in UTC.
    """

    asset: str
    check: str
    reason: str
    until: date | str

    def __post_init__(self) -> None:
        as_name("a waiver's `asset`", self.asset)
        as_name("a waiver's `check`", self.check, MAX_TEXT)
        force_setattr(self, "reason", as_reason("a waiver's `reason`", self.reason))
        force_setattr(self, "until", as_date(self.until or ""))

    def days_left(self, today: date) -> int:
        """Count the days until the waiver ends, which is 0 on its last day."""
        assert isinstance(self.until, date)
        return (self.until - today).days


class Retention(Struct, frozen=True, kw_only=True):
    """The `retention` setting. With both limits, a release is pruned only if it is past both.

    Attributes:
        keep: How many of each asset's newest releases to keep.
        older_than: Prune only the releases that are older than this, such as `"90d"`.
    """

    keep: int | None = None
    older_than: timedelta | str | None = None

    def __post_init__(self) -> None:
        if self.keep is None and self.older_than is None:
            raise ConfigError("`retention` needs `keep`, `older_than`, or both.")
        if self.keep is not None and (type(self.keep) is not int or self.keep < 1):
            raise ConfigError("`keep` must be a whole number, 1 or more.")
        if self.older_than is not None and as_age(self.older_than) <= timedelta():
            raise ConfigError("`older_than` must be above zero. Write it as 90d.")


class Settings(Struct, frozen=True, kw_only=True):
    """How releases are laid out in a lake, and who hears of them. The keys of `dataraft.yml`.

    Attributes:
        layers: The schemas that may hold the releases' own views.
        namespace: A prefix for all of dataraft's schemas, so that several dbt targets can share a
            database.
        build_suffix: The ending of the schemas in which dbt builds. With `_build`, a model that is
            built as `analytics_build.orders` is read as `analytics.orders`.
        grants: The roles that may read the assets whose models have no dbt `grants`, on engines
            that have roles. None leaves the roles that were last given.
        mirror: A folder or `s3://` URL that is synced after every change to the lake.
        notify: Where outcomes are announced.
        lock_timeout: How many seconds to wait for others who hold the lake.
        share_storage: Whether a release may share its unchanged rows with the one before.
        dialect: The SQL dialect of the rules in contracts that name none.
        partial: Whether a failure holds back only the assets that it affects.
        retention: Which releases of an asset to prune after it is published. None keeps all.
        waivers: The failed checks to let through, each until its date.
    """

    layers: Sequence[str] = ("raw", "validated", "products")
    namespace: str | None = None
    build_suffix: str | None = None
    grants: Sequence[str] | None = None
    mirror: _Folder | None = None
    notify: Sequence[Notice] = ()
    lock_timeout: float = 30.0
    share_storage: bool = True
    dialect: str = PORTABLE
    partial: bool = False
    retention: Retention | None = None
    waivers: Sequence[Waiver] = ()

    def __post_init__(self) -> None:
        for key in ("layers", "grants"):
            if (listed := getattr(self, key)) is not None:
                force_setattr(self, key, (listed,) if isinstance(listed, str) else tuple(listed))
        notices = self.notify if isinstance(self.notify, list | tuple) else [self.notify]
        if not all(isinstance(notice, Notice) for notice in notices):
            raise ConfigError("A lake's `notify` lists Notices. Pass a callback to `publish`.")
        force_setattr(self, "notify", tuple(notices))
        waivers = self.waivers if isinstance(self.waivers, list | tuple) else [self.waivers]
        if not all(isinstance(waiver, Waiver) for waiver in waivers):
            raise ConfigError("Each of a lake's `waivers` must be a `dataraft_dbt.Waiver(...)`.")
        force_setattr(self, "waivers", tuple(waivers))
        if not isinstance(self.retention, Retention | None):
            raise ConfigError("A lake's `retention` must be a `dataraft_dbt.Retention(...)`.")
        if self.namespace and not re.fullmatch(r"[\w-]{1,40}", self.namespace):
            raise ConfigError("`namespace` must be up to 40 letters, digits, `_` and `-`.")
        if self.build_suffix and not re.fullmatch(r"[\w-]{1,40}", str(self.build_suffix)):
            raise ConfigError("`build_suffix` must be up to 40 letters, digits, `_` and `-`.")
        for layer in self.layers:
            if not layer.strip() or layer.lower() in (LEDGER, STORE, PUBLISHED):
                raise ConfigError(f"a layer can't be named {layer!r}. Choose another name.")
        if not 0 <= self.lock_timeout <= 86_400:
            raise ConfigError("`lock_timeout` must be from 0 to 86400 seconds.")
        *others, last = dialects = [kind.adapter for kind in KINDS]
        force_setattr(self, "dialect", str(self.dialect).lower())
        if self.dialect not in dialects:
            raise ConfigError(f"`dialect` must be {', '.join(others)} or {last}.")

    def schema(self, name: str) -> str:
        """Put the namespace, if there is one, before the name of one of our schemas."""
        return f"{self.namespace.lower()}_{name}" if self.namespace else name

    def layer(self, asked: str | None) -> str:
        """Give the layer that was asked for as the settings spell it, or else the default one."""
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
