"""A mirror's files back into parts."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.atomic import Measuring
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.part_file import Inexact, PartFile
from dataraft_dbt.engines.relations import Part, Snapshot
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.ledger.records import Run, users_by_part
from dataraft_dbt.mirrors.engine import MirrorEngine
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import Field
from dataraft_dbt.store.committer import Committer, sealed

_OTHER_TYPE = re.compile(r'(?:[\w ]+|"\w+")(?:\(\d+\))?(?:\[\])*')


class Loaded(Struct, frozen=True):
    """A candidate's table, and the part that it is to be."""

    candidate: str
    part: Part


def load_parts(
    mirror: MirrorEngine, releases: Collection[Run], committer: Committer, dialect: Dialect
) -> dict[Part, Loaded]:
    """Load each part of the releases from its file. A whole part must still have its digest."""
    loads = [_Load(mirror, part, users) for part, users in users_by_part(releases).items()]
    started = [load.start(committer) for load in loads]
    return {
        load.part: load.finish(*pair, committer, dialect)
        for load, pair in zip(loads, started, strict=True)
    }


def over(snapshot: Snapshot, loaded: dict[Part, Loaded]) -> Snapshot:
    """Give the snapshot over the parts that were loaded in the place of its own."""
    return snapshot.with_parts(lambda part: loaded[part].part)


class _Load:
    """The loading of one part from its file."""

    def __init__(self, mirror: MirrorEngine, part: Part, users: list[Run]) -> None:
        self._mirror, self.part, self._run = mirror, part, users[-1]
        self._slices = [piece for run in users for piece in run.slices if piece.part == part]
        self._fields = self._run.release_view.snapshot.fields_of(part)
        needed = max((piece.shown for piece in self._slices), default=part.rows)
        with self._failing():
            if not (file := mirror.index.parts.get(part.table)) or file.rows < needed:
                raise FileNotFoundError
            for field in self._fields:  # its type enters SQL as it stands
                if not (field.data_type.is_known or _OTHER_TYPE.fullmatch(field.type)):
                    raise Inexact([field], "its marker gives no plain type")
        self._file = file

    def start(self, committer: Committer) -> tuple[str, Measuring]:
        """Load the file into a candidate's table, and start measuring it."""
        file, number = self._file, self.part.row_column
        log.info("Restoring %s (%s rows)", self._run.asset, f"{file.rows:,}")
        fields = (*self._fields, Field(number, "bigint")) if number else self._fields
        with self._failing(), self._mirror.files.for_loading(self.part) as path:
            return committer.load(
                PartFile(path=path, fields=fields, texts=file.texts, collations=file.collations)
            )

    def finish(
        self, candidate: str, measuring: Measuring, committer: Committer, dialect: Dialect
    ) -> Loaded:
        """Check the loaded table's rows and digest, and give the part that it will be."""
        part = self.part
        with self._failing():
            rows, digest = measuring()
            if rows != self._file.rows:
                raise FileNotFoundError
            if rows != part.rows or digest != part.digest:
                self._require_explained(rows, dialect)
            elif committer.can_rename:
                return Loaded(candidate, part)
        # It lacks what only pruned releases had. Its rows keep their numbers.
        numbers = max((piece.rows for piece in self._slices), default=rows)
        new = sealed(replace(part, table=candidate), rows, digest)
        return Loaded(candidate, replace(new, gaps=max(numbers - rows, 0)))

    def _require_explained(self, rows: int, dialect: Dialect) -> None:
        """Raise `Inexact` unless a known cause explains why the table lacks the part's digest."""
        fields, texts = self._fields, self._file.texts
        # Parquet drops the tag of a NULL member, and only a digest could show that there was none.
        if unions := [f for f in fields if "union(" in str(f.data_type)]:
            raise Inexact(unions, "a union's tags may have been lost in Parquet")
        if loose := [f.name for f in fields if dialect.needs_its_text(f) and f.name not in texts]:
            log.warning(
                "An earlier version mirrored %s, so the numbers in %s come back equal, but may "
                "have other trailing zeros.",
                *(self._run.asset, ", ".join(loose)),
            )
        elif rows == self.part.rows and not self._file.blank:
            unusual = [f for f in fields if not all(k.is_known for k in f.data_type.leaves())]
            unusual = unusual or [field for field in fields if field.data_type.members]
            raise Inexact(unusual or fields, "the rows no longer have their digest")

    @contextmanager
    def _failing(self) -> Iterator[None]:
        """Turn what goes wrong in the block into an error that names the release and a remedy."""
        advice = "Check the lake's space and your rights there."
        try:
            yield
            return
        except FileNotFoundError:
            cause = "the mirror lacks some of its rows"
            advice = "If a sync is at work, try again. `dataraft verify` checks a mirror."
        except Inexact as error:
            cause = str(error)
            advice = "The mirror can still be read. To restore it, prune such releases and sync."
        except (QueryError, OSError) as error:
            cause = str(error).rstrip(".")
        raise LakeError(
            f"Can't restore release {self._run.id} of {self._run.asset} from {self._mirror.label}: "
            f"{cause}. Nothing was restored. {advice}"
        )
