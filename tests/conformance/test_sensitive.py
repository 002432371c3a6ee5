"""A value of a sensitive column is in nothing that we write, wherever the mark was made."""

import logging
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandera.pandas as pa
import pytest
from msgspec.structs import replace
from support.dbt_project import DbtProject
from support.documents import examples
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

WORD, NUMBER = "xyzzy", "918273645"
TABLE = "{{ config(materialized='table') }} "
PEOPLE = (
    f"select range as id, 'Leeds' as city, '{WORD}' as \"E Mail\", {NUMBER} as pay, "
    f"{{'zip': '{WORD}'}} as home from range(10)"
)
FILES = {
    "macros/raw.sql": "{% macro load() %} create table raw as " + PEOPLE + "{% endmacro %}",
    "dbt_project.yml": "{name: shop, profile: shop, on-run-start: ['{{ load() }}']}",
    **{f"models/{name}.sql": TABLE + PEOPLE for name in ("plain", "by_meta", "whole", "by_file")},
    "models/downstream.sql": TABLE + "select * from {{ source('landing', 'raw') }}",
    "seeds/hr.csv": "id,mail,wage\n" + f"1,{WORD},{NUMBER}\n" * 10,
    "models/of_seed.sql": TABLE + "select id, 'Leeds' as city, mail as \"E Mail\", wage as pay, "
    "{'zip': mail} as home from {{ ref('hr') }}",
    "models/of_file.sql": TABLE + "select * from {{ ref('by_file') }}",
    "models/aliased.sql": "select id, city, \"E Mail\" as a, pay as b from {{ ref('of_file') }}",
    "models/renamed.sql": TABLE + 'select id, city, upper(a) as "E Mail", b + 0 as pay, '
    "{'zip': a} as home from {{ ref('aliased') }}",
    "models/cleared.sql": TABLE + "select 7 as pay from {{ ref('by_meta') }}",
    "models/inlined.sql": "{{ config(materialized='ephemeral') }} " + PEOPLE,
    "models/orders.sql": TABLE + "select 0 as id, 'open' as state",
    "models/properties.yml": """
sources:
  - name: landing
    schema: main
    tables:
      - name: raw
        columns: &marks
          - {name: '"e mail"', config: {meta: {sensitive: true}}}
          - {name: PAY, config: {meta: {Sensitive: pii}}}
          - {name: home.zip, config: {meta: {sensitive: true}}}
seeds: [{name: hr, config: {meta: {sensitive: true}}}]
models:
  - {name: by_meta, columns: *marks}
  - {name: inlined, columns: *marks}
  - {name: whole, config: {meta: {sensitive: true}}}
  - {name: by_file, config: {meta: {dataraft: {contract: marked.yml}}}}
  - {name: cleared, columns: [{name: pay, config: {meta: {sensitive: false}}}]}
  - name: orders
    data_tests:
""",
    "tests/generic/joined.sql": "{% test joined(model, other) %} select o.state, p.city, p.pay, "
    "p.home.zip from {{ model }} o, {{ other }} p where o.id > 0 {% endtest %}",
    "marked.yml": """
extra_columns: allow
columns: {e mail: {sensitive: true}, "P.Y": {sensitive: true, regex: true, required: false},
          home.zip: {sensitive: true, required: false}}
""",
    "marked.odcs.yml": """
apiVersion: v3.1.0
kind: DataContract
id: people
version: 1.0.0
status: active
schema:
  - name: plain
    properties:
      - {name: contact, physicalName: E MAIL, classification: restricted}
      - {name: pay, classification: confidential}
      - {name: home, properties: [{name: zip, classification: restricted}]}
""",
}
OTHERS = ["ref('by_meta')", "ref('by_file')", "ref('inlined')", "source('landing', 'raw')"]
OTHERS += ["ref('downstream')", "ref('plain')", "raw"]
FILES["models/properties.yml"] += "".join(
    f'      - joined: {{arguments: {{other: "{other}"}}}}\n' for other in OTHERS
)
MAIL = '"E Mail"'
RULES = [
    {"column": "e mail", "pattern": "x"},
    {"column": "PAY", "max": 0},
    {"column": "home", "path": ["zip"], "values": ["a"]},
    {"unique": ["E Mail"]},
    {"check": "cast(home.zip as int) > 0"},
    {"check": f"cast({MAIL} as date) is null"},
    {"query": "select id, home.zip as city, pay + 0 as n from {{ this }}"},
    {"query": "select t.to_json() as x from {{ this }} t"},
    {"query": "select * from {{ this }}"},
    {"measure": "max(pay)", "max": 0},
    {"measure": "select min(pay) from {{ this }}", "max_change": "1%"},
]
OPEN = dr.Contract(columns={}, extra_columns="allow", version="1.0.0")
PANDERA = pa.DataFrameSchema(
    {name: pa.Column(metadata={"sensitive": True}) for name in ("e mail", "pay", "home")}
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("marked") / "shop", FILES)
    project.dbt("build")
    return project


