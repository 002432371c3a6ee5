"""`meta.dataraft` is merged key by key, through every place in which dbt lets it be set."""

import json

import pytest
from support.dbt_project import DbtProject, dbt_version

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.project.nodes import Marking, marking, resolve_node


def meta(value):
    return {"meta": {"dataraft": value}}


def folder(value, **below):
    return {"+meta": {"dataraft": value}, **below}


def model(value=None, select="select 1 as id"):
    return select if value is None else f"{{{{ config(meta={{'dataraft': {value}}}) }}}} {select}"


PROJECT = {
    "name": "shop",
    "profile": "shop",
    "models": {
        "shop": {
            "marts": folder(
                {"contract": "rows.yml"},
                staged=folder({"layer": "validated"}),
                off=folder(False),
                rendered=folder({"bundle": "of_{{ target.name }}"}),
                hidden=folder({"bundle": "{{ var('name', 'x') }}"}),
            )
        },
        "lib": {"taken": folder({"layer": "raw"})},
    },
}
LIBRARY = {"name": "lib", "models": {"lib": folder({"contract": "dbt", "layer": "products"})}}
PROPERTIES = [
    {"name": "everywhere", "config": meta({"bundle": "sales", "layer": "raw"})},
    {"name": "renamed", "config": meta({"asset": "old_name"})},
    {
        "name": "people",
        "config": meta({"bundle": "crm"}),
        "latest_version": 2,
        "versions": [{"v": 2, "config": meta({"layer": "raw"})}],
    },
]
FILES = {
    "dbt_project.yml": json.dumps(PROJECT),
    "packages.yml": "packages: [{local: lib}]",
    "rows.yml": "rows: {min: 1}",
    "models/properties.yml": json.dumps({"models": PROPERTIES}),
    "models/unmarked.sql": model(),
    "models/marts/plain.sql": model(),
    "models/marts/renamed.sql": model(),
    "models/marts/people_v2.sql": model({"asset": "folk"}),
    "models/marts/staged/empty.sql": model(select="select 1 as id where false"),
    "models/marts/staged/everywhere.sql": model({"asset": "all"}),
    "models/marts/staged/unchecked.sql": model({"contract": []}),
    "models/marts/off/left_out.sql": model(),
    "models/marts/off/taken_in.sql": model(True),
    "models/marts/rendered/witness.sql": model(),
    "models/marts/rendered/heir.sql": model({"layer": "raw"}),
    "models/marts/hidden/unknown.sql": model({"layer": "raw"}),
    "models/marts/hidden/repeated.sql": model({"bundle": "mine"}),
    "lib/dbt_project.yml": json.dumps(LIBRARY),
    "lib/models/own.sql": model({"bundle": "libs"}),
    "lib/models/taken/overridden.sql": model({"asset": "theirs"}),
    "lib/models/taken/computed.sql": model("{'asset': var('name', 'x')}"),
    "lib/models/properties.yml": json.dumps(
        {"models": [{"name": "overridden", "config": meta({"bundle": "libs"})}]}
    ),
}
EXPECTED = {
    "unmarked": None,
    "plain": Marking("rows.yml"),
    "renamed": Marking("rows.yml", asset="old_name"),
    "people": Marking("rows.yml", "folk", "raw", "crm"),
    "empty": Marking("rows.yml", layer="validated"),
    "everywhere": Marking("rows.yml", "all", "raw", "sales"),
    "left_out": None,
    "taken_in": Marking("rows.yml"),
    "heir": Marking("rows.yml", layer="raw", bundle="of_prod"),
    "repeated": Marking("rows.yml", bundle="mine"),
    "own": Marking("dbt", layer="products", bundle="libs"),
    "overridden": Marking("dbt", "theirs", "raw", "libs"),
}


@pytest.fixture(scope="module", params=["1.11", "2"])
def built(request, tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("markings") / "shop", FILES)
    project.executable = dbt_version(request.param)
    project.dbt("deps")
    project.dbt("build")
    return project


def test_each_key_comes_from_the_last_place_that_sets_it(built):
    manifest = load_build(built.target).manifest
    assert {name: marking(resolve_node(manifest, name)) for name in EXPECTED} == EXPECTED


@pytest.mark.parametrize(
    ("name", "message"), [("unknown", "inherits Jinja"), ("computed", r"model's `config\(\)`")]
)
def test_what_dbt_kept_no_record_of_is_not_guessed(built, name, message):
    with pytest.raises(dr.ConfigError, match=message):
        dr.publish(built.lake, built.target, name)


def test_a_folders_contract_applies_below_a_marking_that_names_none(built, tmp_path, monkeypatch):
    project = built.copy(tmp_path / "shop")
    monkeypatch.chdir(project.folder)
    project.write({"models/marts/hidden/unknown.sql": model(False)})
    project.write({"dbt_packages/lib/models/taken/computed.sql": model()})
    project.dbt("build")
    run = dr.publish(None, "target", "empty", stop_on_failure=False)
    assert (run.status, [check.name for check in run.quality.failures]) == ("blocked", ["rows.min"])
    assert dr.publish(None, "target", "unchecked").quality == "unvalidated"
    renamed = dr.publish(None, "target", "renamed")
    assert (renamed.asset, renamed.quality) == ("old_name", "passed")
    project.dbt("parse")
    assert not dr.check(None, "target", "empty").ok


def test_without_the_project_a_contract_that_may_be_inherited_is_not_dropped(built):
    # No model shows the folder's contract, as when each has a marking of its own.
    artifact = json.loads((built.target / "manifest.json").read_bytes())
    for node in artifact["nodes"].values():
        for meta in (node["meta"], node["config"]["meta"]) if node["name"] != "empty" else ():
            meta.pop("dataraft", None)
    results = (built.target / "run_results.json").read_bytes()
    build = dr.BuildResult.from_bytes(json.dumps(artifact).encode(), results)
    with pytest.raises(dr.ContractError, match="may inherit a contract"):
        dr.publish(built.lake, build, "empty")
    manifest = load_build(build, built.folder).manifest
    assert marking(resolve_node(manifest, "empty")) == EXPECTED["empty"]
