"""Any mix of settings gives what a direct count over all rows gives, in one shard or in many."""

import numpy as np
import pandas as pd
import pytest

import knnscore
from knnscore.targets.regression import Regression


def table(random, rows):
    """Few different values, so that there are identical rows, ties and repeated ids."""
    levels = int(random.choice([2, 5, 1000]))
    return pd.DataFrame(
        {
            "key": [f"k{key}" for key in random.integers(random.choice([6, rows * 3]), size=rows)],
            "a": random.integers(levels, size=rows) / 4,
            "b": random.integers(levels, size=rows) / 2,
            "c": random.choice(["u", "v"], rows),
            "group": random.choice(["p", "q", "r"], rows),
            "day": random.integers(6, size=rows),
            "w": 1 + random.permutation(rows) / 256,
            "amount": random.permutation(rows) + 0.5,
            "label": random.choice(["ash", "elm", "oak"], rows),
        }
    )


def draw_settings(random):
    def maybe(**options):
        return options if random.random() < 0.35 else {}

    task = {"target": "amount", **maybe(aggregate="median")}
    if random.random() < 0.5:
        task = {"target": "label", "probabilities": True, **maybe(class_weights="balanced")}
    return {
        "features": "a,b,c",
        "metric": "l1",
        "scale": "none",
        "neighbors": True,
        "k": int(random.choice([1, 3, 12])),
        "weights": str(random.choice(["uniform", "distance"])),
        "id": "key",
        "exclude_self": bool(random.random() < 0.6),
        **task,
        **maybe(ties="earlier"),
        **maybe(match="group"),
        **maybe(before="day"),
        **maybe(max_distance=0.75),
        **maybe(row_weight="w"),
    }


def without_repeats(reference, settings):
    named = (settings.get(key) for key in ("target", "match", "before", "row_weight"))
    return reference.drop_duplicates(["key", "a", "b", "c", *filter(None, named)])


def counted_directly(reference, query, settings):
    """The rows that count, nearest first, with the weight of each. None if there is none."""
    gaps = (reference.a - query.a).abs() + (reference.b - query.b).abs() + (reference.c != query.c)
    rows = reference.assign(distance=gaps, weight=reference.w if "row_weight" in settings else 1.0)
    if "class_weights" in settings:
        rows["weight"] = rows.weight / rows.groupby("label").weight.transform("sum")
    rows = rows[
        ((rows.key != query.key) | (not settings["exclude_self"]))
        & ((rows.group == query.group) | ("match" not in settings))
        & ((rows.day < query.day) | ("before" not in settings))
        & (rows.distance <= settings.get("max_distance", np.inf))
    ].sort_values("distance", kind="stable")
    if rows.empty:
        return None
    k = min(settings["k"], len(rows))
    last = rows.distance.iloc[k - 1]
    rows = rows[:k] if "ties" in settings else rows[rows.distance <= last]
    tied = rows.distance == last
    weights = rows.weight * np.where(tied, (k - (~tied).sum()) / tied.sum(), 1)
    if settings["weights"] == "distance":
        weights *= rows.distance == 0 if rows.distance.iloc[0] == 0 else 1 / rows.distance
    return rows.assign(weight=weights / weights.sum())


def check(found, rows, settings):
    assert found.get("neighbor_count", settings["k"]) == len(rows)
    assert list(found.neighbor_ids) == rows.key.tolist()[: settings["k"]]
    assert list(found.neighbor_targets) == rows[settings["target"]].tolist()[: settings["k"]]
    if settings["target"] == "label":
        shares = rows.groupby("label").weight.sum()
        for label, share in shares.items():
            assert found[f"probability_{label}"] == pytest.approx(share)
        assert shares[found.prediction] == pytest.approx(shares.max())
    elif "aggregate" in settings:
        assert rows.weight[rows.amount < found.prediction].sum() <= 0.5 + 1e-9
        assert rows.weight[rows.amount > found.prediction].sum() <= 0.5 + 1e-9
    else:
        assert found.prediction == pytest.approx((rows.amount * rows.weight).sum())


