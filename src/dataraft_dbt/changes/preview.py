"""What `check_against` found, as text, as data and as a comment on a pull request."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from dataraft_dbt.changes.release_diff import Diff
from dataraft_dbt.checks.evidence import Quality, Sample
from dataraft_dbt.contracts.sensitivity import without_labels
from dataraft_dbt.display import at_most, count_of, printable
from dataraft_dbt.publication.refusals.preflight import Refusal

Verdict = Literal["refused", "error", "blocked", "held", "waiting", "published"]
VERDICTS: dict[Verdict, str] = {  # worst first
    "refused": "would be refused",
    "error": "would be stopped by a check that can't run",
    "blocked": "would be blocked",
    "held": "would be held",
    "waiting": "would wait for production",
    "published": "would be published",
}
PASSING = ("waiting", "published")

_MOST_BYTES = 60_000  # GitHub takes a comment of up to 65,536 characters
_MOST_ASSETS = 50
_MOST_FACTS = 12  # on one topic
_MOST_LINES = 120
_LONGEST_FACT = 500


class ProductionState(Struct, frozen=True, kw_only=True):
    """What is already wrong with an asset in production, with or without the change.

    Attributes:
        notes: Sentences that say that it was blocked, held or rolled back.
        failures: The checks that fail in this build, and at least as badly on production's dbt
            table.
        rows: The row count of that table. None if it was not read.
        diff: The changes from the current release to that table. None if either is missing.
    """

    notes: tuple[str, ...]
    failures: tuple[str, ...] = ()
    rows: int | None = None
    diff: Diff | None = None

    def facts(self) -> Iterator[tuple[str, str]]:
        """Give each thing to say of production, with its topic."""
        yield from (("state", note) for note in self.notes)
        if self.diff and self.diff.rows:
            changes = "; ".join([self.diff.rows.tally, *self.diff.schema])
            yield "state", f"its dbt table, beside the release: {changes}"


class AssetPreview(Struct, frozen=True, kw_only=True):
    """What publishing one asset would do.

    Attributes:
        asset: The asset's name.
        verdict: It would be `refused` before its checks, stopped by a check that can't run
            (`error`), `blocked` by a failed check, `held` with other assets, `waiting` only because
            of production's own state, or `published`.
        refusals: Each reason for which `publish` would refuse it.
        held_with: The assets that stop it, because they are published together with it.
        is_built: Whether the build made the model. If not, its current release was checked.
        quality: The outcome of its checks. None if it was refused before they could run.
        rows: How many rows were checked. None if `quality` is None.
        released_rows: The row count of the current release. None if there is no release.
        drift: The names of the checks that compared it with a release.
        diff: The changes from the current release; or from production's dbt table, if that was
            read. None if there was nothing to compare.
        exposures: The dbt exposures that read the model.
        samples: Some failing rows, if `rows=True` was given. `diff` has the changed ones.
        production: What is wrong in production. None unless the asset is blocked, held or rolled
            back there.
    """

    asset: str
    verdict: Verdict
    refusals: tuple[Refusal, ...] = ()
    held_with: tuple[str, ...] = ()
    is_built: bool = True
    quality: Quality | None = None
    rows: int | None = None
    released_rows: int | None = None
    drift: tuple[str, ...] = ()
    diff: Diff | None = None
    exposures: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    production: ProductionState | None = None

    def to_dict(self) -> dict[str, Any]:
        """Give the asset's preview as plain JSON values."""
        quality = self.quality
        data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, quality=None))
        checks = msgspec.to_builtins(quality.checks if quality else ())
        return data | {"quality": quality and quality.status, "checks": checks}

    def __repr__(self) -> str:
        return f"AssetPreview({self.asset!r}, {self.verdict!r})"  # samples hold values

    def __str__(self) -> str:
        return "\n".join([f"{self.asset}: {VERDICTS[self.verdict]}", *self._lines(80, "  ")])

    def _lines(self, width: int, indent: str = "", *, is_brief: bool = False) -> Iterator[str]:
        """Give the asset's facts and samples as lines of text."""
        facts = list(self._facts())
        totals, seen = Counter(topic for topic, _ in facts), Counter[str]()
        for topic, fact in facts:
            seen[topic] += 1
            if is_brief and seen[topic] > _MOST_FACTS + 1:
                continue
            if is_brief and seen[topic] > _MOST_FACTS:
                fact = f"and {totals[topic] - _MOST_FACTS:,} more"
            yield from textwrap.wrap(
                _cut(without_labels(fact), _LONGEST_FACT) if is_brief else fact,
                width,
                initial_indent=f"{indent}{topic + ':':<11}",
                subsequent_indent=f"{indent}{'':<11}",
                break_on_hyphens=False,
                break_long_words=False,
            )
        for sample in (*self.samples, *(self.diff.samples if self.diff else ())):
            yield from (f"{indent}{line}".rstrip() for line in f"\n{sample}".split("\n"))

    def _facts(self) -> Iterator[tuple[str, str]]:
        """Give each thing to say of the asset, with its topic."""
        yield from (("refused", refusal.message) for refusal in self.refusals)
        if self.held_with:
            yield "held", f"with {', '.join(self.held_with)}"
        if self.production:
            yield from self.production.facts()
        if quality := self.quality:
            yield "checks", "it has no contract" if quality == "unvalidated" else quality.tally
            for check in quality.worst_first:
                if self.production and check.name in self.production.failures:
                    yield "inherited", str(check)
                elif check.name in self.drift:
                    yield "drift", str(check)
                elif check.is_notable and check.status not in ("not_enforced", "not_compared"):
                    yield "check", str(check)
            yield "size", self._size()
        if self.diff:
            # A release that was not built again is not compared with itself.
            yield from (fact for fact in self.diff.facts() if self.is_built or fact[0] != "rows")
        if self.exposures:
            yield "exposures", ", ".join(self.exposures)

    def _size(self) -> str:
        """Word the asset's row count, beside that of its current release."""
        old, new = self.released_rows, self.rows or 0
        rows = count_of(new, "row")
        if not self.is_built:
            return f"{rows} in the current release, which was checked: this build left it alone"
        if self.production and (there := self.production.rows) is not None:
            released = "there is no release" if old is None else f"the release has {old:,}"
            return f"{rows}; production's dbt table has {there:,}, and {released}"
        if old is None or old == new:
            return f"{rows}, in its first release" if old is None else f"{rows}, as before"
        return f"{rows}, from {old:,}" + (f" ({(new - old) / old:+.1%})" if old else "")

    def _cells(self) -> list[str]:
        """Give the asset's row in the comment's table."""
        rows = self.diff.rows if self.diff else None
        counts = (rows.added, rows.removed, rows.changed if rows.key else None) if rows else None
        is_first = self.released_rows is None
        numbers = [*(counts or (self.rows if is_first else None, None, None)), len(self.exposures)]
        verdict = self.verdict if self.verdict == "published" else f"**{self.verdict}**"
        verdict += f", {self.quality}" if self.quality in ("warned", "waived") else ""
        breaking = len(self.diff.contract.breaking) if self.diff else None
        shown = ("" if n is None else f"{n:,}" for n in (breaking, *numbers))
        return [_code(self.asset), verdict, *shown]


