"""What a figure's history leads one to expect of it, for `max_change: auto`. It reads nothing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.periods import Periods

Point = tuple[datetime, float]

# A band reaches from the expected figure divided by a factor to that figure multiplied by it.
_GROSS = 1.8  # with little history
_USUAL = 1.5  # the least, which leaves room for most holidays
_STEADY = 1.2  # the least for a figure that hardly ever moves
_ERRATIC = 4.0  # growth that needs a wider band says nothing of a load
_ERRORS = 5.0  # how many median errors a band covers
_SLACK_OF_ONE = 0.75  # sixteen loads' growth has twice the slack of one
_LEVEL_OF = 5  # how many periods give the level
_QUIET = 0.25  # a period with less of the usual figure, such as a night, says little of the level
_ROOM, _LEAST_ROOM = 2, 5  # a count may always move by twice its square root, and by five
# A rhythm shows in eight periods that span two weeks, or as many periods as two weeks have hours.
_FEWEST_PERIODS, _TWO_WEEKS, _PLENTY = 8, 14 * 86400, 14 * 24


class Band(Struct, frozen=True, kw_only=True):
    """The values that a figure may have.

    Attributes:
        reason: What the expectation goes by, in words that give no value away.
        grown_from: The last figure, if it is the growth since then that is judged.
    """

    low: float
    expected: float
    high: float
    reason: str
    grown_from: float | None = None

    def holds(self, value: float) -> bool:
        """Say whether a value is within the band."""
        return self.low <= value <= self.high


def expect(history: Sequence[Point], at: datetime, *, is_count: bool) -> Band:
    """Give the band for a figure at a time, from at least one earlier figure.

    Of several figures in one period, the last counts. A count of rows gets whole bounds, and room
    for chance if it is small.
    """
    points = _without_stray_signs(sorted(history, key=lambda point: point[0]))
    if max(value for _, value in points) <= 0 and min(value for _, value in points) < 0:
        band = expect([(time, -value) for time, value in points], at, is_count=False)
        return Band(low=-band.high, expected=-band.expected, high=-band.low, reason=band.reason)
    band = _Series(points, max(at, points[-1][0]), is_count).band()
    if not is_count:
        return band
    low, high = max(math.ceil(round(band.low, 6)), 0), math.floor(round(band.high, 6))
    return replace(band, low=low, expected=min(max(round(band.expected), low), high), high=high)


def _without_stray_signs(points: list[Point]) -> list[Point]:
    """Leave out the odd figure whose sign is not the last one's, as it would widen every band."""
    alike = [point for point in points if (point[1] < 0) == (points[-1][1] < 0)]
    return alike if len(alike) >= 0.9 * len(points) else points


