"""A shard: some reference rows with their built index, as arrays that can be mapped from a file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import knnscore_kernels
from knnscore.encoding.encoder import Conditions, Encoder
from knnscore.encoding.scaling import Floats
from knnscore.reference.ranks import Ranks
from knnscore.reference.rows import Integers, ReferenceRows, narrowest
from knnscore.reference.voters import ShardVoters, summed
from knnscore.storage.arrays import Arrays, json_as_array, json_in, table_as_array, table_in
from knnscore.values.hashing import Hashes, mixed
from knnscore.values.sameness import Ids
from knnscore.values.types import conform
from knnscore_kernels.arrays import runs
from knnscore_kernels.scaling import Scaling

if TYPE_CHECKING:
    from knnscore_kernels import Index

ROW_BITS = 26
MOST_ROWS = 1 << ROW_BITS

_FEW_COLUMNS, _FEW_VALUES = 32, 1 << 21
_INDEX = "index_"
_SLOT = np.uint64(2**32 - 1)


def build_shard(
    rows: ReferenceRows, encoder: Encoder, file_names: Sequence[str], bounded_in: Sequence[int] = ()
) -> Arrays:
    """The arrays of a `Shard` of these rows, which stand in the reference's order.

    `bounded_in` are the dimensions, if any, in which they lie apart from other shards' rows.
    """
    arrays: Arrays = {"targets": np.array(rows.targets), "lots": _lots(rows)}
    ranks = groups = None
    if encoder.match or encoder.before:
        fitted, ranks, groups = Ranks.fit(rows.conditions)
        arrays |= fitted.as_arrays() | {"ranks": ranks.astype(np.int32)}
    scaling, points = encoder.scaling, _filled(rows.points, encoder)
    ends = np.zeros((2, encoder.width))
    for dimension in bounded_in:
        ends[:, dimension] = points[:, dimension].min(), points[:, dimension].max()
    if not rows.is_scaled:
        scaling.apply(ends)
    index = knnscore_kernels.Index(
        points,
        metric=encoder.metric,
        categories=scaling.mismatches,
        ranks=ranks,
        groups=groups,
        scaling=Scaling(*scaling.terms())
        if scaling.changes_values and not rows.is_scaled
        else None,
        copy=False,
    )
    description, indexed = index.export()
    arrays |= {_INDEX + name: array for name, array in indexed.items()}
    slots = np.arange(len(rows), dtype=np.int32)
    if copies := index.copies:
        slots[copies.rows] = slots.copy()
        sums = summed(rows.targets, rows.weights, copies)
        arrays |= {"slots": slots} | (sums.as_arrays() if sums else {})
    if rows.weights is not None:
        arrays["weights"] = np.array(rows.weights)
    if rows.ids is not None:
        ids = Ids.of(rows.ids)
        arrays["ids"] = table_as_array(pa.table({"id": _compact(rows.ids)}))
        prefixes = id_prefixes(ids)
        arrays["id_index"] = np.sort((prefixes | slots.astype(np.uint64))[~ids.absent])
        is_taken = np.zeros(8 * len(rows), dtype=bool)
        is_taken[_bit_of(prefixes, len(rows))] = True
        arrays["id_bits"] = np.packbits(is_taken, bitorder="little")
    # A run is some rows of one file whose numbers differ only in their last 16 bits.
    bases = rows.numbers & -(1 << 16)
    starts = np.flatnonzero(np.diff(bases, prepend=-1) | np.diff(rows.files, prepend=-1))
    files, run_files = np.unique(rows.files[starts], return_inverse=True)
    arrays["runs"] = np.stack([starts, run_files, bases[starts]])
    arrays["numbers"] = rows.numbers.astype(np.uint16)
    about = {
        "index": description,
        "files": [file_names[file] for file in files.tolist()],
        "bounds": [(dimension, *ends[:, dimension].tolist()) for dimension in bounded_in],
    }
    return arrays | {"about": json_as_array(about)}


def _filled(points: NDArray[Any], encoder: Encoder) -> NDArray[Any]:
    """Without gaps, and in the type to keep them in."""
    # With few columns, widening each candidate is a good part of a search, and room is no matter.
    is_small = points.shape[1] <= _FEW_COLUMNS and points.size <= _FEW_VALUES
    if not (is_small or (encoder.imputes and np.isnan(points).any())):
        return points
    encoder.scaling.fill_gaps(filled := points.astype(np.float64, order="C"))
    return filled if is_small else narrowest(filled)


def _compact(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    with suppress(pa.ArrowInvalid):
        return ids.cast(pa.int32()) if ids.type == pa.int64() else ids
    return ids


def _lots(rows: ReferenceRows) -> NDArray[np.uint32]:
    """A random number for each row that its values decide, whatever the order of the rows."""
    hashes = rows.hashes
    if rows.ids is None and not np.diff(ordered := np.sort(hashes)).all():
        # Identical rows draw one lot each.
        occurrences = np.empty(len(hashes), np.uint64)
        occurrences[np.argsort(hashes)] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
        hashes = hashes + mixed(occurrences)
    return (hashes >> 32).astype(np.uint32)


def id_prefixes(ids: Ids) -> Hashes:
    """The high half of an entry in a shard's `id_index`. Its low half is the row's slot."""
    return np.bitwise_and(mixed(ids.keys), ~_SLOT)


def _bit_of(prefixes: Hashes, rows: int) -> Integers:
    """Which of a shard's `id_bits`, of which there are 8 for each row, is set by each id."""
    return ((prefixes >> 32) * np.uint64(8 * rows) >> 32).view(np.int64)


