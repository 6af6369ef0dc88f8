"""Exact k-nearest-neighbour scoring of tables: in memory with `Model`, or of files with `run`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import knnscore_kernels  # noqa: F401 - it notices forks from here on
from knnscore.errors import DataError, GateError, JobError, KnnscoreError
from knnscore.version import VERSION as __version__

if TYPE_CHECKING:
    from knnscore.model import Model, Result
    from knnscore.runner import Outcome, evaluate, fit, run, tune
    from knnscore.upgrade import upgrade_pickle

__all__ = [
    "DataError",
    "GateError",
    "JobError",
    "KnnscoreError",
    "Model",
    "Outcome",
    "Result",
    "__version__",
    "evaluate",
    "fit",
    "run",
    "tune",
    "upgrade_pickle",
]

# Loaded on first use, so that `knnscore --help` does not wait for Arrow, Beam or TensorFlow.
_HOMES = dict.fromkeys(("Model", "Result"), "model")
_HOMES |= dict.fromkeys(("Outcome", "evaluate", "fit", "run", "tune"), "runner")
_HOMES["upgrade_pickle"] = "upgrade"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'knnscore' has no attribute {name!r}")
    return getattr(import_module(f"knnscore.{_HOMES[name]}"), name)
