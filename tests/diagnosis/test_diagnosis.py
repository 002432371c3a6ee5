"""Each of `doctor`'s trials can fail, and it says why and clears up whatever happens."""

import json
import secrets

import duckdb
import pytest
from msgspec.structs import replace
from support.dbt_project import DbtProject
from support.documents import run_example
from support.interception import before, intercepted

import dataraft_dbt as dr
from dataraft_dbt.checks import test_redirect
from dataraft_dbt.cli.main import main
from dataraft_dbt.diagnosis import doctor
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.mover import Mover
from dataraft_dbt.store.atomic import AtomicCommitter
from dataraft_dbt.store.committer import inserting

on_postgres = pytest.mark.xdist_group("postgres")
SCRATCH = "select schema_name from information_schema.schemata where schema_name like '%doctor%'"


@pytest.fixture
def lake(tmp_path):
    duckdb.connect(tmp_path / "lake.duckdb").close()
    return tmp_path / "lake.duckdb"


def schemas_in(lake):
    with duckdb.connect(lake) as connection:
        return [name for (name,) in connection.sql(SCRATCH).fetchall()]


def with_status(found, status):
    return {p.name: p.detail for p in found.promises if p.status == status}


def command(capsys, *words):
    code = main(["doctor", *map(str, words)])
    return code, "".join(capsys.readouterr())


def rewriting(change):
    """An engine that runs something else than it is sent."""
    from dataraft_dbt.engines.duckdb.session import Session

    run = Session.run
    return Session, "run", lambda self, sql: run(self, change(sql))


def skipping_switch(number):
    seen = []

    def change(sql):
        if sql.startswith("create or replace view") and '_published"."parents"' in sql:
            seen.append(sql)
            return "select 1" if len(seen) == number else sql
        return sql

    return rewriting(change)


def following_its_model():
    readable = DuckDbEngine.readable

    def live(self, view):
        models = view.snapshot.store.replace("_dataraft_store", "models")
        is_awkward = view.relation.name.startswith("awkward")
        return f"{models}.awkward" if is_awkward else readable(self, view)

    return DuckDbEngine, "readable", live


def without_keys():
    creating = AtomicCommitter._creating
    return AtomicCommitter, "_creating", lambda self, table: creating(self, replace(table, key=()))


def with_ten_digits():
    from dataraft_dbt.engines.duckdb import digest

    exact = digest._hashable
    return (
        digest,
        "_hashable",
        lambda f: f"""format('{{:.10g}}', "{f.name}")""" if f.type == "DOUBLE" else exact(f),
    )


