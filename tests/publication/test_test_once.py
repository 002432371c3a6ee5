"""`publish --build --test-once`: the tests that we run in dbt's place count as dbt's own."""

import json
import random
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest
from support.team import FILES, PROPERTIES, on

import dataraft_dbt as dr
from dataraft_dbt.dbt.commands import test_once

NIGHT = "--build --test-once"
OURS = {"not_null_stg_id", "not_null_orders_amount", "unique_customers_id"}
LOADS = (
    "- name: loads\n",
    "- name: loads\n        columns: [{name: loaded, data_tests: [unique]}]\n",
)
BOTH = ["customers", "orders"]


def publish(team, line="", **env):
    """The assets that were released, or the reason for a refusal."""
    _, reply = team.dataraft(f"publish --json {line}", **env)
    if error := reply.get("error"):
        return "build_failed" if error["type"] == "BuildFailed" else error["reason"]
    return sorted(r["asset"] for r in reply.get("runs", [reply]) if r["status"] == "published")


def run_by_dbt(team):
    results = json.loads((team.target / "run_results.json").read_text())["results"]
    return {r["unique_id"].split(".")[2] for r in results if r["unique_id"].startswith("test.")}


def describe(team, *changes):
    """Replace texts in the project's properties."""
    text = PROPERTIES
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    team.write({"models/properties.yml": text})


def on_the_copies(team, *changes):
    describe(team, ("dataraft: true", "dataraft: {contract: dbt}"), *changes)


def states(team):
    return {one["asset"]: one["status"] for one in team.dataraft("list --json")[1]}


@on("1.11", "2", "fusion")
def test_dbt_leaves_out_our_tests_and_keeps_the_others(team):
    on_the_copies(team)
    team.write({"tests/positive.sql": "select * from {{ ref('orders') }} where amount < 0"})
    assert publish(team, NIGHT) == BOTH
    assert run_by_dbt(team) == {"positive"}
    assert team.provenance()["tests"] == {"not_null(amount)": "pass", "positive": "pass"}
    assert publish(team, NIGHT, FAULTS="orders") == []
    assert run_by_dbt(team) == {"positive"}


def test_a_failure_upstream_holds_only_what_is_built_on_it(team):
    on_the_copies(team)
    code, printed = team.dataraft(f"publish {NIGHT}", FAULTS="stg")
    assert code == 2
    assert "not_null(id) on model.shop.stg failed with 1 result" in printed
    assert publish(team) == "build_failed"  # the verdict is in the receipt
    assert publish(team, "--partial") == ["customers"]
    assert states(team) == {"customers": "published", "orders": "held"}
    assert publish(team, NIGHT) == BOTH


def test_a_failure_on_the_copy_blocks_and_its_rows_can_be_listed(team):
    on_the_copies(team)
    assert publish(team, NIGHT) == BOTH
    assert publish(team, NIGHT, FAULTS="orders", BATCH="1") == []
    assert team.sql("select max(batch) from published.orders") == [(0,)]
    assert team.dataraft("failures orders rows.csv")[0] == 0
    assert team.sql("select id, amount from 'rows.csv'") == [(1, None)]
    # No later call gets by it, with another contract or a waiver.
    assert publish(team, "orders --contract none") == "build_failed"
    assert publish(team, "--partial") == ["customers"]


@pytest.mark.parametrize("options", ["", "--partial", "--waive 'not_null(amount)=known'"])
@pytest.mark.parametrize("contract", ["true", "{contract: dbt}"])
def test_nothing_built_on_a_published_model_gets_by_its_failure(team, contract, options):
    describe(team, ("dataraft: true", f"dataraft: {contract}"))
    team.write(
        {"models/a.sql": "{{ config(meta={'dataraft': true}) }} select id from {{ ref('orders') }}"}
    )
    publish(team, f"{NIGHT} {options}", FAULTS="orders")
    released = {name for name, state in states(team).items() if state == "published"}
    assert released == ({"customers"} if options == "--partial" else set())


def test_a_model_published_alone_has_all_the_builds_tests_run(team, monkeypatch):
    on_the_copies(team)
    monkeypatch.setenv("FAULTS", "orders")
    build = dr.build(test_once=True, quiet=True)
    assert len(build.last.due_tests) == 3
    with pytest.raises(dr.PublicationRefused, match=r"not_null\(amount\)"):
        dr.publish(None, build, "customers", "dbt")


def test_a_profile_in_dbts_arguments_is_found_from_the_project(team, monkeypatch):
    team.write({"conf/profiles.yml": (team.folder / "profiles.yml").read_text()})
    monkeypatch.chdir(team.folder.parent)
    build = dr.build(team.folder, args=["--profiles-dir", "conf"], test_once=True, quiet=True)
    assert len(build.last.due_tests) == 3


