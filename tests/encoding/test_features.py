"""Features that are not plain numbers: categories, booleans, dates and vectors."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import knnscore
from oracle import nearest


def distances(run):
    return run.column("neighbor_distances")


@pytest.mark.parametrize(("metric", "both"), [("l1", 1.5), ("l2", 1.25**0.5)])
def test_differing_category_adds_as_much_as_a_whole_range(work, metric, both):
    reference = "x,town,y\n0,Ayr,a\n10,Ely,b\n"
    queries = "x,town\n0,Ayr\n0, Ely\n5,Rye\n"
    run = work.score(reference, queries, f"--scale minmax --metric {metric} -k 2 --neighbors")
    assert distances(run) == [[0, 2 if metric == "l1" else 2**0.5], [1, 1], [both, both]]


def test_only_empty_and_question_mark_are_gaps_in_a_category(work):
    reference = "area,y\nNA,a\nEU,b\nEU,c\nNone,d\n"
    run = work.score(reference, "area,n\nNA,1\n?,1\n,1\nNone,1\n", "--max-rejected 1")
    assert (run.predictions, run.reasons) == (["a", "d"], ['missing value in "area"'] * 2)
    run = work.run("--missing impute --overwrite")
    assert (run.predictions, run.manifest["scaling"]["area"]["fill"]) == (list("abbd"), "EU")


def test_codes_are_categories_when_declared_or_typed_as_text(work):
    work.write("ref.parquet", {"zip": ["98001", "98199"], "y": ["a", "b"]})
    run = work.score("zip,y\n98001,a\n98199,b\n", "zip\n98199.0\n98198\n", "--neighbors")
    assert distances(run) == [[0], [1]]
    for flags in ("--categorical ZIP", "--reference ref.parquet"):
        assert work.run(f"{flags} --overwrite").predictions == ["b", "a"]


def test_ten_thousand_categories_take_one_dimension():
    random = np.random.default_rng(0)
    codes, x = random.integers(10_000, size=30_300), random.random(30_300)
    table = pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": x, "y": 0.5})
    model = knnscore.Model.fit(table[300:], target="y", metric="l1", scale="none", neighbors=True)
    direct = (codes[:300, None] != codes[300:]) + np.abs(x[:300, None] - x[300:])
    found = model.score(table[:300]).predictions
    assert np.array_equal(np.stack(found.neighbor_ids), np.argsort(direct, kind="stable")[:, :5])
    assert np.array_equal(np.stack(found.neighbor_distances), np.sort(direct)[:, :5])


def test_feature_weights_multiply_scaled_numbers_and_mismatches(work):
    flags = "--scale minmax --metric l1 --neighbors --feature-weights 'X=2, town=0.25,z=0'"
    run = work.score("x,town,z,y\n0,Ayr,0,a\n10,Ely,9,b\n", "x,town,z\n1,Ely,9\n", flags)
    assert (run.predictions, distances(run)) == (["a"], [[0.45]])
    run = work.run("--feature-weights towne=2 --output other")
    run.assert_failed(2, '"towne"', "--feature-weights", 'nearest column is "town"')


@pytest.mark.parametrize(
    ("column", "flags", "phrase"),
    [
        (["a", "b", "a"], "--metric cosine", "no cosine distance"),
        (["a", "b", "3"], "", "--categorical"),
        (["$5", "$6", "$7"], "", "not plain numbers"),
        ([f"name {row}" for row in range(100)], "", "identifier"),
        ([None, None, None], "", "no value"),
    ],
)
def test_doubtful_feature_asks(work, column, flags, phrase):
    table = {"odd": column, "y": "a"}
    work.score(table, table, flags).assert_failed(2, '"odd"', phrase)


def test_booleans_are_one_and_zero_however_they_are_stored(work):
    work.write("ref.parquet", {"pool": [True, False], "y": ["yes", "no"]})
    work.score("pool,y\nTrue,yes\nfalse,no\n", "pool\nTRUE\n0\nmaybe\n", "")
    for reference in ("ref.csv", "ref.parquet"):
        run = work.run(f"--reference {reference} --max-rejected 1 --overwrite")
        assert (run.predictions, run.reasons) == (["yes", "no"], ['not true or false in "pool"'])


@pytest.mark.parametrize(
    "written",
    [
        "2027-03-14",
        "2027/3/14",
        "20270314T000000",
        "2027-03-14 02:00:00+02:00",
        "2027-03-14T00:00:00.000Z",
        "14.03.2027",
        "3/14/2027 12:00 AM",
        "14 Mar 2027",
        "March 14, 2027",
    ],
)
def test_dates_are_seconds_however_they_are_written(work, written):
    work.write("ref.parquet", {"sold": [dt.date(2027, 3, 13)], "y": ["a"]})
    work.write("stamp.parquet", {"sold": pa.array([dt.datetime(2027, 3, 13)], "timestamp[ns]")})
    table, flags = {"sold": [written], "y": "a"}, "--neighbors --time-zone UTC"
    assert distances(work.score(table, table, f"{flags} --queries stamp.parquet")) == [[86_400]]
    assert distances(work.run("--neighbors --reference ref.parquet --overwrite")) == [[86_400]]


def test_date_that_reads_two_ways_asks_unless_the_reference_shows_the_order(work):
    queries = "sold\n03/02/2027\n"
    run = work.score("sold,y\n01/02/2027,feb\n01/03/2027,mar\n", queries, "")
    run.assert_failed(2, '"01/02/2027"', "--date-order")
    assert work.run("--date-order dmy").predictions == ["feb"]
    assert work.run("--date-order mdy --overwrite").predictions == ["mar"]
    assert work.score("sold,y\n02/01/2027,feb\n03/13/2027,mar\n", queries, "").predictions == [
        "mar"
    ]


@pytest.mark.parametrize("written", ["2027-02-30", "2027-13-01", "1/2/27", "soon"])
def test_impossible_date_is_set_aside(work, written):
    run = work.score("sold,y\n2027-01-01,a\n", f"sold\n{written}\n", "--max-rejected 1")
    assert run.reasons == ['not a date in "sold"']


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_list_column_is_an_unscaled_vector_and_a_wrong_length_is_set_aside(work, metric):
    vectors = np.random.default_rng(0).normal(size=(340, 24)).astype(np.float32) * np.arange(1, 25)
    fixed = pa.FixedSizeListArray.from_arrays(vectors[40:].ravel(), 24)
    work.write("ref.parquet", {"embedding": fixed, "y": ["a"] * 300})
    work.write("q.parquet", {"embedding": [[1.0] * 23, None, [None] * 24, *vectors[:40].tolist()]})
    run = work.cli(
        "run --reference ref.parquet --queries q.parquet --output out --target y --neighbors "
        f"--max-rejected 1 --metric {metric}"
    )
    expected = nearest(vectors[40:], vectors[:40], 5, metric)
    assert [distances(run), run.column("neighbor_ids")] == [part.tolist() for part in expected]
    assert run.reasons == ['length is not 24 in "embedding"', *['missing value in "embedding"'] * 2]


def test_numbers_beside_a_vector_are_still_scaled():
    reference = pd.DataFrame({"v": [[0.0, 0.0], [30.0, 40.0]], "x": [0, 1000], "y": ["a", "b"]})
    queries = pd.DataFrame({"v": [[3.0, 4.0]], "x": [500]})
    for scale, expected in ((None, 7.5), ("minmax", 0.7)):
        model = knnscore.Model.fit(
            reference, target="y", k=1, metric="l1", scale=scale, neighbors=True
        )
        assert model.score(queries).predictions.neighbor_distances[0] == pytest.approx([expected])


def test_query_file_whose_type_cannot_be_the_features_kind_is_named(work):
    work.write("q.parquet", {"x": [dt.date(2027, 1, 1)]})
    work.score("x,y\n1,a\n", "", "--queries q.parquet").assert_failed(
        2, "q.parquet", '"x"', "date32"
    )


@pytest.mark.parametrize("form", ["[{}, {}]", "[{} {}]", "[ {}\n  {} ]", "{{{},{}}}", "({}, {})"])
def test_vector_written_as_text_is_a_vector(work, form):
    reference = {"v": [form.format(0.1, 0.2), form.format("3.1e0", 4.2)], "y": ["near", "far"]}
    queries = {"v": [form.format(3.1, 4.2), "[1]", "[0.1 ... 0.2]", None], "n": 1}
    run = work.score(reference, queries, "-k 2 --neighbors --max-rejected 1")
    assert (run.predictions, distances(run)) == (["far"], [[0, pytest.approx(5)]])
    assert run.reasons == ['length is not 2 in "v"', 'not a vector in "v"', 'missing value in "v"']
