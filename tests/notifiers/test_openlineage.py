import datetime as dt
import enum
import types
import typing

import attrs
import pytest
from msgspec.structs import replace
from openlineage.client import OpenLineageClient, facet_v2
from openlineage.client.event_v2 import RunEvent
from openlineage.client.generated.base import BaseFacet

import dataraft_dbt as dr
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.lookup import label_of
from dataraft_dbt.notifiers.lineage import openlineage
from dataraft_dbt.notifiers.outcomes import NotificationFailed

FACETS = {
    kind._get_schema(): kind
    for module in vars(facet_v2).values()
    if isinstance(module, types.ModuleType)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, BaseFacet)
}


def validate(data, kind):
    """Hold JSON against the client's classes, which are generated from the specification."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        validate(data, arguments[0])
    elif origin in (list, dict):
        assert isinstance(data, origin)
        for item in data.values() if origin is dict else data:
            validate(item, arguments[-1])
    elif attrs.has(kind):
        if issubclass(kind, BaseFacet):
            assert issubclass(FACETS[data["_schemaURL"]], kind)
            kind = FACETS[data["_schemaURL"]]
        hints = typing.get_type_hints(kind)
        assert {f.name for f in attrs.fields(kind) if f.default is attrs.NOTHING} <= data.keys()
        for key, value in data.items():
            validate(value, hints[key])
    elif issubclass(kind, enum.Enum):
        kind(data)
    else:
        assert type(data) is kind


@pytest.fixture
def emitted(receiver, outcomes):
    def emit(name, **options):
        server = receiver()
        openlineage(server.base, **options)(outcomes[name])
        assert {request.path for request in server.requests} == {"/api/v1/lineage"}
        for event in server.bodies:
            validate(event, RunEvent)
            assert dt.datetime.fromisoformat(event["eventTime"]).tzinfo
        return server.bodies

    return emit


def assertions(event):
    facet = event["inputs"][0]["inputFacets"]["dataQualityAssertions"]
    return {a["name"]: (a["success"], a.get("severity")) for a in facet["assertions"]}


def test_a_release_is_a_new_version_of_the_stable_view(emitted, outcomes):
    run, (start, end) = outcomes["published"], emitted("published")
    assert (start["eventType"], end["eventType"]) == ("START", "COMPLETE")
    assert start["run"]["runId"] == end["run"]["runId"]
    assert (end["job"]["namespace"], end["job"]["name"]) == (
        "dataraft",
        "publish.shop.published.orders",
    )
    (checked,), (output,) = end["inputs"], end["outputs"]
    assert (checked["name"], output["name"]) == ("shop.main.orders", "shop.published.orders")
    assert output["namespace"].startswith("duckdb://")
    assert output["namespace"].endswith("shop.duckdb")
    assert output["facets"]["version"]["datasetVersion"] == run.id
    assert [field["name"] for field in output["facets"]["schema"]["fields"]] == ["id", "email"]
    assert output["facets"]["ownership"]["owners"] == [{"name": "finance"}]
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 2
    assert assertions(end)["key"] == (True, None)
    assert assertions(end)["<!channel> & small"] == (False, "warn")


def test_a_blocked_run_fails_and_claims_no_output(emitted):
    start, end = emitted("blocked")
    assert (end["eventType"], start["outputs"], end["outputs"]) == ("FAIL", [], [])
    assert assertions(end)["key"] == (False, "error")
    assert "blocked by 2" in end["run"]["facets"]["errorMessage"]["message"]


def test_a_waived_check_is_no_success(emitted):
    end = emitted("waived")[1]
    assert (end["eventType"], assertions(end)["key"]) == ("COMPLETE", (False, "warn"))


def test_a_backfill_is_no_version_of_the_stable_view(emitted, outcomes):
    (output,) = emitted("backfill", dataset_namespace="duckdb://prod")[1]["outputs"]
    assert output["name"] == f"shop.products.orders__{outcomes['backfill'].id}"
    assert output["namespace"] == "duckdb://prod"


def test_every_asset_of_a_blocked_bundle_fails(emitted):
    events = emitted("bundle")
    assert [event["eventType"] for event in events] == ["START", "FAIL"] * 2
    assert len({event["run"]["runId"] for event in events}) == 2


def test_the_dbt_parents_are_inputs(receiver, outcomes):
    server, run = receiver(), outcomes["published"]
    built = replace(run.provenance, parents={run.provenance.node: ("source.shop.raw.orders",)})
    openlineage(server.base)(replace(run, record=replace(run.record, provenance=built)))
    parent = server.bodies[1]["inputs"][1]
    assert (parent["namespace"], parent["name"]) == ("dbt", "source.shop.raw.orders")


@pytest.mark.parametrize(
    ("adapter", "settings", "namespace"),
    [
        ("postgres", {"host": "db", "password": "s3cret"}, "postgres://db:5432"),
        ("postgres", {"host": "db", "port": "6"}, "postgres://db:6"),
        ("trino", {"host": "db", "port": 443, "password": "s3cret"}, "trino://db:443"),
        ("duckdb", {"path": "/data/shop.duckdb"}, "duckdb:///data/shop.duckdb"),
        ("bigquery", {"project": "shop", "token": "s3cret"}, "bigquery"),
    ],
)
def test_datasets_are_named_by_address_alone(adapter, settings, namespace, receiver, outcomes):
    server, run = receiver(), outcomes["published"]
    handle = replace(run.lake, adapter=adapter, label=label_of(Profile(adapter, settings)))
    openlineage(server.base)(replace(run, lake=handle))
    assert server.bodies[1]["outputs"][0]["namespace"] == namespace
    assert "s3cret" not in str(server.bodies)


def test_the_usual_variables_apply(receiver, outcomes, monkeypatch):
    server = receiver()
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "token")
    monkeypatch.setenv("OPENLINEAGE_NAMESPACE", "nightly")
    openlineage(f"{server.base}/proxy/api/v1/lineage")(outcomes["published"])
    request = server.requests[0]
    assert request.path == "/proxy/api/v1/lineage"
    assert request.headers["Authorization"] == "Bearer token"
    assert request.body["job"]["namespace"] == "nightly"
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    openlineage(server.base)(outcomes["published"])
    assert len(server.requests) == 2


def test_a_client_of_ones_own_is_used_and_its_url_kept_out_of_errors(receiver, outcomes):
    server = receiver()
    client = OpenLineageClient(config={"transport": {"type": "http", "url": f"{server.url}/"}})
    openlineage(client)(outcomes["published"])
    assert [event["eventType"] for event in server.bodies] == ["START", "COMPLETE"]
    server.status = 403
    with pytest.raises(NotificationFailed, match="raised HTTPError") as raised:
        openlineage(client)(outcomes["published"])
    assert raised.value.__context__ is None
    with pytest.raises(dr.ConfigError, match="OpenLineageClient"):
        openlineage(None)
