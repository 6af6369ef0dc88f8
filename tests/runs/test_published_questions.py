"""Comparables, mixed tables and intervals, on public tables as they are published."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder

import knnscore


def test_king_county_is_valued_from_earlier_sales_in_the_same_zipcode(work, published_data):
    path = published_data / "tables/kc_house_data.csv"
    run = work.run(
        f"--reference {path} --queries {path} --target price --task regression --id id -k 5 "
        "--scale minmax --match zipcode --before date --exclude-self --neighbors"
    )
    sales = pd.read_csv(path, dtype={"id": str})
    features = sales.drop(columns=["id", "date", "price", "zipcode"])
    scaled = (features - features.min()) / (features.max() - features.min())
    expected = {}
    for _, area in sales.groupby("zipcode"):
        distances = cdist(scaled.loc[area.index], scaled.loc[area.index])
        ids, dates = area.id.to_numpy(str), area.date.to_numpy(str)
        distances[(dates >= dates[:, None]) | (ids == ids[:, None])] = np.inf
        for index, row in zip(area.index, distances, strict=True):
            best = [column for column in np.argsort(row, kind="stable")[:5] if row[column] < np.inf]
            if best:
                expected[index] = ids[best].tolist(), row[best].tolist()
    found = zip(run.column("neighbor_ids"), run.column("neighbor_distances"), strict=True)
    assert list(found) == [expected[index] for index in sorted(expected)]
    assert run.metrics["abstained"] == run.metrics["rows"]["rejected"] == 108
    assert sum(count < 5 for count in run.column("neighbor_count")) == 280


ADULT = [f"c{index}" for index in range(15)]
MIXED = {
    "adult.data": (
        "c14",
        f"--columns {','.join(ADULT)}",
        {"names": ADULT, "skipinitialspace": True, "na_values": "?"},
    ),
    "penguins.csv": ("species", "", {}),
    "california_housing.csv": ("median_house_value", "--task regression", {}),
}


@pytest.mark.parametrize("name", MIXED)
@pytest.mark.parametrize(("power", "factor"), [(1, 0.5), (2, 0.5**0.5)])
def test_mixed_table_has_the_distances_of_scaled_one_hot_columns(
    work, published_data, name, power, factor
):
    path, (target, flags, options) = published_data / "tables" / name, MIXED[name]
    run = work.run(
        f"--reference {path} --queries {path} --target {target} {flags} -k 5 --scale minmax "
        f"--metric l{power} --missing impute --neighbors"
    )
    features = pd.read_csv(path, **options).drop(columns=target)
    numeric = features.select_dtypes("number").columns
    one_hot = OneHotEncoder(sparse_output=False), FunctionTransformer(lambda X: X * factor)
    points = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), MinMaxScaler()), numeric),
        (
            make_pipeline(SimpleImputer(strategy="most_frequent"), *one_hot),
            features.columns.drop(numeric),
        ),
    ).fit_transform(features)
    step = len(points) // 300
    expected = (
        NearestNeighbors(p=power, algorithm="ball_tree").fit(points).kneighbors(points[::step])[0]
    )
    assert run.metrics["rows"]["scored"] == len(features)
    np.testing.assert_allclose(run.column("neighbor_distances")[::step], expected, atol=1e-12)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("name", "target"), [("california_housing.csv", "median_house_value"), ("CASP.csv", '# "RMSD"')]
)
def test_ninety_percent_intervals_cover_held_out_rows(published_data, name, target, weights):
    table = pd.read_csv(published_data / "tables" / name)
    for seed in range(3):
        held_out = table.sample(frac=0.2, random_state=seed)
        model = knnscore.Model.fit(
            table.drop(held_out.index),
            target=target,
            task="regression",
            weights=weights,
            missing="impute",
            interval=0.9,
        )
        assert 0.88 <= model.score(held_out).metrics["coverage"] <= 0.92
