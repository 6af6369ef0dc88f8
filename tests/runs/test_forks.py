"""A forked process scores, whatever its parent had done by then."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, signal
import numpy as np, pyarrow as pa
import knnscore
from knnscore_kernels import small

small._BUDGET_SECONDS = -1  # Small searches would otherwise compile nothing.
TABLE = pa.table({"x": [1.0, 9.0], "y": [0.5, 1.5]})
# Large and flat enough for a projection to be tried.
random = np.random.default_rng(0)
WIDE = random.normal(size=(8000, 12)) @ random.normal(size=(12, 200))

def fit():
    return knnscore.Model.fit(TABLE, target="y", k=1)

def score(model):
    assert model.score(pa.table({"x": [8.0]})).predictions["prediction"].to_pylist() == [1.5]

def run(output):
    job = {"reference": "t.csv", "queries": "t.csv", "target": "y", "k": 1}
    assert knnscore.run(**job, output=output, direct_num_workers=2).metrics["mae"] == 0

def search(index):
    assert index.search(WIDE[:600], 3)[1][:, 0].tolist() == list(range(600))

def use_everything():
    from knnscore.sklearn import KNeighborsRegressor
    from knnscore_kernels import Index

    signal.alarm(120)
    score(model or fit())
    if index:
        search(index)
    search(Index(WIDE))
    run("child")
    assert KNeighborsRegressor(1).fit([[1], [9]], [0.5, 1.5]).predict([[2]]) == [0.5]

model = index = None
%s
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(use_everything).get(120)
score(model or fit())
"""
SCORED = """
from knnscore_kernels import Index
model, index = fit(), Index(WIDE)
score(model), search(index), run("parent")
"""


@pytest.mark.parametrize(
    "parent",
    ["", "model = fit()", SCORED, f"small._BUDGET_SECONDS = 9{SCORED}"],
    ids=["idle", "fitted", "scored", "scored without compiling"],
)
def test_forked_child_gives_the_right_answers_by_every_way_in(work, parent):
    work.write("t.csv", "x,y\n1,0.5\n9,1.5\n")
    done = subprocess.run([sys.executable, "-c", PROGRAM % parent], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


THREADED = """
import multiprocessing, knnscore

def failure():
    job = {"reference": "t.csv", "queries": "t.csv", "output": "out", "target": "y", "k": 1}
    try:
        knnscore.run(**job, require="mae>1", direct_running_mode="multi_threading")
    except knnscore.KnnscoreError as error:
        return type(error).__name__, "spawn" in str(error)

assert failure() == ("GateError", False)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(failure).get(120) == ("KnnscoreError", True)
"""


def test_child_of_a_process_with_beam_workers_is_told_to_spawn(work):
    work.write("t.csv", "x,y\n1,0.5\n9,1.5\n")
    done = subprocess.run([sys.executable, "-c", THREADED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
