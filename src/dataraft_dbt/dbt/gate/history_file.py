"""Each target's `History`, kept beside the receipts so that it outlasts them."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from dataraft_dbt.dbt.artifacts.run_results import Arguments, NodeResult, RunResults
from dataraft_dbt.dbt.builds.flag_traces import shortfall_of
from dataraft_dbt.dbt.builds.invocation import Conditions, Invocation
from dataraft_dbt.dbt.gate.history import History
from dataraft_dbt.dbt.project.flags import JUDGED_COMMANDS
from dataraft_dbt.errors import PublicationRefused

FILE = "dataraft/history.json"

_FORMAT = 1


class _Target(Struct):
    """One target's history, with the conditions that identify the target."""

    conditions: Conditions
    history: History


class _File(Struct):
    """The content of the history's file."""

    format: int
    targets: list[_Target]


def read_history(target_path: Path, invocation: Invocation) -> History:
    """Read the history of the invocation's target. It is empty if none was kept."""
    ours = (t for t in _read(target_path) if t.conditions.shares_target(invocation.conditions))
    return next((target.history for target in ours), History())


def write_history(target_path: Path, invocation: Invocation, history: History) -> None:
    """Save the history of the invocation's target. The file is replaced whole or not at all."""
    ours, known = invocation.conditions, _read(target_path)
    replaced = next((target for target in known if target.conditions.shares_target(ours)), None)
    before = replaced.conditions if replaced else Conditions()
    named = Conditions(
        target=ours.target,
        profile=ours.profile or before.profile,
        connection=ours.connection or before.connection,
    )
    targets = [_Target(named, history), *(target for target in known if target is not replaced)]
    path = target_path / FILE
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as scratch:
        written = Path(scratch, path.name)
        written.write_bytes(msgspec.json.encode(_File(_FORMAT, targets)))
        written.replace(path)


def catch_up(history: History, invocations: Iterable[Invocation], project: Path | None) -> bool:
    """Add the invocations that ended after the history's last, and say if there were any."""
    last = history.times[-1:]
    for one in sorted(invocations, key=lambda one: one.finished_at):
        is_new = not history.times or one.finished_at > history.times[-1]
        # Results beside another command's manifest can't be understood.
        if is_new and has_verdicts(one) and one.has_its_manifest:
            history.add(one, shortfall_of(one, project))
    return history.times[-1:] != last


def add_verdicts(target_path: Path, invocation: Invocation, results: list[NodeResult]) -> None:
    """Add the results of tests that an invocation left to us, unless dbt has run again since."""
    history = read_history(target_path, invocation)
    if history.times[-1:] == [invocation.finished_at]:
        tested = RunResults(invocation.run_results.metadata, results, Arguments(which="test"))
        history.add(Invocation(tested, invocation.conditions, invocation.manifest), None)
        write_history(target_path, invocation, history)


def has_verdicts(invocation: Invocation) -> bool:
    """Say whether an invocation built or tested, and left results."""
    return invocation.source is not None and invocation.command in JUDGED_COMMANDS


def _read(target_path: Path) -> list[_Target]:
    """Read all targets' histories. Refuse a file that is damaged or of a later format."""
    path = target_path / FILE
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_File)
        if file.format != _FORMAT:
            raise ValueError
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        raise PublicationRefused(
            "artifacts_unreadable",
            f"{path} is damaged, or comes from a later version of dataraft. "
            f"Delete {path.parent}, and build again.",
        ) from None
    return file.targets
