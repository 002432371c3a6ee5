"""A document's data as a typed value, with errors that name the line."""

from __future__ import annotations

import functools
import re
import types
import typing
from collections import abc
from typing import Any, Literal, TypeVar

import msgspec

from dataraft_dbt.documents.yaml_text import Document, Location
from dataraft_dbt.errors import DataraftError, did_you_mean

T = TypeVar("T")

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_SEPARATOR = re.compile(r"[,;|\n\uff0c\u3001]")


def decode(document: Document, hint: type[T], data: Any, at: Location = ()) -> T:
    """Convert `data`, found at `at`, to `hint`: structs, mappings, sequences, scalars, unions.

    A struct's unknown key is an error, and so is whatever its `__post_init__` raises. Fields
    whose names start with an underscore can't be set from a file.
    """
    return typing.cast(T, _decode(document, hint, data, at))


def unbracketed(text: str) -> str | None:
    """Word the error for one text that looks like a list without its brackets, or give None."""
    if not _SEPARATOR.search(text):
        return None
    return f'{text[:60]!r} reads as one item. Write a list as ["a", "b"], or one item as ["a, b"].'


def _decode(document: Document, hint: Any, data: Any, at: Location) -> Any:
    """Convert data to the first option of `hint` that fits it, or raise an error with its line."""
    if hint is Any:
        return data
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    options = typing.get_args(hint) if is_union else (hint,)
    if type(data) in options and not isinstance(data, dict | list):
        return data
    for option in options:
        origin, arguments = typing.get_origin(option), typing.get_args(option)
        if _is_struct(option) and isinstance(data, dict | None):
            return _struct(document, option, data or {}, at)
        if origin in (dict, abc.Mapping) and isinstance(data, dict | None):
            items = (data or {}).items()
            return {k: _decode(document, arguments[1], v, (*at, k)) for k, v in items}
        if origin in (list, tuple, abc.Sequence) and not isinstance(data, dict):
            if isinstance(data, str) and (slip := unbracketed(data)):
                raise document.error(at, slip)
            listed = data if isinstance(data, list) else [] if data is None else [data]
            values = [_decode(document, arguments[0], v, (*at, i)) for i, v in enumerate(listed)]
            return values if origin is list else tuple(values)
        if isinstance(data, str | int | float) and (value := _scalar(option, data)) is not None:
            return value
    name = next((f"{key!r}" for key in reversed(at) if isinstance(key, str)), "the file")
    if data is None and at and isinstance(at[-1], int):
        raise document.error(at, f"{name} can't list null. Remove it, or quote it if it is text.")
    wanted = " or ".join(dict.fromkeys(filter(None, map(_describe, options))))
    if {str, int, float} <= set(options):
        wanted = "one value, such as a number or text"
    raise document.error(at, f"{name} must be {wanted}.")


def _scalar(hint: Any, data: str | int | float) -> Any:
    """Convert a single value to a plain type or a literal, or give None if it doesn't fit."""
    text = str(data).lower() if isinstance(data, bool) else str(data)
    if typing.get_origin(hint) is Literal:
        return next((word for word in typing.get_args(hint) if word.lower() == text.lower()), None)
    if hint is bool:
        return _FLAGS.get(text.lower())
    if hint is int and isinstance(data, float) and data.is_integer():
        return int(data)  # as JSON writers that know only floats spell it
    try:
        return hint(text) if hint in (str, int, float) else None
    except ValueError:
        return None


def _struct(document: Document, struct: Any, data: dict[str, Any], at: Location) -> Any:
    """Convert a mapping to a struct. Refuse a key that is unknown or missing."""
    fields = _fields(struct)
    values = {}
    for key, value in data.items():
        if key not in fields:
            advice = did_you_mean(key, fields) or f" The keys here are: {', '.join(fields)}."
            if key.endswith(")"):
                advice = ' Inside braces, quote a value that holds a comma: "decimal(12,2)".'
            elif value is None and at in document.in_braces:
                advice += " Inside braces, a comma ends a value: write 1500, and a list as [a, b]."
            raise document.error((*at, key), f"unknown key {key!r}.{advice}")
        if value is None and key in document.never_blank:
            raise document.error((*at, key), f"{key!r} has no value. Give one, or remove the key.")
        values[fields[key].name] = _decode(document, fields[key].type, value, (*at, key))
    for key, field in fields.items():
        if field.required and key not in data:
            raise document.error(at, f"the key {key!r} is missing. Add it.")
    try:
        return struct(**values)
    except DataraftError as error:
        raise document.error((*at, *getattr(error, "location", ())), str(error)) from None


@functools.cache
def _fields(struct: Any) -> dict[str, msgspec.structs.FieldInfo]:
    """Give a struct's public fields by the names that a file uses."""
    fields = msgspec.structs.fields(struct)
    return {field.encode_name: field for field in fields if not field.name.startswith("_")}


def _is_struct(hint: Any) -> bool:
    """Say whether a type is a msgspec struct."""
    return hasattr(hint, "__struct_fields__")


def _describe(hint: Any) -> str | None:
    """Word what a type expects, for an error."""
    origin = typing.get_origin(hint)
    if origin is Literal:
        return " or ".join(typing.get_args(hint))
    if _is_struct(hint) or origin in (dict, abc.Mapping):
        return "a mapping of `key: value` lines"
    return "a list" if origin else _WORDS.get(hint)
