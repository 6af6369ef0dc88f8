"""The job as a careful script: pyarrow streams the files through the fastest peer.

python -m benchmarks.job.script_rival REFERENCE QUERIES OUTPUT METRIC PICKLED_SEARCHER
"""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq

K = 5


def raw_points(table: pa.Table | pa.RecordBatch, dtype: type[np.floating]) -> np.ndarray:
    if "x" in table.column_names:
        vectors = pa.chunked_array(table["x"]).combine_chunks().flatten().to_numpy()
        return np.array(vectors.reshape(table.num_rows, -1), dtype)
    return np.stack([column.to_numpy() for column in table.columns[2:]], axis=1, dtype=dtype)


def fit_scaling(reference: np.ndarray, metric: str) -> Callable[[np.ndarray], np.ndarray]:
    """What knnscore does by default, in place: unit length for cosine, and otherwise min-max."""
    low, spread = (0, 1) if metric == "cosine" else (reference.min(0), np.ptp(reference, 0))

    def scale(points: np.ndarray) -> np.ndarray:
        if metric == "cosine":
            points /= np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
        else:
            points -= low
            points /= spread
        return points

    return scale


def main(reference_path: str, queries: str, output: str, metric: str, pickled: str) -> None:
    peer = pickle.loads(Path(pickled).read_bytes())
    reference = pq.read_table(reference_path)
    points, targets = raw_points(reference, peer.dtype), reference["y"].to_numpy()
    scale = fit_scaling(points, metric)
    search = peer.build(scale(points), metric, **peer.settings)
    text = ds.CsvFileFormat(read_options=pyarrow.csv.ReadOptions(block_size=1 << 24))
    files = ds.dataset(queries, format=text if queries.endswith("csv") else "parquet")
    schema = pa.schema({"id": pa.int64(), "y": pa.float64(), "prediction": pa.float64()})
    squared, count = 0.0, 0
    with pq.ParquetWriter(output, schema, use_dictionary=False) as writer:
        for batch in files.to_batches(batch_readahead=2):
            _, rows = search(scale(raw_points(batch, peer.dtype)), K)
            predictions = targets[rows].mean(axis=1)
            writer.write_batch(pa.record_batch([batch["id"], batch["y"], predictions], schema))
            squared += np.square(predictions - batch["y"].to_numpy()).sum()
            count += batch.num_rows
    print(squared / count)


if __name__ == "__main__":
    main(*sys.argv[1:])
