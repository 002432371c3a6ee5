"""The invocations that a target folder knows of: those with a receipt, and the last one.

dbt overwrites its artifacts at each command. A receipt is a folder with a copy of them, and with
the conditions that dbt ran under.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
from msgspec import Struct

from dataraft_dbt.dbt.artifacts.json_file import (
    MANIFEST,
    RUN_RESULTS,
    SOURCES,
    Metadata,
    read_artifact,
)
from dataraft_dbt.dbt.artifacts.run_results import GOOD_STATUSES, Arguments, NodeResult, RunResults
from dataraft_dbt.dbt.builds.invocation import Conditions, Invocation, conditions_of, is_dbt_2
from dataraft_dbt.dbt.builds.log_file import Logged, later_failures, read_log
from dataraft_dbt.dbt.project.flags import BUILDING_COMMANDS, JUDGED_COMMANDS, dbt_variable
from dataraft_dbt.dbt.project.folders import find_target_path
from dataraft_dbt.errors import PublicationRefused

FOLDER = "dataraft/receipts"
MAX_RECEIPTS = 50
FRESHNESS = "freshness"

_RECEIPT = "receipt.json"
_OUR_TESTS = "tests.json"
_FORMAT = 1
_MAX_RECEIPT_BYTES = 100_000
_COPYING_SECONDS = 2  # the files of a copied folder get new times, in any order
_ABANDONED_SECONDS = 3600


class _Receipt(Struct, frozen=True, kw_only=True):
    """The content of a receipt's own file.

    `copied_at` is the file system's time for the copy of the results, if there is one.
    """

    format: int
    command: str
    finished_at: datetime
    conditions: Conditions
    copied_at: float | None = None


class _OurTests(Struct, frozen=True):
    """The tests that an invocation left to us, and the results of those that we have run."""

    left_to_us: frozenset[str] = frozenset()
    results: list[NodeResult] = []


def read_receipts(target_path: Path) -> list[Invocation]:
    """Read the invocations that have a receipt in the target folder, oldest first."""
    return [_read(folder) for folder in _folders(target_path)]


def last_invocation(target_path: Path, project: Path | None, file: str = RUN_RESULTS) -> Invocation:
    """Read the invocation whose results lie in the target folder itself."""
    now = time.time()
    results = _read_results(target_path, file)
    written = (target_path / file).stat().st_mtime
    is_silent = is_dbt_2(results) or not results.args.target
    logged = logged_by(results.metadata, project, results.args.log_path) if is_silent else None
    settled_at = min(written + _COPYING_SECONDS, max(written, now))
    return Invocation(results, conditions_of(results, logged), target_path, settled_at)


def logged_by(metadata: Metadata, project: Path | None, log_path: str | None) -> Logged | None:
    """Read what the project's dbt.log says of the run that wrote an artifact."""
    return read_log(_log_folders(project, log_path), metadata.invocation_id)


def failure_since(
    ours: Sequence[Invocation], others: Sequence[Invocation], folder: Path, project: Path | None
) -> Invocation | None:
    """Find a failed plain dbt command on our target that left only its log, and wasn't redone.

    dbt keeps the earlier artifacts when it fails while parsing.
    """
    known, ran = [*ours, *others], [one for one in ours if one.source is not None]
    ids, builders = {one.id for one in known}, [o for o in ran if o.command in BUILDING_COMMANDS]
    # A retry that fails at once leaves the build as it was.
    wanted = {last: BUILDING_COMMANDS - {"retry"} for last in builders[-1:]}
    wanted[ran[-1]] = JUDGED_COMMANDS - {"retry"}
    for last, commands in wanted.items() if project else ():
        logs = _log_folders(project, last.run_results.args.log_path)
        failures = [
            logged
            for key, logged in later_failures(logs, last.id).items()
            if key not in ids and logged.failed_command in commands
            if project and _may_have_used(folder, project, logs, key, logged)
        ]
        # The receipt of such a failure has no id, but it knows its target.
        recorded = {o.finished_at for o in known if not o.id and o.finished_at > last.finished_at}
        for logged in failures if len(failures) > len(recorded) else ():
            target = last.conditions.target
            if None in (logged.target, target) or logged.target == target:
                ended = ours[-1].finished_at + timedelta(microseconds=1)
                conditions = msgspec.structs.replace(last.conditions, exit_code=None)
                return without_results(str(logged.failed_command), ended, conditions)
    return None


def _may_have_used(folder: Path, project: Path, logs: list[Path], key: str, logged: Logged) -> bool:
    """Say whether a failed invocation may have used this target folder.

    dbt 2 doesn't always log which it used.
    """
    if find_target_path(project, logged.target_path).resolve() != folder.resolve():
        return False
    if not logged.wrote_results or not (folder / RUN_RESULTS).exists():
        return True
    # If the results here are older than its own, it wrote them elsewhere.
    present = _read_results(folder, RUN_RESULTS).metadata.invocation_id
    return key not in later_failures(logs, present)


def _log_folders(project: Path | None, log_path: str | None) -> list[Path]:
    """List the folders in which dbt.log may be."""
    places = ["logs", log_path, dbt_variable("LOG_PATH", os.environ)]
    return [project / place for place in places if project and place]


def keep_receipt(target_path: Path, invocation: Invocation) -> None:
    """Copy the invocation's artifacts into a new receipt, which appears whole or not at all."""
    receipts = target_path / FOLDER
    receipts.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=receipts) as scratch:
        folder, copied_at = Path(scratch, "receipt"), None
        folder.mkdir()
        if invocation.source is not None:
            for name in _files(invocation.command):
                copied_at = Path(shutil.copy(target_path / name, folder)).stat().st_mtime
            copy = _read_results(folder, _files(invocation.command)[-1])
            if copy.metadata != invocation.run_results.metadata:
                raise OSError("another run of dbt overwrote its artifacts first")
        receipt = _Receipt(
            format=_FORMAT,
            command=invocation.command,
            finished_at=invocation.finished_at,
            conditions=invocation.conditions,
            copied_at=copied_at,
        )
        (folder / _RECEIPT).write_bytes(msgspec.json.encode(receipt))
        if invocation.left_to_us:
            (folder / _OUR_TESTS).write_bytes(msgspec.json.encode(_OurTests(invocation.left_to_us)))
        folder.rename(receipts / _name(invocation))
    _drop_old(target_path, invocation)


def keep_our_tests(target_path: Path, invocation: Invocation) -> None:
    """Add the tests that were left to us, and their results so far, to an invocation's receipt."""
    ours, folder = invocation.left_to_us, target_path / FOLDER / _name(invocation)
    results = [result for key, result in invocation.results.items() if key in ours]
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder.parent) as scratch:
        written = Path(scratch, _OUR_TESTS)
        written.write_bytes(msgspec.json.encode(_OurTests(ours, results)))
        written.replace(folder / _OUR_TESTS)


def with_our_tests(target_path: Path, invocation: Invocation) -> Invocation:
    """Give an invocation the results that its receipt has by now, of tests that were due."""
    folder = target_path / FOLDER / _name(invocation)
    return invocation.with_results(_read(folder).results.values() if folder.is_dir() else ())


def last_recorded_at(target_path: Path) -> float | None:
    """Give the time at which the last command that we ran, and that built or tested, ended."""
    for folder in reversed(_folders(target_path)):
        one = _read(folder)
        if one.conditions.exit_code is not None and one.command != FRESHNESS and one.settled_at:
            return one.settled_at
    return None


def has_receipt(target_path: Path, invocation: Invocation) -> bool:
    """Say whether the target folder has a receipt of this invocation."""
    return (target_path / FOLDER / _name(invocation)).is_dir()


def without_results(command: str, finished_at: datetime, conditions: Conditions) -> Invocation:
    """Make the invocation of a run that wrote no artifacts, as after a parse error."""
    results = RunResults(Metadata("", "", finished_at), [], Arguments(which=command))
    return Invocation(results, conditions, None)


