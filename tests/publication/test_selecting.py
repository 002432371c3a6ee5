"""`--select` means what it meant to the build."""

import shutil

from support.team import on

import dataraft_dbt as dr


@on("1.11", "2")
def test_a_selector_compares_with_the_state_that_the_build_had(team):
    team.plain("build")
    shutil.copytree(team.target, team.folder / "before")
    team.write({"models/customers.sql": "select id, 7 as n from {{ ref('people') }}"})
    team.run("build -s state:modified+ --state before")
    code, printed = team.dataraft("check --select state:modified+")
    assert (code, "customers" in printed, "orders" in printed) == (0, True, False)
    assert team.publish("--select state:modified+") == ["customers"]


def test_a_selector_is_resolved_by_the_dbt_that_built(team, monkeypatch):
    monkeypatch.setenv("DATARAFT_DBT", "no-such-dbt")
    build = dr.build(executable=team.executable, quiet=True)
    assert list(dr.publish_bundle(None, build, select="orders").runs) == ["orders"]
