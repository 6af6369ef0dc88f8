"""Values that stand for no value: those of `--missing-values`, and numbers that usually do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.schema import Rows
from knnscore.values.sameness import folded, number_in, trimmed_text
from knnscore.values.types import decoded, is_number, is_text

_NINES = [10.0**digits - 1 for digits in range(2, 12)]
_WITH_FRACTIONS = [whole + fraction for whole in _NINES[:5] for fraction in (0.9, 0.99)]
_STAND_INS = np.array(
    [
        *_NINES,
        *_WITH_FRACTIONS,
        *np.array(_WITH_FRACTIONS, np.float32).tolist(),
        *(777, 888, 998, 7777, 8888, 9998, 77777, 88888),
        *(2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1),
    ]
)
# The ends of 64-bit integers and of float32, and the 1e20 and 1e30 of scientific files.
_HUGE = 9e18


def look_like_gaps(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Marks the numbers that programs write where they have none, such as -9999."""
    sizes = np.abs(values)
    return np.logical_or(np.isin(sizes, _STAND_INS), sizes > _HUGE)


def with_gaps(rows: Rows, name: str, missing_values: Sequence[str]) -> Rows:
    """The rows with a null in that column wherever it holds one of the missing values."""
    if not missing_values:
        return rows
    column, kind = rows.table[name], decoded(rows.table[name].type)
    numbers = {number for one in missing_values if (number := number_in(one)) is not None}
    if is_number(kind):
        wanted = np.array(list(map(float, numbers)))
        if pa.types.is_floating(kind):
            with np.errstate(over="ignore"):
                wanted = wanted.astype(kind.to_pandas_dtype())
        gaps = np.isin(column.cast(kind).cast(pa.float64(), safe=False).to_numpy(), wanted)
    elif is_text(kind):
        text = trimmed_text(column)
        gaps = pc.is_in(pc.utf8_lower(text), pa.array(map(folded, missing_values)))
        for number in numbers:
            whole, _, fraction = f"{number.normalize():f}".partition(".")
            pattern = rf"^\+?{whole}(?:[.,]{fraction}0*)" + ("$" if fraction else "?$")
            gaps = pc.or_(gaps, pc.match_substring_regex(text, pattern).fill_null(False))
    else:
        return rows
    return replace(rows, table=pa.table({name: pc.if_else(gaps, None, column.cast(kind))}))
