"""Shared code works on an engine whose names and literals aren't standard SQL's."""

import re

import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.sql import standard

_QUOTED = re.compile(r"""`((?:[^`]|``)*)`|«((?:\\.|[^»\\])*)»|'(?:[^']|'')*'|"(?:[^"]|"")*\"""")
CONTRACT = """
columns:
  the id: {min: 1, unique: true, references: customers.id}
  the note: {values: ['a\\b', mark], nullable: true}
  the day: {type: date}
key: [the id]
freshness: {column: the day, max_age: 36500d}
rules: [{name: steady, null_share: the note, max_change: 10%}]
"""
ROWS = """(values ({}, '{}', date '2025-03-01')) t("the id", "the note", "the day")"""


class Foreign(DuckDbDialect):
    def quote(self, *names):
        return ".".join(f"`{name.replace('`', '``')}`" for name in names if name)

    def literal(self, value):
        if not isinstance(value, str):
            return super().literal(value)
        return "«" + re.sub(r"[\\»]", lambda found: f"\\{found[0]}", value) + "»"


def standard_sql(found):
    if found[1] is not None:
        return standard.quote(found[1].replace("``", "`"))
    return found[0] if found[2] is None else standard.literal(re.sub(r"\\(.)", r"\1", found[2]))


@pytest.fixture
def foreign(monkeypatch):
    """DuckDB behind another dialect. It rejects shared SQL that has the standard spellings."""
    monkeypatch.setattr(DuckDbEngine, "dialect", Foreign())
    monkeypatch.setattr(DuckDbEngine, "proves_unique", lambda *arguments: False)

    def translate(owner, method, *, is_shared):
        original = getattr(owner, method)

        def translated(self, sql, *more):
            for found in _QUOTED.finditer(sql) if is_shared else ():
                assert not re.match(r"""'.*(\\|mark|orders)|"(?!binary")""", found[0]), sql
            return original(self, sql if is_shared else _QUOTED.sub(standard_sql, sql), *more)

        monkeypatch.setattr(owner, method, translated)

    for method in ("rows", "describe", "batches"):
        translate(DuckDbEngine, method, is_shared=True)
    for method in ("run", "describe", "stream"):
        translate(Session, method, is_shared=False)


def test_checks_the_ledger_and_reads_go_through_the_dialect(shop, foreign):
    shop.publish(model="customers")
    first = shop.publish(ROWS.format(1, "a\\b"), CONTRACT, business_date="2025-03-01")
    assert first.quality == "passed"
    assert shop.failures(ROWS.format("null::int", "x"), CONTRACT) == {
        "the id.not_null": 1,
        "the note.values": 1,
        "key": 1,
    }
    shop.publish(ROWS.format(1, "mark"), CONTRACT)
    assert dr.diff(shop.lake, "orders").rows.changed_by_column == {"the note": 1}
    assert dr.tag(shop.lake, "orders", "mark", dr.rollback(shop.lake, "orders").after) == first.id
    source = dr.source_release(shop.lake, "orders", business_date="2025-03-01")
    assert source.where(**{"the note": "a\\b"}).to_arrow().num_rows == 1
    assert len(dr.prune(shop.lake, keep=0, apply=True).releases) == 1
    assert dr.verify(shop.lake).problems == ()
