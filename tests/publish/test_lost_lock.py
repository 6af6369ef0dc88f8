"""A run that stalls until its lock is taken over changes nothing more."""

import itertools
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from knnscore import KnnscoreError, storage
from knnscore.publish.commit import commit, finish_interrupted
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import to_bytes
from knnscore.storage import FileStamp, lease
from knnscore.storage.local import LocalStore
from knnscore.storage.objects import ObjectStore

FOLDER = OutputFolder("mem://bucket/out")
STAGE = FOLDER.stage("a" * 24)
PARTS = [f"predictions/part-000000-{index:06}.parquet" for index in range(3)]
MANIFEST = {
    "format_version": 1,
    "versions": {"knnscore": "0"},
    "fingerprint": "new",
    "files": [{"path": path, "size": 3} for path in PARTS],
}


class Bucket(ObjectStore):
    """Objects in a dict, one request at a time. Calls `after_change` after each change."""

    def __init__(self):
        self.objects, self.swaps, self.after_change = {}, [], lambda: None

    def for_each(self, action, paths):
        for path in paths:
            action(path)

    def _head(self, path):
        content = self.objects.get(path)
        return None if content is None else FileStamp(path, len(content), content.hex())

    def read(self, path):
        return self.objects.get(path)

    def swap(self, path, version, content):
        self.swaps.append(path)
        if version != (self.objects[path].hex() if path in self.objects else None):
            return None
        self.objects[path] = content
        return content.hex()

    def _list(self, prefix, *, recursive):
        found = set()
        for path in [path for path in self.objects if path.startswith(prefix)]:
            name, deeper, _ = path.removeprefix(prefix).partition("/")
            found.add(f"{prefix}{name}/" if deeper and not recursive else self.stamp(path))
        return iter(found)

    def _read_range(self, file, start, stop):
        return self.objects[file.path][start:stop]

    def _upload(self, local_path, path):
        self.objects[path] = Path(local_path).read_bytes()
        self.after_change()

    def _copy(self, source, destination):
        self.objects[destination] = self.objects[source]
        self.after_change()

    def _delete(self, path):
        self.objects.pop(path, None)
        if not path.endswith(".lock"):
            self.after_change()


@pytest.fixture
def clocks(monkeypatch):
    now = {"monotonic": 0.0, "wall": 0.0}
    fake = SimpleNamespace(monotonic=lambda: now["monotonic"], time=lambda: now["wall"])
    monkeypatch.setattr(lease, "time", fake)
    monkeypatch.setattr(lease, "_RENEWALS_PER_TERM", 0.01)
    return now


def staged_bucket(monkeypatch):
    bucket = Bucket()
    bucket.objects |= {STAGE.path(path): b"new" for path in PARTS}
    bucket.objects |= {f"{FOLDER.path}/rejected/part-000000-000000.parquet": b"old"}
    bucket.objects |= {f"{FOLDER.work}/run-{'b' * 24}/{path}": b"old" for path in PARTS}
    monkeypatch.setattr(storage, "at", lambda path: bucket)
    return bucket


def publish(folder):
    commit(folder, STAGE, MANIFEST)
    folder.clear_work()


def take_over_an_interrupted_run(folder):
    folder.write(STAGE.path("manifest.json"), to_bytes(MANIFEST))
    finish_interrupted(folder)
    folder.adopt(STAGE, "launch")


@pytest.mark.parametrize("work", [publish, take_over_an_interrupted_run])
@pytest.mark.parametrize("lock", ["run.lock", "change.lock"])
@pytest.mark.parametrize("clock", ["monotonic", "wall"], ids=["set back", "suspended"])
def test_stall_after_any_request_changes_nothing_more(monkeypatch, clocks, work, lock, clock):
    refusals = []
    for moment in itertools.count():
        bucket, changes, left = staged_bucket(monkeypatch), itertools.count(), {}

        def stall(bucket=bucket, changes=changes, moment=moment, left=left):
            if next(changes) == moment:
                clocks[clock] += 31
                bucket.objects[f"{FOLDER.work}/{lock}"] = b"another run"
                left.update(bucket.objects)

        bucket.after_change = stall
        try:
            with FOLDER.claim() as claimed, claimed.changing() as held:
                work(held)
        except KnnscoreError as error:
            refusals.append(str(error))
        if not left:
            break
        assert bucket.objects[f"{FOLDER.work}/{lock}"] == b"another run"
        assert without_locks(bucket.objects) == without_locks(left)
    assert len(refusals) == moment - 1 > 10
    assert all("lost its lock" in refusal for refusal in refusals)


def without_locks(objects):
    return {path: content for path, content in objects.items() if not path.endswith(".lock")}


@pytest.mark.parametrize(("stall", "renewals"), [(0, 0), (31, 1)])
def test_lease_that_nobody_took_is_renewed_only_when_in_doubt(monkeypatch, clocks, stall, renewals):
    bucket = staged_bucket(monkeypatch)
    with FOLDER.changing() as held:
        clocks["monotonic"] += stall
        publish(held)
        assert len(bucket.swaps) == 1 + renewals
    assert FOLDER.holds("new")


def test_local_run_stops_once_its_lock_file_is_deleted(tmp_path):
    (tmp_path / "kept").write_text("")
    with LocalStore().lock(f"{tmp_path}/work/lock", wait=False) as held:
        shutil.rmtree(tmp_path / "work")
        with pytest.raises(storage.LockLost):
            held.remove(f"{tmp_path}/kept")
    assert (tmp_path / "kept").exists()
