"""Every other way to use knnscore, small and large, on a table that no other suite has."""

import os
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.job import process
from benchmarks.job.files import as_table
from benchmarks.kernel.workloads import clustered
from benchmarks.tables import print_header, print_row, rate

_REFERENCE, _QUERIES = 60_000, 1_000_000
_SIZES = (1, 100, _QUERIES)
_FEATURES = [f"x{column}" for column in range(7)]


def _tables() -> list[pa.Table]:
    """The reference and the queries, with a class of 1,000 and a shop of 10,000."""
    return [
        as_table(points)
        .append_column(
            "kind", [np.char.add("k", (points[:, 2] * 150 % 1000).astype(int).astype(str))]
        )
        .append_column("shop", [np.random.default_rng(0).integers(10_000, size=len(points))])
        for points in clustered(len(_FEATURES), _REFERENCE, _QUERIES)
    ]


def _milliseconds(call: Callable[[], object]) -> str:
    first = timeit.timeit(call, number=1)
    best = min(first, *timeit.repeat(call, number=1, repeat=2 if first > 0.3 else 30)) * 1000
    return rate(best) if best >= 100 else f"{best:.1f}"


def in_python() -> None:
    from sklearn import neighbors

    import knnscore
    from knnscore import sklearn as ours
    from knnscore.job import Settings
    from knnscore.model import OpenModel
    from knnscore.readers.source import TableSource
    from knnscore.steps.score import open_scorer

    reference, queries = _tables()
    settings = {"target": "y", "features": _FEATURES}
    model, frame = knnscore.Model.fit(reference, **settings), queries.to_pandas()
    parsed = Settings.parse(settings)
    bare = open_scorer(
        OpenModel.fit(TableSource("", reference), parsed).fitted, parsed, observes=False
    )
    points, known = frame[_FEATURES].to_numpy(), reference.to_pandas()
    calls = {
        "`Model.score`, Arrow": lambda n: model.score(queries[:n]),
        "the same with no metrics or drift": lambda n: bare.score_source(
            TableSource("", queries[:n])
        ),
        "`Model.score`, pandas": lambda n: model.score(frame[:n]),
    }
    for kind, target in (("Regressor", "y"), ("Classifier", "kind")):
        for name, module, options in (
            ("knnscore", ours, {}),
            ("sklearn", neighbors, {"n_jobs": -1}),
        ):
            estimator = getattr(module, f"KNeighbors{kind}")(**options)
            fitted = estimator.fit(known[_FEATURES].to_numpy(), known[target])
            calls[f"{name} `KNeighbors{kind}`"] = lambda n, fitted=fitted: fitted.predict(
                points[:n]
            )
    print_header("From Python, in milliseconds", "call", *(f"{size:,} rows" for size in _SIZES))
    for name, call in calls.items():
        print_row(name, *(_milliseconds(partial(call, size)) for size in _SIZES))


def in_beam() -> None:
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from knnscore.transforms import Score

    reference, queries = _tables()

    def seconds(path: str, as_rows: bool, reference: object) -> str:
        start = time.perf_counter()
        with beam.Pipeline(FnApiRunner()) as pipeline:
            read = beam.io.ReadFromParquet(path, as_rows=True)
            elements = pipeline | (read if as_rows else beam.io.ReadFromParquetBatched(path))
            if reference is not None:
                elements = (elements | Score(reference, target="y", features=_FEATURES)).scored
            _ = elements | beam.Filter(lambda _: False)
        return f"{time.perf_counter() - start:.1f}"

    print_header(
        "`Score` in a pipeline, in seconds",
        *("elements", "reading alone", "reference as a path", "reference as a table"),
    )
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(reference, stored := f"{folder}/reference")
        seconds(stored, False, stored)  # Imports and compiles.
        for rows in (100, _QUERIES):
            pq.write_table(queries[:rows], path := f"{folder}/queries", row_group_size=100_000)
            for name, as_rows in (("in Arrow tables", False), ("with a schema", True)):
                times = (seconds(path, as_rows, one) for one in (None, stored, reference))
                print_row(f"{rows:,} rows {name}", *times)


def options() -> None:
    print_header("The command line, in seconds", "job", "100 queries", f"{_QUERIES:,} queries")
    with tempfile.TemporaryDirectory() as folder:
        reference, queries = _tables()
        for name, table in {"reference": reference, "few": queries[:100], "many": queries}.items():
            pq.write_table(table, f"{folder}/{name}")
        job = ("--target", "y", "--id", "id", "--features", ",".join(_FEATURES))
        for flags in (
            "",
            "--format csv",
            "--neighbors",
            "--neighbors --format csv",
            "--target kind",
            "--slice shop",
            "-k 100 --weights distance",
        ):
            inputs = ("--reference", f"{folder}/reference", "--queries")
            runs = (
                process.knnscore("run", *job, *inputs, f"{folder}/{name}", *flags.split())
                for name in ("few", "many")
            )
            print_row(f"`run {flags}".strip() + "`", *(f"{one.seconds:.1f}" for one in runs))
        for command, *flags in map(
            str.split, ("evaluate", "evaluate --folds 5", "tune --holdout 0.2")
        ):
            runs = (
                process.knnscore(command, *job, "--reference", f"{folder}/{name}", *flags)
                for name in ("few", "many")
            )
            print_row(f"`{' '.join([command, *flags])}`", *(f"{one.seconds:.1f}" for one in runs))


def tuning() -> None:
    """CASP over k 1-30, two weightings, two metrics and five folds. Ours is a whole process."""
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import MinMaxScaler

    if "KNNSCORE_TEST_DATA" not in os.environ:
        return
    path = Path(os.environ["KNNSCORE_TEST_DATA"], "tables/CASP.csv")
    flags = ("--target", "RMSD", "--folds", 5, "--try-scales", "minmax")
    ours = process.knnscore("tune", "--reference", path, *flags)
    grid = {"m__n_neighbors": range(1, 31), "m__weights": ["uniform", "distance"], "m__p": [1, 2]}
    search = GridSearchCV(
        Pipeline([("scale", MinMaxScaler()), ("m", KNeighborsRegressor())]),
        grid,
        cv=KFold(5, shuffle=True, random_state=0),
        scoring="neg_mean_squared_error",
        n_jobs=-1,
        refit=False,
    )
    table = pd.read_csv(path).to_numpy()
    seconds = timeit.timeit(lambda: search.fit(table[:, 1:], table[:, 0]), number=1)
    ranking = process.metrics_of(ours)["ranking"]
    found = {(one["k"], int(one["metric"][1]), one["weights"]): one["mse"] for one in ranking}
    results = search.cv_results_
    gap = max(
        abs(found[tuple(settings[key] for key in sorted(grid))] / -score - 1)
        for settings, score in zip(results["params"], results["mean_test_score"], strict=True)
    )
    print_header("Tuning on CASP", "knnscore, s", "GridSearchCV, s", "lead", "largest MSE gap")
    print_row(
        f"{ours.seconds:.1f}", f"{seconds:.0f}", f"{seconds / ours.seconds:.0f}", f"{gap:.3%}"
    )


SUITES = {"python": in_python, "beam": in_beam, "options": options, "tuning": tuning}
