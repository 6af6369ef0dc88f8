"""Loads TensorFlow without its start-up logs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# TensorFlow reads these as it loads. Its notice about oneDNN ignores the log level, and the
# kernel uses none of the operations that the switch affects.
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}


@contextmanager
def quiet_start() -> Iterator[None]:
    """Surrounds the import. Variables that the user has set are heeded, and none is left behind."""
    added = {name: value for name, value in _QUIET.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
