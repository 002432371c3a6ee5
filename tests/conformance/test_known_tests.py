"""The tests that we compile ourselves, beside `dbt test`, on small tables of random rows.

dbt-utils and dbt-expectations can't be installed without the internet. So their verdicts on these
tables are recorded in package_verdicts.json, and empty macros stand in for them. With
`DATARAFT_DBT_PACKAGES=<a dbt_packages folder>` the real ones run, and `DATARAFT_ROUNDS=30`
lengthens it. Delete the record to have that run write it anew.
"""

import json
import os
import random
import re
import shutil
from pathlib import Path

import duckdb
import pytest
from support.dbt_project import DbtProject

import dataraft_dbt as dr
from dataraft_dbt.dbt.artifacts.manifest import read_manifest
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.contracts import known_macros
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.store import sharing

PACKAGES = os.environ.get("DATARAFT_DBT_PACKAGES")
RECORD = Path(__file__).with_name("package_verdicts.json")
RECORDED_ROUNDS = 2
ROUNDS = int(os.environ.get("DATARAFT_ROUNDS", RECORDED_ROUNDS)) if PACKAGES else RECORDED_ROUNDS
MODELS = {"one": "table", "two": "table", "seen": "view"}
VALUES = {
    "n": ["0", "1", "2", "3", "7"],
    "price": ["0", "1.5", "3.01"],
    "ratio": ["0.0", "'-0.0'", "'nan'", "2.5"],
    "word": ["'a'", "'A'", "''", "' '", "'żółć'"],
    "caseless": ["'a'", "'A'", "'b'"],
    "mood": ["'low'", "'high'"],
    "span": ["'1 month'", "'30 days'"],
    "pair": ["row(1, 2)", "row(null, null)"],
}
TYPES = "n int, price decimal(6, 2), ratio float8, word text, span interval"
SET_UP = {
    # The package's own SQL for types breaks on a DuckDB table that has an enum.
    "duckdb": "create type kinds.pair as struct(a int, b int); create type kinds.mood as text",
    "postgres": "create type kinds.pair as (a int, b int); create extension citext schema public; "
    "create type kinds.mood as enum ('low', 'high')",
}
CASELESS = {"duckdb": "text collate nocase", "postgres": "citext"}
PARENT = {"to": "ref('parents')", "field": "n"}
UTILS, EXPECT = "dbt_utils.", "dbt_expectations.expect_"
BETWEEN = f"{EXPECT}column_values_to_be_between"
LENGTHS = f"{EXPECT}column_value_lengths_to_be_between"
TYPE_LIST = f"{EXPECT}column_values_to_be_in_type_list"
COMPOUND = f"{EXPECT}compound_columns_to_be_unique"
# Each is a test, its column, its arguments and its config.
TESTS = [
    *(("not_null", column, {}, {}) for column in ("n", "ratio", "pair", "n + price")),
    ("not_null", "n", {}, {"where": "word = 'a' or price > 1", "severity": "warn"}),
    ("not_null", "word", {}, {"warn_if": ">0", "error_if": "between 2 and 9"}),
    ("not_null", "price", {}, {"error_if": "= 0", "warn_if": "< 0"}),
    *(("unique", column, {}, {}) for column in VALUES if column != "pair"),
    ("unique", "n", {}, {"where": "n in (select n from known.raw_parents)", "limit": 1}),
    ("unique", "word", {}, {"where": "n > 0", "fail_calc": "coalesce(sum(n_records), 0)"}),
    ("accepted_values", "n", {"values": [0, 1, 2], "quote": False}, {}),
    ("accepted_values", "n", {"values": [0, 1, 7]}, {"error_if": ">1"}),
    ("accepted_values", "n", {"values": [1, "null"], "quote": False}, {}),
    ("accepted_values", "word", {"values": "{{ letters('a') }}"}, {}),
    ("accepted_values", "caseless", {"values": ["a"]}, {}),
    ("accepted_values", "mood", {"values": ["low"]}, {"where": "n > 1"}),
    ("relationships", "n", PARENT, {}),
    ("relationships", "n + 1", {"to": "ref('NAME')", "field": "n"}, {"where": "price > 0"}),
    (f"{UTILS}relationships_where", "n", PARENT, {}),
    (
        f"{UTILS}relationships_where",
        "n",
        PARENT | {"from_condition": "n = 1 or price > 2", "to_condition": "n > 1"},
        {},
    ),
    (f"{UTILS}accepted_range", "n", {"min_value": 1, "max_value": 3}, {}),
    (f"{UTILS}accepted_range", "price", {"max_value": 3}, {}),
    (f"{UTILS}accepted_range", "price", {"min_value": 0, "inclusive": False}, {}),
    (f"{UTILS}accepted_range", "ratio", {"max_value": "n"}, {"where": "n > 0"}),
    (f"{UTILS}at_least_one", "n", {}, {}),
    (f"{UTILS}at_least_one", "word", {}, {"where": "n > 2"}),
    (f"{UTILS}not_constant", "caseless", {}, {}),
    (f"{UTILS}not_empty_string", "word", {}, {}),
    (f"{UTILS}not_empty_string", "word", {"trim_whitespace": False}, {}),
    (f"{UTILS}expression_is_true", "n", {"expression": "< 3 or price > 0"}, {}),
    (f"{UTILS}expression_is_true", None, {"expression": "NAME.n > price"}, {}),
    (f"{UTILS}unique_combination_of_columns", None, {"combination_of_columns": ["n", "mood"]}, {}),
    (
        f"{UTILS}unique_combination_of_columns",
        None,
        {"combination_of_columns": ["word"], "quote_columns": True},
        {},
    ),
    (BETWEEN, "n", {"min_value": 0, "max_value": 7, "strictly": True}, {}),
    (BETWEEN, "price", {"min_value": 0.5, "row_condition": "n = 1 or n = 2"}, {}),
    (LENGTHS, "word", {"min_value": 1, "max_value": 4}, {}),
    (LENGTHS, "word", {"max_value": 4, "strictly": True}, {}),
    (f"{EXPECT}column_values_to_not_be_null", "pair", {"row_condition": "n > 0"}, {}),
    (COMPOUND, None, {"column_list": ["n", "mood"], "row_condition": "n = 1 or price > 0"}, {}),
    (
        COMPOUND,
        None,
        {"column_list": ["mood", "span"], "ignore_row_if": "any_value_is_missing"},
        {},
    ),
    (f"{EXPECT}column_to_exist", "WORD", {}, {}),
    (f"{EXPECT}column_to_exist", "absent", {}, {"severity": "warn"}),
    (f"{EXPECT}column_to_exist", "price", {"column_index": 2, "transform": "lower"}, {}),
    (f"{EXPECT}column_to_exist", "ratio", {"column_index": 2}, {"error_if": "in (2, 3)"}),
    (TYPE_LIST, "absent", {"column_type_list": ["date"]}, {}),
    (TYPE_LIST, "price", {"column_type_list": ["decimal", "numeric"]}, {}),
    (TYPE_LIST, "price", {"column_type_list": ["decimal(6,2)"]}, {}),
    (TYPE_LIST, "mood", {"column_type_list": ["user-defined", "varchar"]}, {}),
    (TYPE_LIST, "caseless", {"column_type_list": ["text", "varchar"]}, {}),
    (TYPE_LIST, "pair", {"column_type_list": ["jsonb", "struct(a integer, b integer)"]}, {}),
    (f"{EXPECT}column_values_to_be_of_type", "ratio", {"column_type": "double precision"}, {}),
]
LETTERS = """
{% macro letters(first) %}
  {% set found = [first] %}
  {% if target.type == adapter.type() %}{% do found.append('żółć') %}{% endif %}
  {{ return(found + ['']) }}
{% endmacro %}
"""


