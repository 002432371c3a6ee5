"""Two connections that claim the same place in the ledger at the same moment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Barrier, BrokenBarrierError

from msgspec.structs import replace

from dataraft_dbt.engines.abilities import LocalDatabase
from dataraft_dbt.engines.errors import Conflict
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeBusy, LakeError
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.entries import Entry, TagEntry
from dataraft_dbt.ledger.revision import Revision

_PATIENCE = 300  # seconds for the other racer to reach the commit point


class Race:
    """Has two connections claim one place in the ledger.

    `overlaps` is False on an engine that lets only one writer in at a time.
    """

    def __init__(self, lakes: Sequence[Lake], overlaps: bool) -> None:
        self._lakes, self.overlaps = lakes, overlaps

    def winners(self, head: Entry) -> list[str]:
        """Have each connection commit a tag right after `head`, and list the tags that won."""
        meeting = Barrier(len(self._lakes) if self.overlaps else 1, timeout=_PATIENCE)
        with ThreadPoolExecutor(len(self._lakes)) as pool:
            runs = {
                (tag := f"racer{number}_{head.seq}"): pool.submit(_commit, lake, head, tag, meeting)
                for number, lake in enumerate(self._lakes)
            }
        for run in runs.values():
            if (error := run.exception()) and not isinstance(error, BrokenBarrierError):
                raise error
        return [tag for tag, run in runs.items() if run.result()]


@contextmanager
def race_on(lake: Lake) -> Iterator[Race]:
    """Open a second connection to the lake, and provide a `Race` between the two."""
    engine = lake.engine
    if engine.address is None:
        raise LakeError("A race takes two connections. Give the lake as a URL or a dbt profile.")
    with ExitStack() as stack:
        location = engine.address
        if isinstance(engine, LocalDatabase) and not engine.is_ours:
            location = stack.enter_context(engine.attach(location))
        config = replace(lake.config, location=location)
        overlaps = True
        if not isinstance(engine, StagedEngine):
            with Lake(config, lock_timeout=0) as hasty, lake.store.changing(["one"], []):
                try:
                    with hasty.store.changing(["other"], []):
                        pass
                except LakeBusy:
                    overlaps = False
        yield Race([lake, stack.enter_context(Lake(config))], overlaps)


def _commit(lake: Lake, head: Entry, tag: str, meeting: Barrier) -> bool:
    """Commit a tag after `head` once both racers are ready, and say whether it succeeded."""
    release, has_met = str(head.current_release), False

    def meet() -> None:
        nonlocal has_met
        meeting.wait()
        has_met = True

    try:
        # Under the asset's own name they would queue for its lock, and never try the commit point.
        with lake.store.changing([tag], []) as committer:
            revision = Revision(lake.ledger, lake.store, committer, [head.asset_key])
            revision.heads[head.asset_key] = head
            revision.append(
                TagEntry(
                    asset=head.asset, kind="tag", run=release, current_release=release, tag=tag
                )
            )
            committer.at_commit_point = meet
            revision.commit(None)
    except Conflict:
        if not has_met:
            meeting.abort()
        return False
    except BaseException:
        meeting.abort()
        raise
    return True
