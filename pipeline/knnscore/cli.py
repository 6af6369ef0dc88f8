"""The `knnscore` program: runs one command and turns how it ended into an exit status."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from knnscore.commands.arguments import Invocation, parse
from knnscore.commands.terminal import Terminal
from knnscore.errors import KnnscoreError
from knnscore.process import configure_process
from knnscore.streams import make_streams_safe

_log = logging.getLogger(__name__)

_SHOW_CURSOR = "\r\x1b[2K\x1b[?25h"


def program() -> int:
    """`main`, as a process of its own."""
    make_streams_safe()
    configure_process()
    status = main()
    gc.freeze()  # Spares the exit a last collection, which takes longer than a small job.
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    terminal = Terminal()
    with terminal.capturing_logs(), _stopping_at_once(terminal):
        try:
            _dispatch(parse(sys.argv[1:] if arguments is None else arguments), terminal)
        except KnnscoreError as error:
            fields = {"event": "failed", "exit_code": error.exit_code}
            _log.error("%s", error, exc_info=terminal.verbose, extra={"fields": fields})
            return error.exit_code
        except Exception:
            fields = {"event": "failed", "exit_code": 1}
            _log.exception("knnscore failed unexpectedly.", extra={"fields": fields})
            return 1
    return 0


def _dispatch(invocation: Invocation, terminal: Terminal) -> None:
    terminal.verbose = invocation.verbose
    terminal.set_library_log_levels()
    # The flag is heeded at once, so that a fault in the job file is logged in that format too.
    terminal.as_json = invocation.options["log_format"] == "json"

    from knnscore.commands.check import check
    from knnscore.commands.run import run
    from knnscore.runner import read_request

    is_check = invocation.command == "check"
    request = read_request(
        "run" if is_check else invocation.command,
        invocation.job_file,
        invocation.options,
        invocation.beam_flags,
        needs_output=not is_check,
    )
    terminal.as_json = request.job.log_format == "json"
    (check if is_check else run)(request, terminal)


@contextmanager
def _stopping_at_once(terminal: Terminal) -> Iterator[None]:
    """Ends the process on Ctrl-C or SIGTERM without unwinding it.

    A run is built to survive being killed at any point, so there is nothing to tidy, and an
    exception could be swallowed by a library or wait for a worker.
    """

    def stop(number: int, _: FrameType | None) -> None:
        message = f"Stopped by {signal.Signals(number).name}. The same command resumes the run."
        line = terminal.line(logging.ERROR, message, {"event": "failed", "exit_code": 1})
        if terminal.is_live:
            line = _SHOW_CURSOR + line
        try:
            os.write(2, f"{line}\n".encode())
        finally:
            os._exit(1)

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
