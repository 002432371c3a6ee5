"""pandera's YAML. Its own reader drops unknown keys, so this one builds the schema itself."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict
from pandera.api.checks import Check

from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.contracts.pandera.builtin_checks import BUILT_INS
from dataraft_dbt.contracts.pandera.dtypes import sql_type
from dataraft_dbt.contracts.pandera.reader import read_pandera
from dataraft_dbt.contracts.pandera.refusals import NO_INDEX
from dataraft_dbt.contracts.quantities import local_spelling
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document, Location
from dataraft_dbt.errors import ContractError, did_you_mean, import_extra
from dataraft_dbt.sql.types import NUMBERS, TIMESTAMPS, declared_types

_CHECKS = (*BUILT_INS, "eq", "ne", "gt", "ge", "lt", "le", "between")
# pandera's own reader now ignores these, and the check goes with them.
_RENAMED = {"allow_duplicates": "`unique`, which is its opposite", "pandas_dtype": "`dtype`"}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)", re.IGNORECASE)


class _Options(Struct, frozen=True, kw_only=True):
    """The options that any check in the file may have."""

    ignore_na: bool = True
    raise_warning: bool = False
    n_failure_cases: int | None = None
    groupby: Any = None
    groups: Any = None
    error: str | None = None
    name: str | None = None
    title: str | None = None
    description: str | None = None


class _Shared(Struct, frozen=True, kw_only=True):
    """The keys that a schema and a column have in common."""

    dtype: str | None = None
    checks: Any = None
    name: str | None = None
    title: str | None = None
    description: str | None = None
    metadata: dict[str, Any] | None = None
    coerce: bool = False
    drop_invalid_rows: bool = False
    report_duplicates: str = "all"


class _Column(_Shared, frozen=True, kw_only=True):
    """The keys of one column in the file."""

    nullable: bool = False
    unique: bool = False
    required: bool = True
    regex: bool = False
    default: Any = None


class _Schema(_Shared, frozen=True, kw_only=True):
    """The top-level keys of the file."""

    schema_type: Literal["dataframe", "polars_dataframe"] = "dataframe"
    version: str | None = None
    api: str | None = None
    dataframe_library: str | None = None
    columns: dict[str, Any] | None = None
    index: Any = None
    multiindex: Any = None
    strict: bool | Literal["filter"] = False
    ordered: bool = False
    unique: Any = None
    unique_column_names: bool = False
    add_missing_columns: bool = False


def read_pandera_yaml(document: Document) -> Contract:
    """Read pandera's YAML as a contract, and refuse any key that pandera wouldn't know."""
    written = decode(document, _Schema, document.data)
    levels = decode(document, list[dict[str, Any]], written.index, ("index",))
    if len(levels) > 1 or written.multiindex or (levels and written.schema_type != "dataframe"):
        raise document.error(("index",), NO_INDEX)
    reader = _Reader(document, "polars" if written.schema_type != "dataframe" else "pandas")
    is_nested = isinstance(written.unique, list) and any(type(k) is list for k in written.unique)
    key: Any = list[list[str]] if is_nested else list[str]
    columns = written.columns or {}
    schema = reader.pandera.DataFrameSchema(
        {name: reader.column(data, ("columns", name)) for name, data in columns.items()},
        index=reader.index(levels[0]) if levels else None,
        checks=list(reader.checks(written.checks, None, ("checks",))),
        dtype=reader.dtype(written.dtype, ("dtype",)),
        unique=decode(document, key, written.unique, ("unique",)) or None,
        strict=written.strict,
        ordered=written.ordered,
        add_missing_columns=written.add_missing_columns,
        name=written.name,
        **_common(written),
    )
    try:
        return read_pandera(schema)
    except ContractError as error:
        raise document.error(getattr(error, "location", ()), str(error)) from None


def _common(written: _Shared) -> dict[str, Any]:
    """Give the keyword arguments that pandera's schemas and columns both take."""
    keys = ("title", "description", "metadata", "coerce", "drop_invalid_rows")
    return {key: getattr(written, key) for key in keys}


