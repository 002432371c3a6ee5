"""Which files an asset's contracts are in."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dataraft_dbt.contracts.loader import ContractSource
from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.project.nodes import default_asset
from dataraft_dbt.documents.paths import StrPath, user_path
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.publication.request.asset import Asset

_NAME = "{name}"
_ONE_FILE = re.compile(r"(?i)(?!.*\.ya?ml\s)[^,;\\]*\.(ya?ml|json|py:\w+)")


def sources_of(asset: Asset, project: Path | None) -> list[ContractSource]:
    """List an asset's contracts, with each path in full, and without the `{name}` files that it
    lacks.
    """
    sources: list[ContractSource] = []
    absent: list[Path] = []
    for source in asset.contract_sources:
        if not isinstance(source, str | os.PathLike) or source == "dbt":
            sources.append(source)
        elif _NAME not in str(source):
            sources.append(_places(asset, source, project)[0])
        else:
            # Each version of a model may have a file of its own.
            names = dict.fromkeys([default_asset(asset.node), asset.node.name])
            named = (str(source).replace(_NAME, name) for name in names)
            places = [place for path in named for place in _places(asset, path, project)]
            if found := [place for place in places if os.path.lexists(file_of(place))]:
                sources.append(found[0])
            else:
                absent += map(file_of, places)
    read = [file_of(one).resolve() for one in sources if isinstance(one, str | os.PathLike)]
    for file in absent:
        _refuse_a_near_miss(file, read)
    return sources


def refuse_misplaced(
    asset: Asset, manifest: Manifest, project: Path | None, read: Sequence[ContractSource]
) -> None:
    """Raise if a `{name}` file is missing because its folder is wrong, or it has the
    asset's name.
    """
    for path in (str(one) for one in asset.contract_sources if isinstance(one, str | os.PathLike)):
        if _NAME not in path:
            continue
        folder = Path(path.partition(_NAME)[0] + _NAME).parent
        if not _ONE_FILE.fullmatch(Path(path).relative_to(folder).as_posix()):
            raise ConfigError(
                f"{asset.node.unique_id} names the contract {path!r}, which is not the path of one "
                'YAML file. Write it with /, and several as a list: [dbt, "contracts/{name}.yml"].'
            )
        if not any(Path(place).is_dir() for place in _places(asset, folder, project)):
            raise ConfigError(
                f"{asset.node.unique_id} names the contract {path}, but there is no folder "
                f"{folder}. Correct the path, or make the folder."
            )
        # A renamed model keeps its asset's name, and its file is easily left behind.
        if (name := asset.marking.asset) and name not in manifest.relations_by_name:
            left, own = (
                _places(asset, path.replace(_NAME, one), project)[0]
                for one in (name, default_asset(asset.node))
            )
            if file_of(left).exists() and left not in read and own not in read:
                raise ConfigError(
                    f"{file_of(left)} is not read: {_NAME} stands for the model, not its asset. "
                    f"Rename it {file_of(own)}."
                )


def file_of(contract: StrPath) -> Path:
    """The path without the `:NAME` of an object in a Python file."""
    return user_path(re.sub(r"(?<=\.py):\w+$", "", str(contract)))


def _places(asset: Asset, path: StrPath, project: Path | None) -> list[StrPath]:
    """List the places where a contract's path may lead, best first."""
    if asset.given_contract is not None:
        places = [path, project / path] if project else [path]
        return sorted(places, key=lambda place: not file_of(place).exists())
    if project is None and not Path(path).is_absolute():
        raise ConfigError(
            f"{asset.node.unique_id} names the contract {path}, but its dbt project isn't at "
            "hand. Give the project's folder, or pass the contract."
        )
    return [(project or Path()) / path]


def _refuse_a_near_miss(wanted: Path, read: Sequence[Path]) -> None:
    """Raise if a missing file has a namesake that differs only in its capitals or its extension."""

    def loosely(name: str) -> str:
        return re.sub(r"\.ya?ml$", "", name.lower())

    try:
        names = os.listdir(wanted.parent)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise ConfigError(f"Can't read {wanted.parent}: {error.strerror}. Check it.") from None
    for name in names:
        if loosely(name) == loosely(wanted.name):
            file = wanted.parent / name
            if not file.is_dir() and file.resolve() not in read:
                raise ConfigError(f"{file} is not read. Rename it {wanted.name}, or list its path.")
