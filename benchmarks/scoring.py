"""Times `Model.score` under each eligibility rule, and on categories beside the peers."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import knnscore
from benchmarks.kernel.searchers import peers
from benchmarks.kernel.timing import Problem, measure, worker
from benchmarks.kernel.workloads import Split, clustered, embeddings
from benchmarks.tables import print_header, print_row, rate

_RULES: dict[str, dict[str, Any]] = {
    "exclude self": {"exclude_self": True},
    "match, 70 groups": {"match": "region"},
    "match, 5,000 groups": {"match": "street"},
    "before": {"before": "day"},
    "all three": {"exclude_self": True, "match": "region", "before": "day"},
}


def rows_per_second(reference: pa.Table, queries: pa.Table, **settings: Any) -> float:
    """The best of three runs, after one that compiles."""
    model = knnscore.Model.fit(reference, **settings)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        model.score(queries)
        times.append(time.perf_counter() - start)
    return float(queries.num_rows / min(times[1:]))


def _published(name: str, **options: Any) -> pd.DataFrame | None:
    folder = os.environ.get("KNNSCORE_TEST_DATA")
    return pd.read_csv(Path(folder, "tables", name), **options) if folder else None


def _with_rule_columns(points: np.ndarray) -> pa.Table:
    """Groups and days are drawn apart from the points, which is the hard case for a tree."""
    random, rows = np.random.default_rng(0), len(points)
    columns = {"region": 70, "street": 5000, "day": 1000}
    return pa.table(
        {
            "point": pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1]),
            "key": np.arange(rows),
            "y": random.random(rows),
            **{name: random.integers(count, size=rows) for name, count in columns.items()},
        }
    )


def _rule_workloads() -> Iterator[tuple[str, pa.Table, int, dict[str, Any]]]:
    yield "131,072 x 10, L1", _with_rule_columns(clustered(10).reference), 131_072, {"metric": "l1"}
    yield "131,072 x 128, L2", _with_rule_columns(embeddings(128).reference), 8192, {}
    if (sales := _published("kc_house_data.csv")) is not None:
        features = sales.drop(columns=["id", "date", "price", "zipcode"])
        table = _with_rule_columns(features.to_numpy(float)).select(["point", "street"])
        own = {
            "key": sales.id,
            "y": sales.price + 0.5,
            "region": sales.zipcode,
            "day": pd.to_datetime(sales.date),
        }
        for name, column in own.items():
            table = table.append_column(name, pa.array(column))
        yield "King County, L2", table, len(sales), {"scale": "minmax"}


def rules() -> None:
    print_header("Rows a second under each rule, as a share of none", "Table", "No rule", *_RULES)
    for name, table, queries, settings in _rule_workloads():
        job = {"target": "y", "id": "key", "features": "point", **settings}
        free, *ruled = (
            rows_per_second(table, table.slice(0, queries), **job, **rule)
            for rule in ({}, *_RULES.values())
        )
        print_row(name, rate(free), *(f"{speed / free:.2f}" for speed in ruled))


def categories() -> None:
    """knnscore's time covers reading the text columns and voting. A peer's covers its search."""
    adult = _published("adult.data", header=None, skipinitialspace=True)
    if adult is None:
        return
    adult = adult.rename(columns=str).replace("?", "unknown").sample(frac=1, random_state=0)
    features, cut = adult.drop(columns="14"), len(adult) * 4 // 5
    numbers = features.select_dtypes("number")
    numbers = (numbers - numbers[:cut].min()) / (numbers[:cut].max() - numbers[:cut].min())
    one_hot = pd.get_dummies(features.drop(columns=numbers.columns), dtype=float)
    table = pa.Table.from_pandas(adult, preserve_index=False)
    print_header(
        "Adult, in queries a second", "Metric", "knnscore", "Fastest peer", "Its rate", "Ratio"
    )
    for metric, factor in (("l1", 0.5), ("l2", 0.5**0.5)):
        ours = rows_per_second(table[:cut], table[cut:], target="14", metric=metric)
        points = np.hstack([numbers, one_hot * factor])
        with tempfile.TemporaryDirectory() as folder:
            problem = Problem.save(Path(folder), Split(points[:cut], points[cut:]), metric, 5)
            timings = []
            # Trees suit one-hot columns, so they run although the table is wide.
            for peer in peers(metric, columns=0):
                with worker() as process:
                    timings.append(process.submit(measure, peer, problem, 1, 3).result())
        best = max(timings, key=lambda timing: timing.queries_per_second)
        speed = best.queries_per_second
        print_row(metric, rate(ours), best.searcher.name, rate(speed), f"{ours / speed:.1f}")


SUITES = {"rules": rules, "categories": categories}
