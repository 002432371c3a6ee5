"""Contracts as people and tools write them: each loads as it was meant, or says why not."""

import sys

import pandas
import pandera.pandas as pa
import pytest
from hypothesis import given, strategies as st

import dataraft_dbt as dr
from dataraft_dbt.checks.lint import certain_faults

ODCS = "apiVersion: v3.1.0\nkind: DataContract\nschema:\n  - name: t\n    properties:\n"
ODCS += "      - name: a\n"
RULE = "columns: {a: {}}\nrules:\n  - name: r\n    check: "


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "c.yml"

    def loaded(text):
        path.write_bytes(text.encode())
        return dr.load_contract(path)

    return loaded


def column(keys):
    return f"columns:\n  a:\n    {keys}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (column("excluded: test, unknown"), "line 3: 'test, unknown' reads as one"),
        (column("excluded: 'test; unknown'"), "line 3: .* reads as one"),
        (column("excluded:\n      test\n      unknown"), "line 3: .* reads as one"),
        (column("excluded:\n      -test\n      -unknown"), "line 3: .* reads as one"),
        (column("values: a|b"), "line 3: .* reads as one"),
        ("columns: {a: {excluded: test, unknown}}", "line 1: .* a comma ends a value"),
        ("columns: {}\nextra_columns: allow\nkey: a, b", "line 3: .* reads as one"),
        (column("excluded: [\u201ctest\u201d, \u201cx\u201d]"), "line 3: .* curly quote"),
        (column("excluded:\n      - \u2018test\u2019"), "line 4: .* curly quote"),
        (column("pattern: \u2018[a-z]+\u2019"), "line 3: .* curly quote"),
        (column("excluded:\n      - #N/A\n      - x"), "line 4: an item of 'excluded' is blank"),
        (column("values:\n      - x\n      -"), "line 5: an item of 'values' is blank"),
        (column("excluded: [x,\u00a0test]"), "line 3: .* invisible space"),
        ("id:\u00a0x\ncolumns: {}", "line 2: not valid YAML.* Line 1 has a no-break"),
        (column("dtype: int64"), "line 3: `dtype` is pandera's"),
        ("api: pandas\n" + column("{dtype: date, gt: 1/2/2024}"), "line 4: .* the year first"),
        ("api: pandas\n" + column("allow_duplicates: false"), "line 4: .* old .* `unique`"),
        ("api: pandas\n" + column("pandas_dtype: int"), "line 4: .* old .* `dtype`"),
        (column("excluded: [NULL]"), "line 3: 'excluded' can't list null"),
        (column("{values: [x, null], nullable: false}"), "line 3: `values` lists null"),
        (column("min: 31/01/2024"), "line 3: .* the year first"),
        (column("{type: date, max: 31 Jan 2024}"), "line 3: .* the year first"),
        (column("max: 1,500"), "line 3: .* no separator"),
        (column("max: 1.500,25"), "line 3: .* no separator"),
        (column("above: $5"), "line 3: .* no separator"),
        ("columns: {a: {max: 1,500}}", "line 1: .* a comma ends a value"),
        (RULE.replace("check", "measure") + "sum(a)\n    max: 1 500", "line 5: .* no separator"),
        (RULE + ">\n      a > 0 -- it's paid\n      and a < 9", "line 4: .* hides the SQL"),
        (RULE + "a > 0 -- paid\n      and a < 9", "line 4: .* hides the SQL"),
        (RULE + '"a > 0 -- paid\r\n      and a < 9"', "line 4: .* hides the SQL"),
        (ODCS + "        enum: [\u201cx\u201d]", "line 7: .* curly quote"),
        (ODCS + "        logicalTypeOptions:\n          maximum: 1,500", "line 6: .* no separator"),
        (
            ODCS + "        quality:\n          - metric: missingValues\n            mustBe: 0\n"
            "            arguments:\n              missingValues: N/A,none",
            "line 11: .* reads as one",
        ),
        (
            ODCS + "        quality:\n          - type: sql\n            mustBe: 0\n"
            "            query: >\n              select count(*) from t -- bad rows\n"
            "              where a < 0",
            "line 10: .* hides the SQL",
        ),
        (
            ODCS + "        logicalTypeOptions:\n          maximum:",
            "line 8: 'maximum' has no value",
        ),
        (ODCS + "        enum:", "line 7: 'enum' has no value"),
        (
            ODCS + "        quality: [{metric: rowCount, mustBeLessThan: 9, mustNotBe: null}]",
            "line 7: 'mustNotBe' has no value",
        ),
        ("```yaml\ncolumns: {}\n```", "line 1: .* Markdown fence"),
        ("api: pandas\n" + column("notin: [\u201cx\u201d]"), "line 4: .* curly quote"),
    ],
)
def test_a_slip_that_would_change_a_check_is_named(load, text, message):
    with pytest.raises(dr.ContractError, match=f"c.yml, {message}"):
        load(text)


