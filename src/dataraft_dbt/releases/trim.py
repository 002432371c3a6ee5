"""Writing shared parts again, without the values that only pruned releases had.

The rows that stay keep their numbers, so each release shows what it did, and goes on sharing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta, timezone

from msgspec.structs import replace

from dataraft_dbt.engines.names import trimmed_name
from dataraft_dbt.engines.relations import Part, Relation
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.entries import cells_of
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import TRIM_REASON, Replacement, Run, lineage_of, users_by_part
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.store.committer import Rewrite
from dataraft_dbt.store.part_rewrite import in_place_of
from dataraft_dbt.store.shown_values import count_hidden, rows_shown

INTERVAL = timedelta(days=7)  # between one asset's trims, under `retention`


def runs_with_rows(
    lake: Lake, assets: Collection[str], without: Collection[str] = ()
) -> dict[str, list[Run]]:
    """Give each asset's unpruned releases, oldest first, except those in `without`.

    An asset with a damaged marker is left out, because the rows that it needs are unknown.
    """
    ledger = lake.ledger
    entries = [e for e in ledger.unpruned_runs(assets) if e.kind == "published"]
    entries = [entry for entry in entries if entry.run not in without]
    runs = ledger.runs((entry.run for entry in entries), skip_damaged=True)
    damaged = {entry.asset_key for entry in entries if entry.run not in runs}
    # A restored lake has the marker of a candidate, but not its rows.
    candidates = [
        run
        for run in ledger.kept_candidates(assets)
        if run.id not in without and lake.store.has_parts(run.release_view)
    ]
    found = defaultdict(list)
    for run in (*runs.values(), *candidates):
        found[run.asset.lower()].append(run)
    return {key: kept for key, kept in found.items() if key not in damaged}


def hidden_rows(lake: Lake, runs: Iterable[Run]) -> dict[Part, int]:
    """Count, for each of the releases' parts, the rows with a value that no release shows."""
    return {
        part: count
        for part, users in users_by_part(runs).items()
        if (count := count_hidden(lake.engine, part, lineage_of(users)))
    }


def with_a_column_hidden(going: Iterable[Run], staying: Iterable[Run]) -> set[str]:
    """Find the assets in which a pruned release was the last to read a shared part's column."""
    users, found = users_by_part(staying), set()
    for run in going:
        for part in (piece.part for piece in run.slices if piece.part in users):
            constant = (set(user.release_view.snapshot.constant_columns) for user in users[part])
            if set.intersection(*constant).difference(run.release_view.snapshot.constant_columns):
                found.add(run.asset.lower())
    return found


def lately_trimmed(ledger: Ledger, assets: Collection[str]) -> set[str]:
    """Find the assets that were trimmed within `INTERVAL`.

    A restore counts as a trim, since it brings back only what releases show.
    """
    since = datetime.now(timezone.utc) - INTERVAL
    return {
        entry.asset_key
        for entry in ledger.recent(1, ["restore"], assets)
        if entry.recorded_at > since and cells_of(entry)["reason"] in (None, TRIM_REASON)
    }


def trim(lake: Lake, asset: str, hidden: dict[Part, int], revision: Revision) -> dict[Part, int]:
    """Rewrite the parts that `hidden_rows` counted, without the values that no release shows.

    The swap is added to `revision`, which the caller commits. Returns the counts of what it trims.
    """
    runs = runs_with_rows(lake, [asset]).get(asset, [])
    all_users = users_by_part(runs)
    if not hidden.keys() <= all_users.keys():
        # An erasure has replaced a part since the count, and the new one keeps the hidden values.
        hidden = hidden_rows(lake, runs)
    users = {part: found for part, found in all_users.items() if part in hidden}
    rewrites = []
    for part, found in users.items():
        shown = rows_shown(lake.engine, part, lineage_of(found)).query
        order = lake.engine.dialect.quote(part.row_column)
        rewrites.append(Rewrite(f"select * from ({shown}) as t order by {order}", (part,)))
    new = {}
    for old, (candidate, part) in zip(users, revision.committer.rewrite(rewrites), strict=True):
        new[old] = replace(in_place_of(old, part), table=trimmed_name(old.table, candidate.table))
        revision.keep_as(candidate.table, new[old])
    for run in runs:
        if not new.keys().isdisjoint(run.parts):
            snapshot = run.release_view.snapshot.with_parts(lambda part: new.get(part, part))
            # Every version reads this kind of entry as "the same rows, in other parts".
            revision.replace_rows(run, Replacement(snapshot=snapshot), "restore", TRIM_REASON)
    revision.drop(parts=[Relation(lake.store.schema, part.table) for part in new])
    return hidden
