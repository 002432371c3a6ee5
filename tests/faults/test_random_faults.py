"""Every operation that writes, under faults at random moments.

`DATARAFT_KILLS=500` makes the long run, of about so many rounds on each engine but Trino, and
`DATARAFT_SEED` another one. With `-s`, each round prints a line.
"""

import itertools
import math
import os
import tempfile
from pathlib import Path

import pytest
from support import stored
from support.dbt_project import DbtProject
from support.faults import operations, rounds
from support.faults.disk import Disk
from support.faults.scene import Scene
from support.faults.workers import SHARED_FROM
from support.postgres import PostgresWarehouse
from support.postgres_server import PostgresServer
from support.warehouse import MODELS

from dataraft_dbt.store import sharing

pytestmark = pytest.mark.long

ROUNDS = int(os.environ.get("DATARAFT_KILLS", "0"))
FIRST_SEED = int(os.environ.get("DATARAFT_SEED", "0"))
OF_CLIENTS = [rounds.kill, rounds.race, rounds.kill, rounds.race_and_kill, rounds.ctrl_c]
ATOMIC = ("duckdb", "ducklake", "ducklake_postgres", "postgres")
MARKS = {name: pytest.mark.xdist_group(name) for name in ("postgres", "trino")}
MARKS |= dict.fromkeys(["spark", "databricks"], pytest.mark.xdist_group("spark"))
MARKS["snowflake"] = pytest.mark.snowflake
MARKS |= dict.fromkeys(["ducklake", "ducklake_postgres"], pytest.mark.ducklake)


def on(*engines):
    marked = [pytest.param(engine, marks=MARKS.get(engine, ())) for engine in engines]
    return pytest.mark.parametrize("warehouse", marked, indirect=True)


def seeds(share, rounds_each=12):
    count = max(1, math.ceil(ROUNDS * share / rounds_each))
    return pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + count))


@pytest.fixture(autouse=True)
def small_tables_share_rows(monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", SHARED_FROM)


def play(scene, faults, seed, count=None, **options):
    """The operations in a random order. From seed to seed, each meets each fault."""
    pairs = [
        (operation, faults[(place + seed) % len(faults)])
        for place, operation in enumerate(scene.operations)
    ]
    scene.pick.shuffle(pairs)
    struck = [rounds.play(scene, *pair, **options) for pair in pairs[:count]]
    scene.assert_sound([], with_mirror=True)
    return sum(struck)


@seeds(0.85)
@on(*ATOMIC)
def test_kills_races_and_ctrl_c(warehouse, tmp_path, seed):
    count = 2 if warehouse.storage == "ducklake" and not ROUNDS else None
    assert play(Scene(warehouse, tmp_path, seed).begin(), OF_CLIENTS, seed, count)


@seeds(0.02)
@on("trino", "spark")
def test_the_same_where_a_commit_has_stages(warehouse, tmp_path, seed):
    faults, count = (OF_CLIENTS, None) if ROUNDS else ([rounds.kill], 1)
    assert play(Scene(warehouse, tmp_path, seed).begin(), faults, seed, count)


@seeds(0.2)
@on("snowflake")
def test_the_same_on_snowflakes_emulator(warehouse, tmp_path, seed):
    assert play(Scene(warehouse, tmp_path, seed).begin(), OF_CLIENTS, seed, None if ROUNDS else 5)


@seeds(0.1)
@on("postgres", "ducklake_postgres")
def test_the_server_is_killed(warehouse, tmp_path, seed):
    count = None if ROUNDS else 2
    assert play(Scene(warehouse, tmp_path, seed).begin(), [rounds.server_kill], seed, count)


if ROUNDS:  # each start of the server takes a minute

    @on("trino")
    def test_trino_is_killed(warehouse, tmp_path):
        scene = Scene(warehouse, tmp_path, FIRST_SEED).begin()
        assert rounds.play(scene, operations.bundle, rounds.server_kill, tries=2)

    @on("trino")
    def test_the_first_write_to_format_1_on_trino(warehouse, tmp_path):
        stored.install(warehouse, 1, tmp_path)
        scene = Scene(warehouse, tmp_path, FIRST_SEED).adopt()
        scene.seconds_to_publish = 5
        assert rounds.play(scene, operations.publish, rounds.kill)


@seeds(0.08, rounds_each=2)
@on("duckdb", "postgres")
def test_the_first_write_to_a_lake_of_format_1(warehouse, tmp_path, seed):
    firsts = [operations.publish, operations.bundle, operations.blocked, operations.retention]
    firsts += [operations.held, operations.retire, operations.erase]
    struck = 0
    for number in itertools.count(seed * 2):
        stored.install(warehouse, 1, folder := tmp_path / str(number))
        scene = Scene(warehouse, folder, number).adopt()
        scene.operations = firsts  # the others publish as they prepare
        fault = OF_CLIENTS[number % len(OF_CLIENTS)]
        struck += rounds.play(scene, firsts[number % len(firsts)], fault, tries=1)
        if struck == 2:
            break
    formats = warehouse.sql(f"select format from {warehouse.name('_dataraft', 'lake')}")
    assert sorted(formats) == [(1,), (2,)]


@pytest.fixture(scope="module")
def disk():
    # PostgreSQL's own user can't enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder, Disk(Path(folder)) as mounted:
        yield mounted


@pytest.fixture(scope="module")
def postgres_on_disk(disk, postgres_server, tmp_path_factory):
    with PostgresServer(parent=disk.folder) as server:
        outputs = {"prod": server.output(PostgresWarehouse.schema)}
        project = DbtProject.create(tmp_path_factory.mktemp("on_disk") / "shop", MODELS, outputs)
        project.dbt("build")
        yield project, server


class TestOnASmallDisk:
    @pytest.fixture
    def tmp_path(self, disk):
        with tempfile.TemporaryDirectory(dir=disk.folder) as folder:
            yield Path(folder)

    @pytest.fixture
    def postgres_warehouse(self, postgres_on_disk):
        return PostgresWarehouse(*postgres_on_disk)

    @seeds(0.07)
    @on("duckdb", "ducklake", "postgres")
    def test_it_is_full(self, warehouse, disk, tmp_path, seed):
        scene = Scene(warehouse, tmp_path, seed).begin()
        scene.disk = disk
        assert play(scene, [rounds.full_disk], seed, None if ROUNDS else 3, tries=2)
