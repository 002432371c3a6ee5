"""What a caller asked to publish, with its arguments checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any

from msgspec import Struct

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.arguments import as_date, as_name, as_reason
from dataraft_dbt.lake.config import LakeConfig

_MAX_KEY = 500
# Refusals that can be waived, besides the checks and `GATES`.
SAFEGUARDS = ("rolled_back", "future_date")


class Item(Struct, frozen=True):
    model: str
    contract: Any = None
    asset: str | None = None
    layer: str | None = None
    code_version: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        for key in ("code_version", "version"):
            if getattr(self, key) is not None:
                as_name(f"`{key}`", getattr(self, key), _MAX_KEY)


class Request:
    def __init__(
        self,
        items: Sequence[Item],
        *,
        is_bundle: bool = False,
        bundle_name: str | None = None,
        business_date: date | str | None = None,
        notify: Callable[[Any], object] | None = None,
        stop_on_failure: bool = True,
        backfill: bool = False,
        waive: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
        partial: bool | None = None,
    ) -> None:
        if backfill and business_date is None:
            raise ConfigError("A backfill needs a `business_date`. Give the day that it is for.")
        if notify is not None and not callable(notify):
            raise ConfigError("`notify` must be a function that takes the result.")
        if not isinstance(waive or {}, Mapping):
            raise ConfigError("`waive` must map each check's name to a reason.")
        self.items, self.is_bundle, self.partial = items, is_bundle, partial
        self.notify, self.stop_on_failure, self.backfill = notify, stop_on_failure, backfill
        self.business_date = as_date(business_date)
        self.bundle_name = None if bundle_name is None else as_name("A bundle's name", bundle_name)
        self.waive = {
            str(check): as_reason(f"The reason for waiving {check}", reason)
            for check, reason in (waive or {}).items()
        }
        self.idempotency_key = idempotency_key
        if idempotency_key is not None:
            as_name("`idempotency_key`", idempotency_key, _MAX_KEY)

    def follow(self, config: LakeConfig) -> None:
        """Take from the lake's settings what the caller left open."""
        self.partial = config.partial if self.partial is None else self.partial

    @property
    def is_split(self) -> bool:
        """Each group of its assets is released, or held, whatever becomes of the others."""
        return bool(self.partial and self.is_bundle)

    def waivers(self, asset: str) -> dict[str, str]:
        """The waivers that may apply to an asset, by check name."""
        prefix = f"{asset.lower()}:"
        return {
            name[len(prefix) :] if name.lower().startswith(prefix) else name: reason
            for name, reason in self.waive.items()
        }
