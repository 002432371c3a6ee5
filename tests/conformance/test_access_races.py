"""Whichever two jobs race, each view ends with the readers that the ledger records."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from support.interception import POSITIVE

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.ledger.readers import AccessPlanner, Readers
from dataraft_dbt.store.staged.committer import StagedCommitter

ROLES = ("analyst", "auditor")
ON_POSTGRES = pytest.mark.xdist_group("postgres")
REFUSED = dr.Contract(columns={"id": dr.Column(max=0)})


def publishing(model, own, contract=POSITIVE):
    def job(house):
        build = load_build(house.project.target)
        grants = {} if own is None else house.as_grants({"select": own})
        build.manifest.nodes[f"model.shop.{model}"].config["grants"] = grants
        dr.publish(house.config(grants=None), build, model, contract, stop_on_failure=False)

    return job


def changing_the_lake(roles, command, *arguments):
    def job(house):
        with suppress(dr.ReleaseNotFound):  # the rival has retired it
            command(house.config(grants=roles), "third", *arguments)

    return job


def restricting_and_retiring(house):
    JOBS["restrict"](house)
    changing_the_lake(None, dr.retire)(house)


# At first the lake's readers are the analysts, and `customers` has the auditors as its own.
JOBS = {
    "publish": publishing("orders", None),
    "restrict": publishing("orders", ["analyst"]),
    "restrict_blocked": publishing("orders", ["analyst"], REFUSED),
    "hand_over": publishing("orders", ["auditor"]),
    "replace_own": publishing("customers", ["analyst"]),
    "drop_own": publishing("customers", None),
    "widen_lake": changing_the_lake(ROLES, dr.tag, "audit"),
    "replace_lake": changing_the_lake(["auditor"], dr.tag, "audit"),
    "empty_lake": changing_the_lake([], dr.tag, "audit"),
    "widen_and_retire": changing_the_lake(ROLES, dr.retire),
    "restrict_and_retire": restricting_and_retiring,
}
PAIRS = [
    ("restrict", "widen_lake"),
    ("restrict_blocked", "widen_lake"),
    ("widen_lake", "restrict"),
    ("drop_own", "replace_lake"),
    ("widen_and_retire", "restrict_and_retire"),
]
if os.environ.get("DATARAFT_ALL_CASES"):
    PAIRS = list(itertools.permutations(JOBS, 2))


@pytest.mark.parametrize(("slow", "quick"), PAIRS)
@pytest.mark.parametrize(
    ("warehouse", "moment"),
    [
        pytest.param(
            "postgres", (AccessPlanner, "plan"), marks=pytest.mark.xdist_group("postgres")
        ),
        pytest.param("snowflake", (AccessPlanner, "plan"), marks=pytest.mark.snowflake),
        pytest.param("snowflake", (StagedCommitter, "_stage"), marks=pytest.mark.snowflake),
    ],
    indirect=["warehouse"],
    ids=["postgres", "snowflake-planned", "snowflake-staged"],
)
def test_views_end_with_the_recorded_readers(warehouse, monkeypatch, moment, slow, quick):
    house, real, rivals = warehouse, getattr(*moment), []
    house.lake = house.config(grants=["analyst"])
    house.publish("select 1 as id")
    house.publish(asset="third")
    house.put("select 1 as id", "customers")
    publishing("customers", ["auditor"])(house)

    def overtake(*arguments):
        monkeypatch.setattr(*moment, real)
        real(*arguments)
        rivals.append(pool.submit(JOBS[quick], house))
        # On PostgreSQL, a rival for the same asset waits for its turn.
        wait(rivals, timeout=2 if house.engine == "postgres" else None)

    monkeypatch.setattr(*moment, overtake)
    with ThreadPoolExecutor(1) as pool:
        JOBS[slow](house)
        rivals[0].result()

    def readers_of(schema, view):
        return {r for r in ROLES if house.sql_as(r, house.name(schema, view)) is not None}

    with dr.Lake(house.config()) as lake:
        recorded = Readers(lake.ledger.readers()[0])
    for asset in ("orders", "customers"):
        runs = [one.run for one in dr.history(house.lake, asset) if one.kind == "published"]
        for view in [("published", asset), *(("products", f"{asset}__{run}") for run in runs)]:
            assert readers_of(*view) == {role.lower() for role in recorded.of(asset)}, view
    assert readers_of("_dataraft", "entries") == {one.lower() for one in recorded.of_every_asset}
    assert readers_of("_dataraft", "current_releases") == set(map(str.lower, recorded.of_any_asset))
