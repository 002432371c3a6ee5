"""`doctor`: run each trial, say how it went, and leave nothing behind."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import ClassVar, Literal

from msgspec import Struct

from dataraft_dbt.diagnosis.scratch_lake import NotNeeded, Scratch
from dataraft_dbt.diagnosis.trials import NO_RELEASE, TRIALS, Trial, Trials
from dataraft_dbt.display import Listing
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import Forbidden, QueryError
from dataraft_dbt.errors import DataraftError, log, safe_cause
from dataraft_dbt.lake.lake import LakeLike, located

_ACCESS = "the role may create a schema"


class Promise(Struct, frozen=True):
    """The outcome of one of `doctor`'s trials.

    Attributes:
        name: The trial's name, such as `rollback`.
        status: `not_run` means that an error or an earlier failure stopped the trial, and
            `not_needed` that it doesn't apply to this engine or these settings.
        detail: What was shown to work, or what went wrong.
        privilege: The privilege that the role lacks, if that stopped the trial.
    """

    HEADINGS: ClassVar[tuple[str, ...]] = ("promise", "status", "notes")

    name: str
    status: Literal["passed", "failed", "not_run", "not_needed"]
    detail: str
    privilege: str | None = None

    def cells(self) -> tuple[str, ...]:
        """Give the promise's row for a printed table."""
        return self.name, self.status.replace("_", " "), self.detail


class Diagnosis(Struct, frozen=True, kw_only=True):
    """What `doctor` found. It prints as a table, and is true if `ok`.

    Attributes:
        namespace: The scratch namespace in which the trials ran.
        promises: The outcome of each trial.
        left: The scratch schemas that could not be dropped, each with the SQL that drops it.
    """

    namespace: str
    promises: tuple[Promise, ...]
    left: dict[str, str]

    @property
    def ok(self) -> bool:
        """Whether every promise that applies was kept, and nothing was left behind."""
        return not self.left and all(p.status in ("passed", "not_needed") for p in self.promises)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        counts = Counter(promise.cells()[1] for promise in self.promises)
        lines = [str(Listing(self.promises)), ""]
        lines.append(", ".join(f"{n} {status}" for status, n in counts.items()) + ".")
        for privilege in dict.fromkeys(p.privilege for p in self.promises if p.privilege):
            lines.append(f"Missing privilege: {privilege}.\nHave it granted to the lake's role.")
        return "\n".join([*lines, _leftovers(self.left) or "No scratch schema is left."])


def doctor(lake: LakeLike = None) -> Diagnosis:
    """Test that publishing, checking and rolling back work on a lake's database, with this role.

    It works in a scratch namespace, which it removes afterwards. It needs no dbt build, and leaves
    the lake's own releases, mirror and notifiers alone.
    """
    scratch = Scratch(located(lake, None)[1])
    promises = None
    try:
        promises = tuple(_promises(scratch))
    finally:
        try:
            log.info("Removing the scratch schemas")
            scratch.remove()
        finally:
            left = {schema: scratch.dropping(schema) for schema in scratch.schemas}
            if left:  # an error or Ctrl-C may keep the caller from a diagnosis
                log.warning("%s", _leftovers(left))
            scratch.lake.close()
    return Diagnosis(namespace=str(scratch.lake.config.namespace), promises=promises, left=left)


def _promises(scratch: Scratch) -> Iterator[Promise]:
    """Create the scratch namespace, and yield the outcome of each trial in it."""
    try:
        scratch.create()
    except DataraftError as error:
        need = f"creating schemas in {scratch.engine.database}"
        yield _not_run("access", error, scratch.engine, need)
        yield from (Promise(trial.name, "not_run", "it needs a schema") for trial in TRIALS)
        return
    yield Promise("access", "passed", _ACCESS)
    trials = Trials(scratch)
    for trial in TRIALS:
        log.info("Trying: %s", trial.name)
        yield _tried(trial, trials, scratch.engine)


def _tried(trial: Trial, trials: Trials, engine: Engine) -> Promise:
    """Run one trial, and report how it went."""
    if trial.needs and trial.needs not in trials.released:
        return Promise(trial.name, "not_run", NO_RELEASE)
    faults: list[str] = []
    trials.note = ""
    try:
        faults.extend(trial.run(trials))
    except NotNeeded as why:
        return Promise(trial.name, "not_needed", str(why))
    except Exception as error:  # the other trials may still have something to say
        stopped = _not_run(trial.name, error, engine)
        if not faults:
            return stopped
        faults.append(stopped.detail)
    if faults:
        return Promise(trial.name, "failed", "; ".join(faults))
    detail = f"{trial.promise} ({trials.note})" if trials.note else trial.promise
    return Promise(trial.name, "passed", detail)


def _not_run(name: str, error: Exception, engine: Engine, need: str | None = None) -> Promise:
    """Report a trial that an error stopped, with the missing privilege if that was the cause."""
    detail = safe_cause(error)
    cause: BaseException | None = error
    while cause and not isinstance(cause, QueryError):  # a committer rewords the engine's error
        cause = cause.__context__
    if not isinstance(cause, QueryError):
        return Promise(name, "not_run", detail)
    said = cause.text.partition("\n")[0][:500].rstrip(".")  # any value in it is ours
    if isinstance(cause, Forbidden):
        return Promise(name, "not_run", said, engine.missing_privilege(cause) or need or said)
    return Promise(name, "not_run", detail if said in detail else f"{detail} ({said})")


def _leftovers(left: dict[str, str]) -> str:
    """Word how to drop the scratch schemas that are left, if any are."""
    statements = "".join(f"\n  {statement};" for statement in left.values())
    return statements and f"Scratch schemas are left. To drop them, run:{statements}"
