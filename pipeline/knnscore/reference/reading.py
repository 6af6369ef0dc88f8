"""The two passes over each split of the reference: counting its values, and encoding its rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.inference import Questions, TableCounts
from knnscore.encoding.roles import read_columns
from knnscore.encoding.validator import RowValidator
from knnscore.errors import quoted
from knnscore.job import Settings
from knnscore.limits import MAX_MAGNITUDE
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.statistic import Statistic
from knnscore.readers.splits import PartId, Split
from knnscore.reference.rows import Integers, Piece, ReferenceRows, extremes_of, narrowest
from knnscore.schema import Rows
from knnscore.storage.arrays import table_as_array
from knnscore.storage.workspace import Workspace
from knnscore.values.gaps import with_gaps
from knnscore.values.hashing import Hashes, mixed, row_hashes, text_hashes
from knnscore.values.sameness import Ids
from knnscore.values.types import conform
from knnscore.values.vocabulary import ABSENT

_PIECE_BYTES = 16 << 20
_NUMBER_BITS = 40

# Rows to reject although nothing in them is wrong: for each reason, their sorted `places`.
Rejections = Mapping[str, Integers]


def places(files: NDArray[np.int32], numbers: Integers) -> Integers:
    """One number for each record of the reference, which rises with the file and then the row."""
    return files.astype(np.int64) << _NUMBER_BITS | numbers


@dataclass(frozen=True)
class RowCounts(Statistic):
    """The records `read` from each file, by its number, and the rejected ones of each class."""

    read: dict[int, int] = field(default_factory=dict)
    rejects: Rejects = field(default_factory=Rejects)
    lost_by_class: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class EncodedSplit:
    part: PartId
    pieces: tuple[Piece, ...]
    counts: RowCounts


def count_split(split: Split, questions: Questions) -> TableCounts:
    batches = (
        rows
        for source in (split.files if questions.names else ())
        for rows in read_columns(source, questions.roles, questions.names, split.span)
    )
    return sum(map(questions.count, batches), TableCounts())


class SplitEncoder:
    """Encodes splits with an encoder that need not have its scaling yet.

    `file_numbers` gives the number of each of the reference's files, by its name.
    """

    def __init__(
        self,
        encoder: Encoder,
        settings: Settings,
        file_numbers: Mapping[str, int],
        workspace: Workspace,
    ) -> None:
        self._encoder, self._workspace, self._file_numbers = encoder, workspace, file_numbers
        self._needs_ids = bool(settings.exclude_self)
        if encoder.classes is not None:
            self._class_hashes = text_hashes(pa.array([*encoder.classes.names, ""], pa.string()))

    def encode(self, split: Split, rejections: Rejections | None = None) -> EncodedSplit:
        pieces: list[Piece] = []
        counts, waiting, size = RowCounts(), [], 0
        prefix = f"rows/{split.part.name}{'-again' if rejections else ''}"
        for file, rows in self._batches(split):
            usable, rejected, batch_counts = self._encode_batch(rows, file, rejections or {})
            counts += batch_counts
            waiting.append((usable, rejected))
            size += usable.nbytes + rejected.nbytes
            if size >= _PIECE_BYTES:
                pieces.append(self._keep(f"{prefix}-{len(pieces)}.npz", waiting))
                waiting, size = [], 0
        if waiting:
            pieces.append(self._keep(f"{prefix}-{len(pieces)}.npz", waiting))
        return EncodedSplit(split.part, tuple(pieces), counts)

    def _batches(self, split: Split) -> Iterator[tuple[int, Rows]]:
        for source in split.files:
            for rows in self._encoder.read_rows(
                source, self._encoder.roles.of_reference, split.span
            ):
                yield self._file_numbers[source.name], rows

    def _keep(self, name: str, batches: Sequence[tuple[ReferenceRows, pa.Table]]) -> Piece:
        rows = ReferenceRows.join([usable for usable, _ in batches])
        rejected = pa.concat_tables(table for _, table in batches)
        arrays = rows.as_arrays()
        arrays |= {"extremes": extremes_of(rows.points), "rejected": table_as_array(rejected)}
        kept = self._workspace.keep_arrays(name, arrays)
        return Piece(kept, len(rows), rejected.num_rows, rows.nbytes // max(len(rows), 1))

    def _encode_batch(
        self, rows: Rows, file: int, rejections: Rejections
    ) -> tuple[ReferenceRows, pa.Table, RowCounts]:
        encoder, validator = self._encoder, RowValidator(rows)
        points = encoder.read_points(validator)
        targets = self._read_targets(validator)
        weights = self._read_weights(validator)
        match, times = encoder.read_conditions(validator)
        ids, id_table = None, pa.table({})
        others = [targets, *match.T, *(one for one in (times, weights) if one is not None)]
        hashes = row_hashes(points) + self._hashes(others)
        if encoder.id_type is not None and (name := encoder.roles.id):
            ids = conform(rows.table[name], encoder.id_type)
            keys, id_table = Ids.of(ids), pa.table({name: ids})
            hashes += mixed(keys.keys + np.uint64(1))
            if self._needs_ids:
                validator.reject_missing(keys.absent, name)
        files = np.full(len(rows), file, np.int32)
        lost = targets[:0] if encoder.classes is None else targets[~validator.good & (targets >= 0)]
        for reason, chosen in rejections.items():
            validator.reject(np.isin(places(files, rows.numbers), chosen), reason)
        usable = ReferenceRows(
            points, targets, mixed(hashes), files, rows.numbers, match, times, weights, ids
        ).take(validator.good)
        rejected = validator.rejected(id_table)
        counts = RowCounts({file: len(rows)}, Rejects.of(rejected), Counter(lost.tolist()))
        return (
            replace(usable, points=narrowest(usable.points)),
            rejected,
            counts,
        )

    def _hashes(self, columns: list[NDArray[Any]]) -> Hashes:
        """Of the target and the other values. A class goes by its name, as its code may change."""
        if self._encoder.classes is not None:
            names = self._class_hashes.take(np.maximum(columns[0], -1))
            columns = [names >> 12, *columns[1:]]
        return mixed(row_hashes(np.column_stack(columns).astype(np.float64)))

    def _read_targets(self, validator: RowValidator) -> NDArray[Any]:
        target = self._encoder.target
        if target.vocabulary is None:
            return target.read(validator, gaps_allowed=False)[:, 0]
        labels = with_gaps(validator.rows, target.name, target.missing_values).table[target.name]
        codes = target.vocabulary.codes(labels)
        validator.reject_missing(codes == ABSENT, target.name)
        return codes.astype(np.int32)

    def _read_weights(self, validator: RowValidator) -> NDArray[np.float64] | None:
        if not (column := self._encoder.row_weight):
            return None
        weights = column.read(validator, gaps_allowed=False)[:, 0]
        reason = f"weight is not positive in {quoted(column.name)}"
        validator.reject(weights < 1 / MAX_MAGNITUDE, reason)
        return weights
