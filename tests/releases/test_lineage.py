"""A long lineage is stored once, and every reader gets all of it."""

import json
import random

import msgspec
import pytest
from msgspec.structs import replace

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.ledger.queries import Ledger

ANCESTORS = 400
ORDERS = "model.shop.orders"


class Deep:
    """The shop, where `orders` has many ancestors that this build left out."""

    def __init__(self, shop):
        self.shop, self.code = shop, {f"m{n}": "select 1" for n in range(ANCESTORS)}
        self._manifest = (shop.project.target / "manifest.json").read_text()
        self._results = (shop.project.target / "run_results.json").read_bytes()
        self.described = {}

    def publish(self, contract=None):
        manifest = json.loads(self._manifest)
        nodes = manifest["nodes"]
        for name, code in self.code.items():
            own = {"unique_id": f"model.shop.{name}", "name": name, "alias": name, "raw_code": code}
            nodes[own["unique_id"]] = nodes["model.shop.customers"] | own
        nodes[ORDERS]["depends_on"]["nodes"] = [f"model.shop.{name}" for name in self.code]
        build = dr.BuildResult.from_bytes(json.dumps(manifest).encode(), self._results)
        run = dr.publish(self.shop.lake, build, "orders", contract, stop_on_failure=False)
        self.described[run.id] = describe(build, build.manifest.nodes[ORDERS])[1]
        assert run.provenance == self.described[run.id]
        return run

    def markers(self):
        runs = "select body from _dataraft.entries where version is not null order by seq"
        return [json.loads(body) for (body,) in self.shop.sql(runs)]


@pytest.fixture
def deep(shop):
    return Deep(shop)


def test_a_marker_holds_only_what_changed_and_outlives_the_pruning_of_its_base(deep, tmp_path):
    lake, first, _ = deep.shop.lake, deep.publish(), deep.publish()
    deep.code["m7"] = "select 2"
    edited = deep.publish()
    assert deep.publish(dr.Contract(rows=dr.Rows(min=9))).status == "blocked"
    whole, *later = (len(str([m["provenance"]["parents"], m["lineage"]])) for m in deep.markers())
    assert max(later) < whole / 10
    assert dr.diff(lake, "orders", first.id, edited.id).upstream == {"model.shop.m7": "changed"}

    dr.prune(lake, keep=1, apply=True)
    dr.mirror(lake, tmp_path / "mirror")
    dr.restore(tmp_path / "restored.duckdb", tmp_path / "mirror")
    for place in (lake, tmp_path / "mirror", tmp_path / "restored.duckdb"):
        assert dr.source_release(place, "orders").provenance == deep.described[edited.id]
        assert dr.verify(place).ok
    dr.report(lake, tmp_path / "page.html")
    assert "m10" in (tmp_path / "page.html").read_text()


def test_a_reader_that_knows_no_delta_gets_all_but_the_parents(deep):
    deep.publish()
    deep.code["m7"] = "select 2"
    run = deep.publish()
    stored = msgspec.convert(deep.markers()[-1]["provenance"], Provenance)
    assert run.record.lineage and len(stored.not_built) == ANCESTORS
    assert replace(stored, parents=run.provenance.parents) == run.provenance


def test_any_sequence_of_edits_reads_back_whole_in_two_queries(deep, monkeypatch):
    chance = random.Random(9)
    for number in range(14):
        for name in chance.sample(sorted(deep.code), chance.choice([0, 1, 3, 150])):
            del deep.code[name]
            deep.code[f"{name}_{number}"] = "select 1"
        deep.code[chance.choice(sorted(deep.code))] = f"select {number}"
        deep.publish()
    with dr.Lake(deep.shop.lake) as lake:
        asked, ask = [], Ledger._ask
        monkeypatch.setattr(Ledger, "_ask", lambda *given: asked.append(1) or ask(*given))
        runs = lake.ledger.runs(list(deep.described)[1:])
        assert len(asked) == 2
    for run in runs.values():
        assert run.provenance == deep.described[run.id]
        assert list(run.provenance.parents) == list(deep.described[run.id].parents)
    assert 1 < len({run.lineage.base for run in runs.values() if run.lineage}) < 7


def test_a_damaged_base_costs_only_the_lineage_and_the_next_marker_is_whole(deep):
    _, second = deep.publish(), deep.publish()
    entries = deep.shop.unguard("_dataraft", "entries")
    deep.shop.sql(f"update {entries} set body = '{{' where seq = 1")
    assert deep.shop.read() == [(1,)]
    assert not dr.verify(deep.shop.lake).ok
    [parent] = dr.get_run(deep.shop.lake, "orders", second.id).provenance.parents[ORDERS]
    assert parent.startswith("unknown.")
    assert deep.publish().record.lineage is None
