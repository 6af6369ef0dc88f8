"""Objects with `Content-Encoding: gzip`, whose stored bytes are a wrapping around the file."""

import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from knnscore import storage
from knnscore.readers.formats import PARQUET_START, START_BYTES, codec_of
from knnscore.storage.ranges import on_temporary_disk

_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_COPIED_BYTES = 1 << 20


def wrapped_start(stamp: storage.FileStamp, start: bytes) -> bytes | None:
    """The first bytes of the Parquet or compressed file that an object wraps, if it wraps one.

    Wrapped plain text needs no care: it is read as any gzip file is.
    """
    with suppress(zlib.error):
        inner = zlib.decompressobj(_GZIP_FORMAT).decompress(start, START_BYTES)
        is_binary = inner.startswith(PARQUET_START) or codec_of("", inner)
        if is_binary and storage.at(stamp.path).is_gzip_encoded(stamp.path):
            return inner
    return None


@contextmanager
def unwrapped(stamp: storage.FileStamp) -> Iterator[storage.FileStamp]:
    """A temporary local copy of the file inside, for a reader that must jump about in it."""
    with on_temporary_disk():
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
    with copy:
        with storage.at(stamp.path).open(stamp, storage.in_order(0, stamp.size)) as stored:
            content = pa.CompressedInputStream(stored, "gzip")
            while chunk := content.read(_COPIED_BYTES):
                with on_temporary_disk():
                    copy.write(chunk)
                    copy.flush()
        yield storage.FileStamp(copy.name, copy.tell(), stamp.version)
