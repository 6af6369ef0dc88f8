"""The options that decide a prediction. Each is the one source of its flag, key and keyword."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from knnscore.errors import JobError, quoted, unknown_option
from knnscore.job.fields import (
    Amount,
    Count,
    Delimiter,
    Encoding,
    Name,
    NamedAmounts,
    Names,
    Scale,
    Shown,
    TimeZone,
    Values,
    Weights,
    flag,
)
from knnscore_kernels.contract import MAX_K, MetricName


class Options(BaseModel):
    """Some options, checked. Each layer is given only the subclass that holds its own."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validates options, with a JobError that lists every fault. None means the default."""
        try:
            return cls.model_validate({k: v for k, v in values.items() if v is not None})
        except ValidationError as error:
            faults = (_explain(fault, cls) for fault in error.errors())
            raise JobError("\n".join(dict.fromkeys(faults))) from None


class EncodingSettings(Options):
    """How columns become points. A fitted model cannot change these."""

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

    ignore: Annotated[Names, Shown("A,B")] = ()
    """Columns that are not features."""

    categorical: Annotated[Names, Shown("A,B")] = ()
    """Features whose numbers are codes of categories. Text features are categories already."""

    feature_weights: Annotated[NamedAmounts, Shown("A=2,B=0.5", "1 each")] = {}
    """What each scaled feature is multiplied by."""

    id: Annotated[Name | None, Shown("COLUMN")] = None
    """The column that identifies a query, and a reference row where the reference has it."""

    metric: MetricName = "l2"
    """How distance is measured."""

    scale: Annotated[Scale | None, Shown(default="minmax; none for cosine and vectors")] = None
    """How features are scaled. Fitted on the reference alone."""

    missing: Literal["reject", "impute"] = "reject"
    """Reject a row with a gap in a feature, or fill in the median or commonest value."""

    missing_values: Annotated[Values | None, Shown("A,B")] = None
    """Further spellings of a gap, as in --missing-values=-9999,unknown. Empty for none."""

    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Shown(default="from the reference's dates")
    ] = None
    """Whether a date such as 01/02/2027 starts with the day or the month."""

    time_zone: Annotated[
        TimeZone | None, Shown("NAME", "UTC, unless times with and without a zone meet")
    ] = None
    """The zone of times that give none, such as Europe/Zurich."""

    match: Annotated[Names, Shown("A,B")] = ()
    """A neighbour must have the query's values in these columns."""

    before: Annotated[Name | None, Shown("COLUMN")] = None
    """A neighbour must have a strictly earlier date, or lower number, in this column."""

    row_weight: Annotated[Name | None, Shown("COLUMN")] = None
    """A reference column of positive numbers that multiply each row's weight."""

    def scaling(self, *, vector: bool = False) -> str:
        return self.scale or ("none" if vector or self.metric == "cosine" else "minmax")

    @property
    def reference_columns(self) -> dict[str, str]:
        """The columns that the reference must have beside the features, and the flag for each."""
        named = {self.row_weight: "--row-weight", self.before: "--before", self.target: "--target"}
        flags = {name: flag for name, flag in named.items() if name}
        return flags | dict.fromkeys(self.match, "--match")

    @model_validator(mode="after")
    def _target_has_one_role(self) -> Self:
        if self.id == self.target:
            raise ValueError("--id and --target name the same column.")
        if self.target in (*self.match, self.before):
            raise ValueError("--match and --before cannot use the target, which would leak it.")
        return self


