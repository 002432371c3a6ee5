"""A mark flows downstream through models' SQL, wherever it was made."""

import json
import random

import pytest
from support.team import on

import dataraft_dbt as dr
from dataraft_dbt.checks import column_lineage

WORD = "xyzzy"
PEOPLE = f"select 'open' as a, '{WORD}' as b, 'free' as c from range(10)"
MARKED = "{extra_columns: allow, columns: {b: {sensitive: true}}}"
META = {"config": {"meta": {"sensitive": True}}}
FAILING = "{extra_columns: allow, columns: {a: {values: [x]}, b: {values: [x]}, c: {values: [x]}}}"


def build(team, models, properties=()):
    files = {f"models/{name}.sql": sql for name, sql in {"staff": PEOPLE, **models}.items()}
    files |= {"marked.yml": MARKED, "failing.yml": FAILING}
    team.write(files | {"models/more.yml": json.dumps({"models": list(properties)})})
    team.plain(f"build -s staff {' '.join(models)}")


def withheld(team, model):
    text = dr.draft_contract(None, team.target, model)
    assert WORD not in text.lower()
    columns = dr.load_contract(team.write({"draft.yml": text}).folder / "draft.yml").columns
    return {name for name, column in columns.items() if column.sensitive}


def by_meta():
    return {"name": "staff", "columns": [{"name": "b", **META}]}


@pytest.mark.parametrize("place", ["meta", "whole", "contract", "ledger"])
def test_just_the_columns_that_are_made_of_a_marked_one_are_withheld(team, place):
    chance = random.Random(place)
    marked = {"staff": set("abc" if place == "whole" else "b")}
    models, kinds = {}, {}
    for number in range(10):
        name, parent = f"m{number}", chance.choice(list(marked)[-3:])
        made_of = {c: chance.sample("abc", chance.choice([0, 1, 1, 1, 2])) for c in "abc"}
        # New names in every model, so that a mark never passes by name alone.
        prefix = "" if parent == "staff" else parent
        items = [
            " || ".join(["''", *(f"upper({prefix}{part})" for part in parts)]) + f" as {name}{c}"
            for c, parts in made_of.items()
        ]
        kinds[name] = chance.choice(["table", "view", "ephemeral"])
        models[name] = (
            f"{{{{ config(materialized='{kinds[name]}') }}}} "
            f"select {', '.join(items)} from {{{{ ref('{parent}') }}}}"
        )
        marked[name] = {c for c, parts in made_of.items() if marked[parent] & set(parts)}
    own_contract = {"config": {"meta": {"dataraft": {"contract": "marked.yml"}}}}
    said = {"meta": by_meta(), "whole": META, "contract": own_contract, "ledger": {}}[place]
    build(team, models, [{"name": "staff", **said}])
    if place == "ledger":
        assert team.publish("staff --contract marked.yml") == ["staff"]
    for name in (name for name, kind in kinds.items() if kind != "ephemeral"):
        assert withheld(team, name) == {name + c for c in marked[name]}, name


@on("1.11", "2")
def test_what_cannot_be_proved_is_withheld_until_a_column_says_false(team):
    renamed = "select a, b as x from {{ ref('staff') }}"
    models = {
        "hashed": "select a, md5(b) as x from {{ ref('staff') }}",
        "of_hashed": "select a, x, x as y from {{ ref('hashed') }}",
        "unparsed": "select a, b as x from {{ ref('staff') }} using sample 100% (system) "
        "union all by name select 'open' as a",
        "hooked": "{{ config(post_hook='update {{ this }} set a = x') }} " + renamed,
        "analyzed": "{{ config(post_hook='analyze {{ this }}') }} " + renamed,
        "growing": "{{ config(materialized='incremental') }} " + renamed + "{% if is_incremental() "
        "%} where a not in (select a from {{ this }}) {% endif %}",
    }
    cleared = {"name": "x", "config": {"meta": {"sensitive": False}}}
    build(team, models, [by_meta(), {"name": "hashed", "columns": [cleared]}])
    team.plain("build -s staff+")
    assert {name: "".join(sorted(withheld(team, name))) for name in models} == {
        "hashed": "",
        "of_hashed": "",
        "unparsed": "ax",
        "hooked": "ax",
        "analyzed": "x",
        "growing": "ax",
    }
    file = team.target / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["nodes"]["model.shop.analyzed"]["compiled_code"] = None
    manifest["nodes"]["model.shop.hashed"]["compiled_code"] = "select ("
    file.write_text(json.dumps(manifest))
    assert (withheld(team, "analyzed"), withheld(team, "hashed")) == ({"a", "x"}, {"a"})


