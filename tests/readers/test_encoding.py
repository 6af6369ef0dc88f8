"""Each table has its own encoding, and following an error's advice gives the clean result."""

import pytest

REFERENCE = "town,y\nGenève,a\nZürich,b\n"
QUERIES = "town\nZürich\nGenève\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("side", ["reference", "query"])
def test_error_names_the_option_for_its_own_side(work, side, encoding):
    tables = {"reference": REFERENCE, "query": QUERIES}
    tables[side] = tables[side].encode(encoding)
    work.score(*tables.values(), "").assert_failed(2, f"--{side}-encoding, such as {encoding}")
    assert work.run(f"--reference ref.csv --{side}-encoding {encoding}").predictions == ["b", "a"]


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "utf-16-le"])
def test_one_encoding_for_both_never_garbles_a_utf8_side(work, encoding):
    run = work.score(REFERENCE + "\n", QUERIES.encode(encoding), f"--encoding {encoding}")
    run.assert_failed(2, "ref.csv", "--reference-encoding utf-8")
    run = work.run(f"--reference ref.csv --encoding {encoding} --reference-encoding utf-8")
    assert run.predictions == ["b", "a"]


def test_utf8_beyond_the_sample_is_not_garbled_either(work):
    queries = "town\n" + "Bern\n" * 50_000 + "Zürich\n"
    run = work.score(REFERENCE.encode("cp1252"), queries, "--encoding cp1252")
    run.assert_failed(3, "q.csv", "Zürich", "--query-encoding utf-8")


def test_folder_of_mixed_encodings_is_refused(work):
    work.write("ref.csv", REFERENCE)
    work.write("q/1.csv", QUERIES.encode("cp1252"))
    work.write("q/2.csv", QUERIES)
    work.run("--queries q --query-encoding cp1252").assert_failed(2, "2.csv", "convert")


def test_sides_own_option_settles_a_file_that_reads_both_ways(work):
    flags = "--reference ref.csv --reference-encoding cp1252"
    run = work.score("x,y\n1,Ã©\n".encode("cp1252"), "x\n1\n", flags)
    assert run.predictions == ["Ã©"]
