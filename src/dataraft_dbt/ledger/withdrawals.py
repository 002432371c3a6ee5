"""The hold that a rollback leaves on an asset, until a publication waives `rolled_back`."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from dataraft_dbt.display import some_of
from dataraft_dbt.ledger.entries import Entry, RunEntry, SwitchEntry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run


class Withdrawal(Struct, frozen=True, kw_only=True):
    """The hold that a rollback leaves on an asset, until a publication waives `rolled_back`.

    Attributes:
        asset: The asset's name.
        release: The id of the release that was withdrawn.
        actor: Who rolled it back.
        reason: The reason that they gave, if any.
        rolled_back_at: When they did so.
        command: The shell command that publishes again and lifts the hold.
        kept_rows: Sentences that say which of dbt's tables may still have the withdrawn rows, and
            how to remove them.
    """

    asset: str
    release: str
    actor: str
    reason: str | None
    rolled_back_at: datetime
    command: str
    kept_rows: tuple[str, ...] = ()

    @property
    def fact(self) -> str:
        """Who rolled back, when and why."""
        why = f": {self.reason.rstrip('.')}" if self.reason else ""
        return f"by {self.actor} at {self.rolled_back_at:%F %R} UTC{why}"

    def __str__(self) -> str:
        fact = f"rolled back from {self.release} {self.fact}."
        return " ".join([fact, *self.kept_rows, _how_to_lift(self.command)])


def withdrawals(ledger: Ledger, assets: Iterable[str]) -> dict[str, Withdrawal]:
    """Find, by asset key, the rollbacks that hold these assets.

    An asset is held while it shows another release than the last that a publication made current.
    """
    tips: dict[str, RunEntry] = {}
    moves: dict[str, SwitchEntry] = {}
    for entry in ledger.switches(assets):
        key = entry.asset_key
        last: Entry | None = moves.get(key) or tips.get(key)
        if isinstance(entry, RunEntry) and entry.became_current:
            tips[key] = entry
            moves.pop(key, None)
        elif isinstance(entry, SwitchEntry) and last and last.current_release != entry.run:
            moves[key] = entry  # and not one that only put views back
    held = {key: move for key, move in moves.items() if move.run != tips[key].run}
    ids = [run for key, move in held.items() for run in (tips[key].run, move.run)]
    runs = ledger.runs(ids, skip_damaged=True)
    withdrawn = [runs[tips[key].run] for key in held if tips[key].run in runs]
    nodes = {run.definition.node for run in withdrawn}
    return {
        key: Withdrawal(
            asset=move.asset,
            release=tips[key].run,
            actor=move.actor,
            reason=move.reason,
            rolled_back_at=move.recorded_at,
            command=_command(runs.get(tips[key].run), withdrawn),
            kept_rows=tuple(_kept_rows(runs.get(tips[key].run), runs.get(move.run), nodes)),
        )
        for key, move in held.items()
    }


def explain(held: Sequence[Withdrawal]) -> list[str]:
    """Word these holds in lines: each rollback once, the rows that dbt keeps, and the remedy."""
    alike: dict[str, list[str]] = {}
    for one in held:
        alike.setdefault(one.fact, []).append(one.asset)
    facts = [
        f"{some_of(names)} {'is' if len(names) == 1 else 'are'} held after a rollback {fact}."
        for fact, names in alike.items()
    ]
    kept = dict.fromkeys(sentence for one in held for sentence in one.kept_rows)
    return [*facts, *kept, *dict.fromkeys(_how_to_lift(one.command) for one in held)]


def _how_to_lift(command: str) -> str:
    """Word the remedy for a hold."""
    return f"Once the cause is fixed, lift the hold with `{command}`."


def _command(run: Run | None, withdrawn: Sequence[Run]) -> str:
    """Give the command that publishes as the withdrawn `run` was published, with the waiver."""
    words = ["publish", "--build"]
    if run and (schedule := run.provenance.links.get("schedule")):
        words = ["run", schedule]
    elif run and run.bundle:
        mates = [one for one in withdrawn if one.bundle and one.bundle.id == run.bundle.id]
        if not all(one.provenance.is_marked for one in mates):
            words += sorted(_model(one) for one in mates)
        words += ["--bundle", run.bundle.name] if run.bundle.name else []
    elif run:
        words.append(_model(run))
    words += ["--target", run.provenance.target] if run and run.provenance.target else []
    return f'dataraft {shlex.join(words)} --waive "rolled_back=WHY"'


def _model(run: Run) -> str:
    """Give the name by which `publish` takes a run's model. A version needs its unique id."""
    node = run.definition.node
    return _selector(node) if node.count(".") == 2 else node


def _kept_rows(withdrawn: Run | None, restored: Run | None, held: set[str]) -> Iterator[str]:
    """Word which incremental models and snapshots may still have the withdrawn release's rows.

    A node among the `held` has its own sentence.
    """
    if withdrawn is None or restored is None:
        return
    now, then = withdrawn.provenance, restored.provenance
    for node, can_refresh in now.row_keepers.items():
        name = _selector(node)
        is_untouched = node in (*now.not_built, *now.reused)
        if node == now.node:
            fact = f"The withdrawn rows are still in dbt's table {name}, which keeps earlier rows."
        elif node in held or (is_untouched and now.upstream.get(node) == then.upstream.get(node)):
            continue
        else:
            fact = f"Upstream, {name} keeps earlier rows and has changed, so it may have the fault."
        if can_refresh:
            command = f"dataraft dbt build --full-refresh --select {shlex.quote(name)}"
            yield f"{fact} Delete those rows, or run `{command}`."
        else:
            yield f"{fact} dbt can't refresh it, so mend or delete those rows by hand."


def _selector(node: str) -> str:
    """Give the name by which dbt selects the node with this unique id."""
    return node.split(".", 2)[-1]
