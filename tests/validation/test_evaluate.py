"""`evaluate` and `tune`: no row helps to predict itself, and the scores are scikit-learn's."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import knnscore

JOB = "--reference table.csv --output out --target y"


@pytest.fixture
def table(work):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_t(3, (203, 3)) * [1, 10, 100], columns=[*"abc"])
    table["y"] = table.a + table.b / 10 + random.normal(size=203)
    work.write("table.csv", table)
    return table


def peer(**settings):
    return Pipeline([("scale", MinMaxScaler()), ("knn", KNeighborsRegressor(**settings))])


def test_leaving_one_out_matches_scikit_learn(work, table):
    run = work.cli(f"evaluate {JOB} --scale none --weights distance --split-size 4kB")
    model = KNeighborsRegressor(weights="distance")
    expected = cross_val_predict(model, table[[*"abc"]], table.y, cv=LeaveOneOut())
    np.testing.assert_allclose(run.predictions, expected)
    assert run.metrics["baseline"]["mse"] == pytest.approx(table.y.var(ddof=0))
    assert "the mean alone" in run.stdout


def test_row_is_left_out_by_position_across_files_and_bad_rows(work):
    work.write("parts/1.csv", "x,y\n1,10.5\n?,99\n1,30\n")
    work.write("parts/2.parquet", {"x": [5, 1], "y": [7.0, 50]})
    run = work.cli("evaluate --reference parts --output out --target y -k 1 --max-rejected 1")
    assert run.predictions == pytest.approx([40, 30.25, 90.5 / 3, 20.25])
    assert run.metrics["duplicate_share"] == 0.75
    assert run.metrics["rows"] == {"read": 5, "scored": 4, "rejected": 1, "labelled": 4}


def test_folds_fit_the_scaling_on_the_training_side(work, table):
    run = work.cli(f"evaluate {JOB} --folds 4 --seed 3 --split-size 4kB")
    folds = KFold(4, shuffle=True, random_state=3)
    expected = cross_val_predict(peer(), table[[*"abc"]], table.y, cv=folds)
    np.testing.assert_allclose(run.predictions, expected)
    assert len(run.manifest["scaling_by_fold"]) == 4


def test_holdout_scores_its_share_against_the_rest(work, table):
    run = work.cli(f"evaluate {JOB} --holdout 0.2 --seed 1")
    held = np.array(run.column("source_row")) - 1
    assert len(held) == 41
    training = table.drop(index=held)
    model = peer().fit(training[[*"abc"]], training.y)
    np.testing.assert_allclose(run.predictions, model.predict(table.loc[held, [*"abc"]]))
    other = work.cli(f"evaluate {JOB} --holdout 0.2 --seed 2 --overwrite")
    assert other.column("source_row") != (held + 1).tolist()


def test_holdout_keeps_the_classes_in_proportion(work, table):
    work.write("table.csv", table[:200].assign(y=["rare"] * 10 + ["usual"] * 190))
    classes = work.cli(f"evaluate {JOB} --holdout 0.2").metrics["classes"]
    assert (classes["rare"]["support"], classes["usual"]["support"]) == (2, 38)


@pytest.mark.parametrize("split", ["", "--folds 5"])
def test_rules_apply(work, split):
    work.write("table.csv", "x,day,shop,y\n1,1,a,1.5\n1,2,b,20\n2,3,a,3\n9,4,a,4\n2,5,b,50\n")
    run = work.cli(f"evaluate {JOB} -k 1 --match shop --before day {split}")
    assert run.predictions == [1.5, 3, 20]
    assert run.metrics["abstained"] == 2


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--folds 2 --holdout 0.2", "Choose one"),
        ("-k 203", "only 202 rows"),
        ("--holdout 0.999", "only 0 rows"),
        ("--queries table.csv", "not an option of this command"),
    ],
)
def test_impossible_split_is_refused(work, table, flags, phrase):
    work.cli(f"evaluate {JOB} {flags}").assert_failed(2, phrase)


def test_tuning_gives_grid_searchs_scores(work, table):
    # In folds of one size, the mean over the folds is the mean over the rows.
    work.write("table.csv", table := table[:201])
    ranking = work.cli(f"tune {JOB} --folds 3 --try-k 1-4,9").metrics["ranking"]
    grid = {
        "scale": [MinMaxScaler(), StandardScaler()],
        "knn__n_neighbors": [1, 2, 3, 4, 9],
        "knn__weights": ["uniform", "distance"],
        "knn__p": [1, 2],
    }
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(peer(), grid, cv=folds, scoring="neg_mean_squared_error")
    results = search.fit(table[[*"abc"]], table.y).cv_results_
    expected = {
        (
            one["knn__n_neighbors"],
            one["knn__weights"],
            f"l{one['knn__p']}",
            type(one["scale"]).__name__.removesuffix("Scaler").lower(),
        ): -score
        for one, score in zip(results["params"], results["mean_test_score"], strict=True)
    }
    found = {(one["k"], one["weights"], one["metric"], one["scale"]): one["mse"] for one in ranking}
    assert found == pytest.approx(expected)
    assert list(found.values()) == sorted(found.values())


@pytest.mark.parametrize("split", ["", "--holdout 0.3"])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_best_job_runs_as_it_is_and_earns_its_score(work, table, task, split):
    work.write("table.csv", table.assign(y=(table.y > 0).astype(int)))
    work.write("q-2027-01-02.csv", table[:9].drop(columns="y"))
    keys = f'reference = "table.csv"\nqueries = "q-{{date}}.csv"\ntarget = "y"\ntask = "{task}"'
    work.write("job.toml", keys)
    tuned = work.cli(f"tune job.toml --output out {split}")
    best, key = tuned.metrics["ranking"][0], "mse" if task == "regression" else "accuracy"
    assert "Error by k" in tuned.stdout
    assert tomllib.loads((tuned.folder / "best.toml").read_text())["k"] == best["k"]
    evaluated = work.cli(f"evaluate out/best.toml --output again {split}")
    assert evaluated.metrics[key] == pytest.approx(best[key])
    assert knnscore.run("out/best.toml", date="2027-01-02").metrics["rows"]["scored"] == 9


def test_python_evaluates_and_tunes(table):
    job = {"reference": "table.csv", "target": "y"}
    evaluated = knnscore.evaluate(**job, output="evaluated")
    only = {"try_k": 5, "try_weights": "uniform", "try_metrics": "l2", "try_scales": "minmax"}
    (tried,) = knnscore.tune(**job, **only, output="tuned").metrics["ranking"]
    assert tried["mse"] == pytest.approx(evaluated.metrics["mse"])


@pytest.mark.parametrize("split", ["", "--folds 3", "--holdout 0.4"])
def test_rows_of_one_id_never_score_each_other(work, split):
    houses = pd.DataFrame(
        {"key": range(60), "x": np.arange(60) * 1.5, "y": np.arange(60) ** 2 * 10.5}
    )
    work.write("table.csv", pd.concat([houses, houses.assign(x=houses.x + 0.01)]))
    job = f"--reference table.csv --target y --id key {split}"
    evaluated = work.cli(f"evaluate {job} --output out -k 1").table().to_pandas()
    assert (evaluated.prediction - evaluated.y).abs().min() >= 10.5
    tuned = work.cli(f"tune {job} --output tuned --try-k 1").metrics["ranking"]
    assert min(one["mae"] for one in tuned) >= 10.5


def test_setting_gains_nothing_by_abstaining(work):
    work.write("table.csv", "x,y\n0,10\n0.1,11\n3,50\n6,20\n10,90\n")
    run = work.cli(f"tune {JOB} --task regression -k 1 --max-distance 0.45")
    ranking = run.metrics["ranking"]
    assert (ranking[0]["answered"], ranking[-1]["answered"], ranking[-1]["rmse"]) == (5, 2, 1)
    assert "5 of 5 rows answered" in run.stdout
    assert run.metrics["baseline"]["rmse"] == pytest.approx(np.std([10, 11, 50, 20, 90]))


@pytest.mark.parametrize(
    ("classes", "flags", "objective"),
    [
        (0, "", "rmse"),
        (0, "--objective median_ape", "median_ape"),
        (2, "", "roc_auc"),
        (2, "--objective average_precision", "average_precision"),
        (3, "", "accuracy"),
        (3, "--class-weights balanced", "balanced_accuracy"),
    ],
)
def test_tuning_ranks_by_the_figure_that_evaluate_gives(work, table, classes, flags, objective):
    if classes:
        work.write(
            "table.csv",
            table.assign(y=np.array(list("pqr"))[np.digitize(table.y, [1, 3][: classes - 1])]),
        )
    tuned = work.cli(f"tune {JOB} --folds 3 --try-k 1,4,9 {flags}")
    figures = [one[objective] for one in tuned.metrics["ranking"]]
    assert (tuned.metrics["objective"], figures) == (
        objective,
        sorted(figures, reverse=classes > 0),
    )
    evaluated = work.cli("evaluate out/best.toml --folds 3 --output again").metrics
    assert evaluated[objective] == pytest.approx(figures[0], rel=1e-12)
    assert evaluated["baseline"] == pytest.approx(tuned.metrics["baseline"])
    assert "Baseline" in tuned.stdout


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--try-metrics l2,cosine", "no cosine distance"),
        ("--objective roc_auc", "Choose one of rmse"),
    ],
)
def test_tuning_that_cannot_work_is_refused_before_launch(work, table, flags, phrase):
    work.write("table.csv", table.assign(town="Kew"))
    run = work.cli(f"tune {JOB} {flags}")
    run.assert_failed(2, phrase)
    assert not run.folder.exists()


def test_rare_class_is_tuned_for(work, published_data):
    claims = pd.read_csv(published_data / "tables/fraud_oracle.csv", sep=";")
    tested = claims.sample(frac=0.2, random_state=0)
    work.write("table.csv", claims.drop(tested.index))
    work.write("q.csv", tested)
    work.cli(
        "tune --reference table.csv --output out --target FraudFound_P --task classification "
        "--id PolicyNumber --categorical PastNumberOfClaims --class-weights balanced --try-k 1-100 "
        "--try-metrics l1 --try-scales minmax"
    )
    assert work.cli("run out/best.toml --queries q.csv --output scores").metrics["roc_auc"] > 0.68
