"""Each pandera check as keys of its column, as a rule in SQL, or as one that pandera runs."""

from __future__ import annotations

import functools
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.contracts.model import Column, PythonCheck, Rule
from dataraft_dbt.contracts.pandera.builtin_checks import Translation, builtin_name, translate
from dataraft_dbt.contracts.pandera.digest import check_digest
from dataraft_dbt.contracts.pandera.runner import Runner
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.types import FAMILIES, FLOATS, declared_types

EVERY_COLUMN = ".*"


class Rules:
    """Collects a schema's rules in `found`, each under a name of its own."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.found: list[Rule] = []
        self._taken = {"key", "ordered", "extra_columns", "origin"}
        self._taken |= {"breaking_change", "schema_change"}

    def add(self, name: str, **keys: Any) -> None:
        """Add a rule, with a number after its name if the name is taken."""
        free, count = name, 1
        while folded(free) in self._taken:
            count += 1
            free = f"{name}_{count}"
        self._taken.add(folded(free))
        self.found.append(Rule(name=free, **keys))

    def on_frame(self, check: Any, nan: Any) -> None:
        """Add the rule for a check of the whole frame."""
        is_by_column = builtin_name(check) not in (None, "unique_values_eq") and check.ignore_na
        if is_by_column:
            anything = Column(nullable=True, regex=True, nan=nan)
            self._add_for_column(f"schema.{_label(check)}", check, EVERY_COLUMN, anything)
        else:
            self._add_python(_label(check), check, None)

    def on_column(self, check: Any, name: str, column: Column, *, is_plain: bool) -> Column:
        """Put a column's check among the column's keys if they can say it, or else add a rule.

        `is_plain` is false for categories, which order by position.
        """
        found = translate(check, self._runner.flavour, column.type)
        label = f"{name}.{_label(check)}"
        kind = builtin_name(check)
        if found and not is_plain and set(found.limits) & {"min", "max", "above", "below"}:
            found = None
        is_whole = kind == "unique_values_eq"
        if found is None or (is_whole and not _can_count(found, check, column)):
            self._add_python(label, check, name, regex=column.regex)
            return column
        if is_whole:
            distinct, count = f"count(distinct {quote(name)})", len(found.limits["values"])
            self.add(f"{label}.all_occur", measure=distinct, min=count, **_options(check))
        is_key = (
            _always_exact(found, column)
            and not check.raise_warning
            and check.name == kind
            and (check.ignore_na or not column.nullable)
            and all(getattr(column, key) is None for key in found.limits)
        )
        if is_key and not _crosses(column, found.limits):
            keys = {key: getattr(column, key) for key in column.__struct_fields__}
            return Column(**keys | found.limits)
        self._add_for_column(label, check, name, column)
        return column

    def _add_for_column(self, label: str, check: Any, name: str, column: Column) -> None:
        """Add the rule for a column's check: as limits where those are exact, or else as Python."""
        flavour, kind = self._runner.flavour, builtin_name(check)
        found = translate(check, flavour, column.type)
        sees_null = column.nullable and not check.ignore_na
        # In pandas, whether NULL differs from a value depends on how the column stores it.
        is_unsure = sees_null and flavour == "pandas" and kind == "not_equal_to"
        if found is None or is_unsure:
            self._add_python(label, check, name, regex=column.regex)
            return
        code = None
        if not _always_exact(found, column):
            # pandera converts any other type first, and SQL would judge it as it is stored.
            in_sql = found.types & _types(column) if column.coerce else found.types
            code = replace(self._code(check, name), sql_types=in_sql)
        self.add(
            label,
            column=name,
            regex=column.regex,
            nan=column.nan if column.regex else None,
            nullable=not sees_null or (flavour == "pandas" and kind == "notin"),
            _code=code,
            **found.limits,
            **_options(check),
        )

    def _add_python(self, label: str, check: Any, name: str | None, regex: bool = False) -> None:
        """Add a rule that only pandera can run."""
        python = f"{_label(check)} {check_digest(check)}"
        self.add(
            label, python=python, regex=regex, _code=self._code(check, name), **_options(check)
        )

    def _code(self, check: Any, name: str | None) -> PythonCheck:
        """Wrap a check as the code that judges an Arrow table."""
        run = functools.partial(self._runner.run, check, name is not None)
        return PythonCheck(run=run, columns=None if name is None else (name,))


def _label(check: Any) -> str:
    """Name a check. One written as a lambda is called `check`."""
    return "check" if check.name == "<lambda>" else str(check.name)


def _options(check: Any) -> dict[str, Any]:
    """Give a check's severity and description as keys of a rule."""
    description = (check.description or "").strip() or None
    return {"severity": "warn" if check.raise_warning else "error", "description": description}


def _types(column: Column) -> set[str]:
    """Name all the SQL types that a column's declaration allows, except enums."""
    kinds = declared_types(column.type) if column.type else ()
    # An enum that is declared as text is loaded, and ordered, as text.
    return {name for kind in kinds for name in FAMILIES.get(kind.name, [kind.name])} - {"enum"}


def _always_exact(found: Translation, column: Column) -> bool:
    """Say whether a translation is exact on every type that the column may have."""
    return column.type is not None and _types(column) <= found.types


def _can_count(found: Translation, check: Any, column: Column) -> bool:
    """Say whether `count(distinct ...)` sees the same values as pandera does."""
    is_one_column = column.required and not column.regex
    is_simple = is_one_column and check.ignore_na and not _types(column) & FLOATS
    return is_simple and _always_exact(found, column)


def _crosses(column: Column, limits: dict[str, Any]) -> bool:
    """Say whether new limits would put a column's `min` above its `max`, as only pandera allows."""
    low, high = limits.get("min", column.min), limits.get("max", column.max)
    return isinstance(low, int | float) and isinstance(high, int | float) and low > high
