"""References that would give a wrong answer are put right or refused, and sound ones are not."""

import re

import numpy as np
import pandas as pd
import pytest

import knnscore

JOB = "run --reference ref.csv --queries q.csv --output out --target y --overwrite"


@pytest.fixture
def houses():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"area": random.uniform(40, 200, 300), "age": random.uniform(0, 30, 300)})
    return table.assign(y=3 * table.area - table.age + random.normal(0, 5, 300)).round(2)


def run(work, reference, queries, flags=""):
    work.write("ref.csv", reference)
    work.write("q.csv", queries)
    return work.cli(f"{JOB} {flags}")


def test_class_that_gaps_would_wipe_out_asks(work):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(1000), "z": random.random(1000), "y": "fine"})
    table.loc[:37, ["x", "z", "y"]] = [np.nan, 1.5, "fraud"]
    run(work, table, table[:1]).assert_failed(
        3, '38 of the 38 rows of the class "fraud"', "--missing impute"
    )
    assert work.cli(f"{JOB} --missing impute").predictions == ["fraud"]


def test_small_classes_that_lose_a_row_by_chance_do_not():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(4000), "y": [f"c{row // 2}" for row in range(4000)]})
    table.loc[random.random(4000) < 0.04, "x"] = np.nan
    assert len(knnscore.Model.fit(table, target="y").rejected) == table.x.isna().sum()


@pytest.mark.parametrize("column", ["age", "y"])
@pytest.mark.parametrize("value", ["-9999", "-999.9", "99999", "2147483647"])
def test_stand_in_for_a_gap_asks_and_the_advice_gives_the_clean_result(work, houses, column, value):
    clean = run(work, houses[1:], houses[:20]).predictions
    houses.loc[0, column] = float(value)
    work.write("ref.csv", houses)
    asked = work.cli(f"{JOB} --output asked")
    asked.assert_failed(2, f'"{column}"', f"--missing-values={value}")
    assert work.cli(f"{JOB} --missing-values={value}").predictions[1:] == clean[1:]


def test_real_extreme_is_kept_once_the_job_says_so(work, houses):
    houses.loc[0, "age"] = 9999
    assert run(work, houses, houses[:1], "--missing-values= -k 1").predictions == [houses.y[0]]


def test_stand_in_among_queries_is_not_scored_as_a_measurement(work, houses):
    queries = houses[:40].copy()
    queries.loc[0, "age"], queries.loc[1, "y"], queries.loc[2, "age"] = -9999, -9999, 99
    result = run(work, houses, queries)
    assert result.reasons == ['a stand-in for a gap in "age" (see --missing-values)']
    assert (result.metrics["rows"]["labelled"], result.metrics["unreadable_targets"]) == (38, 1)


def test_words_and_spellings_of_missing_values_are_gaps_in_any_kind_of_column(work):
    reference = "x,town,y\n1,Kew,a\n-9999.00,Kew,b\nUnknown,Kew,b\n2,unknown,b\n3,Kew,UNKNOWN\n"
    result = work.score(
        reference, "x,town\n2,Kew\n", "--missing-values=-9999,unknown --max-rejected 1"
    )
    assert (result.predictions, result.metrics["reference"]["used"]) == (["a"], 1)


def test_value_that_would_flatten_its_feature_asks(work, houses):
    houses.loc[0, "area"] = 1.5e9
    run(work, houses, houses[1:3]).assert_failed(2, '"area"', "1500000000", "--scale robust")
    assert work.cli(f"{JOB} --scale robust").status == 0


@pytest.mark.parametrize(
    "leak",
    [lambda y: 0.02 * y, lambda y: (0.2 * y).round(), lambda y: -np.log(y)],
    ids=["times", "rounded", "log"],
)
def test_feature_that_is_the_target_in_another_form_asks(work, houses, leak):
    clean = run(work, houses, houses[:9], "--output clean").predictions
    houses["fee"] = leak(houses.y)
    run(work, houses, houses[:9]).assert_failed(2, '"fee"', "--ignore", "--features")
    assert work.cli(f"{JOB} --ignore FEE").predictions == clean
    assert work.cli(f"{JOB} --features area,fee").status == 0


