"""pandera's YAML means what the schema that it came from means."""

import datetime as dt

import pandera.pandas as pa
import pandera.polars as pp
import pytest
from pandera.pandas import Check

import dataraft_dbt as dr
from dataraft_dbt.contracts.model import to_data
from dataraft_dbt.contracts.pandera.reader import read_pandera
from dataraft_dbt.contracts.pandera.yaml_schema import read_pandera_yaml
from dataraft_dbt.documents.yaml_text import parse_yaml


def read(text):
    text = f"schema_type: dataframe\n{text}" if "schema_type" not in text else text
    return read_pandera_yaml(parse_yaml(text, "schema.yml", dr.ContractError))


@pytest.mark.parametrize("minimal", [True, False])
@pytest.mark.parametrize("api", [pa, pp], ids=["pandas", "polars"])
def test_what_pandera_writes_reads_as_the_same_contract(api, minimal):
    patterns = [Check.str_matches("a"), Check.str_matches("b"), Check.str_length(1, 2)]
    columns = {
        "n": api.Column(int, [Check.gt(0), Check.in_range(1, 5, raise_warning=True)], unique=True),
        "x": api.Column(float, [Check.ge(1e-5), Check.lt(float("inf"))], nullable=True),
        "s": api.Column(str, [*patterns, Check.unique_values_eq(["NO", "1.10"])]),
        "t": api.Column(dt.datetime, Check.gt(dt.datetime(2020, 1, 1)), required=False),
        "d": api.Column(dt.date, Check.le(dt.date(2020, 1, 1)), description="Due"),
        "b": api.Column(bool, Check.eq(True, ignore_na=False), nullable=True, coerce=True),
    }
    schema = api.DataFrameSchema(
        columns, Check.ne(7), unique=[["n", "s"], ["x"]], strict=True, ordered=True, name="orders"
    )
    assert to_data(read(schema.to_yaml(minimal=minimal))) == to_data(read_pandera(schema))


@pytest.mark.parametrize(
    "checks",
    [
        "isin: [SE, NO]",
        "checks: {isin: [SE, NO]}",
        "checks: [{value: [SE, NO], options: {check_name: isin}}]",
        "{nullable: False, isin: {allowed_values: [SE, NO]}, checks: []}",
    ],
)
def test_each_shape_of_check_is_enforced(shop, checks):
    contract = read(f"columns:\n  a:\n    {checks}")
    assert shop.failures("(values ('NO'),('false')) t(a)", contract) == {"a.isin": 1}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("greater_then: 0", "'greater_then'. Did you mean 'greater_than'"),
        ("checks: {is_in: [1]}", "'is_in'. Did you mean 'isin'"),
        ("checks: [{value: 0, options: {check_name: lesss_than}}]", "Did you mean 'less_than'"),
        ("checks: [{value: 0}]", "must name a built-in check"),
        ("checks: [{value: 0, options: {check_name: gt, ignore_nan: no}}]", "'ignore_na'"),
        ("in_range: {min_value: 1, max_vlaue: 2}", "Did you mean 'max_value'"),
        ("in_range: {min_value: 2, max_value: 1}", "empty interval"),
        ("isin: abc", "takes a list"),
        ("equal_to:", "takes one value"),
        ("str_matches: '('", "can't take these arguments"),
        ("dtype: intt", "no dtype 'intt'"),
        ("default: 0", "`default`.*would alter"),
        ("nullable: maybe", "true or false"),
        ("dtype: !!python/object/apply:os.getcwd []", "must be text"),
    ],
)
def test_a_fault_in_a_column_is_an_error_with_its_line(line, message):
    with pytest.raises(dr.ContractError, match=f"schema.yml, line 5: .*{message}"):
        read(f"columns:\n  a:\n    title: A\n    {line}")


@pytest.mark.parametrize(
    "line", ["strict: filter", "index: [{dtype: int64, name: id}]", "stritc: true"]
)
def test_a_fault_in_the_schema_is_an_error_with_its_line(line):
    with pytest.raises(dr.ContractError, match=f"line 3: .*{line.partition(':')[0]}"):
        read(f"columns: {{}}\n{line}")


def test_a_polars_dtype_is_never_evaluated(tmp_path):
    dtype = f"List(open('{tmp_path}/made', 'w'))"
    with pytest.raises(dr.ContractError, match="line 2: pandera has no dtype"):
        read(f'schema_type: polars_dataframe\ncolumns: {{a: {{dtype: "{dtype}"}}}}')
    assert not (tmp_path / "made").exists()
