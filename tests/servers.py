"""Starts and stops the processes that tests talk to, and gives them a job with known answers."""

import io
import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd

import knnscore
from knnscore import storage


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Exception):
            if condition():
                return
        time.sleep(0.05)
    raise TimeoutError(condition)


@contextmanager
def serving(command, port, log):
    """Runs a server, with whatever it starts, until the block ends."""
    with open(log, "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        wait_until(lambda: socket.create_connection(("localhost", port)).close() is None)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Sales:
    """A reference and mixed query files under `root`, which may be a URL."""

    def __init__(self, root, target="price", queries="queries"):
        random = np.random.default_rng(0)
        sales = pd.DataFrame(random.normal(size=(9000, 3)), columns=["a", "b", "c"])
        sales.insert(0, "sale_id", [f"S{row}" for row in range(len(sales))])
        price = sales.a + random.normal(size=len(sales))
        sales[target] = price if target == "price" else np.where(price > 0, "high", "low")
        sales.loc[[3003, 8008], "b"] = np.nan
        self.root, self.target = root, target
        self.reference, self.queries = sales[:3000], sales[3000:]
        storage.write_bytes(f"{root}/reference/r.parquet", self.reference.to_parquet())
        first, second = self.queries[:3000], self.queries[3000:]
        storage.write_bytes(f"{root}/{queries}/1.csv", first.to_csv(index=False).encode())
        storage.write_bytes(f"{root}/{queries}/2.parquet", second.to_parquet(row_group_size=1000))
        settings = f"--target {target} --id sale_id -k 8 --weights distance --split-size 40kB"
        scoring = f"--queries {root}/{queries} --output {root}/out"
        self.flags = f"--reference {root}/reference {scoring} {settings}"
        self.fit_flags = f"--reference {root}/reference --output {root}/model {settings}"
        self.model_flags = f"--model {root}/model {scoring} --split-size 40kB"

    def assert_published(self, folder="out", k=8):
        """The folder holds exactly its manifest's files, with what the in-memory path gives."""
        output = f"{self.root}/{folder}"
        settings = {"target": self.target, "id": "sale_id", "k": k, "weights": "distance"}
        expected = knnscore.Model.fit(self.reference, **settings).score(self.queries)
        stored = {
            path.removeprefix(f"{output}/"): storage.read_bytes(path) for path in files_in(output)
        }
        manifest = json.loads(stored.pop("manifest.json"))
        assert sorted(stored) == [file["path"] for file in manifest["files"]]
        parts = [stored[path] for path in sorted(stored) if path.startswith("predictions/")]
        predictions = pd.concat(pd.read_parquet(io.BytesIO(part)) for part in parts)
        assert predictions.to_dict("list") == expected.predictions.to_dict("list")
        metrics = json.loads(stored["metrics.json"])
        key = "mse" if self.target == "price" else "accuracy"
        assert metrics["rows"] == expected.metrics["rows"]
        assert np.isclose(metrics[key], expected.metrics[key], rtol=1e-12, atol=0)


def files_in(folder):
    return [
        path
        for entry in storage.at(folder).entries(folder)
        for path in (files_in(f"{folder}/{entry.name}") if entry.is_folder else [entry.stamp.path])
    ]
