"""`contract="dbt"` beside `dbt test`, on random rows put in after the build, in random sessions.

`DATARAFT_ROUNDS=30` lengthens it.
"""

import json
import os
import random
from contextlib import nullcontext
from typing import ClassVar

import duckdb
import pytest
from support.dbt_project import DbtProject
from support.postgres_server import PASSWORD

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.project.nodes import label_tests

ROUNDS = int(os.environ.get("DATARAFT_ROUNDS", "2"))
MODELS = ("facts", "seen")
ZONES = ["Asia/Tokyo", "America/Los_Angeles", "Pacific/Kiritimati", "Europe/Berlin"]
MOMENTS = [f"'2025-03-01 {hour:02}:30:00+00'" for hour in range(0, 24, 3)]

# The rows of a test are those that fail it. MODEL stands for the table, and then for a view of it.
QUERIES = [
    "select * from MODEL where cast(moment as date) <> date '2025-03-01'",
    "select * from MODEL where moment < '2025-03-01 12:00'",
    "select * from MODEL where cast(recent as timestamp) < localtimestamp - interval '1 hour'",
    "select * from MODEL where priority <= 'medium'",
    "select * from MODEL where priority not in (select priority from {{ ref('parents') }})",
    "select * from MODEL where word < 'b'",
    "select * from MODEL where collated < 'b'",
    "select collated from MODEL group by collated having count(*) > 3",
    "select * from MODEL where n / 2 * 2 = n",
    "select * from MODEL where n > (select most from limits)",
    "select * from (select n from MODEL order by n limit 5) as first where n is null or n < 4",
    "select 'żółć \U0001f600', MODEL.n from MODEL /* MODEL; */ where MODEL.n > 3 -- last",
    "select a.n from MODEL a join MODEL as b on a.n = b.n + 1 where a.word <> $$it's; MODEL$$",
    "with facts as (select 3 as m), seen as (select 1) select n from facts, MODEL t where n > m",
    "select n from {{ ref('NAME').include(database=false) }} where n > 2",
    "select * from MODEL where cast(MODEL.n as text) < '4' union all select * from MODEL",
]
PROPERTIES = """
  - name: NAME
    columns:
      - name: n
        data_tests:
          - not_null: {config: {severity: warn}}
          - not_null: {name: NAME_few, config: {where: "word < 'b'", warn_if: '>0', error_if: '>2'}}
          - unique: {config: {limit: 3}}
          - unique:
              name: NAME_summed
              config: {fail_calc: 'coalesce(sum(n_records), 0)', error_if: '>25'}
      - name: priority
        data_tests:
          - accepted_values: {arguments: {values: [low, medium]}, config: {store_failures: true}}
          - relationships: {arguments: {to: ref('parents'), field: priority}}
      - {name: collated, data_tests: [unique]}
"""


class OnDuckDb:
    priority = "enum('low', 'medium', 'high')"
    columns: ClassVar = {
        "collated": ("varchar collate nocase", ["'a'", "'A'", "'B'", "'b'", "'c'"]),
        "place": ("struct(zip int, tags text[])", ["{zip: 1, tags: ['x']}", "{zip: 9, tags: []}"]),
    }
    queries: ClassVar = [
        "from MODEL where place.zip > 3 and len(place.tags) = 0",
        "from t: MODEL select t.n where t.n > 2",
        "from MODEL anti join {{ ref('parents') }} using (priority)",
        "select * exclude (n) from MODEL qualify row_number() over (partition by word) > 2",
        "pivot MODEL on priority using count(*) group by word",
        "from MODEL where list_filter([n], lambda x: x > 4) <> []",
        "from MODEL where n > (from extra.main.limits)",
        "from MODEL where n > (from hooked.main.limits)",
        "from MODEL where n > (from 'files/limits.csv')",
        "from MODEL where stepped(n) > 5",
        "from MODEL where n > (from {{ ref('most') }}())",
    ]
    files: ClassVar = {
        "dbt_project.yml": "name: shop\nprofile: shop\n"
        "on-run-start: [\"attach if not exists 'files/hooked.duckdb' (read_only)\"]",
        "models/most.sql": "{{ config(materialized='table_function') }} select 4 as most",
        "files/limits.csv": "most\n5\n",
        "lib/verdict_plugin.py": "from dbt.adapters.duckdb.plugins import BasePlugin\n"
        "class Plugin(BasePlugin):\n"
        "    def configure_connection(self, conn):\n"
        "        conn.create_function('stepped', lambda n: n + 2, ['BIGINT'], 'BIGINT')\n",
    }

    def __init__(self, folder, request):
        self.project = DbtProject(folder)
        (folder / "files").mkdir(parents=True)
        for name, most in [("extra", 2), ("hooked", 6)]:
            with duckdb.connect(folder / "files" / f"{name}.duckdb") as connection:
                connection.execute(f"create table limits as select {most} as most")

    def sql(self, statement):
        with duckdb.connect(self.project.lake) as connection:
            connection.execute(statement)

    def vary(self, pick):
        settings = {
            "TimeZone": pick(ZONES),
            "search_path": pick(["low", "high"]),
            "integer_division": pick([True, False]),
            "default_collation": pick(["nocase", "", "noaccent"]),
        }
        options = {
            "default_order": pick(["desc", "asc"]),
            "default_null_order": pick(["nulls_first", "nulls_last"]),
        }
        return {
            "type": "duckdb",
            "path": "shop.duckdb",
            "schema": "verdict",
            "settings": settings,
            "config_options": options,
            "attach": [{"path": "files/extra.duckdb"}],
            "module_paths": ["lib"],
            "plugins": [{"module": "verdict_plugin"}],
        }

    def lakes(self):
        """A caller's connection is left without attachments and plugins, so it has its own test."""
        return [nullcontext(None), nullcontext(self.project.lake)]


