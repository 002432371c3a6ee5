import subprocess
import sys
from pathlib import Path

import dataraft_dbt as dr

DEMO = Path(__file__).parents[1] / "examples/flights/demo.py"


def test_the_demo_is_blocked_by_the_real_faults_then_publishes_and_reads_back(tmp_path):
    done = subprocess.run([sys.executable, DEMO, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "dest.references failed: 7,602 rows of 336,776" in done.stdout
    assert "key failed: 6 rows of 26,115" in done.stdout
    assert "The first release reads back unchanged: 336,776 flights." in done.stdout
    assert "Runtime Error in model scratch" in done.stdout
    assert "Released: airlines, airports, carrier_days, flights, weather." in done.stdout

    lake = tmp_path / "examples/flights/flights.duckdb"
    nightly, rebuilt, first, blocked = dr.history(lake, "weather")
    assert [rebuilt.kind, first.kind, blocked.kind] == ["published", "published", "blocked"]
    [sample] = dr.get_run(lake, "weather", blocked.run).samples()
    assert {row[1:] for row in sample.rows} == {("2013", "11", "3", "1")}
    flights = dr.collect(dr.source_bundle(lake, first.bundle)["flights"])
    assert (len(flights), flights["arr_delay"].isna().sum()) == (336_776, 9_430)
    assert dr.source_bundle(lake, rebuilt.bundle)["flights"].rows == 166_158
    assert (nightly.is_current, dr.source_release(lake, "flights").rows) == (True, 336_776)
    assert dr.get_run(lake, "flights").provenance.tested_by
