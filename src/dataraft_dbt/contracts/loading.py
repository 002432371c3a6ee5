"""Whatever a user passes as a contract, as the one model."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.contracts.native import read_native, validate
from dataraft_dbt.documents.yaml_text import read_yaml
from dataraft_dbt.errors import ContractError


def load_contract(source: Any, *, table: str | tuple[str, ...] = ()) -> Contract:
    """Read a `Contract` or the path of a YAML file."""
    if isinstance(source, Contract):
        validate(source)
        return source
    if isinstance(source, str | os.PathLike):
        return read_native(read_yaml(Path(source), ContractError))
    raise ContractError(
        f"A {type(source).__name__} is not a contract. Pass a Contract or a YAML path."
    )
