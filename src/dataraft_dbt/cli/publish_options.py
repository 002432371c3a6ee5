"""The options that `publish` shares with `check`, `run` and `cloud publish`, and their values."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

import dataraft_dbt as dr
from dataraft_dbt.cli.shared import Options, pairs

DATING_KEYS = ("business_date", "backfill")
DEFINITION_KEYS = ("layer", "code_version", "version")


def add_models(parser: ArgumentParser, default: str) -> None:
    """Add the arguments that choose models and their contracts. `default` words the choice."""
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"A name or unique id. By default, {default}.")
    add_select(parser, "Take the marked models that this dbt selector names.")
    add(
        "--contract",
        action="append",
        metavar="FILE",
        help="Use this contract instead of the model's own: a file, or `dbt` for the model's dbt "
        "tests. Repeat it to apply several.",
    )


def add_select(parser: ArgumentParser, meaning: str) -> None:
    """Add `--select`, which takes dbt's selectors as dbt does. `meaning` is its help."""
    parser.add_argument(
        "--select", "-s", nargs="+", action="extend", metavar="SELECTOR", help=meaning
    )


def refuse_models_with_selector(arguments: Namespace) -> None:
    """Refuse a command line that has both models and `--select`."""
    if arguments.models and arguments.select:
        raise dr.ConfigError("Give either the models or --select, not both.")


def named_models(arguments: Namespace) -> dict[str, list[str] | None] | None:
    """Give each model that the command line names with its contracts, or None if it names none."""
    refuse_models_with_selector(arguments)
    if arguments.contract and not arguments.models:
        raise dr.ConfigError("--contract needs the models that it is for. Name them.")
    return dict.fromkeys(arguments.models, arguments.contract) or None


def add_bundle(parser: ArgumentParser) -> None:
    """Add `--bundle`."""
    parser.add_argument(
        "--bundle",
        metavar="NAME",
        help="Name the bundle, so that consumers can ask for its assets together.",
    )


def add_waive(parser: ArgumentParser) -> None:
    """Add `--waive`."""
    parser.add_argument(
        "--waive",
        action="append",
        metavar="CHECK=REASON",
        help="Don't let this check block the release. Write `ASSET:CHECK=REASON` to waive it for "
        "one asset only. Repeat it for more checks.",
    )


def waivers(arguments: Namespace) -> dict[str, str]:
    """Give the reason for each check that `--waive` names."""
    return pairs(arguments.waive, '--waive "key=the reason"')


def add_dating(options: Options) -> None:
    """Add `--business-date` and `--backfill`."""
    add = options.add_argument
    add("--business-date", metavar="DATE", help="The day that the data is about, as `2026-03-01`.")
    add(
        "--backfill",
        action="store_true",
        help="Allow an earlier business date, and store that release without making it current.",
    )


def add_partial(options: Options) -> None:
    """Add `--partial` and `--no-partial`."""
    options.add_argument(
        "--partial",
        action=BooleanOptionalAction,
        help="After a failure, still release the assets that it doesn't affect. The default is "
        "the `partial` setting in `dataraft.yml`.",
    )


def add_publication_options(parser: ArgumentParser) -> None:
    """Add the options of every command that publishes."""
    add_waive(parser)
    add_partial(parser)
    add_dating(parser)
    parser.add_argument(
        "--idempotency-key",
        metavar="KEY",
        help="Make a retry safe: if this key has already published, show that run again.",
    )


def publication_options(arguments: Namespace) -> dict[str, Any]:
    """Give the values of `add_publication_options` as keyword arguments for the library."""
    options = {key: getattr(arguments, key) for key in (*DATING_KEYS, "idempotency_key", "partial")}
    return options | {"waive": waivers(arguments), "stop_on_failure": False}


def add_definition_options(options: Options) -> None:
    """Add the options that define an asset: its layer and its versions."""
    add = options.add_argument
    add("--layer", help="The schema of the release's own view. It must be one of the `layers`.")
    add(
        "--code-version",
        metavar="TEXT",
        help="Identify the model's code. By default, a hash of the model and all upstream of it.",
    )
    add(
        "--version",
        metavar="TEXT",
        help="Identify the asset's definition. By default, a hash of its name, model, layer, "
        "code and contract.",
    )


def definition_options(arguments: Namespace) -> dict[str, Any]:
    """Give the values of `add_definition_options` as keyword arguments for the library."""
    return {key: getattr(arguments, key) for key in DEFINITION_KEYS}
