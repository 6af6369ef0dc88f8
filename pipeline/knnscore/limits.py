"""The stated limits. Input past one is refused at once, instead of ending in a memory kill."""

import os
import resource
from pathlib import Path

from knnscore.errors import JobError

MAX_COLUMNS = 50_000
MAX_RECORD_BYTES = 16 << 20
MAX_CLASSES = 100_000
MAX_CATEGORIES = 1_000_000

# Squares of values this large, summed over every column or over a batch, still fit a float64.
MAX_MAGNITUDE = 1e150

# A local run holds the reference as read, as a side input (encoded and decoded) and as an index.
_REFERENCE_COPIES = 5
_LIBRARY_BYTES = 1 << 30

_CGROUP_ROOT = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or fewer under a cgroup or `ulimit`."""
    caps = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    caps += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    texts = [path.read_text().strip() for path in _cgroup_limit_files() if path.exists()]
    caps += [int(text) for text in texts if text.isdigit()]
    return min(cap for cap in caps if cap > 0)


def _cgroup_limit_files() -> list[Path]:
    """Where cgroups v1 and v2 may cap this process: in its own group, or any group above it."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
    return [
        path
        for folder in {folder for group in groups for folder in (group, *group.parents)}
        for path in (
            _CGROUP_ROOT / folder / "memory.max",
            _CGROUP_ROOT / "memory" / folder / "memory.limit_in_bytes",
        )
    ]


def check_reference_fits(rows: int, features: int, available: int) -> None:
    """Refuses a reference that a worker with `available` bytes could not index."""
    needed = _LIBRARY_BYTES + _REFERENCE_COPIES * rows * (features + 2) * 8
    if needed > available:
        raise JobError(
            f"A reference of {rows:,} rows by {features:,} features needs about "
            f"{needed / 2**30:.1f} GiB of memory, and {available / 2**30:.1f} GiB is allowed here."
            "\nUse a machine with more memory, fewer --features, or fewer reference rows."
        )
