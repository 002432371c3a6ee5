import os
import signal
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings
from support.bigquery import bigquery_server, bigquery_warehouse, built_on_bigquery  # noqa: F401
from support.databricks_server import databricks_server  # noqa: F401
from support.dbt_project import DbtProject, dbt_version
from support.ducklake import (  # noqa: F401
    ON_DUCKLAKE,
    ON_DUCKLAKE_POSTGRES,
    built_on_ducklake,
    built_on_ducklake_postgres,
    ducklake_extensions,
    ducklake_postgres_warehouse,
    ducklake_warehouse,
)
from support.postgres import built_on_postgres, postgres_server, postgres_warehouse  # noqa: F401
from support.repeats import is_a_repeat
from support.snowflake import (  # noqa: F401
    built_on_snowflake,
    snowflake_server,
    snowflake_warehouse,
)
from support.spark import (  # noqa: F401
    built_on_databricks,
    built_on_spark,
    databricks_warehouse,
    spark_warehouse,
)
from support.spark_server import spark_server  # noqa: F401
from support.team import team  # noqa: F401
from support.trino import built_on_trino, trino_server, trino_warehouse  # noqa: F401
from support.warehouse import MODELS, Warehouse

from dataraft_dbt.cli import progress
from dataraft_dbt.documents import working_directory

ENGINES = [
    "duckdb",
    ON_DUCKLAKE,
    pytest.param("bigquery", marks=pytest.mark.bigquery),
    pytest.param("postgres", marks=pytest.mark.xdist_group("postgres")),
    pytest.param("snowflake", marks=pytest.mark.snowflake),
    pytest.param("trino", marks=pytest.mark.xdist_group("trino")),
    pytest.param("spark", marks=pytest.mark.xdist_group("spark")),
    pytest.param("databricks", marks=pytest.mark.xdist_group("spark")),
]

# Dagster has an environment of its own, which `make test-dagster` uses.
collect_ignore = [] if find_spec("dagster") else ["integrations/test_dagster.py"]

SERVICES = ("airflow", "bigquery", "ducklake", "postgres", "snowflake", "spark", "trino")

os.environ.update(DO_NOT_TRACK="1", DBT_SEND_ANONYMOUS_USAGE_STATS="false")
if os.environ.get("LD_PRELOAD") == "libjemalloc.so.2":  # .ci/run means it for pytest alone
    del os.environ["LD_PRELOAD"]
# A shell's background job, such as a stage of .ci/run, ignores the Ctrl-C that tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
working_directory.claim()  # as the command does: the threads of fixtures' servers use no path
progress._PATIENCE = 3600  # so that what a command prints doesn't depend on the machine's load
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def warm_dbt():
    """The dbt that the library starts is the same quick one that the tests start."""
    os.environ["DATARAFT_DBT"] = dbt_version("1.11")


@pytest.fixture(scope="session")
def built_shop(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("built") / "shop", MODELS)
    project.dbt("build")
    return project


@pytest.fixture
def shop(built_shop, tmp_path):
    """A DuckDB lake of the test's own, in which dbt has built orders, customers and payments."""
    return Warehouse(built_shop.copy(tmp_path / "shop"))


@pytest.fixture
def duckdb_warehouse(shop):
    return shop


@pytest.fixture(params=[*ENGINES, ON_DUCKLAKE_POSTGRES])
def warehouse(request):
    """The same on each engine. `-k duckdb` leaves the servers out."""
    return request.getfixturevalue(f"{request.param}_warehouse")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = filter(_is_worth_running, items)
    for item in items:
        # Tests that share a server run in one group, whose name lets `-m` choose them.
        for service in SERVICES:
            is_grouped = item.get_closest_marker("xdist_group")
            if f"{service}_server" in item.fixturenames and not is_grouped:
                item.add_marker(pytest.mark.xdist_group(service))
        for group in item.iter_markers("xdist_group"):
            if group.args[0] in SERVICES:
                item.add_marker(group.args[0])
        # The later versions of dbt write their files with the newest DuckDB.
        if "team" in item.fixturenames and _parameters(item).get("team") != "1.11":
            item.add_marker(pytest.mark.new_duckdb)
            item.add_marker(pytest.mark.long)
        if _parameters(item).get("seed", 1) != 1:
            item.add_marker(pytest.mark.long)


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _is_worth_running(item):
    """DuckLake is slow. It gets one seed, and a catalog on a server only where that can matter."""
    given = _parameters(item)
    engine = given.get("warehouse") or given.get("house")
    if is_a_repeat(item, engine):
        return False
    if item.path.name == "test_random_faults.py":  # which chooses for itself
        return True
    if engine == "ducklake_postgres":
        return item.path.name in ("test_commit.py", "test_doctor.py")
    return given.get("seed", 1) == 1 or not item.get_closest_marker("ducklake")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skipped test fails in CI: {report.longrepr}"
    return report
