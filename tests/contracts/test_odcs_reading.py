"""An ODCS contract gives the standard's verdict."""

import pytest
from support.odcs import HEAD, odcs, read, shared

import dataraft_dbt as dr
from dataraft_dbt.contracts.model import to_data
from dataraft_dbt.contracts.odcs.reader import odcs_tables, read_odcs
from dataraft_dbt.documents.yaml_text import read_yaml

IDS = "(values (1),(null)) t(id)"
TWO_TABLES = (
    HEAD.format(version="v3.1.0")
    + """schema:
- {name: orders, physicalName: orders_v1, properties: [{name: a}]}
- {name: sales, physicalName: orders, properties: [{name: b}]}
"""
)


def quality(*rules, keys=""):
    return odcs(f"{{name: id, {keys} quality: [{', '.join(f'{{{r}}}' for r in rules)}]}}")


def statuses(shop, select, contract):
    return {c.name: c.status for c in shop.publish(select, contract).quality.checks}


def test_primary_key_properties_are_one_key_without_nulls(shop):
    contract = odcs("{name: cart, primaryKey: true}, {name: pos, primaryKey: true}")
    rows = "(values (7,1),(7,2),(8,1){}) t(cart,pos)"
    assert shop.failures(rows.format(""), contract) == {}
    assert shop.failures(rows.format(",(7,1)"), contract) == {"key": 2}
    assert shop.failures(rows.format(",(8,null)"), contract) == {"key": 1}


def test_the_key_follows_its_positions():
    part = "{{name: {}, primaryKey: true, primaryKeyPosition: {}}}".format
    assert odcs(f"{part('c', -1)}, {part('b', 2)}, {part('a', 1)}").key == ("a", "b", "c")


def test_nulls_extra_columns_and_no_rows_pass_unless_forbidden(shop):
    contract = odcs("{name: id, unique: true}")
    assert shop.failures("(values (null::int,1),(null,2)) t(id,x)", contract) == {}
    assert shop.failures("select 1 id, 1 x where false", contract) == {}
    assert "id.exists" in shop.failures("select 1 other", contract)
    assert shop.failures(IDS, odcs("{name: id, required: true}"))["id.not_null"] == 1


def test_a_pattern_is_a_search(shop):
    contract = odcs("{name: code, logicalTypeOptions: {pattern: '[A-Z]{2}[0-9]{2}'}}")
    rows = "(values ('AB12'),('AB12x'),('xAB12'),('nope')) t(code)"
    assert shop.failures(rows, contract) == {"code.search": 1}


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("metric: nullValues, mustBe: 0", "id.nullValues"),
        (
            "type: sql, query: 'select count(*) from {object} where {property} is null', mustBe: 0",
            "id.sql",
        ),
        (
            "type: sql, query: 'select count(*) from \"${table}\" where ${column} is null;',"
            " mustBe: 0",
            "id.sql",
        ),
        ("rule: nullCheck", "id.nullCheck"),
    ],
)
def test_zero_is_a_threshold(shop, rule, name):
    assert shop.failures(IDS, quality(rule)) == {name: 1}


def test_only_the_mild_severities_warn(shop):
    words = ["warning", "Info", "error", "critical"]
    rules = [f"name: {w}, metric: nullValues, mustBe: 0, severity: {w}" for w in words]
    assert shop.publish(IDS, quality(*rules[:2])).quality == "warned"
    assert shop.failures(IDS, quality(*rules)) == {"error": 1, "critical": 1}


def test_a_custom_rule_stops_a_release_until_waived_and_prose_never_passes(shop):
    contract = quality(
        "type: custom, engine: soda, implementation: x", "type: text, description: Be nice"
    )
    assert shop.failures(IDS, contract) == {"id.custom": "error"}
    run = shop.publish(IDS, contract, waive={"id.custom": "soda runs it"})
    assert run.status == "published"
    assert run.quality.check("id.custom").status == "waived"
    assert run.quality.check("id.text").status == "not_enforced"


