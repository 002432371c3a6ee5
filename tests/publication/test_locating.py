"""Every call finds the same lake, with the same settings."""

import inspect
import json

import duckdb
import pytest

import dataraft_dbt as dr


@pytest.mark.parametrize("inside", [True, False])
def test_a_path_gets_its_projects_settings_in_every_call(shop, monkeypatch, tmp_path, inside):
    shop.project.write({"dataraft.yml": "{namespace: ours, mirror: mirror}"})
    monkeypatch.chdir(shop.project.folder if inside else tmp_path)
    first, _ = shop.publish("select 1 as id"), shop.publish("select 2 as id")
    assert dr.rollback(shop.lake, "orders").after == first.id
    assert shop.rows("ours_published", "orders") == shop.read() == [(1,)]
    assert dr.source_release(shop.project.folder / "mirror", "orders").release == first.id
    with dr.Lake(shop.lake) as lake:
        assert [asset.asset for asset in dr.list_assets(lake)] == ["orders"]
    assert dr.list_assets(dr.LakeConfig(shop.lake)) == []


def test_a_connection_and_none_get_those_of_the_project_around(shop, monkeypatch):
    monkeypatch.chdir(shop.project.write({"dataraft.yml": "namespace: ours"}).folder)
    run = shop.publish()
    assert dr.get_run(None, "orders").id == run.id
    with duckdb.connect(shop.lake) as connection:
        assert dr.get_run(connection, "orders").id == run.id


def test_another_projects_lake_gets_none_of_them(shop, built_shop, monkeypatch, tmp_path):
    run, consumer = shop.publish(), built_shop.copy(tmp_path / "consumer")
    monkeypatch.chdir(consumer.write({"dataraft.yml": "namespace: theirs"}).folder)
    assert dr.source_release(shop.lake, "orders").release == run.id


@pytest.mark.parametrize("setting", ['notify: [{slack: "%s"}]', 'mirror: "%s"'])
def test_a_reader_needs_none_of_a_writers_variables(shop, setting):
    shop.project.write({"dataraft.yml": "namespace: ours"})
    shop.publish()
    shop.project.write({"dataraft.yml": "namespace: ours\n" + setting % "{{ env_var('NOT_SET') }}"})
    assert shop.read() == [(1,)]
    with pytest.raises(dr.ConfigError, match="NOT_SET"):
        dr.retire(shop.lake, "orders")


def test_targets_that_share_a_file_follow_the_last_build(team):
    outputs = {name: {"type": "duckdb", "path": "dev.duckdb"} for name in ("dev", "prod")}
    team.write({"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": outputs}})})
    team.write({"dataraft.yml": "targets: {dev: {namespace: dev}, prod: {namespace: prod}}"})
    team.run("build -t prod").publish()
    assert dr.source_release(team.lake, "orders").outputs.schema == "prod_products"


def test_a_lake_that_a_command_names_gets_the_settings_of_its_own_target(team, monkeypatch):
    sections = {name: {"namespace": f"n{name}", "mirror": f"m{name}"} for name in ("dev", "prod")}
    team.write({"dataraft.yml": json.dumps({"targets": sections})})
    for target in ("prod", "prod", "dev"):
        assert "orders" in team.run(f"build -t {target}").publish()
    first = dr.history(team.folder / "prod.duckdb", "orders")[-1].run
    assert team.dataraft("rollback orders --lake prod.duckdb")[0] == 0
    assert dr.source_release(team.folder / "mprod", "orders").release == first
    monkeypatch.chdir(team.folder.parent)
    assert first in team.dataraft("list --lake shop/prod.duckdb")[1]


@pytest.mark.parametrize("prefix", ["", "duckdb://"])
def test_without_a_profile_a_project_owns_the_files_in_its_folder(shop, prefix):
    shop.project.write({"dataraft.yml": "namespace: ours"})
    run = shop.publish()
    (shop.project.folder / "profiles.yml").unlink()
    assert dr.source_release(f"{prefix}{shop.lake}", "orders").release == run.id


def test_a_setting_is_never_taken_for_the_target():
    with pytest.raises(TypeError):
        dr.LakeConfig("shop.duckdb", ("raw", "marts"))


def test_the_public_names_are_typed_and_described():
    public = [getattr(dr, name) for name in dr.__all__]
    calls = [one for one in public if inspect.isfunction(one)]
    for kind in filter(inspect.isclass, public):
        methods = inspect.getmembers(kind, lambda m: inspect.isfunction(m) or inspect.ismethod(m))
        calls += [method for name, method in methods if name[0] != "_" or name == "__init__"]
    untyped = [
        f"{call.__qualname__}({name})"
        for call in calls
        for name, parameter in inspect.signature(call).parameters.items()
        if parameter.annotation == "Any"
    ]
    assert untyped == []
    assert [one.__name__ for one in public if not one.__doc__] == []
    assert {"Synced", "Switch", "Export", "Problem"} <= set(dr.__all__)
