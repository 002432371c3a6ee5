"""Formats that people take for a contract and that we don't read, each with its way to one."""

from __future__ import annotations

from dataraft_dbt.documents.yaml_text import Document

_DRAFT = "Start a contract with `dataraft contract draft MODEL`, and write its checks there."


def refuse_foreign(document: Document) -> None:
    keys = set(document.data) if isinstance(document.data, dict) else set()
    if found := _recognised(keys):
        name, remedy = found
        raise document.error((), f"this is {name}, which can't be read as a contract. {remedy}")
    dtypes = [at for at in document.lines if at[:1] == ("columns",) and at[2:] == ("dtype",)]
    if dtypes and not keys & {"schema_type", "api"}:
        advice = "Write `type`, or for a pandera schema add the line `schema_type: dataframe`."
        raise document.error(dtypes[0], f"`dtype` is pandera's key. {advice}")


def _recognised(keys: set[str]) -> tuple[str, str] | None:
    if "apiVersion" in keys:
        return None
    if "dataContractSpecification" in keys or keys >= {"info", "models"}:
        return (
            "a Data Contract Specification file",
            "Convert it to ODCS with datacontract-cli 1.x: "
            "`datacontract export odcs FILE --output contract.odcs.yaml`.",
        )
    if any(key.startswith(("checks for ", "for each ")) for key in keys):
        return "a file of Soda checks (SodaCL)", _DRAFT
    if "dataset" in keys and keys & {"columns", "checks"} and "template_version" not in keys:
        return "a Soda data contract", _DRAFT
    if keys & {"models", "seeds", "snapshots", "sources"} and "columns" not in keys:
        return (
            "a dbt properties file",
            "Give `dbt` as the contract, or convert it: `dataraft contract convert dbt:MODEL`.",
        )
    if "expectations" in keys:
        return "a Great Expectations suite", _DRAFT
    if "$schema" in keys or keys >= {"type", "properties"}:
        return "a JSON Schema", _DRAFT
    return None
