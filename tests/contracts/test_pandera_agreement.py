"""Our verdict is pandera's own, on generated tables, schemas and patterns."""

import re
import warnings
from datetime import date, datetime, timezone
from decimal import Decimal

import duckdb
import pandas
import pandera.pandas
import pandera.polars
import polars
import pyarrow
import pytest
from hypothesis import given, settings, strategies as st
from pandera.errors import SchemaError, SchemaErrors, SchemaWarning
from pandera.pandas import Check

import dataraft_dbt as dr
from dataraft_dbt.checks.runner import run_checks
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.pandera.patterns import as_search
from dataraft_dbt.contracts.pandera.reader import read_pandera
from dataraft_dbt.sql.patterns import pattern_fault

FLAVOURS = {"pandas": pandera.pandas, "polars": pandera.polars}
NAN, INF = float("nan"), float("inf")
DAYS = [datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 1), datetime(2025, 6, 1)]
# For each column: its Arrow type, its dtype for pandas and for polars, and its values.
KINDS = {
    "n": (pyarrow.int64(), "Int64", polars.Int64, [-1, 0, 1, 2]),
    "x": (pyarrow.float64(), float, polars.Float64, [-0.5, 0.0, 0.1, 2.0, INF]),
    "r": (pyarrow.float32(), "float32", polars.Float32, [0.1, 0.5, 2.0]),
    "s": (pyarrow.string(), str, polars.String, ["", "a", "ab", "xb", "a\n", "é٣", "A.", "1"]),
    "t": (pyarrow.timestamp("us"), "datetime64[us]", polars.Datetime, DAYS),
    "b": (pyarrow.bool_(), "boolean", polars.Boolean, [True, False]),
}
PATTERNS = ["a|b", "a$", r"\w+$", r".\d", "(?i)a", r"\ba", "^[^x]*$", re.compile("A", re.I), ""]


@pytest.fixture(scope="module")
def ours():
    """Our verdict on an Arrow table, from the real planner and engine."""
    with duckdb.connect() as connection, dr.Lake(connection) as lake:

        def verdict(schema, table):
            connection.register("arriving", table)
            connection.execute("create or replace table t as select * from arriving")
            fields = lake.engine.describe("select * from t")
            this = Readable(sql="t", label="t", fields=fields, rows=len(table))
            contract = dr.load_contract(read_pandera(schema))
            now = datetime.now(timezone.utc)
            subject = Subject(
                engine=lake.engine, this=this, contract=contract, asset=None, frozen={}, now=now
            )
            quality = run_checks(subject, {}).quality
            return "failed" if quality.failures else quality.status

        yield verdict


def frame_of(table, flavour):
    masked = {
        pyarrow.int32(): pandas.Int32Dtype(),
        pyarrow.int64(): pandas.Int64Dtype(),
        pyarrow.bool_(): pandas.BooleanDtype(),
    }
    if flavour == "polars":
        return polars.DataFrame(table)
    return table.to_pandas(types_mapper=masked.get, date_as_object=False)


def panderas(schema, table, flavour):
    frame = frame_of(table, flavour)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            schema.validate(frame)
        except (SchemaError, SchemaErrors):
            return "failed"
    return "warned" if any(w.category is SchemaWarning for w in caught) else "passed"


def checks_of(name, flavour):
    value = st.sampled_from(KINDS[name][3])
    listed = st.lists(value, min_size=1, max_size=4)
    calls = [
        st.tuples(st.sampled_from(["eq", "ne", "gt", "ge", "lt", "le"]), value),
        st.tuples(st.sampled_from(["isin", "notin", "unique_values_eq"]), listed),
        st.tuples(st.lists(value, min_size=2, max_size=2, unique=True), st.booleans()).map(
            lambda drawn: ("in_range", *sorted(drawn[0]), drawn[1], not drawn[1])
        ),
    ]
    if name == "s":
        calls += [
            st.tuples(st.sampled_from(["str_matches", "str_contains"]), st.sampled_from(PATTERNS)),
            st.tuples(st.sampled_from(["str_startswith", "str_endswith"]), value),
            st.sampled_from([("str_length", 2), ("str_length", 1, 2), ("str_length", None, 1)]),
        ]

    def build(call, ignore_na, raise_warning, is_python):
        options = {"ignore_na": ignore_na, "raise_warning": raise_warning}
        if is_python:
            return Check(lambda cell: cell != KINDS[name][3][0], element_wise=True, **options)
        return getattr(Check, call[0])(*call[1:], **options)

    return st.builds(build, st.one_of(calls), mostly(True), mostly(False), mostly(False))


