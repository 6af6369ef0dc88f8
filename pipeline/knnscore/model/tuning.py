"""Scores many settings from one search: the nearest k rows start with the nearest k - 1."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.errors import JobError
from knnscore.features.points import measurable
from knnscore.job import Job
from knnscore.model.folds import Folds
from knnscore.model.neighbors import Finder, Neighbors
from knnscore.model.predictor import Predictor
from knnscore.model.reference import TARGET, Reference
from knnscore.model.survey import Survey
from knnscore_kernels.arrays import spans
from knnscore_kernels.batches import cores

_PLACES_A_BLOCK = 1 << 18


@dataclass(frozen=True, order=True)
class Search:
    """One unit of tuning's work. A `scale` of "default" leaves each feature its own."""

    metric: str
    scale: str
    fold: int


@dataclass(frozen=True)
class Trial:
    """The mean squared error, or the share of wrong classes, of some settings on one fold."""

    search: Search
    k: int
    weights: str
    error: float


def searches(job: Job, survey: Survey) -> list[Search]:
    has_vectors = any(feature.kind == "vector" for feature in survey.features)
    metrics = job.try_metrics or (("cosine",) if job.metric == "cosine" else ("l1", "l2"))
    usual = ("default",) if has_vectors or job.metric == "cosine" else ("minmax", "standard")
    scales = job.try_scales or dict.fromkeys([*usual, *filter(None, [job.scale])])
    return [Search(*one) for one in product(metrics, scales, range(job.folds or 1))]


def run_trials(search: Search, whole: Reference, folds: Folds, job: Job) -> Iterator[Trial]:
    """Every k and weighting, for one metric, scaling and fold. `whole` is unscaled."""
    sizes = [k for k in job.try_k if k <= folds.fewest_neighbors(whole)]
    if not sizes:
        raise JobError("Every value of --try-k is more than the rows that can be neighbours.")
    scale = None if search.scale == "default" else search.scale
    settings = job.model_copy(update={"metric": search.metric, "scale": scale, "k": max(sizes)})
    held = list(folds.held_out(whole))[search.fold] if folds.count else None
    training = whole.scaled(settings, None if held is None else ~held)
    finder = Finder(training, settings.metric)
    if held is None:
        actual, pieces = (
            training.table[TARGET].to_numpy(),
            finder.left_out(training, None, settings),
        )
    else:
        points = whole.points[held]
        training.fit.scaling.apply(points)
        usable = measurable(points, training.fit.survey.features, settings.metric)
        queries = whole.table.filter(held).filter(usable)
        actual = queries[TARGET].to_numpy()
        pieces = (
            one.answered()
            for one in finder.find(points[usable], finder.rules.allowed(queries), settings)
        )
    variants = [
        settings.model_copy(update={"k": k, "weights": one})
        for k in sizes
        for one in job.try_weights
    ]
    predictors = [Predictor(training.fit, training.table, variant) for variant in variants]
    totals, count = np.zeros(len(variants)), 0
    with ThreadPoolExecutor(cores()) as pool:
        for found in pieces:
            blocks = spans(len(found.queries), _PLACES_A_BLOCK // found.rows.shape[1])
            totals += sum(pool.map(partial(_summed_errors, predictors, found, actual), blocks))
            count += len(found.queries)
    for variant, total in zip(variants, totals.tolist(), strict=True) if count else ():
        yield Trial(search, variant.k, variant.weights, total / count)


def _summed_errors(
    predictors: list[Predictor], found: Neighbors, actual: Any, block: slice
) -> NDArray[np.float64]:
    """Each predictor's, over a block of the queries. By column, the first k lie side by side."""
    found = Neighbors(*(np.asfortranarray(array[block]) for array in vars(found).values()))
    targets, truth = np.asfortranarray(predictors[0].targets_of(found)), actual[found.queries]

    def error(predictor: Predictor) -> Any:
        nearest = found.narrowed(predictor.settings)
        estimate = predictor.estimate(nearest, targets[:, : nearest.rows.shape[1]])[0]
        return (np.square(estimate - truth) if truth.dtype.kind == "f" else estimate != truth).sum()

    return np.array([error(predictor) for predictor in predictors], np.float64)


def rank(trials: Iterable[Trial], task: str) -> list[dict[str, Any]]:
    """Best first, by the mean over the folds. Of equals, the one with the fewest neighbours."""
    errors = defaultdict(list)
    for trial in trials:
        errors[trial.k, trial.weights, trial.search.metric, trial.search.scale].append(trial.error)
    if not errors:
        raise JobError("No row has an eligible neighbour, so there is nothing to rank.")
    return [
        dict(zip(("k", "weights", "metric", "scale"), settings, strict=True))
        | ({"mse": error, "rmse": error**0.5} if task == "regression" else {"accuracy": 1 - error})
        for error, settings in sorted(
            (fmean(values), settings) for settings, values in errors.items()
        )
    ]
