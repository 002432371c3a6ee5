"""Which failures Airflow should try again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dataraft_dbt.errors import (
    ConfigError,
    ContractError,
    PublicationBlocked,
    PublicationRefused,
    ReleasePruned,
)
from dataraft_dbt.integrations.airflow.compat import AirflowFailException


@contextmanager
def no_futile_retries() -> Iterator[None]:
    """Fail the task without retries on an error that would only happen again.

    A busy lake or a lost query may pass, so those are retried.
    """
    try:
        yield
    except PublicationBlocked as error:
        if error.result.status == "error":
            raise
        raise AirflowFailException(str(error)) from None
    except (ConfigError, ContractError, PublicationRefused, ReleasePruned) as error:
        raise AirflowFailException(str(error)) from None
