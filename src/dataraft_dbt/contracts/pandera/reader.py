"""A pandera schema or model, for pandas or polars, as a contract."""

from __future__ import annotations

import re
from typing import Any

from dataraft_dbt.contracts.model import Column, Contract, Misplaced, Rows
from dataraft_dbt.contracts.pandera.dtypes import (
    categories,
    coerces_like_sql,
    is_categorical,
    sql_type,
)
from dataraft_dbt.contracts.pandera.refusals import most_rows, refuse_unsupported
from dataraft_dbt.contracts.pandera.rules import EVERY_COLUMN, Rules
from dataraft_dbt.contracts.pandera.runner import Runner
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.types import NUMBERS, declared_types

_NAN: dict[str, Any] = {"pandas": "missing", "polars": "largest"}


def read_pandera(schema_or_model: Any) -> Contract:
    """Convert a pandera schema or model to a contract with the same verdicts."""
    schema, flavour = _schema_and_flavour(schema_or_model)
    refuse_unsupported(schema)
    declared = {_name(schema, name, flavour): column for name, column in schema.columns.items()}
    dtypes = {name: schema.dtype or column.dtype for name, column in declared.items()}
    by_pattern = {name: dtypes.pop(name) for name, column in declared.items() if column.regex}
    coerced = {name for name, column in declared.items() if _coerces(schema, column, flavour)}
    columns: dict[str, Column] = {}
    if not declared and schema.dtype is not None:
        by_pattern[EVERY_COLUMN] = schema.dtype
        kind, coerce = sql_type(schema.dtype, flavour), _coerces(schema, schema, flavour)
        columns[EVERY_COLUMN] = Column(type=kind, coerce=coerce, regex=True, nan=_NAN[flavour])
        coerced = {EVERY_COLUMN} if coerce else set()
    runner = Runner(
        schema=schema, flavour=flavour, dtypes=dtypes, regex_dtypes=by_pattern, coerced=coerced
    )
    rules = Rules(runner)
    for name, source in declared.items():
        dtype = schema.dtype or source.dtype
        try:
            column = _column(source, dtype, flavour, coerce=name in coerced)
            for check in source.checks:
                column = rules.on_column(check, name, column, is_plain=not is_categorical(dtype))
        except ContractError as error:
            raise Misplaced(f"in the column {name!r}, {error}", "columns", name) from None
        columns[name] = column
        on_missing = getattr(source, "on_missing", None) or getattr(schema, "on_missing_columns", 0)
        if on_missing and not source.required:
            rules.add(f"{name}.on_missing", note="pandera warns if this column is absent")
    for key in _keys(schema.unique):
        is_declared = all(name in columns for name in key)
        nan = None if is_declared else _NAN[flavour]
        rules.add(f"unique({', '.join(key)})", unique=key, nulls_collide=True, nan=nan)
    for check in schema.checks:
        rules.on_frame(check, _NAN[flavour])
    # A model's metadata doesn't reach its schema.
    config = getattr(schema_or_model, "Config", None)
    metadata = schema.metadata or getattr(config, "metadata", None) or {}
    return Contract(
        id=schema.name,
        version=str(metadata["version"]) if "version" in metadata else None,
        owner=str(metadata["owner"]) if "owner" in metadata else None,
        description=schema.description or schema.title,
        columns=columns,
        extra_columns="forbid" if schema.strict else "allow",
        ordered=bool(schema.ordered),
        rows=Rows(min=0, max=most_rows(schema.index, is_model=schema is not schema_or_model)),
        rules=rules.found,
    )


def _schema_and_flavour(source: Any) -> tuple[Any, str]:
    """Give the `DataFrameSchema` of a schema or model, and whether it is for pandas or polars."""
    schema = source
    if isinstance(source, type) and hasattr(source, "to_schema"):
        try:
            schema = source.to_schema()
        except Exception as error:  # pandera evaluates the model's annotations
            raise ContractError(f"pandera can't read {source.__name__}: {error}") from error
    # By name, so that a schema for pandas doesn't import polars.
    classes = {f"{kind.__module__}.{kind.__name__}" for kind in type(schema).__mro__}
    for flavour in _NAN:
        if f"pandera.api.{flavour}.container.DataFrameSchema" in classes:
            return schema, flavour
    raise ContractError(
        f"A {type(schema).__module__}.{type(schema).__name__} is not a contract. Pass a "
        "DataFrameSchema or a DataFrameModel class from pandera.pandas or pandera.polars."
    )


def _name(schema: Any, name: str, flavour: str) -> str:
    """Give a column's name, or for a regex column the pattern that matches names from the start."""
    if not schema.columns[name].regex:
        return name
    pattern = name
    try:
        if flavour == "polars":
            pattern = name if name.startswith("^") and name.endswith("$") else f"^{name}$"
            pattern = f".*?(?:{pattern})" if "|" in pattern else pattern
            # Here a column that is declared by name is exempt from patterns.
            named = [n for n, c in schema.columns.items() if not c.regex and re.match(pattern, n)]
            if named:
                pattern = f"(?!(?:{'|'.join(map(re.escape, named))})$){pattern}"
        re.compile(pattern)
    except re.error:
        raise Misplaced(f"{name!r} is not a pattern. Fix it.", "columns", name) from None
    return pattern


def _coerces(schema: Any, column: Any, flavour: str) -> bool:
    """Say whether a column is coerced, and in a way that a contract's `coerce` reproduces."""
    is_asked = schema.coerce or (column.coerce and schema.dtype is None)
    return bool(is_asked) and coerces_like_sql(schema.dtype or column.dtype, flavour)


def _column(source: Any, dtype: Any, flavour: str, *, coerce: bool) -> Column:
    """Convert a pandera column, without its checks, to a contract's column."""
    kind = sql_type(dtype, flavour)
    is_from_floats = coerce and kind is not None and declared_types(kind)[0].name in NUMBERS
    can_be_nan = kind in (None, "real", "double", "number") or is_from_floats
    return Column(
        type=kind,
        coerce=coerce and kind is not None,
        nullable=bool(source.nullable),
        required=bool(source.required),
        unique=bool(source.unique),
        nulls_collide=bool(source.unique and source.nullable),
        sensitive=bool((source.metadata or {}).get("sensitive")),
        nan=_NAN[flavour] if can_be_nan else "invalid",
        regex=bool(source.regex),
        values=categories(dtype),
        description=source.description or source.title,
    )


def _keys(unique: Any) -> list[list[str]]:
    """Give pandera's `unique` setting as a list of keys, each a list of columns."""
    if not unique:
        return []
    return (
        [list(key) for key in unique if key]
        if isinstance(unique[0], list | tuple)
        else [list(unique)]
    )
