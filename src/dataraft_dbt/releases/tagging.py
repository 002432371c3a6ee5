"""Tags: names for releases, which also keep them from being pruned."""

from __future__ import annotations

import re
from typing import Any

from dataraft_dbt.errors import ConfigError, ReleaseNotFound, did_you_mean
from dataraft_dbt.lake.arguments import as_name
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.lake import opened
from dataraft_dbt.releases.finding import find_release, require_rows


def tag(lake: Any, asset: str, name: str, release: str | None = None, *, move: bool = False) -> str:
    """Tag a release, by default the current one, and return its id.

    A tag that names another release is refused, unless `move`.
    """
    if re.fullmatch(r"[rb][0-9a-f]{12}", as_name("A tag", name)):
        raise ConfigError(f"The tag {name!r} would be taken for an id. Choose another name.")

    def compose(draft: Draft) -> str:
        ledger = draft.lake.ledger
        run = find_release(ledger, asset, release)
        require_rows(ledger, [run])
        tagged = ledger.tags(asset).get(name)
        if tagged not in (None, run.id) and not move:
            raise ConfigError(
                f"The tag {name!r} names release {tagged}, and consumers may rely on that. "
                "Choose another name, or move it."
            )
        if tagged != run.id:
            draft.append(asset, "tag", run=run.id, tag=name)
        return run.id

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose)


def untag(lake: Any, asset: str, name: str) -> str:
    """Remove a tag, and return the id of the release that it named."""

    def compose(draft: Draft) -> str:
        tags = draft.lake.ledger.tags(draft.lake.ledger.head(asset).asset)
        if name not in tags:
            advice = did_you_mean(name, tags) or f" `dataraft history {asset}` shows its tags."
            raise ReleaseNotFound(f"{asset} has no tag {name!r}.{advice}")
        draft.append(asset, "untag", run=tags[name], tag=name)
        return tags[name]

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose)
