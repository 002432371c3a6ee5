"""Real projects with a production target and one for CI, as the manual has them."""

import json
import os
import re
import runpy
import subprocess

import pytest
from support.dbt_project import DbtProject
from support.documents import BIN, examples, run_example
from support.pull_requests import OUTPUTS

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.documents.yaml_text import parse_yaml

PAGE = "pull-requests.md"
ORDERS = "select id as order_id, 10 * id as amount, 'paid' as status from {{ ref('stg') }}"
CHANGED = (
    "select id + 1 as order_id, case when id < 9 then 0 else 10 * id + 10 end as amount "
    "from {{ ref('stg') }} where id < 17"
)
CONTRACT = "{columns: {order_id: {}, amount: {}%s}, key: [order_id], rows: {max_change: 50%%}}"
PROPERTIES = """
exposures:
  - {name: revenue_board, type: dashboard, owner: {name: Finance}, depends_on: ["ref('orders')"]}
models:
  - name: stg
    columns: [{name: email, config: {meta: {sensitive: true}}}]
  - name: orders
    config: {meta: {dataraft: {contract: orders.yml}}}
  - name: customers
    config: {meta: {dataraft: {contract: dbt}}}
    columns:
      - name: id
        data_tests: [unique, not_null]
        constraints: [{type: foreign_key, to: "ref('stg')", to_columns: [id]}]
"""
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {shop: {+materialized: table}}\n",
    "dataraft.yml": "targets: {ci: {namespace: ci}}\n",
    "models/properties.yml": PROPERTIES,
    "models/stg.sql": "select id, 'hush' || id as email from generate_series(1, 20) as t(id)",
    "models/orders.sql": ORDERS,
    "models/customers.sql": "select id, email as contact from {{ ref('stg') }}",
    "orders.yml": CONTRACT % ", status: {}",
    ".gitignore": "*.duckdb\ntarget\nlogs\nstate\n",
}
SLIM = ["build", "--select", "state:modified+", "--defer", "--state", "state", "--target"]


def released(folder, outputs):
    project = DbtProject.create(folder, FILES, outputs)
    project.dbt("build")
    dr.publish_bundle(None, project.target)
    project.target.rename(project.folder / "state")
    # A secret of production's that CI doesn't have.
    notify = "notify: [{slack: \"{{ env_var('NOT_IN_CI') }}\"}]\n"
    return project.write({"dataraft.yml": FILES["dataraft.yml"] + notify})


@pytest.fixture(scope="module")
def in_production(tmp_path_factory):
    return released(tmp_path_factory.mktemp("pulls") / "shop", OUTPUTS)


@pytest.fixture
def project(in_production, tmp_path, monkeypatch):
    project = in_production.copy(tmp_path / "shop")
    monkeypatch.chdir(project.folder)
    return project


@pytest.fixture
def check(capfd):
    def run(*flags):
        capfd.readouterr()
        code = main(["check", "--against", "prod", "--json", *flags])
        reply = json.loads(capfd.readouterr().out)
        assert "error" not in reply, reply
        return code, {asset["asset"]: asset for asset in reply["assets"]}, reply["notes"]

    return run


def reasons(asset):
    return [refusal["reason"] for refusal in asset["refusals"]]


def test_the_manual(project):
    project.write({"models/orders.sql": CHANGED, "orders.yml": CONTRACT % ""})
    done = run_example(PAGE, "sh", project.folder, check=False)
    assert (done.returncode, examples(PAGE, "text")[0] in done.stdout) == (1, True), done.stdout
    project.write({"example.py": examples(PAGE, "python")[0]})
    assert runpy.run_path("example.py")["orders"].diff.rows.changed_by_column == {"amount": 8}


def test_the_recipe_comments_on_a_deferred_build_and_only_reads_production(project, tmp_path):
    gh = tmp_path / "gh"
    gh.write_text('#!/bin/sh\ncp "$5" "$RUNNER_TEMP/posted-$3"\n')
    gh.chmod(0o755)
    env = {"RUNNER_TEMP": str(tmp_path), "GITHUB_BASE_REF": "main", "NUMBER": "7"}
    env = (
        os.environ | env | {"PATH": os.pathsep.join([str(tmp_path), str(BIN), os.environ["PATH"]])}
    )

    def shell(script):
        return subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True)

    commit = "git -c user.name=a -c user.email=a@example.com commit -qm base"
    base = f"git init -q; git add .; {commit}; git update-ref refs/remotes/origin/main HEAD"
    assert shell(base).returncode == 0
    project.write({"models/orders.sql": CHANGED, "orders.yml": CONTRACT % ""})
    before = (project.folder / "prod.duckdb").read_bytes()
    steps = parse_yaml(examples(PAGE, "yaml")[0], "", dr.ConfigError).data["jobs"]["data"]["steps"]
    done = [shell(step["run"]) for step in steps if "name" in step]
    assert [step.returncode for step in done] == [0, 0, 1, 0], done
    comment = (tmp_path / "posted-7").read_text()
    assert comment.startswith("### Against `prod`: 1 would be blocked\n")
    assert "| `orders` | **blocked** | 1 | 0 | 4 | 8 | 1 |" in comment
    assert "customers" not in comment
    assert (project.folder / "prod.duckdb").read_bytes() == before


