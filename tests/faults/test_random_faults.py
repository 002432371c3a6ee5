"""Every operation that writes, under faults at random moments. The month does more on its engines.

`DATARAFT_KILLS=100` makes the long run, in which so many kills, races and Ctrl-Cs hit on each
engine, and `DATARAFT_SEED` another one. With `-s`, each round prints a line.
"""

import itertools
import math
import tempfile
from pathlib import Path

import pytest
from support import stored
from support.faults import operations, rounds, strikes
from support.faults.scene import Scene
from support.faults.strikes import FIRST_SEED
from support.faults.workers import SHARED_FROM, WANTED

from dataraft_dbt.store import sharing

pytestmark = pytest.mark.long

OF_CLIENTS = [strikes.kill, strikes.race, strikes.kill, strikes.race_and_kill, strikes.ctrl_c]
# The strikes of the short run. DuckDB has what its month lacks: retiring, and large tables.
FEW = {"duckdb": 6, "ducklake": 2, "ducklake_postgres": 12, "snowflake": 5, "trino": 1, "spark": 1}
ONLY_IN_THE_LONG_RUN = ("bigquery", "databricks")
MARKS = {name: pytest.mark.xdist_group(name) for name in ("postgres", "trino")}
MARKS |= dict.fromkeys(["spark", "databricks"], pytest.mark.xdist_group("spark"))
MARKS |= {"snowflake": pytest.mark.snowflake, "bigquery": pytest.mark.bigquery}
MARKS |= dict.fromkeys(["ducklake", "ducklake_postgres"], pytest.mark.ducklake)
_STRIKES_ON_ONE_LAKE = 25  # a longer ledger makes each look slower


def on(*engines):
    marked = [pytest.param(engine, marks=MARKS.get(engine, ())) for engine in engines]
    return pytest.mark.parametrize("warehouse", marked, indirect=True)


def lakes(share=1):
    """Divides a share of the long run's strikes among lakes, each with a seed of its own."""
    wanted, most = math.ceil(WANTED * share), _STRIKES_ON_ONE_LAKE
    counts = [min(most, wanted - done) for done in range(0, wanted, most)] or [None]
    return pytest.mark.parametrize(("seed", "count"), list(enumerate(counts, FIRST_SEED)))


@pytest.fixture(autouse=True)
def small_tables_share_rows(monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", SHARED_FROM)


def play(scene, faults, count, tally, **options):
    """The operations in a random order, again and again, until so many strikes have hit."""
    scene.begin()
    played = itertools.cycle(scene.pick.sample(scene.operations, len(scene.operations)))
    pairs = zip(played, itertools.cycle(faults))
    for operation, fault in itertools.islice(pairs, 10 * count):
        if rounds.play(scene, operation, fault, tally, **options) and tally.total() == count:
            break
    scene.assert_sound([], with_mirror=True)
    if scene.is_staged and WANTED:
        scene.assert_needs_no_repair(operations.PAIR)
    assert tally.total() == count


@lakes()
@on(*FEW, *(ONLY_IN_THE_LONG_RUN if WANTED else ()))
def test_kills_races_and_ctrl_c(warehouse, tmp_path, tally, seed, count):
    scene = Scene(warehouse, tmp_path, seed)
    play(scene, OF_CLIENTS, count or FEW[scene.engine], tally)


@lakes(0.1)
@on("ducklake_postgres")
def test_the_server_is_killed(warehouse, tmp_path, tally, seed, count):
    play(Scene(warehouse, tmp_path, seed), [strikes.server_kill], count or 2, tally)


if WANTED:  # each start of the server takes a minute

    @on("trino")
    def test_trino_is_killed(warehouse, tmp_path, tally):
        scene = Scene(warehouse, tmp_path, FIRST_SEED).begin()
        assert rounds.play(scene, operations.bundle, strikes.server_kill, tally, tries=2)

    @on("trino")
    def test_the_first_write_to_format_1_on_trino(warehouse, tmp_path, tally):
        stored.install(warehouse, 1, tmp_path)
        scene = Scene(warehouse, tmp_path, FIRST_SEED).adopt()
        scene.seconds_to_publish = 5
        assert rounds.play(scene, operations.publish, strikes.kill, tally)


@lakes(0.1)
@on("duckdb", "postgres")
def test_the_first_write_to_a_lake_of_format_1(warehouse, tmp_path, tally, seed, count):
    firsts = [operations.publish, operations.bundle, operations.blocked, operations.retention]
    firsts += [operations.held, operations.retire, operations.erase]
    for number in itertools.count(seed * 2):
        stored.install(warehouse, 1, folder := tmp_path / str(number))
        scene = Scene(warehouse, folder, number).adopt()
        scene.operations = firsts  # the others publish as they prepare
        fault = OF_CLIENTS[number % len(OF_CLIENTS)]
        rounds.play(scene, firsts[number % len(firsts)], fault, tally, tries=1)
        if tally.total() == (count or 2):
            break
    formats = warehouse.sql(f"select format from {warehouse.name('_dataraft', 'lake')}")
    assert sorted(formats) == [(1,), (2,)]


class TestOnASmallDisk:
    @pytest.fixture
    def tmp_path(self, disk):
        with tempfile.TemporaryDirectory(dir=disk.folder) as folder:
            yield Path(folder)

    @lakes(0.1)
    @on("ducklake")
    def test_it_is_full(self, warehouse, disk, tmp_path, tally, seed, count):
        scene = Scene(warehouse, tmp_path, seed)
        scene.disk = disk
        play(scene, [strikes.full_disk], count or 2, tally, tries=2)
