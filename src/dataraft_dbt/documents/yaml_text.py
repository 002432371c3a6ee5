"""YAML 1.2 to plain data that remembers its lines, and back."""

from __future__ import annotations

import copy
import functools
import io
import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.errors import DataraftError

MAX_BYTES = 2_000_000
MAX_DEPTH = 64
MAX_VALUES = 200_000  # counted with aliases expanded
MAX_CHARACTERS = 10 * MAX_BYTES  # likewise

CURLY_QUOTES = tuple("\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb")
INVISIBLE = re.compile("[\u00a0\u200b\u202f\u2060\ufeff]")  # what pasting brings along

Location = tuple[str | int, ...]

_NUMBER = re.compile(r"-?\d{1,40}(\.\d{1,40})?(e[-+]\d{1,3})?")
_CONSTANTS = {"true": True, "false": False, **dict.fromkeys(["", "~", "null", "Null", "NULL"])}


class Scalar(NamedTuple):
    """One value as it was `typed`, and the `text` that YAML makes of it.

    A plain scalar has no quotes, `|` or `>`.
    """

    text: str
    typed: str
    is_plain: bool
    column: int


@dataclass
class Document:
    """Parsed YAML.

    An unquoted scalar becomes a number or a boolean only if it would be written back the same.
    So `NO`, `1.10`, `007` and dates stay text, and whoever reads them decides what they mean.
    """

    name: str
    error_type: type[DataraftError]
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    scalars: dict[Location, Scalar] = field(default_factory=dict)
    in_braces: set[Location] = field(default_factory=set)
    never_blank: frozenset[str] = frozenset()  # keys that would switch a check off if left blank

    def error(self, location: Location, message: str) -> DataraftError:
        """Make an error that points at the line of `location`, or of its nearest parent."""
        while location and location not in self.lines:
            location = location[:-1]
        line = f", line {self.lines[location]}" if location in self.lines else ""
        return self.error_type(f"{self.name}{line}: {message}")


def read_yaml(path: Path, error_type: type[DataraftError]) -> Document:
    """Read and parse a YAML file. Its faults are raised as `error_type`."""
    try:
        with user_path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise error_type(f"Can't read {path}: {error.strerror}. Check the path.") from None
    # The models of a bundle often share a contract, and the parser is slow.
    parsed = _parse_once(content, str(path), cast(Hashable, error_type))
    return replace(parsed, data=copy.deepcopy(parsed.data))


@functools.lru_cache(maxsize=8)
def _parse_once(content: bytes, name: str, error_type: Any) -> Document:
    """Parse YAML, and cache the result by its content."""
    return parse_yaml(content, name, error_type)


def parse_yaml(content: str | bytes, name: str, error_type: type[DataraftError]) -> Document:
    """Parse YAML bytes or text into a `Document`, within the limits of size and nesting."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError
    from ruamel.yaml.reader import ReaderError

    document = Document(name, error_type)
    if len(content) > MAX_BYTES:
        raise document.error((), f"the file is over the limit of {MAX_BYTES:,} bytes. Split it.")
    try:
        document.data = _Builder(document, YAML(typ="safe", pure=True).parse(content)).build()
    except MarkedYAMLError as error:
        # The library's own text quotes the line, which in a profile may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Indent with spaces, and quote text that holds `: ` or starts with a symbol."
        typed = getattr(error.problem_mark, "buffer", None) or ""
        if typed.lstrip("\ufeff \r\n").startswith("```"):
            hint = "Remove the Markdown fence (```) around it."
        elif pasted := INVISIBLE.search(typed, 1):  # past the byte-order mark
            at = typed.count("\n", 0, pasted.start()) + 1
            hint += f" Line {at} has a no-break or invisible space: retype it."
        raise error_type(f"{name}, line {line}: not valid YAML: {error.problem}. {hint}") from None
    except ReaderError as error:
        raise document.error((), f"not text ({error.reason}). Save it as UTF-8.") from None
    except (YAMLError, ValueError, OverflowError, AssertionError):
        raise document.error((), "not valid YAML. Check its escapes and directives.") from None
    return document


def write_yaml(data: Any, *, block: bool = False, for_dbt: bool = False) -> str:
    """Give data as YAML. `block` puts each key on a line of its own.

    With `for_dbt` it is YAML 1.1, which dbt reads, and in which `NO` needs quotes.
    """
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False if block or for_dbt else None
    yaml.version = (1, 1) if for_dbt else None
    yaml.width = 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    ours = {str: _text, list: _items, tuple: _items}
    yaml.representer.yaml_representers = yaml.representer.yaml_representers | ours
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue().removeprefix("%YAML 1.1\n---\n")


def _text(representer: Any, text: str) -> Any:
    """Represent a text in a style that our own reader won't take for a slip."""
    is_curly = text.startswith(CURLY_QUOTES) or text.endswith(CURLY_QUOTES)
    style = '"' if is_curly or INVISIBLE.search(text) else None
    style = "|" if "--" in text and " " in text else style
    return representer.represent_scalar("tag:yaml.org,2002:str", text, style)