class _Series:
    """A figure's recent history by period, and the period `now` that a band is wanted for."""

    def __init__(self, points: Sequence[Point], at: datetime, is_count: bool) -> None:
        self._periods = periods = Periods.of([time for time, _ in points])
        self._is_count, self._last = is_count, points[-1][1]
        self._now, self._position = periods.number(at), periods.position(at)
        latest = {periods.number(time): (time, value) for time, value in points}
        first = min(max(latest), self._now - 1) - periods.kept
        # A release that this one follows within a period is allowed for, but not learned from.
        self._replaced = latest.pop(self._now)[1] if self._now in latest else None
        self._values = {n: value for n, (_, value) in latest.items() if n >= first}
        self._positions = {n: periods.position(latest[n][0]) for n in self._values}

    def band(self) -> Band:
        """Judge by growth or by level, or else allow all but a gross change."""
        values = self._values
        if not self._is_enough():
            return self._gross("the few releases so far")
        steps = [(values[a], values[b]) for a, b in pairwise(values)]
        is_growing = _share([b >= a for a, b in steps]) >= 0.9
        if is_growing and _share([b > a for a, b in steps]) > 0.5 and (band := self._by_growth()):
            return band
        if min(*values.values(), self._last) < 0 or median(values.values()) == 0:
            return self._gross("the range of recent releases")
        is_steady = _share([abs(b - a) <= 0.02 * a for a, b in steps]) >= 0.9
        band = self._by_level(_STEADY if is_steady else _USUAL)
        return band or self._gross("the range of recent releases, as none was made at such a time")

    def _is_enough(self) -> bool:
        """Say whether the history is long and recent enough to have a rhythm."""
        if len(numbers := list(self._values)) < _FEWEST_PERIODS:
            return False
        span = numbers[-1] - numbers[0] + 1
        is_long = span * self._periods.seconds >= _TWO_WEEKS or span >= _PLENTY
        return is_long and self._now - numbers[-1] <= span

    def _gross(self, reason: str) -> Band:
        """Give a band well beyond all the recent figures, or around the last if they only grow."""
        seen = [*self._values.values(), self._last]
        if self._is_count and self._last and median(seen):  # an empty night was a waived one
            seen = list(filter(None, seen))
        least, most = min(seen), max(seen)
        if least < 0 or (least == 0 and not self._is_count):
            low, high = least - (most - least), most + (most - least)
        elif 0 < least < most and seen == sorted(seen) and self._values:
            low, high = self._around(most, most, _GROSS)
            first, last = min(self._values), max(self._values)
            growth = (most - least) / max(last - first, 1) * (self._now - last)
            high = max(high, most + _USUAL * growth)
        else:
            low, high = self._around(least, most, _GROSS)
        return Band(low=low, expected=self._last, high=high, reason=reason)

    def _by_level(self, least_factor: float) -> Band | None:
        """Give the band around the level that the rhythm and the trend lead to."""
        model = _Model(self._values, self._periods, least_factor)
        if (shape := model.shape(self._now)) is None:
            return None
        expected = model.level * shape
        allowed = [expected, model.new_level * shape]
        allowed += [] if self._replaced is None else [self._replaced]
        low, high = self._around(min(allowed), max(allowed), model.factor, model.room)
        return Band(low=low, expected=expected, high=high, reason=self._reason("level", model))

    def _by_growth(self) -> Band | None:
        """Give the band around the last figure plus its usual growth, unless that is erratic."""
        values = self._values
        rates = {
            number: (values[b] - values[a]) / (b - a)
            for a, b in pairwise(values)
            if values[b] >= values[a]
            for number in range(a + 1, b + 1)
        }
        model, last = _Model(rates, self._periods, _USUAL), max(values)
        shapes = [model.shape(number) for number in range(last + 1, self._now + 1)]
        if model.factor > _ERRATIC or None in shapes:
            return None
        shape, base = sum(filter(None, shapes)), values[last]
        # Off schedule, a table may have grown by the clock or by whole loads.
        by_clock = (self._position - self._positions[last]) / len(shapes)
        least, most = (pick(model.level, model.new_level) * shape for pick in (min, max))
        least, most = least * min(by_clock, 1), most * max(by_clock, 1)
        # The slack stays near that of one load, or a bad load would pass by waiting.
        share = (self._largest_load(model) / shape) ** _SLACK_OF_ONE if shape else 1
        low, high = self._around(least * share, most * share, model.factor, model.room)
        low, high = low + least * (1 - share), high + most * (1 - share)
        if self._replaced is not None and not low <= (again := self._replaced - base) <= high:
            slack = model.level * shape * (1 - 1 / model.factor)
            low, high = min(low, again - slack), max(high, again + slack)
        return Band(
            low=base + low,
            expected=base + model.level * shape,
            high=base + high,
            reason=self._reason("growth", model),
            grown_from=base,
        )

    def _largest_load(self, model: _Model) -> float:
        """Give the largest growth since the last release, from one usual release to the next."""
        usual, loads = {number % model.cycle for number in self._values}, [0.0]
        for number in range(max(self._values) + 1, self._now + 1):
            loads[-1] += model.shape(number) or 0
            loads += [0.0] if number % model.cycle in usual else []
        return max(loads)

    def _around(
        self, least: float, most: float, factor: float, room: float = 0
    ) -> tuple[float, float]:
        """Widen a range by a factor, or by `room` if that is more. A count has its own room."""
        below = above = room
        if self._is_count:
            below, above = (max(_LEAST_ROOM, _ROOM * math.sqrt(end)) for end in (least, most))
        return min(least / factor, least - below), max(most * factor, most + above)

    def _reason(self, what: str, model: _Model) -> str:
        """Word what an expectation goes by."""
        rhythm = f" at this point of the {model.cycle_name}" if model.cycle_name else ""
        return f"the usual {what}{rhythm} over {len(self._values)} earlier releases"


