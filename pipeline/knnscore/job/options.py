"""A type of job for each command: the settings, with the files to read and how it runs."""

import datetime as dt
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    PrivateAttr,
    model_validator,
)

from knnscore.job.fields import (
    COMMA_SEPARATED,
    Amount,
    Location,
    Locations,
    Objective,
    Ranges,
    Repeated,
    Scale,
    Shown,
    Weights,
)
from knnscore.job.settings import FileSettings
from knnscore_kernels.contract import MetricName

_SOME = Field(min_length=1)


class Job(FileSettings):
    """What the jobs of all commands have."""

    command: ClassVar[str]

    reference: Annotated[Locations, Shown("PATH")]
    """The rows with known targets: a file, folder or glob of CSV or Parquet. Repeatable."""

    output: Annotated[Location, Shown("FOLDER")]
    """The run's own folder. `check` can do without."""

    format: Literal["parquet", "csv"] = "parquet"
    """The format of the output's parts."""

    overwrite: bool = False
    """Replace a different, complete run in the output folder."""

    allow_empty: bool = False
    """Publish an empty run when there is no query file or row, instead of failing."""

    date: Annotated[dt.date, Shown("YYYY-MM-DD", "today, UTC")] = Field(
        default_factory=lambda: dt.datetime.now(dt.UTC).date()
    )
    """Fills {date} and {date:%Y/%m/%d} in paths."""

    split_size: Annotated[ByteSize, Field(ge=1), Shown("SIZE", "32MiB")] = ByteSize(32 << 20)
    """About how much input makes one unit of work, and one part of the output."""

    wait: bool = True
    """Wait for a job on Dataflow to end. With --no-wait, print its id; it publishes by itself."""

    log_format: Literal["text", "json"] = "text"
    """Write messages for people, or one JSON object a line for log collectors."""

    @property
    def input_paths(self) -> dict[str, tuple[str, ...]]:
        """The files, folders and globs that the job reads, by the option that names them."""
        return {"reference": self.reference}


class _MayStartFromModel(Job):
    model: Annotated[Location | None, Shown("FOLDER")] = None
    """A folder that `fit` wrote. `run` scores from it; `fit` keeps its encoding and its rows."""

    @property
    def input_paths(self) -> dict[str, tuple[str, ...]]:
        return super().input_paths | ({"model": (self.model,)} if self.model else {})


class ScoringJob(Job):
    """A job that writes predictions."""

    require: Annotated[Repeated, Shown("GATE")] = ()
    """A condition on the metrics, such as "rmse<=3.5", that must hold to publish. Repeatable."""


class FitJob(_MayStartFromModel):
    """Fits a reference, and saves the model."""

    command = "fit"


class RunJob(_MayStartFromModel, ScoringJob):
    """Scores queries against a reference."""

    command = "run"

    queries: Annotated[Locations, Shown("PATH")]
    """The rows to score: a file, folder or glob of CSV or Parquet. Repeatable."""

    @property
    def input_paths(self) -> dict[str, tuple[str, ...]]:
        return super().input_paths | {"queries": self.queries}


class RunFromModelJob(RunJob):
    """Scores queries against a saved model, and so reads no reference."""

    reference: Locations = ()

    @model_validator(mode="after")
    def _has_no_reference(self) -> Self:
        if self.reference:
            raise ValueError("Choose one of --reference and --model.")
        return self


class HeldOutJob(Job):
    """A job that scores the reference's own rows, each without the help of itself."""

    holdout: Annotated[
        Annotated[Amount, Field(gt=0, lt=1)] | None, Shown("SHARE", "leave one out")
    ] = None
    """Score this share of the rows, drawn at random, against the rest."""

    folds: Annotated[Annotated[int, Field(ge=2, le=100)] | None, Shown("N", "leave one out")] = None
    """Score each of this many random parts against the others."""

    seed: Annotated[int, Field(ge=0, lt=2**32), Shown("N", "0")] = 0
    """Decides the draw for --holdout and --folds."""

    @property
    def evaluation(self) -> str:
        """How the table is divided, in words."""
        if self.holdout:
            return f"{self.holdout * 100:g}% held out, seed {self.seed}"
        return f"{self.folds} folds, seed {self.seed}" if self.folds else "leave one out"

    @model_validator(mode="after")
    def _has_one_split(self) -> Self:
        if self.holdout and self.folds:
            raise ValueError("Choose one of --holdout and --folds.")
        return self


class EvaluateJob(HeldOutJob, ScoringJob):
    """Says how good some settings are."""

    command = "evaluate"


class TuneJob(HeldOutJob):
    """Ranks many settings."""

    command = "tune"

    try_k: Annotated[Ranges, Shown("A,B-C", "1-30")] = tuple(range(1, 31))
    """The values of k to rank."""

    try_weights: Annotated[
        tuple[Weights, ...], COMMA_SEPARATED, _SOME, Shown("A,B", "uniform,distance")
    ] = ("uniform", "distance")
    """The weightings to rank."""

    try_metrics: Annotated[
        tuple[MetricName, ...],
        COMMA_SEPARATED,
        Shown("A,B", "l1,l2; or cosine if the job has it"),
    ] = ()
    """The metrics to rank."""

    try_scales: Annotated[
        tuple[Scale, ...],
        COMMA_SEPARATED,
        Shown("A,B", "minmax,standard and the job's own"),
    ] = ()
    """The scalings to rank."""

    objective: Annotated[
        Objective | None,
        Shown(
            "NAME",
            "rmse; roc_auc for two classes; else accuracy, or balanced_accuracy with class weights",
        ),
    ] = None
    """The figure to rank by, such as mae, median_ape, accuracy or average_precision."""

    # What best.toml gets beside the settings: paths with {date} unfilled, and the job file's keys
    # for Beam and for other commands.
    _for_best: dict[str, Any] = PrivateAttr(default_factory=dict)


JOBS: dict[str, type[Job]] = {kind.command: kind for kind in (RunJob, FitJob, EvaluateJob, TuneJob)}

# Every option of any command. One job file may hold them all.
OPTIONS = {key: field for kind in JOBS.values() for key, field in kind.model_fields.items()}
