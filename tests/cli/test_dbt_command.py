"""`dataraft dbt` is dbt as typed, and leaves receipts that are few and hold no secret."""

import json
import os
import signal
import subprocess

import pytest
from support.documents import BIN
from support.team import OUTPUTS, on

from dataraft_dbt.dbt.builds import receipts

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]  # nohup and `&` have some ignored
ECHO = """#!/bin/sh
printf '[%s]' "$@"; cat; echo complaint >&2
exit 7
"""
WAITING = """#!/bin/sh
{trap}
echo ready
while true; do sleep 0.05; done
"""


def start(tmp_path, script, *words):
    """A script stands in for dbt, to show exactly what reaches it."""
    program = tmp_path / "dbt"
    program.write_text(script)
    program.chmod(0o755)
    return subprocess.Popen(
        [BIN / "dataraft", "dbt", *words],
        cwd=tmp_path,
        env={**os.environ, "DATARAFT_DBT": str(program)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in SIGNALS],
    )


def test_arguments_streams_and_exit_code_are_dbts(tmp_path):
    process = start(tmp_path, ECHO, "--help", "--json", "a b", "$HOME", "--", "")
    assert process.communicate("typed") == (
        "[--help][--json][a b][$HOME][--][]typed",
        "complaint\n",
    )
    assert process.returncode == 7


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize("is_caught", [False, True])
def test_a_signal_reaches_dbt_and_its_fate_is_ours(tmp_path, number, is_caught):
    trap = f"trap 'exit 9' {int(number)}" if is_caught else ""
    with start(tmp_path, WAITING.format(trap=trap), "build") as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        assert process.wait(30) == (9 if is_caught else -number)


def kept(team):
    return sorted((team.target / receipts.FOLDER).iterdir())


def test_receipts_are_bounded_and_a_build_that_was_redone_needs_none(team, monkeypatch):
    assert len(kept(team.run("build", "build", "build"))) == 1
    monkeypatch.setattr(receipts, "MAX_RECEIPTS", 3)
    assert len(kept(team.run(*["build -s scratch"] * 4, FAULTS="scratch"))) == 3
    assert team.publish("orders --partial") == "not_built"


@on("1.11", "2")
def test_a_receipt_adds_no_secret_to_what_dbt_wrote(team):
    settings = {"settings": {"http_proxy_password": "{{ env_var('DBT_ENV_SECRET_KEY') }}"}}
    outputs = {"dev": OUTPUTS["dev"] | settings}
    team.write({"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": outputs}})})
    team.write({".env": "UNUSED=s3cret\n"})
    team.run("build --vars '{token: s3cret}'", DBT_ENV_SECRET_KEY="s3cret", OTHER="s3cret")
    [folder] = kept(team)
    copies = ("manifest.json", "run_results.json")
    assert sorted(file.name for file in folder.iterdir()) == sorted([*copies, "receipt.json"])
    assert all((folder / n).read_bytes() == (team.target / n).read_bytes() for n in copies)
    assert "s3cret" not in (folder / "receipt.json").read_text()


@pytest.mark.parametrize("name", ["receipt.json", "run_results.json", "manifest.json"])
def test_a_damaged_receipt_is_refused_and_does_not_stop_dbt(team, name):
    team.run("seed", "run", "test")
    file = kept(team)[1] / name
    file.write_bytes(file.read_bytes()[:40])
    assert team.publish() == "artifacts_unreadable"
    team.run("build")


def test_the_project_and_target_folder_are_found_as_dbt_finds_them(team, monkeypatch):
    profile = (team.folder / "profiles.yml").read_text()
    team.write({"profiles.yml": profile.replace("prod.duckdb", f"{team.folder}/prod.duckdb")})
    monkeypatch.chdir(team.folder.parent)
    env = {"DBT_PROJECT_DIR": str(team.folder), "DBT_PROFILES_DIR": str(team.folder)}
    team.run("seed", "run", "test", DBT_TARGET="prod", DBT_TARGET_PATH="out", **env)
    assert team.publish("--project-dir shop --target-path out") == ["customers", "orders"]
    assert team.sql("select distinct place from published.orders", "prod") == [("prod",)]
