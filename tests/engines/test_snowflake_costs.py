"""What a bundle costs on Snowflake, where its work runs, and how work side by side ends."""

import contextvars
import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import pytest
from msgspec.structs import replace
from support.costs import alike_models, costs_of
from support.dbt_project import DbtProject
from support.interception import intercepted
from support.snowflake import SnowflakeWarehouse

import dataraft_dbt as dr
from dataraft_dbt.engines.errors import NoAnswer
from dataraft_dbt.engines.workers import side_by_side
from dataraft_dbt.lake.settings import Retention
from dataraft_dbt.publication.live_tests import run_live_tests

pytestmark = pytest.mark.snowflake

MODELS = 6
WAREHOUSES = {"m00": "large", "m01": "closed", "m02": "small"}
SCAN = 'select count("ID")'  # how the one scan of a model begins
ANY = dr.Contract(columns={"id": dr.Column(min=1)}, extra_columns="allow")


@pytest.fixture(scope="module")
def built(snowflake_server, tmp_path_factory):
    files = alike_models(MODELS)
    tested = {"name": "m00", "columns": [{"name": "id", "data_tests": ["not_null"]}]}
    files["models/properties.yml"] = json.dumps({"models": [tested]})
    for model, warehouse in WAREHOUSES.items():
        files[f"models/{model}.sql"] += f"{{{{ config(snowflake_warehouse='{warehouse}') }}}}"
    outputs = {"prod": snowflake_server.output("alike", threads=3, warehouse="small")}
    project = DbtProject.create(tmp_path_factory.mktemp("alike") / "shop", files, outputs)
    project.dbt("build")
    return project


@pytest.fixture
def lake(snowflake_server, built, tmp_path):
    found = SnowflakeWarehouse(built.copy(tmp_path / "shop"), snowflake_server)
    found.lake = found.config(f"{snowflake_server.url}&warehouse=small")
    return found


def publish(lake, place=None, **options):
    files = sorted((lake.project.folder / "contracts").iterdir())
    contracts = {file.stem: file for file in files}
    return dr.publish_bundle(place or lake.lake, lake.result, contracts, **options)


def test_a_model_takes_five_statements_and_four_scans_and_is_copied_only_once(lake):
    def night(day):
        place = replace(lake.lake, retention=Retention(keep=1))
        with lake.server.recording() as statements:
            publish(lake, place, version="1", business_date=date(2025, 3, day))
        return costs_of(statements)

    first, second = night(1), night(2)
    assert (first.scans, first.copies) == (4 * MODELS, MODELS)
    assert (second.scans, second.copies) == (4 * MODELS, 0)
    assert second.sent <= 5 * MODELS + 55  # one more for each model would exceed it


def test_a_bundle_too_large_for_one_block_gets_all_its_views_and_grants(lake, monkeypatch):
    from dataraft_dbt.engines.snowflake import engine

    monkeypatch.setattr(engine, "_MOST_FUSED", 5)
    monkeypatch.setattr(engine.SnowflakeEngine, "block_size", 4)
    lake.lake = replace(lake.lake, grants=["analyst"])
    for _ in range(2):
        runs = publish(lake).runs
    for model, run in runs.items():
        assert [field.name for field in run.record.fields] == ["ID", "PARENT_ID", "STATUS", "DAY"]
        for view in (lake.name("published", model), str(run.record.view)):
            assert lake.sql_as("analyst", view, "count(*)") == [(3,)]
    assert lake.stored() == ["part"] * MODELS + ["shown"] * MODELS
    assert dr.verify(lake.lake).problems == ()


def test_as_many_models_are_checked_at_once_as_the_profile_has_threads(lake):
    together, running, peaks = threading.Barrier(3, timeout=60), [], []

    def handler(sql, run):
        if not sql.startswith(SCAN):
            return run()
        running.append(sql)
        peaks.append(len(running))
        try:
            together.wait()
            return run()
        finally:
            running.pop()

    with intercepted("snowflake", handler), lake.server.connect() as on_one_warehouse:
        runs = publish(lake, lake.config(on_one_warehouse)).runs
    assert (max(peaks), list(runs)) == (3, [f"m{number:02}" for number in range(MODELS)])


def test_one_thread_holds_back_only_copies_and_scans(lake):
    together = threading.Barrier(2, timeout=60)
    with dr.Lake(lake.lake) as opened:
        opened.engine.learn_dbt_session(None, {"threads": 1}, ())
        assert sorted(opened.engine.each(lambda _: together.wait(), "ab")) == [0, 1]
        threads = opened.engine.each_table(lambda _: threading.current_thread(), "ab")
    assert threads == [threading.current_thread()] * 2


@pytest.mark.parametrize("is_combined", [False, True])
def test_python_checks_run_on_the_callers_thread(lake, is_combined):
    import pandera.pandas as pa

    threads = []

    def check(ids):
        threads.append(threading.current_thread())
        return ids < 3

    schema = pa.DataFrameSchema({"id": pa.Column(int, pa.Check(check))})
    contract = [ANY, schema] if is_combined else schema
    contracts = {"m03": contract, "m04": ANY, "m05": contract}
    runs = dr.publish_bundle(lake.lake, lake.result, contracts, stop_on_failure=False).runs
    assert threads == [threading.current_thread()] * 2
    assert [len(runs[model].quality.failures) for model in contracts] == [1, 0, 1]


