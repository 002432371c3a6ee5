"""Finds and replaces in a statement's code, never inside its texts, comments or odd names."""

import functools
import json
import re

PART = r"(?:`\w+`|\w+)"
NAME = rf"{PART}(?:\.{PART})*"
TEXT = r"(?:'_*'|\"_*\")"
_LEXEME = re.compile(
    r"""(?P<comment>--[^\n]*|/\*(?!\+).*?\*/)
    |(?<=\b[rR])'[^']*'|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`(?:[^`]|``)*`""",
    re.DOTALL | re.VERBOSE,
)


class Sql:
    """`text` has no comments. Patterns see `code`, where what is quoted is underscores.

    A space in a pattern stands for any white space. Groups come from `text`.
    """

    def __init__(self, text):
        text = _LEXEME.sub(lambda found: " " if found["comment"] else found[0], text)
        self.text = text.strip().rstrip(";").rstrip()
        self.code = _LEXEME.sub(_hidden, self.text)

    def match(self, pattern):
        """The groups, if the whole statement matches; otherwise None."""
        found = _compiled(pattern).fullmatch(self.code)
        return found and self._groups(found)

    def find(self, pattern):
        return [self._groups(found) for found in _compiled(pattern).finditer(self.code)]

    def replace(self, pattern, new):
        """`new` is the SQL to put in, or a function that makes it from the groups."""
        text = self.text
        for found in reversed(list(_compiled(pattern).finditer(self.code))):
            piece = new if isinstance(new, str) else new(*self._groups(found))
            text = text[: found.start()] + piece + text[found.end() :]
        return self if text is self.text else Sql(text)

    def _groups(self, found):
        spans = map(found.span, range(1, found.re.groups + 1))
        return [None if start < 0 else self.text[start:end] for start, end in spans]


def parts_of(name):
    return [unquoted(part) for part in re.findall(r"`(?:[^`]|``)*`|\w+", name)]


def unquoted(word):
    return word[1:-1].replace(word[0] * 2, word[0]) if word[0] in "`'\"" else word


def quoted(parts):
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def literal(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def query_of(columns, rows):
    """A query that gives these rows. A column is `name`, which is a string, or `name:type`."""
    columns = columns.split() if isinstance(columns, str) else columns
    kinds = {name: kind or "string" for name, _, kind in (each.partition(":") for each in columns)}
    fields = ",".join(f"`{name}`:{kind}" for name, kind in kinds.items())
    values = json.dumps([dict(zip(kinds, row, strict=True)) for row in rows])
    return f"select inline(from_json({literal(values)}, 'array<struct<{fields}>>'))"


def _hidden(found):
    lexeme = found[0]
    if re.fullmatch(r"`\w+`", lexeme) or found["comment"]:
        return lexeme
    return lexeme[0] + "_" * (len(lexeme) - 2) + lexeme[-1]


@functools.cache
def _compiled(pattern):
    return re.compile(pattern.replace(" ", r"\s+"), re.IGNORECASE | re.DOTALL)
