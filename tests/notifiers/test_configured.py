"""`notify` in dataraft.yml and LakeConfig."""

import pytest

import dataraft_dbt as dr

SETTINGS = """
notify:
  - webhook: "{{ env_var('BROKEN') }}"
  - webhook: "s3cret is no URL"
  - slack: "{{ env_var('SLACK') }}"
    on: [blocked, error]
  - openlineage: "{{ env_var('LINEAGE') }}"
"""


def test_each_notifier_fails_alone_and_the_outcome_stands(shop, receiver, monkeypatch, caplog):
    servers = {"BROKEN": receiver(500), "SLACK": receiver(), "LINEAGE": receiver()}
    for name, server in servers.items():
        monkeypatch.setenv(name, server.url)
    shop.project.write({"dataraft.yml": SETTINGS})

    run = shop.publish(notify=lambda outcome: 1 / 0)
    assert (run.status, shop.read()) == ("published", [(1,)])
    causes = ["ZeroDivisionError", "HTTP 500", "not valid"]
    assert all(cause in problem for cause, problem in zip(causes, run.problems, strict=True))
    assert not servers["SLACK"].requests

    with pytest.raises(dr.PublicationBlocked):
        shop.publish(None, "columns: {id: {min: 5}}", stop_on_failure=True)
    assert servers["SLACK"].bodies[0]["text"].startswith("orders: blocked")
    events = [event["eventType"] for event in servers["LINEAGE"].bodies]
    assert events == ["START", "COMPLETE", "START", "FAIL"]
    stored = str(shop.sql("select * from _dataraft.events"))
    assert "HTTP 500" in stored
    assert "s3cret" not in stored + caplog.text


def test_a_retry_is_not_announced_again(shop, receiver):
    server = receiver()
    shop.lake = dr.LakeConfig(shop.lake, notify=dr.Notice(webhook=server.url))
    assert [shop.publish(idempotency_key="k").is_replay for _ in range(2)] == [False, True]
    assert len(server.requests) == 1


@pytest.mark.parametrize("notify", [print, ["s3cret"]])
def test_settings_hold_only_notices(notify):
    with pytest.raises(dr.ConfigError, match="lists Notices"):
        dr.LakeConfig(notify=notify)
