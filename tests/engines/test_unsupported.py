"""A database that has no engine is refused by name, before dbt or we write anything."""

import json

import duckdb
import pytest
from support.dbt_project import DbtProject

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.engines.duckdb.catalog import Database, choose_lake

TOKEN = "?motherduck_token=hunter2"
ON_MOTHERDUCK = {"type": "ducklake", "name": "a", "metadata_path": f"md:x{TOKEN}"}
OUTPUTS = [
    ("Athena", {"type": "athena", "database": "p", "schema": "d"}),
    ("Redshift", {"type": "redshift", "password": "hunter2"}),
    ("The dbt adapter 'fabric'", {"type": "fabric"}),
    ("MotherDuck", {"type": "duckdb", "path": f"md:shop{TOKEN}"}),
    ("MotherDuck", {"type": "duckdb", "path": "motherduck:shop", "is_ducklake": True}),
    ("MotherDuck", {"type": "duckdb", "database": "shop", "attach": [{"path": f"md:shop{TOKEN}"}]}),
    (
        "MotherDuck",
        {"type": "duckdb", "database": "a", "attach": [{"path": "ducklake:md:x", "alias": "a"}]},
    ),
    ("MotherDuck", {"type": "duckdb", "path": "ducklake:a", "secrets": [ON_MOTHERDUCK]}),
]


@pytest.mark.parametrize(("name", "output"), OUTPUTS)
@pytest.mark.parametrize("line", ["publish orders --build", "list"])
def test_a_profile_is_refused_before_dbt_runs(name, output, line, tmp_path, monkeypatch, capsys):
    project = DbtProject.create(tmp_path, {"dbt": "#!/bin/sh\ntouch ran"}, {"prod": output})
    (tmp_path / "dbt").chmod(0o755)
    monkeypatch.setenv("DATARAFT_DBT", str(tmp_path / "dbt"))
    monkeypatch.chdir(project.folder)
    before = set(tmp_path.iterdir())
    assert main(line.split()) == 2
    said = " ".join(capsys.readouterr().err.split())
    assert f"{name} is not supported" in said and "DuckDB, DuckLake, PostgreSQL" in said
    assert "hunter2" not in said
    assert set(tmp_path.iterdir()) == before


def test_a_build_on_another_adapter_is_refused_before_its_contract_is_read(shop):
    manifest = json.loads((shop.project.target / "manifest.json").read_text())
    manifest["metadata"]["adapter_type"] = "athena"
    profile = {"shop": {"target": "prod", "outputs": {"prod": OUTPUTS[0][1]}}}
    shop.project.write(
        {"target/manifest.json": json.dumps(manifest), "profiles.yml": json.dumps(profile)}
    )
    with pytest.raises(dr.ConfigError, match="Athena is not supported"):
        dr.publish(None, shop.project.target, "payments", "dbt")


def test_a_connection_that_uses_motherduck_is_refused():
    """As DuckDB lists a connection's databases, with the current one first."""
    remote = Database("shop", "shop", False, "motherduck", "")
    with pytest.raises(dr.ConfigError, match="MotherDuck is not supported"):
        choose_lake([remote, Database("memory", None, False, "duckdb", "")])
    file = Database("local", "local.duckdb", False, "duckdb", duckdb.__version__)
    assert choose_lake([remote, file]) == file
