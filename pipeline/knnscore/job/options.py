"""The options that a whole job adds to the settings: its files, its command and how it runs."""

import datetime as dt
from typing import Annotated, Any, Literal, Self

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
    shown,
)
from knnscore.job.settings import FileSettings
from knnscore_kernels.contract import MetricName

_SOME = Field(min_length=1)
_SPLITTING, _TUNING = ("evaluate", "tune"), ("tune",)


class Job(FileSettings):
    """Settings, with the files to read and the folder to write."""

    command: Annotated[Literal["run", "evaluate", "tune"], Shown(commands=())] = "run"
    """What is done with the job. No option: the command line's first word sets it."""

    reference: Annotated[Locations, Shown("PATH")]
    """The rows with known targets: a file, folder or glob of CSV or Parquet. Repeatable."""

    queries: Annotated[Locations, Shown("PATH", commands=("run", "check"))] = ()
    """The rows to score: a file, folder or glob of CSV or Parquet. Repeatable."""

    output: Annotated[Location, Shown("FOLDER")]
    """The run's own folder. `check` can do without."""

    require: Annotated[Repeated, Shown("GATE", commands=("run", "check", "evaluate"))] = ()
    """A condition on the metrics, such as "rmse<=3.5", that must hold to publish. Repeatable."""

    holdout: Annotated[
        Annotated[Amount, Field(gt=0, lt=1)] | None, Shown("SHARE", "leave one out", _SPLITTING)
    ] = None
    """Score this share of the rows, drawn at random, against the rest."""

    folds: Annotated[
        Annotated[int, Field(ge=2, le=100)] | None, Shown("N", "leave one out", _SPLITTING)
    ] = None
    """Score each of this many random parts against the others."""

    seed: Annotated[int, Field(ge=0, lt=2**32), Shown("N", "0", _SPLITTING)] = 0
    """Decides the draw for --holdout and --folds."""

    try_k: Annotated[Ranges, Shown("A,B-C", "1-30", _TUNING)] = tuple(range(1, 31))
    """The values of k to rank."""

    try_weights: Annotated[
        tuple[Weights, ...], COMMA_SEPARATED, _SOME, Shown("A,B", "uniform,distance", _TUNING)
    ] = ("uniform", "distance")
    """The weightings to rank."""

    try_metrics: Annotated[
        tuple[MetricName, ...],
        COMMA_SEPARATED,
        Shown("A,B", "l1,l2; or cosine if the job has it", _TUNING),
    ] = ()
    """The metrics to rank."""

    try_scales: Annotated[
        tuple[Scale, ...],
        COMMA_SEPARATED,
        Shown("A,B", "minmax,standard and the job's own", _TUNING),
    ] = ()
    """The scalings to rank."""

    objective: Annotated[
        Objective | None,
        Shown(
            "NAME",
            "rmse; roc_auc for two classes; else accuracy, or balanced_accuracy with class weights",
            _TUNING,
        ),
    ] = None
    """The figure to rank by, such as mae, median_ape, accuracy or average_precision."""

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
    """About how much query input makes one unit of work and one output part."""

    wait: bool = True
    """Wait for a job on Dataflow to end. With --no-wait, print its id; it publishes by itself."""

    log_format: Literal["text", "json"] = "text"
    """Write messages for people, or one JSON object a line for log collectors."""

    # What `tune` writes to best.toml beside the settings: paths with {date} unfilled, and the job
    # file's keys for Beam and for other commands.
    _for_best: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def unused(self) -> set[str]:
        """The keys that are for other commands. One job file may hold those of all."""
        commands = {key: shown(field).commands for key, field in Job.model_fields.items()}
        return {key for key, users in commands.items() if users and self.command not in users}

    @property
    def evaluation(self) -> str:
        """How the table is divided, in words."""
        if self.holdout:
            return f"{self.holdout * 100:g}% held out, seed {self.seed}"
        return f"{self.folds} folds, seed {self.seed}" if self.folds else "leave one out"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.holdout and self.folds:
            raise ValueError("Choose one of --holdout and --folds.")
        if self.command == "run" and not self.queries:
            raise ValueError(f"--queries is required. {Job.model_fields['queries'].description}")
        return self
