"""The kinds that an engine sorts its driver's errors into."""

from __future__ import annotations

import re
from collections.abc import Sequence

from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError

REMEDY = "Connect with the publisher's role, or have this role granted what it lacks."


class Conflict(LakeError):
    """Another writer committed first, and nothing of ours was stored. The change starts again."""

    def __init__(self, message: str = "Another writer changed the lake first. Try again.") -> None:
        super().__init__(message)


class ConnectionClosed(LakeError):
    """The caller has closed the connection that they gave us."""


class NoAnswer(LakeError):
    """The connection failed, so the statement may have run, or may still."""


class QueryError(LakeError):
    """The engine rejected a statement.

    The engine's own `text` can quote data, so the message repeats it only where the engine
    knows that it doesn't. Unless `is_final`, the statement may have taken effect all the same.
    """

    def __init__(self, message: str, text: str = "", is_final: bool = True) -> None:
        super().__init__(message)
        self.text, self.is_final = text, is_final


class Forbidden(QueryError):
    """The connection's role lacks a privilege. That says nothing of the data."""


class NotFound(QueryError):
    """A relation that the statement names is not there."""


class BrokenView(QueryError):
    """A view that the statement names reads something that is gone."""


class Collision(QueryError):
    """Another statement wrote to the table meanwhile, and this one certainly had no effect."""


def unreadable(relation: Relation, error: QueryError) -> LakeError:
    """Word the error for a live relation that can't be copied."""
    is_full = re.search(r"(?i)no space|disk (is )?full|out of memory", error.text)
    advice = "the lake has room" if is_full else f"`select * from {relation}` works"
    return LakeError(
        f"Can't copy {relation}: {str(error).rstrip('.')}. Nothing was published. Make sure that "
        f"{advice}, then try again."
    )


def breaking_dependents(view: Relation, faults: Sequence[str]) -> str:
    """Word the error for columns that would break users' objects, as the `faults` describe."""
    return (
        f"{view} can't get this release's columns: {'; '.join(faults[:10])}. Nothing was "
        "changed, and the current release stays. Change or drop what uses it, then try again."
    )


def not_stored(lake: str, cause: str, example: str) -> LakeError:
    """Word the error for a change that the lake didn't store. `example` is a likely cause."""
    return LakeError(
        f"Can't write to {lake}: {cause.rstrip('.')}. Consumers see what they saw before. "
        f"Remove the cause, such as {example}, and try again."
    )
