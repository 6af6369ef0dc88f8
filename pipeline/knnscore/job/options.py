"""The one declaration of every option: flags, job-file keys and keywords all come from here."""

import codecs
import csv
import datetime as dt
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo

from knnscore.errors import JobError, quoted, unknown_option
from knnscore_kernels.contract import MAX_K, MetricName

_DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "pipe": "|", "tab": "\t", "space": " "}


@dataclass(frozen=True)
class Shown:
    """How `--help` shows an option's value and its default, and which commands it is for."""

    value: str | None = None
    default: str | None = None
    commands: tuple[str, ...] = ("run", "check", "evaluate", "tune")


def _split_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in next(csv.reader([value], skipinitialspace=True), [])]
    return value


def _split_weights(value: Any) -> Any:
    if isinstance(value, str):
        pairs = (item.rpartition("=") for item in _split_names(value))
        return {name.strip(): weight for name, _, weight in pairs}
    return value


def _split_ranges(value: Any) -> Any:
    if not isinstance(value, str):
        return [value] if isinstance(value, int) else value
    ranges = [re.split(r"-|\.\.", item) for item in _split_names(value)]
    if not all(end.isdecimal() and int(end) <= MAX_K for ends in ranges for end in ends):
        raise ValueError(f"it should be like 1-30 or 1,3,5, with none past {MAX_K}")
    return sorted({k for ends in ranges for k in range(int(ends[0]), int(ends[-1]) + 1)})


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("a name is given twice")
    return names


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _delimiter(value: str) -> str:
    value = _DELIMITER_NAMES.get(value, value).replace("\\t", "\t")
    if len(value) != 1 or not value.isascii() or value in '"\r\n\0':
        raise ValueError("it should be one ASCII character, or comma, semicolon, tab, pipe, space")
    return value


def _encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError("it should be a text encoding, such as utf-8 or cp1252") from None
    return codecs.lookup(value).name


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_split_names), AfterValidator(_distinct)]
Amount = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=0, le=1e100)]
Location = Annotated[Name, BeforeValidator(_path_text)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_one_or_more), Field(min_length=1)]
Weights = Literal["uniform", "distance", "gaussian"]
Scale = Literal["minmax", "standard", "robust", "none"]

_SOME = Field(min_length=1)
_SPLITTING, _TUNING = ("evaluate", "tune"), ("tune",)