class OnPostgres:
    priority = "verdict_types.priority"
    columns: ClassVar = {
        "collated": ('text collate "C"', ["'a'", "'A'", "'B'", "'b'", "'C'"]),
        "place": ("verdict_types.place", ["'(1,low)'", "'(9,high)'", "'(,)'"]),
        "ranks": ("verdict_types.priority[]", ["'{low,high}'", "'{high}'", "'{medium}'"]),
        "day": ("verdict_types.day", ["'2025-02-15'", "'2025-01-15'", "'2025-03-15'"]),
        "caseless": ("verdict_types.citext", ["'a'", "'A'", "'b'"]),
        "span": ("int4range", ["'[1,5)'", "'empty'"]),
        "document": ("jsonb", ["'{\"a\": 1}'", "'{}'"]),
    }
    queries: ClassVar = [
        "select * from MODEL where (place).priority < 'high' or place is null",
        "select * from MODEL where ranks[1] > 'low'",
        "select * from MODEL where day < '01/03/2025'",
        "select * from MODEL where caseless = 'a'",
        "select * from MODEL where span @> n and document ? 'a' and word not like '%\\_%'",
        "select * from MODEL where word <> E'\\'' and cast(interval '1 day' as text) = '1 day'",
        "select distinct on (priority) * from MODEL order by priority",
        "select t from MODEL t, lateral unnest(t.ranks) with ordinality as r(rank, i) where i > 1",
        "table MODEL",
    ]
    files: ClassVar = {}

    def __init__(self, folder, request):
        self.project, self.server = DbtProject(folder), request.getfixturevalue("postgres_server")
        for statement in [
            f"create role verdicts login password '{PASSWORD}' in role publisher",
            "create database verdict owner publisher template template0 "
            "locale_provider icu icu_locale 'en-US'",
        ]:
            self.server.sql(statement, "postgres", "postgres")
        self.sql(
            "create schema verdict_types; set search_path = verdict_types; create extension citext;"
            "create type priority as enum ('low', 'medium', 'high'); create domain day as date;"
            "create type place as (zip int, priority priority)"
        )

    def sql(self, statement):
        self.server.sql(statement, database="verdict")

    def vary(self, pick):
        for name, values in [
            ("timezone", ZONES),
            ("datestyle", ["ISO, DMY", "ISO, MDY"]),
            ("intervalstyle", ["iso_8601", "postgres"]),
        ]:
            self.server.sql(f"alter role verdicts set {name} = '{pick(values)}'", "postgres")
        login = {"dbname": "verdict", "user": "verdicts", "role": "publisher"}
        path = pick(["low", "high,verdict_types"])
        return self.server.output("verdict") | login | {"search_path": path}

    def lakes(self):
        """The last two are of another role than dbt's."""
        url = self.server.url(database="verdict")
        return [nullcontext(None), nullcontext(url), self.server.connect(database="verdict")]


def columns_of(engine):
    return {
        "n": ("int", [str(n) for n in range(9)]),
        "moment": ("timestamptz", MOMENTS),
        "recent": ("timestamptz", ["now()", "now() - interval '5 hours'"]),
        "priority": (engine.priority, ["'low'", "'medium'", "'high'"]),
        "word": ("text", ["'a'", "'B'", "'C'", "'á'", "'c'"]),
        **engine.columns,
    }


