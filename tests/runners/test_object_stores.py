import gzip
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from knnscore import storage
from knnscore.publish.folder import OutputFolder
from knnscore.readers.parquet import ParquetSource
from knnscore.storage import lease
from knnscore.storage.objects import ObjectStore
from knnscore.storage.s3 import S3Store
from servers import Sales, files_in, wait_until


@pytest.fixture(params=["s3", "gs"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "_TERM_SECONDS", 3)


def test_whole_job_then_again_then_overwritten(work, bucket):
    sales = Sales(bucket)
    assert work.cli(f"check {sales.flags}").status == 0
    assert work.cli(f"run {sales.flags}").stderr.count("error") == 0
    sales.assert_published()
    assert "already done" in work.cli(f"run {sales.flags}").stdout
    assert work.cli(f"run {sales.flags} -k 3").status == 2
    assert work.cli(f"run {sales.flags} -k 3 --split-size 1MB --overwrite").status == 0
    sales.assert_published(k=3)


def test_job_file_globs_markers_and_gzip_in_a_bucket(work, bucket):
    files = {
        "jobs/job.toml": b'reference = "../ref.csv"\nqueries = "../q/*/*.gz"\ntarget = "y"\nk = 1',
        "ref.csv": b"x,y\n1,a\n9,b\n",
        "q/day=1/a b.csv.gz": gzip.compress(b"x\n8\n"),
        "q/day=1/other.csv": b"x\n1\n",
        "q/_temporary/a.csv.gz": gzip.compress(b"x\n1\n"),
    }
    for name, content in files.items():
        storage.write_bytes(f"{bucket}/{name}", content)
    run = work.cli(f"run {bucket}/jobs/job.toml --keep day --output out")
    assert (run.predictions, run.column("day")) == (["b"], ["1"])


def test_changed_object_is_a_different_run(work, bucket):
    sales = Sales(bucket)
    assert work.cli(f"run {sales.flags}").status == 0
    path = f"{bucket}/queries/1.csv"
    storage.write_bytes(path, storage.read_bytes(path).replace(b"S3000", b"T3000"))
    assert "--overwrite" in work.cli(f"run {sales.flags}").stderr


def queries_in(work, bucket, files):
    work.write("ref.csv", "x,y\n1,a\n")
    for name, content in files.items():
        storage.write_bytes(f"{bucket}/{name}", content)


@pytest.mark.parametrize("pattern", ["q", "q/", "q/**/*.csv"])
def test_keys_with_two_slashes_in_a_row_are_read(work, gs, pattern):
    # SeaweedFS would tidy such keys away.
    names = ["q/a.csv", "q//b.csv", "q/day//c.csv", "q///day/d.csv"]
    queries_in(work, gs, dict.fromkeys(names, b"x\n1\n"))
    read = work.run(f"--queries '{gs}/{pattern}'").column("source_file")
    assert [path.rpartition("/")[2] for path in read] == ["d.csv", "b.csv", "a.csv", "c.csv"]


def test_object_with_a_folders_name_does_not_hide_the_folder(work, gs):
    queries_in(work, gs, {"q": b"", "q/t.parquet": b"", "q/t.parquet/a.csv": b"x\n1\n"})
    assert work.run(f"--queries {gs}/q").predictions == ["a"]
    storage.write_bytes(f"{gs}/q", b"x\n1\n")
    work.run(f"--queries {gs}/q --output other").assert_failed(2, "both an object and a folder")


@pytest.mark.parametrize("share", [0, 0.5, 2])
def test_wrong_size_from_the_store_loses_no_row(work, bucket, monkeypatch, share):
    queries_in(work, bucket, {"q.csv": b"x\n" + b"1\n" * 99})
    store = storage.at(bucket)
    true = store.stamp(f"{bucket}/q.csv")
    monkeypatch.setattr(store, "stamp", lambda _: replace(true, size=int(true.size * share)))
    work.run(f"--queries {bucket}/q.csv").assert_failed(3, "q.csv", "its store reports")


@pytest.mark.parametrize(
    ("kind", "store", "inner"),
    [("delta", "s3", "town=Kew"), ("iceberg", "s3", "data"), ("iceberg", "gs", "data")],
)
def test_table_in_a_bucket_gives_its_current_rows(work, request, kind, store, inner):
    old, new = (
        pa.table({"x": [x], "town": ["Kew"], "y": [y]}) for x, y in ((1, "old"), (2, "new"))
    )
    if kind == "delta":
        write_deltalake("lake/t", old, partition_by=["town"])
        write_deltalake("lake/t", new, mode="overwrite")
    else:
        with SqlCatalog(
            "test", uri="sqlite:///:memory:", warehouse=work.folder.as_uri()
        ) as catalog:
            catalog.create_namespace("lake")
            table = catalog.create_table("lake.t", old.schema)
            table.append(old)
            table.overwrite(new)
    bucket = request.getfixturevalue(store)
    for path, content in work.snapshot("lake").items():
        storage.write_bytes(f"{bucket}/lake/{path}", content)
    shutil.rmtree("lake")
    work.write("q.csv", "x,town\n1,Kew\n")
    for pattern in ("lake", "lake/t", f"lake/t/{inner}"):
        assert work.run(f"--reference {bucket}/{pattern}").predictions == ["new"]


def test_one_row_group_is_read_without_the_rest(s3, monkeypatch):
    values = np.random.default_rng(0).random(4_000_000)
    storage.write_bytes(
        f"{s3}/t.parquet", pd.DataFrame({"x": values}).to_parquet(row_group_size=100_000)
    )
    source = ParquetSource.open(storage.stamp(f"{s3}/t.parquet"))
    span, fetched, read_range = source.cut(1)[20], [], S3Store._read_range
    monkeypatch.setattr(
        S3Store, "_read_range", lambda *a: fetched.append(a[3] - a[2]) or read_range(*a)
    )
    read = np.concatenate([rows.table["x"] for rows in source.read({"x": "x"}, span)])
    assert np.array_equal(read, values[2_000_000:2_100_000])
    assert sum(fetched) < values.nbytes / 4


def test_listing_runs_past_one_page(s3):
    paths = [f"{s3}/many/{index:04}" for index in range(1005)]
    storage.at(s3).for_each(lambda path: storage.write_bytes(path, b"x"), paths)
    assert files_in(f"{s3}/many") == paths


def test_failed_request_is_not_called_damaged_data(work, s3, monkeypatch):
    def unavailable(_, file, start, stop):
        raise storage.StoreError(f"{file.path}: 503 Slow Down")

    sales = Sales(s3)
    monkeypatch.setattr(S3Store, "_read_range", unavailable)
    work.cli(f"run {sales.flags}").assert_failed(1, "503 Slow Down")


def test_beams_s3_options_are_used_and_never_published(work, s3, monkeypatch):
    sales = Sales(s3)
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        options = f"--s3_access_key_id tester --s3_secret_access_key {secret}"
        assert work.cli(f"run {sales.flags} {options}").status == 0
        assert secret.encode() not in storage.read_bytes(f"{s3}/out/manifest.json")
        assert work.cli(f"run {sales.flags}").status == 1
    storage.use_options({"s3_region_name": "us-east-1"})


def test_crash_at_each_request_of_publishing_is_recovered(work, bucket, monkeypatch, short_leases):
    for name, content in (("ref.csv", b"x,y\n1,a\n9,b\n"), ("q.csv", b"x\n1\n9\n")):
        storage.write_bytes(f"{bucket}/{name}", content)
    job = f"run --reference {bucket}/ref.csv --queries {bucket}/q.csv --target y -k 1 --overwrite"
    kind, states = type(storage.at(bucket)), set()
    assert issubclass(kind, ObjectStore)
    for step in itertools.count():
        folder = OutputFolder(f"{bucket}/out{step}")
        assert work.cli(f"{job} --output {folder.path} --split-size 1").status == 0
        old, calls, failures = folder.manifest(), itertools.count(), []

        def crashing(function, at=step, calls=calls, failures=failures):
            def request(store, *paths):
                if failures or ("/_work/" not in paths[-1] and next(calls) == at):
                    failures.append(paths)
                    raise storage.StoreError("connection lost")
                return function(store, *paths)

            return request

        with monkeypatch.context() as patch:
            for name in ("_copy", "_delete"):
                patch.setattr(kind, name, crashing(getattr(kind, name)))
            work.cli(f"{job} --output {folder.path}")
        if not failures:
            break
        left = folder.manifest()
        assert left is None or folder.holds(left.fingerprint)
        states.add(left == old)
        assert work.cli(f"{job} --output {folder.path}").status == 0
        listed = sorted(["manifest.json", *folder.manifest().paths])
        assert files_in(folder.path) == [f"{folder.path}/{path}" for path in listed]
    assert states == {True, False}


def test_killed_driver_blocks_the_next_only_for_one_term(work, s3, short_leases):
    sales = Sales(s3)
    command = [sys.executable, "-m", "knnscore", "run", *shlex.split(sales.flags)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: any("/receipts/" in path for path in files_in(f"{s3}/out")))
        process.kill()
    assert storage.stamp(f"{s3}/out/_work/run.lock")
    assert work.cli(f"run {sales.flags}").status == 0
    sales.assert_published()
    assert OutputFolder(f"{s3}/out").read_json("manifest.json")["parts_resumed"] > 0


def test_living_driver_keeps_the_next_out(work, s3, short_leases):
    sales = Sales(s3)
    with OutputFolder(f"{s3}/out").claim():
        work.cli(f"run {sales.flags}").assert_failed(1, "Another knnscore run")


def test_lease_has_one_holder_at_a_time(s3, short_leases):
    storage.write_bytes(f"{s3}/count", b"0")

    def add_one():
        with storage.at(s3).lock(f"{s3}/lock", wait=True):
            storage.write_bytes(f"{s3}/count", b"%d" % (int(storage.read_bytes(f"{s3}/count")) + 1))

    threads = [threading.Thread(target=add_one) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert storage.read_bytes(f"{s3}/count") == b"8"
