"""The report, on every engine."""

import re

import dataraft_dbt as dr
from dataraft_dbt.releases.report.page import report

CONTRACT = "{columns: {id: {type: integer}, v: {values: [a]}}, key: [id]}"


def test_the_report_has_recent_runs_the_current_release_and_rows_on_request(warehouse, tmp_path):
    old, current = (warehouse.publish("select 1 as id, 'a' as v", CONTRACT) for _ in range(2))
    dr.tag(warehouse.lake, "orders", "audited")
    blocked = warehouse.publish("select 1 as id, 'stray' as v", CONTRACT)
    other = warehouse.publish(model="customers")

    brief = report(warehouse.lake, tmp_path / "brief.html", limit=1).read_text("utf-8")
    whole = report(warehouse.lake, tmp_path / "whole.html", rows=True).read_text("utf-8")

    assert re.findall(r'<details id="(\w+)"', brief) == [blocked.id, current.id, other.id]
    assert re.findall(r'<details id="(\w+)"', whole) == [blocked.id, current.id, old.id, other.id]
    assert "tag audited" in brief
    assert "stray" not in brief
    assert "stray" in whole
