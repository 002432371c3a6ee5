"""Whatever keeps a marked asset from its release is recorded and announced, but a typo is not."""

import json
import subprocess
import sys

import pytest
from support.team import on

import dataraft_dbt as dr

BROKEN = {"models/stg.sql": "select * from {{ ref('hunter2') }}"}


@pytest.fixture
def hook(team, receiver):
    server = receiver()
    settings = {"notify": [{"webhook": server.url, "on": ["blocked"]}], "lock_timeout": 0.1}
    team.write({"dataraft.yml": json.dumps(settings)})
    team.plain("build")
    assert team.publish() == ["customers", "orders"]
    return server


def heard(hook):
    return [(body["status"], body["incident"]) for body in hook.bodies]


def notes(team):
    return {one.asset: one.note for one in dr.list_assets(team.lake) if one.status == "held"}


@on("1.11", "2")
@pytest.mark.parametrize("how", ["ours", "plain", "fresh checkout"])
def test_a_parse_error_holds_every_marked_asset_until_it_is_mended(team, hook, how):
    assert team.publish("scratch") == ["scratch"]  # which no night would publish
    sound = (team.folder / "models/stg.sql").read_text()
    team.write(BROKEN)
    if how == "fresh checkout":
        for file in team.target.glob("*.json"):
            file.unlink()
    for _ in range(2):
        if how != "ours":
            team.plain("build", FAULTS="")
        assert team.dataraft("publish --build" if how == "ours" else "publish")[0] == 2
    assert (set(notes(team)), heard(hook)) == ({"customers", "orders"}, [("held", "started")])
    assert "hunter2" not in str([hook.bodies, team.sql("from _dataraft.entries")])

    team.write({"models/stg.sql": sound})
    assert team.dataraft("publish --build")[0] == 0
    assert (notes(team), heard(hook)[1:]) == ({}, [("published", "cleared")])


def test_a_gates_refusal_is_an_incident_from_the_library_too(team, hook):
    team.plain("run")
    with pytest.raises(dr.PublicationRefused, match="runs no tests"):
        dr.publish(None, team.target, "orders")
    assert "runs no tests" in notes(team).pop("orders")
    assert [one["asset"] for one in hook.bodies[0]["assets"]] == ["orders"]


@pytest.mark.parametrize("option", ["", "--partial"])
def test_a_contract_that_cannot_be_read_is_blamed_on_its_own_asset(team, hook, option):
    marking = "meta: {dataraft: {contract: 'c.py:C'}, owner"
    properties = (team.folder / "models/properties.yml").read_text()
    properties = properties.replace("meta: {dataraft: true, owner", marking)
    team.write({"models/properties.yml": properties, "c.py": "raise KeyError('hunter2')"})
    team.dataraft(f"publish --build {option}")
    held = notes(team)
    assert "its contract raised KeyError" in held.pop("orders")
    assert held == ({} if option else {"customers": "held with orders"})
    assert "hunter2" not in str(hook.bodies)
    assert heard(hook) == [("held", "started")]


def test_a_lake_that_another_process_holds_is_announced_once_with_that_process(team, hook):
    team.plain("build")
    script = f"import duckdb; c = duckdb.connect({str(team.lake)!r}, True); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", script], **pipes) as reader:
        reader.stdout.readline()
        assert [team.dataraft("publish")[0] for _ in range(2)] == [2, 2]
        reader.communicate(b"\n")
    assert heard(hook) == [("held", "started")]
    assert f"PID {reader.pid}" in hook.bodies[0]["text"]
    assert team.publish() == ["customers", "orders"]
    assert heard(hook)[1:] == [("published", "cleared")]
    assert not list(team.target.glob("dataraft_notifiers*"))


def test_a_message_that_neither_the_lake_nor_the_receiver_took_is_sent_late(team, hook):
    team.plain("build")
    whole, hook.status = team.lake.read_bytes(), 404
    team.lake.write_bytes(b"no longer a database")
    team.dataraft("publish")
    team.lake.write_bytes(whole)
    hook.status = 200
    hook.requests.clear()
    assert team.publish() == ["customers", "orders"]
    assert heard(hook) == [("held", "started"), ("published", "cleared")]
    assert (hook.bodies[0]["is_late"], len(hook.bodies[0]["assets"])) == (True, 2)
    assert "dev.duckdb" not in str(team.sql("from _dataraft.events"))
    assert not list(team.target.glob("dataraft_notifiers*"))


@pytest.mark.parametrize("option", ["--build", ""])
def test_a_profile_that_lacks_its_secret_is_announced(team, hook, option):
    profiles = (team.folder / "profiles.yml").read_text()
    team.write({"profiles.yml": profiles.replace("'DEV_DB', 'dev'", "'DEV_DB'")})
    assert team.dataraft(f"publish {option}")[0] == 2
    assert (heard(hook), "DEV_DB" in hook.bodies[0]["text"]) == ([("held", "started")], True)


def test_a_date_that_misses_its_release_is_an_incident_though_the_build_has_one(team, hook):
    assert team.publish("orders --version v1 --business-date 2025-03-01") == ["orders"]
    team.publish("orders --version v1 --code-version other --business-date 2025-03-02")
    assert (list(notes(team)), heard(hook)) == (["orders"], [("held", "started")])


def test_a_mistyped_command_is_no_incident(team, hook):
    team.plain("build")
    for words in (
        "ordrs",
        "--waive nul=why",
        "--layer mart",
        "--business-date 2025-13-01",
        "--business-date 2962-01-01",
        "orders --contract missing.yml",
        "--partial --layer mart",
        "--target-path targt",
        "--select ordrs",
        "--build -- --ful-refresh",
        "--build -- --vars '{a: [}'",
        "--lake deev.duckdb",
        "--target dve",
    ):
        assert team.dataraft(f"publish {words}")[0] != 0, words
        assert (notes(team), hook.bodies) == ({}, []), words


def test_an_old_build_that_a_later_one_has_superseded_is_no_incident(team, hook):
    old = dr.build(team.folder, target_path="old")
    team.run("build").publish()
    with pytest.raises(dr.PublicationRefused, match="out of date"):
        dr.publish(None, old, "orders")
    assert (notes(team), hook.bodies) == ({}, [])


def test_a_schedule_whose_pipeline_fails_holds_its_own_assets(team, hook):
    load = [sys.executable, "-c", "import os; exit(len(os.environ.get('FAULTS', '')))"]
    loads = {"path": "dev.duckdb", "schema": "main", "table": "loads"}
    settings = json.loads((team.folder / "dataraft.yml").read_text()) | {
        "pipelines": {"load": {"command": load, "destination": loads}},
        "schedules": {"nightly": {"selector": "sales"}},
    }
    selectors = "selectors: [{name: sales, definition: orders}]"
    team.write({"dataraft.yml": json.dumps(settings), "selectors.yml": selectors})
    assert team.dataraft("run nightly")[0] == 0, team.dataraft("run nightly")[1]
    assert team.dataraft("run nightly", FAULTS="x")[0] == 2
    [(asset, note)] = notes(team).items()
    assert (asset, "The pipeline load exited with code 1" in note) == ("orders", True)
    assert heard(hook) == [("held", "started")]