def test_a_warning_is_in_the_provenance(team):
    on_the_copies(
        team, ("data_tests: [not_null]", "data_tests: [not_null: {config: {severity: warn}}]")
    )
    assert publish(team, NIGHT, FAULTS="stg orders") == BOTH
    provenance = team.provenance()
    assert provenance["tests"] == {"not_null(amount)": "warn"}
    assert "The dbt test not_null(amount) warned." in provenance["warnings"]
    publish(team, f"{NIGHT} -- --warn-error")  # only dbt knows what then becomes of a warning
    assert run_by_dbt(team) == OURS - {"unique_customers_id"}


def test_a_failure_outlasts_a_build_that_skips_its_model(team):
    on_the_copies(team)
    assert publish(team, NIGHT, FAULTS="stg") == "build_failed"
    assert publish(team, f"{NIGHT} --select orders -- --exclude stg") == "build_failed"


def test_a_failure_on_a_copy_outlasts_the_night(team):
    on_the_copies(team)
    team.write({"models/a.sql": "select id from {{ ref('orders') }}"})
    assert publish(team, NIGHT, FAULTS="orders") == []
    team.run("build --select a")
    assert publish(team, "a") == "build_failed"


KEEPERS = {
    "models/kept.sql": "{{ config(materialized='incremental') }} select * from {{ ref('stg') }}",
    "snapshots/kept.sql": "{% snapshot kept %}{{ config(target_schema='main', unique_key='id', "
    "strategy='check', check_cols='all') }} select * from {{ ref('stg') }}{% endsnapshot %}",
}


@on("1.11")  # dbt 2 takes a snapshot even after a failure
@pytest.mark.parametrize("file", KEEPERS)
def test_dbt_keeps_a_test_that_guards_stored_rows(team, file):
    team.write({file: KEEPERS[file]})
    assert publish(team, NIGHT, FAULTS="stg") == "build_failed"
    assert run_by_dbt(team) == {"not_null_stg_id"}
    assert team.sql("select count(*) from duckdb_tables() where table_name = 'kept'") == [(0,)]


def test_dbt_keeps_a_test_that_stores_its_failures_or_has_another_macro(team):
    stored = "name: id, data_tests: [not_null: {config: {store_failures: true}}]"
    describe(team, ("name: id, data_tests: [not_null]", stored))
    assert publish(team, NIGHT) == BOTH
    assert run_by_dbt(team) == {"not_null_stg_id"}
    always = "{% test unique(model, column_name) %} select 1 {% endtest %}"
    team.write({"macros/unique.sql": always})
    assert publish(team, NIGHT) == "build_failed"
    assert run_by_dbt(team) == {"not_null_stg_id", "unique_customers_id"}


@on("1.11", "2")
def test_a_test_that_the_user_excludes_is_run_by_nobody(team):
    assert publish(team, f"customers {NIGHT}", FAULTS="stg") == ["customers"]
    assert team.provenance("customers")["tests"] == {"unique(id)": "pass"}
    excluded = f"{NIGHT} -- --exclude not_null_orders_amount"
    assert publish(team, excluded) == "tests_not_run"
    assert run_by_dbt(team) == set()


def test_under_a_selector_dbt_keeps_all_and_we_say_so(team):
    selector = "selectors: [{name: all, default: true, definition: {method: fqn, value: '*'}}]"
    team.write({"selectors.yml": selector})
    code, printed = team.dataraft(f"publish {NIGHT}")
    assert code == 0
    assert "dbt runs all the tests itself" in printed
    assert run_by_dbt(team) == OURS


def test_a_sources_test_runs_here_too(team):
    describe(team, LOADS)
    assert publish(team, NIGHT) == BOTH
    assert run_by_dbt(team) == set()
    team.sql("insert into loads from loads")
    assert publish(team, f"{NIGHT} --partial") == ["customers"]


@on("1.11", "2")
def test_dbt_gets_a_test_that_cannot_run_here(team):
    describe(team, ("name: id, data_tests: [not_null]", "name: gone, data_tests: [not_null]"))
    code, printed = team.dataraft(f"publish {NIGHT} --partial")
    assert "dbt now runs 1 test that could not run here." in printed
    assert run_by_dbt(team) == {"not_null_stg_gone"}
    assert (code, states(team)) == (1, {"customers": "published", "orders": "held"})


def test_a_new_test_is_never_lost_to_the_remembered_division(team):
    assert publish(team, NIGHT) == BOTH
    describe(team, ("name: amount, data_tests: [not_null]", "name: amount, data_tests: [unique]"))
    assert publish(team, NIGHT) == "build_failed"
    assert run_by_dbt(team) == set()


