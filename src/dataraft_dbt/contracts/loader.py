"""Whatever a user passes as a contract, as the one model."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from dataraft_dbt.contracts.combination import Combined, parts_of
from dataraft_dbt.contracts.model import UNNAMED, Contract
from dataraft_dbt.contracts.native import in_dialect, read_native, validate, write_native
from dataraft_dbt.contracts.python_file import python_object
from dataraft_dbt.contracts.typos import refuse_foreign, refuse_slips
from dataraft_dbt.documents.paths import StrPath, user_path
from dataraft_dbt.documents.yaml_text import Document, read_yaml
from dataraft_dbt.errors import ContractError

_PYTHON_OBJECT = re.compile(r"(.+\.py)(?::(\w+))?", re.IGNORECASE)


class PanderaSchema(Protocol):
    """A pandera `DataFrameSchema`, or a `DataFrameModel` class."""

    @property
    def validate(self) -> object:
        """The method by which a pandera schema is recognised."""


ContractSource: TypeAlias = "Contract | StrPath | PanderaSchema | Mapping[str, object]"
ContractLike: TypeAlias = "ContractSource | Sequence[ContractSource] | None"
"""A contract, its file, `"file.py:NAME"`, `"dbt"`, or a list of those, which all apply."""


def load_contract(
    source: ContractLike, *, table: str | tuple[str, ...] = (), dialect: str = UNNAMED
) -> Contract:
    """Read a contract of any format as a `Contract`.

    Args:
        source: The path of a native, ODCS or pandera YAML file; a `Contract`, or a pandera schema
            or model; or `file.py:NAME` for one of those objects in a Python file.
        table: Which table of an ODCS file to read: a name, or several to try in turn.
        dialect: The SQL dialect, for a contract that names none. A pandera schema ignores it.

    Raises:
        ContractError: The contract can't be read, or has a fault.
    """
    if isinstance(source, str | os.PathLike):
        if found := _PYTHON_OBJECT.fullmatch(str(source)):
            with python_object(user_path(found[1]), found[2]) as defined:
                return _from_object(defined, dialect)
        document = _read(Path(source))
        return _from_document(document, (table,) if isinstance(table, str) else table, dialect)
    return _from_object(source, dialect)


def load_all(path: str) -> list[Contract]:
    """Read the contract of every table in a file."""
    if not _PYTHON_OBJECT.fullmatch(path):
        document = _read(Path(path))
        if not _is_odcs(document):
            return [_from_document(document, ())]
        from dataraft_dbt.contracts.odcs.reader import odcs_tables

        return list(odcs_tables(document).values())
    return [load_contract(path)]


def is_odcs_file(path: str) -> bool:
    """Say whether a path is an ODCS file, the only kind that can describe several tables."""
    return not _PYTHON_OBJECT.fullmatch(path) and _is_odcs(read_yaml(Path(path), ContractError))


def describes_table(path: str, table: str) -> bool:
    """Say whether a file may describe this table. Only an ODCS file without it does not."""
    if not is_odcs_file(path):
        return True
    from dataraft_dbt.contracts.odcs.reader import table_names

    return table.lower() in table_names(read_yaml(Path(path), ContractError))


def convert_contract(source: ContractLike, to: str = "native", *, table: str | None = None) -> str:
    """Convert a contract to YAML of another format that gives the same verdicts, and return it.

    Args:
        source: A contract of any format, as for `load_contract`.
        to: `native` or `odcs`.
        table: Which table of an ODCS file to read, and the name of the table in the ODCS written.

    Raises:
        ContractError: The contract has a check in Python, which YAML can't hold.
    """
    contract = load_contract(source, table=table or ())
    if isinstance(contract, Combined):
        raise ContractError("This is several contracts. Convert each of its `parts` by itself.")
    if to == "odcs":
        from dataraft_dbt.contracts.odcs.writer import write_odcs

        stem = contract.id
        if isinstance(source, str | os.PathLike):
            stem = Path(source).name.partition(".")[0]
        return write_odcs(contract, table or stem or "table")
    if to != "native":
        raise ContractError(f"Can't write the format {to!r}. Choose native or odcs.")
    if coded := [rule.name for rule in contract.rules if rule.python or rule.dbt_test]:
        raise ContractError(
            f"These checks are code, which YAML can't hold: {', '.join(coded)}. Remove them, "
            "convert, and write them again as SQL rules."
        )
    return write_native(contract)


def _read(path: Path) -> Document:
    """Parse a contract's YAML. Refuse an empty file, another tool's format, or a likely slip."""
    document = read_yaml(path, ContractError)
    if document.data is None:
        advice = "Start a contract with `dataraft contract draft MODEL`."
        raise document.error((), f"the file is empty. {advice}")
    refuse_foreign(document)
    refuse_slips(document)
    return document


def _from_document(document: Document, table: tuple[str, ...], dialect: str = UNNAMED) -> Contract:
    """Read parsed YAML as an ODCS, a pandera or a native contract, by its keys."""
    if _is_odcs(document):
        from dataraft_dbt.contracts.odcs.reader import read_odcs

        return read_odcs(document, table, dialect)
    if isinstance(document.data, dict) and document.data.keys() & {"schema_type", "api"}:
        from dataraft_dbt.contracts.pandera.yaml_schema import read_pandera_yaml

        return read_pandera_yaml(document)
    return read_native(document, dialect)


def _is_odcs(document: Document) -> bool:
    """Say whether parsed YAML has the keys of an ODCS file."""
    return isinstance(document.data, dict) and bool(document.data.keys() & {"apiVersion", "kind"})


def _from_object(source: Any, dialect: str) -> Contract:
    """Read a `Contract`, or a pandera schema or model, as a validated contract."""
    if isinstance(source, Contract):
        contract = in_dialect(source, dialect)
        for part in parts_of(contract):
            validate(part)
        return contract
    ancestry = (source if isinstance(source, type) else type(source)).__mro__
    if any(ancestor.__module__.startswith("pandera.") for ancestor in ancestry):
        from dataraft_dbt.contracts.pandera.reader import read_pandera

        return read_pandera(source)
    raise ContractError(
        f"A {type(source).__name__} is not a contract. Pass a Contract, the path of a YAML file, "
        'a pandera schema or model, or "dbt".'
    )
