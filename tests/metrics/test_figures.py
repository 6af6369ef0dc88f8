"""Each figure of metrics.json, against scikit-learn or a direct computation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as expected

import knnscore


def amounts(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    shops = random.choice(["north", "south", "east"], rows)
    return table.assign(y=50 + 9 * table.a + random.normal(size=rows), shop=shops)


def classes(rows, seed, names):
    table = amounts(rows, seed)
    noisy = table.y + np.random.default_rng(seed).normal(scale=6, size=rows)
    edges = np.linspace(45, 60, len(names) - 1)
    return table.assign(y=np.array(names)[np.searchsorted(edges, noisy)])


def scored_in_parts(work, reference, queries, flags=""):
    work.write("ref.csv", reference)
    work.write("q.csv", queries)
    run = work.run(f"--features a,b -k 7 --keep shop --slice shop --split-size 9kB {flags}")
    assert len(list((run.folder / "predictions").iterdir())) > 3
    return run.metrics, run.table().to_pandas()


def test_regression_figures_merge_across_parts(work):
    reference = amounts(400, 0)
    metrics, out = scored_in_parts(work, reference, amounts(900, 1))
    errors, guess = out.prediction - out.y, np.full(900, reference.y.mean())
    assert metrics["mse"] == pytest.approx(expected.mean_squared_error(out.y, out.prediction))
    assert metrics["mae"] == pytest.approx(expected.mean_absolute_error(out.y, out.prediction))
    assert metrics["r2"] == pytest.approx(expected.r2_score(out.y, out.prediction))
    assert metrics["bias"] == pytest.approx(errors.mean())
    assert metrics["median_ape"] == pytest.approx((errors / out.y).abs().median(), rel=0.001)
    assert metrics["baseline"]["mse"] == pytest.approx(expected.mean_squared_error(out.y, guess))
    for key, terms in {"mse": errors**2, "mae": errors.abs(), "bias": errors}.items():
        interval = stats.norm.interval(0.95, terms.mean(), stats.sem(terms))
        assert metrics["confidence_intervals"][key] == pytest.approx(interval)
    for shop, rows in out.groupby("shop"):
        found = metrics["slices"]["shop"][shop]
        assert found["scored"] == len(rows)
        assert found["mse"] == pytest.approx(expected.mean_squared_error(rows.y, rows.prediction))


@pytest.mark.parametrize("names", [("no", "yes"), ("low", "mid", "top")])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_class_figures_merge_across_parts(work, names, weights):
    reference, flags = classes(400, 0, names), f"--probabilities --weights {weights}"
    metrics, out = scored_in_parts(work, reference, classes(900, 1, names), flags)
    pair = out.y, out.prediction
    assert metrics["accuracy"] == pytest.approx(expected.accuracy_score(*pair))
    assert metrics["balanced_accuracy"] == pytest.approx(expected.balanced_accuracy_score(*pair))
    assert metrics["macro_f1"] == pytest.approx(expected.f1_score(*pair, average="macro"))
    assert metrics["baseline"]["accuracy"] == (out.y == reference.y.mode()[0]).mean()
    wilson = stats.binomtest(metrics["correct"], 900).proportion_ci(method="wilson")
    assert metrics["confidence_intervals"]["accuracy"] == pytest.approx(tuple(wilson))
    if len(names) == 2:
        area = expected.roc_auc_score(out.y, out.probability_yes)
        assert metrics["roc_auc"] == pytest.approx(area, abs=1e-4)
    else:
        assert metrics["roc_auc"] is None
    for shop, rows in out.groupby("shop"):
        right = (rows.y == rows.prediction).mean()
        assert metrics["slices"]["shop"][shop]["accuracy"] == pytest.approx(right)


def test_slices_count_unlabelled_rows_and_missing_values(work):
    queries = "x,y,shop\n1,2,a\n1,,a\n1,5,\n1,,b\n"
    slices = work.score("x,y\n1,1\n", queries, "--task regression --slice shop").metrics["slices"]
    found = {
        name: (one["scored"], one["labelled"], one["mse"]) for name, one in slices["shop"].items()
    }
    assert found == {"a": (2, 1, 1), "(missing)": (1, 1, 16), "b": (1, 0, None)}


def drift(reference, queries, **settings):
    model = knnscore.Model.fit(reference, target="y", **settings)
    return model.score(queries.drop(columns="y")).metrics["drift"]


def test_queries_like_the_reference_show_no_drift():
    found = drift(amounts(3000, 0), amounts(3000, 1))
    assert found["max_psi"] < 0.02
    assert found["distance_ratio"] == pytest.approx(1, abs=0.1)
    assert found["far_share"] < 0.03
    assert not any(one["shifted"] for one in found["features"].values())


def test_drift_names_the_feature_that_moved():
    reference, queries = amounts(3000, 0), amounts(2000, 1)
    queries["b"] += 1.5
    queries.loc[:99, "shop"] = "west"
    found = drift(reference, queries)
    deciles = np.quantile(reference.b, np.arange(1, 10) / 10, method="lower")
    before, after = (
        np.bincount(np.searchsorted(deciles, table.b), minlength=10) / len(table)
        for table in (reference, queries)
    )
    moved = found["features"]["b"]
    assert moved["psi"] == pytest.approx(((after - before) * np.log(after / before)).sum())
    assert moved["out_of_range"] == (queries.b > reference.b.max()).mean()
    assert found["features"]["shop"]["unseen"] == found["max_unseen"] == 0.05
    assert (moved["shifted"], found["features"]["a"]["shifted"]) == (True, False)
    assert found["distance_ratio"] > 1.3


@pytest.mark.parametrize(("before", "after"), [(0.02, 0.5), (0.5, 0.95), (0, 0.5), (1, 0.5)])
def test_drift_is_seen_in_a_column_of_zeros_and_ones(before, after):
    reference, queries = (
        amounts(1000, 0).assign(b=np.arange(1000) < 1000 * share) for share in (before, after)
    )
    assert drift(reference, queries)["features"]["b"]["shifted"]
    assert drift(reference, reference)["features"]["b"]["psi"] == 0


def test_imputed_gaps_are_counted():
    queries = amounts(200, 1)
    queries.loc[:49, "a"] = np.nan
    assert drift(amounts(500, 0), queries, missing="impute")["features"]["a"]["missing"] == 0.25


def clusters(seed, centres):
    random = np.random.default_rng(seed)
    vectors = centres[random.integers(len(centres), size=3000)] + random.normal(0, 0.2, (3000, 32))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_vectors_drift_by_where_they_lie_and_not_by_rounding(metric):
    centres = np.random.default_rng(0).normal(size=(40, 32))
    known = clusters(1, centres[:20])

    def psi(vectors):
        frames = (pd.DataFrame({"v": list(one), "y": 0.5}) for one in (known, vectors))
        return drift(*frames, metric=metric)["max_psi"]

    assert psi(known.astype(np.float16)) < 0.05
    assert psi(clusters(2, centres[:20]).astype(np.float16)) < 0.05
    assert psi(clusters(3, centres[20:])) > 1


def test_values_stored_in_fewer_bits_do_not_drift():
    reference = pd.DataFrame({"x": np.arange(1000) % 7 / 10 + 0.1, "y": 0.5})
    found = drift(reference, reference.astype(np.float32))
    assert (found["max_psi"], found["max_out_of_range"]) == (0, 0)


def test_later_dates_are_no_drift_but_earlier_ones_are_out_of_range():
    reference = amounts(500, 0).assign(sold=pd.date_range("2025-01-01", periods=500))
    later = drift(reference, reference.assign(sold=pd.Timestamp("2027-01-01")))
    assert (later["max_psi"], later["max_out_of_range"]) == (0, 0)
    assert not later["features"]["sold"]["shifted"]
    assert (
        drift(reference, reference.assign(sold=pd.Timestamp("1970-01-01")))["max_out_of_range"] == 1
    )


@pytest.mark.parametrize(("known", "flags"), [("2", "--task regression"), ("a", "")])
def test_query_whose_target_is_not_known_yet_is_scored_and_unlabelled(work, known, flags):
    run = work.score(f"x,y\n1,{known}\n", f"x,y\n1,TBD\n1,{known}\n1,N/A\n", flags)
    assert run.metrics["rows"] == {"read": 3, "scored": 3, "rejected": 0, "labelled": 1}
    assert run.metrics["unreadable_targets"] == 1
    assert "1 row with a target that could not be read" in run.stdout


@pytest.mark.parametrize(
    ("names", "positive"), [((0, 1), 1), (("stay", "churn"), "churn"), (("yes", "no"), "yes")]
)
def test_average_precision_is_scikit_learns(names, positive):
    reference, queries = (
        table.assign(y=np.where(table.y > table.y.quantile(0.8), *names[::-1]))
        for table in (amounts(600, 0), amounts(400, 1))
    )
    model = knnscore.Model.fit(
        reference, target="y", task="classification", k=8, probabilities=True
    )
    result = model.score(queries)
    shares = result.predictions[f"probability_{positive}"]
    assert result.metrics["positive_class"] == str(positive)
    assert result.metrics["average_precision"] == pytest.approx(
        expected.average_precision_score(queries.y == positive, shares)
    )
