"""What an engine that has roles must do, so that releases are read only by the right ones."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from typing import ClassVar

from dataraft_dbt.engines.relations import Access, Change, Relation
from dataraft_dbt.errors import log
from dataraft_dbt.sql.text import plain_name

_LISTED = re.compile(r'(?:"[^"]*"|[^,"])+')
_ROLE = re.compile(r'(?i)(?:(?:role|group)\s+)?("(?:[^"]|"")+"|[\w$]+)')
_THE_PUBLISHER = ("current_user", "current_role", "session_user")


class Grants(ABC):
    """The roles of one database. A role is named as the database stores it.

    Attributes:
        readers_need_parts: The library reads a release from its parts, so its readers are granted
            those too. That is safe only where a part holds no rows but those of one release.
    """

    readers_need_parts: ClassVar[bool] = False

    @abstractmethod
    def role_in_settings(self, name: str) -> str:
        """Give the role that an entry of the lake's `grants` setting stands for."""

    @abstractmethod
    def unquoted_role(self, name: str) -> str:
        """Give the role that a name without quotes stands for in a GRANT statement."""

    @abstractmethod
    def existing(self, roles: Collection[str]) -> set[str]:
        """Give those of the roles that exist, but for the publisher's."""

    @abstractmethod
    def grantees_of(self, relation: Relation, kind: str = "view") -> set[str]:
        """List the roles, other than the owner, that are granted SELECT on the relation itself."""

    @abstractmethod
    def may_read(self, role: str, view: Relation) -> bool:
        """Say whether the database lets the role read the view."""

    @abstractmethod
    def default_grantees(self, schema: str) -> set[str]:
        """List the roles to which the database itself grants what we create in the schema."""

    @abstractmethod
    def is_member(self, column: str) -> str:
        """Give a condition for a view, true if its reader has the role that the column names."""

    @abstractmethod
    def may_read_table(self, table: Relation) -> str:
        """Give a condition for a view, true if its reader could read this table of ours
        directly.
        """

    def roles_in_dbt(self, grantees: Iterable[str]) -> frozenset[str]:
        """Give the roles in a model's `grants`, whose entries dbt pastes into a GRANT statement."""
        return frozenset(self._roles(grantees))

    def _roles(self, grantees: Iterable[str]) -> Iterator[str]:
        """Yield the role that each grantee names.

        Skips `current_user` and the like, and warns of a grantee that is not a role.
        """
        for grantee in (one.strip() for entry in grantees for one in _LISTED.findall(entry)):
            if not (role := _ROLE.fullmatch(grantee)):
                log.warning("Only roles are granted releases, and %r is not one.", grantee)
            elif role[1].startswith('"'):
                yield plain_name(role[1])
            elif role[1].lower() not in _THE_PUBLISHER:
                yield self.unquoted_role(role[1])


class StagedGrants(Grants):
    """The roles of a `StagedEngine`, which grants partly before its commit and partly after."""

    @abstractmethod
    def admit_readers(self, change: Change) -> None:
        """Apply `change.access` before the commit, and raise now if `change.new_access`
        would fail.
        """

    @abstractmethod
    def statements(self, access: Access) -> list[str]:
        """Give the statements that make these revocations and grants, in any order."""
