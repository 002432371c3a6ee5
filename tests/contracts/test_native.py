import contextlib
import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, strategies as st

import dataraft_dbt as dr
from dataraft_dbt.contracts.json_schema import json_schema
from dataraft_dbt.contracts.native import read_native, write_native
from dataraft_dbt.documents.yaml_text import parse_yaml
from dataraft_dbt.sql.types import accepts, declared_types, engine_type

REPOSITORY = Path(__file__).parents[2]
CLEAN = """version: 1.10
columns:
  id: {type: integer, min: 1}
  day: {type: date, nullable: true, min: 2024-01-31}
key: [id]
rules:
  - name: positive
    check: id > 0
    severity: warn
"""


def read(text):
    return read_native(parse_yaml(text, "c.yml", dr.ContractError))


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        "---\n\n" + CLEAN.replace("\nkey", "\n\n  \nkey") + "...\n",
        CLEAN.replace("true", "Yes").replace("warn", "WARN").replace("[id]", "id"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(saved):
    assert read(saved) == read(CLEAN)
    assert read(saved).version == "1.10"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nullable", "nulable", "line 4: unknown key 'nulable'. Did you mean 'nullable'"),
        ("key: [id]", "key: [idd]", "line 5: 'idd' is not a declared column. Did you mean 'id'"),
        ("  day:", "  id:", "line 4: 'id' is given twice"),
        ("  day:", "  ID:", "line 4: the column 'ID' is declared twice"),
        ("type: integer", "type: decimal(12,2)", "line 3: unknown key .* quote a value"),
        ("type: integer", "type: ", "line 3: 'type' has no value"),
        ("key: [id]", "rows: {max_change: 0.2}", "line 5: .* a share such as 20%"),
        ("key: [id]", "rows: {max_change: automatic}", "line 5: .* such as 1%, or auto"),
        ("check: id > 0", "null_share: id\n    max_change: 5", "line 9: .* needs a %"),
        ("check: id > 0", "null_share: id\n    max_change: auto", "line 9: .* needs a %"),
        ("min: 1}", "min: 5, max: 1}", "line 3: `min` is 5, above `max`"),
        ("min: 1}", "values: [1, [2]]}", "line 3: 'values' must be one value"),
        ("min: 1}", "pattern: '(?=a)'}", "line 3: .* uses a lookahead"),
        ("min: 1}", "pattern: 'a)|(b'}", "line 3: .* is not a regular expression"),
        ("id > 0", "id >", "line 8: in the rule 'positive', the SQL is not valid"),
        ("id > 0", "{{ this }}.id > 0", "line 8: not valid YAML|line 8: a key must be text"),
        ("severity: warn", "severity: low", "line 9: 'severity' must be error or warn"),
        ("severity: warn", "tolerate: lots", "line 9: 'lots' is not an amount"),
        ("severity: warn", "min: 3", "line 9: `min` means nothing in a `check` rule"),
        ("check: id > 0", "column: id", "line 7: the rule 'positive' can't fail"),
        ("  id:", "\tid:", "line 3: not valid YAML"),
        ("columns:", "Columns:", "line 2: unknown key 'Columns'. Did you mean 'columns'"),
        ("key: [id]", "freshness: {column: day, max_age: 24}", "line 5: '24' is not a length"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, message):
    with pytest.raises(dr.ContractError, match=f"c.yml, {message}"):
        read(CLEAN.replace(old, new))


def test_auto_may_be_typed_in_any_case():
    text = "{rows: {max_change: auto}, rules: [{name: total, measure: sum(id), max_change: auto}]}"
    assert read(text.replace("auto", "Auto")) == read(text)


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN[:30], "not valid YAML"),
        ("#" * 3_000_000, "over the limit"),
        ("columns: " + "[" * 100_000, "levels deep"),
        (ALIAS_BOMB, "with aliases expanded"),
        (CLEAN.replace("id > 0", "array[" * 30 + "1" + "]" * 30), "square brackets"),
        ("a: &a [*a]", "names no anchor"),
        (b"columns: {\xe9: {}}", "Save it as UTF-8"),
        ("columns: {a: {type: '" + "list(" * 500 + "'}}", "nested over"),
        (
            CLEAN.replace("id > 0", "(" * 5000 + "id" + ")" * 5000),
            "nested too deeply|not valid duckdb",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_empty_truncated_huge_and_deep_files_are_refused(text, message):
    with pytest.raises(dr.ContractError, match=message):
        read(text)


PIECES = st.sampled_from(
    [*"{}[]:,-&*!|>'\"%#?\\\n\t\0 ", "{{", "<<: ", "!!set ", "1e999", "null", "é"]
)


@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 9), PIECES), max_size=3))
def test_a_mangled_file_is_read_or_refused_but_never_crashes(edits):
    text = CLEAN
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    with contextlib.suppress(dr.ContractError):
        assert read(write_native(read(text))) == read(text)


