"""`max_change: auto` through `publish`, `check`, the report and the contract's formats."""

import re
from datetime import date, datetime, time, timedelta, timezone

import pytest
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt import Column, Contract, Rows, Rule
from dataraft_dbt.contracts.combination import combine
from dataraft_dbt.contracts.compatibility import compare_contracts
from dataraft_dbt.ledger import revision
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.publication import check
from dataraft_dbt.publication.refusals import ledger_state

ROWS = "rows.max_change"
WEEK = (1000, 1100, 1100, 1000, 900, 300, 200)


def contract(max_change="auto", **columns):
    rules = [Rule(name="revenue", measure="sum(amount)", max_change=max_change)]
    rows = Rows(max_change=max_change)
    return Contract(columns=columns, extra_columns="allow", rows=rows, rules=rules)


def orders(count, amount=777):
    return f"select range as id, {amount} as amount from range({count})"


def day(number):
    """Day 0 is a Monday."""
    return date(2025, 3, 3) + timedelta(number)


def load(shop, number, count, amount=777, **options):
    return shop.publish(orders(count, amount), contract(), business_date=day(number), **options)


def failed(run):
    return [one.name for one in run.quality.failures]


@pytest.fixture(scope="module")
def three_weeks(built_shop, tmp_path_factory):
    shop = Warehouse(built_shop.copy(tmp_path_factory.mktemp("weeks") / "shop"))
    for number in range(21):
        waive = {ROWS: "the first weekend", "revenue": "the same"} if number == 5 else {}
        assert load(shop, number, WEEK[number % 7] + number, waive=waive).status == "published"
    dr.prune(shop.lake, keep=1, apply=True)
    return shop


@pytest.fixture
def daily(three_weeks, tmp_path):
    """Days 0 to 20 of a table with a weekly rhythm, all but the last of them pruned."""
    return Warehouse(three_weeks.project.copy(tmp_path / "daily"))


@pytest.fixture
def clock(monkeypatch):
    """A clock to set, which starts at 02:00 tomorrow."""

    class Clock(datetime):
        at = datetime.combine(date.today() + timedelta(1), time(2), timezone.utc)

        @classmethod
        def now(cls, tz=None):
            return cls.at

    for module in (revision, check, ledger_state):
        monkeypatch.setattr(module, "datetime", Clock)
    return Clock


def test_a_day_is_judged_by_its_weekday_and_a_failure_says_so(daily):
    run = load(daily, 21, 220)  # like yesterday, which was a Sunday
    assert failed(run) == [ROWS, "revenue"]
    why = "going by the usual level at this point of the week over 21 earlier releases"
    rows, revenue = (run.quality.check(name).detail for name in (ROWS, "revenue"))
    assert re.fullmatch(rf"220 rows; expected 6\d\d to 1,5\d\d, {why}", rows)
    assert re.fullmatch(
        rf"the value is 2\d% of that expected; 67% to 150% is allowed, {why}", revenue
    )
    assert failed(load(daily, 21, 1020, amount=1500)) == ["revenue"]
    assert failed(load(daily, 21, 1020)) == []
    assert failed(load(daily, 21, 1030)) == []  # again on that day
    assert failed(load(daily, 26, 320)) == []  # Saturday, after four days without a release


def test_blocked_runs_teach_nothing(daily):
    assert [failed(load(daily, n, 3000)) for n in range(21, 25)] == [[ROWS, "revenue"]] * 4
    assert failed(load(daily, 25, 900)) == []


def test_a_waived_jump_is_the_new_normal_until_it_is_rolled_back(daily):
    good = load(daily, 21, 1000)
    load(daily, 22, 3300, waive={ROWS: "a new market", "revenue": "the same"})
    assert [failed(load(daily, n, 3 * WEEK[n % 7])) for n in (23, 24)] == [[], []]
    assert failed(load(daily, 25, 900)) == [ROWS, "revenue"]
    dr.rollback(daily.lake, "orders", to=good.record.id, reason="they were duplicates")
    waive = {"rolled_back": "mended"}
    assert failed(load(daily, 25, 2700, waive=waive)) == [ROWS, "revenue"]
    assert failed(load(daily, 25, 900, waive=waive)) == []


def test_a_backfill_is_judged_by_the_days_before_it_as_its_preview_is(daily):
    for number in range(22, 26):
        load(daily, number, 3 * WEEK[number % 7], waive={ROWS: "new", "revenue": "new"})
    options = {"business_date": day(21), "backfill": True}
    for count, failures in [(3000, [ROWS, "revenue"]), (1000, [])]:
        daily.put(orders(count))
        models = {"orders": contract()}
        preview = dr.check_against(
            daily.lake, daily.result, dr.LakeConfig(daily.lake), models, **options
        )
        run = daily.publish(None, contract(), **options)
        assert failed(run) == failures
        assert preview.assets["orders"].quality.failures == run.quality.failures


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_growing_table_is_judged_by_its_growth_and_check_agrees(shop, clock, is_dated):
    def publish():
        lagging = clock.at.date() - timedelta(30) if is_dated else None
        return shop.publish(None, contract(), business_date=lagging)

    for number in range(15):
        shop.put(orders(20_000 + 100 * number))
        assert failed(publish()) == []
        clock.at += timedelta(1)
    for added, failures in [(0, [ROWS, "revenue"]), (200, [ROWS, "revenue"]), (100, [])]:
        shop.put(orders(21_400 + added))
        checked, run = dr.check(shop.lake, shop.result, "orders", contract()), publish()
        assert (failed(run), checked.quality.failures) == (failures, run.quality.failures)
        if not added:
            said = run.quality.check(ROWS).detail
            assert said.startswith("21,400 rows, +0 since 21,400; expected +67 to +150, going by")