class ScoringSettings(Options):
    """How neighbours are chosen and combined, and what is written. Any run may change these."""

    keep: Annotated[Names, Shown("A,B")] = ()
    """Query columns to copy to the output."""

    slice: Annotated[Names, Shown("A,B")] = ()
    """Query columns for each of whose values the metrics are also given."""

    k: Annotated[Count, Field(ge=1, le=MAX_K), Shown("N")] = 5
    """How many neighbours make a prediction."""

    weights: Weights = "uniform"
    """Whether neighbours count equally, by 1/distance, or by a bell curve of the distance."""

    bandwidth: Annotated[
        Annotated[Amount, Field(gt=0)] | None, Shown("DISTANCE", "the k-th distance")
    ] = None
    """The standard deviation of the gaussian weights' bell curve."""

    class_weights: Literal["balanced"] | None = None
    """Give every class the same total weight in the reference."""

    aggregate: Literal["mean", "median"] = "mean"
    """How the neighbours' amounts make a prediction."""

    ties: Literal["share", "earlier"] = "share"
    """Whether rows tied for the last places share them equally, or go by reference order."""

    exclude_self: Annotated[
        bool | None, Shown(default="on if the reference has the id and there is no --before")
    ] = None
    """A neighbour must have another id than the query."""

    max_distance: Annotated[Amount | None, Shown("DISTANCE")] = None
    """A neighbour must be no farther than this. A query with none is an abstention."""

    interval: Annotated[Annotated[Amount, Field(gt=0, lt=1)] | None, Shown("SHARE")] = None
    """Add `lower` and `upper`, which should hold this share of the true amounts."""

    max_rejected: Annotated[Amount, Field(le=1), Shown("SHARE")] = 0.05
    """The share of query rows, or of reference rows, that may be bad before the run fails."""

    max_abstained: Annotated[Amount, Field(le=1), Shown("SHARE")] = 0.5
    """The share of queries that may have no eligible neighbour before the run fails."""

    neighbors: bool = False
    """Add each query's neighbours: their ids, distances and targets."""

    probabilities: bool = False
    """Add each class's share of the vote."""

    memory: Annotated[
        Annotated[ByteSize, Field(ge=1)] | None, Shown("SIZE", "the container's or machine's limit")
    ] = None
    """What one worker may allocate, mapped files aside."""

    @model_validator(mode="after")
    def _bandwidth_is_used(self) -> Self:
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
            if getattr(self, key) != ScoringSettings.model_fields[key].default:
                raise JobError(f"{flag(key)} does not apply to {task}, which is this job's task.")


class Settings(ScoringSettings, EncodingSettings):
    """All that decides a prediction, wherever the rows come from."""

    @model_validator(mode="after")
    def _self_is_known(self) -> Self:
        if self.exclude_self and not self.id:
            raise ValueError("--exclude-self needs --id, to know which rows are the query's own.")
        return self


class FileSettings(Settings):
    """Settings, with how text files are read."""

    columns: Annotated[Annotated[Names, Field(min_length=1)] | None, Shown("A,B")] = None
    """The column names of text files that have no header. Queries may omit the target."""

    delimiter: Annotated[Delimiter | None, Shown("CHAR", "found in each file")] = None
    """What separates fields: one character, or comma, semicolon, tab, pipe or space."""

    decimal: Annotated[Literal[".", ","] | None, Shown("MARK", "found in each file")] = None
    """The decimal mark of text files: a point or a comma."""

    encoding: Annotated[Encoding, Shown("NAME")] = "utf-8"
    """The encoding of text files."""

    reference_encoding: Annotated[Encoding | None, Shown("NAME", "--encoding")] = None
    """The encoding of the reference's text files."""

    query_encoding: Annotated[Encoding | None, Shown("NAME", "--encoding")] = None
    """The encoding of the queries' text files."""


def _explain(fault: Mapping[str, Any], model: type[Options]) -> str:
    message = str(fault["msg"]).removeprefix("Value error, ").replace("Input should", "it should")
    if not fault["loc"]:
        return message
    key = str(fault["loc"][0])
    if fault["type"] == "missing":
        return f"{flag(key)} is required. {model.model_fields[key].description}"
    if fault["type"] == "extra_forbidden":
        return str(unknown_option(key, model.model_fields))
    return f"{flag(key)} cannot be {quoted(str(fault['input']))}: {message}."
