"""The one declaration of every option: flags, job-file keys and keywords all come from here."""

import codecs
import csv
import datetime as dt
import os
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
    ValidationError,
    model_validator,
)

from knnscore.errors import JobError, quoted, unknown_option
from knnscore_kernels.contract import MAX_K, MetricName

_DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "pipe": "|", "tab": "\t", "space": " "}


@dataclass(frozen=True)
class Shown:
    """How `--help` shows an option's value, and its default where that is not a plain value."""

    value: str | None = None
    default: str | None = None


def _split_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in next(csv.reader([value], skipinitialspace=True), [])]
    return value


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
Location = Annotated[Name, BeforeValidator(_path_text)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_one_or_more), Field(min_length=1)]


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
        Annotated[Names, Field(min_length=1)] | None, Shown("A,B", "all but the target and id")
    ] = None
    """The columns that make the distance."""

    id: Annotated[Name | None, Shown("COLUMN")] = None
    """The column that identifies a query, and a reference row where the reference has it."""

    keep: Annotated[Names, Shown("A,B")] = ()
    """Query columns to copy to the output."""

    k: Annotated[int, BeforeValidator(_not_a_switch), Field(ge=1, le=MAX_K), Shown("N")] = 5
    """How many neighbours make a prediction."""

    metric: MetricName = "l2"
    """How distance is measured."""

    weights: Literal["uniform", "distance"] = "uniform"
    """Whether neighbours count equally, or by 1/distance."""

    scale: Annotated[
        Literal["minmax", "standard", "robust", "none"] | None,
        Shown(default="minmax; none for cosine"),
    ] = None
    """How features are scaled. Fitted on the reference alone."""

    missing: Literal["reject", "impute"] = "reject"
    """Set aside a row with a gap in a feature, or fill the gap with the reference's median."""

    max_rejected: Annotated[
        float, BeforeValidator(_not_a_switch), Field(ge=0, le=1), Shown("SHARE")
    ] = 0.05
    """The share of query rows, or of reference rows, that may be bad before the run fails."""

    neighbors: bool = False
    """Add each query's neighbours: their ids, distances and targets."""

    probabilities: bool = False
    """Add each class's share of the vote."""

    @property
    def scaling(self) -> str:
        return self.scale or ("none" if self.metric == "cosine" else "minmax")

    @model_validator(mode="after")
    def _roles_differ(self) -> Self:
        if self.id == self.target:
            raise ValueError("--id and --target name the same column.")
        return self

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validates options, with a JobError that lists every fault. None means the default."""
        try:
            return cls.model_validate({k: v for k, v in values.items() if v is not None})
        except ValidationError as error:
            faults = (_explain(fault, cls) for fault in error.errors())
            raise JobError("\n".join(dict.fromkeys(faults))) from None


class Job(Settings):
    """Settings, with the files to read and the folder to write."""

    reference: Annotated[Locations, Shown("PATH")]
    """The rows with known targets: a file, folder or glob of CSV or Parquet. Repeatable."""

    queries: Annotated[Locations, Shown("PATH")]
    """The rows to score: a file, folder or glob of CSV or Parquet. Repeatable."""

    output: Annotated[Location, Shown("FOLDER")]
    """The run's own folder."""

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
