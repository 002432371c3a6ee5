"""Where assets stand: each one's last entry, and the name of its stable view."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from dataraft_dbt.engines.relations import Relation, View
from dataraft_dbt.ledger.entries import Entry, ViewEntry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.store.store import Store


class Standing:
    """Some assets as of one moment.

    Attributes:
        heads: The last entry of each asset that has any, by the asset's key.
        named: Likewise, the last entry that named its stable view.
    """

    def __init__(self, store: Store, entries: Iterable[Entry] = ()) -> None:
        self._store = store
        self.heads: dict[str, Entry] = {}
        self.named: dict[str, ViewEntry] = {}
        for entry in entries:
            self.add(entry)

    @classmethod
    def read(cls, ledger: Ledger, store: Store, assets: Iterable[str] | None = None) -> Standing:
        """Ask the ledger where these assets stand, or by default all."""
        return cls(store, ledger.last_of_each_kind(assets))

    def add(self, entry: Entry) -> None:
        """Take in an entry that comes after those of its asset so far."""
        self.heads[entry.asset_key] = entry
        if isinstance(entry, ViewEntry):
            self.named[entry.asset_key] = entry

    def current(self, asset: str) -> str | None:
        """Give the id of the asset's current release, if it has one."""
        head = self.heads.get(asset.lower())
        return head.current_release if head else None

    def view_of(self, asset: str) -> Relation:
        """Give the name of the view that shows the asset's current release."""
        if entry := self.named.get(asset.lower()):
            return entry.view
        head = self.heads.get(asset.lower())  # which has the name as it was first spelled
        return self._store.default_view(head.asset if head else asset)

    def as_current(self, asset: str, release: View) -> View:
        """Give the asset's stable view as it is while this release is current."""
        return replace(release, relation=self.view_of(asset))

    def views(self) -> dict[Relation, Entry]:
        """Map the stable view of each asset that has a current release to the asset's head."""
        shown = (head for head in self.heads.values() if head.current_release)
        return {self.view_of(head.asset): head for head in shown}