class _Reader:
    """Builds pandera's objects from parts of the file, with errors that point at a line."""

    def __init__(self, document: Document, flavour: str) -> None:
        if flavour == "polars":
            import_extra("polars", "polars")
        self._document, self._flavour = document, flavour
        self.pandera = importlib.import_module(f"pandera.{flavour}")

    def index(self, data: dict[str, Any]) -> Any:
        """Build the schema's index."""
        level = self.column(data, ("index", 0))
        keys = {"unique": level.unique, "name": data.get("name")}
        return self.pandera.Index(level.dtype, level.checks, **keys)

    def column(self, data: Any, at: Location) -> Any:
        """Build one column, with its checks."""
        settings = decode(self._document, dict[str, Any], data, at)
        self._require_known(settings, [*_Column.__struct_fields__, *_CHECKS], at)
        flat = {key: settings.pop(key) for key in list(settings) if key in _CHECKS}
        written = decode(self._document, _Column, settings, at)
        dtype = self.dtype(written.dtype, (*at, "dtype"))
        checks = [
            *self.checks(flat, dtype, at),
            *self.checks(written.checks, dtype, (*at, "checks")),
        ]
        keys = ("nullable", "unique", "required", "regex", "default")
        own = {key: getattr(written, key) for key in keys}
        return self.pandera.Column(dtype, checks, **own, **_common(written))

    def dtype(self, text: str | None, at: Location) -> Any:
        """Parse a dtype's name as pandera does."""
        if text is None:
            return None
        try:
            if self._flavour == "polars":
                read = importlib.import_module("pandera.io.polars_io").deserialize_schema

                dtype = read({"columns": {"x": {"dtype": text}}}).columns["x"].dtype
            elif size := re.fullmatch(r"(?i)decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)", text):
                dtype = self.pandera.Column(self.pandera.Decimal(*map(int, size.groups()))).dtype
            else:
                dtype = self.pandera.Column(text).dtype
            sql_type(dtype, self._flavour)
        except ContractError as error:
            raise self._document.error(at, str(error)) from None
        except Exception:  # numpy, pandas, pyarrow and polars each have their own
            problem = f"pandera has no dtype {text[:80]!r} for {self._flavour}. Correct it."
            raise self._document.error(at, problem) from None
        return dtype

    def checks(self, data: Any, dtype: Any, at: Location) -> Iterator[Check]:
        """Build the checks in a mapping by kind, or in a list that names each kind in `options`."""
        if not isinstance(data, list):
            by_kind = decode(self._document, dict[str, Any], data, at)
            self._require_known(by_kind, _CHECKS, at)
            for kind, given in by_kind.items():
                given = given if isinstance(given, dict) else {"value": given}
                yield self._check(kind, given, dtype, (*at, kind))
            return
        for index, entry in enumerate(decode(self._document, list[dict[str, Any]], data, at)):
            options = entry.get("options")
            kind = str(options.get("check_name", "")) if isinstance(options, dict) else ""
            if kind not in _CHECKS:
                advice = did_you_mean(kind, _CHECKS) or f" They are: {', '.join(BUILT_INS)}."
                problem = f"`options.check_name` must name a built-in check, not {kind!r}.{advice}"
                raise self._document.error((*at, index, "options", "check_name"), problem)
            yield self._check(kind, entry, dtype, (*at, index))

    def _check(self, kind: str, given: dict[str, Any], dtype: Any, at: Location) -> Check:
        """Build one built-in check from its arguments and options."""
        build = getattr(Check, kind)
        parameters = [n for n in inspect.signature(build).parameters if n not in ("args", "kwargs")]
        known = _Options.__struct_fields__
        self._require_known(given, [*parameters, *known, "value", "options"], at)
        nested = decode(self._document, dict[str, Any], given.get("options"), (*at, "options"))
        nested = {key: value for key, value in (nested | given).items() if key in (*nested, *known)}
        nested.pop("check_name", None)
        options = asdict(decode(self._document, _Options, nested, (*at, "options")))
        arguments = {key: value for key, value in given.items() if key in (*parameters, "value")}
        try:
            for key, value in arguments.items():
                arguments[key] = self._argument(kind, key, value, dtype, (*at, key))
            first = [arguments.pop("value")] if "value" in arguments else []
            check: Check = build(*first, **arguments)
        except (TypeError, ValueError, ArithmeticError, re.error) as error:
            cause = str(error).partition(" You might")[0]  # pandas advises on its own arguments
            problem = f"`{kind}` can't take these arguments ({cause}). Correct them."
            raise self._document.error(at, problem) from None
        for key, value in options.items():
            if value is not None:
                setattr(check, key, value)
        return check

    def _argument(self, kind: str, key: str, value: Any, dtype: Any, at: Location) -> Any:
        """Convert one argument of a check to the type that the check and the column need."""
        if key.startswith("include_"):
            return decode(self._document, bool, value, at)
        if kind.startswith("str_"):
            hint: Any = int | None if kind == "str_length" else str
            return decode(self._document, hint, value, at)
        declared = sql_type(dtype, self._flavour)
        type_name = declared_types(declared)[0].name if declared else None
        if kind in ("isin", "notin", "unique_values_eq"):
            if not isinstance(value, list):
                raise self._document.error(at, f"`{kind}` takes a list. Write [a, b].")
            return [_typed(item, type_name) for item in value]
        if value is None or isinstance(value, list | dict):
            raise self._document.error(at, f"`{kind}` takes one value here. Give it one.")
        is_bound = kind not in ("equal_to", "not_equal_to", "eq", "ne")
        is_number = type_name is None and is_bound and _NUMBER.fullmatch(str(value))
        return _typed(value, "double" if is_number else type_name)

    def _require_known(self, data: dict[str, Any], known: Any, at: Location) -> None:
        """Refuse a key that is unknown, or that an old version of pandera wrote."""
        for key in data:
            if key in _RENAMED:
                problem = f"`{key}` is from an old version of pandera. Write {_RENAMED[key]}."
                raise self._document.error((*at, key), problem)
            if key not in known:
                advice = did_you_mean(key, known) or f" The keys here are: {', '.join(known)}."
                raise self._document.error((*at, key), f"unknown key {key!r}.{advice}")


def _typed(value: Any, type_name: str | None) -> Any:
    """Convert a value that YAML left as text, such as a date or 1.10, to the column's type."""
    if type_name == "interval" and isinstance(value, int):
        return timedelta(microseconds=value / 1000)
    if not isinstance(value, str):
        return value
    if type_name in (*NUMBERS, *TIMESTAMPS, "date") and (advice := local_spelling(value)):
        raise ValueError(f"{value!r} is ambiguous. {advice.rstrip('.')}")
    if type_name in NUMBERS:
        if not _NUMBER.fullmatch(value):
            raise ValueError(f"{value!r} is not a number")
        number = Decimal(value.lower().replace(".inf", "inf"))
        if type_name == "decimal":
            return number
        return int(value) if value.lstrip("+-").isdigit() else float(number)
    if type_name == "boolean":
        return {"true": True, "false": False}.get(value.lower(), value)
    if type_name == "date":
        return date.fromisoformat(value)
    if type_name in TIMESTAMPS:
        import pandas

        moment: datetime = pandas.to_datetime(value, format="ISO8601")
        return moment
    return value
