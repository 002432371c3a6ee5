"""When a notifier hears of an incident, and what becomes of a message that it misses."""

import random
from datetime import datetime, timedelta

import pytest

import dataraft_dbt as dr
from dataraft_dbt.notifiers import dispatch, endpoint

RULES = "{owner: Finance <finance@example.com>, columns: {id: {min: 1, max: 5}}}"
LOW, GOOD, HIGH = "select 0 as id", "select 3 as id", "select 9 as id"


@pytest.fixture
def wait(monkeypatch):
    """Moves the notifiers' clock on by some hours."""

    class Later(datetime):
        ahead = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.ahead

    def move(hours):
        Later.ahead += timedelta(hours=hours)

    monkeypatch.setattr(dispatch, "datetime", Later)
    return move


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(endpoint, "_PAUSES", (0, 0))


def listen(shop, server, **options):
    shop.lake = dr.LakeConfig(shop.project.lake, notify=[dr.Notice(webhook=server.url, **options)])
    return server


def heard(server):
    found = [(body["status"], body["incident"]) for body in server.bodies]
    server.requests.clear()
    return found


def test_random_nights_are_announced_as_a_simple_model_says(shop, receiver, wait):
    server, chance = listen(shop, receiver(), on=["blocked"]), random.Random(7)
    told, quiet_for, seen = None, 0, set()
    for _ in range(40):
        wait(hours := chance.choice([1, 1, 12, 24]))
        rows, quiet_for = chance.choice([LOW, LOW, LOW, HIGH, GOOD]), quiet_for + hours
        shop.publish(rows, RULES)
        if rows == GOOD:
            expected = [("published", "cleared")] if told else []
        elif rows != told:
            expected = [("blocked", "changed" if told else "started")]
        else:
            expected = [("blocked", "reminder")] if quiet_for >= 24 else []
        assert heard(server) == expected
        told, quiet_for = None if rows == GOOD else rows, 0 if expected else quiet_for
        seen |= {incident for _, incident in expected}
    assert seen == {"started", "changed", "reminder", "cleared"}


def test_another_assets_publication_brings_the_reminder(shop, receiver, wait):
    server = listen(shop, receiver(), on=["blocked", "rolled_back"])
    shop.publish(model="payments"), shop.publish(model="payments")
    dr.rollback(shop.lake, "payments", reason="wrong rates")
    shop.publish(LOW, RULES)
    shop.publish(model="customers")
    assert heard(server) == [("rolled_back", "started"), ("blocked", "started")]
    wait(25)
    shop.publish(model="customers"), shop.publish(model="customers")
    assert "rolled_back=WHY" in server.bodies[1]["text"]
    assert heard(server) == [("blocked", "reminder"), ("rolled_back", "reminder")]


def test_the_refusals_after_a_rollback_are_the_same_incident(shop, receiver):
    server = listen(shop, receiver())
    shop.publish(), shop.publish()
    dr.rollback(shop.lake, "orders")
    with pytest.raises(dr.PublicationRefused):
        shop.publish()
    shop.publish(waive={"rolled_back": "mended"})
    assert server.bodies[-1]["text"].startswith("Cleared: the incident that began at")
    assert heard(server)[2:] == [("rolled_back", "started"), ("published", "cleared")]


def test_a_callback_of_ones_own_hears_every_run_and_a_notifier_only_the_news(shop, receiver):
    server, results = receiver(), []
    for notify in (results.append, dr.webhook(server.url)) * 2:
        shop.publish(LOW, RULES, notify=notify)
    assert (len(results), heard(server)) == (2, [("blocked", "started")])


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (429, 3), (404, 1)])
def test_lost_messages_go_out_in_order_with_the_next_publication(shop, receiver, status, tries):
    server = listen(shop, receiver(status))
    first = shop.publish(GOOD, RULES)
    assert (len(heard(server)), len(first.problems)) == (tries, 1)
    shop.publish(GOOD, RULES)
    dr.rollback(shop.lake, "orders", reason="a private reason")
    lift = {"rolled_back": "mended"}
    shop.publish(LOW, RULES, waive=lift), shop.publish(LOW, RULES, waive=lift)
    assert not any(text in str(shop.sql("from _dataraft.events")) for text in ("private", "s3cret"))

    server.status = 200
    server.requests.clear()
    shop.publish(GOOD, RULES, waive=lift)
    assert [body["is_late"] for body in server.bodies] == [True] * 4 + [False]
    assert server.bodies[0]["runs"][0]["id"] == first.id
    assert "a private reason" in server.bodies[2]["text"]
    assert heard(server) == [
        ("published", None),
        ("published", None),
        ("rolled_back", "started"),
        ("blocked", "changed"),
        ("published", "cleared"),
    ]
    shop.publish(GOOD, RULES)
    assert heard(server) == [("published", None)]


def test_a_message_that_has_been_lost_for_a_week_is_given_up(shop, receiver, wait):
    server = listen(shop, receiver(500))
    shop.publish()
    server.status = 200
    server.requests.clear()
    wait(8 * 24)
    shop.publish()
    assert [body["is_late"] for body in server.bodies] == [False]


def test_a_notifier_hears_only_of_its_owners_assets(shop, receiver):
    finance, other = receiver(), receiver()
    notices = [
        dr.Notice(webhook=finance.url, owners="FINANCE@example.com"),
        dr.Notice(webhook=other.url, owners=["sales@example.com"]),
    ]
    models = {"orders": shop.put(LOW).contract(RULES), "customers": None}
    lake = dr.LakeConfig(shop.lake, notify=notices)
    dr.publish_bundle(lake, shop.result, models, stop_on_failure=False)
    assert [[run["asset"] for run in body["runs"]] for body in finance.bodies] == [["orders"]]
    assert other.bodies == []
    with pytest.raises(dr.ConfigError, match="at least one owner"):
        dr.Notice(webhook=other.url, owners=[])
