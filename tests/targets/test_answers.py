"""Small jobs whose right answers can be worked out by hand, run through the command line."""

import numpy as np
import pandas as pd
import pytest

from oracle import nearest


def test_equal_distances_share_or_go_to_the_earlier_reference_row(work):
    for reference, earlier in (("x,y\n3,10\n7,20\n", 10), ("x,y\n7,20\n3,10\n", 20)):
        assert work.score(reference, "x\n5\n").predictions == [15]
        assert work.run("--task regression --ties earlier --overwrite").predictions == [earlier]


def test_reference_files_count_in_name_order_however_they_are_given(work):
    work.write("b.csv", "x,y\n3,10\n")
    work.write("a.parquet", {"x": [7], "y": [20]})
    work.write("q.csv", "x\n5\n")
    run = work.run("--reference b.csv --reference a.parquet --task regression --ties earlier")
    assert run.predictions == [20]


def test_identical_rows_give_the_first_k(work):
    run = work.score("x,y\n" + "1.5,2\n" * 400, "x\n1.5\n9\n", "--task regression -k 3 --neighbors")
    assert run.column("neighbor_ids") == [[0, 1, 2], [0, 1, 2]]
    assert run.metrics["exact_matches"] == 1


@pytest.mark.parametrize(("query", "winner"), [(2, "pine"), (3, "ash")])
def test_tied_vote_goes_to_the_class_with_the_nearest_member(work, query, winner):
    run = work.score("x,y\n1,pine\n4,ash\n", f"x\n{query}\n", "-k 2")
    assert (run.predictions, run.column("confidence")) == ([winner], [0.5])


def test_neighbours_at_distance_zero_alone_count(work):
    flags = "--task regression -k 3 --weights distance"
    assert work.score("x,y\n2,10\n2,30\n6,900\n", "x\n2\n", flags).predictions == [20]


def test_distance_weights_survive_distances_too_small_to_invert(work):
    flags = "--task regression -k 2 --weights distance --metric l1"
    run = work.score("x,y\n1e-310,10\n3e-310,50\n", "x\n0\n", flags)
    assert run.predictions == [pytest.approx(20)]


