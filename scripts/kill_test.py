"""Kills runs at random moments, and checks that the same command then gives the same output.

Each round starts from an earlier, different run in the output folder. After the kill the folder
must hold that run, the new one, or no manifest. After the rerun it must hold the new one.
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
from pathlib import Path

import numpy as np
import pandas as pd


def write_inputs(folder: Path, rows: int) -> None:
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows + 400, 5)), columns=[*"abcdy"])
    table[:400].to_parquet(folder / "reference.parquet")
    table.loc[400::997, "a"] = np.nan
    table[400:].to_csv(folder / "queries.csv", index=False)


def start(folder: Path, *flags: str) -> subprocess.Popen[bytes]:
    job = "--reference reference.parquet --queries queries.csv --output out --target y --overwrite"
    command = [sys.executable, "-m", "knnscore", "run", *job.split(), *flags]
    return subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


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


def wait_for(process: subprocess.Popen[bytes], output: Path, pattern: str) -> None:
    while process.poll() is None and not any(output.glob(pattern)):
        time.sleep(0.0005)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rows", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw, states = random.Random(options.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        output, flags = folder / "out", ("--split-size", "100kB")
        write_inputs(folder, options.rows)
        began = time.monotonic()
        assert start(folder, *flags).wait() == 0
        seconds, new = time.monotonic() - began, published(output)
        assert start(folder, "-k", "2", "--split-size", "70kB").wait() == 0
        old = published(shutil.copytree(output, folder / "old"))
        # Most of a small run is start-up, so two thirds of the kills wait for a later phase.
        phases = [("*", seconds), ("_work/*/receipts/*", 0.3), ("_work/*/manifest.json", 0.005)]
        for kill in range(options.kills):
            shutil.rmtree(output)
            shutil.copytree(folder / "old", output)
            sign, window = phases[(kill + 1) % len(phases)]
            process = start(folder, *flags)
            wait_for(process, output, sign)
            time.sleep(draw.uniform(0, window))
            process.kill()
            process.wait()
            left = published(output)
            assert left in (old, new) or "manifest.json" not in left, f"kill {kill}: a mixed run"
            states[
                "earlier run" if left == old else "new run" if left == new else "no manifest"
            ] += 1
            assert start(folder, *flags).wait() == 0, f"kill {kill}: the rerun failed"
            assert published(output) == new, f"kill {kill}: the rerun's output differs"
            assert not (output / "_work").exists(), f"kill {kill}: _work was left"
    print(f"{options.kills} kills, each followed by identical output. They left: {dict(states)}")


if __name__ == "__main__":
    main()