@pytest.mark.parametrize("seed", range(40))
def test_answers_are_those_of_a_direct_count(seed, shards_of):
    random = np.random.default_rng(seed)
    reference, settings = table(random, 500), draw_settings(random)
    queries = pd.concat([reference[:12], table(random, 12)], ignore_index=True)
    whole = knnscore.Model.fit(reference, **settings).score(queries)
    counted = without_repeats(reference, settings)
    expected = {
        index: counted_directly(counted, row, settings) for index, row in queries.iterrows()
    }
    assert list(whole.predictions.index) == [i for i, rows in expected.items() if rows is not None]
    for index, found in whole.predictions.iterrows():
        check(found, expected[index], settings)
    shards_of(70, in_cells=seed % 2)
    cut = knnscore.Model.fit(reference, **settings).score(queries)
    pd.testing.assert_frame_equal(cut.predictions, whole.predictions, rtol=1e-12)
    for key in ("self_excluded", "exact_matches", "drift", "rows"):
        assert cut.metrics[key] == whole.metrics[key]


@pytest.mark.parametrize("seed", range(6))
def test_order_files_and_format_change_no_prediction(work, seed):
    random = np.random.default_rng(seed)
    reference = table(random, 400).assign(key=range(400), a=lambda rows: rows.a / 3)
    work.write("q.csv", table(random, 60).assign(key=range(380, 440)))
    scale = ["minmax", "standard", "robust"][seed % 3]
    task = ["amount --interval 0.8 --row-weight w", "label --probabilities"][seed % 2]
    flags = f"--id key --features a,b,c --scale {scale} -k 4 --target {task}"
    work.write("ref.csv", reference)
    first = work.run(flags).table().to_pandas()
    shuffled = reference.sample(frac=1, random_state=seed)
    for number, start in enumerate(range(0, 400, 150)):
        work.write(
            f"parts/{number}.{['parquet', 'csv'][number % 2]}", shuffled[start : start + 150]
        )
    second = work.run(f"{flags} --reference parts --split-size 3kB --output again").table()
    pd.testing.assert_frame_equal(second.to_pandas(), first, rtol=1e-12)


def test_reference_sorted_by_class_does_not_decide_the_vote():
    random = np.random.default_rng(0)
    reference = pd.DataFrame(random.integers(3, size=(2500, 2)), columns=["a", "b"])
    reference["y"] = np.where(random.random(2500) < 0.1, "churn", "stay")
    for rows in (reference.sort_values("y"), reference.sort_values("y", ascending=False)):
        predictions = knnscore.Model.fit(rows, target="y", k=1).score(reference[:500]).predictions
        assert set(predictions.prediction) == {"stay"}


@pytest.mark.parametrize("aggregate", ["mean", "median"])
def test_crowded_points_are_not_visited_row_by_row(monkeypatch, aggregate):
    random = np.random.default_rng(0)
    reference = pd.DataFrame({"x": np.arange(50_000) % 4, "y": random.uniform(1, 2, 50_000)})
    model = knnscore.Model.fit(reference, target="y", aggregate=aggregate)
    cells, combine = [], Regression.combine

    def counting(target, distances, *rest):
        cells.append(distances.size)
        return combine(target, distances, *rest)

    monkeypatch.setattr(Regression, "combine", counting)
    found = model.score(reference[:4000]).predictions
    expected = reference.groupby("x").y.transform(aggregate)[:4000]
    np.testing.assert_allclose(found.prediction, expected)
    assert set(found.neighbor_count) == {12_500}
    assert sum(cells) <= 50_000


def test_own_row_is_taken_back_from_a_sum_without_losing_the_rest():
    reference = pd.DataFrame({"key": range(1000), "x": 1, "y": [1e30, *[0.25] * 999]})
    model = knnscore.Model.fit(reference, target="y", id="key")
    assert model.score(reference[:1]).predictions.prediction.tolist() == [0.25]


def test_more_tied_points_than_any_search_holds_all_count():
    reference = pd.DataFrame(
        {"shop": [f"s{row}" for row in range(3000)], "y": np.arange(3000) + 0.5}
    )
    model = knnscore.Model.fit(reference, target="y", features="shop")
    found = model.score(pd.DataFrame({"shop": ["new"] * 700})).predictions
    assert set(found.neighbor_count) == {3000}
    np.testing.assert_allclose(found.prediction, np.full(700, 1500))


def test_tied_vote_among_equally_near_classes_goes_to_the_first_class(work):
    for reference in ("x,y\n1,pine\n3,ash\n", "x,y\n3,ash\n1,pine\n"):
        assert work.score(reference, "x\n2\n", "").predictions == ["ash"]
