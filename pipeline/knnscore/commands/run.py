"""`knnscore run`, and its closing summary."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from knnscore.commands.progress import watch
from knnscore.commands.terminal import Terminal
from knnscore.errors import counted, listed
from knnscore.job import Job
from knnscore.runner import execute
from knnscore.transforms.engine import Engine

_REASONS_SHOWN = 8


def run(job: Job, engine: Engine, terminal: Terminal) -> None:
    started = time.monotonic()
    outcome = execute(job, engine, partial(watch, terminal))
    if outcome.metrics is None:
        fields = {"event": "submitted", "job_id": outcome.job_id, "output": outcome.output}
        facts = [("Job id", outcome.job_id or "none"), ("Output", outcome.output)]
        waiting = "Submitted. The run is complete when its manifest.json appears"
        terminal.result(
            waiting if outcome.job_id else "Built the job; nothing was run", facts, fields
        )
        return
    seconds = time.monotonic() - started
    rows = outcome.metrics["rows"]
    headline = f"Scored {rows['scored']:,} of {counted(rows['read'], 'row')} in {seconds:.1f} s"
    if outcome.already_done:
        headline = "This run is already done: its settings and input files have not changed"
    terminal.result(
        headline,
        [*_facts(outcome.metrics), ("Output", outcome.output)],
        {
            "event": "done",
            "already_done": outcome.already_done,
            "seconds": round(seconds, 3),
            "output": outcome.output,
            "metrics": {
                k: v for k, v in outcome.metrics.items() if k not in ("classes", "confusion")
            },
        },
    )


def _facts(metrics: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    rows, reference = metrics["rows"], metrics["reference"]
    if not rows["labelled"]:
        yield "Metrics", "none, since no scored row has a target"
    elif metrics["task"] == "regression":
        for label, key in (("MSE", "mse"), ("RMSE", "rmse"), ("MAE", "mae"), ("R2", "r2")):
            yield label, "undefined" if metrics[key] is None else _figure(metrics[key])
    else:
        tally = f"{metrics['correct']:,} right, {metrics['wrong']:,} wrong"
        yield "Accuracy", f"{metrics['accuracy']:.2%} ({tally})"
        yield "Macro F1", f"{metrics['macro_f1']:.4f}"
    if 0 < rows["labelled"] < rows["scored"]:
        yield "Labelled", f"{counted(rows['labelled'], 'row')}; the metrics cover only these"
    if metrics["exact_matches"]:
        matches = counted(metrics["exact_matches"], "row")
        yield "Exact matches", f"{matches} at distance 0 from the reference, which may be a leak"
    yield "Rejected", counted(rows["rejected"], "row")
    yield from reasons(metrics["rejected_by_reason"])
    yield (
        "Reference",
        f"{counted(reference['used'], 'row')} used, {reference['rejected']:,} rejected",
    )
    yield from reasons(reference["rejected_by_reason"])
    if reference["constant_features"]:
        yield "Constant", listed(reference["constant_features"], 5)


def reasons(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """The lines that stand under a count of rejected rows."""
    items = list(counts.items())
    for reason, count in items[:_REASONS_SHOWN]:
        yield "", f"  {count:,} x {reason}"
    if rest := sum(count for _, count in items[_REASONS_SHOWN:]):
        yield "", f"  {rest:,} for other reasons"


def _figure(value: float) -> str:
    if 1e6 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if 1e3 <= abs(value) < 1e6:
        return f"{value:,.2f}"
    return f"{value:.6f}" if 1e-3 <= abs(value) < 1e3 else f"{value:.6g}"
