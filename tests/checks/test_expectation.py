"""The band of `max_change: auto`, on seeded series of each shape."""

import math
import random
from datetime import date, datetime, timedelta, timezone
from itertools import accumulate

import pytest

from dataraft_dbt.checks.expectation import expect
from dataraft_dbt.checks.periods import times_of

MONDAY = datetime(2024, 1, 1, tzinfo=timezone.utc)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
WEEK = (1, 1.1, 1.1, 1, 0.9, 0.3, 0.2)


@pytest.fixture(params=range(4))
def chance(request):
    return random.Random(request.param)


def months(count, day):
    """A day of each month, where 0 is the last day of the month before."""
    firsts = (MONDAY.replace(year=2020 + n // 12, month=n % 12 + 1) for n in range(count))
    return [first + (day - 1) * DAY for first in firsts]


def days(count):
    return [MONDAY + n * DAY for n in range(count)]


def weekly(time):
    return 10_000 * WEEK[time.weekday()]


def hourly(time):
    return weekly(time) * (1.2 + math.sin(time.hour / 24 * math.tau))


SHAPES = {
    "weekly rhythm": (days(50), weekly),
    "rising 4% a day": (days(50), lambda time: weekly(time) * 1.04 ** (time - MONDAY).days),
    "falling 3% a day": (days(50), lambda time: weekly(time) * 0.97 ** (time - MONDAY).days),
    "weekdays only": ([day for day in days(60) if day.weekday() < 5], weekly),
    "hourly": ([MONDAY + n * HOUR for n in range(520)], hourly),
    "weekly releases": ([MONDAY + 7 * n * DAY for n in range(20)], weekly),
    "month starts": (months(40, 1), lambda time: 9000 * (3 if time.month == 12 else 1)),
    "month ends": (months(20, 0), lambda time: 9000),
}


def loads(chance, times, usual):
    return [round(usual(time) * chance.uniform(0.95, 1.05)) for time in times]


def passing(history, at, *values, is_count=True):
    band = expect(history, at, is_count=is_count)
    return [value for value in values if band.holds(value)]


@pytest.mark.parametrize("is_growing", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_good_load_passes_and_a_halved_doubled_or_lost_one_does_not(chance, shape, is_growing):
    times, usual = SHAPES[shape]
    added = loads(chance, times, usual)
    counts = list(accumulate(added, initial=10**7))[1:] if is_growing else added
    points = list(zip(times, counts, strict=True))
    for at in range(len(times) - 8, len(times)):
        tried = [counts[at] + round(added[at] * (share - 1)) for share in (1, 0.5, 2, 0)]
        assert passing(points[:at], times[at], *tried) == [counts[at]]


@pytest.mark.parametrize("hour", [0, 2, 12, 23.9])
def test_a_job_keeps_its_rhythm_though_it_ends_early_or_late(chance, hour):
    counts = loads(chance, days(40), weekly)
    times = [day + (hour + chance.uniform(-1, 1)) * HOUR for day in days(40)]
    points = list(zip(times, counts, strict=True))
    for at in range(30, 40):
        assert passing(points[:at], times[at], counts[at], counts[at] // 2) == [counts[at]]


def test_skipped_days_add_their_growth(chance):
    added = loads(chance, days(40), weekly)
    points = list(zip(days(40), accumulate(added), strict=True))
    history, (at, total) = [*points[:20], *points[21:36]], points[39]
    assert passing(history, at, total, history[-1][1] + added[39]) == [total]


@pytest.mark.parametrize("fault", [-1000, 1000])
def test_a_lost_or_doubled_load_does_not_pass_by_waiting(chance, fault):
    totals = list(accumulate(chance.randint(980, 1020) for _ in range(40)))
    history = list(zip(days(30), totals, strict=False))
    for at in range(30, 37):
        assert passing(history, days(40)[at], totals[at], totals[at] + fault) == [totals[at]]


def test_a_young_growing_table_may_go_on_growing_but_not_fall_back():
    young = [(day, 100 * (n + 1)) for n, day in enumerate(days(10))]
    assert passing(young, MONDAY + 10 * DAY, 60, 500, 1100, 2200) == [1100]
    assert passing(young[:2], MONDAY + 6 * DAY, 700) == [700]
    young[3] = (young[3][0], 0)
    assert passing(young, MONDAY + 10 * DAY, 0, 60, 1100) == [1100]


def test_one_waived_figure_of_the_other_sign_widens_nothing():
    points = [(day, -5 if n == 10 else 1000) for n, day in enumerate(days(50))]
    assert passing(points, MONDAY + 50 * DAY, 0, 500, 1000, 2000, is_count=False) == [1000]


def test_a_second_release_in_a_day_is_judged_as_the_first(chance):
    added = loads(chance, days(31), weekly)
    points = list(zip(days(31), accumulate(added), strict=True))
    at, total = points[-1]
    tried = total, total - added[-1], total + added[-1]
    assert passing(points, at, *tried) == passing(points, at + HOUR, *tried) == [total]
    twice = [(time + late * HOUR, count) for time, count in points[:-1] for late in (0, 0.1)]
    assert passing(twice, at, *tried) == [total]


@pytest.mark.parametrize("jump", [0.3, 4])
def test_a_released_jump_may_pass_or_last_and_then_is_the_normal(chance, jump):
    old = loads(chance, days(45), weekly)
    new = [round(count * jump) for count in old]
    points = list(zip(days(45), old[:35] + new[35:], strict=True))
    assert passing(points[:36], points[35][0], new[35]) == [new[35]]
    assert passing(points[:36], points[36][0], old[36], new[36]) == [old[36], new[36]]
    assert passing(points[:37], points[37][0], new[37]) == [new[37]]
    for at in range(38, 45):
        assert passing(points[:at], points[at][0], old[at], new[at]) == [new[at]]


@pytest.mark.parametrize("once", [-200_000, 900_000])
def test_after_a_purge_or_an_import_a_table_grows_as_before(chance, once):
    added = loads(chance, days(40), weekly)
    added[35] = once
    points = list(zip(days(40), accumulate(added), strict=True))
    assert passing(points[:36], *points[35]) == [points[35][1]]
    for at in range(36, 40):
        assert passing(points[:at], *points[at], points[at - 1][1]) == [points[at][1]]


def test_little_or_stale_history_blocks_only_gross_changes():
    tried = 0, 500, 600, 1700, 2000
    assert passing([(MONDAY, 1000)], MONDAY + DAY, *tried) == [600, 1700]
    steady = [(day, 1000) for day in days(30)]
    assert passing(steady, MONDAY + 400 * DAY, *tried) == [600, 1700]
    assert passing(steady, MONDAY + 30 * DAY, *tried, 750, 900) == [900]


@pytest.mark.parametrize("count", [1, 30])
def test_a_small_table_has_room_in_rows_and_a_small_measure_has_none(count):
    history, at = [(day, 6) for day in days(count)], MONDAY + count * DAY
    assert passing(history, at, 0, 3, 8, 11, 30) == [3, 8, 11]
    assert passing(history, at, 3, 6.5, 11, is_count=False) == [6.5]


def test_a_table_that_grows_by_fits_and_starts_is_judged_by_its_size(chance):
    added = (round(chance.lognormvariate(4, 1.5)) for _ in range(40))
    points = list(zip(days(41), accumulate(added, initial=10**6), strict=True))
    last = points[-1][1]
    assert passing(points, MONDAY + 41 * DAY, last, last + 9000, last // 2) == [last, last + 9000]


def test_a_measure_has_the_same_band_in_any_unit_and_with_either_sign(chance):
    points, at = list(zip(days(30), loads(chance, days(30), weekly), strict=True)), days(31)[-1]
    band = expect(points, at, is_count=False)
    for unit in (1e-9, 1e200, -1):
        scaled = expect([(time, value * unit) for time, value in points], at, is_count=False)
        ends = sorted([scaled.low / unit, scaled.high / unit])
        assert ends == pytest.approx([band.low, band.high])


def test_a_measure_around_zero_keeps_near_its_range(chance):
    points = [(day, chance.gauss(0, 10)) for day in days(30)]
    assert passing(points, days(31)[-1], -25, 0, 25, 200, is_count=False) == [-25, 0, 25]


def test_any_history_gives_a_band_that_holds_what_it_expects(chance):
    for _ in range(150):
        is_count, step = chance.random() < 0.5, chance.choice([HOUR / 3600, HOUR, DAY, 31 * DAY])
        pool = [0, 0, 1, 7, 1000, 10**15, *([] if is_count else [-3, 1e-30, 1e250])]
        pool, count = chance.sample(pool, chance.randint(1, 4)), chance.randint(1, 70)
        gaps = [chance.choice([0, 1, 1, 1, 1, 2, 9]) * step for _ in range(count)]
        *times, at = accumulate(gaps, initial=MONDAY)
        values = chance.choices(pool, k=count)
        values = accumulate(values) if chance.random() < 0.5 else values
        band = expect(list(zip(times, values, strict=True)), at, is_count=is_count)
        assert band.holds(band.expected), band


def test_a_release_without_a_date_gets_the_one_that_the_schedule_would_give():
    nightly = [(day.date(), day + 26 * HOUR) for day in days(10)]
    assert times_of([*nightly, (None, MONDAY + 10 * DAY + 26 * HOUR)]) == days(11)
    replayed = [(day.date(), MONDAY + 10 * DAY + 21 * HOUR) for day in days(10)]
    assert times_of([*replayed, (None, MONDAY + 10 * DAY + 22 * HOUR)]) == days(11)


def test_hourly_releases_that_share_dates_go_by_their_publication():
    times = [MONDAY + n * HOUR for n in range(100)]
    assert times_of([(time.date(), time) for time in times]) == times
    assert times_of([(date(2020, 1, 1), time) for time in times[:3]])[0].year == 2020
