"""The job as Beam users write it: Beam's readers and writers around RunInference.

    python -m benchmarks.job.beam_rival REFERENCE QUERIES OUTPUT METRIC

It has the same in-process engine as knnscore, large batches, and a model that uses every core.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.ml.inference.base import KeyedModelHandler, RunInference
from apache_beam.ml.inference.sklearn_inference import SklearnModelHandlerNumpy
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer

from benchmarks.job.script_rival import K, raw_points

_BATCH = 16_384


def main(reference_path: str, queries: str, output: str, metric: str) -> None:
    reference = pq.read_table(reference_path)
    model = make_pipeline(
        Normalizer() if metric == "cosine" else MinMaxScaler(),
        KNeighborsRegressor(K, p=1 if metric == "l1" else 2, n_jobs=-1),
    ).fit(raw_points(reference, np.float64), reference["y"].to_numpy())
    Path(f"{output}.model").write_bytes(pickle.dumps(model))
    handler = SklearnModelHandlerNumpy(
        f"{output}.model", min_batch_size=_BATCH, max_batch_size=_BATCH
    )

    def keyed(fields: list[Any]) -> tuple[tuple[int, float], np.ndarray]:
        return (int(fields[0]), float(fields[1])), np.array(fields[2:], float).ravel()

    schema = pa.schema({"id": pa.int64(), "y": pa.float64(), "prediction": pa.float64()})
    with beam.Pipeline(FnApiRunner()) as pipeline:
        if queries.endswith("csv"):
            # Beam's ReadFromCsv does not work with pandas 3.
            lines = pipeline | beam.io.ReadFromText(f"{queries}/*", skip_header_lines=1)
            examples = lines | beam.Map(lambda line: keyed(line.split(",")))
        else:
            rows = pipeline | beam.io.ReadFromParquet(f"{queries}/*")
            examples = rows | beam.Map(lambda row: keyed([*row.values()]))
        scored = (
            examples
            | RunInference(KeyedModelHandler(handler))
            | beam.MapTuple(
                lambda key, one: {"id": key[0], "y": key[1], "prediction": one.inference}
            )
        )
        _ = scored | beam.io.WriteToParquet(output, schema)
        errors = scored | beam.Map(lambda row: float(row["prediction"] - row["y"]) ** 2)
        _ = errors | beam.combiners.Mean.Globally() | beam.Map(print)


if __name__ == "__main__":
    main(*sys.argv[1:])
