"""Real Dagster, with real dbt. `make test-dagster` runs this file in Dagster's environment."""

import os
import runpy
from datetime import date
from pathlib import Path

import dagster as dg
import pytest
from dagster import in_process_executor
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run_iterator
from dagster_dbt import DagsterDbtTranslator, DbtCliResource, DbtProject, dbt_assets
from support.documents import BIN, examples
from support.orchestrated import parsed_project

import dataraft_dbt as dr
from dataraft_dbt.integrations.dagster import events, release_sensor, with_releases
from dataraft_dbt.integrations.dagster.partitions import partition_of

ORDERS, TOTALS, CUSTOMERS = (
    dg.AssetKey(["published", n]) for n in ("orders", "totals", "customers")
)
DAYS = dg.DailyPartitionsDefinition("2026-03-01", end_date="2026-03-10")


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    return parsed_project(tmp_path_factory.mktemp("parsed") / "shop")


@pytest.fixture
def shop(parsed, tmp_path, monkeypatch):
    project = parsed.copy(tmp_path / "shop")
    monkeypatch.setenv("SHOP", str(project.folder))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        yield Shop(project, instance, monkeypatch)


def build(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["build"], context=context).stream()


class Shop:
    def __init__(self, project, instance, monkeypatch):
        self.project, self.lake, self.instance = project, project.lake, instance
        self.monkeypatch = monkeypatch
        self.resources = {"dbt": DbtCliResource(project.folder, dbt_executable=project.executable)}

    def define(self, function=build, partial=None, **options):
        files = DbtProject(self.project.folder)
        models = dbt_assets(manifest=files.manifest_path, **options)(function)
        self.models = with_releases(files, partial=partial)(models)
        readers = [
            dg.asset(name=f"reads_{key.path[1]}", deps=[key])(lambda: None)
            for key in (ORDERS, CUSTOMERS)
        ]
        self.assets = [self.models, *([] if "partitions_def" in options else readers)]
        return self

    def run(self, fault="", **options):
        self.monkeypatch.setenv("FAULT", fault)
        return dg.materialize(
            self.assets,
            instance=self.instance,
            resources=self.resources,
            raise_on_error=False,
            **options,
        )

    def launch(self, fault="", parent=None):
        """As `run`, but with the executor's setting that the manual names, or as a re-execution."""
        self.monkeypatch.setenv("FAULT", fault)
        each_alone = {"step_dependency_config": {"require_upstream_step_success": False}}
        executor = in_process_executor.configured(each_alone)
        defs = dg.Definitions(self.assets, resources=self.resources, executor=executor)
        job = defs.resolve_implicit_global_asset_job_def()
        run = self.instance.create_run_for_job(job, parent_run_id=parent, root_run_id=parent)
        events = list(execute_run_iterator(InMemoryJob(job), run, self.instance))
        return run.run_id, {one.step_key for one in events if one.is_step_success}

    def releases(self, asset):
        return [step.run for step in dr.history(self.lake, asset) if step.kind == "published"][::-1]

    def sense(self):
        """One tick, whose events are stored as the daemon stores them."""
        cursor = getattr(self, "cursor", None)
        with dg.build_sensor_context(self.instance, cursor, resources=self.resources) as context:
            tick = release_sensor(self.models).evaluate_tick(context)
        self.cursor = tick.cursor
        for event in tick.asset_events:
            self.instance.report_runless_asset_event(event)
        return tick

    def shown(self, key):
        return self.instance.get_latest_materialization_event(key).asset_materialization


def made(result):
    return {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}


def verdicts(result, key):
    return {
        one.check_name: one for one in result.get_asset_check_evaluations() if one.asset_key == key
    }


def failure(result):
    [event] = result.get_step_failure_events()
    return event.event_specific_data.error.to_string()


def version(materialization):
    return materialization.tags["dagster/data_version"]