def mostly(usual):
    return st.sampled_from([usual] * 4 + [not usual])


@st.composite
def cases(draw, flavour):
    pa = FLAVOURS[flavour]
    names = draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=2, unique=True))
    rows = draw(st.sampled_from([1, 2, 2, 3, 0]))
    data, columns = {}, {}
    for name in names:
        arrow, for_pandas, for_polars, values = KINDS[name]
        cell = st.sampled_from([*values, None, *[NAN] * (name in "xr")])
        data[name] = pyarrow.array(draw(st.lists(cell, min_size=rows, max_size=rows)), arrow)
        regex = draw(mostly(False))
        columns[f"^{name}.*$" if regex else name] = pa.Column(
            (for_pandas if flavour == "pandas" else for_polars) if draw(mostly(True)) else None,
            draw(st.lists(checks_of(name, flavour), max_size=2)),
            nullable=draw(mostly(True)),
            unique=draw(mostly(False)),
            required=draw(mostly(True)),
            regex=regex,
        )
    if draw(mostly(False)):
        columns["absent"] = pa.Column(checks=Check.gt(0), required=draw(mostly(False)))
    if draw(mostly(False)):
        data["extra"] = data[names[0]]
    is_numeric = set(names) <= {"n", "x"}
    on_frame = st.sampled_from([Check.ge(0), Check.lt(2), Check.ne(0, ignore_na=False)])
    schema = pa.DataFrameSchema(
        columns,
        checks=draw(st.lists(on_frame, max_size=int(is_numeric))),
        strict=draw(mostly(False)),
        ordered=draw(mostly(False)),
        unique=names if draw(mostly(False)) else None,
    )
    return schema, pyarrow.table({name: data[name] for name in draw(st.permutations(list(data)))})


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_our_verdict_is_panderas(ours, flavour):
    seen = set()

    @settings(max_examples=300)
    @given(cases(flavour))
    def agree(case):
        schema, table = case
        verdict = ours(schema, table)
        assert verdict == panderas(schema, table, flavour), (read_pandera(schema), table)
        seen.add(verdict)

    agree()
    assert seen == {"passed", "warned", "failed"}


BOUNDS = ["eq", "ne", "gt", "ge", "lt", "le"]
UTC_DAYS = [day.replace(tzinfo=timezone.utc) for day in DAYS]
CENTS = [Decimal(text) for text in ("0.00", "0.10", "1.00", "1.25", "300.00")]
# A column as it is stored: its Arrow type and its values.
STORED = {
    "int": (pyarrow.int32(), [-1, 0, 1, 2, 300]),
    "bigint": (pyarrow.int64(), [0, 1, 2, 2**40]),
    "decimal": (pyarrow.decimal128(9, 2), CENTS),
    "double": (pyarrow.float64(), [0.0, 0.1, 1.0, 2.0, 300.0, 1.25, INF, NAN]),
    "real": (pyarrow.float32(), [0.1, 0.5, 1.0, 2.0]),
    "boolean": (pyarrow.bool_(), [True, False]),
    "date": (pyarrow.date32(), [date(2024, 1, 1), date(2025, 6, 1)]),
    "timestamp": (pyarrow.timestamp("us"), DAYS),
    "timestamptz": (pyarrow.timestamp("us", "UTC"), UTC_DAYS),
}
NUMBERS = ["int", "bigint", "decimal", "double", "real"]
MOMENTS = ["date", "timestamp", "timestamptz"]
# A dtype for pandas and for polars, the types that are coerced to it, and values for its checks.
COERCED = [
    ("Int64", polars.Int64, [*NUMBERS, "boolean"], [0, 1, 2]),
    ("UInt8", polars.UInt8, [*NUMBERS, "boolean"], [0, 1, 2]),
    (float, polars.Float64, [*NUMBERS, "boolean"], [0.1, 1.0, 1.25]),
    ("float32", polars.Float32, NUMBERS, [0.1, 1.0, 1.25]),
    (pandera.pandas.Decimal(3, 1), polars.Decimal(3, 1), NUMBERS, [Decimal("0.1"), Decimal(1)]),
    ("boolean", polars.Boolean, ["int", "bigint"], [True, False]),
    (str, polars.String, ["int", "bigint", "date"], ["1", "2", "10", "2024-01-01"]),
    ("datetime64[ns]", polars.Datetime("ns"), MOMENTS, DAYS),
    ("datetime64[us]", polars.Datetime("ms"), MOMENTS, DAYS[::2]),
    ("datetime64[us, UTC]", polars.Datetime("us", "UTC"), MOMENTS, UTC_DAYS),
    (pandera.pandas.Date, polars.Date, MOMENTS[:2], STORED["date"][1]),
]