def test_a_worker_has_the_callers_context_variables():
    limit = contextvars.ContextVar("limit", default=100)
    limit.set(2)
    assert side_by_side(lambda _: limit.get(), "abc", 2) == [2, 2, 2]


def test_a_models_rows_are_read_on_its_own_warehouse_if_the_role_may_use_it(lake, caplog):
    def scans_by_warehouse(place=None):
        with lake.server.recording() as statements:
            publish(lake, place)
        assert statements[-1]["warehouse"] == "SMALL"
        used = {one["warehouse"] for one in statements}
        return {w: costs_of([s for s in statements if s["warehouse"] == w]).scans for w in used}

    for _night in ("with a copy", "with a look at the stored table"):
        logins = lake.server.seen()["login_count"]
        assert scans_by_warehouse() == {"LARGE": 4, "SMALL": 4 * (MODELS - 1)}
        assert lake.server.seen()["login_count"] == logins + 1
    assert "can't use the `snowflake_warehouse` CLOSED" in caplog.text
    with lake.server.connect(warehouse="small") as borrowed:
        assert scans_by_warehouse(lake.config(borrowed)) == {"SMALL": 4 * MODELS}


def test_check_and_live_tests_use_the_models_warehouse(lake):
    def warehouses_of(act):
        with lake.server.recording() as statements:
            act()
        return {
            one["warehouse"] for one in statements if re.search(r'as (this|"M00")$', one["text"])
        }

    def test_live():
        nodes = lake.result.manifest.nodes
        with dr.Lake(lake.lake) as opened:
            tests = [nodes[key] for key in nodes if "not_null_m00" in key]
            assert len(run_live_tests(opened.engine, lake.result.manifest, tests)) == 1

    assert warehouses_of(lambda: dr.check(lake.lake, lake.result, "m00", ANY)) == {"LARGE"}
    dr.publish(lake.lake, lake.result, "m00", ANY)
    against = partial(dr.check_against, lake.lake, lake.result, lake.lake, {"m00": ANY})
    assert warehouses_of(against) == {"LARGE"}
    assert warehouses_of(test_live) == {"LARGE"}


@pytest.mark.parametrize("way_back_fails", [False, True])
def test_after_an_error_no_read_gets_a_session_on_a_models_warehouse(lake, way_back_fails):
    def handler(sql, run):
        if " as this" in sql:
            raise KeyboardInterrupt
        if way_back_fails and sql == 'use warehouse "SMALL"':
            raise NoAnswer("the connection was reset")
        return run()

    with intercepted("snowflake", handler), pytest.raises(KeyboardInterrupt):
        dr.check(lake.lake, lake.result, "m00", ANY)
    logins = lake.server.seen()["login_count"]
    with lake.server.recording() as statements:
        dr.check(lake.lake, lake.result, "m03", ANY)
    assert {one["warehouse"] for one in statements} == {"SMALL"}
    assert lake.server.seen()["login_count"] == logins + way_back_fails


def test_a_fault_in_one_model_leaves_no_candidate_and_no_thread(lake):
    threads, scans = threading.active_count(), iter(range(MODELS))

    def handler(sql, run):
        if sql.startswith(SCAN) and next(scans) == 1:
            raise NoAnswer("the connection was reset")
        return run()

    with intercepted("snowflake", handler), pytest.raises(dr.LakeError, match="was reset"):
        publish(lake)
    assert lake.stored() == [] and threading.active_count() <= threads


def test_ctrl_c_cancels_the_running_scans_and_leaves_a_borrowed_connection_fit(lake):
    has_ended = threading.Event()

    def interrupt():
        while not has_ended.wait(0.01):
            if lake.server.stall(SCAN) == 3:
                return os.kill(os.getpid(), signal.SIGINT)
        return None

    lake.server.stall(SCAN)
    with lake.server.connect() as borrowed, ThreadPoolExecutor(1) as user:
        with lake.server.recording() as statements, pytest.raises(KeyboardInterrupt):
            try:
                user.submit(interrupt)
                publish(lake, lake.config(borrowed))
            finally:
                has_ended.set()
        assert (lake.server.stall(), costs_of(statements).scans, lake.stored()) == (0, 0, [])
        assert publish(lake, lake.config(borrowed)).status == "published"


@pytest.mark.parametrize(
    ("check", "is_folded"), [("id * 2 > 0 and status <> '(*)'", True), ("hash(*) <> 0", False)]
)
def test_only_a_wildcard_keeps_the_digest_out_of_the_checks_scan(lake, check, is_folded):
    rules = [dr.Rule(name="r", check=check)]
    contract = dr.Contract(rules=rules, extra_columns="allow", dialect="snowflake")
    with lake.server.recording() as statements:
        dr.publish(lake.lake, lake.result, "m03", contract, stop_on_failure=False)
    texts = [one["text"] for one in statements if "as this" in one["text"]]
    assert ["sha2(" in text for text in texts] == [is_folded]
