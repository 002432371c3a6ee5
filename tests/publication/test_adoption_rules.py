"""What an adoption and its undoing refuse or keep, which is alike on every engine."""

import shutil
from unittest import mock

import pytest
from support.interception import Crash
from support.running_project import MODELS, RunningProject

import dataraft_dbt as dr
from dataraft_dbt.adoption import takeover

LOG = """{{ config(materialized='incremental', meta={'dataraft': false}) }}
    select cast({{ env_var('NIGHT', 1) }} as integer) as id"""


@pytest.fixture
def running(shop):
    return RunningProject(shop).build(1).build(2)


def test_the_first_release_is_compared_with_the_table_that_it_replaces(running):
    running.sql("alter table {0}.orders add column amount int")
    running.dbt.write({"positive.yml": "{extra_columns: allow, rows: {max_change: 20%}}"})
    running.govern().adopt()
    bundle = running.build(3).publish()
    failed = {name: [c.name for c in run.quality.failures] for name, run in bundle.runs.items()}
    assert failed == {"events": ["rows.max_change"], "sales_orders": ["breaking_change"]}
    report = dr.check(None, running.dbt.target, "sales_orders")
    assert "column amount is gone" in str(report)


def test_undoing_gives_back_a_history_that_began_after_the_adoption(running):
    running.govern().adopt()
    running.dbt.write({"models/marts/log.sql": LOG})
    running.build(3).build(4).publish()
    running.adopt(undo=True)
    assert running.adopt(undo=True).tables == ()
    assert running.leave().build(5).ids("log") == [3, 4, 5]


def test_undoing_shows_no_erased_row_again(running):
    running.govern().adopt()
    running.build(3).publish()
    erase = {"where": {"id": 2}, "reason": "asked", "apply": True}
    dr.erase(running.lake, **erase)
    with pytest.raises(dr.PublicationRefused, match="rows that were erased from events"):
        running.adopt(undo=True)
    running.sql("delete from {0}_build.events where id = 2")
    running.adopt(undo=True)
    assert running.ids("events") == [1, 3]


def test_no_name_is_given_away_before_every_history_is_copied(shop):
    models = MODELS | {"models/marts/z_log.sql": LOG}
    running = RunningProject(shop, models).build(1).govern()
    put_copy = takeover.put_copy

    def die_at_the_last(lake, source, *others, **options):
        if source.name == "z_log":
            raise Crash
        put_copy(lake, source, *others, **options)

    with mock.patch.object(takeover, "put_copy", die_at_the_last), pytest.raises(Crash):
        running.adopt()
    with pytest.raises(dr.PublicationRefused, match="run `dataraft adopt`"):
        running.build(2).publish(models=["events"])


def test_a_models_own_source_is_not_adopted(running):
    running.sql("create table {0}.clients as select 1 as id")
    source = f"sources: [{{name: raw, schema: {running.schema}, tables: [{{name: clients}}]}}]"
    model = "select id + 1 as id from {{ source('raw', 'clients') }}"
    running.dbt.write({"models/sources.yml": source, "models/marts/clients.sql": model})
    with pytest.raises(dr.PublicationRefused, match=r"It is source\.shop\.raw\.clients"):
        running.govern().adopt()


def test_dbt_is_kept_off_the_views_in_a_fresh_checkout_of_the_old_settings(running):
    running.govern().adopt()
    running.build(3).publish()
    running.leave()
    (running.folder / "dataraft.yml").unlink()
    shutil.rmtree(running.dbt.target)
    with pytest.raises(dr.PublicationRefused, match=r"dbt builds model\.shop\.events as"):
        dr.build(running.folder)


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        ("var('place', 'build')", {"vars": {"place": None}}),
        ("env_var('PLACE', 'build') or none", {"env": {"PLACE": ""}}),
    ],
)
def test_dbt_is_kept_off_the_views_when_only_a_variable_has_changed(running, schema, options):
    model = f"{{{{ config(materialized='table', schema={schema}) }}}} select 1 as id"
    running.dbt.write({"models/marts/more.sql": model})
    running.govern().adopt()
    dr.publish_bundle(None, dr.build(running.folder))
    with pytest.raises(dr.PublicationRefused, match=r"dbt builds model\.shop\.more as"):
        dr.build(running.folder, **options)


def test_of_two_adoptions_at_once_the_loser_leaves_the_winners_copy_alone(running):
    running.govern()
    carry_out = takeover._carry_out

    def after_another(lake, *planned):
        carry_out(lake, *planned)
        carry_out(lake, *planned)

    with (
        mock.patch.object(takeover, "_carry_out", after_another),
        pytest.raises(dr.LakeError, match=r"by someone else.*any other `adopt`"),
    ):
        running.adopt()
    assert not any("dataraft" in name for name in running.names("_build"))
    running.adopt()
    assert running.build(3).ids("events", "_build") == [1, 2, 3]