class Shard:
    """A view of a shard's arrays. Nothing here grows with the rows, so nothing is copied.

    A *point* is a distinct row. A row's *slot* is its place when rows are sorted by point.
    `lots` order the rows at random; of rows with ids, only a repeat is likely to draw the same.
    """

    def __init__(self, arrays: Arrays, encoder: Encoder) -> None:
        self._arrays, self._encoder = arrays, encoder
        self._about = json_in(arrays["about"])
        self.files: list[str] = self._about["files"]
        self.targets, self.weights = arrays["targets"], arrays.get("weights")
        self.lots, self.id_index = arrays["lots"], arrays.get("id_index")
        self.ranks = Ranks.from_arrays(arrays) if "ranks" in arrays else None
        self._ids = table_in(arrays["ids"])[0] if "ids" in arrays else None

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def index(self) -> "Index":
        own = {k.removeprefix(_INDEX): v for k, v in self._arrays.items() if k.startswith(_INDEX)}
        return knnscore_kernels.Index.restore(self._about["index"], own)

    @property
    def bounded_in(self) -> tuple[int, ...]:
        return tuple(dimension for dimension, _, _ in self._about["bounds"])

    def least_distances(self, queries: Floats) -> Floats:
        """For each of [dimensions, Q] queries, an L1 or L2 distance that no row here is within."""
        gaps = np.zeros(queries.shape[1])
        for dimension, low, high in self._about["bounds"]:
            np.maximum(gaps, low - queries[dimension], out=gaps)
            np.maximum(gaps, queries[dimension] - high, out=gaps)
        # An L2 distance loses a little to rounding, and a tiny one may vanish.
        return np.maximum(gaps * (1 - 1e-12) - 1e-150, 0)

    @property
    def has_copies(self) -> bool:
        return "slots" in self._arrays

    @cached_property
    def rows(self) -> ShardVoters:
        """Every row as a voter of its own."""
        if not (copies := self.index.copies):
            return ShardVoters(self.targets, self.weights)
        return ShardVoters(self.targets, self.weights, starts=copies.starts, order=copies.rows)

    @cached_property
    def sums(self) -> ShardVoters:
        """As few voters as give the same mean or vote."""
        return ShardVoters.from_arrays(self._arrays) or self.rows

    @property
    def id_bytes(self) -> int:
        """What an id takes, on average."""
        return 8 if self._ids is None else self._ids.nbytes // len(self) + 1

    def slots(self, rows: Integers) -> Integers:
        return self._arrays["slots"].take(rows).astype(np.int64) if self.has_copies else rows

    def rows_in(self, slots: Integers) -> Integers:
        return slots if self.rows.order is None else self.rows.order.take(slots).astype(np.int64)

    def ids(self, rows: Integers) -> pa.ChunkedArray:
        assert self._ids is not None
        return conform(self._ids.take(rows), self._encoder.id_type)

    def id_ranges(self, prefixes: Hashes) -> tuple[Integers, Integers]:
        """Where the entries with each prefix begin and end in the `id_index`."""
        assert self.id_index is not None
        bits = _bit_of(prefixes, len(self))
        order = np.flatnonzero(
            self._arrays["id_bits"].take(bits >> 3) >> (bits & 7).astype(np.uint8) & 1
        )
        order = order[np.argsort(prefixes[order])]  # In order, lookups are several times quicker.
        entries, ordered = self.id_index, prefixes.take(order)
        low, high = np.zeros((2, len(prefixes)), np.int64)
        if len(entries):
            places = np.searchsorted(entries, ordered)
            present = np.flatnonzero(entries.take(places, mode="clip") ^ ordered <= _SLOT)
            low[order[present]] = places[present]
            high[order[present]] = np.searchsorted(entries, ordered[present] | _SLOT)
        return low, high

    def rows_with_ids(self, ids: Ids) -> tuple[Integers, Integers]:
        """Every pair of one of the ids, by its position, and a row that has it."""
        assert self.id_index is not None
        low, high = self.id_ranges(id_prefixes(ids))
        owners = np.repeat(np.arange(len(low)), high - low)
        rows = self.rows_in((self.id_index.take(runs(low, high - low)) & _SLOT).astype(np.int64))
        same = Ids.of(self.ids(rows)).same_as(ids.take(owners))
        return owners[same], rows[same]

    def conditions(self, rows: Integers) -> Conditions:
        if self.ranks is None:
            return Conditions(np.empty((len(rows), 0), np.int64), None)
        return self.ranks.conditions(self._arrays["ranks"].take(rows), len(self._encoder.match))

    def file_of(self, rows: Integers, value_of_file: Mapping[str, int]) -> Integers:
        """The value of each row's file, or -1 where that has none."""
        values = np.array([value_of_file.get(name, -1) for name in self.files], np.int64)
        files: Integers = self._arrays["runs"][1].take(self._runs_of(rows))
        return values.take(files)

    def numbers(self, rows: Integers) -> Integers:
        """Which record of its file each row is, from 1."""
        numbers: Integers = self._arrays["runs"][2].take(self._runs_of(rows))
        ends: NDArray[np.uint16] = self._arrays["numbers"].take(rows)
        return numbers + ends

    def _runs_of(self, rows: Integers) -> Integers:
        return np.searchsorted(self._arrays["runs"][0], rows, "right") - 1

    def rows_of(self, file_numbers: Mapping[str, int]) -> ReferenceRows:
        """The rows that came from these files, from which a shard can be built again."""
        files = self.file_of(every := np.arange(len(self)), file_numbers)
        points, scaling = self.index.stored_rows()
        rows = ReferenceRows(
            points,
            self.targets,
            self.lots.astype(np.uint64) << np.uint64(32),
            files.astype(np.int32),
            self.numbers(every),
            *self.conditions(every),
            self.weights,
            None if self._ids is None else self.ids(every),
        )
        is_scaled = scaling is None and self._encoder.scaling.changes_values
        return replace(rows, is_scaled=is_scaled).take(files >= 0)
