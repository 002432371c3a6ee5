"""Finishing and clearing away what other writers left."""

from __future__ import annotations

import logging
from collections.abc import Collection

from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.engines.trino import names
from dataraft_dbt.engines.trino.catalog import Catalog
from dataraft_dbt.engines.trino.notes import Note, fate, read_notes
from dataraft_dbt.engines.trino.session import MISSING
from dataraft_dbt.engines.trino.settling import Settler
from dataraft_dbt.errors import LakeError

QUIET_SECONDS = 60

log = logging.getLogger("dataraft_dbt")


def recover(
    catalog: Catalog,
    store: str,
    entries: Relation,
    listed: Collection[str],
    assets: Collection[str],
) -> None:
    """Raises only if a commit of one of `assets` can't be finished, as the next may not pass it."""
    settler, lost = Settler(catalog, store), []
    for note in read_notes(catalog, store, listed):
        state = fate(catalog, entries, note)
        if state == "lost":
            lost.append(note)
        try:
            if state == "won":
                settler.finish(note, listed)
        except LakeError as error:
            if any(claim.asset in assets for claim in note.claims):
                raise LakeError(unfinished_message(note, error)) from None
            log.warning("%s", unfinished_message(note, error))
    try:
        _clear_away(catalog, settler, entries, listed, lost)
    except LakeError as error:
        log.warning("Can't clear away what an earlier publisher left in %s: %s", store, error)


def unfinished_message(note: Note, error: LakeError) -> str:
    assets = ", ".join(dict.fromkeys(claim.asset for claim in note.claims))
    return (
        f"The last change of {assets} is committed, but its views may be behind: "
        f"{str(error).rstrip('.')}. Remove the cause; the next write to the lake finishes it."
    )


def unfinished(catalog: Catalog, store: str, entries: Relation) -> set[Relation]:
    found = set()
    for note in read_notes(catalog, store, catalog.names(store)):
        found |= {Relation(store, names.part(name)) for name in note.candidates}
        if fate(catalog, entries, note) == "won":
            found |= {switch.view for switch in note.switches} | {s.view for s in note.views}
            found |= {*note.drop_views, *note.drop_parts}
    return found


def _clear_away(
    catalog: Catalog, settler: Settler, entries: Relation, listed: Collection[str], lost: list[Note]
) -> None:
    """Only what can never be committed goes, and only once its writer has gone quiet."""
    candidates = [found for name in listed if (found := names.CANDIDATE.fullmatch(name))]
    if candidates:
        sql = f"select asset_key, max(seq) from {catalog.qualified(entries)} group by 1"
        rows = catalog.session.run_unless(sql, MISSING) or ()
        heads = {names.short_hash(asset): seq for asset, seq in rows}
        candidates = [c for c in candidates if int(c["seq"]) <= heads.get(c["asset"], 0)]
    busy = _busy(catalog, {*(c["token"] for c in candidates), *(note.token for note in lost)})
    settler.discard(c[0] for c in candidates if c["token"] not in busy)
    for note in lost:
        if note.token not in busy:
            settler.undo(note)


def _busy(catalog: Catalog, writers: Collection[str]) -> set[str]:
    """Those whose token is in a running or recent statement. A dead client's can still commit."""
    if not writers:
        return set()
    # Each token is written in halves, so that this statement is not such a one.
    pattern = " || '|' || ".join(f"'{token[:6]}' || '{token[6:]}'" for token in writers)
    rows = catalog.session.run(
        f"select distinct regexp_extract(query, {pattern}) from system.runtime.queries "
        f"""where "end" is null or "end" > now() - interval '{QUIET_SECONDS}' second"""
    )
    return {token for (token,) in rows}
