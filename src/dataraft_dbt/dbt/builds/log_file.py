"""What dbt.log says of an invocation, where its artifacts are silent."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.dbt.project.flags import read_flags

_FILES = ("dbt.log", *(f"dbt.log.{number}" for number in range(1, 6)))  # newest first
_MAX_BYTES = 200_000_000  # of each file; dbt starts a new one at 10 MB
_HEADING = re.compile(rb"={20} [^\n|]{8,40} \| ([0-9a-fA-F-]{32,36}) ={20}")
_JSON_ID = re.compile(rb'"invocation_id": ?"([0-9a-fA-F-]{32,36})"')
_FAILED = re.compile(
    r"Command `[^`\n]*?([\w-]+)` failed at \d"  # dbt 1
    r"|Finished '([\w-]+)' with [^'\n]*\d errors? "  # dbt 2
)
_TARGET_PATH = re.compile(
    r"'target_path': '([^'\n]*)'"  # dbt 1
    r"|Compiled SQL for node \S+ at ([^\n]+?)[/\\]compiled[/\\]"  # dbt 2
)
_WROTE_RESULTS = re.compile(r"\]: Started parsing$", re.MULTILINE)  # dbt 2, even if parsing fails
_COMMAND = re.compile(r"Finished '([\w-]+)' |'invocation_command': ['\"]([^'\"\n]*)")
_TARGET = re.compile(
    r"Finished '(?:[\w-]+)' [^'\n]*for target '([^'\n]*)'"  # dbt 2
    r"|Concurrency: \d+ threads \(target='([^'\n]*)'\)"  # dbt 1
    r'|/\* \{"app": "dbt", [^\n]*"target_name": "([^"\n]*)"'  # the comment on each query
)
_PROFILE = re.compile(r'/\* \{"app": "dbt", [^\n]*"profile_name": "([^"\n]*)"')
_PROFILES_DIR = re.compile(r'(?:\]: |"msg":")Loading ([^\n"]*)profiles\.yml')


class Logged(Struct, frozen=True):
    """What dbt.log says of one invocation.

    A name is None unless the log gives exactly one, because runs side by side share the file.
    """

    command: str | None = None
    target: str | None = None
    profile: str | None = None
    profiles_dir: str | None = None
    target_path: str | None = None
    is_deferred: bool = False
    failed_command: str | None = None
    wrote_results: bool = False


def read_log(folders: Iterable[Path], invocation_id: str | None) -> Logged | None:
    """Read what is logged of an invocation, from the first of the folders whose log has it."""
    return next((_logged(text) for _, text in _sections_from(folders, invocation_id)), None)


def later_failures(folders: Iterable[Path], invocation_id: str | None) -> dict[str, Logged]:
    """Give the failed invocations that the log has after this one, by id and oldest first."""
    later = islice(_sections_from(folders, invocation_id), 1, None)
    return {key: _logged(text) for key, text in later if _FAILED.search(text)}


def _logged(text: str) -> Logged:
    """Parse one invocation's section of the log."""
    profiles_dir, target_path = _only(_PROFILES_DIR, text), _only(_TARGET_PATH, text)
    flags = read_flags((_only(_COMMAND, text) or "").split(), {})
    return Logged(
        command=flags.command or None,
        target=_only(_TARGET, text) or flags.target,
        profile=_only(_PROFILE, text),
        profiles_dir=profiles_dir if profiles_dir is None else profiles_dir or ".",
        target_path=flags.target_path if target_path in (None, "None") else target_path,
        is_deferred="Started deferring state" in text,
        failed_command=None if "` succeeded at " in text else _only(_FAILED, text),
        wrote_results=bool(_WROTE_RESULTS.search(text)),
    )


def _sections_from(folders: Iterable[Path], invocation_id: str | None) -> Iterator[tuple[str, str]]:
    """Yield the id and the logged text of this invocation, and of each later one."""
    wanted = str(invocation_id).encode()
    for folder in dict.fromkeys(folders) if invocation_id else ():
        content = b""
        for name in _FILES:
            try:
                if (folder / name).stat().st_size > _MAX_BYTES:
                    break
                content = (folder / name).read_bytes() + content
            except OSError:
                break
            if (start := content.rfind(b"| " + wanted + b" ====")) >= 0:
                yield from _text_sections(content, start, wanted)
                return
            if found := re.search(rb'"invocation_id": ?"' + re.escape(wanted), content):
                yield from _json_sections(content[content.rfind(b"\n", 0, found.start()) + 1 :])
                return


def _text_sections(content: bytes, start: int, key: bytes) -> Iterator[tuple[str, str]]:
    """Split a plain text log from `start` on into each invocation's id and text."""
    for heading in _HEADING.finditer(content, start):
        yield key.decode(), content[start : heading.start()].decode(errors="replace")
        start, key = heading.start(), heading[1]
    yield key.decode(), content[start:].decode(errors="replace")


def _json_sections(content: bytes) -> Iterator[tuple[str, str]]:
    """Group the lines of a JSON log by the invocation that each names."""
    lines = defaultdict(list)
    for line in content.splitlines():
        if found := _JSON_ID.search(line):
            lines[found[1]].append(line)
    for key, own in lines.items():
        yield key.decode(), b"\n".join(own).replace(rb"\"", b'"').decode(errors="replace")


def _only(pattern: re.Pattern[str], text: str) -> str | None:
    """Give what the pattern captures in the text, if all its matches agree."""
    names = {found[found.lastindex or 0] for found in pattern.finditer(text)}
    return names.pop() if len(names) == 1 else None
