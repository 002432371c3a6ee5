"""Between the standard's regular expressions, which are ECMA-262, and the model's RE2."""

from __future__ import annotations

import re

_SPACES = r"\t-\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACES = (
    r"\x00-\x08\x0e-\x1f!-\u009f\u00a1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
_ECMA_DOT = r"[^\n\r\u2028\u2029]"
_ECMA_ESCAPE = (
    r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|[upP]\{[^}]*\}|c[A-Za-z]|k<\w+>|.)"
)
_ECMA_TOKEN = re.compile(rf"{_ECMA_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\(\?<\w+>|\{{,\d+\}}|.", re.S)
_RE2_ESCAPE = r"\\(?:Q.*?(?:\\E|\Z)|[xpP]\{[^}]*\}|[pP]\w|U[0-9a-fA-F]{8}|0[0-7]{0,2}|.)"
_RE2_TOKEN = re.compile(rf"{_RE2_ESCAPE}|\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]\\])*\]|\(\?P<|.", re.S)
_DOT_ALL = re.compile(r"\(\?[imU]*s")
_CATEGORIES = {"Letter": "L", "Uppercase_Letter": "Lu", "Lowercase_Letter": "Ll", "Number": "N"}
_POSIX = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": r"\x00-\x7f", "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f", "digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~",
    "punct": r"!-/:-@\[-`{-~", "space": r"\t-\r ", "upper": "A-Z", "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}  # fmt: skip


def from_ecma(pattern: str) -> tuple[str, str]:
    """Convert an ECMA-262 pattern to RE2, and name its key: `search` or `pattern`."""
    inner = _inside_anchors(pattern)
    dot = "." if _DOT_ALL.search(pattern) else _ECMA_DOT
    tokens = _ECMA_TOKEN.findall(pattern if inner is None else inner)
    text = "".join(dot if token == "." else _re2_token(token) for token in tokens)
    return "search" if inner is None else "pattern", text


def to_ecma(key: str, pattern: str) -> str:
    """Convert the model's `search` or `pattern` to an ECMA-262 search with the same meaning."""
    dot = "." if _DOT_ALL.search(pattern) else r"[^\n]"
    pattern = pattern.replace(_ECMA_DOT, "\0").replace(f"[{_SPACES}]", "\1")
    restored = {".": dot, "\0": ".", "\1": r"\s"}
    text = "".join(restored.get(t) or _ecma_token(t, pattern) for t in _RE2_TOKEN.findall(pattern))
    text = re.sub(r"(?s)\A\(\?([ims]+)\)(.*)", r"(?\1:\2)", text)
    if key == "pattern":
        return f"^(?:{text})$"
    return text if _inside_anchors(text) is None else f"(?:{text})"


def _inside_anchors(pattern: str) -> str | None:
    """Give what stands inside a pattern of the form `^(?:...)$`, or None for another form."""
    if not (pattern.startswith("^(?:") and pattern.endswith(")$")):
        return None
    depth = 0
    for token in _ECMA_TOKEN.findall(pattern[4:-2]):
        depth += (token[0] == "(") - (token == ")")
        if depth < 0 or token == "\\":
            return None
    return pattern[4:-2]


def _re2_token(token: str) -> str:
    """Convert one token of an ECMA-262 pattern to RE2."""
    whole = {"[]": r"[^\x00-\U0010ffff]", "[^]": r"[\x00-\U0010ffff]"}
    whole |= {r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}
    if token in whole:
        return whole[token]
    if token.startswith("(?<"):
        return "("
    if token.startswith("{,"):
        return "\\" + token
    if token[0] == "[" and len(token) > 1:
        inside = {r"\s": _SPACES, r"\S": _NOT_SPACES, r"\b": r"\x08", "[": r"\["}
        # After a shorthand such as \s, a hyphen is itself and starts no range.
        parts = re.findall(rf"(?s)\\[sSwWdD]-?|{_ECMA_ESCAPE}|.", token[1:-1])
        parts = [p for part in parts for p in ([part[:2], r"\-"] if part[2:] == "-" else [part])]
        return f"[{''.join(inside.get(part) or _re2_escape(part) for part in parts)}]"
    return _re2_escape(token)