def test_feature_that_names_the_class_asks(work, houses):
    table = houses.assign(y=np.where(houses.y > 300, "dear", "cheap"), code=(houses.y > 300) * 7)
    run(work, table, table).assert_failed(2, '"code"', "--ignore")


def test_misspelt_ignore_is_an_error(work, houses):
    run(work, houses, houses, "--ignore aera").assert_failed(2, '"aera"', "--ignore", '"area"')


def test_file_exported_twice_counts_once(work, houses):
    houses["key"] = [f"h{row}" for row in range(300)]
    queries = houses[:20].assign(key="new", area=houses.area[:20] + 1)
    flags = "--id key --scale standard -k 3"
    clean = run(work, houses, queries, flags)
    predictions, scaling = clean.predictions, clean.manifest["scaling"]
    work.write("ref/a.csv", houses)
    work.write("ref/b.parquet", houses[:200])
    twice = work.cli(f"{JOB.replace('ref.csv', 'ref')} {flags}")
    assert (twice.predictions, twice.manifest["scaling"]) == (predictions, scaling)
    assert twice.metrics["reference"]["rejected_by_reason"] == {
        "repeats another row, id and all": 200
    }
    assert twice.column("key", "rejected_reference") == houses.key[:200].tolist()
    evaluated = work.cli("evaluate --reference ref --output evaluated --target y --id key")
    assert evaluated.metrics["rows"] == {
        "read": 500,
        "scored": 300,
        "rejected": 200,
        "labelled": 300,
    }


def test_rows_that_differ_in_anything_or_have_no_id_are_no_repeats(work):
    reference = "key,x,y\na,1,10\na,1,20\nb,1,10\n,1,40\n,1,40\n"
    assert work.score(reference, "key,x\nq,1\n", "--id key --task regression").predictions == [24]


@pytest.mark.parametrize("key", ["", "Sum", "Gesamt", None])
@pytest.mark.parametrize("rows", [8, 300])
def test_row_of_sums_is_rejected_from_the_reference_and_the_queries(work, houses, key, rows):
    table, flags = houses[:rows], "--split-size 2kB"
    if key is not None:
        table, flags = table.assign(key=[f"h{row}" for row in range(rows)]), f"{flags} --id key"
    clean = run(work, table, table, flags)
    predictions, mse = clean.predictions, clean.metrics["mse"]
    sums = pd.DataFrame([table.sum(numeric_only=True).round(2)])
    summed = pd.concat([table, sums if key is None else sums.assign(key=key)])
    result = run(work, summed, summed, flags)
    assert (result.predictions, result.metrics["mse"]) == (predictions, pytest.approx(mse))
    assert result.reasons == result.column("reason", "rejected_reference") == ["a row of totals"]


def test_sums_are_found_at_the_top_above_averages_and_in_memory(houses):
    sums, means = houses.sum().to_frame().T, houses.mean().to_frame().T
    partial = sums.assign(age=houses.age.mean())
    for parts, row in (([sums, houses], 0), ([houses, sums, means], 300), ([houses, partial], 300)):
        table = pd.concat(parts, ignore_index=True)
        assert knnscore.Model.fit(table, target="y").rejected.index.tolist() == [row]


@pytest.mark.parametrize("values", [[1, 2, 3], [1, 2, 4, 8, 16], [*range(50), 1000]])
def test_large_last_row_is_not_taken_for_sums(values):
    table = pd.DataFrame({"x": values, "y": np.array(values) * 1.5})
    assert knnscore.Model.fit(table, target="y", k=1).rejected.empty


@pytest.mark.parametrize(
    "form", ["USD {}0.50", "CHF {}1.9", "{}42 sqm", "{}m²", "{} widgets", "EUR{}"]
)
@pytest.mark.parametrize("column", ["x", "y"])
def test_amounts_with_a_currency_or_a_unit_ask(work, form, column):
    table = pd.DataFrame({"x": np.arange(60) % 20, "y": 0.5})
    table[column] = [form.format(1 + row % 20) for row in range(60)]
    run(work, table, table).assert_failed(2, f'"{column}"', "not plain numbers")


