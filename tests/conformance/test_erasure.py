"""`erase` takes rows out of all that a lake keeps, and leaves the rest as it was."""

import random
import shutil
from uuid import UUID

import duckdb
import pytest
from msgspec.structs import replace
from support.interception import before, crash_at
from support.traces import everything_stored, mirrored
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.store import sharing

ANN = "ann@example.com"
CLEAN = {"erasure": "the table no longer has the rows"}
CONTRACT = "columns: {id: {min: 0}, email: {nullable: true, pattern: '[a-z]+@example.com'}}"


def people(*ids):
    emails = {0: f"'{ANN}'", 1: "'bob@example.com'", 2: "cast(null as varchar)"}
    return f"(values {', '.join(f'({n}, {emails[abs(n) % 3]})' for n in ids)}) t(id, email)"


def erase(house, asset=None, **where):
    return dr.erase(house.lake, asset, where=where, reason="request 4711", apply=True)


def test_the_rows_go_from_releases_candidates_samples_and_mirrors(warehouse, tmp_path, caplog):
    lake, lock, mirror = warehouse.lake, tmp_path / "dataraft.lock", tmp_path / "mirror"
    first = warehouse.publish(people(0, 1, 2), CONTRACT)
    dr.lock(lake, ["orders"], lock)
    second = warehouse.publish(people(1, 2, 3, 6), CONTRACT)
    blocked = warehouse.publish(people(-3, -1, 2), CONTRACT + "\nkey: [id]")
    dr.mirror(lake, mirror)
    opened_before = dr.source_release(lake, "orders")

    plan = dr.erase(lake, where={"EMAIL": ANN}, reason="request 4711")
    counts = [(first.id, 1, 2), (second.id, 2, 2), (blocked.id, 1, 2)]
    assert [(one.run, one.rows, one.left) for one in plan.runs] == counts
    assert (plan.samples, plan.mirrors, plan.is_applied) == ((blocked.id,), (str(mirror),), False)
    assert "orders (rows: 1)" in plan.remains[0].lower()
    assert ANN in everything_stored(warehouse) and ANN in mirrored(mirror)

    done = erase(warehouse, email=ANN)
    assert (done.runs, done.problems) == (plan.runs, ())
    assert ANN not in everything_stored(warehouse) + mirrored(mirror) + repr(done)
    left = [(1, "bob@example.com"), (2, None)]
    assert warehouse.rows("published", "orders") == rows_of(opened_before) == left
    assert warehouse.rows(first.outputs.schema, first.outputs.table) == left
    overview = warehouse.name("_dataraft", "current_releases")
    assert [tuple(row) for row in warehouse.sql(f"select row_count from {overview}")] == [(2,)]
    for place in (lake, mirror):
        assert dr.verify(place).problems == ()
        caplog.clear()
        locked = dr.source_release(place, "orders", lock=lock)
        assert (locked.release, locked.rows, rows_of(locked)) == (first.id, 2, left)
        assert "have been erased" in caplog.text
    found = dr.failures(lake, "orders", tmp_path / "f.csv")
    assert (found.checks, found.recounted) == ({"id.min": 1}, {"id.min": 2})
    assert dr.get_run(lake, "orders").samples() == []
    step = dr.history(lake, "orders")[1]
    assert (step.kind, step.run, step.erased_rows, step.rows) == ("erase", second.id, 2, 2)
    assert (step.erased_by, step.reason, bool(step.actor)) == ("email", "request 4711", True)

    assert erase(warehouse, email=ANN).runs == ()
    assert dr.history(lake, "orders")[1] == step
    with pytest.raises(dr.PublicationRefused, match="with the reason 'request 4711'"):
        warehouse.publish()
    assert erase(warehouse.put(people(1)), email=ANN).freed == ("orders",)
    assert warehouse.publish(None, CONTRACT).status == "published"
    assert dr.rollback(lake, "orders", first.id).after == first.id
    assert warehouse.rows("published", "orders") == left
    dr.prune(lake, keep=1, apply=True)
    assert dr.verify(lake).problems == ()


