"""The pipeline's last step: checks that the run is whole and acceptable, and publishes it."""

import datetime as dt
from collections import Counter
from contextlib import suppress
from typing import Any

from knnscore import storage
from knnscore.errors import DataError, JobError
from knnscore.model.reference import Fit
from knnscore.plan import find_inputs, no_query_rows
from knnscore.publish.commit import commit, finish_interrupted
from knnscore.publish.failure import explaining_system_errors
from knnscore.publish.manifest import METRICS, REJECTED, Inputs, describe_run, to_bytes
from knnscore.publish.stage import Receipt
from knnscore.readers.files import changed_during_run
from knnscore.steps.order import Order


def finish_run(receipt: Receipt, fit: Fit, order: Order, inputs: Inputs, groups: int) -> None:
    """`receipt` is the sum of all receipts. Safe to repeat."""
    folder = order.folder
    storage.use_options(order.store_options)
    with explaining_system_errors(), folder.changing():
        finish_interrupted(folder)
        if not folder.holds(order.fingerprint):
            with order.carried_out():
                _accept_and_commit(receipt, fit, order, inputs, groups)
        # The run stands whether or not this works, and the next one clears what is left.
        with suppress(OSError):
            if folder.launch() == order.launch:
                folder.clear_work()


def _accept_and_commit(
    receipt: Receipt, fit: Fit, order: Order, inputs: Inputs, groups: int
) -> None:
    job, stage = order.job, order.stage
    _check_complete(receipt, groups)
    _check_inputs_unchanged(order, inputs)
    totals = receipt.totals
    storage.write_bytes(stage.path(METRICS), to_bytes(fit.metrics(totals)))
    if not totals.read and not job.allow_empty:
        raise no_query_rows(job)
    if complaint := totals.rejects.excess(totals.read, job.max_rejected, "query row"):
        raise DataError(f"{complaint}\nThey are listed in {stage.path(REJECTED)}")
    files = [*receipt.files, stage.describe(METRICS)]
    commit(order.folder, stage, describe_run(job, inputs, files, _details(receipt, fit, order)))


def _check_complete(receipt: Receipt, groups: int) -> None:
    seen = Counter(part.group for part in set(receipt.parts))
    whole = all(seen[part.group] == part.count for part in receipt.parts)
    if not whole or len(seen) != groups or seen.total() != len(receipt.parts):
        raise RuntimeError("The runner lost or repeated a split, so nothing was published.")


def _check_inputs_unchanged(order: Order, before: Inputs) -> None:
    stamps = {*before.reference, *before.queries}
    try:
        now = find_inputs(order.job)
        changed = stamps ^ {*now.reference, *now.queries}
    except JobError:
        changed = {stamp for stamp in stamps if storage.stamp(stamp.path) != stamp} or stamps
    if changed:
        raise changed_during_run(min(changed).path)


def _details(receipt: Receipt, fit: Fit, order: Order) -> dict[str, Any]:
    scaling = fit.scaling
    resolved = {"task": fit.task, "features": fit.roles.features, "scale": scaling.method}
    return {
        "started": order.started,
        "finished": dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        "job": order.job.model_dump(mode="json", exclude_none=True) | resolved,
        "runner": order.runner,
        "scaling": {
            name: {
                "offset": scaling.offset[index],
                "spread": scaling.spread[index],
                "constant": bool(scaling.constant[index]),
                "fill": None if scaling.fill is None else scaling.fill[index],
            }
            for index, name in enumerate(fit.roles.features)
        },
        "formulas_escaped": receipt.escaped,
        "parts_resumed": receipt.resumed,
    }
