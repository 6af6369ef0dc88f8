"""Amazon S3, and servers that speak its protocol."""

import gzip
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from knnscore.storage.objects import Denied, ObjectStore, bucket_and_key
from knnscore.storage.store import CONNECTIONS_KEPT, FileStamp, StoreError

_ABSENT = ("404", "NoSuchKey")
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_DENIED = ("403", "AccessDenied")
_BODY_ATTEMPTS = 3

# Beam's options, by the names that the client gives them.
_CLIENT_KEYS = {
    "s3_endpoint_url": "endpoint_url",
    "s3_region_name": "region_name",
    "s3_access_key_id": "aws_access_key_id",
    "s3_secret_access_key": "aws_secret_access_key",
    "s3_session_token": "aws_session_token",
    "s3_verify": "verify",
}


class S3Store(ObjectStore):
    """Finds its endpoint and credentials as the AWS tools do, unless Beam's options give them."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        settings = {
            _CLIENT_KEYS[key]: value for key, value in options.items() if key in _CLIENT_KEYS
        }
        config = Config(
            retries={"mode": "standard", "max_attempts": 6}, max_pool_connections=CONNECTIONS_KEPT
        )
        identity = {key: value for key, value in settings.items() if key.startswith("aws_")}
        self._session = boto3.Session(**identity)
        self._client = self._session.client("s3", config=config, **settings)

    def library_options(self) -> dict[str, str]:
        """The library is given this client's credentials, and so never looks for its own."""
        with _request("Amazon S3"):
            credentials = self._session.get_credentials().get_frozen_credentials()
        options = {
            "aws_access_key_id": credentials.access_key,
            "aws_secret_access_key": credentials.secret_key,
            "aws_session_token": credentials.token,
            "aws_region": self._client.meta.region_name,
        }
        if not (endpoint := self._client.meta.endpoint_url).endswith(".amazonaws.com"):
            options |= {"aws_endpoint_url": endpoint, "aws_allow_http": "true"}
        return {key: value for key, value in options.items() if value}

    def _head(self, path: str) -> FileStamp | None:
        with _request(path, tolerate=_ABSENT):
            found = self._client.head_object(**_address(path))
            return FileStamp(path, found["ContentLength"], found["ETag"].strip('"'))
        return None

    def is_gzip_encoded(self, path: str) -> bool:
        with _request(path):
            return _is_gzip(self._client.head_object(**_address(path)))

    def read(self, path: str) -> bytes | None:
        with _request(path, tolerate=_ABSENT):
            content, response = self._get(path)
            return gzip.decompress(content) if _is_gzip(response) else content
        return None

    def swap(self, path: str, version: str | None, content: bytes) -> str | None:
        condition = {"IfMatch": f'"{version}"'} if version else {"IfNoneMatch": "*"}
        with _request(path, tolerate=_LOST_RACE):
            written = self._client.put_object(Body=content, **_address(path), **condition)
            return str(written["ETag"]).strip('"')
        return None

    def _list(self, prefix: str, *, recursive: bool) -> Iterator[FileStamp | str]:
        bucket, key = bucket_and_key(prefix)
        depth = {} if recursive else {"Delimiter": "/"}
        with _request(prefix):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=key, **depth):
                for found in page.get("Contents", ()):
                    path = f"s3://{bucket}/{found['Key']}"
                    yield FileStamp(path, found["Size"], found["ETag"].strip('"'))
                yield from (
                    f"s3://{bucket}/{one['Prefix']}" for one in page.get("CommonPrefixes", ())
                )

    def _read_range(self, file: FileStamp, start: int, stop: int) -> bytes:
        with _request(file.path):
            content, _ = self._get(
                file.path, Range=f"bytes={start}-{stop - 1}", IfMatch=f'"{file.version}"'
            )
            return content

    def _get(
        self, path: str, attempts: int = _BODY_ATTEMPTS, **details: str
    ) -> tuple[bytes, Mapping[str, Any]]:
        """The stored bytes, and the response that they came with."""
        response = self._client.get_object(**_address(path), **details)
        try:
            return bytes(response["Body"].read()), response
        except BotoCoreError:
            # The client retries a request, but not a response that breaks off.
            if attempts == 1:
                raise
        return self._get(path, attempts - 1, **details)

    def _upload(self, local_path: str, path: str) -> None:
        with _request(path):
            self._client.upload_file(local_path, **_address(path))

    def _copy(self, source: str, destination: str) -> None:
        with _request(destination):
            self._client.copy(_address(source), **_address(destination))

    def _delete(self, path: str) -> None:
        with _request(path, tolerate=_ABSENT):
            self._client.delete_object(**_address(path))


def _is_gzip(response: Mapping[str, Any]) -> bool:
    return "gzip" in response.get("ContentEncoding", "").lower()


def _address(path: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), bucket_and_key(path), strict=True))


@contextmanager
def _request(path: str, tolerate: tuple[str, ...] = ()) -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
        if code not in tolerate:
            raise (Denied if code in _DENIED else StoreError)(f"{path}: {error}") from error
