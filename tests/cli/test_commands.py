import json
import subprocess
import sys

import pytest
from support.dbt_project import DbtProject

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

CONTRACT = "{version: 1.0.0, columns: {id: {min: 1}}, key: [id]}"


@pytest.fixture
def dataraft(shop, capsys, monkeypatch):
    """Runs the command inside the project, and gives its exit code and what it printed."""
    monkeypatch.chdir(shop.project.write({"c.yml": CONTRACT}).folder)

    def run(*words):
        code = main(list(map(str, words)))
        printed = capsys.readouterr()
        return code, json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


def test_being_blocked_says_what_failed_and_what_consumers_see(dataraft, shop):
    code, first = dataraft("publish", "orders", "--contract", "c.yml", "--json")
    assert (code, first["status"], first["outputs"]["schema"]) == (0, "published", "products")
    shop.put("(values (-7), (-8), (3)) t(id)")
    code, text = dataraft("publish", "orders", "--contract", "c.yml")
    assert code == 1
    assert shop.result.invocation_id in text
    assert "id.min failed: 2 rows of 3" in text
    assert f"Consumers still see release {first['id']}" in text
    assert "-7" not in text.partition(shop.result.invocation_id)[2]
    assert dataraft("show", "orders", "--rows")[1].endswith("id\n-7\n-8\n")
    assert "samples" not in dataraft("show", "orders", "--json")[1]
    [asset] = dataraft("list", "--json")[1]
    assert (asset["status"], asset["release"]) == ("blocked", first["id"])


def test_each_option_of_publish_has_a_flag(dataraft, shop):
    shop.put("select 0 as id")
    flags = "--asset sales --layer raw --version v1 --code-version c1 --business-date 2025-03-01"
    flags += " --backfill --idempotency-key k --waive id.min=known --contract c.yml --json"
    _, run = dataraft("publish", "orders", *flags.split())
    keys = ("asset", "version", "code_version", "business_date", "quality")
    assert [run[key] for key in keys] == ["sales", "v1", "c1", "2025-03-01", "waived"]
    assert dataraft("publish", "orders", *flags.split())[1]["is_replay"]


def test_check_needs_no_green_build_and_writes_nothing(dataraft, shop):
    shop.put("select 0 as id")
    (shop.project.target / "run_results.json").unlink()
    before = shop.lake.read_bytes()
    code, text = dataraft("check", "orders", "--contract", "c.yml", "--rows")
    assert (code, "id.min failed: 1 row of 1" in text, "\nid\n0\n" in text) == (1, True, True)
    assert "`publish` would refuse: There are no results of a build" in text
    referring = shop.contract("columns: {id: {references: customers.id}}")
    code, report = dataraft("check", "payments", "--contract", referring, "--json")
    assert (code, report["checks"][2]["reads"]) == (0, ["the live relation of customers"])
    assert shop.lake.read_bytes() == before


def test_a_check_that_cannot_run_exits_2(dataraft, shop):
    contract = shop.contract("{columns: {id: {}}, rules: [{name: r, check: nope > 0}]}")
    for command in ("check", "publish"):
        code, text = dataraft(command, "orders", "--contract", contract)
        assert (code, "r could not run" in text, "nope" in text) == (2, True, True)


def test_the_operating_commands_in_text_and_json(dataraft, shop):
    for flags in ([], ["--json"]):
        for number in (1, 2):
            shop.put(f"select {number} as id")
            both = "publish orders customers --bundle pair --waive rolled_back=mended"
            assert dataraft(*both.split(), *flags)[0] == 0
        for command in [
            "history orders",
            "show orders",
            "diff orders",
            "tag orders audit --move",
            "lock orders=audit",
            "sources --lock dataraft.lock -o pinned.yml",
            "export orders o.csv --release audit --column id --where id>1",
            "rollback pair --bundle --reason test",
            "mirror m",
            "verify --lake m",
            "tag orders audit --delete",
            "retire customers",
            "prune --keep 0",
            "prune --keep 0 --yes",
            "verify",
        ]:
            code, printed = dataraft(*command.split(), *flags)
            assert (code, bool(printed)) == (0, True), (command, printed)
        assert (shop.project.folder / "o.csv").read_text() == "id\n2\n"
        assert shop.read() == [(1,)]
    assert dataraft("export", "orders", "o.csv", "--max-age", "0s")[0] == 1
    shop.sql("drop view published.orders")
    assert dataraft("verify")[0] == 1


