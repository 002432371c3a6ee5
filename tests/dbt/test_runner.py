import pickle

import pytest

from dataraft_dbt.dbt.builds.profiles import read_output
from dataraft_dbt.dbt.gate.refusals import admit_build, admit_node
from dataraft_dbt.dbt.project.nodes import resolve_node, selector_for
from dataraft_dbt.errors import BuildFailed, ConfigError
from dataraft_dbt.publication.dbt_runs import build


def test_build_runs_in_the_project_whatever_the_shell_holds(built, copy, monkeypatch, capfd):
    monkeypatch.chdir(copy.folder.parent)
    monkeypatch.delenv("DATARAFT_DBT")
    monkeypatch.setenv("DBT_EMPTY", "true")
    monkeypatch.setenv("DBT_ENGINE_INDIRECT_SELECTION", "empty")
    monkeypatch.setenv("DBT_RESOURCE_TYPES", "model")
    monkeypatch.setenv("DBT_WRITE_JSON", "false")
    profile = (copy.folder / "profiles.yml").read_text()
    copy.write({"profiles.yml": profile.replace("shop.duckdb", "{{ env_var('LAKE') }}.duckdb")})
    wanted = [resolve_node(built.manifest, m) for m in ("orders", "fct", "model.shop.dim.v1")]

    result = build(
        copy.folder.name,
        select=[selector_for(node) for node in wanted],
        target="prod",
        target_path="out",
        vars={"token": "a: b"},
        env={"LAKE": "other"},
    )

    admit_build(result)
    for node in wanted:
        admit_node(result, result.manifest.nodes[node.unique_id])
    assert "model.shop.dim.v2" not in result.results
    assert "'a: b'" in resolve_node(result.manifest, "orders").compiled_code
    assert (result.target, result.target_path) == ("prod", copy.folder / "out")
    lake = copy.folder / "other.duckdb"
    assert lake.exists()
    assert read_output(copy.folder, build=result).settings["path"] == str(lake)
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "OK created" in printed.err


def test_a_parse_error_never_hands_back_the_earlier_green_artifacts(copy, capfd):
    copy.write({"models/broken.sql": "from {{ ref('nosuch') }}"})
    with pytest.raises(BuildFailed, match="no results of this run") as failure:
        build(copy.folder, quiet=True)
    assert failure.value.result is None
    assert "nosuch" in capfd.readouterr().err


def test_a_green_run_that_writes_nothing_is_a_failure(copy):
    with pytest.raises(BuildFailed, match="no results of this run"):
        build(copy.folder, select="snake", args=["--no-write-json"])


def test_a_failed_build_carries_its_result_and_quotes_no_data(copy):
    copy.write({"models/broken.sql": "{{ config(materialized='table') }} select 'hunter2'::int"})
    with pytest.raises(BuildFailed, match=r"model.shop.broken \(error\)") as failure:
        build(copy.folder, select="broken")
    assert "hunter2" not in str(failure.value)
    assert pickle.loads(pickle.dumps(failure.value)).result.success is False


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"select": "a", "selector": "b"}, "ignores"),
        ({"select": []}, "is empty"),
        ({"args": "--fail-fast"}, "list of arguments"),
        ({"args": ["--target-path=x"]}, "target_path="),
        ({"executable": "no-such-dbt"}, "Can't find"),
    ],
)
def test_options_that_dbt_would_misread_are_refused(shop, options, cause):
    with pytest.raises(ConfigError, match=cause):
        build(shop.folder, **options)


def test_a_mistyped_folder_does_not_build_the_project_around_it(shop):
    with pytest.raises(ConfigError, match=r"no dbt_project\.yml"):
        build(shop.folder / "nosuch")
