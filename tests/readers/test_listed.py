"""A job is already done only if its input files still hold what they held."""

import os

import pytest

from knnscore.readers import listed


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_replacement_of_the_same_size_and_time_is_noticed(work, monkeypatch, is_large, in_place):
    if is_large:
        monkeypatch.setattr(listed, "_CHECKSUMMED_BYTES", 0)
    assert work.score("x,y\n1,a\n9,b\n", "x\n1\n", "").predictions == ["a"]
    assert "already done" in work.run().stdout
    before = os.stat("q.csv")
    work.write("q.csv" if in_place else "new.csv", "x\n9\n").replace("q.csv")
    os.utime("q.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert work.run().status == 2
    assert work.run("--overwrite").predictions == ["b"]


def test_chmod_and_a_hard_link_change_nothing(work):
    work.score("x,y\n1,a\n", "x\n1\n", "")
    os.chmod("q.csv", 0o400)
    os.link("ref.csv", "kept.csv")
    assert "already done" in work.run().stdout
