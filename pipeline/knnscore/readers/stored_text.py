"""Turns a text file's stored bytes, which may be compressed or in any encoding, into UTF-8."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from knnscore import storage
from knnscore.errors import DataError, JobError
from knnscore.limits import MAX_RECORD_BYTES
from knnscore.readers.encoding import Encoding
from knnscore.readers.formats import refuse_unread_format
from knnscore.readers.layout import SAMPLE_ROWS
from knnscore.readers.source import Span

# A sample doubles until it has enough rows. Twice doubled, it is still under 128 KiB.
_SAMPLE_BYTES = 32_000
_AMPLE_SAMPLE_BYTES = 4 * _SAMPLE_BYTES
_LARGEST_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class StoredText:
    """`codec` is Arrow's name for the file's compression. `is_wrapped` adds gzip around that."""

    stamp: storage.FileStamp
    codec: str | None
    encoding: Encoding
    is_wrapped: bool = False

    @property
    def name(self) -> str:
        return self.stamp.path

    @property
    def is_seekable(self) -> bool:
        return self.codec is None and self.encoding.codec == "utf-8"

    def sample(self) -> tuple[bytes, list[bytes], bool]:
        """Any byte-order mark, the first whole lines, and whether those are all the file has."""
        with self.open() as stream:
            text = b""
            while True:
                chunk = stream.read(max(_SAMPLE_BYTES, len(text)))
                if not text:
                    self._check_start(chunk)
                text += chunk
                mark = codecs.BOM_UTF8 if text.startswith(codecs.BOM_UTF8) else b""
                lines = text.removeprefix(mark).splitlines(keepends=True)
                if not chunk:
                    return mark, lines, True
                filled = sum(not line.isspace() for line in lines[:-1])
                # A long unfinished line may be the header, under lines that are only titles.
                is_ample = len(text) > _LARGEST_SAMPLE_BYTES or (
                    len(text) >= _AMPLE_SAMPLE_BYTES and 4 * len(lines[-1]) < len(text)
                )
                if filled >= SAMPLE_ROWS or (filled > 3 and is_ample):
                    return mark, lines[:-1], False
                if len(text) > MAX_RECORD_BYTES:
                    if filled:
                        return mark, lines[:-1], False
                    raise DataError(
                        f"{self.name} has no complete row in its first "
                        f"{MAX_RECORD_BYTES >> 20} MiB, the limit for one record.\n"
                        "Check that it is a delimited text file or Parquet."
                    )

    def _check_start(self, start: bytes) -> None:
        if self.codec or self.encoding.codec != "utf-8":
            refuse_unread_format(self.name, start)
        encoding = self.encoding
        if start and encoding.may_garble and (complaint := encoding.garbling(start)):
            raise JobError(f"{self.name} {complaint}")

    def decoded(self, lines: list[bytes]) -> list[str]:
        is_marked = bool(lines) and lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if lines and b"\0" in lines[0] and not is_marked:
            raise JobError(
                f"{self.name} is neither Parquet nor {self.encoding.codec} text: it holds zero "
                "bytes, as binary formats do.\nGive its table as CSV or Parquet. If it is text, "
                f"name its encoding with {self.encoding.flag}, such as utf-16 or utf-16-le."
            )
        try:
            return [line.decode() for line in lines]
        except UnicodeDecodeError as error:
            line = lines.index(error.object) + 1
            raise JobError(f"{self.name}, line {line:,}: {self.encoding.bad_byte(error)}") from None

    @contextmanager
    def open(self, span: Span | None = None, *, to_end: bool = False) -> Iterator[pa.NativeFile]:
        """A stream of the file's text, or of one span of it, as UTF-8.

        With `to_end` the caller means to read all of it, so it is fetched ahead.
        """
        start, stop = (span.start, span.stop) if span else (0, self.stamp.size)
        ahead = storage.in_order(start, stop) if to_end else ()
        with storage.at(self.name).open(self.stamp, ahead) as stored:
            try:
                if span:
                    yield stored.get_stream(start, stop - start)
                    return
                if self.codec and not self.stamp.size:
                    raise OSError("it has no bytes")
                inner = pa.CompressedInputStream(stored, "gzip") if self.is_wrapped else stored
                stream = pa.CompressedInputStream(inner, self.codec) if self.codec else inner
                yield pa.transcoding_input_stream(stream, self.encoding.codec, "utf-8")
            except storage.StoreError:
                raise
            except UnicodeError as error:
                raise DataError(
                    f"{self.name} is not {self.encoding.codec} text: {error}.\n"
                    f"Name its encoding with {self.encoding.flag}, such as utf-8."
                ) from error
            except (OSError, pa.ArrowInvalid) as error:
                raise DataError(
                    f"{self.name} cannot be read: {error}.\n"
                    "It may be damaged or cut short. Export or copy it again."
                ) from error
