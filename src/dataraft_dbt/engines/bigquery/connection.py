"""From a URL, a dbt profile or the caller's client to a client of BigQuery."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import google.auth
from google.auth import credentials, identity_pool, impersonated_credentials
from google.auth.exceptions import GoogleAuthError, RefreshError
from google.cloud import bigquery
from google.oauth2 import credentials as user_credentials, service_account

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.urls import url_settings
from dataraft_dbt.errors import ConfigError

_SECRETS = ("token", "refresh_token", "client_id", "client_secret", "token_uri")
_URL_OPTIONS = (
    *("location", "execution_project", "quota_project", "api_endpoint", "maximum_bytes_billed"),
    *("priority", "reservation", "job_execution_timeout_seconds", "impersonate_service_account"),
    *("scopes", "keyfile", "keyfile_json", *_SECRETS),
)
_SCOPES = [f"https://www.googleapis.com/auth/{s}" for s in ("bigquery", "cloud-platform", "drive")]
_METHODS = "oauth, oauth-secrets, service-account, service-account-json or external-oauth-wif"


def profile_of(location: Location) -> Profile | None:
    """Give a profile that opens the lake again, or None for a client."""
    if isinstance(location, str):
        given = url_settings(location, "bigquery://project?location=EU", _URL_OPTIONS)
        if given["user"] or given["port"] or given["database"]:
            raise ConfigError("A BigQuery URL has only a project and options: bigquery://project.")
        return Profile("bigquery", {"project": unquote(given["host"]), **given["options"]})
    if isinstance(location, Profile):
        return location
    if not isinstance(location, bigquery.Client):
        raise ConfigError(f"A {type(location).__name__} is not a lake. Give a bigquery.Client.")
    return None


def project_in(settings: Mapping[str, Any]) -> str | None:
    """Give the project that a profile names. dbt has two keys for it."""
    named = settings.get("project") or settings.get("database")
    return str(named) if named else None


def log_in(settings: Mapping[str, Any]) -> tuple[Any, str]:
    """Make a client as dbt-bigquery does with these settings, and give it with its lake's project.

    The client's own project is the one that runs the jobs.
    """
    scopes = settings.get("scopes") or _SCOPES
    scopes = scopes.split(",") if isinstance(scopes, str) else list(scopes)
    try:
        login = _credentials(settings, scopes)
        if account := settings.get("impersonate_service_account"):
            *delegates, target = (one.strip() for one in str(account).split(","))
            login = impersonated_credentials.Credentials(login, target, scopes, delegates or None)
        project = project_in(settings) or google.auth.default(scopes)[1]
    except (GoogleAuthError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = type(error).__name__  # its text may quote a key
    else:
        if not project:
            raise ConfigError("The BigQuery settings lack the `project`. Add it.")
        options = {"api_endpoint": settings.get("api_endpoint")}
        options["quota_project_id"] = settings.get("quota_project")
        billed = settings.get("execution_project") or project
        location = settings.get("location")
        return bigquery.Client(billed, login, location=location, client_options=options), project
    raise ConfigError(
        f"Can't get credentials for BigQuery by the method {_method(settings)} ({cause}). Check "
        "the key or the token, for a dbt profile with `dbt debug`. For `oauth`, run `gcloud auth "
        "application-default login`."
    )


def _method(settings: Mapping[str, Any]) -> str:
    """Name the way to log in. A URL has no `method`, so its options decide."""
    if method := settings.get("method"):
        return str(method)
    if "keyfile" in settings or "keyfile_json" in settings:
        return "service-account" if "keyfile" in settings else "service-account-json"
    if "token" in settings or "refresh_token" in settings:
        return "oauth-secrets"
    is_local = urlsplit(settings.get("api_endpoint") or "").hostname in ("127.0.0.1", "localhost")
    return "anonymous" if is_local else "oauth"


def _credentials(settings: Mapping[str, Any], scopes: list[str]) -> Any:
    """Make the credentials of the settings' method. None of them is used before a request is."""
    method = _method(settings)
    from_key: Any = service_account.Credentials.from_service_account_info
    if method == "anonymous":
        return credentials.AnonymousCredentials()
    if method == "oauth":
        return google.auth.default(scopes)[0]
    if method == "oauth-secrets":
        return user_credentials.Credentials(**{k: settings.get(k) for k in _SECRETS}, scopes=scopes)
    if method == "service-account":
        return from_key(json.loads(user_path(settings["keyfile"]).read_bytes()), scopes=scopes)
    if method == "service-account-json":
        key = settings["keyfile_json"]
        if isinstance(key, str):
            key = json.loads(key if key.lstrip().startswith("{") else base64.b64decode(key))
        lines = key["private_key"].replace("\\n", "\n")  # as an environment variable has them
        return from_key({**key, "private_key": lines}, scopes=scopes)
    if method == "external-oauth-wif":
        return identity_pool.Credentials(
            audience=settings["workload_pool_provider_path"],
            subject_token_type="urn:ietf:params:oauth:token-type:jwt",
            subject_token_supplier=_TokenSupplier(settings["token_endpoint"]),
            service_account_impersonation_url=settings.get("service_account_impersonation_url"),
            scopes=scopes,
        )
    raise ConfigError(f"BigQuery has no `method` {method!r}. Use {_METHODS}.")


class _TokenSupplier(identity_pool.SubjectTokenSupplier):
    """Asks a profile's `token_endpoint` for the token that Google exchanges for its own."""

    def __init__(self, endpoint: Mapping[str, str]) -> None:
        self._url, self._form = endpoint["request_url"], endpoint["request_data"]

    def get_subject_token(self, context: Any, request: Any) -> str:
        headers = {"content-type": "application/x-www-form-urlencoded"}
        answer = request(self._url, method="POST", body=self._form, headers=headers)
        try:
            return str(json.loads(answer.data)["access_token"])
        except (ValueError, KeyError):
            raise RefreshError("The `token_endpoint` gave no access token.") from None


def job_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Give the part of a query job's configuration that a profile decides, as the API has it."""
    job: dict[str, Any] = {"query": {}}
    if limit := _count(settings, "maximum_bytes_billed"):
        job["query"]["maximumBytesBilled"] = str(limit)
    if priority := settings.get("priority"):
        job["query"]["priority"] = str(priority).upper()
    if seconds := _count(settings, "job_execution_timeout_seconds", "timeout_seconds"):
        job["jobTimeoutMs"] = str(seconds * 1000)
    if reservation := settings.get("reservation"):
        job["reservation"] = str(reservation)
    return job


def _count(settings: Mapping[str, Any], *keys: str) -> int:
    """Read a setting that is a whole number, under the first of its names. It is 0 if not set."""
    given = str(next((settings[key] for key in keys if settings.get(key)), 0))
    if not given.isdecimal():
        raise ConfigError(f"The BigQuery setting `{keys[0]}` must be a whole number, 0 or more.")
    return int(given)
