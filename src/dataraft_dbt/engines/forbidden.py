"""A refusal that is about who asks, and says nothing of the data."""

from __future__ import annotations

from dataraft_dbt.engines.protocol import QueryError

REMEDY = "Connect with the publisher's role, or have this role granted what it lacks."


class Forbidden(QueryError):
    """The connection's role lacks a privilege."""