VALUES = st.one_of(
    st.text(st.characters(blacklist_categories=["Cs"]), max_size=6),
    st.sampled_from(["NO", "on", "null", "~", "1.10", "007", "1e3", "true", "12:30:00", "<<"]),
    st.integers(),
    st.floats(allow_nan=False),
    st.booleans(),
    st.dates(),
    st.decimals(allow_nan=False),
)


@given(name=st.sampled_from(["on", "1", "a: b", "null", "<<"]), values=st.lists(VALUES, max_size=4))
def test_what_we_write_reads_back_the_same_and_fits_the_json_schema(name, values):
    contract = dr.Contract(columns={name: dr.Column(values=values)})
    text = write_native(contract)
    assert read(text) == contract
    jsonschema.validate(parse_yaml(text, "", dr.ContractError).data, json_schema())


def test_python_values_are_kept_exactly():
    column = dr.Column(min=Decimal("0.10"), values={dt.date(2024, 1, 31)})
    assert (column.min, column.values) == ("0.10", ("2024-01-31",))
    with pytest.raises(dr.ContractError, match="Column"):
        dr.Contract(columns={"id": {"type": "integer"}})


def test_the_published_json_schema_is_current_and_tells_good_from_bad():
    schema = json.loads((REPOSITORY / "contracts/contract.schema.json").read_text())
    assert schema == json_schema()
    for path in REPOSITORY.glob("contracts/*/*.yml"):
        jsonschema.validate(parse_yaml(path.read_text(), "", dr.ContractError).data, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"columns": {"id": {"nulable": True}}}, schema)


@pytest.mark.parametrize(
    ("declared", "actual", "fits"),
    [
        ("integer", "UHUGEINT", True),
        ("integer", "DECIMAL(9,0)", False),
        ("int", "BIGINT", False),
        ("int8", "BIGINT", True),
        ("number", "double precision", True),
        ("string", "character varying(3)", True),
        ("varchar(4)", "character varying(3)", False),
        ("decimal(9)", "DECIMAL(9,0)", True),
        ("timestamp", "TIMESTAMP WITH TIME ZONE", False),
        ("timestamp", "TIMESTAMP_NS", False),
        ("timestamp(3)", "TIMESTAMP_MS", True),
        ("timestamptz", "timestamp(6) with time zone", True),
        ("date | timestamp", "DATE", True),
        ("integer[]", "array(integer)", True),
        ("integer[]", "BIGINT[]", False),
        ("list", "INTEGER[3]", True),
        ("struct(a text)", 'STRUCT("A" VARCHAR)', True),
        ("struct(a text)", "STRUCT(a VARCHAR, b VARCHAR)", False),
    ],
)
def test_types(declared, actual, fits):
    assert any(accepts(kind, engine_type(actual)) for kind in declared_types(declared)) == fits


def load(folder, text):
    (folder / "c.yml").write_bytes(text.encode())
    return dr.load_contract(folder / "c.yml")


@pytest.mark.parametrize("key", ["excluded", "values"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("items", [" [zzz\n      Abc]", "\n      - zzz\n        - Abc"])
def test_values_that_yaml_joins_over_lines_are_refused(tmp_path, key, end, items):
    with pytest.raises(dr.ContractError, match=r"line [34]: YAML joins these lines"):
        load(tmp_path, f"columns:\n  a:\n    {key}:{items}\n".replace("\n", end))


def test_what_a_program_folded_still_loads(tmp_path):
    names = tuple(f"name {n}, " + "of many words " * n + "end" for n in range(12))
    contract = dr.Contract(columns={"a": dr.Column(excluded=names), "b": dr.Column(values=names)})
    assert load(tmp_path, write_native(contract)).columns == contract.columns
    folded = load(tmp_path, f"columns:\n  a:\n    values:\n    - {'long ' * 15}\n      name")
    assert folded.columns["a"].values == ("long " * 15 + "name",)
