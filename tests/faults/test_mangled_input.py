"""Every reader, on files that are mangled at random, reads them or raises one of our errors."""

import copy
import json
import random
import resource
import subprocess

import pytest
from support.documents import BIN

import dataraft_dbt as dr
from dataraft_dbt.dbt.artifacts import load_build
from dataraft_dbt.dbt.description import describe
from dataraft_dbt.dbt.gate import admit_build, admit_node
from dataraft_dbt.dbt.nodes import resolve_node
from dataraft_dbt.documents.yaml_text import read_yaml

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
