"""A refusal that a waiver can lift."""

from __future__ import annotations

from typing import NamedTuple

from dataraft_dbt.checks.evidence import CheckResult

_REASONS = {"origin": "other_origin", "upstream_tests": "tests_not_run"}


class Objection(NamedTuple):
    """A `fact` that refuses an asset, unless `name` is waived."""

    name: str
    fact: str
    remedy: str = ""

    @property
    def reason(self) -> str:
        """The refusal's code."""
        return _REASONS.get(self.name, self.name)

    def waived(self, why: str) -> CheckResult:
        """Give the objection as a waived check, for the evidence."""
        name = self.name
        return CheckResult(name=name, kind=name, status="waived", detail=self.fact, waiver=why)

    def __str__(self) -> str:
        return f"{self.fact}. {self.remedy}"