def _items(representer: Any, items: Any) -> Any:
    """Represent a list, with quotes around items that could be folded at a space."""
    node = representer.represent_list(items)
    for item in node.value:
        if isinstance(item.value, str) and " " in item.value:
            item.style = item.style or "'"
    return node


def _plain_scalar(text: str) -> Any:
    """Read an unquoted value as null, a boolean or a number if that loses nothing, or as text."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _NUMBER.fullmatch(text):
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        if repr(number) == text:
            return number
    return text


class _Builder:
    """Builds data from parser events, so that limits apply before the work is done."""

    def __init__(self, document: Document, events: Any) -> None:
        self._document = document
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0

    def build(self) -> Any:
        """Build the data of the file's one document."""
        found = []
        for event in self._events:
            if _kind(event) == "DocumentStart":
                found.append(self._value(next(self._events), ()))
        found = [data for data in found if data is not None]
        if len(found) > 1:
            raise self._document.error((), "the file holds several YAML documents. Keep one.")
        return found[0] if found else None

    def _value(self, event: Any, at: Location) -> Any:
        """Build the value that starts with this event, and note its line."""
        self._document.lines.setdefault(at, event.start_mark.line + 1)
        if _kind(event) == "Alias":
            if event.anchor not in self._anchors:
                raise self._document.error(at, f"*{event.anchor} names no anchor. Quote it.")
            data, values, characters, depth = self._anchors[event.anchor]
            self._count(at, values, characters, len(at) + depth)
            return data
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(at, 1, len(getattr(event, "value", "")), len(at))
        if _kind(event) == "Scalar":
            is_plain = event.style is None and not str(event.tag).endswith(":str")
            data = _plain_scalar(event.value) if is_plain else _whole_characters(event.value)
            typed = event.start_mark.buffer[event.start_mark.pointer : event.end_mark.pointer]
            self._document.scalars[at] = Scalar(
                event.value, typed, is_plain, event.start_mark.column
            )
        elif _kind(event) == "SequenceStart":
            data = []
            while _kind(item := next(self._events)) != "SequenceEnd":
                data.append(self._value(item, (*at, len(data))))
        else:
            if event.flow_style:
                self._document.in_braces.add(at)
            data = self._mapping(at)
        if event.anchor:
            size = (self._values - values, self._characters - characters)
            self._anchors[event.anchor] = (data, *size, self._deepest - len(at))
        self._deepest = max(self._deepest, deepest)
        return data

    def _mapping(self, at: Location) -> dict[str, Any]:
        """Build a mapping. Refuse a repeated key, and apply `<<` merges."""
        data: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while _kind(event := next(self._events)) != "MappingEnd":
            if _kind(event) != "Scalar":
                raise self._document.error(at, "a key must be text. Quote values that hold `{{`.")
            key = _whole_characters(event.value)
            self._document.lines[(*at, key)] = event.start_mark.line + 1
            if key in data:
                raise self._document.error((*at, key), f"{key!r} is given twice. Keep one.")
            self._characters += len(key)
            value = self._value(next(self._events), (*at, key))
            if key == "<<" and event.style is None:
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._document.error((*at, key), "`<<` merges only mappings.")
                    inherited = merged | inherited
            else:
                data[key] = value
        return inherited | data

    def _count(self, at: Location, values: int, characters: int, depth: int) -> None:
        """Count values, characters and depth with aliases expanded, and refuse past a limit."""
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._document.error(at, f"nested over {MAX_DEPTH} levels deep. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise self._document.error(at, f"over {limit} with aliases expanded. Split it.")


def _kind(event: Any) -> str:
    """Name the kind of a parser's event."""
    return type(event).__name__.removesuffix("Event")


def _whole_characters(text: str) -> str:
    """Join the surrogate pairs of JSON-style escapes. Half a pair raises `ValueError`."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