BREAKS = {
    "milliseconds": (
        lambda: rewriting(
            lambda sql: (
                sql.replace("as timestamp)", "as timestamp_ms)") if '"awkward"' in sql else sql
            )
        ),
        {"values": "came back as datetime.datetime(1969, 12, 31, 23, 59, 59)"},
    ),
    "short floats": (
        with_ten_digits,
        {"digests": "0.30000000000000004 and 0.3 have the same", "tampering": "17th digit"},
    ),
    "no copy": (following_its_model, {"frozen": "changed when its model was changed"}),
    "no match": (
        lambda: (DuckDbDialect, "is_nan", lambda self, number: "true"),
        {"clean rows": "(double, min 0) failed", "faults": "where 2 rows are at fault"},
    ),
    "no NaN": (
        lambda: rewriting(lambda sql: sql.replace("'NaN'", "'1.5'") if '"checked"' in sql else sql),
        {"faults": "(double, min 0) failed: 1 row"},
    ),
    "no switch": (
        lambda: skipping_switch(2),
        {"switch": "the view of parents shows", "verify": "does not show release"},
    ),
    "no way back": (
        lambda: skipping_switch(3),
        {"rollback": "the view of parents shows", "verify": "does not show release"},
    ),
    "another test": (
        lambda: (test_redirect, "_edited", lambda sql, edits: sql.replace("< 0", "< -2")),
        {"dbt's tests": "a test that 2 rows fail gave"},
    ),
    "no history": (
        lambda: (Mover, "copy", lambda self, old, new: self.create(new, "select 0::bigint as id")),
        {"adoption": "shows the rows [0, 3]"},
    ),
    "no keys": (without_keys, {"race": "2 writers won one place, and 2 are stored", "verify": ""}),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_engine_fails_the_promises_that_it_breaks(name, lake, monkeypatch, capsys):
    breaking, expected = BREAKS[name]
    monkeypatch.setattr(*breaking())
    assert main(["doctor", "--lake", str(lake), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    failed = {p["name"]: p["detail"] for p in found["promises"] if p["status"] == "failed"}
    assert (found["ok"], failed.keys()) == (False, expected.keys())
    for promise, words in expected.items():
        assert words in failed[promise]
    assert schemas_in(lake) == []


def test_a_rollback_is_not_passed_where_the_views_never_moved(lake, monkeypatch):
    monkeypatch.setattr(*skipping_switch(2))
    assert "rollback" in with_status(dr.doctor(lake), "not_run")


def test_a_check_that_lets_all_through_is_named(lake, monkeypatch):
    monkeypatch.setattr(*rewriting(lambda sql: sql.replace("'-9'", "'1'")))
    assert "min 8) let its fault through" in with_status(dr.doctor(lake), "failed")["faults"]


def test_ctrl_c_leaves_nothing(lake, capsys):
    def interrupt():
        raise KeyboardInterrupt

    with before("duckdb", "commit", interrupt, skip=3):
        assert command(capsys, "--lake", lake)[0] == 130
    assert schemas_in(lake) == []


def test_schemas_that_cannot_be_dropped_are_named_with_the_way_to_drop_them(lake, capsys):
    def handler(sql, run):
        if sql.startswith("drop schema") and "_store" in sql:
            raise QueryError("refused")
        return run()

    with intercepted("duckdb", handler):
        code, printed = command(capsys, "--lake", lake)
    assert (code, len(schemas_in(lake))) == (2, 1)
    with duckdb.connect(lake) as connection:
        connection.execute(next(line for line in printed.splitlines() if "drop schema" in line))
    assert schemas_in(lake) == []


def test_the_manual_on_a_project_that_was_never_built(tmp_path):
    outputs = {name: {"type": "duckdb", "path": f"{name}.duckdb"} for name in ("dev", "prod")}
    settings = "{mirror: mirror, grants: [analyst], retention: {keep: 1}}"
    project = DbtProject.create(tmp_path / "shop", {"dataraft.yml": settings}, outputs)
    printed = run_example("engines.md#Doctor", "sh", project.folder, TZ="Pacific/Kiritimati").stdout
    assert "prod.duckdb, dbt target prod" in printed
    assert "`grants` do nothing on this engine" in printed
    assert {path.name for path in project.folder.glob("[!d]*")} == {"profiles.yml", "prod.duckdb"}
    assert "13 passed" in run_example("engines.md#Doctor", "python", project.folder).stdout


def test_a_typed_path_is_not_created(tmp_path):
    with pytest.raises(dr.LakeMissing):
        dr.doctor(tmp_path / "slip.duckdb")
    assert not list(tmp_path.iterdir())


def test_a_callers_connection_to_a_namesake_of_the_default_target(lake, tmp_path, monkeypatch):
    outputs = {"dev": {"type": "duckdb", "path": "lake.duckdb"}}
    monkeypatch.chdir(DbtProject.create(tmp_path / "shop", {}, outputs).folder)
    duckdb.connect("lake.duckdb").close()
    with duckdb.connect(lake, config={"threads": 1}) as connection:
        assert dr.doctor(connection).ok
        assert connection.sql(SCRATCH).fetchall() == []


@on_postgres
@pytest.mark.parametrize(
    ("revoked", "privilege"),
    [
        ("create on database {0}", 'CREATE ON DATABASE "{0}"'),
        ("usage on language plpgsql", "USAGE ON LANGUAGE plpgsql"),
    ],
)
def test_a_missing_privilege_is_named_and_granting_it_is_enough(
    postgres_server, capsys, revoked, privilege
):
    server, database = postgres_server, f"d{secrets.token_hex(4)}"
    server.sql(f"create database {database}", "postgres")
    server.sql(f"grant create on database {database} to public", "postgres")
    server.sql(f"revoke {revoked.format(database)} from public", "postgres", database)
    url, privilege = server.url("analyst", database=database), privilege.format(database)

    code, printed = command(capsys, "--lake", url)
    assert (code, f"Missing privilege: {privilege}." in printed) == (2, True), printed
    assert "w0rd" not in printed
    assert not any(
        line.startswith(("values", "race")) and "passed" in line for line in printed.splitlines()
    )
    assert server.sql(SCRATCH, "postgres", database) == []
    server.sql(f"grant {privilege} to analyst", "postgres", database)
    assert command(capsys, "--lake", url)[0] == 0


@on_postgres
def test_grants_are_tried(postgres_server, monkeypatch):
    from dataraft_dbt.engines.postgres import grants

    lake = dr.LakeConfig(postgres_server.url(), grants=["analyst"])
    assert "analyst" in with_status(dr.doctor(lake), "passed")["grants"]
    unknown = with_status(dr.doctor(replace(lake, grants=["nobody"])), "not_run")
    assert 'role "nobody" does not exist' in unknown["values"]
    monkeypatch.setattr(grants, "apply", lambda *arguments: None)
    assert "analyst may not read" in with_status(dr.doctor(lake), "failed")["grants"]


@on_postgres
def test_a_models_grants_that_are_not_applied_are_found(postgres_server, monkeypatch):
    from dataraft_dbt.ledger.readers import Readers

    monkeypatch.setattr(Readers, "of", lambda self, key: self.of_lake)
    found = dr.doctor(dr.LakeConfig(postgres_server.url(), grants=["analyst"]))
    assert "analyst may read" in with_status(found, "failed")["model grants"]


@on_postgres
def test_both_racers_win_where_the_key_is_not_enforced(postgres_server, monkeypatch):
    monkeypatch.setattr(*without_keys())
    assert "2 writers won" in with_status(dr.doctor(postgres_server.url()), "failed")["race"]


@on_postgres
def test_a_race_that_has_one_connection_is_not_counted(postgres_server):
    with postgres_server.connect() as connection:
        found = dr.doctor(connection)
    assert (found.ok, list(with_status(found, "not_run"))) == (False, ["race"])


@on_postgres
def test_a_lost_connection_is_replaced_to_clear_up(postgres_server):
    from dataraft_dbt.engines.postgres.session import Session

    run, cut = Session.run, []

    def cutting(self, sql):
        if "twin_flag" in sql and not cut:
            cut.append(self.connection.close())
        return run(self, sql)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "run", cutting)
        found = dr.doctor(postgres_server.url())
    assert (found.left, list(with_status(found, "passed"))) == ({}, ["access", "values"])
    assert postgres_server.sql(SCRATCH) == []


@pytest.mark.xdist_group("trino")
def test_a_staged_commit_that_looks_and_then_inserts_is_caught(trino_server, monkeypatch):
    """It is sound unless two calls overlap."""
    from dataraft_dbt.engines.trino.engine import TrinoEngine

    def append_once(self, table, rows):
        keys = self.rows(f"select asset_key, seq from {self.qualified(table.relation)}")
        if set(keys) & {row[:2] for row in rows}:
            raise QueryError("taken")
        self.rows(inserting(self, table, rows))

    monkeypatch.setattr(TrinoEngine, "append_once", append_once)
    trials = [trial for trial in doctor.TRIALS if trial.name in ("values", "race")]
    monkeypatch.setattr(doctor, "TRIALS", trials)
    assert "2 writers won" in with_status(dr.doctor(trino_server.url), "failed")["race"]
