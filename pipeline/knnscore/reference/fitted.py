"""A fitted model as plain data, and its shards opened as one reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from knnscore import schema
from knnscore.encoding.encoder import Encoder
from knnscore.encoding.validator import ORIGIN
from knnscore.job import EncodingSettings
from knnscore.job.saved import SavedSettings
from knnscore.reference.profile import Profile
from knnscore.reference.rows import Integers
from knnscore.reference.shard import MOST_ROWS, ROW_BITS, Shard
from knnscore.storage.options import JobThreads
from knnscore.storage.workspace import Kept, scratch_array
from knnscore_kernels.batches import cores

_SENT_WHOLE = 64 << 20
_REJECTED_AT_ONCE = 1 << 12


@dataclass(frozen=True)
class FittedModel:
    """All that scoring needs. `settings` are those that were given, as job-file keys.

    `rejected` is a Parquet file of the reference's rejected rows, if it has any.
    """

    settings: dict[str, Any]
    encoder: Encoder
    profile: Profile
    shards: tuple[Kept, ...]
    rejected: Kept | None

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    @property
    def saved_settings(self) -> SavedSettings:
        encoder, resolved = self.encoder, dict[str, Any]()
        if len(kinds := {feature.kind == "vector" for feature in encoder.features}) == 1:
            given = {key: self.settings.get(key) for key in ("target", "metric", "scale")}
            resolved["scale"] = EncodingSettings.parse(given).scaling(vector=kinds.pop())
        return SavedSettings(
            self.settings, resolved | {"task": encoder.task, "features": encoder.roles.features}
        )

    def for_queries_with(self, id_name: str | None) -> "FittedModel":
        """For a job that names the queries' id column, although the fit named none."""
        return replace(
            self, encoder=replace(self.encoder, roles=replace(self.encoder.roles, id=id_name))
        )

    def open_shards(self) -> list[Shard]:
        """Maps each shard, fetching it first if it is in an object store."""
        with JobThreads(cores()) as pool:
            each = pool.map if len(self.shards) > 1 else map
            return list(each(lambda kept: Shard(kept.arrays(), self.encoder), self.shards))

    def for_sending(self, copies: int = 1) -> "FittedModel":
        """With the shards' bytes if they are few, and else with their locations alone."""
        if copies * self.size > _SENT_WHOLE:
            return self
        return replace(self, shards=tuple(shard.in_hand() for shard in self.shards))

    def rejected_rows(self) -> Iterator[pa.Table]:
        if self.rejected:
            file = pq.ParquetFile(pa.BufferReader(self.rejected.content()))
            yield from map(pa.table, file.iter_batches(_REJECTED_AT_ONCE))


def rejected_schema(encoder: Encoder) -> pa.Schema:
    ids = [] if encoder.id_type is None else [(encoder.roles.id, encoder.id_type)]
    return pa.schema(
        [*ORIGIN, *ids, (schema.REASON, pa.string()), (schema.RAW_RECORD, pa.string())]
    )


class Reference:
    """The shards of a model, as one table.

    A row, a point or a voter is named by a *handle*: its shard's number, and its number there.
    """

    def __init__(self, shards: Sequence[Shard], encoder: Encoder, profile: Profile) -> None:
        self.shards, self.encoder, self._profile = shards, encoder, profile
        self.has_copies = any(shard.has_copies for shard in shards)

    @classmethod
    def open(cls, model: FittedModel) -> "Reference":
        return cls(model.open_shards(), model.encoder, model.profile)

    @staticmethod
    def handles(shard: int, numbers: Integers) -> Integers:
        return numbers | shard << ROW_BITS if shard else numbers

    @staticmethod
    def shard_part(handles: Integers) -> Integers:
        """What is added to a number in the same shard to make its handle."""
        return handles & -MOST_ROWS

    def by_shard(self, handles: Integers) -> Iterator[tuple[int, Any, Integers]]:
        """For one or more shards: its number, where its handles are, and their numbers there."""
        if len(self.shards) == 1 or not len(handles):
            yield 0, slice(None), handles
            return
        shards = (handles >> ROW_BITS).astype(np.uint16)
        order = np.argsort(shards, kind="stable")
        for shard, where in enumerate(np.split(order, np.cumsum(np.bincount(shards))[:-1])):
            if len(where):
                yield shard, where, handles.take(where) & MOST_ROWS - 1

    def gather(
        self, handles: Integers, look_up: Callable[[Shard, Integers], Sequence[NDArray[Any]]]
    ) -> Sequence[NDArray[Any]]:
        """Asks each shard about its own handles, and gives the answers in the order asked."""
        gathered: list[NDArray[Any]] = []
        for shard, where, numbers in self.by_shard(handles):
            answers = look_up(self.shards[shard], numbers)
            if isinstance(where, slice):
                return answers
            gathered = gathered or [
                np.empty((len(handles), *one.shape[1:]), one.dtype) for one in answers
            ]
            for whole, part in zip(gathered, answers, strict=True):
                whole[where] = part
        return gathered

    def targets(self, rows: Integers) -> NDArray[Any]:
        return self.gather(rows, lambda shard, numbers: [shard.targets.take(numbers)])[0]

    def positions(self, rows: Integers) -> Integers:
        """Where the rows stand among the reference's records, rejected ones included."""

        def look_up(shard: Shard, own: Integers) -> list[Integers]:
            return [shard.file_of(own, self._profile.file_starts) + shard.numbers(own) - 1]

        return self.gather(rows, look_up)[0]

    def rows_at(self, positions: Integers) -> Integers:
        """The reverse of `positions`. -1 for a record that was rejected."""
        return self._row_at_position.take(positions)

    def ids(self, rows: Integers) -> pa.Array:
        """The rows' ids, or their positions if the reference has none."""
        if self.encoder.id_type is None:
            return pa.array(self.positions(rows))
        parts = list(self.by_shard(rows))
        chunks = [
            chunk for shard, _, numbers in parts for chunk in self.shards[shard].ids(numbers).chunks
        ]
        ids = pa.chunked_array(chunks, self.encoder.id_type).combine_chunks()
        if len(parts) > 1:
            ids = ids.take(np.argsort(np.concatenate([where for _, where, _ in parts])))
        return ids

    def sample(self, size: int) -> Integers:
        """At most so many rows at random: the same ones in whatever order the reference is."""
        last_lot = min(2 * size / self._profile.rows, 1) * 2**32
        drawn = [np.flatnonzero(shard.lots < last_lot) for shard in self.shards]
        lots = np.concatenate(
            [one.lots[rows] for one, rows in zip(self.shards, drawn, strict=True)]
        )
        handles = np.concatenate([self.handles(*each) for each in enumerate(drawn)])
        return handles[np.argsort(lots, kind="stable")[:size]]

    @cached_property
    def _row_at_position(self) -> Integers:
        rows = scratch_array((self._profile.read,), np.int64)
        rows[:] = -1
        for number, shard in enumerate(self.shards):
            handles = self.handles(number, np.arange(len(shard)))
            rows[self.positions(handles)] = handles
        return rows