class Settings(BaseModel):
    """What decides a prediction, wherever the rows come from."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    target: Annotated[Name, Shown("COLUMN")]
    """The column to predict. Queries may lack it, wholly or in some rows."""

    task: Annotated[
        Literal["regression", "classification"] | None, Shown(default="from the target's values")
    ] = None
    """Predict a number or a class. Needed when the target holds only whole numbers."""

    features: Annotated[
        Annotated[Names, Field(min_length=1)] | None, Shown("A,B", "those with no other role")
    ] = None
    """The columns that make the distance."""

    categorical: Annotated[Names, Shown("A,B")] = ()
    """Features whose numbers are codes of categories. Text features are categories already."""

    feature_weights: Annotated[
        dict[Name, Amount], BeforeValidator(_split_weights), Shown("A=2,B=0.5", "1 each")
    ] = {}
    """What each scaled feature is multiplied by."""

    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Shown(default="from the reference's dates")
    ] = None
    """Whether a date such as 01/02/2027 starts with the day or the month."""

    id: Annotated[Name | None, Shown("COLUMN")] = None
    """The column that identifies a query, and a reference row where the reference has it."""

    keep: Annotated[Names, Shown("A,B")] = ()
    """Query columns to copy to the output."""

    slice: Annotated[Names, Shown("A,B")] = ()
    """Query columns for each of whose values the metrics are also given."""

    k: Annotated[int, BeforeValidator(_not_a_switch), Field(ge=1, le=MAX_K), Shown("N")] = 5
    """How many neighbours make a prediction."""

    metric: MetricName = "l2"
    """How distance is measured."""

    weights: Weights = "uniform"
    """Whether neighbours count equally, by 1/distance, or by a bell curve of the distance."""

    bandwidth: Annotated[
        Annotated[Amount, Field(gt=0)] | None, Shown("DISTANCE", "the k-th distance")
    ] = None
    """The standard deviation of the gaussian weights' bell curve."""

    row_weight: Annotated[Name | None, Shown("COLUMN")] = None
    """A reference column of positive numbers that multiply each row's weight."""

    class_weights: Literal["balanced"] | None = None
    """Give every class the same total weight in the reference."""

    aggregate: Literal["mean", "median"] = "mean"
    """How the neighbours' amounts make a prediction."""

    ties: Literal["earlier", "share"] = "earlier"
    """Whether rows tied for the last places go by reference order, or share them equally."""

    exclude_self: bool = False
    """A neighbour must have another id than the query."""

    match: Annotated[Names, Shown("A,B")] = ()
    """A neighbour must have the query's values in these columns."""

    before: Annotated[Name | None, Shown("COLUMN")] = None
    """A neighbour must have a strictly earlier date, or lower number, in this column."""

    max_distance: Annotated[Amount | None, Shown("DISTANCE")] = None
    """A neighbour must be no farther than this. A query with none is an abstention."""

    interval: Annotated[Annotated[Amount, Field(gt=0, lt=1)] | None, Shown("SHARE")] = None
    """Add `lower` and `upper`, which should hold this share of the true amounts."""

    scale: Annotated[
        Scale | None,
        Shown(default="minmax; none for cosine and vectors"),
    ] = None
    """How features are scaled. Fitted on the reference alone."""

    missing: Literal["reject", "impute"] = "reject"
    """Set aside a row with a gap in a feature, or fill in the median or commonest value."""

    max_rejected: Annotated[Amount, Field(le=1), Shown("SHARE")] = 0.05
    """The share of query rows, or of reference rows, that may be bad before the run fails."""

    neighbors: bool = False
    """Add each query's neighbours: their ids, distances and targets."""

    probabilities: bool = False
    """Add each class's share of the vote."""

    def scaling(self, *, vector: bool = False) -> str:
        return self.scale or ("none" if vector or self.metric == "cosine" else "minmax")

    @property
    def counts_neighbors(self) -> bool:
        """Whether a query can have another number of neighbours than k."""
        limited = self.exclude_self or self.match or self.before or self.max_distance is not None
        return bool(limited) or self.ties == "share"

    @property
    def reference_columns(self) -> dict[str, str]:
        """The columns that the reference must have beside the features, and the flag for each."""
        named = {self.row_weight: "--row-weight", self.before: "--before", self.target: "--target"}
        if self.exclude_self:
            named[self.id] = "--id (with --exclude-self)"
        return {name: flag for name, flag in named.items() if name} | dict.fromkeys(
            self.match, "--match"
        )

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.id == self.target:
            raise ValueError("--id and --target name the same column.")
        if self.target in (*self.match, self.before):
            raise ValueError("--match and --before cannot use the target, which would leak it.")
        if self.exclude_self and not self.id:
            raise ValueError("--exclude-self needs --id, to know which rows are the query's own.")
        if self.bandwidth and self.weights != "gaussian":
            raise ValueError("--bandwidth needs --weights gaussian.")
        return self

    def check_task(self, task: str) -> None:
        """Refuses the options that belong to the other task."""
        others = (
            ("probabilities", "class_weights")
            if task == "regression"
            else ("interval", "aggregate")
        )
        for key in others:
            if getattr(self, key) != Settings.model_fields[key].default:
                raise JobError(f"{flag(key)} does not apply to {task}, which is this job's task.")

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validates options, with a JobError that lists every fault. None means the default."""
        try:
            return cls.model_validate({k: v for k, v in values.items() if v is not None})
        except ValidationError as error:
            faults = (_explain(fault, cls) for fault in error.errors())
            raise JobError("\n".join(dict.fromkeys(faults))) from None


class FileSettings(Settings):
    """Settings, with how text files are read."""

    columns: Annotated[Annotated[Names, Field(min_length=1)] | None, Shown("A,B")] = None
    """The column names of text files that have no header. Queries may omit the target."""

    delimiter: Annotated[
        Annotated[str, AfterValidator(_delimiter)] | None, Shown("CHAR", "found in each file")
    ] = None
    """What separates fields: one character, or comma, semicolon, tab, pipe or space."""

    decimal: Annotated[Literal[".", ","] | None, Shown("MARK", "found in each file")] = None
    """The decimal mark of text files: a point or a comma."""

    encoding: Annotated[str, AfterValidator(_encoding), Shown("NAME")] = "utf-8"
    """The encoding of text files."""


class Job(FileSettings):
    """Settings, with the files to read and the folder to write."""

    command: Annotated[Literal["run", "evaluate", "tune"], Shown(commands=())] = "run"
    """What is done with the job. No option: the command line's first word sets it."""

    reference: Annotated[Locations, Shown("PATH")]
    """The rows with known targets: a file, folder or glob of CSV or Parquet. Repeatable."""

    queries: Annotated[Locations, Shown("PATH", commands=("run", "check"))] = ()
    """The rows to score: a file, folder or glob of CSV or Parquet. Repeatable."""

    output: Annotated[Location, Shown("FOLDER")]
    """The run's own folder."""

    require: Annotated[
        tuple[Name, ...],
        BeforeValidator(_one_or_more),
        Shown("GATE", commands=("run", "check", "evaluate")),
    ] = ()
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

    try_k: Annotated[
        tuple[Annotated[int, Field(ge=1, le=MAX_K)], ...],
        BeforeValidator(_split_ranges),
        _SOME,
        Shown("A,B-C", "1-30", _TUNING),
    ] = tuple(range(1, 31))
    """The values of k to rank."""

    try_weights: Annotated[
        tuple[Weights, ...],
        BeforeValidator(_split_names),
        _SOME,
        Shown("A,B", "uniform,distance", _TUNING),
    ] = ("uniform", "distance")
    """The weightings to rank."""

    try_metrics: Annotated[
        tuple[MetricName, ...],
        BeforeValidator(_split_names),
        Shown("A,B", "l1,l2; or cosine if the job has it", _TUNING),
    ] = ()
    """The metrics to rank."""

    try_scales: Annotated[
        tuple[Scale, ...],
        BeforeValidator(_split_names),
        Shown("A,B", "minmax,standard and the job's own", _TUNING),
    ] = ()
    """The scalings to rank."""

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

    # The paths made absolute, but with the date not yet filled in.
    _undated: dict[str, Any] = PrivateAttr(default_factory=dict)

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


def shown(field: FieldInfo) -> Shown:
    return next((item for item in field.metadata if isinstance(item, Shown)), Shown())


def flag(key: str) -> str:
    """The flag for a job-file key."""
    return "-k" if key == "k" else "--" + key.replace("_", "-")


def _explain(fault: Mapping[str, Any], model: type[Settings]) -> str:
    message = str(fault["msg"]).removeprefix("Value error, ").replace("Input should", "it should")
    if not fault["loc"]:
        return message
    key = str(fault["loc"][0])
    if fault["type"] == "missing":
        return f"{flag(key)} is required. {model.model_fields[key].description}"
    if fault["type"] == "extra_forbidden":
        return str(unknown_option(key, model.model_fields))
    return f"{flag(key)} cannot be {quoted(str(fault['input']))}: {message}."