def _re2_escape(token: str) -> str:
    """Convert one ECMA-262 escape to RE2."""
    body = token[1:]
    if token[0] != "\\" or not body:
        return token
    if re.fullmatch(r"u\{[0-9a-fA-F]{1,6}\}", body):
        return rf"\U{int(body[2:-1], 16):08x}"
    if re.fullmatch(r"u[0-9a-fA-F]{4}\\u[0-9a-fA-F]{4}", body):
        high, low = int(body[1:5], 16) - 0xD800, int(body[7:], 16) - 0xDC00
        return rf"\U{0x10000 + (high << 10) + low:08x}"
    if body[:2] in ("p{", "P{"):
        name = body[2:-1].rpartition("=")[2]
        return f"\\{body[0]}{{{_CATEGORIES.get(name, name)}}}"
    if body[0] == "c" and len(body) == 2:
        return rf"\x{ord(body[1]) % 32:02x}"
    if body.startswith("k<"):
        return r"\1"  # any backreference, so that it is refused as one
    return r"\x00" if body == "0" else token if body.isascii() else body


def _ecma_token(token: str, pattern: str) -> str:
    """Convert one token of an RE2 pattern to ECMA-262."""
    whole = {"(?P<": "(?<", r"\s": r"[\t\n\f\r ]", r"\S": r"[^\t\n\f\r ]"}
    if re.search(r"\(\?[isU]*m", pattern) is None:
        whole |= {r"\A": "^", r"\z": "$", r"\Z": "$"}
    if token in whole:
        return whole[token]
    if token.startswith(r"\Q"):
        return re.sub(r"[\\^$.*+?()\[\]{}|]", r"\\\g<0>", token[2:].removesuffix(r"\E"))
    if token[0] == "[" and len(token) > 1:
        inside = {f"[:{name}:]": ranges for name, ranges in _POSIX.items()}
        inside |= {f"[:^{name}:]": _complement(ranges) for name, ranges in _POSIX.items()}
        inside |= {"]": r"\]", r"\s": r"\t\n\f\r ", r"\S": _complement(r"\t\n\f\r ")}
        parts = re.findall(rf"(?s){_RE2_ESCAPE}|\[:\^?\w+:\]|.", token[1:-1])
        parts = [r"\-" if p == "-" and q in inside and q != "]" else p
                 for q, p in zip(["", *parts], parts, strict=False)]  # fmt: skip
        return f"[{''.join(inside.get(part) or _ecma_escape(part) for part in parts)}]"
    return _ecma_escape(token)


def _ecma_escape(token: str) -> str:
    """Convert one RE2 escape to ECMA-262."""
    if found := re.fullmatch(r"\\(?:x\{([0-9a-fA-F]+)\}|U([0-9a-fA-F]{8}))", token):
        code = int(found[1] or found[2], 16)
        return rf"\u{code:04x}" if code <= 0xFFFF else rf"\u{{{code:x}}}"
    if re.fullmatch(r"\\0[0-7]*", token):
        return rf"\x{int(token[1:], 8):02x}"
    if found := re.fullmatch(r"\\([pP])\{?(\^?)(\w+)\}?", token):
        is_script = len(found[3]) > 2 and found[3] != "Any"
        letter = found[1].swapcase() if found[2] else found[1]
        name = f"Script={found[3]}" if is_script else found[3]
        return f"\\{letter}{{{name}}}"
    return r"\x07" if token == r"\a" else token


def _complement(ranges: str) -> str:
    """Give the ranges of all characters outside some ASCII ranges, for use inside a class."""
    outside = "".join(
        c if re.match(f"[^{ranges}]", c, re.A) else "\x80" for c in map(chr, range(128))
    )
    runs = re.findall("[^\x80]+", outside)
    return "".join(rf"\x{ord(r[0]):02x}-\x{ord(r[-1]):02x}" for r in runs) + r"\x80-\u{10ffff}"
