"""A rollback takes its bundle along, holds what it withdrew, and says what is left to do."""

import re

import pytest

import dataraft_dbt as dr

BOTH = ["orders", "customers"]
LIFT = {"rolled_back": "mended"}
MARKED = "{{ config(meta={'dataraft': true}) }} "
REVENUE = {"models/revenue.sql": MARKED + "select sum(batch) as total from {{ ref('orders') }}"}
INCREMENTAL = (
    "{{ config(materialized='incremental') }} select range as id, 5 as amount, "
    "current_date::timestamp as day, {{ env_var('BATCH', '0') }} as batch from range(3)"
)


def currents(shop):
    return {one.asset: one.release for one in dr.list_assets(shop.lake)}


def ids(bundle):
    return {asset: run.id for asset, run in bundle.runs.items()}


def nights(shop, count):
    return [dr.publish_bundle(shop.lake, shop.result, BOTH) for _ in range(count)]


def test_the_hold_outlasts_new_builds_and_the_printed_command_lifts_it(team):
    team.run("build", BATCH="1").publish()
    team.run("build", BATCH="2").publish()
    _, said = team.dataraft("rollback orders --reason 'wrong rates'", DATARAFT_ACTOR="on-call")
    assert said.count("lift the hold") == 1
    code, refusal = team.dataraft("publish --build", BATCH="2")
    assert (code, team.sql("select distinct batch from published.orders")) == (2, [(1,)])

    checked = team.dataraft("check orders")[1]
    assert "orders: unvalidated (40 rows" in checked
    listed = team.dataraft("list --json")[1][0]["note"]
    page = dr.report(team.lake, "r.html").read_text()
    for text in (said, refusal, checked, listed, page):
        assert re.search(r"by on-call at [-\d :]+ UTC: wrong rates", text)
        assert "rolled_back=WHY" in text

    command = re.search(r"lift the hold with `dataraft (.*)`", refusal)[1]
    assert team.dataraft(command, BATCH="3")[0] == 0
    assert team.run("build", BATCH="4").publish() == ["customers", "orders"]


def test_a_waiver_lifts_nothing_unless_its_release_becomes_current(shop):
    shop.publish("select 1 as id", business_date="2025-03-01")
    shop.publish("select 2 as id", business_date="2025-03-02")
    dr.rollback(shop.lake, "orders")
    assert shop.publish("select 0 as id", "columns: {id: {min: 1}}", waive=LIFT).status == "blocked"
    shop.publish(business_date="2025-02-01", backfill=True, waive=LIFT)
    with pytest.raises(dr.PublicationRefused, match="held after a rollback"):
        shop.publish()


def test_putting_views_back_neither_holds_an_asset_nor_hides_who_rolled_back(shop):
    first = shop.publish()
    shop.sql("drop view published.orders")
    dr.rollback(shop.lake, "orders", first.id)
    shop.publish()
    dr.rollback(shop.lake, "orders", reason="the real one")
    shop.sql("drop view published.orders")
    assert dr.rollback(shop.lake, "orders", first.id, reason="repair").hold.reason == "the real one"


def test_a_member_with_a_later_release_stays_and_an_undo_brings_back_the_others(shop):
    first, _ = nights(shop, 2)
    alone = shop.publish(model="customers")
    assert dr.rollback(shop.lake, "orders").along == ()
    assert currents(shop) == {"orders": first.runs["orders"].id, "customers": alone.id}

    last = dr.publish_bundle(shop.lake, shop.result, BOTH, waive=LIFT)
    dr.rollback(shop.lake, "orders")
    assert currents(shop) == {"orders": first.runs["orders"].id, "customers": alone.id}
    dr.rollback(shop.lake, "orders", last.runs["orders"].id)
    assert currents(shop) == ids(last)
    assert nights(shop, 1)[0].status == "published"


def test_no_member_goes_back_to_a_release_that_was_withdrawn(shop):
    first, second = nights(shop, 2)
    dr.rollback(shop.lake, "customers", alone=True)
    dr.publish_bundle(shop.lake, shop.result, BOTH, waive=LIFT)
    dr.rollback(shop.lake, "orders", second.runs["orders"].id)
    assert currents(shop) == ids(second) | {"customers": first.runs["customers"].id}


def test_a_members_pruned_release_stops_all_and_the_error_offers_alone(shop):
    first, second = nights(shop, 2)
    dr.prune(shop.lake, release=first.runs["customers"].id, apply=True)
    with pytest.raises(dr.ReleasePruned, match="add --alone"):
        dr.rollback(shop.lake, "orders")
    assert currents(shop) == ids(second)


def test_a_bundle_finds_its_earlier_state_though_it_has_come_apart(shop):
    first, second = nights(shop, 2)
    shop.publish()
    dr.rollback(shop.lake, "customers", alone=True)
    dr.rollback_bundle(shop.lake, second.bundle)
    assert currents(shop) == ids(first)
    with pytest.raises(dr.ConfigError, match="rolled back or retired already"):
        dr.rollback_bundle(shop.lake, second.bundle)
    with pytest.raises(dr.ReleaseNotFound, match="replaced no other"):
        dr.rollback_bundle(shop.lake, first.bundle)


def test_a_bundles_name_brings_along_the_rest_after_one_asset_went_alone(team):
    team.run("build")
    for _ in range(3):
        team.publish("orders scratch --bundle nightly")
    good = dr.history(team.lake, "scratch")[1].run
    team.dataraft("rollback orders --alone")
    said = team.dataraft("rollback nightly --bundle")[1]
    assert dr.source_release(team.lake, "scratch").release == good
    assert dr.source_release(team.lake, "orders").release == dr.history(team.lake, "orders")[2].run
    assert re.search(r"To undo this: dataraft rollback scratch --to \w+ --alone", said)

    command = dr.list_assets(team.lake)[0].rollback.command
    assert command.startswith(
        "dataraft publish --build orders scratch --bundle nightly --target dev"
    )
    assert team.dataraft(command.removeprefix("dataraft "))[0] == 0
    assert [one.status for one in dr.list_assets(team.lake)] == ["published"] * 2


@pytest.mark.parametrize(("how", "option"), [("", "--alone"), ("--partial", "")])
def test_assets_that_were_built_from_the_withdrawn_rows_are_named(team, how, option):
    team.write(REVENUE)
    team.run("build", BATCH="1").publish(how)
    team.run("build", BATCH="2").publish(how)
    said = team.dataraft(f"rollback orders {option}")[1]
    assert "Built from the withdrawn rows, and not rolled back: revenue." in said
    assert team.sql("select total from published.revenue") == [(80,)]
    assert "Built from" not in team.dataraft(f"rollback revenue {option}")[1]


@pytest.mark.parametrize(
    ("model", "selection", "expected"),
    [
        ("orders", "", "The withdrawn rows are still in dbt's table orders"),
        ("stg", "", "Upstream, stg keeps earlier rows and has changed"),
        ("stg", "--select orders", None),
    ],
)
def test_rows_that_dbt_keeps_are_named_with_a_command_that_removes_them(
    team, model, selection, expected
):
    team.write({f"models/{model}.sql": INCREMENTAL})
    team.plain("build", BATCH="1")
    team.publish("orders")
    team.plain(f"build {selection}", BATCH="2")
    team.publish("orders")
    said = team.dataraft("rollback orders")[1]
    if expected is None:
        assert "earlier rows" not in said
        return
    assert expected in said
    assert expected in team.dataraft("publish orders")[1]
    team.run(re.search(r"run `dataraft dbt (.*?)`", said)[1], BATCH="3")
    assert team.sql(f"select distinct batch from {model}") == [(3,)]
