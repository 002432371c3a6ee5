"""A failure of dbt that holds an asset, and a rollback, are recorded and heard."""

import json

import pytest

import dataraft_dbt as dr


@pytest.fixture
def heard(team, receiver):
    servers = {kind: receiver() for kind in ("webhook", "slack", "openlineage")}
    notify = [{kind: server.url} for kind, server in servers.items()]
    team.write({"dataraft.yml": json.dumps({"notify": notify, "mirror": "mirror"})})
    team.run("build").publish()
    for server in servers.values():
        server.requests.clear()
    return servers


def statuses(team, lake=""):
    return {one["asset"]: one["status"] for one in team.dataraft(f"list {lake} --json")[1]}


def test_a_failed_test_is_recorded_announced_once_and_shown(team, heard):
    team.run("build", FAULTS="orders")
    assert team.publish() == team.publish() == "build_failed"

    [body] = heard["webhook"].bodies
    held = {one["asset"]: one for one in body["assets"]}
    assert (body["status"], held["orders"]["owner"]) == ("held", "finance@example.com")
    assert held["orders"]["culprits"] == ["test not_null(amount) on model.shop.orders (fail)"]
    assert held["customers"]["cause"].startswith("with orders, by test not_null(amount)")
    [message] = heard["slack"].bodies
    assert "Owner: finance@example.com" in message["text"]
    assert [event["eventType"] for event in heard["openlineage"].bodies].count("FAIL") == 2

    assert statuses(team) == statuses(team, "--lake mirror") == dict.fromkeys(held, "held")
    assert "held by test not_null(amount)" in team.dataraft("list")[1]
    assert "held by test not_null(amount)" in dr.report(team.lake, "r.html").read_text()
    assert [step.kind for step in dr.history(team.lake, "orders")] == ["held", "published"]
    assert dr.source_release(team.lake, "orders").rows == 40
    assert (dr.verify(team.lake).ok, dr.verify("mirror").ok) == (True, True)

    team.run("build").publish()
    assert set(statuses(team).values()) == {"published"}


def test_dbts_error_text_is_neither_sent_nor_stored(team, heard):
    code, text = team.dataraft("publish --build --partial", FAULTS="customers")
    assert (code, "hunter2" in text) == (1, True)  # in dbt's own output
    assert [body["status"] for body in heard["webhook"].bodies] == ["held", "published"]
    sent = [server.bodies for server in heard.values()]
    page = dr.report(team.lake, "r.html", rows=True).read_text()
    assert "hunter2" not in str([sent, page, team.sql("select * from _dataraft.entries")])


def test_an_asset_can_be_held_before_its_first_release(team):
    assert team.run("build", FAULTS="orders").publish("--partial") == ["customers"]
    assert statuses(team) == {"customers": "published", "orders": "held"}
    assert "has had no run yet" in team.dataraft("show orders")[1]
    for command in (
        "history orders",
        "report r.html",
        "verify",
        "prune --keep 1 --yes",
        "mirror m",
    ):
        assert team.dataraft(command)[0] == 0, command


def test_a_failure_on_another_target_is_not_held_against_this_lake(team, heard):
    team.run("build -t prod", FAULTS="orders")
    assert team.publish(f"--lake {team.lake}") == "build_failed"
    assert set(statuses(team, "--target dev").values()) == {"published"}
    assert not heard["webhook"].requests


def test_a_failure_is_heard_even_if_the_lake_cannot_record_it(team, heard):
    team.run("build", FAULTS="orders")
    team.lake.write_bytes(b"no longer a database")
    assert team.publish() == "build_failed"
    assert [body["status"] for body in heard["webhook"].bodies] == ["held"]


def test_a_rollback_is_announced_and_stands(team, heard):
    team.run("build", BATCH="1").publish("--business-date 2025-03-01")
    good = dr.source_release(team.lake, "orders").release
    team.run("build", BATCH="2").publish("--business-date 2025-03-01")
    assert "Exposures: board" in team.dataraft("rollback orders --reason 'wrong rates'")[1]

    body = heard["webhook"].bodies[-1]
    switch, along = body["assets"]
    assert along["asset"] == "customers"
    assert (body["status"], switch["after"], switch["exposures"]) == (
        "rolled_back",
        good,
        ["board"],
    )
    assert "wrong rates" in heard["slack"].bodies[-1]["text"]
    assert "exposures: board" in team.dataraft("list")[1]
    assert [step.is_rolled_back for step in dr.history(team.lake, "orders")][:3] == [0, 1, 0]
    assert dr.source_release(team.lake, "orders", business_date="2025-03-01").release == good

    assert team.publish("orders") == "rolled_back"
    assert team.publish("orders --waive rolled_back=checked") == ["orders"]


def test_a_date_well_after_the_build_needs_a_waiver(team):
    team.run("build")
    assert team.publish("orders --business-date 2962-01-01") == "future_date"
    assert team.publish("orders --business-date 2962-01-01 --waive future_date=plan") == ["orders"]
