"""The error bounds of docs/kernel.md hold, and none of them can be left out."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from knnscore_kernels import Index, comparisons, shortlist, sketches, tiles
from knnscore_kernels.frame import Frame
from knnscore_kernels.gauge import gauge_for
from knnscore_kernels.measuring import Measured, in_windows
from knnscore_kernels.metrics import METRICS, Norm
from knnscore_kernels.points import Points
from knnscore_kernels.projection import Projected
from knnscore_kernels.scaling import Scaling
from knnscore_kernels.xla import Compiled, as_tensor, repeat, write
from oracle import nearest


def frame_around(table, norm, turn):
    return Frame.around(Points.of(table, METRICS["l2"]), norm, "float32", turn)


def all_distances(queries, rows, power, dtype=np.float64):
    gaps = np.abs(queries.astype(dtype)[:, None] - rows.astype(dtype))
    return np.cumsum(gaps**power, axis=2)[:, :, -1] ** dtype(1 / power)


def varied_table(seed, columns):
    """Rows of very different lengths, some of them nearly equal, far from the origin."""
    random = np.random.default_rng(seed)
    table = random.normal(size=(120, columns)) * 10 ** random.uniform(-3, 3, (120, 1))
    table[::2] = table[1::2] * (1 + 10 ** random.uniform(-9, -1, (60, 1)))
    return (table + 10 ** random.uniform(-3, 6)) * 10 ** random.uniform(-100, 100)


@pytest.mark.parametrize("columns", [1, 10, 300])
@pytest.mark.parametrize(("power", "turn"), [(1, False), (2, False), (2, True)])
def test_float32_distances_are_within_the_frames_error(power, turn, columns):
    for seed in range(8):
        table = varied_table(seed, columns)
        frame = frame_around(table, Norm(power), turn)
        points, errors = frame.place(table)
        true = all_distances(table, table, power) * frame.scale
        measured = all_distances(points, points, power, np.float32)
        assert (np.abs(measured - true) <= frame.relative_error * true + errors[:, None]).all()


@pytest.mark.parametrize("columns", [1, 10, 1500])
@pytest.mark.parametrize("kind", ["int8 products", "float32 products", "projected", "gaps"])
def test_a_sketch_never_puts_two_rows_farther_apart_than_they_are(kind, columns):
    norm = Norm(1 if kind == "gaps" else 2)
    compare = Compiled(comparisons.gaps if kind == "gaps" else comparisons.products)
    every = np.arange(columns)
    for seed in range(4):
        table = varied_table(seed, columns)
        points, _ = frame_around(table, norm, turn=False).place(table)
        sketch = sketches.Gaps.among(points, every) if kind == "gaps" else sketches.Products(every)
        if kind == "projected":
            # The rows' own axes lose nothing, so only the errors keep the bound from being passed.
            axes = np.linalg.svd(points.astype(np.float64), full_matrices=False)[2].T
            sketch = Projected.along(axes)
        codes, weights, offsets, errors = sketch.encode(points)
        arranged = tf.constant(sketch.arrange(codes[None])[0])
        queries = tf.cast(arranged, tf.float32) if kind == "float32 products" else arranged
        compared = compare(queries, arranged).numpy().astype(np.float32)
        scores = offsets[:, None] + offsets + sketch.gain * weights[:, None] * weights * compared
        least = norm.root(np.maximum(scores, 0)) - (errors[:, None] + errors)
        assert (least <= all_distances(points, points, norm.power) * (1 + 2.0**-21)).all()


@Compiled
def scores_of_pairs(measured, queries, *, norm):
    count = queries.shape[0]

    def score(pair, scores):
        return write(scores, pair, measured.score(pair % count, queries, pair // count, norm))

    return tf.reshape(repeat(count**2, score, tf.zeros(count**2)), [count, count])


def stored_table(seed, columns, dtype, scaled):
    """Rows of a narrow type and, if asked, a scaling that cancels most of their size."""
    random = np.random.default_rng(seed)
    table = random.normal(size=(60, columns)) * 10 ** random.uniform(0, 1, (60, 1))
    table[::2] = table[1::2] * (1 + 10 ** random.uniform(-8, -1, (30, 1)))
    centre = random.uniform(150, 900, columns)
    size = 10 ** random.uniform(-9, 9) if np.dtype(dtype).itemsize > 2 else 1
    size = 1e5 if dtype == np.int32 else size
    spread, weight = random.uniform(0.1, 9, (2, columns))
    weight[1::7] = 0
    scaling = Scaling(centre * size, spread * size, weight) if scaled else None
    return ((table + centre) * size).astype(dtype), scaling


@pytest.mark.parametrize(
    ("columns", "dtype"),
    [(9, np.float16), (45, np.int16), (530, np.float32), (100, np.int32), (70, np.float64)],
)
@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
def test_stored_rows_are_measured_within_the_frames_error(metric, columns, dtype):
    norm = METRICS[metric].norm
    for seed in range(8):
        table, scaling = stored_table(seed, columns, dtype, scaled=seed % 2)
        points = replace(Points.of(table, METRICS[metric], scaling), copies=None)
        gauge, frame = gauge_for(points, Frame.around(points, norm, "float32", False))
        assert gauge.copy is None
        placed, errors = frame.place(points[:])
        measured = Measured.by(gauge, points.table, np.arange(60, dtype=np.int32))
        queries = as_tensor(in_windows(placed + gauge.shift, 60))
        found = norm.root(scores_of_pairs(measured, queries, norm=norm).numpy().astype(float))
        true = all_distances(points[:], points[:], norm.power) * frame.scale
        assert (np.abs(found - true) <= frame.relative_error * true + errors[:, None]).all()


def without_absolute_error(monkeypatch):
    place = Frame.place
    monkeypatch.setattr(Frame, "place", lambda *args: (place(*args)[0], np.ones(len(args[1]))))


def without_relative_error(monkeypatch):
    around = Frame.around
    monkeypatch.setattr(
        Frame, "around", lambda *args: replace(around(*args), relative_error=2.0**-24)
    )


def without_sketch_error(monkeypatch):
    monkeypatch.setattr(sketches, "_headroom", lambda columns: 0)


def without_gauge_error(monkeypatch):
    monkeypatch.setattr(
        tiles, "gauge_for", lambda points, frame: (gauge_for(points, frame)[0], frame)
    )


def narrow_cone(random):
    """Unit vectors that are far closer to each other than to the origin, where they are rounded."""
    table = (random.normal(size=(3000, 2)) + 1000).astype(np.float32)
    return table[1000:], table[:1000]


def two_groups(gap, random):
    table = random.normal(size=(1000, 6)) + gap * (random.random((1000, 1)) < 0.3)
    return table[200:], table[:200]


def pairs_around_the_centre(random):
    """The queries sit at the centre, so they have next to no absolute error to hide behind."""
    rows = random.normal(size=(12, 30))
    rows *= (1 + 1e-8 * random.random((12, 1))) / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.concatenate([rows, -rows]), random.normal(size=(200, 30)) * 1e-7


@pytest.mark.parametrize(
    ("weaken", "name", "make", "metric"),
    [
        (without_absolute_error, "tree", partial(two_groups, 3e6), "l2"),
        (without_absolute_error, "plain", partial(two_groups, 3e6), "l1"),
        (without_relative_error, "tree", pairs_around_the_centre, "l2"),
        (without_sketch_error, "sweep", partial(two_groups, 30), "l2"),
        (without_sketch_error, "convolved sweep", partial(two_groups, 30), "l2"),
        (without_sketch_error, "sweep", partial(two_groups, 1000), "l1"),
        (without_gauge_error, "sweep", narrow_cone, "cosine"),
    ],
)
def test_weakening_a_bound_loses_neighbours(
    monkeypatch, use_filter, assert_exact, weaken, name, make, metric
):
    use_filter(name)
    reference, queries = make(np.random.default_rng(0))
    assert_exact(reference, queries, 5, metric)
    weaken(monkeypatch)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        assert_exact(reference, queries, 5, metric)


def without_margin(reach, stretch, margins, norm):
    return norm.term(reach * stretch)


def without_stretch(reach, stretch, margins, norm):
    return norm.term(reach + margins)


@pytest.mark.parametrize(
    ("weakened", "name", "make"),
    [
        (without_margin, "tree", partial(two_groups, 1e5)),
        (without_margin, "sweep", partial(two_groups, 1e5)),
        (without_stretch, "sweep", pairs_around_the_centre),
    ],
)
def test_a_reach_without_its_margin_loses_the_row_at_that_distance(
    monkeypatch, use_filter, name, make, weakened
):
    use_filter(name)
    reference, queries = make(np.random.default_rng(0))
    distances, rows = nearest(reference, queries, 1, "l2")
    find = partial(Index(reference).nearest, queries, 3, most=3, reach=distances[:, 0])
    np.testing.assert_array_equal(find().points, rows[:, 0])
    monkeypatch.setattr(shortlist, "_ceilings", weakened)
    assert not find().counts.all()
