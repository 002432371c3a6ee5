"""A release is of the build that it names, on each version of dbt."""

import json
import shutil

import pytest
from support.team import OUTPUTS, on

import dataraft_dbt as dr

BOTH = ["customers", "orders"]


def places(team, database):
    return team.sql("select distinct place, batch from published.orders", database)


@on()
def test_a_plain_build_is_published_from_its_own_target(team):
    team.sql("create table orders as select 'stale' as place")
    team.plain("build --target prod", BATCH="7")
    code, text = team.dataraft("publish")
    assert (code, places(team, "prod")) == (0, [("prod", 7)])
    assert text.startswith(f"Lake: {team.folder / 'prod.duckdb'}, dbt target prod\n")
    assert team.provenance()["target"] == "prod"
    assert team.publish("--target dev") == "target_mismatch"
    assert team.sql("select count(*) from duckdb_views() where schema_name = 'published'") == [(0,)]


@on("2", "fusion")
def test_a_target_that_left_no_trace_is_asked_for(team):
    team.plain("build")
    team.plain("build --target prod", BATCH="7")
    shutil.rmtree(team.folder / "logs")
    assert team.publish() == "unknown_target"
    with pytest.raises(dr.PublicationRefused, match="Give --target"):
        dr.publish(None, team.target, "orders")
    assert (team.publish("--target prod"), places(team, "prod")) == (BOTH, [("prod", 7)])


@on("2", "fusion")
def test_another_profiles_folder_is_followed(team):
    outputs = {"dev": OUTPUTS["prod"]}
    team.write({"ci/profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": outputs}})})
    team.plain("build")
    team.plain("build --profiles-dir ci", BATCH="1")
    assert (team.publish(), places(team, "prod")) == (BOTH, [("dev", 1)])
    result = dr.build(team.folder, target="prod", env={"BATCH": "2"})
    assert dr.publish(None, result, "orders").provenance.target == "prod"
    assert places(team, "prod") == [("prod", 2)]


@on("1.12", "2", "fusion")
@pytest.mark.parametrize(
    ("option", "reason"), [("--empty", "empty_build"), ("--sample '3 days'", "sampled_build")]
)
def test_an_empty_or_sampled_build_is_refused(team, option, reason):
    team.plain(f"build {option}")
    assert team.sql("select count(*) < 40 from orders") == [(True,)]
    assert team.publish("orders") == reason
    if team.version != "1.12":  # its artifacts are the same either way
        assert team.run(f"build {option}").publish("orders") == reason


@on("1.11", "2")
@pytest.mark.parametrize("with_receipts", [False, True])
def test_a_model_that_reads_an_empty_table_is_refused(team, with_receipts):
    team.write({"models/report.sql": "select count(*) as n from {{ ref('orders') }}"})
    for line in ("build --empty", "build --select report"):
        (team.run if with_receipts else team.plain)(line)
    assert team.publish("report") == "empty_build"


@on("2", "fusion")
def test_a_model_may_spell_what_empty_would(team):
    own = "select 1 as id union all select id from (select * from {{ ref('stg') }} limit 0)"
    team.write({"models/own.sql": own}).plain("build")
    assert team.publish("own") == ["own"]


@on("2", "fusion")
def test_a_deferred_build_says_so(team):
    profile = json.loads((team.folder / "profiles.yml").read_text())
    profile["shop"]["outputs"]["ci"] = OUTPUTS["dev"] | {"schema": "ci"}
    team.write({"profiles.yml": json.dumps(profile)})
    shutil.copytree(team.plain("build"), team.folder / "state")
    for run in (team.plain, team.run):
        run("build --select orders --target ci --defer --state state")
        assert team.publish("orders") == ["orders"]
        assert team.provenance()["deferred"]


@on("2", "fusion")
def test_seeds_alone_are_published_even_if_their_test_warns(team):
    test = "{{ config(severity='warn') }} select * from {{ ref('people') }}"
    team.write({"tests/nobody.sql": test}).plain("build --select people")
    assert team.publish("people") == ["people"]
    assert team.provenance("people")["tests"] == {"nobody": "warn"}


@on("2", "fusion")
def test_a_result_is_out_of_date_once_its_table_is_sampled(team):
    result = dr.build(team.folder)
    team.plain("run --select orders --sample '3 days'")
    team.plain("test")
    with pytest.raises(dr.PublicationRefused) as refusal:
        dr.publish(None, result, "orders")
    assert refusal.value.reason == "superseded"


@on()
def test_env_files_are_read_by_the_versions_that_read_them(team):
    team.load("other")
    team.write({".env": "DEV_DB=other\r\n"}).plain("build")
    assert team.publish() == BOTH
    assert places(team, "dev" if team.version == "1.11" else "other") == [("dev", 0)]


@pytest.mark.parametrize("with_receipts", [False, True])
def test_a_variable_that_only_dbt_had_does_not_lead_to_stale_rows(team, with_receipts):
    team.load("other")
    team.plain("build")
    (team.run if with_receipts else team.plain)("build", DEV_DB="other", BATCH="1")
    assert team.publish() == "other_database"
    assert (team.publish(DEV_DB="other"), places(team, "other")) == (BOTH, [("dev", 1)])


def test_a_reused_ancestor_is_accepted_and_recorded(team):
    """Only dbt's hosted service reuses a table, so this puts its status into real results."""
    file = team.plain("build") / "run_results.json"
    results = json.loads(file.read_bytes())
    for result in results["results"]:
        if result["unique_id"] == "model.shop.stg":
            result["status"] = "reused"
    file.write_text(json.dumps(results))
    assert team.publish("orders") == ["orders"]
    assert team.provenance()["reused"] == ["model.shop.stg"]


@on("1.11", "2")
def test_library_and_command_follow_the_last_builds_target(team):
    team.plain("build --target prod")
    assert team.publish() == BOTH
    prod = str(team.folder / "prod.duckdb")
    assert [one.asset for one in dr.list_assets(dr.LakeConfig.from_project("."))] == BOTH
    assert team.dataraft("retire customers")[1].startswith(f"Lake: {prod}, dbt target prod")
    assert "Say which you mean with --target" in team.publish("--build")
    team.write({"c.yml": "{columns: {place: {values: [prod]}}, extra_columns: allow}"})
    assert dr.check(None, team.target, "orders", "c.yml").quality == "passed"


@on("1.11")
def test_a_command_that_builds_nothing_chooses_no_target(team):
    team.plain("compile --target prod")
    code, text = team.dataraft("prune --keep 1 --yes")
    assert (code, "Say which you mean with --target" in text) == (2, True)
    with pytest.raises(dr.ConfigError, match="Say which you mean"):
        dr.LakeConfig.from_project(".")


def test_a_lake_that_dbt_clean_would_delete_is_refused_unless_mirrored(team):
    team.target.mkdir()
    team.load("target/lake")
    team.plain("build", DEV_DB="target/lake")
    for settings in ("{}", "mirror: target/mirror"):
        team.write({"dataraft.yml": settings})
        assert team.publish(DEV_DB="target/lake") == "lake_in_target"
    assert team.write({"dataraft.yml": "mirror: kept"}).publish(DEV_DB="target/lake") == BOTH
    shutil.rmtree(team.target)
    assert dr.source_release("kept", "orders").rows == 40
