"""The waivers in a lake's settings: which of them apply today, and what to say of the others."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timezone

from dataraft_dbt.contracts.model import GATES, SAFEGUARDS
from dataraft_dbt.errors import did_you_mean
from dataraft_dbt.lake.settings import Waiver

_NOTICE_DAYS = 14


class StandingWaivers:
    """The settings' waivers as of one day, so that midnight doesn't split a publication."""

    def __init__(self, waivers: Iterable[Waiver] = ()) -> None:
        self._today = datetime.now(timezone.utc).date()
        self.by_asset: dict[str, dict[str, Waiver]] = {}
        for waiver in sorted(waivers, key=self._days_left):  # of two for one check, the later
            self.by_asset.setdefault(waiver.asset.lower(), {})[waiver.check] = waiver

    def reasons(self, asset: str) -> dict[str, str]:
        """Give the reason of each waiver that is in force for the asset, by check name."""
        standing = (one for one in self._of(asset) if self._days_left(one) >= 0)
        return {one.check: f"{one.reason} (until {one.until})" for one in standing}

    def notes(self, asset: str, checks: Collection[str]) -> Iterator[str]:
        """Give notes on the asset's waivers that have ended, end soon, or name no check."""
        known = [*checks, *GATES, *SAFEGUARDS]
        for waiver in self._of(asset):
            what, left = f"the waiver of {waiver.check} on {asset}", self._days_left(waiver)
            if left < 0:
                yield f"{what} ended on {waiver.until}, and no longer applies. Remove or renew it."
            elif waiver.check not in known:
                advice = did_you_mean(waiver.check, known) or " Correct or remove it."
                yield f"{what} names none of its checks.{advice}"
            elif left <= _NOTICE_DAYS:
                when = {0: "today", 1: "tomorrow"}.get(left, f"in {left} days")
                yield f"{what} ends {when}, on {waiver.until}."

    def _of(self, asset: str) -> Iterable[Waiver]:
        """Give the standing waivers of one asset."""
        return self.by_asset.get(asset.lower(), {}).values()

    def _days_left(self, waiver: Waiver) -> int:
        """Give the number of days from today until a waiver ends."""
        return waiver.days_left(self._today)
