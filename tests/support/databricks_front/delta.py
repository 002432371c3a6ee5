"""Delta's versions, read from Iceberg's metadata files, whose numbers also count commits from 0."""

import json
from datetime import datetime, timezone
from pathlib import Path

from errors import Refusal
from sql_text import query_of, quoted
from unity import full_name, key_of

_DETAIL = "format id name description location createdAt:timestamp lastModified:timestamp "
_DETAIL += "numFiles:bigint sizeInBytes:bigint properties:map<string,string>"


class DeltaTable:
    def __init__(self, unity, session, name):
        self._key = key_of(session, name)
        unity.require_reading(session.user, self._key)
        self._entry = unity.find(self._key)
        if self._entry.kind == "VIEW":
            message = f"The operation expects a table, but {quoted(self._key)} is a view."
            raise Refusal("EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE", message, "42809")
        file = session.metadata_file(quoted(self._key))
        self._metadata = _read(file)
        latest = {"metadata-file": file, "timestamp-ms": self._metadata["last-updated-ms"]}
        self._commits = {
            int(Path(commit["metadata-file"]).name.partition("-")[0]): commit
            for commit in (latest, *reversed(self._metadata["metadata-log"]))
        }

    def history(self, limit=None):
        rows = [(version, _moment(each["timestamp-ms"])) for version, each in self._commits.items()]
        return query_of("version:bigint timestamp:timestamp", rows[: limit and int(limit)])

    def detail(self):
        metadata, entry = self._metadata, self._entry
        summaries = {each["snapshot-id"]: each["summary"] for each in metadata["snapshots"]}
        summary = summaries.get(metadata.get("current-snapshot-id"), {})
        row = (
            *("delta", metadata["table-uuid"], full_name(self._key), entry.comment),
            *(metadata["location"], entry.created, _moment(metadata["last-updated-ms"])),
            *(int(summary.get(total, 0)) for total in ("total-data-files", "total-files-size")),
            {name: text for name, text in metadata["properties"].items() if "write." not in name},
        )
        return query_of(_DETAIL, [row])

    def as_of(self, version):
        """What stands in a FROM clause for the table at this version."""
        if self._entry.row_filter or self._entry.masks:
            policy = "ROW_LEVEL_SECURITY" if self._entry.row_filter else "COLUMN_MASKS"
            message = f"Time travel is not supported on {full_name(self._key)}, which has a policy."
            raise Refusal(f"{policy}_FEATURE_NOT_SUPPORTED.TIME_TRAVEL", message, "0A000")
        if int(version) not in self._commits:
            message = f"Cannot time travel Delta table to version {version}. "
            message += f"Available versions: [{min(self._commits)}, {max(self._commits)}]."
            raise Refusal("DELTA_VERSION_NOT_FOUND", message, "22003")
        snapshot = _read(self._commits[int(version)]["metadata-file"]).get("current-snapshot-id")
        if snapshot in (None, -1):  # nothing had been written yet
            return f"(select * from {quoted(self._key)} where false)"
        return f"{quoted(self._key)} version as of {snapshot}"


def _read(file):
    return json.loads(Path(file.removeprefix("file:")).read_bytes())


def _moment(milliseconds):
    moment = datetime.fromtimestamp(milliseconds / 1000, timezone.utc)
    return moment.isoformat(timespec="milliseconds")
