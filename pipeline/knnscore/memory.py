"""What one worker may allocate, and how that is shared out among shards and batches."""

import os
import resource
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from knnscore.errors import JobError

# Python with Beam and TensorFlow loaded, and a search compiled.
_LIBRARY_BYTES = 640 << 20
_LEAST_SPARE = 256 << 20
_MOST_SHARD_BYTES = 256 << 20
# What building a shard takes, as a multiple of its rows.
_BUILD_FACTOR = 4
_MOST_BATCH_BYTES = 256 << 20
# For each batch that is being scored, others wait to be scored or written.
_BATCHES_HELD = 3

_CGROUP_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Memory:
    """`total` bytes, of which `fixed` are taken by what is held throughout."""

    total: int
    fixed: int = _LIBRARY_BYTES

    @classmethod
    def of(cls, given: int | None) -> "Memory":
        """`--memory`, or else the limit of the machine that asks."""
        memory = cls(int(given or memory_limit()))
        return memory.less(0, "A worker")

    def less(self, size: int, user: str) -> "Memory":
        """What is left beside something that is held throughout. Refuses what cannot fit."""
        if (needed := self.fixed + size + _LEAST_SPARE) > self.total:
            raise JobError(
                f"{user} needs {_in_words(needed)} of memory, and {_in_words(self.total)} is "
                f"allowed.\nRaise --memory to {-(-needed >> 20)}MiB, on a machine that has it."
            )
        return Memory(self.total, self.fixed + size)

    def check_room(self, size: int, user: str) -> None:
        """Refuses something that takes the place of the usual batches for a while."""
        self.less(max(size - _LEAST_SPARE, 0), user)

    @property
    def spare(self) -> int:
        return self.total - self.fixed

    def shard_bytes(self, *, is_mapped: bool, in_cells: bool) -> int:
        """The most that a shard's rows may take, such that two can be built at once.

        A query meets only a few of the shards that are `in_cells`, so those may as well be small.
        Shards that stay in memory gain nothing by being so.
        """
        size = self.spare // (2 * _BUILD_FACTOR)
        if not is_mapped:
            return size
        return min(size, _MOST_SHARD_BYTES // 2 if in_cells else _MOST_SHARD_BYTES)

    @property
    def splits_at_once(self) -> int:
        """How many splits may be read, or shards built, at the same time."""
        return max(self.spare // (_BUILD_FACTOR * _MOST_SHARD_BYTES), 2)

    def batch_bytes(self, at_once: int) -> int:
        """The most that one of several batches may take, with all that is made from it."""
        return min(self.spare // (_BATCHES_HELD * at_once), _MOST_BATCH_BYTES)


def _in_words(size: int) -> str:
    return f"{size / 2**30:.2f} GiB"


@cache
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
