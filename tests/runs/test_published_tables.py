"""Known results, and the float64 oracle, on public tables."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

from oracle import nearest

HOUSING = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT MEDV".split()  # noqa: SIM905
HOUSING_FEATURES = ",".join(n for n in HOUSING if n not in ("ZN", "CHAS", "RAD", "MEDV"))


def write_split(work, data, name, lines, header=""):
    split = json.loads((data / "classic/splits.json").read_text())[name]
    for file, key in (("ref.csv", "reference_rows"), ("q.csv", "query_rows")):
        work.write(file, header + "".join(lines[row] for row in split[key]))


@pytest.mark.parametrize(
    ("flags", "mse"),
    [
        ("--scale minmax --metric l1 --weights distance", 10.572264),
        ("--scale minmax --metric l1", 12.239554),
        ("--scale minmax --metric l2 --weights distance", 11.480965),
        ("--scale none --metric l1 --weights distance", 10.624782),
    ],
)
def test_classic_housing_results(work, published_data, flags, mse):
    lines = (published_data / "classic/housing.data").read_text().splitlines(keepends=True)
    if "none" in flags:
        table = np.loadtxt(lines)
        table[:, :-1] = (table - table.min(axis=0))[:, :-1] / np.ptp(table, axis=0)[:-1]
        lines = [" ".join(map(repr, row)) + "\n" for row in table.tolist()]
    write_split(work, published_data, "housing.data", lines)
    run = work.run(
        f"--columns {','.join(HOUSING)} --target MEDV --features {HOUSING_FEATURES} -k 4 {flags}"
    )
    assert (round(run.metrics["mse"], 6), run.metrics["rows"]["labelled"]) == (mse, 101)
    assert f"{mse}" in run.stdout


@pytest.mark.parametrize(("metric", "correct"), [("l2", 105), ("l1", 102)])
def test_classic_breast_cancer_results(work, published_data, metric, correct):
    header, *lines = (published_data / "classic/breast_cancer.csv").read_text().splitlines(True)
    write_split(work, published_data, "breast_cancer.csv", lines, header)
    run = work.run(f"--target target --task classification --metric {metric}")
    assert (run.metrics["correct"], run.metrics["wrong"]) == (correct, 114 - correct)


TABLES = {
    "california_housing.csv": ("median_house_value", "regression", "l2", "distance"),
    "CASP.csv": ("RMSD", "regression", "l1", "distance"),
    "letter-recognition.data": ("Letter", "classification", "l2", "uniform"),
}
QUERY_STEP = 9


@cache
def expected_answers(path):
    """Every ninth row scored against the whole table, directly."""
    target, task, metric, _ = TABLES[path.name]
    frame = pd.read_csv(path).rename(columns={'# "RMSD"': "RMSD"})
    features = frame.drop(columns=target).select_dtypes("number").dropna()
    scaled = (features - features.min()) / (features.max() - features.min())
    queries = scaled[scaled.index % QUERY_STEP == 0]
    distances, rows = nearest(scaled.values, queries.values, 5, metric)
    ids = features.index.values[rows]
    targets = frame[target].to_numpy()[ids]
    if task == "classification":
        predictions = [max(labels, key=labels.count) for labels in targets.tolist()]
    else:
        with np.errstate(divide="ignore"):
            weights = np.where(distances[:, :1] == 0, distances == 0, 1 / distances)
        predictions = ((targets * weights).sum(axis=1) / weights.sum(axis=1)).tolist()
    return frame, features, queries.index.values, ids, distances, predictions


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("flags", ["", "--split-size 150kB --direct_num_workers 3"])
def test_neighbours_and_predictions_equal_the_oracles(work, published_data, name, kind, flags):
    path = published_data / "tables" / name
    frame, features, positions, ids, distances, predictions = expected_answers(path)
    if kind == "parquet":
        path = work.write("table.parquet", frame, row_group_size=3000)
    target, task, metric, weights = TABLES[name]
    run = work.run(
        f"--reference {path} --queries {path} --target {target} --task {task} --metric {metric} "
        f"--weights {weights} --features {','.join(features)} -k 5 --scale minmax "
        f"--neighbors --ties earlier {flags}"
    )
    assert run.column("source_row") == (features.index + 1).tolist()
    assert run.metrics["rows"]["rejected"] == (207 if name.startswith("california") else 0)
    assert (len(list((run.folder / "predictions").iterdir())) > 1) == bool(flags)
    scored = run.table().take(features.index.get_indexer(positions)).to_pydict()
    assert scored["neighbor_ids"] == ids.tolist()
    assert scored["neighbor_distances"] == distances.tolist()
    assert scored["prediction"] == predictions
