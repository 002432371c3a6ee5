import pytest
from support.ducklake import ON_DUCKLAKE

from dataraft_dbt.store import row_matching, sharing


@pytest.fixture(
    params=[
        "duckdb",
        ON_DUCKLAKE,
        pytest.param("postgres", marks=pytest.mark.xdist_group("postgres")),
    ]
)
def house(request, monkeypatch):
    """The engines that share rows, with thresholds that a small table reaches."""
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    monkeypatch.setattr(row_matching, "WINDOW_ROWS", 30)
    return request.getfixturevalue(f"{request.param}_warehouse")
