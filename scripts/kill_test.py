"""Kills runs and fits at random moments, and checks that the same command then gives the same.

Each round starts from an earlier, different result in the output folder. After the kill the folder
must hold that result, the new one, or no manifest. After the rerun it must hold the new one.
"""

import argparse
import hashlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import knnscore

# The least memory cuts a reference of this shape into three shards or more.
FIT_MEMORY, FIT_ROWS, FIT_COLUMNS = "896MiB", 400_000, 24


def kill_runs(folder: Path, kills: int, rows: int, draw: random.Random) -> Counter[str]:
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows + 400, 5)), columns=[*"abcdy"])
    table[:400].to_parquet(folder / "reference.parquet")
    table.loc[400::997, "a"] = np.nan
    table[400:].to_csv(folder / "queries.csv", index=False)
    job = "run --reference reference.parquet --queries queries.csv"
    commands = f"{job} -k 2 --split-size 70kB", f"{job} --split-size 100kB"
    return kill_and_rerun(folder, commands, [("_work/*/receipts/*", 0.3)], published, kills, draw)


def kill_fits(folder: Path, kills: int, draw: random.Random) -> Counter[str]:
    values = np.random.default_rng(0).normal(size=(FIT_ROWS + 500, FIT_COLUMNS + 1))
    table = pd.DataFrame(values, columns=[*(f"x{one}" for one in range(FIT_COLUMNS)), "y"])
    table[:400].to_parquet(folder / "small.parquet")
    table[:FIT_ROWS].to_parquet(folder / "reference.parquet", row_group_size=25_000)
    commands = (
        "fit --reference small.parquet",
        f"fit --reference reference.parquet --memory {FIT_MEMORY} --split-size 10MB",
    )
    phases = [("_work/*/receipts/rows-*", 1.0), ("_work/*/shards/*", 0.5)]
    answers = partial(predicted, queries=table[FIT_ROWS:])
    states = kill_and_rerun(folder, commands, phases, answers, kills, draw)
    assert len(list(folder.glob("out/shards/*"))) >= 3, "the reference is too small"
    return states


def published(output: Path) -> dict[str, str]:
    """A digest of each file outside `_work/`. The manifest counts by the files that it lists."""
    digests = {}
    for path in output.glob("**/*.*"):
        if "_work" not in path.relative_to(output).parts:
            content = path.read_bytes()
            if path.name == "manifest.json":
                content = json.dumps(json.loads(content)["files"]).encode()
            digests[str(path.relative_to(output))] = hashlib.sha256(content).hexdigest()
    return digests


def predicted(model: Path, queries: pd.DataFrame) -> str:
    """A model counts by its answers, since its files record when they were written."""
    return str(knnscore.Model.load(model, neighbors=True).score(queries).predictions.to_csv())


def kill_and_rerun(
    folder: Path,
    commands: tuple[str, str],
    phases: Sequence[tuple[str, float]],
    result_in: Callable[[Path], object],
    kills: int,
    draw: random.Random,
) -> Counter[str]:
    """`commands` make the earlier result and the new one. Counts what the kills left.

    Much of a small job is start-up, so kills take turns: at any moment, in each of the `phases`,
    and while publishing. A phase is the files that show it has begun, and its length in seconds.
    """
    output, (earlier, command), states = folder / "out", commands, Counter[str]()
    began = time.monotonic()
    assert start(folder, command).wait() == 0
    seconds, new = time.monotonic() - began, result_in(output)
    assert start(folder, earlier).wait() == 0
    old = result_in(shutil.copytree(output, folder / "old"))
    phases = [*phases, ("_work/*/manifest.json", 0.005), ("*", seconds)]
    for kill in range(kills):
        shutil.rmtree(output)
        shutil.copytree(folder / "old", output)
        sign, window = phases[kill % len(phases)]
        process = start(folder, command)
        while process.poll() is None and not any(output.glob(sign)):
            time.sleep(0.0005)
        time.sleep(draw.uniform(0, window))
        process.kill()
        process.wait()
        if (output / "manifest.json").exists():
            left = result_in(output)
            assert left in (old, new), f"kill {kill}: a mixed result"
            states["the earlier result" if left == old else "the new result"] += 1
        else:
            states["no manifest"] += 1
        assert start(folder, command).wait() == 0, f"kill {kill}: the rerun failed"
        assert result_in(output) == new, f"kill {kill}: the rerun's result differs"
        assert not (output / "_work").exists(), f"kill {kill}: _work was left"
    return states


def start(folder: Path, command: str) -> subprocess.Popen[bytes]:
    words = f"{command} --output out --target y --overwrite".split()
    return subprocess.Popen(
        [sys.executable, "-m", "knnscore", *words],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="how many runs to kill")
    parser.add_argument("--fit-kills", type=int, default=20, help="how many fits to kill")
    parser.add_argument("--rows", type=int, default=40_000, help="query rows in a run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw = random.Random(options.seed)
    for name, kills, kill_jobs in (
        ("runs", options.kills, partial(kill_runs, rows=options.rows)),
        ("fits", options.fit_kills, kill_fits),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            states = kill_jobs(Path(scratch), kills, draw=draw)
        print(f"{kills} killed {name}, each rerun to the same result. They left: {dict(states)}")


if __name__ == "__main__":
    main()
