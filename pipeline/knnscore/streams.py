"""Standard output and error that cannot fail a run. What they will not take is dropped."""

import io
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


def fill_closed_descriptors() -> None:
    """Keeps an output file from becoming descriptor 1 or 2, which libraries would log into."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def make_streams_safe() -> None:
    """Replaces `sys.stdout` and `sys.stderr`, so it is only for knnscore's own process."""
    fill_closed_descriptors()
    sys.stdout = _safe_stream(1, sys.stdout)
    sys.stderr = _safe_stream(2, sys.stderr)


def _safe_stream(descriptor: int, original: TextIO | None) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(_DroppingFile(descriptor, "w", closefd=False)),
        encoding=original.encoding if original else "utf-8",
        errors="backslashreplace",
        line_buffering=True,
    )


class _DroppingFile(io.FileIO):
    def write(self, data: "ReadableBuffer", /) -> int:
        with suppress(OSError):
            return os.write(self.fileno(), data)
        return memoryview(data).nbytes
