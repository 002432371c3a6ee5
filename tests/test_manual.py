"""The manual's examples run, in the project that they speak of."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest
from support.dbt_project import DbtProject
from support.documents import BIN, ROOT, examples, run_example
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt.cli.main import build_parser
from dataraft_dbt.documents.yaml_text import parse_yaml, write_yaml

TABLE = "{{ config(materialized='table') }} "
MODELS = {
    "models/customers.sql": TABLE + "select range as customer_id from range(3)",
    "models/orders.sql": TABLE
    + """select range + 1 as order_id, 'a@example.com' as email, 'shipped' as status,
    (10 + range)::decimal(12,2) as amount, range % 3 as customer_id,
    timezone('UTC', now()) as ordered_at, null::timestamp as shipped_at from range(20)""",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("manual") / "shop", MODELS)
    project.dbt("build")
    return project


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    """With the manual's own contract, and two releases under it."""
    [contract] = examples("contracts.md", "yaml")
    project = built.copy(tmp_path / "shop").write({"contracts/orders.yml": contract})
    monkeypatch.chdir(project.folder)
    for _ in range(2):
        dr.publish_bundle(None, "target", {"orders": "contracts/orders.yml", "customers": None})
    return project


def run_python(page):
    script = Path("example.py")
    script.write_text("\n".join(examples(page, "python")))
    return runpy.run_path(str(script))


def test_the_readme(built, tmp_path, monkeypatch):
    project = built.copy(tmp_path / "shop")
    assert "orders  published" in run_example("../README.md", "sh", project.folder).stdout
    monkeypatch.chdir(project.folder)
    names = run_python("../README.md")
    assert len(names["frame"]) == names["same_again"].num_rows == 20


def test_publishing(project):
    project.write({"dataraft.yml": examples("publishing.md", "yaml")[0]})
    assert run_python("publishing.md")["bundle"].status == "published"
    assert list(dr.source_bundle("mirror", "sales")) == ["customers", "orders"]


def test_contracts(project, capsys):
    run_python("contracts.md")
    assert "paid" not in capsys.readouterr().out
    dr.retire("shop.duckdb", "orders")  # or the draft would be a breaking change
    assert "Nothing breaks." in run_example("contracts.md", "sh", project.folder).stdout


def test_reading(project):
    assert len(run_python("reading.md")["frame"]) == 19
    assert len(Warehouse(project).sql(examples("reading.md", "sql")[0])) == 2
    run_example("reading.md", "sh", project.folder)
    assert "orders__r" in (project.folder / "releases.yml").read_text()


def test_operating(project):
    run_example("operating.md", "sh", project.folder)
    run_python("operating.md")
    assert [asset.status for asset in dr.list_assets("shop.duckdb")] == [
        "retired",
        "rolled back",
    ]
    assert len(Warehouse(project).sql(examples("storage.md", "sql")[0])) == 6


def test_erasure(project):
    printed = run_example("erasure.md", "sh", project.folder).stdout
    shown = re.sub(r"r[0-9a-f]{12}", "ID", examples("erasure.md", "text")[0])
    assert shown in re.sub(r"r[0-9a-f]{12}", "ID", printed)
    assert dr.source_release("shop.duckdb", "orders").rows == 13
    assert run_python("erasure.md")["plan"].stored_rows == 6 + 1
    assert dr.verify("shop.duckdb").ok


def test_the_mirror(project, capsys):
    run_example("mirror.md", "sh", project.folder)
    assert len(dr.history("shop.duckdb", "customers")) == 3
    assert (project.target / "sources.json").read_text().count('"status": "pass"') == 2
    run_python("mirror.md")
    assert "shipped" in capsys.readouterr().out


def test_every_command_is_in_the_manual_and_has_help():
    page = (ROOT / "docs/command.md").read_text()
    for name in build_parser()._subparsers._group_actions[0].choices:
        assert f"`{name}" in page
    assert "Exit 0" in subprocess.check_output([BIN / "dataraft"], text=True)


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"