def _name(invocation: Invocation) -> str:
    """Name an invocation's receipt folder by its end, so that names sort by time."""
    return f"{invocation.finished_at:%Y%m%dT%H%M%S.%f}Z"


def _files(command: str) -> tuple[str, ...]:
    """Name the artifacts that a receipt of this command keeps."""
    return (SOURCES,) if command == FRESHNESS else (MANIFEST, RUN_RESULTS)


def _folders(target_path: Path) -> list[Path]:
    """List the newest `MAX_RECEIPTS` receipt folders, oldest first."""
    return sorted((target_path / FOLDER).glob("[0-9]*Z"))[-MAX_RECEIPTS:]


def _read_results(folder: Path, file: str) -> RunResults:
    """Read run_results.json, or sources.json as the results of a freshness check."""
    results = read_artifact(folder / file, RunResults)
    if file == SOURCES:
        return msgspec.structs.replace(results, args=Arguments(which=FRESHNESS))
    return results


def _read(folder: Path) -> Invocation:
    """Read one receipt. Refuse one that is damaged or of a later format."""
    try:
        with (folder / _RECEIPT).open("rb") as file:
            receipt = msgspec.json.decode(file.read(_MAX_RECEIPT_BYTES), type=_Receipt)
        if receipt.format != _FORMAT:
            raise ValueError
        if receipt.copied_at is None:
            return without_results(receipt.command, receipt.finished_at, receipt.conditions)
        name = _files(receipt.command)[-1]
        results, written = _read_results(folder, name), (folder / name).stat().st_mtime
        ours = _OurTests()
        with suppress(FileNotFoundError):
            ours = msgspec.json.decode((folder / _OUR_TESTS).read_bytes(), type=_OurTests)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError, PublicationRefused):
        raise PublicationRefused(
            "artifacts_unreadable",
            f"The receipt {folder} is damaged, or comes from a later version of dataraft. "
            f"Delete {folder.parent}, and build again.",
        ) from None
    margin = 0 if written == receipt.copied_at else _COPYING_SECONDS
    ran = Invocation(results, receipt.conditions, folder, written + margin, ours.left_to_us)
    return ran.with_results(ours.results) if ours.results else ran


def _drop_old(target_path: Path, newest: Invocation) -> None:
    """Delete the receipts beyond the limit, and those that the newest one replaces."""
    redone = {key for key, r in newest.results.items() if r.status not in ("skipped", "reused")}
    kept = _folders(target_path)
    for folder in sorted((target_path / FOLDER).iterdir(), reverse=True):
        with suppress(OSError, PublicationRefused):
            if folder.name.startswith("."):
                is_dropped = folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS
            elif folder not in kept:
                is_dropped = True
            else:
                is_older = folder.name < _name(newest)
                is_dropped = is_older and _is_replaced(_read(folder), newest, redone)
            if is_dropped:
                doomed = folder.rename(folder.with_name(f".{folder.name}"))
                shutil.rmtree(doomed)


def _is_replaced(old: Invocation, new: Invocation, redone: set[str]) -> bool:
    """Say whether a new invocation redid all that an old, faultless one did.

    One with a fault is kept, since a table that was built meanwhile may have read its rows.
    """
    is_whole = all(not one.conditions.empty and not one.conditions.sample for one in (old, new))
    ran = {key for key, result in old.results.items() if result.status != "skipped"}
    is_green = all(old.results[key].status in GOOD_STATUSES for key in ran)
    ended_well = not old.conditions.exit_code and not new.conditions.exit_code
    is_alike = old.shares_target(new) and (old.command == FRESHNESS) == (new.command == FRESHNESS)
    if old.conditions.follows_unseen_run:
        return False  # it casts doubt on other targets' receipts
    return is_whole and is_green and ended_well and is_alike and ran - old.left_to_us <= redone
