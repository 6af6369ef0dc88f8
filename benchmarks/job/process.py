"""Runs a program to its end, and measures its time and memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

_POLL_SECONDS = 0.01
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Ended:
    """`peak_gib` is the most that it had allocated: resident memory, less mapped files."""

    seconds: float
    peak_gib: float
    printed: str

    @property
    def mse(self) -> float:
        return float(self.printed.split()[-1])


def python(*arguments: object, cgroup: Path | None = None) -> Ended:
    def join_cgroup() -> None:
        if cgroup:
            (cgroup / "cgroup.procs").write_text(str(os.getpid()))

    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        command = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(command, stdout=printed, stderr=errors, preexec_fn=join_cgroup)
        while child.poll() is None:
            if found := re.search(
                r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()
            ):
                peak = max(peak, int(found[1]))
            time.sleep(_POLL_SECONDS)
        seconds = time.perf_counter() - start
        for file in (printed, errors):
            file.seek(0)
        if child.returncode:
            raise RuntimeError(f"Status {child.returncode}: {errors.read()}")
        return Ended(seconds, peak / 2**20, printed.read())


def knnscore(
    command: str, *flags: object, output: Path | None = None, cgroup: Path | None = None
) -> Ended:
    """Into a new folder, unless one is named. What it has "printed" is its metrics.json."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = output or Path(scratch)
        ended = python("-m", "knnscore", command, "--output", folder, *flags, cgroup=cgroup)
        metrics = folder / "metrics.json"
        return replace(ended, printed=metrics.read_text() if metrics.exists() else "{}")


def metrics_of(ended: Ended) -> dict:
    return dict(json.loads(ended.printed))


@contextmanager
def memory_cgroup(limit: int) -> Iterator[Path | None]:
    """A group inside this process's own, which also limits the page cache. None if not allowed."""
    own = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    if "memory" in own:
        folder, setting = _CGROUPS / f"memory{own['memory']}", "memory.limit_in_bytes"
    else:
        folder, setting = _CGROUPS / own.get("", "").lstrip("/"), "memory.max"
    group: Path | None = folder / f"knnscore-{os.getpid()}"
    try:
        group.mkdir()
        (group / setting).write_text(str(limit))
    except OSError:
        with suppress(OSError):
            group.rmdir()
        group = None
    try:
        yield group
    finally:
        if group:
            group.rmdir()
