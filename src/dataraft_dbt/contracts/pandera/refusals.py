"""What a pandera schema asks that a table can't give: an index, or changes to the data."""

from __future__ import annotations

import math
from typing import Any

from dataraft_dbt.contracts.model import Misplaced
from dataraft_dbt.contracts.pandera.builtin_checks import BUILT_INS, builtin_name, translate

_ALTERING = ("parsers", "parser_source", "add_missing_columns", "drop_invalid_rows")


def refuse_unsupported(schema: Any) -> None:
    """Refuse a schema that would alter the data, or that has a check we can't run."""
    if schema.strict == "filter":
        raise _alters('strict="filter"', "the schema", "strict")
    _refuse_in(schema, "the schema")
    for name, column in schema.columns.items():
        if not isinstance(name, str):
            raise Misplaced(f"the column name {name!r} is not text. Use the table's name for it.")
        _refuse_in(column, f"the column {name!r}", "columns", name)


def _refuse_in(part: Any, owner: str, *at: str) -> None:
    """Refuse the unsupported settings and checks of a schema, or of one of its columns."""
    for setting in _ALTERING:
        if getattr(part, setting, None):
            raise _alters(setting, owner, *at, setting)
    default = getattr(part, "default", None)
    if default is not None and not (isinstance(default, float) and math.isnan(default)):
        raise _alters("default", owner, *at, "default")
    for check in part.checks:
        kind = builtin_name(check)
        if check.groupby is not None:
            raise Misplaced(
                f"the check {check.name!r} of {owner} uses `groupby`, which is not supported. "
                "Group inside a check on the whole frame.",
                *at,
            )
        if kind is not None and kind not in BUILT_INS:
            raise Misplaced(
                f"the built-in check `{kind}` of {owner} is not supported. "
                "Write it as a Python function.",
                *at,
            )


def _alters(setting: str, owner: str, *at: str) -> Misplaced:
    """Word the error for a setting that would alter the data."""
    return Misplaced(
        f"`{setting}` in {owner} would alter the data, and a release is an exact copy. "
        "Remove it, and make the change in the dbt model.",
        *at,
    )


NO_INDEX = (
    "`index` describes more than the rows' numbers, and a table has no other index. "
    "Declare it as a column."
)


def most_rows(index: Any, *, is_model: bool) -> int | None:
    """Give the most rows that a schema's index allows. Refuse any index but the default one."""
    if index is None:
        return None
    is_default = not hasattr(index, "indexes") and index.name is None and not index.parsers
    # A model drops the name of a lone index, so what it demands may be meant for a column.
    is_demanding = is_model and (index.checks or index.unique)
    if not is_default or is_demanding or str(index.dtype) not in ("int64", "None"):
        raise Misplaced(NO_INDEX, "index")
    ends = []
    for check in index.checks:
        found = None if check.raise_warning else translate(check, "pandas", "bigint")
        if found is None:
            raise Misplaced(NO_INDEX, "index")
        for key, bound in found.limits.items():
            is_number = isinstance(bound, int | float) and math.isfinite(bound)
            if not is_number or key not in ("min", "max") or (key == "min" and bound > 0):
                raise Misplaced(NO_INDEX, "index")
            ends += [max(math.floor(bound) + 1, 0)] if key == "max" else []
    return min(ends, default=None)
