"""How the queries differ from the reference, which takes no labels to tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.metrics.bins import Floats, LogBins
from knnscore.metrics.statistic import Counts, SavedArray, Statistic, no_counts

DISTANCES = LogBins(1e-20, 1e20, 1.01)

# A feature's counts: its ten usual bins, the values outside the reference's, and the gaps.
_USUAL = 10
_BELOW, _ABOVE, _GAPS, _SLOTS = _USUAL, _USUAL + 1, _USUAL + 2, _USUAL + 3
_FAR_QUANTILE = 0.99
_SHIFTED_PSI = 0.25
_MOST_LANDMARKS, _LANDMARK_VALUES, _ROWS_A_LANDMARK = 256, 1 << 16, 20
# What storing a value in fewer bits may change it by, relative to its size.
_FLOAT32_ROUNDING, _FLOAT16_ROUNDING = 2.0**-23, 2.0**-10


@dataclass(frozen=True)
class DriftBaseline:
    """Ten bins for one feature's unscaled values, and how the reference's rows fall into them.

    A category's bins are its nine `commonest` codes and the rest. Any other's lie between `edges`.
    A vector goes by its distance to the nearest of some `landmarks`, which are reference rows.
    A date always moves on, so it is only watched for values before the reference's.
    """

    name: str
    expected: SavedArray
    edges: SavedArray | None = None
    commonest: SavedArray | None = None
    landmarks: SavedArray | None = None
    directions_only: bool = False
    is_date: bool = False

    @classmethod
    def of_category(cls, name: str, sample: Floats) -> "DriftBaseline":
        """Each of these takes a [rows, width] sample of the reference, with NaN in its gaps."""
        codes, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        commonest = codes[np.argsort(-counts, kind="stable")[: _USUAL - 1]]
        return cls(name, np.zeros(0), commonest=commonest)._expecting(sample)

    @classmethod
    def of_number(
        cls, name: str, sample: Floats, low: float, high: float, *, is_date: bool
    ) -> "DriftBaseline":
        """`low` and `high` are the whole reference's."""
        known = np.sort(sample[~np.isnan(sample)])
        known = known if len(known) else np.array([low])
        deciles = known[np.arange(1, _USUAL) * (len(known) - 1) // _USUAL]
        # A value that equals an edge falls below it, so a 0/1 column fills two bins. Many rows
        # may have just that value, and must stay below the edge when they are stored as floats.
        following = np.searchsorted(known, deciles, "right")
        repeated = following - np.searchsorted(known, deciles) > 1
        room = (np.append(known, high)[following] - deciles) / 2
        deciles = deciles + repeated * np.minimum(room, np.abs(deciles) * _FLOAT16_ROUNDING)
        slack = min(max(abs(low), abs(high)) * _FLOAT32_ROUNDING, (high - low) / 100 or np.inf)
        top = np.finfo(float).max if is_date else high + slack
        edges = np.array(
            [np.nextafter(low - slack, -np.inf), *np.where(deciles < high, deciles, top), top]
        )
        return cls(name, np.zeros(0), edges, is_date=is_date)._expecting(sample)

    @classmethod
    def of_vector(cls, name: str, sample: Floats, *, directions_only: bool) -> "DriftBaseline":
        most = min(_MOST_LANDMARKS, max(_LANDMARK_VALUES // sample.shape[1], 8))
        step = max(_ROWS_A_LANDMARK, -(-len(sample) // most))
        points = _directions(sample) if directions_only else sample
        landmarks = np.nan_to_num(points[::step])
        bare = cls(name, np.zeros(0), landmarks=landmarks, directions_only=directions_only)
        others = np.delete(sample, np.s_[::step], axis=0) if len(sample) > 1 else sample
        distances = np.nan_to_num(bare._measured(others))
        deciles = np.quantile(distances, np.arange(1, _USUAL) / _USUAL, method="lower")
        spread = np.ptp(landmarks, axis=0).max() or np.abs(landmarks).max()
        slack = min(np.linalg.norm(landmarks, axis=1).max() * _FLOAT16_ROUNDING, spread / 100)
        edges = np.array([-1, *deciles + slack, 2 * distances.max() + slack])
        return replace(bare, edges=edges)._expecting(others)

    def _expecting(self, sample: Floats) -> "DriftBaseline":
        return replace(self, expected=self.count(sample))

    def _measured(self, values: Floats) -> Floats:
        """One number for each of [rows, width] values."""
        if self.landmarks is None:
            return values[:, 0]
        with np.errstate(all="ignore"):
            centre = self.landmarks[0]
            points = (_directions(values) if self.directions_only else values) - centre
            landmarks = self.landmarks - centre
            squares = np.square(landmarks).sum(axis=1) - 2 * (points @ landmarks.T)
            least = squares.min(axis=1) + np.einsum("ij,ij->i", points, points)
            return np.asarray(np.sqrt(np.maximum(least, 0)))

    def count(self, batch: Floats) -> NDArray[np.int64]:
        """How many of a batch's [rows, width] values fall into each slot."""
        values, counts = self._measured(batch), np.zeros(_SLOTS, np.int64)
        gaps = np.isnan(values)
        values = values[~gaps] if gaps.any() else values
        counts[_GAPS] = len(gaps) - len(values)
        if self.edges is None:
            assert self.commonest is not None
            counts[: len(self.commonest)] = _count_true(values == self.commonest[:, None])
            counts[_BELOW] = np.count_nonzero(values < 0)
            counts[_USUAL - 1] = len(gaps) - counts.sum()
        else:
            # A dozen passes of comparison beat a binary search, whose branches are mispredicted.
            above = _count_true(values > self.edges[:, None]).tolist()
            counts[[_BELOW, *range(_USUAL), _ABOVE]] = -np.diff([len(values), *above, 0])
        return counts

    def report(self, seen: NDArray[np.int64] | None) -> dict[str, Any]:
        outside = "out_of_range" if self.edges is not None else "unseen"
        if seen is None or not seen.sum():
            return {"psi": None, outside: None, "missing": None, "shifted": False}
        pair = np.stack([self.expected, seen]).astype(np.float64)
        if self.edges is not None:
            # For the index, values out of range belong to the outermost bins in use.
            pair[:, 0] += pair[:, _BELOW]
            pair[:, np.flatnonzero(self.expected[:_USUAL]).max(initial=0)] += pair[:, _ABOVE]
            pair[:, [_BELOW, _ABOVE]] = 0
        pair = pair[:, pair.any(axis=0)]
        shares = np.maximum(pair / pair.sum(axis=1, keepdims=True), 0.5 / pair.sum(axis=1).max())
        psi = float(((shares[1] - shares[0]) * np.log(shares[1] / shares[0])).sum())
        # Chance alone gives about this index, which is why a small night needs a larger one.
        chance = (pair.shape[1] - 1) * (1 / pair.sum(axis=1)).sum()
        beyond = float(seen[_BELOW : _ABOVE + 1].sum() / seen.sum())
        if self.is_date:
            psi = 0
        return {
            "psi": None if self.is_date else psi,
            outside: beyond,
            "missing": float(seen[_GAPS] / seen.sum()),
            "shifted": bool(
                psi > _SHIFTED_PSI + 3 * chance or (beyond > 0.25 and seen.sum() >= 20)
            ),
        }


def _directions(vectors: Floats) -> Floats:
    with np.errstate(all="ignore"):
        lengths: Floats = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        return vectors / lengths[:, None]


def _count_true(marks: NDArray[np.bool_]) -> NDArray[np.int64]:
    """In each row."""
    counts: NDArray[np.int64] = np.bitwise_count(np.packbits(marks, axis=1)).sum(
        axis=1, dtype=np.int64
    )
    return counts


@dataclass(frozen=True)
class Drift(Statistic):
    """`features` is [features, slots]. `nearest` counts distances to the nearest neighbour."""

    features: Counts = no_counts()
    nearest: Counts = no_counts()

    def report(
        self, baselines: Sequence[DriftBaseline], usual: NDArray[np.int64]
    ) -> dict[str, Any]:
        """`usual` counts the distances from the reference's own rows to their nearest."""
        rows = self.features if self.features.size else [None] * len(baselines)
        features = {one.name: one.report(seen) for one, seen in zip(baselines, rows, strict=True)}

        def worst(key: str) -> float | None:
            return max(
                (one[key] for one in features.values() if one.get(key) is not None), default=None
            )

        ours, theirs = (DISTANCES.quantile(counts, 0.5) for counts in (self.nearest, usual))
        far_share = None
        if ours is not None and (far := DISTANCES.quantile(usual, _FAR_QUANTILE)) is not None:
            far_share = float(self.nearest[DISTANCES.middles > far].sum() / self.nearest.sum())
        return {
            "max_psi": worst("psi"),
            "max_out_of_range": worst("out_of_range"),
            "max_unseen": worst("unseen"),
            "nearest_distance": ours,
            "reference_nearest_distance": theirs,
            "distance_ratio": ours / theirs if ours is not None and theirs else None,
            "far_share": far_share,
            "features": features,
        }
