"""Turns dates and timestamps, typed or written, into seconds since 1970 in UTC."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.errors import JobError, quoted
from knnscore.schema import Rows
from knnscore.values.numbers import Numbers, is_missing
from knnscore.values.types import as_text, decoded

DateOrder = Literal["dmy", "mdy"]
TimeStyle = Literal["date", "zoneless", "zoned"]

_CLOCK = r"(?:[T ]+[0-9][0-9:.,]* ?(?:[AP]M|Z|UTC|[+-][0-9:]+)?)?$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_LAST = r"^(?P<first>[0-9]{1,2})[./-](?P<second>[0-9]{1,2})[./-](?P<year>[0-9]{4})"
_WORDED = rf"(?:[0-9]{{1,2}}[ -]{_MONTH}|{_MONTH}\.? [0-9]{{1,2}},?)[ -][0-9]{{4}}"
_YEAR_FIRST = r"[0-9]{4}[./-][0-9]{1,2}[./-][0-9]{1,2}|[0-9]{8}"
_READABLE = rf"(?i)^(?:{_YEAR_FIRST}|{_WORDED}){_CLOCK}"

# A two-digit year makes a column one of dates, though its century cannot be read.
LOOKS_LIKE_DATE = rf"{_READABLE}|(?:{_YEAR_LAST}|^[0-9]{{1,2}}/[0-9]{{1,2}}/[0-9]{{2}}){_CLOCK}"

_HAS_CLOCK = r"(?i)[0-9]T[0-9]|[0-9]:[0-9]| [0-9]{1,2} ?[AP]M$"
_HAS_ZONE = r"(?i)(?:[0-9]T|:)[0-9][0-9:.,]* ?(?:Z|UTC|[+-][0-9:]+)$"

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def date_orders(text: pa.Array) -> set[DateOrder]:
    """The orders that some of these texts need, by having a day past the 12th."""
    parts = pc.extract_regex(text, _YEAR_LAST).drop_null()
    first, second = (parts.field(name).cast(pa.int8()).to_numpy() for name in ("first", "second"))
    needs: dict[DateOrder, NDArray[np.bool_]] = {
        "dmy": (first > 12) & (second <= 12),
        "mdy": (second > 12) & (first <= 12),
    }
    return {order for order, rows in needs.items() if rows.any()}


def time_styles(column: pa.Array) -> set[TimeStyle]:
    """Whether a column holds bare dates, times without a zone, or times with one."""
    if is_time(kind := decoded(column.type)):
        if column.null_count == len(column):
            return set()
        return {"date" if pa.types.is_date(kind) else "zoned" if kind.tz else "zoneless"}
    text = pc.utf8_trim_whitespace(as_text(column).unique())
    text = text.filter(pc.match_substring_regex(text, LOOKS_LIKE_DATE))
    clocks, zones = (
        pc.match_substring_regex(text, one).true_count for one in (_HAS_CLOCK, _HAS_ZONE)
    )
    counts: dict[TimeStyle, int] = {
        "date": len(text) - clocks,
        "zoneless": clocks - zones,
        "zoned": zones,
    }
    return {style for style, count in counts.items() if count}


def read_times(rows: Rows, name: str, order: DateOrder | None, zone: str | None) -> Numbers:
    """Reads a column to the microsecond. A time without a zone is in `zone`, or else in UTC.

    Without an `order`, a date that could be day-first or month-first is an error that asks.
    """
    column = rows.table[name]
    if is_time(kind := decoded(column.type)):
        values = _seconds(column.cast(kind))
        if zone and "zoned" not in time_styles(column):
            values = _from_local(values, zone)
        return Numbers.plain(values)
    encoded = (
        pc.utf8_trim_whitespace(as_text(column)).fill_null("").combine_chunks().dictionary_encode()
    )
    text, indices = encoded.dictionary, encoded.indices.to_numpy()
    values = _parsed(text, order or "dmy")
    if order is None:
        otherwise = _parsed(text, "mdy")
        if (doubtful := np.abs(values - otherwise) > 0).any():
            index = int(doubtful[indices].argmax())
            raise JobError(
                f"{rows.place(index)}: {quoted(text[indices[index]].as_py())} in {quoted(name)} "
                "could be day-first or month-first.\nSay which with --date-order dmy or mdy."
            )
        values = np.fmin(values, otherwise)
    if zone:
        is_zoned = np.asarray(pc.match_substring_regex(text, _HAS_ZONE))
        values = np.where(is_zoned, values, _from_local(values, zone))
    return Numbers(values[indices], (np.isnan(values) & ~is_missing(text))[indices])


def _from_local(seconds: NDArray[np.float64], zone: str) -> NDArray[np.float64]:
    """Takes readings of a zone's clocks to UTC. An hour that comes twice is the first of them."""
    whole = np.floor(np.nan_to_num(seconds)).astype(np.int64)
    instants = pc.assume_timezone(
        pa.array(whole, pa.timestamp("s")), zone, ambiguous="earliest", nonexistent="latest"
    )
    shifts: NDArray[np.int64] = instants.cast(pa.int64()).to_numpy() - whole
    return seconds + shifts


def _seconds(column: pa.Array) -> NDArray[np.float64]:
    if pa.types.is_date(column.type):
        column = column.cast(pa.date64()).cast(pa.timestamp("ms"))
    per_second = _PER_SECOND[column.type.unit]
    ticks = column.cast(pa.int64()).fill_null(0).to_numpy()
    # Whole seconds and microseconds apart, so that every unit gives an instant the same float.
    whole, rest = np.divmod(ticks, per_second)
    seconds = whole + rest * 10**6 // per_second / 1e6
    return np.where(np.asarray(column.is_null()), np.nan, seconds)


def _parsed(text: pa.Array, order: DateOrder) -> NDArray[np.float64]:
    import pandas as pd

    text = pc.replace_substring_regex(
        text, _YEAR_LAST, r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
    )
    worded = pc.match_substring_regex(text, "(?i)[a-su-y]")
    readable = pc.match_substring_regex(text, _READABLE)
    values = np.full(len(text), np.nan)
    # The lenient parser is slow, and would swap a day and month that do not fit.
    for chosen, form in (
        (pc.and_not(readable, worded), "ISO8601"),
        (pc.and_(readable, worded), "mixed"),
    ):
        times = pd.to_datetime(
            text.filter(chosen).to_pandas(), format=form, errors="coerce", utc=True
        )
        values[np.asarray(chosen)] = _seconds(pa.array(times))
    return values
