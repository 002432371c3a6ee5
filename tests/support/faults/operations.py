"""Every operation that writes. Each prepares a scene, and gives the call for a worker to make.

A call returns the ledger entries that the library acknowledged, each as (asset, kind, run), and
the problems that it reported beside them.
"""

import json
import shutil
from datetime import datetime, timezone
from functools import partial

import pytest
from msgspec.structs import replace
from support.neighbours import hide_other_tests

import dataraft_dbt as dr

SINGLE, PAIR = ("orders",), ("customers", "payments")
RESTORED = ("all", "restore", None)  # a restore need leave no entry of its own
CONTRACT = dr.Contract(columns={"id": dr.Column(min=0), "stamp": dr.Column()}, key=["id"])


def publish(scene):
    return publication(scene.fill(SINGLE), SINGLE)


def bundle(scene):
    return publication(scene.fill(PAIR), PAIR)


def blocked(scene):
    assets = scene.pick.choice([SINGLE, PAIR])
    return publication(scene.mend(assets[1:]).fill(assets[:1], is_bad=True), assets)


def retention(scene):
    """With a mirror that follows, so that it is three changes and a sync."""
    assets = scene.pick.choice([SINGLE, PAIR])
    settings = {"retention": dr.Retention(keep=1), "mirror": scene.mirror}
    return publication(scene.fill(assets), assets, **settings)


def held(scene):
    lake, target = scene.mend(["payments"]).fill(SINGLE).lake, failed_build(scene.target)
    return partial(_publish, lake, target, ["orders", "payments"], partial=True)


def rollback(scene):
    assets = scene.pick.choice([SINGLE, PAIR])
    return partial(_rollback, scene.publish(assets).lake, assets[0])


def tag(scene):
    return partial(_tag, scene.publish(SINGLE).lake)


def retire(scene):
    return partial(_retire, scene.lake)


def prune(scene):
    return partial(pruning, scene.publish(scene.pick.choice([SINGLE, PAIR])).lake)


def mirror(scene):
    if scene.pick.random() < 0.3:
        shutil.rmtree(scene.mirror, ignore_errors=True)
    return partial(_mirror, scene.lake, scene.mirror)


def erase(scene):
    scene.erasing.append(scene.pick.randrange(1, 200))
    return partial(_erase, scene.lake, scene.erasing[-1])


def restore(scene):
    return partial(_restore, scene.lose_the_lake().lake, scene.mirror)


def compact(scene):
    return partial(_compact, scene.lake)


OF_ANY_LAKE = [publish, bundle, blocked, retention, held, rollback, tag, retire, prune]
OF_ANY_LAKE += [mirror, erase, restore]
WRITING_THE_MIRROR = {retention, mirror, erase, restore}


def on(engine):
    return OF_ANY_LAKE + [compact] * (engine == "duckdb")


def publication(scene, assets, **settings):
    name = "pair" if assets == PAIR else None
    return partial(_publish, replace(scene.lake, **settings), scene.target, assets, name=name)


def failed_build(target):
    """A copy of the artifacts, in which a test of payments has just failed."""
    copy = shutil.copytree(target, target.with_name("failed build"), dirs_exist_ok=True)
    results = json.loads((copy / "run_results.json").read_text())
    test = next(one for one in results["results"] if one["unique_id"].startswith("test."))
    test.update(status="fail", failures=1)
    test["timing"][-1]["completed_at"] = datetime.now(timezone.utc).isoformat()
    (copy / "run_results.json").write_text(json.dumps(results))
    return copy


def _publish(lake, target, assets, **options):
    contracts = dict.fromkeys(assets, CONTRACT)
    objections = ["rolled_back", "erasure", "breaking_change", "schema_change"]
    waive = dict.fromkeys(objections, "the rows are new")
    done = dr.publish_bundle(lake, target, contracts, stop_on_failure=False, waive=waive, **options)
    runs = done.runs.values()
    entries = [(run.asset, run.status, run.id) for run in runs]
    entries += [(run.asset, "prune", release) for run in runs for release in run.pruned]
    problems = [problem for run in runs for problem in run.problems]
    problems += [f"{run.asset}: a check could not run" for run in runs if run.status == "error"]
    for asset, hold in done.held.items():
        entries += [(asset, "held", None)] if hold.culprits else []
        problems += [] if hold.culprits else [str(hold)]
    return entries, problems


def _rollback(lake, asset):
    done = dr.rollback(lake, asset)
    return [(one.asset, "rollback", one.after) for one in (done, *done.along)], []


def _tag(lake):
    return [("orders", "tag", dr.tag(lake, "orders", "audit", move=True))], []


def _retire(lake):
    return [("orders", "retire", dr.retire(lake, "orders").before)], []


def pruning(lake):
    done = dr.prune(lake, keep=1, apply=True)
    return [
        (e.asset, "prune", e.run) for e in {*done.releases, *done.samples, *done.candidates}
    ], []


def _mirror(lake, folder):
    dr.mirror(lake, folder)
    return [], []


def _erase(lake, value):
    with pytest.MonkeyPatch.context() as patch:
        hide_other_tests(patch)
        done = dr.erase(lake, where={"id": value}, reason="asked", apply=True)
    return [(one.asset, "erase", one.run) for one in done.runs], list(done.problems)


def _restore(lake, folder):
    dr.restore(lake, folder)
    return [RESTORED], []


def _compact(lake):
    dr.compact(lake)
    return [], []
