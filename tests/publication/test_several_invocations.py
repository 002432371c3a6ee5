"""`dataraft dbt` keeps receipts, and `publish` judges each node by all of them."""

import random
import shlex

import pytest
from support.team import on

import dataraft_dbt as dr

BOTH = ["customers", "orders"]
SNAPSHOT = """{% snapshot history %}
{{ config(unique_key='id', strategy='check', check_cols='all', meta={'dataraft': true}) }}
select * from {{ ref('people') }}{% endsnapshot %}"""


@on()
def test_seed_snapshot_run_and_test_are_one_build_whatever_follows(team):
    team.write({"snapshots/history.sql": SNAPSHOT})
    team.run(*(f"{verb} -t prod" for verb in ("seed", "snapshot", "run")))
    assert team.publish() == "tests_not_run"
    team.run("test -t prod", "docs generate -t prod", "source freshness -t prod")
    assert team.publish() == ["customers", "history", "orders"]
    provenance = team.provenance()
    assert (provenance["target"], provenance["tests"]) == ("prod", {"not_null(amount)": "pass"})
    assert len({provenance["invocation_id"], *provenance["tested_by"]}) == 2
    assert team.publish("orders --contract dbt") == ["orders"]
    if team.version != "2":  # whose `source freshness` does nothing yet
        loads = provenance["sources"]["source.shop.raw.loads"]
        assert (loads["freshness"], loads["loaded_at"][:10]) == ("warn", "2020-01-02")
        assert "freshness warn" in team.dataraft("show orders")[1]


@on("1.11", "2", "fusion")
def test_a_build_and_its_retry_are_one_build(team):
    team.run("build", FAULTS="scratch")
    assert team.publish() == "build_failed"
    assert team.run("retry").publish() == BOTH


def test_a_retry_on_another_target_mends_nothing(team):
    team.run("build -t prod", FAULTS="scratch").run("retry -t dev")
    assert team.publish("--target prod") == "build_failed"


@on("1.11")
def test_a_plain_build_is_adopted_by_the_next_command(team):
    team.plain("build")
    assert team.run("docs generate").publish() == BOTH


@pytest.mark.parametrize(
    ("team", "lines", "culprit"),
    [
        ("1.11", ["build", "docs generate"], "`dbt docs generate`"),
        ("1.11", ["build", "source freshness"], "`dbt source freshness`"),
        ("2", ["build", "source freshness"], "`dbt source freshness`"),
        ("2", ["seed", "run", "test"], "`dbt test`"),
    ],
    indirect=["team"],
)
def test_without_receipts_the_refusal_names_the_command_and_the_remedy(team, lines, culprit):
    for line in lines:
        team.plain(line)
    code, text = team.dataraft("publish orders")
    assert (code, culprit in text, "`dataraft dbt ...`" in text) == (2, True, True), text


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (["seed", "run", "test", "run -s orders"], "tests_not_run"),
        (["seed", "run", "test -s orders"], "tests_not_run"),  # those of `stg` did not run
        (["seed", "run", "seed -t prod", "run -t prod", "test"], None),
        (["build -t prod", "seed", "run", "test -t prod"], "tests_not_run"),
        (["build", "plain run -s orders", "test"], None),
        (["build", "plain run -s orders", "plain compile", "test"], "superseded"),
        (["seed", "run", "edit", "test"], "code_changed"),
        (["seed", "run --empty", "test"], "empty_build"),
        (["seed", "run", "test --empty"], "tests_not_run"),
    ],
)
def test_a_node_must_be_built_then_tested_from_one_code_and_target(team, steps, reason):
    for step in steps:
        if step == "edit":
            team.write({"models/stg.sql": "select 1 as id, now() as day, 0 as batch"})
        elif step.startswith("plain "):
            team.plain(step.removeprefix("plain "))
        else:
            team.run(step)
    assert team.publish("orders --target dev") == (reason or ["orders"])


def test_yesterdays_failure_does_not_hold_todays_build(team):
    team.run("build", FAULTS="scratch orders").run("build -s +orders")
    assert team.publish() == "build_failed"  # `customers` is still of the failed build
    assert team.publish("orders") == ["orders"]


def test_a_seed_from_long_ago_brings_no_old_failure_with_it(team):
    team.run("seed").run("run", FAULTS="scratch").run("run --exclude scratch", "test")
    assert team.publish() == BOTH


def test_a_failure_that_a_retry_leaves_still_counts(team):
    team.run("build", "retry", FAULTS="scratch")
    assert team.publish() == team.publish() == "build_failed"


@pytest.mark.parametrize("fault", ["customers", "scratch"])
def test_what_another_job_left_held_does_not_stop_this_one(team, fault):
    assert team.run("build", FAULTS=fault).publish() == "build_failed"
    code, text = team.run("build -s +orders").dataraft("publish")
    assert (code, "orders: published" in text, "customers is left out" in text) == (0, True, True)


def test_a_retry_releases_what_its_build_had_held(team):
    assert team.run("build", FAULTS="scratch").publish() == "build_failed"
    assert team.run("retry").publish() == BOTH


def test_a_model_that_was_edited_since_another_job_built_it_is_left_out(team):
    team.run("build").write({"models/customers.sql": "select 1 as id"})
    assert team.run("build -s +orders").publish() == ["orders"]


