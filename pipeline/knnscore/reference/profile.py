"""What is known of a reference as a whole. It is worked out once, and saved with the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.scaling import Floats
from knnscore.metrics.bins import EvenBins
from knnscore.metrics.drift import DriftBaseline
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.statistic import Counts, SavedArray, no_counts
from knnscore.reference.shard import Shard

_TARGET_BINS = 40
_TARGETS_SAMPLED = 100_000


@dataclass(frozen=True)
class ReferenceFile:
    """A file of the reference. `version` changes when the file does. `read` counts its records."""

    name: str
    version: str = ""
    read: int = 0


@dataclass(frozen=True)
class TargetProfile:
    """`baseline` is the mean target, or the commonest class's code.

    `counts` counts the targets by class, or in the `bins`. `weights` are each class's in all.
    """

    baseline: float = 0
    counts: Counts = no_counts()
    weights: SavedArray = no_counts()
    bins: EvenBins = field(default_factory=lambda: EvenBins(0, 1, _TARGET_BINS))

    @classmethod
    def of(cls, shards: Sequence[Shard], encoder: Encoder) -> "TargetProfile":
        if encoder.classes is not None:
            size = len(encoder.classes)
            counts = np.sum([np.bincount(one.targets, minlength=size) for one in shards], axis=0)
            weights = np.sum(
                [np.bincount(one.targets, one.weights, size) for one in shards], axis=0
            )
            return cls(float(counts.argmax()), counts, weights)
        rows = sum(map(len, shards))
        last_lot = min(_TARGETS_SAMPLED / rows, 1) * 2**32
        sample = np.concatenate([one.targets[one.lots < last_lot] for one in shards])
        bins = EvenBins.around(sample, _TARGET_BINS)
        counts = np.sum(
            [np.bincount(bins.place(one.targets), minlength=bins.size) for one in shards], axis=0
        )
        return cls(math.fsum(one.targets.sum() for one in shards) / rows, counts, bins=bins)


@dataclass(frozen=True)
class Calibration:
    """How the reference's own rows fare, each left out, under the `settings` that this depends on.

    `nearest` counts their distances to their nearest neighbours, in the bins of drift.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    nearest: Counts = no_counts()
    half_width: float | None = None


@dataclass(frozen=True)
class Profile:
    """`rows` of the files' records are used, and the others are among the `rejects`."""

    files: tuple[ReferenceFile, ...]
    rows: int
    rejects: Rejects
    drift: tuple[DriftBaseline, ...]
    targets: TargetProfile = field(default_factory=TargetProfile)
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def read(self) -> int:
        return sum(file.read for file in self.files)

    @cached_property
    def file_starts(self) -> dict[str, int]:
        """Each file's first position. Positions count the records from 0, rejected ones too."""
        starts = accumulate((file.read for file in self.files), initial=0)
        return {file.name: start for file, start in zip(self.files, starts, strict=False)}


def drift_baselines(
    encoder: Encoder, sample: Floats, extremes: Floats
) -> tuple[DriftBaseline, ...]:
    """From some of the unscaled points, and the [2, dimensions] least and greatest of all."""
    baselines = []
    parts = zip(
        encoder.by_feature(sample), encoder.by_feature(np.nan_to_num(extremes)), strict=True
    )
    for feature, (values, ends) in zip(encoder.features, parts, strict=True):
        if feature.kind == "category":
            baseline = DriftBaseline.of_category(feature.name, values)
        elif feature.kind == "vector":
            is_cosine = encoder.metric == "cosine"
            baseline = DriftBaseline.of_vector(feature.name, values, directions_only=is_cosine)
        else:
            low, high = ends[:, 0].tolist()
            is_date = feature.kind == "time"
            baseline = DriftBaseline.of_number(feature.name, values, low, high, is_date=is_date)
        baselines.append(baseline)
    return tuple(baselines)