@pytest.fixture
def people(built, tmp_path, monkeypatch):
    warehouse = Warehouse(built.copy(tmp_path / "shop"))
    monkeypatch.chdir(warehouse.project.folder)
    return warehouse


def with_rules(contract, rules, **options):
    added = [dr.Rule(name=f"rule {n}", **keys, **options) for n, keys in enumerate(rules)]
    return replace(contract, rules=[*contract.rules, *added], version="9.0.0")


def has_marker(*things):
    text = " ".join(map(str, things)).lower()
    return WORD in text or NUMBER in text


class Listener(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def written(caplog, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    caplog.set_level(logging.INFO, "snowflake.connector")  # its debug log has each statement
    caplog.set_level(logging.WARNING, "pyhive")  # it logs the statements of the tests themselves
    caplog.set_level(logging.DEBUG)
    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield lambda *arguments: [*outputs(*arguments, server), caplog.text, *capsys.readouterr()]
        server.shutdown()


def outputs(shop, model, contract, listener):
    """Publishes once blocked and once waived, and gathers every output but the rows themselves."""
    url = f"http://127.0.0.1:{listener.server_port}"
    with pytest.raises(dr.DataraftError) as raised:
        shop.publish(None, contract, model, stop_on_failure=True)
    blocked = raised.value.result
    waived = shop.publish(
        None, contract, model, waive={c.name: "x" for c in blocked.quality.failures}
    )
    assert waived.status == "published"
    found = []
    for run in (blocked, waived):
        for notifier in (dr.webhook, dr.slack, dr.openlineage):
            notifier(url)(run)
        found += [run, run.to_dict(), run.record, run.samples()]
    found += [raised.value, dr.check(shop.lake, shop.result, model, contract).samples]
    found += [dr.draft_contract(shop.lake, shop.result, model)]
    found += [dr.diff(shop.lake, model, waived.id, waived.record.previous or waived.id)]
    for table in (
        ("_dataraft", "entries"),
        ("_dataraft", "events"),
        ("_dataraft_store", "samples"),
    ):
        found += shop.sql(f"select * from {shop.name(*table)}")
    assert len(listener.heard) == 8
    dr.mirror(shop.lake, "mirror")
    found += [dr.get_run("mirror", model).record]
    found += [p.read_text() for p in Path("mirror").rglob("*.json*")]
    for words in (f"show {model} --rows", f"history {model} --json", "report --rows page.html"):
        assert main(words.split()) == 0
    return [*found, Path("page.html").read_text(), *listener.heard]


@pytest.mark.parametrize(
    ("model", "marked_by"),
    [
        ("plain", "marked.yml"),
        ("plain", "marked.odcs.yml"),
        ("plain", PANDERA),
        *[(model, OPEN) for model in ("by_meta", "whole", "by_file", "downstream")],
        *[(model, OPEN) for model in ("of_seed", "of_file", "renamed")],
    ],
    ids=lambda given: given if isinstance(given, str) else type(given).__name__,
)
def test_a_planted_value_is_in_nothing_that_we_write(people, model, marked_by, request, written):
    rules = random.Random(request.node.name).sample(RULES[:-1], 7) + RULES[-1:]
    contract = with_rules(dr.load_contract(marked_by), rules)
    people.publish(PEOPLE.replace(NUMBER, "100"), replace(contract, rules=()), model)
    people.put(PEOPLE, model)
    found = written(people, model, contract)
    assert [text for text in found if has_marker(text)] == []
    assert "918273545" not in str(found)  # by how many percent the measure moved


def test_without_a_mark_the_same_search_finds_it(people, written):
    found = written(people, "plain", with_rules(OPEN, RULES))
    assert sum(map(has_marker, found)) >= 6


def test_it_holds_on_every_engine(warehouse, written, monkeypatch):
    monkeypatch.chdir(warehouse.project.folder)
    warehouse.put(f"(values (1, '{WORD}', {NUMBER}), (2, '{WORD}', {NUMBER})) t(id, email, pay)")
    marked = {name: dr.Column(sensitive=True) for name in ("EMAIL", "pay")}
    rules = [
        {"unique": ["email"]},
        {"check": "cast(email as int) > 0"},
        {"query": "select id, upper(email) as e from {{ this }}"},
        {"measure": "max(pay)", "max": 0},
    ]
    contract = with_rules(replace(OPEN, columns=marked, dialect=warehouse.engine), rules)
    assert not has_marker(*written(warehouse, "orders", contract))
    assert [s.columns for s in dr.get_run(warehouse.lake, "orders").samples()] == [("id",)]


def test_a_mark_outlasts_its_contract_until_a_release_without_it_is_current(people):
    people.publish(None, Path("marked.yml"), "plain")
    contract = with_rules(OPEN, RULES[:2], severity="warn")
    assert not has_marker(dr.draft_contract(people.lake, people.result, "plain"))
    assert not has_marker(people.publish(None, contract, "plain").samples())
    assert has_marker(people.publish(None, contract, "plain").samples())


def test_a_later_mark_hides_the_samples_that_are_stored(people):
    first = people.publish(None, with_rules(replace(OPEN, key=["id"]), RULES), "plain")
    assert has_marker(first.samples())
    people.publish(None, Path("marked.yml"), "plain")
    assert main(["report", "--rows", "page.html"]) == 0
    assert not has_marker(first.samples(), Path("page.html").read_text())
    assert {sample.columns for sample in first.samples()} == {("id",)}


@pytest.mark.parametrize("was_published", [True, False])
def test_and_those_of_other_assets_that_read_the_column(people, was_published):
    def shown(run):
        return {sample.check for sample in run.samples()}

    if was_published:
        people.publish(None, OPEN, "plain")
    people.publish(None, None, "by_meta")
    names = ["by_meta", "plain"] if was_published else ["by_meta"]
    queries = [{"query": f"select id, pay from {{{{ asset('{name}') }}}}"} for name in names]
    by_rules = people.publish(None, with_rules(OPEN, queries))
    by_tests = people.publish("select 1 as id, 'open' as state", "dbt")
    assert (has_marker(by_rules.samples()), has_marker(by_tests.samples())) == (was_published, True)
    tests = shown(by_tests)
    people.publish(None, Path("marked.yml"), "plain")
    people.publish(PEOPLE + " limit 5", None, "by_meta")  # which marks nothing new
    assert not has_marker(by_rules.samples(), by_tests.samples())
    assert shown(by_rules) == {"rule 0"}
    assert len(tests - shown(by_tests)) == 1


def test_another_asset_keeps_its_marks_whether_released_or_live(people):
    people.publish(None, Path("marked.yml"), "plain")
    queries = [
        f"select state, p.* from {{{{ this }}}}, {{{{ asset('{name}') }}}} p where city <> '' "
        f"and pay > 0 and {MAIL} = home.zip"
        for name in ("plain", "by_meta", "by_file")
    ]
    contract = with_rules(OPEN, [{"query": sql} for sql in queries])
    samples = dr.check(people.lake, people.result, "orders", contract).samples
    assert [sample.columns for sample in samples] == [("state", "city")] * 3


def test_a_dbt_test_shows_only_the_safe_columns_of_all_that_it_reads(people):
    people.publish(None, Path("marked.yml"), "plain")
    run = people.publish("select 1 as id, 'open' as state", "dbt")
    shown = sorted(sample.columns for sample in run.samples())
    # A table that is named without its schema could be any.
    assert shown == [("state",), *[("state", "city")] * 6]


def test_a_contract_that_cannot_be_read_may_mark_anything(people):
    people.project.write({"marked.yml": "columns: ["})
    text = dr.draft_contract(people.lake, people.result, "by_file")
    assert "mark sensitive columns by hand" in text
    assert not has_marker(text, people.publish(None, with_rules(OPEN, RULES), "by_file").samples())


def test_a_draft_carries_the_marks_and_false_ends_one_from_upstream(people):
    for model, marked in [("by_file", ["E Mail", "pay", "home"]), ("cleared", [])]:
        text = dr.draft_contract(people.lake, people.result, model)
        columns = dr.load_contract(people.contract(text)).columns
        assert [name for name, column in columns.items() if column.sensitive] == marked
    assert "# max: 7" in text


def test_a_changed_limit_of_a_marked_column_is_named_without_its_values():
    old, new = (
        dr.Contract(columns={"name": dr.Column(excluded=values, sensitive=True)})
        for values in (["a", WORD], ["a"])
    )
    assert dr.compare_contracts(old, new).loosened == ("name.excluded changed",)


def test_nor_if_only_dbt_marks_the_column(people):
    contracts = [
        replace(OPEN, columns={"pay": dr.Column(excluded=values)}, version=f"1.{len(values)}")
        for values in ([1, int(NUMBER) + 1], [1])
    ]
    run = [people.publish(None, contract, "by_meta") for contract in contracts][-1]
    assert run.quality.check("breaking_change").detail == "Loosened: pay.excluded changed"
    assert dr.diff(people.lake, "by_meta").contract.loosened == ("pay.excluded changed",)


def test_the_labels_of_an_enum_are_its_values(people, capsys):
    table = "select 'a'::enum({0}) as pay, ['a']::enum({0})[] as home"
    people.publish(table.format(f"'a', 'it''s {WORD}'"), None, "by_meta")
    contract = replace(OPEN, columns={"pay": dr.Column(type="date")})
    contract = with_rules(contract, [{"check": "sqrt(home) > 0"}])
    waive = dict.fromkeys(["pay.type", "rule 0", "breaking_change"], "x")
    run = people.publish(table.format(f"'a', '{WORD}'"), contract, "by_meta", waive=waive)
    assert run.quality.check("pay.type").detail.endswith("the column is ENUM(...)")
    changes = dr.diff(people.lake, "by_meta")
    assert "column pay went from ENUM(...) to ENUM(...)" in changes.schema
    draft = dr.draft_contract(people.lake, people.result, "by_meta")
    assert "type: enum[]" in draft
    assert main(["report", "--rows", "page.html"]) == main(["show", "by_meta"]) == 0
    found = [run.to_dict(), run.samples(), changes, draft, dr.dbt_sources(people.lake)]
    found += [Path("page.html").read_text(), capsys.readouterr()]
    assert [text for text in found if has_marker(text)] == []


def test_a_view_that_fails_on_a_marked_value_does_not_quote_it(people):
    people.sql(f"drop table by_meta; create view by_meta as select {MAIL}::int as pay from raw")
    for attempt in (dr.publish, dr.draft_contract):
        with pytest.raises(dr.LakeError) as raised:
            attempt(people.lake, people.result, "by_meta")
        assert not has_marker(raised.value)


def test_the_manual(people):
    [contract] = examples("access.md#Sensitive values", "yaml")
    run = people.publish(f"select 1 as id, 'Leeds' as city, '{WORD}' as email", contract)
    assert [(sample.columns, sample.rows) for sample in run.samples()] == [
        (("id", "town"), (("1", "LEEDS"),))
    ]
