"""What the author of another engine relies on: a core of rule SQL, and shared SQL that travels."""

import re

import duckdb
import pytest
from support.interception import intercepted

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import Field
from dataraft_dbt.translation.queries import translate

FIELDS = (Field("n", "bigint"), Field("s", "varchar"), Field("d", "date"))
TABLE = "(values (3, ' Ab', date '2025-03-01'), (-4, null, null)) as this(n, s, d)"
# Shapes that BigQuery or Spark reject: names after an alias, `%`, and a type that is not theirs.
UNPORTABLE = re.compile(r"\bas \w+\(|[\w\")] % |as varchar\)")


class CoreOnly(DuckDbDialect):
    name = "core"
    spellings = Dialect.spellings


def translated(sql):
    return translate(sql, "duckdb", CoreOnly(), FIELDS, {})


@pytest.mark.parametrize(
    "sql",
    [
        "n > 0 and s is not null",
        "abs(n) * 2 + 1 between 7 and 8 or n / 2 = -2",
        "coalesce(lower(trim(s)), 'x') in ('ab', 'y')",
        "s like '%b' and length(s) = 3 and contains(s, 'A')",
        "year(d) = 2025 and d < current_date",
    ],
)
def test_an_engine_that_asks_for_nothing_gets_the_core(sql):
    found, wanted = (duckdb.sql(f"select {one} from {TABLE}") for one in (translated(sql), sql))
    assert found.fetchall() == wanted.fetchall()


@pytest.mark.parametrize("sql", ["md5(s) = 'a'", "last_day(d) > d", "n % 2 = 0"])
def test_and_no_more(sql):
    with pytest.raises(dr.ContractError):
        translated(sql)


def test_shared_code_leaves_unportable_shapes_to_the_dialect(
    snowflake_warehouse, monkeypatch, tmp_path
):
    """The engine's dialect writes them otherwise, so any that is sent comes from shared code."""
    from dataraft_dbt.engines.snowflake.dialect import SnowflakeDialect

    def rows_literal(self, rows, names):
        selects = (
            ", ".join(f"{self.literal(v)} {n}" for v, n in zip(r, names, strict=True)) for r in rows
        )
        return f"(select {' union all select '.join(selects)})"

    def as_string(method):
        return lambda *given: re.sub(r"\bvarchar\b", "string", method(*given))

    monkeypatch.setattr(Dialect, "rows_literal", rows_literal)
    monkeypatch.setattr(
        SnowflakeDialect, "mod", lambda self, a, b: f"({a} - {b} * floor({a} / {b}))"
    )
    for name in ("text", "type_name", "json_text"):
        monkeypatch.setattr(SnowflakeDialect, name, as_string(getattr(SnowflakeDialect, name)))
    lake, sent = snowflake_warehouse, []

    def record(sql, run):
        sent.append(re.sub(r"merge into .*", "", sql))  # which the engine itself writes
        return run()

    contract = "{columns: {id: {multiple_of: 2}}, key: [id]}"
    with intercepted("snowflake", record):
        lake.publish("select 2 as id", contract)
        lake.publish("select 4 as id", contract)
        assert dr.source_release(lake.lake, "orders").where(id=4).to_arrow().num_rows == 1
        assert dr.diff(lake.lake, "orders").rows.added == 1
        lake.publish("(values (3), (4), (4)) t(id)", contract)
        dr.failures(lake.lake, "orders", tmp_path / "failing.csv")
    assert len(sent) > 50
    assert [found[0] for sql in sent if (found := UNPORTABLE.search(sql))] == []
