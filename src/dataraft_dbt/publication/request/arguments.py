"""What a caller asked to publish, with its arguments checked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, timezone
from typing import Any

from msgspec import Struct, field

from dataraft_dbt.contracts.loader import ContractLike
from dataraft_dbt.contracts.model import GATES, SAFEGUARDS
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.arguments import as_name, as_reason, require_booleans
from dataraft_dbt.lake.settings import Settings
from dataraft_dbt.publication.request.standing_waivers import StandingWaivers

_MAX_KEY = 500


class Request(Struct, kw_only=True):
    """The arguments of `publish` and `publish_bundle`. `models` maps to contracts, or to None."""

    models: Mapping[str, ContractLike]
    asset: str | None = None
    layer: str | None = None
    code_version: str | None = None
    version: str | None = None
    is_bundle: bool = False
    bundle_name: str | None = None
    business_date: date | None = None
    notify: Callable[[Any], object] | None = None
    stop_on_failure: bool = True
    backfill: bool = False
    waive: Mapping[str, str] = {}
    idempotency_key: str | None = None
    partial: bool | None = None
    standing: StandingWaivers = field(default_factory=StandingWaivers)
    began_at: datetime = field(default_factory=lambda: datetime.now(timezone.utc))

    def __post_init__(self) -> None:
        switches = ("partial", "backfill", "stop_on_failure")
        require_booleans({key: getattr(self, key) for key in switches})
        if self.backfill and self.business_date is None:
            raise ConfigError("A backfill needs a `business_date`. Give the day that it is for.")
        if self.notify is not None and not callable(self.notify):
            raise ConfigError("`notify` must be a function that takes the result.")
        if not isinstance(self.waive, Mapping):
            raise ConfigError("`waive` must map each check's name to a reason.")
        for key in ("code_version", "version", "idempotency_key"):
            if getattr(self, key) is not None:
                as_name(f"`{key}`", getattr(self, key), _MAX_KEY)
        if self.bundle_name is not None:
            as_name("A bundle's name", self.bundle_name)
        self.waive = {
            str(check): as_reason(f"The reason for waiving {check}", reason)
            for check, reason in self.waive.items()
        }

    def follow(self, config: Settings) -> None:
        """Take from the lake's settings what the caller left open."""
        self.partial = config.partial if self.partial is None else self.partial
        self.standing = StandingWaivers(config.waivers)

    @property
    def is_split(self) -> bool:
        """Whether each group of assets is released or held by itself."""
        return bool(self.partial and self.is_bundle)

    def waivers(self, asset: str) -> dict[str, str]:
        """The waivers that may apply to an asset, by check name."""
        given = {_check_in(name, asset): reason for name, reason in self.waive.items()}
        return self.standing.reasons(asset) | given

    def unknown_waivers(self, checks: Mapping[str, Collection[str]]) -> list[str]:
        """Those that name none of these assets' checks, and no refusal that can be waived."""
        known = {asset: {*names, *GATES, *SAFEGUARDS} for asset, names in checks.items()}
        return [w for w in self.waive if not any(_check_in(w, a) in known[a] for a in known)]


def _check_in(waiver: str, asset: str) -> str:
    """Give the check that a waiver names, without the prefix `asset:` if it is this asset's."""
    prefix = f"{asset.lower()}:"
    return waiver[len(prefix) :] if waiver.lower().startswith(prefix) else waiver
