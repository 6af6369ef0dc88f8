"""Which columns are features, what the task is, and how ids and labels come out."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import knnscore
from knnscore.encoding import roles
from knnscore.readers import names
from knnscore.readers.names import locate


@pytest.mark.parametrize(
    ("targets", "task"),
    [
        (["a", "b"], "classification"),
        ([True, False], "classification"),
        ([1.0, 2.5], "regression"),
    ],
)
@pytest.mark.parametrize("name", ["ref.csv", "ref.parquet"])
def test_task_follows_the_targets_values(work, targets, task, name):
    work.write(name, {"x": [1, 2], "y": targets})
    work.write("q.csv", "x\n1\n")
    assert work.run(f"--reference {name}").metrics["task"] == task


@pytest.mark.parametrize("targets", ["1\n2,2", "1.0\n2,2.0", "1.5\n2,abc"])
def test_ambiguous_target_asks(work, targets):
    work.score(f"x,y\n1,{targets}\n", "x\n1\n", "").assert_failed(2, '"y"', "--task")


@pytest.mark.parametrize("amount", ["$1,200.50", "1 200 €", "12%", "12.5 kg"])
def test_amounts_with_a_unit_are_not_taken_for_classes(work, amount):
    work.score({"x": [1], "y": [amount]}, "x\n1\n", "").assert_failed(2, amount, "plain numbers")
    assert work.run("--task classification").predictions == [amount]


def test_row_of_totals_is_neither_a_neighbour_nor_a_query(work):
    table = "key,x,y\na,1,0.5\nb,2,1.5\nTotal,3,2\n"
    run = work.score(table, table + "c,3,0\n", "--id key --no-exclude-self")
    assert (run.predictions, run.reasons) == ([0.5, 1.5, 1.5], ["a row of totals"])


def test_columns_are_judged_by_the_whole_reference(work):
    # The first batch alone has whole targets, and a feature that never repeats.
    rows = 70_000
    work.write(
        "ref.parquet", {"x": [*range(rows), *range(rows)], "y": [1.0] * (2 * rows - 1) + [0.5]}
    )
    work.write("q.csv", "x\n1\n")
    assert work.run("--reference ref.parquet").metrics["task"] == "regression"


def test_fault_beyond_the_sample_still_ends_as_an_invalid_job(work):
    work.write("ref.parquet", {"x": ["1.5"] * 70_000 + ["red"] * 80_000, "y": [0.5] * 150_000})
    work.write("q.csv", "x\n1\n")
    run = work.run("--reference ref.parquet")
    run.assert_failed(2, 'The feature "x" holds numbers in 70,000', '"red"', "row 70,001")
    assert "while running" not in run.stderr


@pytest.mark.parametrize("name", ["id", "Sale_ID", "serial"])
def test_default_feature_that_looks_like_an_identifier_asks(work, name):
    values = np.arange(100) if name == "serial" else np.zeros(100)
    reference = {name: values, "x": 0.5, "y": "a"}
    work.score(reference, f"{name},x\n1,1\n", "").assert_failed(2, f'"{name}"', "identifier")
    assert work.run(f"--features {name},x").manifest["job"]["features"] == [name, "x"]
    assert work.run(f"--id {name} --overwrite").manifest["job"]["features"] == ["x"]


@pytest.mark.parametrize("value", [["a"], {"a": 1}, b"\x00", dt.time(1)])
def test_type_that_cannot_be_a_feature_is_named(work, value):
    work.write("ref.parquet", {"odd": [value], "y": ["a"]})
    work.write("q.csv", "odd\n1\n")
    work.run("--reference ref.parquet").assert_failed(2, '"odd"', str(pa.array([value]).type)[:4])


def test_saved_pandas_index_is_no_feature(work):
    frame = pd.DataFrame({"x": [1.0, 5.0], "y": ["a", "b"]}, index=[900, 3])
    frame.to_csv("ref.csv")
    frame.to_parquet("ref.parquet")
    frame.rename_axis("key").to_parquet("named.parquet")
    pd.read_csv("ref.csv").to_csv("twice.csv")
    work.write("q.csv", "x\n4\n")
    for name in ("ref.csv", "ref.parquet", "named.parquet", "twice.csv"):
        assert work.run(f"--reference {name} --overwrite").predictions == ["b"]


def test_kept_column_stays_a_feature_and_keeps_its_text(work):
    run = work.score("a,b,y\n1,0,p\n1,9,q\n", "a,b,note\n1,08.50, hi \n1,0,\n", "--keep b,note")
    assert run.predictions == ["q", "p"]
    assert (run.column("b"), run.column("note")) == (["08.50", "0"], [" hi ", ""])


def test_ids_come_out_as_they_went_in(work):
    ids = ["0042", "42", "9007199254740993", "18446744073709551615", "NA"]
    table = {"key": ids, "x": range(5), "y": "a"}
    run = work.score(table, table, "--id key --neighbors --no-exclude-self")
    assert run.column("key") == ids
    assert run.column("neighbor_ids") == [[one] for one in ids]
    assert run.table().column_names[:3] == ["key", "y", "prediction"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([2**64 - 1], pa.uint64()), pa.array([1], pa.uint64()), [2**64 - 1, 1]),
        (pa.array([1], pa.int8()), pa.array([2**53 + 1]), [1, 2**53 + 1]),
        (pa.array([2**53 + 1]), pa.array([0.5]), ["9007199254740993", "0.5"]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), ["a", "b"]),
    ],
)
def test_ids_of_drifting_types_share_one_that_loses_nothing(work, first, second, expected):
    work.write("ref.csv", "x,y\n1,a\n")
    work.write("q/1.parquet", {"key": first, "x": [1]})
    work.write("q/2.parquet", {"key": second, "x": [1]})
    assert work.run("--queries q --id key --split-size 1").column("key") == expected


def test_query_without_an_id_is_set_aside(work):
    run = work.score("x,y\n1,a\n", "key,x\n,1\nb,1\n", "--id key --max-rejected 1")
    assert (run.reasons, run.column("key")) == (['missing value in "key"'], ["b"])


def test_labels_that_look_missing_are_classes(work):
    table = "x,y\n1,NA\n2,EU\n3,None\n"
    run = work.score(table, table, "")
    assert run.predictions == ["NA", "EU", "None"]
    assert (sorted(run.metrics["classes"]), run.metrics["correct"]) == (["EU", "NA", "None"], 3)


@pytest.mark.parametrize(
    ("labels", "spelled"),
    [
        ([1, 2], "1.0 02"),
        (["1", "2"], "1.0 2,0"),
        ([1.0, 2.5], "1 2.50"),
        ([True, False], "TRUE 0"),
        (["caf\u00e9", "bar"], "cafe\u0301 bar"),
    ],
)
def test_one_class_spelled_two_ways_is_one_class(work, labels, spelled):
    work.write("ref.parquet", {"x": [1, 2], "y": labels})
    work.write("q.csv", {"x": [1, 2], "y": spelled.split()})
    run = work.run("--reference ref.parquet --task classification")
    assert (run.predictions, run.column("y")) == (labels, spelled.split())
    assert (run.metrics["accuracy"], len(run.metrics["classes"])) == (1, 2)


def test_codes_that_are_equal_only_as_numbers_stay_apart(work):
    table = "x,y\n1,01\n2,1\n3,1.1\n4,1.10\n"
    run = work.score(table, table, "--task classification")
    assert run.predictions == ["01", "1", "1.1", "1.10"]
    assert (run.metrics["correct"], len(run.metrics["classes"])) == (4, 4)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("prediction", "--keep prediction"),
        ("source_row", "--keep source_row"),
        ("reason", "--id reason"),
        ("probability_a", "--keep probability_a --probabilities"),
    ],
)
def test_clash_with_an_output_column_is_refused_before_launch(work, name, flags):
    run = work.score("x,y\n1,a\n", f"x,{name}\n1,2\n", flags)
    run.assert_failed(2, f'"{name}"', "Rename")
    assert not run.folder.exists()


def test_target_cannot_be_a_feature(work):
    work.score("x,y\n1,a\n", "x\n1\n", "--features x,y").assert_failed(2, "cannot be a feature")


def test_one_column_never_stands_for_two_features(work):
    work.score("t,T,y\n1,2,a\n", "t\n1\n", "").assert_failed(2, 'no column "T"')
    assert work.score("t,T,y\n1,9,a\n9,1,b\n", "T,t\n1,9\n", "").predictions == ["b"]


def test_too_many_classes_are_refused(work):
    work.write("ref.parquet", {"x": np.zeros(100_001), "y": np.arange(100_001)})
    work.write("q.csv", "x\n1\n")
    run = work.run("--reference ref.parquet --task classification")
    run.assert_failed(2, "100,001 classes", "limit is 100,000")


def test_work_grows_only_with_the_columns(monkeypatch):
    def names_folded(columns):
        calls = []
        monkeypatch.setattr(names, "fold", lambda name: calls.append(name) or name)
        monkeypatch.setattr(
            roles, "locate", lambda *given: calls.extend(given[1]) or locate(*given)
        )
        table = pa.table({f"c{n}": ["1.5", "2"] for n in range(columns)} | {"y": [0.5, 1]})
        knnscore.Model.fit(table, target="y", k=1).score(table)
        return len(calls)

    assert 0 < names_folded(400) <= 2 * names_folded(200)
