"""Finding the calls by which a view asks who reads it."""

import pytest

from dataraft_dbt.engines.policies import calls_in


@pytest.mark.parametrize(
    ("dialect", "query", "said"),
    [
        ("trino", "SELECT * FROM t WHERE owner = CURRENT_USER", ["calls current_user()"]),
        ("trino", 'select * from t where contains("groups"(), team)', ["calls groups()"]),
        ("trino", """select "current_user", groups, 'groups()' from t""", []),
        ("snowflake", "select 1 -- don't\nwhere groups /* () */ () is null", ["calls groups()"]),
        ("snowflake", "select 1 /* current_user */", []),
        ("bigquery", "select 'groups(", ["has SQL that dataraft can't read"]),
    ],
)
def test_only_a_call_counts(dialect, query, said):
    faults = calls_in(query, dialect, ("current_user", "groups"))
    assert [fault.partition(",")[0] for fault in faults] == said
