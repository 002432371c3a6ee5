"""The key that `diff` finds in what a real dbt project declares."""

import pytest
from support.dbt_project import DbtProject
from support.team import on

import dataraft_dbt as dr
from dataraft_dbt.dbt.gate import node_provenance
from dataraft_dbt.dbt.project.keys import declared_keys

ROWS = (
    "select range as id, range // 2 as shop, range & 1 as \"Line No\", 'n' || range as code, "
    "case when range = 0 then {{ env_var('BATCH', '0') }} else 0 end as amount from range(4)"
)
INCREMENTAL = "{{ config(materialized='incremental', unique_key=%s) }}" + ROWS
COMBINATION = """
{% test unique_combination_of_columns(model, combination_of_columns) %}
select 1 from {{ model }} group by {{ combination_of_columns | join(', ') }} having count(*) > 1
{% endtest %}
"""
PROPERTIES = """
models:
  - name: tested
    columns:
      - {name: code, data_tests: [unique]}
      - {name: ID, data_tests: [unique, not_null]}
  - name: combined
    data_tests:
      - dbt_utils.unique_combination_of_columns:
          arguments: {combination_of_columns: [SHOP, '"Line No"']}
  - name: joined
    data_tests:
      - unique: {arguments: {column_name: "(shop || '-hush, it''s' || code)"}}
      - unique: {arguments: {column_name: "coalesce(code, 'hush')"}}
  - name: constrained
    constraints: [{type: primary_key, columns: [shop, code]}]
    columns: [{name: id, data_tests: [unique, not_null]}]
  - name: filtered
    columns:
      - {name: shop, data_tests: [{unique: {config: {where: "id in (0, 2)"}}}]}
  - name: warned
    columns:
      - {name: shop, data_tests: [not_null, {unique: {config: {severity: warn}}}]}
      - {name: code, data_tests: [{unique: {config: {where: "id > 1"}}}]}
snapshots:
  - name: versions
    columns: [{name: id, data_tests: [{unique: {config: {where: dbt_valid_to is null}}}]}]
"""
SNAPSHOT = (
    "{%% snapshot %s %%}{{ config(unique_key=%s, strategy='check', check_cols=['amount']%s) }}"
    "select * from {{ ref('tested') }}{%% endsnapshot %%}"
)
RENAMED = ", snapshot_meta_column_names={'dbt_valid_from': 'since'}"
TABLES = ("tested", "combined", "joined", "constrained", "filtered", "warned", "bare")
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {shop: {+materialized: table}}\n",
    "dbt_packages/dbt_utils/dbt_project.yml": "name: dbt_utils\nversion: '1.0.0'\n",
    "dbt_packages/dbt_utils/macros/combination.sql": COMBINATION,
    "models/keys.yml": PROPERTIES,
    **{f"models/{name}.sql": ROWS for name in TABLES},
    "models/merged.sql": INCREMENTAL % "['shop', 'code']",
    "models/by_partition.sql": INCREMENTAL % "'shop'",
    "snapshots/versions.sql": SNAPSHOT % ("versions", "'id'", ""),
    "snapshots/renamed.sql": SNAPSHOT % ("renamed", "['shop', 'code']", RENAMED),
}
KEYS = {
    "tested": ("id",),
    "combined": ("shop", "Line No"),
    "joined": ("shop", "code"),
    "constrained": ("shop", "code"),
    "merged": ("shop", "code"),
    "warned": ("code",),
    "filtered": (),
    "by_partition": (),
    "bare": (),
    "versions": ("id", "dbt_valid_from"),
    "renamed": ("shop", "code", "since"),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two builds, between which one amount changed. Each is also released as `old_<model>`, with
    a marker that lists no keys.
    """
    project = DbtProject.create(tmp_path_factory.mktemp("keys") / "shop", FILES)
    for batch in "01":
        project.dbt("build", env={"BATCH": batch})
        dr.publish_bundle(None, project.target, list(KEYS))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(node_provenance, "declared_keys", lambda *_: ())
            for model in ("tested", "versions"):
                dr.publish(None, project.target, model, asset=f"old_{model}")
    return project


@pytest.mark.parametrize(
    ("asset", "key"), [*KEYS.items(), ("old_tested", ("id",)), ("old_versions", ("dbt_scd_id",))]
)
def test_the_key_is_found_without_a_contract(project, asset, key):
    rows = dr.diff(project.lake, asset).rows
    counts = (rows.added, rows.removed, rows.changed_by_column)
    assert rows.key == key
    if asset in ("versions", "renamed", "old_versions"):
        assert counts == (1, 0, {"dbt_valid_to": 1})
    else:
        assert counts == ((0, 0, {"amount": 1}) if key else (1, 1, {}))
    release = dr.source_release(project.lake, asset).release
    unfit = (f"not by shop: it repeats or is NULL in release {release}",)
    assert rows.unfit_keys == (unfit if asset in ("warned", "filtered", "by_partition") else ())


def test_a_marker_has_the_names_of_a_key_but_no_text(project):
    release = dr.source_release(project.lake, "joined").release
    assert dr.get_run(project.lake, "joined", release).provenance.keys == (("shop", "code"),)


def test_check_against_finds_the_same_keys(project, tmp_path):
    project = project.copy(tmp_path / "shop")
    project.dbt("build", env={"BATCH": "2"})
    found = dr.check_against(None, project.target, "prod", list(KEYS))
    assert {name: one.diff.rows.key for name, one in found.assets.items()} == KEYS


def test_a_contracts_key_comes_first_while_it_is_one(warehouse):
    contract = "{columns: {id: {}, code: {}, n: {}}, key: [code]}"
    first = warehouse.publish("(values (1, 'a', 0), (2, 'a', 0)) t(id, code, n)", None, "payments")
    for n in (1, 2):
        query = f"(values (1, 'a', {n}), (2, 'b', 0)) t(id, code, n)"
        warehouse.publish(query, contract, "payments")
    id_, code, n = (field.name for field in first.record.fields)  # in the engine's case
    rows = dr.diff(warehouse.lake, "payments").rows
    assert (rows.key, rows.changed_by_column) == ((code,), {n: 1})
    rows = dr.diff(warehouse.lake, "payments", first.id).rows
    assert (rows.key, rows.changed_by_column) == ((id_,), {n: 1, code: 1})
    assert rows.unfit_keys == (f"not by {code}: it repeats or is NULL in release {first.id}",)


def test_a_key_that_one_release_lacks_is_passed_over(shop):
    shop.publish("select 1 as n", model="payments")
    shop.publish("select 1 as n, 1 as id", model="payments")
    rows = dr.diff(shop.lake, "payments").rows
    assert (rows.unchanged, rows.unfit_keys) == (1, ("not by id: id is not on both sides",))


@on("1.12", "2", "fusion")
def test_later_versions_of_dbt_declare_the_same(team):
    files = {name: text for name, text in FILES.items() if not name.startswith("dbt_packages")}
    files["models/keys.yml"] = PROPERTIES.replace("dbt_utils.", "")
    team.write(files | {"macros/combination.sql": COMBINATION}).run("build")
    assert team.publish(" ".join(KEYS)) == sorted(KEYS)
    for asset, key in KEYS.items():
        release = dr.source_release(team.lake, asset).release
        assert dr.diff(team.lake, asset, release).rows.key == key


def test_a_key_may_have_a_name_in_backticks(shop):
    manifest = shop.result.manifest
    node = manifest.nodes["model.shop.payments"]
    node.config["unique_key"] = "`Line No` || '-' || id"
    assert ("Line No", "id") in declared_keys(manifest, node)
