"""How the queries differ from the reference, which takes no labels to tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.metrics.bins import Floats, LogBins
from knnscore.metrics.statistic import Counts, Statistic, no_counts

DISTANCES = LogBins(1e-20, 1e20, 1.01)

# A feature's counts: its ten usual bins, the values outside the reference's, and the gaps.
_USUAL = 10
_BELOW, _ABOVE, _GAPS, _SLOTS = _USUAL, _USUAL + 1, _USUAL + 2, _USUAL + 3
_SAMPLE_ROWS = 20_000
_FAR_QUANTILE = 0.99
_SHIFTED_PSI = 0.25


@dataclass(frozen=True)
class Yardstick:
    """Bins for one feature's unscaled values: deciles, or the nine commonest codes and the rest.

    `slots` maps a value's place among the `edges`, or else its code plus one, to its count.
    """

    name: str
    edges: Floats | None
    slots: NDArray[np.int64]
    expected: NDArray[np.int64]

    @classmethod
    def fit(cls, name: str, values: Floats, categories: int | None) -> "Yardstick":
        known = values[~np.isnan(values)]
        edges = None
        if categories is not None:
            counts = np.bincount(known.astype(np.int64), minlength=categories)
            ranks = np.argsort(np.argsort(-counts, kind="stable"))
            slots = np.append(_BELOW, np.where(counts > 0, np.minimum(ranks, _USUAL - 1), _BELOW))
        else:
            known = known if len(known) else np.zeros(1)
            deciles = np.quantile(_thinned(known), np.arange(1, _USUAL) / _USUAL, method="lower")
            # A value that equals an edge falls below it, so a 0/1 column fills two bins.
            edges = np.array([np.nextafter(known.min(), -np.inf), *deciles, known.max()])
            slots = np.array([_BELOW, *range(_USUAL), _ABOVE])
        bare = cls(name, edges, slots, slots[:0])
        return cls(name, edges, slots, bare.count(_thinned(values)))

    def count(self, values: Floats) -> NDArray[np.int64]:
        gaps = np.isnan(values)
        values = values[~gaps] if gaps.any() else values
        if self.edges is None:
            counts = np.bincount(self.slots[values.astype(np.int64) + 1], minlength=_SLOTS)
        else:
            # A dozen passes of comparison beat a binary search, whose branches are mispredicted.
            above = np.bitwise_count(np.packbits(values > self.edges[:, None], axis=1)).sum(axis=1)
            counts = np.zeros(_SLOTS, np.int64)
            counts[self.slots] = -np.diff([len(values), *above.tolist(), 0])
        counts[_GAPS] = np.count_nonzero(gaps)
        return counts

    def report(self, seen: NDArray[np.int64] | None) -> dict[str, Any]:
        outside = "out_of_range" if self.edges is not None else "unseen"
        if seen is None or not seen.sum():
            return {"psi": None, outside: None, "missing": None, "shifted": False}
        pair = np.stack([self.expected, seen]).astype(np.float64)
        if self.edges is not None:
            # For the index, values out of range belong to the outermost bins in use.
            pair[:, 0] += pair[:, _BELOW]
            pair[
                :,
                np.flatnonzero(self.expected[:_USUAL]).max(initial=0)
                + (self.edges[0] == self.edges[-1]),
            ] += pair[:, _ABOVE]
            pair[:, [_BELOW, _ABOVE]] = 0
        pair = pair[:, pair.any(axis=0)]
        shares = np.maximum(pair / pair.sum(axis=1, keepdims=True), 0.5 / pair.sum(axis=1).max())
        psi = float(((shares[1] - shares[0]) * np.log(shares[1] / shares[0])).sum())
        # Chance alone gives about this index, which is why a small night needs a larger one.
        chance = (pair.shape[1] - 1) * (1 / pair.sum(axis=1)).sum()
        beyond = float(seen[_BELOW : _ABOVE + 1].sum() / seen.sum())
        return {
            "psi": psi,
            outside: beyond,
            "missing": float(seen[_GAPS] / seen.sum()),
            "shifted": bool(
                psi > _SHIFTED_PSI + 3 * chance or (beyond > 0.25 and seen.sum() >= 20)
            ),
        }


def _thinned(values: Floats) -> Floats:
    """At most a sample's worth, drawn at random since a table's order may have a period."""
    if len(values) <= _SAMPLE_ROWS:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=_SAMPLE_ROWS)]


@dataclass(frozen=True)
class Drift(Statistic):
    """`features` is [features, slots]. The others count distances to the nearest neighbour.

    Every worker finds the same `usual`, from the reference's own rows, so that is not added up.
    """

    features: Counts = no_counts()
    nearest: Counts = no_counts()
    usual: Counts = no_counts(np.maximum)

    def report(self, yardsticks: Sequence[Yardstick]) -> dict[str, Any]:
        rows = self.features if self.features.size else [None] * len(yardsticks)
        features = {one.name: one.report(seen) for one, seen in zip(yardsticks, rows, strict=True)}

        def worst(key: str) -> float | None:
            return max(
                (one[key] for one in features.values() if one.get(key) is not None), default=None
            )

        ours, theirs = (DISTANCES.quantile(counts, 0.5) for counts in (self.nearest, self.usual))
        far_share = None
        if ours is not None and (far := DISTANCES.quantile(self.usual, _FAR_QUANTILE)) is not None:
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
