"""A model qualifies by the tests of its own table, and of the upstream state that it read."""

import json
import secrets
import shutil

import pytest
from support.dbt_project import DbtProject
from support.team import OUTPUTS, on

import dataraft_dbt as dr
from dataraft_dbt.engines.postgres.engine import PostgresEngine

KEEPERS = {
    "models/log.sql": "{{ config(materialized='incremental', meta={'dataraft': true}) }} "
    "select * from {{ ref('stg') }}",
    "models/report.sql": "{{ config(meta={'dataraft': true}) }} select * from {{ ref('log') }}",
}
SNAPSHOT = """{% snapshot history %}
{{ config(unique_key='day', strategy='check', check_cols='all') }}
select * from {{ ref('stg') }}{% endsnapshot %}"""
ALL = ["customers", "log", "orders", "report"]


def absorb_a_bad_row(team):
    return team.write(KEEPERS).run("seed", "run", "test", FAULTS="stg")


@on("1.11")
def test_failed_rows_hold_an_incremental_model_and_its_readers_until_a_full_refresh(team):
    absorb_a_bad_row(team).run("build", "build")
    code, text = team.dataraft("publish report")
    remedy = "build --full-refresh --select shop.log shop.report"
    assert (code, "not_null(id) on model.shop.stg" in text, remedy in text) == (2, True, True), text
    code, text = team.dataraft("publish --partial")
    assert (code, text.splitlines()[-1]) == (1, "Released: customers, orders. Held: log, report.")
    assert "--waive failed_rows" in text
    assert team.run("build --full-refresh -s log").publish("report") == "build_failed"
    assert team.run(remedy).publish("report") == ["report"]
    assert team.sql("select count(*), count(id) from published.report") == [(40, 40)]


APPENDING = """{% materialization appending, default %}
{% call statement('main') %}
{% if load_cached_relation(this) is none or should_full_refresh() %}
create or replace table {{ this }} as {% else %} insert into {{ this }} {% endif %} {{ sql }}
{% endcall %}
{% do adapter.commit() %}
{{ return({'relations': [this.incorporate(type='table')]}) }}
{% endmaterialization %}"""


@on("1.11")
def test_failed_rows_hold_a_materialization_that_we_dont_know(team):
    log = KEEPERS["models/log.sql"].replace("incremental", "appending")
    team.write({"macros/appending.sql": APPENDING, "models/log.sql": log})
    team.run("run -s +log", "test -s stg", FAULTS="stg").run("build")
    assert team.sql("select count(*) - count(id) from log") == [(1,)]
    code, text = team.dataraft("publish log")
    remedy = "build --full-refresh --select shop.log"
    assert (code, remedy in text) == (2, True), text
    assert team.run(remedy).publish("log") == ["log"]


def test_the_ledger_remembers_failed_rows_after_dbt_clean(team):
    assert absorb_a_bad_row(team).publish("log") == "build_failed"
    for _ in range(2):
        shutil.rmtree(team.target)
        team.plain("build")
        assert team.publish("report") == team.publish("log") == "failed_rows"
    shutil.rmtree(team.target)
    assert team.run("build --full-refresh", "build").publish("report") == ["report"]
    shutil.rmtree(team.target)
    assert team.run("build").publish("report") == ["report"]  # though `log` is still held


def test_one_result_of_the_library_answers_for_the_commands_before_it(team):
    absorb_a_bad_row(team)
    with pytest.raises(dr.PublicationRefused) as refused:
        dr.publish(None, dr.build(), "log")
    [hold] = refused.value.held
    assert (hold.reason, hold.culprits) == (
        "failed_rows",
        ("test not_null(id) on model.shop.stg (fail)",),
    )


@on("1.11")
def test_a_plain_full_refresh_is_remembered_once_it_was_published(team):
    absorb_a_bad_row(team).plain("build --full-refresh")
    assert team.publish() == ALL
    team.plain("build")
    assert team.publish() == ALL


def test_a_snapshot_needs_a_waiver_which_lasts_until_the_next_failure(team):
    team.write({"snapshots/history.sql": SNAPSHOT})
    team.run("run -s stg", "snapshot", "test -s stg", FAULTS="stg").run("build --full-refresh")
    code, text = team.dataraft("publish history")
    assert (code, "can't refresh a snapshot" in text, "--full-refresh" in text) == (2, True, False)
    code, text = team.dataraft("publish history --waive failed_rows=mended")
    assert (code, "failed_rows" in text, "mended" in text) == (0, True, True), text
    for _ in range(2):
        assert team.run("build").publish("history") == ["history"]
    team.run("run -s stg", "snapshot", "test -s stg", FAULTS="stg")
    assert team.run("build").publish("history") == "failed_rows"