def test_the_manuals_example_releases_and_then_blocks(shop, tmp_path):
    (tmp_path / "definitions.py").write_text(examples("dagster.md", "python")[0])
    names = runpy.run_path(str(tmp_path / "definitions.py"))
    defs = names["defs"]
    dg.Definitions.validate_loadable(defs)
    assert not shop.lake.exists()  # declaring opened no database
    assert defs.resolve_asset_graph().get(ORDERS).parent_keys == {dg.AssetKey("orders")}
    assert ORDERS in names["everything"].resolve(defs.assets)
    shop.assets = defs.assets

    first = shop.run()
    [release] = shop.releases("orders")
    assert first.success and "forecast" in made(first) and version(shop.shown(ORDERS)) == release
    metadata = {name: one.value for name, one in shop.shown(ORDERS).metadata.items()}
    expected = {"dagster/row_count": 2, "owner": "finance@example.com", "view": "published.orders"}
    assert expected.items() <= metadata.items()
    found = verdicts(first, ORDERS)
    assert found["unique_id"].passed and found["amount_min"].passed and found["rows_min"].passed
    assert (found["is_small"].passed, found["is_small"].severity.value) == (False, "WARN")
    assert "rows_max_change" not in found  # it had no earlier release to go by

    second = shop.run("contract")
    assert not made(second) & {"published/orders", "published/customers", "forecast"}
    assert "orders: blocked by 1 of" in failure(second) and release in failure(second)
    found = verdicts(second, ORDERS)
    bad = found["amount_min"]
    assert (bad.passed, bad.severity.value, bad.metadata["failed_rows"].value) == (
        False,
        "ERROR",
        2,
    )
    assert "breaking_change passed" in found["other_checks"].description
    bystander = verdicts(second, CUSTOMERS)["other_checks"]
    assert not bystander.passed and "with its bundle" in bystander.description
    assert verdicts(first, CUSTOMERS)["other_checks"].passed
    assert shop.releases("orders") == [release]


@pytest.mark.parametrize("fault", ["test", "model"])
def test_with_partial_only_what_follows_the_fault_is_stopped(shop, fault):
    result = shop.define(partial=True).run(fault)
    assert not result.success and "published/customers" in made(result)
    assert not made(result) & {"published/orders", "reads_orders"}
    assert "totals: held by" in failure(result)
    assert "held by" in verdicts(result, TOTALS)["other_checks"].description


@pytest.mark.parametrize("fault", ["test", "parse"])
def test_a_failure_of_dbt_holds_all_and_is_recorded(shop, fault):
    shop.define().run()
    result = shop.run(fault)
    assert not any(key.startswith(("published", "reads")) for key in made(result))
    assert ("unique(id)" if fault == "test" else "dbt left no results") in failure(result)
    assert {one.status for one in dr.list_assets(shop.lake)} == {"held"}


def test_subsets(shop):
    shop.define()
    result = shop.run(selection=["staged", "orders"])
    assert result.success and made(result) == {"staged", "orders"}
    assert not dr.list_assets(shop.lake)
    logged = [entry.user_message for entry in shop.instance.all_logs(result.run_id)]
    assert any("No release is made of published/orders" in line for line in logged)

    # Neither the model nor any check is selected, yet the release needs its build and its tests.
    result = shop.run(selection=dg.AssetSelection.assets(ORDERS).without_checks())
    assert result.success and made(result) == {"orders", "published/orders"}
    assert not verdicts(result, ORDERS)
    assert dr.source_release(shop.lake, "orders").provenance.tests == {"unique(id)": "pass"}

    result = shop.run("parse", selection=dg.AssetSelection.checks_for_assets(ORDERS, TOTALS))
    assert result.success and not made(result) and verdicts(result, ORDERS)["amount_min"].passed
    assert len(shop.releases("orders")) == 1


def test_a_retry_after_the_commit_makes_no_second_release(shop, monkeypatch):
    publish, calls = dr.publish_bundle, []

    def dies_once(*args, **kwargs):
        calls.append(publish(*args, **kwargs))
        if len(calls) == 1:
            raise ConnectionError("the answer was lost")
        return calls[-1]

    monkeypatch.setattr(dr, "publish_bundle", dies_once)
    assert shop.define(retry_policy=dg.RetryPolicy(max_retries=1)).run().success
    assert len(calls) == 2 and shop.releases("orders") == [version(shop.shown(ORDERS))]
    assert not shop.run("contract").success and len(calls) == 3  # which would only fail again