def test_growth_is_measured_from_the_rows_that_an_erasure_left(shop):
    def users(count, gone=-1):
        return f"select * from (select range % 200 as id from range({count})) where id <> {gone}"

    rules = Contract(extra_columns="allow", rows=Rows(max_change="auto"))
    for number in range(15):
        shop.publish(users(20_000 + 100 * number), rules, business_date=day(number))
    dr.prune(shop.lake, keep=1, apply=True)
    shop.put(users(21_400, gone=7))
    dr.erase(shop.lake, "orders", where={"id": 7}, reason="asked", apply=True)
    assert failed(shop.publish(users(21_500, gone=7), rules, business_date=day(15))) == []


def test_a_first_release_is_not_compared_and_a_small_table_has_room(shop):
    rules = Contract(extra_columns="allow", rows=Rows(max_change="auto"))
    found = [shop.publish(orders(count), rules).quality.check(ROWS) for count in (6, 8, 40)]
    assert [one.status for one in found] == ["not_compared", "passed", "failed"]


def test_a_measure_that_is_no_number_fails_and_once_waived_is_not_learned(daily):
    assert failed(load(daily, 21, 1000, amount="null::int")) == ["revenue"]
    load(daily, 21, 1000, amount="null::int", waive={"revenue": "late prices"})
    assert failed(load(daily, 22, 1100, amount=1)) == ["revenue"]
    assert failed(load(daily, 22, 1100)) == []


def test_a_sensitive_measure_leaves_neither_its_value_nor_its_band(shop):
    rules = contract(amount=Column(sensitive=True))
    runs = [shop.publish(orders(1, amount), rules) for amount in (987654, 987655, 5)]
    assert list(map(failed, runs)) == [[], [], ["revenue"]]
    assert [list(run.record.figures) for run in runs[1:]] == [["band of rows"]] * 2
    assert "%" not in runs[2].quality.check("revenue").detail


def test_history_is_read_once_for_a_bundle_and_only_for_auto(shop, monkeypatch):
    asked, rows = [], Ledger._rows
    monkeypatch.setattr(Ledger, "_rows", lambda self, sql: asked.append(sql) or rows(self, sql))

    def statements(max_change):
        models = dict.fromkeys(["orders", "customers"], contract(max_change))
        asked.clear()
        assert dr.publish_bundle(shop.lake, shop.result, models).status == "published"
        return len(asked)

    shop.put(orders(9)).put(orders(9), "customers")
    *_, fixed, auto = map(statements, ["20%", "20%", "20%", "auto"])
    assert auto == fixed + 3


def test_the_report_draws_the_band_that_each_run_was_held_to(daily, tmp_path):
    run = load(daily, 21, 220)
    page = dr.report(daily.lake, tmp_path / "report.html").read_text()
    rect = r'<rect class="(\w+)" [^>]*y="(.*?)"[^>]*height="(.*?)">'
    drawn = re.findall(rf"{rect}<title>[^<]*{run.record.id}: (.*?)<", page)
    rows, rows_band, _, revenue, revenue_band = drawn
    assert rows_band[3] in run.quality.check(ROWS).detail
    assert revenue_band[3] == "expected"  # a measure's values are shown only when asked for
    for (_, top, _, _), (kind, band_top, height, _) in [(rows, rows_band), (revenue, revenue_band)]:
        assert kind == "expected" and float(band_top) + float(height) < float(top)


def test_auto_beside_a_fixed_limit_makes_both_apply(daily):
    def publish(count):
        return daily.publish(orders(count), [contract("300%"), contract()], business_date=day(21))

    assert "expected" in publish(220).quality.check(ROWS).detail
    assert "300% is allowed" in publish(1000).quality.check(ROWS).detail
    run = publish(800)
    assert failed(run) == [] and "band of rows" in run.record.figures


@pytest.mark.parametrize(
    ("old", "new", "is_loosened"),
    [
        ([None], ["auto"], False),
        (["auto"], [None], True),
        (["auto"], ["1%"], True),
        (["90%"], ["auto"], True),
        (["20%"], ["auto", "20%"], False),
        (["20%", "auto"], ["20%", "10%"], True),
        (["20%", "auto"], ["auto", "10%"], False),
    ],
)
def test_auto_and_a_fixed_limit_do_not_stand_in_for_each_other(old, new, is_loosened):
    changes = compare_contracts(
        *(combine([Contract(rows=Rows(max_change=one)) for one in side]) for side in (old, new))
    )
    assert (bool(changes.loosened), changes.breaking) == (is_loosened, ())
