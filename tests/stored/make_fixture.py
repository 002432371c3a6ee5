"""Write a lake and its mirror for later versions to open. Usage: make_fixture.py NAME

Run it once for each new format, and add the result. Never replace an existing one.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.dbt_project import DbtProject
from support.warehouse import MODELS, Warehouse

import dataraft_dbt as dr

CONTRACT = """
version: 1.0.0
columns: {id: {type: integer, min: 0}, note: {nullable: true}}
key: [id]
rules: [{name: small, check: id < 1000, severity: warn}]
"""
ROWS = "select range as id, case when range % 2 = 0 then 'é' || range end as note from range({})"
TYPES = """select 170141183460469231731687303715884105727 as huge, 1.10::decimal(5,2) as money,
    0.1::double as f, true as b, date '2025-03-01' as day,
    timestamptz '2025-03-01 08:00:00+02' as z,
    interval '1 month 2 microseconds' as span, 'a'::enum('a', 'b') as e, '\\xFF'::blob as bytes,
    '550e8400-e29b-41d4-a716-446655440000'::uuid as u, [1, null] as l, {'k': ['x y']} as s,
    map {'k': 1} as m, '12:00:00+02'::timetz as t"""

if __name__ == "__main__":
    os.environ.update(DATARAFT_ACTOR="fixture", DO_NOT_TRACK="1")
    with tempfile.TemporaryDirectory() as folder:
        project = DbtProject.create(Path(folder) / "shop", MODELS)
        project.dbt("build")
        shop = Warehouse(project)
        pruned = shop.publish(ROWS.format(5), CONTRACT, business_date="2025-03-01")
        shop.publish(ROWS.format(1500), CONTRACT, business_date="2025-03-02")
        dr.tag(shop.lake, "orders", "audit")
        shop.publish(ROWS.format(1600), CONTRACT, business_date="2025-03-03")
        shop.publish(ROWS.format(1200), CONTRACT, business_date="2025-03-04")
        shop.publish(ROWS.format("-1, 1"), CONTRACT)
        dr.rollback(shop.lake, "orders", reason="too few rows")
        dr.prune(shop.lake, release=pruned.id, apply=True)
        shop.put(TYPES, "customers")
        contracts = {"customers": None, "payments": "dbt"}
        dr.publish_bundle(shop.lake, shop.result, contracts, name="pair")
        dr.lock(shop.lake, {"orders": "audit"}, project.folder / "dataraft.lock")
        with dr.Lake(shop.lake, read_only=True) as lake:  # so that it records no path
            dr.mirror(lake, project.folder / "mirror")
        with tarfile.open(Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"), "x:xz") as archive:
            for name in ("shop.duckdb", "mirror", "dataraft.lock"):
                archive.add(project.folder / name, name)
