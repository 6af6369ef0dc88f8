"""Only finished data is swept up from a folder, and the log names the rest."""

import gzip

import pytest

from knnscore.errors import JobError
from knnscore.readers.listing import list_files

DATA = b"x\n1\n"
STRAYS = [
    *("a.csv.bak", "a.csv.BAK2", "a.csv.bak.1", "a.csv.old", "a.csv.orig", "a.csv~", "a.csv.~1~"),
    *("#a.csv#", "~$a.xlsx", ".a.csv.swp", "a.bak.csv", "a_backup.csv", "backup/a.csv"),
    *("a - Copy.csv", "a copy 2.csv", "Copy of a.csv", "a (Kim's conflicted copy 2027-01-02).csv"),
    *("b.csv.part", "b.csv.crdownload", "b.csv.tmp", "b.csv._COPYING_", "b.csv.download/b.csv"),
    *("README", "README.md", "readme.txt", "LICENSE", "a.csv.md5", "schema.json", "export.py"),
    *("_late.csv", "_temporary/0/part-0.csv"),
]


def found(pattern):
    files = list_files([str(pattern)], required=True, is_output=lambda *_: False)
    return [file.path.rpartition("/")[2] for file in files]


def test_run_reads_the_data_alone_and_names_the_rest_once(work):
    work.write("ref.csv", "x,y\n1,a\n")
    strays = ["a.csv.bak", "a.csv~", "b.csv.part", "_late.csv"]
    for name in ("a.csv", *strays, "_SUCCESS", ".a.csv.crc"):
        work.write(f"q/{name}", DATA)
    run = work.run("--queries q")
    assert run.predictions == ["a"]
    assert [run.stderr.count(f'"{name}"') for name in strays] == [1, 1, 1, 1]
    assert "_SUCCESS" not in run.stderr
    assert ".crc" not in run.stderr


@pytest.mark.parametrize("name", STRAYS)
def test_stray_is_passed_over_unless_named(work, caplog, name):
    work.write("q/a.csv", DATA)
    stray = work.write(f"q/{name}", "x\n2\n")
    assert found(work.folder / "q") == ["a.csv"]
    assert f'"{name.partition("/")[0]}"' in caplog.text
    assert found(stray) == [stray.name]


@pytest.mark.parametrize(
    "name",
    [
        "0.part",
        "000000_0",
        "a.csv.1",
        "a (1).csv",
        "a_old.csv",
        "b copy.csv",
        "license.csv",
        "b.txt",
    ],
)
def test_data_with_an_odd_name_is_read(work, caplog, name):
    work.write("q/a.csv", DATA)
    work.write(f"q/{name}", DATA + b"2\n")
    assert found(work.folder / "q") == sorted(["a.csv", name])
    assert not caplog.text


@pytest.mark.parametrize("pattern", ["q", "q/day=1", "q/*/*.csv"])
def test_spark_stream_gives_only_its_committed_files(work, pattern):
    for batch, name in (("9.compact", "a"), ("10", "b")):
        work.write(f"q/_spark_metadata/{batch}", f'v1\n{{"path":"file:///q/day=1/{name}.csv"}}')
    for name in "abc":
        work.write(f"q/day=1/{name}.csv", DATA)
    assert found(work.folder / pattern) == ["a.csv", "b.csv"]


def test_folder_is_a_backup_only_by_a_backups_name(work):
    for name in ("day=1/a", "day=1.bak/b", "host=x.old/c", "notes/d"):
        work.write(f"q/{name}.csv", DATA)
    assert found(work.folder / "q") == ["a.csv", "c.csv", "d.csv"]


def test_second_download_or_compressed_copy_counts_once(work):
    for name in ("a.csv", "a (1).csv", "a.csv.1"):
        work.write(f"q/{name}", DATA)
    work.write("q/a.csv.gz", gzip.compress(DATA))
    assert found(work.folder / "q") == ["a.csv"]
    assert found(work.folder / "q/*.gz") == ["a.csv.gz"]


def test_folder_of_strays_says_so_and_a_glob_can_ask_for_them(work):
    work.write("q/a.csv.bak", DATA)
    with pytest.raises(JobError, match=r'Passed over: "a\.csv\.bak"'):
        found(work.folder / "q")
    assert found(work.folder / "q/*.bak") == ["a.csv.bak"]
