"""Races whole jobs against a script and a Beam pipeline, and follows them to large sizes."""

import math
import os
import pickle
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.job.files import Files
from benchmarks.job.process import Ended, knnscore, metrics_of, python
from benchmarks.job.script_rival import K, fit_scaling, raw_points
from benchmarks.kernel.searchers import KNNSCORE, Searcher, peers
from benchmarks.kernel.timing import Problem, measure, worker
from benchmarks.kernel.workloads import Split, clustered, embeddings
from benchmarks.tables import print_header, print_row, rate
from knnscore.process import configure_process

TABULAR = Files("tabular", partial(clustered, 10, queries=2_000_000), "l1")
VECTORS = Files("vectors", partial(embeddings, 768, queries=100_000), "cosine")
NARROW = Files("narrow", partial(clustered, 8, 20_000, 20_000_000), "l2")

# The Beam rival would take many minutes, so it runs on this many queries and is extrapolated.
_RACES = (
    ("131,072 x 10, L1, 2 million from Parquet", TABULAR, "parquet", 100_000),
    ("the same from CSV", TABULAR, "csv", 100_000),
    ("131,072 x 768, cosine, 100,000", VECTORS, "parquet", 5_000),
    ("20,000 x 8, L2, 20 million", NARROW, "parquet", 500_000),
)


def run(files: Files, queries: Path, *flags: object) -> Ended:
    job = ("--reference", files.reference(), "--queries", queries, "--metric", files.metric)
    return knnscore("run", *job, "--target", "y", "--id", "id", *flags)


def _rival(name: str, files: Files, queries: Path, *more: object) -> Ended:
    with tempfile.TemporaryDirectory() as folder:
        paths = (files.reference(), queries, f"{folder}/out")
        return python("-m", f"benchmarks.job.{name}", *paths, files.metric, *more)


def _kernel_rates(files: Files) -> tuple[float, Searcher]:
    """The bare kernel's queries a second on a job's points, and the fastest peer there."""
    sample = next(pq.ParquetFile(min(files.queries().iterdir())).iter_batches(1 << 18))
    reference, queries = (
        raw_points(table, np.float64) for table in (pq.read_table(files.reference()), sample)
    )
    scale = fit_scaling(reference, files.metric)
    with tempfile.TemporaryDirectory() as folder:
        problem = Problem.save(
            Path(folder), Split(scale(reference), scale(queries)), files.metric, K
        )
        rates = {}
        for index, one in enumerate(
            searchers := [KNNSCORE, *peers(files.metric, queries.shape[1])]
        ):
            with worker() as process:
                if one == KNNSCORE:
                    process.submit(
                        configure_process
                    ).result()  # As the command line's own process is.
                rates[index] = process.submit(measure, one, problem, 0.7, 2).result()
    ours = rates.pop(0).queries_per_second
    return ours, searchers[max(rates, key=lambda index: rates[index].queries_per_second)]


def jobs() -> None:
    print_header(
        "Whole jobs, in seconds",
        *("job", "knnscore", "script", "its peer", "lead", "RunInference", "lead"),
        *("share of the kernel's rate", "allocated, GiB"),
    )
    kernels = {files: _kernel_rates(files) for files in (TABULAR, VECTORS, NARROW)}
    for name, files, kind, part in _RACES:
        kernel_rate, peer = kernels[files]
        queries, few = files.queries(kind), files.queries(kind, 1000)
        ours, start_up = _best(partial(run, files, queries), 2), run(files, few).seconds
        rows = metrics_of(ours)["rows"]["scored"]
        with tempfile.NamedTemporaryFile() as pickled:
            Path(pickled.name).write_bytes(pickle.dumps(peer))
            script = _rival("script_rival", files, queries, pickled.name)
        small, large = (_rival("beam_rival", files, files.queries(kind, n)) for n in (1000, part))
        assert math.isclose(script.mse, metrics_of(ours)["mse"], rel_tol=1e-3)
        assert math.isclose(small.mse, metrics_of(run(files, few))["mse"], rel_tol=1e-3)
        beam = small.seconds + (large.seconds - small.seconds) * (rows - 1000) / (part - 1000)
        print_row(
            *(name, f"{ours.seconds:.1f}", f"{script.seconds:.1f}", peer.name),
            *(f"{script.seconds / ours.seconds:.1f}", rate(beam), f"{beam / ours.seconds:.0f}"),
            *(f"{rows / (ours.seconds - start_up) / kernel_rate:.0%}", f"{ours.peak_gib:.2f}"),
        )


def sizes() -> None:
    print_header("Files and sizes", "reference", "queries", "seconds", "allocated, GiB")
    for reference, queries, files, folder in (
        ("20,000 x 8", "2 million", NARROW, NARROW.queries(rows=2_000_000)),
        ("20,000 x 8", "20 million", NARROW, NARROW.queries()),
        ("20,000 x 8", "20 million in 2,000 files", NARROW, NARROW.queries(parts=2000)),
        ("131,072 x 10", "2 million", TABULAR, TABULAR.queries()),
        ("131,072 x 10", "2 million in 2,000 files", TABULAR, TABULAR.queries(parts=2000)),
        ("131,072 x 10", "2 million, CSV", TABULAR, TABULAR.queries("csv")),
        ("131,072 x 10", "2 million in 2,000 CSVs", TABULAR, TABULAR.queries("csv", parts=2000)),
    ):
        ended = run(files, folder)
        print_row(reference, queries, f"{ended.seconds:.1f}", f"{ended.peak_gib:.2f}")


def start_up() -> None:
    print_header("Small jobs, best of five", "command", "seconds")
    commands = {
        "import tensorflow, apache_beam": partial(python, "-c", "import tensorflow, apache_beam"),
        "knnscore --help": partial(python, "-m", "knnscore", "--help"),
    }
    if data := os.environ.get("KNNSCORE_TEST_DATA"):
        (housing,) = Path(data).glob("*/housing.data")
        columns = "CRIM,ZN,INDUS,CHAS,NOX,RM,AGE,DIS,RAD,TAX,PTRATIO,B,LSTAT,MEDV"
        job = (
            "--reference",
            housing,
            "--queries",
            housing,
            "--columns",
            columns,
            "--target",
            "MEDV",
        )
        for name in ("check", "run"):
            commands[f"knnscore {name}, 506 rows"] = partial(knnscore, name, *job)
    for name, command in commands.items():
        print_row(f"`{name}`", f"{_best(command, 5).seconds:.2f}")


def _best(command: Callable[[], Ended], runs: int) -> Ended:
    return min((command() for _ in range(runs)), key=lambda ended: ended.seconds)


SUITES = {"jobs": jobs, "sizes": sizes, "start-up": start_up}
