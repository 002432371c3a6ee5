import re
import subprocess
import sys
from pathlib import Path

import pytest

import dataraft_dbt as dr

DEMO = Path(__file__).parents[1] / "examples/flights/demo.py"


@pytest.mark.long
def test_the_demos_dashboard_keeps_its_query_and_never_sees_the_bad_night(tmp_path):
    done = subprocess.run([sys.executable, DEMO, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = re.findall(r"The dashboard: ([\d,]+) flights .* month (\d+)", done.stdout)
    assert seen == [("252,484", "9"), ("281,373", "10"), ("281,373", "10"), ("336,776", "12")]
    assert "key failed: 6 rows" in done.stdout
    assert "still reads back: 281,373 flights." in done.stdout

    lake = tmp_path / "examples/flights/flights.duckdb"
    good, blocked, *_ = dr.history(lake, "weather")
    [sample] = [s for s in dr.get_run(lake, "weather", blocked.run).samples() if s.check == "key"]
    assert {row[1:] for row in sample.rows} == {("2013", "11", "3", "1")}
    flights = dr.collect(dr.source_bundle(lake, good.bundle)["flights"])
    assert (len(flights), flights["arr_delay"].isna().sum()) == (336_776, 9_430)
