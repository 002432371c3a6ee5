"""One marking that governs a folder, and drafting its models' own files."""

import json
import shutil
from pathlib import Path

import pytest
from support.dbt_project import DbtProject
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

FILES = {
    "dbt_project.yml": """
name: shop
profile: shop
models:
  shop:
    +materialized: table
    marts:
      +meta: {dataraft: {contract: [dbt, contracts/all.yml, "contracts/{name}.yml"]}}
""",
    "models/stg.sql": "select 1 as id, 'xyzzy' as email",
    "models/helper.sql": "{{ config(materialized='ephemeral') }} select 1 as id",
    "models/marts/orders.sql": "select * from {{ ref('stg') }}",
    "models/marts/untested.sql": "select * from {{ ref('orders') }}",
    "models/marts/people_v2.sql": "select 1 as id",
    "models/properties.yml": """
models:
  - {name: orders, columns: [{name: id, data_tests: [{unique: {config: {error_if: '> 0'}}}]}]}
  - {name: people, latest_version: 2, versions: [{v: 2}]}
""",
    "contracts/all.yml": "rows: {max: 3}",
}
OWN = "columns: {id: {min: 0}, email: {sensitive: true}}"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("folder") / "shop", FILES)
    project.dbt("build")
    return project


@pytest.fixture
def marts(built, tmp_path, monkeypatch):
    marts = Warehouse(built.copy(tmp_path / "shop"))
    monkeypatch.chdir(marts.project.folder)
    return marts


def test_dbts_tests_the_shared_file_and_the_models_own_all_apply(marts):
    marts.project.write({"contracts/orders.yml": OWN})
    assert dr.publish_bundle(None, "target").released == ["orders", "people_v2", "untested"]
    bad = "select -1 as id, 'a' as email from range(4)"
    assert marts.failures(bad, None) == {"unique(id)": 1, "rows.max": None, "id.min": 4}
    assert marts.failures(bad, None, model="untested") == {"rows.max": None}
    assert not dr.check(None, "target", "untested").ok
    assert dr.get_run(None, "orders").quality.check("unique(id)").detail == "error_if is > 0"
    partly = dr.publish_bundle(None, "target", partial=True, stop_on_failure=False)
    assert partly.verdict == "Released: people_v2. Failed: orders, untested. Held: none."


def test_a_model_that_nothing_checks_is_refused_and_a_shared_file_must_exist(marts):
    marts.project.write({"contracts/all.yml": "{owner: me, rows: {min: 0}}"})
    with pytest.raises(dr.ContractError, match="would check nothing"):
        marts.publish(model="untested")
    marts.project.write({"contracts/untested.yml": OWN})
    assert marts.publish(model="untested").quality == "passed"
    (marts.project.folder / "contracts/all.yml").unlink()
    with pytest.raises(dr.ContractError, match=r"Can't read .*all\.yml"):
        marts.publish(model="untested")


def test_a_versions_file_comes_before_its_models(marts):
    marts.project.write({"contracts/people.yml": "columns: {id: {min: 5}}"})
    assert marts.failures(None, None, model="people") == {"id.min": 1}
    marts.project.write({"contracts/people_v2.yml": "columns: {id: {max: 0}}"})
    assert marts.failures(None, None, model="people") == {"id.max": 1}


@pytest.mark.parametrize("name", ["orders.yaml", "orders.YAML"])
def test_a_file_that_just_misses_its_name_is_not_taken_for_absent(marts, name):
    marts.project.write({f"contracts/{name}": OWN})
    with pytest.raises(dr.ConfigError, match=r"is not read\. Rename it orders\.yml"):
        marts.publish()
    both = ["contracts/{name}.yml", "contracts/" + name.replace("orders", "{name}")]
    assert marts.publish(None, both).quality.check("id.min").status == "passed"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("contrcts/{name}.yml", "no folder contrcts"),
        ("contracts/mart/of_{name}.yml", "no folder contracts/mart"),
        ("contrcts/{name}/contract.yml", "no folder contrcts"),
        ("contracts/{name}", r"orders\.yml is not read"),
    ],
)
def test_a_slip_in_a_path_is_not_taken_for_an_absent_file(marts, path, message):
    marts.project.write({"contracts/orders.yml": OWN})
    with pytest.raises(dr.ConfigError, match=message):
        dr.publish(None, "target", "orders", ["dbt", path])
    with pytest.raises(dr.ConfigError, match=message):
        dr.check(None, "target", "orders", ["dbt", path])
    assert dr.check(None, "target", "orders", ["dbt", "contracts/{name}/contract.yml"]).ok


