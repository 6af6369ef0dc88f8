"""The share of the processors that Linux's control groups allow this process, as in a container."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> float:
    """How many cores' time the process may use: the least of all limits on it, or infinity."""
    quotas = [math.inf]
    with suppress(OSError):
        quotas.extend(map(_quota_of, _groups(root)))
    return min(quotas)


def _groups(root: Path) -> Iterator[Path]:
    """The folders of the process's own groups, and of those above them."""
    mounts = (root / "proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(path)
        for fields in map(str.split, mounts):
            kind, top, folder = fields[fields.index("-") + 1], fields[3], fields[4]
            if kind == ("cgroup" if controllers else "cgroup2"):
                # A container may be shown only its own part of the hierarchy.
                inner = group.relative_to(top if group.is_relative_to(top) else group)
                yield from (root / folder.lstrip("/") / each for each in (inner, *inner.parents))


def _quota_of(group: Path) -> float:
    """Version 2 has the quota and its period in one file, and version 1 in two."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((group / name).read_text() for name in names).split()
            return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf
