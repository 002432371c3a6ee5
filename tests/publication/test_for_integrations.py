"""The public calls that orchestrators' integrations are built on."""

import random
import shutil
from unittest.mock import Mock

import pytest
from support.orchestrated import parsed_project

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds import shared_manifests
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.dbt.gate.refusals import admit_artifacts, admit_node
from dataraft_dbt.dbt.project.nodes import marked_nodes
from dataraft_dbt.publication import steps

GOOD = ["run -s staged", "run -s customers", "run -s orders", "test -s orders", "run -s totals"]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """A project, and the target folder of each of a series of commands, with faults and an edit."""
    folder = tmp_path_factory.mktemp("tasks")
    project, kept = parsed_project(folder / "shop"), []

    def run(line, fault=""):
        project.dbt(*line.split(), "-t", "prod", check=False, env={"FAULT": fault})
        kept.append(shutil.copytree(project.target, folder / str(len(kept))))

    for line in GOOD:
        run(line)
    good = project.copy(folder / "good")
    run("run -s orders", "test")
    run("test -s orders", "test")
    run("run -s orders", "model")
    run("run -s orders")
    project.write({"models/staged.sql": "select 7 as id"})
    run("test -s orders")
    run("run -s totals")
    shutil.rmtree(project.folder)  # as Cosmos deletes its copies
    return good, kept


def test_artifacts_are_published_for_a_project_that_has_moved(tasks, tmp_path):
    project, kept = tasks[0].copy(tmp_path / "shop"), tasks[1][: len(GOOD)]
    build = dr.load_build(reversed(kept), project.folder, links={"job": "7"})
    assert len({id(one.manifest) for one in build.invocations}) == 1
    orders = dr.publish_bundle(None, build).runs["orders"]
    assert (orders.stable_view, orders.provenance.links) == ("published.orders", {"job": "7"})
    assert orders.quality.check("unique(id)").status == "passed"


def test_a_list_of_one_command_needs_only_the_tests_that_the_model_has(tasks, tmp_path):
    project, kept = tasks[0].copy(tmp_path / "shop"), tasks[1]
    assert dr.publish(None, dr.load_build([kept[1]], project.folder), "customers").is_current
    with pytest.raises(dr.PublicationRefused, match="have not run since it was built"):
        dr.publish(None, dr.load_build([kept[2]], project.folder), "orders")
    with pytest.raises(dr.ConfigError, match="an empty list"):
        dr.load_build(iter(()))


def test_a_node_that_was_killed_holds_what_reads_it_though_an_earlier_try_passed(tasks, tmp_path):
    project, kept = tasks[0].copy(tmp_path / "shop"), tasks[1][: len(GOOD)]
    build = dr.load_build(kept, project.folder, failed=["model.shop.orders"])
    outcome = dr.publish_bundle(None, build, partial=True, stop_on_failure=False)
    assert outcome.released == ["customers"] and not build.success
    culprits = {asset: hold.culprits for asset, hold in outcome.held.items()}
    assert culprits == dict.fromkeys(["orders", "totals"], ("model.shop.orders (error)",))


def test_sharing_a_manifest_changes_no_verdict_and_no_provenance(tasks, monkeypatch):
    project, kept = tasks

    def verdicts(folders):
        build, found = dr.load_build(folders, project.folder), []
        for node in marked_nodes(build.manifest):
            try:
                admit_artifacts(build)
                admit_node(build, node)
                found.append(describe(build, node))
            except dr.PublicationRefused as refusal:
                found.append(str(refusal))
        return found

    pick = random.Random(1)
    samples = [pick.sample(kept, pick.randint(2, len(kept))) for _ in range(40)]
    shared = list(map(verdicts, samples))
    monkeypatch.setattr(shared_manifests._Pool, "take", lambda pool, invocation: False)
    assert shared == list(map(verdicts, samples))
    assert {type(one) for sample in shared for one in sample} == {str, tuple}


def test_the_checks_that_are_foreseen_are_those_that_run(tasks, tmp_path):
    project = tasks[0].copy(tmp_path / "shop")
    project.lake.rename(away := tmp_path / "away")
    project.dbt("parse")
    marked = dr.marked_assets(project.folder, project.target / "manifest.json")
    assert not project.lake.exists()
    assert [(one.asset, one.owner) for one in marked] == [
        ("customers", None),
        ("orders", "finance@example.com"),
        ("totals", None),
    ]
    away.rename(project.lake)
    runs = dr.publish_bundle(None, dr.build(project.folder)).runs
    assert {one.asset: one.checks for one in marked} == {
        asset: tuple(check.name for check in run.quality.checks) for asset, run in runs.items()
    }


def test_a_contract_that_cannot_be_read_hides_no_model(tasks, tmp_path, caplog):
    project = tasks[0].copy(tmp_path / "shop").write({"contracts/orders.yml": "colums: {}"})
    marked = dr.marked_assets(project.folder, project.target / "manifest.json")
    assert [one.checks for one in marked] == [(), (), ()] and "colums" in caplog.text


def test_a_night_with_no_build_is_recorded_but_a_mistyped_call_is_not(shop):
    dr.publish(shop.lake, shop.project.target, "orders")
    for error, status in [(dr.ConfigError("no"), "published"), (dr.CloudError("down"), "held")]:
        report = dr.reporting_missed_releases(
            lambda: shop.lake, shop.project.folder, models=["orders"]
        )
        with pytest.raises(type(error)), report:
            raise error
        assert [one.status for one in dr.list_assets(shop.lake)] == [status]


@pytest.mark.parametrize(
    ("contract", "is_transient"),
    [
        (dr.Contract(rows=dr.Rows(min=99_999)), False),
        (dr.Contract(rules=[dr.Rule(name="lost", check="error('lost')")]), True),
        ("nowhere.yml", False),
    ],
)
def test_only_what_may_pass_is_transient(shop, contract, is_transient):
    with pytest.raises(dr.DataraftError) as raised:
        dr.publish(shop.lake, shop.project.target, "orders", contract)
    assert raised.value.is_transient is is_transient
    assert dr.LakeBusy("").is_transient and not dr.ReleasePruned("").is_transient


@pytest.mark.parametrize(
    ("error", "is_transient"), [(dr.LakeBusy("busy"), True), (dr.ContractError("wrong"), False)]
)
def test_a_partial_publication_is_as_transient_as_what_held_it(
    shop, monkeypatch, error, is_transient
):
    monkeypatch.setattr(steps, "_publish_together", Mock(side_effect=error))
    with pytest.raises(dr.PublicationBlocked) as raised:
        dr.publish_bundle(shop.lake, shop.project.target, ["orders"], partial=True)
    assert (raised.value.result.status, raised.value.is_transient) == ("held", is_transient)
