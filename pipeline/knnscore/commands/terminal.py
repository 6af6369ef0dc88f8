"""Where messages go: log lines for people or collectors, with the libraries' chatter left out."""

import datetime as dt
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from knnscore.errors import printable

_STYLES = {logging.WARNING: "yellow", logging.ERROR: "red"}


class Terminal(logging.Handler):
    """Messages go to standard error and a command's result to standard output.

    With `as_json`, each of them is one JSON object on one line.
    """

    def __init__(self) -> None:
        super().__init__()
        self.as_json = False
        self.verbose = False
        self.console = Console(stderr=True, highlight=False, markup=False, emoji=False)

    @property
    def is_live(self) -> bool:
        """Whether a person is watching, so that lines may be redrawn."""
        return self.console.is_terminal and not self.console.is_dumb_terminal and not self.as_json

    @contextmanager
    def capturing_logs(self) -> Iterator[None]:
        root = logging.getLogger()
        level = root.level
        root.addHandler(self)
        root.setLevel(logging.INFO)
        logging.captureWarnings(True)
        try:
            yield
        finally:
            logging.captureWarnings(False)
            root.setLevel(level)
            root.removeHandler(self)

    def set_library_log_levels(self) -> None:
        """For the libraries that write to standard error themselves. They read these on loading."""
        if self.verbose:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")
        else:
            os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

    def emit(self, record: logging.LogRecord) -> None:
        if self.verbose or record.name.partition(".")[0] == "knnscore":
            line = self.line(record.levelno, self.format(record), getattr(record, "fields", {}))
            if self.is_live:
                self.console.print(Text(line, _STYLES.get(record.levelno, "")), soft_wrap=True)
            else:
                print(line, file=sys.stderr, flush=True)

    def line(self, level: int, message: str, fields: Mapping[str, Any]) -> str:
        """One message as it is written."""
        now = dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        name = logging.getLevelName(level)
        if self.as_json:
            return json.dumps({"time": now, "severity": name, "message": message, **fields})
        message = "\n".join(map(printable, message.split("\n")))
        if level > logging.INFO:
            return f"{name.lower()}: {message}"
        return message if self.is_live else f"{now} {message}"

    def result(
        self, headline: str, facts: Sequence[tuple[str, str]], fields: Mapping[str, Any]
    ) -> None:
        """A command's closing summary: `facts` for people, or `fields` for programs."""
        if self.as_json:
            print(self.line(logging.INFO, headline, fields), flush=True)
            return
        out = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        out.print(Text(headline, "bold green"))
        width = max(len(label) for label, _ in facts)
        for label, value in facts:
            out.print(Text.assemble((f"  {label:<{width}}  ", "cyan"), printable(value)))
