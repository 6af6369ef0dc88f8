import os

import pytest

from knnscore import storage

REFERENCE = "x,y\n1,a\n9,b\n"


@pytest.mark.parametrize("pattern", ["q", "'q/*'", "'q/**'", "'q/**/*.*'", "q --queries 'q/*/*'"])
def test_markers_are_ignored_and_partitions_are_columns(work, pattern):
    work.write("ref.csv", REFERENCE)
    work.write("q/day=2027-01-02/town=St%20Ives/part-0.parquet", {"x": [1]})
    work.write("q/day=2027-01-03/town=__HIVE_DEFAULT_PARTITION__/part-0.csv", "x\n9\n")
    for marker in ("_SUCCESS", "day=2027-01-02/.part-0.parquet.crc", "_temporary/0/part-1.csv"):
        work.write(f"q/{marker}", "x\n1\n")
    run = work.run(f"--queries {pattern} --keep day,town")
    assert run.table().select(["day", "town", "prediction"]).to_pydict() == {
        "day": ["2027-01-02", "2027-01-03"],
        "town": ["St Ives", None],
        "prediction": ["a", "b"],
    }


def test_partition_is_a_feature_or_target_only_when_named(work):
    work.write("ref/year=1/y=a/0.csv", "x\n1\n")
    work.write("ref/year=9/y=b/0.parquet", {"x": [2]})
    work.write("q.csv", "x,year\n1,9\n")
    assert work.run("--reference ref").predictions == ["a"]
    assert work.run("--reference ref --features x,year --overwrite").predictions == ["b"]


@pytest.mark.parametrize("role", ["--queries", "--reference"])
@pytest.mark.parametrize("odd", [0, 2])
def test_feature_absent_from_one_file_names_both(work, role, odd):
    for name in ("ref.csv", "q.csv", *(f"many/{index}.csv" for index in range(4))):
        work.write(name, "x,floor_area,y\n1,2,a\n")
    work.write(f"many/{odd}.csv", "x,y\n1,a\n")
    work.run(f"{role} many").assert_failed(2, f"many/{odd}.csv", 'no column "floor_area"')


def test_absent_column_suggests_the_nearest(work):
    run = work.score("x,floor_area,y\n1,2,a\n", "x,floor area\n1,2\n", "")
    run.assert_failed(2, 'Its nearest column is "floor area"')


def test_two_columns_with_one_name_are_refused(work):
    work.score(REFERENCE, "x,x\n1,2\n", "").assert_failed(2, "q.csv", 'two columns named "x"')


def test_every_pattern_must_match(work):
    work.write("ref.csv", REFERENCE)
    work.write("q.csv", "x\n1\n")
    work.run("--queries q.csv --queries 'new/*.csv'").assert_failed(2, "new/*.csv")


@pytest.mark.parametrize("content", [None, "", "x\n", "x\n\n,\n"])
def test_empty_night_fails_unless_allowed(work, content):
    work.write("ref.csv", REFERENCE)
    if content is not None:
        work.write("q.csv", content)
    work.run().assert_failed(2 if content is None else 3, "q.csv")
    run = work.run("--allow-empty")
    assert run.metrics["rows"]["read"] == 0
    assert (run.predictions, run.reasons) == ([], [])


def test_empty_file_among_others_is_mentioned(work):
    work.write("ref.csv", REFERENCE)
    work.write("q/0.csv", "")
    work.write("q/1.csv", "x\n1\n")
    run = work.run("--queries q")
    assert run.predictions == ["a"]
    assert "q/0.csv" in run.stderr


def test_folder_with_brackets_is_not_a_pattern(work):
    work.write("ref.csv", REFERENCE)
    work.write("q [new]/a.csv", "x\n9\n")
    assert work.run("--queries 'q [new]/*.csv'").predictions == ["b"]


def test_file_reached_by_two_paths_is_read_once(work):
    work.write("ref.csv", REFERENCE)
    work.write("q/a.csv", "x\n9\n")
    os.symlink("a.csv", "q/latest.csv")
    assert work.run("--queries q").predictions == ["b"]


def test_pipe_is_refused_rather_than_waited_on(work):
    work.write("ref.csv", REFERENCE)
    os.mkfifo("q.csv")
    work.run().assert_failed(2, "q.csv is not a regular file")


def test_resolver_agrees_with_real_path(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").touch()
    (tmp_path / "folder").symlink_to("data")
    (tmp_path / "data/b.csv").symlink_to("a.csv")
    resolve = storage.resolver()
    for name in ("data/a.csv", "folder/a.csv", "folder/b.csv", "folder/../data/./a.csv"):
        assert resolve(f"{tmp_path}/{name}") == str(tmp_path.resolve() / "data/a.csv")


@pytest.mark.parametrize("reference", ["age=30/r.csv", "age=30", "'age=*/*.csv'"])
def test_files_own_column_outranks_a_folder_of_its_name(work, reference):
    work.write("age=30/r.csv", "x,age,y\n1,20,a\n2,70,b\n")
    work.write("age=30/q.txt", "x,age\n1,69\n").rename("q.csv")
    assert work.run(f"--reference {reference}").predictions == ["b"]


def test_folder_above_the_given_path_is_a_column_only_on_request(work):
    work.write("ref.csv", "x,age,y\n1,20,a\n2,70,b\n")
    work.write("age=69/y=a/q/0.csv", "x\n1\n")
    work.run("--queries age=69/y=a/q").assert_failed(2, 'no column "age"')
    run = work.run("--queries age=69/y=a/q --features x,age")
    assert (run.predictions, run.metrics["rows"]["labelled"]) == (["b"], 0)


@pytest.mark.parametrize("queries", ["q/day=2027-01-02", "q/day=2027-01-02/0.csv"])
def test_one_days_folder_still_gives_its_day(work, queries):
    work.write("ref.csv", REFERENCE)
    work.write("q/day=2027-01-02/0.csv", "x\n1\n")
    assert work.run(f"--queries {queries} --keep day").column("day") == ["2027-01-02"]


@pytest.mark.parametrize("name", [b"caf\xe9.csv", b"caf\xe9/a.csv"])
@pytest.mark.parametrize("outright", [False, True])
def test_name_that_is_not_utf8_is_spelled_out(work, name, outright):
    work.write("ref.csv", REFERENCE)
    path = work.write(f"q/{os.fsdecode(name)}", "x\n1\n")
    run = work.run(f"--queries {path if outright else 'q'}")
    run.assert_failed(2, r"caf\xe9", "not UTF-8", "Rename")