@pytest.mark.parametrize("seed", range(4))
def test_every_release_loses_just_those_rows_whatever_it_shares(house, seed, tmp_path):
    """`batch` is often one value for all rows, which a release then keeps apart from its parts."""
    pick, expected = random.Random(seed), {}
    rows, batch, gone = {n: f"p{n % 11}" for n in range(150)}, 0, set()
    for step in range(9):
        for n in pick.sample(sorted(rows), 4):
            del rows[n]
        rows |= {200 + 9 * step + n: f"p{pick.randrange(14)}" for n in range(pick.choice([0, 9]))}
        batch += pick.random() < 0.5
        now = sorted((n, who, f"b{batch}") for n, who in rows.items() if who not in gone)
        run = house.put_as_written(
            f"select * from (values {str(now)[1:-1]}) t(id, who, batch)"
        ).publish(waive=CLEAN)
        expected[run.id] = now
        if step == 4:
            oldest = next(iter(expected))
            dr.prune(house.lake, release=oldest, apply=True)
            del expected[oldest]
        if step % 2:
            column, value = (
                ("batch", f"b{batch - (seed % 2)}") if step == 5 else ("who", f"p{step}")
            )
            done = erase(house, **{column: value})
            left = {key: [row for row in was if value not in row] for key, was in expected.items()}
            lost = {key: len(expected[key]) - len(left[key]) for key in left}
            assert {one.run: one.rows for one in done.runs} == {k: n for k, n in lost.items() if n}
            assert repr(value) not in everything_stored(house)
            expected, gone = left, gone | {value}
    dr.mirror(house.lake, tmp_path / "mirror")
    for place in (house.lake, tmp_path / "mirror"):
        assert dr.verify(place).problems == ()
        with dr.Lake(place, read_only=True) as lake:
            found = {key: rows_of(dr.source_release(lake, "orders", key)) for key in expected}
        assert found == expected


def test_releases_go_on_sharing_a_part_with_gaps_and_keep_their_proofs(house):
    rows = "select i as id from generate_series(0, 199) as t(i)"
    contract = "{columns: {id: {min: 0}}, key: [id]}"
    house.put_as_written(rows).publish(contract=contract)
    erase(house, id=[5, "64"])
    run = house.put_as_written(f"{rows} where i not in (5, 7)").publish(
        contract=contract, waive=CLEAN
    )
    assert [(piece.part.rows, piece.shown) for piece in run.record.slices] == [(198, 197), (1, 1)]
    assert run.quality.check("id.min").carried_rows == 197
    assert house.rows("published", "orders") == [(n,) for n in range(200) if n not in (5, 7)]
    assert dr.verify(house.lake).ok


def test_rows_found_by_a_constant_leave_nothing_in_the_parts(house):
    rows = "select 'n' || i || 'x' as id, '{}' as tenant from generate_series({}, 99) as t(i)"
    first = house.put_as_written(rows.format("a", 0)).publish()
    second = house.put_as_written(rows.format("b", 0)).publish()
    third = house.put_as_written(rows.format("c", 5)).publish()
    assert second.record.snapshot.constant_columns == ("tenant",)
    dr.prune(house.lake, release=first.id, apply=True)
    assert [(one.run, one.left) for one in erase(house, tenant="b").runs] == [(second.id, 0)]
    stored = everything_stored(house)
    assert ("'n4x'" in stored, "'n5x'" in stored, "'b'" in stored) == (False, True, False)
    assert len(house.read(release=third.id)) == 95
    assert dr.verify(house.lake).ok


def test_drift_is_measured_from_the_rows_that_are_left(shop):
    contract = """
    columns: {id: {}, email: {nullable: true}}
    rules:
      - {name: total, measure: sum(id), max_change: 1%}
      - {name: blank, null_share: email, max_change: 1%}
    """
    shop.publish(people(1, 2, 5, 300), contract)
    erase(shop, id=[300, 5])
    assert shop.failures(people(1, 2), contract, waive=CLEAN) == {}


def test_every_asset_with_the_column_and_the_samples_that_read_it(shop):
    shop.publish(people(0, 1), model="customers")
    shop.publish("select 1 as id", model="payments")
    rule = "{name: r, query: 'select email from {{ asset(\"customers\") }}', severity: warn}"
    run = shop.publish("select 1 as id", f"{{columns: {{id: {{}}}}, rules: [{rule}]}}")
    assert ANN in str(run.samples()[0])
    done = erase(shop, email=ANN)
    assert (done.assets, done.samples) == (("customers",), (run.id,))
    assert ANN not in everything_stored(shop)
    assert [dr.history(shop.lake, a)[0].kind for a in ("orders", "payments")] == [
        "erase",
        "published",
    ]
    assert (shop.read(), dr.verify(shop.lake).problems) == ([(1,)], ())


