"""Running jobs and calling the API, with the client's errors as ours."""

from __future__ import annotations

import copy
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.api_core.retry import Retry
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery

from dataraft_dbt.engines.bigquery.types import fields_of
from dataraft_dbt.engines.errors import Collision, Forbidden, NoAnswer, NotFound, QueryError
from dataraft_dbt.engines.workers import cancelled_by, require_not_stopped
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.types import Field

LABELS = {"dataraft": "true"}
_REQUEST_SECONDS = 120
_POLL_SECONDS = 0.5
_ON_LOST_REQUESTS = Retry(lambda error: isinstance(error, OSError), timeout=_REQUEST_SECONDS)
_LEAST_WAIT = 15  # a table takes five changes in ten seconds
_REMEDY = "Connect as the publisher, or have this account granted what it lacks."
_TOO_QUICK = ("rateLimitExceeded", "jobRateLimitExceeded")
_UNSURE = (
    "backendError",
    "internalError",
    "jobBackendError",
    "jobInternalError",
    "stopped",
    "timeout",
)
_LIMITS = {
    "bytesBilledLimitExceeded": "Raise `maximum_bytes_billed`. A digest reads all of a model.",
    "quotaExceeded": "Wait until the quota is renewed, or have it raised.",
    "billingNotEnabled": "Enable billing for the project.",
}
# These are raised before any row is read, and so quote none.
_ABOUT_THE_SQL = re.compile(
    r"Syntax error|Unrecognized name|No matching signature|(Function|Type) not found|Invalid cast "
    r"from|Cannot query over table|SELECT list expression|(Column n|N)ame \S+ (is ambig|not found)"
    r"|Already Exists|Invalid (field|dataset|table) (name|ID)|The (query|view) is too large"
)
_RIVAL = re.compile(r"(Query error: )?(Transaction is aborted|Could not serialize access)")


