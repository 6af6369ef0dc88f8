"""`knnscore.Model`: fitting and scoring for tables that are already in memory."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from knnscore import schema
from knnscore.job import Settings
from knnscore.job.loading import absolute
from knnscore.job.saved import with_saved
from knnscore.publish.failure import explaining_system_errors
from knnscore.readers.frames import table_source, to_frame
from knnscore.readers.source import Source
from knnscore.reference import folder
from knnscore.reference.fit import Fitting
from knnscore.reference.fitted import FittedModel, Reference, rejected_schema
from knnscore.reference.in_process import read_here
from knnscore.reference.indexing import index_here
from knnscore.reference.survey import survey_reference
from knnscore.scorer import Scorer, check_settings
from knnscore.summary import fit_metrics, query_metrics
from knnscore.targets import target_for
from knnscore.validation.calibration import calibrated

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = "pd.DataFrame | pa.Table"


@dataclass(frozen=True)
class Result:
    """What `Model.score` gives.

    Attributes:
        predictions: A row for each query that was scored, in the same kind of table as the
            queries. A frame keeps their index.
        rejected: The other queries, each with its reason.
        metrics: What `metrics.json` would hold.
    """

    predictions: Table
    rejected: Table
    metrics: dict[str, Any]


@dataclass(frozen=True)
class OpenModel:
    """A fitted model with its shards open. It is pickled as its files, a lasting format."""

    fitted: FittedModel
    reference: Reference

    @classmethod
    def fit(cls, source: Source, settings: Settings) -> "OpenModel":
        fitting = Fitting.of([source], settings)
        return cls(*index_here(fitting, survey_reference(*read_here(fitting, [source]))))

    @classmethod
    def of(cls, fitted: FittedModel) -> "OpenModel":
        return cls(fitted, Reference.open(fitted))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (folder.to_files(self.fitted),)


class Model:
    """A fitted reference. Make one with `Model.fit` or `Model.load`.

    It can be pickled, and used from several threads.

    Attributes:
        rejected: The reference's rows that were left out, each with its reason.
    """

    def __init__(self, opened: OpenModel, settings: Settings) -> None:
        fitted = opened.fitted
        check_settings(target_for(fitted.encoder, fitted.profile, settings))
        own = settings.model_dump(mode="json", exclude_defaults=True, exclude={"memory"})
        of_files = {k: v for k, v in fitted.settings.items() if k not in Settings.model_fields}
        fitted = replace(calibrated(fitted, settings, opened.reference), settings=of_files | own)
        self._opened = OpenModel(fitted, opened.reference)
        self._scorer = Scorer(
            opened.reference, target_for(fitted.encoder, fitted.profile, settings)
        )

    @classmethod
    def fit(cls, reference: Table, **settings: Any) -> "Model":
        """Checks the table, fits the scaling and builds the index.

        Args:
            reference: A DataFrame or an Arrow table of rows with known targets.
            **settings: The job file's keys. `target` is required.

        Raises:
            JobError: The settings are invalid, or do not fit the table.
            DataError: More than `max_rejected` of its rows are bad.
        """
        parsed = Settings.parse(settings)
        model = cls(OpenModel.fit(table_source("The reference", reference), parsed), parsed)
        if not isinstance(reference, pa.Table):
            model.rejected = to_frame(
                model.rejected, reference, _positions(model.rejected), [parsed.id]
            )
        return model

    @classmethod
    def load(cls, path: str | os.PathLike[str], **settings: Any) -> "Model":
        """Opens a folder that `save` or `knnscore fit` wrote. Its shards are mapped, not read.

        Args:
            path: A local folder, or one in an object store.
            **settings: Changes to the search and the vote, such as `k` or `neighbors`.

        Raises:
            JobError: There is no model there, it is of a later format, or a setting would change
                the encoding.
            DataError: The model is damaged or incomplete.
        """
        with explaining_system_errors():
            fitted = folder.load_model(absolute(os.fspath(path)))
            parsed = Settings.parse(with_saved(settings, fitted.saved_settings, Settings))
            return cls(OpenModel.of(fitted.for_queries_with(parsed.id)), parsed)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the folder that `knnscore fit` would, all or nothing.

        Args:
            path: A folder of the model's own, local or in an object store.
            overwrite: Replace a different model that is there.

        Raises:
            JobError: The folder holds something else.
        """
        fitted = self._opened.fitted
        with explaining_system_errors():
            folder.save_model(
                fitted, absolute(os.fspath(path)), fit_metrics(fitted), overwrite=overwrite
            )

    @cached_property
    def rejected(self) -> Table:
        fitted = self._opened.fitted
        return pa.concat_tables(
            [rejected_schema(fitted.encoder).empty_table(), *fitted.rejected_rows()]
        )

    def score(self, queries: Table) -> Result:
        """Scores every usable row, in order. Bad rows come back in `rejected`, however many.

        Args:
            queries: A DataFrame or an Arrow table with the reference's features.

        Raises:
            JobError: The table lacks a column, or stores one in a type that cannot be read.
        """
        roles, target = self._scorer.roles, self._scorer.target
        scored = self._scorer.score_source(
            table_source("The query table", queries, roles.of_queries)
        )
        metrics = query_metrics(target, scored.totals)
        if isinstance(queries, pa.Table):
            return Result(scored.predictions, scored.rejected, metrics)
        bad = _positions(scored.rejected)
        good = np.delete(np.arange(len(queries)), bad)
        as_given = [*roles.copied, *([roles.target] if target.encoder.classes else [])]
        return Result(
            to_frame(scored.predictions, queries, good, as_given),
            to_frame(scored.rejected, queries, bad, [roles.id]),
            metrics,
        )

    def __getstate__(self) -> dict[str, Any]:
        memory = self._scorer.target.settings.memory
        return {"opened": self._opened, "memory": memory and int(memory), "rejected": self.rejected}

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state["opened"].fitted.saved_settings
        settings = Settings.parse(with_saved({"memory": state["memory"]}, saved, Settings))
        Model.__init__(self, state["opened"], settings)
        self.rejected = state["rejected"]


def _unpickle(files: dict[str, bytes]) -> OpenModel:
    """Pickles call this by its name."""
    return OpenModel.of(folder.from_files(files))


def _positions(rejected: pa.Table) -> Any:
    return rejected[schema.SOURCE_ROW].to_numpy() - 1
