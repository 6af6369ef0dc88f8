"""`knnscore.Model`: the scoring path for tables that are already in memory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from knnscore import schema
from knnscore.job import Settings
from knnscore.model.reference import fit_reference
from knnscore.model.roles import assign_roles
from knnscore.model.scorer import Scorer
from knnscore.model.summary import query_metrics
from knnscore.readers.frames import table_source, to_frame

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = "pd.DataFrame | pa.Table"


@dataclass(frozen=True)
class Result:
    """`predictions` and `rejected` are the same kind of table as the queries, and share out
    their rows; frames keep the queries' index. `metrics` is what `metrics.json` would hold.
    """

    predictions: Table
    rejected: Table
    metrics: dict[str, Any]


class Model:
    """A fitted reference. Make one with `Model.fit`; `rejected` lists the rows that it left out."""

    def __init__(self, scorer: Scorer, rejected: Table) -> None:
        self._scorer = scorer
        self.rejected = rejected

    @classmethod
    def fit(cls, reference: Table, **settings: Any) -> "Model":
        """Fits the scaling and builds the index. Keywords are the job file's keys.

        Raises JobError for settings that do not fit the table, and DataError if more than
        `max_rejected` of its rows are bad.
        """
        parsed = Settings.parse(settings)
        scorer, rejected = fit_table(reference, parsed)
        if not isinstance(reference, pa.Table):
            rejected = to_frame(rejected, reference, _positions(rejected), [parsed.id])
        return cls(scorer, rejected)

    def score(self, queries: Table) -> Result:
        """Scores every usable row, in order. Bad rows come back in `rejected`, however many."""
        fit = self._scorer.fit
        scored = self._scorer.score_source(
            table_source("The query table", queries, fit.roles.of_queries)
        )
        predictions, rejected, metrics = (
            scored.predictions,
            scored.rejected,
            query_metrics(fit, scored.totals),
        )
        if isinstance(queries, pa.Table):
            return Result(predictions, rejected, metrics)
        bad = _positions(rejected)
        good = np.delete(np.arange(len(queries)), bad)
        as_given = [*fit.roles.copied, *([fit.roles.target] if fit.classes else [])]
        return Result(
            to_frame(predictions, queries, good, as_given),
            to_frame(rejected, queries, bad, [fit.roles.id]),
            metrics,
        )


def fit_table(
    reference: Table, settings: Settings, *, observes: bool = True
) -> tuple[Scorer, pa.Table]:
    """The scorer for a reference in memory, and the rows that were left out of it."""
    sources = [table_source("The reference", reference)]
    fitted, rejected = fit_reference(sources, assign_roles(sources, settings), settings)
    return Scorer(fitted, settings, observes=observes), rejected


def _positions(rejected: pa.Table) -> Any:
    return rejected[schema.SOURCE_ROW].to_numpy() - 1
