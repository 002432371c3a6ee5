"""A team's month with real dbt, struck by kills, races and full disks, and judged by a model.

`DATARAFT_KILLS=1500` makes the long run: month after month, until so many strikes have hit on each
engine. `DATARAFT_SEED` is the first month's seed. A strike's moment depends on the clock too.
With `-s`, each command prints a line.
"""

import itertools
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from support.faults.month.databases import DuckDB, Postgres
from support.faults.month.team import Team
from support.faults.strikes import FIRST_SEED
from support.faults.workers import WANTED
from support.postgres_server import PostgresServer

pytestmark = pytest.mark.long

ENGINES = ["duckdb", pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))]
DAYS, KINDS_OF_DAY = 30, 13


@contextmanager
def new_team(engine, disk, **options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk.folder)))
        if engine == "postgres":
            database = Postgres(stack.enter_context(PostgresServer(parent=disk.folder)))
        else:
            database = DuckDB(folder)
        team = Team(database, folder, disk, **options)
        stack.callback(team.referee.hang_up)
        yield team


@pytest.mark.parametrize("engine", ENGINES)
def test_readers_see_what_the_model_says(engine, disk, tally):
    """The short run ends once it has had each kind of day, and each kind of fault has hit."""
    for seed in itertools.count(FIRST_SEED):
        print(f"\nThe month with the seed {seed}")
        with new_team(engine, disk, seed=seed, tally=tally, is_long=bool(WANTED)) as team:
            for number, day in enumerate(itertools.islice(team.days(), DAYS), 1):
                team.live(day)
                missing = {fault.__name__ for fault in team.faults} - {key[1] for key in tally}
                if not missing and (tally.total() >= WANTED if WANTED else number >= KINDS_OF_DAY):
                    assert team.referee.witnesses == {"mirror", *team.database.roles}
                    return
        assert not missing, f"{missing} never hit in a month"