def test_only_a_failed_run_that_is_run_again_keeps_its_releases(shop):
    failed, steps = shop.define(partial=True).launch("contract")
    assert steps == {"reads_customers"}
    mended, steps = shop.launch(parent=failed)
    assert steps == {"build", "reads_customers", "reads_orders"}
    assert [len(shop.releases(asset)) for asset in ("customers", "orders")] == [1, 1]
    shop.launch(parent=mended)
    assert [len(shop.releases(asset)) for asset in ("customers", "orders")] == [2, 2]
    shop.launch(parent=failed)  # whose releases are no longer the current ones
    assert version(shop.shown(CUSTOMERS)) == shop.releases("customers")[1]


def test_a_fault_in_reporting_or_an_undeclared_check_fails_no_step(shop, monkeypatch):
    shop.define()
    shop.project.write({"contracts/orders.yml": "rules: [{name: later, check: id > 0}]"})
    result = shop.run()
    assert result.success and "later passed" in verdicts(result, ORDERS)["other_checks"].description
    monkeypatch.setattr(events, "_verdict", None)
    result = shop.run(tags={"dataraft/waive": "breaking_change=a test"})
    assert result.success and version(shop.shown(ORDERS)) == shop.releases("orders")[1]


def test_several_commands_make_one_build(shop):
    def run_and_test(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        one_folder = {"context": context, "target_path": Path("target/both")}
        yield from dbt.cli(["run"], **one_folder).stream()
        yield from dbt.cli(["test"], **one_folder).stream()

    result = shop.define(run_and_test).run()
    assert result.success, failure(result)
    provenance = dr.source_release(shop.lake, "orders").provenance
    assert provenance.tested_by and provenance.links == {"dagster_run": result.run_id}


def test_a_command_that_builds_nothing_may_run_beside_the_build(shop):
    def build_and_list(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        building = dbt.cli(["build"], context=context)
        listing = dbt.cli(["ls", "--resource-type", "test"])
        yield from building.stream()
        listing.wait()

    result = shop.define(build_and_list).run()
    assert result.success, failure(result)
    assert len(shop.releases("orders")) == 1


def test_commands_that_run_at_once_in_one_folder_are_refused(shop):
    def crowded(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        building = dbt.cli(["build"], context=context)
        dbt.cli(["parse"], target_path=building.target_path, raise_on_error=False).wait()
        yield from building.stream()

    assert "Give each its own `target_path`" in failure(shop.define(crowded).run())


def test_a_command_that_is_not_waited_for_is_refused(shop):
    started = []

    def hasty(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        started.append(dbt.cli(["build"], context=context))

    result = shop.define(hasty).run()
    started[0].wait()
    assert "hasty ended while dbt was still running" in failure(result)


def test_an_error_of_the_users_function_is_recorded_and_publishes_nothing(shop):
    def broken(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from build(context, dbt)
        raise KeyError("hunter2")

    dr.publish(None, dr.build(shop.project.folder), "orders")
    assert "hunter2" in failure(shop.define(broken).run())
    [status] = dr.list_assets(shop.lake)
    assert status.status == "held" and "KeyError" in status.note and "hunter2" not in status.note


def test_dagsters_own_queries_do_not_keep_a_duckdb_file_from_us(shop):
    def counted(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream().fetch_row_counts()

    assert shop.define(counted).run().success
    assert shop.shown(dg.AssetKey("orders")).metadata["dagster/row_count"].value == 2


def test_partitions_are_business_dates_and_an_earlier_one_is_a_backfill(shop):
    shop.define(partitions_def=DAYS)
    assert shop.run(partition_key="2026-03-05").success
    span = {"dagster/asset_partition_range_start": "2026-03-01"}
    assert shop.run(tags=span | {"dagster/asset_partition_range_end": "2026-03-02"}).success
    current, backfill = shop.releases("orders")
    assert dr.source_release(shop.lake, "orders").release == current
    assert dr.source_release(shop.lake, "orders", business_date="2026-03-02").release == backfill
    assert not shop.sense().asset_events

    built = dr.build(shop.project.folder)
    elsewhere = dr.publish(None, built, "orders", business_date="2026-03-03", backfill=True)
    [event] = shop.sense().asset_events
    assert (event.partition, version(event)) == ("2026-03-03", elsewhere.id)


def test_the_sensor_finds_a_date_among_dynamic_partitions(shop):
    shop.define(partitions_def=dg.DynamicPartitionsDefinition(name="days"))
    shop.instance.add_dynamic_partitions("days", ["2026-03-03"])
    dr.publish(None, dr.build(shop.project.folder), "customers", business_date="2026-03-03")
    shop.sense()
    assert shop.shown(CUSTOMERS).partition == "2026-03-03"


def test_only_a_date_that_is_one_partition_is_given_one():
    day = date(2026, 3, 4)
    kinds = {
        DAYS: "2026-03-04",
        dg.MonthlyPartitionsDefinition("2026-01-01"): None,
        dg.MonthlyPartitionsDefinition("2026-01-01", day_offset=4): "2026-03-04",
        dg.DailyPartitionsDefinition("2026-03-01", hour_offset=2): "2026-03-04",
        dg.DailyPartitionsDefinition(
            "2026-01-01", timezone="Asia/Tokyo", fmt="%Y-%m-%d"
        ): "2026-03-04",
        dg.HourlyPartitionsDefinition("2026-03-01-00:00"): None,
        dg.DailyPartitionsDefinition("2026-04-01"): None,
        dg.StaticPartitionsDefinition(["eu", "us"]): None,
    }
    assert {one: partition_of(dg.AssetSpec("a", partitions_def=one), day) for one in kinds} == kinds


def test_the_sensor_shows_releases_made_elsewhere_and_rollbacks(shop):
    assert "No such file" in shop.define().sense().skip_message
    shop.run()
    assert not shop.sense().asset_events  # Dagster made these itself

    first, second = (
        shop.releases("orders")[0],
        dr.publish_bundle(None, dr.build(shop.project.folder)),
    )
    shop.sense()
    assert version(shop.shown(ORDERS)) == second.runs["orders"].id
    dr.rollback(shop.lake, "orders", reason="wrong prices")
    told = shop.sense().asset_events
    assert version(shop.shown(ORDERS)) == first and "wrong prices" in shop.shown(ORDERS).description
    assert any(getattr(event, "check_name", "") == "amount_min" for event in told)
    assert not shop.sense().asset_events

    assert "held after a rollback" in failure(shop.run())
    assert "CHECK=REASON" in failure(shop.run(tags={"dataraft/waive": "rolled_back"}))
    assert shop.run(tags={"dataraft/waive": "rolled_back=prices are mended"}).success
    dr.retire(shop.lake, "customers", reason="unused")
    [event] = shop.sense().asset_events
    assert "no current release" in event.description


def test_a_release_is_due_whenever_automation_requests_its_model(shop):
    class Missing(DagsterDbtTranslator):
        def get_automation_condition(self, node):
            return dg.AutomationCondition.missing() if node["name"] == "customers" else None

    shop.define(dagster_dbt_translator=Missing())
    defs = dg.Definitions([shop.models], resources=shop.resources)
    result = dg.evaluate_automation_conditions(defs, shop.instance)
    assert (result.get_num_requested(CUSTOMERS), result.total_requested) == (1, 2)


def test_what_cannot_work_is_refused_with_a_remedy(shop, tmp_path):
    with pytest.raises(dr.ConfigError, match="is marked for publication"):
        shop.define(select="staged")
    with pytest.raises(dr.ConfigError, match="on the line above"):
        with_releases(shop.project.folder)(build)

    shop.define()
    shop.assets = [shop.models.with_attributes(asset_key_replacements={ORDERS: dg.AssetKey("a")})]
    assert "got its key after" in failure(shop.run())

    def by_key(context):
        yield from context.resources.dbt.cli(["build"], context=context).stream()

    assert "a parameter `dbt" in failure(shop.define(by_key, required_resource_keys={"dbt"}).run())
    shop.project = shop.project.copy(tmp_path / "later")  # Dagster remembers a manifest
    shop.project.write(
        {
            "models/sources.yml": "sources: [{name: published, tables: [{name: orders}]}]",
            "models/later.sql": "from {{ source('published', 'orders') }}",
        }
    ).dbt("parse")
    with pytest.raises(dr.ConfigError, match="of its own"):
        shop.define()