def write_profile(engine, output):
    """The default target is in the same database, with a session that must not count."""
    dev = {key: value for key, value in output.items() if key not in ("settings", "search_path")}
    profile = {"shop": {"target": "dev", "outputs": {"dev": dev, "prod": output}}}
    engine.project.write({"profiles.yml": json.dumps(profile)})


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(OnDuckDb, id="duckdb", marks=pytest.mark.xdist_group("verdict")),
        pytest.param(OnPostgres, id="postgres", marks=pytest.mark.xdist_group("postgres")),
    ],
)
def engine(request, tmp_path_factory):
    """Built with no rows, so that every test is green."""
    engine = request.param(tmp_path_factory.mktemp("verdict") / "shop", request)
    listed = ", ".join(f"{name} {kind}" for name, (kind, _) in columns_of(engine).items())
    engine.sql(f"create schema verdict; create table verdict.raw ({listed})")
    for schema, most in [("low", 2), ("high", 6)]:
        engine.sql(f"create schema {schema}; create table {schema}.limits as select {most} as most")
    table = "{{ config(materialized='table') }} "
    files = {
        "dbt_project.yml": "name: shop\nprofile: shop\n",
        "dataraft.yml": "namespace: verdict",
        "models/facts.sql": table + "select * from verdict.raw",
        "models/seen.sql": "select * from {{ ref('facts') }}",
        "models/parents.sql": table + f"select cast('low' as {engine.priority}) as priority",
        "models/properties.yml": "models:" + "".join(PROPERTIES.replace("NAME", m) for m in MODELS),
    }
    for model in MODELS:
        for number, query in enumerate([*QUERIES, *engine.queries]):
            sql = query.replace("MODEL", "{{ ref('NAME') }}").replace("NAME", model)
            files[f"tests/{model}_{number}.sql"] = sql
    engine.project.write(files | engine.files)
    write_profile(engine, engine.vary(lambda values: values[0]))
    engine.project.dbt("build", "-t", "prod")
    return engine


def verdicts_of_dbt(project, folder):
    """In a copy of the project, which keeps the build's artifacts and log as they are."""
    target = project.copy(folder).dbt("test", "-t", "prod", check=False)
    results = json.loads((target / "run_results.json").read_text())["results"]
    tests = [result for result in results if result["unique_id"].startswith("test.")]
    assert {test["status"] for test in tests} <= {"pass", "warn", "fail"}
    return {test["unique_id"]: (test["status"] + "ed", test["failures"]) for test in tests}


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_every_status_and_count_is_that_of_dbt_test(engine, seed, tmp_path):
    chance = random.Random(seed)
    # The first rounds take each value of a setting in turn.
    write_profile(engine, engine.vary(chance.choice if seed > 1 else lambda values: values[seed]))
    rows = [
        ", ".join(
            chance.choice(values) if chance.random() < 0.9 else "null"
            for _, values in columns_of(engine).values()
        )
        for _ in range(chance.choice([2, 12]) if seed > 1 else 40)
    ]
    engine.sql(f"delete from verdict.facts; insert into verdict.facts values ({'), ('.join(rows)})")
    theirs = verdicts_of_dbt(engine.project, tmp_path / "shop")
    build = load_build(engine.project.target)
    assert len(theirs) == 2 * (len(QUERIES) + len(engine.queries) + 7)
    for opened in engine.lakes():
        with opened as lake:
            for model in MODELS:
                tests = build.manifest.tests_by_node[f"model.shop.{model}"]
                tests = label_tests(sorted(tests, key=lambda test: test.unique_id))
                expected = {label: theirs[test.unique_id] for label, test in tests.items()}
                run = dr.publish(lake, build, model, "dbt", stop_on_failure=False)
                report = dr.check(lake, engine.project.target, model, "dbt")
                for quality in (run.quality, report.quality):
                    ours = {c.name: c for c in quality.checks if c.kind == "dbt_test"}
                    assert {n: c.status for n, c in ours.items()} == {
                        n: status for n, (status, _) in expected.items()
                    }
                    counts = {
                        n: c.failed_rows for n, c in ours.items() if c.failed_rows is not None
                    }
                    assert len(counts) == len(ours) - 1  # one has its own `fail_calc`
                    assert counts == {name: expected[name][1] for name in counts}
                is_red = any(status == "failed" for status, _ in expected.values())
                assert run.status == ("blocked" if is_red else "published")
