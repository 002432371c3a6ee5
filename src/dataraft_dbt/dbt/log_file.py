"""What dbt.log says of an invocation, where its artifacts are silent."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.dbt.flags import read_flags

_FILES = ("dbt.log", *(f"dbt.log.{number}" for number in range(1, 6)))  # newest first
_MAX_BYTES = 200_000_000  # of each file; dbt starts a new one at 10 MB
_HEADING = re.compile(rb"={20} [^\n|]{8,40} \| [0-9a-fA-F-]{32,36} ={20}")
_COMMAND = re.compile(r"Finished '([\w-]+)' |'invocation_command': ['\"]([^'\"\n]*)")
_TARGET = re.compile(
    r"Finished '(?:[\w-]+)' [^'\n]*for target '([^'\n]*)'"  # dbt 2
    r"|Concurrency: \d+ threads \(target='([^'\n]*)'\)"  # dbt 1
    r'|/\* \{"app": "dbt", [^\n]*"target_name": "([^"\n]*)"'  # the comment on each query
)
_PROFILE = re.compile(r'/\* \{"app": "dbt", [^\n]*"profile_name": "([^"\n]*)"')
_PROFILES_DIR = re.compile(r'(?:\]: |"msg":")Loading ([^\n"]*)profiles\.yml')


class Logged(Struct, frozen=True):
    """Each name is None unless the log gives just one: runs side by side share the file."""

    command: str | None = None
    target: str | None = None
    profile: str | None = None
    profiles_dir: str | None = None
    is_deferred: bool = False


def read_log(folders: Iterable[Path], invocation_id: str | None) -> Logged | None:
    """From the first of the folders whose log has the invocation."""
    for folder in dict.fromkeys(folders) if invocation_id else ():
        if text := _section(folder, str(invocation_id).encode()):
            profiles_dir = _only(_PROFILES_DIR, text)
            flags = read_flags((_only(_COMMAND, text) or "").split(), {})
            return Logged(
                command=flags.command or None,
                target=_only(_TARGET, text) or flags.target,
                profile=_only(_PROFILE, text),
                profiles_dir=profiles_dir if profiles_dir is None else profiles_dir or ".",
                is_deferred="Started deferring state" in text,
            )
    return None


def _section(folder: Path, wanted: bytes) -> str | None:
    content = b""
    for name in _FILES:
        try:
            if (folder / name).stat().st_size > _MAX_BYTES:
                return None
            content = (folder / name).read_bytes() + content
        except OSError:
            return None
        if (start := content.rfind(b"| " + wanted + b" ====")) >= 0:
            following = _HEADING.search(content, start)
            return content[start : following and following.start()].decode(errors="replace")
        # In a log of JSON, each line names its invocation.
        if re.search(rb'"invocation_id": ?"' + re.escape(wanted), content):
            lines = b"\n".join(line for line in content.splitlines() if wanted in line)
            return lines.replace(rb"\"", b'"').decode(errors="replace")
    return None


def _only(pattern: re.Pattern[str], text: str) -> str | None:
    names = {found[found.lastindex or 0] for found in pattern.finditer(text)}
    return names.pop() if len(names) == 1 else None
