"""A digest of all that decides how dbt parses a project, to tell without dbt that none changed."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dataraft_dbt.dbt.project.env_file import nearest_env_file
from dataraft_dbt.dbt.project.flags import Flags
from dataraft_dbt.dbt.project.folders import PROFILES_FILE, project_paths

TABLE_FOLDERS = {f"{kind}-paths": f"{kind}s" for kind in ("model", "snapshot", "seed", "macro")}
ALL_FOLDERS = TABLE_FOLDERS | {"test-paths": "tests", "packages-install-path": "dbt_packages"}

_SECRET = "DBT_ENV_SECRET"  # which dbt lets no model read
_CODE = (".yml", ".yaml", ".sql", ".py")
_ENV_VAR = re.compile(rb"""env_var\(\W+(\w+)""")


def code_of(project: Path, folders: Mapping[str, str]) -> dict[Path, bytes]:
    """Read a project's top-level code, its `.env`, and the folders that these settings name."""
    places = [folder for listed in project_paths(project, folders).values() for folder in listed]
    # `dbt deps` links a local package, and `rglob` follows no link.
    places += [link for folder in places for link in folder.glob("*") if link.is_symlink()]
    found = [*project.iterdir(), *(file for folder in places for file in folder.rglob("*"))]
    files = sorted(file for file in found if file.suffix in _CODE and file.is_file())
    if (variables := nearest_env_file(project)) and os.access(variables, os.R_OK):
        files.append(variables)
    return {file: file.read_bytes() for file in files}


def digest_of_inputs(
    code: Mapping[Path, bytes], profiles: Path, flags: Flags, environ: Mapping[str, str]
) -> str:
    """Hash a project's code, its profile, the variables that they read, and dbt's options."""
    texts = {**code, profiles / PROFILES_FILE: (profiles / PROFILES_FILE).read_bytes()}
    names = {name.decode() for text in texts.values() for name in _ENV_VAR.findall(text)}
    values = [environ.get(name) for name in sorted(names) if not name.startswith(_SECRET)]
    inputs = (flags.target, flags.profile, flags.vars, values, list(texts.items()))
    return hashlib.sha256(repr(inputs).encode()).hexdigest()