class Session:
    """Runs our jobs on a client. Threads may share it.

    Attributes:
        settings: The configuration of each query job, as the API has it.
        billed: The bytes that each of its jobs was billed.
    """

    def __init__(self, client: Any, label: str, timeout: float, time_zone: str | None) -> None:
        self.client, self._label, self._zone = client, label, time_zone
        self._patience = max(timeout, _LEAST_WAIT)
        self._retry = bigquery.DEFAULT_RETRY.with_timeout(self._patience)
        self.settings: Mapping[str, Any] = {"query": {}}
        self.billed: list[int] = []

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement or a script, and give its rows."""
        with self.result(sql) as rows:
            return [tuple(row) for row in rows]

    def describe(self, sql: str) -> tuple[Field, ...]:
        return fields_of(column.to_api_repr() for column in self.dry_run(sql).schema or ())

    def dry_run(self, sql: str) -> Any:
        """Have BigQuery plan a query, which is free, and give the job."""
        with self.errors():
            return self._start(sql, _new_id(), is_dry=True)

    @contextmanager
    def result(self, sql: str) -> Iterator[Any]:
        """Provide a statement's rows. One that came too soon for a rate limit is sent again."""
        deadline, pause = time.monotonic() + self._patience, 0.5
        with self.errors():
            while True:
                try:
                    rows = self.finish(partial(self._start, sql))
                    break
                except GoogleAPICallError as error:
                    # A script may have run in part, which only one of grants may do twice.
                    is_script = ";\n" in sql and not sql.startswith(("grant ", "revoke "))
                    is_early = _reason(error) in _TOO_QUICK or "concurrent policy" in error.message
                    if is_script or not is_early or time.monotonic() > deadline:
                        raise
                time.sleep(random.uniform(pause, 2 * pause))
                pause = min(2 * pause, 5)
            yield rows

    def finish(self, start: Callable[[str], Any]) -> Any:
        """Start a job under a new id, and wait for its result. Ctrl-C cancels it."""
        job_id, job = _new_id(), None

        def cancel() -> None:
            location = job.location if job else None
            with suppress(GoogleAPICallError, GoogleAuthError, OSError):
                self.client.cancel_job(job_id, location=location, retry=None, timeout=10)

        try:
            with cancelled_by(cancel):
                job = start(job_id)
                return self._outcome(job)
        except KeyboardInterrupt:
            cancel()
            raise
        finally:
            self.billed.append(getattr(job, "total_bytes_billed", None) or 0)

    def _outcome(self, job: Any) -> Any:
        """Wait for a job, and give its rows or raise its own error.

        The client raises alike for a failed job and for a failed poll, so the job is asked which.
        """
        # The client would send a failed query again, though that may have had its effect.
        once = {"job_retry": None} if job.job_type == "query" else {}
        deadline = None
        while True:
            try:
                return job.result(retry=_ON_LOST_REQUESTS, **once)
            except (GoogleAPICallError, RetryError) as error:
                with suppress(GoogleAPICallError, RetryError):
                    if job.state != "DONE":
                        job.reload(retry=self._retry)
                if job.state == "DONE" and job.error_result:
                    raise job.exception() or error from None
            deadline = deadline or time.monotonic() + self._patience
            if time.monotonic() > deadline:
                raise NoAnswer(f"Can't learn how the job {job.job_id} in {self._label} has ended.")
            time.sleep(_POLL_SECONDS)

    def api(self, method: str, path: str, body: Any = None, etag: str = "", **query: Any) -> Any:
        """Call the REST API, and give its answer. With `etag`, only if the resource is unchanged.

        The client's own methods don't reach all that we need, such as row access policies.
        """
        require_not_stopped()
        with self.errors():
            return self.client._call_api(
                self._retry,
                method=method,
                path=path,
                data=body,
                headers={"If-Match": etag} if etag else None,
                query_params=query,
                timeout=_REQUEST_SECONDS,
            )

    def listed(self, path: str, key: str, **query: Any) -> Iterator[Any]:
        """Yield the items of one of the API's lists, page by page."""
        while True:
            page = self.api("GET", path, **query)
            yield from page.get(key, ())
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the client's errors in a block into ours."""
        try:
            yield
            return
        except (GoogleAPICallError, RetryError, GoogleAuthError, OSError) as error:
            ours = self._translated(error.cause if isinstance(error, RetryError) else error)
        raise ours from None  # outside the handler, as the client's error holds the SQL

    def _start(self, sql: str, job_id: str, *, is_dry: bool = False) -> Any:
        """Send a query. Its id keeps a repeated request from running it twice."""
        require_not_stopped()
        own = self.client.default_query_job_config
        config = bigquery.QueryJobConfig.from_api_repr(copy.deepcopy(dict(self.settings)))
        config.labels = {**(own.labels if own else {}), **LABELS}
        config.use_legacy_sql, config.dry_run = False, is_dry
        if self._zone:  # a project can have another default
            config.connection_properties = [bigquery.ConnectionProperty("time_zone", self._zone)]
        options = {"retry": self._retry, "timeout": _REQUEST_SECONDS, "job_retry": None}
        try:
            return self.client.query(sql, config, job_id=job_id, **options)
        except GoogleAPICallError as error:
            if error.code != 409 or job_id not in error.message:
                raise
        with suppress(GoogleAPICallError):
            return self.client.get_job(job_id, retry=self._retry)
        raise NoAnswer(f"Can't learn how the job {job_id} in {self._label} has ended.")

    def _translated(self, error: Exception) -> LakeError:
        """Turn an error of the client into one of ours, whose message quotes no data."""
        name, code = type(error).__name__, getattr(error, "code", None)
        if code == 401 or (
            isinstance(error, GoogleAuthError) and not isinstance(error, TransportError)
        ):
            return LakeError(
                f"Can't log in to {self._label} ({name}). Check your credentials, for a dbt "
                "profile with `dbt debug`."
            )
        reason = _reason(error)
        if not isinstance(error, GoogleAPICallError) or (not reason and (code or 500) >= 500):
            return NoAnswer(f"Can't reach {self._label} ({name}). Check the network.")
        text = error.errors[0].get("message", "") if reason else error.message
        said = " ".join(text.split())[:500].rstrip(".")
        if reason in _LIMITS:
            return LakeError(f"BigQuery stopped a job in {self._label}: {said}. {_LIMITS[reason]}")
        if reason in _TOO_QUICK or code == 412 or _RIVAL.match(text):
            return Collision("other changes of the same table came too close", text)
        if code == 404 or re.match("(Query error: )?Not found: ", text):
            return NotFound(said, text)
        if code == 403 and reason in ("accessDenied", "forbidden", ""):
            return Forbidden(f"{said}. {_REMEDY}", text)
        if not (
            _ABOUT_THE_SQL.match(text) or re.search(r"(User|Group|account) \S+ does not", text)
        ):
            job = getattr(error, "query_job", None)
            said = f"BigQuery reported the error {reason or code}"
            said += f" for the job {job.job_id}" if job and job.job_id else ""
        return QueryError(said, text, is_final=reason not in _UNSURE)


def _reason(error: Exception) -> str:
    """Give BigQuery's own word for an error's cause, if there is one."""
    first = next(iter(getattr(error, "errors", ())), None)
    return str(first.get("reason", "")) if isinstance(first, dict) else ""


def _new_id() -> str:
    """Make up a job's id."""
    return f"dataraft_{uuid4().hex}"
