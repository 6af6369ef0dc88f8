"""The reference's usable rows between reading and indexing: encoded, but not yet scaled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.encoding.encoder import Conditions
from knnscore.encoding.scaling import Floats, Scaling
from knnscore.storage.arrays import Arrays, table_as_array, table_in
from knnscore.storage.workspace import Kept, scratch_array
from knnscore.values.hashing import Hashes

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

_NARROW_TYPES = (np.uint8, np.float16, np.float32)
_ROWS_PROBED = 16
_VALUES_SORTED_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class ReferenceRows:
    """Some rows, in order. Each is record `numbers[i]` of the reference's file `files[i]`.

    `points` are [rows, dimensions] with NaN in gaps, in any type that holds them exactly.
    `targets` are amounts or class codes. Two rows have one hash if all of their values are equal.
    """

    points: NDArray[Any]
    targets: NDArray[Any]
    hashes: Hashes
    files: NDArray[np.int32]
    numbers: Integers
    match: Integers
    times: Floats | None = None
    weights: Floats | None = None
    ids: pa.ChunkedArray | None = None
    # Only rows that come back out of a shard may have been scaled.
    is_scaled: bool = False

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.match, self.times)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns().values())

    def take(self, which: NDArray[Any] | slice) -> "ReferenceRows":
        """By indices, by a mark for each row, or a range of them."""
        if isinstance(which, np.ndarray) and which.dtype == bool:
            which = slice(None) if which.all() else np.flatnonzero(which)

        def taken(column: Any) -> Any:
            if isinstance(which, slice):
                return column[which]
            if not isinstance(column, np.ndarray):
                return column.take(which)
            return column.take(which, axis=0) if column.flags.c_contiguous else column[which]

        return replace(self, **{name: taken(one) for name, one in self._columns().items()})

    @staticmethod
    def join(parts: Sequence["ReferenceRows"]) -> "ReferenceRows":
        if len(parts) == 1:
            return parts[0]

        def joined(name: str) -> Any:
            columns = [getattr(part, name) for part in parts]
            if name == "ids":
                return pa.chunked_array([c for one in columns for c in one.chunks], columns[0].type)
            return np.concatenate(columns)

        return replace(parts[0], **{name: joined(name) for name in parts[0]._columns()})

    def scaled(self, scaling: Scaling) -> "ReferenceRows":
        if self.is_scaled:
            return self
        scaling.apply(points := self.points.astype(np.float64))
        return replace(self, points=points, is_scaled=True)

    def as_arrays(self) -> Arrays:
        arrays = self._columns()
        if self.ids is not None:
            arrays["ids"] = table_as_array(pa.table({"id": self.ids}))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "ReferenceRows":
        columns: dict[str, Any] = {k: v for k, v in arrays.items() if k in cls.__dataclass_fields__}
        if "ids" in arrays:
            columns["ids"] = table_in(arrays["ids"])[0]
        return cls(**columns)

    def _columns(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if v is not None and k != "is_scaled"}


def narrowest(points: Floats) -> NDArray[Any]:
    """The points in the smallest type that holds every one of them exactly."""

    def narrowed(values: Floats, dtype: Any) -> NDArray[Any] | None:
        with np.errstate(all="ignore"):
            narrow = values.astype(dtype)
        differ = narrow != values
        is_exact = not differ.any() or (narrow.dtype.kind == "f" and np.isnan(values[differ]).all())
        return narrow if is_exact else None

    for dtype in _NARROW_TYPES:
        if narrowed(points[:_ROWS_PROBED], dtype) is not None and (
            (narrow := narrowed(points, dtype)) is not None
        ):
            return narrow
    return points


def marks_where(values: NDArray[Any], compare: np.ufunc, value: int) -> Flags:
    """A mark for each of very many rows, which does not count as memory."""
    compare(values, value, out=(marks := scratch_array(values.shape, bool)))
    return marks


def extremes_of(points: NDArray[Any]) -> Floats:
    """The least and the greatest of each dimension, as [2, dimensions]. NaN where it has none."""
    if not len(points):
        return np.full((2, points.shape[1]), np.nan)
    return np.stack([np.fmin.reduce(points), np.fmax.reduce(points)]).astype(np.float64)


@dataclass(frozen=True)
class Piece:
    """A kept `ReferenceRows`, with the table of the rows that were rejected among them."""

    kept: Kept
    rows: int
    rejected: int
    # What a row takes, on average.
    row_bytes: int


class EncodedReference:
    """All the pieces as one table, or the `chosen` rows of it. Pieces are mapped when first used.

    `class_codes` gives each class its final code, if some have been dropped since encoding.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        class_codes: Integers | None = None,
        chosen: Flags | None = None,
    ) -> None:
        self.pieces, self._class_codes, self._chosen = pieces, class_codes, chosen
        self._bounds = np.cumsum([0, *(piece.rows for piece in pieces)])
        self._loaded: dict[int, Arrays] = {}

    def only(self, chosen: Flags) -> "EncodedReference":
        """By a mark for each row of the pieces."""
        other = EncodedReference(self.pieces, self._class_codes, chosen)
        other._loaded = self._loaded
        return other

    def __len__(self) -> int:
        return int(self._starts[-1])

    def blocks(self) -> Iterator[ReferenceRows]:
        """The rows, a piece at a time."""
        return (self._block(number) for number in self._filled())

    def range(self, start: int, stop: int) -> ReferenceRows:
        starts = self._starts.tolist()
        return ReferenceRows.join(
            [
                self._block(number, slice(max(start - starts[number], 0), stop - starts[number]))
                for number in self._filled()
                if starts[number] < stop and start < starts[number + 1]
            ]
        )

    def sample(self, size: int) -> ReferenceRows:
        """At most so many rows, at random but the same ones however the table is cut up."""
        if len(self) <= size:
            return self.range(0, len(self))
        # One row from each stretch of the table, which takes no array as long as the table.
        bounds = np.arange(size + 1) * len(self) // size
        rows = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
        ends = np.searchsorted(rows, self._starts)
        return ReferenceRows.join(
            [self._block(n, rows[ends[n] : ends[n + 1]] - self._starts[n]) for n in self._filled()]
        )

    def values(self, pick: Callable[[ReferenceRows], NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """Part of each piece's rows, without the cost of choosing among the rest."""
        for number in self._filled():
            marks = self._marks(number)
            values = pick(self._whole(number))
            yield values if marks is None else values[marks]

    def gathered(self, pick: Callable[[ReferenceRows], NDArray[Any]], dtype: Any) -> NDArray[Any]:
        """One value for each row, in an array that the caller may change."""
        return np.concatenate(list(self.values(pick)), out=scratch_array((len(self),), dtype))

    @cached_property
    def extremes(self) -> Floats:
        """As `extremes_of` all the points."""
        if self._chosen is None:
            each = [self._arrays(number)["extremes"] for number in self._filled()]
        else:
            each = list(map(extremes_of, self.values(lambda rows: rows.points)))
        return extremes_of(np.vstack(each))

    def sorted_dimensions(self, dimensions: Sequence[int]) -> Iterator[Floats]:
        """Each of these dimensions' values in ascending order, with its gaps last."""
        step = max(_VALUES_SORTED_AT_ONCE // max(len(self), 1), 1)
        for at in range(0, len(dimensions), step):
            some = list(dimensions[at : at + step])
            columns, start = scratch_array((len(some), len(self)), np.float64), 0
            for block in self.values(lambda rows, some=some: rows.points[:, some]):  # type: ignore[misc]
                columns[:, start : start + len(block)] = block.T
                start += len(block)
            columns.sort()
            yield from columns

    def rejected(self) -> Iterator[pa.Table]:
        filled = (number for number, piece in enumerate(self.pieces) if piece.rejected)
        return (table_in(self._arrays(number)["rejected"]) for number in filled)

    @cached_property
    def _starts(self) -> Integers:
        if self._chosen is None:
            return self._bounds
        counts = (np.count_nonzero(self._marks(number)) for number in range(len(self.pieces)))  # type: ignore[arg-type]
        return np.cumsum([0, *counts])

    def _filled(self) -> list[int]:
        return list(np.flatnonzero(np.diff(self._starts)).tolist())

    def _marks(self, number: int) -> Flags | None:
        if self._chosen is None:
            return None
        return self._chosen[self._bounds[number] : self._bounds[number + 1]]

    def _block(self, number: int, which: Integers | slice = slice(None)) -> ReferenceRows:
        marks = self._marks(number)
        return self._whole(number).take(which if marks is None else np.flatnonzero(marks)[which])

    def _whole(self, number: int) -> ReferenceRows:
        rows = ReferenceRows.from_arrays(self._arrays(number))
        if self._class_codes is None:
            return rows
        return replace(rows, targets=self._class_codes.take(rows.targets))

    def _arrays(self, number: int) -> Arrays:
        if number not in self._loaded:
            self._loaded[number] = self.pieces[number].kept.arrays()
        return self._loaded[number]
