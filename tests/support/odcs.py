"""ODCS documents for tests."""

import functools
import json
from pathlib import Path

import pytest

from dataraft_dbt.contracts.odcs.reader import read_odcs
from dataraft_dbt.documents.yaml_text import parse_yaml
from dataraft_dbt.errors import ContractError

SHARED = Path(__file__).parents[3] / "shared"
HEAD = "apiVersion: {version}\nkind: DataContract\nid: shop\nversion: 1.0.0\nstatus: active\n"


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


def read(text, *names):
    return read_odcs(parse_yaml(text, "c.yaml", ContractError), names)


def odcs(properties="", table="", top="", version="v3.1.0"):
    """The contract of a table `orders`. The properties stand on line 8, and `table` on line 9."""
    body = f"schema:\n- name: orders\n  properties: [{properties}]\n  {table}\n{top}\n"
    return read(HEAD.format(version=version) + body)


@functools.cache
def _validator():
    import jsonschema

    schema = json.loads(shared("cases/odcs/odcs-json-schema-latest.json").read_text("utf-8"))
    return jsonschema.Draft201909Validator(schema)


def require_valid(text):
    """Against the standard's schema, read with PyYAML as other tools would."""
    import yaml

    _validator().validate(yaml.safe_load(text))
