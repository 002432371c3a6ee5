"""A pandera schema or model as the contract of a publication."""

import datetime as dt
import enum
import re
import subprocess
import sys
from decimal import Decimal

import numpy
import pandera.pandas as pa
import pandera.polars as pp
import polars as pl
import pytest
from pandera.pandas import Check

import dataraft_dbt as dr
from dataraft_dbt.contracts.native import write_native
from dataraft_dbt.contracts.pandera.builtin_checks import BUILT_INS, builtin_name
from dataraft_dbt.contracts.pandera.reader import read_pandera

both = pytest.mark.parametrize("api", [pa, pp], ids=["pandas", "polars"])
RATIOS = "(values (1.5::double),('nan'::double),(null)) t(a)"


def one(api, *arguments, **options):
    return read_pandera(api.DataFrameSchema({"a": api.Column(*arguments, **options)}))


def failures(shop, select, contract):
    """As `shop.failures`, but without leaving a release for the next contract to break."""
    quality = dr.check(shop.put(select).lake, shop.result, "orders", contract).quality
    return {c.name: "error" if c.status == "error" else c.failed_rows for c in quality.failures}


def test_nan_is_missing_to_pandas_and_the_largest_number_to_polars(shop):
    bounds = [Check.ge(0), Check.le(9)]
    assert failures(shop, RATIOS, one(pa, float, bounds, nullable=True)) == {}
    assert failures(shop, RATIOS, one(pp, float, bounds, nullable=True)) == {"a.max": 1}
    for api in (pa, pp):
        assert failures(shop, RATIOS, one(api, float, Check.ge(0))) == {"a.not_null": 2}
    strict = Check.ge(0, ignore_na=False)
    for api, rows in [(pa, 2), (pp, 1)]:
        found = failures(shop, RATIOS, one(api, float, strict, nullable=True))
        assert found == {"a.greater_than_or_equal_to": rows}


@both
def test_two_nulls_are_a_repeat(shop, api):
    select = "(values ('a', 1),(null, 1),(null, 1)) t(a, b)"
    assert shop.failures(select, one(api, str, nullable=True, unique=True)) == {"a.unique": 2}
    joint = read_pandera(api.DataFrameSchema(unique=["a", "b"]))
    assert shop.failures(select, joint) == {"unique(a, b)": 2}


@both
def test_a_pattern_is_anchored_at_its_start_only_and_converts_unchanged(shop, api):
    select = "(values ('AB12'),('AB12x'),('xAB12'),('nope')) t(a)"
    contract = one(api, str, Check.str_matches("[A-Z]{2}[0-9]{2}"))
    assert shop.failures(select, contract) == {"a.search": 2}
    assert shop.failures(select, write_native(contract)) == {"a.search": 2}


@pytest.mark.parametrize("pattern", [r"(?!x)\w", r"(.)\1", r"é\b", r"\w{1,999}$"])
def test_pandera_runs_a_pattern_that_re2_cannot(shop, pattern):
    contract = one(pa, str, Check.str_matches(pattern))
    values = ["aa", "xé.", "é", "é é"]
    expected = sum(not re.match(pattern, value) for value in values)
    select = f"select unnest({values}) a"
    assert shop.failures(select, contract) == {"a.str_matches": expected}


def test_a_python_check_fails_with_its_name_and_its_rows(shop):
    select = "(values (1::bigint,2::bigint),(5,3)) t(lo,hi)"

    def in_order(frame):
        return frame["lo"] <= frame["hi"]

    def in_order_polars(data):
        return data.lazyframe.select(pl.col("lo") <= pl.col("hi"))

    for api, function in [(pa, in_order), (pp, in_order_polars)]:
        contract = read_pandera(api.DataFrameSchema(checks=Check(function)))
        assert shop.failures(select, contract) == {function.__name__: 1}
    quantities = "(values (1::bigint),(-1)) t(a)"
    assert shop.failures(quantities, one(pp, int, Check.ge(0))) == {"a.min": 1}


def test_a_python_check_that_gives_one_answer_or_raises_never_passes(shop):
    checks = [
        Check(lambda s: s.sum() > 9, name="total"),
        Check(lambda s: s.groupby(s).size() > 1, name="groups"),
        Check(lambda s: s.nosuch, name="broken", raise_warning=True),
        Check(lambda s: s > 1, name="greater_than"),
    ]
    found = shop.failures("(values (null),(1),(2)) t(a)", one(pa, checks=checks, nullable=True))
    assert found == {"a.total": None, "a.groups": None, "a.broken": "error", "a.greater_than": 1}


