"""A node's `meta.dataraft`, merged key by key from every place in which dbt lets it be set.

dbt replaces the whole value at each place, and its manifest keeps only the last. So the places
before the last are read from the project's files.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import force_setattr

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.project.folders import PROJECT_FILE, find_package
from dataraft_dbt.documents.yaml_text import Document, Location, read_yaml
from dataraft_dbt.errors import ConfigError, DataraftError

_KEY = "dataraft"
_CONFIG_CALL = re.compile(r"\bconfig\s*\(")
_META = re.compile(r"\bmeta\b")
_SWITCH = re.compile(r"\{\{[^{}]*\|\s*as_bool\s*\}\}")


class Unknown(NamedTuple):
    """Stands for a marking that can't be worked out."""

    reason: str


class _Setting(NamedTuple):
    """A `meta.dataraft` as it is written, at a place in a file."""

    value: Any
    file: str
    place: Location = ()


def inherit_markings(manifest: Manifest, project: Path) -> None:
    """Set each marked node's `whole_marking`, if the folder holds the project."""
    if not (project / PROJECT_FILE).is_file():
        return
    places = _Places(manifest, project)
    for node in manifest.relations:
        if (last := node.meta.get(_KEY)) is True or isinstance(last, dict):
            try:
                whole: Any = places.merged(node, {} if last is True else last)
            except DataraftError as error:
                whole = Unknown(str(error))
            force_setattr(node, "whole_marking", whole)


class _Places:
    """Finds the `meta.dataraft` settings of a node in the project's files.

    Each file is read once, and parsed only if it has the word `dataraft`.
    """

    def __init__(self, manifest: Manifest, project: Path) -> None:
        self._manifest, self._project = manifest, project
        self._documents: dict[Path, Document | None] = {}
        self._folders = {manifest.project_name: project}

    def merged(self, node: Node, last: dict[str, Any]) -> dict[str, Any]:
        """Merge a node's settings key by key. `last` is the one that dbt kept, and it wins.

        A `true` or `false` on the way sets no key, and clears none.
        """
        whole = dict(last)
        for setting in reversed(self._settings(node)):
            value = setting.value
            if isinstance(value, dict):
                value = {key: item for key, item in value.items() if key not in whole}
            if _is_template(value) and not _SWITCH.fullmatch(str(value)):
                value = self._rendered(setting)
            if isinstance(value, dict):
                whole = value | whole
        return whole

    def _settings(self, node: Node) -> list[_Setting]:
        """List a node's settings in dbt's order, in which the root project overrides a package."""
        root = self._manifest.project_name
        found = list(self._of_folders(node, node.package_name))
        overrides = list(self._of_folders(node, root)) if node.package_name != root else []
        in_code = self._may_be_set_in_code(node)
        if node.patch_path and (overrides or in_code or node.version is not None):
            found += self._of_properties(node)
        if overrides and in_code:
            found += _of_config_calls(node)
        return found + overrides

    def _of_folders(self, node: Node, package: str) -> Iterator[_Setting]:
        """Yield the settings that a package's dbt_project.yml gives the node's folders."""
        if (document := self._document(self._folder(package) / PROJECT_FILE)) is None:
            return
        level: Any = document.data
        path = (f"{node.resource_type}s", *node.fqn)
        for depth, name in enumerate(path, 1):
            if not isinstance(level := _member(level, name), dict):
                return
            for key, meta in level.items():
                if key.startswith("+") and key[1:].strip() == "meta":
                    yield from _in_meta(meta, document.name, path[:depth])

    def _of_properties(self, node: Node) -> Iterator[_Setting]:
        """Yield the settings in the YAML file that describes the node."""
        package, _, path = (node.patch_path or "").replace("\\", "/").rpartition("://")
        file = self._folder(package or node.package_name) / path
        if not package and not file.exists():  # dbt 2 gives a package's from the root project
            file = self._project / path
        if (document := self._document(file)) is None:
            return
        for entry in _items(_member(document.data, f"{node.resource_type}s")):
            if _member(entry, "name") == node.name:
                versions = _items(entry.get("versions"))
                own = [one for one in versions if str(_member(one, "v")) == str(node.version)]
                for depth, level in enumerate([entry, *own]):
                    meta = _member(level.get("config"), "meta") or level.get("meta")
                    yield from _in_meta(meta, document.name, (node.unique_id, depth))

    def _may_be_set_in_code(self, node: Node) -> bool:
        """Say whether the node's code or its macros may call `config()` with `meta`."""
        macros = self._manifest.macros_from(node.depends_on.macros)
        texts = [node.raw_code or "", *(macro.macro_sql for macro in macros)]
        return any(map(_CONFIG_CALL.search, texts)) and any(map(_META.search, texts))

    def _rendered(self, setting: _Setting) -> Any:
        """Give a setting with Jinja as dbt rendered it, or refuse if the manifest lacks that.

        Only dbt can render it, since only dbt had the target, the vars and the environment.
        """
        if (key := (setting.file, setting.place)) not in self._kept_by_dbt:
            raise ConfigError(
                f"It inherits Jinja from a `meta.dataraft` in {setting.file}, and dbt kept no "
                "record of the result. Write that without Jinja, or repeat its keys for the model."
            )
        return self._kept_by_dbt[key]

    @cached_property
    def _kept_by_dbt(self) -> dict[tuple[str, Location], Any]:
        """The rendered value of each setting that is some node's last, by its file and place."""
        kept = {}
        for node in self._manifest.relations:
            if _KEY in node.meta and not self._may_be_set_in_code(node):
                settings = self._settings(node)
                is_overridden = node.package_name != self._manifest.project_name and any(
                    self._of_folders(node, self._manifest.project_name)
                )
                if node.patch_path and node.version is None and not is_overridden:
                    settings += self._of_properties(node)
                for last in settings[-1:]:
                    kept[last.file, last.place] = node.meta[_KEY]
        return kept

    def _folder(self, package: str) -> Path:
        """Give the folder of the project or of one of its packages."""
        if package not in self._folders:
            self._folders[package] = find_package(self._project, package)
        return self._folders[package]

    def _document(self, file: Path) -> Document | None:
        """Parse a YAML file, or give None if it doesn't mention `dataraft`."""
        if file not in self._documents:
            try:
                is_silent = _KEY.encode() not in file.read_bytes()
            except OSError as error:
                raise ConfigError(
                    f"Can't read {file}, which may set a part of it: {error.strerror}. "
                    "Publish from the project as dbt built it."
                ) from None
            self._documents[file] = None if is_silent else read_yaml(file, ConfigError)
        return self._documents[file]


