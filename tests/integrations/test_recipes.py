import os
import shutil
import subprocess

import pytest
from support.dbt_project import DBT
from support.documents import run_example

import dataraft_dbt as dr


def test_the_shell_recipe_publishes_once_a_job_and_never_after_a_failed_build(shop):
    folder = shop.project.folder
    run_example("dbt.md#Recipes", "sh", folder, JOB_ID="1")
    assert "already published" in run_example("dbt.md#Recipes", "sh", folder, JOB_ID="1").stdout
    shop.project.write({"models/payments.sql": "select null::int as id"})
    assert run_example("dbt.md#Recipes", "sh", folder, check=False, JOB_ID="2").returncode == 2
    assert [step.kind for step in dr.history(shop.lake, "payments")] == ["held", "published"]
    assert shop.read("payments") == [(1,)]


def test_the_dbt_runner_recipe_publishes_while_dbt_holds_the_file(shop):
    done = run_example("dbt.md#Recipes", "python", shop.project.folder)
    assert done.stdout.split()[-1] == dr.source_release(shop.lake, "payments").release


def test_on_run_end_follows_a_failure_too_and_sees_artifacts_that_are_refused(shop, tmp_path):
    # The hook writes into two pipes, which holds dbt inside it while we copy what is on disk.
    pipes = [tmp_path / "entered", tmp_path / "released"]
    for pipe in pipes:
        os.mkfifo(pipe)
    hooks = [f"copy (select 1) to '{pipe}' (format csv, use_tmp_file false)" for pipe in pipes]
    shop.project.write(
        {
            "dbt_project.yml": f"name: shop\nprofile: shop\non-run-end: {hooks}",
            "models/payments.sql": "select null::int as id",
        }
    )
    with subprocess.Popen([DBT, "build", "--quiet"], cwd=shop.project.folder) as dbt:
        try:
            subprocess.run(["cat", pipes[0]], timeout=120, check=True)
            seen = shutil.copytree(shop.project.target, tmp_path / "seen")
            with pytest.raises(dr.LakeBusy):
                dr.Lake(shop.lake, lock_timeout=0)
            subprocess.run(["cat", pipes[1]], timeout=120, check=True)
        except BaseException:
            dbt.kill()
            raise
    assert dbt.returncode == 1
    with pytest.raises(dr.PublicationRefused) as caught:
        dr.publish(shop.lake, seen, "orders")
    assert caught.value.reason == "invocation_mismatch"
