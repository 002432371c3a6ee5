"""What can go wrong in talking to dbt Cloud."""

from __future__ import annotations

from dataraft_dbt.errors import DataraftError


class CloudError(DataraftError):
    """dbt Cloud could not be reached, refused a request, or has not finished a run."""


class CloudTimeout(CloudError):
    """The run did not end in time. It goes on until it is cancelled."""
