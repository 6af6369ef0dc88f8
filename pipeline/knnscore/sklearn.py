"""scikit-learn estimators on knnscore's scoring path. They need the `sklearn` extra.

They take scikit-learn's own arguments and give its answers, except at ties: equal distances go
to the earlier row, and a tied vote to the class with the nearest member.
"""

from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from knnscore import schema
from knnscore.errors import KnnscoreError
from knnscore.job import Settings
from knnscore.metrics.rejects import Rejects
from knnscore.model import OpenModel
from knnscore.readers.source import TableSource
from knnscore.scorer import Scorer
from knnscore.targets import target_for

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor"]

_METRICS = {"euclidean": "l2", "manhattan": "l1", "cityblock": "l1"}
# Every value is taken as it is, and just k rows count.
_AS_IN_SCIKIT_LEARN = {
    "target": "y",
    "k": 1,
    "ties": "earlier",
    "max_rejected": 0,
    "missing_values": (),
}


class _KNeighbors(BaseEstimator):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str = "uniform",
        metric: str = "minkowski",
        p: int = 2,
        scale: str = "none",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.scale = scale

    def _fit(self, X: NDArray[Any], targets: NDArray[Any], task: str) -> Self:
        metric = (
            f"l{self.p:g}" if self.metric == "minkowski" else _METRICS.get(self.metric, self.metric)
        )
        options = {"weights": self.weights, "metric": metric, "scale": self.scale, "task": task}
        source = TableSource("X", _as_table(X).append_column("y", [targets]))
        try:
            # As in scikit-learn, a k that is too large is refused only when it is used.
            self._scorer = OpenModel.fit(source, Settings.parse(_AS_IN_SCIKIT_LEARN | options))
        except KnnscoreError as error:
            raise ValueError(str(error)) from None
        self.n_samples_fit_ = len(X)
        return self

    def _score(self, X: ArrayLike, k: int | None = None, **columns: bool) -> pa.Table:
        check_is_fitted(self)
        table = _as_table(validate_data(self, X, reset=False, dtype=np.float64))
        k = self.n_neighbors if k is None else k
        if k > self.n_samples_fit_:
            raise ValueError(f"n_neighbors is {k}, but n_samples_fit is {self.n_samples_fit_}.")
        try:
            fitted = self._scorer.fitted
            settings = Settings.parse(fitted.settings | {"k": k} | columns)
            target = target_for(fitted.encoder, fitted.profile, settings)
            scorer = Scorer(self._scorer.reference, target, observes=False)
            scored = scorer.score_source(TableSource("X", table))
        except KnnscoreError as error:
            raise ValueError(str(error)) from None
        if scored.rejected.num_rows:
            raise ValueError(
                f"X has rows that cannot be scored:\n{Rejects.of(scored.rejected).describe()}"
            )
        return scored.predictions

    def kneighbors(
        self, X: ArrayLike, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The [rows, k] distances and training rows of the nearest neighbours, or just the rows."""
        found = self._score(X, n_neighbors, neighbors=True)
        distances, rows = (
            np.array(pc.list_flatten(found[name])).reshape(found.num_rows, -1)
            for name in (schema.NEIGHBOR_DISTANCES, schema.NEIGHBOR_IDS)
        )
        return (distances, rows) if return_distance else rows


class KNeighborsRegressor(RegressorMixin, _KNeighbors):
    """Predicts the weighted mean of the nearest training rows' targets.

    `weights` is "uniform", "distance" or "gaussian". `metric` is "euclidean", "manhattan",
    "cosine", or "minkowski" with `p` 1 or 2. `scale` is as in a job, but "none" by default.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        points, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        return self._fit(points, targets.astype(np.float64), "regression")

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        return np.array(self._score(X)[schema.PREDICTION])


class KNeighborsClassifier(ClassifierMixin, _KNeighbors):
    """Predicts by a weighted vote of the nearest training rows. Takes the regressor's arguments."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        points, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        return self._fit(points, codes, "classification")

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        codes = self._score(X)[schema.PREDICTION].to_numpy()
        return np.asarray(self.classes_[codes])

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Each class's share of the vote, as [rows, classes]."""
        scored = self._score(X, probabilities=True)
        shares = np.column_stack(scored.columns[-len(self.classes_) :])
        # scikit-learn expects the argmax to be the prediction, so a tied winner gets one bit more.
        winners = scored[schema.PREDICTION].to_numpy()
        tied = np.flatnonzero(shares.argmax(axis=1) != winners)
        shares[tied, winners[tied]] = np.nextafter(shares[tied].max(axis=1), 1)
        return shares


def _as_table(X: NDArray[np.float64]) -> pa.Table:
    return pa.table({"X": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])})
