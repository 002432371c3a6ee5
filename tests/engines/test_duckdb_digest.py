"""A digest follows the values, and nothing else."""

import duckdb
import pyarrow
import pytest
from hypothesis import given, strategies as st

from dataraft_dbt.engines.duckdb.digest import _ColumnHash, measure
from dataraft_dbt.engines.duckdb.session import Session

TEXTS = st.none() | st.text("ab", max_size=2)
INTEGERS = st.none() | st.integers(0, 2)
COLUMNS = {
    pyarrow.int32(): INTEGERS,
    pyarrow.bool_(): st.none() | st.booleans(),
    pyarrow.decimal128(5, 0): INTEGERS,
    pyarrow.large_string(): TEXTS,
    pyarrow.large_list(pyarrow.large_string()): st.none() | st.lists(TEXTS, max_size=2),
    pyarrow.struct([("a", pyarrow.int8())]): st.none() | st.fixed_dictionaries({"a": INTEGERS}),
    pyarrow.list_(pyarrow.int8(), 2): st.none() | st.lists(INTEGERS, min_size=2, max_size=2),
}


def hashed(*arrays):
    column = _ColumnHash()
    for array in arrays:
        column.update(array)
    return column.summary()


@pytest.mark.parametrize("kind", COLUMNS, ids=str)
@given(data=st.data())
def test_columns_hash_alike_just_if_equal_however_they_are_cut(kind, data):
    one, other = (data.draw(st.lists(COLUMNS[kind], max_size=4)) for _ in range(2))
    array, cut = pyarrow.array(one, kind), data.draw(st.integers(0, len(one)))
    assert hashed(array) == hashed(array[:cut], array[cut:])
    assert (hashed(array) == hashed(pyarrow.array(other, kind))) == (one == other)


def test_the_digest_survives_compression_and_sees_names_and_types(tmp_path):
    select = """select range as id, case when range % 3 > 0 then md5(range::text) end as s,
        case range % 50000 when 7 then '-0.0' when 8 then '-nan' else '0' end::double as f
        from range(200000)"""
    with duckdb.connect(tmp_path / "t.duckdb") as connection:
        connection.execute(f"create table t as {select}")
        before = measure(Session(connection, "t", pin=True), "t")
    with duckdb.connect(tmp_path / "t.duckdb") as connection:
        session = Session(connection, "t", pin=True)
        digests = [before]
        for change in [
            "checkpoint",
            "alter table t rename s to z",
            "alter table t alter id type ubigint",
        ]:
            session.run(change)
            digests.append(measure(session, "t"))
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
