"""Tags: names for releases, which also keep them from being pruned."""

from __future__ import annotations

import re
from typing import Literal

from dataraft_dbt.errors import ConfigError, ReleaseNotFound, did_you_mean
from dataraft_dbt.lake.arguments import as_name, require_booleans
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.ledger.entries import TagEntry
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.releases.lookup import find_release, require_rows


def tag(
    lake: LakeLike, asset: str, name: str, release: str | None = None, *, move: bool = False
) -> str:
    """Give a release a name, which also keeps it from being pruned. Returns the release's id.

    Args:
        name: The tag, which can then stand wherever the release's id does.
        release: The release's id, or another tag of it. By default, the current release.
        move: Take the tag from another release that has it. Otherwise that is refused.
    """
    require_booleans({"move": move})
    if re.fullmatch(r"[rb][0-9a-f]{12}", as_name("A tag", name)):
        raise ConfigError(f"The tag {name!r} would be taken for an id. Choose another name.")

    def compose(revision: Revision) -> str:
        ledger = writing.ledger
        run = find_release(ledger, asset, release)
        require_rows(ledger, [run])
        tagged = ledger.tagged(asset).get(name)
        if tagged not in (None, run.id) and not move:
            raise ConfigError(
                f"The tag {name!r} names release {tagged}, and consumers may rely on that. "
                "Choose another name, or move it."
            )
        if tagged != run.id:
            revision.append(_entry(revision, "tag", asset, name, run.id))
        return run.id

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose).value


def untag(lake: LakeLike, asset: str, name: str) -> str:
    """Remove the tag `name` from an asset, and return the id of the release that had it."""

    def compose(revision: Revision) -> str:
        tags = writing.ledger.tagged(writing.ledger.head(asset).asset)
        if name not in tags:
            advice = did_you_mean(name, tags) or f" `dataraft history {asset}` shows its tags."
            raise ReleaseNotFound(f"{asset} has no tag {name!r}.{advice}")
        revision.append(_entry(revision, "untag", asset, name, tags[name]))
        return tags[name]

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose).value


def _entry(
    revision: Revision, kind: Literal["tag", "untag"], asset: str, name: str, run: str
) -> TagEntry:
    """Make the ledger entry that adds or removes a tag."""
    return TagEntry(
        asset=asset, kind=kind, tag=name, run=run, current_release=revision.current(asset)
    )
