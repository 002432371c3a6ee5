import datetime as dt
import itertools
import json
import os
import random
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import duckdb
import pyarrow
import pyarrow.parquet
import pytest
from support.dbt_project import DbtProject
from support.documents import examples
from support.interception import POSITIVE
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.mirrors import part_files, sync
from dataraft_dbt.mirrors.locate import open_destination
from dataraft_dbt.store import sharing

ROWS = "select range as id from range({})"
LONG_AGO = dt.datetime(2020, 1, 2, 3, 4, 5, tzinfo=dt.timezone.utc)


@pytest.fixture(autouse=True)
def small_tables_share(monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1000)


@pytest.fixture(scope="module")
def s3_endpoint():
    """moto. Like AWS, it refuses a request for a bucket in Ireland that is signed for elsewhere."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug import Response
    from werkzeug.serving import make_server

    moto = DomainDispatcherApplication(create_backend_app)
    refusal = Response(
        "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>",
        400,
        {"x-amz-bucket-region": "eu-west-1", "connection": "close"},
    )

    denial = Response("<Error><Code>AccessDenied</Code></Error>", 403, {"connection": "close"})

    def serve(request, respond):
        if request["PATH_INFO"].startswith("/denied"):
            return denial(request, respond)
        is_signed = "/eu-west-1/" in request.get("HTTP_AUTHORIZATION", "")
        is_refused = request["PATH_INFO"].startswith("/ireland") and not is_signed
        return (refusal if is_refused else moto)(request, respond)

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture(params=["folder", "s3"])
def mirror(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return str(tmp_path / "a [mirror]'s folder")
    import boto3

    settings = {
        "ENDPOINT_URL": request.getfixturevalue("s3_endpoint"),
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    bucket = uuid.uuid4().hex
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}/releases"


def data_files(mirror):
    return sorted(path for path in open_destination(mirror).paths() if path.startswith("data/"))


def test_it_replays_the_ledger_and_copies_only_what_is_new(shop, mirror):
    first = shop.publish(ROWS.format(2000))
    assert dr.mirror(shop.lake, mirror).files_copied == 1
    second, third = shop.publish(ROWS.format(2100)), shop.publish(ROWS.format(5))
    assert dr.list_assets(shop.lake)[0].mirror_lag == {mirror: 2}
    assert dr.mirror(shop.lake, mirror).files_copied == 2
    source = dr.source_release(mirror, "orders", second.id)
    assert rows_of(source.where("id between 1999 and 2000")) == [(1999,), (2000,)]
    assert dr.diff(mirror, "orders", first.id, second.id).rows.added == 100

    dr.tag(shop.lake, "orders", "audit", first.id)
    dr.rollback(shop.lake, "orders")
    dr.prune(shop.lake, release=third.id, apply=True)
    done = dr.mirror(shop.lake, mirror)
    assert (done.entries, done.files_copied, done.files_removed) == (3, 0, 1)
    assert dr.source_release(mirror, "orders").release == second.id
    assert dr.source_release(mirror, "orders", "audit").rows == 2000
    with pytest.raises(dr.ReleasePruned):
        dr.source_release(mirror, "orders", third.id)
    assert dr.history(mirror, "orders") == dr.history(shop.lake, "orders")
    assert (dr.verify(mirror).ok, dr.list_assets(shop.lake)[0].mirror_lag) == (True, {})
    with pytest.raises(dr.LakeError, match="can only be read"):
        dr.rollback(mirror, "orders")


def test_another_lake_is_refused(shop, mirror):
    shop.publish()
    dr.mirror(shop.lake, mirror)
    other = dr.LakeConfig(shop.lake, namespace="other")
    dr.publish(other, shop.result, "orders")
    with pytest.raises(dr.LakeError, match="another lake"):
        dr.mirror(other, mirror)


def test_a_copy_of_the_lake_that_went_its_own_way_is_refused(shop, tmp_path):
    shop.publish()
    copy = shop.project.copy(tmp_path / "copy")
    shop.publish()
    dr.mirror(shop.lake, tmp_path / "mirror")
    dr.publish(None, copy.target, "orders")
    with pytest.raises(dr.LakeError, match="history that this lake lacks"):
        dr.mirror(copy.lake, tmp_path / "mirror")


def test_a_half_finished_sync_is_never_visible(shop, mirror, monkeypatch):
    shop.publish("select 1 as id")
    dr.mirror(shop.lake, mirror)
    shop.publish("select 2 as id")
    with monkeypatch.context() as patch:
        patch.setattr(
            "dataraft_dbt.mirrors.destination.encode_index",
            lambda index: open("/no/such/folder"),  # noqa: PTH123, SIM115
        )
        with pytest.raises(dr.LakeError, match="still get whole releases"):
            dr.mirror(shop.lake, mirror)
    assert (len(data_files(mirror)), rows_of(dr.source_release(mirror, "orders"))) == (2, [(1,)])
    dr.mirror(shop.lake, mirror)
    assert (len(data_files(mirror)), rows_of(dr.source_release(mirror, "orders"))) == (2, [(2,)])


def test_syncs_that_race_all_finish(shop, mirror):
    for number in range(3):
        shop.publish(f"select {number} as id")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: dr.mirror(shop.lake, mirror), range(4)))
    assert dr.verify(mirror).releases == 3
    assert dr.verify(mirror).ok


@pytest.mark.parametrize("folder", ["data", "ledger", "current"])
def test_verify_finds_a_changed_or_lost_file_and_a_sync_replaces_a_lost_one(
    shop, mirror, folder, tmp_path
):
    shop.publish()
    dr.mirror(shop.lake, mirror)
    store = open_destination(mirror)
    [path] = [path for path in store.paths() if path.startswith(folder)]
    with store.local(path) as file:
        (tmp_path / "changed").write_bytes(file.read_bytes().replace(b"DuckDB", b"DuckDb"))
    store.put(tmp_path / "changed", path)
    assert not dr.verify(mirror).ok
    store.delete(path)
    assert not dr.verify(mirror).ok
    dr.mirror(shop.lake, mirror)
    assert dr.verify(mirror).ok


@pytest.mark.parametrize("mirror", ["s3"], indirect=True)
def test_a_bucket_in_another_region_is_written_and_read(shop, mirror):
    import boto3

    boto3.Session(region_name="eu-west-1").client("s3").create_bucket(
        Bucket="ireland", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    shop.publish()
    dr.mirror(shop.lake, "s3://ireland/releases")
    assert rows_of(dr.source_release("s3://ireland/releases", "orders")) == [(1,)]
    assert dr.verify("s3://ireland/releases").ok


def test_a_release_that_cannot_be_copied_holds_up_no_other(shop, tmp_path):
    folder = tmp_path / "mirror"
    first = shop.publish("select 1 as id")
    dr.mirror(shop.lake, folder)
    shop.put("select 2 as id")
    bundle = dr.publish_bundle(shop.lake, shop.result, {"orders": None, "customers": None})
    shop.sql(f"update {shop.part(bundle.runs['orders'])} set id = 9")
    with pytest.raises(
        dr.LakeError, match=r"has all else, but release .* of orders has been changed"
    ):
        dr.mirror(shop.lake, folder)
    assert rows_of(dr.source_release(folder, "customers")) == [(1,)]
    assert rows_of(dr.source_release(folder, "orders", first.id)) == [(1,)]
    with pytest.raises(dr.LakeError, match="lacks rows"):
        dr.source_release(folder, "orders").to_arrow()
    assert {problem.asset for problem in dr.verify(folder).problems} == {"orders"}
    assert [bool(asset.mirror_lag) for asset in dr.list_assets(shop.lake)] == [False, True]

    lake = dr.LakeConfig(shop.lake, mirror=folder)
    assert "of orders has been changed" in dr.publish(lake, shop.result, "orders").problems[0]
    assert rows_of(dr.source_release(folder, "orders")) == [(2,)]
    dr.prune(lake, release=bundle.runs["orders"].id, apply=True)
    assert dr.verify(folder).ok


@pytest.mark.parametrize("failure", [KeyboardInterrupt, dr.LakeBusy])
def test_what_ends_the_stream_of_rows_ends_the_sync(shop, tmp_path, monkeypatch, failure):
    shop.publish()
    with dr.Lake(shop.lake) as lake:
        batches = lake.engine.batches

        def breaking(sql):
            def rows():
                yield from reader
                raise failure("stopped")

            reader = batches(sql)
            return pyarrow.RecordBatchReader.from_batches(reader.schema, rows())

        monkeypatch.setattr(lake.engine, "batches", breaking)
        with pytest.raises(failure):
            dr.mirror(lake, tmp_path / "mirror")
    assert dr.list_assets(tmp_path / "mirror") == []


def test_a_sync_that_meets_a_prune_starts_again(shop, tmp_path, monkeypatch):
    shop.publish("select 1 as id")
    shop.publish("select 2 as id")
    with dr.Lake(shop.lake) as lake:
        measure = lake.store.measure

        def after_a_prune(store, part):
            dr.prune(lake, keep=1, apply=True)
            return measure(store, part)

        monkeypatch.setattr(lake.store, "measure", after_a_prune)
        dr.mirror(lake, tmp_path / "mirror")
    assert dr.verify(tmp_path / "mirror").releases == 1
    assert rows_of(dr.source_release(tmp_path / "mirror", "orders")) == [(2,)]


def test_an_open_mirror_carries_on_after_a_prune(shop, mirror):
    gone, longer = shop.publish("select 'x' as id"), shop.publish(ROWS.format(3000))
    shop.publish(ROWS.format(2900))
    dr.mirror(shop.lake, mirror)
    with dr.Lake(mirror, read_only=True) as lake:
        dr.prune(shop.lake, keep=1, apply=True)
        assert dr.mirror(shop.lake, mirror).files_removed == 2
        assert len(rows_of(dr.source_release(lake, "orders"))) == 2900
        for run in (gone, longer):
            with pytest.raises(dr.ReleasePruned, match="since"):
                dr.source_release(lake, "orders", run.id).to_arrow()
        assert dr.verify(lake).ok


def test_a_stream_outlasts_its_files(shop, mirror, monkeypatch):
    monkeypatch.setattr(part_files, "_MAX_OPEN_FILES", 2)
    shop.publish(ROWS.format(400_000))
    assert len(shop.publish(ROWS.format(700_000)).record.snapshot.slices) == 2
    for model in ("customers", "payments"):
        shop.publish(model=model)
    dr.mirror(shop.lake, mirror)
    with dr.Lake(mirror, read_only=True) as lake:
        batches = dr.source_release(lake, "orders").to_batches()
        first = next(batches)
        dr.retire(shop.lake, "orders")
        dr.prune(shop.lake, "orders", keep=0, apply=True)
        assert dr.mirror(shop.lake, mirror).files_removed == 2
        for model in ("customers", "payments"):
            assert rows_of(dr.source_release(lake, model)) == [(1,)]
        ids = pyarrow.Table.from_batches([first, *batches])["id"].to_numpy()
    assert (len(ids), ids.sum()) == (700_000, sum(range(700_000)))


def test_any_flipped_bit_is_an_error_or_changes_no_value(shop, tmp_path):
    shop.publish(ROWS.format(3000))
    rows = rows_of(dr.source_release(shop.lake, "orders"))
    folder, pick = tmp_path / "mirror", random.Random(1)
    dr.mirror(shop.lake, folder)
    for file in (folder / "index.json", *folder.glob("[dl]*/**/*.parquet")):
        whole = file.read_bytes()
        for _ in range(12):
            damaged = bytearray(whole)
            damaged[pick.randrange(len(whole))] ^= 1 << pick.randrange(8)
            file.write_bytes(damaged)
            try:
                found = rows_of(dr.source_release(folder, "orders"))
            except dr.LakeError:
                continue
            assert (file.name, found) == ("index.json", rows)
        file.write_bytes(whole)


def test_an_open_mirror_notices_damage_and_its_repair(shop, tmp_path):
    shop.publish()
    dr.mirror(shop.lake, tmp_path / "mirror")
    [file] = tmp_path.glob("mirror/data/orders/*")
    with dr.Lake(tmp_path / "mirror", read_only=True) as lake:
        source, times = dr.source_release(lake, "orders"), file.stat()
        assert rows_of(source) == [(1,)]
        file.write_bytes(file.read_bytes().replace(b"DuckDB", b"DuckDb"))
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
        for read in (source.to_pandas, lambda: dr.export(source, tmp_path / "rows.csv")):
            with pytest.raises(dr.LakeError, match=r"has changed.*Delete that file"):
                read()
        file.unlink()
        dr.mirror(shop.lake, tmp_path / "mirror")
        assert rows_of(source) == [(1,)]


def test_the_manuals_sql_reads_a_whole_release_or_fails(shop, tmp_path, monkeypatch):
    def read(asset="orders"):
        dr.mirror(shop.lake, "mirror")
        return sorted(duckdb.connect().execute(recipe.replace("orders", asset)).fetchall())

    [recipe] = examples("mirror.md", "sql")
    monkeypatch.chdir(tmp_path)
    shop.publish(ROWS.format(3000))
    shop.publish("select case when range < 2500 then range else -range end as id from range(2600)")
    assert read() == shop.read()
    shop.publish("select 0.5::double as id")
    shop.publish("select 9007199254740993 as id, 'x' as filename")
    assert read() == [(9007199254740993, "x")]
    with pytest.raises(duckdb.Error):
        read("absent")
    for file in tmp_path.glob("mirror/current/*"):
        file.write_bytes(file.read_bytes().replace(b"DuckDB", b"DuckDb"))
    with pytest.raises(duckdb.Error, match="is damaged"):
        read()


def test_a_layer_may_have_any_name(shop, tmp_path):
    lake = dr.LakeConfig(shop.lake, layers=("unpublished",))
    dr.publish(lake, shop.result, "orders", layer="unpublished")
    dr.mirror(lake, tmp_path / "mirror")
    assert dr.verify(tmp_path / "mirror").ok


def test_a_configured_mirror_follows_and_its_failure_leaves_the_release_standing(
    shop, tmp_path, caplog
):
    folder = shop.project.folder / "mirror"
    shop.project.write({"dataraft.yml": "mirror: mirror", "mirror": "a file is in the way"})
    lake = dr.LakeConfig.from_project(shop.project.folder)
    first = shop.publish()
    assert first.is_current
    assert "the mirror is behind" in str(first)
    assert dr.list_assets(lake)[0].mirror_lag == {str(folder): 1}
    folder.unlink()
    assert shop.publish().problems == []
    dr.rollback(lake, "orders")
    assert dr.source_release(folder, "orders").release == first.id


def test_many_syncs_leave_few_ledger_files_and_a_users_files_alone(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "_MAX_LEDGER_FILES", 3)
    mine = tmp_path / "mirror/data/orders/mine.parquet"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with dr.Lake(shop.lake, mirror=tmp_path / "mirror") as lake:
        for _ in range(8):
            dr.publish(lake, shop.result, "orders", asset="../../orders")
    assert len(list((tmp_path / "mirror/ledger").iterdir())) <= 3
    assert dr.verify(tmp_path / "mirror").entries == 8
    assert mine.read_text() == "mine"
    [current] = (tmp_path / "mirror/current").iterdir()
    assert ".." not in current.name


def test_it_is_read_while_another_process_holds_the_database(shop, tmp_path):
    shop.publish()
    dr.mirror(shop.lake, tmp_path / "mirror")
    script = (
        "import sys, dataraft_dbt as dr; print(dr.collect(dr.source_release(*sys.argv[1:])).id[0])"
    )
    with dr.Lake(shop.lake):
        printed = subprocess.check_output(
            [sys.executable, "-c", script, tmp_path / "mirror", "orders"]
        )
    assert printed.strip() == b"1"


@pytest.mark.parametrize("mirror", ["s3"], indirect=True)
def test_a_denial_on_s3_names_the_permissions(shop, mirror, tmp_path):
    shop.publish()
    for call in (dr.verify, lambda url: dr.mirror(shop.lake, url)):
        with pytest.raises(dr.LakeError, match=r"s3:ListBucket .* merely missing"):
            call("s3://denied/releases")
    destination = open_destination("s3://denied/releases")
    (file := tmp_path / "file").write_text("rows")
    for call in (destination.require_same_index, lambda: destination.put(file, "data/file")):
        with pytest.raises(PermissionError, match="s3:PutObject"):
            call()


def test_rows_that_only_a_pruned_release_had_leave_the_mirror(shop, tmp_path):
    first = shop.publish(ROWS.format(5001))
    shop.publish(ROWS.format(5000))
    dr.mirror(shop.lake, tmp_path / "mirror")
    assert dr.prune(shop.lake, release=first.id, apply=True).hidden_rows == 1
    dr.mirror(shop.lake, tmp_path / "mirror")
    [base] = tmp_path.glob(f"mirror/data/orders/{first.record.parts[0].table}*")
    assert shop.sql(f"select max(id) from '{base}'") == [(4999,)]
    assert dr.verify(tmp_path / "mirror").ok
    dr.publish(dr.LakeConfig(shop.lake, share_storage=False), shop.result, "orders")
    assert len(dr.prune(shop.lake, keep=1, apply=True).parts) == 2


@pytest.mark.parametrize("edit", ["current", "ledger"])
def test_an_edited_index_is_found_and_the_next_sync_mends_it(shop, tmp_path, edit):
    for rows in (5, 3):
        shop.publish(ROWS.format(rows))
        dr.mirror(shop.lake, tmp_path / "mirror")
    index = json.loads((tmp_path / "mirror/index.json").read_text())
    if edit == "current":
        index["current"]["orders"]["file"]["rows"] = 2
    else:
        index["ledger"].pop()
    (tmp_path / "mirror/index.json").write_text(json.dumps(index))
    assert not dr.verify(tmp_path / "mirror").ok
    dr.mirror(shop.lake, tmp_path / "mirror")
    assert dr.verify(tmp_path / "mirror").ok


def test_a_null_array_is_read_back(shop, mirror):
    shop.publish("(values ([1, 2]::int[2]), (null)) t(x)")
    dr.mirror(shop.lake, mirror)
    assert rows_of(dr.source_release(mirror, "orders")) == [([1, 2],), (None,)]


def current_file(mirror, asset="orders"):
    """As a tool that knows only Parquet sees it; None if there is none."""
    with (
        suppress(FileNotFoundError),
        open_destination(mirror).local(f"current/{asset}.parquet") as file,
    ):
        return pyarrow.parquet.read_table(file)
    return None


def current_ids(mirror):
    return sorted(current_file(mirror)["id"].to_pylist())


def test_the_current_file_follows_releases_rollbacks_and_retirement(shop, mirror):
    lake = shop.lake = dr.LakeConfig(shop.lake, mirror=mirror)
    shop.publish(ROWS.format(3000))
    run = shop.publish(f"{ROWS.format(3100)} where range <> 7")
    assert run.record.snapshot.removed
    assert current_ids(mirror) == [n for n in range(3100) if n != 7]
    shop.publish("select -1 as id", POSITIVE)
    assert len(current_ids(mirror)) == 3099
    dr.rollback(lake, "orders")
    assert current_ids(mirror) == list(range(3000))
    dr.retire(lake, "orders")
    assert current_file(mirror) is None
    dr.rollback(lake, "orders", run.id)
    assert (len(current_ids(mirror)), dr.verify(mirror).problems) == (3099, ())


def test_the_current_file_has_only_the_releases_columns_in_common_types(shop, tmp_path):
    columns = {
        "sum(1)": pyarrow.decimal128(38, 0),
        "1.50": pyarrow.decimal128(3, 2),
        "uuid()": pyarrow.string(),
        "'a'::enum('a')": pyarrow.string(),
        "interval 1 day": pyarrow.string(),
        "current_date": pyarrow.date32(),
        "now()": pyarrow.timestamp("us", "UTC"),
        "timestamp_s '2025-03-01'": pyarrow.timestamp("us"),
    }
    shop.publish("select " + ", ".join(f"{sql} as c{n}" for n, sql in enumerate(columns)))
    dr.mirror(shop.lake, tmp_path / "mirror")
    assert current_file(tmp_path / "mirror").schema.types == list(columns.values())


def test_a_sync_that_dies_leaves_a_whole_current_file_and_the_next_mends_it(shop, mirror):
    kind = type(open_destination(mirror))
    for step in ("put_again", "replace_index"):
        shop.publish("select 1 as id")
        dr.mirror(shop.lake, mirror)
        shop.publish("select 2 as id")
        calls, real = itertools.count(step == "put_again"), getattr(kind, step)

        def dying(*arguments, calls=calls, real=real):
            if next(calls):
                raise KeyboardInterrupt
            real(*arguments)

        with mock.patch.object(kind, step, dying), pytest.raises(KeyboardInterrupt):
            dr.mirror(shop.lake, mirror)
        assert current_ids(mirror) == [1 if step == "put_again" else 2]
        assert "current/ is not release" in str(dr.verify(mirror))
        dr.mirror(shop.lake, mirror)
        assert (current_ids(mirror), dr.verify(mirror).problems) == ([2], ())


@pytest.mark.parametrize("mirror", ["s3"], indirect=True)
@pytest.mark.parametrize("step", ["put_again", "put", "put, and die"])
def test_an_overtaken_sync_leaves_no_old_current_file(shop, mirror, step):
    shop.publish("select 1 as id")
    kind, name = type(open_destination(mirror)), step.partition(",")[0]
    real, put, ours = getattr(kind, name), kind.put, []

    def overtaken(destination, prepared, target, **more):
        if ours or "current/" not in str(target):
            return real(destination, prepared, target, **more)
        ours.append(destination)
        dr.publish(lake, shop.result, "customers", asset="orders", waive={"origin": "x"})
        dr.mirror(lake, mirror)
        if name == "put_again":  # it has yet to send anything, and so must not
            with mock.patch.object(kind, "put", side_effect=AssertionError):
                return real(destination, prepared, target)
        put(destination, prepared, target, **more)
        if "die" in step:
            raise KeyboardInterrupt
        return None

    shop.put("select 2 as id", "customers")
    with dr.Lake(shop.lake) as lake, mock.patch.object(kind, name, overtaken):
        try:
            dr.mirror(lake, mirror)
        except KeyboardInterrupt:
            dr.mirror(lake, mirror)
    assert (current_ids(mirror), dr.verify(mirror).problems) == ([2], ())


def test_a_lake_is_restored_from_it(shop, mirror, tmp_path):
    shop.publish(ROWS.format(3))
    dr.mirror(shop.lake, mirror)
    dr.restore(tmp_path / "new.duckdb", mirror)
    assert rows_of(dr.source_release(tmp_path / "new.duckdb", "orders")) == [(0,), (1,), (2,)]
    assert dr.mirror(tmp_path / "new.duckdb", mirror).files_copied == 0


def test_dbt_builds_on_a_mirror_and_checks_its_freshness(shop, tmp_path):
    folder = tmp_path / "the {{ $mirror's [1]"
    shop.publish(ROWS.format(3000))
    assert shop.publish(f"{ROWS.format(3100)} where range <> 7").record.snapshot.removed
    dr.lock(shop.lake, ["orders"], tmp_path / "lock")
    with mock.patch("dataraft_dbt.ledger.revision.Revision.now", LONG_AGO):
        shop.publish(model="customers")
    shop.publish(model="payments")
    dr.mirror(shop.lake, folder)
    counts = (f"(select count(*) from {{{{ source('{s}', 'orders') }}}})" for s in ("m", "pinned"))
    files = {
        "models/mirror.yml": dr.dbt_sources(folder, name="m", max_age="1h"),
        "models/pinned.yml": dr.dbt_sources(folder, lock=tmp_path / "lock", name="pinned"),
        "models/lake.yml": dr.dbt_sources(shop.lake, name="lake", max_age="1h"),
        "models/counts.sql": f"select {', '.join(counts)}",
    }
    shop.publish(ROWS.format(5))
    dr.retire(shop.lake, "payments")
    dr.mirror(shop.lake, folder)
    attach = [{"path": str(shop.lake), "read_only": True}]
    outputs = {"prod": {"type": "duckdb", "path": "finance.duckdb", "attach": attach}}
    finance = DbtProject.create(tmp_path / "finance", files, outputs)
    finance.dbt("build")
    with duckdb.connect(finance.folder / "finance.duckdb") as connection:
        assert connection.execute("from counts").fetchall() == [(5, 3099)]

    finance.dbt("source", "freshness", check=False, env={"TZ": "Asia/Tokyo"})
    results = json.loads((finance.target / "sources.json").read_text())["results"]
    found = {result["unique_id"].removeprefix("source.shop."): result for result in results}
    for name in ("m", "lake"):
        statuses = [found[f"{name}.{a}"]["status"] for a in ("orders", "customers", "payments")]
        assert statuses == ["pass", "error", "error"]
        assert found[f"{name}.customers"]["max_loaded_at"] == LONG_AGO.isoformat()
    assert len(found) == 6