@pytest.mark.parametrize("server", ["duckdb", "postgres", "snowflake", "bigquery", "sqlserver"])
def test_every_operator_judges_every_metric(shop, server):
    """Each of the measures is 2 of the 8 rows."""
    rows = "(values ('a'),('a'),('a'),('b'),('b'),('N/A'),(null),(null)) t(id)"
    measures = [
        "metric: nullValues",
        "metric: missingValues, arguments: {missingValues: [null, '']}",
        "metric: invalidValues, arguments: {validValues: [a, N/A, null]}",
        "metric: duplicateValues",
        "type: sql, query: 'select count(*) from {object} where id is null'",
        "type: sql, query: 'select count(*) - count(orders.id) from orders'",
    ]
    if server != "sqlserver":
        measures.append("metric: invalidValues, arguments: {pattern: '[aA]'}")
    verdicts = {
        "mustBe: 2": True, "mustBe: 0": False, "mustBe: 3": False,
        "mustNotBe: 2": False, "mustNotBe: 0": True,
        "mustBeGreaterThan: 2": False, "mustBeGreaterOrEqualTo: 2": True,
        "mustBeLessThan: 2": False, "mustBeLessThan: 2.5": True, "mustBeLessThan: 0": False,
        "mustBeLessOrEqualTo: 2": True, "mustBeLessOrEqualTo: 1.5": False,
        "mustBeBetween: [1, 3]": True, "mustBeBetween: [2, 3]": False,
        "mustNotBeBetween: [1, 3]": False, "mustNotBeBetween: [2, 3]": True,
        "mustBeGreaterThan: 1, mustBeLessThan: 2": False,
    }  # fmt: skip
    shares = {"mustBe: 25": True, "mustBeLessThan: 25": False, "mustBeLessOrEqualTo: 25": True}
    cases = [(f"{m}, {o}", holds) for m in measures for o, holds in verdicts.items()]
    cases += [(f"{m}, {o}, unit: percent", h) for m in measures[:4] for o, h in shares.items()]
    rules = ", ".join(f"{{name: r{i}, {rule}}}" for i, (rule, _) in enumerate(cases))
    top = f"servers: [{{server: s, type: {server}}}]"
    found = statuses(shop, rows, odcs(f"{{name: id, quality: [{rules}]}}", top=top))
    assert {rule: found[f"r{i}"] for i, (rule, _) in enumerate(cases)} == {
        rule: "passed" if holds else "failed" for rule, holds in cases
    }


def test_table_rules_count_rows_and_repeated_combinations(shop):
    contract = odcs(
        "{name: First, physicalName: a}, {name: b}",
        "quality: [{metric: rowCount, mustBeBetween: [3, 5]}, {metric: rowCount, mustNotBe: 3},"
        " {metric: duplicateValues, arguments: {properties: [First, b]}, mustBe: 0}]",
    )
    assert shop.failures("(values (1,1),(1,1),(1,2)) t(a,b)", contract) == {
        "rows.min": None,
        "rowCount": None,
        "duplicateValues": 2,
    }


def test_markers_that_a_column_cannot_hold_do_not_stop_the_rule(shop):
    rule = "metric: missingValues, arguments: {missingValues: ['', N/A, -1]}, mustBe: 0"
    contract = quality(rule, keys="logicalType: integer,")
    assert shop.failures("(values (1),(-1),(null)) t(id)", contract) == {"id.missingValues": 2}


def test_each_version_has_its_own_spelling(shop):
    rows = "(values (0),(1),(5)) t(id)"
    old = "{name: id, logicalTypeOptions: {minimum: 0, exclusiveMinimum: true, maximum: 5,"
    old += " exclusiveMaximum: false}, quality: [{rule: validValues, validValues: [0, 1]}]}"
    new = "{name: id, logicalTypeOptions: {exclusiveMinimum: 0, maximum: 5},"
    new += " enum: [{value: 0}, {value: 1, label: one}]}, {name: total, semanticType: measure}"
    expected = {"id.above": 1, "id.values": 1}
    assert shop.failures(rows, odcs(old, version="v3.0.2")) == expected
    assert shop.failures(rows, odcs(new, version="v3.2.0")) == expected


def test_yaml_words_stay_text(shop):
    rule = "metric: invalidValues, arguments: {validValues: [SE, NO, 1.10]}, mustBe: 0"
    rows = "(values ('NO'),('1.10'),('false'),('1.1')) t(id)"
    assert shop.failures(rows, quality(rule)) == {"id.values": 2}