@both
def test_a_model_is_read_with_its_aliases_checks_and_config(shop, api):
    class Orders(api.DataFrameModel):
        number: int = api.Field(alias="order no", gt=0, metadata={"sensitive": True})
        note: str | None = api.Field(str_length={"max_value": 1}, raise_warning=True)

        class Config:
            strict = coerce = True
            metadata = {"version": "2.0.0", "owner": "finance"}  # noqa: RUF012

        @api.check("order no", element_wise=True)
        def isin(cls, number):
            return number % 2 == 0

    contract = read_pandera(Orders)
    assert contract.columns["order no"].sensitive
    assert (contract.id, contract.version, contract.owner) == ("Orders", "2.0.0", "finance")
    assert shop.failures('select 3::bigint "order no", 1 z', contract) == {
        "order no.isin": 1,
        "extra_columns": None,
    }
    assert shop.failures('select 2.5::double "order no"', contract) == {"order no.type": 1}
    assert shop.publish("select 2::bigint \"order no\", 'ab' note", contract).quality == "warned"


@both
def test_a_check_of_the_schema_covers_undeclared_columns(shop, api):
    schema = api.DataFrameSchema({"a": api.Column(checks=Check.ge(2))}, checks=Check.ge(0))
    run = shop.publish("select 1 a, -1 b, 'nan'::double c", read_pandera(schema))
    found = sorted((check.columns, check.failed_rows) for check in run.quality.failures)
    assert found == [(("a",), 1), (("b",), 1)]
    assert len({check.name for check in run.quality.checks}) == len(run.quality.checks)


def test_a_number_is_never_compared_with_text(shop):
    assert failures(shop, "select '1' a", one(pa, checks=Check.isin([1]))) == {"a.isin": 1}
    assert failures(shop, "select '1' a", one(pa, str, Check.gt(0))) == {"a.greater_than": "error"}
    assert failures(shop, "select 1 a", one(pa, checks=Check.eq("1"))) == {"a.equal_to": 1}


def test_a_named_column_is_exempt_from_patterns_in_polars_only(shop):
    for api, expected in [(pa, {"a1.above": 1}), (pp, {})]:
        columns = {"^a.$": api.Column(int, Check.gt(0), regex=True), "a1": api.Column(int)}
        contract = read_pandera(api.DataFrameSchema(columns))
        assert shop.failures("select 0::bigint a1, 1::bigint a2", contract) == expected


@both
def test_the_dtype_of_a_schema_is_that_of_every_column(shop, api):
    contract = read_pandera(api.DataFrameSchema(dtype=int))
    assert shop.failures("select 1::bigint a, 'x' b", contract) == {"b.type": None}


class Size(str, enum.Enum):
    SMALL = "s"


@pytest.mark.parametrize(
    ("dtype", "check", "good", "bad"),
    [
        (str, Check.isin(Size), "'s'", "'m'"),
        (str, Check.isin(["s", None]), "'s'", "'m'"),
        ("int32", Check.gt(numpy.int64(0)), "1", "0"),
        (pa.Decimal(3, 2), Check.ge(0.1), "0.11", "0.10"),
        (pa.Decimal(3, 2), Check.ge(Decimal("0.1")), "0.10", "0.09"),
        (dt.date, Check.gt(dt.date(2024, 1, 1)), "date '2024-01-02'", "date '2024-01-01'"),
        (dt.datetime, Check.gt("2024-01-01"), "timestamp '2024-01-02'", "timestamp '2024-01-01'"),
        (pa.Category(["s"]), [], "'s'", "'m'"),
        (str, Check.unique_values_eq(["s"]), "'s'", "'m'"),
    ],
)
def test_a_built_in_runs_as_sql(shop, dtype, check, good, bad):
    contract = one(pa, dtype, check)
    assert not any(rule._code for rule in contract.rules)
    assert list(failures(shop, f"(values ({good}),({bad})) t(a)", contract).values()) == [1]


def test_a_python_check_gets_the_dtypes_that_pandera_accepts(shop):
    pandas_types = {
        "1::bigint": "Int64",
        "1::int": "int32[pyarrow]",
        "1::utinyint": "uint8",
        "1::real": "Float32",
        "true": "boolean",
        "'a'::enum('a')": str,
        "'a'": pa.Category(["a", "b"], ordered=True),
        "1.50": pa.Decimal(3, 2),
        "date '2024-01-01'": dt.date,
        "timestamp '2024-01-01'": dt.datetime,
        "timestamptz '2024-01-01 00:00:00+00'": "datetime64[ns, Europe/Oslo]",
        "[1]": list[int],
        "{'k': 1}": dict,
    }
    polars_types = {
        "1::smallint": pl.Int16,
        "'a'": pl.Enum(["a", "b"]),
        "'b'": pl.Categorical,
        "'a'::enum('a')": str,
        "'a'::blob": pl.Binary,
        "1.50": pl.Decimal(3, 2),
        "date '2024-01-01'": pl.Date,
        "time '08:00:00'": pl.Time,
        "timestamptz '2024-01-01 00:00:00+00'": pl.Datetime("ns", "Europe/Oslo"),
        "interval 1 day": pl.Duration,
        "['a']": pl.List(pl.String),
        "[1, 2]::int[2]": pl.Array(pl.Int32, 2),
        "{'k': 1}": pl.Struct({"k": pl.Int32}),
    }
    for api, types in [(pa, pandas_types), (pp, polars_types)]:
        got = []
        columns = {f"c{i}": api.Column(dtype) for i, dtype in enumerate(types.values())}
        keep = Check(lambda data, got=got: got.append(data) is None)
        select = "select " + ", ".join(f"{value} C{i}" for i, value in enumerate(types))
        assert failures(shop, select, read_pandera(api.DataFrameSchema(columns, keep))) == {}
        frame = got[0] if api is pa else got[0].lazyframe.collect()
        assert len(api.DataFrameSchema(columns).validate(frame)) == 1