def test_the_contract_commands(dataraft, shop):
    broken = {"new.yml": "{version: 1.1.0, columns: {id: {nullable: true}}}", "bad.yml": "colums:"}
    shop.project.write(broken)
    assert dataraft("contract", "lint", "c.yml")[0] == 0
    assert dataraft("contract", "lint", "c.yml", "bad.yml")[1].endswith("Did you mean 'columns'?\n")
    doomed = "{columns: {id: {type: integer, min: abc}}, rules: [{name: r, check: idd > 0}]}"
    code, text = dataraft("contract", "lint", shop.contract(doomed))
    assert (code, "'abc' is not a number" in text, "Did you mean 'id'" in text) == (1, True, True)
    code, text = dataraft("contract", "diff", "c.yml", "new.yml")
    assert (code, "breaking: column id was made nullable" in text) == (1, True)
    assert dataraft("contract", "convert", "c.yml", "--to", "odcs", "-o", "o.yml")[0] == 0
    assert dataraft("contract", "diff", "c.yml", "o.yml") == (0, "Nothing breaks.\n")
    dataraft("contract", "convert", "c.yml", "--to", "odcs", "--table", "other", "-o", "p.yml")
    assert "was dropped" in dataraft("contract", "diff", "o.yml", "p.yml", "--table", "c")[1]
    assert "unique: true" in dataraft("contract", "convert", "dbt:payments")[1]
    assert dataraft("contract", "draft", "orders", "-o", "c.yml")[0] == 2
    assert dataraft("contract", "draft", "orders", "-o", "draft.yml")[0] == 0
    assert dataraft("check", "orders", "--contract", "draft.yml")[0] == 0
    schema = "import pandera.pandas as pa\n"
    schema += "schema = pa.DataFrameSchema({'id': pa.Column(checks=pa.Check.gt(1))})"
    shop.project.write({"s.py": schema})
    assert "above: 1" in dataraft("contract", "convert", "s.py:schema")[1]
    assert dataraft("publish", "orders", "--contract", "s.py:schema")[0] == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("publish", "no model that is marked"),
        ("publish order", "Did you mean 'orders'"),
        ("publish orders --target dev", "used the dbt target 'prod', not 'dev'"),
        ("publish orders --contract nope.yml", "Can't read nope.yml"),
        ("publish orders --waive key", "Write it as"),
        ("publish orders --business-date soon", "year first"),
        ("publish orders customers --asset x", "one model"),
        ("publish +orders --build", "not one node's name"),
        ("publish orders --project-dir /", "no dbt_project.yml"),
        ("publish orders --target-path nowhere", "manifest.json"),
        ("list --lake nope.duckdb", "No such file"),
        ("list --lake models", "neither a database nor a mirror"),
        ("list --lake mysql://user:hunter2@127.0.0.1/db", "kind 'mysql'"),
        ("list --lake password=hunter2", "connection string"),
        ("list --lake postgresql:/u:hunter2@127.0.0.1/db", "connection string"),
        ("list --lake duckdb:///md:x?token=hunter2", "MotherDuck is not supported"),
        ("list --lake ~nobody-here/x", "No such file"),
        ("history orders", "Nothing has been published"),
        ("prune", "Say what to prune"),
        ("mirror", "Name the mirror"),
        ("lock orders=", "ASSET or ASSET=RELEASE"),
        ("lock =audit", "ASSET or ASSET=RELEASE"),
        ("tag orders audit r0123456789ab --delete", "Give no release"),
        ("tag orders audit --delete --move", "no --move"),
        ("publsh", "There is no command 'publsh'. Did you mean 'publish'?"),
        ("contract frobnicate", "invalid choice"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(dataraft, command, message):
    code, text = dataraft(*command.split())
    assert (code, message in text, "hunter2" in text) == (2, True, False), text
    assert message in dataraft(*command.split(), "--json")[1]["error"]["message"]


def test_control_characters_in_data_do_not_reach_the_terminal(dataraft, shop):
    shop.publish("select chr(27) || '[2J' || chr(10) as id", "columns: {id: {values: [a]}}")
    assert dataraft("show", "orders", "--rows")[1].endswith("\\x1b[2J\\n\n")


def test_it_builds_and_publishes_from_another_folder_without_pandas(tmp_path):
    marked = "{{ config(meta={'dataraft': true}) }} select 1 as id"
    project = DbtProject.create(tmp_path / "shop", {"models/orders.sql": marked})
    script = "import sys, dataraft_dbt.cli.main as m; m.main(); sys.exit('pandas' in sys.modules)"
    words = ["publish", "--build", "--json", "--project-dir", project.folder]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Completed successfully" in done.stderr
    [run] = json.loads(done.stdout)["runs"]
    assert dr.source_release(project.lake, "orders").release == run["id"]


def test_a_crash_is_not_taken_for_bad_data(dataraft, monkeypatch):
    monkeypatch.setattr("dataraft_dbt.list_assets", lambda lake: 1 / 0)
    code, printed = dataraft("list", "--json")
    assert (code, printed["error"]["type"]) == (2, "ZeroDivisionError")