def properties(model):
    def entry(place, name, column, arguments, config):
        arguments = arguments | ({"column_name": column} if column else {})
        return {name: {"name": f"{model}_{place}", "arguments": arguments, "config": config}}

    tests = [entry(place, *test) for place, test in enumerate(TESTS)]
    return json.loads(json.dumps({"name": model, "data_tests": tests}).replace("NAME", model))


def install_packages(project, monkeypatch):
    if PACKAGES:
        shutil.copytree(PACKAGES, project.folder / "dbt_packages")
        return
    monkeypatch.setattr(known_macros.KnownMacros, "macro_digest", lambda *_: "empty")
    monkeypatch.setattr(known_macros, "DIGESTS", dict.fromkeys(known_macros.DIGESTS, ("empty",)))
    for package, name in (key.split(".") for key in known_macros.DIGESTS):
        macro = f"{{% test {name}(model) %}}{{% do kwargs %}} no SQL {{% endtest %}}"
        files = {"dbt_project.yml": f"name: {package}", f"macros/{name}.sql": macro}
        project.write({f"dbt_packages/{package}/{file}": text for file, text in files.items()})


@pytest.fixture(
    scope="module",
    params=["duckdb", pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))],
)
def shop(request, tmp_path_factory):
    adapter, folder = request.param, tmp_path_factory.mktemp("known") / "shop"
    if adapter == "postgres":
        server = request.getfixturevalue("postgres_server")
        server.sql("create database known owner publisher", "postgres", "postgres")
        output = server.output("known") | {"dbname": "known"}
    else:
        output = {"type": "duckdb", "path": "shop.duckdb", "schema": "known"}
    files = {
        "dataraft.yml": "namespace: known",
        "macros/letters.sql": LETTERS,
        "models/parents.sql": "{{ config(materialized='table') }} select * from known.raw_parents",
        "models/properties.yml": json.dumps({"models": list(map(properties, MODELS))}),
    }
    for model, kind in MODELS.items():
        config = f"{{{{ config(materialized='{kind}') }}}}"
        files[f"models/{model}.sql"] = f"{config} select * from known.raw_{model}"
    project = DbtProject.create(folder, files, {"prod": output})
    project.adapter = adapter

    def sql(statement):
        if adapter == "postgres":
            return server.sql(statement, database="known")
        with duckdb.connect(project.lake) as connection:
            return connection.execute(statement)

    project.sql = sql
    sql("create schema known; create schema kinds")
    sql(SET_UP[adapter])
    sql("create table known.raw_parents as select * from (values (1), (2), (2), (null)) as v(n)")
    for model in MODELS:
        others = f"mood kinds.mood, pair kinds.pair, caseless {CASELESS[adapter]}"
        sql(f"create table known.raw_{model} ({TYPES}, {others})")
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_packages(project, monkeypatch)
        yield project


