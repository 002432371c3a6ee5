import gzip
import inspect
import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.dbt_project import DBT

from dataraft_dbt.dbt.builds.build_result import BuildResult, load_build
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.dbt.gate.refusals import admit_build, admit_node
from dataraft_dbt.dbt.project.nodes import resolve_node
from dataraft_dbt.errors import PublicationRefused

CASES = Path(__file__).parents[3] / "shared" / "cases" / "dbt-artifacts"


def verdict(result, model="orders"):
    try:
        build = load_build(result)
        admit_build(build)
        admit_node(build, resolve_node(build.manifest, model))
    except PublicationRefused as refusal:
        return refusal.reason
    return "admitted"


@pytest.mark.parametrize(
    "model",
    ["orders", "report", "people", "history", "batched", "outside", "snake", "model.shop.dim.v1"],
)
def test_every_kind_of_built_node_is_admitted(built, model):
    assert verdict(built, model) == "admitted"


def test_an_ephemeral_model_is_refused(built):
    assert verdict(built, "staged") == "ephemeral"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("run -s orders", "not_a_build"),
        ("docs generate -s orders", "not_a_build"),
        ("parse", "invocation_mismatch"),
        ("build -s orders --empty", "empty_build"),
        ("build -s orders --sample '1 day'", "sampled_build"),
        ("build -s orders --exclude-resource-type test", "tests_not_run"),
        ("build -s orders --indirect-selection cautious", "tests_not_run"),
        ("build -s model.shop.orders", "not_built"),
    ],
)
def test_a_green_run_that_proves_nothing_is_refused(copy, command, reason):
    assert verdict(copy.dbt(*shlex.split(command))) == reason


def test_a_failure_refuses_all_and_a_retry_counts_only_for_what_it_redid(copy):
    earlier = load_build(copy.target)
    copy.write({"tests/with_parent.sql": "from {{ ref('orders') }}"})
    copy.dbt("build", "-s", "orders+", "fct", check=False)
    assert verdict(copy.target, "fct") == "build_failed"
    with pytest.raises(PublicationRefused, match=r"test with_parent \(fail\)"):
        admit_build(load_build(copy.target))
    # dbt replaced `orders` before its test failed, and `report` is a view of it.
    assert [verdict(earlier, m) for m in ("orders", "report")] == ["superseded"] * 2

    copy.write({"tests/with_parent.sql": "from {{ ref('orders') }} where false"}).dbt("retry")
    assert [verdict(copy.target, m) for m in ("orders", "report")] == ["not_built", "admitted"]


def test_a_later_build_supersedes_even_once_its_results_are_overwritten(copy):
    earlier = load_build(copy.target)
    copy.dbt("run", "-s", "orders")
    copy.dbt("compile", "-s", "report")
    assert [verdict(earlier, m) for m in ("orders", "people")] == ["superseded", "admitted"]


def test_a_microbatch_model_that_was_built_again_is_superseded(copy):
    first = load_build(copy.dbt("build", "-s", "batched"))
    assert verdict(first, "batched") == "admitted"
    copy.dbt("build", "-s", "batched")
    assert verdict(first, "batched") == "superseded"


def test_ctrl_c_is_refused_though_every_result_is_green(copy):
    slow = "import time\ndef model(dbt, session):\n    t = dbt.ref('fct')\n    time.sleep(2)\n"
    copy.write({"models/slow.py": slow + "    return t\n"})
    with subprocess.Popen(
        [DBT, "build", "-s", "+slow", "--indirect-selection", "cautious"],
        cwd=copy.folder,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as dbt:
        next(line for line in dbt.stdout if "START python" in line)
        dbt.send_signal(signal.SIGINT)
        dbt.communicate()
    assert verdict(copy.target, "fct") == "build_interrupted"


@pytest.mark.parametrize("status", ["partial success", "unheard of", "runtime error", "skipped"])
def test_only_statuses_known_to_be_good_pass(copy, status):
    results = json.loads((copy.target / "run_results.json").read_bytes())
    results["results"][0]["status"] = status
    copy.write({"target/run_results.json": json.dumps(results)})
    assert verdict(copy.target) == "build_failed"


RUNNER_SCRIPT = """
from dbt.cli.main import dbtRunner
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.gate.refusals import admit_build, admit_node
from dataraft_dbt.dbt.project.nodes import resolve_node
from dataraft_dbt.errors import PublicationRefused

def invoke(*arguments, manifest=None):
    return dbtRunner(manifest=manifest).invoke(["-q", *arguments])

first = invoke("build", "-s", "snake")
seen = {"fresh": verdict(first, "snake")}
parsed = invoke("parse")
seen["parse"] = verdict(parsed)
seen["own manifest"] = verdict(invoke("build", "-s", "snake", manifest=parsed.result), "snake")
seen["old"] = verdict(first, "snake")
seen["unwritten"] = verdict(invoke("build", "-s", "snake", "--no-write-json"), "snake")
seen["failed"] = verdict(invoke("build", "--target", "nosuch"), "snake")
print(seen)
"""


def test_a_dbt_runner_result_stands_only_for_its_own_invocation(copy):
    command = [sys.executable, "-c", inspect.getsource(verdict) + RUNNER_SCRIPT]
    done = subprocess.run(command, cwd=copy.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == str(
        {
            "fresh": "admitted",
            "parse": "not_a_build",
            "own manifest": "admitted",
            "old": "superseded",
            "unwritten": "artifacts_missing",
            "failed": "build_failed",
        }
    )


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("1.7.0-build", "admitted"),
        ("1.8.0-build", "admitted"),
        ("1.9.0-build", "admitted"),
        ("1.12.0-docs-generate", "not_a_build"),
        ("1.11.7-docs-generate", "invocation_mismatch"),
        ("1.0.0-build-error", "dbt_too_old"),
        ("0.21.0-build-mismatched", "dbt_too_old"),
        ("0.19.1-run", "dbt_too_old"),
    ],
)
def test_artifacts_of_other_dbt_versions_get_their_verdict(tmp_path, case, expected):
    if not CASES.is_dir():
        pytest.skip("the shared cases are absent")
    names = ("manifest.json", "run_results.json")
    contents = [gzip.decompress((CASES / case / f"{name}.gz").read_bytes()) for name in names]
    for name, content in zip(names, contents, strict=True):
        (tmp_path / name).write_bytes(content)
    assert verdict(tmp_path) == expected
    if expected == "admitted":
        build = BuildResult.from_bytes(*contents, links={"run": "42"})
        assert verdict(build) == expected
        _, provenance = describe(build, resolve_node(build.manifest, "orders"))
        assert set(provenance.tests.values()) == {"pass"}
        assert "seed.jaffle_shop.raw_orders" in provenance.upstream
        assert provenance.links == {"run": "42"}
