"""Which failures Airflow should try again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dataraft_dbt import DataraftError
from dataraft_dbt.integrations.airflow.compat import AirflowFailException


@contextmanager
def no_futile_retries() -> Iterator[None]:
    """Fail the task without retries on an error that would only happen again."""
    try:
        yield
    except DataraftError as error:
        if error.is_transient:
            raise
        raise AirflowFailException(str(error)) from None
