"""In a warehouse, a release with the very rows of the one before has the same table."""

import json
import random
import re
from contextlib import suppress

import pytest
from msgspec.structs import replace
from support.interception import POSITIVE, at_step, before, crash_at, intercepted

import dataraft_dbt as dr
from dataraft_dbt.engines.errors import NoAnswer, QueryError
from dataraft_dbt.store import sharing
from dataraft_dbt.store.staged import finish_commit

ROWS = "(values (1, 'a'), (2, 'b'), (2, 'b')) as t(id, name)"
ANY = dr.Contract(columns={"id": dr.Column(min=1)}, extra_columns="allow")
HASHES = re.compile(r"sha2(56)?\(")
OWN_VIEW = re.compile(r'(?i)create or replace view (\S+__r\w+")')
ON_SNOWFLAKE = pytest.param("snowflake", marks=pytest.mark.snowflake)
on_snowflake = pytest.mark.parametrize("lake", [ON_SNOWFLAKE], indirect=True)
on_trino_too = pytest.mark.parametrize(
    "lake",
    [ON_SNOWFLAKE, pytest.param("trino", marks=pytest.mark.xdist_group("trino"))],
    indirect=True,
)


@pytest.fixture
def lake(request):
    return request.getfixturevalue(f"{request.param}_warehouse")


def table_of(run):
    [part] = run.record.parts
    return part.table


@on_trino_too
def test_a_table_is_stored_once_and_lasts_as_long_as_any_release_has_it(lake):
    first = lake.publish(ROWS, ANY)
    second = lake.publish("(values (2, 'b'), (1, 'a'), (2, 'b')) as t(id, name)", ANY)
    assert (table_of(second), second.record.shared_rows) == (table_of(first), 3)
    assert lake.stored() == ["part", "shown"]
    dr.prune(lake.lake, "orders", keep=1, apply=True)
    assert lake.rows("published", "orders") == [(1, "a"), (2, "b"), (2, "b")]
    third = lake.publish("(values (1, 'a'), (1, 'a'), (2, 'b')) as t(id, name)", ANY)
    assert table_of(third) != table_of(first)
    assert dr.verify(lake.lake).problems == ()


def scans_of(lake, contract, model="orders"):
    """Publish, and give the queries that count or hash anything in a table of the store."""
    scans = []

    def handler(sql, run):
        is_a_scan = re.search(r"(?is)^select.*(count\([^*]|sha2).* from .*(candidate|part)_", sql)
        scans.extend([sql] * bool(is_a_scan or HASHES.search(sql)))
        return run()

    with intercepted(lake.engine, handler):
        assert lake.publish(None, contract, model).status == "published"
    return scans


@on_trino_too
def test_the_checks_scan_computes_the_digest_that_verify_does(lake):
    [scan] = scans_of(lake.put("select 1 as id, 'mine' as dataraft_hash"), ANY)
    assert HASHES.search(scan) and scan.endswith(" as this")
    assert dr.verify(lake.lake).problems == ()


@on_trino_too
def test_dbts_tests_share_one_scan_with_the_digest_in_any_time_zone(lake, monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    lake.put("select 1 as id, '2025-03-01 23:30:00 +00:00'::timestamptz as paid_at", "payments")
    # dbt's zone is that of the profile on Trino, and that of the connection on Snowflake.
    outputs = {"prod": lake.server.output(lake.schema) | {"timezone": "Asia/Tokyo"}}
    profiles = {"shop": {"target": "prod", "outputs": outputs}}
    lake.project.write({"profiles.yml": json.dumps(profiles)})
    with lake.server.connect(timezone="Asia/Tokyo") as connection:
        lake.lake = replace(lake.lake, location=connection)
        [scan] = scans_of(lake, "dbt", "payments")
        assert HASHES.search(scan) and "count(distinct id)" in scan
        assert lake.publish(None, "dbt", "payments").record.shared_rows == 1
        assert dr.verify(lake.lake).problems == ()


@on_snowflake
def test_a_variant_is_not_hashed_in_dbts_session_whose_formats_would_show_in_it(lake):
    lake.put_as_written("select 1 as id, parse_json('1') as v", "payments")
    assert [bool(HASHES.search(sql)) for sql in scans_of(lake, "dbt", "payments")] == [False, True]


@on_snowflake
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cast('0' as double)", "cast('-0' as double)"),
        ("cast(1 as number(10,0))", "cast(1 as number(20,0))"),
        ("parse_json('1')", "parse_json('1')"),
    ],
)
def test_what_a_digest_cant_see_is_stored_again(lake, old, new):
    runs = [lake.put_as_written(f"select {value} as v").publish() for value in (old, new)]
    assert [run.status for run in runs] == ["published"] * 2
    assert table_of(runs[0]) != table_of(runs[1])


