"""pandera's data types as the SQL types that load as them."""

from __future__ import annotations

import typing
from typing import Any

import pyarrow
from pandera import dtypes
from pyarrow import types

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.standard import quote

_SCALARS = {
    "bool": "boolean",
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "int",
    "int64": "bigint",
    "uint8": "utinyint",
    "uint16": "usmallint",
    "uint32": "uinteger",
    "uint64": "ubigint",
    "float": "real",
    "double": "double",
    "string": "varchar",
    "binary": "blob",
    "date32": "date",
    "date64": "date",
    "time64": "time",
    "duration": "interval",
    "dictionary": "enum",
}
# pandas has no type of its own for dates, and pandera doesn't tell its units apart.
_PANDAS_DATETIME = "timestamp | timestamp_s | timestamp_ms | timestamp_ns | date"
_PYTHON_TYPES = {
    list: "list",
    dict: "struct | map",
    list[int]: "bigint[] | int[] | smallint[] | tinyint[]",
    list[float]: "double[] | real[]",
    list[str]: "varchar[]",
    list[bool]: "boolean[]",
}


def sql_type(dtype: Any, flavour: str) -> str | None:
    """Give the SQL type for a pandera dtype, or None for a dtype that any column has."""
    if dtype is None or str(dtype).lower() == "object":
        return None
    try:
        found = _of_polars(dtype.type) if flavour == "polars" else _of_pandas(dtype)
    except (AttributeError, KeyError, TypeError, ValueError, NotImplementedError):
        raise ContractError(
            f"the dtype {dtype} has no SQL counterpart. Choose another, or leave it out."
        ) from None
    if getattr(dtype, "time_zone_agnostic", False):
        return "timestamptz" if flavour == "pandas" else "timestamp | timestamptz"
    return "string" if found in ("varchar", "enum") else found


def is_categorical(dtype: Any) -> bool:
    """Say whether a dtype is a category or an enum."""
    return isinstance(dtype, dtypes.Category) or type(dtype).__name__ in ("Enum", "Categorical")


def categories(dtype: Any) -> list[Any] | None:
    """List the labels of a categorical dtype, if it fixes them."""
    labels = getattr(dtype, "categories", None) if is_categorical(dtype) else None
    return None if labels is None else list(labels)


def coerces_like_sql(dtype: Any, flavour: str) -> bool:
    """Say whether pandera's coercion to this dtype is the same as a contract's `coerce`.

    It isn't if it goes by labels, or reads a naive time in another zone than UTC.
    """
    if is_categorical(dtype):
        return flavour == "pandas" and categories(dtype) is None
    zone = getattr(getattr(dtype, "type", None), "tz", None) if flavour == "pandas" else None
    return zone is None or str(zone) == "UTC"


def _of_pandas(dtype: Any) -> str:
    """Give the SQL type for a pandera dtype of pandas."""
    native = dtype.type
    if hasattr(native, "pyarrow_dtype"):
        return _of_arrow(native.pyarrow_dtype)
    if isinstance(dtype, dtypes.Category):
        are_numbers = any(not isinstance(label, str) for label in categories(dtype) or ())
        return "number" if are_numbers else "string"
    if isinstance(dtype, dtypes.String):
        return "string"
    if isinstance(dtype, dtypes.Decimal):
        return f"decimal({dtype.precision},{dtype.scale})"
    if isinstance(dtype, dtypes.Timestamp):
        return "timestamptz" if getattr(native, "tz", None) else _PANDAS_DATETIME
    if isinstance(dtype, dtypes.Date):
        return "date"
    if native is list or native is dict:
        members = typing.get_args(getattr(dtype, "generic_type", None))
        return _PYTHON_TYPES[native[members] if members else native]
    if isinstance(dtype, dtypes.Bool):
        return "boolean"
    return _of_arrow(pyarrow.from_numpy_dtype(getattr(native, "numpy_dtype", native)))


def _of_polars(native: Any) -> str:
    """Give the SQL type for a polars dtype."""
    import polars

    if native in (polars.List, polars.Array, polars.Struct) and isinstance(native, type):
        return "struct" if native is polars.Struct else "list"
    return _of_arrow(polars.Series([], dtype=native).to_arrow().type)


def _of_arrow(kind: pyarrow.DataType) -> str:
    """Give the SQL type for an Arrow type."""
    if types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if types.is_timestamp(kind):
        return "timestamptz" if kind.tz else f"timestamp_{kind.unit}".removesuffix("_us")
    if types.is_struct(kind):
        return f"struct({', '.join(f'{quote(f.name)} {_of_arrow(f.type)}' for f in kind)})"
    if types.is_map(kind):
        return f"map({_of_arrow(kind.key_type)}, {_of_arrow(kind.item_type)})"
    if types.is_nested(kind):
        return f"{_of_arrow(kind.value_type)}[{getattr(kind, 'list_size', '')}]"
    name = str(kind).partition("[")[0].partition("<")[0]
    return _SCALARS[name.removeprefix("large_").removesuffix("_view")]
