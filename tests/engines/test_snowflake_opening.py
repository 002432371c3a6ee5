"""The ways to log in to Snowflake, and what a caller's connection is spared."""

import base64
import threading
from unittest import mock

import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.location import Profile

pytestmark = pytest.mark.snowflake


def log_in(server, **settings):
    """What the server was sent."""
    dr.Lake(dr.LakeConfig(Profile("snowflake", server.settings | settings))).close()
    return server.seen()["logins"][0]


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"role": "analyst", "warehouse": "w"}, {"PASSWORD": "p@ss", "roleName": "analyst"}),
        ({"account": "my_org.eu-west-1"}, {"ACCOUNT_NAME": "my-org"}),
        ({"authenticator": "oauth", "token": "t"}, {"AUTHENTICATOR": "OAUTH", "TOKEN": "t"}),
        ({"authenticator": "jwt", "token": "t"}, {"AUTHENTICATOR": "OAUTH", "TOKEN": "t"}),
        (
            {"authenticator": "programmatic_access_token", "token": "t"},
            {"AUTHENTICATOR": "PROGRAMMATIC_ACCESS_TOKEN", "TOKEN": "t"},
        ),
        ({"authenticator": "programmatic_access_token"}, {"TOKEN": "p@ss"}),
        (
            {"authenticator": "oauth", "token": "refresh"}
            | {"oauth_client_id": "id", "oauth_client_secret": "secret"},
            {"AUTHENTICATOR": "OAUTH", "TOKEN": "access"},
        ),
    ],
)
def test_a_profile_logs_in_as_dbt_does(snowflake_server, settings, sent):
    found = log_in(snowflake_server, **settings)
    assert {key: found.get(key) for key in sent} == sent
    session = {"CLIENT_TELEMETRY_ENABLED": False, "QUERY_TAG": "dataraft"}
    assert session.items() <= found["SESSION_PARAMETERS"].items()


def test_a_connector_of_another_major_version_is_refused(snowflake_server, monkeypatch):
    monkeypatch.setattr("snowflake.connector.__version__", "5.4.0")
    with pytest.raises(dr.ConfigError, match=r"is at 5\.4\.0.*pip install"):
        dr.Lake(snowflake_server.url)


def test_an_accounts_time_format_and_collation_are_not_applied_to_the_ledger(snowflake_warehouse):
    lake = snowflake_warehouse
    settings = {"TIMESTAMP_INPUT_FORMAT": "DD.MM.YYYY HH24:MI", "CLIENT_TELEMETRY_ENABLED": False}
    with (
        lake.server.connect(session_parameters=settings) as theirs,
        lake.server.recording() as sent,
    ):
        assert dr.publish(lake.config(theirs), lake.result, "orders").status == "published"
    made = [one["text"] for one in sent if one["text"].startswith("create schema")]
    assert {sql.endswith("default_ddl_collation = ''") for sql in made} == {True}


