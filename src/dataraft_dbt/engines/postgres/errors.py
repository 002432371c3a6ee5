"""psycopg's errors as ours, without the data that they may quote."""

from __future__ import annotations

import psycopg

from dataraft_dbt.engines.errors import REMEDY, Conflict, Forbidden, QueryError
from dataraft_dbt.errors import LakeBusy, LakeError

LOCK_STATES = ("55P03", "40P01")
HAS_DEPENDENTS = "2BP01"
_ABOUT_THE_SQL = ("42", "0A", "3F")
_ABOUT_THE_SERVER = ("25", "53", "54", "57", "58", "2201B")


class PostgresError(QueryError):
    """`state` is the SQLSTATE, and `detail` the server's own second line."""

    state = ""
    detail = ""


class _Denied(PostgresError, Forbidden):
    state = "42501"


def translated(error: psycopg.Error, label: str) -> LakeError:
    state, text = error.sqlstate or "", error.diag.message_primary or str(error)
    if state in LOCK_STATES:
        return LakeBusy(
            f"Another session held a lock in {label} for too long. Try again, or raise "
            "`lock_timeout`."
        )
    if isinstance(error, psycopg.OperationalError) and state[:3] in ("", "57P", "080"):
        return LakeError(f"The connection to {label} was lost. Check the server, and try again.")
    if state == "40001":
        return Conflict(f"What was being read in {label} changed meanwhile. Try again.")
    if state == _Denied.state:
        return _Denied(f"{text[:500]}. {REMEDY}", text)
    # Only an error with a place in the statement is known to come before any row is read.
    is_plain = state.startswith(_ABOUT_THE_SERVER) or (
        state.startswith(_ABOUT_THE_SQL) and error.diag.statement_position
    )
    found = PostgresError(text[:500] if is_plain else f"{type(error).__name__} on some value", text)
    found.state, found.detail = state, error.diag.message_detail or ""
    return found
