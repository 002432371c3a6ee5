"""The gate against a simple model, over random sequences of dbt commands."""

import random
import shutil
from functools import partial

import duckdb
import pytest
from support.command_model import TABLES, Command, ImitatedDbt, Model, draw, project_files
from support.dbt_project import DbtProject

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds import receipts
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.commands.receipt_writer import run_with_receipt
from dataraft_dbt.dbt.gate.refusals import admit_artifacts, admit_node
from dataraft_dbt.dbt.gate.upstream import upstream_of
from dataraft_dbt.dbt.project.nodes import resolve_node

GREEN = Command("build")


def follow(seed, length, target, run):
    """`run` takes a command and a batch, and returns each table's batches."""
    chance, model, has_failed, done = random.Random(seed), Model(), False, []
    for batch in range(1, length + 1):
        command = GREEN if batch in (1, length) else draw(chance, has_failed)
        done.append(command)
        rows = run(command, batch)
        has_failed = model.observe(target, rows)
        build = load_build(target)
        for table in list(TABLES)[1:]:
            try:
                model.check(table, rows[table], *verdict(build, table), command == GREEN)
            except AssertionError as error:
                raise AssertionError("\n".join([f"{table}: {error}", *map(str, done)])) from None


def verdict(build, table):
    node = resolve_node(build.manifest, table)
    try:
        admit_artifacts(build)
        admit_node(build, node)
    except dr.PublicationRefused as refusal:
        return refusal.reason, None
    upstream = upstream_of(build)
    if upstream.taints(node):
        return "failed_rows", None
    return "tests_not_run" if upstream.untested(node) else None, upstream.left_out(node)


@pytest.mark.parametrize("seed", [*range(20), 43])
def test_imitated_commands_qualify_only_rows_that_never_failed(tmp_path, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(receipts, "MAX_RECEIPTS", 3)
    (tmp_path / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    dbt = ImitatedDbt(tmp_path / "target")

    def run(command, batch):
        run_with_receipt(command.words, tmp_path, {}, partial(dbt.run, command, batch))
        return {table: dbt.rows(table) for table in TABLES}

    follow(seed, 14, dbt.target, run)


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, 1])
def test_real_commands_qualify_only_rows_that_never_failed(tmp_path, seed):
    dev = {"type": "duckdb", "path": "shop.duckdb", "threads": 1}
    outputs = {"dev": dev, "prod": dev | {"schema": "prod"}}
    project = DbtProject.create(tmp_path / "shop", project_files(), outputs)
    project.dbt("build", "--target", "prod", env={"BATCH": "0"})
    shutil.move(project.target, project.folder / "state")

    def run(command, batch):
        env = {"BATCH": str(batch), "BAD": str(command.is_bad), "BROKEN": command.broken}
        dr.run_dbt(command.words, project.folder, env=env, stop_on_failure=False)
        with duckdb.connect(str(project.lake), read_only=True) as connection:
            found = {t: connection.execute(f"select batch from {t}").fetchall() for t in TABLES}
        return {table: {batch for (batch,) in rows} for table, rows in found.items()}

    follow(seed, 10, project.target, run)
