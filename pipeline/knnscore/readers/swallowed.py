"""Tells a quoted field with line breaks from rows that lie between two stray quotes."""

import csv
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# This share of a field's lines must have a row's number of fields. A few rows may be ragged.
_FITTING_SHARE = 0.75
# In a table of text alone, so many lines of the right width are no coincidence, nor are so many
# delimiters if every line has its share.
_LINES_BEYOND_DOUBT = 10
_DELIMITERS_BEYOND_DOUBT = 5
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


def first_swallowing_quote(
    text: bytes,
    line_ends: NDArray[np.int64],
    opens: NDArray[np.int64],
    closes: NDArray[np.int64],
    delimiter: str,
    width: int,
) -> int | None:
    """The first of the quoted fields whose lines would each be a row, but for its quotes.

    A field is judged only once its last line has ended.
    """
    first = np.searchsorted(line_ends, opens, "right")
    last = np.searchsorted(line_ends, closes - 1, "right")
    suspects = (first < last) & (last < len(line_ends))
    if not suspects.any():
        return None
    bounds = np.concatenate([[0], line_ends])
    if delimiter != " ":
        # Ordinary text has too few delimiters, and is cleared without a visit from Python.
        marks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(delimiter))
        wide_enough = np.diff(np.searchsorted(marks, bounds)) >= width - 1
        too_narrow = np.cumsum(~wide_enough & (np.diff(bounds) > 2))
        last = np.minimum(last, len(line_ends) - 1)
        suspects &= too_narrow[last] - too_narrow[np.minimum(first, last)] <= (last - first) // 3
    for index in np.flatnonzero(suspects):
        start, quote, stop = bounds[first[index]], opens[index], bounds[last[index] + 1]
        # The opening quote becomes an apostrophe, which is plain text.
        lines = (text[start:quote] + b"'" + text[quote + 1 : stop]).splitlines()
        rows = [_cells(line, delimiter) for line in lines if line.strip()]
        if _are_rows(rows, width):
            return int(quote)
    return None


def _cells(line: bytes, delimiter: str) -> list[str]:
    text = line.decode(errors="replace")
    if delimiter == " ":
        return text.split()
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def _are_rows(lines: Sequence[list[str]], width: int) -> bool:
    rows = [cells for cells in lines if len(cells) == width]
    if len(rows) < max(2, _FITTING_SHARE * len(lines)):
        return False
    # Rows have their numbers, dates and codes in the same places. The lines of an address do not.
    shapes = [[_NUMBER.sub("0", cell.strip()) for cell in cells] for cells in rows]
    columns = zip(*shapes, strict=True)
    numeric = [(model, others) for model, *others in columns if "0" in model and model[0] != "'"]
    if any(2 * others.count(model) > len(others) for model, others in numeric):
        return True
    if any(all(cell and "0" not in cell for cell in others) for _, others in numeric):
        return False
    is_regular = len(rows) == len(lines) and len(rows) * (width - 1) >= _DELIMITERS_BEYOND_DOUBT
    return is_regular or len(rows) >= _LINES_BEYOND_DOUBT
