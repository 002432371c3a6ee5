"""The settings of a pandera schema that a gate can't honour."""

from __future__ import annotations

import math
from typing import Any

from dataraft_dbt.contracts.model import Misplaced
from dataraft_dbt.contracts.pandera.builtin_checks import BUILT_INS, builtin_name

_ALTERING = ("parsers", "parser_source", "add_missing_columns", "drop_invalid_rows")


def refuse_unsupported(schema: Any) -> None:
    if schema.strict == "filter":
        raise _alters('strict="filter"', "the schema", "strict")
    _refuse_in(schema, "the schema")
    for name, column in schema.columns.items():
        if not isinstance(name, str):
            raise Misplaced(f"the column name {name!r} is not text. Use the table's name for it.")
        _refuse_in(column, f"the column {name!r}", "columns", name)


def _refuse_in(part: Any, owner: str, *at: str) -> None:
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
    return Misplaced(
        f"`{setting}` in {owner} would alter the data, and a release is an exact copy. "
        "Remove it, and make the change in the dbt model.",
        *at,
    )
