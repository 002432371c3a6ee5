"""A bundle fits in the server's table of locks, or the setting is named before any work."""

import pytest
from support.interception import intercepted

import dataraft_dbt as dr
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.store import sharing

pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
pytestmark = pytest.mark.xdist_group("postgres")
HELD = (
    "select count(distinct (locktype, relation, classid, objid, transactionid::text)) "
    "from pg_locks where not fastpath"
)


@pytest.fixture
def locks():
    from dataraft_dbt.engines.postgres import locks

    return locks


@pytest.mark.parametrize("share_storage", [True, False])
def test_the_estimate_covers_what_each_model_takes(
    postgres_warehouse, locks, monkeypatch, share_storage
):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    pg, taken = postgres_warehouse, []

    def count_at_the_commit(sql, run):
        if sql == "commit":
            taken.append(watcher.execute(HELD).fetchone()[0])
        return run()

    def most_taken(models):
        taken.clear()
        with intercepted("postgres", count_at_the_commit):
            dr.publish_bundle(lake, pg.result, dict.fromkeys(models))
        return max(taken)

    with pg.server.connect() as watcher, dr.Lake(pg.config(share_storage=share_storage)) as lake:
        for day in range(5):
            for model in ("orders", "customers", "payments"):
                rows = f"select id, md5(id::text), {day} as day from generate_series({day}, 99) id"
                if day < 4:
                    pg.put_as_written(f"{rows} union all select -{day}, '', {day}", model)
                    pg.sql(f"create index on analytics.{model} (id)")
                else:  # in place, so that the rows around those written are stored too
                    pg.sql(f"insert into analytics.{model} values (5, 'a', 3), (6, 'b', 3)")
                    pg.sql(f"update analytics.{model} set md5 = 'c' where id in (7, 8)")
            previous = lake.ledger.kept_releases(["orders"])[-1:] if share_storage and day else []
            source = Relation("analytics", "orders"), previous[0].snapshot if previous else None
            one, two = (locks.estimate(lake.engine.session, [source] * n) for n in (1, 2))
            for_two, for_one = most_taken(["orders", "customers"]), most_taken(["payments"])
            # Its turn and the model itself are locked before the estimate is made.
            assert 0 < for_one <= one + 2
            assert not day or for_two - for_one <= two - one + 2


def test_a_bundle_that_cannot_fit_names_the_setting_and_copies_nothing(postgres_warehouse):
    sources, sent = [(Relation("analytics", "orders"), None)] * 1500, []

    def note(sql, run):
        sent.append(sql)
        return run()

    with (
        dr.Lake(postgres_warehouse.lake) as lake,
        intercepted("postgres", note),
        pytest.raises(dr.LakeError, match=r"1,500 models .* `max_locks_per_transaction` to 199"),
    ):
        lake.write(["orders"], lambda revision: revision.committer.freeze(sources))
    assert not any(sql.startswith("create table") for sql in sent)


def test_small_models_are_copied_whole_where_comparing_them_would_not_fit(
    postgres_warehouse, locks, monkeypatch
):
    monkeypatch.setattr(locks, "_FEW", 0)
    pg = postgres_warehouse
    assert [pg.publish().record.shared_rows for _ in range(2)] == [0, 1]
    monkeypatch.setattr(locks, "_FOR_COMPARING", 20_000)
    assert (pg.publish().record.shared_rows, pg.read()) == (0, [(1,)])


def test_all_rows_are_compared_where_asking_what_changed_would_not_fit(
    postgres_warehouse, locks, monkeypatch
):
    monkeypatch.setattr(locks, "_FEW", 0)
    monkeypatch.setattr(locks, "_FOR_A_BOOKMARK", 20_000)
    pg = postgres_warehouse.put_as_written("select generate_series(1, 20000) as id")
    assert [pg.publish().record.shared_rows for _ in range(2)] == [0, 20_000]


def test_the_server_has_the_room_that_we_count_on_and_beyond_it_names_the_setting(
    postgres_warehouse, locks
):
    take = "select count(pg_advisory_xact_lock(key)) from generate_series(1, {}) as key"
    room = int(locks._GROWTH * 64 * 121)
    with dr.Lake(postgres_warehouse.lake) as lake:
        assert lake.engine.rows(take.format(room)) == [(room,)]
        with pytest.raises(dr.LakeError, match="Raise its `max_locks_per_transaction`"):
            lake.engine.rows(take.format(10 * room))
