"""Scores many settings from one search: the nearest k rows start with the nearest k - 1.

The folds, the search, the vote and the figures are those of `evaluate`.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.encoding.encoder import Encoder
from knnscore.errors import JobError
from knnscore.job import TuneJob
from knnscore.memory import Memory
from knnscore.metrics.objectives import OBJECTIVES
from knnscore.metrics.totals import Totals
from knnscore.readers.source import batch_rows
from knnscore.reference.fit import Fitting
from knnscore.reference.fitted import Reference
from knnscore.reference.indexing import index_here
from knnscore.reference.rows import ReferenceRows, marks_where
from knnscore.reference.survey import Survey
from knnscore.search.eligibility import Queries, excludes_self
from knnscore.search.searcher import find_neighbors
from knnscore.search.voters import find_voters
from knnscore.storage.options import JobThreads
from knnscore.storage.workspace import Workspace
from knnscore.targets import Target, target_for
from knnscore.validation.folds import fewest_neighbors, training_sides
from knnscore.values.sameness import Ids
from knnscore_kernels.arrays import spans
from knnscore_kernels.batches import cores

_SETTINGS = ("k", "weights", "metric", "scale")
_VALUES_A_NEIGHBOR = 8
_BYTES_A_TALLY = 1 << 18

# Some settings, the rows that they `answered`, and their figures on those rows.
Trial = dict[str, Any]


@dataclass(frozen=True, order=True)
class Search:
    """One unit of tuning's work. A `scale` of "default" leaves each feature its own."""

    metric: str
    scale: str


def searches(job: TuneJob, encoder: Encoder) -> list[Search]:
    has_vectors = any(feature.kind == "vector" for feature in encoder.features)
    metrics = job.try_metrics or (("cosine",) if job.metric == "cosine" else ("l1", "l2"))
    usual = ("default",) if has_vectors or job.metric == "cosine" else ("minmax", "standard")
    scales = job.try_scales or dict.fromkeys([*usual, *filter(None, [job.scale])])
    return [Search(*one) for one in product(metrics, scales)]


def objective(job: TuneJob, target: Target) -> str:
    """The figure to rank by. Refuses one that the task does not have."""
    if job.objective and job.objective not in target.objectives:
        raise JobError(
            f"--objective {job.objective} does not apply to this job's target.\n"
            f"Choose one of {', '.join(target.objectives)}."
        )
    return job.objective or target.objectives[0]


def run_trials(search: Search, survey: Survey, fitting: Fitting, job: TuneJob) -> list[Trial]:
    """Every k and weighting for one metric and scaling, with the rows of all folds pooled."""
    fewest = fewest_neighbors(survey, job)
    if not (sizes := [k for k in job.try_k if k <= fewest]):
        raise JobError("Every value of --try-k is more than the rows that can be neighbours.")
    scale = None if search.scale == "default" else search.scale
    changes = {"metric": search.metric, "scale": scale, "k": max(sizes), "probabilities": False}
    settings = job.model_copy(update=changes)
    variants = [
        settings.model_copy(update={"k": k, "weights": one})
        for k in sizes
        for one in job.try_weights
    ]
    tally_bytes = _BYTES_A_TALLY + 24 * len(survey.encoder.classes or ())
    Memory.of(job.memory).check_room(
        len(variants) * tally_bytes * (1 + 2 * cores()), f"Ranking {len(sizes):,} values of k"
    )
    totals, answered = [Totals()] * len(variants), 0
    for side in training_sides(survey, job, settings):
        with tempfile.TemporaryDirectory() as scratch:
            # No other worker needs these shards.
            workspace = Workspace(scratch if fitting.workspace.folder else "")
            model, reference = index_here(replace(fitting, workspace=workspace), side)
            targets = [target_for(model.encoder, model.profile, variant) for variant in variants]
            for count, scores in _score_side(side, reference, targets):
                totals = [ours + theirs for ours, theirs in zip(totals, scores, strict=True)]
                answered += count
    return [
        {"k": variant.k, "weights": variant.weights, **vars(search), "answered": answered}
        | target.figures(total)
        for variant, target, total in zip(variants, targets, totals, strict=True)
        if answered
    ]


def held_out_count(survey: Survey, job: TuneJob) -> int:
    """How many rows each setting is asked to predict."""
    return (
        survey.profile.rows - fewest_neighbors(survey, job) if job.holdout else survey.profile.rows
    )


def _score_side(
    side: Survey, reference: Reference, targets: Sequence[Target]
) -> Iterator[tuple[int, list[Totals]]]:
    """For one batch of held-out rows after another: how many were answered, and each score."""
    rows = replace(side, left_out=None).rows()
    if side.left_out is not None:
        assert side.folds
        of_row = side.folds.arrays()["of_row"]
        rows = rows.only(marks_where(of_row, np.equal, side.left_out))
    size = batch_rows(side.encoder.width + _VALUES_A_NEIGHBOR * targets[-1].settings.k)
    parts = max(-(-len(rows) // size), cores())
    batches = spans(len(rows), -(-len(rows) // parts))

    def score(batch: slice) -> tuple[int, list[Totals]]:
        return _score_batch(rows.range(batch.start, batch.stop), side, reference, targets)

    with JobThreads(cores()) as pool:
        while some := list(islice(batches, cores())):
            yield from pool.map(score, some)


def _score_batch(
    rows: ReferenceRows, side: Survey, reference: Reference, targets: Sequence[Target]
) -> tuple[int, list[Totals]]:
    widest = max((target.settings for target in targets), key=lambda settings: settings.k)
    points, measurable = side.encoder.scaled(rows.points)
    ids = Ids.of(rows.ids) if excludes_self(side.encoder, widest) else None
    itself = None
    if side.left_out is None:
        starts = np.array(list(side.profile.file_starts.values()))
        itself = reference.rows_at(starts.take(rows.files) + rows.numbers - 1)
    usable = np.flatnonzero(measurable)
    queries = Queries(points, rows.conditions, ids, itself).take(usable)
    actual: list[NDArray[Any]] = []
    answers: list[list[Sequence[NDArray[Any]]]] = [[] for _ in targets]
    for found in find_neighbors(reference, queries, widest):
        found = found.answered()
        for voters in find_voters(reference, found, widest, any_k=True):
            actual.append(rows.targets.take(usable.take(found.queries.take(voters.places))))
            voters = voters.by_column()
            for k, alike in groupby(enumerate(targets), lambda pair: pair[1].settings.k):
                nearest = voters.nearest(k)
                for number, target in alike:
                    answers[number].append(target.combine(*nearest))
    if not actual:
        return 0, [Totals()] * len(targets)
    truth, joined = np.concatenate(actual), partial(map, np.concatenate)
    return len(truth), [
        target.score(truth, list(joined(zip(*parts, strict=True))))
        for target, parts in zip(targets, answers, strict=True)
    ]


def rank(trials: Iterable[Trial], figure: str) -> list[Trial]:
    """Best first: by the rows answered, so that abstaining gains nothing, and then by the figure.

    Of equals, the one with the fewest neighbours comes first.
    """
    trials = list(trials)
    if not trials:
        raise JobError("No row has an eligible neighbour, so there is nothing to rank.")
    if all(trial[figure] is None for trial in trials):
        raise JobError(
            f"The held-out rows give no {figure}.\n"
            "Choose another --objective, or hold out more rows."
        )

    def standing(trial: Trial) -> tuple[Any, ...]:
        return (
            -trial["answered"],
            OBJECTIVES[figure].error(trial[figure]),
            *(trial[key] for key in _SETTINGS),
        )

    return sorted(trials, key=standing)