def test_a_moment_is_in_utc_and_text_stays_text(shop):
    shop.publish(
        "select timestamptz '2024-01-01 00:00:00+00' + to_hours(range) as t, "
        "'o''x' || range as s from range(12)"
    )
    with duckdb.connect(str(shop.lake)) as connection:
        connection.execute("set global TimeZone = 'Asia/Tokyo'")
        for where in ({"t": "2024-01-01T10:00:00Z"}, {"s": ["o'x3", "' or true --"]}):
            dr.erase(connection, where=where, reason="asked", apply=True)
    left = dr.source_release(shop.lake, "orders").to_arrow()["s"].to_pylist()
    assert left == [f"o'x{n}" for n in range(12) if n not in (3, 10)]


def test_a_part_that_was_tampered_with_gets_no_new_digest(warehouse):
    run = warehouse.publish(people(0, 1))
    warehouse.sql(f"update {warehouse.part(run)} set id = 7 where id = 1")
    with pytest.raises(dr.LakeError, match="has been changed since it was published"):
        erase(warehouse, email=ANN)
    assert [problem.kind for problem in dr.verify(warehouse.lake).problems] == ["part"]


@pytest.mark.parametrize("statement", ["alter table", "create or replace view", "drop table if"])
def test_after_a_crash_no_release_is_half_erased_and_a_second_erasure_finishes(
    warehouse, statement
):
    runs = [warehouse.publish(people(0, n)) for n in (1, 4)]
    statement = statement.replace("alter table", warehouse.keeping_statement)
    crash_at(warehouse.engine, statement, lambda: erase(warehouse, email=ANN))
    assert len({len(warehouse.read(release=run.id)) for run in runs}) == 1
    erase(warehouse, email=ANN)
    assert ANN not in everything_stored(warehouse)
    assert warehouse.rows("published", "orders") == [(4, "bob@example.com")]
    assert dr.verify(warehouse.lake).problems == ()


@pytest.mark.xdist_group("trino")
def test_on_trino_a_release_that_lands_midway_is_erased_too(trino_warehouse):
    house = trino_warehouse
    house.publish(people(0, 1))
    with before("trino", "merge", lambda: house.publish(people(3, 4))):
        assert [one.rows for one in erase(house, email=ANN).runs] == [1, 1]
    assert ANN not in everything_stored(house)
    assert dr.verify(house.lake).problems == ()


def test_a_table_that_is_published_as_two_assets_is_listed_once(shop):
    shop.publish(people(0, 1))
    shop.publish(people(0, 1), asset="orders_again")
    plan = dr.erase(shop.lake, where={"email": ANN}, reason="request 4711")
    assert len(plan.runs) == 2
    assert sum("dbt's table" in place for place in plan.remains) == 1


def test_a_mirror_that_cannot_follow_is_named_and_a_second_erasure_finishes(shop, tmp_path):
    shop.publish(people(0, 1))
    for name in ("broken", "gone"):
        dr.mirror(shop.lake, tmp_path / name)
    shutil.rmtree(tmp_path / "gone")
    index = tmp_path / "broken/index.json"
    sound = index.read_bytes()
    index.write_text("{")
    done = erase(shop, email=ANN)
    assert ("broken may still hold" in done.problems[0], done.mirrors) == (True, ())
    assert ("gone, which is not found" in done.remains[0], (tmp_path / "gone").exists()) == (
        True,
        False,
    )
    index.write_bytes(sound)
    assert erase(shop, email=ANN).problems == ()
    assert ANN not in mirrored(tmp_path / "broken")
    with pytest.raises(dr.LakeError, match="Erase in its lake"):
        dr.erase(tmp_path / "broken", where={"id": 1}, reason="asked")


