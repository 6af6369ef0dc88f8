"""Shows how far a run is: a bar on a terminal, and a log line now and then anywhere else."""

import datetime as dt
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from knnscore.commands.terminal import Terminal
from knnscore.publish.stage import Stage

_log = logging.getLogger(__name__)

_LOG_SECONDS = 10


@dataclass
class Pace:
    """Rows done, and their rate since the first report, so that start-up does not count."""

    expected: int
    rows: int = 0
    rate: float = 0
    _first: tuple[float, int] | None = None

    def update(self, rows: int, now: float) -> None:
        if rows <= self.rows:
            return
        self.rows = rows
        if self._first is None:
            self._first = now, rows
        else:
            self.rate = (rows - self._first[1]) / (now - self._first[0])

    def __str__(self) -> str:
        if not self.rows:
            return "fitting and indexing the reference"
        parts = [f"{self.rows:,} rows"]
        if self.rate:
            parts.append(f"{self.rate:,.0f} rows/s")
        if self.rate and self.rows < self.expected:
            left = dt.timedelta(seconds=round((self.expected - self.rows) / self.rate))
            parts.append(f"about {left} left")
        return ", ".join(parts)


@contextmanager
def watch(terminal: Terminal, expected: int, stage: Stage) -> Iterator[None]:
    """Shows progress towards about `expected` rows for as long as the block runs."""
    pace, ended = Pace(expected), threading.Event()
    bar = Progress(
        SpinnerColumn("line" if terminal.console.options.ascii_only else "dots"),
        BarColumn(bar_width=24),
        TextColumn("{task.description}"),
        console=terminal.console,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(str(pace), total=None)

    def poll() -> None:
        logged = time.monotonic()
        while not ended.wait(stage.progress_seconds):
            now = time.monotonic()
            with suppress(OSError):
                pace.update(stage.progress(), now)
            if pace.rows:
                total = max(expected, pace.rows + 1)
                bar.update(task, description=str(pace), completed=pace.rows, total=total)
            if not terminal.is_live and now - logged >= _LOG_SECONDS:
                fields = {"event": "progress", "rows": pace.rows, "expected_rows": expected}
                _log.info("Progress: %s", pace, extra={"fields": fields})
                logged = now

    # The context holds the job's options for its object store.
    poller = threading.Thread(target=copy_context().run, args=[poll], daemon=True)
    with bar if terminal.is_live else nullcontext():
        poller.start()
        try:
            yield
        finally:
            ended.set()
            poller.join()
