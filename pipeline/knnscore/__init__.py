"""Exact k-nearest-neighbour scoring of tables: in memory with `Model`, or of files with `run`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from knnscore.errors import DataError, JobError, KnnscoreError
from knnscore.version import VERSION as __version__

if TYPE_CHECKING:
    from knnscore.model import Model, Result
    from knnscore.runner import Outcome, run

__all__ = [
    "DataError",
    "JobError",
    "KnnscoreError",
    "Model",
    "Outcome",
    "Result",
    "__version__",
    "run",
]

# Loaded on first use, so that `knnscore --help` does not wait for Arrow, Beam or TensorFlow.
_HOMES = {"Model": "model", "Result": "model", "Outcome": "runner", "run": "runner"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'knnscore' has no attribute {name!r}")
    return getattr(import_module(f"knnscore.{_HOMES[name]}"), name)