class Preview(Struct, frozen=True, kw_only=True):
    """What `check_against` found. It prints as a report.

    Attributes:
        against: The dbt target, or the lake, with which the build was compared.
        assets: Each asset's preview by its name, with the worst verdicts first.
        notes: What else a reviewer should know, such as a released asset whose model is gone.
        refusals: The reasons to refuse the whole build, if there was no asset to check.
        is_partial: Whether that target releases the sound assets even if others fail.
    """

    against: str
    assets: dict[str, AssetPreview]
    notes: tuple[str, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    is_partial: bool = False

    @property
    def verdict(self) -> Verdict:
        """The worst of the assets' verdicts, or `refused` if the whole build would be."""
        found = {asset.verdict for asset in self.assets.values()}
        worst: Verdict = next((verdict for verdict in VERDICTS if verdict in found), "published")
        return "refused" if self.refusals else worst

    @property
    def ok(self) -> bool:
        """Whether nothing in the change keeps an asset from being published."""
        return self.verdict in PASSING

    def to_dict(self) -> dict[str, Any]:
        """Give the whole preview as plain JSON values."""
        return {
            "against": self.against,
            "verdict": self.verdict,
            "assets": [asset.to_dict() for asset in self.assets.values()],
            "notes": list(self.notes),
            "refusals": msgspec.to_builtins(self.refusals),
        }

    def __str__(self) -> str:
        headline = f"Against {self.against}: {self._summary()}."
        notes = (textwrap.fill(note, 80, break_long_words=False) for note in self._remarks())
        return "\n\n".join([headline, *map(str, self.assets.values()), *notes])

    def to_markdown(self) -> str:
        """Give the preview as a comment for a pull request, of at most 60,000 bytes."""
        assets = list(self.assets.values())
        parts = [f"### Against {_code(self.against)}: {self._summary()}"]
        if assets:
            rows = [
                ["Asset", "Verdict", "Breaking", "Added", "Removed", "Changed", "Exposures"],
                ["---", "---", *["--:"] * 5],
                *(asset._cells() for asset in assets[:_MOST_ASSETS]),
            ]
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        if remarks := self._remarks():
            cut = [
                _cut(one, _LONGEST_FACT) for one in at_most(_MOST_FACTS, remarks, "And {} more.")
            ]
            parts.append(_block([line for text in cut for line in textwrap.wrap(text, 96)]))
        room, left = _MOST_BYTES - 200 - len("\n\n".join(parts).encode()), len(assets)
        for asset in assets[:_MOST_ASSETS]:
            lines = list(asset._lines(96, is_brief=True))
            section = f"#### {_code(asset.asset)} {VERDICTS[asset.verdict]}\n\n{_block(lines)}"
            if (room := room - len(section.encode()) - 2) < 0:
                break
            parts.append(section)
            left -= 1
        if left:
            parts.append(f"Assets left out: {left:,}. Without `--markdown` the command shows all.")
        return "\n\n".join(parts) + "\n"

    def _repr_markdown_(self) -> str:
        """Show the preview as Markdown in a notebook."""
        return self.to_markdown()

    def _remarks(self) -> list[str]:
        """List the messages of the refusals, and then the notes."""
        return [*(refusal.message for refusal in self.refusals), *self.notes]

    def _summary(self) -> str:
        """Word how many assets have each verdict."""
        counts = Counter(asset.verdict for asset in self.assets.values())
        found = [f"{counts[v]:,} {words}" for v, words in VERDICTS.items() if counts[v]]
        nothing = "the build would be refused" if self.refusals else "no asset changes"
        return ", ".join(found) or nothing


def _cut(text: str, most_bytes: int) -> str:
    """Cut text to at most so many bytes of UTF-8, with dots if any was cut."""
    whole = printable(text).encode()
    start = whole[:most_bytes].decode(errors="ignore")
    return f"{start}..." if len(whole) > most_bytes else start


def _code(name: str) -> str:
    """Write a name as a code span, and escape what could end the span or a table's cell."""
    return "`{}`".format(re.sub(r"[`|\n]", lambda sign: f"\\x{ord(sign[0]):02x}", _cut(name, 100)))


def _block(lines: list[str]) -> str:
    """Write lines as a code block, whose fence is longer than any run of backticks inside."""
    shown = at_most(_MOST_LINES, lines, "... and {} more lines")
    text = "\n".join(_cut(line, 240) for line in shown)
    fence = "`" * (max([2, *map(len, re.findall("`+", text))]) + 1)
    return f"{fence}text\n{text}\n{fence}"
