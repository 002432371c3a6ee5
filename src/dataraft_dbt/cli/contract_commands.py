"""`dataraft contract ...`: writing contracts, and reviewing changes to them."""

from __future__ import annotations

import json
from argparse import Namespace
from pathlib import Path

import dataraft_dbt as dr
from dataraft_dbt.cli import shared
from dataraft_dbt.cli.publish_options import add_select
from dataraft_dbt.cli.shared import (
    DONE,
    FAILED,
    Commands,
    Reply,
    add_command,
    add_described,
    deliver,
)

_FORMATS = "native, ODCS or pandera YAML, or `schemas.py:NAME` for a pandera schema"
_TABLE = "The table to take from an ODCS file that has several."


def register(commands: Commands) -> None:
    """Add the `contract` commands to the parser."""
    parser = add_described(commands, "contract", "Draft, lint, compare and convert contracts.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    drafting = add_command(commands, "draft", draft)
    add = drafting.add_argument
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help="A name or unique id. By default, the marked models.",
    )
    add_select(drafting, "Take the models that this dbt selector names, whether marked or not.")
    add(
        "--output",
        "-o",
        metavar="PATH",
        help="Write a file for one model, or a folder for any number. A new path with no extension "
        "is a folder. Without this option, one model's draft is printed.",
    )

    add = add_command(commands, "lint", lint, lake=False).add_argument
    add("files", nargs="+", metavar="FILE", help=f"A contract: {_FORMATS}.")

    add = add_command(commands, "diff", diff, lake=False).add_argument
    add("old", metavar="OLD", help=f"The contract before the change: {_FORMATS}.")
    add("new", metavar="NEW", help="The contract after the change.")
    add("--table", help=_TABLE)

    add = add_command(commands, "convert", convert).add_argument
    add("file", metavar="FILE", help=f"A contract: {_FORMATS}. `dbt:MODEL` is a model's dbt tests.")
    add(
        "--to", choices=("native", "odcs"), default="native", help="The format. By default, native."
    )
    add("--table", help=f"{_TABLE} It also names the table in ODCS output.")
    add(
        "--output", "-o", type=Path, metavar="FILE", help="Write this new file instead of printing."
    )

    add_command(commands, "schema", schema, lake=False)


def draft(arguments: Namespace) -> Reply:
    """Write a first contract for a model.

    The draft has the table's columns and types, and dbt's descriptions and tests. What was merely
    observed in the data is offered in comments. A draft never replaces a file.
    """
    from dataraft_dbt.documents.paths import user_path, write_text
    from dataraft_dbt.publication.contract_draft import chosen, drafts_of

    output = user_path(arguments.output) if arguments.output else None
    is_folder = output and (output.is_dir() or not output.suffix or arguments.output.endswith("/"))
    if not is_folder:
        if len(arguments.models) != 1:
            raise dr.ConfigError("Name one model, or give --output a folder for several drafts.")
        _refuse_to_overwrite(output)
    lake, compiled = shared.lake_and_project(arguments)
    profiles = arguments.profiles_dir and arguments.profiles_dir.resolve()
    where = {"--target": lake.target, "--profiles-dir": profiles}
    if arguments.select:
        from dataraft_dbt.dbt.commands.selection import state_of

        where["--state"] = state_of(compiled.build)
    models = chosen(compiled, arguments.models or None, arguments.select, where)
    if not (output and is_folder):
        [text] = drafts_of(lake, compiled, models).values()
        return deliver(text, output, "yaml")
    files = {name: output / f"{name}.yml" for name in models}
    kept = [file for file in files.values() if file.exists()]
    new = {name: node for name, node in models.items() if files[name] not in kept}
    drafts = drafts_of(lake, compiled, new)
    written = [write_text(files[name], text) for name, text in drafts.items()]
    lines = [f"Wrote {files[name]}." for name in drafts]
    lines += [f"Left {file} as it is." for file in kept]
    return Reply("\n".join(lines), {"written": written, "kept": [f.resolve() for f in kept]})


def lint(arguments: Namespace) -> Reply:
    """Report each mistake in contract files, with its line."""
    from dataraft_dbt.checks.lint import certain_faults
    from dataraft_dbt.contracts.loader import load_all

    lines, data = [], []
    for file in arguments.files:
        try:
            contracts = load_all(file)
            if faults := [fault for contract in contracts for fault in certain_faults(contract)]:
                raise dr.ContractError("\n".join(f"{file}: {fault}" for fault in faults))
        except dr.ContractError as error:
            lines.append(str(error))
            data.append({"file": file, "ok": False, "error": str(error)})
            continue
        rules = [rule for contract in contracts for rule in contract.rules]
        stuck = [rule.name for rule in rules if rule.unsupported]
        columns = sum(len(contract.columns) for contract in contracts)
        lines.append(
            f"{file}: ok (tables: {len(contracts)}, columns: {columns}, rules: {len(rules)})"
        )
        lines += [f"  {name} can't run, and stops a publication until waived" for name in stuck]
        data.append({"file": file, "ok": True, "unsupported": stuck})
    return Reply("\n".join(lines), data, DONE if all(item["ok"] for item in data) else FAILED)


def diff(arguments: Namespace) -> Reply:
    """Say whether a change to a contract would break consumers.

    It needs no database, and exits 1 if the change would block a publication.
    """
    import msgspec

    from dataraft_dbt.contracts.loader import describes_table

    table = arguments.table
    if table and not describes_table(arguments.old, table):
        raise dr.ConfigError(f"{arguments.old} has no table {table!r}. Check the name.")
    old = dr.load_contract(arguments.old, table=table or ())
    is_gone = table and not describes_table(arguments.new, table)
    new = None if is_gone else dr.load_contract(arguments.new, table=table or ())
    found = dr.compare_contracts(old, new)
    verdict = "Nothing breaks." if not found.breaking else "Allowed: the major version rose."
    if found.blocks:
        verdict = "Blocked: raise the contract's major version, or waive breaking_change."
    data = {"blocks": found.blocks} | msgspec.structs.asdict(found)
    return Reply("\n".join([*found.sentences(), verdict]), data, FAILED if found.blocks else DONE)


def convert(arguments: Namespace) -> Reply:
    """Write a contract of any format as a native or an ODCS one."""
    from dataraft_dbt.contracts.loader import convert_contract

    _refuse_to_overwrite(arguments.output)
    source, table = arguments.file, arguments.table
    if source.startswith("dbt:"):
        from dataraft_dbt.dbt.artifacts.manifest import read_manifest
        from dataraft_dbt.dbt.contracts.native_export import portable_contract
        from dataraft_dbt.dbt.project.nodes import resolve_node

        manifest = read_manifest(shared.artifacts_of(arguments))
        node = resolve_node(manifest, source.removeprefix("dbt:"))
        source, table = portable_contract(manifest, node), table or node.alias
    return deliver(convert_contract(source, arguments.to, table=table), arguments.output, "yaml")


def schema(arguments: Namespace) -> Reply:
    """Print the JSON Schema of the native format, for editors."""
    from dataraft_dbt.contracts.json_schema import json_schema

    return Reply(json.dumps(json_schema(), indent=2), json_schema())


def _refuse_to_overwrite(output: Path | None) -> None:
    """Refuse an output file that exists."""
    if output and output.exists():
        raise dr.ConfigError(
            f"{output} exists, and may hold work. Remove it, or name another file."
        )
