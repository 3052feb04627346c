"""A store in an S3 bucket, on AWS or on a server that speaks its API."""

import base64
import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from typing_extensions import override

from trainsmith.errors import RecordDamaged, StoreError, UsageError
from trainsmith.store import Store, check_key
from trainsmith.utils.keys import quote

_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:/[\w-][\w.-]*)*)/?", re.ASCII)
_TRIES_IN_A_RACE = 8


class S3Store(Store):
    """The store at a URL such as `s3://bucket/folder`.

    boto3 finds the keys, the region and the endpoint in its usual variables and files.
    """

    def __init__(self, url: str) -> None:
        if not (match := _URL.fullmatch(url)):
            raise UsageError(
                "TRAINSMITH_STORE must have the form s3://BUCKET or s3://BUCKET/FOLDER"
            )
        self._bucket, self._prefix = match[1], f"{match[2]}/".lstrip("/")
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 5},
            connect_timeout=10,
            max_pool_connections=64,
            # boto3's own checksum headers have broken uploads to R2 and MinIO.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self._client = boto3.Session().client("s3", config=config)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(f"cannot use {url}: {quote(error)}") from None

    @override
    def get(self, key: str) -> bytes | None:
        with self._explained(key):
            try:
                found = self._client.get_object(Bucket=self._bucket, Key=self._name(key))
            except self._client.exceptions.NoSuchKey:
                return None
            value = found["Body"].read()
        # A file that was copied in by hand has no checksum of ours.
        if _metadata(found).get("sha256") not in {None, hashlib.sha256(value).hexdigest()}:
            raise RecordDamaged(f"{self.url(key)} is damaged: it does not match its SHA-256")
        return value

    @override
    def put(self, key: str, value: bytes) -> None:
        with self._explained(key):
            self._client.put_object(**self._upload(key, value))

    @override
    def put_if_absent(self, key: str, value: bytes) -> bool:
        upload = self._upload(key, value)
        with self._explained(key):
            for _ in range(_TRIES_IN_A_RACE):
                try:
                    self._client.put_object(**upload, IfNoneMatch="*")
                    return True
                except ClientError as error:
                    # 409 is AWS's answer while a rival's write is under way.
                    if _status(error) == 409:
                        continue
                    if _status(error) != 412:
                        raise
                # boto3 retries by itself, so what is in the way may be our own first try.
                kept = self._client.head_object(Bucket=self._bucket, Key=upload["Key"])
                return bool(_metadata(kept).get("writer") == upload["Metadata"]["writer"])
        raise OSError(f"{self.url(key)}: other writers keep getting in the way")

    @override
    def delete(self, key: str) -> None:
        with self._explained(key):
            self._client.delete_object(Bucket=self._bucket, Key=self._name(key))

    @override
    def keys(self, folder: str) -> list[str]:
        return sorted(name.removeprefix(self._prefix) for name, _ in self._list(folder))

    @override
    def children(self, folder: str) -> list[str]:
        names = self._list(folder, Delimiter="/")
        return sorted({name.rstrip("/").rpartition("/")[2] for name, _ in names})

    @override
    def size(self, folder: str) -> int:
        return sum(size for _, size in self._list(folder))

    @override
    def url(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._name(key)}"

    def _name(self, key: str) -> str:
        return self._prefix + check_key(key)

    def _upload(self, key: str, value: bytes) -> dict[str, Any]:
        """The server checks the MD5 as it writes, and we check the SHA-256 as we read."""
        md5 = hashlib.md5(value, usedforsecurity=False).digest()
        return {
            "Bucket": self._bucket,
            "Key": self._name(key),
            "Body": value,
            "ContentMD5": base64.b64encode(md5).decode(),
            "Metadata": {"sha256": hashlib.sha256(value).hexdigest(), "writer": uuid.uuid4().hex},
        }

    def _list(self, folder: str, **options: Any) -> Iterator[tuple[str, int]]:
        """Each name with its size."""
        pages = self._client.get_paginator("list_objects_v2")
        prefix = f"{self._name(folder)}/"
        with self._explained(folder):
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, **options):
                # A web console makes an empty object for each folder.
                objects = (each for each in page.get("Contents", ()) if each["Key"][-1] != "/")
                yield from ((each["Key"], each["Size"]) for each in objects)
                yield from ((entry["Prefix"], 0) for entry in page.get("CommonPrefixes", ()))

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        """Translate boto3's errors. One that may pass becomes an OSError, which is retried."""
        try:
            yield
        except (ClientError, BotoCoreError) as error:
            message = f"cannot use {self.url(key)}: {quote(error)}"
            if isinstance(error, ClientError):
                lasting = _status(error) in {301, 401, 403, 404, 501}
            else:
                lasting = isinstance(error, NoCredentialsError)
            raise (StoreError if lasting else OSError)(message) from None


def _status(error: ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _metadata(answer: Any) -> dict[str, str]:
    """Servers differ in the case that they give the names back in."""
    return {name.lower(): value for name, value in answer["Metadata"].items()}
