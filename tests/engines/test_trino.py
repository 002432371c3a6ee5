"""Connecting to Trino, and what its values and digests promise."""

import datetime as dt
import http.server
import json
import threading
import traceback
import uuid
from contextlib import contextmanager
from decimal import Decimal

import pytest
from support.dbt_project import DbtProject
from support.trino import TrinoWarehouse, build_on
from support.trino_server import SHORT_LIVED, TrinoServer
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.trino.freezer import Freezer

pytestmark = pytest.mark.xdist_group("trino")


@pytest.fixture
def lake(trino_warehouse):
    return trino_warehouse


@contextmanager
def as_view(lake, select):
    lake.sql("drop table analytics.orders")
    lake.sql(f"create view analytics.orders as {select}")
    try:
        yield
    finally:
        lake.sql("drop view analytics.orders")
        lake.put("select 1 as id")


@contextmanager
def answering(status, body):
    """A server that gives every request one answer, in place of a gateway before Trino."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body(self.server.server_port).encode())

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_the_command_finds_the_lake_in_dbts_profile(lake, monkeypatch):
    lake.put("select 5 as id")
    monkeypatch.chdir(lake.project.folder)
    assert main(["publish", "orders"]) == 0
    assert main(["verify"]) == 0
    assert lake.rows("published", "orders") == [(5,)]


def test_dbts_tests_and_views_have_the_time_zone_and_schema_of_its_profile(lake, tmp_path):
    evening = "timestamp '2025-03-01 20:00:00 UTC'"
    files = {
        "dataraft.yml": f"namespace: {lake.namespace}",
        "models/times.sql": f"{{{{ config(materialized='table') }}}} select {evening} as moment",
        "models/zone.sql": "select current_timezone() as zone",
        "tests/early.sql": "select 1 from {{ ref('times') }} t, zone "
        "where moment < with_timezone(timestamp '2025-03-02 00:00:00', current_timezone())",
    }
    output = lake.server.output("zoned") | {"timezone": "Asia/Tokyo"}
    project = DbtProject.create(tmp_path / "zoned", files, {"prod": output})
    project.dbt("run", "-s", "zone")
    project.dbt("build")
    for given in (None, lake.server.url):
        assert dr.publish(given, project.target, "times", "dbt").quality == "passed"
        run = dr.publish(given, project.target, "zone")
        assert list(dr.collect(run)["zone"]) == ["Asia/Tokyo"]
    lake.sql(f"insert into zoned.times values ({evening} - interval '9' hour)")
    report = dr.check(None, project.target, "times", "dbt")
    assert report.quality.check("early").failed_rows == 1


def test_a_callers_connection_stays_as_it_was_and_checks_run_in_utc(lake):
    connection = lake.server.connect(timezone="Asia/Tokyo")
    lake.lake = dr.LakeConfig(connection, namespace=lake.namespace)
    contract = """
    dialect: trino
    columns: {zone: {values: [Asia/Tokyo]}}
    rules: [{name: utc, check: current_timezone() = 'UTC'}]
    """
    with as_view(lake, "select current_timezone() as zone"):
        assert lake.failures(None, contract) == {}
    assert connection.cursor().execute("select current_timezone()").fetchall() == [["Asia/Tokyo"]]

    transaction = connection.start_transaction()
    with pytest.raises(dr.LakeError, match="inside a transaction"):
        lake.publish()
    assert connection.transaction is transaction
    connection.rollback()


def test_no_error_shows_a_password(caplog):
    pytest.importorskip("trino.dbapi")
    secret = "hunter" + "2"
    with answering(401, lambda port: secret) as port:
        profile = {"host": "127.0.0.1", "port": port, "user": "u", "database": "iceberg"}
        for location in [
            f"trino://u:{secret}@127.0.0.1:{port}/iceberg",
            f"trino://u:{secret}/@127.0.0.1:{port}/iceberg",
            f"trino://u@127.0.0.1:{port}/iceberg?pasword={secret}",
            f"trino://u@127.0.0.1:{port}/iceberg?jwt_token={secret}%0A",
            Profile("trino", {**profile, "http_headers": {"Authorization": secret}}),
            Profile("trino", {**profile, "method": "jwt", "password": secret}),
        ]:
            with pytest.raises(dr.DataraftError) as raised:
                dr.list_assets(location)
            assert secret not in "".join(traceback.format_exception(raised.value)) + caplog.text
            assert secret not in str(raised.value.__context__)


def test_waiting_in_the_servers_queue_is_bounded():
    pytest.importorskip("trino.dbapi")

    def queued(port):
        uri = f"http://127.0.0.1:{port}/next"
        return json.dumps({"id": "q", "infoUri": uri, "nextUri": uri, "stats": {"state": "QUEUED"}})

    with answering(200, queued) as port, pytest.raises(dr.LakeBusy, match="in the queue"):
        dr.list_assets(dr.LakeConfig(f"trino://u@127.0.0.1:{port}/iceberg", lock_timeout=0))


def test_a_wrong_catalog_is_named_and_not_taken_for_an_empty_lake(lake):
    with pytest.raises(dr.LakeError, match="icebreg"):
        dr.list_assets(lake.server.url.replace("iceberg", "icebreg"))


def test_every_type_of_a_view_arrives_whole(lake, tmp_path):
    noon = dt.datetime(2025, 3, 1, 12, 0, 0, 123000)
    key = "01234567-89ab-cdef-0123-456789abcdef"
    values = {
        "tinyint '1'": 1,
        "cast('a' as char(2))": "a ",
        "real '0.5'": 0.5,
        "-infinity()": float("-inf"),
        "X'00ff'": b"\x00\xff",
        f"uuid '{key}'": key,
        "time '12:00:00.123'": noon.time(),
        "timestamp '2025-03-01 12:00:00.123'": noon,
        "array[timestamp '2025-03-01 13:00:00.123 +01:00']": [noon.replace(tzinfo=dt.timezone.utc)],
        "map(array['k'], array[1.50])": [("k", Decimal("1.50"))],
        "cast(row(1, array['x', null]) as row(\"a b\" smallint, c array(varchar(1))))": {
            "a b": 1,
            "c": ["x", None],
        },
    }
    with as_view(lake, f"select {', '.join(f'{sql} as c{n}' for n, sql in enumerate(values))}"):
        lake.publish(), lake.publish()
    assert dr.diff(lake.lake, "orders").rows.unchanged == 1
    assert lake.read() == [tuple(values.values())]
    assert dr.source_release(lake.lake, "orders").to_pandas().shape == (1, len(values))
    dr.mirror(lake.lake, tmp_path / "mirror")
    assert rows_of(dr.source_release(tmp_path / "mirror", "orders")) == lake.read()


@pytest.mark.parametrize("value", ["timestamp '2025-01-01 00:00:00.000000001'", "json '1'"])
def test_a_type_that_iceberg_would_change_is_refused_by_name(lake, value):
    with as_view(lake, f"select {value} as odd"), pytest.raises(dr.ContractError, match="odd is"):
        lake.publish()


def test_a_digest_tells_values_apart_and_ignores_row_order(lake):
    tables = [
        "values (1, 10), (2, 20)",
        "values (1, 20), (2, 10)",
        "values (1, 10), (2, 20), (3, 0), (3, 0)",
        "values (bigint '1', 10), (2, 20)",
        "values ('a', 'b'), ('', '')",
        "values ('ab', ''), ('', '')",
        "values ('a', 'b'), ('', null)",
        "values (array[array[1], array[2]], 0e0)",
        "values (array[array[1, 2]], 0e0)",
        "values (array[array[1, 2]], -0e0)",
        "values (2, 20), (1, 10)",
    ]
    with dr.Lake(lake.lake) as opened:

        def digest(select):
            lake.put_as_written(select)
            return opened.engine.measure(Relation("analytics", "orders"))

        digests = [digest(f"select * from ({rows}) as t(a, b)") for rows in tables]
        digests.append(digest(f"select * from ({tables[0]}) as t(a, c)"))
    assert digests.pop(-2) == digests[0]
    assert len(set(digests)) == len(digests)


def test_a_wide_table_is_checked_and_digested(lake):
    names = [f"c{n}" for n in range(400)]
    select = ", ".join(f"'{name}' as {name}" for name in names)
    contract = dr.Contract(columns={name: dr.Column(pattern=r"c\d{2,}") for name in names})
    assert lake.failures(f"select {select}", contract) == {f"c{n}.pattern": 1 for n in range(10)}
    assert lake.publish().status == "published"


def test_a_read_streams_and_is_cancelled_when_left(lake):
    left = f"left_{uuid.uuid4().hex}"  # the server remembers the queries of other tests too
    numbers = "unnest(sequence(1, 9999))"
    endless = f"select a, b from {numbers} {left}(a), {numbers} u(b)"
    with dr.Lake(lake.lake) as opened:
        reader = opened.engine.batches(endless)
        assert max(reader.read_next_batch().num_rows for _ in range(6)) <= 100_000
        del reader
    states = f"select state from system.runtime.queries where query like '%{left}%streamed'"
    assert lake.sql(states) in ([("FAILED",)], [("FINISHING",)])


def test_a_coordinator_with_a_separate_worker_publishes(lake, tmp_path):
    with TrinoServer(tmp_path / "cluster", worker=True, jvm=SHORT_LIVED) as cluster:
        there = TrinoWarehouse(build_on(cluster, tmp_path / "there"), cluster)
        contract = "{columns: {id: {min: 1}}, key: [id]}"
        assert there.failures("(values (1), (2)) t(id)", contract) == {}
        assert there.failures("(values (0), (0)) t(id)", contract) == {"id.min": 2, "key": 2}
        assert there.rows("published", "orders") == [(1,), (2,)]
        assert dr.verify(there.lake).ok
        readers = (
            "select distinct node_id from system.runtime.tasks join system.runtime.queries "
            "using (query_id) where physical_input_bytes > 0 and query like 'select count(%part_%'"
        )
        assert there.sql(readers) == [("worker",)]
        with pytest.raises(dr.PublicationRefused, match="target wrote to"):
            dr.publish(lake.lake, there.result, "orders")


@pytest.mark.parametrize(("rows", "is_kept"), [(6, True), (1200, False)])
def test_a_release_keeps_the_models_partitioning_if_trino_can_write_it(lake, rows, is_kept):
    lake.sql("drop table analytics.orders")
    clause = """partitioning = ARRAY['"odd name"','bucket(id, 2)']"""
    lake.sql(f'create table analytics.orders (id bigint, "odd name" bigint) with ({clause})')
    lake.sql(f"insert into analytics.orders select n, n % 3 from unnest(sequence(1, {rows})) t(n)")
    with pytest.MonkeyPatch.context() as patch:
        if not is_kept:  # as many partitions as years of daily inserts would make
            patch.setattr(Freezer, "_partitioning", lambda *_: "with (partitioning = ARRAY['id'])")
        run = lake.publish()
    lake.sql("drop table analytics.orders")  # replacing it would trip over its partitions
    lake.put("select 1 as id")
    [(definition,)] = lake.sql(f"show create table {lake.part(run)}")
    assert (run.rows, clause in definition) == (rows, is_kept)
    dr.erase(lake.lake, where={"id": 1}, reason="asked", apply=True)
    run = dr.get_run(lake.lake, "orders")
    [(definition,)] = lake.sql(f"show create table {lake.part(run)}")
    assert (run.rows, clause in definition) == (rows - 1, is_kept)
