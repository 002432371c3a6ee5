"""What dbt's version and machine decide of a test or a view, and what the output says of it."""

import json
import os
import subprocess
import sys

import pytest
from support.team import OUTPUTS, on

import dataraft_dbt as dr

ONE = {"models/one.sql": "select 1 as id"}


@on("1.11", "1.12", "2", "fusion")
@pytest.mark.parametrize("flag", [False, True])
def test_a_test_is_run_wherever_dbt_ignores_its_header(team, flag):
    project = (team.folder / "dbt_project.yml").read_text()
    test = "{{ config(sql_header='copy (select 1) to header_ran;') }} "
    team.write(
        {
            **ONE,
            "tests/headed.sql": test + "select * from {{ ref('one') }} where id > 1",
            "dbt_project.yml": f"{project}flags: {{require_sql_header_in_test_configs: {flag}}}",
        }
    )
    team.plain("build -s one")
    did_run = (team.folder / "header_ran").exists()
    assert did_run == (flag and team.version == "1.12")
    team.sql("insert into one values (2)")
    run = dr.publish(None, team.target, "one", "dbt", stop_on_failure=False)
    assert run.quality.check("headed").status == ("not_enforced" if did_run else "failed")


@pytest.mark.parametrize(
    ("team", "settings", "hook", "day"),
    [
        ("2", {}, "select 1", "2023-12-31"),
        ("2", {"TimeZone": "Asia/Tokyo"}, "select 1", "2023-12-31"),
        ("1.11", {"timezone": "Asia/Tokyo"}, "select 1", "2024-01-01"),
        ("1.11", {}, "set global TimeZone = 'Asia/Tokyo'", "2024-01-01"),
    ],
    indirect=["team"],
)
def test_a_view_is_read_in_the_zone_that_dbt_had(team, settings, hook, day):
    outputs = {"dev": OUTPUTS["dev"] | {"settings": settings}}
    project = (team.folder / "dbt_project.yml").read_text()
    team.write(
        {
            "profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": outputs}}),
            "dbt_project.yml": f"{project}on-run-start: {json.dumps([hook])}",
            "models/stamp.sql": "select timestamptz '2024-01-01 02:00:00+00' as moment",
            "models/live.sql": "{{ config(materialized='view') }} "
            "select moment::date::text as day from {{ ref('stamp') }}",
            "models/built.sql": "select * from {{ ref('live') }}",
        }
    )
    team.run("build -s +built", TZ="America/New_York")
    command = [sys.executable, "-m", "dataraft_dbt", "publish", "live"]
    subprocess.run(command, env=os.environ | {"TZ": "UTC"}, check=True)
    assert team.sql("select day from built") == [(day,)]
    assert list(dr.collect(dr.get_run(team.lake, "live"))["day"]) == [day]


def test_the_headline_accounts_for_every_check(team):
    team.write(
        {
            **ONE,
            "models/two.sql": "select 2 as id",
            "tests/listed.sql": "-- depends_on: {{ ref('one') }}\nselect 1 where false",
            "tests/warns.sql": "{{ config(severity='warn') }} select * from {{ ref('two') }}",
        }
    )
    for _ in range(2):  # the second release is also compared with the first
        team.plain("build -s one two")
        for verb in ("check", "publish"):
            listed, warned = (
                team.dataraft(f"{verb} {m} --contract dbt")[1] for m in ("one", "two")
            )
            assert "(1 row, nothing was checked on the data: " in listed.replace("rows", "row")
            assert "checks passed, 1 warned)" in warned
            assert "nothing was checked" not in warned
