"""Decides which rows go into which shard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from knnscore.memory import Memory
from knnscore.reference.cells import Cells, suits_cells
from knnscore.reference.fit import Fitting
from knnscore.reference.rows import Piece
from knnscore.reference.shard import MOST_ROWS
from knnscore.reference.survey import Survey

# An earlier shard this small is built again with new rows, rather than searched by itself.
_SMALL_SHARD_BYTES = 16 << 20
# Each range of rows writes a file for each cell, so a larger reference has several sets of cells.
_MOST_CELLS = 128
_TOLERATED_EXCESS = 1.1


@dataclass(frozen=True)
class ShardTask:
    """One shard: the survey's rows from `start` to `stop`, and what stays of `earlier` shards.

    If it is `unchanged`, it is one earlier shard as it is. If it has `cells`, it is no shard yet:
    `route` first deals its rows out to tasks that each have `pieces` of one cell, which is
    bounded in some `dimensions`. Only a table that is evaluated in folds has several sides.
    """

    start: int = 0
    stop: int = 0
    earlier: tuple[int, ...] = ()
    unchanged: bool = False
    cells: Cells | None = None
    pieces: tuple[Piece, ...] = ()
    dimensions: tuple[int, ...] = ()
    most_rows: int = MOST_ROWS
    side: int = 0
    # It is task `number` of the `count` that its side has.
    number: int = 0
    count: int = 1


def plan_shards(
    fitting: Fitting, survey: Survey, side: int = 0, *, routed: bool = True
) -> list[ShardTask]:
    """Equal shards of as many rows as a worker can index. Unless they are `routed`, in order."""
    rows, encoder = survey.rows(), survey.encoder
    row_bytes = max((piece.row_bytes for piece in survey.pieces), default=1)
    if encoder.imputes:
        row_bytes = max(row_bytes, 8 * encoder.width)
    in_cells = routed and suits_cells(encoder)
    memory = Memory.of(fitting.settings.memory)
    size = memory.shard_bytes(is_mapped=bool(fitting.workspace.folder), in_cells=in_cells)
    most = min(max(size // row_bytes, 1), MOST_ROWS)
    count = -(-len(rows) // most)
    bounds = [len(rows) * number // max(count, 1) for number in range(count + 1)]
    cells = None
    if in_cells and count > 1:
        cells = Cells.fit(rows, encoder, -(-count // -(-count // _MOST_CELLS)))
    tasks = [
        ShardTask(start, stop, cells=cells, most_rows=most) for start, stop in pairwise(bounds)
    ]
    if fitting.earlier:
        tasks = _with_earlier(tasks, fitting, survey, _SMALL_SHARD_BYTES // row_bytes)
    return _numbered([replace(task, side=side) for task in tasks])


def _with_earlier(
    new: list[ShardTask], fitting: Fitting, survey: Survey, small: int
) -> list[ShardTask]:
    """Joins the smallest earlier shards to a new one, so that nightly fits leave few."""
    assert fitting.earlier
    kept, shards = fitting.earlier.kept, fitting.earlier.shards(survey.encoder)
    staying = {n: shard for n, shard in enumerate(shards) if kept.keys() & set(shard.files)}
    if len(new) == 1:
        rows = new[0].stop
        for number in sorted(staying, key=lambda number: len(shards[number])):
            size = len(shards[number])
            if rows + size <= new[0].most_rows and size <= max(2 * rows, small):
                new[0] = replace(new[0], earlier=(*new[0].earlier, number))
                rows += len(staying.pop(number))
    old = [
        ShardTask(
            earlier=(number,),
            unchanged=kept.keys() >= set(shard.files),
            dimensions=shard.bounded_in,
        )
        for number, shard in staying.items()
    ]
    return old + new


@dataclass(frozen=True)
class Routed:
    """What a task's rows became: for each cell that has some, a piece and the cell's dimensions."""

    pieces: dict[int, tuple[Piece, tuple[int, ...]]]


def route(task: ShardTask, fitting: Fitting, survey: Survey) -> Routed:
    if task.cells is None:
        return Routed({})
    rows, pieces = survey.rows().range(task.start, task.stop), {}
    divided = task.cells.divide(rows.points, np.arange(len(rows)))
    rows = replace(rows, points=np.ascontiguousarray(rows.points))
    for cell, (members, dimensions) in enumerate(divided):
        if len(members):
            name = f"cells/{task.side}-{task.start}-{task.stop}-{cell}.npz"
            kept = fitting.workspace.keep_arrays(name, rows.take(members).as_arrays())
            pieces[cell] = Piece(kept, len(members), 0, 0), tuple(sorted(dimensions))
    return Routed(pieces)


def gather_cells(routed: Iterable[tuple[ShardTask, Routed]]) -> list[ShardTask]:
    """The tasks that make shards. A cell that has too many rows for one makes several."""
    ordered = sorted(routed, key=lambda pair: (pair[0].side, pair[0].number))
    check_tasks([task for task, _ in ordered])
    tasks: list[ShardTask] = []
    filling: dict[tuple[int, int], int] = {}
    for task, result in ordered:
        if task.cells is None:
            tasks.append(task)
        for cell, (piece, dimensions) in result.pieces.items():
            at = filling.get((task.side, cell))
            limit = min(task.most_rows * _TOLERATED_EXCESS, MOST_ROWS)
            if at is None or piece.rows + sum(one.rows for one in tasks[at].pieces) > limit:
                at = filling[task.side, cell] = len(tasks)
                tasks.append(ShardTask(dimensions=dimensions, side=task.side))
            tasks[at] = replace(tasks[at], pieces=(*tasks[at].pieces, piece))
    return _numbered(tasks)


def check_tasks(tasks: Sequence[ShardTask]) -> None:
    """Fails unless each side that is here has each of its tasks just once."""
    expected = {(task.side, number) for task in tasks for number in range(task.count)}
    if sorted((task.side, task.number) for task in tasks) != sorted(expected):
        raise RuntimeError("The runner lost or repeated a shard, so nothing was published.")


def _numbered(tasks: Iterable[ShardTask]) -> list[ShardTask]:
    by_side = defaultdict(list)
    for task in tasks:
        by_side[task.side].append(task)
    return [
        replace(task, number=number, count=len(own))
        for own in by_side.values()
        for number, task in enumerate(own)
    ]