def test_a_changed_contract_counts_though_dbt_builds_nothing(project, check):
    project.dbt(*SLIM, "ci")
    assert check() == (0, {}, [])
    project.write(
        {"orders.yml": (CONTRACT % ", status: {}").replace("amount: {", "amount: {max: 170")}
    )
    code, assets, _ = check()
    [failed] = [one for one in assets["orders"]["checks"] if one["status"] == "failed"]
    assert (code, list(assets), failed["name"], failed["failed_rows"]) == (
        1,
        ["orders"],
        "amount.max",
        3,
    )
    assert not assets["orders"]["is_built"]
    project.write({"orders.yml": "columns: ["})
    code, assets, _ = check()
    assert (code, reasons(assets["orders"])) == (2, ["ContractError"])
    code, assets, _ = check("customers")
    tests = {one["status"] for one in assets["customers"]["checks"] if one["kind"] == "dbt_test"}
    assert (code, tests) == (0, {"not_enforced"})
    unmarked = PROPERTIES.replace("{dataraft: {contract: orders.yml}}", "{}")
    project.write({"models/customers.sql": "select 1 as id", "models/properties.yml": unmarked})
    project.dbt("build", "--select", "+orders", "--target", "ci")
    assert check()[2] == [
        "Built and released, but not marked or checked: model.shop.orders.",
        "Not built, though released from other code: customers.",
    ]


def test_a_failed_test_a_move_and_a_lost_model_are_foreseen(project, check):
    project.write(
        {
            "models/orders.sql": "{{ config(alias='sales') }}" + ORDERS,
            "models/clients.sql": "select 1 as id union all select 1",
            "models/properties.yml": PROPERTIES.replace("customers", "clients"),
        }
    )
    (project.folder / "models/customers.sql").unlink()
    project.dbt(*SLIM, "ci", check=False)
    code, assets, notes = check("--partial")
    assert (code, reasons(assets["clients"])) == (1, ["build_failed"])
    assert reasons(assets["orders"]) == ["other_origin"]
    assert "this is model.shop.orders in main.sales" in assets["orders"]["refusals"][0]["message"]
    assert assets["orders"]["diff"]["rows"]["unchanged"] == 20
    assert ["model.shop.customers is gone" in note for note in notes] == [True]
    code, assets, _ = check("--waive", "origin=renamed")
    assert (code, reasons(assets["orders"])) == (2, ["build_failed"])


def test_a_change_that_masks_a_column_does_not_show_what_it_held(project, check, capfd):
    project.write({"models/customers.sql": "select id, 'masked' as contact from {{ ref('stg') }}"})
    project.dbt("build", "--target", "ci")
    _, assets, _ = check("--rows")
    [sample] = assets["customers"]["diff"]["samples"]
    assert (sample["columns"], sample["rows"][0]) == (["id", "new"], ["1", "masked"])

    project.write({"dataraft.yml": ""})
    dr.publish_bundle(None, project.dbt("build"))
    assert main(["diff", "customers", "--key", "id", "--rows"]) == 0
    printed = capfd.readouterr().out
    assert re.search(r"\n1 +masked\n", printed) and "hush" not in printed


def test_on_postgres_from_another_schema_and_another_database(
    postgres_server, tmp_path, monkeypatch, check
):
    postgres_server.sql("create database pulls owner publisher", "postgres", "postgres")
    outputs = {name: postgres_server.output(f"pulls_{name}") for name in ("prod", "ci", "far")}
    outputs["far"]["dbname"] = "pulls"
    monkeypatch.setitem(FILES, "dataraft.yml", "namespace: pulls\n")  # one ledger for both
    exact = (
        ", 0.1::float8 / id as f, date '2024-01-31' + interval '1 mon' as t, array[E'a\\n', null] a"
    )
    monkeypatch.setitem(FILES, "models/orders.sql", ORDERS.replace(" from", f"{exact} from"))
    monkeypatch.setitem(
        FILES, "orders.yml", CONTRACT.replace("key", "extra_columns: allow, key") % ""
    )
    project = released(tmp_path / "shop", outputs)
    monkeypatch.chdir(project.folder)
    changed = FILES["models/orders.sql"].replace("10 * id", "least(10 * id, 150)")
    project.write({"models/orders.sql": changed})
    for arguments in ([*SLIM, "ci"], ["build", "--target", "far"]):
        project.dbt(*arguments)
        code, assets, notes = check()
        rows = assets["orders"]["diff"]["rows"]
        assert (code, notes, rows["changed_by_column"]) == (0, [], {"amount": 5})
    assert len(dr.history(dr.LakeConfig(postgres_server.url(), namespace="pulls"), "orders")) == 1
