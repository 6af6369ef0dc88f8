"""What options are declared with: the types of their values, and how help shows them."""

import codecs
import csv
import os
import re
import zoneinfo
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
)
from pydantic.fields import FieldInfo

from knnscore.errors import check_path
from knnscore_kernels.contract import MAX_K

_DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "pipe": "|", "tab": "\t", "space": " "}


@dataclass(frozen=True)
class Shown:
    """How `--help` shows an option's value and its default."""

    value: str | None = None
    default: str | None = None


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
    if isinstance(value, str | os.PathLike):
        check_path(os.fsdecode(value))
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


def _time_zone(value: str) -> str:
    try:
        zoneinfo.ZoneInfo(value)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("it should be a zone's name, such as UTC or Europe/Zurich") from None
    return value


def _split_values(value: Any) -> Any:
    values = [value] if isinstance(value, int | float) else _split_names(value)
    return [one for one in values if one != ""] if isinstance(values, list | tuple) else values


COMMA_SEPARATED = BeforeValidator(_split_names)

Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], COMMA_SEPARATED, AfterValidator(_distinct)]
Amount = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=0, le=1e100)]
Location = Annotated[Name, BeforeValidator(_path_text)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_one_or_more), Field(min_length=1)]
Ranges = Annotated[
    tuple[Annotated[int, Field(ge=1, le=MAX_K)], ...],
    BeforeValidator(_split_ranges),
    Field(min_length=1),
]
Count = Annotated[int, BeforeValidator(_not_a_switch)]
NamedAmounts = Annotated[dict[Name, Amount], BeforeValidator(_split_weights)]
Repeated = Annotated[tuple[Name, ...], BeforeValidator(_one_or_more)]
Delimiter = Annotated[str, AfterValidator(_delimiter)]
Encoding = Annotated[str, AfterValidator(_encoding)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Values = Annotated[tuple[str, ...], BeforeValidator(_split_values)]
Weights = Literal["uniform", "distance", "gaussian"]
Scale = Literal["minmax", "standard", "robust", "none"]
Objective = Literal[
    "rmse", "mae", "median_ape", "accuracy", "balanced_accuracy", "roc_auc", "average_precision"
]


def shown(field: FieldInfo) -> Shown:
    return next((item for item in field.metadata if isinstance(item, Shown)), Shown())


def is_switch(field: FieldInfo) -> bool:
    return field.annotation in (bool, bool | None)


def flag(key: str) -> str:
    """The flag for a job-file key."""
    return "-k" if key == "k" else "--" + key.replace("_", "-")
