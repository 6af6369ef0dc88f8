"""The metrics. Everything that differs between them is declared here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from knnscore_kernels.arrays import Floats
from knnscore_kernels.contract import MetricName

Values = TypeVar("Values", bound=Any)


@dataclass(frozen=True)
class Norm:
    """The L1 or L2 norm in parts, which apply to NumPy arrays and to tensors alike.

    A score is the sum of `term` over the columns; its `root` is the norm.
    """

    power: Literal[1, 2]

    def term(self, gaps: Values) -> Values:
        term: Values = abs(gaps) if self.power == 1 else gaps * gaps
        return term

    def root(self, scores: Values, sqrt: Callable[[Any], Any] = np.sqrt) -> Values:
        root: Values = scores if self.power == 1 else sqrt(scores)
        return root

    def of(self, vectors: Floats) -> Floats:
        """The norm of each of [N, D] vectors, summed in any order: for bounds, not answers."""
        if self.power == 1:
            scores: Floats = np.einsum("ij->i", np.abs(vectors))
        else:
            scores = np.einsum("ij,ij->i", vectors, vectors)
        return self.root(scores)


@dataclass(frozen=True)
class Metric:
    """A distance that rises with a norm of the gaps between two rows.

    A metric of `directions` is given rows of unit length. `finish` turns a score into a distance.
    """

    norm: Norm
    finish: Callable[[Floats], Floats]
    directions: bool = False
    caps: Floats | None = None  # The largest gap that each column can have.

    def distances(self, gaps: Floats) -> Floats:
        """The distances that answers report, from [N, D] gaps, which it overwrites."""
        if self.caps is not None:
            np.clip(gaps, -self.caps, self.caps, out=gaps)
        terms = (np.abs if self.norm.power == 1 else np.square)(gaps, out=gaps)
        return self.finish(_sum_left_to_right(terms))

    def lengths(self, distances: Floats) -> Floats:
        """The norms of the gaps between rows that are these distances apart."""
        return np.sqrt(2 * distances) if self.directions else distances


METRICS: dict[MetricName, Metric] = {
    "l1": Metric(Norm(1), np.positive),
    "l2": Metric(Norm(2), np.sqrt),
    # For unit vectors |a - b|^2 / 2 is 1 - cos, and it keeps its precision near 0.
    "cosine": Metric(Norm(2), partial(np.multiply, 0.5), directions=True),
}


def _sum_left_to_right(terms: Floats) -> Floats:
    """Sums each row in column order, which `np.sum` does not promise."""
    if terms.shape[1] > 12:
        # Subtraction rounds as addition does, and NumPy may not reorder it.
        negated: Floats = np.subtract.reduce(terms, axis=1, initial=0.0)
        return np.abs(negated)
    total = terms[:, 0].copy()
    for column in terms.T[1:]:
        total += column
    return total


def scale_to_unit_length(vectors: Floats) -> Floats:
    """Divides [N, D] vectors in place by two numbers each, in turn, and returns those as [N, 2]."""
    # With a largest entry of 1, the sum of squares can neither overflow nor vanish.
    largest = np.abs(vectors).max(axis=1)
    vectors /= largest[:, None]
    lengths = np.sqrt(_sum_left_to_right(vectors * vectors))
    vectors /= lengths[:, None]
    return np.column_stack([largest, lengths])
