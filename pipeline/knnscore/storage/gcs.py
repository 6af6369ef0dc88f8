"""Google Cloud Storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from google.api_core.exceptions import Forbidden, GoogleAPIError, NotFound, PreconditionFailed
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from knnscore.storage.objects import Denied, ObjectStore, bucket_and_key
from knnscore.storage.store import CONNECTIONS_KEPT, FileStamp, StoreError


class GcsStore(ObjectStore):
    """Uses the application default credentials.

    Every write may be retried, since repeating it puts the same bytes under the same name.
    """

    def __init__(self) -> None:
        with _request("Google Cloud Storage"):
            self._client = Client(project=None)
        # The client has no option for this, and warns of each connection that it cannot keep.
        for adapter in self._client._http.adapters.values():
            adapter.init_poolmanager(connections=10, maxsize=CONNECTIONS_KEPT)

    def _head(self, path: str) -> FileStamp | None:
        with _request(path, tolerate=(NotFound,)):
            blob = self._blob(path)
            blob.reload()
            return _stamp(blob)
        return None

    def is_gzip_encoded(self, path: str) -> bool:
        with _request(path):
            blob = self._blob(path)
            blob.reload()
            return bool(blob.content_encoding == "gzip")

    def read(self, path: str) -> bytes | None:
        with _request(path, tolerate=(NotFound,)):
            return bytes(self._blob(path).download_as_bytes())
        return None

    def swap(self, path: str, version: str | None, content: bytes) -> str | None:
        with _request(path, tolerate=(PreconditionFailed,)):
            blob = self._blob(path)
            blob.upload_from_string(content, if_generation_match=int(version or 0))
            return str(blob.generation)
        return None

    def _list(self, prefix: str, *, recursive: bool) -> Iterator[FileStamp | str]:
        bucket, key = bucket_and_key(prefix)
        with _request(prefix):
            found = self._client.list_blobs(
                bucket, prefix=key, delimiter=None if recursive else "/"
            )
            yield from map(_stamp, found)
            yield from (f"gs://{bucket}/{subfolder}" for subfolder in found.prefixes)

    def _read_range(self, file: FileStamp, start: int, stop: int) -> bytes:
        with _request(file.path):
            return bytes(
                self._blob(file.path).download_as_bytes(
                    start=start,
                    end=stop - 1,
                    if_generation_match=int(file.version),
                    # Ranges count stored bytes, and only whole objects have a checksum.
                    raw_download=True,
                    checksum=None,
                )
            )

    def _upload(self, local_path: str, path: str) -> None:
        with _request(path):
            self._blob(path).upload_from_filename(local_path, retry=DEFAULT_RETRY)

    def _copy(self, source: str, destination: str) -> None:
        original, copy = self._blob(source), self._blob(destination)
        with _request(destination):
            if original.bucket.name == copy.bucket.name:
                # Within one bucket a copy needs no rewriting, so it ends in one request.
                original.bucket.copy_blob(original, copy.bucket, copy.name, retry=DEFAULT_RETRY)
                return
            token, _, _ = copy.rewrite(original, retry=DEFAULT_RETRY)
            while token:
                token, _, _ = copy.rewrite(original, token=token, retry=DEFAULT_RETRY)

    def _delete(self, path: str) -> None:
        with _request(path, tolerate=(NotFound,)):
            self._blob(path).delete(retry=DEFAULT_RETRY)

    def _blob(self, path: str) -> Any:
        bucket, key = bucket_and_key(path)
        return self._client.bucket(bucket).blob(key)


def _stamp(blob: Any) -> FileStamp:
    return FileStamp(f"gs://{blob.bucket.name}/{blob.name}", blob.size, str(blob.generation))


@contextmanager
def _request(path: str, tolerate: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    try:
        yield
    except tolerate:
        pass
    except Forbidden as error:
        raise Denied(f"{path}: {error}") from error
    except (GoogleAPIError, GoogleAuthError, DataCorruption, OSError) as error:
        raise StoreError(f"{path}: {error}") from error
