"""Posting JSON to a URL that is a secret."""

from __future__ import annotations

import base64
import os
import re
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.notifiers.outcomes import NotificationFailed

TIMEOUT = 10.0
_MAX_TIMEOUT = 600
_PAUSES = (0.25, 1.0)
_LATER = (408, 429)  # the statuses below 500 that ask for another try


class Endpoint:
    """A URL to which JSON is posted, and which no message may show.

    `name` stands for the URL in messages. `path` is added to a URL that doesn't end in it.
    Errors are raised outside of `except` blocks, as the exceptions caught can quote the URL.
    """

    def __init__(
        self,
        name: str,
        url: str,
        timeout: float,
        headers: Mapping[str, str] | None = None,
        path: str = "",
    ) -> None:
        if not (parts := _parsed(url)):
            raise ConfigError(
                f"The URL of {name} is not valid. It must start with https:// or http://, name a "
                "host, and hold only ASCII with no spaces."
            )
        if not (isinstance(timeout, int | float) and 0 < timeout <= _MAX_TIMEOUT):
            raise ConfigError(f"`timeout` must be above 0 and at most {_MAX_TIMEOUT} seconds.")
        self._name, self._timeout = name, timeout
        self._headers = {"Content-Type": "application/json", "User-Agent": "dataraft-dbt"}
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        self._headers.update(headers or {})
        if not all(_is_header(*header) for header in self._headers.items()):
            raise ConfigError(f"A header for {name} is not valid. Use ASCII text on one line.")
        if path:
            parts = parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path)
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def post(self, body: str) -> None:
        """Post the body within the timeout, or raise `NotificationFailed`.

        A fault that may pass is tried again after each of `_PAUSES`, while there is time.
        """
        deadline, pauses = time.monotonic() + self._timeout, list(_PAUSES)
        while fault := self._attempt_within(body, deadline - time.monotonic()):
            if fault.is_rejection or not pauses or time.monotonic() + 2 * pauses[0] >= deadline:
                raise fault
            time.sleep(pauses.pop(0))

    def _attempt_within(self, body: str, seconds: float) -> NotificationFailed | None:
        """Send one request, and wait no longer than this for its outcome."""
        # A socket's timeout covers neither looking up a name nor an answer that trickles in.
        answers: SimpleQueue[NotificationFailed | None] = SimpleQueue()
        threading.Thread(target=lambda: answers.put(self._attempt(body)), daemon=True).start()
        try:
            return answers.get(timeout=max(seconds, 0))
        except Empty:
            return self._fault(self._too_slow())

    def _attempt(self, body: str) -> NotificationFailed | None:
        """Send one request. Return what went wrong, or None on success."""
        try:
            request = Request(self._url, body.encode(), self._headers)
            build_opener(_NoRedirects).open(request, timeout=self._timeout).close()
        except HTTPError as error:
            error.close()
            words = f"answered HTTP {error.code}. Check its URL, its credentials and the service."
            if 300 <= error.code < 400:
                words = f"redirects (HTTP {error.code}), which is not followed. Give the final URL."
            return self._fault(words, is_rejection=error.code < 500 and error.code not in _LATER)
        except Exception as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, TimeoutError):
                return self._fault(self._too_slow())
            return self._fault(f"could not be reached ({_without_address(cause)}). Check its URL.")
        return None

    def _fault(self, words: str, is_rejection: bool = False) -> NotificationFailed:
        """Make the error for a request that failed."""
        fault = NotificationFailed(f"{self._name} {words}")
        fault.is_rejection = is_rejection
        return fault

    def _too_slow(self) -> str:
        """Word the fault of a receiver that did not answer in time."""
        return f"did not answer in {self._timeout:g} s. Check the service, or raise `timeout`."


class _NoRedirects(HTTPRedirectHandler):
    """Makes a redirect an error, so that the body and headers go to no other address."""

    def redirect_request(self, *arguments: object, **more: object) -> None:
        """Decline to follow the redirect."""


def _parsed(url: object) -> SplitResult | None:
    """Parse an HTTP or HTTPS URL, or give None for anything else."""
    if isinstance(url, str) and re.fullmatch(r"[!-~]+", url.strip()):
        with suppress(ValueError):
            parts = urlsplit(url.strip())
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return parts
    return None


def _is_header(name: object, value: object) -> bool:
    """Say whether a name and a value are safe to send as an HTTP header."""
    if not (isinstance(name, str) and isinstance(value, str)):
        return False
    return bool(re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value))


def _without_address(cause: object) -> str:
    """Word why a connection failed, without its host or URL."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(cause, ssl.SSLError):
        return "TLS failed"
    if isinstance(cause, OSError) and cause.errno:
        return os.strerror(cause.errno) if cause.errno > 0 else "its host is unknown"
    return type(cause).__name__
