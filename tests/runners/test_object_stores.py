import gzip
import itertools
import json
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
from knnscore.storage import lease
from knnscore.storage.objects import Denied, ObjectStore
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


def test_beams_s3_options_are_used_and_never_published(work, s3, reconnect):
    sales = Sales(s3)
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    storage.write_bytes(f"{s3}/job.toml", b"k = 8")
    reconnect(AWS_SECRET_ACCESS_KEY="wrong")
    options = f"--s3_access_key_id tester --s3_secret_access_key {secret}"
    for command in ("check", "run"):
        assert work.cli(f"{command} {s3}/job.toml {sales.flags} {options}").status == 0
    assert work.cli(f"run {sales.flags}").status == 1
    reconnect(AWS_SECRET_ACCESS_KEY=secret)
    assert secret.encode() not in storage.read_bytes(f"{s3}/out/manifest.json")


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


@pytest.fixture
def manuals_bucket(s3_client, pytestconfig):
    """The manual's policy is put on the bucket, which is where SeaweedFS enforces one."""
    page = (pytestconfig.rootpath / "docs/object-stores.md").read_text()
    policy = json.loads(page.partition("```json")[2].partition("```")[0])
    for statement in policy["Statement"]:
        statement["Principal"] = "*"
    s3_client.create_bucket(Bucket="your-bucket")
    s3_client.put_bucket_policy(Bucket="your-bucket", Policy=json.dumps(policy))
    yield "s3://your-bucket"
    for found in s3_client.list_objects_v2(Bucket="your-bucket").get("Contents", ()):
        s3_client.delete_object(Bucket="your-bucket", Key=found["Key"])
    s3_client.delete_bucket(Bucket="your-bucket")


def test_job_runs_with_only_the_manuals_policy(work, manuals_bucket, reconnect):
    sales = Sales(manuals_bucket)
    flags = f"{sales.flags} --output {manuals_bucket}/scores"
    storage.write_bytes(f"{manuals_bucket}/private.csv", b"a,b,c\n1,2,3\n")
    reconnect(AWS_ACCESS_KEY_ID="scorer")
    store = storage.at(manuals_bucket)
    with pytest.raises(PermissionError):
        store._head(f"{manuals_bucket}/scores")
    with pytest.raises(storage.StoreError, match="AccessDenied"):
        storage.write_bytes(f"{manuals_bucket}/queries/3.csv", b"")
    assert work.cli(f"run {flags}").status == 0
    assert work.cli(f"run {flags} -k 3 --overwrite").status == 0
    sales.assert_published("scores", k=3)
    refused = work.cli(f"run {flags} --queries {manuals_bucket}/private.csv --overwrite")
    assert refused.status != 0
    assert "private.csv: An error occurred (403)" in refused.stderr
    store.remove(f"{manuals_bucket}/scores")
    assert files_in(f"{manuals_bucket}/scores") == []


def test_folder_is_found_where_only_its_inside_may_be_listed(work, bucket, monkeypatch):
    queries_in(work, bucket, {"q/a.csv": b"x\n1\n"})
    kind = type(storage.at(bucket))

    def only_inside(request):
        def guarded(store, path, **details):
            if not path.startswith((f"{bucket}/q/", f"{bucket}/out/")):
                raise Denied(f"{path}: 403")
            return request(store, path, **details)

        return guarded

    for name in ("_head", "_list", "_delete"):
        monkeypatch.setattr(kind, name, only_inside(getattr(kind, name)))
    job = f"run --reference ref.csv --target y -k 1 --queries {bucket}/q --output {bucket}/out"
    assert work.cli(job).status == 0
    with pytest.raises(Denied):
        storage.stamp(f"{bucket}/other.csv")


def test_copy_stays_in_the_store(s3, proxy):
    content = np.random.default_rng(0).bytes(20 << 20)
    storage.write_bytes(f"{s3}/a", content)
    storage.at(s3).copy(f"{s3}/a", f"{s3}/new/b")
    assert proxy.fetched == []
    assert storage.read_bytes(f"{s3}/a") == storage.read_bytes(f"{s3}/new/b") == content


@pytest.mark.parametrize("size", [0, 1, 9 << 20])
def test_download_gives_the_stored_bytes(bucket, tmp_path, size):
    content = np.random.default_rng(0).bytes(size)
    storage.write_bytes(f"{bucket}/a", content)
    storage.at(bucket).copy(f"{bucket}/a", f"{bucket}/b")
    storage.at(bucket).download(storage.stamp(f"{bucket}/b"), f"{tmp_path}/new/b")
    assert (tmp_path / "new/b").read_bytes() == content


def test_download_of_a_replaced_object_leaves_nothing(s3, tmp_path):
    storage.write_bytes(f"{s3}/a", b"old")
    stamp = storage.stamp(f"{s3}/a")
    storage.write_bytes(f"{s3}/a", b"new")
    with pytest.raises(storage.StoreError):
        storage.at(s3).download(stamp, f"{tmp_path}/new/a")
    assert list((tmp_path / "new").iterdir()) == []


def test_objects_with_gzip_content_encoding_are_read(work, s3, s3_client):
    parquet = pd.DataFrame({"x": [8]}).to_parquet()
    files = {
        "job.toml": b'reference = "ref.csv"\nqueries = "q"\ntarget = "y"\nk = 1',
        "ref.csv": b"x,y\n1,a\n9,b\n",
        "q/1.csv": b"x\n2\n",
        "q/2.parquet": parquet,
        "q/3.csv.gz": b"x\n3\n",
        "q/4.csv.gz": gzip.compress(b"x\n7\n"),
        "q/5_no_extension": parquet,
    }
    for name, content in files.items():
        s3_client.put_object(
            Bucket=s3[5:], Key=name, Body=gzip.compress(content), ContentEncoding="gzip"
        )
    run = work.cli(f"run {s3}/job.toml --output out --split-size 1")
    assert run.predictions == ["a", "b", "a", "b", "b"]


@pytest.mark.parametrize("name", ["q.csv", "q.parquet"])
def test_gzip_content_encoding_is_read_from_gcs(work, gs, gcs_client, name):
    work.write("ref.csv", "x,y\n1,a\n9,b\n")
    blob = gcs_client.bucket(gs[5:]).blob(name)
    blob.content_encoding = "gzip"
    content = work.write(name, "x\n8\n" if name == "q.csv" else {"x": [8]}).read_bytes()
    blob.upload_from_string(gzip.compress(content))
    assert work.run(f"--queries {gs}/{name}").predictions == ["b"]
