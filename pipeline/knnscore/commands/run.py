"""`knnscore run`, `fit`, `evaluate` and `tune`."""

import time
from functools import partial

from knnscore.commands.progress import watch
from knnscore.commands.summary import fit_facts, ranking_facts, run_facts
from knnscore.commands.terminal import Terminal
from knnscore.errors import counted
from knnscore.job import FitJob, TuneJob
from knnscore.publish.manifest import BEST, REPORT
from knnscore.runner import Request, execute

# Too long for a log line. They are in metrics.json.
_NOT_LOGGED = ("classes", "confusion", "drift", "slices", "ranking")


def run(request: Request, terminal: Terminal) -> None:
    started = time.monotonic()
    outcome = execute(request, partial(watch, terminal))
    seconds, metrics, output = time.monotonic() - started, outcome.metrics, outcome.output
    if metrics is None:
        waiting = "Submitted. The run is complete when its manifest.json appears"
        terminal.result(
            waiting if outcome.job_id else "Built the job; nothing was run",
            [("Job id", outcome.job_id or "none"), ("Output", output)],
            {"event": "submitted", "job_id": outcome.job_id, "output": output},
        )
        return
    report = [("Report", f"{output}/{REPORT}")]
    if isinstance(request.job, FitJob):
        headline = f"Fitted {counted(metrics['reference']['used'], 'row')} in {seconds:.1f} s"
        facts, report = [*fit_facts(metrics), ("Model", output)], []
    elif isinstance(request.job, TuneJob):
        headline = f"Ranked {counted(len(metrics['ranking']), 'setting')} in {seconds:.1f} s"
        facts = [*ranking_facts(metrics), ("Best job", f"{output}/{BEST}")]
    else:
        rows = metrics["rows"]
        headline = f"Scored {rows['scored']:,} of {counted(rows['read'], 'row')} in {seconds:.1f} s"
        facts = [*run_facts(metrics), ("Output", output)]
    if outcome.already_done:
        headline = "This run is already done: its settings and input files have not changed"
    fields = {
        "event": "done",
        "already_done": outcome.already_done,
        "seconds": round(seconds, 3),
        "output": output,
    }
    logged = {key: value for key, value in metrics.items() if key not in _NOT_LOGGED}
    terminal.result(headline, [*facts, *report], fields | {"metrics": logged})
