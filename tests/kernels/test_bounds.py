"""The error bounds of docs/kernel.md hold, and none of them can be left out."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from knnscore_kernels import sketches
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.projection import Projected
from knnscore_kernels.xla import CPU, Compiled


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
        frame = Frame(table, Norm(power), np.float32, turn)
        points, errors = frame.place(table)
        true = all_distances(table, table, power) * frame.scale
        measured = all_distances(points, points, power, np.float32)
        assert (np.abs(measured - true) <= frame.relative_error * true + errors[:, None]).all()


@pytest.mark.parametrize("columns", [1, 10, 1500])
@pytest.mark.parametrize("kind", ["int8 products", "float32 products", "projected", "gaps"])
def test_a_sketch_never_puts_two_rows_farther_apart_than_they_are(monkeypatch, kind, columns):
    monkeypatch.setattr(sketches, "_int8_speedup", lambda _: 4 * (kind != "float32 products"))
    norm = Norm(1 if kind == "gaps" else 2)
    compare = Compiled((sketches.Gaps if kind == "gaps" else sketches.Products).compare)
    for seed in range(4):
        table = varied_table(seed, columns)
        points, _ = Frame(table, norm, np.float32, turn=False).place(table)
        sketch = sketches.Gaps(points) if kind == "gaps" else sketches.Products(columns, CPU)
        if kind == "projected":
            # The rows' own axes lose nothing, so only the errors keep the bound from being passed.
            axes = np.linalg.svd(points.astype(np.float64), full_matrices=False)[2].T
            sketch = Projected(axes, CPU)
        codes, weights, offsets, errors = sketch.encode(points)
        arranged = tf.constant(sketch.arrange(codes[None])[0])
        compared = compare(arranged, arranged).numpy().astype(np.float32)
        scores = offsets[:, None] + offsets + sketch.gain * weights[:, None] * weights * compared
        least = norm.root(np.maximum(scores, 0)) - (errors[:, None] + errors)
        assert (least <= all_distances(points, points, norm.power) * (1 + 2.0**-21)).all()


def without_absolute_error(monkeypatch):
    place = Frame.place
    monkeypatch.setattr(Frame, "place", lambda *args: (place(*args)[0], np.ones(len(args[1]))))


def without_relative_error(monkeypatch):
    create = Frame.__init__

    def weakened(frame, *args, **options):
        create(frame, *args, **options)
        frame.relative_error = 2.0**-24

    monkeypatch.setattr(Frame, "__init__", weakened)


def without_sketch_error(monkeypatch):
    monkeypatch.setattr(sketches, "_headroom", lambda columns: 0)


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
        (without_relative_error, "tree", pairs_around_the_centre, "l2"),
        (without_sketch_error, "sweep", partial(two_groups, 30), "l2"),
        (without_sketch_error, "sweep", partial(two_groups, 1000), "l1"),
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
