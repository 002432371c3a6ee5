"""Stable views with names of their own: what follows the name, and what must not take it."""

import json

import pytest
from support.dbt_project import dbt_version
from support.running_project import GOVERNED, MODELS, PLAIN, RunningProject

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.documents.yaml_text import parse_yaml
from dataraft_dbt.notifiers.lineage_events import events_of

IN_PLACE = GOVERNED.replace("+schema: build, ", "")


@pytest.fixture
def adopted(shop, monkeypatch):
    project = RunningProject(shop).build(1).govern()
    monkeypatch.chdir(project.folder)
    project.adopt()
    project.outcome = project.build(2).publish()
    return project


def marked(view):
    meta = {"dataraft": {"view": view}}
    return f"{{{{ config(materialized='table', meta={meta}) }}}} select 1 as id"


def test_a_views_names_may_be_in_backticks(shop):
    config = shop.result.manifest.nodes["model.shop.orders"].config
    config["meta"] = {"dataraft": {"contract": [], "view": "`shop`.`finance`.`paid`"}}
    with pytest.raises(dr.ConfigError, match="Give a schema and a name"):
        shop.publish()
    config["meta"] = {"dataraft": {"contract": [], "view": "`finance`.`Paid orders`"}}
    assert shop.publish("select 1 as id").view == "finance.Paid orders"
    assert shop.rows("finance", "Paid orders") == [(1,)]


def test_reads_sources_mirrors_restores_and_lineage_follow_the_name(adopted, tmp_path):
    view, run = f"{adopted.schema}.orders", adopted.outcome.runs["sales_orders"]
    assert (run.view, dr.list_assets(None)[1].view) == (view, view)
    assert events_of(run, "jobs", None)[1].outputs[0].name == f"shop.{view}"
    mirror = dr.mirror(None, tmp_path / "mirror").mirror
    for lake in (None, mirror):
        assert dr.source_release(lake, view.upper()).release == run.id
        [source] = parse_yaml(dr.dbt_sources(lake, "sales_orders"), "", ValueError).data["sources"]
        assert f"{source['schema']}.{source['tables'][0]['identifier']}" == view
        assert dr.verify(lake).problems == ()
    with pytest.raises(dr.ReleaseNotFound, match="view of the asset sales_orders"):
        dr.rollback(None, view)

    adopted.dbt.lake.unlink()
    dr.restore(None, mirror)
    assert (adopted.ids("orders"), adopted.sql("select format from _dataraft.lake")) == (
        [2],
        [(3,)],
    )


def test_a_model_that_reads_a_named_view_records_its_release(adopted):
    source = {"name": "ours", "schema": adopted.schema, "tables": [{"name": "events"}]}
    adopted.dbt.write(
        {
            "models/sources.yml": json.dumps({"sources": [source]}),
            "models/reader.sql": "select * from {{ source('ours', 'events') }}",
        }
    )
    [state] = dr.publish(None, adopted.build(3).dbt.target, "reader").provenance.sources.values()
    assert state.release == adopted.outcome.runs["events"].id


@pytest.mark.parametrize("settings", [{}, {"build_suffix": None}])
def test_dbt_is_not_started_if_it_would_build_onto_a_view(adopted, settings, capsys):
    assert main(["dbt", "build", "--quiet"]) == 0
    adopted.govern(PLAIN if settings else IN_PLACE, **settings)
    assert main(["dbt", "run"]) == main(["publish", "--build"]) == 2
    assert "the stable view of events" in capsys.readouterr().err
    assert dr.verify(None).problems == ()


def test_a_change_to_the_env_file_is_noticed_before_dbt_starts(adopted, monkeypatch, capsys):
    monkeypatch.setenv("DATARAFT_DBT", dbt_version("1.12"))
    naming = (
        "{% macro generate_schema_name(name, node) %}"
        "{{ target.schema ~ env_var('SUFFIX') }}{% endmacro %}"
    )
    adopted.dbt.write({"macros/naming.sql": naming, ".env": "SUFFIX=_build"})
    assert main(["dbt", "run", "--quiet"]) == 0
    adopted.dbt.write({".env": "SUFFIX="})
    assert main(["dbt", "run", "--quiet"]) == 2
    assert "the stable view of events" in capsys.readouterr().err