class _Model:
    """Figures that are not negative, each as a level times its period's trend and rhythm.

    Attributes:
        cycle: How many periods its rhythm has.
        level: The median of the last few.
        new_level: That of the last figure if it was a jump, which may last or not. Else `level`.
        factor: How far a figure may be from what is expected, going by the errors so far.
        room: The same as an amount, for figures that are sometimes zero.
    """

    def __init__(self, values: Mapping[int, float], periods: Periods, least_factor: float) -> None:
        self._end = max(values)
        span = self._end - min(values) + 1
        fitting = (cycle for cycle in periods.cycles.items() if span >= 2 * cycle[0] - 1)
        self.cycle, self.cycle_name = next(fitting, (1, ""))
        self._slope = self._trend(values)
        self._rhythm = self._profile({n: v / self._growth(n) for n, v in values.items()})
        levels: list[float] = []
        ratios, misses = [], []
        latest = last_ratio = 0.0
        for number, value in values.items():
            if not (shape := self.shape(number)):
                continue
            latest = value / shape
            if levels:
                expected = median(levels[-_LEVEL_OF:]) * shape
                ratios.append(last_ratio := _ratio(value, expected))
                misses.append(abs(value - expected))
            if not levels or self._rhythm[number % self.cycle] >= _QUIET:
                levels.append(latest)
        self.factor: float = max(least_factor, median(ratios or [1]) ** _ERRORS)
        self.room = _ERRORS * median(misses or [0]) if 0 in values.values() else 0
        self.level = median(levels[-_LEVEL_OF:] or [0])
        self.new_level = latest if last_ratio > self.factor else self.level

    def shape(self, number: int) -> float | None:
        """Give a period's figure at a level of 1, or None if no period like it has had one."""
        share = self._rhythm.get(number % self.cycle)
        return None if share is None else share * self._growth(number)

    def _growth(self, number: int) -> float:
        """Give the trend's factor for a period, against the last one. It stays within reason."""
        return math.exp(min(max(self._slope * (number - self._end), -20), 2))

    def _trend(self, values: Mapping[int, float]) -> float:
        """Give the median change in a period, as a logarithm, among figures a cycle apart."""
        alike = defaultdict(list)
        for number, value in values.items():
            if value > 0:
                alike[number % self.cycle].append((number, math.log(value)))
        pairs = (pair for same in alike.values() for pair in pairwise(same))
        return median([(b - a) / (later - first) for (first, a), (later, b) in pairs] or [0])

    def _profile(self, values: Mapping[int, float]) -> dict[int, float]:
        """Give each place in the cycle its median figure, as a share of its cycle's median."""
        if self.cycle == 1:
            return {0: 1}
        cycles = defaultdict(list)
        whole = max((self._end - min(values) + 2) // self.cycle, 1)
        for number in values:  # what is left of an older cycle joins the oldest whole one
            cycles[min((self._end - number) // self.cycle, whole - 1)].append(number)
        shares = defaultdict(list)
        for numbers in cycles.values():
            usual = median([values[n] for n in numbers if values[n]] or [1])
            for number in numbers:
                shares[number % self.cycle].append(values[number] / usual)
        return {place: median(found) for place, found in shares.items()}


def _ratio(one: float, other: float) -> float:
    """Give the larger of two figures as a multiple of the smaller, up to a thousand."""
    if one == other:
        return 1
    return min(max(one, other) / min(one, other), 1000) if one and other else 1000


def _share(facts: Collection[bool]) -> float:
    """Give the share of the facts that are true."""
    return sum(facts) / len(facts)
