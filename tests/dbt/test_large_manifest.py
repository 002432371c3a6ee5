import json
import random

import pytest

from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.dbt.gate.refusals import admit_build, admit_node
from dataraft_dbt.dbt.project.nodes import resolve_node

MODELS = 5_000  # each with a test


@pytest.fixture(scope="module")
def large(shop, tmp_path_factory):
    """Real nodes, multiplied into one chain with shortcuts: the last reads all the others."""
    manifest = json.loads((shop.target / "manifest.json").read_bytes())
    results = json.loads((shop.target / "run_results.json").read_bytes())
    nodes, outcomes = manifest["nodes"], {r["unique_id"]: r for r in results["results"]}
    model = nodes["model.shop.orders"]
    test = next(node for node in nodes.values() if node["name"] == "unique_orders_id")
    del nodes["model.shop.report"]  # its Infinity takes the slow parser
    generator = random.Random(1)
    for n in range(MODELS):
        key = f"model.shop.m{n}"
        parents = [f"model.shop.m{p}" for p in (n - 1, generator.randrange(n))] if n else []
        for node, changes in (
            (model, {"unique_id": key, "name": f"m{n}", "depends_on": {"nodes": parents}}),
            (test, {"unique_id": f"test.shop.t{n}", "attached_node": key}),
        ):
            nodes[changes["unique_id"]] = node | changes
            outcome = outcomes[node["unique_id"]] | {"unique_id": changes["unique_id"]}
            results["results"].append(outcome)
    folder = tmp_path_factory.mktemp("large")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "run_results.json").write_text(json.dumps(results))
    return folder


def test_a_chain_of_five_thousand_models_is_followed_to_its_start(large):
    build = load_build(large)
    admit_build(build)
    for n in (MODELS - 1, MODELS // 2):
        node = resolve_node(build.manifest, f"m{n}")
        admit_node(build, node)
        assert len(describe(build, node)[1].parents) == n + 1