def test_a_build_onto_a_view_is_named_before_its_failure_and_adopt_mends_it(adopted):
    adopted.govern(IN_PLACE).dbt.write({"models/broken.sql": "select nothing"})
    adopted.dbt.dbt("build", check=False)
    with pytest.raises(dr.PublicationRefused, match="the stable view of events"):
        adopted.publish()
    assert "dataraft adopt" in str(dr.verify(None))

    (adopted.folder / "models/broken.sql").unlink()
    with pytest.raises(dr.PublicationRefused, match="has replaced the stable view"):
        adopted.govern().build(3).publish()
    adopted.adopt()
    adopted.publish()
    assert (adopted.ids("events"), adopted.ids("events__pre_dataraft_2")) == ([1, 2, 3], [1])


def test_an_erasure_names_the_old_table(adopted):
    done = dr.erase(None, "events", where={"id": 1}, reason="asked")
    assert any("events__pre_dataraft (rows: 1)" in place for place in done.remains)


def test_the_command_shows_a_plan_and_undoes_an_adoption_that_no_release_has_followed(
    shop, monkeypatch, capsys
):
    snapshot = """{% snapshot marts_log %} {{ config(unique_key='id', strategy='check',
        check_cols='all', schema=var('schema', none)) }} select {{ env_var('NIGHT', 1) }} as id
        {% endsnapshot %}"""
    project = RunningProject(shop, MODELS | {"snapshots/log.sql": snapshot}).build(1)
    project.sql("create index by_id on {0}.events (id)")
    project.govern(GOVERNED + "vars: {schema: build}\n")
    monkeypatch.chdir(project.folder)
    assert (main(["adopt"]), project.names("_build")) == (0, [])
    assert "Add --yes" in capsys.readouterr().out
    assert (main(["adopt", "--yes"]), project.names("_build")) == (0, ["events", "marts_log"])
    project.build(2)
    assert main(["adopt", "--undo", "--yes"]) == 0
    assert project.ids("events") == project.ids("marts_log") == [1, 2]
    with pytest.raises(dr.PublicationRefused, match="not a view that dataraft made"):
        project.publish()


def test_names_that_wont_do_and_those_of_versions_and_other_targets(shop):
    views = ["orders", "a.b.c", "_dataraft.x", "east.X", "East.x", "published.plain", '"a b"."c.d"']
    models = {f"models/m{n}.sql": marked(view) for n, view in enumerate(views)}
    versions = {"name": "sales", "latest_version": 2, "versions": [{"v": 2}]}
    models |= {
        "models/plain.sql": "select 1 as id",
        "models/marts/sales_v2.sql": "select 2 as id",
        "models/marts/properties.yml": json.dumps({"models": [versions]}),
        "positive.yml": MODELS["positive.yml"],
    }
    project = RunningProject(shop, models).govern().build()
    for model, words in [
        ("m0", "Give a schema"),
        ("m1", "Give a schema"),
        ("m2", "dataraft needs"),
    ]:
        with pytest.raises(dr.ConfigError, match=words):
            project.publish(models=[model])
    project.publish(models=["m3", "m5", "m6", "sales"])
    assert (project.ids("sales_v2"), shop.rows("a b", "c.d")) == ([2], [(1,)])
    for model in ("m4", "plain"):
        with pytest.raises(dr.PublicationRefused, match="can't show both"):
            project.publish(models=[model])
    assert dr.publish(None, project.dbt.target, "m3", asset="copy").view is None
    assert project.govern(namespace="dev").publish(models=["m3"]).runs["m3"].view == "dev_east.x"


def test_a_lake_without_named_views_keeps_its_format(shop):
    shop.publish()
    assert shop.sql("select format from _dataraft.lake") == [(2,)]
