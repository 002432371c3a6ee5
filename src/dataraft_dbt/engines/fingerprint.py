"""What decides the result of SQL on a row, besides the SQL and the row."""

from __future__ import annotations

from msgspec import Struct


class Fingerprint(Struct, frozen=True):
    """The state of an engine on which the results of checks depend.

    Attributes:
        state: Its version, and those settings that we don't pin.
        users_names: The functions and types that users have defined, in lower case. They may
            mean something else from one day to the next.
    """

    state: str
    users_names: frozenset[str]
