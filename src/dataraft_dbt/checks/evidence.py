"""What checks found. Evidence holds counts; only a sample holds values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from dataraft_dbt.contracts.model import GATES, SAFEGUARDS
from dataraft_dbt.display import count_of, text_table

Status = Literal["passed", "warned", "failed", "error", "waived", "not_compared", "not_enforced"]

_STRUCTURAL = ("exists", "type")


class CheckResult(Struct, frozen=True, kw_only=True):
    """One check's outcome. It holds counts, and no value from the data.

    Attributes:
        name: The name by which it is waived, such as `amount.min` or a rule's own.
        kind: What it checks, such as `min`, `key`, `query` or `dbt_test`.
        status: `passed`, `warned`, `failed` or `waived`. Or else `error`: it could not run;
            `not_compared`: there was no earlier release; `not_enforced`: it is prose, or only dbt
            could judge it.
        columns: The columns that it is about.
        tested_rows: How many rows it judged. None unless it judges the table row by row.
        failed_rows: How many failed, even within a rule's tolerance. None if it counts no rows.
        carried_rows: How many of the tested rows it skipped, because the release before has the
            same rows and they passed the same check then.
        detail: What it found, or why it could not run.
        reads: The other tables and releases that it read.
        waiver: The reason given for waiving it.
    """

    HEADINGS: ClassVar[tuple[str, ...]] = ("check", "status", "failed", "of", "notes")

    name: str
    kind: str
    status: Status
    columns: tuple[str, ...] = ()
    tested_rows: int | None = None
    failed_rows: int | None = None
    carried_rows: int = 0
    detail: str = ""
    reads: tuple[str, ...] = ()
    waiver: str | None = None

    @property
    def blocks(self) -> bool:
        """Whether the check stops a release: it failed, or it could not run."""
        return self.status in ("failed", "error")

    @property
    def is_notable(self) -> bool:
        """Whether there is more to say of the check than that it passed."""
        return self.status != "passed" or bool(self.detail or self.failed_rows)

    def cells(self) -> tuple[Any, ...]:
        """Give the check's row for a printed table."""
        notes = [self.detail, *(f"read {table}" for table in self.reads), self.waiver]
        notes += [f"{self.carried_rows:,} carried over"] if self.carried_rows else []
        counts = (self.failed_rows, self.tested_rows)
        return self.name, self.status.replace("_", " "), *counts, "; ".join(filter(None, notes))

    def __str__(self) -> str:
        rows = None
        if self.failed_rows:
            rows = count_of(self.failed_rows, "row")
            rows += f" of {self.tested_rows:,}" if self.tested_rows else ""
        word = {"error": "could not run"}.get(self.status, self.status.replace("_", " "))
        facts = "; ".join(filter(None, [rows, self.detail, self.waiver and f"why: {self.waiver}"]))
        return f"{self.name} {word}" + (f": {facts}" if facts else "")


class Sample(Struct, frozen=True, kw_only=True):
    """A few of the rows that failed a check, without sensitive columns.

    Attributes:
        check: The check's name.
        columns: The names of the columns shown.
        rows: Up to 20 rows. Each value is text of up to 200 characters, or None for NULL.
        message: Anything else that may quote data, such as a measured value or an engine's error.
    """

    check: str
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[str | None, ...], ...] = ()
    message: str = ""

    def __str__(self) -> str:
        rows = [["NULL" if v is None else v or "''" for v in row] for row in self.rows]
        shown = f", {len(rows)} shown" if rows else ""
        parts = [f"{self.check}{shown}:", self.message, text_table(self.columns, rows)]
        return "\n".join(filter(None, parts))


class Quality(str):
    """A run's verdict as a string of one word, with the checks behind it.

    The word is `passed`, `warned`, `waived`, `failed`, `error` if a check could not run, or
    `unvalidated` if there was no contract.

    Attributes:
        checks: Each check's result.
    """

    checks: tuple[CheckResult, ...]

    def __new__(cls, status: str, checks: Iterable[CheckResult] = ()) -> Quality:
        quality = super().__new__(cls, status)
        quality.checks = tuple(checks)
        return quality

    @classmethod
    def of(cls, checks: Iterable[CheckResult], *, has_contract: bool) -> Quality:
        """Give the verdict of some checks, which is the worst of their statuses."""
        checks = tuple(checks)
        found = {check.status for check in checks}
        # A missing or mistyped column stops other checks from running, but it is the data's fault.
        if any(check.status == "failed" and check.kind in _STRUCTURAL for check in checks):
            return cls("failed", checks)
        ranks = ("error", "failed", "waived", "warned") if has_contract else ("error", "failed")
        otherwise = "passed" if has_contract else "unvalidated"
        return cls(next((rank for rank in ranks if rank in found), otherwise), checks)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, self.checks)

    @property
    def status(self) -> str:
        """The verdict as plain text."""
        return str.__str__(self)

    @property
    def dbt_statuses(self) -> dict[str, str]:
        """The status, in dbt's word for it, of each dbt test that gave a verdict, by name."""
        words = {"passed": "pass", "warned": "warn", "failed": "fail"}
        tests = (check for check in self.checks if check.kind == "dbt_test")
        return {check.name: words[check.status] for check in tests if check.status in words}

    @property
    def failures(self) -> list[CheckResult]:
        """The checks that stop a release: those that failed or could not run."""
        return [check for check in self.checks if check.blocks]

    @property
    def warnings(self) -> list[CheckResult]:
        """The checks that failed with the severity `warn`."""
        return [check for check in self.checks if check.status == "warned"]

    @property
    def tally(self) -> str:
        """The counts in words, such as `2 of 3 checks passed, 1 warned`."""
        counts = Counter(check.status.replace("_", " ") for check in self.checks)
        passed = f"{counts.pop('passed', 0)} of {len(self.checks)} checks passed"
        counts["could not run"] = counts.pop("error", 0)
        tally = ", ".join([passed, *(f"{n} {word}" for word, n in counts.items() if n)])
        of_data = {c.status for c in self.checks if c.kind not in GATES + SAFEGUARDS} - {"waived"}
        return f"nothing was checked on the data: {tally}" if of_data == {"not_enforced"} else tally

    @property
    def worst_first(self) -> list[CheckResult]:
        """The checks, with those that block first and those that only passed last."""
        return sorted(self.checks, key=lambda check: (not check.blocks, not check.is_notable))

    def check(self, name: str) -> CheckResult:
        """Give the check with this name, or raise `KeyError`."""
        return {check.name: check for check in self.checks}[name]
