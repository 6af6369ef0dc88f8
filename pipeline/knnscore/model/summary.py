"""The content of `metrics.json`."""

from typing import Any

from knnscore.metrics.slices import Slices
from knnscore.metrics.totals import Totals
from knnscore.model.reference import Fit


def query_metrics(fit: Fit, totals: Totals) -> dict[str, Any]:
    task = fit.survey.task
    if fit.classes:
        quality = totals.confusion.report(fit.classes.names) | totals.votes.report(totals.labelled)
    else:
        quality = totals.errors.report() | totals.coverage.report(totals.labelled)
    rows = {"read": totals.read, "scored": totals.scored, "rejected": totals.rejects.count}
    return {
        "task": task,
        "rows": rows | {"labelled": totals.labelled},
        **quality,
        "abstained": totals.rejects.abstained,
        "exact_matches": totals.exact_matches,
        "rejected_by_reason": totals.rejects.by_reason(),
        "reference": reference_metrics(fit),
        "drift": totals.drift.report(fit.yardsticks),
        "slices": {
            name: totals.slices.get(name, Slices()).report(task) for name in fit.roles.slices
        },
    }


def reference_metrics(fit: Fit) -> dict[str, Any]:
    constant = zip(fit.dimension_names, fit.scaling.constant, strict=True)
    return {
        "read": fit.read,
        "used": fit.rows,
        "rejected": fit.rejects.count,
        "rejected_by_reason": fit.rejects.by_reason(),
        "constant_features": [name for name, is_constant in constant if is_constant],
    }
