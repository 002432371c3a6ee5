"""Requests to one account's API. This is the only code that sees the token."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from dataraft_dbt.dbt.artifacts.json_file import MAX_BYTES
from dataraft_dbt.errors import CloudError, CloudTimeout, ConfigError, import_extra, log

if TYPE_CHECKING:
    from ssl import SSLContext

_LONGEST_PAUSE = 60.0
_COOLDOWN = 330.0  # past its rate limit, an account gets only HTTP 429 for five minutes
_REQUEST_TIMEOUT = 60.0
_HOST = re.compile(r"(?:https://)?([a-z0-9_.-]+(?::\d{1,5})?)/?", re.IGNORECASE)
_REMEDIES = {
    401: "Check the token, and that the host is your account's.",
    403: "Check that the token may use this account and job.",
    404: "Check the host, the account, the id and the path.",
}
_MAYBE_STARTED = "The run may have started all the same: look at the job before triggering again."


class _Transient(CloudError):
    """A failure that may pass, such as a rate limit or an outage."""

    pause = 0.0  # that the server asked for
    is_cooldown = False


class Transport:
    """Sends requests to one dbt Cloud account, and keeps its token out of all messages."""

    def __init__(
        self, host: str, account_id: int, token: str, retries: int, delay: float, proxy: str | None
    ) -> None:
        if not (found := _HOST.fullmatch(host.strip())):
            raise ConfigError(
                "The dbt Cloud host is a name such as ab123.us1.dbt.com, with no path or user. "
                "It is always reached over HTTPS."
            )
        if not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise ConfigError("The dbt Cloud token holds spaces or odd characters. Copy it again.")
        self.url = f"https://{found[1]}/api/v2/accounts/{account_id}/"
        self._host, self._token, self._proxy = found[1], token, proxy
        self._retries, self._delay = retries, delay
        self._httpx = import_extra("httpx", "cloud")

    def send(self, method: str, path: str, deadline: float | None = None, **query: Any) -> bytes:
        """Send a request that is safe to repeat, retry transient failures, and return the body.

        No pause lasts beyond the monotonic `deadline`.
        """
        tries, outages, cooled = 0, 0, 0.0
        while True:
            try:
                return self._request(method, path, params={k: v for k, v in query.items() if v})
            except _Transient as error:
                failure = error
            tries += 1
            if failure.is_cooldown:
                # Each pause is as long as all before it, so they double.
                pause = min(failure.pause, _COOLDOWN) or min(max(cooled, 1), _LONGEST_PAUSE)
                is_last = cooled >= _COOLDOWN or not self._retries
                cooled += pause
            else:
                pause = min(max(failure.pause, self._delay * 2**outages), _LONGEST_PAUSE)
                is_last = outages >= self._retries
                outages += 1
            if deadline and time.monotonic() + pause > deadline:
                raise CloudTimeout(
                    f"{failure} No time is left for another try, and the run may still be "
                    "going. Wait again, or cancel it."
                )
            if is_last:
                raise CloudError(f"{failure} Gave up at try {tries}; try later.")
            if pause >= _LONGEST_PAUSE:
                log.warning("%s Waiting %g s.", failure, pause)
            time.sleep(pause)

    def send_once(self, path: str, body: Mapping[str, Any]) -> bytes:
        """Post a request that must not be repeated, such as one that starts a job."""
        try:
            return self._request("POST", path, json=body)
        except _Transient as failure:
            raise CloudError(f"{failure} {_MAYBE_STARTED}") from None

    def _request(self, method: str, path: str, **options: Any) -> bytes:
        """Make one HTTP request, and return its body or raise a `CloudError`."""
        httpx = self._httpx
        try:
            with (
                self._client(method) as client,
                client.stream(method, self.url + path, **options) as response,
            ):
                content = bytearray()
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_BYTES:
                        raise CloudError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = self._safe(f"{type(error).__name__}: {error}")
            if _is_untrusted(error):
                raise CloudError(
                    f"A certificate on the way to {self._host} is not trusted ({cause}). Check the "
                    "host, or set SSL_CERT_FILE to a file with your authority's certificate."
                ) from None
            raise _Transient(f"No answer from {self._host} to {method} {path} ({cause}).") from None
        if not response.is_success:
            raise self._failure(f"{method} {path}", response, content)
        return bytes(content)

    def _client(self, method: str) -> Any:
        """Make an HTTP client with the token. It follows redirects only for GET."""
        certificates = self._certificates
        try:
            # Artifacts may lie in a file store. httpx sends the token to no other origin.
            return self._httpx.Client(
                headers={"Authorization": f"Token {self._token}"},
                follow_redirects=method == "GET",
                timeout=_REQUEST_TIMEOUT,
                proxy=self._proxy,
                verify=certificates,
            )
        except (ValueError, ImportError, self._httpx.InvalidURL):
            # The URL stays out of the message: it may hold a password.
            raise ConfigError(
                "The proxy can't be used. Give `proxy`, or HTTPS_PROXY, a URL such as "
                "http://proxy:3128. A SOCKS proxy needs `pip install httpx[socks]`."
            ) from None

    @cached_property
    def _certificates(self) -> SSLContext:
        """The trusted certificates, loaded once."""
        try:
            context: SSLContext = self._httpx.create_ssl_context()
        except OSError as error:
            raise ConfigError(
                f"Can't load the trusted certificates: {error.strerror}. "
                "Set SSL_CERT_FILE to a PEM file that exists, or unset it."
            ) from None
        return context

    def _failure(self, request: str, response: Any, content: bytearray) -> CloudError:
        """Turn an HTTP error response into a `CloudError` with a remedy."""
        code, said = response.status_code, ""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if message := msgspec.json.decode(content)["status"]["user_message"]:
                said = f" ({self._safe(str(message))})"
        problem = f"{self._host} answered {request} with HTTP {code}{said}."
        if code != 429 and code < 500:
            return CloudError(f"{problem} {_REMEDIES.get(code, 'Check the host and the request.')}")
        failure = _Transient(problem)
        failure.is_cooldown = code == 429
        if re.fullmatch(r"[0-9]{1,9}", asked := response.headers.get("Retry-After", "")):
            failure.pause = float(asked)
        return failure

    def _safe(self, text: str) -> str:
        """Make the server's text fit for a message: one short line, without the token."""
        return " ".join(text.replace(self._token, "***").split())[:300]


def _is_untrusted(error: BaseException | None) -> bool:
    """Say whether an untrusted certificate is among an error's causes."""
    from ssl import SSLCertVerificationError

    while error and not isinstance(error, SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
