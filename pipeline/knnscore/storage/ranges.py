"""Reads one version of an object by ranges, fetching ahead of the reader where it is told to."""

import io
import os
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from knnscore.storage.store import PARALLEL_REQUESTS, PIECE_BYTES, ReadAhead, StoreError

# Gives the bytes from a start up to a stop.
Fetch = Callable[[int, int], bytes]

_MOST_PIECES_AHEAD = 2 * PARALLEL_REQUESTS
# Bytes that nobody wants are fetched to save a request, if they are few, or add a tenth at most.
_SMALL_GAP = 256


@dataclass
class _Piece:
    """One request. `turn` is when it should be needed: a stage, and a share of the way through.

    Once asked for, it has a `slot` in the temporary file until its `last_stage` is well past.
    """

    start: int
    stop: int
    turn: tuple[int, float]
    last_stage: int
    place_in_queue: int = 0
    slot: int | None = None
    arrival: Future[None] | None = None


class RangedFile(io.RawIOBase):
    """A read outside `ahead` is one request for just those bytes.

    Bytes inside it are fetched once, in parallel, and wait in a temporary file. So memory does not
    grow with the number of Parquet columns that are read side by side.
    """

    def __init__(self, fetch: Fetch, size: int, ahead: ReadAhead) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0
        self._pieces = _pieces(ahead, size)
        self._starts = [piece.start for piece in self._pieces]
        self._queue = sorted(self._pieces, key=lambda piece: piece.turn)
        for place, piece in enumerate(self._queue):
            piece.place_in_queue = place
        self._asked = 0
        self._stage = 0
        self._held: list[_Piece] = []
        self._free_slots: list[int] = []
        self._pool = ThreadPoolExecutor(PARALLEL_REQUESTS)
        self._spool: io.FileIO | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._size, self._position + size)
        parts = []
        while self._position < stop:
            parts.append(self._read_some(self._position, stop))
            self._position += len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        if self._spool:
            self._spool.close()
        super().close()

    def _read_some(self, start: int, stop: int) -> bytes:
        following = bisect_right(self._starts, start)
        if following and start < (piece := self._pieces[following - 1]).stop:
            self._reach(piece)
            if self._spool and piece.arrival and piece.slot is not None:
                piece.arrival.result()
                offset = piece.slot * PIECE_BYTES + start - piece.start
                return os.pread(self._spool.fileno(), min(stop, piece.stop) - start, offset)
        if following < len(self._starts):
            stop = min(stop, self._starts[following])
        return self._fetch(start, stop)

    def _reach(self, piece: _Piece) -> None:
        """Lets go of what lies well before a piece, and asks for all up to it and some beyond."""
        if piece.turn[0] > self._stage:
            self._stage = piece.turn[0]
            for held in self._held:
                is_done = held.arrival is not None and held.arrival.done()
                if held.last_stage + 1 < self._stage and is_done and held.slot is not None:
                    self._free_slots.append(held.slot)
                    held.slot = None
            self._held = [held for held in self._held if held.slot is not None]
        # The lead starts small, since some readers want only the first rows.
        ahead = min(_MOST_PIECES_AHEAD, 4 + 2 * piece.place_in_queue)
        for wanted in self._queue[self._asked : piece.place_in_queue + ahead]:
            self._ask(wanted)
            self._asked += 1

    def _ask(self, piece: _Piece) -> None:
        with on_temporary_disk():
            self._spool = self._spool or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        piece.slot = self._free_slots.pop() if self._free_slots else len(self._held)
        self._held.append(piece)
        piece.arrival = self._pool.submit(
            self._store, piece, self._spool.fileno(), piece.slot * PIECE_BYTES
        )

    def _store(self, piece: _Piece, descriptor: int, offset: int) -> None:
        content = self._fetch(piece.start, piece.stop)
        with on_temporary_disk():
            write_at(descriptor, content, offset)


def write_at(descriptor: int, content: bytes, offset: int) -> None:
    written = 0
    while written < len(content):
        written += os.pwrite(descriptor, memoryview(content)[written:], offset + written)


@contextmanager
def on_temporary_disk() -> Iterator[None]:
    """Keeps a full disk from being taken for a damaged input."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"The temporary folder cannot hold the input that is being read: {error}\n"
            "Make room there, or set TMPDIR to another folder."
        ) from error


def _pieces(ahead: ReadAhead, size: int) -> list[_Piece]:
    """Requests that cover those ranges without overlap, in the file's order."""
    wanted = sorted(
        (part.start, min(part.stop, size), stage)
        for stage, parts in enumerate(ahead)
        for part in parts
    )
    pieces: list[_Piece] = []
    for first, end, stage in wanted:
        for start in range(max(first, pieces[-1].stop if pieces else 0), end, PIECE_BYTES):
            stop = min(start + PIECE_BYTES, end)
            turn = (stage, (start - first) / (end - first))
            if pieces and _can_extend(last := pieces[-1], start, stop):
                last.stop, last.turn = stop, min(last.turn, turn)
                last.last_stage = max(last.last_stage, stage)
            else:
                pieces.append(_Piece(start, stop, turn, stage))
    return pieces


def _can_extend(piece: _Piece, start: int, stop: int) -> bool:
    is_near = start - piece.stop <= max(_SMALL_GAP, (stop - start) // 10)
    return is_near and stop - piece.start <= PIECE_BYTES
