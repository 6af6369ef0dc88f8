import errno
import os

import pytest

from knnscore import storage


@pytest.mark.parametrize("has_links", [True, False])
def test_copy_is_a_link_where_it_can_be_and_outlives_its_source(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    source, copy = tmp_path / "a", tmp_path / "new/b"
    source.write_bytes(b"rows")
    for _ in range(2):
        storage.at(str(source)).copy(str(source), str(copy))
    assert source.samefile(copy) == has_links
    source.unlink()
    assert {path.name: path.read_bytes() for path in copy.parent.iterdir()} == {"b": b"rows"}


def test_download_gives_the_stamped_version_or_nothing(tmp_path):
    storage.write_bytes(path := f"{tmp_path}/a", b"old")
    stamp = storage.stamp(path)
    storage.at(path).download(stamp, f"{tmp_path}/got/b")
    storage.write_bytes(path, b"newer")
    with pytest.raises(storage.StoreError, match="changed"):
        storage.at(path).download(stamp, f"{tmp_path}/got/c")
    assert {one.name: one.read_bytes() for one in (tmp_path / "got").iterdir()} == {"b": b"old"}
