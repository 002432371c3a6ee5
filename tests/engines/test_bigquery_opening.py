"""The ways to reach BigQuery. Every token is asked for on loopback."""

import base64
import json
import socket
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from support.bigquery import principal

import dataraft_dbt as dr
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.registry import BIGQUERY

pytestmark = pytest.mark.bigquery
ROBOT = "robot@shop.iam.gserviceaccount.com"


@pytest.fixture
def server(bigquery_server):
    return bigquery_server


@pytest.fixture
def key(server):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    private = rsa.generate_private_key(65537, 2048)
    text = private.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
    account = {"type": "service_account", "client_email": ROBOT, "project_id": "shop"}
    return account | {"private_key": text.decode(), "token_uri": f"{server.endpoint}/token"}


def account_of(location):
    with dr.Lake(location) as lake:
        return lake.engine.rows("select session_user()")[0][0]


def profile(server, **login):
    return Profile("bigquery", {"project": "shop", "api_endpoint": server.endpoint, **login})


def test_a_profile_logs_in_by_each_of_dbts_methods(server, key, tmp_path, monkeypatch):
    (file := tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    escaped = key | {"private_key": key["private_key"].replace("\n", "\\n")}
    for login in (
        {"method": "oauth", "project": None},
        {"method": "service-account", "keyfile": str(file)},
        {"method": "service-account-json", "keyfile_json": escaped},
        {
            "method": "service-account-json",
            "keyfile_json": base64.b64encode(file.read_bytes()).decode(),
        },
    ):
        assert account_of(profile(server, **login)) == ROBOT
    refreshing = {"refresh_token": principal("analyst"), "client_id": "i", "client_secret": "s"}
    for secrets in ({"token": principal("analyst")}, refreshing | {"token_uri": key["token_uri"]}):
        found = account_of(profile(server, method="oauth-secrets", **secrets))
        assert found == "analyst@example.com"


def test_federation_and_impersonation_get_their_credentials(server):
    """Their exchanges are with Google's own hosts, so only what comes before them is tried."""
    from google.auth.transport.requests import Request

    from dataraft_dbt.engines.bigquery.connection import log_in

    form = f"grant_type=refresh_token&refresh_token={quote(principal('analyst'))}"
    endpoint = {"type": "entra", "request_url": f"{server.endpoint}/token", "request_data": form}
    login = {"method": "external-oauth-wif", "token_endpoint": endpoint}
    login |= {"workload_pool_provider_path": "//pool", "impersonate_service_account": ROBOT}
    client, project = log_in(profile(server, execution_project="billing", **login).settings)
    assert (client.project, project) == ("billing", "shop")
    assert client._credentials.service_account_email == ROBOT
    federated = client._credentials._source_credentials
    assert federated.retrieve_subject_token(Request()) == principal("analyst")


def test_an_airflow_connection_becomes_a_url(server, key):
    def location(**extra):
        connection = SimpleNamespace(conn_id="gcp", extra_dejson=extra)
        return BIGQUERY.module("airflow_connection").location_of(connection)

    extra = {"extra__google_cloud_platform__project": "shop", "api_endpoint": server.endpoint}
    assert account_of(location(keyfile_dict=key, **extra)) == ROBOT
    assert account_of(location(keyfile_dict=json.dumps(key), **extra)) == ROBOT
    with pytest.raises(dr.ConfigError, match="through its extra `key_secret_name`"):
        location(key_secret_name="key", **extra)
    with pytest.raises(dr.ConfigError, match="lacks the extra `project`"):
        location(key_path="key.json")


def test_a_callers_client_keeps_its_labels_and_its_limit(bigquery_warehouse, server):
    from google.cloud import bigquery
    from google.oauth2.credentials import Credentials

    house, config = bigquery_warehouse, bigquery.QueryJobConfig(labels={"team": "sales"})
    options = {"client_options": {"api_endpoint": server.endpoint}}
    with bigquery.Client("shop", Credentials("none"), **options) as client:
        client.default_query_job_config, house.lake = config, house.config(client)
        with server.recording() as jobs:
            house.publish()
        assert all(job["labels"] == {"team": "sales", "dataraft": "true"} for job in jobs)
        assert (house.read(), config.labels) == ([(1,)], {"team": "sales"})
        config.maximum_bytes_billed = 1
        client.default_query_job_config = config
        with pytest.raises(dr.LakeError, match="maximum_bytes_billed"):
            house.read()


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("&token=wrong", "Can't log in to bigquery://shop"),
        ("&keyfile_json=hunter2", "Can't get credentials .* service-account-json"),
        ("&keyfile=absent.json", r"service-account \(FileNotFoundError\)"),
        ("&password=hunter2", "unknown option"),
        ("&maximum_bytes_billed=1TB", "must be a whole number"),
    ],
)
def test_a_faulty_url_is_explained_without_its_secrets(server, more, words):
    with pytest.raises(dr.DataraftError, match=words) as raised:
        account_of(server.url + more)
    assert "hunter2" not in str(raised.value)


def test_a_server_that_does_not_answer_is_given_up(monkeypatch):
    monkeypatch.setattr("dataraft_dbt.engines.bigquery.session._LEAST_WAIT", 0.1)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"bigquery://shop?api_endpoint=http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(dr.LakeError, match="Can't reach bigquery://shop"):
            dr.list_assets(dr.LakeConfig(url, lock_timeout=0))
