import math

import numpy as np
import pyarrow as pa
import pytest

from knnscore.schema import Notation, Rows
from knnscore.values.numbers import read_numbers


def read(values, notation=Notation.POINT):
    return read_numbers(Rows.of(pa.table({"x": values}), None, 1, notation=notation), "x")


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (" +1.5E3 ", 1500),
        ("\N{MINUS SIGN}.5", -0.5),
        ("5.", 5),
        ("\uff0d\uff11\uff12.\uff15", -12.5),
        ("1,234,567.25", 1234567.25),
        ("1'234.5", 1234.5),
        ("12\N{NO-BREAK SPACE}345", 12345),
        ("-Infinity", -math.inf),
    ],
)
def test_spellings_of_a_number_in_both_notations(text, number):
    assert read([text]).values[0] == number
    assert read([text.translate(str.maketrans(".,", ",."))], Notation.COMMA).values[0] == number


@pytest.mark.parametrize(
    "text", ["", " ", "?", "NA", "n/a", "#N/A", "NaN", "NULL", "None", "\\N", "-", None]
)
def test_missing_markers_are_gaps_not_text(text):
    numbers = read(["1", text])
    assert (np.isnan(numbers.values).tolist(), numbers.text.any()) == ([False, True], False)


@pytest.mark.parametrize("text", ["1,5", "12,34.5", "0x1F", "1_000", "1 2", "$5", "5%", "1e", "٣"])
def test_near_numbers_are_never_guessed_at(text):
    assert read(["1", text]).text.tolist() == [False, True]


def test_a_bad_neighbour_never_changes_a_value():
    values = np.random.default_rng(0).normal(size=2000) * 10.0 ** np.arange(-100, 100, 0.1)
    texts = [repr(value) for value in values.tolist()]
    assert np.array_equal(read(texts).values, values)
    assert np.array_equal(read([*texts, "abc"]).values[:-1], values)