def test_what_changed_unseen_is_divided_again(team, monkeypatch):
    tags = "{% set name = 'T' ~ 'AG' %}{{ config(tags=env_var(name)) }}"
    team.write({"models/stg.sql": tags + FILES["models/stg.sql"]})
    listings, listed_in = [], test_once.listed_in
    monkeypatch.setattr(
        test_once, "listed_in", lambda *a, **k: listings.append(a) or listed_in(*a, **k)
    )
    describe(team, ("[unique]", "[not_null]"))
    night = f"{NIGHT} -- --exclude tag:slow,resource_type:test"
    assert publish(team, night, FAULTS="stg", TAG="slow") == "tests_not_run"
    assert publish(team, night, FAULTS="stg", TAG="slow") == "tests_not_run"
    assert len(listings) == 1
    assert publish(team, night, FAULTS="stg", TAG="quick") == "build_failed"


@on("1.11")
@pytest.mark.parametrize(("faults", "outcome"), [("", BOTH), ("stg", "build_failed")])
def test_a_retry_gets_the_tests_of_what_it_builds(team, faults, outcome):
    on_the_copies(team)
    team.write({"models/stg.sql": FILES["models/stg.sql"] + " and exists (from main.flaky)"})
    assert publish(team, NIGHT, FAULTS=faults) == "build_failed"
    team.sql("create table flaky as select 1")
    team.run("retry", FAULTS=faults)
    assert publish(team) == outcome


@pytest.mark.parametrize("later", ["build --select scratch", "test --select kept"])
def test_tests_stay_due_through_later_commands(team, monkeypatch, later):
    team.write({"tests/kept.sql": "select * from {{ ref('stg') }} where false"})
    monkeypatch.setenv("FAULTS", "stg")
    dr.build(test_once=True, quiet=True)
    team.run(later)
    assert publish(team, "--partial") == ["customers"]
    assert states(team)["orders"] == "held"


def test_a_mended_source_is_released_the_next_night(team):
    describe(team, LOADS)
    team.write({"tests/kept.sql": "select * from {{ source('raw', 'loads') }} where false"})
    for change, outcome in [
        ("insert into loads from loads", "build_failed"),
        ("create or replace table loads as select distinct * from loads", BOTH),
        ("insert into loads from loads", "build_failed"),
    ]:
        team.sql(change)
        assert publish(team, NIGHT) == outcome


@on("1.11", "2")
def test_dbt_keeps_the_tests_of_a_table_that_a_hook_changes_later(team):
    describe(team, LOADS)
    team.write(
        {
            "dbt_project.yml": FILES["dbt_project.yml"] + "on-run-end: '{{ tidy() }}'",
            "macros/tidy.sql": "{% macro tidy() %}delete from main.Loads{% endmacro %}",
            "models/last.sql": "{{ config(post_hook='delete from stg') }} from {{ ref('orders') }}",
        }
    )
    assert publish(team, NIGHT) == BOTH
    assert run_by_dbt(team) == {"not_null_stg_id", "source_unique_raw_loads_loaded"}


@on("1.11")
def test_dbt_keeps_what_the_manifest_or_the_project_does_not_tell(team):
    moment = (
        "name: day, data_tests: [accepted_values: {arguments: {values: [2020-01-01 10:00:00]}}]"
    )
    warns = "[not_null: {config: {severity: warn}}]"
    describe(team, ("name: id, data_tests: [not_null]", moment), ("[unique]", warns))
    profiles = json.loads((team.folder / "profiles.yml").read_text())
    profiles["config"] = {"warn_error_options": {"error": ["LogTestResult"]}}
    team.write({"profiles.yml": json.dumps(profiles)})
    publish(team, NIGHT)
    assert {name[:15] for name in run_by_dbt(team)} == {"accepted_values", "not_null_custom"}


def test_it_takes_a_build(team):
    assert "Give --build with it." in team.dataraft("publish --test-once")[1]


def matches(selector, node):
    method, pattern = selector.removesuffix(",test_type:generic").split(":")
    if method == "test_name":
        return node.test_metadata.name == pattern
    return any(fnmatchcase(".".join(node.fqn[start:]), pattern) for start in (0, 1))


@pytest.mark.parametrize("seed", range(20))
def test_the_exclusions_match_none_of_dbts_tests(seed):
    chance = random.Random(seed)

    def word():
        return "".join(chance.choices("ab_", k=chance.randint(1, 3)))

    names = {
        (chance.choice("ab"), *(word() for _ in range(chance.randint(1, 2)))) for _ in range(60)
    }
    tests = [
        SimpleNamespace(fqn=list(name), test_metadata=SimpleNamespace(name=word()))
        for name in sorted(names)
    ]
    chance.shuffle(tests)
    ours, others = tests[:40], tests[40:]
    exclusions = test_once.exclusions_for(ours, others)
    assert not any(matches(selector, node) for selector in exclusions for node in others)
    lookalikes = [node.fqn[1:] for node in others]
    for test in ours:
        assert test.fqn in lookalikes or any(matches(selector, test) for selector in exclusions)
