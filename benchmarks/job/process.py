"""Runs a program to its end, and measures its time and memory."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

# A child's peak starts from its parent's size, so a small process stands between the two.
_REPORT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Ended:
    seconds: float
    peak_gib: float
    printed: str

    @property
    def mse(self) -> float:
        return float(self.printed.split()[-1])


def python(*arguments: object) -> Ended:
    command = [sys.executable, "-Sc", _REPORT_PEAK, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    printed, _, peak = done.stdout.rstrip().rpartition("\n")
    return Ended(seconds, int(peak) / 2**20, printed)


def knnscore(command: str, *flags: object) -> Ended:
    """Into a new folder. What it is said to have printed is its metrics.json."""
    with tempfile.TemporaryDirectory() as output:
        ended = python("-m", "knnscore", command, "--output", output, *flags)
        metrics = Path(output, "metrics.json")
        return replace(ended, printed=metrics.read_text() if metrics.exists() else "{}")


def metrics_of(ended: Ended) -> dict:
    return dict(json.loads(ended.printed))
