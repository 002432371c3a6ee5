"""What PostgreSQL adds to an erasure: other roles' namespaces, and values in its own files."""

import pytest
from msgspec.structs import replace

import dataraft_dbt as dr

# Where a second test's value could not be, as the server is shared.
VICTIM = "only-in-this-test@example.com"


@pytest.fixture
def pg(postgres_warehouse):
    return postgres_warehouse


def test_a_namespace_is_erased_for_its_owner_or_else_listed(pg):
    pg.publish("(values (1), (2)) t(id)")
    theirs = f"{pg.namespace}_theirs"
    pg.sql(f'create schema "{theirs}__dataraft"', "postgres")
    plan = dr.erase(pg.lake, where={"id": 1}, reason="asked")
    assert f"perhaps the namespace {theirs}, which another role owns" in " ".join(plan.remains)

    dev = replace(pg.lake, namespace=f"{pg.namespace}_dev")
    dr.publish(dev, pg.result, "orders")
    admin = pg.config(pg.server.url("postgres"))
    [other] = dr.erase(admin, where={"id": 1}, reason="asked", apply=True).others
    assert (other.namespace, other.stored_rows) == (dev.namespace, 1)
    assert pg.rows("dev_published", "orders") == [(2,)]
    waive = {"erasure": "the table is new"}
    dr.publish(dev, pg.put("select 3 as id").result, "orders", waive=waive)
    assert len(dr.prune(dev, keep=1, apply=True).parts) == 1


def test_compact_takes_erased_values_out_of_the_servers_files(pg):
    def files_with_it():
        pg.sql("checkpoint", "postgres")
        [(oid,)] = pg.sql("select oid from pg_database where datname = current_database()")
        found = pg.sql(
            f"select pg_filenode_relation(0, f::oid)::text from pg_ls_dir('base/{oid}') f "
            f"where f ~ '^[0-9]+$' and position('{VICTIM}'::bytea "
            f"in pg_read_binary_file('base/{oid}/' || f, 0, 1 << 28, true)) > 0",
            "postgres",
        )
        return {name.rpartition(".")[2] for (name,) in found}

    pg.put_as_written(
        f"select i as id, case when i % 3 = 0 then '{VICTIM}' else 'u' || i end as email "
        "from generate_series(1, 30) as t(i)"
    ).publish()
    for _ in range(2):
        assert pg.publish(None, "columns: {id: {}, email: {pattern: 'u.*'}}").samples()
    pg.sql(f"analyze {pg.name('_dataraft_store', 'samples')}")
    pg.put("select 1 as id")
    done = dr.erase(pg.lake, where={"email": VICTIM}, reason="asked", apply=True)
    assert "pg_statistic" in " ".join(done.remains)
    assert files_with_it() == {"pg_statistic", "samples"}
    with pg.server.connect(autocommit=False) as connection:
        assert (dr.compact(pg.config(connection)).bytes_after > 0, connection.autocommit) == (
            True,
            False,
        )
    assert (files_with_it(), dr.verify(pg.lake).problems) == (set(), ())
    with pg.server.connect("postgres") as holder:
        holder.execute("begin; lock pg_statistic in access share mode")
        with pytest.raises(dr.LakeBusy, match="pg_statistic"):
            dr.compact(pg.config(lock_timeout=0.3))
    with pytest.raises(dr.LakeError, match=r"owner run: VACUUM FULL pg_catalog\.pg_statistic"):
        dr.compact(pg.config(pg.server.url("analyst")))