@on_snowflake
def test_floats_and_times_are_shared_but_not_under_full_copy(lake):
    lake.put_as_written("select cast('-0' as double) as f, cast('2025-03-01' as timestamp_tz) as t")
    assert table_of(lake.publish()) == table_of(second := lake.publish())
    copied = dr.publish(replace(lake.lake, share_storage=False), lake.result, "orders")
    assert table_of(copied) != table_of(second)


@on_snowflake
@pytest.mark.parametrize("damage", ["update {} set id = -1", "drop table {}"])
def test_a_table_that_was_tampered_with_is_not_shared(lake, damage):
    first = lake.publish("select 1 as id", POSITIVE)
    lake.sql(damage.format(lake.part(first)))
    lake.publish(None, POSITIVE)
    assert lake.rows("published", "orders") == [(1,)]
    assert {problem.releases for problem in dr.verify(lake.lake).problems} == {(first.id,)}


@on_trino_too
def test_a_table_that_got_another_column_is_not_shared(lake):
    first = lake.publish("select 1 as id", POSITIVE)
    lake.sql(f"alter table {lake.part(first)} add column extra integer")
    assert table_of(lake.publish(None, POSITIVE)) != table_of(first)
    assert {problem.releases for problem in dr.verify(lake.lake).problems} == {(first.id,)}


@on_trino_too
def test_a_view_in_the_place_of_a_table_is_not_shared(lake):
    first = lake.publish("select 1 as id", POSITIVE)
    lake.sql(f"drop table {lake.part(first)}")
    lake.sql(f"create view {lake.part(first)} as select * from {lake.schema}.orders")
    assert table_of(lake.publish(None, POSITIVE)) != table_of(first)


@on_snowflake
@pytest.mark.parametrize(
    "change",
    [
        'create or replace table {0} as select cast("id" as varchar) as "id" from {0}',
        "create or replace transient table {0} as select * from {0}",
        "alter table {0} add row access policy p on (id)",
        'alter table {0} modify column "id" set masking policy p',
        "alter table {0} set tag snowflake.core.privacy_category = 'x'",
        "alter table analytics.orders set tag snowflake.core.privacy_category = 'x'",
    ],
)
def test_a_table_that_differs_in_more_than_its_rows_is_not_shared(lake, change):
    first = lake.publish("select 1 as id", POSITIVE)
    lake.sql(change.format(lake.part(first)))
    assert table_of(lake.publish(None, POSITIVE)) != table_of(first)
    assert lake.rows("published", "orders") == [(1,)]


@on_snowflake
def test_an_erasure_between_the_comparison_and_the_commit_wins(lake):
    first = lake.publish(ROWS, ANY)

    def erase():
        lake.sql('delete from analytics.orders where "id" = 2')
        dr.erase(lake.lake, "orders", where={"id": 2}, reason="asked", apply=True)

    with before("snowflake", "merge", erase):
        second = lake.publish(None, ANY)
    assert lake.read(release=first.id) == lake.read(release=second.id) == [(1, "a")]
    assert lake.stored() == ["part", "shown"]
    assert dr.verify(lake.lake).problems == ()


@on_snowflake
def test_a_table_that_is_pruned_during_the_checks_is_not_shared(lake):
    lake.publish(ROWS, ANY)

    def remove():
        dr.retire(lake.lake, "orders")
        [old] = [entry for entry in dr.history(lake.lake, "orders") if entry.kind == "published"]
        dr.prune(lake.lake, "orders", release=old.run, apply=True)

    with at_step("Checking", remove):
        lake.publish(None, ANY)
    assert len(lake.rows("published", "orders")) == 3
    assert dr.verify(lake.lake).problems == ()


@on_trino_too
def test_a_slow_finisher_leaves_no_view_of_a_release_that_was_pruned_meanwhile(lake):
    overtaken = []

    def handler(sql, run):
        if OWN_VIEW.search(sql) and not overtaken:
            overtaken.append(sql)
            lake.publish(None, POSITIVE)
            dr.prune(lake.lake, "orders", keep=1, apply=True)
        return run()

    lake.put("select 1 as id")
    with intercepted(lake.engine, handler):
        assert lake.publish(None, POSITIVE).problems == []
    assert overtaken and lake.stored() == ["part", "shown"]
    assert dr.verify(lake.lake).problems == ()