def test_a_build_that_skips_the_incremental_model_leaves_it_clean(team):
    team.write(KEEPERS).run("build")
    assert team.run("build", FAULTS="stg").publish() == "build_failed"
    assert team.run("build").publish() == ALL
    assert team.run("build", FAULTS="stg").publish() == "build_failed"
    shutil.rmtree(team.target)
    assert team.run("build").publish() == ALL


@pytest.mark.parametrize(
    ("steps", "verdict"),
    [
        ("build, spoil, build, mend, build", ["log"]),
        ("build, spoil, test, mend, build", ["log"]),
        ("build, spoil, build, mend, run, test", ["log"]),
        ("build, spoil, run, test, mend, test, build", "failed_rows"),
        ("build, spoil, build, run -s log, mend, build", "failed_rows"),
    ],
)
def test_a_source_is_judged_as_it_was_when_it_was_read(team, steps, verdict):
    test = "select * from {{ source('raw', 'loads') }} where loaded is null"
    log = "{{ config(materialized='incremental') }} select * from {{ source('raw', 'loads') }}"
    team.write({"tests/dated.sql": test, "models/log.sql": log})
    for step in steps.split(", "):
        if step == "spoil":
            team.sql("insert into loads values (null)")
        elif step == "mend":
            team.sql("delete from loads where loaded is null")
        else:
            team.run(step, FAULTS="")
    assert team.publish("log") == verdict
    is_spoilt = team.sql("select count(*) > count(loaded) from log") == [(True,)]
    assert is_spoilt == (verdict == "failed_rows")


def test_an_incremental_model_that_read_a_sample_lacks_rows_until_a_full_refresh(team):
    part = {"models/log.sql": KEEPERS["models/log.sql"].replace("'stg'", "'orders'")}
    team.write(KEEPERS | part).run("build", "run -s orders --sample '3 days'", "run -s log")
    assert team.run("build").publish("report") == "sampled_build"
    assert team.run("build --full-refresh").publish("report") == ["report"]


def test_a_test_that_was_wrong_is_withdrawn_by_passing_on_the_same_rows(team):
    team.write({**KEEPERS, "tests/few.sql": "select * from {{ ref('stg') }} where id > 5"})
    assert team.run("seed", "run", "test", FAULTS="").publish() == "build_failed"
    team.write({"tests/few.sql": "select * from {{ ref('stg') }} where id > 50"})
    assert team.run("test", "build").publish() == ALL


@pytest.mark.parametrize("lines", [["build --exclude {}"], ["seed", "run", "test --exclude {}"]])
def test_upstream_tests_that_were_left_out_have_one_rule(team, lines):
    team.write({"tests/slow.sql": "select * from {{ ref('stg') }} where false"})
    code, text = team.run(*(line.format("slow") for line in lines)).dataraft("publish orders")
    assert (code, "slow on model.shop.stg" in text) == (0, True), text
    assert team.provenance()["tests_left_out"] == {"model.shop.stg": ["slow"]}

    team.run(*(line.format("slow not_null_stg_id") for line in lines))
    code, text = team.dataraft("publish orders")
    assert (code, "not_null(id) on model.shop.stg" in text) == (2, True), text
    assert team.publish("orders --waive upstream_tests=slow") == ["orders"]
    assert team.provenance()["tests_left_out"] == {"model.shop.stg": ["not_null(id)", "slow"]}


def test_an_upstream_test_that_needs_an_unselected_table_is_only_named(team):
    related = {"relationships": {"arguments": {"to": "ref('customers')", "field": "id"}}}
    properties = {"models": [{"name": "ids", "columns": [{"name": "id", "data_tests": [related]}]}]}
    files = {"models/ids.sql": "select 1 as id", "models/top.sql": "select * from {{ ref('ids') }}"}
    team.write(files | {"models/ids.yml": json.dumps(properties)})
    team.run("build -s +top --indirect-selection cautious")
    assert team.publish("top") == ["top"]
    assert team.provenance("top")["tests_left_out"] == {"model.shop.ids": ["relationships(id)"]}


@pytest.mark.parametrize(("value", "verdict"), [("1", ["history"]), ("null", "failed_rows")])
def test_a_view_that_is_run_again_unchanged_is_tested_for_its_earlier_readers(team, value, verdict):
    def run(value, *lines):
        view = f"{{{{ config(materialized='view') }}}} select {value}::int as day"
        return team.write({"models/days.sql": view}).run(*lines, FAULTS="")

    test = "select * from {{ ref('days') }} where day is null"
    team.write({"tests/dated.sql": test, "snapshots/history.sql": SNAPSHOT.replace("stg", "days")})
    run(value, "run -s days", "snapshot", "run -s days", "test -s days")
    if value == "null":
        run(1, "build -s +history")
    assert team.publish("history") == verdict