@pytest.mark.parametrize(
    ("keys", "meant"),
    [
        ("excluded: test", {"excluded": ["test"]}),
        ("excluded: 'not set'", {"excluded": ["not set"]}),
        ("values:\n      - Washington, D.C.", {"values": ["Washington, D.C."]}),
        ("values: [l\u2019eau, '\u201cx\u201d']", {"values": ["l\u2019eau", "\u201cx\u201d"]}),
        ("values: [x, y, null]", {"values": ["x", "y"], "nullable": True}),
        ("length: {max: 9.0}", {"length": dr.Length(max=9)}),
        ("description: \u201cPaid\u201d", {"description": "\u201cPaid\u201d"}),
        ("{type: string, max: '1,500'}", {"type": "string", "max": "1,500"}),
        ("{min: 2024/1/31, max: 2024-12}", {"min": "2024/1/31", "max": "2024-12"}),
    ],
)
def test_what_only_looks_like_a_slip_loads(load, keys, meant):
    assert load(column(keys)).columns["a"] == dr.Column(**meant)


@pytest.mark.parametrize(
    "sql",
    [
        "|\n      a > 0 -- paid\n      and a < 9",
        ">\n      a > 0\n      and a < 9 -- paid",
        ">\n      a > 0 -- paid\n\n      and a < 9",
        ">\n      a > 0 and '--' <> ''\n      and a < 9",
    ],
)
def test_a_comment_that_hides_nothing_loads(shop, sql):
    assert shop.failures("select 9 as a", RULE + sql) == {"r": 1}


PIECES = st.sampled_from(["a", " ", "b" * 60, "\n", "--", "'", "\u201c", "\u00a0", ","])


@given(st.lists(PIECES, max_size=8).map("".join))
def test_nothing_that_we_write_is_taken_for_a_slip(load, text):
    comment = text.replace("\n", "\n--").strip()
    rule = dr.Rule(name="r", check=f"a > 0 -- {comment}".strip())
    contract = dr.Contract(columns={"a": dr.Column(excluded=[text])}, rules=[rule])
    assert load(dr.convert_contract(contract)) == contract


def test_a_list_in_one_string_is_refused_in_python_too():
    with pytest.raises(dr.ContractError, match="reads as one item"):
        dr.Column(excluded="test, unknown")


def test_lint_finds_a_rules_bound_that_no_value_can_meet(load):
    rules = "rules:\n- {name: r, column: a, min: today}\n- {name: m, measure: sum(a), max: 5k}"
    faults = list(certain_faults(load(column("type: date") + rules)))
    assert [fault.partition(":")[0] for fault in faults] == [
        "`min` of the rule 'r'",
        "`max` of the rule 'm'",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataContractSpecification: 1.1.0\nid: x", "Specification.*datacontract export odcs"),
        ("checks for orders:\n  - row_count > 0", "SodaCL.*contract draft"),
        ("dataset: a/b/orders\ncolumns:\n  - name: id", "Soda data contract.*contract draft"),
        ("version: 2\nmodels:\n  - name: orders", "dbt properties.*convert dbt:MODEL"),
        ('{"name": "orders", "expectations": []}', "Great Expectations.*contract draft"),
        ("# to do", "is empty.*contract draft"),
        ("type: object\nproperties: {}", "JSON Schema.*contract draft"),
    ],
)
def test_another_tools_file_is_named_with_the_way_to_a_contract(load, text, message):
    with pytest.raises(dr.ContractError, match=message):
        load(text)


def test_a_column_that_was_pii_before_its_conversion_to_odcs_is_sensitive(load):
    marked = ODCS + "        customProperties: [{property: pii, value: 'True'}]"
    assert load(marked).columns["a"].sensitive
    assert not load(marked.replace("True", "False")).columns["a"].sensitive


def test_names_that_differ_beyond_ascii_are_two_columns(shop):
    contract = "columns: {Ä: {min: 2}, ä: {max: 1}}"
    assert shop.failures('select 2 as "Ä", 1 as "ä"', contract) == {}
    wrong = shop.failures('select 1 as "Ä", 2 as "ä"', contract)
    assert wrong == {"Ä.min": 1, "ä.max": 1}
    assert "Ä.exists" in shop.failures('select 2 as "ä"', contract)


def test_floats_on_each_engine(warehouse):
    warehouse.put("select 1 as id")
    word = "double" if warehouse.engine == "trino" else "float"  # which dbt-trino respells
    cells = [f"cast('{text}' as {word})" for text in ("2", "Infinity", "-Infinity")]
    rows = " union all ".join(f"select {cell} as f" for cell in cells)
    warehouse.sql(f"drop table {warehouse.schema}.orders")
    using = f" using {warehouse.format}" if hasattr(warehouse, "format") else ""
    warehouse.sql(f"create table {warehouse.schema}.orders{using} as {rows}")
    contract = "columns: {f: {type: float, multiple_of: 1}}"
    assert warehouse.failures(None, contract) == {"f.multiple_of": 2}


COERCED = """
columns:
  small: {type: bigint, coerce: true, min: 1}
  price: {type: double, coerce: true, max: 0.1}
  whole: {type: smallint, coerce: true}
  cents: {type: "decimal(3,2)", coerce: true, max: 0.1}
  short: {type: real, coerce: true, values: [0.1]}
  flag: {type: boolean, coerce: true, values: [true]}
  zip: {type: string, coerce: true, length: {max: 2}, unique: true}
  day: {type: date, coerce: true}
  milli: {type: timestamp_ms, coerce: true}
"""