@on_snowflake
@pytest.mark.parametrize("is_fused", [True, False])
def test_a_finisher_whose_note_is_gone_never_makes_its_releases_view(lake, is_fused):
    views, readable = [], []

    def handler(sql, run):
        if (found := OWN_VIEW.search(sql)) and not views:
            views.append(None)
            lake.publish(None, POSITIVE)
            dr.prune(lake.lake, "orders", keep=1, apply=True)
            views.append(found[1])
        if not is_fused and found and views[-1] and sql.startswith("execute"):
            raise QueryError("the block failed")
        if views and views[-1]:
            readable.append(lake.sql_as("publisher", views[-1]))
        return run()

    with intercepted("snowflake", handler):
        assert lake.put("select 1 as id").publish(None, POSITIVE).problems == []
    assert readable and not any(readable)


@on_snowflake
@pytest.mark.parametrize("fault", [KeyboardInterrupt, NoAnswer])
def test_a_view_made_just_after_its_prune_goes_even_if_the_finisher_fails(lake, fault):
    views = []

    def handler(sql, run):
        if (found := OWN_VIEW.search(sql)) and not views:
            if sql.startswith("execute"):
                raise QueryError("the block failed")
            views.append(found[1])
            lake.publish(None, POSITIVE)
            dr.prune(lake.lake, "orders", keep=1, apply=True)
            run()
            assert lake.sql_as("publisher", views[0]) == [(1,)]
            raise fault("the connection was reset")
        return run()

    with intercepted("snowflake", handler), suppress(KeyboardInterrupt):
        [problem] = lake.put("select 1 as id").publish(None, POSITIVE).problems
        assert fault is NoAnswer and "a pruned release's view" in problem
    assert lake.sql_as("publisher", views[0]) is None
    assert dr.verify(lake.lake).problems == ()


@on_snowflake
@pytest.mark.parametrize("statement", ["create view", "merge", "create or replace view"])
def test_clearing_away_after_a_dead_publisher_spares_the_shared_table(lake, statement, monkeypatch):
    monkeypatch.setattr(finish_commit, "QUIET_SECONDS", 0)
    lake.publish("select 1 as id", POSITIVE)
    crash_at("snowflake", statement, lambda: lake.publish(None, POSITIVE))
    dr.tag(lake.lake, "orders", "looked")
    lake.publish(None, POSITIVE)
    assert (lake.stored(), lake.rows("published", "orders")) == (["part", "shown"], [(1,)])
    assert dr.verify(lake.lake).problems == ()


@on_snowflake
def test_releases_keep_their_rows_through_any_operations_a_mirror_and_a_restore(lake, tmp_path):
    chance, mirror = random.Random(3), tmp_path / "mirror"
    lake.lake = lake.config(mirror=mirror)
    live, releases, current = {1, 2, 3, 4, 5, 6}, {}, None
    steps = ["publish", "change", "rollback", "erase", "prune", "change"]
    chance.shuffle(steps)
    for step in ["publish", *steps, "publish"]:
        if step == "rollback":
            current = chance.choice(sorted(releases, key=list(releases).index))
            dr.rollback(lake.lake, "orders", to=current)
        elif step == "prune":
            for pruned in dr.prune(lake.lake, "orders", keep=2, apply=True).releases:
                del releases[pruned.run]
        elif step != "publish":
            live = live - {gone := chance.choice(sorted(live))}
        lake.put(f"(values {', '.join(f'({number})' for number in live)}) as t(id)")
        if step == "erase":
            dr.erase(lake.lake, "orders", where={"id": gone}, reason="asked", apply=True)
            releases = {run: rows - {gone} for run, rows in releases.items()}
        run = lake.publish(None, POSITIVE, waive={"rolled_back": "mended"})
        assert bool(run.record.shared_rows) == (releases.get(current) == live), step
        releases[current := run.id] = live

    def assert_whole(place):
        for run, rows in releases.items():
            read = dr.source_release(place, "orders", run).to_arrow().column(0).to_pylist()
            assert sorted(read) == sorted(rows)
        assert dr.verify(place).problems == ()

    assert_whole(lake.lake)
    assert_whole(mirror)
    tables = lake.stored().count("part")
    lake.server.connect(database=lake.namespace).close()
    restored = lake.config(lake.server.url.replace("/shop", f"/{lake.namespace}"))
    dr.restore(restored, mirror)
    assert_whole(restored)
    assert dr.verify(restored).parts == tables < len(releases)
