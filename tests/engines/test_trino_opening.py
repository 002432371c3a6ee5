"""A Trino profile or URL means what it means to dbt-trino. No server is reached."""

import json
import os
import sys
from urllib.parse import urlencode

import pytest
from hypothesis import given, strategies as st

import dataraft_dbt as dr
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.trino.connection import authentication

auth = pytest.importorskip("trino.auth", reason="Install the `trino` extra.")

WHERE = {"host": "127.0.0.1", "port": 1, "user": "me", "database": "wh", "schema": "marts"}
SHARED = {
    "principal": st.just("me@EXAMPLE.COM"),
    "krb5_config": st.just("/etc/other.conf"),
    "service_name": st.sampled_from(["HTTP", None]),
    "hostname_override": st.just("trino.example.com"),
    "cert": st.sampled_from(["/etc/ca.pem", True, False]),
    "force_preemptive": st.booleans(),
    "sanitize_mutual_error_response": st.booleans(),
    "delegate": st.booleans(),
}
KERBEROS = st.fixed_dictionaries(
    {"method": st.just("kerberos"), "keytab": st.just("/etc/me.keytab")},
    optional=SHARED | {"mutual_authentication": st.booleans()},
)
GSSAPI = st.fixed_dictionaries(
    {"method": st.just("gssapi")},
    optional=SHARED
    | {"mutual_authentication": st.sampled_from(["REQUIRED", "optional", "Disabled"])},
)


def test_kerberos_and_gssapi_are_set_up_as_dbt_trino_does(monkeypatch):
    from dbt.adapters.trino.connections import TrinoCredentialsFactory

    monkeypatch.setenv("KRB5_CLIENT_KTNAME", "")

    def outcome(make):
        os.environ["KRB5_CLIENT_KTNAME"] = ""
        made = make()
        return type(made), vars(made), os.environ["KRB5_CLIENT_KTNAME"]

    @given(KERBEROS | GSSAPI)
    def agree(settings):
        theirs = outcome(TrinoCredentialsFactory.from_dict(WHERE | settings).trino_auth)
        assert outcome(lambda: authentication(auth, settings["method"], settings)) == theirs

    agree()


def test_a_missing_library_or_a_wrong_mode_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "requests_gssapi", None)
    with pytest.raises(dr.ConfigError, match=r"trino\[gssapi\]"):
        dr.Lake(Profile("trino", WHERE | {"method": "gssapi"}))
    with pytest.raises(dr.ConfigError, match="REQUIRED, OPTIONAL or DISABLED"):
        authentication(auth, "gssapi", {"mutual_authentication": "yes"})


def test_the_options_of_a_url_reach_the_client():
    options = {
        "cert": "False",
        "session_properties": json.dumps({"query_max_run_time": "2h"}),
        "client_tags": '["etl"]',
        "impersonation_user": "owner",
        "source": "nightly",
    }
    with dr.Lake(f"trino://me:pw@127.0.0.1:1/wh?{urlencode(options)}") as lake:
        client = lake.engine._connection
    assert (client.user, client.source, client.client_tags) == ("owner", "nightly", ["etl"])
    assert client.session_properties == {"query_max_run_time": "2h"}
    assert (client.http_scheme, client._http_session.verify) == ("https", False)
    with pytest.raises(dr.ConfigError, match=r"`client_tags` .* must be JSON"):
        dr.Lake("trino://me@127.0.0.1:1/wh?client_tags=etl")
