import json
import random

import msgspec
import pytest
from support.dbt_project import DbtProject

from dataraft_dbt.dbt.artifacts.macros import jinja_words
from dataraft_dbt.dbt.builds.build_result import BuildResult, load_build
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.dbt.project.nodes import resolve_node


def described(build, model="orders"):
    return describe(build, resolve_node(build.manifest, model))


def edit(project, name, old, new):
    text = (project.folder / name).read_bytes().decode()
    assert old in text
    project.write({name: text.replace(old, new)})


def changed(before, after):
    return {key for key in before.upstream if before.upstream[key] != after.upstream[key]}


def test_the_version_ignores_whatever_is_not_the_nodes_code(built, copy):
    for name in ("models/orders.sql", "macros/all.sql", "seeds/people.csv", "seeds/big.csv"):
        edit(copy, name, "\n", "\r\n")
    edit(copy, "macros/all.sql", "14", "0")
    edit(copy, "macros/all.sql", "16", "0")
    edit(copy, "models/report.sql", "count(*)", "1")
    edit(copy, "models/schema.yml", "group: finance,", "tags: [new],")
    edit(copy, "models/schema.yml", "          - unique\n", "")
    (copy.folder / "models/staged.sql").rename(copy.folder / "models/odd folder/staged.sql")
    again = load_build(copy.dbt("build", "-s", "orders", "--vars", "{token: other}"))

    (version, first), (same, second) = described(built), described(again)
    assert (same, second.upstream) == (version, first.upstream)
    assert second.compiled_sql != first.compiled_sql
    assert described(again, "big")[0] == described(built, "big")[0]
    assert second.not_built == ("seed.shop.people",)
    assert "seed.shop.people" in second.warnings[-1]


def test_the_version_is_the_same_in_another_target_and_defer_is_recorded(shop, built, copy):
    edit(copy, "profiles.yml", '"threads": 1', '"schema": "dev"')
    again = load_build(copy.dbt("build", "-s", "+orders", "--defer", "--state", str(shop.target)))
    version, provenance = described(again)
    assert version == described(built)[0]
    assert provenance.deferred
    assert any("--defer" in warning for warning in provenance.warnings)


def test_each_edit_upstream_moves_its_own_digest_and_the_version(built, copy):
    for number in ("11", "12", "13", "15"):
        edit(copy, "macros/all.sql", number, number + "0")
    edit(copy, "models/staged.sql", "select", "/* a comment */ select")
    edit(copy, "seeds/people.csv", "2", "3")
    edit(copy, "seeds/big.csv", "text\nx", "text\ny")
    edit(copy, "models/schema.yml", "rates.csv", "./rates.csv")
    edit(copy, "dbt_project.yml", "{orders:", "{report: {+materialized: table}, orders:")
    again = load_build(copy.dbt("parse"))

    (version, before), (other, after) = described(built, "report"), described(again, "report")
    assert other != version
    macros = ("inner_one", "only_later", "hooked", "duckdb__picked")
    assert changed(before, after) == {f"macro.shop.{name}" for name in macros} | {
        "model.shop.staged",
        "model.shop.report",
        "seed.shop.people",
        "source.shop.raw.rates",
    }
    assert described(again, "big")[0] != described(built, "big")[0]
    assert described(again, "fct")[0] == described(built, "fct")[0]


def from_edited_json(shop, change):
    manifest = json.loads((shop.target / "manifest.json").read_bytes())
    change(manifest)
    results = (shop.target / "run_results.json").read_bytes()
    return BuildResult.from_bytes(json.dumps(manifest).encode(), results)


def test_the_version_moves_with_dbt(shop, built):
    upgraded = from_edited_json(shop, lambda m: m["metadata"].update(dbt_version="9.0.0"))
    assert described(upgraded)[0] != described(built)[0]


@pytest.mark.parametrize("seed", range(3))
def test_order_in_the_manifest_and_having_the_project_change_nothing(shop, built, seed):
    generator = random.Random(seed)

    def shuffle(manifest):
        for node in manifest["nodes"].values():
            generator.shuffle(node["depends_on"].get("nodes", []))
            items = list(node["config"].items())
            node["config"] = dict(generator.sample(items, len(items)), added_by_dbt=None)
        nodes = list(manifest["nodes"].items())
        manifest["nodes"] = dict(generator.sample(nodes, len(nodes)))

    shuffled = from_edited_json(shop, shuffle)
    for model in generator.sample(["orders", "report", "people", "history"], 4):
        assert described(shuffled, model)[0] == described(built, model)[0]


def test_a_large_seed_that_cannot_be_hashed_is_flagged(shop, built):
    assert described(built, "big")[1].warnings == ()
    [warning] = described(from_edited_json(shop, lambda m: None), "big")[1].warnings
    assert "not at hand" in warning


def test_a_seed_edited_after_the_build_is_described_as_built(built, copy):
    edit(copy, "seeds/people.csv", "2", "3")
    assert described(load_build(copy.target))[0] == described(built)[0]


@pytest.mark.parametrize(
    "code",
    [
        "{{ f({'a': {'b': 1}}, wanted()) }} sql",
        "{{ f('}}', wanted()) }} sql",
        "it's sql {%- set x = context['wanted']() -%} sql",
        "{# sql's {{ sql }} #} {{ wanted() }}",
        '{{ f("{{ g() }}", wanted()) }} sql',
    ],
)
def test_macro_names_are_found_in_jinja_and_only_there(code):
    assert {"wanted", "sql"} & set(jinja_words(code)) == {"wanted"}


def test_provenance_holds_names_and_digests_only(shop, built):
    provenance = described(built)[1]
    stored = msgspec.json.encode(provenance).decode()
    assert msgspec.json.decode(stored, type=Provenance) == provenance
    for private in ("s3cret", "hunter2", "select", "rates.csv", str(shop.folder)):
        assert private not in stored
    assert provenance.tests["accepted_values(status)"] == "warn"
    assert provenance.warnings == ("The dbt test accepted_values(status) warned.",)
    assert provenance.parents["model.shop.staged"] == ("seed.shop.people", "source.shop.raw.rates")
    assert provenance.exposures == ("board",)
    assert provenance.built_at < described(built, "report")[1].built_at < built.generated_at


def test_macros_that_dbt_calls_by_itself_count_too(tmp_path):
    macros = (
        "{% macro get_incremental_mine_sql(a) %}select 1{% endmacro %}"
        "{% macro duckdb__create_table_as(t, r, code, language='sql') %}"
        "{% do kwargs %}create table {{ r }} as {{ code }}{% endmacro %}"
        "{% macro generate_alias_name(name, node) %}{{ node.name }}{% endmacro %}"
    )
    model = "{{ config(materialized='incremental', incremental_strategy='mine') }} select 1 id"
    project = DbtProject.create(tmp_path, {"macros/m.sql": macros, "models/orders.sql": model})
    assert described(load_build(project.dbt("build")))[1].upstream.keys() == {
        "model.shop.orders",
        "macro.shop.get_incremental_mine_sql",
        "macro.shop.duckdb__create_table_as",
    }