def test_a_private_key_is_read_in_each_form(snowflake_server, tmp_path):
    import jwt
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, locked = rsa.generate_private_key(65537, 2048), forms.BestAvailableEncryption(b"open up")
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, locked)
    der = key.private_bytes(forms.Encoding.DER, forms.PrivateFormat.PKCS8, locked)
    (tmp_path / "key.p8").write_bytes(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"))
    texts = [pem.decode(), base64.b64encode(der).decode(), base64.b64encode(pem).decode()]
    for given in [
        {"private_key_path": str(tmp_path / "key.p8")},
        *({"private_key": t} for t in texts),
    ]:
        sent = log_in(snowflake_server, password=None, private_key_passphrase="open up", **given)
        assert jwt.decode(sent["TOKEN"], key.public_key(), ["RS256"])["sub"] == "FAKE.ME"
    with pytest.raises(dr.ConfigError, match="private_key_passphrase"):
        log_in(snowflake_server, private_key=texts[0], private_key_passphrase="wrong")


@pytest.mark.parametrize(
    "settings",
    [
        {"password": "wrong secret"},
        {"authenticator": "oauth", "token": "old secret"}
        | {"oauth_client_id": "id", "oauth_client_secret": "secret"},
        {"database": None},
        {"private_key": "no secret"},
    ],
)
def test_a_failure_to_log_in_shows_no_secret(snowflake_server, settings):
    with pytest.raises(dr.DataraftError) as raised:
        log_in(snowflake_server, **settings)
    assert "secret" not in str(raised.value) and "p@ss" not in str(raised.value)


def test_a_callers_connection_is_left_as_it_was(snowflake_warehouse):
    lake = snowflake_warehouse
    lake.put("select cast('0.10000000000000001' as decimal(18,17)) as d")
    with lake.server.connect(schema="analytics") as connection:
        run = dr.publish(lake.config(connection), lake.result, "orders")
        assert str(dr.collect(run)["d"][0]) == "0.10000000000000001"
        assert (connection.is_closed(), connection.schema) == (False, "ANALYTICS")
        connection.cursor().execute("begin")
        with pytest.raises(dr.LakeError, match="inside a transaction"):
            dr.tag(lake.config(connection), "orders", "t")
    with (
        lake.server.connect(autocommit=False) as manual,
        pytest.raises(dr.LakeError, match="doesn't autocommit"),
    ):
        dr.tag(lake.config(manual), "orders", "t")


def test_dbts_other_settings_reach_the_connector(snowflake_server):
    settings = {"client_session_keep_alive": True, "insecure_mode": True}
    settings |= {"s3_stage_vpce_dns_name": "bucket.vpce"}
    options = "".join(f"&{key}={value}" for key, value in settings.items())
    for location in (
        Profile("snowflake", snowflake_server.settings | settings),
        snowflake_server.url + options,
    ):
        with dr.Lake(dr.LakeConfig(location)) as opened:
            assert opened.engine._connection.disable_ocsp_checks
        sent = snowflake_server.seen()["logins"][0]["SESSION_PARAMETERS"]
        assert sent["CLIENT_SESSION_KEEP_ALIVE"] is True
        assert sent["S3_STAGE_VPCE_DNS_NAME"] == "bucket.vpce"
    for key in ("insecure_mode", "connect_retries"):
        with pytest.raises(dr.ConfigError, match=f"`{key}` must be"):
            log_in(snowflake_server, **{key: "perhaps"})


@pytest.mark.parametrize(
    ("fault", "settings", "tries"),
    [
        ("ServiceUnavailableError", {}, 2),
        ("ServiceUnavailableError", {"connect_retries": 0}, 1),
        ("ServiceUnavailableError", {"connect_retries": 3}, 4),
        ("DatabaseError", {"connect_retries": 3}, 1),
        ("DatabaseError", {"retry_on_database_errors": True}, 2),
        ("InterfaceError", {"retry_all": True}, 2),
    ],
)
def test_a_login_is_tried_again_as_dbt_does(snowflake_server, fault, settings, tries):
    from snowflake.connector import errors

    with (
        mock.patch("snowflake.connector.connect", side_effect=getattr(errors, fault)()) as connect,
        pytest.raises(dr.LakeError, match=fault),
    ):
        log_in(snowflake_server, connect_timeout=0, **settings)
    assert connect.call_count == tries


@pytest.mark.parametrize(
    ("number", "text", "remedy"),
    [
        (
            630,
            "Statement reached its statement or warehouse timeout of 5 second(s) and was canceled",
            "STATEMENT_TIMEOUT_IN_SECONDS",
        ),
        (
            90073,
            "Warehouse 'W' cannot be resumed because resource monitor 'M' has exceeded its quota",
            "CREDIT_QUOTA",
        ),
    ],
)
def test_a_stopped_statement_says_why_and_a_value_cannot_pose_as_one(
    snowflake_server, number, text, remedy
):
    from snowflake.connector import ProgrammingError

    def message(errno):
        error = ProgrammingError(f"Uncaught exception : {text}.", errno, "57014", "01b2-c3")
        with (
            dr.Lake(snowflake_server.url) as opened,
            mock.patch("snowflake.connector.cursor.SnowflakeCursor.execute", side_effect=error),
            pytest.raises(dr.LakeError) as raised,
        ):
            opened.engine.rows("select 1")
        return str(raised.value)

    assert all(words in message(number) for words in (text, remedy, "query 01b2-c3"))
    assert message(100038) == "Snowflake reported the error 100038 for the query 01b2-c3"


def test_a_read_takes_one_login_and_its_session_ends_soon(snowflake_warehouse, monkeypatch):
    lake = snowflake_warehouse
    lake.publish("select 1 as id")

    def logins_of_a_read(options):
        before = lake.server.seen()["login_count"]
        source = dr.source_release(lake.config(lake.server.url + options), "orders")
        assert source.to_arrow().num_rows == 1
        return lake.server.seen()["login_count"] - before

    def connection_of_a_reader(options):
        with dr.Lake(lake.server.url + options, read_only=True) as opened:
            return opened.engine._connection

    assert logins_of_a_read("&query_tag=first") == 1
    assert logins_of_a_read("&query_tag=first&role=publisher") == 1  # no one else's session
    assert logins_of_a_read("&reuse_connections=false") == 2
    # The emulator's sessions never expire, and it gives no token to end one with.
    with mock.patch.object(connection_of_a_reader("&query_tag=first"), "is_valid", lambda: False):
        assert logins_of_a_read("&query_tag=first") == 1

    closed = threading.Event()
    monkeypatch.setattr("dataraft_dbt.engines.snowflake.login_cache.IDLE_SECONDS", 0)
    with dr.Lake(lake.server.url + "&query_tag=second", read_only=True) as opened:
        monkeypatch.setattr(opened.engine._connection, "close", lambda retry: closed.set())
    assert closed.wait(30)
