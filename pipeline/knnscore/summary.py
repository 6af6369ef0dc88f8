"""The content of `metrics.json`."""

from typing import Any

from knnscore.encoding.encoder import Encoder
from knnscore.metrics.slices import Slices
from knnscore.metrics.totals import Totals
from knnscore.reference.earlier import EarlierModel
from knnscore.reference.fitted import FittedModel
from knnscore.reference.profile import Profile
from knnscore.targets import Target


def query_metrics(target: Target, totals: Totals) -> dict[str, Any]:
    encoder, profile = target.encoder, target.profile
    rows = {"read": totals.read, "scored": totals.scored, "rejected": totals.rejects.count}
    return {
        "task": encoder.task,
        "rows": rows | {"labelled": totals.labelled},
        **target.report(totals),
        "abstained": totals.rejects.abstained,
        "exact_matches": totals.exact_matches,
        "self_excluded": totals.self_excluded,
        "unreadable_targets": totals.unreadable_targets,
        "rejected_by_reason": totals.rejects.by_reason(),
        "reference": reference_metrics(encoder, profile),
        "drift": totals.drift.report(profile.drift, profile.calibration.nearest),
        "slices": {
            name: totals.slices.get(name, Slices()).report(encoder.task)
            for name in target.settings.slice
        },
    }


def fit_metrics(
    model: FittedModel, earlier: EarlierModel | None = None, drift: dict[str, Any] | None = None
) -> dict[str, Any]:
    """`drift` is how the rows that joined an `earlier` model differ from it, feature by feature."""
    metrics = {
        "task": model.encoder.task,
        "reference": reference_metrics(model.encoder, model.profile),
        "shards": len(model.shards),
    }
    if earlier is None:
        return metrics
    now, before = ({file.name for file in one.profile.files} for one in (model, earlier.model))
    files = {
        "reused": len(earlier.kept),
        "read": len(now) - len(earlier.kept),
        "removed": len(before - now),
    }
    is_due = any(feature["shifted"] for feature in (drift or {}).values())
    return metrics | {"files": files, "drift": {"features": drift or {}}, "fresh_fit_due": is_due}


def reference_metrics(encoder: Encoder, profile: Profile) -> dict[str, Any]:
    constant = zip(encoder.dimension_names, encoder.scaling.constant, strict=True)
    return {
        "read": profile.read,
        "used": profile.rows,
        "rejected": profile.rejects.count,
        "rejected_by_reason": profile.rejects.by_reason(),
        "constant_features": [name for name, is_constant in constant if is_constant],
    }
