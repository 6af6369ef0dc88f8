"""A saved model gives what a fresh fit gives, takes in changed files, and notices damage."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knnscore
from knnscore.encoding import inference
from knnscore.publish import commit
from knnscore.reference import indexing, reading
from knnscore.storage.workspace import Workspace

SETTINGS = "--target price --id sale --match town --missing impute -k 4 --interval 0.8"
SETTINGS += " --max-rejected 0.1"


def sales(count, first=0, seed=0):
    random = np.random.default_rng([seed, first])
    area = random.uniform(40, 200, count).round(1)
    return pd.DataFrame(
        {
            "sale": [f"s{first + row}" for row in range(count)],
            "area": np.where(random.random(count) < 0.05, np.nan, area),
            "rooms": random.integers(1, 6, count),
            "kind": random.choice(["flat", "house"], count),
            "town": random.choice(["Kew", "Ely"], count),
            "price": np.where(
                random.random(count) < 0.02, np.nan, 3 * area + random.normal(0, 9, count)
            ),
        }
    )


@pytest.fixture
def work(work):
    work.write("ref/a.csv", sales(200))
    work.write("ref/c.parquet", sales(200, 200))
    work.write("q.csv", pd.concat([sales(200)[:10], sales(40, 9000)]))
    return work


def fit(work, flags=SETTINGS, output="model"):
    return work.cli(f"fit --reference ref --output {output} {flags}")


def score(work, flags="--model model", output="out"):
    return work.cli(f"run --queries q.csv --output {output} --neighbors --overwrite {flags}")


def assert_same_run(ours, theirs):
    pd.testing.assert_frame_equal(ours.table().to_pandas(), theirs.table().to_pandas(), rtol=1e-12)
    assert ours.table("rejected_reference").sort_by("sale") == theirs.table(
        "rejected_reference"
    ).sort_by("sale")
    assert ours.metrics["reference"] == theirs.metrics["reference"]
    assert ours.metrics["rmse"] == pytest.approx(theirs.metrics["rmse"])


@pytest.mark.parametrize("in_cells", [True, False])
def test_fit_and_then_run_give_what_one_run_gives_in_any_number_of_shards(
    work, shards_of, in_cells
):
    direct = score(work, f"--reference ref {SETTINGS}", "direct")
    shards_of(60, in_cells=in_cells)
    assert fit(work, f"{SETTINGS} --split-size 2kB").metrics["shards"] >= 7
    shutil.move("model", "moved")
    shutil.rmtree("ref")
    saved = score(work, "--model moved")
    assert_same_run(saved, direct)
    assert saved.metrics["drift"] == direct.metrics["drift"]
    assert not (work.folder / "moved/_work").exists()


@pytest.mark.parametrize(
    "command", ["evaluate", "evaluate --folds 3", "tune --holdout 0.3 --try-k 1-4"]
)
def test_held_out_figures_do_not_depend_on_the_shards(work, shards_of, command):
    job = f"{command} --reference ref {SETTINGS} --output"
    whole = work.cli(f"{job} whole").metrics
    shards_of(60)
    cut = work.cli(f"{job} cut --split-size 2kB").metrics
    for ours, theirs in zip(cut.get("ranking", [cut]), whole.get("ranking", [whole]), strict=True):
        assert (ours["mse"], ours["mae"]) == pytest.approx((theirs["mse"], theirs["mae"]))


def test_search_and_vote_may_change_but_the_encoding_may_not(work):
    fit(work)
    changes = "-k 9 --weights distance --no-exclude-self"
    assert_same_run(
        score(work, f"--model model {changes}"),
        score(work, f"--reference ref {SETTINGS} {changes}", "direct"),
    )
    assert (
        score(
            work,
            f"--model model {SETTINGS} --task regression --scale minmax --features kind,rooms,AREA",
        ).status
        == 0
    )
    for flag in (
        "--scale standard",
        "--metric l1",
        "--features area",
        "--target area",
        "--before rooms",
    ):
        score(work, f"--model model {flag}", "refused").assert_failed(
            2, flag.split()[0], "fit again"
        )
    score(work, "--model model -k 1000", "refused").assert_failed(2, "-k is 1000")
    score(work, "--model model --reference ref", "refused").assert_failed(2, "Choose one")
    assert score(work, output="model").status == 2


def test_one_job_file_fits_and_scores(work):
    keys = 'reference = "ref"\nmodel = "model"\nqueries = "q.csv"\noutput = "out"\ntarget = "price"'
    work.write("job.toml", f'{keys}\nid = "sale"\nmissing = "impute"\noverwrite = true')
    assert "files" not in knnscore.fit("job.toml").metrics
    first = knnscore.run("job.toml")
    assert knnscore.run("job.toml").already_done
    work.write("ref/d.csv", sales(50, 500))
    assert knnscore.fit("job.toml").metrics["files"] == {"reused": 2, "read": 1, "removed": 0}
    second = knnscore.run("job.toml")
    assert (first.metrics["reference"]["read"], second.metrics["reference"]["read"]) == (400, 450)
    assert work.cli("check job.toml").status == 0


def test_python_and_the_command_line_share_the_folder(work):
    reference, queries = sales(300), sales(30, 9000)
    model = knnscore.Model.fit(reference, target="price", id="sale", missing="impute", interval=0.8)
    expected = model.score(queries)
    model.save("saved")
    model.save("saved")
    for other in (
        knnscore.Model.load("saved"),
        pickle.loads(pickle.dumps(knnscore.Model.load("saved"))),
    ):
        result = other.score(queries)
        assert (result.predictions.equals(expected.predictions), result.metrics) == (
            True,
            expected.metrics,
        )
        assert other.rejected["sale"].to_pylist() == model.rejected.sale.tolist()
    work.write("q.csv", queries)
    assert score(work, "--model saved").predictions == expected.predictions.prediction.tolist()
    fit(work)
    assert knnscore.Model.load("model", k=2).score(queries).predictions.neighbor_count.min() == 2
    with pytest.raises(knnscore.JobError, match="--overwrite"):
        model.save("model")
    model.save("model", overwrite=True)
    assert knnscore.Model.load("model").score(queries).predictions.equals(expected.predictions)


def test_folder_holds_only_json_parquet_and_plain_arrays(work):
    fit(work)
    files = work.snapshot("model")
    assert {name.rpartition(".")[2] for name in files} == {"json", "npz", "parquet"}
    with np.load("model/shards/part-000000-000000.npz", allow_pickle=False) as arrays:
        assert len(arrays["targets"]) == json.loads(files["metrics.json"])["reference"]["used"]


def flip(path, share):
    content = bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "name",
    [
        "shards/part-000000-000000.npz",
        "model.json",
        "rejected_reference/part-000000-000000.parquet",
    ],
)
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        *(lambda path, at=at: flip(path, at) for at in (0.001, 0.5, 0.999)),
    ],
    ids=["missing", "cut", "start", "middle", "end"],
)
def test_damaged_model_gets_a_clear_error(work, name, damage):
    knnscore.Model.fit(sales(200), target="price", id="sale", missing="impute").save("model")
    damage(work.folder / "model" / name)
    with pytest.raises(knnscore.DataError, match="damaged"):
        _ = knnscore.Model.load("model").rejected


def test_partial_newer_and_absent_models_are_told_apart(work):
    fit(work)
    description = (work.folder / "model/model.json").read_text()
    work.write(
        "model/model.json", description.replace('"format_version": 1', '"format_version": 2')
    )
    score(work).assert_failed(2, "format version 2", "Upgrade")
    work.write("model/model.json", description)
    flip(work.folder / "model/shards/part-000000-000000.npz", 0.5)
    score(work).assert_failed(3, "damaged")
    (work.folder / "model/manifest.json").unlink()
    score(work).assert_failed(3, "incomplete")
    score(work, "--model ref").assert_failed(2, "no model in")


def test_fit_that_failed_publishes_nothing_and_resumes(work, monkeypatch, shards_of):
    shards_of(60)
    build, keep, kept = indexing.build_shard, Workspace.keep_arrays, []

    def counting(workspace, name, arrays):
        kept.extend([name] if workspace.folder else [])
        return keep(workspace, name, arrays)

    def failing(*arguments):
        if sum(name.startswith("shards") for name in kept) >= 3:
            raise OSError("gone")
        return build(*arguments)

    monkeypatch.setattr(Workspace, "keep_arrays", counting)
    with monkeypatch.context() as patch:
        patch.setattr(indexing, "build_shard", failing)
        fit(work).assert_failed(1)
    assert not (work.folder / "model/shards").exists()
    assert fit(work).status == 0
    assert len(kept) == len(set(kept))
    assert_same_run(score(work), score(work, f"--reference ref {SETTINGS}", "direct"))


@pytest.mark.parametrize("rows", [60, 10_000])
@pytest.mark.parametrize("scale", ["none", "minmax"])
def test_later_fit_reads_only_what_changed_and_holds_just_todays_rows(
    work, monkeypatch, shards_of, rows, scale
):
    # These two rows fix the ranges, so that a fresh fit has the scaling that the earlier one keeps.
    ends = sales(2, 800).assign(area=[0, 300], rooms=[0, 9], price=1.5)
    for name, table in (
        ("a", sales(200)),
        ("c", sales(200, 200)),
        ("e", ends),
        ("gone", sales(90, 400)),
    ):
        work.write(
            f"ref/{name}.{'parquet' if name == 'c' else 'csv'}", table.fillna({"area": 99.5})
        )
    shards_of(rows)
    fit(work, f"{SETTINGS} --scale {scale}", "old")
    (work.folder / "ref/gone.csv").unlink()
    work.write("ref/c.parquet", sales(150, 200, seed=1).fillna({"area": 99.5}))
    new = sales(30, 9000, seed=2).assign(kind="barn", town=["Rye", "Kew"] * 15)
    work.write("ref/b.csv", pd.concat([new, sales(200)[190:]]).fillna({"area": 99.5}))
    work.write(
        "q.csv", pd.concat([new[:9].assign(sale="q"), sales(40, 5000)]).fillna({"area": 99.5})
    )
    read, encode = [], reading.SplitEncoder.encode
    with monkeypatch.context() as patch:
        patch.setattr(
            reading.SplitEncoder,
            "encode",
            lambda self, split, *more: read.extend(split.files) or encode(self, split, *more),
        )
        later = fit(work, "--model old")
    assert {file.name.rpartition("/")[2] for file in read} == {"b.csv", "c.parquet"}
    assert later.metrics["files"] == {"reused": 2, "read": 2, "removed": 1}
    shutil.rmtree("old")
    assert_same_run(
        score(work), score(work, f"--reference ref {SETTINGS} --scale {scale}", "direct")
    )


def test_repeat_counts_again_once_its_original_is_gone(work):
    work.write("ref/b.csv", sales(200))
    assert fit(work, output="old").metrics["reference"]["used"] < 400
    (work.folder / "ref/a.csv").unlink()
    later, fresh = fit(work, "--model old"), fit(work, output="fresh")
    assert later.metrics["reference"] == fresh.metrics["reference"]


def test_later_fit_keeps_the_scaling_and_says_when_a_fresh_one_is_due(work):
    scaling = fit(work, output="old").manifest["scaling"]
    work.write("ref/d.csv", sales(100, 500))
    assert fit(work, "--model old").metrics["fresh_fit_due"] is False
    work.write("ref/e.csv", sales(100, 700).assign(area=lambda table: table.area * 3))
    later = fit(work, "--model model --overwrite")
    assert (later.metrics["fresh_fit_due"], later.manifest["scaling"]) == (True, scaling)
    assert 'drifted in "area"; a fresh fit' in later.stdout
    assert later.metrics["shards"] == 1


def test_later_fit_takes_in_a_new_class(work):
    work.write("labels/1.csv", "x,y\n1,low\n5,mid\n")
    knnscore.fit(reference="labels", target="y", k=1, output="old")
    work.write("labels/2.csv", "x,y\n9,high\n")
    knnscore.fit(reference="labels", model="old", output="new")
    found = knnscore.Model.load("new").score(pd.DataFrame({"x": [1, 5, 9]})).predictions
    assert found.prediction.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize("moves", [0, 1, 2, 3])
def test_a_fit_that_died_while_replacing_its_model_is_finished_by_the_next(
    work, monkeypatch, moves
):
    again = "--model model --overwrite"
    fit(work)
    work.write("ref/d.csv", sales(50, 500))
    shutil.copytree("model", "whole")
    fit(work, "--model whole --overwrite", "whole")

    def die_midway(folder, stage, sealed):
        Path(folder.path, "manifest.json").unlink()
        for path in sorted(sealed.paths)[:moves]:
            Path(stage.path(path)).replace(Path(folder.path, path))
        raise OSError("killed")

    with monkeypatch.context() as patched:
        patched.setattr(commit, "_publish", die_midway)
        assert fit(work, again).status
    assert fit(work, again).status == 0
    assert_same_run(score(work), score(work, "--model whole", "expected"))


@pytest.mark.parametrize("flags", ["--features area,sale", "--features area --match sale"])
def test_more_categories_than_the_memory_holds_are_refused(work, monkeypatch, flags):
    monkeypatch.setattr(inference, "BYTES_A_CATEGORY", 4 << 20)
    refused = fit(work, f"--target price --missing impute --memory 1GiB --split-size 2kB {flags}")
    refused.assert_failed(2, "sale", "over 96 different values", "--memory")


def test_more_columns_than_the_memory_holds_are_refused(work):
    work.write(
        "ref.parquet", pd.DataFrame(np.random.default_rng(0).random((9, 4000))).add_prefix("x")
    )
    refused = work.cli("fit --reference ref.parquet --target x0 --output model --memory 1GiB")
    refused.assert_failed(2, "Raise --memory to 1037MiB")
