import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import knnscore
from oracle import nearest


def houses(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    return frame.assign(price=frame.a * 3 + random.normal(size=rows))


def test_model_gives_what_the_pipeline_publishes(work):
    reference, queries = houses(500, 0), houses(80, 1)
    queries.loc[5, "b"] = np.nan
    work.write("ref.parquet", reference)
    work.write("q.parquet", queries)
    settings = {"target": "price", "k": 4, "metric": "l1", "weights": "distance", "neighbors": True}
    outcome = knnscore.run(reference="ref.parquet", queries="q.parquet", output="out", **settings)
    result = knnscore.Model.fit(reference, **settings).score(queries)
    published = pd.read_parquet(f"{outcome.output}/predictions").drop(columns="source_file")
    pd.testing.assert_frame_equal(
        result.predictions.drop(columns="source_file").reset_index(drop=True), published
    )
    assert result.metrics | {"gates": []} == outcome.metrics


def test_frames_keep_their_index_and_column_types():
    reference = pd.DataFrame({"x": [1.0, 9.0], "kind": ["low", "high"]})
    queries = pd.DataFrame(
        {
            "key": pd.array([2**53 + 1, 7, 8], "Int64"),
            "x": [8, "oops", 0.5],
            "town": pd.Categorical(["b", "a", "b"]),
            "unused": [object()] * 3,
        },
        index=["r", "s", "t"],
    )
    result = knnscore.Model.fit(reference, target="kind", k=1, id="key", keep=["town"]).score(
        queries
    )
    assert result.predictions.prediction.to_dict() == {"r": "high", "t": "low"}
    pd.testing.assert_frame_equal(
        result.predictions[["key", "town"]], queries.loc[["r", "t"], ["key", "town"]]
    )
    assert result.rejected.reason.to_dict() == {"s": 'not a number in "x"'}


def test_arrow_in_gives_arrow_out():
    model = knnscore.Model.fit(pa.table({"x": [1, 9], "y": [0.5, 2.5]}), target="y", k=1)
    result = model.score(pa.table({"x": [8, None]}))
    assert result.predictions["prediction"].to_pylist() == [2.5]
    assert result.rejected["source_row"].to_pylist() == [2]


@pytest.mark.parametrize("targets", [[0.5, 1.5], ["a", "b"]])
@pytest.mark.parametrize("values", [[], [None, None]])
def test_nothing_to_score_still_gives_every_column(targets, values):
    model = knnscore.Model.fit(
        pa.table({"x": [1, 2], "y": targets}), target="y", k=1, neighbors=True
    )
    empty = model.score(pa.table({"x": pa.array(values, pa.float64())}))
    assert empty.predictions.schema == model.score(pa.table({"x": [1.0]})).predictions.schema
    assert (empty.predictions.num_rows, empty.rejected.num_rows) == (0, len(values))


def test_batch_size_never_changes_a_prediction():
    reference, queries = houses(2000, 2), houses(300, 3)
    model = knnscore.Model.fit(reference, target="price", k=9, weights="distance")
    whole = model.score(queries).predictions.prediction
    for size in range(1, 301, 13):
        assert model.score(queries[:size]).predictions.prediction.equals(whole[:size])


def test_many_batches_come_back_in_order():
    reference, queries = houses(300, 4), houses(150_000, 5)
    model = knnscore.Model.fit(reference, target="price", k=1, scale="none")
    rows = nearest(reference.values[:, :3], queries.values[:, :3], 1, "l2")[1][:, 0]
    assert np.array_equal(model.score(queries).predictions.prediction, reference.price.values[rows])


def test_regression_metrics_match_scikit_learn_despite_a_large_offset():
    reference, queries = houses(400, 6), houses(100_000, 7)
    reference.price += 1e9
    queries.price += 1e9
    result = knnscore.Model.fit(reference, target="price").score(queries)
    pair = queries.price, result.predictions.prediction
    expected = [sk.mean_squared_error(*pair), sk.mean_absolute_error(*pair), sk.r2_score(*pair)]
    assert [result.metrics[key] for key in ("mse", "mae", "r2")] == pytest.approx(expected, 1e-9)


def test_r2_is_null_when_the_targets_never_vary():
    model = knnscore.Model.fit(houses(9, 0), target="price")
    assert model.score(houses(7, 1).assign(price=0.1)).metrics["r2"] is None


@pytest.mark.parametrize("width", [2, 0.02])
def test_class_scores_match_scikit_learn(width):
    reference, queries = (
        frame.assign(price=(frame.price // width).astype(int))
        for frame in (houses(900, 8), houses(700, 9))
    )
    model = knnscore.Model.fit(
        reference, target="price", task="classification", k=3, neighbors=True
    )
    result = model.score(queries)
    actual, predicted, metrics = queries.price, result.predictions.prediction, result.metrics
    votes = [list(labels) for labels in result.predictions.neighbor_targets]
    assert predicted.tolist() == [max(labels, key=labels.count) for labels in votes]
    report = sk.classification_report(actual, predicted, output_dict=True, zero_division=0)
    assert metrics["accuracy"] == pytest.approx(report["accuracy"])
    assert metrics["macro_f1"] == pytest.approx(report["macro avg"]["f1-score"])
    for name, scores in metrics["classes"].items():
        assert list(scores.values()) == pytest.approx(list(report[name].values()))
    counts = {
        (int(a), int(p)): n for a, row in metrics["confusion"].items() for p, n in row.items()
    }
    assert counts == pd.Series(list(zip(actual, predicted, strict=True))).value_counts().to_dict()


def test_fit_lists_the_reference_rows_that_it_left_out():
    reference = houses(100, 0)
    reference.loc[40, "price"] = np.nan
    assert knnscore.Model.fit(reference, target="price").rejected.index.tolist() == [40]
    with pytest.raises(knnscore.DataError, match="1 of 100 reference rows"):
        knnscore.Model.fit(reference, target="price", max_rejected=0)


def test_misspelt_keyword_suggests_the_right_one():
    with pytest.raises(knnscore.JobError, match=r'"neighbours"\. Did you mean "neighbors"'):
        knnscore.Model.fit(houses(9, 0), target="price", neighbours=True)


def test_scoring_leaves_the_callers_tables_alone():
    reference, queries = houses(50, 0), houses(20, 1)
    knnscore.Model.fit(reference, target="price").score(queries)
    assert reference.equals(houses(50, 0))
    assert queries.equals(houses(20, 1))