def fill(shop, chance):
    """So few rows that each test passes about as often as it fails."""
    for model in MODELS:
        shop.sql(f"delete from known.raw_{model}")
        for _ in range(chance.choice([0, 1, 2, 2, 3, 3, 5])):
            row = [
                chance.choice(values) if chance.random() < 0.8 else "null"
                for values in VALUES.values()
            ]
            shop.sql(
                f"insert into known.raw_{model} ({', '.join(VALUES)}) values ({', '.join(row)})"
            )


def verdicts_of_dbt(shop, seed, folder):
    """By the test's name. They come from a copy, so that the project has no compiled test."""
    only_dbts = [f"test_name:{name}" for name, *_ in TESTS if "." not in name]
    selection = [] if PACKAGES else ["--select", *set(only_dbts)]
    target = shop.copy(folder).dbt("test", *selection, check=False)
    results = json.loads((target / "run_results.json").read_text())["results"]
    found = {r["unique_id"].split(".")[2]: f"{r['status']} {r['failures']}" for r in results}
    if seed >= RECORDED_ROUNDS:
        return found
    record, key = (
        json.loads(RECORD.read_text()) if RECORD.exists() else {},
        f"{shop.adapter} {seed}",
    )
    names = [f"{m}_{n}" for m in MODELS for n, test in enumerate(TESTS) if "." in test[0]]
    if PACKAGES:
        assert record.setdefault(key, ", ".join(map(found.get, names))).split(", ") == list(
            map(found.get, names)
        )
        RECORD.write_text(json.dumps(record, indent=1) + "\n")
    return found | dict(zip(names, record[key].split(", "), strict=True))


def agree(quality, manifest, model, theirs):
    checks = {check.name: check for check in quality.checks}
    ours, expected = {}, {}
    for label, test in nodes.label_tests(
        nodes.tests_of(manifest, manifest.nodes[f"model.shop.{model}"])
    ).items():
        check, (status, count) = checks[label], theirs[test.name].split()
        is_counted = test.config["fail_calc"] == "count(*)"
        key = test.name, label
        # dbt reports no failures for a test that passes.
        ours[key] = check.status, check.failed_rows if check.status != "passed" else 0
        expected[key] = f"{status}ed", int(count) if is_counted or status == "pass" else None
    assert len(ours) == len(TESTS)
    assert ours == expected


def require_failing_rows(shop, run, file):
    """A test of combinations or of parents has rows to show, though its query gives only values."""
    lake = dr.LakeConfig.from_project(shop.folder)
    for check in run.quality.checks:
        if check.status == "failed" and re.search("_where|combination|compound", check.name):
            assert dr.failures(lake, run.asset, file, check.name, result=shop.target).rows


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_every_status_and_count_is_that_of_dbt_test(shop, seed, tmp_path, monkeypatch):
    fill(shop, random.Random(seed))
    build = dr.build(shop.folder, executable=shop.executable, quiet=True, test_once=True)
    assert len(build.last.due_tests) == len(TESTS) * len(MODELS)
    theirs, manifest = verdicts_of_dbt(shop, seed, tmp_path / "shop"), read_manifest(shop.target)
    for model in MODELS:
        agree(dr.check(None, shop.target, model, "dbt").quality, manifest, model, theirs)

    # On the copies, with the checks that large tables get in the place of the tests' queries.
    monkeypatch.setattr(sharing, "MIN_ROWS", 0)
    untested = shutil.copytree(shop.target / "dataraft", tmp_path / "untested")
    bundle = dr.publish_bundle(None, build, dict.fromkeys(MODELS, "dbt"), stop_on_failure=False)
    for model in MODELS:
        agree(bundle.runs[model].quality, manifest, model, theirs)
        require_failing_rows(shop, bundle.runs[model], tmp_path / "rows.parquet")

    # On dbt's tables, as for models that aren't published.
    shutil.copytree(untested, shop.target / "dataraft", dirs_exist_ok=True)
    dr.publish(None, build, "parents", partial=True)
    recorded = load_build(shop.target).last
    ours = {key.split(".")[2]: recorded.results[key].status for key in recorded.left_to_us}
    assert ours == {name: verdict.split()[0] for name, verdict in theirs.items()}
