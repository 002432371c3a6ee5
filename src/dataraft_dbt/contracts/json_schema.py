"""A JSON schema of the native format, for editors. It is derived from the model."""

from __future__ import annotations

import types
import typing
from collections import abc
from typing import Any, Literal

import msgspec

from dataraft_dbt.contracts.model import Contract

# YAML reads `version: 1.2` as a number, and we read it as the text that was typed.
_SCALARS = {bool: ["boolean"], int: ["integer"], float: ["number"], type(None): ["null"]}
_TEXT = ["string", "number"]


def json_schema() -> dict[str, Any]:
    """Give the JSON schema of a native contract file."""
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "dataraft contract"}
    return draft | _schema(Contract)


def _schema(hint: Any) -> dict[str, Any]:
    """Give the JSON schema of one of the model's type annotations."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _any_of([_schema(option) for option in arguments])
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is abc.Mapping:
        return {"type": "object", "additionalProperties": _schema(arguments[1] | None)}
    if origin is abc.Sequence:
        item = _schema(arguments[0])
        listed: dict[str, Any] = {"type": "array", "items": item}
        return listed if "properties" in item else {"anyOf": [listed, item]}
    if not hasattr(hint, "__struct_fields__"):
        return {"type": _SCALARS.get(hint, _TEXT)}
    fields = [field for field in msgspec.structs.fields(hint) if not field.name.startswith("_")]
    return {
        "type": "object",
        "description": hint.__doc__.partition("\n")[0],
        "properties": {field.name: _schema(field.type) for field in fields},
        "required": [field.name for field in fields if field.required],
        "additionalProperties": False,
    }


def _any_of(options: list[dict[str, Any]]) -> dict[str, Any]:
    """Give the schema that accepts any of the options, with the plain types in one list."""
    scalars = sorted(
        {name for option in options if len(option) == 1 for name in option.get("type", [])}
    )
    others = [option for option in options if list(option) != ["type"]]
    return {"anyOf": [*others, {"type": scalars}]} if others else {"type": scalars}