def test_rows_that_outlast_the_sql_that_exposed_a_mark_are_withheld(team):
    kinds = {"kept": "incremental", "unhooked": "incremental", "fresh": "table"}
    select = "select a, %s as x, 1 as c from {{ ref('staff') }}"

    def write(column, unhooked):
        sql = select % column
        models = dict.fromkeys(kinds, sql) | {"unhooked": unhooked or sql}
        for name, kind in kinds.items():
            config = f"{{{{ config(materialized='{kind}') }}}}"
            team.write({f"models/{name}.sql": f"{config} {models[name]}"})
        team.write(
            {
                "snapshots/past.sql": "{% snapshot past %}{{ config(strategy='check', "
                f"unique_key='a', check_cols='all') }}}} select distinct * from ({sql}) "
                "{% endsnapshot %}"
            }
        )

    write("b", None)
    cleared = {"name": "a", "config": {"meta": {"sensitive": False}}}
    build(team, {}, [by_meta(), {"name": "kept", "columns": [cleared]}])
    team.plain("build -s staff+")
    assert team.publish("unhooked") == ["unhooked"]
    write("'masked'", "select 'open' as a, 'masked' as x, 1 as c")
    team.plain("compile -s staff+")
    assert withheld(team, "fresh") == {"a", "x", "c"}
    team.plain("build -s staff+ unhooked")
    assert withheld(team, "fresh") == set()
    assert withheld(team, "kept") == {"x", "c"}
    assert withheld(team, "unhooked") == {"a", "x", "c"} <= withheld(team, "past")
    contract = dr.Contract(columns={"x": dr.Column(values=["masked"])}, extra_columns="allow")
    for model in ("kept", "unhooked", "past"):
        run = dr.publish(None, team.target, model, contract, stop_on_failure=False)
        assert run.status == "blocked"
        assert WORD not in repr(run.samples())


def test_a_table_is_withheld_once_what_it_read_has_been_masked_and_built_again(team):
    middle = "select a, %s as x from {{ ref('staff') }}"
    build(team, {"middle": middle % "b", "last": "from {{ ref('middle') }}"}, [by_meta()])
    team.write({"models/last.sql": "select a, x from {{ ref('middle') }}"})
    team.run("run -s staff+", "run -s scratch")
    assert withheld(team, "last") == {"x"}
    team.write({"models/middle.sql": middle % "'masked'"}).run("run -s middle")
    assert (withheld(team, "middle"), withheld(team, "last")) == (set(), {"a", "x"})


@on("1.11")
def test_a_python_model_is_withheld(team):
    team.write({"models/py.py": "def model(dbt, session):\n    return dbt.ref('staff')\n"})
    build(team, {}, [by_meta()])
    team.plain("build -s +py")
    assert withheld(team, "py") == {"a", "b", "c"}


def test_a_contract_that_is_passed_marks_the_rest_of_its_bundle(team):
    build(team, {"swapped": "select b as a, c as b, c from {{ ref('staff') }}"})
    contracts = {"staff": "marked.yml", "swapped": "failing.yml"}
    runs = dr.publish_bundle(None, team.target, contracts, stop_on_failure=False).runs
    assert {sample.columns for sample in runs["swapped"].samples()} == {("b",), ("c",)}


def test_samples_from_before_a_mark_upstream_are_hidden_by_the_next_run(team):
    models = {"down": "select a, c as b, b as c from {{ ref('staff') }}"}
    build(team, models)
    old = dr.publish(None, team.target, "down", "failing.yml", stop_on_failure=False)
    assert WORD in repr(dr.get_run(None, "down", old.id).samples())
    build(team, models, [by_meta()])
    for _ in range(2):
        assert team.publish("down") == ["down"]
        shown = repr(dr.get_run(None, "down", old.id).samples())
        assert (WORD in shown, "open" in shown) == (False, True)


def test_only_a_publication_that_has_a_value_to_show_traces(team, monkeypatch):
    models = {
        "down": "select a, b as x from {{ ref('staff') }}",
        "labelled": f"select b::enum('{WORD}') as x from {{{{ ref('staff') }}}}",
    }
    build(team, models, [by_meta()])
    columns = {"a": dr.Column(values=["open"]), "x": dr.Column(pattern=".*")}
    with monkeypatch.context() as patch:
        patch.delattr(column_lineage, "trace")
        assert dr.publish(None, team.target, "down", dr.Contract(columns=columns)).rows == 10
    assert team.publish("labelled") == ["labelled"]
    team.dataraft("report page.html")
    page = (team.folder / "page.html").read_text()
    assert "ENUM(...)" in page
    assert WORD not in page
