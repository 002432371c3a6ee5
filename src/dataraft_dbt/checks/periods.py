"""When releases were made, and the hours, days or months that those times fall into."""

from __future__ import annotations

import math
from calendar import monthrange
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, timezone
from itertools import pairwise
from statistics import median_low

from msgspec import Struct

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_WEEK, _MONTH = 7 * _DAY, 2_629_800
_LENGTHS = (
    *(count * _MINUTE for count in (1, 5, 10, 15, 20, 30)),
    *(count * _HOUR for count in (1, 2, 3, 4, 6, 8, 12, 24)),
    _WEEK,
    *(count * _MONTH for count in (1, 3, 12)),
)
_EARLY = 1 / 6  # the share of a period by which its release may come before the usual time
_CYCLES_KEPT, _PERIODS_KEPT = 8, 56


class Periods(Struct, frozen=True):
    """Time cut into numbered periods, each of which begins a little before a release is due.

    Attributes:
        seconds: The length of one. Months are those of the calendar.
        due: The share of a period, as the calendar has it, that passes before the usual release.
    """

    seconds: int
    due: float = 0

    @classmethod
    def of(cls, times: Sequence[datetime]) -> Periods:
        """Find the periods in which releases came at these times, which are in order."""
        recent = list(dict.fromkeys(times))[-_PERIODS_KEPT:]
        gaps = sorted((b - a).total_seconds() for a, b in pairwise(recent)) or [_DAY]
        usual = gaps[len(gaps) * 2 // 3]  # above the median, which second releases would pull down
        if _DAY < usual < 5 * _DAY:  # some days of each week
            usual = _DAY
        plain = cls(min(_LENGTHS, key=lambda length: abs(math.log(length / usual))))
        shares = [plain.position(moment) % 1 for moment in recent]

        def distance(share: float) -> float:
            return sum(abs((share - other + 0.5) % 1 - 0.5) for other in shares)

        return cls(plain.seconds, min(shares, key=distance))

    @property
    def cycles(self) -> dict[int, str]:
        """The rhythms that figures may have, longest first: each one's periods, and its name."""
        spans = {"year": 12 * _MONTH} if self.seconds >= _MONTH else {"week": _WEEK, "day": _DAY}
        return {span // self.seconds: name for name, span in spans.items() if span > self.seconds}

    @property
    def kept(self) -> int:
        """How many periods of history count."""
        return max(_PERIODS_KEPT, _CYCLES_KEPT * max(self.cycles, default=0))

    def position(self, moment: datetime) -> float:
        """Give a time in periods. It is a whole number when a release is due."""
        if self.seconds < _MONTH:
            return moment.timestamp() / self.seconds - self.due
        days = moment.day - 1 + moment.hour / 24
        months = moment.year * 12 + moment.month + days / monthrange(moment.year, moment.month)[1]
        return months / (self.seconds // _MONTH) - self.due

    def number(self, moment: datetime) -> int:
        """Give the number of the period that a time is in."""
        return math.floor(self.position(moment) + _EARLY)


def times_of(releases: Sequence[tuple[date | None, datetime]]) -> list[datetime]:
    """Give the time that each release stands for, from its business date and its publication.

    That is the business date, unless dates usually have more than two releases. One without a date,
    among others that have one, gets the date that its publication would usually have had.
    """
    dated = [(_midnight(day), published) for day, published in releases if day]
    if not dated:
        return [published for _, published in releases]
    per_date = Counter(day for day, _ in dated)
    if len(per_date) > 2 and median_low(per_date.values()) > 2:
        return [min(at, _midnight(day) + timedelta(days=2)) if day else at for day, at in releases]
    lag = _usual_lag(dated[-7:])

    def undated(published: datetime) -> datetime:
        if lag is not None:
            return published - lag
        return _midnight(published.date()) if 2 * len(dated) > len(releases) else published

    return [_midnight(day) if day else undated(published) for day, published in releases]


def _usual_lag(dated: Sequence[tuple[datetime, datetime]]) -> timedelta | None:
    """Give how long after its date a release is published, or None if they keep to no schedule."""
    days = sorted({day for day, _ in dated})
    if len(days) < 3:
        return None
    lags = [published - day for day, published in dated]
    lag, gap = median_low(lags), min(b - a for a, b in pairwise(days))
    return lag if 2 * sum(abs(one - lag) < gap / 2 for one in lags) > len(lags) else None


def _midnight(day: date) -> datetime:
    """Give the start of a day in UTC."""
    return datetime.combine(day, time(), timezone.utc)
