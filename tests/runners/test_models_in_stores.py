"""Models of several shards in S3 give what local ones give, with each job's own options."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import knnscore
from knnscore import storage
from knnscore.storage.s3 import S3Store
from knnscore.transforms import Score
from servers import Sales, files_in

SETTINGS = {"target": "price", "id": "sale_id", "k": 8, "weights": "distance"}


@pytest.fixture(autouse=True)
def small_shards_that_workers_fetch(shards_of, monkeypatch):
    shards_of(800)
    monkeypatch.setattr("knnscore.reference.fitted._SENT_WHOLE", 0)


@pytest.fixture
def keys(s3_client):
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    return {"s3_access_key_id": "tester", "s3_secret_access_key": secret}


def shards(model):
    return files_in(f"{model}/shards")


def test_fit_and_run_from_the_model_use_the_keys_and_store_none(work, s3, keys, reconnect):
    sales = Sales(s3)
    flags = " ".join(f"--{key} {value}" for key, value in keys.items())
    reconnect(AWS_SECRET_ACCESS_KEY="wrong")
    assert work.cli(f"fit {sales.fit_flags} {flags}").status == 0
    assert work.cli(f"run {sales.model_flags} {flags}").status == 0
    # This one fails its gate, and so leaves its receipts.
    failing = f"evaluate {sales.fit_flags} --folds 2 --output {s3}/failed --require 'rmse<0'"
    assert work.cli(f"{failing} {flags}").status == 4
    assert work.cli(f"tune {sales.fit_flags} --try-k 2 --output {s3}/tuned {flags}").status == 0
    reconnect(AWS_SECRET_ACCESS_KEY=(secret := keys["s3_secret_access_key"]))
    assert len(shards(f"{s3}/model")) >= 4
    sales.assert_published()
    assert any("/receipts/" in path for path in files_in(f"{s3}/failed"))
    assert [path for path in files_in(s3) if secret.encode() in storage.read_bytes(path)] == []
    assert secret.encode() not in pickle.dumps(knnscore.Model.load(f"{s3}/model"))


def test_new_rows_join_shards_that_are_copied_on_the_server(work, s3, monkeypatch):
    uploaded, upload, predictions = [], S3Store._upload, []

    def noting(store, local_path, path):
        uploaded.append(path)
        upload(store, local_path, path)

    monkeypatch.setattr(S3Store, "_upload", noting)
    monkeypatch.setattr("knnscore.reference.sharding._SMALL_SHARD_BYTES", 0)
    for root in (str(work.folder), s3):
        sales = Sales(root)
        assert work.cli(f"fit {sales.fit_flags} --output {root}/old").status == 0
        storage.write_bytes(f"{root}/reference/s.parquet", sales.queries[10:60].to_parquet())
        uploaded.clear()
        assert work.cli(f"fit {sales.fit_flags} --model {root}/old").status == 0
        run = work.cli(f"run {sales.model_flags} --output out --overwrite")
        assert run.metrics["reference"]["used"] == 3050
        predictions.append(run.predictions)
    assert predictions[0] == predictions[1]
    assert len(shards(f"{s3}/model")) == len(shards(f"{s3}/old")) + 1 >= 5
    assert len([path for path in uploaded if "/shards/" in path]) == 1


def test_saved_model_is_loaded_and_run_from(work, s3):
    sales = Sales(s3)
    model = knnscore.Model.fit(sales.reference, **SETTINGS)
    model.save(f"{s3}/model")
    assert len(shards(f"{s3}/model")) >= 4
    loaded = knnscore.Model.load(f"{s3}/model")
    assert loaded.score(sales.queries).predictions.equals(model.score(sales.queries).predictions)
    assert work.cli(f"run {sales.model_flags}").status == 0
    sales.assert_published()


@pytest.mark.parametrize("given", ["reference", "model"])
def test_score_takes_its_pipelines_options(s3, keys, reconnect, monkeypatch, given):
    sales = Sales(s3)
    model = knnscore.Model.fit(sales.reference, **SETTINGS)
    model.save(f"{s3}/model")
    expected = model.score(sales.queries[:50]).predictions.prediction.tolist()
    monkeypatch.setattr("knnscore.transforms.score._MOST_BYTES_IN_MEMORY", 0)
    reconnect(AWS_SECRET_ACCESS_KEY="wrong")
    options = PipelineOptions([], temp_location=f"{s3}/tmp", **keys)
    with beam.Pipeline(FnApiRunner(), options) as pipeline:
        queries = pipeline | beam.Create([pa.table(sales.queries[:50])])
        scored = (queries | Score(f"{s3}/{given}", **SETTINGS)).scored
        predictions = scored | beam.FlatMap(lambda table: table["prediction"].to_pylist())
        assert_that(predictions, equal_to(expected))


def test_jobs_in_one_process_keep_their_own_options(s3, keys, proxy, reconnect):
    sales = Sales(s3)
    job = SETTINGS | {"reference": f"{s3}/reference", "queries": f"{s3}/queries"}
    waiting, go_on = threading.Event(), threading.Event()

    def hold(_):
        waiting.set()
        go_on.wait(60)

    proxy.gate = hold
    reconnect(AWS_SECRET_ACCESS_KEY="wrong")
    other = keys | {"s3_secret_access_key": "other", "s3_endpoint_url": "http://127.0.0.1:8333"}
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(knnscore.run, **job, **keys, output=f"{s3}/out")
        assert waiting.wait(60)
        with pytest.raises(knnscore.KnnscoreError, match="SignatureDoesNotMatch"):
            knnscore.run(**job, **other, output=f"{s3}/other")
        go_on.set()
        assert first.result().metrics["rows"]["scored"] == 5998
    reconnect(AWS_SECRET_ACCESS_KEY=keys["s3_secret_access_key"])
    sales.assert_published()