@on("1.11")
def test_a_retry_that_tests_productions_table_has_not_tested_ours(team):
    profile = json.loads((team.folder / "profiles.yml").read_text())
    profile["shop"]["outputs"]["ci"] = OUTPUTS["dev"] | {"schema": "ci"}
    team.write({"profiles.yml": json.dumps(profile)})
    shutil.move(team.plain("build"), team.folder / "state")
    deferred = "build -s customers --target ci --defer --favor-state --state state"
    assert team.run(deferred).publish("customers --contract dbt") == ["customers"]
    team.run(deferred, FAULTS="customers").run("retry --defer-state state")
    code, text = team.dataraft("publish customers --contract dbt")
    assert (code, "another environment's table" in text) == (2, True), text


@pytest.mark.parametrize(
    ("team", "first", "env"),
    [
        ("1.11", "plain", {}),
        ("1.11", "run", {"DBT_LOG_FORMAT_FILE": "json"}),
        ("2", "plain", {}),
    ],
    indirect=["team"],
)
def test_a_plain_build_that_fails_while_parsing_ends_the_build_before_it(team, first, env):
    getattr(team, first)("build -t dev", **env)
    team.write({"models/broken.sql": "{{ ref('nosuch') }}"})
    team.plain("build --target-path other", FAULTS="", **env)
    if team.version != "2":  # which overwrites the artifacts even so
        team.plain("build -t prod", FAULTS="", **env)
    assert team.publish("orders") == ["orders"]
    team.plain("build", FAULTS="", **env)
    assert team.publish("--partial") in ("build_failed", [])
    (team.folder / "models/broken.sql").unlink()
    team.plain("build", **env)
    assert team.publish("--partial") == ["customers", "orders"]


@on("2", "fusion")
@pytest.mark.parametrize(("folder", "verdict"), [("other", ["orders"]), ("target", "build_failed")])
def test_an_overwritten_failure_counts_only_in_its_own_target_folder(team, folder, verdict):
    team.run("build").write({"tests/never.sql": "select 1"})
    team.plain(f"test -s never --target-path {folder}", FAULTS="")
    (team.folder / "tests/never.sql").unlink()
    team.plain("compile")
    assert team.publish("orders") == verdict


@on("1.11")
def test_a_failure_that_only_the_log_shows_refuses_the_build(team):
    project = (team.folder / "dbt_project.yml").read_text()
    team.write({"dbt_project.yml": project + "on-run-end: select nosuch\n"})
    results = json.loads((team.plain("build", FAULTS="") / "run_results.json").read_bytes())
    # As dbt 1.8 writes them.
    results["results"] = [r for r in results["results"] if "operation." not in r["unique_id"]]
    assert team.write({"target/run_results.json": json.dumps(results)}).publish() == "build_failed"


@pytest.mark.parametrize("can_ask", [True, False])
def test_a_materialized_view_must_have_its_models_sql(
    postgres_server, tmp_path, monkeypatch, can_ask
):
    schema = f"n{secrets.token_hex(4)}"
    if not can_ask:  # as on the other engines
        monkeypatch.setattr(PostgresEngine, "has_query", lambda *_: None)
    postgres_server.sql(f"create schema {schema}; create table {schema}.raw as select 1 as id")
    files = {
        "dataraft.yml": f"namespace: {schema}",
        "models/top.sql": "{{ config(materialized='table') }} select * from {{ ref('totals') }}",
    }
    project = DbtProject.create(tmp_path / "shop", files, {"prod": postgres_server.output(schema)})

    def build(factor, **options):
        view = "{{ config(materialized='materialized_view') }} "
        project.write({"models/totals.sql": f"{view} select *, {factor} as n from {schema}.raw"})
        return dr.build(project.folder, quiet=True, **options)

    for model in ("totals", "top"):
        dr.publish(None, build(1) if model == "totals" else project.target, model)
    edited = build(2)
    for model in ("totals", "top"):
        with pytest.raises(dr.PublicationRefused, match=r"--full-refresh --select shop\.totals`"):
            dr.publish(None, edited, model)
    build(2, full_refresh=True)
    if can_ask:
        shutil.rmtree(project.target)
    assert dr.publish(None, build(2), "totals").status == "published"
    postgres_server.sql(f"alter table {schema}.raw add column later int")
    assert dr.publish(None, project.target, "totals").status == "published"
    assert postgres_server.sql(f"select n from {schema}_published.totals") == [(2,)]
