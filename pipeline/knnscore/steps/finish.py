"""The pipeline's last step: checks that the run is whole and acceptable, and publishes it."""

import datetime as dt
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from knnscore import storage
from knnscore.errors import DataError, GateError, JobError, KnnscoreError
from knnscore.inputs import find_inputs
from knnscore.job.loading import as_toml
from knnscore.metrics.gates import Gate, failures
from knnscore.metrics.totals import Totals
from knnscore.model.summary import query_metrics, reference_metrics
from knnscore.model.tuning import Trial, rank
from knnscore.plan import no_query_rows
from knnscore.publish.commit import commit, finish_interrupted
from knnscore.publish.failure import explaining_system_errors
from knnscore.publish.manifest import (
    BEST,
    METRICS,
    REJECTED,
    REPORT,
    Inputs,
    describe_run,
    to_bytes,
)
from knnscore.publish.stage import Receipt
from knnscore.readers.files import changed_during_run
from knnscore.report.page import run_page, tuning_page
from knnscore.steps.broadcast import Header
from knnscore.steps.order import Order

Summaries = dict[str, bytes]


def finish_run(receipt: Receipt, header: Header, order: Order, inputs: Inputs, groups: int) -> None:
    """`receipt` is the sum of all receipts. Safe to repeat."""

    def summarise() -> tuple[Summaries, KnnscoreError | None]:
        _check_complete(receipt, groups)
        job, fit, totals = order.job, header.fits[0], receipt.totals
        metrics = query_metrics(fit, totals)
        if header.folds:
            share = totals.exact_matches / totals.scored if totals.scored else None
            metrics |= {"evaluation": job.evaluation, "duplicate_share": share}
        metrics["gates"] = [Gate.parse(text).judge(metrics) for text in job.require]
        refusal = _refusal(totals, metrics, order)
        page = run_page(job, fit, totals, metrics, refusal)
        return {METRICS: to_bytes(metrics), REPORT: page.encode()}, refusal

    _publish(summarise, receipt, header, order, inputs)


def finish_tuning(
    trials: Sequence[Trial], receipt: Receipt, header: Header, order: Order, inputs: Inputs
) -> None:
    """Safe to repeat."""

    def summarise() -> tuple[Summaries, None]:
        job, fit = order.job, header.fits[0]
        ranking = rank(trials, fit.survey.task)
        metrics = {
            "task": fit.survey.task,
            "evaluation": job.evaluation,
            "reference": reference_metrics(fit),
            "ranking": ranking,
        }
        best = {key: ranking[0][key] for key in ("k", "weights", "metric", "scale")}
        chosen = best | {
            "scale": None if best["scale"] == "default" else best["scale"],
            "task": fit.survey.task,
        }
        return {
            METRICS: to_bytes(metrics),
            BEST: as_toml(job, chosen).encode(),
            REPORT: tuning_page(job, fit, metrics).encode(),
        }, None

    _publish(summarise, receipt, header, order, inputs)


def _publish(
    summarise: Callable[[], tuple[Summaries, KnnscoreError | None]],
    receipt: Receipt,
    header: Header,
    order: Order,
    inputs: Inputs,
) -> None:
    """Stages the summaries even of a run that they refuse, so that people can see why."""
    stage = order.stage
    storage.use_options(order.store_options)
    with explaining_system_errors(), order.folder.changing() as folder:
        finish_interrupted(folder)
        if not folder.holds(order.fingerprint):
            with order.carried_out():
                _check_inputs_unchanged(order, inputs)
                summaries, refusal = summarise()
                for name, content in summaries.items():
                    folder.write(stage.path(name), content)
                if refusal:
                    raise refusal
                files = [*receipt.files, *map(stage.describe, summaries)]
                commit(
                    folder,
                    stage,
                    describe_run(order.job, inputs, files, _details(receipt, header, order)),
                )
        # The run stands whether or not this works, and the next one clears what is left.
        with suppress(OSError, storage.LockLost):
            if folder.launch() == order.launch:
                folder.clear_work()


def _refusal(totals: Totals, metrics: dict[str, Any], order: Order) -> KnnscoreError | None:
    job, stage = order.job, order.stage
    if not totals.read and not job.allow_empty:
        return no_query_rows(job)
    if complaint := totals.rejects.excess(totals.read, job.max_rejected, "query row"):
        return DataError(f"{complaint}\nThey are listed in {stage.path(REJECTED)}")
    failed = list(failures(metrics["gates"]))
    where = f"Nothing was published. {METRICS} and {REPORT} are in {stage.folder}"
    return GateError("\n".join([*failed, where])) if failed else None


def _check_complete(receipt: Receipt, groups: int) -> None:
    seen = Counter(part.group for part in set(receipt.parts))
    whole = all(seen[part.group] == part.count for part in receipt.parts)
    if not whole or len(seen) != groups or seen.total() != len(receipt.parts):
        raise RuntimeError("The runner lost or repeated a split, so nothing was published.")


def _check_inputs_unchanged(order: Order, before: Inputs) -> None:
    stamps = {*before.reference, *before.queries}
    try:
        now = find_inputs(order.job, quiet=True)
        changed = stamps ^ {*now.reference, *now.queries}
    except JobError:
        changed = {file for file in stamps if storage.stamp(file.path) != file.stamp} or stamps
    if changed:
        raise changed_during_run(min(changed).path)


def _details(receipt: Receipt, header: Header, order: Order) -> dict[str, Any]:
    fit = header.fits[0]
    resolved = {"task": fit.survey.task, "features": fit.roles.features}
    scalings = [dict(fit.describe_scaling()) for fit in header.fits]
    return {
        "started": order.started,
        "finished": dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        "job": order.job.model_dump(mode="json", exclude_none=True, exclude=order.job.unused)
        | resolved,
        "runner": order.runner,
        **({"scaling": scalings[0]} if len(scalings) == 1 else {"scaling_by_fold": scalings}),
        "formulas_escaped": receipt.escaped,
        "parts_resumed": receipt.resumed,
    }
