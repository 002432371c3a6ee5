"""A mirror on S3, or on a store that speaks its protocol with conditional writes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dataraft_dbt.engines.errors import Conflict
from dataraft_dbt.errors import import_extra
from dataraft_dbt.mirrors.destination import Destination
from dataraft_dbt.mirrors.index import FOLDERS, INDEX, File

_OVERTAKEN = "Another sync changed the mirror first. Try again."
_RACES = ("PreconditionFailed", "ConditionalRequestConflict")
_DENIALS = ("AccessDenied", "403")  # the answer to a HEAD has only its status
_DENIED = (
    "S3 denied access. Reading a mirror takes s3:GetObject, and s3:ListBucket on the bucket, "
    "without which S3 also denies a file that is merely missing. A sync takes s3:PutObject, "
    "s3:DeleteObject and s3:AbortMultipartUpload too"
)


class S3Destination(Destination):
    """One client reads and writes, so both follow the same endpoint, region and credentials."""

    def __init__(self, url: str) -> None:
        self.label = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._etag: str | None = None
        boto3 = import_extra("boto3", "s3")
        with _as_os_errors():
            self._client = boto3.Session().client("s3")

    def read_index(self) -> bytes | None:
        try:
            with _as_os_errors():
                found = self._client.get_object(Bucket=self._bucket, Key=self._prefix + INDEX)
                self._etag = found["ETag"]
                return bytes(found["Body"].read())
        except FileNotFoundError:
            self._etag = None
            return None

    @contextmanager
    def syncing(self, timeout: float) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="dataraft-") as folder:
            yield Path(folder)

    def replace_index(self, prepared: Path) -> None:
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        with _as_os_errors():
            self._etag = self._client.put_object(
                Bucket=self._bucket,
                Key=self._prefix + INDEX,
                Body=prepared.read_bytes(),
                **condition,
            )["ETag"]

    def put(self, prepared: Path, path: str, **metadata: str) -> None:
        with _as_os_errors():
            self._client.upload_file(
                str(prepared), self._bucket, self._prefix + path, {"Metadata": metadata}
            )
        prepared.unlink()

    def put_again(self, prepared: Path, file: File) -> None:
        self.require_same_index()
        self.put(prepared, file.path, sha256=file.sha256)

    def is_last_put(self, file: File) -> bool:
        return bool(self._head(file.path).get("Metadata", {}).get("sha256") == file.sha256)

    def require_same_index(self) -> None:
        if self._head(INDEX).get("ETag") != self._etag:
            raise Conflict(_OVERTAKEN)

    def _head(self, path: str) -> Any:
        """Give an object's metadata, or none if it doesn't exist."""
        with suppress(FileNotFoundError), _as_os_errors():
            return self._client.head_object(Bucket=self._bucket, Key=self._prefix + path)
        return {}

    def paths(self) -> list[str]:
        with _as_os_errors():
            pages = self._client.get_paginator("list_objects_v2")
            return [
                item["Key"].removeprefix(self._prefix)
                for folder in FOLDERS
                for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + folder)
                for item in page.get("Contents", [])
            ]

    def delete(self, path: str) -> None:
        with _as_os_errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + path)

    @contextmanager
    def local(self, path: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="dataraft-") as folder:
            copy = Path(folder) / "file.parquet"
            with _as_os_errors():
                self._client.download_file(self._bucket, self._prefix + path, str(copy))
            yield copy


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise boto's errors as `OSError`, and as `FileNotFoundError` for a missing key."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (ClientError, BotoCoreError, Boto3Error) as error:
        # An upload wraps the answer in an error of its own.
        answer = error if isinstance(error, ClientError) else error.__context__
        if not isinstance(answer, ClientError):
            raise OSError(str(error)) from None
        code = answer.response.get("Error", {}).get("Code", "an error")
        if code in _RACES:
            raise Conflict(_OVERTAKEN) from None
        if code in _DENIALS:
            raise PermissionError(_DENIED) from None
        raise (FileNotFoundError if code in ("NoSuchKey", "404") else OSError)(
            f"S3 answered {code}"
        ) from None