def test_the_physical_type_decides_where_it_is_known_and_else_the_logical(shop):
    cases = [
        ("logicalType: integer", "1::bigint", True),
        ("logicalType: integer", "1.5", False),
        ("logicalType: integer, physicalType: INTEGER", "1::bigint", False),
        ("logicalType: number, physicalType: 'NUMBER(38,0)'", "1", True),
        ("logicalType: number, physicalType: 'NUMBER(38,0)'", "'1'", False),
        ("logicalType: number, physicalType: serial", "1", True),
        ("logicalType: string", "uuid()", True),
        ("logicalType: string, physicalType: 'varchar[2]'", "'ab'", True),
        ("logicalType: string, physicalType: 'varchar(2)'", "'abc'", False),
        ("logicalType: date", "timestamp '2020-01-01'", False),
        ("logicalType: timestamp", "now()", True),
        ("logicalType: timestamp, logicalTypeOptions: {timezone: false}", "now()", False),
        ("logicalType: array", "[1]", True),
        ("logicalType: object", "{'a': 1}", True),
    ]
    contract = odcs(", ".join(f"{{name: c{i}, {case[0]}}}" for i, case in enumerate(cases)))
    select = "select " + ", ".join(f"{case[1]} c{i}" for i, case in enumerate(cases))
    found = statuses(shop, select, contract)
    assert [found[f"c{i}.type"] == "passed" for i in range(len(cases))] == [c[2] for c in cases]
    assert found["c3.physicalType"] == "not_enforced"


def test_another_engines_physical_type_is_listed_and_its_sql_is_translated(shop):
    rule = (
        "{type: sql, query: 'select count_if(iff(id > 1, true, false)) from {object}', mustBe: 1}"
    )
    contract = odcs(
        f"{{name: id, logicalType: integer, physicalType: int, quality: [{rule}]}}",
        top="servers: [{server: s, type: snowflake}]",
    )
    found = statuses(shop, "(values (1::bigint),(2)) t(id)", contract)
    assert found == {
        "id.exists": "passed",
        "id.type": "passed",
        "id.physicalType": "not_enforced",
        "id.sql": "passed",
    }


def test_a_bound_without_an_offset_is_in_the_default_time_zone(shop):
    options = "{minimum: '2020-06-01 10:00:00', timezone: true, defaultTimezone: Australia/Sydney}"
    contract = odcs(f"{{name: t, logicalType: timestamp, logicalTypeOptions: {options}}}")
    rows = "(values (timestamptz '2020-06-01 00:00:00+00'),('2020-05-31 23:59:59+00')) t(t)"
    assert shop.failures(rows, contract) == {"t.min": 1}


ADDRESS = """{name: addr, logicalType: object,
    logicalTypeOptions: {required: [zip], minProperties: 2},
    properties: [
      {name: zip, logicalType: string, classification: pii,
       logicalTypeOptions: {pattern: '^\\d+$'}},
      {name: qty, logicalType: array, logicalTypeOptions: {uniqueItems: true, maxItems: 2},
       items: {logicalType: integer, required: true, logicalTypeOptions: {minimum: 1}}}]}"""


@pytest.mark.parametrize("stored", ["addr", "to_json(addr)"])
def test_nested_properties_and_items_are_checked_in_structs_and_json(shop, stored):
    rows = """(values ({'zip': '12', 'qty': [1, 2]}), (null), ({'zip': null, 'qty': [0, 0, -1]}),
        ({'zip': 'x', 'qty': [null]})) t(addr)"""
    contract = odcs(ADDRESS)
    assert contract.columns["addr"].sensitive
    assert shop.failures(f"select {stored} addr from {rows}", contract) == {
        "addr.zip.not_null": 1,
        "addr.zip.search": 1,
        "addr.qty.length": 1,
        "addr.qty.unique_items": 1,
        "addr.qty[].min": 1,
        "addr.qty[].not_null": 1,
    } | ({"addr.properties": 1} if stored == "addr" else {})


def test_a_nested_value_that_is_absent_or_of_another_type_fails(shop):
    contract = odcs("{name: a, properties: [{name: x, logicalType: integer}, {name: y}]}")
    assert shop.failures("select {'x': 'no'} a", contract) == {"a.x.type": None, "a.y.exists": None}
    rows = """(values ('{"x": 1}'::json), ('{"x": 1.5}'), ('{"x": "1"}'), ('{}')) t(a)"""
    assert shop.failures(rows, contract) == {"a.x.type": 2}


def test_maps_and_repeats_inside_a_column(shop):
    contract = odcs(
        "{name: m, logicalType: map, map: {key: {enum: [a]},"
        " value: {logicalTypeOptions: {maximum: 1}}}},"
        "{name: s, properties: [{name: id, unique: true}]},"
        "{name: l, items: {properties: [{name: id, unique: true}]}}",
        version="v3.2.0",
    )
    rows = "(values (map {'a': 1}, {'id': 1}, [{'id': 1}]), (%s)) t(m, s, l)"
    assert shop.failures(rows % "map {'a': 0}, {'id': 2}, [{'id': 1}]", contract) == {}
    assert shop.failures(rows % "map {'b': 2}, {'id': 1}, [{'id': 2}, {'id': 2}]", contract) == {
        "m[key].values": 1,
        "m[value].max": 1,
        "s.id.unique": None,
        "l[].id.unique": None,
    }


