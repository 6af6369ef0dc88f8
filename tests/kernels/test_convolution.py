"""The convolution is used only where it is there, exact and fast."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from knnscore_kernels import comparisons, convolution, forks

SATURATING = """
import numpy as np
from knnscore_kernels import Index, compiled, convolution, small
from oracle import nearest

def is_exact():
    table = np.random.default_rng(0).choice([-1.0, 0, 1], (2800, 200), p=[0.45, 0.1, 0.45])
    found = Index(table[700:], threads=1).search(table[:700], 3)
    return np.array_equal(found, nearest(table[700:], table[:700], 3, "l2"))

small._BUDGET_SECONDS = -1
convolution.is_best = lambda *_: True
assert convolution.is_right() and is_exact()
convolution.TOP = 127
assert not convolution.is_right() and not is_exact()
"""


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs oneDNN for x86"
)
def test_the_greatest_codes_are_exact_with_avx2_and_greater_ones_would_saturate():
    environment = {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", SATURATING], env=os.environ | environment, check=True)


def missing(*_):
    raise tf.errors.NotFoundError(None, None, "no such operation")


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (convolution, "_convolve", missing),
        (convolution, "_RAISED_BY", 64),
        (convolution, "_WORTHWHILE", np.inf),
        (forks, "_lost_threads", True),
        (comparisons, "_int8_speedup", lambda _: 4),
    ],
    ids=["missing", "wrong", "slow", "forked", "not needed"],
)
def test_the_sweep_does_without_it(monkeypatch, module, name, value):
    monkeypatch.setattr(convolution, "_is_fast", convolution._is_fast.__wrapped__)
    monkeypatch.setattr(convolution, "_WORTHWHILE", 0)
    monkeypatch.setattr(comparisons, "_int8_speedup", lambda _: 1)
    assert convolution.is_best(100_000, 384) == convolution.is_right()
    monkeypatch.setattr(module, name, value)
    assert not convolution.is_best(100_000, 384)