@st.composite
def coerced_cases(draw, flavour):
    pa = FLAVOURS[flavour]
    for_pandas, for_polars, sources, values = draw(st.sampled_from(COERCED))
    arrow, stored = STORED[draw(st.sampled_from(sources))]
    # pandera can't make decimals of integers that are all NULL.
    cells = [
        draw(st.sampled_from(stored)),
        *draw(st.lists(st.sampled_from([*stored, None]), max_size=2)),
    ]
    value = st.sampled_from(values)
    check = st.one_of(
        st.builds(lambda kind, one: getattr(Check, kind)(one), st.sampled_from(BOUNDS), value),
        st.builds(lambda one: Check.isin([one, values[0]]), value),
        st.builds(lambda one: Check(lambda cell: cell != one, element_wise=True), value),
    )
    on_schema = draw(st.booleans())
    column = pa.Column(
        for_pandas if flavour == "pandas" else for_polars,
        draw(st.lists(check, max_size=1)),
        nullable=draw(mostly(True)),
        unique=draw(mostly(False)),
        coerce=not on_schema,
    )
    schema = pa.DataFrameSchema({"x": column}, coerce=on_schema)
    return schema, pyarrow.table({"x": pyarrow.array(cells, arrow)})


def changes_a_value(schema, table, flavour):
    """Whether pandera's coercion does more than respell a value, or round it to a float."""

    def plain(value):
        if isinstance(value, date):
            return pandas.Timestamp(value).tz_localize(None)
        return Decimal(f"{value:.6g}") if isinstance(value, float) else value

    coerced = schema.validate(frame_of(table, flavour))["x"].to_list()
    return not all(
        isinstance(new, float | str) or pandas.isna(old) or plain(old) == plain(new)
        for old, new in zip(table["x"].to_pylist(), coerced, strict=True)
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.new_duckdb
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_under_coercion_it_is_panderas_unless_a_value_would_change(ours, flavour):
    seen = set()

    @settings(max_examples=300)
    @given(coerced_cases(flavour))
    def agree(case):
        schema, table = case
        theirs = panderas(schema, table, flavour)
        changed = theirs == "passed" and changes_a_value(schema, table, flavour)
        assert ours(schema, table) == ("failed" if changed else theirs), (schema.columns, table)
        seen.add("changed" if changed else theirs)

    agree()
    assert seen == {"passed", "failed", "changed"}


ATOMS = r"a B é . \. \d \D \w \W \s \S [a-c] [^a\d] [\W_] [^\W\d] [\]^-] \n ^ $ \A \Z \b (?=a)"
TEXTS = ["", "a", "ab", "A", "b\n", "a\nb", "\n", "é", "É", "e\u0301", "٣", "²", "_", "a b", "."]
TEXTS += ["\x0b", "\x1c", "\xa0", "]", "^", "-", "aa1", "\r", "\u2028", "Ⓐ", "‿"]
pieces = st.recursive(
    st.sampled_from(ATOMS.split()),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("{}|{}".format, inner, inner),
        st.builds("({}){}".format, inner, st.sampled_from(["", "*", "+?", "?", "{2}", "{1,2}"])),
        st.builds("(?{}:{})".format, st.sampled_from("ism"), inner),
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore:This pattern is interpreted")
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_translated_pattern_matches_what_panderas_does(flavour):
    table = pyarrow.table({"s": TEXTS})
    frame = polars.DataFrame(table).lazy() if flavour == "polars" else table.to_pandas()
    FLAVOURS[flavour].DataFrameSchema().get_backend(frame)
    translated = []

    @settings(max_examples=250)
    @given(st.sampled_from(["", "", "(?i)", "(?s)", "(?m)"]), pieces, st.booleans())
    def agree(flags, body, from_start):
        search = as_search(flags + body, flavour, from_start=from_start)
        if search is None:
            return
        assert pattern_fault(search) is None
        check = (Check.str_matches if from_start else Check.str_contains)(flags + body)
        output = check(frame, "s").check_output
        expected = output.collect().to_series() if flavour == "polars" else output
        sql = "select list_transform($1, lambda s: regexp_matches(s, $2))"
        assert connection.execute(sql, [TEXTS, search]).fetchone()[0] == list(expected), search
        translated.append(search)

    with duckdb.connect() as connection:
        agree()
    assert len(translated) > 100
