"""Saved models, and references several times the size of a worker's memory."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.job.files import FOLDER, as_table
from benchmarks.job.process import Ended, knnscore, memory_cgroup, metrics_of
from benchmarks.job.script_rival import raw_points
from benchmarks.job.streaming_rival import stream
from benchmarks.kernel.timing import worker
from benchmarks.tables import print_header, print_row, rate

_CLUSTERS = 48
_LIMIT = 2 << 30
_FAISS_QUERIES = 500


@dataclass(frozen=True)
class Table:
    """Low-rank clusters, as the kernel's workloads are, but drawn a file at a time."""

    columns: int
    rank: int
    spread: float
    noise: float
    metric: str
    rows_a_file: int

    def draw(self, seed: int, rows: int) -> np.ndarray:
        shape, random = np.random.default_rng(0), np.random.default_rng([1, seed])
        dtype = np.float32 if self.metric == "cosine" else np.float64
        points = random.standard_normal((rows, self.columns), dtype) * dtype(self.noise)
        clusters = random.integers(_CLUSTERS, size=rows)
        for cluster in range(_CLUSTERS):
            members = np.flatnonzero(clusters == cluster)
            basis = shape.normal(scale=0.5 / np.sqrt(self.rank), size=(self.rank, self.columns))
            centre = shape.normal(scale=self.spread, size=self.columns)
            points[members] += centre + random.normal(size=(len(members), self.rank)) @ basis
        return points

    def file(self, seed: int, rows: int) -> Path:
        path = FOLDER / f"large-{self.columns}" / f"{seed:04}-{rows}.parquet"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            table = as_table(self.draw(seed, rows))
            table = table.set_column(0, "id", [np.arange(rows) + seed * self.rows_a_file])
            group = (1 << 22) // self.columns
            pq.write_table(
                table, draft := path.with_suffix(""), row_group_size=group, use_dictionary=False
            )
            draft.rename(path)
        return path

    def reference(self, rows: int) -> Path:
        """A folder of links to the files, which references of all sizes share."""
        folder = FOLDER / f"large-{self.columns}" / f"reference-{rows}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for seed in range(rows // self.rows_a_file):
            (folder / f"{seed:04}.parquet").symlink_to(self.file(seed, self.rows_a_file).resolve())
        return folder

    def queries(self, rows: int) -> Path:
        return self.file(1000, rows)

    def options(self, reference: Path) -> tuple[object, ...]:
        return "--reference", reference, "--target", "y", "--id", "id", "--metric", self.metric

    def given_bytes(self, rows: int) -> int:
        return rows * self.columns * (4 if self.metric == "cosine" else 8)


NARROW = Table(16, 5, 1, 0.05, "l2", 1_000_000)
WIDE = Table(768, 32, 0.5, 0.15, "cosine", 70_000)


def _new_folder(name: str) -> Path:
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    return FOLDER / name


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _show(name: str, ended: Ended) -> None:
    print_row(name, f"{ended.seconds:.1f}", f"{ended.peak_gib:.2f}")


def models() -> None:
    print_header("Saved models, 10 million x 16", "job", "seconds", "allocated, GiB")
    reference, queries = NARROW.reference(10_000_000), ("--queries", NARROW.queries(1_000_000))
    model = _new_folder("model")
    _show(
        "`run --reference`, a million queries",
        knnscore("run", *NARROW.options(reference), *queries),
    )
    _show("`fit`", knnscore("fit", *NARROW.options(reference), output=model))
    _show("`run --model`, a million queries", knnscore("run", "--model", model, *queries))
    _show(
        "`run --model`, 500 queries",
        knnscore("run", "--model", model, "--queries", NARROW.queries(500)),
    )
    os.symlink(NARROW.file(999, 100_000).resolve(), reference / "more.parquet")
    more = knnscore("fit", "--model", model, "--reference", reference, output=_new_folder("more"))
    _show("`fit --model`, 1% more rows", more)
    for name, rows in (("a tenth", 1_000_000), ("500 rows", 500)):
        few = NARROW.file(0, rows)
        _show(f"`fit`, {name}", knnscore("fit", *NARROW.options(few), output=_new_folder("more")))
    _show("`run --reference`, 500 rows", knnscore("run", *NARROW.options(few), "--queries", few))
    print(f"\nThe model is {_size(model) / NARROW.given_bytes(10_000_000):.2f} times its features.")


def large() -> None:
    with memory_cgroup(_LIMIT) as cgroup:
        limit = "under a cgroup" if cgroup else "with no cgroup"
        print_header(
            f"Large references with --memory 2GiB, {limit}",
            *("reference", "queries", "fit, s", "score, s", "allocated, GiB", "model's size"),
            *("queries a second", "Faiss, s", "lead"),
        )
        for table, rows, queries in (
            (NARROW, 10_000_000, 1_000_000),
            (NARROW, 64_000_000, 1_000_000),
            (WIDE, 280_000, 100_000),
            (WIDE, 2_800_000, 20_000),
        ):
            is_large = table.given_bytes(rows) > _LIMIT
            _large_row(table, rows, queries, cgroup if is_large else None)


def _large_row(table: Table, rows: int, count: int, cgroup: Path | None) -> None:
    reference, queries = table.reference(rows), table.queries(count)
    model, output, limit = _new_folder("model"), _new_folder("scores"), ("--memory", _LIMIT)
    fit = knnscore("fit", *table.options(reference), *limit, output=model, cgroup=cgroup)
    flags = ("--model", model, "--queries", queries, "--neighbors", *limit)
    score = knnscore("run", *flags, output=output, cgroup=cgroup)
    assert metrics_of(score)["rows"]["scored"] == count
    scaling = json.loads((model / "manifest.json").read_text())["scaling"].values()
    offset, spread = (np.array([one[key] for one in scaling]) for key in ("offset", "spread"))
    sample = raw_points(pq.read_table(queries)[:_FAISS_QUERIES], np.float64)
    with worker() as process:
        job = process.submit(stream, reference, sample, table.metric, offset, spread)
        reading, searching, exact = job.result()
    found = pq.read_table(output / "predictions")["neighbor_distances"][: len(exact)].to_pylist()
    assert found == exact.tolist()
    faiss = reading + searching * count / len(sample)
    print_row(
        *(
            f"{rows:,} x {table.columns}",
            f"{count:,}",
            f"{fit.seconds:.0f}",
            f"{score.seconds:.1f}",
        ),
        f"{max(fit.peak_gib, score.peak_gib):.2f}",
        f"{_size(model) / table.given_bytes(rows):.2f}",
        *(rate(count / score.seconds), rate(faiss), f"{faiss / score.seconds:,.1f}"),
    )
    shutil.rmtree(model)


SUITES = {"models": models, "large": large}
