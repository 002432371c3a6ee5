"""Errors in Databricks' form: `[ERROR_CLASS] message SQLSTATE: 12345`."""

import re

_APPEND = "DELTA_CONCURRENT_APPEND", "ConcurrentAppendException: A concurrent update added files."
# By how Iceberg's message begins.
_CONFLICTS = {
    "Found conflicting files": _APPEND,
    "Runtime file filtering is not possible": _APPEND,
    "Found conflicting deleted files": (
        "DELTA_CONCURRENT_DELETE_READ",
        "ConcurrentDeleteReadException: A concurrent update deleted files that were read.",
    ),
    "Missing required files to delete": (
        "DELTA_CONCURRENT_DELETE_DELETE",
        "ConcurrentDeleteDeleteException: A concurrent update deleted the same files.",
    ),
    "Cannot commit": (
        "DELTA_METADATA_CHANGED",
        "MetadataChangedException: A concurrent update changed the table's metadata.",
    ),
}


class Refusal(Exception):
    def __init__(self, error_class, message, state):
        super().__init__(f"[{error_class}] {message} SQLSTATE: {state}")
        self.state = state


class CatalogRefusal(Refusal):
    """Unity Catalog's own errors, which statements about grants pass on, have another form."""

    def __init__(self, error_class, message):
        Exception.__init__(self, f"[RequestId=0 ErrorClass={error_class}] {message}")
        self.state = "42704"


def denied(message):
    return Refusal("INSUFFICIENT_PERMISSIONS", f"Insufficient privileges:\n{message}", "42501")


def from_spark(java_class, state, message):
    if java_class.startswith(("org.apache.iceberg.exceptions.", "java.lang.IllegalState")):
        for start, (error_class, words) in _CONFLICTS.items():
            if message.startswith(start):
                return Refusal(error_class, f"{words} Please try the operation again.", "2D521")
    if classed := re.match(r"\s*\[([A-Z][A-Z_.\d]+)\] (.*)", message, re.DOTALL):
        return Refusal(*classed.groups(), state or "XXKCM")
    if java_class == "java.lang.RuntimeException":  # all that Spark 3.5 says of `raise_error`
        return Refusal("USER_RAISED_EXCEPTION", message, "P0001")
    return Refusal("UNCLASSIFIED", f"{java_class}: {message}", state or "XXKCM")
