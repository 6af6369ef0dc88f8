"""Who may be a neighbour, and how neighbours become a prediction."""

import numpy as np
import pandas as pd
import pytest

import knnscore


def test_excluded_self_leaves_its_twin(work):
    reference = "key,x,y\na,1,10\nb,1,50\nc,8,0\n"
    run = work.score(reference, "key,x\nb,1\na,1\n", "--task regression --id key --exclude-self")
    assert (run.predictions, run.column("neighbor_count")) == ([10, 50], [1, 1])


def test_stored_number_is_the_same_id_however_it_is_padded_but_two_texts_are_not(work):
    work.write("ref.parquet", {"key": [42, 7], "x": [1, 9], "y": ["own", "other"]})
    run = work.score("key,x,y\n42,1,own\n7,9,other\n", "key,x\n42,1\n42.0,1\n0042,1\n", "--id key")
    assert run.predictions == ["other", "other", "own"]
    assert work.run("--reference ref.parquet --id key --overwrite").predictions == ["other"] * 3


def test_id_with_more_rows_than_any_search_returns_is_still_excluded():
    reference = pd.DataFrame(
        {"key": ["big"] * 3000 + ["a", "b"], "x": np.arange(3002) / 2, "y": 0.5}
    )
    model = knnscore.Model.fit(
        reference, target="y", id="key", k=3, exclude_self=True, neighbors=True
    )
    assert model.score(reference[:1]).predictions.neighbor_ids[0].tolist() == ["a", "b"]


def test_abstentions_are_listed_and_are_no_bad_rows(work):
    reference = "zip,day,x,y\nA,2027-01-01,1,a\nA,2027-01-02,2,b\nB,2027-01-01,3,c\n"
    queries = "zip,day,x\nA,2027-01-02,2\nA,2027-01-01,1\nC,2027-01-09,1\n"
    run = work.score(reference, queries, "--match zip --before day -k 2 --max-abstained 1")
    assert (run.predictions, run.column("neighbor_count")) == (["a"], [1])
    assert run.reasons == ["abstained: no reference row is eligible"] * 2
    assert run.column("raw_record", "rejected") == queries.split()[2:]
    assert (run.metrics["abstained"], run.manifest["job"]["features"]) == (2, ["x"])


def test_gap_in_a_rule_is_never_imputed(work):
    flags = "--match zip --before t --missing impute --max-rejected 1"
    run = work.score("zip,t,x,y\nA,1,1,a\n", "zip,t,x\n,2,1\nA,,1\n", flags)
    assert run.reasons == ['missing value in "zip"', 'missing value in "t"']


def test_maximum_distance_drops_far_neighbours_and_then_abstains(work):
    flags = "--task regression -k 2 --max-distance 2"
    run = work.score("x,y\n0,10\n3,20\n", "x\n1\n0\n9\n", flags)
    assert (run.predictions, run.column("neighbor_count")) == ([15, 10], [2, 1])
    assert "within the maximum distance" in run.reasons[0]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--exclude-self", "needs --id"),
        ("--exclude-self --id key", 'ref.csv has no column "key"'),
        ("--match y", "leak"),
        ("--before town", "numbers or dates"),
        ("--match w", 'q.csv has no column "w"'),
        ("--bandwidth 2", "gaussian"),
        ("--interval 0.9", "does not apply to classification"),
    ],
)
def test_rule_that_cannot_work_is_refused(work, flags, phrase):
    work.score(
        "x,town,w,y\n1,Ayr,1,a\n", "key,x,town\nq,1,Ayr\n", f"--features x {flags}"
    ).assert_failed(2, phrase)


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_rules_gives_the_directly_filtered_answer(seed):
    random = np.random.default_rng(seed)
    rows, k = 1500, int(random.choice([1, 4, 30]))
    table = pd.DataFrame(
        {
            "key": random.integers(random.choice([5, 1000]), size=rows),
            "g": random.integers(random.choice([2, 300]), size=rows),
            "h": random.choice(["p", "q"], rows),
            "t": random.integers(random.choice([3, 900]), size=rows),
            "a": random.integers(8, size=rows) / 4,
            "c": random.choice(list("uvw"), rows),
            "y": np.arange(rows) + 0.5,
        }
    )
    rules = [{"exclude_self": True}, {"match": "g,h"}, {"before": "t"}, {"max_distance": 0.25}]
    chosen = {
        key: value
        for bit, rule in enumerate(rules)
        if (seed + 1) >> bit & 1
        for key, value in rule.items()
    }
    reference, queries = table[200:], table[:200]
    model = knnscore.Model.fit(
        reference,
        target="y",
        id="key",
        features="a,c",
        k=k,
        metric="l1",
        scale="none",
        neighbors=True,
        ties="earlier",
        **{"exclude_self": False} | chosen,
    )
    expected = {}
    for index, query in queries.iterrows():
        distance = (reference.a - query.a).abs() + (reference.c != query.c)
        allowed = {
            "exclude_self": reference.key != query.key,
            "match": (reference.g == query.g) & (reference.h == query.h),
            "before": reference.t < query.t,
            "max_distance": distance <= 0.25,
        }
        eligible = distance[np.all([allowed[rule] for rule in chosen], axis=0)]
        if len(eligible):
            expected[index] = reference.y[eligible.sort_values(kind="stable").index[:k]].tolist()
    found = model.score(queries).predictions
    assert found.neighbor_targets.map(list).to_dict() == expected
    assert found.prediction.tolist() == [np.mean(targets) for targets in expected.values()]


