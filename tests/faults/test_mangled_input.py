"""Every reader, on files that are mangled at random, reads them or raises one of our errors."""

import copy
import json
import os
import random
import re
import resource
import subprocess

import pytest
from support.documents import BIN

import dataraft_dbt as dr
from dataraft_dbt.dbt.artifacts.run_results import Arguments
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.builds.receipts import keep_receipt, last_invocation
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.dbt.gate.refusals import admit_build, admit_node
from dataraft_dbt.dbt.project.nodes import resolve_node
from dataraft_dbt.documents.yaml_text import read_yaml

ROUNDS = int(os.environ.get("DATARAFT_MANGLINGS", "40"))
JUNK = [
    None,
    "",
    "x",
    "~nobody-here/x",
    "{{",
    "a\0b",
    -1,
    1.5,
    10**30,
    True,
    [],
    [[]],
    {},
    {"x": []},
    "0001-01-01T00:00:00+23:00",
    "9999-12-31",
    "{name}",
    "x" * 5000,
]
CONTRACT = """
columns: {id: {type: integer, min: 1, unique: true}, s: {type: string, pattern: a+, values: [a]}}
key: [id]
rows: {min: 1, max_change: 5%}
rules: [{name: r, check: id > 0, tolerate: 1%}]
"""
PANDERA = {
    "schema_type": "dataframe",
    "columns": {
        "id": {"dtype": "int64", "nullable": True, "in_range": {"min_value": 1, "max_value": 5}}
    },
    "strict": True,
}
OUTPUT = {
    "type": "duckdb",
    "path": "shop.duckdb",
    "database": "shop",
    "attach": [{"path": ":memory:", "alias": "scratch"}],
    "settings": {"TimeZone": "UTC"},
    "config_options": {"threads": 1},
}
SETTINGS = {"layers": ["products"], "lock_timeout": 1, "targets": {"prod": {"grants": ["a"]}}}
POLICY = {
    "partial": True,
    "dialect": "postgres",
    "retention": {"keep": 1, "older_than": "1s"},
    "waivers": [{"asset": "orders", "check": "id.min", "reason": "reload", "until": "2099-01-01"}],
    "targets": {"prod": {"retention": {"keep": 2}}},
}
MARKING = {"contract": ["dbt", "all.yml", "contracts/{name}.yml"], "asset": "paid", "layer": "raw"}


def places(data, at=()):
    if isinstance(data, dict | list):
        for key in list(data) if isinstance(data, dict) else range(len(data)):
            yield (*at, key)
            yield from places(data[key], (*at, key))


def mangled(data, pick):
    data = holder = copy.deepcopy(data)
    *parents, last = pick.choice(list(places(data)))
    for key in parents:
        holder = holder[key]
    if pick.random() < 0.2:
        del holder[last]
    else:
        holder[last] = pick.choice(JUNK)
    text = json.dumps(data)
    return text[: pick.randrange(len(text))] if pick.random() < 0.05 else text


def gate(shop):
    build = load_build(shop.project.target)
    admit_build(build)
    admit_node(build, node := resolve_node(build.manifest, "payments"))
    describe(build, node)


def check(shop):
    dr.check(None, shop.project.target, "orders")


READERS = {
    "native.yml": lambda shop: dr.load_contract("native.yml"),
    "odcs.yml": lambda shop: dr.load_contract("odcs.yml"),
    "pandera.yml": lambda shop: dr.load_contract("pandera.yml"),
    "profiles.yml": check,
    "dataraft.yml": check,
    "dataraft.lock": lambda shop: shop.read(lock="dataraft.lock"),
    "mirror/index.json": lambda shop: (
        dr.verify("mirror"),
        dr.collect(dr.source_release("mirror", "orders")),
    ),
    "target/manifest.json": gate,
    "target/run_results.json": gate,
}


@pytest.mark.parametrize("name", READERS)
def test_a_mangled_file_never_crashes_its_reader(shop, name, monkeypatch):
    monkeypatch.chdir(shop.project.folder)
    shop.publish()
    dr.lock(shop.lake, "orders")
    dr.mirror(shop.lake, "mirror")
    files = {
        "native.yml": CONTRACT,
        "odcs.yml": dr.convert_contract(shop.contract(CONTRACT), "odcs"),
        "pandera.yml": json.dumps(PANDERA),
        "profiles.yml": json.dumps({"shop": {"target": "prod", "outputs": {"prod": OUTPUT}}}),
        "dataraft.yml": json.dumps(SETTINGS),
    }
    path = shop.project.write(files).folder / name
    data = (
        json.loads(path.read_text())
        if name.endswith("json")
        else read_yaml(path, dr.ConfigError).data
    )
    if name == "target/manifest.json":
        data = {key: data[key] for key in ("metadata", "nodes", "exposures")}
    READERS[name](shop)
    pick, refused = random.Random(0), 0
    for _ in range(150):
        path.write_text(mangled(data, pick))
        try:
            READERS[name](shop)
        except dr.DataraftError:
            refused += 1
    assert 0 < refused < 150


