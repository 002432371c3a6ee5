"""One failure needn't stop everything."""

import pytest
from support.team import on

import dataraft_dbt as dr

BOTH = ["customers", "orders"]


def mark(team, **markings):
    text = (team.folder / "models/properties.yml").read_text()
    for name, marking in markings.items():
        start = text.index(f"- name: {name}\n")
        text = text[:start] + text[start:].replace("dataraft: true", f"dataraft: {marking}", 1)
    return team.write({"models/properties.yml": text})


@on()
def test_an_unrelated_failure_refuses_all_unless_partial(team):
    team.plain("build", FAULTS="scratch")
    code, text = team.dataraft("publish")
    assert (code, "model.shop.scratch (error)" in text, "--partial" in text) == (2, True, True)
    code, text = team.dataraft("publish --partial")
    assert (code, text.splitlines()[-1]) == (0, "Released: customers, orders. Held: none.")


@pytest.mark.parametrize(
    ("fault", "released", "held"),
    [
        ("stg", "customers", "orders: held by test not_null(id) on model.shop.stg (fail)"),
        ("orders", "customers", "orders: held by test not_null(amount) on model.shop.orders"),
        ("customers", "orders", "customers: held by model.shop.customers (error)"),
    ],
)
@pytest.mark.parametrize("lines", [["build"], ["seed", "run", "test"]])
def test_a_failure_holds_what_lies_downstream(team, lines, fault, released, held):
    code, text = team.run(*lines, FAULTS=fault).dataraft("publish --partial")
    assert (code, held in text, f"Released: {released}. Held:" in text) == (1, True, True), text
    assert "hunter2" not in text
    views = "select view_name from duckdb_views() where schema_name = 'published'"
    assert team.sql(views) == [(released,)]


def test_mending_a_table_upstream_does_not_clear_what_read_its_bad_rows(team):
    team.run("seed", "run", "test", FAULTS="stg").run("build -s stg")
    assert team.sql("select count(*) from orders where id is null") == [(1,)]
    assert team.publish("--partial") == ["customers"]
    assert team.run("build -s orders").publish("--partial") == ["orders"]


def test_the_setting_and_the_library(team):
    team.write({"dataraft.yml": "partial: true"})
    result = dr.build(env={"FAULTS": "orders"}, stop_on_failure=False)
    with pytest.raises(dr.PublicationBlocked) as blocked:
        dr.publish_bundle(None, result)
    outcome = blocked.value.result
    assert (outcome.status, outcome.released, list(outcome.held)) == ("held", BOTH[:1], BOTH[1:])
    assert dr.publish(None, result, "customers").status == "published"
    with pytest.raises(dr.PublicationRefused, match="did not succeed"):
        dr.publish(None, result, "customers", partial=False)
    assert team.publish("--no-partial") == "build_failed"
    assert team.dataraft("publish orders")[0] == 1


def test_a_failed_contract_stops_only_its_own_asset(team):
    mark(team, orders="{contract: c.yml}").write({"c.yml": "columns: {id: {min: 5}}"}).run("build")
    assert team.publish() == []
    code, text = team.dataraft("publish --partial")
    assert (code, text.count("id.min failed"), "Released: customers." in text) == (1, 1, True)


@pytest.mark.parametrize(
    "markings",
    [
        {"orders": "{bundle: sales}", "customers": "{bundle: sales}"},
        {"customers": "{contract: refers.yml}"},
        {"customers": "{contract: reads.yml}"},
    ],
)
def test_bundles_and_contracts_that_read_each_other_go_together(team, markings):
    rule = "select id from {{ this }} except select id from {{ asset('orders') }}"
    columns = "columns: {id: {}, n: {}}\n"
    team.write(
        {
            "refers.yml": "columns: {id: {references: orders.id}, n: {}}",
            "reads.yml": columns + f'rules: [{{name: r, query: "{rule}"}}]',
            "models/alone.sql": "{{ config(meta={'dataraft': true}) }} select 1 as id",
        }
    )
    code, text = mark(team, **markings).run("build", FAULTS="orders").dataraft("publish --partial")
    assert (code, "Released: alone. Held: customers, orders." in text) == (1, True), text
    assert "customers: held with orders, by test not_null(amount)" in text
    assert team.run("build").publish("--partial") == ["alone", *BOTH]


def test_a_retry_with_the_same_key_releases_only_what_was_held(team):
    assert team.run("build", FAULTS="orders").publish("--partial --idempotency-key k") == BOTH[:1]
    _, reply = team.run("build").dataraft("publish --partial --idempotency-key k --json")
    assert {run["asset"]: run["is_replay"] for run in reply["runs"]} == {
        "customers": True,
        "orders": False,
    }


@on("1.11", "2", "fusion")
def test_select_takes_dbts_selectors_and_leaves_the_build_whole(team):
    team.plain("build")
    assert team.publish("--select stg+") == ["orders"]
    assert team.publish("--select scratch") == "nothing_marked"
    assert team.publish() == BOTH


def test_a_named_bundle_holds_only_its_members_and_rolls_back_whole(team):
    team.write({"models/alone.sql": "{{ config(meta={'dataraft': true}) }} select 1 as id"})
    mark(team, orders="{bundle: sales}", customers="{bundle: sales}")
    assert team.run("build").publish("--bundle sales") == BOTH
    first = {asset: one.release for asset, one in dr.source_bundle(team.lake, "sales").items()}
    assert team.run("build").publish() == ["alone", *BOTH]
    assert sorted(dr.source_bundle(team.lake, "sales")) == BOTH
    [mate] = dr.rollback(team.lake, "orders").along
    assert mate.asset == "customers"
    assert {a: one.release for a, one in dr.source_bundle(team.lake, "sales").items()} == first


def test_one_refusal_lists_every_model_that_has_no_tests_to_check(team):
    marked = "{{ config(meta={'dataraft': {'contract': 'dbt'}}) }} select 1 as id"
    team.write({f"models/bare_{n}.sql": marked for n in range(3)})
    code, text = team.run("build").dataraft("publish")
    assert (code, [f"bare_{n}" in text for n in range(3)]) == (2, [True] * 3), text


def test_an_asset_whose_model_is_gone_says_so_until_it_is_carried_on(team):
    model = "{{ config(meta={'dataraft': %s}) }} select 1 as id"
    team.write({"models/old.sql": model % "true"}).run("build").publish()
    (team.folder / "models/old.sql").unlink()
    team.write({"models/new.sql": model % "true"}).run("build")
    for command in ("publish", "list"):
        text = team.dataraft(command)[1]
        assert "model.shop.old is gone" in text
        assert "dataraft retire old" in text
    team.write({"models/new.sql": model % "{'asset': 'old'}"}).run("build")
    assert team.publish("new --waive origin=renamed") == ["old"]
    assert "is gone" not in team.dataraft("list")[1]