@pytest.mark.parametrize(
    ("flags", "weights"),
    [
        ("--weights gaussian", np.exp(-0.5 * (np.array([1, 2, 4]) / 4) ** 2)),
        ("--weights gaussian --bandwidth 2", np.exp(-0.5 * (np.array([1, 2, 4]) / 2) ** 2)),
        ("--weights gaussian --bandwidth 1e-9", [1, 0, 0]),
        ("--row-weight w", [1, 2, 7]),
        ("--row-weight w --weights distance", [1, 1, 1.75]),
    ],
)
def test_weights(work, flags, weights):
    reference = "x,w,y\n1,1,10\n2,2,20\n4,7,60\n"
    run = work.score(reference, "x\n0\n", f"--task regression --features x -k 3 {flags}")
    assert run.predictions == [pytest.approx(np.average([10, 20, 60], weights=weights))]


def test_gaussian_neighbours_all_at_distance_zero_count_equally(work):
    flags = "--task regression -k 2 --weights gaussian"
    assert work.score("x,y\n1,10\n1,30\n", "x\n1\n", flags).predictions == [20]


def test_row_without_a_positive_weight_is_set_aside(work):
    run = work.score("x,w,y\n1,0,a\n2,-1,b\n3,1,c\n", "x\n1\n", "--row-weight w --max-rejected 1")
    assert (run.predictions, run.metrics["reference"]["rejected"]) == (["c"], 2)


def test_balanced_classes_let_a_rare_class_win(work):
    reference = "x,y\n1,common\n2,common\n3,rare\n9,common\n9,common\n"
    run = work.score(reference, "x\n0\n", "-k 3 --class-weights balanced")
    assert (run.predictions, run.column("confidence")) == (["rare"], [pytest.approx(2 / 3)])


@pytest.mark.parametrize(
    ("flags", "median"),
    [("-k 3", 20), ("-k 4", 15), ("-k 4 --row-weight w", 900), ("-k 4 --max-distance 2", 455)],
)
def test_median(work, flags, median):
    reference = "x,w,y\n1,9,900\n2,1,10\n3,1,20\n4,1,0\n"
    flags = f"--task regression --features x --aggregate median {flags}"
    assert work.score(reference, "x\n0\n", flags).predictions == [median]


def test_tied_rows_share_the_last_places(work):
    flags = "--task regression -k 2 --neighbors"
    run = work.score("x,y\n0,100\n3,10\n-3,20\n3,60\n4,999\n", "x\n0\n", flags)
    assert (run.predictions, run.column("neighbor_ids")) == ([pytest.approx(65)], [[0, 1]])
    assert run.column("neighbor_count") == [4]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_shared_ties_make_reference_order_irrelevant(task):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.geometric(0.6, size=(4000, 2)), columns=["a", "b"])
    table["y"] = random.integers(3, size=4000) / 7
    queries = table[["a", "b"]].drop_duplicates() + np.array([0.5, 0])
    first, second = (
        knnscore.Model.fit(rows, target="y", task=task, ties="share", weights="distance").score(
            queries
        )
        for rows in (table, table.sample(frac=1, random_state=1))
    )
    assert first.predictions.neighbor_count.max() > 1500
    pd.testing.assert_frame_equal(first.predictions, second.predictions, rtol=1e-12)


def test_interval_is_the_conformal_quantile_of_leave_one_out_errors(work):
    # Each row's nearest other row is the one before it, so the errors are 1, 1, 2, ..., 8.
    reference = {"x": 2.0 ** np.arange(9), "y": np.cumsum(np.arange(9))}
    flags = "--task regression --weights distance --interval"
    run = work.score(reference, "x,y\n1,7\n1,8\n", f"{flags} 0.8")
    assert (run.column("lower"), run.column("upper")) == ([-7, -7], [7, 7])
    assert (run.metrics["coverage"], run.metrics["interval_width"]) == (0.5, 14)
    work.run(f"{flags} 0.95 --output other").assert_failed(2, "at least 19")


def test_interval_is_calibrated_under_the_jobs_rules():
    twins = pd.DataFrame(
        {
            "key": np.arange(40) // 2,
            "x": np.arange(40) // 2 + np.arange(40) % 2 / 64,
            "y": np.arange(40) // 2 * 1.5,
        }
    )
    settings = {"target": "y", "id": "key", "k": 1, "interval": 0.9}
    for exclude_self, width in ((False, 0), (True, 3)):
        model = knnscore.Model.fit(twins, exclude_self=exclude_self, **settings)
        assert model.score(twins).metrics["interval_width"] == width


def test_query_is_not_valued_from_its_own_row_unless_the_job_says_so(work):
    reference, queries = "key,t,x,y\n1,1,0,10\n3,1,5,30\n4,1,7,40\n", "key,t,x\n3,2,5.01\n9,2,0\n"
    run = work.score(reference, queries, "--task regression --id key --features x")
    assert (run.predictions, run.metrics["self_excluded"]) == ([40, 10], 1)
    assert "1 row had a neighbour with the same id left out" in run.stdout
    for flags in ("--no-exclude-self", "--before t"):
        run = work.run(f"--task regression --id key --features x --overwrite {flags}")
        assert run.predictions == [30, 10]


@pytest.mark.parametrize("rule", ["--match zip", "--before t", "--max-distance 0.5"])
def test_run_fails_when_most_queries_go_unanswered(work, rule):
    run = work.score(
        "zip,t,x,y\nA,5,1,a\n", "zip,t,x\nB,1,9\nB,1,9\nA,9,1\n", f"--features x {rule}"
    )
    run.assert_failed(3, "2 of 3", rule, "--max-abstained")
    assert work.run(f"--features x {rule} --max-abstained 0.7").predictions == ["a"]