@pytest.mark.parametrize("option", ["--sample '3 days'", "--empty"])
def test_an_incremental_model_stays_hollow_until_a_full_refresh(team, option):
    newer = "{% if is_incremental() %}where day > (select max(day) from {{ this }}){% endif %}"
    model = "{{ config(materialized='incremental') }} select * from {{ ref('stg') }} " + newer
    team.write({"models/log.sql": model}).run("build", "run -s log --empty", "build")
    assert team.publish("log") == ["log"]
    team.run(f"run -s log --full-refresh {option}", "build")
    assert team.sql("select count(*) < 40 from log") == [(True,)]
    assert "no full refresh since" in team.dataraft("publish log")[1]
    assert team.run("build -s log --full-refresh", "build", "build").publish("log") == ["log"]


def test_a_view_is_out_of_date_once_its_table_is_built_again(team):
    view = "{{ config(materialized='view') }} select * from {{ ref('orders') }}"
    team.write({"models/shown.sql": view}).run("build")
    team.plain("run -s orders --empty")
    team.plain("compile")
    assert team.publish("shown") == "superseded"


@pytest.mark.parametrize("last", ["run", "plain"])
def test_a_build_on_another_target_hides_no_unrecorded_run(team, last):
    team.run("build -t prod")
    team.plain("run -s orders -t prod --empty")
    team.plain("compile")
    getattr(team, last)("build")
    assert team.publish("orders --target prod") == "superseded"


def test_a_build_that_left_out_its_tests_counts_as_a_run(team):
    team.run("build --exclude-resource-type test", "test -s orders", FAULTS="stg")
    assert team.publish("orders") == "tests_not_run"


def test_a_hook_that_differs_at_each_command_is_no_change_of_code(team):
    model = '{{ config(post_hook="select \'" ~ invocation_id ~ "\'") }} select 1 as id'
    assert team.write({"models/hooked.sql": model}).run("build", "test").publish("hooked") == [
        "hooked"
    ]


def test_a_later_build_of_some_models_publishes_only_those(team):
    assert team.run("build").publish() == BOTH
    assert team.run("build -s +orders").publish() == ["orders"]


@pytest.mark.parametrize(
    ("team", "sql"),
    [("1.11", "{{ ref('nosuch') }}"), ("2", "{{ ref('nosuch') }}"), ("2", "{{ nosuch() }}")],
    indirect=["team"],
)
def test_a_parse_error_does_not_leave_the_earlier_build_standing(team, sql):
    team.run("build").write({"models/broken.sql": sql})
    assert team.dataraft("dbt build")[0] != 0
    assert team.publish() == "build_failed"
    assert team.publish("--partial") in ("build_failed", [])


@on("1.11", "2")
def test_a_list_of_results_is_one_build(team):
    def step(line, folder):
        return dr.run_dbt([*shlex.split(line), "--target-path", folder], team.folder)

    built = [step("run -s stg", "a"), step("run -s orders", "b")]
    with pytest.raises(dr.PublicationRefused, match="have not run since it was built"):
        dr.publish(None, built, "orders")
    tested = step("test -s stg orders", "c")
    assert dr.publish(None, [tested, *built], "orders").rows == 40
    assert list(dr.publish_bundle(None, ["a", "b", "c"]).runs) == ["orders"]
    with pytest.raises(dr.PublicationRefused, match="different dbt targets"):
        dr.publish(None, [*built, step("run -s stg -t prod", "d")], "orders")


def test_build_passes_dbts_options_on(team):
    code, text = team.dataraft("publish --build --target prod -- --exclude customers --threads 2")
    assert (code, "orders: published" in text, "customers: published" in text) == (0, True, False)
    assert "--empty" in team.dataraft("publish --build --target prod -- --empty")[1]


def test_a_source_over_a_published_view_names_the_release_that_it_showed(team):
    sources = "sources: [{name: ours, schema: published, tables: [{name: customers}]}]"
    [first] = dr.publish_bundle(None, dr.build(select="+customers")).runs.values()
    team.write({"models/ours.yml": sources})
    team.write({"models/reader.sql": "select * from {{ source('ours', 'customers') }}"})
    team.run("build -s reader")
    assert team.publish("customers") == ["customers"]  # after `reader` took its rows
    assert team.publish("reader") == ["reader"]
    shown = team.provenance("reader")["sources"]["source.shop.ours.customers"]
    assert shown == {"asset": "customers", "release": first.id}


@pytest.mark.parametrize("seed", range(4))
def test_whatever_dbt_was_made_to_do_only_whole_and_tested_rows_are_released(team, seed):
    """The faults are in the rows, so the rows say if a release was wrong."""
    chance = random.Random(seed)
    team.run("build", "build -t prod")
    for batch in range(1, 13):
        line = chance.choice(["build", "build", "run", "run", "test", "test", "test"])
        line += chance.choice(["", "", " -s stg", " -s orders"])
        line += chance.choice(["", "", "", "", " -t prod", " --empty", " --sample '3 days'"])
        faults = chance.choice(["", "", "", "stg", "orders", "scratch"])
        if chance.random() < 0.2:
            team.plain(line, FAULTS=faults, BATCH=str(batch))
        else:
            team.run(line, FAULTS=faults, BATCH=str(batch))
        if team.publish("orders --partial --target dev") == ["orders"]:
            counts = "select count(*), count(id), count(amount), min(place) from published.orders"
            assert team.sql(counts) == [(40, 40, 40, "dev")], (batch, line)
    assert team.run("run", "test").publish("orders --partial --target dev") == ["orders"]