def test_classification_other_than_public_is_sensitive():
    contract = odcs(
        "{name: a, classification: Public}, {name: b, classification: internal}, {name: c}"
    )
    assert [column.sensitive for column in contract.columns.values()] == [False, True, False]


def test_relationships_and_queries_read_other_assets(shop):
    shop.publish("(values (1,'a'),(2,'b')) t(id,region)", model="customers")
    text = (
        HEAD.format(version="v3.1.0")
        + """schema:
- name: orders
  properties:
  - {name: id}
  - {name: parent, relationships: [{to: orders.id}]}
  - {name: buyer, relationships: [{to: schema/c/properties/k}]}
  relationships:
  - {id: pair, from: [orders.buyer, orders.region], to: [People.Key, People.region]}
  quality:
  - {type: sql, query: 'select count(*) from {object} join People on buyer = People.id', mustBe: 2}
- {id: c, name: People, physicalName: customers, properties: [{id: k, name: Key, physicalName: id}]}
"""
    )
    rows = "(values (1,null,1,'a'),(2,1,2,'a'),(3,9,3,null)) t(id,parent,buyer,region)"
    assert shop.failures(rows, read(text, "orders")) == {
        "parent.references": 1,
        "buyer.references": 1,
        "pair": 1,
    }


def test_latency_and_retention_are_checked_and_other_levels_are_listed(shop):
    contract = odcs(
        "{name: Seen, physicalName: t}",
        top="""slaDefaultElement: orders.Seen
slaProperties:
- {property: latency, value: 4, unit: h}
- {property: freshness, value: PT90M}
- {property: retention, value: 1, unit: m}
- {property: frequency, value: 1, unit: d}""",
    )
    rows = "(values (now() - interval {} hour), (now() - interval {} day)) t(t)"
    assert statuses(shop, rows.format(1, 29), contract)["sla.frequency"] == "not_enforced"
    assert shop.failures(rows.format(1, 29), contract) == {}
    assert shop.failures(rows.format(2, 31), contract) == {
        "sla.freshness": None,
        "sla.retention": 1,
    }
    assert "freshness" in shop.failures(rows.format(5, 1), contract)


@pytest.mark.parametrize(
    ("element", "column", "kinds"),
    [
        ("t", "t", []),
        ("shop.orders.id", "id", []),
        ("ordres.Seen", "t", []),
        ("shop.other.id", None, []),
        ("other", None, []),
        ("orders", None, ["note"]),
        ("null", None, ["note"]),
        ("ordres.id", None, ["unsupported"]),
        ("sen", None, ["unsupported"]),
    ],
)
def test_a_latency_whose_column_is_unclear_stops_a_publication(element, column, kinds):
    text = f"""schema:
- {{name: orders, properties: [{{name: id}}, {{name: Seen, physicalName: t}}]}}
- {{name: other, properties: [{{name: id}}]}}
slaProperties: [{{property: latency, value: 4, unit: h, element: {element}}}]"""
    contract = read(HEAD.format(version="v3.1.0") + text, "orders")
    assert (contract.freshness and contract.freshness.column) == column
    assert [rule.kind for rule in contract.rules] == kinds


def test_rules_with_one_name_can_each_be_waived():
    rule = "metric: nullValues, mustBe: 0"
    contract = quality(rule, rule, f"name: key, {rule}", f"name: id.exists, {rule}")
    names = [rule.name for rule in contract.rules]
    assert names == ["id.nullValues", "id.nullValues_2", "key_2", "id.exists_2"]


