import math

import pytest

from knnscore_kernels import batches
from knnscore_kernels.quota import cpu_quota

V2 = "30 25 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "31 25 0:27 {top} /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "mount", "files", "expected"),
    [
        ("0::/", V2, {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", V2, {"cpu.max": "max 100000"}, math.inf),
        ("0::/", V2, {}, math.inf),
        ("0::/a/b", V2, {"a/cpu.max": "100000 50000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/a", V2, {"a/cpu.max": "50000 100000", "other/cpu.max": "1000 100000"}, 0.5),
        ("4:cpu,cpuacct:/a", V1.format(top="/"), version_1("cpu,cpuacct/a", "300000"), 3),
        ("4:cpu,cpuacct:/a/b", V1.format(top="/a/b"), version_1("cpu,cpuacct", "400000"), 4),
        ("4:cpu,cpuacct:/", V1.format(top="/a/b"), version_1("cpu,cpuacct", "400000"), 4),
        ("4:cpu,cpuacct:/", V1.format(top="/"), version_1("cpu,cpuacct", "-1"), math.inf),
        ("5:cpuset:/a\n4:cpu:/", V1.format(top="/"), version_1("cpu,cpuacct/a", "1000"), math.inf),
    ],
)
def test_the_tightest_limit_on_the_process_is_its_quota(tmp_path, groups, mount, files, expected):
    files = {f"cg/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mount}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == expected


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert cpu_quota(tmp_path) == math.inf


@pytest.mark.parametrize(("quota", "expected"), [(0.2, 1), (2.5, 3), (100, 64), (math.inf, 64)])
def test_the_cores_are_enough_to_use_up_the_quota(monkeypatch, quota, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(batches, "_quota", lambda: quota)
    assert batches.cores() == expected