@pytest.mark.parametrize(
    "values", [["36 months", "60 months"], ["Zone 1", "Zone 2"], ["1Fam", "2fmCon"]]
)
def test_categories_with_digits_do_not(values):
    model = knnscore.Model.fit(pd.DataFrame({"x": values, "y": [0.5, 1.5]}), target="y", k=1)
    assert model.score(pd.DataFrame({"x": values})).predictions.prediction.tolist() == [0.5, 1.5]


def test_all_problems_come_in_one_message_and_a_stray_number_is_none(work):
    rows = range(400)
    table = {
        "serial": list(rows),
        "claims": ["1", "none", "2 to 4", "none"] * 100,
        "day": ["0", *["Monday"] * 399],
        "price": [f"${row % 7}" for row in rows],
        "y": [row % 2 for row in rows],
    }
    result = run(work, table, table)
    result.assert_failed(2, "4 problems", '"serial"', '"claims"', '"price"', "--task")
    assert '"day"' not in result.stderr
    assert (
        work.cli(f"{JOB} --ignore serial,price --categorical claims --task classification").status
        == 0
    )


def test_zoned_and_zoneless_times_ask(work):
    reference = "t,x,y\n2027-01-02T09:00+09:00,5,morning\n2027-01-02T15:00+09:00,1,afternoon\n"
    queries = "t,x\n2027-01-02 12:00,1\n"
    work.score(reference, queries, "--before t").assert_failed(2, '"t"', "--time-zone")
    assert work.run("--before t --time-zone Asia/Tokyo").predictions == ["morning"]
    assert work.run("--before t --time-zone UTC --overwrite").predictions == ["afternoon"]
    mixed = work.score(f"{reference}2027-01-01,9,eve\n", queries, "--before t --output mixed")
    mixed.assert_failed(2, "Some times", "--time-zone")
    work.run("--time-zone Tokio --output bad").assert_failed(2, "--time-zone", "Tokio")


def test_typed_time_without_a_zone_follows_the_zones_summer_time():
    reference = pd.DataFrame({"t": pd.to_datetime(["2027-07-01 10:00Z"]), "y": "a"})
    model = knnscore.Model.fit(
        reference, target="y", k=1, scale="none", neighbors=True, time_zone="Europe/Zurich"
    )
    queries = pd.DataFrame({"t": pd.to_datetime(["2027-07-01 12:00"])})
    assert model.score(queries).predictions.neighbor_distances[0].tolist() == [0]


def test_ames_is_told_to_impute_first_and_needs_little_else(work, published_data):
    path = published_data / "tables/AmesHousing.csv"
    job = (
        f"run --reference {path} --queries {path} --output out --target SalePrice --task regression"
    )
    result = work.cli(job)
    result.assert_failed(3, '"Order"', '"PID"')
    assert re.findall(r"--[a-z-]+(?: impute)?", result.stderr)[0] == "--missing impute"
    assert work.cli(f"{job} --ignore Order,PID --missing impute").metrics["rows"]["scored"] == 2930


def test_fraud_table_is_told_of_all_its_columns_at_once(work, published_data):
    path = published_data / "tables/fraud_oracle.csv"
    result = work.cli(f"check --reference {path} --queries {path} --target FraudFound_P")
    result.assert_failed(2, "3 problems", '"PastNumberOfClaims"', '"PolicyNumber"', "--task")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tables/kc_house_data.csv", "--target price --task regression --id id"),
        ("tables/Skin_NonSkin.txt", "--target skin --task classification"),
        ("tables/CASP.csv", "--target RMSD"),
        ("tables/california_housing.csv", "--target median_house_value --task regression"),
        ("tables/penguins.csv", "--target species"),
        ("classic/breast_cancer.csv", "--target target --task classification"),
        (
            "tables/adult.data",
            f"--columns {','.join('abcdefghijklmny')} --target y --missing impute",
        ),
        (
            "tables/mnist_test.csv.gz",
            f"--columns y,{','.join(f'p{n}' for n in range(784))} --target y --task classification",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_published_tables_raise_no_false_alarm(work, published_data, name, flags):
    result = work.cli(f"fit --reference {published_data / name} --output out {flags}")
    assert all("missing value" in why for why in result.metrics["reference"]["rejected_by_reason"])
