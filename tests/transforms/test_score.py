import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

import apache_beam as beam
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.utils.timestamp import Timestamp

import knnscore
from knnscore.transforms import Score


def test_example(pytestconfig):
    script = pytestconfig.rootpath / "examples/own_pipeline/pipeline.py"
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert sorted(printed.splitlines()) == [
        "L1 140000.0",
        "L2 275000.0",
        'L3 missing value in "floor_area"',
    ]


def test_tables_are_scored_against_reference_files(work):
    work.write("ref/a.csv", "1,low\n9,high\n")
    batches = [
        pa.table({"key": ["a", "b"], "x": [2, None]}),
        pa.record_batch({"key": ["c"], "x": [8.0]}),
    ]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        score = Score("ref", columns="x,y", target="y", id="key", k=1)
        result = pipeline | beam.Create(batches) | score
        scored = result.scored | beam.FlatMap(lambda table: table.to_pylist())
        expected = [
            {"key": key, "prediction": y, "confidence": 1, "neighbor_count": 1}
            for key, y in (("a", "low"), ("c", "high"))
        ]
        assert_that(scored, equal_to(expected), label="Scored")
        rejected = result.rejected | beam.FlatMap(lambda table: table["key"].to_pylist())
        assert_that(rejected, equal_to(["b"]), label="Rejected")


class Document(NamedTuple):
    key: int
    written: Timestamp
    embedding: Sequence[float]
    unused: dict[str, str]


def test_rows_come_out_with_a_schema_that_survives_a_shuffle():
    reference = pd.DataFrame(
        {
            "written": pd.to_datetime([0, 50], unit="s"),
            "embedding": [[1.0, 0], [0, 1.0]],
            "y": ["old", "new"],
        }
    )
    documents = [
        Document(key, Timestamp(second), [0.1, 0.9], {}) for key, second in ((1, 20), (2, 60))
    ]
    settings = {
        "id": "key",
        "keep": "written",
        "before": "written",
        "time_zone": "UTC",
        "neighbors": True,
        "probabilities": True,
    }
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create(documents).with_output_types(Document)
        scored = (rows | Score(reference, target="y", k=1, **settings)).scored | beam.Reshuffle()
        seen = scored | beam.Map(
            lambda row: (row.key, row.written, list(row.neighbor_ids), row.probability_new)
        )
        assert_that(seen, equal_to([(1, Timestamp(20), [0], 0), (2, Timestamp(60), [1], 1)]))


def test_fields_whose_type_beam_cannot_tell_go_by_their_values():
    records = [{"key": 7, "x": 2}, {"key": 8, "x": 8.5}, {"key": 9, "x": "abc"}]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = (
            pipeline
            | beam.Create(records)
            | beam.Select(key=lambda r: r["key"], x=lambda r: r["x"])
        )
        result = rows | Score(pa.table({"x": [1, 9], "y": ["a", "b"]}), target="y", id="key", k=1)
        scored = result.scored | beam.Reshuffle() | beam.Map(lambda row: (row.key, row.prediction))
        assert_that(scored, equal_to([(7, "a"), (8, "b")]), label="Scored")
        rejected = result.rejected | beam.Map(lambda row: row.key)
        assert_that(rejected, equal_to([9]), label="Rejected")


def test_rows_that_lack_a_feature_fail_while_the_pipeline_is_built():
    rows = (
        beam.Pipeline(FnApiRunner()) | beam.Create([1.0]) | beam.Map(lambda x: beam.Row(z=float(x)))
    )
    with pytest.raises(knnscore.JobError, match='no column "x"'):
        _ = rows | Score(pa.table({"x": [1.0], "y": ["a"]}), target="y", k=1)


def test_model_folder_is_scored_from_with_other_settings(work, shards_of):
    shards_of(2)
    reference = pa.table({"x": [1, 2, 8, 9], "y": [0.5, 1.5, 2.5, 3.5]})
    knnscore.Model.fit(reference, target="y", k=1).save("model")
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create([0.0, 10.0]) | beam.Map(lambda x: beam.Row(x=float(x)))
        scored = (rows | Score("model", k=2)).scored
        assert_that(scored | beam.Map(lambda row: row.prediction), equal_to([1, 3]))
        with pytest.raises(knnscore.JobError, match="fit again"):
            _ = rows | "Refused" >> Score("model", metric="l1")