@pytest.mark.parametrize("others", [0, 5000])
def test_large_values_keep_their_small_differences(work, others):
    crowd = np.random.default_rng(0).uniform(-1e5, 1e5, others)
    queries = {"x": np.insert(crowd, others // 2, 50000)}
    run = work.score("x,y\n50003,1\n50001,2\n-50000,3\n", queries, "--task regression --neighbors")
    assert run.predictions[others // 2] == 2
    assert run.column("neighbor_distances")[others // 2] == [1]


def test_timestamps_a_second_apart_are_told_apart(work):
    reference = "x,y\n1700000003,1\n1700000001,2\n0,3\n"
    run = work.score(reference, "x\n1700000000\n", "--task regression --neighbors")
    assert (run.predictions, run.column("neighbor_distances")) == ([2], [[1]])


@pytest.mark.parametrize("queries", ["a,b\n4,0.9\n", "a,b\n4,0.9\n4,900\n"])
def test_other_queries_never_change_the_scaling(work, queries):
    run = work.score("a,b,y\n0,0,1\n10,1,2\n", queries, "--task regression --scale minmax")
    assert run.predictions[0] == 2


def test_constant_column_adds_nothing_and_is_reported(work):
    flags = "--task regression --scale standard --neighbors"
    run = work.score("a,b,y\n0.1,1,1\n0.1,5,2\n0.1,9,3\n", "a,b\n0.2,8\n", flags)
    assert run.predictions == [3]
    assert run.column("neighbor_distances") == [[pytest.approx(1 / np.std([1, 5, 9]))]]
    assert run.metrics["reference"]["constant_features"] == ["a"]
    assert 'Constant   "a"' in run.stdout


@pytest.mark.parametrize("scale", ["minmax", "standard", "robust"])
@pytest.mark.parametrize("unit", ["e-12", "e-200"])
def test_tiny_column_is_not_constant(work, scale, unit):
    reference = f"x,y\n1{unit},1\n2{unit},2\n3{unit},3\n"
    run = work.score(reference, f"x\n2.9{unit}\n", f"--task regression --scale {scale}")
    assert run.predictions == [3]
    assert run.metrics["reference"]["constant_features"] == []


@pytest.mark.parametrize(
    ("scale", "values", "offset", "spread"),
    [
        ("minmax", [1, 2, 3, 4, 11], 1, 10),
        ("standard", [2, 4, 4, 4, 5, 5, 7, 9], 5, 2),
        ("robust", [1, 2, 3, 4, 100], 3, 2),
        ("robust", [0, 0, 0, 0, 8], 0, 8),
        ("none", [1, 5], 0, 1),
    ],
)
def test_manifest_holds_the_fitted_scaling(work, scale, values, offset, spread):
    run = work.score({"x": values, "y": "a"}, "x\n1\n", f"--scale {scale}")
    fitted = run.manifest["scaling"]["x"]
    assert (fitted["offset"], fitted["spread"]) == (offset, spread)


def test_k_may_be_the_whole_reference_but_no_more(work):
    assert work.score("x,y\n0,4\n1,8\n", "x\n0\n", "--task regression -k 2").predictions == [6]
    run = work.run("--task regression -k 3 --output other")
    run.assert_failed(2, "-k is 3", "2 usable rows")
    assert not run.folder.exists()


def test_metrics_pool_rows_across_files_and_skip_unlabelled_ones(work):
    work.write("ref.csv", "x,y\n0,10\n")
    work.write("q/a.csv", "x,y\n0,11\n0,9\n0,11\n")
    work.write("q/b.csv", "x,y\n0,15\n0,\n")
    metrics = work.run("--queries q --task regression --split-size 1").metrics
    assert metrics["rows"] == {"read": 5, "scored": 5, "rejected": 0, "labelled": 4}
    assert (metrics["mse"], metrics["mae"], metrics["rmse"]) == (7, 2, 7**0.5)
    assert metrics["r2"] == pytest.approx(1 - 28 / 19)


def test_nan_and_infinity_are_set_aside_with_reasons(work):
    reference, queries = "x,y\nNaN,999\n1,5\n", "x\ninf\n2\n"
    run = work.score(reference, queries, "--task regression --max-rejected 1 --neighbors")
    assert (run.predictions, run.column("neighbor_ids")) == ([5], [[1]])
    assert run.reasons == ['infinite value in "x"']
    assert run.column("raw_record", "rejected_reference") == ["NaN,999"]
    assert run.metrics["reference"]["rejected_by_reason"] == {'missing value in "x"': 1}
    work.run("--task regression --output strict").assert_failed(3, "1 of 2 reference rows")


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_outliers_far_queries_and_duplicates_stay_exact(work, metric):
    random = np.random.default_rng(1)
    points = random.normal(1, 0.1, (6000, 3))
    points[::2] = points[0]
    points[77, 1] = 1e12
    queries = np.vstack([random.normal(1, 0.1, (200, 3)), random.normal(0, 1e9, (50, 3))])
    run = work.score(
        pd.DataFrame(points, columns=list("abc")).assign(y=0.5),
        pd.DataFrame(queries, columns=list("abc")),
        f"-k 4 --neighbors --metric {metric}",
    )
    distances, rows = nearest(points, queries, 4, metric)
    assert run.column("neighbor_ids") == rows.tolist()
    assert run.column("neighbor_distances") == distances.tolist()


def test_distance_follows_the_references_column_order_not_the_flags(work):
    # 1e16 + 1 + 1 rounds to 1e16, while 1 + 1 + 1e16 does not.
    flags = "--features c,b,a --metric l1 --neighbors"
    run = work.score("a,b,c,y\n1e16,1,1,p\n", "c,b,a\n0,0,0\n", flags)
    assert run.column("neighbor_distances") == [[1e16]]


def test_impute_fills_gaps_with_the_references_median(work):
    flags = "--task regression --missing impute --neighbors"
    run = work.score("x,y\n1,10\n,20\n4,30\n100,40\n", "x,n\nNA,a\n99,b\n", flags)
    assert run.predictions == [25, 40]
    assert run.manifest["scaling"]["x"]["fill"] == 4


def test_cosine_is_unscaled_and_sets_zero_vectors_aside(work):
    work.write("ref.csv", "a,b,y\n0,0,none\n100,1,east\n1,2,north\n")
    work.write("q.csv", "a,b\n1,0\n0,0\n90,200\n")
    run = work.cli(
        "run --reference ref.csv --queries q.csv --output out --target y -k 1 --metric cosine "
        "--max-rejected 1"
    )
    assert run.predictions == ["east", "north"]
    assert run.reasons == run.column("reason", "rejected_reference")
    assert "zero vector" in run.reasons[0]


def test_values_that_would_overflow_a_distance_are_set_aside(work):
    flags = "--task regression --scale minmax --max-rejected 1"
    run = work.score("x,y\n0,1\n1e-100,2\n", "x\n1e300\n1e100\n1\n", flags)
    assert run.reasons == ['value beyond 1e+150 in "x"', 'too far out to scale in "x"']
    assert run.metrics["rows"]["scored"] == 1


def test_probabilities_are_shares_of_the_weighted_vote(work):
    flags = "-k 3 --weights distance --probabilities --neighbors"
    run = work.score("x,y\n1,b\n2,a\n4,a\n99,c\n", "x\n0\n", flags)
    assert run.table().drop_columns("source_file").to_pylist() == [
        {
            "source_row": 1,
            "prediction": "b",
            "confidence": 4 / 7,
            "neighbor_count": 3,
            "neighbor_ids": [0, 1, 2],
            "neighbor_distances": [1, 2, 4],
            "neighbor_targets": ["b", "a", "a"],
            "probability_a": 3 / 7,
            "probability_b": 4 / 7,
            "probability_c": 0,
        }
    ]


@pytest.mark.parametrize(("flags", "key"), [("--task regression", "mse"), ("", "accuracy")])
def test_metrics_are_null_without_labels(work, flags, key):
    run = work.score(f"x,y\n1,{'2' if flags else 'a'}\n", "x\n1\n", flags)
    assert run.metrics[key] is None
    assert "y" not in run.table().column_names