def test_a_table_is_matched_by_physical_name_and_then_by_name():
    assert list(read(TWO_TABLES, "ORDERS").columns) == ["b"]
    assert list(read(TWO_TABLES, "sales", "orders_v1").columns) == ["a"]
    assert list(read(TWO_TABLES, "sales").columns) == ["b"]
    with pytest.raises(dr.ContractError, match=r"no table is named 'order'.*Did you mean 'orders'"):
        read(TWO_TABLES, "order")
    with pytest.raises(dr.ContractError, match="several tables"):
        read(TWO_TABLES)
    with pytest.raises(dr.ContractError, match="describes no table"):
        read(HEAD.format(version="v3.1.0"), "orders")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("requird: true", "Did you mean 'required'"),
        ("logicalType: text", "must be string or date"),
        ("logicalTypeOptions: {minimun: 1}", "Did you mean 'minimum'"),
        ("logicalTypeOptions: {minimum: 2, maximum: 1}", "above `max`"),
        ("logicalTypeOptions: {pattern: '('}", "not a regular expression"),
        ("items: {uniqe: true}", "Did you mean 'unique'"),
        ("quality: [{metric: nullValues, mustbe: 0}]", "Did you mean 'mustBe'"),
        ("quality: [{metric: nulValues, mustBe: 0}]", "Did you mean 'nullValues'"),
        ("quality: [{metric: nullValues}]", "no threshold"),
        ("quality: [{metric: nullValues, mustBe: few}]", "no threshold"),
        ("quality: [{metric: nullValues, mustBe: 0, unit: percnt}]", "Did you mean 'percent'"),
        ("quality: [{mustBe: 0}]", "needs a `metric`"),
        ("quality: [{metric: invalidValues, mustBe: 0}]", "needs `validValues`"),
        ("quality: [{metric: invalidValues, arguments: {validValue: [a]}}]", "'validValues'"),
        ("quality: [{metric: nullValues, mustBeBetween: [3, 1]}]", "the smaller first"),
        ("quality: [{type: sql, query: 'delete from {object}', mustBe: 0}]", "not a statement"),
        (
            "quality: [{type: sql, query: 'select count(*) from raw.orders', mustBe: 0}]",
            "reads raw",
        ),
        ("quality: [{type: sql, query: \"from read_csv('x') select 1\", mustBe: 0}]", "reads only"),
        ("quality: [{type: sql, query: \"select 1 from 'x.csv'\", mustBe: 0}]", "reads only"),
        ("relationships: [{to: schema/x/properties/y}]", "has no column"),
    ],
)
def test_a_fault_names_its_line_and_remedy(keys, message):
    with pytest.raises(dr.ContractError, match=f"^c.yaml, line 8: .*{message}"):
        odcs(f"{{name: id, {keys}}}")


def test_version_2_is_refused():
    with pytest.raises(dr.ContractError, match=r"line 1: ODCS v2\.2\.0 can't be read"):
        odcs(version="v2.2.0")


def test_every_example_of_the_standard_loads_and_only_custom_rules_cannot_run():
    files = sorted(shared("cases/odcs/examples").rglob("*.yaml"))
    tables = {path.name: odcs_tables(read_yaml(path, dr.ContractError)) for path in files}
    assert sorted(map(len, tables.values())) == [0] * 4 + [1] * 11 + [2, 3, 68]
    rules = [rule for found in tables.values() for table in found.values() for rule in table.rules]
    assert [r.name for r in rules if r.unsupported] == ["UniqueID.custom", "UniqueID.custom_2"]


def test_the_standards_example_of_every_type_judges_data(shop):
    path = shared("cases/odcs/examples/data-types/all-data-types.odcs.yaml")
    contract = read_odcs(read_yaml(path, dr.ContractError))
    select = """select 'ACC12345678' account_id, date '2020-01-0%s' txn_ref_date,
        timestamp '2020-02-02' txn_timestamp, timestamptz '2020-02-02' txn_timestamp_tz,
        time '10:00' txn_time, 1::double amount, %s age, true is_open, [1, %s] latest_txns,
        '{"num_children": 1, "%s": "x"}'::json customer_details"""
    assert shop.failures(select % (2, 99, 2, "date_of_birth"), contract) == {}
    assert shop.failures(select % (1, 100, 1, "other"), contract) == {
        "txn_ref_date.above": 1,
        "age.below": 1,
        "latest_txns.unique_items": 1,
        "customer_details.date_of_birth.not_null": 1,
    }


def test_the_benchmarks_contract_is_the_native_one(request):
    from dataraft_dbt.contracts.native import read_native

    path = request.config.rootpath / "benchmarks/workloads/orders.odcs.yaml"
    native = read_native(read_yaml(shared("bench/orders.yml"), dr.ContractError))
    named = {"id": "orders.contract", "version": "1.0.0"}
    assert to_data(read_odcs(read_yaml(path, dr.ContractError))) == to_data(native) | named


def test_a_file_with_several_tables_is_matched_by_the_model_that_is_published(shop):
    assert shop.failures("select 1 a", TWO_TABLES) == {"b.exists": None}