def test_a_markings_folder_must_exist_except_to_draft_into_it(marts):
    shutil.rmtree("contracts")
    assert "sensitive" not in dr.draft_contract(None, "target", "orders")
    with pytest.raises(dr.ConfigError, match="no folder contracts"):
        dr.publish(None, "target", "orders")


def test_a_file_and_a_waiver_under_the_wrong_one_of_two_names_are_noticed(marts):
    manifest = marts.project.folder / "target/manifest.json"
    manifest.write_text(
        manifest.read_text().replace('"dataraft": {', '"dataraft": {"asset": "sales", ')
    )
    waiver = "waivers: [{asset: orders, check: id.min, reason: why, until: 2099-01-01}]"
    marts.project.write({"contracts/sales.yml": OWN, "dataraft.yml": waiver})
    with pytest.raises(dr.ConfigError, match=r"sales\.yml is not read.*orders\.yml"):
        dr.publish(None, "target", "orders")
    Path("contracts/sales.yml").rename("contracts/orders.yml")
    note = "a waiver names 'orders', which is no asset."
    assert note in dr.check_against(None, "target", "prod", ["orders"]).notes
    assert dr.publish(None, "target", "orders").notes == [note]


def test_a_callers_path_takes_a_name_too(marts):
    marts.project.write({"other/orders.yml": "rows: {min: 2}"})
    models = dict.fromkeys(["orders", "stg"], "other/{name}.yml")
    runs = dr.publish_bundle(None, "target", models, stop_on_failure=False).runs
    assert [run.quality for run in runs.values()] == ["failed", "unvalidated"]


def test_a_mark_in_a_models_own_file_reaches_the_models_downstream(marts):
    contract = "{columns: {email: {values: [a]}}, extra_columns: allow}"
    assert "xyzzy" in str(dr.check(None, "target", "untested", marts.contract(contract)).samples)
    marts.project.write({"contracts/orders.yml": OWN})
    assert "xyzzy" not in str(marts.publish(None, contract, "untested").samples())


def test_a_contract_without_columns_allows_any_and_is_stored_so(marts):
    run = marts.publish(None, dr.Contract(key=["id"]))
    assert [check.name for check in run.quality.checks] == ["key", "rows.min"]
    assert dr.get_run(None, "orders").contract.extra_columns == "allow"
    for key in ("extra_columns: forbid", "ordered: true"):
        with pytest.raises(dr.ContractError, match=r"line 2: `\w+` needs `columns`"):
            marts.publish(None, f"owner: me\n{key}")


def test_many_drafts_go_into_a_folder_and_replace_nothing(marts, capsys):
    marts.project.write({"contracts/orders.yml": OWN})
    words = ["contract", "draft", "--select", "marts", "stg", "helper", "-o", "contracts", "--json"]
    assert main(words) == 0
    printed = json.loads(capsys.readouterr().out)
    names = {key: [path.rpartition("/")[2] for path in paths] for key, paths in printed.items()}
    assert names == {
        "written": ["people_v2.yml", "stg.yml", "untested.yml"],
        "kept": ["orders.yml"],
    }
    assert (marts.project.folder / "contracts/orders.yml").read_text() == OWN
    drafts = dr.draft_contracts(None, "target")
    assert list(drafts) == ["orders", "people_v2", "untested"]
    assert drafts["untested"] == (marts.project.folder / "contracts/untested.yml").read_text()
    assert "xyzzy" not in drafts["untested"]
    runs = dr.publish_bundle(None, "target").runs
    assert runs["people_v2"].quality.check("id.type").status == "passed"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("orders stg", "give --output a folder"),
        ("orders stg -o one.yml", "give --output a folder"),
        ("orders -s stg -o new", "not both"),
        ("orders helper -o new", "is ephemeral"),
    ],
)
def test_a_mistaken_draft_writes_nothing(marts, capsys, line, message):
    assert main(["contract", "draft", *line.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (marts.project.folder / "new").exists()
