"""Makes this folder's files: what knnscore 0.1.0 stores, and the answers that it gave.

Run it with 0.1.0 installed, and /srv/example empty and writable: stored files name that folder.
Each `<name>.pkl.gz` has a `<name>.json` beside it, with `queries` and `answers`.
"""

import datetime as dt
import gzip
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from plotly.offline import get_plotlyjs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knnscore
from knnscore.sklearn import KNeighborsClassifier, KNeighborsRegressor
from knnscore_kernels import Index

HERE = Path(__file__).resolve().parent
JOB = """\
reference = "reference.csv"
queries = "queries.csv"
output = "output"

target = "price"
task = "regression"
id = "sale"
features = ["area", "kind"]
k = 3
weights = "distance"
neighbors = true
require = ["mae < 1000"]
"""
random = np.random.default_rng(0)


def numbers(*shape):
    return random.uniform(0, 100, shape).round(2)


def sales(count, first_id):
    area = 40 + numbers(count)
    days = random.integers(0, 300, count).tolist()
    return pd.DataFrame(
        {
            "sale": [f"s{first_id + row}" for row in range(count)],
            "area": area.round(2),
            "kind": random.choice(["flat", "house", "barn"], count),
            "district": random.choice(["north", "south"], count),
            "built": [f"{year}-06-15" for year in random.integers(1950, 2020, count)],
            "sold": [str(dt.date(2026, 1, 1) + dt.timedelta(day)) for day in days],
            "trust": random.integers(1, 4, count),
            "price": (3 * area + numbers(count)).round(2),
        }
    )


def as_columns(table):
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    return table.to_pydict()


def store(name, fitted, queries, answers):
    (HERE / f"{name}.pkl.gz").write_bytes(gzip.compress(pickle.dumps(fitted), mtime=0))
    content = json.dumps({"queries": queries, "answers": answers}, allow_nan=False)
    (HERE / f"{name}.json").write_text(f"{content}\n")


def store_model(name, reference, queries, **settings):
    model = knnscore.Model.fit(reference, neighbors=True, **settings)
    result = model.score(queries)
    answers = {
        "settings": settings | {"neighbors": True},
        "reference": as_columns(reference),
        "rejected_reference": as_columns(model.rejected),
        "predictions": as_columns(result.predictions),
        "rejected": as_columns(result.rejected),
        "metrics": result.metrics,
    }
    store(name, model, as_columns(queries), answers)


def make_job():
    os.chdir("/srv/example")
    Path("job.toml").write_text(JOB)
    sales(40, 0).to_csv("reference.csv", index=False)
    sales(6, 100).to_csv("queries.csv", index=False)
    knnscore.run("job.toml")
    knnscore.tune("job.toml", output="tuning", try_k="1-5")
    best = knnscore.run("tuning/best.toml").output
    pd.read_parquet(f"{best}/predictions").to_json(
        HERE / "best_predictions.json", orient="records", double_precision=15
    )
    for name in ("job.toml", "reference.csv", "queries.csv", "tuning/best.toml"):
        shutil.copy(name, HERE)
    shutil.rmtree(HERE / "output", ignore_errors=True)
    shutil.copytree("output", HERE / "output")
    # Plotly is nearly all of the report. Tests pad the file to the size in the manifest.
    report = HERE / "output/report.html"
    report.write_text(report.read_text().replace(get_plotlyjs(), ""))


def make_regression():
    reference = sales(80, 0)
    reference.loc[[3, 11], "area"] = None
    reference.loc[[5, 17], "price"] = None
    queries = pd.concat([reference[20:24], sales(8, 100)], ignore_index=True)
    queries.loc[5, "area"] = None
    queries.loc[6, "kind"] = "castle"
    queries.loc[7, "district"] = "east"
    store_model(
        "regression",
        reference,
        queries,
        target="price",
        task="regression",
        id="sale",
        features=["area", "kind", "built"],
        k=3,
        weights="distance",
        missing="impute",
        match=["district"],
        before="sold",
        exclude_self=True,
        interval=0.8,
        row_weight="trust",
    )


def make_classification():
    def grid(count):
        return {name: random.integers(0, 4, count) for name in ("a", "b")}

    labels = random.choice(["stay", "churn", "pause"], 60, p=[0.6, 0.25, 0.15])
    store_model(
        "classification",
        pa.table(grid(60) | {"label": labels}),
        pa.table(grid(10)),
        target="label",
        k=3,
        class_weights="balanced",
        probabilities=True,
        ties="earlier",
    )


def make_cosine():
    def vectors(count):
        return {"embedding": (numbers(count, 6) - 50).round(2).tolist()}

    reference = pa.table(vectors(30) | {"topic": random.choice(["news", "sport"], 30)})
    store_model("cosine", reference, pa.table(vectors(6)), target="topic", k=3, metric="cosine")


def make_estimators():
    rows, queries = numbers(30, 3), numbers(6, 3)
    pipeline = make_pipeline(StandardScaler(), KNeighborsRegressor(3, weights="distance"))
    pipeline.fit(rows, rows.sum(axis=1))
    store("pipeline", pipeline, queries.tolist(), {"predict": pipeline.predict(queries).tolist()})
    classifier = KNeighborsClassifier(3, metric="manhattan")
    classifier.fit(rows, np.where(rows[:, 0] > 50, "high", "low"))
    answers = {
        "classes": classifier.classes_.tolist(),
        "predict": classifier.predict(queries).tolist(),
        "predict_proba": classifier.predict_proba(queries).tolist(),
    }
    store("classifier", classifier, queries.tolist(), answers)


def make_index():
    rows = numbers(30, 4)
    queries = np.vstack([rows[:2], numbers(4, 4)])
    index = Index(np.vstack([rows, rows[:5]]), metric="l1")
    distances, found = index.search(queries, k=3)
    answers = {"k": 3, "distances": distances.tolist(), "rows": found.tolist()}
    store("index", index, queries.tolist(), answers)


if __name__ == "__main__":
    if knnscore.__version__ != "0.1.0":
        raise SystemExit(f"This needs knnscore 0.1.0, not {knnscore.__version__}.")
    make_job()
    make_regression()
    make_classification()
    make_cosine()
    make_estimators()
    make_index()