def _of_config_calls(node: Node) -> Iterator[_Setting]:
    """Yield the settings in a model's own `config()` calls. Refuse any that need rendering."""
    from jinja2 import Environment, TemplateSyntaxError, nodes

    try:
        tree = Environment(extensions=["jinja2.ext.do"]).parse(node.raw_code or "")
        printed = (item for one in tree.body if isinstance(one, nodes.Output) for item in one.nodes)
        calls = [
            call
            for call in printed
            if isinstance(call, nodes.Call) and getattr(call.node, "name", None) == "config"
        ]
        metas = [word.value for call in calls for word in call.kwargs if word.key == "meta"]
        context = nodes.EvalContext(Environment())
        values = [meta.as_const(context) for meta in metas]
    except (TemplateSyntaxError, nodes.Impossible):
        values = []
    if not values:
        raise ConfigError(
            "The root project overrides it, and dbt kept no record of what the model's `config()` "
            "set. Move the model's `meta` into a properties file, or write it as plain values."
        )
    for value in values:
        yield from _in_meta(value, node.original_file_path, ())


def _in_meta(meta: Any, file: str, place: Location) -> Iterator[_Setting]:
    """Yield the `dataraft` key of a `meta`, if it has one."""
    if isinstance(meta, dict) and _KEY in meta:
        yield _Setting(meta[_KEY], file, place)


def _member(data: Any, key: str) -> Any:
    """Give a key's value, or None if the data is no mapping."""
    return data.get(key) if isinstance(data, dict) else None


def _items(data: Any) -> list[Any]:
    """Give the data if it is a list, and otherwise an empty list."""
    return data if isinstance(data, list) else []


def _is_template(value: Any) -> bool:
    """Say whether a value holds Jinja, at any depth."""
    if isinstance(value, dict):
        return any(map(_is_template, value.values()))
    if isinstance(value, list):
        return any(map(_is_template, value))
    return isinstance(value, str) and ("{{" in value or "{%" in value)
