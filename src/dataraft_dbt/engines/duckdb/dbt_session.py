"""Sessions like dbt's, in which its views and tests mean what they meant to it."""

from __future__ import annotations

import glob
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb

from dataraft_dbt.documents import working_directory
from dataraft_dbt.engines.duckdb import profile as steps
from dataraft_dbt.engines.duckdb.plugins import Plugins, query_plugins, register_filesystems
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.standard import literal, quote

# Settings of the caller's session that a view's values can depend on.
_INHERITED = ("TimeZone", "Calendar", "default_collation", "integer_division", "file_search_path")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\w+|:=|\S""", re.S)
_READER = re.compile(
    r"(?i)read_\w+|\w+_scan|parquet_\w+|sniff_csv|st_read\w*|glob|query|query_table"
)
# A macro may pass such a text on to a reader.
_LIKE_A_PATH = re.compile(
    r"(?i)[\w.]/|\.(csv|tsv|txt|parquet|\w*json\w*|xlsx|avro|arrow|gz|zst|duckdb|db)\Z"
)
_JOINS_TEXT = re.compile(r"(?i)\|\||\b(concat\w*|format|printf)\W?\(")
_NOT_RELATIVE = re.compile(r"[/\\~]|\w+:[/\\]")
_RELATIVE = r"(?![/\\~]|\w+:)[^'=]+"  # neither absolute, nor a URL or a connection string
_ATTACHED_FILE = re.compile(rf"(?:(?:ducklake|sqlite|duckdb):)+(?!\w+\Z){_RELATIVE}")
_ATTACHES_FILE = re.compile(
    rf"(?i)\battach\b[\w\s]*'(?:(?:ducklake|sqlite|duckdb):)*(?!:memory:){_RELATIVE}'"
)
_SETS_UP = re.compile(
    r"(?is)(\s|--[^\n]*\n|/\*((?!\*/).)*\*/)*"
    r"(set|load|attach|create\s+(or\s+replace\s+)?(temporary\s+)?secret)\b"
)
_moving = threading.RLock()


class LikeDbt:
    """Repeats on our connection what dbt's profile and hooks set up on dbt's.

    A caller's database must stay as it was, so on a caller's connection only session settings are
    applied.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        *,
        is_ours: bool,
        profile: Mapping[str, Any],
        project: Path | None = None,
        hooks: Sequence[str] = (),
    ) -> None:
        self._connection, self._is_ours = connection, is_ours
        self.profile, self._project, self._hooks = profile, project, hooks
        self._plugins: Plugins | None = None
        self._paths: set[str] | None = None

    def load_extensions(self, session: Session) -> None:
        """Load the profile's extensions, if the connection is ours."""
        if self._is_ours:
            set_up(session, steps.extensions(self.profile))

    def prepare(self, session: Session) -> None:
        """Set up, once and in dbt's order, the extensions, secrets, plugins and attachments.

        Only views, tests and other databases need them.
        """
        if self._is_ours and not self._plugins:
            with self.in_project(session, "\n".join(self._hooks)):
                self.load_extensions(session)
                set_up(session, steps.secrets(self.profile))
                register_filesystems(self._connection, self.profile)
                plugins = Plugins(self._connection, self.profile, self._project or Path.cwd())
                set_up(session, steps.attachments(self.profile))
                self._repeat_hooks()
            self._plugins, self._paths = plugins, None

    def _repeat_hooks(self) -> None:
        """Run again those statements of dbt's hooks whose effect ended with dbt's process.

        As in dbt, a cursor of their own keeps their session settings from the tests.
        """
        with closing(self._connection.cursor()) as cursor:
            statements = []
            for hook in self._hooks:
                with suppress(duckdb.Error):  # an extension's syntax
                    statements += cursor.extract_statements(hook)
            for statement in statements:
                if _SETS_UP.match(statement.query):
                    with suppress(duckdb.Error):  # such as an attachment that is there
                        cursor.execute(statement.query)

    def configure(self, session: Session, *, is_test: bool = False) -> None:
        """Give a session dbt's settings. For a view, the caller's own settings come first."""
        if self._plugins and (path := steps.other_default(self.profile)):
            session.run(f"use {quote(steps.name_of_file(path))}")
        inherits = not self._is_ours and not (is_test and self.profile)
        inherited = self._set_by_caller(session) if inherits else {}
        for assignment in steps.options(self.profile):
            with suppress(QueryError):  # those of the whole database don't change a value
                session.run(f"set session {assignment}")
        for what, assignment in steps.settings(self.profile):
            self._set(session, what, assignment)
        for name, value in inherited.items():
            session.run(f"set session {name} = {literal(value)}")
        if self._plugins:
            self._plugins.configure(session.cursor)
        self.find_project_files(session)
        session.run("set session enable_progress_bar = false")

    def _set_by_caller(self, fresh: Session) -> dict[str, Any]:
        """Give the settings that the caller's connection has changed from a fresh session's."""
        asked = "select " + ", ".join(f"current_setting('{name}')" for name in _INHERITED)
        [theirs], [defaults] = self._connection.execute(asked).fetchall(), fresh.run(asked)
        return {
            n: v for n, v, usual in zip(_INHERITED, theirs, defaults, strict=True) if v != usual
        }

    def _set(self, session: Session, what: str, assignment: str) -> None:
        """Apply a setting to the session, or globally if it must be and the database is ours."""
        try:
            session.run(f"set session {assignment}")
        except QueryError:  # some, such as memory_limit, belong to the whole database
            if self._is_ours:
                set_up(session, [(what, f"set {assignment}")])

    def find_project_files(self, session: Session) -> None:
        """Add the project's folder to the session's search path for files."""
        # An external model is a view over a path that is relative to dbt's working directory.
        if self._project and not self._lacks_search_path:
            session.run(
                "set session file_search_path = concat_ws(',', "
                f"nullif(current_setting('file_search_path'), ''), {literal(str(self._project))})"
            )

    @contextmanager
    def in_project(self, session: Session, sql: str = "") -> Iterator[None]:
        """Make relative paths in views and tests lead from the project's folder, for one block.

        DuckDB takes a relative path from the working directory before any search path.

        So we move to the project where a path needs that, but never under another's thread.
        """
        with _moving:  # a thread of our own may have left it for a moment
            if self._project and self._project != Path.cwd():
                paths = self._paths_in_database(session) | _paths_in(sql)
                if not working_directory.is_shared():
                    if paths or self._may_use_the_folder:
                        with working_directory.moved_to(self._project):
                            yield
                        return
                elif need := self._need_of_the_folder(paths):
                    raise ConfigError(
                        f"{need}, so DuckDB must run in {self._project}. This process has other "
                        "threads, whose working directory must not change. Start it in that "
                        "folder, run the `dataraft` command, or make the path absolute."
                    )
        yield

    def _paths_in_database(self, session: Session) -> set[str]:
        """Give the texts in the database's views and macros that may be relative paths."""
        if self._paths is None:
            definitions = session.run(
                "select sql from duckdb_views() where not internal union all select "
                "macro_definition from duckdb_functions() where not internal"
            )
            self._paths = {path for (text,) in definitions for path in _paths_in(text or "")}
        return self._paths

    def _need_of_the_folder(self, paths: set[str]) -> str | None:
        """Say why a relative path would lead elsewhere from here than it did for dbt,
        or give None.
        """
        if any(map(_ATTACHED_FILE.fullmatch, self._attached)):
            return "The dbt profile attaches a relative path"
        if any(map(_ATTACHES_FILE.search, self._hooks)):
            return "A hook of dbt's attaches a relative path"
        if paths and (self._lacks_search_path or not os.access(".", os.R_OK)):
            return "A view or a test reads a relative path, which no search path can lead to"
        if any(next(glob.iglob(path, recursive=True), None) for path in paths):  # noqa: PTH207
            return "A view or a test reads a relative path that the working directory also has"
        return None

    @cached_property
    def _attached(self) -> set[str]:
        """The paths that the profile attaches, besides the lake's own."""
        attached = {entry["path"] for entry in self.profile.get("attach") or []}
        return attached - {steps.lake_file(self.profile)}

    @cached_property
    def _lacks_search_path(self) -> bool:
        """Whether `file_search_path` is unusable: the folder has a comma, or the user
        has set it.
        """
        return (
            "," in str(self._project)
            or "file_search_path" in map(str.lower, self.profile.get("settings") or {})
            or any("file_search_path" in hook.lower() for hook in self._hooks)
        )

    @cached_property
    def _may_use_the_folder(self) -> bool:
        """Whether an attachment, hook, plugin or filesystem might resolve a relative path."""
        return bool(
            any(path.startswith(("ducklake:", "sqlite:", "duckdb:")) for path in self._attached)
            or any(re.search(r"(?i)\battach\b", hook) for hook in self._hooks)
            or query_plugins(self.profile)
            or self.profile.get("filesystems")
        )


def _paths_in(sql: str) -> set[str]:
    """Find the quoted texts in SQL that may be relative paths, as glob patterns."""
    tokens = _TOKEN.findall(sql)
    quoted = [token[1:-1] for token in tokens if token[0] in "'\""]
    texts = {*_given_to_readers(tokens), *filter(_LIKE_A_PATH.search, quoted)} - {""}
    ending = "*" if _JOINS_TEXT.search(sql) else ""
    return {text + ending for text in texts if not _NOT_RELATIVE.match(text)}


def _given_to_readers(tokens: Sequence[str]) -> Iterator[str]:
    """Yield the quoted texts in calls of functions that read files, except options' values."""
    depth = 0
    for before, token in pairwise(tokens):
        if token == "(" and (depth or _READER.fullmatch(before.strip('"'))):
            depth += 1
        elif token == ")" and depth:
            depth -= 1
        elif token[0] in "'\"" and depth and before != "=":
            yield token[1:-1]


def set_up(session: Session, statements: Iterable[steps.Step]) -> None:
    """Run statements of the profile's setup. An error names the step, and never quotes it."""
    for what, statement in statements:
        try:
            session.run(statement)
        except QueryError:
            raise steps.cannot_set_up(what) from None