def test_coercion_on_each_engine(warehouse):
    names = "t(small, price, whole, cents, short, flag, zip, day, milli)"
    good = "1, 0.10, 2.0::double, 0.1::double, 0.1::double, 1, 10"
    good += ", timestamp '2024-01-01', timestamp '2024-01-01 00:00:00.001'"
    bad = "0, 0.11, 2.5::double, 0.015::double, 0.2::double, 2, 100"
    bad += ", timestamp '2024-01-01 08:00:00', timestamp '2024-01-01 00:00:00.0001'"
    assert warehouse.failures(f"(values ({good})) {names}", COERCED) == {}
    assert warehouse.failures(f"(values ({good}), ({bad})) {names}", COERCED) == {
        "small.min": 1,
        "price.max": 1,
        "short.values": 1,
        "zip.length": 1,
        **{f"{name}.type": 1 for name in ("whole", "cents", "flag", "day", "milli")},
    }


def test_coercion_parses_no_text_and_survives_conversion(shop, load):
    schema = pa.DataFrameSchema({"a": pa.Column(int)}, coerce=True)
    assert shop.failures("select '1' as a", schema) == {"a.type": None}
    for to in ("native", "odcs"):
        assert load(dr.convert_contract(schema, to)).columns["a"].coerce
    strict = dr.load_contract(pa.DataFrameSchema({"a": pa.Column(int)}))
    assert dr.compare_contracts(strict, dr.load_contract(schema)).loosened


def test_an_inferred_schema_passes_its_own_table(shop):
    shop.publish(
        "(values (1, 1.5::double, 'a', date '2024-01-01'), (2, 2, 'b', null)) t(n, x, s, d)"
    )
    schema = pa.infer_schema(dr.source_release(shop.lake, "orders").to_pandas())
    assert shop.failures(None, schema) == shop.failures(None, schema.to_yaml()) == {}
    wrong = "select 3 as n, 1.75::double as x, 'a' as s, date '2024-01-01' as d"
    assert shop.failures(wrong, schema.to_yaml()) == {"n.max": 1}


@pytest.mark.parametrize("rows", [2, 3])
def test_bounds_on_the_default_index_count_the_rows(shop, rows):
    checks = "{greater_than_or_equal_to: 0.0, less_than_or_equal_to: 1.0}"
    text = f"schema_type: dataframe\nindex:\n- {{dtype: int64, name: null, checks: {checks}}}"
    failures = shop.failures(f"select * from range({rows})", text)
    assert failures == ({} if rows == 2 else {"rows.max": None})
    if failures:
        with pytest.raises(pa.errors.SchemaError):
            pa.DataFrameSchema.from_yaml(text).validate(pandas.DataFrame({"a": range(rows)}))


def test_a_python_file_is_known_in_capitals_and_its_syntax_error_has_a_line(tmp_path):
    (tmp_path / "C.PY").write_text("import dataraft_dbt as dr\nC = dr.Contract(columns={)")
    with pytest.raises(dr.ContractError, match=r"C.PY, line 2\). Fix the syntax"):
        dr.load_contract(f"{tmp_path}/C.PY:C")


MODEL = """
from __future__ import annotations
import pandera.pandas as pa
from pandera.typing import Index, Series
{imports}

class Orders(Base):
    row: Index[int]
    amount: Series[float] = pa.Field(ge=LEAST)
"""
BASE = """
from __future__ import annotations
import pandera.pandas as pa
from pandera.typing import Series
LEAST = {}

class Base(pa.DataFrameModel):
    id: Series[int]
"""


@pytest.mark.parametrize(
    ("base", "imports", "packages"),
    [
        ("shop/schemas/base.py", "from base import *", []),
        ("shop/schemas/base.py", "from .base import *", []),
        ("shop/base.py", "from ..base import *", ["shop", "shop/schemas"]),
        ("shop/base.py", "from shop.base import *", ["shop", "shop/schemas"]),
        ("shop/schemas/__init__.py", "from . import *", []),
    ],
)
def test_a_python_file_imports_its_own_neighbours(tmp_path, base, imports, packages):
    path = list(sys.path)
    for least in (1, 2):
        root = tmp_path / str(least)
        (root / "shop/schemas").mkdir(parents=True)
        for package in packages:
            (root / package / "__init__.py").touch()
        (root / base).write_text(BASE.format(least))
        (root / "shop/schemas/orders.py").write_text(MODEL.format(imports=imports))
        columns = dr.load_contract(f"{root}/shop/schemas/orders.py:Orders").columns
        assert (list(columns), columns["amount"].min) == (["id", "amount"], least)
    assert sys.path == path


@pytest.mark.parametrize("text", ["colums:", "columns: {}\nrules:\n  - nme:", column("nulable:")])
def test_braces_are_blamed_only_inside_braces(load, text):
    with pytest.raises(dr.ContractError, match=r"Did you mean '\w+'\?$"):
        load(text)