def test_pandera_odcs_and_the_report(project):
    lake = "shop.duckdb"
    for page in ("pandera.md", "report.md"):
        dr.retire(lake, "orders")  # each page starts from its own contract
        exec("\n".join(examples(page, "python")), {"lake": lake, "__name__": "__main__"})
        if page == "pandera.md":
            assert dr.source_release(lake, "orders").contract.owner == "finance"
    assert "orders" in Path("releases.html").read_text()
    run_example("report.md", "sh", project.folder)

    rules, extras = (
        parse_yaml(text, "", dr.ContractError).data for text in examples("odcs.md", "yaml")
    )
    on_column, on_table = rules["quality"]
    properties = [{"name": name} for name in dr.get_run(lake, "orders").contract.columns]
    table = extras["schema"][0] | {"quality": [on_table], "properties": properties}
    properties += [{"name": "status", "quality": [on_column]}]
    properties += [{"name": n} for n in ("amount", "customer_id", "ordered_at", "shipped_at")]
    head = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": "o", "version": "1.0.0"}
    project.write({"orders.odcs.yaml": write_yaml(head | {"status": "active", "schema": [table]})})
    assert "published" in run_example("odcs.md", "sh", project.folder).stdout


def test_notifications(project, monkeypatch):
    for name in ("SLACK_WEBHOOK_URL", "RELEASE_WEBHOOK_URL", "OPENLINEAGE_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1/unused")
    project.write({"dataraft.yml": examples("notifications.md", "yaml")[0]})
    assert len(dr.LakeConfig.from_project(".").notify) == 3
    dr.retire("shop.duckdb", "orders")
    # These settings have no notifiers, and the example's own tells only of failures.
    names = {"lake": dr.LakeConfig("shop.duckdb"), "result": "target"}
    exec(examples("notifications.md", "python")[0], names)
    assert (names["run"].status, names["run"].problems) == ("published", [])


def test_receipts(project):
    dr.retire("shop.duckdb", "orders")
    assert "orders: published" in run_example("receipts.md", "sh", project.folder).stdout
    assert run_python("receipts.md")["run"].is_current


def test_failures(team):
    team.run("build").publish()
    done = run_example("failures.md", "sh", team.folder, check=False, FAULTS="orders")
    shown = re.sub(r"r[0-9a-f]{12}", "ID", examples("failures.md", "text")[0])
    assert (done.returncode, shown in re.sub(r"r[0-9a-f]{12}", "ID", done.stdout)) == (1, True)
    assert run_python("failures.md")["outcome"].released == ["customers", "orders"]


def test_dbt(project, monkeypatch):
    dr.retire("shop.duckdb", "orders")
    project.write({"models/orders.yml": examples("dbt.md", "yaml")[0]})
    monkeypatch.chdir(project.folder.parent)
    names = {"dr": dr}
    exec(examples("dbt.md", "python")[0], names)
    [run] = dr.publish_bundle(None, names["result"]).runs.values()
    assert (run.record.bundle.name, run.contract.id) == ("sales", "shop.orders")


def test_dbt_tests(built, tmp_path):
    tests = "models: [{name: orders, columns: [{name: order_id, data_tests: [unique]}]}]"
    project = built.copy(tmp_path / "shop").write({"models/orders.yml": tests})
    run_example("dbt-tests.md", "sh", project.folder)
    assert dr.get_run(project.lake, "orders").quality.check("unique(order_id)").status == "passed"


def test_policy(tmp_path):
    dbt_project, shared, settings = examples("policy.md", "yaml")
    files = {name.replace("models/", "models/marts/"): sql for name, sql in MODELS.items()}
    files |= {"contracts/all_marts.yml": shared, "dataraft.yml": settings}
    project = DbtProject.create(tmp_path / "shop", files).write({"dbt_project.yml": dbt_project})
    assert "orders: published" in run_example("policy.md", "sh", project.folder).stdout
    run = dr.get_run(project.lake, "orders")
    assert run.quality.check("rows.max_change").status == "not_compared"
    assert (run.quality.check("amount.type").status, run.record.owner) == (
        "passed",
        "analytics@example.com",
    )