def test_a_sensitive_column_stays_out_of_samples_and_errors(shop):
    checks = [Check.str_length(1), Check(lambda s: s == ""), Check(lambda s: s.astype(int))]
    column = pa.Column(str, checks, metadata={"sensitive": True})
    on_frame = Check(lambda frame: frame["a"].astype(int))
    contract = read_pandera(pa.DataFrameSchema({"a": column}, on_frame))
    report = dr.check(shop.put("select 'hunter2' a").lake, shop.result, "orders", contract)
    assert len(report.quality.failures) == 4
    assert "hunter2" not in repr((report.samples, report.quality.checks))


@pytest.mark.parametrize(
    ("named", "column", "schema"),
    [
        ("default", {"default": 0}, {}),
        ("parsers", {"parsers": pa.Parser(abs)}, {}),
        ("parsers", {}, {"parsers": pa.Parser(abs)}),
        ("drop_invalid_rows", {"drop_invalid_rows": True}, {}),
        ("drop_invalid_rows", {}, {"drop_invalid_rows": True}),
        ("add_missing_columns", {}, {"add_missing_columns": True}),
        ('strict="filter"', {}, {"strict": "filter"}),
        ("index", {}, {"index": pa.Index(int, name="id")}),
        ("index", {}, {"index": pa.Index(str)}),
        ("index", {}, {"index": pa.Index(int, Check.gt(0))}),
        ("index", {}, {"index": pa.MultiIndex([pa.Index(int), pa.Index(int)])}),
        ("groupby", {"checks": Check(bool, groupby="a")}, {}),
        ("ndim", {"checks": Check.ndim(1)}, {}),
        ("complex128", {"dtype": complex}, {}),
    ],
)
def test_what_a_gate_cannot_honour_is_refused_by_name(named, column, schema):
    with pytest.raises(dr.ContractError, match=named):
        read_pandera(pa.DataFrameSchema({"a": pa.Column(**column)}, **schema))


def test_only_a_schema_of_a_frame_is_a_contract():
    with pytest.raises(dr.ContractError, match="SeriesSchema is not a contract"):
        read_pandera(pa.SeriesSchema(int))


MODEL = """
import pandera.pandas as pa
from dataraft_dbt.contracts.pandera.reader import read_pandera
ALLOWED = {"a", "b", "c"}
class Model(pa.DataFrameModel):
    s: str
    @pa.check("s")
    def known(cls, s):
        return s.isin(ALLOWED) & (s != "x")
digest = read_pandera(Model).rules[0].python
"""


def test_the_digest_of_a_python_check_moves_with_its_code_and_nothing_else():
    def digest(source):
        names = {"__name__": __name__}
        exec(source, names)
        return names["digest"]

    moved = f"\n# elsewhere\n{MODEL}print(digest)"
    other = subprocess.run([sys.executable, "-c", moved], capture_output=True, text=True)
    assert other.stdout.strip() == digest(MODEL)
    edits = [
        MODEL,
        MODEL.replace('"x"', '"y"'),
        MODEL.replace('"c"', '"d"'),
        MODEL.replace("&", "|"),
    ]
    assert len(set(map(digest, edits))) == 4


def test_panderas_private_attributes_still_tell_built_ins_from_code():
    def isin(series):
        return True

    checks = [Check.gt(1, name="positive"), Check(isin), Check(bool, name="greater_than")]
    copied = pa.DataFrameSchema({"a": pa.Column(int, checks)}).columns["a"].checks
    assert [builtin_name(check) for check in copied] == ["greater_than", None, None]
    assert copied[0]._check_kwargs == {"min_value": 1}
    assert Check.isin("ab")._check_kwargs == {"allowed_values": {"a", "b"}}
    assert all(Check.is_builtin_check(name) for name in BUILT_INS)
