"""A seed's digest. dbt's own moves with line endings, and for a file over 1 MiB is its path."""

from __future__ import annotations

import codecs
import hashlib
from pathlib import Path

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.builds.build_result import BuildResult


def seed_digest(build: BuildResult, seed: Node) -> tuple[str, str | None]:
    """Give a seed's digest, and a warning if that may not describe the rows that dbt loaded."""
    content, modified_at = _read(build.project_dir, build.manifest, seed)
    if seed.checksum.name != "path":
        # A file that was edited after the build is not the one to describe.
        is_as_built = content is not None and _sha256(content) == seed.checksum.checksum
        return _normalised(content or b"") if is_as_built else seed.checksum.checksum, None
    too_large = f"{seed.unique_id} is too large for dbt to hash, and its file"
    if content is None:
        return "", f"{too_large} is not at hand: code_version does not follow its rows."
    if modified_at > build.generated_at.timestamp():
        warning = f"{too_large} is newer than the build: code_version follows the file as it is."
        return _normalised(content), warning
    return _normalised(content), None


def seed_has_rows(project: Path | None, manifest: Manifest, seed: Node) -> bool:
    """Say whether a seed may have rows. False means that its file has only a header."""
    content, _ = _read(project, manifest, seed)
    return content is None or len(content.strip().splitlines()) > 1


def _read(project: Path | None, manifest: Manifest, seed: Node) -> tuple[bytes | None, float]:
    """Read a seed's file and its time of change, or give None and 0 if it isn't at hand."""
    if project is None:
        return None, 0
    roots = [project]
    if seed.package_name != manifest.project_name:
        roots = [project / "dbt_packages" / seed.package_name]
        roots += [project / Path(seed.root_path)] if seed.root_path else []
    for root in roots:
        path = root / seed.original_file_path.replace("\\", "/")
        try:
            return path.read_bytes(), path.stat().st_mtime
        except OSError:
            continue
    return None, 0


def _normalised(content: bytes) -> str:
    """Hash a seed's bytes without a byte-order mark, and with CRLF as LF."""
    return _sha256(content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))


def _sha256(content: bytes) -> str:
    """Hash bytes as dbt does, so a plain file has one digest with or without its project."""
    return hashlib.sha256(content.strip()).hexdigest()
