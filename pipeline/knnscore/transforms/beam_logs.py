"""Keeps Beam from setting up a Python caller's logging, and from logging what it will raise."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

from knnscore.errors import KnnscoreError

_LOG_FAILURES = ("apache_beam.runners.common", "apache_beam.runners.worker.sdk_worker")


class _LastResort(logging.Handler):
    """Shows what Python shows when logging is not set up: warnings that have no other handler.

    Beam's own are left out, as on the command line.
    """

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger(record.name)
        while logger.parent and not logger.handlers:
            logger = logger.parent
        is_beams = "apache_beam" in PurePath(record.pathname).parts
        if logger.handlers == [self] and logging.lastResort and not is_beams:
            logging.lastResort.handle(record)


# Beam calls logging.basicConfig(), which does nothing while the root logger has a handler.
_placeholder = _LastResort(logging.WARNING)
_lock = threading.Lock()
_runs: set[object] = set()


@contextmanager
def quiet_beam() -> Iterator[None]:
    """Leaves logging as it found it, once the last of any overlapping runs has ended."""
    run, root = object(), logging.getLogger()
    loggers = [logging.getLogger(name) for name in _LOG_FAILURES]
    with _lock:
        _runs.add(run)
        if not root.handlers:
            root.addHandler(_placeholder)
        for logger in loggers:
            logger.addFilter(_is_wanted)
    try:
        yield
    finally:
        with _lock:
            _runs.remove(run)
            if not _runs:
                root.removeHandler(_placeholder)
                for logger in loggers:
                    logger.removeFilter(_is_wanted)


def _is_expected_failure(traceback: str) -> bool:
    """Whether a traceback that a worker passed back as text is of one of our errors."""
    return f"{KnnscoreError.__module__}." in traceback


def _is_wanted(record: logging.LogRecord) -> bool:
    """An expected failure's traceback is only for those who asked for Beam's debug logs."""
    raised = record.exc_info[1] if record.exc_info else None
    if isinstance(raised, KnnscoreError) or _is_expected_failure(record.getMessage()):
        return logging.getLogger(record.name).isEnabledFor(logging.DEBUG)
    return True