def assert_publishing_survives(shop, write, data):
    """What is written is used only late, so this goes all the way to a release."""
    write(json.dumps(data))
    assert dr.publish(None, shop.project.target, "payments").status == "published"
    pick, refused = random.Random(0), 0
    for _ in range(ROUNDS):
        write(mangled(data, pick))
        try:
            assert dr.publish(None, shop.project.target, "payments").problems == []
        except dr.DataraftError:
            refused += 1
    assert 0 < refused < ROUNDS
    assert dr.verify(dr.LakeConfig(shop.lake)).ok


def test_a_mangled_policy_never_crashes_a_publication(shop):
    assert_publishing_survives(shop, (shop.project.folder / "dataraft.yml").write_text, POLICY)


def test_a_mangled_marking_never_crashes_a_publication(shop):
    shop.project.write({"all.yml": "rows: {max: 3}", "contracts/payments.yml": "key: [id]"})
    path = shop.project.target / "manifest.json"
    manifest, written = json.loads(path.read_text()), path.stat()
    manifest["nodes"]["model.shop.payments"]["config"]["meta"] = {"dataraft": "MARKING"}

    def write(marking):
        folder = f'{{"shop": {{"+meta": {{"dataraft": {json.dumps(MARKING)}}}}}}}'
        shop.project.write({"dbt_project.yml": f"name: shop\nprofile: shop\nmodels: {folder}"})
        path.write_text(json.dumps(manifest).replace('"MARKING"', marking))
        os.utime(path, ns=(written.st_atime_ns, written.st_mtime_ns))

    assert_publishing_survives(shop, write, MARKING)


@pytest.mark.parametrize("name", ["receipt.json", "run_results.json"])
def test_a_mangled_receipt_never_crashes_a_publication(shop, name):
    target = shop.project.target
    conditions = {"exit_code": 0, "time_zone": "UTC", "target": "prod", "profile": "shop"}
    keep_receipt(target, last_invocation(target, shop.project.folder).under(**conditions))
    [path] = shop.project.target.glob(f"dataraft/receipts/*/{name}")
    data = json.loads(path.read_text())
    if name == "receipt.json":
        data["conditions"] |= {"working_dir": ".", "git": {"commit": "a" * 40}}
    else:
        data["args"] = {k: v for k, v in data["args"].items() if k in Arguments.__struct_fields__}
    assert_publishing_survives(shop, path.write_text, data)


@pytest.mark.parametrize("path", ["a\0b.yml", "a\0b.py:Orders"])
def test_a_contracts_path_with_a_nul_is_refused(shop, path):
    for call in (dr.load_contract, lambda path: dr.publish(shop.lake, shop.result, "orders", path)):
        with pytest.raises(dr.ConfigError, match="NUL"):
            call(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("generated_at", '"0001-01-01T00:00:00+23:00"'),
        ("completed_at", '"9999-12-31T23:59:59-23:00"'),
        ("elapsed_time", "1e30"),
    ],
)
def test_an_impossible_time_in_dbts_results_is_refused(shop, key, value):
    path = shop.project.target / "run_results.json"
    path.write_text(re.sub(f'"{key}": [^,}}]+', f'"{key}": {value}', path.read_text()))
    with pytest.raises(dr.PublicationRefused) as refused:
        dr.publish(shop.lake, shop.project.target, "orders")
    assert refused.value.reason == "artifacts_unreadable"


@pytest.mark.parametrize("size", [1_900_000_000, 2_200_000_000])
def test_a_huge_artifact_is_refused_under_a_memory_cap(shop, size):
    with (shop.project.target / "manifest.json").open("r+b") as file:
        file.truncate(size)
    done = subprocess.run(
        [BIN / "dataraft", "publish", "orders", "--json"],
        cwd=shop.project.folder,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
        capture_output=True,
        timeout=60,
    )
    assert json.loads(done.stdout)["error"]["reason"] == "artifacts_too_large"