def test_a_lake_is_restored_after_an_erasure_and_without_its_candidate(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    first = shop.publish(people(*range(30)), CONTRACT)
    shop.publish(people(*range(1, 32)), CONTRACT)
    shop.publish(people(-1, *range(2, 32)), CONTRACT)
    erase(shop, id=5)
    dr.mirror(shop.lake, tmp_path / "mirror")
    dr.restore(lake := tmp_path / "new.duckdb", tmp_path / "mirror")
    with pytest.raises(dr.ReleaseNotFound, match="no longer kept"):
        dr.failures(lake, "orders", tmp_path / "f.csv")
    assert dr.erase(lake, where={"id": 7}, reason="asked", apply=True).problems == ()
    assert dr.prune(lake, release=first.id, apply=True).hidden_rows == 1
    ids = [row[0] for row in rows_of(dr.source_release(lake, "orders"))]
    assert (ids, dr.verify(lake).problems) == ([n for n in range(1, 32) if n not in (5, 7)], ())


def test_the_plan_names_its_lake_and_the_assets_that_were_not_searched(shop, capsys):
    shop.publish(people(0, 1), model="customers")
    shop.publish(f"select '{ANN}' as contact", model="payments")
    shop.publish(people(0, 1))
    words = ["erase", "--lake", str(shop.lake), "--where", f"email={ANN}", "--reason", "asked"]
    for named, others in [([], "payments"), (["orders"], "customers, payments")]:
        assert main([*words, *named]) == 0
        printed = capsys.readouterr().out
        assert printed.startswith(f"Lake: {shop.lake}")
        assert f"assets that were not searched: {others}\n" in printed


def test_a_lock_file_counts_only_the_rows_erased_since_it_was_written(house, tmp_path, caplog):
    rows, lock = "select i as id from generate_series({}, 99) as t(i)", tmp_path / "lock"
    for first in (0, 1):
        house.put_as_written(rows.format(first)).publish()
    erase(house, id=5)
    dr.lock(house.lake, ["orders"], lock)
    erase(house, id=0)  # only the first release has it, though both get a new part
    assert dr.source_release(house.lake, "orders", lock=lock).rows == 98
    assert "erased" not in caplog.text
    erase(house, id=6)
    assert dr.source_release(house.lake, "orders", lock=lock).rows == 97
    assert ": 1 since it was pinned" in caplog.text


def test_a_uuid_is_found_however_it_is_spelled(house):
    ids = [UUID(int=(0xABC << 100) + n) for n in range(4)]
    listed = ", ".join(f"(cast('{one}' as uuid))" for one in ids)
    house.put_as_written(f"select * from (values {listed}) t(id)").publish()
    erase(house, id=[ids[0].hex, f"{{{ids[1]}}}".upper(), ids[2]])
    assert [str(row[0]) for row in house.rows("published", "orders")] == [str(ids[3])]


def test_an_asset_is_held_until_the_same_erasure_finds_its_table_clean(shop, capsys):
    def refusal():
        with pytest.raises(dr.PublicationRefused) as raised:
            shop.publish()
        return raised.value

    shop.publish(people(0, 1, 2))
    assert dr.erase(shop.lake, where={"email": ANN}, reason="one").held == {"orders": ("one",)}
    assert shop.publish().status == "published"  # that was only a plan
    erase(shop, email=ANN)
    assert refusal().reason == "erasure"
    checked = dr.check(shop.lake, shop.result, "orders")
    assert [one.reason for one in checked.refusals] == ["erasure"]
    [state] = dr.list_assets(shop.lake)
    assert (state.status, "request 4711" in state.note) == ("held", True)

    # Someone else's erasure says nothing about these rows.
    shop.put(people(0, 2))
    for reason, value in [("another", "bob@example.com"), ("other", "cy@example.com")]:
        done = dr.erase(shop.lake, where={"email": value}, reason=reason, apply=True)
        assert (done.held, done.freed) == ({"orders": ("request 4711",)}, ())
    dr.tag(shop.lake, "orders", "audit")
    assert (refusal().reason, ANN in everything_stored(shop)) == ("erasure", False)

    words = ["erase", "--lake", str(shop.lake), "--where", f"email={ANN}", "--yes"]
    for rows, said in [((0, 2), "orders is held"), ((2,), "No longer holds: orders")]:
        shop.put(people(*rows))
        assert main([*words, "--reason", "request 4711"]) == 0
        assert said in capsys.readouterr().out
    assert shop.publish().status == "published"


def test_requests_with_one_reason_do_not_lift_each_others_hold(shop):
    for _ in range(2):
        shop.publish(people(0, 1, 2))
    for email in (ANN, "bob@example.com"):
        erase(shop, email=email)
    for email, rows in [(ANN, (1, 2)), ("bob@example.com", (0, 1)), ("bob@example.com", (0, 2))]:
        done = erase(shop.put(people(*rows)), email=email)
        assert (done.held, done.freed) == ({"orders": ("request 4711",)}, ())
    with pytest.raises(dr.PublicationRefused, match="can't be told apart"):
        shop.publish()
    assert shop.publish(people(2), waive=CLEAN).status == "published"
    assert shop.publish().status == "published"


def test_rows_that_no_release_has_yet_hold_it_through_a_restore_until_a_waiver(shop, tmp_path):
    shop.publish(people(1))
    done = erase(shop.put(people(0, 1)), email=ANN)
    assert (done.runs, list(done.held)) == ((), ["orders"])
    dr.mirror(shop.lake, tmp_path / "mirror")
    shop.lake.unlink()
    dr.restore(shop.lake, tmp_path / "mirror")
    assert shop.publish(people(-1), CONTRACT, waive=CLEAN).status == "blocked"
    with pytest.raises(dr.PublicationRefused, match="waive `erasure`"):
        shop.publish(people(1))
    assert shop.publish(waive=CLEAN).quality.check("erasure").status == "waived"
    assert shop.publish().status == "published"


def test_a_table_that_cannot_be_searched_holds_an_asset_that_had_the_rows(shop):
    shop.publish(people(0, 1))
    shop.sql("alter table orders rename to base; create view orders as from base; drop table base")
    assert erase(shop, email="cy@example.com").held == {}
    assert list(erase(shop, email=ANN).held) == ["orders"]
    shop.sql("drop view orders")
    assert erase(shop, email=ANN).freed == ("orders",)


def test_the_projects_other_namespaces_lose_the_rows_too(warehouse, tmp_path):
    prod = warehouse.lake
    prod = prod if isinstance(prod, dr.LakeConfig) else dr.LakeConfig(prod)
    dev = replace(prod, namespace=f"{prod.namespace or 'my'}_dev")
    warehouse.publish(people(0, 1))
    dr.publish(dev, warehouse.put(people(0, 3, 4)).result, "orders")
    dr.mirror(dev, tmp_path / "mirror")
    done = erase(warehouse.put(people(1)), email=ANN)
    [other] = done.others
    assert (done.stored_rows, other.namespace, other.stored_rows) == (1, dev.namespace, 2)
    assert rows_of(dr.source_release(dev, "orders")) == [(4, "bob@example.com")]
    assert (ANN in mirrored(tmp_path / "mirror"), dr.verify(dev).problems) == (False, ())


def test_an_erasure_in_a_namespace_only_lists_production_and_the_others(shop):
    shop.publish(people(0, 1))
    mine, theirs = (dr.LakeConfig(shop.lake, namespace=name) for name in ("mine", "theirs"))
    for lake in (mine, theirs):
        dr.publish(lake, shop.result, "orders")
    done = dr.erase(mine, where={"email": ANN}, reason="a trial", apply=True)
    rows = [dr.source_release(lake, "orders").rows for lake in (mine, theirs, shop.lake)]
    assert (rows, done.others) == ([1, 2, 2], ())
    for name in ("the lake with no namespace", "the namespace theirs"):
        assert f"perhaps {name}, which is another target's. Erase there too" in done.remains
    assert shop.publish().status == "published"


@pytest.mark.snowflake
def test_on_snowflake_another_roles_namespace_is_listed(snowflake_warehouse):
    house = snowflake_warehouse
    house.publish(people(0, 1))
    dr.publish(
        dev := replace(house.lake, namespace=f"{house.namespace}_dev"), house.result, "orders"
    )
    house.sql(f"grant ownership on schema {dev.namespace}__dataraft to role analyst")
    done = erase(house, email=ANN)
    assert f"{dev.namespace}, which another role owns" in " ".join(done.remains)
    assert (done.others, dr.source_release(dev, "orders").rows) == ((), 2)


def test_a_namespace_that_is_not_erased_is_listed(shop, tmp_path, capsys):
    shop.publish("select 1 as id")
    for name in ("dev", "damaged"):
        run = dr.publish(
            dr.LakeConfig(shop.lake, namespace=name), shop.put(people(0, 1)).result, "orders"
        )
    part = shop.unguard("damaged__dataraft_store", run.record.parts[0].table)
    shop.sql(f"update {part} set id = 7")
    foreign = shutil.copytree(shop.project.target, tmp_path / "target")
    for file in foreign.glob("*.json"):
        file.write_text(file.read_text().replace(".shop.", ".clinic."))
    clinic = dr.LakeConfig(shop.lake, namespace="clinic")
    dr.publish(clinic, foreign, "orders", waive={"origin": "its artifacts were copied"})

    words = ["--where", f"email={ANN}", "--reason", "asked", "--yes"]
    assert main(["erase", "--lake", str(shop.lake), *words]) == 1
    printed = " ".join(capsys.readouterr().out.split())
    assert "In the namespace dev: asset" in printed
    assert "Not finished: the namespace damaged may still hold the rows" in printed
    assert "the namespace clinic, which another dbt project fills" in printed
    assert dr.source_release(clinic, "orders").rows == 2


@pytest.mark.parametrize("how", ["restored", "read-only"])
def test_a_mirror_that_the_lake_has_no_record_of_is_found_through_another(shop, tmp_path, how):
    shop.publish(people(0, 1))
    backup, dashboards = tmp_path / "backup", tmp_path / "dashboards"
    dr.mirror(shop.lake, backup)
    if how == "restored":
        dr.mirror(shop.lake, dashboards)
        shop.lake.unlink()
        dr.restore(shop.lake, backup)
    else:
        with duckdb.connect(str(shop.lake), read_only=True) as connection:
            dr.mirror(connection, dashboards)
    done = erase(shop, email=ANN)
    assert (done.mirrors, done.problems) == ((str(backup), str(dashboards)), ())
    assert ANN not in mirrored(backup) + mirrored(dashboards)


def test_what_the_ledger_keeps_is_named_and_left_out_of_the_report(shop, tmp_path):
    rule = "{name: top, measure: max(id), max_change: 100%}"
    contract = f"{{columns: {{id: {{}}, email: {{}}}}, rules: [{rule}]}}"
    for ids in [(1, 7654320), (1, 4)]:
        shop.publish(people(*ids), contract)
    dr.rollback(shop.lake, "orders", reason=f"{ANN} is missing")

    def report():
        return dr.report(shop.lake, tmp_path / "report.html", rows=True).read_text()

    assert "7,654,320" in report()
    figures, quoted = (p for p in erase(shop, email=ANN).remains if p.startswith("the ledger"))
    assert ("orders:top" in figures, "reason of orders quotes" in quoted) == (True, True)
    assert "7,654,320" not in report()
    assert "quotes" not in " ".join(erase(shop, email="cy@example.com").remains)


def test_what_a_killed_write_left_is_named(warehouse):
    warehouse.publish(people(0, 1))
    warehouse.sql(f"create table {warehouse.name('_dataraft_store', 'candidate_0')} as select 1 a")
    plan = dr.erase(warehouse.lake, where={"email": ANN}, reason="asked")
    assert "yet to clear away: candidate_0" in " ".join(plan.remains).lower()


def test_bad_input_is_refused(shop):
    shop.publish("select 1 as id, [1] as items")
    for where, reason, message in [
        ({"di": 1}, "asked", "No asset keeps rows with a column 'di'"),
        ({"id": "ann"}, "asked", "not a number"),
        ({"id": []}, "asked", "at least one value"),
        ({"id": 1, "items": 1}, "asked", "one column"),
        ({"items": 1}, "asked", "a list"),
        ({"id": 1}, " ", "needs a reason"),
        ({"id": 1}, "customer 1 asked", "reason holds a value"),
    ]:
        with pytest.raises(dr.ConfigError, match=message):
            dr.erase(shop.lake, where=where, reason=reason, apply=True)
    assert len(dr.history(shop.lake, "orders")) == 1
