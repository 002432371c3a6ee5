"""A backfill is compared with what the release before it measured, once its rows are gone."""

import datetime as dt
import shutil
from pathlib import Path

import pytest

import dataraft_dbt as dr
from dataraft_dbt import Column, Contract, Rows, Rule


def contract(*rules, **keys):
    return Contract(**{"columns": {}} | keys, extra_columns="allow", rules=rules)


def steady(measure, name="steady", max_change="10%"):
    return Rule(name=name, measure=measure, max_change=max_change)


def day(number):
    return dt.date(2025, 3, number)


def prune_the_first_day(warehouse, select, contract, **options):
    """Publish days 1 and 9, and leave only the rows of day 9."""
    runs = [warehouse.publish(select, contract, business_date=day(n), **options) for n in (1, 9)]
    assert len(dr.prune(warehouse.lake, keep=1, apply=True).releases) == 1
    return runs[0]


def backfill(warehouse, select, contract):
    run = warehouse.publish(select, contract, business_date=day(2), backfill=True)
    kinds = ("measure", "null_share", "rows.max_change")
    return run, {check.name: check.status for check in run.quality.checks if check.kind in kinds}


def test_every_kind_of_drift_is_judged_against_a_pruned_release(warehouse):
    rules = contract(
        steady("sum(amount)", "sum"),
        steady("select max(amount) from {{ this }}", "query"),
        Rule(name="nulls", null_share="amount", max_change="10%"),
        rows=Rows(max_change=1),
    )
    first = prune_the_first_day(warehouse, "(values (100.5), (null)) t(amount)", rules)
    run, found = backfill(warehouse, "(values (200.5), (1), (1), (1)) t(amount)", rules)
    assert found == dict.fromkeys(["rows.max_change", "sum", "query", "nulls"], "failed")
    assert run.quality.check("sum").reads == (f"release {first.record.id} of orders",)
    assert run.quality.check("nulls").detail.startswith("NULLs went from 50.00% to 0.00%")
    run, found = backfill(warehouse, "(values (110.5), (null)) t(amount)", rules)
    assert (run.status, set(found.values())) == ("published", {"passed"})


def test_a_stored_figure_gives_the_verdict_that_the_rows_give(shop):
    pairs = [
        ("0.1::double", "0.11::double"),
        ("0.1::double", "'0.11000000000000001'::double"),
        ("1e300::double", "1.05e300::double"),
        ("1.10::decimal(38,20)", "1.21000000000000000001::decimal(38,20)"),
        (f"{10**32}::hugeint", f"{11 * 10**31}::hugeint"),
        ("true", "true"),
        ("true", "false"),
        ("null::int", "null::int"),
        ("null::int", "1"),
        ("'nan'::double", "1::double"),
        ("'-inf'::double", "1::double"),
        ("0", "0"),
    ]
    old, new = (
        "select " + ", ".join(f"{pair[side]} as c{n}" for n, pair in enumerate(pairs))
        for side in (0, 1)
    )
    rules = contract(*(steady(f"max(c{n})", f"m{n}") for n in range(len(pairs))))
    shop.publish(old, contract(), model="customers")
    by_rows = shop.publish(new, rules, model="customers").quality
    prune_the_first_day(shop, old, rules, waive={rule.name: "no number" for rule in rules.rules})
    _, by_figures = backfill(shop, new, rules)
    assert by_figures == {rule.name: by_rows.check(rule.name).status for rule in rules.rules}
    assert list(by_figures.values()).count("failed") == 6


def test_a_figure_belongs_to_what_was_measured_and_not_to_the_rule(shop):
    prune_the_first_day(shop, "select 100 as a, 5 as b", contract(steady("sum(a)", "one")))
    later = contract(steady("sum(b)", "one"), steady("sum(a)", "renamed", "1%"))
    _, found = backfill(shop, "select 105 as a, 5 as b", later)
    assert found == {"one": "not_compared", "renamed": "failed"}


def test_a_pruned_release_without_figures_is_not_compared_and_says_why(shop):
    prune_the_first_day(shop, "select 1 as a", contract())
    rules = contract(steady("sum(a)"), Rule(name="nulls", null_share="a", max_change="1%"))
    run, found = backfill(shop, "select 7 as a", rules)
    assert (run.status, set(found.values())) == ("published", {"not_compared"})
    assert "pruned" in run.quality.check("steady").detail


def test_a_measure_of_another_asset_is_compared_with_what_it_was_then(shop):
    rules = contract(steady("select sum(n) from {{ asset('customers') }}"))
    for n, failures in [(10, {}), (20, {"steady": None})]:
        shop.publish(f"select {n} as n", model="customers")
        assert shop.failures(None, rules) == failures


@pytest.mark.parametrize(
    "measure",
    [
        "max(salary)",
        "sum(id * SALARY)",
        "max(length(cast(this.salary as text)) * 0 + salary)",
        "select max(s) from {{ this }} t(i, s, p)",
        "select max(t.salary) from {{ asset('customers') }} t",
    ],
)
def test_no_figure_is_stored_that_a_sensitive_column_went_into(shop, measure):
    columns = {"salary": Column(sensitive=True)}
    select = "select 1 as id, 987654321 as salary, 123456789 as price"
    shop.publish(select, contract(columns=columns), model="customers")
    nulls = Rule(name="nulls", null_share="salary", max_change="1%")
    rules = contract(steady(measure), steady("max(price)", "price"), nulls, columns=columns)
    first = prune_the_first_day(shop, select, rules)
    run, found = backfill(shop, select, rules)
    assert found == {"steady": "not_compared", "price": "passed", "nulls": "passed"}
    ledger = str(shop.sql("select * from _dataraft.entries"))
    assert "123456789" in ledger
    assert "987654321" not in ledger
    assert "123456789" not in f"{first.to_dict()} {run.to_dict()} {run}"


def test_markers_from_before_figures_were_stored_still_serve(shop, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1-duckdb-1.4.tar.xz", tmp_path)
    shutil.copy(tmp_path / "shop.duckdb", shop.lake)
    rules = [steady("max(id)"), Rule(name="nulls", null_share="note", max_change="1%")]
    rules = contract(*rules, rows=Rows(max_change="10%"))
    shop.put("select range as id, 'text' as note from range(5)")

    def found(number):
        waive = dict.fromkeys(["backfilled", "rolled_back"], "one build serves both days")
        run = shop.publish(None, rules, business_date=day(number), backfill=True, waive=waive)
        return [run.quality.check(name).status for name in ("rows.max_change", "steady", "nulls")]

    assert found(3) == ["failed"] * 3  # the release of day 2 has its rows
    assert found(2) == ["passed", "not_compared", "not_compared"]  # day 1 had 5, and is pruned
