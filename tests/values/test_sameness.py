"""When two ids, labels, categories or match values are the same."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import knnscore
from knnscore.values.sameness import Ids

SAME = [
    (10000000001.0, "10000000001"),
    (10000000001.0, 10000000001),
    (Decimal("7.000"), "7"),
    (Decimal("7.000"), 7),
    (2134, "02134"),
    (2.5, "2.5"),
    (-3, "-3"),
    (2**64 - 1, "18446744073709551615"),
    ("1e+05", "100000"),
    ("7.0", " 7"),
    (True, "TRUE"),
    ("caf\u00e9", "cafe\u0301"),
    ("x" * 300, "x" * 300),
]
DIFFERENT = [
    ("1,000", "1"),
    ("1,000", 1),
    ("007", "7"),
    ("12E3", "12000"),
    ("1.10", "1.1"),
    ("a" * 9, "a" * 8 + "b"),
    ("x" * 300 + "a", "x" * 300 + "b"),
    (2**53 + 1, 2**53),
]


def column(value):
    return pa.chunked_array([[value]], pa.uint64() if value == 2**64 - 1 else None)


def matches(ours, theirs):
    reference = pa.table({"m": column(ours), "x": [1], "y": [0.5]})
    model = knnscore.Model.fit(reference, target="y", match="m", k=1)
    return model.score(pa.table({"m": column(theirs), "x": [1]})).predictions.num_rows == 1


@pytest.mark.parametrize("pair", SAME + DIFFERENT, ids=lambda pair: repr(pair)[:40])
def test_ids_and_match_values_go_by_the_same_rules_either_way_round(pair):
    for ours, theirs in (pair, pair[::-1]):
        assert Ids.of(column(ours)).same_as(Ids.of(column(theirs))).tolist() == [pair in SAME]
        assert matches(ours, theirs) == (pair in SAME)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("Kew", "KEW"), ("2,5", "2.5"), (dt.datetime(2027, 1, 2), "2027-01-02")]
)
def test_value_stands_for_the_one_that_it_folds_to_but_an_id_does_not(ours, theirs):
    assert matches(ours, theirs)
    assert not Ids.of(column(ours)).same_as(Ids.of(column(theirs))).any()


def test_case_is_ignored_in_a_category_a_match_value_and_a_label(work):
    reference = "town,area,y\nKew,North,high\nEly,North,low\n"
    run = work.score(reference, "town,area,y\nKEW,north,High\n", "--match area --neighbors")
    assert (run.column("neighbor_distances"), run.metrics["accuracy"]) == ([[0]], 1)


def test_value_that_folds_to_two_is_neither():
    reference = pd.DataFrame({"m": ["ab", "AB"], "x": 1, "y": [0.5, 1.5]})
    model = knnscore.Model.fit(reference, target="y", match="m", k=1)
    result = model.score(pd.DataFrame({"m": ["AB", "Ab"], "x": 1}))
    assert (result.predictions.prediction.tolist(), result.metrics["abstained"]) == ([1.5], 1)


def test_number_in_one_reference_file_is_the_padded_text_of_another(work):
    work.write("ref/a.csv", "zip,x,y\n02134,0,1\n")
    work.write("ref/b.parquet", {"zip": [2134], "x": [0], "y": [3]})
    work.write("q.csv", "zip,x\n02134,0\n")
    assert work.run("--reference ref --match zip --task regression").predictions == [2]


@pytest.mark.parametrize("flags", ["--match m", "--features m"])
def test_nan_is_an_ordinary_value_and_no_match_for_unseen_ones(work, flags):
    reference = "m,x,y\nnan,1,a\nkew,1,b\nely,1,c\n"
    run = work.score(reference, "m,x\nnan,1\nrye,1\n", f"{flags} --neighbors")
    distances = run.column("neighbor_distances")
    assert (run.predictions[0], distances) == ("a", [[0]] if "match" in flags else [[0], [1]])


def test_whole_id_is_written_without_an_exponent(work):
    work.write(
        "ref.parquet", {"key": [10000000001.0, 10000000002.0], "x": [1, 9], "y": ["own", "other"]}
    )
    run = work.run(
        "--reference ref.parquet --queries ref.parquet --id key --format csv --neighbors"
    )
    assert run.status == 0
    written = pd.read_csv(next((run.folder / "predictions").iterdir()), dtype=str)
    assert written.key.tolist() == ["10000000001", "10000000002"]
    assert written.neighbor_ids.tolist() == ["[10000000002]", "[10000000001]"]
    assert written.prediction.tolist() == ["other", "own"]
